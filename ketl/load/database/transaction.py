"""One table's part of a commit: its schema, some files' rows, and their ledger."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from ketl.columns import FILE_COLUMN, Column
from ketl.ledger import Ledger
from ketl.load.database.children import Stores
from ketl.load.database.column_plan import ColumnPlan, TableColumns
from ketl.load.database.dialects.base import Move, SQLColumn
from ketl.load.database.dialects.shared import scratch_name
from ketl.load.database.history import HistoryChange
from ketl.load.database.inspection import Inspection
from ketl.load.database.ledger_store import Relations, TableRecord
from ketl.load.database.merge import Merge
from ketl.load.database.repeats import check_stored
from ketl.load.database.row_change import RowChange, batches_of, extend_entries
from ketl.load.database.table import alter, copy_rows, count_rows, ensure_indexes


class Transaction:
    """Its steps are apart, so that a commit can take each of them for all its tables in turn.

    After `plan`, a table is either built aside (`build_aside`, `save_doubt`, its `moves`,
    `swapped`) or changed in place (`release_keys`, `define`, `write`, `delete`, `index_late`).
    Then come `settle` and `tidy`.
    """

    def __init__(self, found: Inspection) -> None:
        self.found, self._change, self._ledgers = found, found.change, found.ledgers
        self._table, self._database = found.table, found.database
        self._transactional = found.database.transactional
        self.relations = Relations(parent=found.parent, keyed=bool(found.keys))
        self.moves: list[Move] = []
        self._stores = Stores(found.table.visible, found.table.shadow)
        self._rows: RowChange | HistoryChange | None = None
        self._merged: Merge | None = None

    def plan(self, may_rebuild: bool = True) -> None:
        found, table = self.found, self._table
        found.decide(may_rebuild)
        self._plan, self._layout, self._keys = found.plan, found.plan.layout, found.table_keys()
        self.prefers_aside = found.plan.rebuild
        if not found.fields:
            self.prefers_aside = bool(self._database.builds_aside or table.prefilled)
            return
        self._keys.inspect(table.visible)
        gains_key = self._keys.lacks_primary(table.visible)
        if gains_key and found.tracked:
            check_stored(table, self._keys.primary, found.before.keys() - found.gone)
        # Rows that are about to go must not stand in a new key's way.
        rekeyed = found.key and found.record.mode.key != found.mode.key
        pinned = (rekeyed or self._database.keys_pin_table) and self._outdated_indexes()
        if gains_key or pinned or self._outdated_primary():
            self.prefers_aside |= found.replaceable

    @property
    def stores(self) -> Stores | None:
        """Where its rows are at this step, if it is merged."""
        return self._stores._replace(affected=self._merged.affected) if self._merged else None

    @property
    def _file_column(self) -> dict[str, str]:
        return {FILE_COLUMN: self._database.declare(Column("integer"))}

    def _merge(self, shadow: str, layout: TableColumns, everything: bool) -> Merge:
        return Merge(self._database, self._table.id, shadow, self._change, layout, everything)

    # A new table

    def build_aside(self) -> None:
        database, table, found, plan = self._database, self._table, self.found, self._plan
        self._keys = found.table_keys()
        visible, shadow = (scratch_name(table.id, suffix) for suffix in ("table", "rows"))
        store, types = shadow if found.key else visible, plan.types | self._file_column
        loads = self._change.loads
        if (early := table.prefilled) and early.suits(plan, types):
            store, loads = early.table, early.rest
            visible, shadow = (visible, store) if found.key else (store, shadow)
        else:
            database.create_scratch(store, types, sum(load.entry.rows for load in loads))
        if found.key:
            database.create_scratch(visible, types, 0)
        if database.keys_first and not self._keys.as_index:
            self._keys.add_primary(visible)
        if found.fields:
            kept = [name for name in plan.layout.own if name not in plan.emptied]
            copy_rows(database, found.store, database.named(store), kept, found.staying)
            copy_rows(database, table.visible, database.named(visible), kept, found.foreign)
        fields = database.fields(store)
        whole = [load for load in loads if not load.extends and not found.timeline]
        for batches in batches_of(database, database.named(store), whole, plan.layout, fields):
            database.fill(store, batches, scratch=True)
        if found.timeline:
            self._layout = self._rebuild_history(visible, plan.layout)
        if found.key:
            ensure_indexes(database, shadow, found.key)
            self._merged = merge = self._merge(shadow, plan.layout, everything=True)
            merge.prepare(referred=False)
            extend_entries(database, merge, loads, plan.layout, fields)
            merge.check(found.after, found.incoming)
            if not database.first(f"SELECT 1 FROM {database.named(visible)}"):
                merge.fill(visible)
            else:
                ensure_indexes(database, visible, found.key)
                merge.refresh(visible, ())
            merge.finish()
        if not database.keys_pin_table:
            self._keys.build(visible)
        ensure_indexes(database, visible, found.indexed)
        self._stores = Stores(visible, shadow)
        self.moves = [Move(database, visible, table.visible)]
        self.moves += [Move(database, shadow, table.shadow)] if found.key else []

    def _rebuild_history(self, table: str, layout: TableColumns) -> TableColumns:
        found = self.found
        assert found.timeline
        if found.fields and not found.timeline.starts_over:
            ensure_indexes(self._database, table, found.indexed)
        rows = HistoryChange(self._table, table, self._change, found.timeline, layout)
        rows.retype_windows()
        rows.prepare()
        rows.write()
        rows.finish()
        return rows.layout

    def save_doubt(self) -> None:
        """The swap cannot commit with the ledger, so first write one that is safe either way."""
        table, found = self._table, self.found
        new = [d for d in self._change.loads if d.entry.id not in found.before]
        changed = (found.gone | found.incoming) & found.before.keys()
        doubted = [found.before[id]._replace(code="") for id in changed]
        if doubted:
            new = [replace(d, entry=d.entry._replace(code="")) for d in new]
        record = self._recorded(self._database.fields(self._stores.visible))
        ledger = self._change.after.apply([*doubted, *(load.entry for load in new)], ())
        if found.tracked:
            shared = {k: name for k, name in self._layout.names.items() if name in found.fields}
            record = replace(record, names=shared)
            ledger = replace(ledger, mode=found.record.mode)
        else:
            self._ledgers.purge(table.id)
        if found.parent is None:
            self._ledgers.write(table.id, record.name, (), doubted, new)
        self._save(record, ledger)

    def swapped(self) -> None:
        if self._database.keys_pin_table:
            self._keys.build(self._table.visible)

    # The same table

    def _outdated_primary(self) -> bool:
        plan = self._plan
        changed: Collection[str] = plan.emptied
        if self._database.keys_pin_table:
            changed = self.found.fields if plan.dropped else plan.retyped
        return self._keys.outdated_primary(self._table.visible, changed)

    def _outdated_indexes(self) -> list[str]:
        changed = {*self._plan.retyped, *self._plan.dropped}
        timeline = self.found.timeline
        altered = changed or (timeline and timeline.windows_to_retype(self._plan.layout))
        pinned = altered and self._database.keys_pin_table
        return self._keys.outdated_indexes(
            self._table.visible, self.found.fields if pinned else changed
        )

    def release_keys(self) -> bool:
        """Drop those that are unwanted or in the way, and say whether there were any."""
        if not self.found.fields:
            return False
        if primary := self._outdated_primary():
            self._database.drop_primary_key(self._table.visible)
        for name in (indexes := self._outdated_indexes()):
            self._database.drop_index(self._table.visible, name)
        return primary or bool(indexes)

    def define(self) -> None:
        database, table, found, plan = self._database, self._table, self.found, self._plan
        if not found.fields:
            database.create(table.visible, plan.types | self._file_column)
            if database.keys_first:
                self._keys.add_primary(table.visible)
        else:
            alter(
                database,
                table.visible,
                added=plan.added | ({} if found.tracked else self._file_column),
                retyped=plan.retyped,
                emptied=plan.emptied,
                dropped=plan.dropped if self._transactional else (),
            )
        self._fields = fields = database.fields(table.visible)
        if found.key and not found.merged:
            database.drop(table.shadow)
            database.create(table.shadow, _like(plan.layout, fields))
        elif found.key:
            self._align_shadow(plan.layout, fields, plan.emptied, drop=self._transactional)
        self._rows = self._row_change(plan, fields)
        if isinstance(self._rows, HistoryChange):
            self._rows.retype_windows()
        if not self._keys_late:
            self._keys.build(table.visible)
        if found.fields or not self._transactional:
            self._index()
        self._rows.prepare()

    @property
    def _keys_late(self) -> bool:
        """Indexing is quicker once a table is full, and no row that goes is then in the way."""
        return self._transactional and not (self.found.fields and self._database.keys_pin_table)

    def _row_change(
        self, plan: ColumnPlan, fields: Mapping[str, SQLColumn]
    ) -> RowChange | HistoryChange:
        table, found = self._table, self.found
        if found.timeline:
            return HistoryChange(table, table.visible, self._change, found.timeline, plan.layout)
        rekeyed = not found.merged or found.record.mode != found.mode
        return RowChange(
            table,
            self._change,
            plan,
            fields,
            self._merge(table.shadow, plan.layout, rekeyed) if found.key else None,
            existed=bool(found.fields),
            tracked=found.tracked,
            was_merged=found.merged,
        )

    def write(self) -> None:
        assert self._rows
        self._rows.write()
        if isinstance(self._rows, HistoryChange):
            self._layout = self._rows.layout
        else:
            self._merged = self._rows.merge

    def delete(self) -> None:
        assert self._rows
        self._rows.delete()

    def index_late(self) -> None:
        if self._keys_late and self._keys.differ(self._table.visible):
            self._database.check_deferred()
            self._keys.build(self._table.visible)
        if self._transactional and not self.found.fields:
            self._index()

    def _index(self) -> None:
        for name in [self._table.visible, *([self._table.shadow] if self.found.key else [])]:
            ensure_indexes(self._database, name, self.found.indexed)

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

    def undo(self) -> None:
        """Take back the definitions that a rollback does not. Rows are right even if this fails."""
        database, table, found = self._database, self._table, self.found
        if not found.fields:
            database.drop(table.visible)
        else:
            added = [n for n in database.fields(table.visible) if n not in found.fields]
            key = database.own_key(table.visible)
            retyped = (name for name in self._plan.retyped if name not in key)
            types = {name: database.declare(found.held.own[name]) for name in retyped}
            alter(database, table.visible, retyped=types, dropped=added)
        if found.merged:
            self._align_shadow(found.held, found.fields, (), drop=True)
            key = [found.held.names[name] for name in found.record.mode.key]
            ensure_indexes(database, table.shadow, key)
        else:
            database.drop(table.shadow)

    # Both

    def _recorded(self, fields: Mapping[str, SQLColumn]) -> TableRecord:
        found, own = self.found, self._layout.own
        return TableRecord(
            name=found.record.name or self._table.name,
            names=self._layout.names,
            columns={n: [c.kind, c.digits, c.scale, fields[n].sql] for n, c in own.items()},
            latest=found.timeline.latest if found.timeline else None,
        )

    def note_columns(self) -> None:
        """Before the user's statements run, which may make columns theirs by altering them."""
        self._record = self._recorded(self._database.fields(self._table.visible))

    def settle(self, recount: bool) -> None:
        """Write the ledger, a parent's first. `recount` says that `post_sql` has run."""
        ledgers, table, found, merge = self._ledgers, self._table, self.found, self._merged
        if found.parent is None:
            self._write_entries()
        else:
            self._record = replace(self._record, rows=sum(e.rows for e in found.after.values()))
        if merge or found.timeline:
            if merge and not recount and found.parent is None:
                rows = merge.size(table.visible)
            else:
                rows = count_rows(self._database, table.visible)
            hidden = sorted(ledgers.absent(found.parent or table.id, table.visible))
            self._record = replace(self._record, hidden=hidden, rows=rows)
        self.save_record()

    def _write_entries(self) -> None:
        ledgers, id, merge = self._ledgers, self._table.id, self._merged
        if merge and merge.displaced:
            loads = [
                ledgers.extension(id, x, merge.displaced[x.entry.id]) if x.extends else x
                for x in self._change.loads
            ]
            self._change = replace(self._change, loads=loads)
        if not self.found.tracked:
            ledgers.purge(id)
        change = self._change
        ledgers.write(id, self._record.name, change.removed, change.updates, change.loads)

    def save_record(self) -> None:
        revision, timeline = self._save(self._record, self._change.after), self.found.timeline
        untidy = bool(timeline and timeline.narrows)
        rows = self._record.rows
        self.ledger = replace(self._change.after, revision=revision, rows=rows, untidy=untidy)

    def _save(self, record: TableRecord, ledger: Ledger) -> str:
        own = ledger if self.found.parent is None else Ledger(ledger.table, mode=ledger.mode)
        return self._ledgers.save(self._table.id, replace(record, relations=self.relations), own)

    def tidy(self) -> None:
        """What must wait for the commit, where definitions cannot be rolled back."""
        database, table, found, plan = self._database, self._table, self.found, self._plan
        if self._rows:
            self._rows.finish()
            if not self._transactional and plan.dropped:
                alter(database, table.visible, dropped=plan.dropped)
            if not self._transactional and found.key:
                self._align_shadow(plan.layout, self._fields, (), drop=True)
        if found.has_shadow and not found.key:
            database.drop(table.shadow)


def _like(layout: TableColumns, fields: Mapping[str, SQLColumn]) -> dict[str, str]:
    """The shadow's columns, whose types are the visible table's."""
    return {name: fields[name].sql for name in (*layout.names.values(), FILE_COLUMN)}
