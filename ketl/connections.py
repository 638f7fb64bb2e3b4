"""Connections to database servers that neither hang nor outlive an interrupt.

No limit on a statement can tell a dead server from a long load. So connecting has a limit, and a
statement that lasts longer goes on for as long as the server answers a new connection.
"""

from __future__ import annotations

import contextvars
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, unquote

from ketl.errors import DefinitionError, require

if TYPE_CHECKING:
    from sqlalchemy import URL

T = TypeVar("T")

CONNECT_SECONDS = 30
_CANCEL_SECONDS = 3
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
_SSL_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")
_PLAIN_FILE = re.compile(r"(sqlite|duckdb):///(?!:memory:|md:)([^?%]+)")
_PLAIN_POSTGRES = re.compile(
    r"(?:postgres|postgresql(?:\+psycopg)?)://(?:([^:/@?]*)(?::([^/@?]*))?@)?"
    r"([\w.-]+)(?::(\d+))?(?:/([^@?]*))?(?:\?([^@]*))?",
    re.ASCII,
)


class Silent(TimeoutError):
    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"the server has not answered for {seconds:g} seconds. If it is only slow, raise "
            "connect_timeout in the URL"
        )


def plain_file(url: object) -> tuple[str, Path] | None:
    """The family and file in an embedded database's URL, if it has no options or escapes.

    Such a file is opened by its driver, since importing SQLAlchemy is a third of a small run.
    """
    found = _PLAIN_FILE.fullmatch(url) if isinstance(url, str) else None
    return (found[1], Path(os.path.realpath(found[2]))) if found else None


class PlainURL(NamedTuple):
    """The parts of a PostgreSQL URL, under SQLAlchemy's names."""

    username: str | None
    password: str | None
    host: str
    port: int | None
    database: str | None
    query: dict[str, str]

    def connect(self) -> Any:
        login = {"user": self.username, "password": self.password, "dbname": self.database}
        options = {"host": self.host, "port": self.port, **login, **self.query}
        return require("psycopg", "postgres").connect(**options, autocommit=True)


def plain_postgres(url: object) -> PlainURL | None:
    """If it names one host in the usual way. psycopg then opens it, as for `plain_file`."""
    if not (found := _PLAIN_POSTGRES.fullmatch(url) if isinstance(url, str) else None):
        return None
    *texts, query = found.groups()
    username, password, host, port, database = (unquote(x) if x else None for x in texts)
    options = dict(pairs := parse_qsl(query or ""))
    if len(options) < len(pairs) or not options.keys().isdisjoint(("host", "port")):
        return None
    return PlainURL(username, password, str(host), int(port) if port else None, database, options)


def time_limit(url: URL | PlainURL) -> float:
    """Seconds that a server may take to answer a new connection."""
    given = str(url.query.get("connect_timeout", ""))
    return (int(given) if given.isdecimal() else 0) or CONNECT_SECONDS


def within(seconds: float, action: Callable[[], T]) -> T:
    """The action's result, or Silent. Drivers' own limits cover only part of a handshake."""
    result: Future[T] = Future()

    def act() -> None:
        try:
            result.set_result(action())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=[act], daemon=True)
    thread.start()
    thread.join(seconds)
    if not result.done():
        raise Silent(seconds)
    return result.result()


