"""A folder of outputs during one run."""

from __future__ import annotations

import os
import socket
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ketl.files import CachedFile, digest
from ketl.ledger import Ledger
from ketl.load.destination import Capabilities, Change, Destination, Stager, Stale, TableChange
from ketl.load.files import datasets
from ketl.load.files.drafts import Drafter
from ketl.load.files.folders import LocalFolder, StoreFolder, open_folder
from ketl.load.files.ledger_store import LEDGERS, SCRATCH, FolderLedgers, FolderRecord
from ketl.load.files.locks import LEASE, exclusive
from ketl.load.files.names import OutputNames
from ketl.load.files.transaction import FolderTransaction
from ketl.load.files.writers import Writer
from ketl.redact import public_url
from ketl.sources.local import local_path

# Workers write here without the lock, in one folder for each run.
_STAGED = "_ketl_staged"
_ABANDONED_SECONDS = 7 * 24 * 3600


class FileDestination(Destination):
    def __init__(
        self,
        url: str,
        options: Mapping[str, Any],
        names: OutputNames,
        writer: Writer,
        max_partitions: int,
    ) -> None:
        self.place = public_url(url).rstrip("/") if "://" in url else os.path.normpath(url)
        # Not `path`: after an edit to it, the outputs of the earlier layout must still be found.
        self.slot = names.extension
        self._url, self._options, self._names = url, options, names
        self._writer, self._max_partitions = writer, max_partitions
        self._root = local_path(url)
        self._settings = digest(vars(writer), names.path)[:16]
        self._has_staged = False

    @property
    def paths(self) -> list[str]:
        holds_project = self._root and Path.cwd().is_relative_to(self._root)
        return [self._root] if self._root and not holds_project else []

    def table_for(self, file: CachedFile) -> str:
        return self._names.table(file)

    def output_for(self, file: CachedFile) -> str:
        return f"{self._root or self.place}/{self._names.output(file)}"

    def schema_groups(
        self, files: Sequence[tuple[CachedFile, Collection[str]]], known: Collection[str]
    ) -> list[str]:
        if self._names.partition_by:
            return super().schema_groups(files, known)
        return datasets.schema_groups([(file.name, columns) for file, columns in files], known)

    def open(self, folder: Path) -> None:
        self._home = folder
        self._folder = open_folder(self._url, self._options)
        self._ledgers = FolderLedgers(self._folder)
        self._drafter = Drafter(
            self._folder, SCRATCH, self._writer, self._names.partition_by, self._max_partitions
        )
        # The pipeline's own lock means that anything else under this name is a dead run's.
        self._owner = digest(socket.gethostname(), str(folder))[:16]
        self._staging = f"{self._owner}-{time.time_ns()}"
        with self._folder.errors():
            shared = isinstance(self._folder, StoreFolder) and self._folder.concurrent
        self.capabilities = Capabilities(stages_from_workers=shared)

    def revisions(self) -> Mapping[str, str]:
        with self._folder.errors():
            return {record.ledger.table: record.ledger.revision for record in self._ledgers.all()}

    def tables(self, pipeline: str) -> list[str]:
        with self._folder.errors():
            ledgers = [record.ledger for record in self._ledgers.all()]
        return sorted(ledger.table for ledger in ledgers if ledger.serves(pipeline, self.slot))

    def read(self, table: str) -> Ledger:
        with self._folder.errors():
            record = self._ledgers.of(table)
            if not record.ledger.revision:
                return record.ledger
            lost, untidy = self._lost(record), self._has_leftovers()
        # Outputs that were written with other settings are redone, as after a code edit.
        entries = [
            entry
            if record.written[entry.id].settings == self._settings
            else entry._replace(code="")
            for entry in record.ledger.entries
        ]
        return replace(record.ledger, entries=entries, lost=lost, untidy=untidy)

    def _lost(self, record: FolderRecord) -> frozenset[int]:
        """Entries whose outputs are not all there as they were written."""
        arriving = self._ledgers.arriving()
        names = [output.name for one in record.written.values() for output in one.files]
        sizes = self._folder.sizes(names) | arriving
        return frozenset(
            id
            for id, one in record.written.items()
            if any(sizes.get(output.name) != output.size for output in one.files)
        )

    def _has_leftovers(self) -> bool:
        if self._folder.names(SCRATCH):
            return True
        return isinstance(self._folder, StoreFolder) and bool(
            self._abandoned() or [n for n in self._folder.names(LEDGERS) if n.startswith(LEASE)]
        )

    def _abandoned(self) -> list[str]:
        oldest = time.time_ns() - _ABANDONED_SECONDS * 10**9
        runs = [
            name.partition("-") for name in self._folder.names(_STAGED) if name != self._staging
        ]
        return [
            f"{_STAGED}/{owner}-{started}"
            for owner, _, started in runs
            if started.isdecimal() and (owner == self._owner or int(started) < oldest)
        ]

    def commit(self, change: Change) -> list[Ledger]:
        (table,) = change.tables
        with self._folder.errors(), exclusive(self._folder, LEDGERS, self._owner) as confirm:
            self._ledgers.recover()
            for folder in self._abandoned():
                self._folder.clear(folder)
            before = self._ledgers.of(table.ledger.table)
            if before.ledger.revision != table.ledger.revision:
                raise Stale(f"Another run has just written {table.ledger.table}.")
            if not (table.written or table.removed):
                return [table.ledger]
            try:
                return [self._commit(table, before, confirm)]
            finally:
                with suppress(Exception):
                    confirm()
                    self._ledgers.recover()

    def _commit(
        self, change: TableChange, before: FolderRecord, confirm: Callable[[], None]
    ) -> Ledger:
        # A local draft is made on the disk where it will stay.
        local = self._folder.root / SCRATCH if isinstance(self._folder, LocalFolder) else None
        (parent := local or self._home / "scratch").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="_ketl_", dir=parent) as name:
            work = Path(name)
            transaction = FolderTransaction(change, self._ledgers, self._drafter, self._names, work)
            after, moves, deletes = transaction.prepare(self._settings)
            confirm()
            self._ledgers.commit(before, after, moves, deletes, work)
        return after.ledger

    def for_workers(self, table: str) -> Stager:
        self._has_staged = True
        return replace(self._drafter, under=f"{_STAGED}/{self._staging}")

    def close(self) -> None:
        if self._has_staged:
            with suppress(Exception):
                self._folder.clear(f"{_STAGED}/{self._staging}")
        self._folder.close()
