"""One transaction: a table's schema, some files' rows, and their ledger."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ketl import modes
from ketl.columns import FILE_COLUMN, Column, Columns, widen
from ketl.errors import LoadError
from ketl.ledger import Ledger
from ketl.load.database.column_plan import ColumnPlan, ColumnPlanner, Seen, TableColumns
from ketl.load.database.dialects.base import SQLColumn, among
from ketl.load.database.dialects.shared import scratch_name
from ketl.load.database.faults import DryRunDone
from ketl.load.database.history import HistoryChange, rows_needed, window_columns
from ketl.load.database.ledger_store import LedgerStore, TableRecord
from ketl.load.database.merge import Merge
from ketl.load.database.row_change import RowChange, batches_of, extend_entries
from ketl.load.database.table import (
    SQLTable,
    alter,
    copy_rows,
    count_rows,
    ensure_indexes,
)
from ketl.load.database.timeline import Timeline, mended
from ketl.load.destination import FileLoad, Refused, Stale, TableChange
from ketl.settings import suggest


class Transaction:
    """Definitions always change before rows do, since some databases commit on each of them."""

    def __init__(
        self, table: SQLTable, ledgers: LedgerStore, change: TableChange, dry_run: bool
    ) -> None:
        if isinstance(change.destination.mode, modes.History):
            change = mended(change)
        self._table, self._ledgers, self._change = table, ledgers, change
        self._database, self._dry_run = table.database, dry_run
        self._mode = change.destination.mode
        self._before = {entry.id: entry for entry in change.ledger.entries}
        self._after = {entry.id: entry for entry in change.after.entries}
        self._incoming = {load.entry.id for load in change.loads}
        self._gone = change.cleared
        self._revision = change.ledger.revision
        self._rows: int | None = None

    def commit(self) -> Ledger:
        """Give the new ledger, or raise Refused having changed nothing."""
        database, table = self._database, self._table
        self._transactional = database.transactional
        with database.writing(table.id):
            self._inspect()
            plan = self._plan()
            if plan.rebuild or (not self._fields and (database.builds_aside or table.prefilled)):
                self._rebuild(plan)
            else:
                self._in_place(plan)
        untidy = bool(self._timeline and self._timeline.narrows)
        return replace(self._change.after, revision=self._revision, rows=self._rows, untidy=untidy)

    def _claim(self) -> TableRecord:
        record = self._ledgers.claim(self._table.id, self._table.name)
        if record.revision != self._revision:
            raise Stale(f"Another run has written table {self._table.name}.")
        return record

    def _inspect(self) -> None:
        database, table = self._database, self._table
        self._record = self._claim()
        self._fields = database.fields(table.visible)
        self._tracked = FILE_COLUMN in self._fields
        if bool(self._before) != (self._tracked and self._ledgers.has_entries(table.id)):
            raise Stale(f"Table {table.name} was created or dropped during this run.")
        if not self._tracked:
            self._record = TableRecord(self._record.name)
        self._has_shadow = bool(database.fields(table.shadow))
        self._merged = isinstance(self._record.mode, modes.Merge) and self._has_shadow
        self._timeline: Timeline | None = None
        if isinstance(self._mode, modes.History):
            self._timeline = Timeline(self._mode, self._change, self._record.latest)
        # Where every row of the entries lies.
        self._store = table.shadow if self._merged else table.visible
        if self._fields:
            database.check_table(table.visible)
            database.identify_rows(table.visible)
        if self._has_shadow:
            database.identify_rows(table.shadow)
        if self._tracked and not self._record.revision and not self._mode.exclusive:
            self._check_orphans()

    def _check_orphans(self) -> None:
        database, table = self._database, self._table
        expected = among(database.file, {*self._change.planned, *self._incoming})
        where = f"{database.file} IS NOT NULL AND NOT {expected}"
        if database.first(f"SELECT 1 FROM {database.named(table.visible)} WHERE {where}"):
            raise LoadError(
                f"Table {table.name} has rows that ketl loaded, but no ledger says from which "
                f"files, so a run could double them. Delete the rows that have a {FILE_COLUMN}, "
                "or set it to null to keep them as your own."
            )

    @property
    def _staying(self) -> str:
        """A condition for the entries' rows that stay."""
        if timeline := self._timeline:
            return rows_needed(self._database, timeline, self._change, self._held, self._fields)
        return among(self._database.file, self._before.keys() - self._gone)

    @property
    def _foreign(self) -> str:
        """A condition for the rows of no entry that stay."""
        file = self._database.file
        if self._mode.exclusive:
            return "1 = 0"
        return f"({file} IS NULL OR NOT {among(file, {*self._before, *self._gone})})"

    def _blank(self, names: Collection[str]) -> set[str]:
        database, blank = self._database, set(names)
        for table, where in ((self._store, self._staying), (self._table.visible, self._foreign)):
            if some := [name for name in database.fields(table) if name in blank] if blank else []:
                counts = ", ".join(f"COUNT({database.quote(name)})" for name in some)
                (row,) = database.run(f"SELECT {counts} FROM {database.named(table)} WHERE {where}")
                blank -= {name for name, count in zip(some, row, strict=True) if count}
        return blank

    def _plan(self) -> ColumnPlan:
        change = self._change
        self._held = self._record.layout(self._fields)
        self._held.own.pop(FILE_COLUMN, None)
        frozen = change.destination.capabilities.frozen and bool(self._fields)
        standing = {} if change.renew else self._retyped_by_edit()
        # With no record, ketl's columns can only be left over from a first run that died.
        renew = change.renew or bool(standing) or not self._record.revision
        renew = renew and bool(change.loads) and not frozen
        mode = self._mode
        indexed = (*mode.key, *(mode.order_by if isinstance(mode, modes.Merge) else ()))
        planner = ColumnPlanner(
            database=self._database,
            table=self._table.visible,
            fields=self._fields,
            held=self._held,
            renew=renew,
            frozen=frozen,
            indexed=indexed,
            blank=self._blank,
        )
        given = _seen(change.loads)
        windows = window_columns(self._timeline, self._held, given) if self._timeline else {}
        seen = {**_unseen(standing), **given, **_unseen(windows)}
        plan = planner.plan(seen, {**standing, **change.columns, **windows})
        names = plan.layout.names
        tracked = mode.track if isinstance(mode, modes.History) else ()
        unknown = [name for name in (*indexed, *tracked) if name not in names]
        if unknown and any(entry.rows for entry in self._after.values()):
            raise Refused(
                f"`key` or `{'track' if self._timeline else 'order_by'}` names {unknown[0]!r}, "
                "and there is no such column. " + suggest(unknown[0], names)
            )
        self._indexed = [] if unknown else [names[name] for name in mode.key]
        # The key of a table that is merged, and so has a shadow.
        self._key = [] if self._timeline else self._indexed
        return plan

    def _retyped_by_edit(self) -> Columns:
        """The table's columns, if edited code changes a type but has no file to read again."""
        earlier = {(entry.pipeline, entry.code) for entry in self._before.values()}
        pipelines = {pipeline for pipeline, _ in earlier}
        edited = [
            load
            for load in self._change.loads
            if load.entry.pipeline in pipelines
            and (load.entry.pipeline, load.entry.code) not in earlier
        ]
        named = {physical: name for name, physical in self._held.names.items()}
        held = {named[n]: column for n, column in self._held.own.items() if n in named}
        clash = any(
            name in held and widen(held[name], column) is None
            for name, types in _seen(edited).items()
            for column in types
        )
        return held if clash else {}

    @property
    def _file_column(self) -> dict[str, str]:
        return {FILE_COLUMN: self._database.declare(Column("integer"))}

    def _merge(self, shadow: str, layout: TableColumns, everything: bool) -> Merge:
        return Merge(self._database, self._table.id, shadow, self._change, layout, everything)

    # A new table

    def _rebuild(self, plan: ColumnPlan) -> None:
        database, table = self._database, self._table
        visible, shadow = (scratch_name(table.id, suffix) for suffix in ("table", "rows"))
        store, types = shadow if self._key else visible, plan.types | self._file_column
        loads = self._change.loads
        if (early := table.prefilled) and early.suits(plan, types):
            store, loads = early.table, early.rest
            visible, shadow = (visible, store) if self._key else (store, shadow)
        else:
            database.create_scratch(store, types, sum(load.entry.rows for load in loads))
        if self._key:
            database.create_scratch(visible, types, 0)
        if self._fields:
            kept = [name for name in plan.layout.own if name not in plan.emptied]
            copy_rows(database, self._store, database.named(store), kept, self._staying)
            copy_rows(database, table.visible, database.named(visible), kept, self._foreign)
        fields = database.fields(store)
        whole = [load for load in loads if not load.extends and not self._timeline]
        for batches in batches_of(database, database.named(store), whole, plan.layout, fields):
            database.fill(store, batches, scratch=True)
        layout = self._rebuild_history(visible, plan.layout) if self._timeline else plan.layout
        ensure_indexes(database, store, self._indexed)
        merge = self._merge(shadow, plan.layout, everything=True) if self._key else None
        if merge:
            merge.prepare(referred=False)
            extend_entries(database, merge, loads, plan.layout, fields)
            merge.check(self._after, self._incoming)
            if not database.first(f"SELECT 1 FROM {database.named(visible)}"):
                merge.fill(visible)
                ensure_indexes(database, visible, self._key)
            else:
                ensure_indexes(database, visible, self._key)
                merge.refresh(visible, ())
            merge.finish()
        if self._dry_run:
            raise DryRunDone
        if not self._transactional:
            self._commit_doubt(layout, database.fields(visible))
        database.swap({visible: table.visible} | ({shadow: table.shadow} if self._key else {}))
        self._settle(layout, database.fields(table.visible), merge)
        self._drop_unused_shadow()

    def _rebuild_history(self, table: str, layout: TableColumns) -> TableColumns:
        assert self._timeline
        if self._fields and not self._timeline.starts_over:
            ensure_indexes(self._database, table, self._indexed)
        rows = HistoryChange(self._table, table, self._change, self._timeline, layout)
        rows.prepare()
        rows.write()
        rows.finish()
        return rows.layout

    def _commit_doubt(self, layout: TableColumns, fields: Mapping[str, SQLColumn]) -> None:
        """The swap cannot commit with the ledger, so first commit one that is safe either way."""
        table = self._table
        new = [d for d in self._change.loads if d.entry.id not in self._before]
        changed = (self._gone | self._incoming) & self._before.keys()
        doubted = [replace(self._before[id], code="") for id in changed]
        if doubted:
            new = [replace(d, entry=replace(d.entry, code="")) for d in new]
        record = self._recorded(layout, fields)
        ledger = self._change.after.apply([*doubted, *(load.entry for load in new)], ())
        if self._tracked:
            shared = {k: name for k, name in layout.names.items() if name in self._fields}
            record = replace(record, names=shared)
            ledger = replace(ledger, mode=self._record.mode)
        else:
            self._ledgers.purge(table.id)
        self._ledgers.write(table.id, record.name, (), doubted, new)
        self._revision = self._ledgers.save(table.id, record, ledger)
        self._database.restart(commit=True)

    # The same table

    def _in_place(self, plan: ColumnPlan) -> None:
        database, table = self._database, self._table
        try:
            fields = self._define(plan)
            rows = self._row_change(plan, fields)
            rows.prepare()
            if not self._transactional:
                self._claim()
            rows.write()
            rows.delete()
            if self._index_late:
                self._index()
            if self._dry_run:
                raise DryRunDone
        except (Refused, DryRunDone):
            self._undo(plan)
            raise
        except Exception as error:
            if database.verdict(error) == "refused":
                self._undo(plan)
            raise
        if isinstance(rows, HistoryChange):
            self._settle(rows.layout, database.fields(table.visible), None)
        else:
            self._settle(plan.layout, fields, rows.merge)
        rows.finish()
        if not self._transactional and plan.dropped:
            alter(database, table.visible, dropped=plan.dropped)
        if not self._transactional and self._key:
            self._align_shadow(plan.layout, fields, (), drop=True)
        self._drop_unused_shadow()

    def _row_change(
        self, plan: ColumnPlan, fields: Mapping[str, SQLColumn]
    ) -> RowChange | HistoryChange:
        table = self._table
        if self._timeline:
            return HistoryChange(table, table.visible, self._change, self._timeline, plan.layout)
        return RowChange(
            table,
            self._change,
            plan,
            fields,
            self._merge(table.shadow, plan.layout, self._rekeyed) if self._key else None,
            existed=bool(self._fields),
            tracked=self._tracked,
            was_merged=self._merged,
        )

    @property
    def _rekeyed(self) -> bool:
        return not self._merged or self._record.mode != self._mode

    @property
    def _index_late(self) -> bool:
        """Indexing a new table is quicker once it is full."""
        return not self._fields and self._transactional

    def _define(self, plan: ColumnPlan) -> dict[str, SQLColumn]:
        database, table = self._database, self._table
        if not self._fields:
            database.create(table.visible, plan.types | self._file_column)
        else:
            alter(
                database,
                table.visible,
                added=plan.added | ({} if self._tracked else self._file_column),
                retyped=plan.retyped,
                emptied=plan.emptied,
                dropped=plan.dropped if self._transactional else (),
            )
        fields = database.fields(table.visible)
        if self._key and not self._merged:
            database.drop(table.shadow)
            database.create(table.shadow, _like(plan.layout, fields))
        elif self._key:
            self._align_shadow(plan.layout, fields, plan.emptied, drop=self._transactional)
        if not self._index_late:
            self._index()
        return fields

    def _index(self) -> None:
        for name in [self._table.visible, *([self._table.shadow] if self._key else [])]:
            ensure_indexes(self._database, name, self._indexed)

    def _align_shadow(
        self,
        layout: TableColumns,
        fields: Mapping[str, SQLColumn],
        emptied: Collection[str],
        drop: bool,
    ) -> None:
        wanted, present = _like(layout, fields), self._database.fields(self._table.shadow)
        alter(
            self._database,
            self._table.shadow,
            added={name: sql for name, sql in wanted.items() if name not in present},
            retyped={n: sql for n, sql in wanted.items() if n in present and present[n].sql != sql},
            emptied=emptied,
            dropped=[name for name in present if drop and name not in wanted],
        )

    def _undo(self, plan: ColumnPlan) -> None:
        """Take back the definitions that a rollback does not. Rows are right even if this fails."""
        if self._transactional:
            return
        database, table = self._database, self._table
        with suppress(Exception):
            database.restart(commit=False)
            if not self._fields:
                database.drop(table.visible)
            else:
                added = [n for n in database.fields(table.visible) if n not in self._fields]
                types = {name: database.declare(self._held.own[name]) for name in plan.retyped}
                alter(database, table.visible, retyped=types, dropped=added)
            if self._merged:
                self._align_shadow(self._held, self._fields, (), drop=True)
                key = [self._held.names[name] for name in self._record.mode.key]
                ensure_indexes(database, table.shadow, key)
            else:
                database.drop(table.shadow)

    # Both

    def _recorded(self, layout: TableColumns, fields: Mapping[str, SQLColumn]) -> TableRecord:
        return TableRecord(
            name=self._record.name or self._table.name,
            names=layout.names,
            columns={n: [c.kind, c.digits, c.scale, fields[n].sql] for n, c in layout.own.items()},
            latest=self._timeline.latest if self._timeline else None,
        )

    def _settle(
        self, layout: TableColumns, fields: Mapping[str, SQLColumn], merge: Merge | None
    ) -> None:
        ledgers, table = self._ledgers, self._table
        if merge and merge.displaced:
            loads = [
                ledgers.extension(table.id, x, merge.displaced[x.entry.id]) if x.extends else x
                for x in self._change.loads
            ]
            self._change = replace(self._change, loads=loads)
        record = self._recorded(layout, fields)
        if not self._tracked:
            ledgers.purge(table.id)
        ledgers.write(
            table.id, record.name, self._change.removed, self._change.updates, self._change.loads
        )
        if merge or self._timeline:
            visible = table.visible
            self._rows = merge.size(visible) if merge else count_rows(self._database, visible)
            hidden = sorted(ledgers.absent(table.id, table.visible))
            record = replace(record, hidden=hidden, rows=self._rows)
        self._revision = ledgers.save(table.id, record, self._change.after)
        if not self._transactional:
            self._database.restart(commit=True)

    def _drop_unused_shadow(self) -> None:
        if self._has_shadow and not self._key:
            self._database.drop(self._table.shadow)


def _like(layout: TableColumns, fields: Mapping[str, SQLColumn]) -> dict[str, str]:
    """The shadow's columns, whose types are the visible table's."""
    return {name: fields[name].sql for name in (*layout.names.values(), FILE_COLUMN)}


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
