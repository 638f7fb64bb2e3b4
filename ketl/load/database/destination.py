"""A database during one run."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ketl.columns import FILE_COLUMN
from ketl.errors import DefinitionError, LoadError
from ketl.files import CachedFile
from ketl.ledger import Entry, Ledger
from ketl.load.database.address import Address
from ketl.load.database.children import child_mode, paths_in, with_children
from ketl.load.database.dialects import open_database
from ketl.load.database.dialects.base import number
from ketl.load.database.dialects.server import Server
from ketl.load.database.dialects.shared import Shared
from ketl.load.database.faults import DryRunDone
from ketl.load.database.keys import Keys, TableKeys
from ketl.load.database.ledger_store import LedgerStore, TableRecord, statements_id
from ketl.load.database.prefill import Prefills
from ketl.load.database.relations import Relation, relation_of
from ketl.load.database.table import SQLTable, count_rows, digest_rows
from ketl.load.database.timeline import has_wrong_windows, lost_history
from ketl.load.destination import (
    Capabilities,
    Change,
    Destination,
    Stager,
    TableChange,
)
from ketl.load.templates import child_name, table_name
from ketl.modes import History, Merge, Mode
from ketl.rows import Reject, Rows
from ketl.settings import suggest

if TYPE_CHECKING:
    from ketl.load.database.commit import Member

_KEEP_HISTORY = ("sqlite", "postgresql", "mysql", "duckdb")


class Extras(NamedTuple):
    """A loader's settings for what goes with its tables. The first two may be mappings by table."""

    primary_key: Any = None
    indexes: Any = None
    post_sql: tuple[str, ...] = ()


_NONE = Extras()


