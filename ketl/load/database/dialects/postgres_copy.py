"""Rows in the two formats of PostgreSQL's COPY. The binary one costs both ends far less."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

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


def suits_binary(schema: pa.Schema, oids: Sequence[int]) -> bool:
    return all(kind == _BINARY.get(oid) for kind, oid in zip(schema.types, oids, strict=True))


def as_binary(batches: Iterable[pa.Table]) -> Iterator[bytes | memoryview]:
    """A row is a count of fields, and each field a length, or -1 for null, and then its bytes."""
    yield b"PGCOPY\n\xff\r\n\0" + bytes(8)
    for batch in filter(len, batches):
        pieces = [_binary(np.array([batch.num_columns], ">i2"), np.array([2]))[0]]
        for width, alike in groupby(map(arrays.whole, batch.columns), _width):
            if width:
                pieces.append(_fixed(list(alike), width))
            else:
                pieces += [piece for column in alike for piece in _varying(column)]
        nothing = arrays.strings([""]).view(pa.binary())[0]
        rows = pc.binary_join_element_wise(*pieces, nothing, null_handling="replace")
        yield arrays.content(rows)[0].data
    yield struct.pack(">h", -1)


def _width(column: pa.Array) -> int:
    return 0 if column.type in (pa.string(), pa.binary()) else max(column.type.bit_width // 8, 1)


def _varying(column: pa.Array) -> list[pa.Array]:
    lengths = np.where(arrays.present(column), np.diff(arrays.content(column)[1]), -1)
    return [_binary(lengths.astype(">i4"), np.full(len(column), 4)), column.view(pa.binary())]


def _fixed(columns: Sequence[pa.Array], width: int) -> pa.Array:
    """Each row's fields for neighbouring columns, in one go."""
    present = np.stack([arrays.present(column) for column in columns], axis=1)
    fields = np.empty(present.shape, [("length", ">i4"), ("value", f">i{width}")])
    fields["value"] = np.stack([_bits(column) for column in columns], axis=1)
    fields["length"] = np.where(present, np.int32(width), np.int32(-1))
    word = min(width, 4)
    kept = np.repeat(present, fields.itemsize // word).reshape(present.size, -1)
    kept[:, : 4 // word] = True
    data = fields.ravel().view(f"u{word}")[kept.ravel()]
    return _binary(data, 4 * len(columns) + width * np.count_nonzero(present, axis=1))


def _bits(column: pa.Array) -> Vector:
    """The integers whose bytes the server expects."""
    if column.type == pa.bool_():
        return arrays.truths(column)
    if column.type == pa.date32():
        epoch = arrays.integers([_EPOCH_DAYS]).cast(pa.int32())[0]
        return arrays.numbers(pc.subtract_checked(column.view(pa.int32()), epoch))
    if pa.types.is_timestamp(column.type):
        epoch = arrays.integers([_EPOCH_DAYS * 86_400_000_000])[0]
        column = pc.subtract_checked(column.view(pa.int64()), epoch)
    return arrays.numbers(column, np.int64)


def _binary(data: Vector, lengths: Vector) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(), len(lengths), buffers)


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
