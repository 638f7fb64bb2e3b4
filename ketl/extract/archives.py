"""Reading archives, within limits. No name in one is ever used as a path."""

import hashlib
import io
import logging
import re
import stat
import tarfile
import uuid
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from ketl.errors import SourceError
from ketl.extract.compression import BLOCK, DAMAGE, blocks_of, decompress, every_stream, inflate64
from ketl.extract.spec import ExtractorSpec
from ketl.globs import matches
from ketl.sources.http.limits import RequestContext
from ketl.sources.selection import is_literal, is_litter, may_hold

log = logging.getLogger("ketl.extract")

_ENDINGS = (".zip", ".tar", ".gz", ".bz2", ".xz", ".zst", ".tgz", ".tbz2", ".txz", ".tzst")
_CONTAINER = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tzst)(\.(gz|bz2|xz|zst))*$", re.IGNORECASE)
# Notes for people, which publishers pack beside their data.
_NOTES = re.compile(
    r"(^|/)(([^/]*[-_ .])?(read[-_ ]?me|lisez[-_ ]?moi|lies[-_ ]?mich|l[eé][ae]me|leia[-_ ]?me)"
    r"([-_ ][^/.]*)?|(?-i:LICEN[CS]E|COPYING))"
    r"(\.(txt|md|rst|rtf|pdf|html?|docx?))?$",
    re.IGNORECASE,
)
_DAMAGE: tuple[type[Exception], ...] = (
    *DAMAGE,
    zipfile.BadZipFile,
    tarfile.TarError,
    OSError,
    MemoryError,
    RecursionError,
)
_ZIP_DEFLATE64 = 9

# A member's name, its size, and a call that gives its content.
_Entry = tuple[str, int, Callable[[], Iterator[bytes]]]


class Member(NamedTuple):
    name: str
    path: Path
    sha256: str


