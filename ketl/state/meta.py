"""Where the cache index and the run history are kept."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ketl.errors import StateError, require
from ketl.redact import public_url
from ketl.state.layout import META_FILE, home_folder

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine, Table

T = TypeVar("T")

_ATTEMPTS = 4
# The driver that ketl's extras bring, for a URL that names none.
_DRIVERS = {
    "postgres": ("postgresql", "psycopg", "postgres"),
    "postgresql": ("postgresql", "psycopg", "postgres"),
    "mysql": ("mysql", "pymysql", "mysql"),
    "mariadb": ("mariadb", "pymysql", "mysql"),
}


class MetaStore:
    """JSON values under text keys, in named sections.

    Hooks: `read(section)`, `write(section, items)`, `delete(section, keys)`, `sections()` and
    `close()`. All but `close` are required.

    ketl builds it as `cls(url)`. Other processes may use the same store at the same time.
    """

    def __init__(self, url: str | None = None) -> None:
        self.url = url

    def read(self, section: str) -> dict[str, Any]:
        """All of a section's items. An unknown section has none."""
        raise NotImplementedError

    def write(self, section: str, items: Mapping[str, Any]) -> None:
        """Add or replace these items, and leave the section's others alone."""
        raise NotImplementedError

    def delete(self, section: str, keys: Iterable[str]) -> None:
        """Remove these keys, where they exist."""
        raise NotImplementedError

    def sections(self) -> list[str]:
        """The names of the sections that hold anything."""
        raise NotImplementedError

    def close(self) -> None:
        """Release connections."""


class SQLMetaStore(MetaStore):
    """The table `_ketl_meta` at any SQLAlchemy URL; by default, in a SQLite file in ketl's home."""

    def read(self, section: str) -> dict[str, Any]:
        def fetch(connection: Connection, table: Table) -> dict[str, Any]:
            query = table.select().with_only_columns(table.c.item)
            items = connection.scalars(query.where(table.c.section_hash == _hash(section))).all()
            return dict(json.loads(f"[{','.join(items)}]"))

        return self._transact(fetch)

    def write(self, section: str, items: Mapping[str, Any]) -> None:
        shared = {"section_hash": _hash(section), "section": json.dumps(section)}
        rows = [
            shared | {"key_hash": _hash(key), "item": json.dumps([key, value])}
            for key, value in items.items()
        ]

        def replace(connection: Connection, table: Table) -> None:
            _delete(connection, table, section, [row["key_hash"] for row in rows])
            connection.execute(table.insert(), rows)

        if rows:
            self._transact(replace)

    def delete(self, section: str, keys: Iterable[str]) -> None:
        if hashes := [_hash(key) for key in keys]:
            self._transact(lambda connection, table: _delete(connection, table, section, hashes))

    def sections(self) -> list[str]:
        def fetch(connection: Connection, table: Table) -> list[str]:
            query = table.select().with_only_columns(table.c.section_hash, table.c.section)
            return sorted(json.loads(name) for _, name in connection.execute(query.distinct()))

        return self._transact(fetch)

    def close(self) -> None:
        if opened := vars(self).pop("_opened", None):
            opened[0].dispose()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_opened", "_lock")}

    def _transact(self, work: Callable[[Connection, Table], T]) -> T:
        """Try again at once if need be: two writers may race to add one key, or the table."""
        from sqlalchemy.exc import SQLAlchemyError

        url = self.url or f"sqlite:///{home_folder() / META_FILE}"
        with vars(self).setdefault("_lock", threading.Lock()):
            for _ in range(_ATTEMPTS):
                try:
                    if "_opened" not in vars(self):
                        self._opened = _open(url)
                    engine, table = self._opened
                    with engine.begin() as connection:
                        return work(connection, table)
                except (SQLAlchemyError, ImportError, OSError, ValueError) as error:
                    cause = getattr(error, "orig", None) or error
                    self.close()
        remedy = (
            "If the file is damaged, delete it or its whole folder: that costs downloads and "
            "history, never a wrong table."
            if url.startswith("sqlite")
            else "Check the server, and the URL that `ketl config` shows."
        )
        raise StateError(f"ketl's index at {public_url(url)} cannot be used: {cause}. {remedy}")


def compact(store: MetaStore) -> None:
    """SQLite keeps what was deleted in its file until it is rewritten."""

    def vacuum(connection: Connection, table: Table) -> None:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("VACUUM")

    if isinstance(store, SQLMetaStore):
        store._transact(vacuum)


def _hash(text: str) -> str:
    """Keys are compared by hash, since databases differ on case, padding and length."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _delete(connection: Connection, table: Table, section: str, hashes: list[str]) -> None:
    statement = table.delete().where(table.c.section_hash == _hash(section))
    for start in range(0, len(hashes), 900):
        connection.execute(statement.where(table.c.key_hash.in_(hashes[start : start + 900])))


def _open(address: str) -> tuple[Engine, Table]:
    import sqlalchemy as sa

    url = sa.make_url(address)
    if url.drivername in _DRIVERS:
        dialect, driver, extra = _DRIVERS[url.drivername]
        require(driver, extra)
        url = url.set(drivername=f"{dialect}+{driver}")
    backend = url.get_backend_name()
    options = {}
    if backend == "sqlite":
        options = {"timeout": 60, "check_same_thread": False}
        Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
    # MySQL picks its smallest text type that holds this length.
    long_text = sa.Text(2**31 - 1) if backend in ("mysql", "mariadb") else sa.Text()
    table = sa.Table(
        "_ketl_meta",
        sa.MetaData(),
        sa.Column("section_hash", sa.String(32), primary_key=True),
        sa.Column("key_hash", sa.String(32), primary_key=True),
        sa.Column("section", sa.Text, nullable=False),
        sa.Column("item", long_text, nullable=False),
    )
    engine = sa.create_engine(url, connect_args=options, hide_parameters=True)
    try:
        table.create(engine, checkfirst=True)
    except BaseException:
        engine.dispose()
        raise
    return engine, table
