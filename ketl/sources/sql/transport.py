"""Lists and reads a SQLSource, all in one transaction so that its files agree."""

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import sqlalchemy as sa

from ketl.errors import SourceError, require
from ketl.files import RemoteFile
from ketl.globs import matches
from ketl.redact import scrub
from ketl.settings import as_list, secrets_of
from ketl.sources.records import distinct, mark
from ketl.sources.sql.values import Spool
from ketl.sources.transport import Fetched, Transport

if TYPE_CHECKING:
    from ketl.sources.sql.source import SQLSource

_MOST_PARTS = 10_000
_CHUNK = 10_000
# For a URL that names no driver: the one to use, its module, and the extra that brings it.
_DRIVERS = {
    "postgres": ("postgresql+psycopg", "psycopg", "postgres"),
    "postgresql": ("postgresql+psycopg", "psycopg", "postgres"),
    "mysql": ("mysql+pymysql", "pymysql", "mysql"),
    "mariadb": ("mariadb+pymysql", "pymysql", "mysql"),
    "duckdb": ("duckdb", "duckdb_sqlalchemy", "duckdb"),
}


@dataclass
class _Part:
    meta: dict[str, Any]
    # None for the source's query.
    table: str | None
    column: str | None = None
    # Several, where SQLite holds both 1 and '1'.
    values: list[Any] = field(default_factory=list)
    rows: int = 0