def with_tls(url: URL) -> tuple[URL, dict[str, Any]]:
    """The URL and `connect_args` for PyMySQL, which does not know MySQL's own `ssl-mode`."""
    if url.drivername.rpartition("+")[2] != "pymysql":
        return url, {}
    given = {k: str(v) for k, v in url.query.items() if k.lower().startswith("ssl")}
    options = {k.lower()[3:].lstrip("-_"): v for k, v in given.items()}
    mode = options.get("mode", "").upper().replace("-", "_")
    if not mode:
        return url, {}
    if mode not in _SSL_MODES:
        raise DefinitionError(f"ssl-mode cannot be {mode!r}. Use one of {', '.join(_SSL_MODES)}.")
    url = url.difference_update_query(given)
    if mode == "DISABLED":
        return url, {"ssl_disabled": True}
    if mode == "PREFERRED" and len(options) == 1:
        return url, {}
    import ssl

    context = ssl.create_default_context(cafile=options.get("ca"), capath=options.get("capath"))
    # The certificates that MySQL makes for itself do not pass the strict checks.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = mode == "VERIFY_IDENTITY"
    if not mode.startswith("VERIFY") and not options.keys() & {"ca", "capath"}:
        context.verify_mode = ssl.CERT_NONE
    if "cert" in options:
        context.load_cert_chain(options["cert"], options.get("key"))
    if "cipher" in options:
        context.set_ciphers(options["cipher"])
    return url, {"ssl": context}


class Watchdog:
    """Watches one driver's connection to PostgreSQL or MySQL while it is `waiting`.

    `connect` opens another connection to the same server. Once `pooled` is set, that one is
    sent no query, which might have to queue behind the statement that is being watched.
    """

    def __init__(self, connection: Any, connect: Callable[[], Any], seconds: float) -> None:
        self.pooled = False
        # Why the connection was cut, if it was.
        self.cause: BaseException | None = None
        # Whether the server has failed to answer a new connection.
        self.silent = False
        self._connection, self._connect, self._seconds = connection, connect, seconds
        self._socket = _socket_of(connection)
        self._since: float | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._socket:
            self._socket.close()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Goes round each call that waits for the server. An interrupt ends the statement."""
        before, self._since = self._since, time.monotonic()
        try:
            yield
        except Exception:
            if self.cause:
                raise self.cause from None
            raise
        except BaseException as interrupt:
            self.cancel(interrupt)
            raise
        finally:
            self._since = before

    def cancel(self, cause: BaseException) -> None:
        """End the statement and the connection, from any thread. Its caller gets `cause`."""
        if self.cause is None:
            self.cause = cause
            # A server does not notice that a client has hung up until the statement ends.
            self._ask(self._cancel_statement, _CANCEL_SECONDS)
            self._hang_up()

    def _watch(self) -> None:
        while not self._closed.wait(self._seconds / 2):
            since = self._since
            overdue = since is not None and time.monotonic() - since > self._seconds
            if overdue and not self._ask(self._probe, self._seconds) and self._since == since:
                self.cause = self.cause or Silent(self._seconds)
                self._hang_up()

    def _ask(self, request: Callable[[], None], seconds: float) -> bool:
        """Whether the server reacts. An error, such as "too many connections", shows life too."""
        started = time.monotonic()
        with suppress(Exception):
            within(seconds, request)
        # The driver's own limit may have ended the request a moment before ours.
        self.silent = time.monotonic() - started > 0.9 * seconds
        return not self.silent

    def _probe(self) -> None:
        with closing(self._connect()) as other:
            if not self.pooled:
                other.cursor().execute("SELECT 1")

    def _cancel_statement(self) -> None:
        connection = self._connection
        if hasattr(connection, "thread_id"):
            with closing(self._connect()) as other:
                other.cursor().execute(f"KILL {connection.thread_id():d}")
        else:
            getattr(connection, "cancel_safe", connection.cancel)()

    def _hang_up(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


def _socket_of(connection: Any) -> socket.socket | None:
    """A second handle on the driver's socket, with keepalives for a path that drops packets."""
    # PyMySQL has no public way to it.
    owner = getattr(connection, "_sock", connection)
    if not hasattr(owner, "fileno") or os.name != "posix":
        return None
    blocking = os.get_blocking(owner.fileno())
    handle = socket.socket(fileno=os.dup(owner.fileno()))
    # A default timeout would have changed this for both handles.
    os.set_blocking(handle.fileno(), blocking)
    with suppress(OSError, AttributeError):
        handle.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            handle.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return handle
