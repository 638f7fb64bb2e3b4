"""One connection to a database: its statements, transactions and errors."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ketl.errors import Busy, KetlError, LoadError
from ketl.load.database.faults import DryRunDone
from ketl.load.destination import Refused, Stale
from ketl.redact import scrub

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from ketl.load.database.address import Address


class Client:
    begin = "BEGIN"

    def __init__(self, address: Address, scratch: Path) -> None:
        self.address = address
        self.scratch = scratch
        # While it is open, SQLAlchemy's connection, if it has one, and the driver's.
        self.wrapper: Connection | None = None
        self.handle: Any = None
        self.in_transaction = False

    @property
    def raw(self) -> Any:
        """The driver's connection, opened on first use."""
        self.open()
        return self.handle

    def open(self) -> None:
        if self.handle is None:
            self.connect()

    def connect(self) -> None:
        self.wrapper = self.address.make_engine().connect()
        self.handle = self.wrapper.connection.driver_connection

    def close(self) -> None:
        connection, self.wrapper, self.handle = self.wrapper or self.handle, None, None
        if connection is not None:
            with suppress(Exception):
                connection.close()

    def waiting(self) -> AbstractContextManager[None]:
        """Goes round each statement, so that an interrupt or a dead server can end it."""
        return nullcontext()

    def run(self, sql: str) -> list[Any]:
        with self.waiting(), closing(self.raw.cursor()) as cursor:
            cursor.execute(sql)
            return self.rows_of(cursor)

    def rows_of(self, cursor: Any) -> list[Any]:
        return list(cursor.fetchall()) if cursor.description else []

    def top(self, sql: str, limit: int) -> list[Any]:
        return self.run(f"{sql} LIMIT {limit:d}")

    def first(self, sql: str) -> Any:
        """The first row of a query, or None."""
        return next(iter(self.top(sql, 1)), None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.open()
        self.in_transaction = True
        try:
            self.run(self.begin)
            yield
            self.run("COMMIT")
        except BaseException as error:
            self.rollback(error)
            raise
        finally:
            self.in_transaction = False

    def restart(self, commit: bool) -> None:
        """End the transaction, and go on in another."""
        self.run("COMMIT" if commit else "ROLLBACK")
        self.run(self.begin)

    def rollback(self, error: BaseException) -> None:
        # The database may have rolled back already.
        with suppress(Exception):
            self.run("ROLLBACK")

    @contextmanager
    def writing(self, lock: int) -> Iterator[None]:
        """A transaction, with everybody else who wants this lock shut out."""
        with self.transaction():
            yield

    def also_locking(self, lock: int) -> AbstractContextManager[object]:
        """Within `writing`, shut out those who want another lock as well."""
        return nullcontext()

    def patiently(self) -> Iterator[None]:
        """Yield again and again until patience runs out, then raise Busy."""
        deadline = time.monotonic() + self.address.patience
        yield
        while time.monotonic() < deadline:
            time.sleep(0.05)
            yield
        raise self.busy()

    def busy(self) -> Busy:
        return Busy(
            f"Another program has held a lock in {self.address.place} for more than "
            f"{self.address.patience:g} seconds. Run again later, or raise `lock_timeout`."
        )

    # Errors

    def verdict(self, error: BaseException) -> str:
        """Whether the driver's error means "refused", "busy", "stale" or some other "fault"."""
        names = {kind.__name__ for kind in type(error).__mro__}
        return "refused" if names & {"IntegrityError", "DataError"} else "fault"

    def advice(self, refusal: BaseException) -> str:
        return "Mend the file or its transformer, or alter the table."

    def words(self, error: BaseException) -> str:
        """What a driver's error says, in short and without secrets."""
        said = scrub(str(getattr(error, "orig", None) or error), self.address.secrets)
        return " ".join(said.split())[:400].rstrip(".")

    @contextmanager
    def translating(self, subject: str = "") -> Iterator[None]:
        """Raise ketl's errors in place of a driver's, which may hold passwords or whole rows."""
        try:
            yield
        except (KetlError, Refused, DryRunDone):
            raise
        except Exception as error:
            origin = type(error).__module__
            if origin == "builtins" and not isinstance(error, OSError | UnicodeError):
                raise
            cause = getattr(error, "orig", None) or error
            words, place = self.words(error), self.address.place
            result = {
                "refused": Refused(f"{words}. {self.advice(cause)}"),
                "busy": self.busy(),
                "stale": Stale(f"Another run is writing to {place}."),
                "fault": LoadError(
                    f"{subject}{place} reports: {words}. Run again once that is mended."
                ),
            }[self.verdict(cause)]
            try:
                raise result from None
            finally:
                result.__context__ = None
