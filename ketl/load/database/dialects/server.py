"""What the database servers share: a watchdog, locks and a second connection."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ketl.connections import Silent, Watchdog, time_limit, within
from ketl.load.database.dialects.shared import Shared

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from ketl.load.database.batches import Batches

# From this many rows on, a new table is filled through two connections.
PARALLEL_ROWS = 100_000


def _connect(engine: Engine) -> Any:
    # A pool of its own, so that neither its limits nor our settings reach the user's.
    pooled = engine.pool.recreate().connect()
    raw: Any = pooled.dbapi_connection
    pooled.detach()
    raw.rollback()
    engine.dialect.set_isolation_level(raw, "AUTOCOMMIT")
    return raw


class Server(Shared):
    # Two connections that fill one table would wait for each other at a repeated key.
    keys_first = False
    _watchdog: Watchdog | None = None

    def connect(self) -> None:
        plain = self.address.plain
        seconds = time_limit(plain or self.address.url)
        # A run's other tables, and its tidying up, need not each wait for the same verdict.
        if self._watchdog and self._watchdog.silent:
            raise Silent(seconds)
        if plain:
            connect = plain.connect
        else:
            connect = partial(_connect, self.address.make_engine(**self.connect_arguments()))
        self.handle = within(seconds, connect)
        self._watchdog = Watchdog(self.handle, connect, seconds)
        try:
            self.configure()
        except BaseException:
            self.close()
            raise

    @property
    def watchdog(self) -> Watchdog:
        self.open()
        assert self._watchdog
        return self._watchdog

    def waiting(self) -> AbstractContextManager[None]:
        return self.watchdog.waiting()

    def close(self) -> None:
        if self.handle is not None:
            self.watchdog.close()
            raw, self.handle = self.handle, None
            with suppress(Exception):
                raw.close()

    def rollback(self, error: BaseException) -> None:
        if self.handle is not None and isinstance(error, Exception) and not self.watchdog.cause:
            super().rollback(error)
        else:
            # An interrupt can leave the protocol in any state. Hanging up rolls back.
            self.close()

    @property
    def shares_work(self) -> bool:
        return self.builds_aside and not self.watchdog.pooled

    @property
    def builds_aside(self) -> bool:
        return True

    def connect_arguments(self) -> dict[str, Any]:
        return {}

    @abstractmethod
    def configure(self) -> None:
        """Make the connection behave the same on every server."""

    def cancel(self, cause: BaseException) -> None:
        if self._watchdog:
            self._watchdog.cancel(cause)

    @contextmanager
    def writing(self, lock: int) -> Iterator[None]:
        with self.locking(lock, wait=True):
            yield

    def sweep(self, spare: int | None = None) -> None:
        if self.watchdog.cause:
            self.close()
        super().sweep(spare)

    def create_scratch(self, table: str, types: Mapping[str, str], rows: int) -> None:
        if rows < PARALLEL_ROWS or not self.transactional or not self.shares_work:
            return super().create_scratch(table, types, rows)
        # A second connection can fill only a table that has been committed.
        with closing(self.sibling()) as other:
            other.create_scratch(table, types, 0)

    def fill(self, table: str, batches: Batches, scratch: bool) -> None:
        if not scratch or batches.count < PARALLEL_ROWS or not self.shares_work:
            return super().fill(table, batches, scratch)
        mine, *others = batches.split(2)
        target = self.named(table)

        def assist(share: Batches) -> None:
            try:
                with other.transaction():
                    other.insert(target, share)
            except BaseException:
                batches.stop.set()
                raise

        with closing(self.sibling()) as other, ThreadPoolExecutor(1) as pool:
            other.open()
            try:
                results = pool.map(assist, others)
                self.insert(target, mine)
                list(results)
            except BaseException as error:
                batches.stop.set()
                if not isinstance(error, Exception):
                    other.cancel(error)
                raise
