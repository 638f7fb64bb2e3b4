"""The extract phase of one run: name the sources, list them, and fetch their files."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any

from ketl.errors import KetlError, SourceError, calling
from ketl.extract import fingerprints
from ketl.extract.archives import takes
from ketl.extract.cache import Cache
from ketl.extract.fetch import Fetcher, FetchResult
from ketl.extract.gaps import Gaps
from ketl.extract.increments import Resumption, fetch_increment
from ketl.extract.listing import Listing, Move, Offer, list_source
from ketl.extract.offline import ListingMemory, Remembered
from ketl.extract.spec import ExtractorSpec
from ketl.extract.threads import Once, gather
from ketl.files import CachedFile, RemoteFile
from ketl.globs import natural
from ketl.progress import Progress
from ketl.redact import scrub_error
from ketl.settings import check_settings, label_of, overrides, secrets_of
from ketl.sources.api import API, Session
from ketl.sources.http.errors import Offline
from ketl.sources.http.limits import RateLimiter, RequestContext
from ketl.sources.inbox import overlap, place_of
from ketl.sources.runtime import Batch, with_batches
from ketl.sources.source import Source, SourceSpec, Visit, as_source, spec_of
from ketl.sources.transport import Transport
from ketl.state.home import Home

log = logging.getLogger("ketl.extract")


@dataclass(eq=False)
class _Publisher:
    """An API, as this run knows it."""

    session: Session
    credentials: fingerprints.Credentials
    memory: ListingMemory


@dataclass(eq=False)
class _Input:
    """One source of one extractor."""

    publisher: _Publisher
    fetcher: Fetcher
    listing: Listing
    gaps: Gaps | None
    offer: Offer | None = None

    def safe(self, error: Exception, subject: str) -> KetlError:
        fetcher = self.fetcher
        parts = fetcher.session.api, fetcher.source.source, fetcher.extractor.extractor
        return _safe(error, subject, set().union(*map(secrets_of, parts)))

    def archive(self, files: Sequence[RemoteFile]) -> Iterator[Move]:
        """Over connections of its own, since the extraction is over by then."""
        fetcher = self.fetcher
        if not (files and fetcher.source.inbox):
            return
        try:
            fetcher.source.inbox.claim()
        except SourceError as error:
            yield from ((remote, self.safe(error, remote.path)) for remote in files)
            return
        with closing(fetcher.source.connect(fetcher.session)) as transport:
            move, in_place = partial(fetcher.archive, transport), bool(fetcher.source.root)
            threads, stop = fetcher.extractor.concurrency, fetcher.context.stop
            moved = gather(move, files, lambda _: in_place, threads, stop)
            for remote, outcome in sorted(moved, key=lambda each: natural(each[0].path)):
                if isinstance(outcome, Exception):
                    outcome = self.safe(outcome, remote.path)
                yield remote, outcome


_Job = tuple[_Input, RemoteFile]
# It is given the extractor, a listed file, and after how many seconds a whole read is due.
Resume = Callable[[Any, Listing, RemoteFile, float | None], Resumption]


class Extraction:
    """Call its steps in the order in which they are written, and then `close`."""

    def __init__(
        self,
        extractors: Sequence[ExtractorSpec],
        home: Home,
        context: RequestContext,
        force: bool,
        executor: Executor | None,
    ) -> None:
        self._extractors, self._context, self._force = extractors, context, force
        self._cache = Cache(home)
        self._cleanup = ExitStack()
        self._cleanup.callback(self._cache.finish)
        self._threads = max((extractor.concurrency for extractor in extractors), default=1)
        self._once = Once()
        self._inputs: list[_Input] = []
        self._jobs: list[_Job] = []
        self._fetch: Callable[[Fetcher, RemoteFile], FetchResult] = Fetcher.fetch
        self._cached_copy: Callable[..., CachedFile | None] = Fetcher.cached_copy
        if executor:
            from ketl.extract.workers import WorkerFetch

            workers = WorkerFetch(executor)
            self._fetch, self._cached_copy = workers.fetch, workers.cached_copy

    def close(self) -> None:
        self._cleanup.close()
        # Fetchers outlive it and lead back to it, which would leave all files to the collector.
        self._inputs, self._jobs = [], []

    def name_sources(self, batches: Sequence[Batch]) -> list[list[Listing]]:
        """Each extractor's listings, which the later steps fill in."""
        given = [item for extractor in self._extractors for item in extractor.inputs]
        apis = {id(item): item for item in given if isinstance(item, API)}
        default = self._publisher(API())
        publishers = {key: self._publisher(api) for key, api in apis.items()}

        def quick(publisher: _Publisher) -> bool:
            return not overrides(publisher.session.api, "discover")

        stop = self._context.stop
        named = dict(gather(_discover, [*publishers.values()], quick, self._threads, stop))
        result = []
        for extractor in self._extractors:
            listings = []
            for item in extractor.inputs:
                publisher = publishers.get(id(item), default)
                sources = [item] if isinstance(item, Source) else named[publisher]
                if isinstance(sources, Exception):
                    error = _safe(sources, label_of(item), secrets_of(item))
                    listings.append(Listing(None, label_of(item), label_of(item), error=error))
                else:
                    listings += [self._add(extractor, publisher, s, batches) for s in sources]
            result.append(listings)
        return result

    def list_sources(self) -> None:
        def quick(input: _Input) -> bool:
            return bool(input.fetcher.source.root) and not input.fetcher.source.lists_itself

        stop = self._context.stop
        for input, offer in gather(self._list, self._inputs, quick, self._threads, stop):
            listing, fetcher = input.listing, input.fetcher
            if isinstance(offer, Exception):
                listing.error = input.safe(offer, listing.url)
                continue
            input.offer = offer
            listing.matched = _named(offer.matched, fetcher)
            listing.waiting, listing.unmatched = [*offer.waiting], [*offer.unmatched]
            listing.gaps = [*offer.gaps]

    def choose_files(self, where: Mapping[str, str]) -> None:
        self._jobs = [(input, remote) for input in self._inputs for remote in _chosen(input, where)]
        skipped = [remote for input in self._inputs for remote in input.listing.skipped]
        if skipped and not self._jobs:
            example = skipped[0].path, dict(skipped[0].meta)
            log.warning("No file fits %s. For example, %s has %s.", dict(where), *example)
        if not self._force:
            self._jobs = [(i, r) for i, r in self._jobs if not (i.gaps and i.gaps.recall(r))]

    def look_for_gaps(self) -> None:
        """In place of `fetch_files`, which would come upon them."""

        def ask(job: _Job) -> int | None:
            return job[0].fetcher.transport.refusal(job[1])

        jobs = [job for job in self._jobs if job[0].gaps and not self._context.offline]
        stop = self._context.stop
        for (input, remote), status in gather(ask, jobs, lambda job: False, self._threads, stop):
            if input.gaps:
                input.gaps.note(remote, status)

    def fetch_files(
        self,
        progress: Progress,
        on_file: Callable[[Any, CachedFile], None] | None,
        resume: Resume | None,
    ) -> None:
        turns = {each: threading.Semaphore(each.concurrency) for each in self._extractors}
        jobs = self._jobs
        quick = [input.fetcher.is_quick(remote) for input, remote in jobs]
        resumptions = [_resumption(job, resume) for job in jobs]

        def work(number: int) -> FetchResult:
            input, remote = jobs[number]
            if quick[number]:
                return FetchResult([input.fetcher.in_place(remote)], False)
            with turns[input.fetcher.extractor]:
                if resumption := resumptions[number]:
                    return fetch_increment(input.fetcher, remote, resumption)
                return self._fetch(input.fetcher, remote)

        progress.expect("fetch", len(jobs))
        results: dict[int, FetchResult | Exception] = {}
        flushed, stop = time.monotonic(), self._context.stop
        for number, result in gather(
            work, range(len(jobs)), quick.__getitem__, self._threads, stop
        ):
            results[number] = result
            progress.advance("fetch")
            if on_file and isinstance(result, FetchResult):
                for file in result.files:
                    on_file(jobs[number][0].fetcher.extractor.extractor, file)
            # So that a crash costs few downloads.
            if time.monotonic() - flushed > 1:
                self._cache.flush()
                flushed = time.monotonic()
        for number, (input, remote) in enumerate(jobs):
            if input.gaps and input.gaps.note(remote, results[number]):
                continue
            if isinstance(result := results[number], Exception):
                input.listing.failed.append((remote, input.safe(result, remote.path)))
            else:
                input.listing.files += result.files
                input.listing.downloads += result.downloaded

    def remember_listings(self) -> None:
        for input in self._inputs:
            if input.offer and input.gaps:
                input.gaps.save({remote.path for each, remote in self._jobs if each is input})
                input.offer = _less_gaps(input.offer, input.listing, input.gaps.paths)
            if input.offer and not self._context.offline:
                fetcher = input.fetcher
                input.publisher.memory.note(fetcher.source, fetcher.section, input.offer)
        for publisher in {input.publisher for input in self._inputs}:
            publisher.memory.save()

    def settle_cache(self, holder: str, keeps: Callable[[str, str], bool]) -> None:
        if not self._context.offline and not self._context.stop.is_set():
            for input in self._inputs:
                if input.offer and not input.listing.accumulates:
                    input.fetcher.settle(input.offer, holder, keeps)

    def _publisher(self, api: API) -> _Publisher:
        context = self._context
        if api.rate_limit:
            # Each object of one class talks to the same publisher.
            same: Any = id(api) if type(api) is API else (type(api), api.rate_limit)
            context = replace(context, limiter=self._once(same, RateLimiter))
        session = Session(api, context)
        self._cleanup.callback(session.close)
        memory = ListingMemory(self._cache.home.meta, api)
        return _Publisher(session, fingerprints.credentials(api), memory)

    def _add(
        self,
        extractor: ExtractorSpec,
        publisher: _Publisher,
        declared: Source,
        batches: Sequence[Batch],
    ) -> Listing:
        source = self._once(id(declared), lambda: spec_of(with_batches(declared, batches)))

        def connect() -> Transport:
            transport = source.connect(publisher.session)
            self._cleanup.callback(transport.close)
            return transport

        fetcher = Fetcher(
            extractor,
            source,
            publisher.session,
            publisher.credentials,
            self._cache,
            lambda: self._once(("transport", source, publisher), connect),
            self._force,
            self._once,
            declared.entry["section"] if isinstance(declared, Remembered) else "",
        )
        publisher.memory.expect(source)
        listing = Listing(
            declared,
            source.url,
            source.root or source.url,
            _selector(extractor, source),
            partial(self._cached_copy, fetcher),
            newest_only=bool(declared.newest),
            accumulates=source.accumulates,
            partitioned=source.partitioned,
            incremental=bool(source.incremental),
        )
        gaps = source.gap_rule and Gaps(source.gap_rule, self._cache.home.meta, fetcher.section)
        self._inputs.append(input := _Input(publisher, fetcher, listing, gaps))
        if source.inbox:
            listing.archive_to = str(place_of(source.inbox.archive_to))
            listing.archive = input.archive
        return listing

    def _list(self, input: _Input) -> Offer:
        fetcher = input.fetcher
        source, home = fetcher.source, self._cache.home.folder
        _check_archive(source, self._inputs)
        if self._context.offline and (offer := input.publisher.memory.recall(source)):
            return offer
        return self._once(
            ("listing", source, input.publisher),
            lambda: list_source(source, Visit(fetcher.session, fetcher.transport), home),
        )


