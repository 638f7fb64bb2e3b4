"""Asking a database for its rows from some value on, and sorting out what came."""

from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import sqlalchemy as sa

from ketl.errors import SourceError
from ketl.settings import suggest
from ketl.sources.incremental import Mark, Span
from ketl.sources.sql.connection import bound
from ketl.sources.sql.spool import parquet_writer, sum_of_hashes


def condition(column: Any, span: Span, dialect: str, declared: Any) -> Any:
    """What the rows of the span meet, and perhaps a few more. An index on the column serves it."""
    lowest = span.lowest
    assert lowest
    # A row with no value is asked for so that it can be refused.
    unordered = column.is_(None)
    if not isinstance(value := lowest.value, datetime):
        number = int(value) if value == int(value) else value
        inexact = dialect == "sqlite" and not isinstance(number, int)
        return sa.or_(column >= bound(float(number) if inexact else number), unordered)

    # Text may have any offset, and nothing says in which zone the database would read `start`.
    day = date.fromordinal(max(value.toordinal() - 2, 1))
    roughly = column >= bound(day)
    if dialect == "sqlite":
        instant = bound(value.astimezone(UTC).isoformat())
        exactly = sa.func.coalesce(sa.func.julianday(column) >= sa.func.julianday(instant), True)
        # Numbers sort before any text.
        return sa.or_((column >= bound(str(day))) & exactly, unordered, column < bound(""))
    if isinstance(declared, sa.String) or (span.since and span.since.quoted):
        return sa.or_(column >= bound(str(day)), unordered)
    if lowest is span.settings.start:
        return sa.or_(roughly, unordered)
    moment = datetime.fromisoformat(lowest.text)
    if moment.tzinfo and dialect in ("mysql", "mariadb"):
        # It would compare a TIMESTAMP in the session's zone.
        exactly = sa.func.unix_timestamp(column) >= bound(int(moment.timestamp()))
        return sa.or_(roughly & exactly, unordered)
    return sa.or_(column >= bound(moment), unordered)


def settle(target: Path, span: Span) -> int:
    """Find the position, and drop what was not asked for. Returns the checksum of the latest."""
    field, checksum = span.settings.field, 0
    with pq.ParquetFile(target) as file:
        if field not in (names := file.schema_arrow.names):
            raise SourceError(f"`incremental` names no column of it. {suggest(field, names)}")
        groups = [n for n in range(file.num_row_groups) if file.metadata.row_group(n).num_rows]
        greatest = [_see(file.read_row_group(n, [field])[field], span) for n in groups]
        latest = span.next_lowest
        for number, value in zip(groups, greatest, strict=True):
            if latest and value >= latest.value:
                rows = _reaching(file.read_row_group(number), latest, span)
                checksum += sum_of_hashes([list(map(_untyped, rows.columns))])
    if span.overshot:
        draft = target.replace(target.with_suffix(".draft"))
        with pq.ParquetFile(draft) as file, parquet_writer(file.schema_arrow, target) as writer:
            for number in groups:
                writer.write_table(_reaching(file.read_row_group(number), span.lowest, span))
        draft.unlink()
    return checksum


def _see(column: pa.ChunkedArray, span: Span) -> Any:
    if column.null_count or column.type == pa.string():
        greatest = span.see(column.to_pylist())
    else:
        greatest = span.see(list(pc.min_max(column).as_py().values()))
    if column.type == pa.string() and not isinstance(greatest, datetime):
        raise SourceError(
            f"{span.settings.field!r} holds numbers as text, where '10' comes before '9'. "
            "Give the source a `query` that casts it to a number."
        )
    return greatest


def _reaching(rows: pa.Table, least: Mark | None, span: Span) -> pa.Table:
    column = rows[span.settings.field]
    if least and pa.types.is_timestamp(column.type):
        return rows.filter(pc.greater_equal(column, pa.scalar(least.value, column.type)))
    return rows.filter(span.reaching(least, column.to_pylist()))


def _untyped(column: pa.ChunkedArray) -> pa.Array:
    """The same for the same values, though the other rows of a fetch may decide their type."""
    array = column.combine_chunks()
    if pa.types.is_decimal(array.type):
        return pc.replace_substring_regex(array.cast(pa.string()), r"\.0*$|(\.\d*?)0+$", r"\1")
    return array
