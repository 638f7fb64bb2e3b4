"""How a pipeline's tables stand, from their ledgers and the run history."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from ketl.errors import DefinitionError, KetlError
from ketl.extract import greatest_loaded
from ketl.ledger import Ledger
from ketl.redact import scrub
from ketl.report.wording import age
from ketl.rows import Reject
from ketl.run.destinations import OpenDestination, open_destinations
from ketl.run.pipeline import Pipeline, pipeline_secrets
from ketl.run.results import Failure, Report, TableReport
from ketl.run.routes import parts_in
from ketl.settings import label_of
from ketl.state.home import Home

State = Literal["current", "loaded", "stale", "failed", "rows missing", "unknown"]
# A table's destination and name.
Key = tuple[str, str]
_REJECTS = 20


@dataclass
class TableStatus:
    name: str
    destination: str
    # "loaded" is for a table that only its ledger knows, and "unknown" for an unreachable one.
    state: State
    rows: int
    files: int
    # Files that are no longer at their source, and whose rows were kept.
    kept: int
    # Files whose rows come from older code or types, since they could not be read again.
    outdated: int
    rejected: int
    # When the last run that left it current began. With no history, `last_load`.
    last_success: str | None
    last_load: str | None
    stale: bool
    # What kept it from being current in its latest run.
    failures: list[str]
    # The rows of each of its child tables, by name.
    children: dict[str, int]
    # For each file of an incremental source, the greatest value that the table has loaded.
    positions: dict[str, str]


@dataclass
class Status:
    pipeline: str
    extra: dict[str, Any]
    # The `extra` of each API, source, extractor, transformer and loader that has one.
    parts: list[dict[str, Any]]
    last_run: str | None
    last_success: str | None
    # With a `max_age`: whether a table or the pipeline has had no success for that long.
    stale: bool
    tables: list[TableStatus]
    # Those that no later run has put right.
    failures: list[dict[str, Any]]
    # By source, the paths of the dates that the last whole run did not find.
    gaps: dict[str, list[str]]
    # Why destinations could not be read. Their tables then come from the history alone.
    error: str | None


@dataclass
class KnownTable:
    """All that is known of one table."""

    ledger: Ledger | None = None
    reachable: bool = True
    count: int | None = None
    children: dict[str, int] = field(default_factory=dict)
    rejects: Sequence[tuple[int, Reject]] = ()
    # Oldest first.
    runs: list[tuple[Report, TableReport]] = field(default_factory=list)
    # What ended the latest run before it reached this table, such as its timeout.
    missed: Sequence[Failure] = ()

    @cached_property
    def verdicts(self) -> list[tuple[Report, TableReport]]:
        """The runs, less partial ones that succeeded by leaving out a file that had failed."""
        verdicts = []
        failed: set[str] = set()
        for run, table in self.runs:
            failed = failed - {file.url for file in table.files} if run.partial else set()
            if not (failed and table.current):
                verdicts.append((run, table))
            failed |= {file.url for file in table.files if file.state == "failed"}
        return verdicts

    @property
    def failures(self) -> list[Failure]:
        if not self.verdicts or self.verdicts[-1][1].current:
            return list(self.missed)
        run, table = self.verdicts[-1]
        return [failure for failure in run.failures if table.name in failure.tables]


@dataclass
class Records:
    tables: Mapping[Key, KnownTable]
    runs: Sequence[Report]
    error: str | None


def status(pipeline: Pipeline, max_age: float | None = None) -> Status:
    """Read destinations and history, and contact no source. `max_age` is in seconds."""
    return judge(pipeline, gather(pipeline), max_age)


def gather(pipeline: Pipeline) -> Records:
    known: dict[Key, KnownTable] = defaultdict(KnownTable)
    runs = pipeline.history()
    for run in runs:
        for report in run.tables:
            known[report.destination, report.name].runs.append((run, report))
    latest = {(table.destination, table.name) for run in _latest(runs) for table in run.tables}
    errors = {}
    with Home() as home, open_destinations(pipeline.routes, pipeline.name, home.folder) as every:
        for opened in every.values():
            try:
                _read(opened, known)
            except DefinitionError:
                raise
            except KetlError as error:
                errors[opened.place] = scrub(str(error), pipeline_secrets(pipeline))
        # A table that no loader claims, though its rows are there, was renamed in the definition.
        reached = {o.place: o for o in every.values() if o.place not in errors}
        unclaimed = [key for key in latest if key[0] in reached and not known[key].ledger]
        given_up = {key for key in unclaimed if reached[key[0]].destination.read(key[1]).entries}

    # The history also holds tables that the pipeline has since given up.
    declared = {(each.place, each.destination.slot) for each in every.values()}
    places = {place for place, _ in declared}
    wanted = declared | {key for key in latest - given_up if key[0] in places}
    tables = {key: table for key, table in known.items() if table.ledger or key in wanted}
    for key, table in tables.items():
        table.reachable = key[0] not in errors
        table.missed = () if key in latest else _general_failures(runs)
    ordered = dict(sorted(tables.items(), key=lambda item: item[0][::-1]))
    return Records(ordered, runs, "\n".join(errors.values()) or None)


def _read(opened: OpenDestination, known: Mapping[Key, KnownTable]) -> None:
    opened.read_ledgers()
    if opened.error:
        raise opened.error
    for name, ledger in opened.ledgers.items():
        table = known[opened.place, name]
        table.ledger = ledger
        table.count = opened.destination.count(name)
        table.children = {child: opened.destination.count(child) or 0 for child in ledger.children}
        if any(entry.rejected for entry in ledger.entries):
            table.rejects = opened.destination.rejects(name, _REJECTS)
    opened.rest()


def _latest(runs: Sequence[Report]) -> Sequence[Report]:
    """The last run of the whole pipeline, and the partial ones since."""
    return runs[max((i for i, run in enumerate(runs) if not run.partial), default=0) :]


def _general_failures(runs: Sequence[Report]) -> list[Failure]:
    """Those of no table in the last whole run. No partial run shows that they are put right."""
    return [f for run in _latest(runs) if not run.partial for f in run.failures if not f.tables]


def judge(pipeline: Pipeline, records: Records, max_age: float | None) -> Status:
    tables = [_table_status(key, table, max_age) for key, table in records.tables.items()]
    runs = records.runs
    failures = [failure for run in runs[-1:] for failure in run.failures]
    failures += _general_failures(runs)
    failures += [failure for table in records.tables.values() for failure in table.failures]
    successes = [run.started for run in runs if run.ok] if runs else [t.last_load for t in tables]
    last_success = max(filter(None, successes), default=None)
    parts = parts_in(pipeline.routes)
    return Status(
        pipeline=pipeline.name,
        extra=dict(pipeline.extra),
        parts=[{"name": label_of(part), "extra": dict(part.extra)} for part in parts if part.extra],
        last_run=runs[-1].started if runs else None,
        last_success=last_success,
        stale=_too_old(last_success, max_age) or any(table.stale for table in tables),
        tables=tables,
        failures=[
            {"subject": failure.subject, "message": failure.message, "tables": failure.tables}
            for failure in {failure.message: failure for failure in failures}.values()
        ],
        gaps=_latest(runs)[0].gaps if runs else {},
        error=records.error,
    )


def _table_status(key: Key, table: KnownTable, max_age: float | None) -> TableStatus:
    entries = table.ledger.entries if table.ledger else ()
    last = table.verdicts[-1][1] if table.verdicts else None
    last_load = max((entry.loaded_at for entry in entries), default=None)
    successes = [run.started for run, report in table.verdicts if report.current]
    last_success = max(successes, default=None) if last else last_load
    dropped = table.reachable and last and last.total_rows and not entries
    missing = bool(dropped or (table.ledger and (table.ledger.lost or table.ledger.damaged)))
    stale = _too_old(last_success, max_age) or (missing and max_age is not None)

    state: State = "current" if last else "loaded"
    if table.missed or (last and not last.current):
        state = "failed"
    elif not table.reachable:
        state = "unknown"
    elif missing:
        state = "rows missing"
    elif stale:
        state = "stale"

    rows, files = sum(entry.rows for entry in entries), len({entry.identity for entry in entries})
    if not table.reachable:
        # A run that could not reach it either has counted nothing.
        for run, report in table.verdicts:
            if report.current and not run.partial:
                rows = report.total_rows
                files = report.unchanged + report.count("loaded") + report.count("kept")
    return TableStatus(
        name=key[1],
        destination=key[0],
        state=state,
        rows=rows if table.count is None else table.count,
        files=files,
        kept=len({entry.identity for entry in entries if entry.vanished}),
        outdated=sum(entry.outdated for entry in entries),
        rejected=sum(entry.rejected for entry in entries),
        last_success=last_success,
        last_load=last_load,
        stale=stale,
        failures=[failure.message for failure in table.failures],
        children=table.children,
        positions={e.path: value for e in entries if (value := greatest_loaded(e.position))},
    )


def _too_old(time: str | None, max_age: float | None) -> bool:
    return max_age is not None and (time is None or age(time) > max_age)