def _check_archive(source: SourceSpec, inputs: Sequence[_Input]) -> None:
    if not (own := source.inbox):
        return
    for other in (input.fetcher.source for input in inputs):
        shared = other.inbox and overlap(own.archive_to, other.inbox.archive_to)
        if other.inbox and shared and place_of(own.url) != place_of(other.inbox.url):
            raise SourceError(
                f"{source.url} and {other.url} have one archive, so each would load the files of "
                "the other. Give each an `archive_to` of its own, such as done/a/ and done/b/."
            )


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


def _resumption(job: _Job, resume: Resume | None) -> Resumption | None:
    """None for a source that is not incremental."""
    input, remote = job
    if not (settings := input.fetcher.source.incremental):
        return None
    if not resume:
        return Resumption()
    return resume(input.fetcher.extractor.extractor, input.listing, remote, settings.refresh_every)


def _named(files: Sequence[RemoteFile], fetcher: Fetcher) -> list[RemoteFile]:
    if fetcher.extractor.names_assets and (name := fetcher.source.source.name):
        return [replace(remote, meta={"asset": name, **remote.meta}) for remote in files]
    return [*files]


def _less_gaps(offer: Offer, listing: Listing, gaps: set[str]) -> Offer:
    """Move these paths from what a source matched to its gaps."""
    listing.gaps += [remote for remote in listing.matched if remote.path in gaps]
    listing.matched = [remote for remote in listing.matched if remote.path not in gaps]
    matched = [remote for remote in offer.matched if remote.path not in gaps]
    return replace(offer, matched=matched, present=offer.present - gaps)


