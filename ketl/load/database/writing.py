"""One transaction: a table's schema, some files' rows, and their ledger."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from ketl.columns import FILE_COLUMN, Column, Columns
from ketl.errors import LoadError
from ketl.load.database.batches import Batches, Slot
from ketl.load.database.books import Books, Record
from ketl.load.database.dialects.base import Field, among
from ketl.load.database.dialects.server import Server, scratch_name
from ketl.load.database.faults import Refused, Rehearsed
from ketl.load.database.layout import Layout, Planner, Rule, Seen, Shape
from ketl.load.database.merge import Merge
from ketl.load.database.staging import unstage
from ketl.load.database.table import Table, alter, copy_rows, delete_rows, ensure_indexes
from ketl.load.destination import Stale
from ketl.load.ledger import Delivery, Entry
from ketl.settings import suggest


@dataclass(frozen=True, kw_only=True)
class Work:
    # The table as the last commit left it.
    revision: str
    before: Mapping[int, Entry]
    # Entries that stay or not, but whose rows were deleted by hand.
    lost: Collection[int]
    deliveries: Sequence[Delivery]
    removed: Collection[int]
    amended: Sequence[Entry]
    # The ids of all the run's deliveries, which may be spread over several transactions.
    expected: Collection[int]
    seen: Seen
    common: Columns
    readings: Mapping[str, Any] | None
    rule: Rule
    renew: bool
    frozen: bool
    rehearse: bool

    @property
    def after(self) -> dict[int, Entry]:
        kept = {**self.before, **{entry.id: entry for entry in self.amended}}
        kept = {id: entry for id, entry in kept.items() if id not in self.removed}
        return kept | {delivery.entry.id: delivery.entry for delivery in self.deliveries}


class Writing:
    """Definitions always change before rows do, since some databases commit on each of them."""

    def __init__(self, table: Table, books: Books, work: Work) -> None:
        self._table, self._books, self._work = table, books, work
        self._database = table.database
        self._incoming = {delivery.entry.id for delivery in work.deliveries}
        # An id may be reused, and rows may have outlived an entry that was deleted by hand.
        self._gone = {*work.removed, *work.lost, *self._incoming}
        self._revision = work.revision

    def commit(self) -> str:
        """Give the new revision, or raise Refused having changed nothing."""
        database = self._database
        self._transactional = database.transactional
        with database.writing(self._table.id):
            self._inspect()
            shape = self._plan()
            if shape.rebuild or (not self._fields and isinstance(database, Server)):
                self._rebuild(shape)
            else:
                self._in_place(shape)
        return self._revision

    def _claim(self) -> Record:
        record = self._books.claim(self._table.id, self._table.name)
        if record.revision != self._revision:
            raise Stale(f"Another run has written table {self._table.name}.")
        return record

    def _inspect(self) -> None:
        database, table, work = self._database, self._table, self._work
        self._record = self._claim()
        self._fields = database.fields(table.visible)
        self._tracked = FILE_COLUMN in self._fields
        if bool(work.before) != (self._tracked and self._books.has_entries(table.id)):
            raise Stale(f"Table {table.name} was created or dropped during this run.")
        if not self._tracked:
            self._record = Record(self._record.name)
        self._has_shadow = bool(database.fields(table.shadow))
        self._merged = bool(self._record.rule.key) and self._has_shadow
        # Where every row of the entries lies.
        self._store = table.shadow if self._merged else table.visible
        if self._fields:
            database.check_table(table.visible)
        if self._tracked and not self._record.revision and work.rule.mode != "replace":
            self._check_orphans()

    def _check_orphans(self) -> None:
        database, table = self._database, self._table
        where = f"{database.file} IS NOT NULL AND NOT {among(database.file, self._work.expected)}"
        if database.first(f"SELECT 1 FROM {database.named(table.visible)} WHERE {where}"):
            raise LoadError(
                f"Table {table.name} has rows that ketl loaded, but no ledger says from which "
                f"files, so a run could double them. Delete the rows that have a {FILE_COLUMN}, "
                "or set it to null to keep them as your own."
            )

    @property
    def _staying(self) -> str:
        """A condition for the entries' rows that stay."""
        return among(self._database.file, self._work.before.keys() - self._gone)

    @property
    def _foreign(self) -> str:
        """A condition for the rows of no entry that stay."""
        file = self._database.file
        if self._work.rule.mode == "replace":
            return "1 = 0"
        return f"({file} IS NULL OR NOT {among(file, {*self._work.before, *self._gone})})"

    def _blank(self, names: Collection[str]) -> set[str]:
        database, blank = self._database, set(names)
        for table, where in ((self._store, self._staying), (self._table.visible, self._foreign)):
            if some := [name for name in database.fields(table) if name in blank] if blank else []:
                counts = ", ".join(f"COUNT({database.quote(name)})" for name in some)
                (row,) = database.run(f"SELECT {counts} FROM {database.named(table)} WHERE {where}")
                blank -= {name for name, count in zip(some, row, strict=True) if count}
        return blank

    def _plan(self) -> Shape:
        work = self._work
        self._held = self._record.layout(self._fields)
        self._held.own.pop(FILE_COLUMN, None)
        frozen = work.frozen and bool(self._fields)
        # With no record, ketl's columns can only be left over from a first run that died.
        renew = (work.renew or not self._record.revision) and bool(work.deliveries) and not frozen
        visible = self._table.visible
        planner = Planner(
            self._database, visible, self._fields, self._held, renew, frozen, self._blank
        )
        shape = planner.plan(work.seen, work.common)
        names, rule = shape.layout.names, work.rule
        unknown = [name for name in (*rule.key, *rule.order_by) if name not in names]
        if unknown and any(entry.rows for entry in work.after.values()):
            raise Refused(
                f"`key` or `order_by` names {unknown[0]!r}, and there is no such column. "
                + suggest(unknown[0], names)
            )
        self._key = [] if unknown else [names[name] for name in rule.key]
        return shape

    def _types(self, layout: Layout) -> dict[str, str]:
        columns = layout.own | {FILE_COLUMN: Column("integer")}
        return {name: self._database.declare(column) for name, column in columns.items()}

    def _merge(self, shadow: str, layout: Layout, everything: bool) -> Merge:
        merge = Merge(self._database, self._table.id, shadow, self._work.rule, layout, everything)
        merge.prepare()
        return merge

    # A new table

    def _rebuild(self, shape: Shape) -> None:
        database, table, work = self._database, self._table, self._work
        visible, shadow = (scratch_name(table.id, suffix) for suffix in ("table", "rows"))
        store, types = shadow if self._key else visible, self._types(shape.layout)
        count = sum(delivery.entry.rows for delivery in work.deliveries)
        database.create_scratch(store, types, count)
        if self._key:
            database.create_scratch(visible, types, 0)
        if self._fields:
            kept = [name for name in shape.layout.own if name not in shape.emptied]
            copy_rows(database, self._store, store, kept, self._staying)
            copy_rows(database, table.visible, visible, kept, self._foreign)
        self._load(store, shape.layout, database.fields(store), scratch=True)
        ensure_indexes(database, store, self._key)
        if self._key:
            merge = self._merge(shadow, shape.layout, everything=True)
            merge.check(work.after, self._incoming)
            if not database.first(f"SELECT 1 FROM {database.named(visible)}"):
                merge.fill(visible)
                ensure_indexes(database, visible, self._key)
            else:
                ensure_indexes(database, visible, self._key)
                merge.refresh(visible, ())
            merge.finish()
        if work.rehearse:
            raise Rehearsed
        if not self._transactional:
            self._foretell(shape.layout, database.fields(visible))
        database.swap({visible: table.visible} | ({shadow: table.shadow} if self._key else {}))
        self._settle(shape.layout, database.fields(table.visible))
        self._drop_unused_shadow()

    def _foretell(self, layout: Layout, fields: Mapping[str, Field]) -> None:
        """The swap cannot commit with the ledger, so first commit one that is safe either way."""
        table, work = self._table, self._work
        new = [d for d in work.deliveries if d.entry.id not in work.before]
        doubted = [replace(work.before[id], code="") for id in self._gone & work.before.keys()]
        if doubted:
            new = [replace(d, entry=replace(d.entry, code="")) for d in new]
        record = self._recorded(layout, fields)
        if self._tracked:
            shared = {k: name for k, name in layout.names.items() if name in self._fields}
            record = replace(record, rule=self._record.rule, names=shared)
        else:
            self._books.purge(table.id)
        self._books.write(table.id, record.name, (), doubted, new)
        self._revision = self._books.save(table.id, record)
        self._database.restart(commit=True)

    # The same table

    def _in_place(self, shape: Shape) -> None:
        database, table = self._database, self._table
        try:
            fields = self._define(shape)
            merge = self._key and self._merge(table.shadow, shape.layout, self._rekeyed)
            if not self._transactional:
                self._claim()
            self._change_rows(shape, fields, merge or None)
            if self._work.rehearse:
                raise Rehearsed
        except (Refused, Rehearsed):
            self._undo(shape)
            raise
        except Exception as error:
            if database.verdict(error) == "refused":
                self._undo(shape)
            raise
        self._settle(shape.layout, fields)
        if merge:
            merge.finish()
        if not self._transactional and shape.dropped:
            alter(database, table.visible, dropped=shape.dropped)
        if not self._transactional and self._key:
            self._align_shadow(shape.layout, fields, (), drop=True)
        self._drop_unused_shadow()

    @property
    def _rekeyed(self) -> bool:
        return not self._merged or self._record.rule != self._work.rule

    @property
    def _index_late(self) -> bool:
        """Indexing a new table is quicker once it is full."""
        return not self._fields and self._transactional

    def _define(self, shape: Shape) -> dict[str, Field]:
        database, table = self._database, self._table
        if not self._fields:
            database.create(table.visible, self._types(shape.layout))
        else:
            alter(
                database,
                table.visible,
                added=shape.added | ({} if self._tracked else self._types(Layout())),
                retyped=shape.retyped,
                emptied=shape.emptied,
                dropped=shape.dropped if self._transactional else (),
            )
        fields = database.fields(table.visible)
        if self._key and not self._merged:
            database.drop(table.shadow)
            database.create(table.shadow, _like(shape.layout, fields))
        elif self._key:
            self._align_shadow(shape.layout, fields, shape.emptied, drop=self._transactional)
        if not self._index_late:
            self._index()
        return fields

    def _index(self) -> None:
        for name in [self._table.visible, *([self._table.shadow] if self._key else [])]:
            ensure_indexes(self._database, name, self._key)

    def _align_shadow(
        self, layout: Layout, fields: Mapping[str, Field], emptied: Collection[str], drop: bool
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

    def _undo(self, shape: Shape) -> None:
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
                types = {name: database.declare(self._held.own[name]) for name in shape.retyped}
                alter(database, table.visible, retyped=types, dropped=added)
            if self._merged:
                self._align_shadow(self._held, self._fields, (), drop=True)
                key = [self._held.names[name] for name in self._record.rule.key]
                ensure_indexes(database, table.shadow, key)
            else:
                database.drop(table.shadow)

    def _change_rows(self, shape: Shape, fields: Mapping[str, Field], merge: Merge | None) -> None:
        database, table, work, layout = self._database, self._table, self._work, shape.layout
        store, gone = table.shadow if merge else table.visible, self._gone if self._tracked else ()
        if self._merged and not merge:
            delete_rows(database, table.visible, work.before)
        if self._tracked and self._merged != bool(merge):
            source = table.shadow if self._merged else table.visible
            kept = [name for name in layout.names.values() if name not in shape.emptied]
            copy_rows(database, source, store, kept, self._staying)
        if merge:
            merge.touch(gone)
        delete_rows(database, store, gone)
        if work.rule.mode == "replace" and self._fields:
            target = database.named(table.visible)
            database.run(f"DELETE FROM {target} WHERE {database.file} IS NULL")
            present = {
                id for (id,) in database.run(f"SELECT DISTINCT {database.file} FROM {target}")
            }
            delete_rows(database, table.visible, present - work.after.keys())
        self._load(store, layout, fields, scratch=False)
        if self._index_late:
            ensure_indexes(database, store, self._key)
        if merge:
            merge.touch(self._incoming)
            merge.check(work.after, self._incoming)
            if self._fields:
                merge.refresh(table.visible, gone)
            else:
                merge.fill(table.visible)
            if self._index_late:
                ensure_indexes(database, table.visible, self._key)

    # Both

    def _load(self, table: str, layout: Layout, fields: Mapping[str, Field], scratch: bool) -> None:
        slots = {n: Slot(c, fields[c].sql, layout.own.get(c)) for n, c in layout.names.items()}
        users = [name for name, slot in slots.items() if slot.column is None]
        filled = [
            (d.entry.id, rows) for d in self._work.deliveries for rows in d.rows if rows.count
        ]
        # A user's column that a file lacks is left out, so that it takes its default.
        for lacking, group in groupby(
            filled, lambda pair: [n for n in users if n not in pair[1].columns]
        ):
            used = {name: slot for name, slot in slots.items() if name not in lacking}
            parts = [
                (id, part)
                for id, rows in group
                for part in (
                    unstage(self._database, table, used, id, rows) if rows.staged else rows.parts
                )
                if part.length
            ]
            if parts:
                self._database.fill(table, Batches(self._database.fit, used, parts), scratch)

    def _recorded(self, layout: Layout, fields: Mapping[str, Field]) -> Record:
        work, record = self._work, self._record
        return Record(
            name=record.name or self._table.name,
            rule=work.rule,
            readings=record.readings if work.readings is None else work.readings,
            names=layout.names,
            columns={n: [c.kind, c.digits, c.scale, fields[n].sql] for n, c in layout.own.items()},
        )

    def _settle(self, layout: Layout, fields: Mapping[str, Field]) -> None:
        books, table, work = self._books, self._table, self._work
        record = self._recorded(layout, fields)
        if not self._tracked:
            books.purge(table.id)
        books.write(table.id, record.name, work.removed, work.amended, work.deliveries)
        if self._key:
            record = replace(record, hidden=sorted(books.absent(table.id, table.visible)))
        self._revision = books.save(table.id, record)
        if not self._transactional:
            self._database.restart(commit=True)

    def _drop_unused_shadow(self) -> None:
        if self._has_shadow and not self._key:
            self._database.drop(self._table.shadow)


def _like(layout: Layout, fields: Mapping[str, Field]) -> dict[str, str]:
    """The shadow's columns, whose types are the visible table's."""
    return {name: fields[name].sql for name in (*layout.names.values(), FILE_COLUMN)}
