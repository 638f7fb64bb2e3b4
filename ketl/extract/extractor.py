"""How files become local and current."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from ketl.errors import DefinitionError, SourceError
from ketl.files import CachedFile, RemoteFile
from ketl.settings import Configurable, as_list, check_settings, label_of, secrets_of
from ketl.sources.api import API, Session, check_number
from ketl.sources.binding import Bindable
from ketl.sources.source import Source, as_source
from ketl.wiring import Node

Input = API | Source | str | os.PathLike[str]
# A file as it is, a path to take a copy of, or a name and its content.
Unpacked = CachedFile | Path | tuple[str, bytes | str | Path | BinaryIO]


class Extractor(Bindable, Configurable, Node):
    """Brings the files of APIs, sources or URLs, given by position, to this machine.

    Hooks:
        select(remote): whether to take a listed file.
        fetch(remote, target): write a file's content to a path.
        unpack(file): yield the files that are inside a file.
    """

    # What is given by position.
    sources: Sequence[Input] = ()
    # For this long after a file was checked, its server is not asked again.
    max_age: float | timedelta | None = None
    members: str | Sequence[str] | None = None
    concurrency: int = 16
    max_unpacked_size: int = 100 * 2**30
    # Unpacked bytes for each packed one. It applies above 256 MiB.
    max_ratio: float = 200
    max_members: int = 100_000
    max_nesting: int = 3

    _phase: ClassVar[str] = "extractor"
    _limits: ClassVar[tuple[str, ...]] = ("max_unpacked_size", "max_ratio", "max_members")
    _neutral_settings = Configurable._neutral_settings.union(
        _limits, ("max_nesting", "max_age", "concurrency")
    )

    def __init__(self, *sources: Input | Sequence[Input], **settings: Any) -> None:
        super().__init__(**settings)
        if sources:
            self.sources = [item for given in sources for item in as_list(given)]
            self._inputs()

    def select(self, remote: RemoteFile) -> bool:
        """Whether to take this file. It is also asked about loaded files that have gone."""
        return True

    def fetch(self, remote: RemoteFile, target: Path) -> None:
        """Write the whole content of `remote.url` to `target`."""
        if self._context:
            self._context.transfer(remote, target, None)
        else:
            Source(url=remote.url)._transport(Session(API())).fetch(remote, target, None)

    def unpack(self, file: CachedFile) -> Iterable[Unpacked]:
        """Yield an archive's members, or else the file itself. A member may be (name, bytes)."""
        if not self._context:
            raise SourceError(f"{file.label} can be unpacked only within extract() or a run.")
        members: list[CachedFile] = self._context.members(file)
        return members

    def extract(self, *, offline: bool = False, force: bool = False) -> list[CachedFile]:
        """Bring every file up to date, and raise if any cannot be."""
        from ketl.extract.extraction import extract
        from ketl.state.home import Home

        self._check()
        with Home() as home:
            [listings] = extract([self], home, offline=offline, force=force)
        errors = [listing.error for listing in listings if listing.error]
        errors += [error for listing in listings for _, error in listing.failed]
        if len(errors) > 1:
            lines = "\n".join(f"  {error}" for error in errors[:10])
            raise SourceError(f"{len(errors)} files or sources failed:\n{lines}") from errors[0]
        if errors:
            raise errors[0]
        return [file for listing in listings for file in listing.files]

    def _inputs(self) -> list[API | Source]:
        given = as_list(self.sources)
        return [item if isinstance(item, API) else as_source(item, self._label) for item in given]

    def _parts(self) -> list[Configurable]:
        parts: list[Configurable] = []
        for item in self._inputs():
            parts.append(item)
            if isinstance(item, API):
                parts += [as_source(source, label_of(item)) for source in as_list(item.sources)]
        return parts

    def _overrides(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Extractor, hook)

    def _allowance(self, packed: int) -> float:
        """How many bytes a file of this size may unpack to."""
        return min(self.max_unpacked_size, max(256 * 2**20, packed * self.max_ratio))

    @property
    def _max_age(self) -> float:
        age = self.max_age
        return age.total_seconds() if isinstance(age, timedelta) else age or 0

    def _secrets(self) -> set[str]:
        return super()._secrets().union(*(secrets_of(part) for part in self._parts()))

    def _check(self) -> None:
        if not self._inputs():
            raise DefinitionError(
                f"{self._label} has nothing to extract. Give it an API, a source or a URL, "
                'as in Extractor("data/").'
            )
        for key in (*self._limits, "max_nesting", "concurrency"):
            check_number(self, key)
        if not isinstance(self.max_age, timedelta | None):
            check_number(self, "max_age", zero=True)
        if not all(isinstance(glob, str) for glob in as_list(self.members)):
            raise DefinitionError(f"{self._label}: `members` must be a glob, or a list of globs.")
        for part in self._parts():
            check_settings(part)
