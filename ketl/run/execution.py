"""One run: read the ledgers, extract, and then take the tables one by one."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from ketl.errors import Busy, DefinitionError, KetlError, LoadError
from ketl.extract import extract
from ketl.extract.extractor import Extractor
from ketl.extract.listing import Listing
from ketl.files import CachedFile
from ketl.load.destination import Stale
from ketl.load.loader import Loader
from ketl.progress import Progress
from ketl.redact import scrub, scrub_error
from ketl.run.absence import fail_if_never_matched
from ketl.run.deadline import TimedOut, deadline
from ketl.run.job import Job, now, reads
from ketl.run.outlets import Outlet, open_outlets
from ketl.run.production import Producer
from ketl.run.remote import Cluster, RemoteProducer
from ketl.run.results import Failure, Report
from ketl.run.routes import Route, needed_for
from ketl.run.targets import Sorter, Target, Versions
from ketl.run.workers import ByValue, Workers
from ketl.settings import label_of, secrets_of, suggest
from ketl.state.home import Home

log = logging.getLogger("ketl.run")

# How often a run starts over on tables that another run keeps changing under it.
_ROUNDS = 10


@dataclass(frozen=True)
class Options:
    batches: Sequence[Any] = ()
    secrets: Collection[str] = ()
    force: bool = False
    prune: bool = False
    only: Sequence[str] = ()
    where: Mapping[str, str] = field(default_factory=dict)
    offline: bool = False
    timeout: float | None = None
    workers: int = 1
    executor: Executor | None = None
    progress: Progress = field(default_factory=Progress)


class Run:
    def __init__(self, name: str, routes: Sequence[Route], home: Home, options: Options) -> None:
        partial = bool(options.only or options.where)
        self.report = Report(name, uuid.uuid4().hex[:12], now(), partial=partial)
        self._all_routes = routes
        self._routes = needed_for(routes, options.only)
        self._home = home
        self._options = options
        self._parts = list(dict.fromkeys(part for route in routes for part in route.parts))
        self._secrets = set(options.secrets)
        self._versions = Versions()
        self._stop = threading.Event()
        self._failures: dict[str, Failure] = {}
        self._done: set[tuple[str, str]] = set()
        self._executor = options.executor and ByValue(options.executor, self._parts)

    def load(self) -> Report:
        with self._session() as (outlets, producer), deadline(self._options.timeout, self._stop):
            for _ in range(_ROUNDS):
                jobs, stale = self._plan(outlets, producer)
                self._promise(jobs, producer, lambda job: job.to_load)
                for job in jobs:
                    stale |= not self._carry_out(job, producer)
                if not stale:
                    break
                log.info("Another run has changed a table, so this one looks again.")
            else:
                self._busy(Busy("Another run keeps writing this pipeline's tables."))
        return self.report

    def foretell(self) -> Report:
        with self._session() as (outlets, _):
            for job in self._plan(outlets, None)[0]:
                job.foretell()
                self._finish(job)
        return self.report

    def preview(self, show: Callable[[Job, list[Any]], None]) -> Report:
        """Make every table's rows, and hand them to `show` instead of a loader."""
        with self._session() as (outlets, producer):
            jobs = self._plan(outlets, producer)[0]
            self._promise(jobs, producer, lambda job: job.wanted)
            for job in jobs:
                made = job.produce(producer, job.wanted)[0]
                for one, rows in zip(job.wanted, made, strict=True):
                    if isinstance(rows, KetlError):
                        job.failures.append((one.file.label, rows))
                show(job, [r for rows in made if not isinstance(rows, KetlError) for r in rows])
                producer.release(job.target.key)
                self._finish(job)
        return self.report

    @contextmanager
    def _session(self) -> Iterator[tuple[dict[Loader, Outlet], Producer]]:
        options, started = self._options, time.monotonic()
        workers = (
            Cluster(self._executor) if self._executor else Workers(options.workers, self._parts)
        )
        kind = RemoteProducer if self._executor else Producer
        try:
            with (
                open_outlets(self._all_routes, self.report.pipeline, self._home.folder) as outlets,
                closing(workers),
            ):
                used = {route.loader: outlets[route.loader] for route in self._routes}
                yield used, kind(self._home.scratch, workers, options.progress)
        except TimedOut:
            message = (
                f"The run was stopped after its timeout of {options.timeout:g} seconds. What it "
                "had committed stays, and the next run does the rest."
            )
            self.fail(self.report.pipeline, KetlError(message))
        except Exception as error:
            scrub_error(error, self._secrets)
            raise
        finally:
            self._stop.set()
            self.report.seconds = time.monotonic() - started

    def _plan(
        self, outlets: Mapping[Loader, Outlet], producer: Producer | None
    ) -> tuple[list[Job], bool]:
        """The tables that are still to do, and whether another run overtook any."""
        for outlet in outlets.values():
            outlet.look()
        listings = self._extract(outlets, producer)
        sorter = Sorter(outlets)
        complete = not any(listing.error for found in listings.values() for listing in found)
        targets = self._picked(sorter.sort(self._routes, listings), complete)
        jobs, stale = [], False
        for job in (Job(t, self._versions) for t in targets if t.key not in self._done):
            try:
                job.ledger = job.target.outlet.ledger(job.target.table)
                jobs.append(job)
            except Stale:
                stale = True
            except (Busy, DefinitionError):
                raise
            except KetlError as error:
                job.failures.append((job.target.outlet.place, error))
                self._finish(job)

        entries = [ledger.entries for o in outlets.values() for ledger in o.ledgers.values()]
        for listing in (listing for found in listings.values() for listing in found):
            fail_if_never_matched(listing, entries)
            self._report_listing(listing)
        for file, stray in sorter.strays:
            self.fail(file.label, stray)
        for outlet in outlets.values():
            if outlet.error:
                self.fail(outlet.place, outlet.error)
        for job in jobs:
            job.make_plan(self.report.pipeline, self._options.force, self._options.prune)
        return jobs, stale

    def _report_listing(self, listing: Listing) -> None:
        if listing.error:
            self.fail(listing.url, listing.error)
        self.report.add_gaps(listing.url, (gap.path for gap in listing.gaps))
        if listing.waiting:
            log.info("%s: files waiting for a marker: %d", listing.url, len(listing.waiting))
        # Under `only`, a file's failure counts where a picked table needs the file.
        for remote, error in () if self._options.only else listing.failed:
            self.fail(remote.path, error)

    def _extract(
        self, outlets: Mapping[Loader, Outlet], producer: Producer | None
    ) -> dict[Extractor, list[Listing]]:
        options = self._options
        loaded = {e.sha256 for o in outlets.values() for t in o.ledgers.values() for e in t.entries}

        def on_file(extractor: Extractor, file: CachedFile) -> None:
            if producer and not options.only and file.sha256 not in loaded:
                for route in self._routes:
                    if route.extractor is extractor and route.takes(file):
                        producer.foresee(route.transformers[0], file)

        extractors = list(dict.fromkeys(route.extractor for route in self._routes))
        found = extract(
            extractors,
            self._home,
            offline=options.offline,
            force=options.force,
            where=options.where,
            batches=options.batches,
            progress=options.progress,
            stop=self._stop,
            on_file=on_file,
            assets=[route.extractor for route in self._all_routes if route.uses_asset],
            executor=self._executor,
        )
        self._check_time()
        for listing in (listing for listings in found for listing in listings):
            self.report.downloads += listing.downloads
            if listing.accumulates:
                # Another pipeline's batch of the same name is other data.
                listing.origin = f"{listing.url} of {self.report.pipeline}"
            if listing.source:
                self._secrets |= secrets_of(listing.source)
        return dict(zip(extractors, found, strict=True))

    def _picked(self, targets: list[Target], complete: bool) -> list[Target]:
        only = self._options.only
        if not only:
            return targets

        def picks(name: str, target: Target) -> bool:
            routes = target.routes or {route for route, _ in target.feeds}
            named = any(route.is_named([name]) for route in routes)
            return named or fnmatchcase(target.table, name)

        for name in only if complete else ():
            if not any(
                r.is_named([name]) or r.loader._slot == name for r in self._routes
            ) and not any(picks(name, target) for target in targets):
                known = {target.table for target in targets} | {label_of(p) for p in self._parts}
                known |= {route.loader._slot for route in self._all_routes}
                raise DefinitionError(
                    f"No table or part is called {name!r}. {suggest(name, known)}"
                )
        return [target for target in targets if any(picks(name, target) for name in only)]

    def _promise(self, jobs: list[Job], producer: Producer, work: Callable[[Job], Any]) -> None:
        for job in jobs:
            wanted = work(job)
            pairs = reads(wanted)
            producer.promise(job.target.key, [f for f, _ in pairs] + [w.file for w in wanted])
            self._options.progress.expect("load", len(wanted))
            for file, chain in pairs:
                producer.foresee(chain[0], file)
            if wanted and isinstance(producer, RemoteProducer):
                producer.stage(job.target.key, job.target.outlet.destination.stager())

    def _carry_out(self, job: Job, producer: Producer) -> bool:
        """False if another run got there first."""
        self._check_time()
        started, files = time.monotonic(), len(job.to_load)
        if isinstance(producer, RemoteProducer):
            producer.begin(job.target.key)
        try:
            job.carry_out(producer, self.report.pipeline, self.report.run)
        except Stale:
            return False
        except Busy as error:
            self._busy(error)
            job.failures.append((job.target.table, error))
        except KetlError as error:
            job.failures.append((job.target.table, error))
        except OSError as cause:
            failure = LoadError(f"Table {job.target.table} could not be written: {cause}")
            job.failures.append((job.target.table, failure))
        finally:
            self._options.progress.advance("load", files)
        producer.release(job.target.key)
        job.report.seconds = time.monotonic() - started
        self._finish(job)
        if loaded := job.report.count("loaded"):
            log.info("%s: loaded %d file(s), %d row(s)", job.report.name, loaded, job.report.rows)
        if kept := [file.file for file in job.report.files if file.state == "kept"]:
            log.info(
                "%s: kept the rows of %d missing file(s), such as %s",
                job.report.name,
                len(kept),
                kept[0],
            )
        return True

    def _busy(self, error: Busy) -> None:
        """Busy promises that nothing was done; after that it is a failure like any other."""
        if not any(t.count("loaded") or t.count("removed") for t in self.report.tables):
            raise error
        self.fail(self.report.pipeline, error)

    def _check_time(self) -> None:
        if self._stop.is_set():
            raise TimedOut

    def _finish(self, job: Job) -> None:
        self._done.add(job.target.key)
        job.report.current = not job.failures
        for file in job.report.files:
            file.notes = [scrub(note, self._secrets) for note in file.notes]
        self.report.tables.append(job.report)
        for subject, error in job.failures:
            tables = self.fail(subject, error).tables
            if job.report.name not in tables:
                tables.append(job.report.name)

    def fail(self, subject: str, error: KetlError) -> Failure:
        """Record a failure once, however many tables it concerns."""
        scrub_error(error, self._secrets)
        message = str(error)
        if message not in self._failures:
            self._failures[message] = Failure(scrub(subject, self._secrets), message, error=error)
            self.report.failures.append(self._failures[message])
        return self._failures[message]