class DatabaseDestination(Destination):
    def __init__(
        self, address: Address, table: str, mode: Mode, frozen: bool, extras: Extras = _NONE
    ) -> None:
        self.place, self.slot, self.mode = address.place, table, mode
        self.capabilities = Capabilities(
            spans_tables=True,
            dry_runs=True,
            children=not isinstance(mode, History),
            renews_columns=True,
            extends=isinstance(mode, Merge),
            frozen=frozen,
            holds_nul=address.family != "postgresql",
        )
        if isinstance(mode, History) and address.family not in _KEEP_HISTORY:
            raise DefinitionError(
                f'mode="history" needs SQLite, PostgreSQL, MySQL, MariaDB or DuckDB, and '
                f'{address.place} is none of these. Use mode="append" to keep every snapshot whole.'
            )
        self._address, self._extras = address, extras
        self._references: dict[str, list[tuple[str, str]]] = {}
        self._wrote = False
        self._stage_lock: int | None = None

    @property
    def scope(self) -> str:
        return replace(self._address, schema=None).place

    @property
    def paths(self) -> list[str]:
        file = self._address.file
        return [f"{file}{end}" for end in ("", "-wal", "-journal", ".wal")] if file else []

    def table_for(self, file: CachedFile) -> str:
        return table_name(self.slot, file)

    def fold(self, table: str) -> str:
        if self._address.family in ("sqlite", "duckdb"):
            return re.sub("[A-Z]+", lambda match: match[0].lower(), table)
        return table

    def terms(self, table: str) -> object:
        return self._keys(table), self._extras.post_sql

    def warnings(self, tables: Collection[str]) -> list[str]:
        known = {*map(self.fold, tables)}
        settings = {"primary_key": self._extras.primary_key, "indexes": self._extras.indexes}
        return [
            f"`{setting}` has an entry for {name!r}, and the pipeline has no such table. "
            + suggest(name, tables)
            for setting, mapping in settings.items()
            if isinstance(mapping, Mapping)
            for name in mapping
            if self.fold(name) not in known
        ]

    def _keys(self, table: str, child: bool = False) -> Keys:
        """Only a mapping gives indexes to a child table."""

        def own(setting: Any) -> Any:
            if not isinstance(setting, Mapping):
                return None if child else setting
            return {self.fold(name): each for name, each in setting.items()}.get(self.fold(table))

        return Keys.of(None if child else own(self._extras.primary_key), own(self._extras.indexes))

    def open(self, folder: Path) -> None:
        self._database = database = open_database(self._address, folder / "scratch")
        self._ledgers = LedgerStore(database)
        # An engine may connect in ways that its URL does not tell a worker.
        reachable = isinstance(database, Server) and not self._address.engine
        # A history's rows are not those of its files.
        self._prefills = None
        if isinstance(database, Shared) and not isinstance(self.mode, History):
            self._prefills = Prefills(database, self._prepare)
        self.capabilities = replace(
            self.capabilities, stages_from_workers=reachable, stages_early=bool(self._prefills)
        )

    def _table(self, name: str) -> SQLTable:
        return SQLTable(self._database, name, number(self.fold(name)))

    def _child(self, table: str, path: str) -> tuple[SQLTable, Keys]:
        name = child_name(table, path)
        return self._table(name), self._keys(name, child=True)

    @property
    def _exists(self) -> bool:
        # Connecting would create the file.
        return self._address.file is None or self._address.file.exists()

    def _has_ledgers(self) -> bool:
        return self._exists and self._ledgers.exist()

    def revisions(self) -> Mapping[str, str]:
        with self._database.translating():
            return dict(self._ledgers.heads()) if self._has_ledgers() else {}

    def tables(self, pipeline: str) -> list[str]:
        with self._database.translating():
            return sorted(self._ledgers.owned(pipeline, self.slot)) if self._has_ledgers() else []

    def read(self, table: str) -> Ledger:
        with self._database.translating():
            if not self._has_ledgers():
                return Ledger(table)
            held = self._table(table)
            # The revision is read first, so a commit in between can only make it stale.
            record = self._ledgers.record(held.id)
            fields = self._database.fields(held.visible) if record.revision else {}
            if FILE_COLUMN not in fields:
                return Ledger(table, record.revision)
            ledger = self._ledgers.ledger(held.id, table, record)
            entries, lost = ledger.entries, frozenset(self._lost(held, record, ledger.entries))
            # Only a reload brings back a column that was dropped by hand.
            damaged = not fields.keys() >= set(record.names.values())
            if isinstance(record.mode, History):
                # So too for some of a history's rows, which stand for later snapshots as well.
                absent, lost = lost, lost_history(held, ledger, self.mode)
                if not absent <= lost:
                    damaged = True
                    ledger = replace(ledger, damaged=frozenset(entry.id for entry in entries))
                layout, frozen = record.layout(fields), self.capabilities.frozen
                untidy = not frozen and has_wrong_windows(held, record.mode, entries, layout)
                ledger = replace(ledger, untidy=untidy)
            if damaged:
                entries = [entry._replace(code="") for entry in entries]
            rows = record.rows
            if record.mode.key and (rows is None or lost or damaged):
                rows = count_rows(self._database, held.visible)
            foreign = self.mode.exclusive and self._has_foreign_rows(held)
            ledger = replace(ledger, entries=entries, lost=lost, foreign=foreign, rows=rows)
            return self._with_relations(ledger, held, record) if entries else ledger

    def _with_relations(self, ledger: Ledger, table: SQLTable, record: TableRecord) -> Ledger:
        """Add what its child tables hold, and whether keys or `post_sql` are due."""
        paths = {*record.relations.children, *paths_in(ledger.entries)}
        children = {path: self._child(table.name, path) for path in paths}
        keyed = [(table, self._keys(table.name), record)]
        keyed += [
            (child, keys, self._ledgers.record(child.id)) for child, keys in children.values()
        ]
        untidy = ledger.untidy or any(self._keys_differ(*each) for each in keyed)
        owed = statements_id(self._extras.post_sql) not in ("", record.relations.post_sql)
        ledger = replace(ledger, untidy=untidy or owed)
        if not children:
            return ledger
        if self.mode.key and not record.mode.key:
            # A file's equal rows have ids of their own, which "merge" would take for a difference.
            ledger = replace(ledger, entries=[e._replace(code="") for e in ledger.entries])
        tables = {path: child for path, (child, _) in children.items()}
        return with_children(ledger, table, tables, self._ledgers)

    def _keys_differ(self, table: SQLTable, keys: Keys, record: TableRecord) -> bool:
        if not (keys or record.relations.keyed):
            return False
        if not (fields := self._database.fields(table.visible)):
            return False
        names = {name: name for name in fields} | dict(record.names)
        wanted = TableKeys(self._database, keys, names, record.mode.key)
        wanted.inspect(table.visible)
        # The commit is what tells of a name that is no column.
        unknown = bool(record.names) and not names.keys() >= keys.columns
        return unknown or wanted.differ(table.visible)

    def references(self, table: str) -> list[tuple[str, str]]:
        if table not in self._references and self._exists:
            with self._database.translating():
                found = self._database.references(self._table(table).visible)
            self._references[table] = [
                (replace(self._address, schema=x.schema).place if x.schema else self.place, x.table)
                for x in found
            ]
        return self._references.get(table, [])

    def _lost(self, table: SQLTable, record: TableRecord, entries: Sequence[Entry]) -> set[int]:
        absent = self._ledgers.absent(table.id, table.visible)
        if not record.mode.key:
            return absent
        if isinstance(record.mode, History):
            return absent - set(record.hidden)
        filled = {entry.id for entry in entries if entry.rows}
        # Where every key is deleted, the table is empty as it should be.
        emptied = absent >= filled and not filled <= set(record.hidden)
        if emptied or not self._database.fields(table.shadow):
            return filled
        return absent - set(record.hidden) | self._ledgers.absent(table.id, table.shadow)

    def _has_foreign_rows(self, table: SQLTable) -> bool:
        target, file = self._database.named(table.visible), self._database.file
        return bool(self._database.first(f"SELECT 1 FROM {target} WHERE {file} IS NULL"))

    def count(self, table: str) -> int | None:
        database = self._database
        with database.translating():
            visible = self._table(table).visible
            if not self._has_ledgers() or not database.fields(visible):
                return None
            return count_rows(database, visible)

    def catalog(self) -> Mapping[str, str]:
        sql = self._database.catalog_sql
        with self._database.translating():
            found = self._database.run(sql) if sql and self._exists else []
        return {name: query or "" for name, query in found if not name.startswith("_ketl_")}

    def fingerprint(self, table: str) -> str | None:
        """A server's table may be too large to read, so there only ketl's own commits tell."""
        schema, _, name = table.rpartition(".")
        if not self._exists:
            return None
        with self._database.translating():
            if self._address.file:
                own = schema.lower() in ("", "main")
                return digest_rows(
                    self._database if own else self._database.in_schema(schema), name
                )
            ids = (self._table(each).id for each in (name, name.lower()) if self._has_ledgers())
            return next(filter(None, (self._ledgers.record(id).revision for id in ids)), None)

    def relations(self, ledger: Ledger) -> dict[str, Relation]:
        """The table and its children, by name."""
        parent = self._table(ledger.table)
        with self._database.translating():
            names = [ledger.table, *ledger.children]
            return {name: relation_of(self._table(name), parent) for name in names}

    def rejects(self, table: str, limit: int) -> list[tuple[int, Reject]]:
        with self._database.translating():
            return (
                self._ledgers.rejects(self._table(table).id, limit) if self._has_ledgers() else []
            )

    def _prepare(self) -> None:
        if not self._wrote:
            if file := self._database.address.file:
                file.parent.mkdir(parents=True, exist_ok=True)
            self._ledgers.create()
            self._wrote = True
            self._sweep(self._stage_lock)

    def _sweep(self, spare: int | None) -> None:
        # Another user's scratch table may not be ours to drop.
        with suppress(Exception):
            self._database.sweep(spare)

    def stage(self, table: str, entry_id: int, rows: Rows) -> Rows:
        if self._prefills:
            self._prefills.add(self._table(table).visible, entry_id, rows)
        return rows

    def commit(self, change: Change) -> list[Ledger]:
        ledgers = self._commit(change)
        for position, (one, ledger) in enumerate(zip(change.tables, ledgers, strict=False)):
            # Its columns can change only now that its rows have, and DuckDB allows that no sooner.
            if ledger.untidy:
                chore = TableChange(destination=one.destination, ledger=ledger, schemas=one.schemas)
                (ledgers[position],) = self._commit(Change([chore]))
        return ledgers

    def _commit(self, change: Change) -> list[Ledger]:
        from ketl.load.database.commit import commit, parents_first

        order = parents_first(change.tables)
        try:
            members = []
            for one in (change.tables[place] for place in order):
                assert isinstance(one.destination, DatabaseDestination)
                members.append(one.destination.member(one))
            ledgers = dict(zip(order, commit(self._database, members, change.dry_run), strict=True))
            return [ledgers[place] for place in sorted(ledgers)]
        except DryRunDone:
            return []
        except LoadError:
            # The connection may be dead, and the next table deserves a new one.
            self.disconnect()
            raise

    def member(self, change: TableChange) -> Member:
        """Get one of its tables ready for a commit, which may be another destination's."""
        from ketl.load.database.commit import Member

        table = self._table(change.ledger.table)
        with self._database.translating(f"Table {table.name} was not written. "):
            self._database.scratch.mkdir(parents=True, exist_ok=True)
            self._prepare()
            if self._prefills:
                table.prefilled = self._prefills.finish(table.visible, change.loads)
        frozen, keys = self.capabilities.frozen, self._keys(table.name)
        children = DatabaseDestination(self._address, self.slot, child_mode(self.mode), frozen)
        child = partial(self._child, table.name)
        return Member(table, change, keys, self._extras.post_sql, child, children)

    def for_workers(self, table: str) -> Stager | None:
        from ketl.load.database import staging

        database = self._database
        assert isinstance(database, Server)
        with database.translating():
            if not database.shares_work:
                return None
            self._prepare()
            self._stage_lock = self._stage_lock or database.new_lock()
        return staging.Stager(database.address, self._stage_lock)

    def disconnect(self) -> None:
        if isinstance(self._database, Server) and self._stage_lock is None:
            self._database.close()

    def close(self) -> None:
        try:
            if self._prefills:
                self._prefills.close()
            if self._wrote:
                self._sweep(None)
        finally:
            self._database.close()
