"""Fetching: making one file of one source local and current."""

import hashlib
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ketl.errors import SourceError, calling
from ketl.extract import fingerprints
from ketl.extract.archives import is_archive
from ketl.extract.cache import PARTIAL, Cache, hash_of
from ketl.extract.index import DAY, RECORDS, Record
from ketl.extract.listing import Offer
from ketl.extract.spec import ExtractorSpec
from ketl.extract.threads import Once
from ketl.extract.unpack import Unpacker
from ketl.files import CachedFile, RemoteFile, digest
from ketl.sources.api import Session
from ketl.sources.binding import Binding
from ketl.sources.http.errors import Offline
from ketl.sources.inbox import is_archived
from ketl.sources.local import Hashed, LocalTransport, hash_in_place
from ketl.sources.source import SourceSpec
from ketl.sources.transport import Fetched, FolderTransport, Transport
from ketl.sources.urls import bare, is_http

if TYPE_CHECKING:
    from ketl.sources.http.transport import HTTPTransport


class FetchResult(NamedTuple):
    files: list[CachedFile]
    downloaded: bool


@dataclass
class Fetcher:
    """Fetches the files of one source, for one extractor, in one run."""

    extractor: ExtractorSpec
    source: SourceSpec
    session: Session
    credentials: fingerprints.Credentials
    cache: Cache
    connect: Callable[[], Transport]
    force: bool = False
    once: Once = field(default_factory=Once)
    # Where the index has this source's records. By default it follows from the source.
    section: str = ""

    def __post_init__(self) -> None:
        self.section = self.section or self._find_section()
        self.context = self.session.context
        self.unpacker = Unpacker(
            self.extractor, self.cache, self.section, self.context, self.force, self.once
        )
        self._now = time.time()
        self._folder = self.source.url.removesuffix("/") + "/"

    def _find_section(self) -> str:
        """Records that format 1 filed under another name stay there."""
        place = partial(fingerprints.place, self.source, self.credentials, self.extractor)
        section, earlier = RECORDS + place(), RECORDS + place(format_1=True)
        return earlier if earlier != section and self.cache.records(earlier) else section

    @cached_property
    def transport(self) -> Transport:
        return self.connect()

    @cached_property
    def records(self) -> dict[str, Record]:
        return self.cache.records(self.section)

    def is_quick(self, remote: RemoteFile) -> bool:
        """Whether `in_place` is all that it takes, and a thread would cost more than that."""
        small = remote.size is not None and remote.size < 2**18
        plain = small and not self.extractor.unpack and not is_archive(remote.path)
        return plain and self._is_in_place(remote)

    def fetch(self, remote: RemoteFile) -> FetchResult:
        if self._is_in_place(remote):
            file, downloaded = self.in_place(remote), False
        else:
            file, downloaded = self._cached(remote)
        return FetchResult(self.unpacker.unpack(file), downloaded)

    def cached_copy(self, path: str, member: str, sha256: str) -> CachedFile | None:
        """One version of a file or member, if the cache has it. The source is not asked."""
        if not (record := self.records.get(path)):
            return None
        whole = record.copy and self.cache.sound(record.copy)
        file = CachedFile(
            source=self.source.url,
            path=path,
            url=record.url or self._folder + path,
            served_name=record.served_name,
            sha256=record.sha256,
            size=record.size,
            content=self.cache.content(whole) if whole else None,
        )
        if not member:
            return file if whole and file.sha256 == sha256 else None
        for name, copy in (each for members in record.members.values() for each in members):
            if (name, copy.sha256) != (member, sha256):
                continue
            if sound := self.cache.sound(copy) if copy.key else whole and copy:
                return self.unpacker.member(file, name, sound)
        return None

    def settle(self, offer: Offer, holder: str, keeps: Callable[[str, str], bool]) -> None:
        """Free the cache of files that have vanished or been replaced, unless a table has them."""
        matched, lists = {remote.path for remote in offer.matched}, self.source.selection().lists
        mine = {holder} if holder else set()
        # A listing that is empty, or the user's own, may be wrong about what has gone.
        certain = bool(matched) and not self.source.lists_itself
        for path, record in self.records.copy().items():
            if path in matched:
                if record.copy or record.members:
                    held = record._replace(holders=record.holders | mine, vanished=False)
                    self.cache.replace(self.section, path, held)
                continue
            # Another pipeline that takes the older files would have used them since.
            outdated = self.source.source.newest and self._now - record.at > 7 * DAY
            if (outdated or path not in offer.present) and (not certain or lists(path)):
                kept = record.keys and keeps(self.source.url, path)
                holders = record.holders | mine if kept else record.holders - mine
                left = record._replace(holders=holders, vanished=bool(holders))
                self.cache.replace(self.section, path, None if certain and not holders else left)

    def archive(self, transport: Transport, remote: RemoteFile) -> bool:
        """Move the version that was fetched to the source's archive, if it is still there."""
        assert self.source.inbox and isinstance(transport, FolderTransport)
        if not remote.validator and not self.extractor.fetch:
            # It was so new that a rewrite may have left its size and time as they were.
            again = self.cache.home.scratch / uuid.uuid4().hex
            try:
                transport.fetch(remote, again, None)
                if hash_of(again) != self.records[remote.path].sha256:
                    return False
            finally:
                again.unlink(missing_ok=True)
        return self.source.inbox.archive(transport, remote)

    def _is_in_place(self, remote: RemoteFile) -> bool:
        return not self.extractor.fetch and not self._is_far(remote)

    def _is_far(self, remote: RemoteFile) -> bool:
        return not self.source.root or (bool(remote.url) and is_http(remote.url))

    def in_place(self, remote: RemoteFile) -> CachedFile:
        transport = self.transport
        assert isinstance(transport, LocalTransport)
        path, record = transport.locate(remote), self.records.get(remote.path)
        known = None
        if record and record.validator and not self.force:
            known = Hashed(record.sha256, record.size, record.validator, True)
        # A user's files() may give any validator, so only the transport's own stands for a stat.
        if known and known.stamp == remote.validator and not self.source.lists_itself:
            hashed = known
        else:
            hashed = hash_in_place(path, known)
        _verify(remote, path, hashed.sha256)
        # To lose a record that has no copies costs only a hash, so it is seldom renewed.
        lasts = DAY if record and record.members else 14 * DAY
        if not record or hashed is not known or self._now - record.at > lasts:
            validator = hashed.stamp if hashed.settled else None
            fresh = Record(hashed.sha256, hashed.size, validator, self._now)
            self.cache.note(self.section, remote.path, fresh)
        url = self.source.url if transport.single else self._folder + remote.path
        return CachedFile(
            source=self.source.url,
            path=remote.path,
            url=self._as_published(remote).url or url,
            meta=dict(remote.meta),
            sha256=hashed.sha256,
            size=hashed.size,
            content=path,
            stamp=hashed.stamp,
        )

    def _cached(self, remote: RemoteFile) -> tuple[CachedFile, bool]:
        key = (self.section, self.credentials, remote.path)
        record = self.once(key, lambda: self._usable(remote))
        downloaded = False
        if not (record and self._is_current(record, remote)):
            if self.context.offline and not self.source.accumulates and self._is_far(remote):
                raise Offline(f"{remote.path} is not in the cache. Run once without `offline`.")

            def refresh(old: Record | None = record) -> Record:
                nonlocal downloaded
                fresh, downloaded = self._refresh(remote, old)
                return fresh

            record = self.once((*key, remote.checksum), refresh)
        assert record.copy
        file = CachedFile(
            source=self.source.url,
            path=remote.path,
            url=record.url,
            served_name=record.served_name,
            meta=dict(remote.meta),
            sha256=record.sha256,
            size=record.size,
            content=self.cache.content(record.copy),
        )
        return file, downloaded

    def _usable(self, remote: RemoteFile) -> Record | None:
        """The record of an earlier run, if its copy is sound and was asked for as this one is."""
        record = self.records.get(remote.path)
        if not record or not record.copy or record.credentials[0] != self.credentials.params:
            return None
        if self.force and not self.context.offline:
            return None
        copy = self.cache.sound(record.copy)
        return copy and record._replace(copy=copy)

    def _is_current(self, record: Record, remote: RemoteFile) -> bool:
        """Whether the cached copy may be used without asking."""
        if remote.checksum:
            algorithm, wanted = _pin(remote)
            return wanted == record.sha256 or record.pin == f"{algorithm}:{wanted}"
        if record.credentials[1] != self.credentials.rest or self.source.accumulates:
            return False
        if not self._is_far(remote):
            return False
        if self.context.offline:
            return True
        if self._is_final(record, remote):
            return True
        if self.source.inbox and not is_archived(remote):
            return False  # Only the version that is there now may move.
        changed = remote.validator and record.validator not in (None, remote.validator)
        return not changed and 0 <= time.time() - record.at < self.extractor.max_age

    def _is_final(self, record: Record, remote: RemoteFile) -> bool:
        """Whether it was last fetched when its date was too old to be asked for again."""
        rule = self.source.gap_rule
        if not rule or remote.validator or record.at < rule.final_at(remote):
            return False
        if self._now - record.at > DAY:  # or else the cache would take it for unused
            self.cache.note(self.section, remote.path, record._replace(at=self._now))
        return True

    def _refresh(self, remote: RemoteFile, record: Record | None) -> tuple[Record, bool]:
        known = record.validator if record and not remote.checksum else None
        other_login = record and record.credentials[1] != self.credentials.rest
        if other_login and not str(known).startswith("etag:"):
            known = None
        if not self._is_far(remote) and not self.source.lists_itself:
            remote = replace(remote, validator=None)  # only `hash_in_place` knows a safe stamp
        if not remote.validator:
            remote = self.transport.describe(remote)
        target = self.cache.home.scratch / uuid.uuid4().hex
        try:
            if known and known == remote.validator:
                fetched = Fetched(False, known)
            elif self.extractor.fetch:
                fetched = self._transfer_by_hook(remote, target)
            else:
                fetched = self.transfer(remote, target, known)
            self.context.pause()
            if fetched.written and (same := self._equivalent(remote, target, record)):
                record, fetched = same, fetched._replace(written=False)
            if fetched.written or not record:
                sha256 = hash_of(target)
                _verify(remote, target, sha256)
                copy = self.cache.store(target, fetched.name or remote.name, sha256)
                record = Record(sha256, copy.size, copy=copy, served_name=fetched.name)
        finally:
            target.unlink(missing_ok=True)
        stale = self.extractor.max_age or self._now - record.at > DAY
        record = record._replace(
            validator=fetched.validator or (None if fetched.written else known),
            at=time.time() if stale else record.at,
            credentials=(self.credentials.params, self.credentials.rest),
            url=self.shown(remote),
            pin=remote.checksum and ":".join(_pin(remote)),
        )
        if self.source.accumulates:
            self.cache.retire(record.keys)  # a batch is never needed twice
        else:
            self.cache.note(self.section, remote.path, record)
        return record, fetched.written

    def _equivalent(self, remote: RemoteFile, target: Path, record: Record | None) -> Record | None:
        """The record of a cached version that says what the target says, in other bytes."""
        # A hook may write anything, and a checksum pins the bytes.
        if not self.transport.bytes_vary or self.extractor.fetch or remote.checksum or self.force:
            return None
        # A source's section changes with its settings, and with where ketl is installed.
        record = record or self.once("by URL", self.cache.records_by_url).get(self.shown(remote))
        if not record or not record.copy or not (copy := self.cache.sound(record.copy)):
            return None
        content = self.cache.content(copy)
        cached = content if isinstance(content, Path) else content()
        same = self.transport.is_equivalent(remote, target, cached)
        return record._replace(copy=copy) if same else None

    def transfer(self, remote: RemoteFile, target: Path, known: str | None) -> Fetched:
        """What `Extractor.fetch` does by default."""
        if not (web := self._web(remote)):
            fetched = self.transport.fetch(remote, target, known)
            # The next listing is compared with it, so one from the user's own files() wins.
            own = remote.validator if self.source.lists_itself else None
            return fetched._replace(validator=own or fetched.validator)
        from ketl.sources.http.download import Partials

        partials = Partials(
            self.cache.home.folder / PARTIAL, digest(self.section, self.credentials)
        )
        known = None if remote.validator else known
        fetched = web.fetch(remote, target, known, partials, self.extractor.limits.allowance)
        return fetched._replace(validator=remote.validator or fetched.validator)

    def _transfer_by_hook(self, remote: RemoteFile, target: Path) -> Fetched:
        if web := self._web(remote):
            url = web.locate(remote)
        elif isinstance(self.transport, LocalTransport):
            url = self.transport.locate(remote)
        else:
            url = remote.url or self.shown(remote)
        owner, hook = self.extractor.extractor, self.extractor.fetch
        assert hook
        with (
            calling(owner, "fetch", remote.path),
            self.session.active(),
            FETCHER.during(owner, self),
        ):
            hook(replace(remote, url=url), target)
        if not target.is_file():
            raise SourceError(
                f"{remote.path}: {type(owner).__name__}.fetch() must write the file to "
                "`target`, and wrote nothing there."
            )
        return Fetched(True, remote.validator)

    def _web(self, remote: RemoteFile) -> "HTTPTransport | None":
        """The transport of a file on a web server, to which a local source may point too."""
        source = self.source
        if not is_http(remote.url if source.root else source.url):
            return None
        from ketl.sources.http.transport import HTTPTransport

        if source.root:
            return HTTPTransport(source.url, self.session.client, folder=True)
        return self.transport if isinstance(self.transport, HTTPTransport) else None

    def shown(self, remote: RemoteFile) -> str:
        """A file's URL, with nothing secret and nothing that changes from run to run."""
        remote = self._as_published(remote)
        web = self._web(remote)
        base, _, query = self.source.url.partition("?")
        if url := web.locate(remote) if web else remote.url:
            return bare(url) + (f"?{query}" if query and not remote.url else "")
        return base if base.endswith(f"/{remote.path}") else f"{base.rstrip('/')}/{remote.path}"

    def _as_published(self, remote: RemoteFile) -> RemoteFile:
        """An archived file keeps its URL, so that a hook makes the same rows of it."""
        return replace(remote, url="") if self.source.inbox else remote


# For `super().fetch()` in a hook.
FETCHER: Binding[Fetcher] = Binding()


def _pin(remote: RemoteFile) -> tuple[str, str]:
    algorithm, _, wanted = (remote.checksum or "").lower().rpartition(":")
    if (algorithm := algorithm or "sha256") not in hashlib.algorithms_available:
        raise SourceError(
            f'{remote.path}: a checksum looks like "sha256:<hex>", and {algorithm!r} is no '
            "algorithm of hashlib."
        )
    return algorithm, wanted


def _verify(remote: RemoteFile, path: str | Path, sha256: str) -> None:
    if not remote.checksum:
        return
    algorithm, wanted = _pin(remote)
    if (found := sha256 if algorithm == "sha256" else hash_of(path, algorithm)) != wanted:
        raise SourceError(
            f"{remote.path} should have the {algorithm} checksum {wanted}, and has {found}, so it "
            "was not used. It was damaged or published anew; if anew, update the checksum."
        )
