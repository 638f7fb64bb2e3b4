"""Putting files' rows in a table, and taking out the ones that they replace."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from ketl.columns import FILE_COLUMN
from ketl.load.database.batches import Batches
from ketl.load.database.column_plan import ColumnPlan, TableColumns
from ketl.load.database.dialects.base import Database, Reference, SQLColumn, among
from ketl.load.database.merge import Merge
from ketl.load.database.staging import slots_of, unstage
from ketl.load.database.table import SQLTable, copy_rows, delete_rows, delete_where, ensure_indexes
from ketl.load.database.upsert import MAY_HAVE_MOVED, Upsert, matching_key, require_unreferred
from ketl.load.destination import FileLoad, TableChange


def batches_of(
    database: Database,
    target: str,
    loads: Sequence[FileLoad],
    layout: TableColumns,
    fields: Mapping[str, SQLColumn],
) -> Iterator[Batches]:
    """The rows to insert. Staged ones are copied to the target on the way, where they can be."""
    slots = slots_of(layout, fields)
    users = [name for name, slot in slots.items() if slot.column is None]
    filled = [(load.entry.id, rows) for load in loads for rows in load.rows if rows.count]
    # A user's column that a file lacks is left out, so that it takes its default.
    for lacking, group in groupby(
        filled, lambda pair: [n for n in users if n not in pair[1].columns]
    ):
        used = {name: slot for name, slot in slots.items() if name not in lacking}
        parts = [
            (id, part)
            for id, rows in group
            for part in (unstage(database, target, used, id, rows) if rows.staged else rows.parts)
            if part.length
        ]
        if parts:
            yield Batches(database.fit, used, parts)


def extend_entries(
    database: Database,
    merge: Merge,
    loads: Sequence[FileLoad],
    layout: TableColumns,
    fields: Mapping[str, SQLColumn],
) -> None:
    """Add the rows of those loads that extend their entries."""
    for load in loads:
        if load.extends:
            with merge.extending(load.entry.id) as target:
                for batches in batches_of(database, target, [load], layout, fields):
                    database.insert(target, batches)


@dataclass
class RowChange:
    """The rows of one table, once its columns are right: `prepare`, `write`, `delete`, `finish`.

    Tables that foreign keys tie together `write` parents first, and `delete` children first.
    """

    table: SQLTable
    change: TableChange
    plan: ColumnPlan
    fields: Mapping[str, SQLColumn]
    merge: Merge | None
    # What the table was before: there at all, loaded by ketl, and merged.
    existed: bool
    tracked: bool
    was_merged: bool

    def prepare(self) -> None:
        """Create temporary tables, which commits in some databases."""
        change, table = self.change, self.table
        self._database = database = table.database
        self._before = {entry.id for entry in change.ledger.entries}
        self._after = {entry.id: entry for entry in change.after.entries}
        self._incoming = {load.entry.id for load in change.loads}
        self._gone = change.cleared if self.tracked else frozenset[int]()
        self._exclusive = change.destination.mode.exclusive
        self._references: Sequence[Reference] = ()
        if self.existed and self._displaces_rows:
            self._references = database.references(table.visible)
        self._upsert = self._make_upsert() if self._references else None
        if self.merge:
            self.merge.prepare(referred=bool(self._upsert))

    @property
    def _displaces_rows(self) -> bool:
        # With no entries, rows may have outlived their ledger.
        change = self.change
        replaces = change.removed or self._gone & self._before or not self._before
        return bool(replaces or self._exclusive or self.merge or self.was_merged)

    def _make_upsert(self) -> Upsert | None:
        table, references = self.table, self._references
        fields = {n: self.fields[n] for n in (*self.plan.layout.names.values(), FILE_COLUMN)}
        key = matching_key(self._database, table.visible, references, fields)
        # A merge updates in place by its own key, which serves unless another is referred to.
        referred = any(set(key) == set(reference.key) for reference in references)
        if not key or (self.merge and not referred):
            return None
        return Upsert(self._database, table.id, table.visible, fields, key, references)

    def write(self) -> None:
        """Insert and update. Rows that nothing can refer to are deleted here as well."""
        if self.merge:
            with self._database.looking_up_keys():
                self._write_merged(self.merge)
        elif self._upsert:
            self._write_referred(self._upsert)
        else:
            self._write_plain()

    def delete(self) -> None:
        """Delete the keys that foreign keys may refer to, and that no file has any longer."""
        if self._upsert:
            self._upsert.delete(postponed=self.change.incomplete)

    def finish(self) -> None:
        if self.merge:
            self.merge.finish()
        if self._upsert:
            self._upsert.finish()

    @property
    def _outgoing(self) -> str:
        """A condition for the rows of the entries that go, and any others that the mode drops."""
        database = self._database
        file = f"{database.named(self.table.visible)}.{database.file}"
        if self._exclusive:
            staying = () if self.was_merged else self._before - self._gone
            return f"({file} IS NULL OR NOT {among(file, staying)})"
        return among(file, self._outgoing_ids)

    @property
    def _outgoing_ids(self) -> frozenset[int]:
        # A table that leaves "merge" mode is filled anew from its shadow.
        return self._gone | self._before if self.was_merged and not self.merge else self._gone

    def _copy_staying(self, source: str, target: str) -> None:
        kept = [name for name in self.plan.layout.names.values() if name not in self.plan.emptied]
        staying = among(self._database.file, self._before - self._gone)
        copy_rows(self._database, source, target, kept, staying)

    def _batches(self, target: str, ids: Container[int] | None = None) -> Iterator[Batches]:
        whole = (load for load in self.change.loads if not load.extends)
        loads = [load for load in whole if ids is None or load.entry.id in ids]
        return batches_of(self._database, target, loads, self.plan.layout, self.fields)

    def _load(self, table: str, ids: Container[int] | None = None) -> None:
        for batches in self._batches(self._database.named(table), ids):
            self._database.fill(table, batches, scratch=False)

    def _write_plain(self) -> None:
        database, table = self._database, self.table
        if self._incoming or self.was_merged or self.change.incomplete:
            reason = (
                "No unique key that the files fill says which rows come back. Add a UNIQUE "
                'constraint on the columns that identify a row, or use mode="merge" with a `key`.'
            )
            require_unreferred(database, table.visible, self._references, self._outgoing, reason)
        if self._exclusive and self.existed:
            delete_where(database, table.visible, self._outgoing)
        else:
            delete_rows(database, table.visible, self._outgoing_ids)
        if self.was_merged:
            self._copy_staying(table.shadow, database.named(table.visible))
        self._load(table.visible)

    def _write_referred(self, upsert: Upsert) -> None:
        lacking: dict[tuple[str, ...], set[int]] = {}
        layout = self.plan.layout
        users = {name: column for name, column in layout.names.items() if column not in layout.own}
        for load in self.change.loads:
            given = {name for rows in load.rows for name in rows.columns}
            absent = tuple(column for name, column in users.items() if name not in given)
            lacking.setdefault(absent, set()).add(load.entry.id)
        if self.was_merged:
            self._copy_staying(self.table.shadow, upsert.source)
            lacking.setdefault((), set()).update(self._before - self._gone)
        for batches in self._batches(upsert.source):
            self._database.insert(upsert.source, batches)
        upsert.write(self._outgoing, lacking, overwrite=False)

    def _write_merged(self, merge: Merge) -> None:
        database, table = self._database, self.table
        if self.tracked and not self.was_merged:
            self._copy_staying(table.visible, database.named(table.shadow))
        compared = frozenset[int]()
        if merge.can_compare and not self._upsert:
            compared = self._gone & self._incoming & self._before
        if compared:
            with merge.comparing(compared, table.visible) as target:
                for batches in self._batches(target, compared):
                    database.fill_temporary(target, batches)
        merge.touch(self._gone - compared)
        delete_rows(database, table.shadow, self._gone - compared)
        self._load(table.shadow, self._incoming - compared)
        if not self.existed and database.transactional:
            ensure_indexes(database, table.shadow, merge.key)
        merge.touch((self._incoming & self.change.cleared) - compared)
        extend_entries(database, merge, self.change.loads, self.plan.layout, self.fields)
        merge.check(self._after, self._incoming)
        merge.note_size(table.visible)
        if not self.existed:
            merge.fill(table.visible)
        elif self._upsert:
            merge.upsert(table.visible, self._gone, self._upsert)
        else:
            if self.change.incomplete:
                leaving = f"{self._outgoing} AND {merge.orphaned(table.visible)}"
                require_unreferred(
                    database, table.visible, self._references, leaving, MAY_HAVE_MOVED
                )
            merge.refresh(table.visible, self._gone, self._references)
