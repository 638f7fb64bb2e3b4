"""A database during one run."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from ketl.columns import FILE_COLUMN
from ketl.errors import KetlError, LoadError
from ketl.load.database.books import Books, Record
from ketl.load.database.dialects.base import Database, number
from ketl.load.database.dialects.server import Server
from ketl.load.database.faults import Refused
from ketl.load.database.layout import Rule
from ketl.load.database.table import Table
from ketl.load.destination import Destination
from ketl.load.ledger import Change, Entry, Ledger
from ketl.rows import Reject, Rows


class DatabaseDestination(Destination):
    def __init__(
        self, database: Database, rule: Rule, frozen: bool, fold: Callable[[str], str]
    ) -> None:
        self._database, self._rule, self._frozen, self._fold = database, rule, frozen, fold
        self._books = Books(database)
        self._wrote = False
        self._stage_lock: int | None = None

    def _table(self, name: str) -> Table:
        return Table(self._database, name, number(self._fold(name)))

    def _has_books(self) -> bool:
        # Connecting would create the file.
        address = self._database.address
        return (address.file is None or address.file.exists()) and self._books.exist()

    def revisions(self) -> Mapping[str, str]:
        with self._database.translating():
            return dict(self._books.heads().values()) if self._has_books() else {}

    def tables(self, pipeline: str, slot: str) -> list[str]:
        with self._database.translating():
            if not self._has_books():
                return []
            heads = self._books.heads()
            return sorted(heads[id][0] for id in self._books.owned(pipeline, slot) if id in heads)

    def read(self, table: str) -> Ledger:
        with self._database.translating():
            if not self._has_books():
                return Ledger(table)
            held = self._table(table)
            # The revision is read first, so a commit in between can only make it stale.
            record = self._books.record(held.id)
            fields = self._database.fields(held.visible) if record.revision else {}
            if FILE_COLUMN not in fields:
                return Ledger(table, record.revision)
            entries = self._books.entries(held.id)
            lost = frozenset(self._lost(held, record, entries))
            if not fields.keys() >= set(record.names.values()):
                # A column was dropped by hand, and only a reload brings its values back.
                entries = [replace(entry, code="") for entry in entries]
            return Ledger(
                table, record.revision, entries, record.readings, lost, self._untidy(held, record)
            )

    def _lost(self, table: Table, record: Record, entries: list[Entry]) -> set[int]:
        absent = self._books.absent(table.id, table.visible)
        if not record.rule.key:
            return absent
        filled = {entry.id for entry in entries if entry.rows}
        if absent >= filled or not self._database.fields(table.shadow):
            return filled
        return absent - set(record.hidden) | self._books.absent(table.id, table.shadow)

    def _untidy(self, table: Table, record: Record) -> bool:
        database = self._database
        if record.rule != self._rule:
            return True
        strays = f"SELECT 1 FROM {database.named(table.visible)} WHERE {database.file} IS NULL"
        return self._rule.mode == "replace" and bool(database.first(strays))

    def count(self, table: str) -> int | None:
        database = self._database
        with database.translating():
            visible = self._table(table).visible
            if not self._has_books() or not database.fields(visible):
                return None
            return int(database.run(f"SELECT COUNT(*) FROM {database.named(visible)}")[0][0])

    def rejects(self, table: str, limit: int) -> list[tuple[int, Reject]]:
        with self._database.translating():
            return self._books.rejects(self._table(table).id, limit) if self._has_books() else []

    def _prepare(self) -> None:
        if not self._wrote:
            if file := self._database.address.file:
                file.parent.mkdir(parents=True, exist_ok=True)
            self._books.create()
            self._wrote = True
            self._sweep(self._stage_lock)

    def _sweep(self, spare: int | None) -> None:
        # Another user's scratch table may not be ours to drop.
        with suppress(Exception):
            self._database.sweep(spare)

    def publish(self, change: Change) -> Mapping[int, KetlError]:
        from ketl.load.database.publication import Publication

        table = self._table(change.ledger.table)
        try:
            with self._database.translating(f"Table {table.name} was not written. "):
                self._database.scratch.mkdir(parents=True, exist_ok=True)
                self._prepare()
                return Publication(table, self._books, change, self._rule, self._frozen).run()
        except Refused as refusal:
            raise LoadError(f"Table {table.name} was not written: {refusal.reason}") from None
        except LoadError:
            # The connection may be dead, and the next table deserves a new one.
            if isinstance(self._database, Server) and self._stage_lock is None:
                self._database.close()
            raise

    def stager(self) -> Callable[[Rows], Rows] | None:
        database = self._database
        # An engine may connect in ways that its URL does not tell a worker.
        if not isinstance(database, Server) or database.address.engine:
            return None
        from ketl.load.database.staging import Stager

        with database.translating():
            self._prepare()
            while self._stage_lock is None:
                lock = number(uuid.uuid4().hex)
                self._stage_lock = lock if database.try_lock(lock) else None
        return Stager(database.address, self._stage_lock)

    def close(self) -> None:
        try:
            if self._wrote:
                self._sweep(None)
        finally:
            self._database.close()
