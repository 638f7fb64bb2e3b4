"""An extractor as plain values, for the steps that carry it out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ketl.files import CachedFile, RemoteFile
from ketl.settings import Configurable
from ketl.sources.api import API
from ketl.sources.source import Source

# A file as it is, a path to take a copy of, or a name and its content.
Unpacked = CachedFile | Path | tuple[str, bytes | str | Path | BinaryIO]


@dataclass(frozen=True)
class Limits:
    """What one archive may hold, by the names of the extractor's settings."""

    max_unpacked_size: int
    max_ratio: float
    max_members: int
    max_nesting: int

    def allowance(self, packed: int) -> float:
        """How many bytes a file of this size may unpack to."""
        return min(self.max_unpacked_size, max(256 * 2**20, packed * self.max_ratio))


@dataclass(frozen=True, eq=False)
class ExtractorSpec:
    extractor: Configurable
    inputs: Sequence[API | Source]
    members: list[str]
    limits: Limits
    # In seconds.
    max_age: float
    concurrency: int
    # Whether its files get their source's name as `meta["asset"]`.
    names_assets: bool
    # Each hook is None unless the user has overridden it.
    select: Callable[[RemoteFile], bool] | None
    fetch: Callable[[RemoteFile, Path], None] | None
    unpack: Callable[[CachedFile], Iterable[Unpacked]] | None
