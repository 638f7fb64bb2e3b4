"""One run, from reading the ledgers to its report."""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

from ketl.errors import Busy, DefinitionError, KetlError, LoadError
from ketl.extract import Extractor, Listing, extract
from ketl.files import CachedFile, digest
from ketl.ledger import Ledger
from ketl.load.destination import Stale
from ketl.plan.model import Facts
from ketl.progress import Progress
from ketl.redact import scrub_error
from ketl.rows import Rows
from ketl.run.archiving import Archiving
from ketl.run.commit import Committed, commit_apart, commit_together
from ketl.run.deadline import TimedOut, deadline
from ketl.run.destinations import open_destinations
from ketl.run.facts import Arrivals, fail_if_never_matched, gather_facts
from ketl.run.garbage import rare_collections
from ketl.run.groups import commit_groups, upstream_of
from ketl.run.increments import Positions
from ketl.run.inputs import Inputs
from ketl.run.reporting import Fault, Reporter, log_table, refusals, table_report
from ketl.run.results import Report, TableReport
from ketl.run.routes import Route, parts_in
from ketl.run.routing import Destinations, Router, Table, Versions, check_names, picks, routes_for
from ketl.run.runner import TaskRunner
from ketl.run.schemas import Schemas
from ketl.run.sheets import Sheets, by_sheet
from ketl.run.table_load import TableLoad
from ketl.run.workers import Workers
from ketl.settings import secrets_of
from ketl.sources.runtime import Batch
from ketl.state.home import Home

log = logging.getLogger("ketl.run")

# How often a run starts over on tables that another run keeps changing under it.
_ROUNDS = 10


