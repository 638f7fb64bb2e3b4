"""A folder of outputs during one run."""

from __future__ import annotations

import os
import socket
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ketl.errors import KetlError
from ketl.files import digest
from ketl.load.destination import Destination, Stale
from ketl.load.files.books import LEDGERS, SCRATCH, Book, Books
from ketl.load.files.drafts import Drafter
from ketl.load.files.folders import LocalFolder, StoreFolder, open_folder
from ketl.load.files.locks import LEASE, exclusive
from ketl.load.files.publishing import Publication
from ketl.load.ledger import Change, Ledger
from ketl.rows import Rows

if TYPE_CHECKING:
    from ketl.load.files.loaders import FileLoader

# Workers write here without the lock, in one folder for each run.
_STAGED = "_ketl_staged"
_ABANDONED_SECONDS = 7 * 24 * 3600


class FileDestination(Destination):
    def __init__(self, loader: FileLoader, home: Path) -> None:
        self._folder = open_folder(os.fspath(loader.url), loader.storage_options or {})
        self._books = Books(self._folder)
        self._layout = loader._layout
        self._home = home
        self._drafter = Drafter(
            self._folder,
            SCRATCH,
            loader._format(),
            self._layout.partition_by,
            loader.max_partitions,
        )
        self._settings = digest(vars(self._drafter.format), loader.path)[:16]
        # The pipeline's own lock means that anything else under this name is a dead run's.
        self._owner = digest(socket.gethostname(), str(home))[:16]
        self._staging = f"{self._owner}-{time.time_ns()}"
        self._has_staged = False

    def revisions(self) -> Mapping[str, str]:
        with self._folder.errors():
            return {book.ledger.table: book.ledger.revision for book in self._books.all()}

    def tables(self, pipeline: str, slot: str) -> list[str]:
        with self._folder.errors():
            ledgers = [book.ledger for book in self._books.all()]
        return sorted(
            ledger.table
            for ledger in ledgers
            if any((entry.pipeline, entry.slot) == (pipeline, slot) for entry in ledger.entries)
        )

    def read(self, table: str) -> Ledger:
        with self._folder.errors():
            book = self._books.of(table)
            if not book.ledger.revision:
                return book.ledger
            lost, untidy = self._lost(book), self._has_litter()
        # Outputs that were written with other settings are redone, as after a code edit.
        entries = [
            entry if book.written[entry.id].settings == self._settings else replace(entry, code="")
            for entry in book.ledger.entries
        ]
        return replace(book.ledger, entries=entries, lost=lost, untidy=untidy)

    def _lost(self, book: Book) -> frozenset[int]:
        """Entries whose outputs are not all there as they were written."""
        arriving = self._books.arriving()
        names = [output.name for one in book.written.values() for output in one.files]
        sizes = self._folder.sizes(names) | arriving
        return frozenset(
            id
            for id, one in book.written.items()
            if any(sizes.get(output.name) != output.size for output in one.files)
        )

    def _has_litter(self) -> bool:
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

    def publish(self, change: Change) -> Mapping[int, KetlError]:
        with self._folder.errors(), exclusive(self._folder, LEDGERS, self._owner) as confirm:
            self._books.recover()
            for folder in self._abandoned():
                self._folder.clear(folder)
            before = self._books.of(change.ledger.table)
            if before.ledger.revision != change.ledger.revision:
                raise Stale(f"Another run has just written {change.ledger.table}.")
            if not (change.deliveries or change.removals or change.amendments):
                return {}
            try:
                return self._publish(change, before, confirm)
            finally:
                with suppress(Exception):
                    confirm()
                    self._books.recover()

    def _publish(
        self, change: Change, before: Book, confirm: Callable[[], None]
    ) -> Mapping[int, KetlError]:
        # A local draft is made on the disk where it will stay.
        local = self._folder.root / SCRATCH if isinstance(self._folder, LocalFolder) else None
        (parent := local or self._home / "scratch").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="_ketl_", dir=parent) as name:
            work = Path(name)
            publication = Publication(change, self._books, self._drafter, self._layout, work)
            publication.prepare()
            refused = publication.refused
            idle = len(refused) == len(change.deliveries) and not (
                change.removals or change.amendments
            )
            if not idle and not (refused and change.whole):
                after, moves, deletes = publication.stage(self._settings)
                confirm()
                self._books.commit(before, after, moves, deletes, work)
        return refused

    def stager(self) -> Callable[[Rows], Rows] | None:
        with self._folder.errors():
            if not (isinstance(self._folder, StoreFolder) and self._folder.concurrent):
                return None
        self._has_staged = True
        return replace(self._drafter, under=f"{_STAGED}/{self._staging}").stage

    def close(self) -> None:
        if self._has_staged:
            with suppress(Exception):
                self._folder.clear(f"{_STAGED}/{self._staging}")
        self._folder.close()