def is_archive(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


def takes(globs: Sequence[str], archive: str, member: str) -> bool:
    """Whether `members` selects this one, or a nested archive that holds it."""
    if not _CONTAINER.search(archive):
        return True
    if _NOTES.search(member):
        return member in globs
    if not globs:
        return True
    parts = member.split("/")
    nested = ["/".join(parts[: end + 1]) for end, part in enumerate(parts) if is_archive(part)]
    return any(name == glob or matches(name, glob) for name in (member, *nested) for glob in globs)


class ArchiveReader:
    """Writes one archive's selected members to a folder, under names of its own."""

    def __init__(
        self, extractor: ExtractorSpec, label: str, size: int, folder: Path, context: RequestContext
    ) -> None:
        self.label, self.folder, self.context = label, folder, context
        self.globs, self.limits = extractor.members, extractor.limits
        self.allowance = self.limits.allowance(size)
        self.spent = 0
        self.names: list[str] = []
        self.count = 0
        self.found: dict[str, Member] = {}

    def unpack(self, path: Path) -> list[Member]:
        with self._explaining():
            self._open(path, self.label.rpartition("/")[2], "", 1)
        self._check_selection()
        return list(self.found.values())

    def measure(self, path: Path) -> tuple[str, str, int]:
        """The name, hash and size of the one file in a gzip, which is not written anywhere."""
        hasher = hashlib.sha256()
        with self._explaining():
            for block in self._metered(decompress(path, "gz")):
                hasher.update(block)
        return self.label.rpartition("/")[2].rpartition(".")[0], hasher.hexdigest(), self.spent

    def write(self, name: str, blocks: Iterator[bytes]) -> Member:
        path, hasher = self.folder / uuid.uuid4().hex, hashlib.sha256()
        with path.open("wb") as out:
            for block in self._metered(blocks):
                hasher.update(block)
                out.write(block)
        return Member(name, path, hasher.hexdigest())

    def _metered(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self.context.pause()
            self._afford(len(block))
            self.spent += len(block)
            yield block

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except NotImplementedError as error:
            raise self._refusal(
                f"cannot be unpacked: {error}. Pack it as an ordinary zip, or override unpack()."
            ) from None
        except _DAMAGE as error:
            # Decompressors raise OSError too, but with no errno.
            if isinstance(error, OSError) and error.errno not in (None, 22):
                raise
            raise self._refusal(
                f"is damaged, cut short, or not the archive that its name says ({error}). "
                "Have it published again, or `exclude` it."
            ) from error

    def _check_selection(self) -> None:
        named = [glob for glob in self.globs if is_literal(glob)]
        absent = [g for g in named if not any(takes([g], self.label, m) for m in self.found)]
        if absent or not self.found:
            wanted = ", ".join(map(repr, absent or self.globs))
            holds = ", ".join(self.names[:10]) + ", ..." * (len(self.names) > 10)
            raise self._refusal(
                f"has no member that matches {wanted}. It holds: {holds or 'nothing'}. "
                "Correct `members`; `**/` reaches into folders."
                if wanted
                else f"holds no files{f' but {holds}' if holds else ''}. "
                "Have it published again, or `exclude` it."
            )

    def _open(self, path: Path, name: str, prefix: str, depth: int, layers: int = 0) -> None:
        if max(depth, layers) > self.limits.max_nesting:
            raise self._past("has archives nested deeper", "max_nesting")
        stem, _, kind = name.rpartition(".")
        if (kind := kind.lower()) in ("zip", "tar"):
            for inner, size, read in (self._zip if kind == "zip" else self._tar)(path):
                self._member(inner, size, read, prefix, depth)
            return
        if kind.startswith("t"):
            stem, kind = f"{stem}.tar", kind[1:]
        layer = self.write(prefix + (stem or "data"), decompress(path, kind))
        if not is_archive(stem):
            self._keep(layer)
            return
        # Its members will be counted in its place, unless they are left out.
        if stem.lower().endswith(".tar") and depth == 1:
            self.spent = 0
        self._open(layer.path, stem, prefix, depth, layers + 1)
        layer.path.unlink()

    def _member(
        self, name: str, size: int, read: Callable[[], Iterator[bytes]], prefix: str, depth: int
    ) -> None:
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        name = prefix + "/".join(parts)
        if not parts or is_litter(name):
            return
        self.names.append(name)
        wanted = takes(self.globs, self.label, name)
        if not wanted and not (is_archive(name) and any(may_hold(name, g) for g in self.globs)):
            return
        if ".." in parts:
            raise self._refusal(
                f"has a member, {name!r}, whose name leads outside it. "
                "Have it packed again, or choose others with `members`."
            )
        self._afford(size)
        member = self.write(name, read())
        if is_archive(name):
            self._open(member.path, parts[-1], f"{name}/", depth + 1)
            member.path.unlink()
        else:
            self._keep(member)

    def _keep(self, member: Member) -> None:
        if not takes(self.globs, self.label, member.name):
            return
        if self.found.setdefault(member.name, member).sha256 != member.sha256:
            raise self._refusal(
                f"has two different members named {member.name!r}. Have it packed again."
            )

    def _zip(self, path: Path) -> Iterator[_Entry]:
        with zipfile.ZipFile(path) as archive:
            self._count(len(archive.infolist()))
            for info in archive.infolist():
                if stat.S_ISLNK(info.external_attr >> 16):
                    log.warning("%s: left out the link %s", self.label, info.filename)
                elif not info.filename.endswith(("/", "\\")):
                    yield info.filename, info.file_size, partial(self._unzip, archive, info)

    def _unzip(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
        if info.flag_bits & 1:
            raise self._refusal(
                f"is encrypted ({info.filename}). Override unpack() to open it with its password."
            )
        if info.compress_type == _ZIP_DEFLATE64:
            return inflate64(_still_packed(archive, info), info.file_size, info.CRC)
        # zipfile decompresses all that it reads of these two at once, however large the result.
        if info.compress_type == zipfile.ZIP_BZIP2:
            return every_stream(blocks_of(_still_packed(archive, info)), "bz2")
        size = 4096 if info.compress_type == zipfile.ZIP_LZMA else BLOCK
        return blocks_of(archive.open(info), size)

    def _tar(self, path: Path) -> Iterator[_Entry]:
        with _SmallReads(io.FileIO(path)) as raw, tarfile.open(fileobj=raw, mode="r:") as archive:
            # As for tar itself, the last of a name is the current one.
            latest = {}
            for info in archive:
                self._count(1)
                latest[info.name] = info
            # tarfile takes a cut or damaged header for the end.
            raw.seek(archive.offset)
            if raw.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("its end is missing")
            for name, info in latest.items():
                content = latest.get(info.linkname, info) if info.islnk() else info
                if content.isfile():
                    read = partial(_untar, archive, content)
                    yield name.encode(errors="replace").decode(), content.size, read
                elif not info.isdir():
                    log.warning("%s: left out the link or device %s", self.label, name)

    def _afford(self, size: int) -> None:
        if self.spent + size <= self.allowance:
            return
        if self.allowance == self.limits.max_unpacked_size:
            raise self._past("unpacks to more bytes", "max_unpacked_size")
        raise self._past("unpacks to more times its own size", "max_ratio")

    def _count(self, members: int) -> None:
        self.count += members
        if self.count > self.limits.max_members:
            raise self._past("has more members", "max_members")

    def _past(self, what: str, setting: str) -> SourceError:
        return self._refusal(
            f"{what} than the limit of {getattr(self.limits, setting):,}. "
            f"If you trust it, raise the extractor's `{setting}`."
        )

    def _refusal(self, text: str) -> SourceError:
        return SourceError(f"{self.label} {text}")


class _SmallReads(io.BufferedReader):
    """tarfile reads an extended header into memory, whatever size it claims."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= 16 * BLOCK:
            raise ValueError("a header is impossibly large")
        return super().read(size)


def _untar(archive: tarfile.TarFile, info: tarfile.TarInfo) -> Iterator[bytes]:
    stream: Any = archive.extractfile(info)
    return blocks_of(stream)


def _still_packed(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    """A member's bytes as they lie in the zip."""
    stored = zipfile.ZipInfo(info.orig_filename)
    stored.header_offset, stored.flag_bits = info.header_offset, info.flag_bits
    stored.file_size = stored.compress_size = info.compress_size
    return archive.open(stored)
