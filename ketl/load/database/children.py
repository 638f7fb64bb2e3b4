"""Child tables. Each is written as a table whose entries are its parent's."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ketl.columns import FILE_COLUMN, LINK_COLUMNS, PARENT_COLUMN, ROW_COLUMN, unify
from ketl.ledger import Entry, Ledger
from ketl.load.database.dialects.base import Database, among
from ketl.load.database.ledger_store import LedgerStore, TableRecord
from ketl.load.database.table import SQLTable, delete_where
from ketl.load.destination import Destination, FileLoad, TableChange
from ketl.modes import Merge, Mode
from ketl.rows import Rows


def paths_in(entries: Iterable[Entry]) -> list[str]:
    """The children that a first run would make. Each comes after the table above it."""
    return sorted({path for entry in entries for path in entry.children})


def child_mode(parent: Mode) -> Mode:
    """Under a merge, a shadow table keeps the children of the rows that lose."""
    return Merge((ROW_COLUMN,)) if isinstance(parent, Merge) else parent


def child_change(
    parent: TableChange, path: str, table: SQLTable, record: TableRecord, destination: Destination
) -> TableChange:
    def own(entry: Entry) -> Entry:
        return entry._replace(rows=entry.children.get(path, 0))

    def load_of(load: FileLoad) -> FileLoad:
        made = [rows.children[path] for rows in load.rows if path in rows.children]
        return replace(load, entry=own(load.entry), rows=made)

    loads = [*map(load_of, parent.loads)]
    if loads and not any(load.rows for load in loads):
        loads[0] = replace(loads[0], rows=[Rows(LINK_COLUMNS, 0)])
    entries = [*map(own, parent.ledger.entries)]
    # With no entries, the parent may have been dropped by hand without its children.
    lost = parent.ledger.lost if entries or not record.revision else _files_in(table)
    return replace(
        parent,
        destination=destination,
        ledger=Ledger(table.name, record.revision, entries, lost=lost),
        loads=loads,
        updates=[*map(own, parent.updates)],
        schemas={},
        columns=unify(rows.columns for load in loads for rows in load.rows),
    )


def _files_in(table: SQLTable) -> frozenset[int]:
    database = table.database
    return frozenset(
        id
        for name in (table.visible, table.shadow)
        if FILE_COLUMN in database.fields(name)
        for (id,) in database.run(f"SELECT DISTINCT {database.file} FROM {database.named(name)}")
        if id is not None
    )


class Stores(NamedTuple):
    """Where a merged table's rows are being written."""

    visible: str
    shadow: str
    # As `Merge.affected`. None if any row may have won or lost.
    affected: str | None = None


def follow(database: Database, parent: Stores, child: Stores, extended: Collection[int]) -> Stores:
    """Show exactly the children of the rows that the table above shows.

    The result is the child as its own children must follow it.
    """
    visible, shadow = database.named(child.visible), database.named(child.shadow)
    row, link, above = map(database.quote, (ROW_COLUMN, PARENT_COLUMN, "_ketl_above"))
    affected = child.affected and parent.affected

    def has(table: str, id: str) -> str:
        return f"EXISTS (SELECT 1 FROM {database.named(table)} {above} WHERE {above}.{row} = {id})"

    def delete_orphans(table: str, parents: str, where: str) -> None:
        target = database.named(table)
        where = f"{where} AND NOT {has(parents, f'{target}.{link}')}"
        if affected:
            database.delete_keys(table, affected, [PARENT_COLUMN], where)
        else:
            database.run(f"DELETE FROM {target} WHERE {where}")

    candidates = f"{shadow} s WHERE 1 = 1"
    if affected:
        database.analyze(affected)
        ids = f"(SELECT DISTINCT {link} FROM {affected}) k"
        candidates = f"{ids} CROSS JOIN {shadow} s WHERE s.{link} = k.{link}"
        database.run(f"INSERT INTO {child.affected} ({link}) SELECT s.{row} FROM {candidates}")
    # "+ 0" keeps the database from walking through all of an entry's rows.
    if extended:
        own = among(f"{shadow}.{database.file} + 0", extended)
        delete_orphans(child.shadow, parent.shadow, own)
    delete_orphans(child.visible, parent.visible, f"{visible}.{database.file} + 0 IS NOT NULL")
    shown = database.fields(child.visible)
    names = [name for name in database.fields(child.shadow) if name in shown]
    wanted = has(parent.visible, f"s.{link}")
    # PostgreSQL would scan an empty table once for each row, while it fills.
    if database.first(f"SELECT 1 FROM {visible}"):
        wanted += f" AND NOT {has(child.visible, f's.{row}')}"
    rows = f"SELECT {database.listed(names, 's.')} FROM {candidates} AND {wanted}"
    database.run(f"{database.insert_into} {visible} ({database.listed(names)}) {rows}")
    return child if affected else child._replace(affected=None)


class Departing:
    """A child table that no file has any longer. It stays, empty, if the user has built on it."""

    def __init__(self, table: SQLTable, ledgers: LedgerStore) -> None:
        self._table, self._ledgers, database = table, ledgers, table.database
        fields = database.fields(table.visible)
        own = ledgers.record(table.id).layout(fields).own
        self._exists = FILE_COLUMN in fields
        self.drops = (
            self._exists
            and fields.keys() <= {*own, FILE_COLUMN}
            and not database.uses(table.visible, own).attached
        )

    def empty(self) -> None:
        database = self._table.database
        if self._exists and not (self.drops and database.transactional):
            delete_where(database, self._table.visible, f"{database.file} IS NOT NULL")

    def drop(self) -> None:
        self._table.database.drop(self._table.shadow)
        if self.drops:
            self._table.database.drop(self._table.visible)
            self._ledgers.forget(self._table.id)


def with_children(
    ledger: Ledger, parent: SQLTable, tables: Mapping[str, SQLTable], ledgers: LedgerStore
) -> Ledger:
    """Add what the child tables that it lists hold now, by path."""
    wanted, counts, childless = paths_in(ledger.entries), {}, set[int]()
    for path in wanted:
        record = ledgers.record(tables[path].id)
        childless.update(_lost(ledger, parent, path, tables[path], record, ledgers))
        counts[tables[path].name] = record.rows or 0
    # Being outdated, unlike being lost, never costs a file that has vanished its other rows.
    entries = [e._replace(outdated=True) if e.id in childless else e for e in ledger.entries]
    left = (table for path, table in tables.items() if path not in wanted)
    untidy = ledger.untidy or any(table.database.fields(table.visible) for table in left)
    damaged = ledger.damaged | childless
    return replace(ledger, entries=entries, damaged=damaged, children=counts, untidy=untidy)


def _lost(
    ledger: Ledger,
    parent: SQLTable,
    path: str,
    child: SQLTable,
    record: TableRecord,
    ledgers: LedgerStore,
) -> Iterator[int]:
    database = child.database
    fields = database.fields(child.visible).keys()
    whole = record.revision and fields >= {FILE_COLUMN, *record.names.values()}
    if not whole or (record.mode.key and not database.fields(child.shadow)):
        return (entry.id for entry in ledger.entries if path in entry.children)
    absent = ledgers.absent(parent.id, child.visible) - {*record.hidden}
    return (entry.id for entry in ledger.entries if entry.children.get(path) and entry.id in absent)
