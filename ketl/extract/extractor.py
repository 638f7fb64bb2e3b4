"""How files become local and current."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar

from ketl.errors import DefinitionError, SourceError
from ketl.extract.extraction import Extraction, Resume
from ketl.extract.fetch import FETCHER
from ketl.extract.listing import Listing
from ketl.extract.spec import ExtractorSpec, Limits, Unpacked
from ketl.extract.unpack import UNPACKER
from ketl.files import CachedFile, RemoteFile
from ketl.progress import Progress
from ketl.settings import Configurable, as_list, check_settings, label_of, overrides, secrets_of
from ketl.sources.api import API, Session, check_number
from ketl.sources.http.limits import RequestContext
from ketl.sources.runtime import Batch
from ketl.sources.source import Source, as_source, spec_of
from ketl.state.home import Home
from ketl.wiring import Node

Input = API | Source | str | os.PathLike[str]
_LIMITS = ("max_unpacked_size", "max_ratio", "max_members", "max_nesting")


class Extractor(Configurable, Node):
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
    _neutral_settings = {*_LIMITS, "max_age", "concurrency"}

    def __init__(self, *sources: Input | Sequence[Input], **settings: Any) -> None:
        super().__init__(**settings)
        if sources:
            self.sources = [item for given in sources for item in as_list(given)]
            _inputs_of(self)

    def select(self, remote: RemoteFile) -> bool:
        """Whether to take this file. It is also asked about loaded files that have gone."""
        return True

    def fetch(self, remote: RemoteFile, target: Path) -> None:
        """Write the whole content of `remote.url` to `target`."""
        if fetcher := FETCHER.of(self):
            fetcher.transfer(remote, target, None)
            return
        with closing(spec_of(Source(url=remote.url)).connect(Session(API()))) as transport:
            transport.fetch(remote, target, None)

    def unpack(self, file: CachedFile) -> Iterable[Unpacked]:
        """Yield an archive's members, or else the file itself. A member may be (name, bytes)."""
        if not (unpacker := UNPACKER.of(self)):
            raise SourceError(f"{file.label} can be unpacked only within extract() or a run.")
        return unpacker.members(file)

    def extract(self, *, offline: bool = False, force: bool = False) -> list[CachedFile]:
        """Bring every file up to date, and raise if any cannot be."""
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

    def _secrets(self) -> set[str]:
        return super()._secrets().union(*(secrets_of(part) for part in parts_of(self)))

    def _check(self) -> None:
        if not _inputs_of(self):
            raise DefinitionError(
                f"{self._label} has nothing to extract. Give it an API, a source or a URL, "
                'as in Extractor("data/").'
            )
        for key in (*_LIMITS, "concurrency"):
            check_number(self, key)
        if not isinstance(self.max_age, timedelta | None):
            check_number(self, "max_age", zero=True)
        if not all(isinstance(glob, str) for glob in as_list(self.members)):
            raise DefinitionError(f"{self._label}: `members` must be a glob, or a list of globs.")
        for part in parts_of(self):
            check_settings(part)


def extract(
    extractors: Sequence[Extractor],
    home: Home,
    *,
    offline: bool = False,
    force: bool = False,
    where: Mapping[str, str] = {},
    batches: Sequence[Batch] = (),
    fetch: bool = True,
    progress: Progress = Progress(),  # noqa: B008
    stop: threading.Event | None = None,
    on_file: Callable[[Extractor, CachedFile], None] | None = None,
    executor: Executor | None = None,
    assets: Sequence[Extractor] = (),
    resume: Resume | None = None,
    holder: str = "",
    keeps: Callable[[str, str], bool] = lambda source, path: False,
) -> list[list[Listing]]:
    """Each extractor's listings. A fault of a source or a file is recorded there, not raised.

    Files stay readable for as long as `home` is open. `on_file` is called in this thread.
    The extractors in `assets` get their sources' names as `meta["asset"]`.
    Without `resume`, which says where its tables have got to, an incremental source is read whole.
    `holder` names a pipeline, and `keeps` says by source and path which files its tables have.
    The cache keeps its copies of those, and of this run's files, even after they have vanished.
    """
    specs = [_spec_of(each, any(each is other for other in assets)) for each in extractors]
    context = RequestContext(stop or threading.Event(), offline)
    with closing(Extraction(specs, home, context, force, executor)) as extraction:
        listings = extraction.name_sources(batches)
        extraction.list_sources()
        extraction.choose_files(where)
        if fetch:
            extraction.fetch_files(progress, on_file, resume)
        else:
            extraction.look_for_gaps()
        extraction.remember_listings()
        if fetch:
            extraction.settle_cache(holder, keeps)
        return listings


def parts_of(extractor: Extractor) -> list[Configurable]:
    """Its sources and APIs, and the sources that those APIs declare."""
    parts: list[Configurable] = []
    for item in _inputs_of(extractor):
        parts.append(item)
        if isinstance(item, API):
            parts += [as_source(source, label_of(item)) for source in as_list(item.sources)]
    return parts


def _inputs_of(extractor: Extractor) -> list[API | Source]:
    given, label = as_list(extractor.sources), label_of(extractor)
    return [item if isinstance(item, API) else as_source(item, label) for item in given]


def _spec_of(extractor: Extractor, names_assets: bool) -> ExtractorSpec:
    age = extractor.max_age
    return ExtractorSpec(
        extractor,
        _inputs_of(extractor),
        members=as_list(extractor.members),
        limits=Limits(**{name: getattr(extractor, name) for name in _LIMITS}),
        max_age=age.total_seconds() if isinstance(age, timedelta) else age or 0,
        concurrency=int(extractor.concurrency),
        names_assets=names_assets,
        select=extractor.select if overrides(extractor, "select") else None,
        fetch=extractor.fetch if overrides(extractor, "fetch") else None,
        unpack=extractor.unpack if overrides(extractor, "unpack") else None,
    )