@dataclass(frozen=True)
class Options:
    batches: Sequence[Batch] = ()
    secrets: Collection[str] = ()
    atomic: bool = False
    # That of the file which defines the pipeline, if it is named after that.
    folder: Path | None = None
    only: Sequence[str] = ()
    where: Mapping[str, str] = field(default_factory=dict)
    force: bool = False
    prune: bool = False
    offline: bool = False
    timeout: float | None = None
    workers: int = 1
    executor: Executor | None = None
    progress: Progress = field(default_factory=Progress)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Run:
    def __init__(self, name: str, routes: Sequence[Route], home: Home, options: Options) -> None:
        narrowed = bool(options.only or options.where)
        self.report = Report(name, uuid.uuid4().hex[:12], now(), partial=narrowed)
        self._all_routes, self._home, self._options = routes, home, options
        self.reporter = Reporter(self.report, options.secrets)
        self._stop = threading.Event()
        # Those of the first round, which every table has been planned from.
        self._listings: Mapping[Extractor, Sequence[Listing]] = {}
        self._declared: Destinations = {}

    def load(self) -> Report:
        with self._session(), deadline(self._options.timeout, self._stop):
            if not any(self._round() for _ in range(_ROUNDS)):
                self._busy(Busy("Another run keeps writing this pipeline's tables."))
            self._archive(dry=False)
            self._warn_of_settings()
        return self.report

    def _round(self) -> bool:
        """Plan and load the tables that are still to do. False if any needs planning again."""
        loads, stale = self._plan(prefetch=not self._options.only)
        for load in loads:
            load.retain()
            self._options.progress.expect("load", len(load.plan.loads))
        for group in self._groups(loads):
            stale |= not self._load(group)
        if stale:
            log.info("A table needs planning again, as after another run has changed it.")
        return not stale

    def dry_run(self) -> Report:
        with self._session():
            for group in self._groups(self._plan()[0], dry=True):
                for load in group:
                    load.look_ahead()
                    load.release()
                done = Committed({}) if self._is_held(group) else None
                for load in group:
                    self.reporter.add_table(table_report(load, done), load.failures)
            self._archive(dry=True)
        return self.report

    def preview(self, show: Callable[[TableReport, Sequence[Rows]], None]) -> Report:
        """Make every table's rows, and hand them to `show` instead of a loader."""
        with self._session():
            loads = self._plan(prefetch=not self._options.only, afresh=True)[0]
            for load in loads:
                load.retain(stage=False)
            for load in loads:
                load.read(stage=False)
                show(
                    report := table_report(load, None),
                    [rows for made in load.rows.values() for rows in made],
                )
                load.release()
                self.reporter.add_table(report, load.failures)
        return self.report

    @contextmanager
    def _session(self) -> Iterator[None]:
        options, started, routes = self._options, time.monotonic(), self._all_routes
        try:
            with ExitStack() as stack:
                self._collect_as_usual = stack.enter_context(rare_collections())
                stack.callback(self._forget_files)
                opening = open_destinations(routes, self.report.pipeline, self._home.folder)
                self._declared = stack.enter_context(opening)
                self._routes = routes_for(routes, self._declared, options.only)
                self._destinations = {r.loader: self._declared[r.loader] for r in self._routes}
                self._versions = Versions(self._declared)
                self._inputs = Inputs(str(self._home.folder), routes, self._declared)
                self._positions = Positions(
                    self._routes, self._destinations, self._versions, self._inputs
                )
                workers = Workers(options.workers, parts_in(routes), options.executor)
                self._workers = stack.enter_context(closing(workers))
                scratch = self._home.scratch
                self._runner = TaskRunner(scratch, workers, self._inputs, options.progress)
                yield
        except TimedOut:
            message = (
                f"The run was stopped after its timeout of {options.timeout:g} seconds. What it "
                "had committed stays, and the next run does the rest."
            )
            self.reporter.fail(self.report.pipeline, KetlError(message))
        except Exception as error:
            scrub_error(error, self.reporter.secrets)
            raise
        finally:
            self._stop.set()
            self.report.seconds = time.monotonic() - started

    def _forget_files(self) -> None:
        """Before the collector is back, so that it need not look through them."""
        self._listings = {}
        for opened in self._declared.values():
            opened.ledgers = {}

    # Up to the plan

    def _plan(self, prefetch: bool = False, afresh: bool = False) -> tuple[list[TableLoad], bool]:
        """The tables that are still to do, and whether another run overtook any."""
        for opened in self._destinations.values():
            opened.read_ledgers()
        transformers = [each for route in self._routes for each in route.transformers]
        self._inputs.fetch_lookups(transformers, self._extract, self._versions.of)
        listings = self._extract_routes(prefetch, whole=afresh or self._options.force)
        self._listings = self._listings or listings
        every = [listing for found in listings.values() for listing in found]
        sheets = self._sheets()
        router = Router(self._routes, listings, self._destinations, sheets)
        sheets.save()
        self._inputs.tables |= {table.name for table in router.tables}
        tables = self._picked(router.tables, complete=not any(each.error for each in every))
        ledgers, stale = self._ledgers(tables)

        known = [x for opened in self._destinations.values() for x in opened.ledgers.values()]
        for listing in every:
            fail_if_never_matched(listing, known)
            # Under `only`, a file's failure counts where a picked table needs the file.
            self.reporter.add_listing(listing, with_files=not self._options.only)
        for file, stray in router.strays:
            self.reporter.fail(file.label, stray)
        for opened in self._destinations.values():
            if opened.error:
                self.reporter.fail(opened.place, opened.error)

        facts = Facts(
            pipeline=self.report.pipeline,
            run=self.report.run,
            now=now(),
            host=digest(socket.gethostname())[:8],
            project=tuple(str(x) for x in (Path.cwd(), self._options.folder) if x),
            force=self._options.force,
            prune=self._options.prune,
        )
        loads, arrivals, versions = [], Arrivals(router.tables), self._versions
        for table, ledger in ledgers.items():
            ledger = Ledger(ledger.table, schemas=ledger.schemas) if afresh else ledger
            files = versions.routed_files(table)
            own = gather_facts(facts, table, files, ledger, versions, arrivals, self._inputs)
            schemas = Schemas(table, ledger, versions)
            loads.append(TableLoad(table, files, ledger, own, schemas, self._runner))
        if any(load.plan.units for load in loads):
            self._collect_as_usual()
        return loads, stale

    def _sheets(self) -> Sheets:
        return Sheets(self._home.folder / "sheets" / f"{digest(self.report.pipeline)[:16]}.json")

    def _extract_routes(self, prefetch: bool, whole: bool) -> dict[Extractor, list[Listing]]:
        options, opened = self._options, self._destinations.values()
        entries = [e for each in opened for x in each.ledgers.values() for e in x.entries]
        loaded = {entry.sha256 for entry in entries}
        places = cache(lambda: {(entry.source, entry.path) for entry in entries})

        def on_file(extractor: Extractor, file: CachedFile) -> None:
            if prefetch and file.sha256 not in loaded:
                for route in self._routes:
                    if route.extractor is extractor and route.takes(file):
                        first, slot = route.transformers[0], self._versions.destination(route).slot
                        if not by_sheet(first, slot, file):
                            self._runner.prefetch(first, file)

        # Only a run that has seen all of its ledgers can say which cached copies they need.
        sees_all = len(opened) == len(self._declared) and not any(each.error for each in opened)
        extractors = list(dict.fromkeys(route.extractor for route in self._routes))
        return self._extract(
            extractors,
            where=options.where,
            batches=options.batches,
            on_file=on_file,
            resume=partial(self._positions.resume, whole),
            assets=[route.extractor for route in self._all_routes if route.uses_asset],
            holder=self.report.pipeline,
            keeps=lambda source, path: not sees_all or (source, path) in places(),
        )

    def _extract(self, extractors: list[Extractor], **more: Any) -> dict[Extractor, list[Listing]]:
        options = self._options
        found = extract(
            extractors,
            self._home,
            offline=options.offline,
            force=options.force,
            progress=options.progress,
            stop=self._stop,
            executor=self._workers.cluster,
            **more,
        )
        self._check_time()
        for listing in (listing for listings in found for listing in listings):
            self.report.downloads += listing.downloads
            if listing.accumulates:
                # Another pipeline's batch of the same name is other data.
                listing.origin = f"{listing.url} of {self.report.pipeline}"
            if listing.source:
                self.reporter.secrets |= secrets_of(listing.source)
        return dict(zip(extractors, found, strict=True))

    def _picked(self, tables: list[Table], complete: bool) -> list[Table]:
        only = self._options.only
        if only and complete:
            check_names(only, self._all_routes, self._declared, tables)
        picked = (t for t in tables if not only or any(picks(name, t) for name in only))
        done = {(table.destination, table.name) for table in self.report.tables}
        return [table for table in picked if table.key not in done]

    def _ledgers(self, tables: Sequence[Table]) -> tuple[dict[Table, Ledger], bool]:
        ledgers, stale = {}, False
        for table in tables:
            try:
                ledgers[table] = table.opened.ledger(table.name)
            except Stale:
                stale = True
            except (Busy, DefinitionError):
                raise
            except KetlError as error:
                place = table.opened.place
                self.reporter.add_table(TableReport(table.name, place), [(place, error)])
        # Tables that commit together must be planned together.
        return {} if stale and self._options.atomic else ledgers, stale

    # From the plan on

    def _groups(self, loads: Sequence[TableLoad], dry: bool = False) -> Iterator[list[TableLoad]]:
        """Each is planned again in its turn, if its hooks read tables that have gone before."""
        upstream = upstream_of(loads)
        for group in commit_groups(loads, upstream, self._options.atomic):
            for load in filter(upstream.__contains__, group):
                keys = [
                    k for k, some in upstream[load].items() if any(x.plan.commits for x in some)
                ]
                load.follow(keys, foreseen=dry)
            yield group

    def _load(self, group: Sequence[TableLoad]) -> bool:
        """Read and commit tables that change together. False if they need planning again."""
        self._check_time()
        started, files = time.monotonic(), sum(len(load.plan.loads) for load in group)
        done = Committed({})
        fault: KetlError | None = None
        try:
            for load in group:
                if not self._is_held(group):
                    load.read()
            if incomplete := [each for load in group for each in load.plan.incomplete]:
                self._positions.whole.update(incomplete)
                return False
            if not self._is_held(group):
                done = self._commit([load for load in group if load.plan.commits], len(group))
        except Stale:
            return False
        except Busy as error:
            self._busy(fault := error)
        except KetlError as error:
            fault = error
            for load in group:
                fault = load.located(fault)
        except OSError as cause:
            names = ", ".join(load.table.name for load in group)
            fault = LoadError(f"Table {names} could not be written: {cause}")
        finally:
            self._options.progress.advance("load", files)

        shared = [failure for load in group for failure in load.failures]
        shared += [failure for load in group for failure in refusals(load, done)]
        shared += [(group[0].table.name, fault)] if fault else []
        for load in group:
            report = table_report(load, done)
            report.seconds = (time.monotonic() - started) / len(group)
            load.release()
            concerned = load.plan.commits or load.failures
            self.reporter.add_table(report, (shared or self._general()) if concerned else [])
            log_table(report)
        return True

    def _commit(self, loads: Sequence[TableLoad], tables: int) -> Committed:
        changes = [load.change() for load in loads]
        if not changes:
            return Committed({})
        if tables > 1 or self._options.atomic or loads[0].plan.whole:
            return commit_together([change for change, _ in changes])
        return commit_apart(*changes[0])

    def _archive(self, dry: bool) -> None:
        if not self._options.offline:
            routes, sheets = self._all_routes, self._sheets()
            step = Archiving(routes, self._declared, self._listings, sheets, self.report, dry)
            for subject, error in step.run():
                self.reporter.fail(subject, error)

    def _warn_of_settings(self) -> None:
        """Only a whole run with no failure knows every table."""
        if self.report.partial or self.report.failures:
            return
        names: dict[str, set[str]] = {}
        for table in self.report.tables:
            names.setdefault(table.destination, set()).update([table.name, *table.children])
        for opened in self._destinations.values():
            if opened.place in names:
                for message in opened.destination.warnings(names[opened.place]):
                    log.warning("%s", message)

    def _is_held(self, group: Sequence[TableLoad]) -> bool:
        """Tables that change together all wait for a file that any of them lacks."""
        if len(group) == 1 and not self._options.atomic:
            return False
        return bool(self._general()) or any(load.failures for load in group)

    def _general(self) -> list[Fault]:
        """In an atomic run, the failures that may have been any table's."""
        failures = self.report.failures if self._options.atomic else []
        return [(f.subject, f.error) for f in failures if f.error and not f.tables]

    def _busy(self, error: Busy) -> None:
        """Busy promises that nothing was done; after that it is a failure like any other."""
        if not any(t.count("loaded") or t.count("removed") for t in self.report.tables):
            raise error
        self.reporter.fail(self.report.pipeline, error)

    def _check_time(self) -> None:
        if self._stop.is_set():
            raise TimedOut