def _chosen(input: _Input, where: Mapping[str, str]) -> list[RemoteFile]:
    """The matched files that `select` and `where` leave."""
    extractor, listing, chosen = input.fetcher.extractor, input.listing, []
    named = {"asset": name} if (name := input.fetcher.source.source.name) else {}
    if where:
        listing.skips = lambda meta: not _fits({**named, **meta}, where)
    for remote in listing.matched:
        if extractor.select:
            try:
                with calling(extractor.extractor, "select", remote.path):
                    if not extractor.select(remote):
                        continue
            except KetlError as error:
                listing.failed.append((remote, input.safe(error, remote.path)))
                continue
        if listing.skips(remote.meta):
            listing.skipped.append(remote)
        else:
            chosen.append(remote)
    return chosen


def _fits(meta: Mapping[str, Any], where: Mapping[str, str]) -> bool:
    return all(key in meta and _is_within(meta[key], str(where[key])) for key in where)


def _is_within(value: object, wanted: str) -> bool:
    """`wanted` is one value, or an inclusive range `first..last` of which one end may be open."""
    text, (first, is_range, last) = str(value), wanted.partition("..")
    if text == wanted or not is_range or value is None:
        return text == wanted
    with suppress(ArithmeticError):
        return Decimal(first or "-inf") <= Decimal(text) <= Decimal(last or "inf")
    place, end = _position(text), _position(last)
    # A last day takes in its hours, and a last year its days.
    return _position(first) <= place and place[: len(end)] <= end


