"""Runs a query and hands its rows to a spool, in the way that suits each database."""

import re
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import compress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from ketl.errors import SourceError
from ketl.sources.sql.values import Cells, Column

# The columns of a result, and its chunks, each with the cells of every column.
Chunks = Generator[Sequence[Cells], None, None]
Result = tuple[list[Column], Chunks]

_CHUNK_ROWS = 20_000
_STREAM = {"stream_results": True, "max_row_buffer": _CHUNK_ROWS}
_CHUNK_BYTES = 2**21
_MYSQL_FLOAT, _MYSQL_TIMESTAMP = 4, 7
# The codes of MySQL's integers, decimals and dates, whose text Arrow reads as PyMySQL does.
_MYSQL_DATES = {10, 12}
_MYSQL_PLAIN = {1, 2, 3, 8, 9, 246, *_MYSQL_DATES, _MYSQL_TIMESTAMP}
# PostgreSQL's types whose text Arrow reads as psycopg does.
_PLAIN_TYPES = {
    *("bool", "int2", "int4", "int8", "float4", "float8", "numeric"),
    *("text", "varchar", "bpchar", "name", "uuid", "json", "jsonb", "interval", "timetz"),
    *("date", "time", "timestamp", "timestamptz"),
}


def read(connection: sa.Connection, statement: Any, declared: Mapping[str, Any]) -> Result:
    """`declared` has the SQLAlchemy types of the columns, as far as they are known."""
    dialect = connection.dialect
    if dialect.name in ("mysql", "mariadb"):
        return _read_mysql(connection, statement, declared)
    if dialect.driver == "psycopg":
        driver: Any = connection.connection.dbapi_connection
        # Redshift, which cannot copy a query, calls itself version 8.
        if driver.info.encoding == "utf-8" and driver.info.server_version >= 90000:
            return _read_postgres(connection, driver, _compiled(connection, statement), declared)
    names, chunks = _fetch(connection.execute(statement, execution_options=_STREAM))
    return [Column(name, declared.get(name)) for name in names], chunks


def _fetch(result: sa.CursorResult[Any]) -> tuple[list[str], Chunks]:
    def chunks() -> Chunks:
        with result:
            while rows := result.fetchmany(_CHUNK_ROWS):
                yield list(zip(*rows, strict=True))

    return list(result.keys()), chunks()


def _compiled(connection: sa.Connection, statement: Any) -> Any:
    return statement.compile(connection, compile_kwargs={"render_postcompile": True})


def _read_mysql(connection: sa.Connection, statement: Any, declared: Mapping[str, Any]) -> Result:
    """The server prints a FLOAT with six digits, and a TIMESTAMP in the session's zone.

    PyMySQL parses each cell in Python, so a table's numbers and dates come as one cell of CSV.
    """
    kinds = _mysql_kinds(connection, statement)
    is_select = isinstance(statement, sa.Select)
    driver: Any = connection.connection.driver_connection
    loads = driver.decoders if is_select and connection.dialect.driver == "pymysql" else {}
    columns, selected = [], []
    for number, (name, kind) in enumerate(kinds):
        cell = "`" + name.replace("`", "``") + "`" if is_select else f"c{number}"
        known = declared.get(name)
        finish = {_MYSQL_FLOAT: _as_written, _MYSQL_TIMESTAMP: _as_utc}.get(kind)
        if kind == _MYSQL_FLOAT:
            cell, known = f"{cell} + 0e0", sa.Float()
        elif kind == _MYSQL_TIMESTAMP:
            # Setting the session's zone would change what the user's query means.
            micros = f"NULLIF(UNIX_TIMESTAMP({cell}), 0) * 1000000"
            cell = f"TIMESTAMP '1970-01-01 00:00:00' + INTERVAL {micros} MICROSECOND"
            known = sa.DateTime()
        load = loads.get(kind) if kind in _MYSQL_PLAIN else None
        zeros = kind in _MYSQL_DATES
        columns.append(Column(name, known, load=load, plain=bool(load), zeros=zeros, finish=finish))
        selected.append(cell)
    if is_select:
        packed = [column.plain for column in columns]
        return columns, _fetch_packed(connection, statement, selected, packed)
    if any(column.finish for column in columns):
        return columns, _fetch_wrapped(connection, statement, selected)
    return columns, _fetch(connection.execute(statement, execution_options=_STREAM))[1]


def _mysql_kinds(connection: sa.Connection, statement: Any) -> list[tuple[str, Any]]:
    connection.exec_driver_sql("SET SESSION sql_select_limit = 0")
    try:
        with connection.execute(statement) as empty:
            return [(name, kind) for name, kind, *_ in empty.cursor.description or ()]
    finally:
        connection.exec_driver_sql("SET SESSION sql_select_limit = DEFAULT")


