"""Parquet, a batch at a time and with the types that it declares."""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from ketl import arrays
from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.cells import strings
from ketl.formats.options import Options
from ketl.formats.raw import Chunk
from ketl.values import as_text

_MAX_ROWS = 1 << 16


def read(file: CachedFile, options: Options) -> Iterator[Chunk]:
    try:
        # In nanoseconds, Spark's INT96 times wrap round outside the years 1677 to 2262.
        with _open(file, "us") as source, _open(file, "ns") as finer:
            rows = _batch_rows(source, file.label, options)
            batches = source.iter_batches(rows, use_threads=False)
            int96 = [column.path for column in source.schema if column.physical_type == "INT96"]
            nanos = finer.iter_batches(rows, columns=int96) if int96 else ()
            done = 0
            for batch, in_nanos in zip_longest(batches, nanos):
                yield _chunk(batch, in_nanos, done)
                done += batch.num_rows
            if not done:
                yield _chunk(pa.RecordBatch.from_pylist([], source.schema_arrow), None, 0)
    except (pa.ArrowException, OSError) as error:
        raise ReadError(
            f"{file.label} is not a whole Parquet file: {error} Have it published again."
        ) from error


def _open(file: CachedFile, int96_unit: str) -> parquet.ParquetFile:
    return parquet.ParquetFile(
        file.local_path,
        pre_buffer=False,
        buffer_size=1 << 20,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _batch_rows(source: parquet.ParquetFile, label: str, options: Options) -> int:
    """How many rows make a chunk. Raises for a file that is past a limit."""
    metadata = source.metadata
    options.check_columns(metadata.num_columns, label)
    if max((_depth(field.type) for field in source.schema_arrow), default=0) > options.max_depth:
        raise options.past("max_depth", label, "values are nested more deeply")
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max((g.total_byte_size // g.num_rows for g in groups if g.num_rows), default=0)
    if row_bytes > options.max_row_bytes:
        raise options.past("max_row_bytes", label, "its rows are longer")
    rows: int = options.chunk_bytes // max(row_bytes, 8 * metadata.num_columns, 1)
    return min(max(rows, 1), _MAX_ROWS)


def _depth(kind: pa.DataType) -> int:
    return 1 + max((_depth(kind.field(i).type) for i in range(kind.num_fields)), default=0)


def _flat(batch: pa.RecordBatch) -> pa.Table:
    table = pa.Table.from_batches([batch])
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _chunk(batch: pa.RecordBatch, in_nanos: pa.RecordBatch | None, done: int) -> Chunk:
    table = _flat(batch)
    columns = [_plain(column) for column in table.columns]
    text = frozenset(i for i, column in enumerate(columns) if column.type == pa.string())
    finer = _flat(in_nanos) if in_nanos else table.select([])
    for name, nanos in zip(finer.column_names, finer.columns, strict=True):
        if pa.types.is_timestamp(nanos.type):
            place = table.column_names.index(name)
            columns[place] = _with_nanos(arrays.whole(columns[place]), arrays.whole(nanos))

    def locate(index: int) -> tuple[int, str]:
        return done + index + 1, ",".join(_shown(column[index]) for column in columns)

    flat = pa.Table.from_arrays(columns, table.column_names)
    return Chunk(flat, locate, text=text, native_dates=True)


def _with_nanos(times: pa.Array, wrapped: pa.Array) -> pa.Array:
    """As text, if some are finer than a microsecond. Wrapping round keeps the difference."""
    rest = arrays.numbers(wrapped, np.int64) - 1000 * arrays.numbers(times, np.int64)
    if not (rest := rest * arrays.present(times)).any():
        return times
    digits = pc.utf8_lpad(arrays.integers(rest).cast(pa.string()), 3, "0")
    text = pc.binary_join_element_wise(times.cast(pa.string()), digits, arrays.strings([""])[0])
    return pc.replace_substring_regex(text, r"\.?0*$", "", max_replacements=1)


def _shown(cell: pa.Scalar) -> str:
    return str(cell) if cell.is_valid else ""


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.cast(kind.value_type))
    if isinstance(kind, pa.UuidType):
        return strings([str(value or "") for value in column.to_pylist()])
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(pa.chunked_array([c.storage for c in column.chunks], kind.storage_type))
    if pa.types.is_nested(kind):
        return strings(["" if value is None else as_text(value) for value in column.to_pylist()])
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return column.cast(pa.string())
    return column
