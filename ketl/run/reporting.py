"""Filling in a run's report, with no secret in it."""

import logging
from collections.abc import Collection, Iterator

from ketl.errors import KetlError
from ketl.extract import Listing, greatest_loaded
from ketl.files import CachedFile
from ketl.ledger import Ledger
from ketl.modes import Merge
from ketl.plan.model import COMBINED, Load, Reason
from ketl.redact import scrub, scrub_error
from ketl.run.commit import Committed
from ketl.run.facts import unreadable
from ketl.run.results import Failure, FileReport, FileState, Report, TableReport
from ketl.run.table_load import TableLoad

log = logging.getLogger("ketl.run")

# The file, source or table that failed, and how.
Fault = tuple[str, KetlError]


class Reporter:
    def __init__(self, report: Report, secrets: Collection[str]) -> None:
        self.report, self.secrets = report, set(secrets)
        self._failures: dict[str, Failure] = {}

    def fail(self, subject: str, error: KetlError) -> Failure:
        """Record a failure once, however many tables it concerns."""
        scrub_error(error, self.secrets)
        message = str(error)
        if message not in self._failures:
            self._failures[message] = Failure(scrub(subject, self.secrets), message, error=error)
            self.report.failures.append(self._failures[message])
        return self._failures[message]

    def add_listing(self, listing: Listing, with_files: bool) -> None:
        if listing.error:
            self.fail(listing.url, listing.error)
        if gaps := [*self.report.gaps.get(listing.url, ()), *(gap.path for gap in listing.gaps)]:
            self.report.gaps[listing.url] = list(dict.fromkeys(gaps))
        if listing.waiting:
            log.info("%s: files waiting for a marker: %d", listing.url, len(listing.waiting))
        for remote, error in listing.failed if with_files else ():
            self.fail(remote.path, error)

    def add_table(self, table: TableReport, faults: Collection[Fault]) -> None:
        table.current = not faults
        for file in table.files:
            file.notes = [scrub(note, self.secrets) for note in file.notes]
        self.report.tables.append(table)
        for subject, error in faults:
            tables = self.fail(subject, error).tables
            if table.name not in tables:
                tables.append(table.name)


def refusals(load: TableLoad, done: Committed) -> list[Fault]:
    loads = load.plan.loads if done.refused else ()
    refused = (each for each in loads if each.id in done.refused)
    return [(each.file.label, load.located(done.refused[each.id])) for each in refused]


def table_report(load: TableLoad, done: Committed | None) -> TableReport:
    """What was committed or, with nothing `done`, what would be."""
    key = load.destination.place, load.ledger.table
    after = done.ledgers.get(key, load.ledger) if done else load.ledger
    return TableReport(
        load.table.name,
        load.table.opened.place,
        files=[*_left_out(load), *_loaded(load, done, after), *_departed(load, done, after)],
        unchanged=load.plan.unchanged,
        total_rows=sum(entry.rows for entry in after.entries),
        merged=isinstance(load.destination.mode, Merge),
        table_rows=after.rows if load.destination.mode.key else None,
        children=dict(after.children),
        upkeep=load.ledger.untidy and (after is not load.ledger if done else load.plan.commits),
    )


def _left_out(load: TableLoad) -> Iterator[FileReport]:
    plan = load.plan
    due = {each.id for each in (*plan.loads, *plan.held)}
    for entry, reason in plan.kept:
        if entry.id not in due:
            yield _line(entry.file, "kept", reason, entry.rows)
    for file, _ in (*unreadable(load.table, load.ledger), *plan.refusals):
        yield _line(file, "failed", None)
    for failed, _ in load.failed.values():
        yield _line(failed.file, "failed", failed.reason)
    told = {*load.failed, *(file.identity for file, _ in plan.refusals)}
    for held in plan.held:
        if held.file.identity not in told:
            yield _line(held.file, "held", held.reason)


def _loaded(load: TableLoad, done: Committed | None, after: Ledger) -> Iterator[FileReport]:
    for each in load.plan.loads:
        if done is None or each.id in done.loaded:
            line = _with_rows(load, each)
            if done is None and each.extends:
                line.notes.append(f"an increment from {greatest_loaded(each.extends.position)}")
            yield line
        else:
            yield _line(each.file, "failed" if each.id in done.refused else "held", each.reason)
    committed = done is None or after is not load.ledger
    for entry in load.plan.reverted:
        yield _line(entry.file, "loaded" if committed else "held", "reverted")


def _departed(load: TableLoad, done: Committed | None, after: Ledger) -> Iterator[FileReport]:
    if departures := load.plan.departures:
        left = {entry.id for entry in after.entries} - (set() if done else load.plan.removed)
        for entry, reason in departures:
            if not entry.source.startswith(COMBINED):
                state: FileState = "held" if entry.id in left else "removed"
                yield _line(entry.file, state, reason, entry.rows)


def _with_rows(table: TableLoad, load: Load) -> FileReport:
    made = table.rows.get(load.id, ())
    line = _line(load.file, "loaded", load.reason, sum(rows.count for rows in made))
    line.rejected = sum(len(rows.rejects) for rows in made)
    line.notes = [load.detail] if load.detail else []
    line.notes += dict.fromkeys(note for rows in made for note in rows.notes)
    line.notes += [f"rejected line {r.line}: {r.reason}" for rows in made for r in rows.rejects[:3]]
    return line


def _line(file: CachedFile, state: FileState, reason: Reason | None, rows: int = 0) -> FileReport:
    return FileReport(file.label, file.url, state, reason, rows)


def log_table(table: TableReport) -> None:
    if loaded := table.count("loaded"):
        log.info("%s: loaded %d file(s), %d row(s)", table.name, loaded, table.rows)
    if kept := [file.file for file in table.files if file.state == "kept"]:
        text = "%s: kept the rows of %d missing file(s), such as %s"
        log.info(text, table.name, len(kept), kept[0])