def _fetch_packed(
    connection: sa.Connection, select: Any, cells: Sequence[str], packed: Sequence[bool]
) -> Chunks:
    """Those of the cells that are `packed` come as Arrow arrays of their text."""
    fields = [f"CONCAT_WS('', {cell})" for cell in compress(cells, packed)]
    others = [cell for cell, is_packed in zip(cells, packed, strict=True) if not is_packed]
    line = f"CONCAT_WS(',', {', '.join(fields)})" if fields else "''"
    select = select.with_only_columns(*map(sa.literal_column, [line, *others]))
    with closing(_fetch(connection.execute(select, execution_options=_STREAM))[1]) as chunks:
        for lines, *objects in chunks:
            texts = _parse("\n".join(["", *lines, ""]).encode(), len(fields)) if fields else []
            yield [(texts if is_packed else objects).pop(0) for is_packed in packed]


def _fetch_wrapped(connection: sa.Connection, query: Any, cells: Sequence[str]) -> Chunks:
    """The cells call the query's columns c0, c1 and so on."""
    compiled = _compiled(connection, query)
    inner, names = str(compiled), ", ".join(f"c{number}" for number in range(len(cells)))
    if re.search(r"(?is)\border\s+by\b(?!.*\b(limit|fetch|for|lock)\b)", inner):
        inner += f"\nLIMIT {2**63}"  # MariaDB ignores the order of a subquery that has none.
    outer = f"WITH _ketl_q ({names}) AS ({inner}\n) SELECT {', '.join(cells)} FROM _ketl_q"
    values = compiled.params
    if compiled.positional:
        values = tuple(values[name] for name in compiled.positiontup)
    # The server may copy the inner rows, and in this mode would make 0000-00-00 of 2031-00-00.
    relaxed = "REPLACE(REPLACE(@@sql_mode, 'TRADITIONAL', ''), 'NO_ZERO_IN_DATE', '')"
    mode = connection.exec_driver_sql("SELECT @@sql_mode").scalar()
    connection.exec_driver_sql(f"SET SESSION sql_mode = {relaxed}")
    try:
        yield from _fetch(connection.exec_driver_sql(outer, values, _STREAM))[1]
    finally:
        # The connection may be from the user's pool. One that has failed is of no use to them.
        with suppress(sa.exc.SQLAlchemyError):
            connection.execute(sa.text("SET SESSION sql_mode = :mode"), {"mode": mode})


def _as_written(floats: pa.Array) -> pa.Array:
    """The shortest decimals that give the same single-precision floats: 0.1, not 0.100000001."""
    return floats.cast(pa.float32()).cast(pa.string()).cast(pa.float64())


def _as_utc(times: pa.Array) -> pa.Array:
    return times.cast(pa.timestamp("us", "UTC"))


def _read_postgres(
    connection: sa.Connection, driver: Any, compiled: Any, declared: Mapping[str, Any]
) -> Result:
    """By COPY, whose text Arrow parses. A cursor would make a Python object of each value."""
    from psycopg import ClientCursor
    from psycopg.adapt import Transformer

    if not connection.in_transaction():
        connection.begin()
    cursor = ClientCursor(driver)
    query = cursor.mogrify(str(compiled), compiled.params)
    # With results in binary, the server takes no second statement.
    probe = driver.execute(f"SELECT * FROM ({query}\n) q LIMIT 0", binary=True, prepare=False)
    columns = []
    for name, oid, *_ in probe.description:
        load = partial(_load, name, Transformer(driver).get_loader(oid, 0).load)  # type: ignore[arg-type]
        kind = driver.adapters.types.get(oid)
        # psycopg leaves a type that it does not know, such as an enum, as text.
        plain = kind is None or (kind.oid == oid and kind.name in _PLAIN_TYPES)
        columns.append(Column(name, declared.get(name), load=load, plain=plain))
    return columns, _copy(cursor, f"COPY ({query}\n) TO STDOUT (FORMAT csv)", len(columns))


def _load(column: str, load: Callable[[bytes], Any], text: str) -> Any:
    from psycopg import DataError

    try:
        return load(text.encode())
    except DataError:
        raise SourceError(
            f"The column {column!r} holds {text[:60]!r}, which ketl's dates and times cannot. "
            f"Give the source a `query` that selects it as text (CAST({column} AS text)), "
            "or that puts another value in its place with NULLIF or CASE."
        ) from None


def _copy(cursor: Any, statement: str, width: int) -> Chunks:
    from psycopg.errors import error_from_result
    from psycopg.pq import ExecStatus

    link = cursor.connection.pgconn
    # A block starts with an empty line, so that Arrow takes no value for a byte-order mark.
    take, block = link.get_copy_data, bytearray(b"\n")
    with cursor.copy(statement) as copy:
        while True:
            # `copy.read` takes several times as long, so it is used only to wait.
            size, row = take(1)
            if size < 0 or (size == 0 and not (row := copy.read())):
                break
            block += row
            if len(block) > _CHUNK_BYTES:
                yield _parse(block, width)
                block = bytearray(b"\n")
        for result in list(iter(link.get_result, None)):
            if result.status != ExecStatus.COMMAND_OK:
                raise error_from_result(result)
    if len(block) > 1:
        yield _parse(block, width)


def _parse(block: bytes | bytearray, width: int) -> list[Cells]:
    from pyarrow import csv

    names = list(map(str, range(width)))
    table = csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(
            use_threads=False, block_size=len(block) + 1, skip_rows=1, column_names=names
        ),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
    return [
        column.combine_chunks() if column.num_chunks > 1 else column.chunk(0)
        for column in table.columns
    ]
