"""Keeping a row for each state of each key, with the window in which it held.

The table alone says what each snapshot held, so a snapshot can be put in or taken out anywhere
without the files of the others. For each `Span`, four steps do that:

1. Erase the snapshots that it had, so that the state before it lasts until its end.
2. Compare each of its snapshots with the one before, and note the changes.
3. Turn the changes into windows.
4. Join the windows that meet at its end and hold the same values.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from ketl import arrays
from ketl.columns import FILE_COLUMN, Column
from ketl.load.database.column_plan import PLACE, Seen, TableColumns
from ketl.load.database.dialects.base import Database, Reference, SQLColumn, all_of, among
from ketl.load.database.faults import brief
from ketl.load.database.merge import has_unique_keys, refuse_null_keys
from ketl.load.database.row_change import batches_of
from ketl.load.database.table import SQLTable, delete_where, update_rows
from ketl.load.database.timeline import DATE, INSTANT, Span, Timeline
from ketl.load.database.upsert import require_unreferred
from ketl.load.database.values import stored_text
from ketl.load.destination import FileLoad, Refused, TableChange


def window_columns(timeline: Timeline, held: TableColumns, seen: Seen) -> dict[str, Column]:
    """The windows, as columns to plan beside the files'. `HistoryChange` itself retypes them."""
    names = timeline.mode.valid_columns
    for name, types in seen.items():
        if name.lower() in map(str.lower, names):
            reason = (
                f'it has a column {name!r}, a name that mode="history" uses itself. Choose others '
                'with valid_columns=["known_from", "known_to"], or `rename` the column.'
            )
            raise Refused.of({id: reason for ids in types.values() for id in ids})
    present = {name: held.own.get(held.names.get(name, "")) for name in names}
    return {n: c if c and c in (DATE, INSTANT) else timeline.window for n, c in present.items()}


def rows_needed(
    database: Database,
    timeline: Timeline,
    change: TableChange,
    held: TableColumns,
    fields: Mapping[str, SQLColumn],
) -> str:
    """A condition for the entries' rows that the change builds on. They outlast their file."""
    if timeline.starts_over:
        return "1 = 0"
    rows = among(database.file, {*change.cleared, *(entry.id for entry in change.ledger.entries)})
    opening = held.names.get(timeline.mode.valid_columns[0])
    if opening and timeline.spans and not (last := timeline.spans[-1]).end and last.occupied:
        start = _literal(database, last.start, held.own.get(opening), fields[opening].sql)
        return f"{rows} AND {database.quote(opening)} < {start}"
    return rows


def _literal(database: Database, time: datetime | None, own: Column | None, sql: str) -> str:
    """A time as a window holds it. `own` is None for a column that the user made."""
    if time is None:
        return "NULL"
    midnight = time.time() == datetime.min.time()
    dated = midnight and own != INSTANT and not re.search("time", sql, re.I)
    text, column = (time.date().isoformat(), DATE) if dated else (time.isoformat(), INSTANT)
    with suppress(ValueError):
        if dated or sql.lower() != "date":
            fitted = database.fit(arrays.strings([text]).cast(column.arrow), sql)
            return database.literal(stored_text(fitted)[0].as_py())
    raise Refused(
        f"its windows are {sql}, which cannot hold the time {text}. Alter both columns to a "
        "timestamp with six digits after the point, or give `as_of` dates only."
    )


