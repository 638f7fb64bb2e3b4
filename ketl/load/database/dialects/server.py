"""What the database servers share: locks, scratch tables and a second connection."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from ketl.load.database.dialects.base import Database

if TYPE_CHECKING:
    from ketl.load.database.batches import Batches

# From this many rows on, a new table is filled through two connections.
PARALLEL_ROWS = 100_000
_SCRATCH = re.compile(r"_ketl_tmp_([0-9a-f]{12})_\w+")


def scratch_name(lock: int, suffix: str) -> str:
    """A name for a table that may be dropped whenever nobody holds this lock."""
    return f"_ketl_tmp_{lock:012x}_{suffix}"


class Server(Database):
    def connect(self) -> None:
        engine = self.address.make_engine(**self.connect_arguments())
        # A pool of its own, so that neither its limits nor these session settings reach the user's.
        pooled = engine.pool.recreate().connect()
        raw: Any = pooled.dbapi_connection
        pooled.detach()
        self._pooled, self._raw = pooled, raw
        raw.rollback()
        engine.dialect.set_isolation_level(raw, "AUTOCOMMIT")
        self.configure()

    def close(self) -> None:
        raw, self._raw = self._raw, None
        if raw is not None:
            with suppress(Exception):
                raw.close()
            self._pooled.invalidate()

    def rollback(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            super().rollback(error)
        else:
            # An interrupt can leave the protocol in any state. Hanging up rolls back.
            self.close()

    def connect_arguments(self) -> dict[str, Any]:
        return {}

    @abstractmethod
    def configure(self) -> None:
        """Make the session behave the same on every server."""

    @abstractmethod
    def try_lock(self, lock: int) -> bool:
        """Take a lock, if it is free, until `unlock` or the end of the session."""

    @abstractmethod
    def unlock(self, lock: int) -> None: ...

    @abstractmethod
    def own_tables(self) -> list[str]:
        """The tables here whose names start with _ketl_."""

    def sibling(self) -> closing[Self]:
        return closing(type(self)(self.address, self.scratch))

    @contextmanager
    def writing(self, lock: int) -> Iterator[None]:
        for _ in self.patiently():
            if self.try_lock(lock):
                break
        try:
            with self.transaction():
                yield
        finally:
            if self._raw is not None:
                with suppress(Exception):
                    self.unlock(lock)

    def sweep(self, spare: int | None = None) -> None:
        groups: dict[int, list[str]] = {}
        for table in self.own_tables():
            if match := _SCRATCH.fullmatch(table):
                groups.setdefault(int(match[1], 16), []).append(table)
        for lock, tables in groups.items():
            if lock != spare and self.try_lock(lock):
                try:
                    for table in tables:
                        self.drop(table)
                finally:
                    self.unlock(lock)

    def create_scratch(self, table: str, types: Mapping[str, str], rows: int) -> None:
        if rows < PARALLEL_ROWS or not self.transactional:
            return super().create_scratch(table, types, rows)
        # A second connection can fill only a table that has been committed.
        with self.sibling() as other:
            other.create_scratch(table, types, 0)

    def fill(self, table: str, batches: Batches, scratch: bool) -> None:
        if not scratch or batches.count < PARALLEL_ROWS:
            return super().fill(table, batches, scratch)
        mine, *others = batches.split(2)
        target = self.named(table)

        def assist(share: Batches) -> None:
            try:
                with self.sibling() as other, other.transaction():
                    other.insert(target, share)
            except BaseException:
                batches.stop.set()
                raise

        with ThreadPoolExecutor(1) as pool:
            try:
                results = pool.map(assist, others)
                self.insert(target, mine)
                list(results)
            except BaseException:
                batches.stop.set()
                raise
