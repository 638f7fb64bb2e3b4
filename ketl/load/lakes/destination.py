"""A lake during one run."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from string import Formatter

from ketl.errors import KetlError, LoadError
from ketl.files import CachedFile
from ketl.ledger import Ledger
from ketl.load.destination import Capabilities, Change, Destination, Refused, Stager, Stale
from ketl.load.lakes import ledger_store
from ketl.load.lakes.column_plan import LakeColumns
from ketl.load.lakes.data_files import DataWriter, LakeStager, schema_of, staged_files, translating
from ketl.load.lakes.ledger_store import KEPT, LakeRecord
from ketl.load.lakes.prefill import Prefill
from ketl.load.lakes.table import Lake, LakeTable
from ketl.load.lakes.transaction import LakeTransaction, copy_writer
from ketl.load.templates import table_name
from ketl.modes import Mode
from ketl.rows import Reject, Rows


class LakeDestination(Destination):
    def __init__(
        self, lake: Lake, table: str, mode: Mode, partition_by: tuple[str, ...], max_partitions: int
    ) -> None:
        self.place, self.slot, self.mode = lake.place, table, mode
        self._lake, self._partition_by, self._max_partitions = lake, partition_by, max_partitions
        early = lake.prefills and not (mode.key or partition_by)
        self.capabilities = Capabilities(
            renews_columns=True, stages_from_workers=True, stages_early=early
        )
        self._prefills: dict[str, Prefill] = {}
        self._records: dict[str, LakeRecord] = {}
        self._writers: dict[str, DataWriter] = {}
        # Files from workers that an earlier attempt has seen, and may have committed.
        self._staged: set[str] = set()

    @property
    def paths(self) -> Sequence[str]:
        """Only the tables' own folders, since a hook's inputs may lie beside them."""
        if not (folder := self._lake.local_folder):
            return []
        parts = (
            glob.escape(text) + "*" * bool(field)
            for text, field, *_ in Formatter().parse(self.slot)
        )
        pattern = re.sub(r"\*+", "*", "".join(parts)).replace(self._lake.separator, "/")
        found = Path(folder).glob(f"{pattern}/{ledger_store.LEDGERS}")
        return [str(path.parent) for path in found]

    def table_for(self, file: CachedFile) -> str:
        table = table_name(self.slot, file)
        parts = table.split(self._lake.separator)
        in_place = len(parts) == len(self.slot.split(self._lake.separator))
        if not in_place or any(p in ("", ".", "..") or {*p} & {*"/\\%#?"} for p in parts):
            raise LoadError(
                f"{file.label}: a table cannot be called {table!r}, since a value in its name "
                f"must not be empty or hold any of {self._lake.separator} \\ / % # ?. Change the "
                "source's `pattern` or `meta`."
            )
        return table

    def terms(self, table: str) -> object:
        return self._partition_by

    def output_for(self, file: CachedFile) -> str | None:
        folder = self._lake.local_folder or self.place
        return f"{folder}/{self.table_for(file).replace(self._lake.separator, '/')}/ketl.parquet"

    def _open(self, name: str) -> tuple[LakeTable, LakeRecord]:
        table, known = self._lake.open(name), self._records.get(name)
        if not known or known.ledger.revision != str(table.revision):
            self._records[name] = ledger_store.read_record(name, table)
        return table, self._records[name]

    def _ledgers(self) -> list[Ledger]:
        with translating(self.place):
            return [self._open(name)[1].ledger for name in self._lake.names(self.slot)]

    def revisions(self) -> Mapping[str, str]:
        return {ledger.table: ledger.revision for ledger in self._ledgers() if ledger.revision}

    def tables(self, pipeline: str) -> list[str]:
        return [ledger.table for ledger in self._ledgers() if ledger.serves(pipeline, self.slot)]

    def read(self, table: str) -> Ledger:
        with translating(self.place):
            held, record = self._open(table)
            contents = ledger_store.survey(held, record)
            kept = held.storage.list(KEPT) if record.kept else {}
        present = {load for loads in contents.values() for load in loads}

        ledger, lost = record.ledger, set()
        for entry in ledger.entries:
            load, copies, _ = record.stored[entry.id]
            # A vanished file cannot be loaded again, but its copy can be shown again.
            absent = load is not None and load not in present and not (copies and entry.vanished)
            if absent or any(name not in kept for name in copies):
                lost.add(entry.id)
        # Only a reload brings back the values of a column that somebody has dropped.
        dropped = record.columns.keys() - held.schema.names
        entries = [
            entry._replace(code="")
            if entry.id not in lost and any(name in dropped for name, *_ in entry.columns or ())
            else entry
            for entry in ledger.entries
        ]
        expected = {one.load for id, one in record.stored.items() if id not in lost}
        differs = bool((present ^ expected) - {None}) or not self._suits(held, record)
        return replace(
            ledger,
            entries=entries,
            lost=frozenset(lost),
            foreign=self.mode.exclusive and None in present,
            untidy=ledger.mode is not None and differs,
            rows=sum(sum(loads.values()) for loads in contents.values()),
        )

    def _suits(self, table: LakeTable, record: LakeRecord) -> bool:
        """Not after an edit to `partition_by`, or a restore to the time before a column widened."""
        columns = LakeColumns(record.columns, table.schema)
        own = schema_of({n: c for n, c in record.columns.items() if n in table.schema.names})
        return columns.extends(own) and columns.partitions(self._partition_by) == table.partition_by

    def count(self, table: str) -> int | None:
        return self.read(table).rows

    def rejects(self, table: str, limit: int) -> list[tuple[int, Reject]]:
        found: list[tuple[int, Reject]] = []
        with translating(self.place):
            held, record = self._open(table)
            for id, one in record.stored.items():
                if one.rejects and len(found) < limit:
                    found += [(id, r) for r in ledger_store.read_rejects(one.rejects, held.storage)]
        return found[:limit]

    def _writer(self, table: LakeTable) -> DataWriter:
        settings = self._partition_by, self._max_partitions
        return DataWriter(table.storage, table.format, table.format.folder, *settings)

    def stage(self, table: str, entry_id: int, rows: Rows) -> Rows:
        if table not in self._prefills:
            # Tables commit one by one, so an earlier one's threads are no longer needed.
            self._stop_prefills()
            with translating(self.place):
                held = self._lake.open(table)
            writer = self._writers.setdefault(table, self._writer(held))
            self._prefills[table] = Prefill(writer, held.schema)
        self._prefills[table].add(entry_id, rows)
        return rows

    def for_workers(self, table: str) -> Stager:
        with translating(self.place):
            writer = self._writer(self._lake.open(table))
            if folder := writer.storage.local_folder:
                os.makedirs(folder, exist_ok=True)
        return LakeStager(copy_writer(writer) if self.mode.key else writer)

    def commit(self, change: Change) -> list[Ledger]:
        (one,) = change.tables
        name = one.ledger.table
        with translating(self.place):
            table, record = self._open(name)
            writer = self._writers.setdefault(name, self._writer(table))
            staged = {f.name for x in one.loads for rows in x.rows for f in staged_files(rows)}
            writer.unclaimed.update(staged - self._staged)
            self._staged |= staged
            stale = Stale(f"Another writer has just changed table {name}.")
            if record.ledger.revision != one.ledger.revision:
                raise stale
            if prefill := self._prefills.get(name):
                prefill.end()
            try:
                return [LakeTransaction(table, record, one, writer, prefill).commit()]
            except (KetlError, Refused):
                raise
            except Exception as error:
                # Each library has its own error for a lost race, and the winner may also have
                # deleted a file that this run was reading.
                if self._lake.open(name).version != table.version:
                    raise stale from error
                raise

    def _stop_prefills(self) -> None:
        while self._prefills:
            self._prefills.popitem()[1].close()

    def disconnect(self) -> None:
        self._lake.disconnect()

    def close(self) -> None:
        self._stop_prefills()
        for writer in self._writers.values():
            writer.storage.discard(writer.unclaimed)
        self.disconnect()
