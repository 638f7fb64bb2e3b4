"""Making one file of one source local and current."""

import hashlib
import io
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from ketl.errors import SourceError, calling
from ketl.extract import fingerprints
from ketl.extract.archives import Unpacker, is_archive
from ketl.extract.extractor import Extractor
from ketl.extract.index import DAY, PARTIAL, RECORDS, Copy, Index, Record, hash_of
from ketl.extract.threads import Once
from ketl.files import CachedFile, RemoteFile, digest
from ketl.globs import natural
from ketl.settings import as_list
from ketl.sources.api import Session
from ketl.sources.http.errors import Offline
from ketl.sources.local import Hashed, LocalTransport, hash_in_place
from ketl.sources.source import Source
from ketl.sources.transport import Fetched, Transport
from ketl.sources.urls import bare, is_http

if TYPE_CHECKING:
    from ketl.sources.http.transport import HTTPTransport


class Brought(NamedTuple):
    files: list[CachedFile]
    downloaded: bool


@dataclass
class Feed:
    """One source, for one extractor, in one run."""

    extractor: Extractor
    source: Source
    session: Session
    who: fingerprints.Who
    index: Index
    connect: Callable[[], Transport]
    force: bool = False
    once: Once = field(default_factory=Once)

    def __post_init__(self) -> None:
        self.url, self.root = self.source._url, self.source._root
        self.origin = self.root or self.url
        place = fingerprints.place(self.origin, self.source, self.who, self.extractor)
        self.section = RECORDS + place
        self._own_fetch = self.extractor._overrides("fetch")
        self._own_unpack = self.extractor._overrides("unpack")
        self._now = time.time()
        self._folder = self.url.removesuffix("/") + "/"

    @cached_property
    def transport(self) -> Transport:
        return self.connect()

    @cached_property
    def records(self) -> dict[str, Record]:
        return self.index.records(self.section)

    def in_place(self, remote: RemoteFile) -> bool:
        return bool(self.root) and not self._own_fetch and not is_http(remote.url)

    def is_quick(self, remote: RemoteFile) -> bool:
        """Whether a thread would cost more than the work."""
        if not self.in_place(remote) or self._own_unpack or is_archive(remote.path):
            return False
        return remote.size is not None and remote.size < 2**18

    def bring(self, remote: RemoteFile) -> Brought:
        if self.in_place(remote):
            file, downloaded = self._local(remote), False
        else:
            file, downloaded = self._cached(remote)
        return Brought(self._unpacked(file) if self._own_unpack else self.members(file), downloaded)

    def _file(self, remote: RemoteFile, url: str, **content: Any) -> CachedFile:
        meta = dict(remote.meta)
        return CachedFile(source=self.url, path=remote.path, url=url, meta=meta, **content)

    def _local(self, remote: RemoteFile) -> CachedFile:
        transport = self.transport
        assert isinstance(transport, LocalTransport)
        path, record = transport.locate(remote), self.records.get(remote.path)
        known = None
        if record and record["validator"] and not self.force:
            known = Hashed(record["sha256"], record["size"], record["validator"], True)
        # A user's files() may give any validator, so only the transport's own stands for a stat.
        if known and known.stamp == remote.validator and not self.source._lists_itself:
            hashed = known
        else:
            hashed = hash_in_place(path, known)
        _verify(remote, path, hashed.sha256)
        if not record or hashed is not known or self._now - record["at"] > DAY:
            validator = hashed.stamp if hashed.settled else None
            fresh = {"sha256": hashed.sha256, "size": hashed.size, "validator": validator}
            self._note(remote, fresh)
        url = remote.url or (self.url if transport.single else self._folder + remote.path)
        return self._file(
            remote, url, sha256=hashed.sha256, size=hashed.size, content=path, stamp=hashed.stamp
        )

    def _note(self, remote: RemoteFile, record: Record) -> None:
        self.index.note(self.section, remote.path, {**record, "at": time.time()})

    def _cached(self, remote: RemoteFile) -> tuple[CachedFile, bool]:
        record = self.once((self.section, self.who, remote.path), lambda: self._usable(remote))
        mine: list[bool] = []
        if not (record and self._is_current(record, remote)):
            if (
                self.session.context.offline
                and not self.source._accumulates
                and self._is_far(remote)
            ):
                raise Offline(f"{remote.path} is not in the cache. Run once without `offline`.")

            def refresh(old: Record | None = record) -> Record:
                fresh, written = self._refresh(remote, old)
                mine.append(written)
                return fresh

            record = self.once((self.section, self.who, remote.path, remote.checksum), refresh)
        copy = Copy(*record["copy"])
        content = self.index.content(copy)
        file = self._file(
            remote, record["url"], sha256=copy.sha256, size=copy.size, content=content
        )
        return file, any(mine)

    def _is_far(self, remote: RemoteFile) -> bool:
        return not self.root or is_http(remote.url)

    def _usable(self, remote: RemoteFile) -> Record | None:
        """The record of an earlier run, if its copy is sound and was asked for as this one is."""
        record = self.records.get(remote.path)
        if not record or "copy" not in record or record["who"][0] != self.who.params:
            return None
        if self.force and not self.session.context.offline:
            return None
        copy = self.index.sound(Copy(*record["copy"]))
        return copy and {**record, "copy": list(copy)}

    def _is_current(self, record: Record, remote: RemoteFile) -> bool:
        """Whether the cached copy may be used without asking."""
        if remote.checksum:
            algorithm, wanted = _pin(remote)
            return wanted == record["sha256"] or record.get("pin") == f"{algorithm}:{wanted}"
        if record["who"][1] != self.who.rest or self.source._accumulates:
            return False
        if not self._is_far(remote):
            return False
        if self.session.context.offline:
            return True
        changed = remote.validator and record["validator"] not in (None, remote.validator)
        return not changed and 0 <= time.time() - record["at"] < self.extractor._max_age

    def _refresh(self, remote: RemoteFile, record: Record | None) -> tuple[Record, bool]:
        known = record["validator"] if record and not remote.checksum else None
        if record and record["who"][1] != self.who.rest and not str(known).startswith("etag:"):
            known = None
        if not self._is_far(remote) and not self.source._lists_itself:
            remote = replace(remote, validator=None)  # only `hash_in_place` knows a safe stamp
        if not remote.validator:
            remote = self.transport.describe(remote)
        target = self.index.home.scratch / uuid.uuid4().hex
        try:
            if known and known == remote.validator:
                fetched = Fetched(False, known)
            elif self._own_fetch:
                fetched = self._hooked_fetch(remote, target)
            else:
                fetched = self.transfer(remote, target, known)
            self.session.context.pause()
            if fetched.written or not record:
                sha256 = hash_of(target)
                _verify(remote, target, sha256)
                copy = self.index.store(target, remote.name, sha256)
                record = {"sha256": sha256, "size": copy.size, "copy": list(copy), "at": 0}
        finally:
            target.unlink(missing_ok=True)
        fresh: Record = record | {
            "validator": fetched.validator or (None if fetched.written else known),
            "who": [self.who.params, self.who.rest],
            "url": self._shown(remote),
            "pin": remote.checksum and ":".join(_pin(remote)),
        }
        if self.source._accumulates:
            self.index.retire([fresh["copy"][0]])  # a batch is never needed twice
        elif self.extractor._max_age or self._now - fresh["at"] > DAY:
            self._note(remote, fresh)
        else:
            self.index.note(self.section, remote.path, fresh)
        return fresh, fetched.written

    def _web(self, remote: RemoteFile) -> "HTTPTransport | None":
        if not is_http(self.url) and not (self.root and is_http(remote.url)):
            return None
        from ketl.sources.http.transport import HTTPTransport

        transport = (
            HTTPTransport(self.url, self.session.client, folder=True)
            if self.root
            else self.transport
        )
        return transport if isinstance(transport, HTTPTransport) else None

    def transfer(self, remote: RemoteFile, target: Path, known: str | None) -> Fetched:
        if not (web := self._web(remote)):
            fetched = self.transport.fetch(remote, target, known)
            # The next listing is compared with it, so one from the user's own files() wins.
            own = remote.validator if self.source._lists_itself else None
            return Fetched(fetched.written, own or fetched.validator)
        from ketl.sources.http.download import Partials

        partials = Partials(self.index.home.folder / PARTIAL, digest(self.section, self.who))
        known = None if remote.validator else known
        fetched = web.fetch(remote, target, known, partials, self.extractor._allowance)
        return Fetched(fetched.written, remote.validator or fetched.validator)

    def _hooked_fetch(self, remote: RemoteFile, target: Path) -> Fetched:
        if web := self._web(remote):
            url = web.locate(remote)
        elif isinstance(self.transport, LocalTransport):
            url = str(self.transport.locate(remote))
        else:
            url = remote.url or self._shown(remote)
        with self.session.active(), calling(self.extractor, "fetch", remote.path):
            self.extractor._within(self).fetch(replace(remote, url=url), target)
        if not target.is_file():
            raise SourceError(
                f"{remote.path}: {type(self.extractor).__name__}.fetch() must write the file to "
                "`target`, and wrote nothing there."
            )
        return Fetched(True, remote.validator)

    def _shown(self, remote: RemoteFile) -> str:
        """A file's URL, with nothing secret and nothing that changes from run to run."""
        web = self._web(remote)
        if url := web.locate(remote) if web else remote.url:
            query = "" if remote.url else self.url.partition("?")[2]
            return bare(url) + (f"?{query}" if query else "")
        base = self.url.partition("?")[0]
        return base if base.endswith(f"/{remote.path}") else f"{base.rstrip('/')}/{remote.path}"

    def members(self, file: CachedFile) -> list[CachedFile]:
        """What `Extractor.unpack` gives by default."""
        if not is_archive(file.name):
            return [file]
        way = digest(file.label, as_list(self.extractor.members))[:16]
        limits = tuple(getattr(self.extractor, key) for key in self.extractor._limits)
        key = (self.section, file.sha256, way, limits, self.extractor.max_nesting)
        members = self.once(key, lambda: self._remembered(file, way) or self._unpack(file, way))
        return [self._member(file, name, copy) for name, copy in members]

    def _remembered(self, file: CachedFile, way: str) -> list[tuple[str, Copy]] | None:
        record = self.records.get(file.path)
        if self.force or not record or file.member or record["sha256"] != file.sha256:
            return None
        members = []
        for name, copy in record.get("members", {}).get(way, ()):
            if not (sound := self.index.sound(Copy(*copy))):
                return None
            members.append((name, sound))
        if members:
            self.index.note_members(self.section, file.path, file.sha256, way, members)
        return members

    def _unpack(self, file: CachedFile, way: str) -> list[tuple[str, Copy]]:
        with self._unpacker(file) as unpacker:
            found = sorted(unpacker.unpack(file.local_path), key=lambda m: natural(m.name))
            file.check_unchanged()
            members = [(m.name, self.index.store(m.path, m.name, m.sha256)) for m in found]
        self.index.note_members(self.section, file.path, file.sha256, way, members)
        return members

    @contextmanager
    def _unpacker(self, file: CachedFile) -> Iterator[Unpacker]:
        with tempfile.TemporaryDirectory(dir=self.index.home.scratch) as folder:
            yield Unpacker(
                self.extractor, file.label, file.size, Path(folder), self.session.context
            )

    def _member(self, file: CachedFile, name: str, copy: Copy) -> CachedFile:
        name = f"{file.member}/{name}" if file.member else name
        content = self.index.content(copy)
        return replace(
            file, member=name, sha256=copy.sha256, size=copy.size, content=content, stamp=None
        )

    def _unpacked(self, file: CachedFile) -> list[CachedFile]:
        """What a user's own `unpack` gives."""
        files, made = [], []
        with self._unpacker(file) as unpacker, calling(self.extractor, "unpack", file.label):
            for item in self.extractor._within(self).unpack(file):
                if isinstance(item, CachedFile):
                    files.append(item)
                    continue
                name, content = (item.name, item) if isinstance(item, Path) else item
                with _opened(content) as stream:
                    member = unpacker.write(name, stream)
                made.append((name, self.index.store(member.path, name, member.sha256)))
                files.append(self._member(file, *made[-1]))
            if len({each.identity for each in files}) < len(files):
                raise ValueError("it gave two members the same name")
        if made:
            file.check_unchanged()
            way = type(self.extractor).__qualname__
            self.index.note_members(self.section, file.path, file.sha256, way, made)
        return files


def _opened(content: bytes | str | Path | BinaryIO) -> BinaryIO:
    if isinstance(content, str | bytes):
        return io.BytesIO(content.encode() if isinstance(content, str) else content)
    return content.open("rb") if isinstance(content, Path) else content


def _pin(remote: RemoteFile) -> tuple[str, str]:
    algorithm, _, wanted = (remote.checksum or "").lower().rpartition(":")
    if (algorithm := algorithm or "sha256") not in hashlib.algorithms_available:
        raise SourceError(
            f'{remote.path}: a checksum looks like "sha256:<hex>", and {algorithm!r} is no '
            "algorithm of hashlib."
        )
    return algorithm, wanted


def _verify(remote: RemoteFile, path: Path, sha256: str) -> None:
    if not remote.checksum:
        return
    algorithm, wanted = _pin(remote)
    if (found := sha256 if algorithm == "sha256" else hash_of(path, algorithm)) != wanted:
        raise SourceError(
            f"{remote.path} should have the {algorithm} checksum {wanted}, and has {found}, so it "
            "was not used. It was damaged or published anew; if anew, update the checksum."
        )