class HistoryChange:
    """The rows of one table, once its columns are right. It has the steps of a `RowChange`."""

    def __init__(
        self,
        table: SQLTable,
        name: str,
        change: TableChange,
        timeline: Timeline,
        layout: TableColumns,
    ) -> None:
        """`name` is the table to write, which may be about to take the visible one's place."""
        self._database = database = table.database
        self._table, self._target = name, database.named(name)
        self._change, self._timeline, self._mode = change, timeline, timeline.mode
        self._prefix = f"_ketl_merge_{table.id:012x}"
        # It follows the windows' type.
        self.layout = layout
        self._windows = [layout.names[name] for name in self._mode.valid_columns]
        self._from, self._to = map(database.quote, self._windows)
        self._values = [name for name in layout.names.values() if name not in self._windows]
        # Until a file has rows, the table may lack these.
        self._key = [layout.names[name] for name in self._mode.key if name in layout.names]
        tracked = [layout.names.get(name) for name in self._mode.track] or self._values
        self._tracked = [name for name in self._values if name in tracked and name not in self._key]
        self._temporary: dict[str, str] = {}

    def prepare(self) -> None:
        self._fields = self._database.fields(self._table)
        self._references: Sequence[Reference] = self._database.references(self._table)

    def write(self) -> None:
        database, change = self._database, self._change
        if self._timeline.starts_over:
            self._delete(among(database.file, change.cleared))
        with database.joining_whole_tables():
            for span in self._timeline.spans:
                if span.occupied:
                    self._erase(span)
                if span.snapshots and len(self._key) == len(self._mode.key):
                    self._insert(span)
                if span.end and self._key:
                    self._join(span.end)

    def delete(self) -> None:
        """Nothing is left to delete, since no row that goes may be referred to."""

    def finish(self) -> None:
        for target in self._temporary.values():
            self._database.drop_temporary(target)

    def retype_windows(self) -> None:
        """Give the windows their type, unless the user depends on the one they have."""
        database, wanted, own = self._database, self._timeline.window, self.layout.own
        names = self._timeline.windows_to_retype(self.layout)
        if not names or self._change.destination.capabilities.frozen:
            return
        if not {*names} & {*database.uses(self._table, names).fixed}:
            database.retype_days(self._table, names, wanted)
            self.layout = replace(self.layout, own=own | dict.fromkeys(names, wanted))

    # Pieces of SQL

    def _at(self, time: datetime | None) -> str:
        name = self._windows[0]
        return _literal(self._database, time, self.layout.own.get(name), self._fields[name].sql)

    def _ours(self, alias: str) -> str:
        """Rows with no file are the user's, and are left alone."""
        return f"{alias}.{self._database.file} IS NOT NULL"

    def _before(self, span: Span, alias: str) -> str:
        """A condition for the rows that held just before the span."""
        start, to = self._at(span.start), f"{alias}.{self._to}"
        opened = f"{self._ours(alias)} AND {alias}.{self._from} < {start}"
        return f"{opened} AND ({to} IS NULL OR {to} >= {start})"

    def _same_key(self, left: str, right: str) -> str:
        quoted = map(self._database.quote, self._key)
        return " AND ".join(f"{left}.{name} = {right}.{name}" for name in quoted)

    def _same_state(self, left: str, right: str) -> str:
        database = self._database
        terms = [
            database.identical(left, right, name, self._fields[name].sql) for name in self._tracked
        ]
        return all_of(terms or ["1 = 1"])

    def _fill(
        self, suffix: str, names: Sequence[str], fill: Callable[[str], object], keyed: bool = False
    ) -> str:
        """A temporary table with these of the table's columns, and only the rows from `fill`."""
        types = {name: self._fields[name].sql for name in names}
        key = self._key if keyed else ()
        if suffix in self._temporary:
            self._database.release(self._temporary[suffix], names)
        with self._database.refilling(f"{self._prefix}_{suffix}", types, key) as target:
            self._temporary[suffix] = target
            fill(target)
        return target

    def _select(self, suffix: str, names: Sequence[str], query: str) -> str:
        return self._fill(suffix, names, lambda target: self._add(target, names, query))

    def _add(self, target: str, names: Sequence[str], query: str) -> None:
        database = self._database
        database.run(f"{database.insert_into} {target} ({database.listed(names)}) {query}")

    def _require_unreferred(self, where: str) -> None:
        reason = "A history's rows change with its snapshots, so refer to a table of keys instead."
        require_unreferred(self._database, self._table, self._references, where, reason)

    def _delete(self, where: str) -> None:
        self._require_unreferred(where)
        delete_where(self._database, self._table, where)

    # Step 1

    def _erase(self, span: Span) -> None:
        database, target, end = self._database, self._target, self._at(span.end)

        def within(column: str) -> str:
            later = f"{self._ours(target)} AND {target}.{column} >= {self._at(span.start)}"
            return f"{later} AND {target}.{column} < {end}" if span.end else later

        closed = f" AND {target}.{self._to} <= {end}" if span.end else ""
        self._delete(within(self._from) + closed)
        database.run(f"UPDATE {target} SET {self._to} = {end} WHERE {within(self._to)}")
        if span.end:
            opened = f"{self._from} = {end}, {database.file} = {span.end_id}"
            database.run(f"UPDATE {target} SET {opened} WHERE {within(self._from)}")

    # Step 2

    def _insert(self, span: Span) -> None:
        database, self._repeats = self._database, False
        held = bool(
            database.first(f"SELECT 1 FROM {self._target} p WHERE {self._before(span, 'p')}")
        )
        names = [*self._values, FILE_COLUMN, self._windows[0]]

        def note_changes(changes: str) -> None:
            earlier = (self._target, self._before(span, "p")) if held else None
            for time, rows in self._staged(span):
                self._compare(rows, earlier, self._at(time), changes)
                earlier = rows, "1 = 1"

        changes = self._fill("changes", names, note_changes)
        if held:
            self._close(span, changes)
        self._open(span, changes)
        if not held:
            # The next snapshot may come before the server has looked at the new rows.
            database.analyze(self._target, [*self._key, *self._windows, FILE_COLUMN])

    def _staged(self, span: Span) -> Iterator[tuple[datetime, str]]:
        """Each snapshot's rows in a table, which lasts until the next but one."""
        database = self._database
        names = {k: name for k, name in self.layout.names.items() if name in self._values}
        layout = replace(self.layout, names=names)
        for position, (time, loads) in enumerate(span.snapshots):

            def stage(target: str, loads: Sequence[FileLoad] = loads) -> None:
                for batches in batches_of(database, target, loads, layout, self._fields):
                    database.fill_temporary(target, batches)

            rows = self._fill(f"s{position % 2}", [*self._values, FILE_COLUMN], stage, keyed=True)
            self._check(rows, loads)
            yield time, rows

    def _check(self, rows: str, loads: Sequence[FileLoad]) -> None:
        """Raise Refused for a null key, or for two different rows with one key."""
        database, key = self._database, self._database.listed(self._key)
        # Comparing whole rows is slow, and most snapshots never need it.
        if has_unique_keys(database, rows, self._key):
            return
        labels = {load.entry.id: load.file.label for load in loads}
        refuse_null_keys(database, rows, dict(zip(self._mode.key, self._key, strict=True)), labels)
        self._repeats = True
        values = ", ".join(database.comparable(n, self._fields[n].sql) for n in self._values)
        file = database.file
        distinct = f"(SELECT DISTINCT {values} FROM {rows}) a"
        repeated = f"SELECT {key} FROM {distinct} GROUP BY {key} HAVING COUNT(*) > 1"
        clashes = self._select("clashes", self._key, repeated)
        shown = database.listed(self._key, "s.")
        if found := database.first(
            f"SELECT MIN(s.{file}), MAX(s.{file}), {shown} FROM {clashes} c CROSS JOIN {rows} s "
            f"WHERE {self._same_key('s', 'c')} GROUP BY {shown} ORDER BY {shown}"
        ):
            ids, pairs = found[:2], zip(self._mode.key, found[2:], strict=True)
            reason = (
                f"two different rows of one snapshot, in "
                f"{' and '.join(sorted({labels[id] for id in ids}))}, have the key "
                f"{', '.join(f'{name}={brief(value)}' for name, value in pairs)}. Add a column to "
                "`key`, or drop one of the rows in `transform`."
            )
            if len(labels) > 1:
                reason += " If the files are of different times, say so in `as_of`."
            raise Refused.of(dict.fromkeys(ids, reason))

    def _compare(self, rows: str, earlier: tuple[str, str] | None, time: str, changes: str) -> None:
        """Note each new or changed row, and as a row with no file each key that has left."""
        database, opening = self._database, self._windows[0]
        names, file = [*self._values, FILE_COLUMN], database.file
        values = {name: f"s.{database.quote(name)}" for name in names}
        source = f"{rows} s"
        if earlier:
            table, held = earlier
            same = self._same_key("s", "p")
            changed = f"p.{file} IS NULL OR NOT {self._same_state('s', 'p')}"
            if database.full_joins:
                values |= {n: f"COALESCE({values[n]}, p.{database.quote(n)})" for n in self._key}
                source += (
                    f" FULL JOIN (SELECT * FROM {table} p WHERE {held}) p ON {same} "
                    f"WHERE s.{file} IS NULL OR {changed}"
                )
            else:
                source += f" LEFT JOIN {table} p ON {same} AND {held} WHERE {changed}"
                self._add(
                    changes,
                    [*self._key, opening],
                    f"SELECT {database.listed(self._key, 'p.')}, {time} FROM {table} p "
                    f"WHERE {held} AND NOT EXISTS (SELECT 1 FROM {rows} s WHERE {same})",
                )
        query = f"SELECT {', '.join(values.values())}, {time} FROM {source}"
        with database.joining_by(rows, self._key):
            self._add(changes, [*names, opening], query)

    # Step 3

    def _close(self, span: Span, changes: str) -> None:
        """End each earlier row at its key's first change. It goes on after the span if it did."""
        database, target, other = self._database, self._target, self._database.other
        key, closing = database.listed(self._key), self._windows[1]
        first = f"SELECT {key}, MIN({self._from}) FROM {changes} GROUP BY {key}"
        ends = self._select("ends", [*self._key, closing], first)
        database.analyze(ends, self._key)
        match = f"{self._same_key(target, other)} AND {self._before(span, target)}"
        if not span.end:
            update_rows(database, self._table, ends, match, [closing])
            return
        names, end, to = [*self._values, closing], self._at(span.end), f"{target}.{self._to}"
        rest = self._select(
            "rest",
            names,
            f"SELECT {database.listed(names, f'{target}.')} FROM {ends} {other} "
            f"CROSS JOIN {target} WHERE {match} AND ({to} IS NULL OR {to} > {end})",
        )
        update_rows(database, self._table, ends, match, [closing])
        resumed = f"SELECT {database.listed(names)}, {end}, {span.end_id} FROM {rest}"
        self._add(target, [*names, self._windows[0], FILE_COLUMN], resumed)

    def _open(self, span: Span, changes: str) -> None:
        """A new row lasts until its key's next change, or else to the end of the span."""
        database, names = self._database, [*self._values, FILE_COLUMN, self._windows[0]]
        listed, key, end = database.listed(names), database.listed(self._key), self._at(span.end)
        if self._repeats:
            place = database.quote(PLACE)
            turn = f"ROW_NUMBER() OVER (PARTITION BY {key}, {self._from} ORDER BY {database.file})"
            numbered = f"SELECT {listed}, {turn} AS {place} FROM {changes}"
            changes = f"(SELECT {listed} FROM ({numbered}) a WHERE {place} = 1) b"
        if len(span.snapshots) > 1:
            following = f"LEAD({self._from}) OVER (PARTITION BY {key} ORDER BY {self._from})"
            changes = f"(SELECT {listed}, {following} AS {self._to} FROM {changes}) c"
            end = f"COALESCE({self._to}, {end})"
        rows = f"SELECT {listed}, {end} FROM {changes} WHERE {database.file} IS NOT NULL"
        self._add(self._target, [*names, self._windows[1]], rows)

    # Step 4

    def _join(self, time: datetime) -> None:
        database, target, other = self._database, self._target, self._database.other
        at, names = self._at(time), [*self._key, self._windows[1]]
        ends = self._select(
            "ends",
            names,
            f"SELECT {database.listed(names, 'n.')} FROM {target} n CROSS JOIN {target} p "
            f"WHERE {self._ours('n')} AND n.{self._from} = {at} AND {self._same_key('p', 'n')} "
            f"AND {self._ours('p')} AND p.{self._to} = {at} AND {self._same_state('p', 'n')}",
        )
        same, ours = self._same_key(target, other), self._ours(target)
        later = f"{ours} AND {target}.{self._from} = {at}"
        self._require_unreferred(f"{later} AND EXISTS (SELECT 1 FROM {ends} {other} WHERE {same})")
        database.delete_keys(self._table, ends, self._key, later)
        earlier = f"{same} AND {ours} AND {target}.{self._to} = {at}"
        update_rows(database, self._table, ends, earlier, [self._windows[1]])
