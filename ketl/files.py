"""The two descriptions of a file that hooks receive."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from ketl.errors import SourceError

# The source's public URL, the path under it, and the archive member or "".
Identity = tuple[str, str, str]
# What Hive, Spark, DuckDB and Arrow all read as null.
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def canonical(value: Any) -> str:
    """JSON text that is the same for equal values."""
    return json.dumps(value, sort_keys=True, default=str, separators=(",", ":"))


def digest(*parts: Any) -> str:
    return hashlib.sha256(canonical(parts).encode()).hexdigest()


def partition_values(path: str) -> dict[str, str | None]:
    """What the `key=value` folders in a path say, as Hive writes them."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(key): None if text in ("", NULL_PARTITION) else unquote(text)
        for key, equals, text in folders
        if key and equals and "?" not in key
    }


def stamp_of(stat: os.stat_result) -> str:
    """What changes whenever a local file is written."""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{stat.st_ino}"


@dataclass(frozen=True)
class RemoteFile:
    """A file that a source lists. Only `path`, relative to the source's URL, is required."""

    path: str
    meta: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    # Where to fetch it, if not at the source's URL plus `path`. It may be signed.
    url: str = field(default="", repr=False)
    # A pinned hash, as "sha256:<hex>" or another algorithm of hashlib.
    checksum: str | None = None
    # Text from the listing that changes whenever the content does, such as an ETag.
    validator: str | None = None
    size: int | None = None
    # Seconds since 1970.
    modified: float | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Increment(NamedTuple):
    """How much of an incremental source a file holds. Only the source interprets the texts."""

    # The position from which it was fetched, or None if it holds every record.
    since: str | None
    # The greatest value so far, or None if there has never been a record.
    position: str | None


@dataclass(frozen=True, kw_only=True)
class CachedFile:
    """One version of a file, or of an archive's member, ready to read."""

    source: str
    path: str
    member: str = ""
    url: str
    # What a web server calls a file whose path has no extension.
    served_name: str = ""
    meta: Mapping[str, Any] = field(default_factory=dict)
    sha256: str
    size: int
    # The file on disk, or a picklable call that brings it there. None once it has gone.
    content: str | Path | Callable[[], Path] | None = field(default=None, repr=False, compare=False)
    increment: Increment | None = field(default=None, repr=False, compare=False)
    # For a file read in place, `stamp_of` it when it was hashed.
    stamp: str | None = field(default=None, repr=False, compare=False)

    @property
    def name(self) -> str:
        """The last part of the member's path, or else the server's name or the path's last part."""
        return (workbook_of(self).member or self.served_name or self.path).rpartition("/")[2]

    @property
    def label(self) -> str:
        """How messages name this file."""
        if not self.member:
            return self.path
        sheet = sheet_of(self)
        return f"{workbook_of(self).label}[{sheet}]" if sheet else f"{self.path}/{self.member}"

    @property
    def identity(self) -> Identity:
        return (self.source, self.path, self.member)

    @property
    def local_path(self) -> Path:
        if self.content is None:
            raise SourceError(f"{self.label} is no longer at its source, so it cannot be opened.")
        return self.content() if callable(self.content) else Path(self.content)

    def open(self) -> BinaryIO:
        """Open the content for reading bytes."""
        if isinstance(self.content, Packed):
            return self.content.open()
        return open(disk_path(self) or self.local_path, "rb")

    def check_unchanged(self) -> None:
        """Raise if a file that is read in place was written since it was hashed."""
        if isinstance(self.content, Packed):
            self.content.archive.check_unchanged()
        if self.stamp is None:
            return
        try:
            unchanged = stamp_of(os.stat(disk_path(self) or self.local_path)) == self.stamp
        except OSError:
            unchanged = False
        if not unchanged:
            raise SourceError(
                f"{self.label} changed while it was being read, so it was not loaded. "
                "Run again, or have its writer leave a `marker` when it has finished."
            )


def with_sheet(workbook: CachedFile, sheet: str) -> CachedFile:
    """One sheet, as a file of its own."""
    meta = {**workbook.meta, "sheet": sheet}
    return replace(workbook, member=f"{workbook.member}[{sheet}]", meta=meta)


def sheet_of(file: CachedFile) -> str | None:
    """None unless the file came from `with_sheet`. A source's meta may have that key too."""
    sheet = file.meta.get("sheet") if file.member else None
    return sheet if isinstance(sheet, str) and file.member.endswith(f"[{sheet}]") else None


def workbook_of(file: CachedFile) -> CachedFile:
    """The file itself, unless it is one sheet."""
    if not (sheet := sheet_of(file)):
        return file
    meta = {key: value for key, value in file.meta.items() if key != "sheet"}
    return replace(file, member=file.member.removesuffix(f"[{sheet}]"), meta=meta)


@dataclass(frozen=True)
class Packed(ABC):
    """A member's content that is read from its archive, with no copy until a path is asked for."""

    archive: CachedFile

    @abstractmethod
    def open(self) -> BinaryIO: ...

    @abstractmethod
    def __call__(self) -> Path: ...


def is_partial(file: CachedFile) -> bool:
    """Whether it holds only what is new at an incremental source."""
    return bool(file.increment and file.increment.since is not None)


def disk_path(file: CachedFile) -> str:
    """What `open` reads on this machine, or "" for a file that any machine can bring to itself."""
    content = file.content
    if isinstance(content, Packed):
        return disk_path(content.archive)
    return str(content) if isinstance(content, str | Path) else ""
