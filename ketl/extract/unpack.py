"""Unpacking: from a fetched file to the files inside it, once for each version."""

import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from ketl.errors import SourceError, calling
from ketl.extract.archives import ArchiveReader, is_archive, takes
from ketl.extract.cache import Cache, TemporaryCopies
from ketl.extract.compression import blocks_of, open_gzip
from ketl.extract.index import Copy, Members
from ketl.extract.spec import ExtractorSpec
from ketl.extract.threads import Once
from ketl.files import CachedFile, Packed, digest
from ketl.globs import natural
from ketl.sources.binding import Binding
from ketl.sources.http.limits import RequestContext

# These are read from start to end, so they need no unpacked copy.
_GZIPPED_TEXT = re.compile(r"\.([ctp]sv|tab|txt|dat|log|(nd|geo)?json|jsonl|xml)\.gz$", re.I)


@dataclass(frozen=True)
class _Gzipped(Packed):
    name: str
    sha256: str
    copies: TemporaryCopies

    def open(self) -> BinaryIO:
        self.archive.check_unchanged()
        return open_gzip(self.archive.local_path)

    def __call__(self) -> Path:
        if path := self.copies.path_of(self.name, self.sha256, self.open):
            return path
        raise SourceError(f"{self.archive.label} has changed or gone since it was read. Run again.")


@dataclass
class Unpacker:
    """Gives the members of one source's files, for one extractor."""

    extractor: ExtractorSpec
    cache: Cache
    # The source's, in the cache's index.
    section: str
    context: RequestContext
    force: bool
    once: Once

    def unpack(self, file: CachedFile) -> list[CachedFile]:
        return self._by_hook(file) if self.extractor.unpack else self.members(file)

    def members(self, file: CachedFile) -> list[CachedFile]:
        """What `Extractor.unpack` gives by default."""
        if not is_archive(file.name):
            return [file]
        globs = self.extractor.members
        way = digest(_named(file), globs)[:16]
        key = (self.section, file.sha256, way, self.extractor.limits)
        members = self.once(key, lambda: self._remembered(file, way) or self._read(file, way))
        return [
            self.member(file, name, copy)
            for name, copy in members
            if takes(globs, _named(file), name)
        ]

    def member(self, file: CachedFile, name: str, copy: Copy) -> CachedFile:
        content = (
            self.cache.content(copy)
            if copy.key
            else _Gzipped(file, name, copy.sha256, self.cache.temporary_copies)
        )
        name = f"{file.member}/{name}" if file.member else name
        return replace(
            file, member=name, sha256=copy.sha256, size=copy.size, content=content, stamp=None
        )

    def _remembered(self, file: CachedFile, way: str) -> Members | None:
        record = self.cache.records(self.section).get(file.path)
        if self.force or not record or file.member or record.sha256 != file.sha256:
            return None
        members = []
        for name, copy in record.members.get(way, ()):
            if not (sound := self.cache.sound(copy) if copy.key else copy):
                return None
            members.append((name, sound))
        if members:
            self.cache.note_members(self.section, file.path, file.sha256, way, members)
        return members

    def _read(self, file: CachedFile, way: str) -> Members:
        with self._reader(file) as reader:
            if _GZIPPED_TEXT.search(file.name):
                name, sha256, size = reader.measure(file.local_path)
                members = [(name, Copy("", sha256, size))]
            else:
                found = sorted(reader.unpack(file.local_path), key=lambda m: natural(m.name))
                file.check_unchanged()
                members = [(m.name, self.cache.store(m.path, m.name, m.sha256)) for m in found]
        file.check_unchanged()
        self.cache.note_members(self.section, file.path, file.sha256, way, members)
        return members

    @contextmanager
    def _reader(self, file: CachedFile) -> Iterator[ArchiveReader]:
        with tempfile.TemporaryDirectory(dir=self.cache.home.scratch) as folder:
            yield ArchiveReader(self.extractor, _named(file), file.size, Path(folder), self.context)

    def _by_hook(self, file: CachedFile) -> list[CachedFile]:
        owner, hook = self.extractor.extractor, self.extractor.unpack
        assert hook
        files, made = [], []
        with (
            self._reader(file) as reader,
            calling(owner, "unpack", file.label),
            UNPACKER.during(owner, self),
        ):
            for item in hook(file):
                if isinstance(item, CachedFile):
                    files.append(item)
                    continue
                name, content = (item.name, item) if isinstance(item, Path) else item
                member = reader.write(name, blocks_of(_opened(content)))
                copy = self.cache.store(member.path, name, member.sha256)
                made.append((name, copy))
                files.append(self.member(file, name, copy))
            if len({each.identity for each in files}) < len(files):
                raise ValueError("it gave two members the same name")
        if made:
            file.check_unchanged()
            way = type(owner).__qualname__
            self.cache.note_members(self.section, file.path, file.sha256, way, made)
        return files


# For `super().unpack()` in a hook.
UNPACKER: Binding[Unpacker] = Binding()


def _opened(content: bytes | str | Path | BinaryIO) -> BinaryIO:
    if isinstance(content, str | bytes):
        return io.BytesIO(content.encode() if isinstance(content, str) else content)
    return content.open("rb") if isinstance(content, Path) else content


def _named(file: CachedFile) -> str:
    """Its label, ending in the name that says what kind of archive it is."""
    return f"{file.path}/{file.name}" if file.served_name and not file.member else file.label
