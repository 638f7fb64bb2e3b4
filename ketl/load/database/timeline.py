"""What a table in "history" mode lacks, and where a change falls among its snapshots."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import groupby

from ketl.columns import Column
from ketl.files import canonical
from ketl.ledger import Entry, Ledger
from ketl.load.database.column_plan import TableColumns
from ketl.load.database.table import SQLTable
from ketl.load.destination import FileLoad, TableChange
from ketl.modes import History, Mode

DATE, INSTANT = Column("date"), Column("instant")
_TICK = timedelta(milliseconds=1)


@dataclass(frozen=True)
class Span:
    """Neighbouring snapshots that arrive, change or go, up to the next one that stays."""

    start: datetime
    # Those that it has afterwards, earliest first.
    snapshots: Sequence[tuple[datetime, Sequence[FileLoad]]]
    # The table may have windows that begin or end in it.
    occupied: bool
    # The next snapshot, and one of its entries.
    end: datetime | None = None
    end_id: int = 0


def _window_type(mode: History, entries: Iterable[Entry]) -> Column:
    timed = not mode.as_of or any(isinstance(mode.stated(e.file), datetime) for e in entries)
    return INSTANT if timed else DATE


def has_wrong_windows(
    table: SQLTable, mode: History, entries: Iterable[Entry], layout: TableColumns
) -> bool:
    """Whether they are due for another type, as when a run died before it could retype them."""
    wanted = _window_type(mode, entries)
    names = [layout.names.get(name, "") for name in mode.valid_columns]
    wrong = {name for name in names if layout.own.get(name, wanted) != wanted}
    return bool(wrong) and wrong.isdisjoint(table.database.uses(table.visible, wrong).fixed)


def lost_history(table: SQLTable, ledger: Ledger, mode: Mode) -> frozenset[int]:
    """Entries share their rows, so they are lost all together or not at all."""
    database, ids = table.database, frozenset(entry.id for entry in ledger.entries)
    rows = f"{database.file} FROM {database.named(table.visible)} WHERE {database.file} IS NOT NULL"
    if any(entry.rows for entry in ledger.entries) and not database.first(f"SELECT {rows}"):
        return ids
    if ledger.mode and ledger.mode.keeps_states and ledger.mode != mode:
        # The rows of files that have left the ledger must go with the others.
        return frozenset(id for (id,) in database.run(f"SELECT DISTINCT {rows}")) - ids
    return frozenset()


def mended(change: TableChange) -> TableChange:
    """The change, and what it must record about damage that it does not repair.

    An entry may rightly have no row of its own, so the table could not show the damage again.
    """
    handled = change.removed | {entry.id for entry in change.written}
    others = [entry for entry in change.ledger.entries if entry.id not in handled]
    entries = [*change.updates, *(entry for entry in others if not entry.code)]
    loaded = {load.entry.id for load in change.loads}
    lost = [e for e in change.ledger.entries if e.id in change.ledger.lost and e.id not in loaded]
    return replace(change, updates=entries, removals=[*change.removals, *lost])


class Timeline:
    def __init__(self, mode: History, change: TableChange, latest: str | None) -> None:
        """`latest` dates the table's last snapshot, where no `as_of` does."""
        self.mode, self._change = mode, change
        self._converts = mode.converts_from(change.ledger.mode or mode)
        self._earlier = change.ledger.entries if self._converts else ()
        # The windows' type during the change, and whether another commit can make them dates.
        self.window = _window_type(mode, [*self._earlier, *change.after.entries])
        self.narrows = self.window != _window_type(mode, change.after.entries)
        self.latest = latest if self._converts else None
        self._staying = [e for e in change.ledger.entries if e.id not in change.cleared]
        # None of the rows that the entries have now is of any use.
        self.starts_over = not self._converts or bool(mode.as_of and not self._staying)
        self.spans: Sequence[Span] = ()
        if change.loads or change.removed:
            self.spans = self._dated() if mode.as_of else [self._undated()]

    def windows_to_retype(self, layout: TableColumns) -> list[str]:
        """Those of ketl's window columns that have another type than the change needs."""
        names = (layout.names[name] for name in self.mode.valid_columns)
        return [name for name in names if layout.own.get(name, self.window) != self.window]

    def _dated(self) -> list[Span]:
        change, moment = self._change, self.mode.moment
        arriving: dict[datetime, list[FileLoad]] = defaultdict(list)
        for load in change.loads:
            arriving[moment(load.file)].append(load)
        going = {moment(entry.file) for entry in self._earlier if entry.id in change.removed}
        staying = {moment(entry.file): entry.id for entry in self._staying}

        spans: list[Span] = []
        for stays, group in groupby(sorted({*arriving, *going, *staying}), staying.__contains__):
            times = list(group)
            if not stays:
                snapshots = [(time, arriving[time]) for time in times if time in arriving]
                # With no entry at all, rows may have outlived their ledger.
                occupied = not self._staying or not going.isdisjoint(times)
                spans.append(Span(times[0], snapshots, occupied))
            elif spans:
                spans[-1] = replace(spans[-1], end=times[0], end_id=staying[times[0]])
        return spans

    def _undated(self) -> Span:
        """New content is a new state. The same content, read again, redoes the last one."""
        before, after = self._change.ledger.entries, self._change.after.entries
        last = datetime.fromisoformat(self.latest) if self.latest else None
        arrivals = {entry.arrived_at for entry in after}
        same = _versions(before) == _versions(after)
        if last and same:
            time = last
        else:
            arrived = same or not arrivals <= {entry.arrived_at for entry in before}
            time = datetime.fromisoformat(max(arrivals)) if arrived else datetime.now(UTC)
            # A clock that has gone back must not overwrite a state.
            time = max(time, last + _TICK) if last else time
        self.latest = time.isoformat()
        return Span(time, [(time, self._change.loads)], occupied=time == last or not last)


def _versions(entries: Iterable[Entry]) -> Counter[tuple[str, str]]:
    return Counter((entry.sha256, canonical(dict(entry.meta))) for entry in entries)
