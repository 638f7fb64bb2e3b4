"""One transaction on a source's database, which a run can give up on at any moment."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import sqlalchemy as sa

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
_GRACE = 2


@dataclass(frozen=True)
class Server:
    url: sa.URL
    # The user's own, if any.
    engine: sa.Engine | None
    # How messages name it, and what they must not show.
    label: str
    secrets: set[str]
    timeout: float
    query_timeout: float


class Snapshot:
    """Runs work on one connection, a piece at a time. After a failure it connects anew.

    Drivers differ in which waits they can limit, so the work runs in a thread that can be left.
    """

    def __init__(self, server: Server) -> None:
        self._server = server
        self._turn = threading.Lock()
        self._link: _Link | None = None
        self._refusal: SourceError | None = None
        self._heard = 0.0

    def run(self, subject: str, work: Callable[[sa.Connection], T]) -> T:
        server = self._server
        with self._turn:
            self._check()
            try:
                if not (link := self._link):
                    link = self._link = _Link(server)
                    self._await(link.start(link.connect), server.timeout, "timeout")
                future = link.start(lambda: work(link.connection))
                return self._await(future, server.query_timeout, "query_timeout")
            except KetlError:
                self._disconnect()
                raise
            except Exception as error:
                self._disconnect()
                self._check()
                cause = getattr(error, "orig", None) or error
                found = scrub(" ".join(str(cause).split()), server.secrets)
                # SQLAlchemy's error would show the statement and its parameters.
                raise SourceError(
                    f"{server.label}: cannot read {subject} ({type(cause).__name__}: {found})."
                    " Check the source's `url`, `tables`, `query` and `split_by`."
                ) from None

    def alive(self) -> None:
        """Work calls this whenever rows arrive, which starts the time limit again."""
        self._check()
        self._heard = time.monotonic()

    def close(self) -> None:
        self._refusal = SourceError(STOPPED)
        self._disconnect()

    def _check(self) -> None:
        if self._refusal:
            raise SourceError(str(self._refusal)) from None

    def _await(self, future: Future[T], limit: float, setting: str) -> T:
        self._heard = time.monotonic()
        while not wait([future], timeout=0.1).done:
            if time.monotonic() - self._heard > limit:
                # The source's other files would each wait as long.
                self._refusal = SourceError(
                    f"{self._server.label} sent nothing for {limit:g} seconds. "
                    f"Check the server, or raise the source's `{setting}`."
                )
            self._check()
        return future.result()

    def _disconnect(self) -> None:
        if link := self._link:
            wait([_in_thread(link.close)], timeout=_GRACE)
            self._link = None


class _Link:
    """One connection, and the work that is running on it."""

    connection: sa.Connection

    def __init__(self, server: Server) -> None:
        self._server = server
        self._cleanup = ExitStack()
        self._running: list[Future[Any]] = []
        self._cancel: Callable[[], object] = lambda: None

    def start(self, work: Callable[[], T]) -> Future[T]:
        self._running = [future := _in_thread(work)]
        return future

    def connect(self) -> None:
        if not (engine := self._server.engine):
            engine = _create_engine(self._server.url)
            self._cleanup.callback(engine.dispose)
        connection = self.connection = self._cleanup.enter_context(engine.connect())
        driver: Any = connection.connection.driver_connection
        if engine.name in ("postgresql", "mysql", "mariadb"):
            connection.execution_options(isolation_level="REPEATABLE READ")
        if engine.name == "sqlite":
            connection.begin()
            if not driver.in_transaction:
                connection.exec_driver_sql("BEGIN")
        if engine.driver == "psycopg":
            from psycopg.types.string import TextLoader

            # As Python values, these lose digits, months or their zone.
            for name in ("json", "jsonb", "interval", "timetz"):
                driver.adapters.register_loader(name, TextLoader)
            connection.execution_options(postgresql_readonly=True)
            connection.detach()
        if engine.name in ("mysql", "mariadb"):
            number = connection.scalar(sa.text("SELECT CONNECTION_ID()"))
            self._cancel = lambda: _kill_query(engine, number)
        else:
            names = ("cancel_safe", "cancel", "interrupt")
            known = [getattr(driver, name) for name in names if hasattr(driver, name)]
            self._cancel = known[0] if known else self._cancel

    def close(self) -> None:
        # Repeated, since a request that overtakes its query is lost.
        while wait(self._running, timeout=0.05).not_done:
            with suppress(Exception):
                self._cancel()
            wait(self._running, timeout=0.5)
        self._cleanup.close()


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
    return sa.create_engine(url)


def _kill_query(engine: sa.Engine, number: int) -> None:
    with engine.connect() as other:
        other.exec_driver_sql(f"KILL QUERY {number:d}")


def _in_thread(work: Callable[[], T]) -> Future[T]:
    """A daemon, so that a silent server cannot keep the process from ending."""
    future: Future[T] = Future()

    def serve() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=serve, name="ketl-sql", daemon=True).start()
    return future