class SQLTransport(Transport):
    def __init__(self, source: "SQLSource") -> None:
        self._source = source
        self._lock = threading.RLock()
        self._stack = ExitStack()
        self._connection: sa.Connection | None = None
        self._found: dict[str, _Part] | None = None
        self._shapes: dict[str, tuple[dict[str, Any], list[str]]] = {}

    def walk(self, glob: str) -> Iterator[RemoteFile]:
        return (RemoteFile(path, part.meta) for path, part in self._parts().items())

    def fetch(self, remote: RemoteFile, target: Path, known: str | None) -> Fetched:
        if (part := self._parts().get(remote.path)) is None:
            raise SourceError(f"{remote.path} is no longer in {self._source._url}. Run again.")
        with Spool(target.parent) as spool:
            with self._connected(remote.path) as connection:
                declared, key = self._shape(connection, part.table)
                options = {"stream_results": True, "max_row_buffer": _CHUNK}
                with connection.execute(self._select(part, key), execution_options=options) as rows:
                    names = list(rows.keys())
                    spool.start(distinct(names), [declared.get(name) for name in names])
                    while chunk := rows.fetchmany(_CHUNK):
                        spool.add(list(map(tuple, chunk)))
            if part.column and spool.rows != part.rows:
                raise SourceError(
                    f"{remote.path} was listed with {part.rows} rows and read with {spool.rows}. "
                    "Run again, or `split_by` a column of integers, dates or text."
                )
            if spool.fingerprint != known:
                spool.write(target)
            return Fetched(spool.fingerprint != known, spool.fingerprint)

    def close(self) -> None:
        self._connection = None
        with suppress(sa.exc.SQLAlchemyError):
            self._stack.close()

    def _parts(self) -> dict[str, _Part]:
        source = self._source
        with self._lock:
            if self._found is None:
                found = {}
                if source.query is not None:
                    stem = quote(source.name or "query", safe="")
                    if source.parameters or not source.name:
                        text = "" if source.name else source.query.split()
                        stem += mark(text, source.parameters)
                    found = self._split(stem, None, {"table": source.name} if source.name else {})
                for table in self._tables():
                    found |= self._split(quote(table, safe=" "), table, {"table": table})
                self._found = found
            return self._found

    def _tables(self) -> list[str]:
        source = self._source
        if source.query is not None:
            return []
        wanted = ["*"] if source.tables is None else as_list(source.tables)
        globs = [name for name in wanted if "*" in name]
        found = [name for name in wanted if "*" not in name]
        with self._connected("its tables") as connection:
            if globs:
                names = sorted(sa.inspect(connection).get_table_names(source.schema))
                names = [name for name in names if not name.startswith("_ketl_")]
                found += [n for n in names if any(matches(n.replace("/", " "), g) for g in globs)]
        return list(dict.fromkeys(found))

    def _split(self, stem: str, table: str | None, meta: dict[str, Any]) -> dict[str, _Part]:
        column = self._source.split_by
        if isinstance(column, Mapping):
            column = column.get(meta.get("table", ""))
        if not column:
            return {f"{stem}.parquet": _Part(meta, table)}
        by = self._relation(table, [column]).c[column]
        counting = sa.select(by, sa.func.count()).group_by(by).limit(_MOST_PARTS + 1)
        with self._connected(f"{stem} by {column}") as connection:
            counts = connection.execute(counting).all()
        if len(counts) > _MOST_PARTS:
            raise SourceError(
                f"{stem} has over {_MOST_PARTS:,} values of {column}, and each would be a file. "
                "Set `split_by` to a coarser column."
            )
        parts: dict[str, _Part] = {}
        for value, rows in counts:
            plain = value is None or isinstance(value, int)
            label = value if plain else value.hex() if isinstance(value, bytes) else str(value)
            name = "-is-null" if value is None else f"={quote(str(label), safe=' :')}"
            path = f"{stem}/{quote(column, safe=' ')}{name}.parquet"
            part = parts.setdefault(path, _Part({column: label} | meta, table, column))
            part.values.append(value)
            part.rows += rows
        # An emptied table is a file with no rows, so that it does not look like a failed listing.
        return dict(sorted(parts.items())) or {
            f"{stem}/{quote(column, safe=' ')}-is-null.parquet": _Part({column: None} | meta, table)
        }

    def _query(self) -> sa.TextClause:
        given = self._source.parameters
        text = (self._source.query or "").strip().rstrip(";")
        # Any other colon is the query's own, as in '12:30' or a cast.
        text = re.sub(r"(?<![:\w\\]):(\w+)", lambda m: m[0] if m[1] in given else "\\" + m[0], text)
        many = {name: isinstance(value, list | tuple) for name, value in given.items()}
        bound: list[Any] = [sa.bindparam(k, v, expanding=many[k]) for k, v in given.items()]
        return sa.text(text + "\n").bindparams(*bound)

    def _relation(self, table: str | None, names: list[str]) -> Any:
        columns: list[Any] = [sa.column(name) for name in names]
        if table is None:
            return self._query().columns(*columns).subquery("q")
        return sa.table(table, *columns, schema=self._source.schema).alias("q")

    def _select(self, part: _Part, key: list[str]) -> Any:
        if part.table is None and not part.column:
            return self._query()
        relation = self._relation(part.table, list({*key, *as_list(part.column)}))
        select = sa.select(sa.text("*")).select_from(relation)
        if part.column:
            by = relation.c[part.column]
            # With no type, a value goes back to the driver just as it came.
            values = [sa.bindparam(None, v, type_=_AsItIs()) for v in part.values]
            select = select.where(by.is_(None) if part.values == [None] else by.in_(values))
        return select.order_by(*(relation.c[name] for name in key))

    def _shape(
        self, connection: sa.Connection, table: str | None
    ) -> tuple[dict[str, Any], list[str]]:
        """A table's declared types, and its primary key."""
        if table is None:
            return {}, []
        if table not in self._shapes:
            inspector, schema = sa.inspect(connection), self._source.schema
            self._shapes[table] = (
                {c["name"]: c["type"] for c in inspector.get_columns(table, schema)},
                inspector.get_pk_constraint(table, schema)["constrained_columns"],
            )
        return self._shapes[table]

    @contextmanager
    def _connected(self, subject: str) -> Iterator[sa.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._connect()
                yield self._connection
            except (sa.exc.SQLAlchemyError, ImportError, ValueError) as error:
                self.close()
                cause = getattr(error, "orig", None) or error
                found = scrub(" ".join(str(cause).split()), secrets_of(self._source))
                # SQLAlchemy's error would show the statement and its parameters.
                raise SourceError(
                    f"{self._source._url}: cannot read {subject} ({type(cause).__name__}: {found})."
                    " Check the source's `url`, `tables`, `query` and `split_by`."
                ) from None

    def _connect(self) -> sa.Connection:
        engine, url = self._source.url, self._source._database
        backend = url.get_backend_name()
        if not isinstance(engine, sa.Engine):
            if url.drivername in _DRIVERS:
                scheme, module, extra = _DRIVERS[url.drivername]
                require(module, extra)
                url = url.set(drivername=scheme)
            on_disk = backend in ("sqlite", "duckdb") and ":" not in (url.database or ":")
            if on_disk and not os.path.exists(url.database):
                # Connecting would make an empty one.
                raise SourceError(f"{url.database} does not exist. Check the source's `url`.")
            engine = sa.create_engine(url)
            self._stack.callback(engine.dispose)
        connection = self._stack.enter_context(engine.connect())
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
        return connection


class _AsItIs(sa.types.UserDefinedType[Any]):
    cache_ok = True
