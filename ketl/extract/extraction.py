"""The extract phase of a run: name the sources, list them, and bring their files."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ketl.errors import KetlError, SourceError, calling
from ketl.extract import fingerprints
from ketl.extract.archives import takes
from ketl.extract.extractor import Extractor
from ketl.extract.feed import Brought, Feed
from ketl.extract.finding import Found, find
from ketl.extract.index import DAY, Index
from ketl.extract.listing import Listing
from ketl.extract.offline import Memory, Remembered
from ketl.extract.threads import Once, gather
from ketl.files import CachedFile, RemoteFile
from ketl.progress import Progress
from ketl.redact import scrub_error
from ketl.settings import as_list, check_settings, label_of, secrets_of
from ketl.sources.api import API, Session
from ketl.sources.http.errors import Offline
from ketl.sources.http.limits import RateLimiter, RequestContext
from ketl.sources.source import Source, Visit, as_source
from ketl.sources.transport import Transport
from ketl.state.home import Home

if TYPE_CHECKING:
    from ketl.sources.runtime import Batch

log = logging.getLogger("ketl.extract")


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
) -> list[list[Listing]]:
    """Each extractor's listings. A fault of a source or a file is recorded there, not raised.

    Files stay readable for as long as `home` is open. `on_file` is called in this thread.
    The extractors in `assets` get their sources' names as `meta["asset"]`.
    """
    with ExitStack() as cleanup:
        terms = RequestContext(stop or threading.Event(), offline)
        run = _Run(extractors, Index(home), terms, force, batches, cleanup)
        cleanup.callback(run.index.finish)
        listings = run.name_sources()
        run.list_sources()
        jobs = [job for line in run.lines for job in _choose(line, where, assets)]
        if not jobs and (skipped := [r for line in run.lines for r in line.listing.skipped]):
            example = skipped[0].path, dict(skipped[0].meta)
            log.warning("No file fits %s. For example, %s has %s.", dict(where), *example)
        if fetch:
            run.bring(jobs, progress, on_file, executor)
        return listings


@dataclass(eq=False)
class _Publisher:
    """An API, as this run knows it."""

    session: Session
    who: fingerprints.Who
    memory: Memory


@dataclass(eq=False)
class _Line:
    publisher: _Publisher
    feed: Feed
    listing: Listing
    found: Found | None = None


_Job = tuple[_Line, RemoteFile]


class _Run:
    def __init__(
        self,
        extractors: Sequence[Extractor],
        index: Index,
        terms: RequestContext,
        force: bool,
        batches: Sequence[Batch],
        cleanup: ExitStack,
    ) -> None:
        self.extractors, self.index, self.terms = extractors, index, terms
        self.force, self.batches, self.cleanup = force, batches, cleanup
        self.threads = int(max((extractor.concurrency for extractor in extractors), default=1))
        self.once = Once()
        self.lines: list[_Line] = []

    def name_sources(self) -> list[list[Listing]]:
        inputs = [extractor._inputs() for extractor in self.extractors]
        apis = {id(item): item for items in inputs for item in items if isinstance(item, API)}
        default = self._publisher(API())
        publishers = {key: self._publisher(api) for key, api in apis.items()}

        def quick(publisher: _Publisher) -> bool:
            return type(publisher.session.api).discover is API.discover

        named = dict(
            gather(_discover, [*publishers.values()], quick, self.threads, self.terms.stop)
        )
        result = []
        for extractor, items in zip(self.extractors, inputs, strict=True):
            listings = []
            for item in items:
                publisher = publishers.get(id(item), default)
                sources = [item] if isinstance(item, Source) else named[publisher]
                if isinstance(sources, Exception):
                    error = _safe(sources, label_of(item), secrets_of(item))
                    listings.append(Listing(None, label_of(item), label_of(item), error=error))
                else:
                    listings += [self._line(extractor, publisher, source) for source in sources]
            result.append(listings)
        return result

    def _publisher(self, api: API) -> _Publisher:
        terms = self.terms
        if api.rate_limit:
            # Each object of one class talks to the same publisher.
            same: Any = id(api) if type(api) is API else (type(api), api.rate_limit)
            terms = replace(terms, limiter=self.once(same, RateLimiter))
        session = Session(api, terms)
        self.cleanup.callback(session.close)
        return _Publisher(session, fingerprints.who(api), Memory(self.index.home.meta, api))

    def _line(self, extractor: Extractor, publisher: _Publisher, declared: Source) -> Listing:
        key, source = (id(declared), publisher), declared
        if declared._accumulates:
            batched: Any = declared
            source = self.once(id(declared), lambda: batched._bind(self.batches))

        def connect() -> Transport:
            transport = source._transport(publisher.session)
            self.cleanup.callback(transport.close)
            return transport

        feed = Feed(
            extractor,
            source,
            publisher.session,
            publisher.who,
            self.index,
            lambda: self.once(("transport", key), connect),
            self.force,
            self.once,
        )
        if isinstance(source, Remembered):
            feed.section = source._entry["section"]
        publisher.memory.expect(source)
        listing = Listing(
            declared,
            feed.url,
            feed.origin,
            _selector(extractor, source),
            newest_only=bool(source.newest),
            accumulates=source._accumulates,
        )
        self.lines.append(_Line(publisher, feed, listing))
        return listing

    def list_sources(self) -> None:
        def quick(line: _Line) -> bool:
            return bool(line.feed.root) and not line.feed.source._lists_itself

        for line, found in gather(self._find, self.lines, quick, self.threads, self.terms.stop):
            if isinstance(found, Exception):
                line.listing.error = _safe(found, line.feed.url, _secrets(line.feed))
                continue
            line.found = found
            line.listing.waiting, line.listing.unmatched = [*found.waiting], [*found.unmatched]
            if not self.terms.offline:
                line.publisher.memory.note(line.feed.source, line.feed.section, found)
        for publisher in {line.publisher for line in self.lines}:
            publisher.memory.save()

    def _find(self, line: _Line) -> Found:
        feed, memory = line.feed, line.publisher.memory
        if self.terms.offline and memory.needs_network(feed.source):
            return memory.recall(feed.source)
        if isinstance(feed.source, Remembered):
            return Found(list(feed.source.files()))
        return self.once(
            ("listing", id(feed.source), line.publisher),
            lambda: find(feed.source, Visit(feed.session, feed.transport), self.index.home.folder),
        )

    def bring(
        self,
        jobs: Sequence[_Job],
        progress: Progress,
        on_file: Callable[[Extractor, CachedFile], None] | None,
        executor: Executor | None,
    ) -> None:
        bring: Callable[[Feed, RemoteFile], Brought] = Feed.bring
        if executor:
            from ketl.extract.distant import Dispatcher

            bring = Dispatcher(executor).bring
        turns = {id(each): threading.Semaphore(int(each.concurrency)) for each in self.extractors}

        def work(job: _Job) -> Brought:
            feed, remote = job[0].feed, job[1]
            if feed.is_quick(remote):
                return feed.bring(remote)
            with turns[id(feed.extractor)]:
                return bring(feed, remote)

        def quick(job: _Job) -> bool:
            return job[0].feed.is_quick(job[1])

        progress.expect("fetch", len(jobs))
        results: dict[int, Brought | Exception] = {}
        flushed = time.monotonic()
        for job, result in gather(work, jobs, quick, self.threads, self.terms.stop):
            results[id(job)] = result
            progress.advance("fetch")
            if on_file and isinstance(result, Brought):
                for file in result.files:
                    on_file(job[0].feed.extractor, file)
            # So that a crash costs few downloads.
            if time.monotonic() - flushed > 1:
                self.index.flush()
                flushed = time.monotonic()
        for job in jobs:
            (line, remote), result = job, results[id(job)]
            if isinstance(result, Exception):
                line.listing.failed.append(
                    (remote, _safe(result, remote.path, _secrets(line.feed)))
                )
            else:
                line.listing.files += result.files
                line.listing.downloads += result.downloaded
        if not self.terms.offline and not self.terms.stop.is_set():
            for line in self.lines:
                self._forget_departed(line)

    def _forget_departed(self, line: _Line) -> None:
        """Free the cache of files that have vanished, or that a newer one has replaced."""
        feed, found = line.feed, line.found
        if not found or not found.matched or feed.source._lists_itself:
            return
        lists, records = feed.source._lister(), feed.records
        for path in records.keys() - {remote.path for remote in found.matched}:
            # Another pipeline that takes the older files would have used them since.
            outdated = feed.source.newest and time.time() - records[path]["at"] > 7 * DAY
            if (outdated or path not in found.present) and lists(path):
                self.index.note(feed.section, path, None)


def _discover(publisher: _Publisher) -> list[Source]:
    api = publisher.session.api
    hook = f"{label_of(api)}.discover()"
    try:
        with publisher.session.active(), calling(api, "discover"):
            sources = [as_source(source, hook) for source in api.discover()]
    except Offline:
        if remembered := publisher.memory.sources():
            return remembered
        raise
    if not sources:
        raise SourceError(f"{hook} yielded no sources. Check what it looks for.")
    for source in sources:
        check_settings(source)
    return sources


def _choose(line: _Line, where: Mapping[str, str], assets: Sequence[Extractor]) -> list[_Job]:
    extractor, listing, jobs = line.feed.extractor, line.listing, []
    named = {"asset": name} if (name := line.feed.source.name) else {}
    listing.matched = [*line.found.matched] if line.found else []
    if named and any(extractor is other for other in assets):
        listing.matched = [replace(r, meta={**named, **r.meta}) for r in listing.matched]
    selective = extractor._overrides("select")
    for remote in listing.matched:
        try:
            if selective:
                with calling(extractor, "select", remote.path):
                    if not extractor.select(remote):
                        continue
        except KetlError as error:
            listing.failed.append((remote, _safe(error, remote.path, _secrets(line.feed))))
            continue
        if where and not _fits({**named, **remote.meta}, where):
            listing.skipped.append(remote)
        else:
            jobs.append((line, remote))
    return jobs


def _fits(meta: Mapping[str, Any], where: Mapping[str, str]) -> bool:
    return all(key in meta and str(meta[key]) == str(value) for key, value in where.items())


def _selector(extractor: Extractor, source: Source) -> Callable[[RemoteFile, str], bool]:
    lists, sieve = source._lister(), source._sieve()
    members = [] if extractor._overrides("unpack") else as_list(extractor.members)

    def selects(remote: RemoteFile, member: str) -> bool:
        if not lists(remote.path) or (meta := sieve(remote.path)) is None:
            return False
        if member and not takes(members, remote.path, member):
            return False
        try:
            return bool(extractor.select(replace(remote, meta={**remote.meta, **meta})))
        except Exception:
            # It may look at a size or a time, which a file that has gone does not have.
            log.debug("select() could not judge %s, which counts as vanished", remote.path)
            return True

    return selects


def _secrets(feed: Feed) -> set[str]:
    return secrets_of(feed.session.api) | secrets_of(feed.source) | secrets_of(feed.extractor)


def _safe(error: Exception, subject: str, secrets: set[str]) -> KetlError:
    if not isinstance(error, KetlError):
        advice = " Check the disk of ketl's cache." if isinstance(error, OSError) else ""
        cause, error = error, SourceError(f"{subject}: {type(error).__name__}: {error}.{advice}")
        error.__cause__ = cause
    scrub_error(error, secrets)
    return error
