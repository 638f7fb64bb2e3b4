"""Parquet, a batch at a time and with the types that it declares."""

import base64
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.cells import strings
from ketl.formats.options import Options
from ketl.formats.raw import Chunk

_MAX_ROWS = 1 << 16


def read(file: CachedFile, options: Options) -> Iterator[Chunk]:
    try:
        with parquet.ParquetFile(file.local_path, pre_buffer=False, buffer_size=1 << 20) as source:
            metadata, schema = source.metadata, source.schema_arrow
            options.check_columns(metadata.num_columns, file.label)
            if max((_depth(field.type) for field in schema), default=0) > options.max_depth:
                raise options.past("max_depth", file.label, "values are nested more deeply")
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            row_bytes = max(
                (g.total_byte_size // g.num_rows for g in groups if g.num_rows), default=0
            )
            if row_bytes > options.max_row_bytes:
                raise options.past("max_row_bytes", file.label, "its rows are longer")
            rows = options.chunk_bytes // max(row_bytes, 8 * metadata.num_columns, 1)
            done = 0
            for batch in source.iter_batches(min(max(rows, 1), _MAX_ROWS), use_threads=False):
                yield _chunk(pa.Table.from_batches([batch]), done)
                done += batch.num_rows
            if not done:
                yield _chunk(pa.Table.from_batches([], schema), 0)
    except (pa.ArrowException, OSError) as error:
        raise ReadError(
            f"{file.label} is not a whole Parquet file: {error} Have it published again."
        ) from error


def _depth(kind: pa.DataType) -> int:
    return 1 + max((_depth(kind.field(i).type) for i in range(kind.num_fields)), default=0)


def _chunk(table: pa.Table, done: int) -> Chunk:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    flat = pa.Table.from_arrays([_plain(column) for column in table.columns], table.column_names)
    text = frozenset(i for i, kind in enumerate(flat.schema.types) if kind == pa.string())

    def locate(index: int) -> tuple[int, str]:
        cells = [_shown(column[index]) for column in flat.columns]
        return done + index + 1, ",".join(cells)

    return Chunk(flat, locate, text=text, native_dates=True)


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
        return strings(["" if value is None else _json(value) for value in column.to_pylist()])
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return column.cast(pa.string())
    return column


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_spelled)


def _spelled(value: Any) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