def _position(text: str) -> list[str | int]:
    parts: list[Any] = re.split(r"([0-9]+)", text)
    parts[1::2] = map(int, parts[1::2])
    return parts[:-1] if parts[-1] == "" else parts


def _selector(extractor: ExtractorSpec, source: SourceSpec) -> Callable[[RemoteFile, str], bool]:
    selection = source.selection()

    def selects(remote: RemoteFile, member: str) -> bool:
        listed = source.lists_itself or selection.lists(remote.path)
        if not listed or (meta := selection.meta_of(remote.path)) is None:
            return False
        if member and not extractor.unpack and not takes(extractor.members, remote.path, member):
            return False
        try:
            described = replace(remote, meta={**remote.meta, **meta})
            return not extractor.select or bool(extractor.select(described))
        except Exception:
            # It may look at a size or a time, which a file that has gone does not have.
            log.debug("select() could not judge %s, which counts as vanished", remote.path)
            return True

    return selects


def _safe(error: Exception, subject: str, secrets: set[str]) -> KetlError:
    if not isinstance(error, KetlError):
        advice = " Check the disk of ketl's cache." if isinstance(error, OSError) else ""
        cause, error = error, SourceError(f"{subject}: {type(error).__name__}: {error}.{advice}")
        error.__cause__ = cause
    scrub_error(error, secrets)
    return error
