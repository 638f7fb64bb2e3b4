"""One transaction on a source's database, which a run can give up on at any moment."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa

from ketl.connections import Silent, Watchdog, time_limit, with_tls, within
from ketl.errors import KetlError, SourceError, require
from ketl.redact import scrub
from ketl.sources.http.limits import STOPPED

T = TypeVar("T")

# For a URL that names no driver: the one to use, its module, and the extra that brings it.
_DRIVERS = {
    "postgres": ("postgresql+psycopg", "psycopg", "postgres"),
    "postgresql": ("postgresql+psycopg", "psycopg", "postgres"),
    "mysql": ("mysql+pymysql", "pymysql", "mysql"),
    "mariadb": ("mariadb+pymysql", "pymysql", "mysql"),
    "duckdb": ("duckdb", "duckdb_sqlalchemy", "duckdb"),
}
# How many seconds a server gets to end a query and roll back.
_GRACE = 4


@dataclass(frozen=True)
class Server:
    url: sa.URL
    # The user's own, if any.
    engine: sa.Engine | None
    # How messages name it, and what they must not show.
    label: str
    secrets: set[str]


class Snapshot:
    """Runs work on one connection, a piece at a time. After a failure it connects anew."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._turn = threading.Lock()
        self._transaction: _Transaction | None = None
        # Why no more work is taken.
        self._refusal = ""

    def run(self, subject: str, work: Callable[[sa.Connection], T]) -> T:
        server = self._server
        with self._turn:
            self.check()
            try:
                if not self._transaction:
                    begin = partial(_Transaction, server)
                    self._transaction = within(time_limit(server.url), begin)
                return self._transaction.run(work)
            except Exception as error:
                self._disconnect()
                if isinstance(error, KetlError):
                    raise
                if isinstance(error, Silent):
                    # The source's other files would each wait as long.
                    self._refusal = f"{server.label}: {error}."
                self.check()
                cause = getattr(error, "orig", None) or error
                found = scrub(" ".join(str(cause).split()), server.secrets)
                # SQLAlchemy's error would show the statement and its parameters.
                raise SourceError(
                    f"{server.label}: cannot read {subject} ({type(cause).__name__}: {found})."
                    " Check the source's `url`, `tables`, `query` and `split_by`."
                ) from None

    def check(self) -> None:
        """Raise if the work should end."""
        if self._refusal:
            raise SourceError(self._refusal) from None

    def close(self) -> None:
        """Also ends the query that another thread is waiting for."""
        self._refusal = STOPPED
        with suppress(Silent):
            within(_GRACE, self._end)

    def _end(self) -> None:
        # Repeated, since a request that overtakes its query is lost.
        while not self._turn.acquire(timeout=0.1):
            if transaction := self._transaction:
                with suppress(Exception):
                    transaction.cancel()
        self._disconnect()
        self._turn.release()

    def _disconnect(self) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction:
            with suppress(Exception):
                within(_GRACE, transaction.close)


class _Transaction:
    def __init__(self, server: Server) -> None:
        self._watchdog = None
        with ExitStack() as cleanup:
            if not (engine := server.engine):
                engine = _create_engine(server.url)
                cleanup.callback(engine.dispose)
            self._connection = cleanup.enter_context(engine.connect())
            self._driver: Any = self._connection.connection.driver_connection
            if engine.driver in ("psycopg", "psycopg2", "pymysql"):
                another = partial(_connect_apart, engine)
                self._watchdog = Watchdog(self._driver, another, time_limit(server.url))
                self._watchdog.pooled = True
                cleanup.callback(self._watchdog.close)
            self._begin(engine)
            self.close = cleanup.pop_all().close

    def _begin(self, engine: sa.Engine) -> None:
        connection = self._connection
        if engine.name in ("postgresql", "mysql", "mariadb"):
            connection.execution_options(isolation_level="REPEATABLE READ")
        if engine.name == "sqlite":
            connection.begin()
            if not self._driver.in_transaction:
                connection.exec_driver_sql("BEGIN")
        if engine.driver == "psycopg":
            from psycopg.types.string import TextLoader

            # As Python values, these lose digits, months or their zone.
            for name in ("json", "jsonb", "interval", "timetz"):
                self._driver.adapters.register_loader(name, TextLoader)
            connection.execution_options(postgresql_readonly=True)
            connection.detach()

    def run(self, work: Callable[[sa.Connection], T]) -> T:
        with self._watchdog.waiting() if self._watchdog else nullcontext():
            return work(self._connection)

    def cancel(self) -> None:
        if self._watchdog:
            self._watchdog.cancel(SourceError(STOPPED))
        elif hasattr(self._driver, "interrupt"):
            self._driver.interrupt()
        else:
            self._driver.cancel()


def _create_engine(url: sa.URL) -> sa.Engine:
    if url.drivername in _DRIVERS:
        scheme, module, extra = _DRIVERS[url.drivername]
        require(module, extra)
        url = url.set(drivername=scheme)
    file = url.database or ":"
    on_disk = url.get_backend_name() in ("sqlite", "duckdb") and ":" not in file
    if on_disk and not os.path.exists(file):
        # Connecting would make an empty one.
        raise SourceError(f"{file} does not exist. Check the source's `url`.")
    url, options = with_tls(url)
    return sa.create_engine(url, connect_args=options)


def _connect_apart(engine: sa.Engine) -> Any:
    """A new connection, even if the engine's pool is used up."""
    connection = engine.pool.recreate().connect()
    connection.detach()
    return connection


def bound(value: Any) -> Any:
    """A parameter with no type, which goes to the driver just as it is."""
    return sa.bindparam(None, value, type_=_AsItIs())


class _AsItIs(sa.types.UserDefinedType[Any]):
    cache_ok = True
