"""Rows in the two formats of PostgreSQL's COPY. The binary one costs both ends far less."""

import struct
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ketl import arrays
from ketl.arrays import Vector

# By type OID. The server takes binary values on trust, so a column must have exactly this type.
_BINARY = {
    16: pa.bool_(), 17: pa.binary(), 20: pa.int64(), 25: pa.string(), 701: pa.float64(),
    1043: pa.string(), 1082: pa.date32(), 1083: pa.time64("us"), 1114: pa.timestamp("us"),
    1184: pa.timestamp("us", "UTC"),
}  # fmt: skip
# PostgreSQL counts from the year 2000.
_EPOCH_DAYS = 10_957
_NULL = struct.pack(">i", -1)


def suits_binary(schema: pa.Schema, oids: Sequence[int]) -> bool:
    return all(kind == _BINARY.get(oid) for kind, oid in zip(schema.types, oids, strict=True))


def as_binary(batches: Iterable[pa.Table]) -> Iterator[bytes | memoryview]:
    yield b"PGCOPY\n\xff\r\n\0" + bytes(8)
    for batch in batches:
        if not batch.num_rows:
            continue
        count = _values(np.array([batch.num_columns], ">i2"))[0]
        pieces = [piece for column in batch.columns for piece in _pieces(arrays.whole(column))]
        rows = pc.binary_join_element_wise(
            count,
            *pieces,
            arrays.strings([""]).view(pa.binary())[0],
            null_handling="replace",
            null_replacement=_NULL,
        )
        yield memoryview(arrays.content(rows)[0].data)
    yield struct.pack(">h", -1)


def _pieces(column: pa.Array) -> list[pa.Array]:
    """Each value's length and then its bytes. The first piece is null where the value is."""
    kind = column.type
    if kind in (pa.string(), pa.binary()):
        lengths = np.diff(arrays.content(column)[1]).astype(">i4")
        data = pc.coalesce(column, arrays.strings([""]).view(kind)[0]).view(pa.binary())
        return [arrays.only(_values(lengths), arrays.present(column)), data]
    if kind == pa.bool_():
        values = arrays.truths(column).view(np.int8)
    elif kind == pa.date32():
        values = _since_2000(column.view(pa.int32()), _EPOCH_DAYS)
    elif pa.types.is_timestamp(kind):
        values = _since_2000(column.view(pa.int64()), _EPOCH_DAYS * 86_400_000_000)
    else:
        values = arrays.numbers(column, np.int64)
    fields = np.empty(len(values), [("length", ">i4"), ("value", values.dtype.newbyteorder(">"))])
    fields["length"], fields["value"] = values.itemsize, values
    return [arrays.only(_values(fields), arrays.present(column))]


def _since_2000(ticks: pa.Array, epoch: int) -> Vector:
    ticks = pc.subtract_checked(ticks, arrays.integers([epoch]).cast(ticks.type)[0])
    return arrays.numbers(ticks, np.int32 if ticks.type == pa.int32() else np.int64)


def _values(items: Vector) -> pa.Array:
    """The bytes of each item."""
    offsets = np.arange(0, items.nbytes + 1, items.itemsize, dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(items.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(), len(items), buffers)


def as_csv(batches: Iterable[pa.Table]) -> Iterator[bytes | memoryview]:
    """Text is always quoted, so an empty string stays apart from null."""
    for batch in batches:
        for i, field in enumerate(batch.schema):
            if pa.types.is_binary(field.type):
                texts = [None if v is None else rf"\x{v.hex()}" for v in batch[i].to_pylist()]
                batch = batch.set_column(i, field.name, pa.array(texts, pa.string()))
        sink = pa.BufferOutputStream()
        csv.write_csv(batch, sink, csv.WriteOptions(include_header=False))
        yield memoryview(sink.getvalue())
