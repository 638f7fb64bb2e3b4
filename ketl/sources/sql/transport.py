"""Lists and reads a SQLSource, all in one transaction so that its files agree."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa

from ketl.errors import SourceError
from ketl.files import RemoteFile
from ketl.globs import matches
from ketl.settings import as_list
from ketl.sources.incremental import Span
from ketl.sources.records import mark
from ketl.sources.sql.connection import Server, Snapshot, bound
from ketl.sources.transport import Fetched, Transport

_MOST_PARTS = 10_000


@dataclass(frozen=True)
class Request:
    """What a SQLSource asks for, by the names of its settings."""

    name: str | None
    tables: list[str]
    schema: str | None
    query: str | None
    parameters: Mapping[str, Any]
    split_by: str | Mapping[str, str] | None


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
    bytes_vary = True

    def __init__(self, server: Server, request: Request) -> None:
        self._label, self._request = server.label, request
        self._snapshot = Snapshot(server)
        self._lock = threading.Lock()
        self._found: dict[str, _Part] | None = None
        self._shapes: dict[str | None, tuple[dict[str, Any], list[str]]] = {None: ({}, [])}

    def walk(self, glob: str) -> Iterator[RemoteFile]:
        return (RemoteFile(path, part.meta) for path, part in self._parts().items())

    def fetch(self, remote: RemoteFile, target: Path, known: str | None) -> Fetched:
        self._write(remote, target, None)
        return Fetched(True)

    def fetch_span(self, remote: RemoteFile, target: Path, span: Span, key: Sequence[str]) -> int:
        from ketl.sources.sql.increments import settle

        self._write(remote, target, span)
        try:
            return settle(target, span)
        except SourceError as error:
            raise SourceError(f"{remote.path} of {self._label}: {error}") from None

    def _write(self, remote: RemoteFile, target: Path, span: Span | None) -> None:
        from ketl.sources.sql.reading import read
        from ketl.sources.sql.spool import write_parquet

        if (part := self._parts().get(remote.path)) is None:
            raise SourceError(f"{remote.path} is no longer in {self._label}. Run again.")

        def write(connection: sa.Connection) -> int:
            declared, key = self._shape(connection, part.table)
            if span and span.lowest:
                select = self._select_span(part, span, connection.dialect.name, declared)
            else:
                select = self._select(part, key)
            columns, chunks = read(connection, select, declared)
            with closing(chunks):
                return write_parquet(columns, map(self._unless_stopped, chunks), target)

        rows = self._snapshot.run(remote.path, write)
        if part.column and rows != part.rows:
            raise SourceError(
                f"{remote.path} was listed with {part.rows} rows and read with {rows}. "
                "Run again, or `split_by` a column of integers, dates or text."
            )

    def is_equivalent(self, remote: RemoteFile, fetched: Path, cached: Path) -> bool:
        from ketl.sources.sql.spool import same_rows

        _, key = self._shapes.get(self._parts()[remote.path].table, ({}, []))
        return same_rows(fetched, cached, ordered=bool(key))

    def close(self) -> None:
        self._snapshot.close()

    def _unless_stopped(self, chunk: Any) -> Any:
        self._snapshot.check()
        return chunk

    def _parts(self) -> dict[str, _Part]:
        request = self._request
        with self._lock:
            if self._found is None:
                found = {}
                if request.query is not None:
                    stem = quote(request.name or "query", safe="")
                    if request.parameters or not request.name:
                        text = "" if request.name else request.query.split()
                        stem += mark(text, request.parameters)
                    found = self._split(stem, None, {"table": request.name} if request.name else {})
                for table in self._tables():
                    found |= self._split(quote(table, safe=" "), table, {"table": table})
                self._found = found
            return self._found

    def _tables(self) -> list[str]:
        request = self._request
        if request.query is not None:
            return []
        globs = [name for name in request.tables if "*" in name]
        found = [name for name in request.tables if "*" not in name]

        def list_names(connection: sa.Connection) -> list[str]:
            return sa.inspect(connection).get_table_names(request.schema) if globs else []

        # Even with no glob, so that a server that is down fails the source once.
        for name in sorted(self._snapshot.run("its tables", list_names)):
            wanted = any(matches(name.replace("/", " "), glob) for glob in globs)
            if wanted and not name.startswith("_ketl_"):
                found.append(name)
        return list(dict.fromkeys(found))

    def _split(self, stem: str, table: str | None, meta: dict[str, Any]) -> dict[str, _Part]:
        column = self._request.split_by
        if isinstance(column, Mapping):
            column = column.get(meta.get("table", ""))
        if not column:
            return {f"{stem}.parquet": _Part(meta, table)}
        by = self._relation(table, [column]).c[column]
        counting = sa.select(by, sa.func.count()).group_by(by).limit(_MOST_PARTS + 1)
        counts = self._snapshot.run(f"{stem} by {column}", lambda c: c.execute(counting).all())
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
        given = self._request.parameters
        text = (self._request.query or "").strip().rstrip(";")
        # Any other colon is the query's own, as in '12:30' or a cast.
        text = re.sub(r"(?<![:\w\\]):(\w+)", lambda m: m[0] if m[1] in given else "\\" + m[0], text)
        many = {name: isinstance(value, list | tuple) for name, value in given.items()}
        bound: list[Any] = [sa.bindparam(k, v, expanding=many[k]) for k, v in given.items()]
        return sa.text(text + "\n").bindparams(*bound)

    def _relation(self, table: str | None, names: list[str]) -> Any:
        columns: list[Any] = [sa.column(name) for name in names]
        if table is None:
            return self._query().columns(*columns).subquery("q")
        return sa.table(table, *columns, schema=self._request.schema).alias("q")

    def _select(self, part: _Part, key: list[str]) -> Any:
        if part.table is None and not part.column:
            return self._query()
        relation = self._relation(part.table, list({*key, *as_list(part.column)}))
        select = sa.select(sa.text("*")).select_from(relation)
        if part.column:
            by = relation.c[part.column]
            values = list(map(bound, part.values))
            select = select.where(by.is_(None) if part.values == [None] else by.in_(values))
        return select.order_by(*(relation.c[name] for name in key))

    def _select_span(self, part: _Part, span: Span, dialect: str, declared: dict[str, Any]) -> Any:
        """In no order, which could lead the database past the column's index."""
        from ketl.sources.sql.increments import condition

        name = span.settings.field
        relation = self._relation(part.table, [name])
        select = sa.select(sa.text("*")).select_from(relation)
        return select.where(condition(relation.c[name], span, dialect, declared.get(name)))

    def _shape(
        self, connection: sa.Connection, table: str | None
    ) -> tuple[dict[str, Any], list[str]]:
        """A table's declared types, and its primary key."""
        if table is not None and table not in self._shapes:
            inspector, schema = sa.inspect(connection), self._request.schema
            self._shapes[table] = (
                {c["name"]: c["type"] for c in inspector.get_columns(table, schema)},
                inspector.get_pk_constraint(table, schema)["constrained_columns"],
            )
        return self._shapes[table]
