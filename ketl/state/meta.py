"""Where the cache index and the run history are kept."""

from __future__ import annotations

import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from ketl.connections import plain_file
from ketl.errors import KetlError, StateError, require
from ketl.redact import public_url
from ketl.state.layout import META_FILE, home_folder

_ATTEMPTS = 4
_SQLITE_OPTIONS: dict[str, Any] = {"timeout": 60, "check_same_thread": False}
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
        rows = self._transact(_Statement(f"SELECT item {_rows_of(section)}"))
        return dict(json.loads(f"[{','.join(sorted(item for (item,) in rows))}]"))

    def write(self, section: str, items: Mapping[str, Any]) -> None:
        shared = {"section_hash": _hash(section), "section": json.dumps(section)}
        rows = [
            shared | {"key_hash": _hash(key), "item": json.dumps([key, value])}
            for key, value in items.items()
        ]
        # In the order of the index, so that writing and reading do not jump about the table.
        rows.sort(key=itemgetter("key_hash"))
        insert = (
            "INSERT INTO {table} (section_hash, key_hash, section, item) "
            "VALUES (:section_hash, :key_hash, :section, :item)"
        )
        if rows:
            self._transact(*_deletions(section, items), _Statement(insert, rows))

    def delete(self, section: str, keys: Iterable[str]) -> None:
        if statements := _deletions(section, keys):
            self._transact(*statements)

    def sections(self) -> list[str]:
        rows = self._transact(_Statement("SELECT DISTINCT section_hash, section FROM {table}"))
        return sorted(json.loads(name) for _, name in rows)

    def close(self) -> None:
        if opened := vars(self).pop("_opened", None):
            opened.close()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_opened", "_lock")}

    def _transact(self, *statements: _Statement) -> list[Any]:
        """The last statement's rows. Two writers may race to add one key, or the table."""
        url = self.url or f"sqlite:///{home_folder() / META_FILE}"
        with vars(self).setdefault("_lock", threading.Lock()):
            for _ in range(_ATTEMPTS):
                try:
                    if "_opened" not in vars(self):
                        self._opened = _open(url)
                    return self._opened.transact(statements)
                except KetlError:
                    raise
                except Exception as error:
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
    if isinstance(store, SQLMetaStore) and (store.url or "sqlite").startswith("sqlite"):
        store._transact(_Statement("VACUUM"))


class _Statement(NamedTuple):
    sql: str
    # Values for its placeholders. It runs once for each.
    rows: Sequence[Mapping[str, str]] = ()


def _hash(text: str) -> str:
    """Keys are compared by hash, since databases differ on case, padding and length."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def _rows_of(section: str) -> str:
    return f"FROM {{table}} WHERE section_hash = '{_hash(section)}'"


def _deletions(section: str, keys: Iterable[str]) -> list[_Statement]:
    hashes = [f"'{_hash(key)}'" for key in keys]
    lists = (", ".join(hashes[start : start + 900]) for start in range(0, len(hashes), 900))
    return [_Statement(f"DELETE {_rows_of(section)} AND key_hash IN ({each})") for each in lists]


def _open(url: str) -> _SQLiteFile | _Engine:
    plain = plain_file(url)
    return _SQLiteFile(plain[1]) if plain and plain[0] == "sqlite" else _Engine(url)


class _SQLiteFile:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._connection: sqlite3.Connection = sqlite3.connect(path, **_SQLITE_OPTIONS)

    def transact(self, statements: Iterable[_Statement]) -> list[Any]:
        with self._connection as connection:
            connection.execute(
                "CREATE TABLE IF NOT EXISTS _ketl_meta (section_hash TEXT NOT NULL, "
                "key_hash TEXT NOT NULL, section TEXT NOT NULL, item TEXT NOT NULL, "
                "PRIMARY KEY (section_hash, key_hash))"
            )
            for sql, rows in statements:
                sql = sql.format(table="_ketl_meta")
                cursor = connection.executemany(sql, rows) if rows else connection.execute(sql)
            return cursor.fetchall()

    def close(self) -> None:
        self._connection.close()


class _Engine:
    def __init__(self, address: str) -> None:
        import sqlalchemy as sa

        url = sa.make_url(address)
        if url.drivername in _DRIVERS:
            dialect, driver, extra = _DRIVERS[url.drivername]
            require(driver, extra)
            url = url.set(drivername=f"{dialect}+{driver}")
        backend = url.get_backend_name()
        options = {}
        if backend == "sqlite":
            options = _SQLITE_OPTIONS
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
        self._engine = sa.create_engine(url, connect_args=options, hide_parameters=True)
        self._table = self._engine.dialect.identifier_preparer.format_table(table)
        try:
            table.create(self._engine, checkfirst=True)
        except BaseException:
            self.close()
            raise

    def transact(self, statements: Iterable[_Statement]) -> list[Any]:
        from sqlalchemy import text

        with self._engine.begin() as connection:
            for sql, rows in statements:
                result = connection.execute(text(sql.format(table=self._table)), rows or None)
            return list(result) if result.returns_rows else []

    def close(self) -> None:
        self._engine.dispose()
