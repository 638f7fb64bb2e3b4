"""What a table holds when its commit begins, and which columns it is to have."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ketl import modes
from ketl.columns import FILE_COLUMN, Column, Columns, widen
from ketl.errors import LoadError
from ketl.load.database.column_plan import ColumnPlanner, Seen
from ketl.load.database.dialects.base import among
from ketl.load.database.history import rows_needed, window_columns
from ketl.load.database.keys import Keys, TableKeys
from ketl.load.database.ledger_store import LedgerStore, TableRecord
from ketl.load.database.repeats import check_loads
from ketl.load.database.table import SQLTable
from ketl.load.database.timeline import Timeline, mended
from ketl.load.destination import FileLoad, Refused, Stale, TableChange
from ketl.settings import suggest


class Inspection:
    """Make it under the table's lock. It raises Stale if the change was planned for another."""

    def __init__(
        self, table: SQLTable, change: TableChange, keys: Keys, parent: int | None = None
    ) -> None:
        """`parent` is the id of the table whose entries a child table shares."""
        if isinstance(change.destination.mode, modes.History):
            change = mended(change)
        self.table, self.change, self.keys, self.parent = table, change, keys, parent
        self.database, self.ledgers = table.database, LedgerStore(table.database)
        self.mode = change.destination.mode
        self.before = {entry.id: entry for entry in change.ledger.entries}
        self.after = {entry.id: entry for entry in change.after.entries}
        self.incoming = {load.entry.id for load in change.loads}
        self.gone = change.cleared
        self._inspect()

    def claim(self) -> TableRecord:
        record = self.ledgers.claim(self.table.id, self.table.name)
        if record.revision != self.change.ledger.revision:
            raise Stale(f"Another run has written table {self.table.name}.")
        return record

    def _inspect(self) -> None:
        database, table = self.database, self.table
        self.record = self.claim()
        self.fields = database.fields(table.visible)
        self.tracked = FILE_COLUMN in self.fields
        if self.tracked and self.record.revision and self.record.relations.parent != self.parent:
            raise LoadError(
                f"{table.name} would be both a child table and another table. Rename one of the "
                "tables, or the list with `rename`, or drop the one that is there."
            )
        has_entries = self.tracked and self.ledgers.has_entries(table.id)
        if self.parent is None and bool(self.before) != has_entries:
            raise Stale(f"Table {table.name} was created or dropped during this run.")
        if not self.tracked:
            self.record = TableRecord(self.record.name)
        self.has_shadow = bool(database.fields(table.shadow))
        self.merged = isinstance(self.record.mode, modes.Merge) and self.has_shadow
        self.timeline: Timeline | None = None
        if isinstance(self.mode, modes.History):
            self.timeline = Timeline(self.mode, self.change, self.record.latest)
        # Where every row of the entries lies.
        self.store = table.shadow if self.merged else table.visible
        if self.fields:
            database.check_table(table.visible)
            database.identify_rows(table.visible)
        if self.has_shadow:
            database.identify_rows(table.shadow)
        if self.tracked and not self.record.revision and not self.mode.exclusive:
            self._check_orphans()

    def _check_orphans(self) -> None:
        database, table = self.database, self.table
        expected = among(database.file, {*self.change.planned, *self.incoming})
        where = f"{database.file} IS NOT NULL AND NOT {expected}"
        if database.first(f"SELECT 1 FROM {database.named(table.visible)} WHERE {where}"):
            raise LoadError(
                f"Table {table.name} has rows that ketl loaded, but no ledger says from which "
                f"files, so a run could double them. Delete the rows that have a {FILE_COLUMN}, "
                "or set it to null to keep them as your own."
            )

    @property
    def staying(self) -> str:
        """A condition for the entries' rows that stay."""
        if timeline := self.timeline:
            return rows_needed(self.database, timeline, self.change, self.held, self.fields)
        return among(self.database.file, self.before.keys() - self.gone)

    @property
    def foreign(self) -> str:
        """A condition for the rows of no entry that stay."""
        file = self.database.file
        if self.mode.exclusive:
            return "1 = 0"
        return f"({file} IS NULL OR NOT {among(file, {*self.before, *self.gone})})"

    def _blank(self, names: Collection[str]) -> set[str]:
        database, blank = self.database, set(names)
        for table, where in ((self.store, self.staying), (self.table.visible, self.foreign)):
            if some := [name for name in database.fields(table) if name in blank] if blank else []:
                counts = ", ".join(f"COUNT({database.quote(name)})" for name in some)
                (row,) = database.run(f"SELECT {counts} FROM {database.named(table)} WHERE {where}")
                blank -= {name for name, count in zip(some, row, strict=True) if count}
        return blank

    def decide(self, may_rebuild: bool) -> None:
        """Set `plan` and the keys, or raise Refused."""
        change = self.change
        self.held = self.record.layout(self.fields)
        self.held.own.pop(FILE_COLUMN, None)
        frozen = change.destination.capabilities.frozen and bool(self.fields)
        standing = {} if change.renew else self._retyped_by_edit()
        # With no record, ketl's columns can only be left over from a first run that died.
        renew = change.renew or bool(standing) or not self.record.revision
        renew = renew and bool(change.loads) and not frozen
        mode = self.mode
        indexed = (*mode.key, *(mode.order_by if isinstance(mode, modes.Merge) else ()))
        self._planner = ColumnPlanner(
            database=self.database,
            table=self.table.visible,
            fields=self.fields,
            held=self.held,
            renew=renew,
            frozen=frozen,
            indexed=indexed,
            blank=self._blank,
            primary=self.keys.primary,
            may_rebuild=may_rebuild,
        )
        given = _seen(change.loads)
        windows = window_columns(self.timeline, self.held, given) if self.timeline else {}
        seen = {**_unseen(standing), **given, **_unseen(windows)}
        self.plan = plan = self._planner.plan(seen, {**standing, **change.columns, **windows})
        names = plan.layout.names
        tracked = mode.track if isinstance(mode, modes.History) else ()
        unknown = [name for name in (*indexed, *tracked) if name not in names]
        if unknown and any(entry.rows for entry in self.after.values()):
            raise Refused(
                f"`key` or `{'track' if self.timeline else 'order_by'}` names {unknown[0]!r}, "
                "and there is no such column. " + suggest(unknown[0], names)
            )
        self.indexed = [] if unknown else [names[name] for name in mode.key]
        # The key of a table that is merged, and so has a shadow.
        self.key = [] if self.timeline else self.indexed
        if self.keys and any(entry.rows for entry in self.after.values()):
            self.keys.check(self._names)
            from_files = [name for name in self.keys.primary if name not in windows]
            check_loads(self.database, change.loads, from_files)

    @property
    def _names(self) -> dict[str, str]:
        """The column that a setting means by each name. It may be one of the user's."""
        staying = (name for name in self.fields if name not in self.plan.dropped)
        return {name: name for name in staying} | self.plan.layout.names

    def table_keys(self) -> TableKeys:
        """Those that a new table would get."""
        merged_by = self.mode.key if self.key and self.parent is None else ()
        return TableKeys(self.database, self.keys, self._names, merged_by, bool(self.timeline))

    @property
    def replaceable(self) -> bool:
        """Whether nothing would be lost if a new table with the same rows took its place."""
        return not self.fields or (self._planner.is_bare and not self.timeline)

    def _retyped_by_edit(self) -> Columns:
        """The table's columns, if edited code changes a type but has no file to read again."""
        earlier = {(entry.pipeline, entry.code) for entry in self.before.values()}
        pipelines = {pipeline for pipeline, _ in earlier}
        edited = [
            load
            for load in self.change.loads
            if load.entry.pipeline in pipelines
            and (load.entry.pipeline, load.entry.code) not in earlier
        ]
        named = {physical: name for name, physical in self.held.names.items()}
        held = {named[n]: column for n, column in self.held.own.items() if n in named}
        clash = any(
            name in held and widen(held[name], column) is None
            for name, types in _seen(edited).items()
            for column in types
        )
        return held if clash else {}


def _unseen(columns: Columns) -> Seen:
    """Columns to plan that no file brings."""
    return {name: {column: []} for name, column in columns.items()}


def _seen(loads: Sequence[FileLoad]) -> Seen:
    alike: dict[tuple[tuple[str, Column], ...], list[int]] = {}
    last: Columns | None = None
    for load in loads:
        for rows in load.rows:
            if rows.columns is not last:
                last, ids = rows.columns, alike.setdefault(tuple(rows.columns.items()), [])
            ids.append(load.entry.id)
    seen: dict[str, dict[Column, list[int]]] = {}
    for columns, ids in alike.items():
        for name, column in columns:
            seen.setdefault(name, {}).setdefault(column, []).extend(ids)
    return seen
