"""A database during one run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ketl.columns import FILE_COLUMN
from ketl.errors import DefinitionError, LoadError
from ketl.files import CachedFile
from ketl.ledger import Entry, Ledger
from ketl.load.database.address import Address
from ketl.load.database.dialects import open_database
from ketl.load.database.dialects.base import SQLColumn, number
from ketl.load.database.dialects.server import Server
from ketl.load.database.dialects.shared import Shared
from ketl.load.database.faults import DryRunDone
from ketl.load.database.ledger_store import LedgerStore, TableRecord
from ketl.load.database.prefill import Prefills
from ketl.load.database.table import SQLTable, count_rows
from ketl.load.database.timeline import window_type
from ketl.load.destination import Capabilities, Change, Destination, Stager, TableChange
from ketl.load.templates import table_name
from ketl.modes import History, Merge, Mode
from ketl.rows import Reject, Rows

_KEEP_HISTORY = ("sqlite", "postgresql", "mysql", "duckdb")


class DatabaseDestination(Destination):
    def __init__(self, address: Address, table: str, mode: Mode, frozen: bool) -> None:
        self.place, self.slot, self.mode = address.place, table, mode
        self.capabilities = Capabilities(
            dry_runs=True,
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
        self._address = address
        self._wrote = False
        self._stage_lock: int | None = None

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

    def _has_ledgers(self) -> bool:
        # Connecting would create the file.
        address = self._database.address
        return (address.file is None or address.file.exists()) and self._ledgers.exist()

    def revisions(self) -> Mapping[str, str]:
        with self._database.translating():
            return dict(self._ledgers.heads().values()) if self._has_ledgers() else {}

    def tables(self, pipeline: str) -> list[str]:
        with self._database.translating():
            if not self._has_ledgers():
                return []
            heads = self._ledgers.heads()
            owned = self._ledgers.owned(pipeline, self.slot)
            return sorted(heads[id][0] for id in owned if id in heads)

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
                ledger = self._read_history(held, record, fields, replace(ledger, lost=lost))
                # So too for rows of a history, which stand for later snapshots as well.
                damaged, lost = damaged or not lost <= ledger.lost, ledger.lost
            if damaged:
                entries = [replace(entry, code="") for entry in entries]
            rows = record.rows
            if record.mode.key and (rows is None or lost or damaged):
                rows = count_rows(self._database, held.visible)
            foreign = self.mode.exclusive and self._has_foreign_rows(held)
            return replace(ledger, entries=entries, lost=lost, foreign=foreign, rows=rows)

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

    def _read_history(
        self, table: SQLTable, record: TableRecord, fields: Mapping[str, SQLColumn], ledger: Ledger
    ) -> Ledger:
        """Its entries are lost all together or not at all, since they share their rows."""
        database, mode, ids = self._database, record.mode, {entry.id for entry in ledger.entries}
        assert isinstance(mode, History)
        rows = f"{database.file} FROM {database.named(table.visible)}"
        rows += f" WHERE {database.file} IS NOT NULL"
        filled = any(entry.rows for entry in ledger.entries)
        lost = ids if filled and not database.first(f"SELECT {rows}") else set()
        if mode.keeps_states and mode != self.mode:
            # The rows of files that have left the ledger go with the others.
            lost |= {id for (id,) in database.run(f"SELECT DISTINCT {rows}")} - ids
        # A run may have died before it retyped the windows.
        wanted, own = window_type(mode, ledger.entries), record.layout(fields).own
        windows = [record.names.get(name, "") for name in mode.valid_columns]
        wrong = {name for name in windows if own.get(name, wanted) != wanted}
        untidy = bool(wrong) and not self.capabilities.frozen
        untidy = untidy and wrong.isdisjoint(database.uses(table.visible, wrong).fixed)
        return replace(ledger, lost=frozenset(lost), untidy=untidy)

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
        from ketl.load.database.transaction import Transaction

        (one,) = change.tables
        table = self._table(one.ledger.table)
        try:
            with self._database.translating(f"Table {table.name} was not written. "):
                self._database.scratch.mkdir(parents=True, exist_ok=True)
                self._prepare()
                if self._prefills:
                    table.prefilled = self._prefills.finish(table.visible, one.loads)
                return [Transaction(table, self._ledgers, one, change.dry_run).commit()]
        except DryRunDone:
            return []
        except LoadError:
            # The connection may be dead, and the next table deserves a new one.
            if isinstance(self._database, Server) and self._stage_lock is None:
                self._database.close()
            raise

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

    def close(self) -> None:
        try:
            if self._prefills:
                self._prefills.close()
            if self._wrote:
                self._sweep(None)
        finally:
            self._database.close()
