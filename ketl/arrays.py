"""Between Arrow and NumPy through their buffers. pyarrow's own converters import pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Vector = npt.NDArray[Any]

# glibc hands freed memory back to the system, so each chunk's temporary arrays would fault their
# pages in again. Once it has freed a block of this size, it keeps up to twice as much for reuse.
np.empty(12 << 20, np.uint8)


def numbers(array: pa.Array, dtype: type = np.int32) -> Vector:
    """The values, of which those at nulls mean nothing."""
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def _bits(array: pa.Array, buffer: int) -> Vector:
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)
    bits = np.unpackbits(packed, count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(bool)


def present(array: pa.Array) -> Vector:
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return _bits(array, 0)


def truths(array: pa.Array) -> Vector:
    """Null is false."""
    return _bits(array, 1) & present(array) if array.null_count else _bits(array, 1)


def mask(values: Vector) -> pa.Array:
    packed = pa.py_buffer(np.packbits(values, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(values), [None, packed])


def integers(values: Vector | Sequence[int]) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(values, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(values), [None, buffer])


def strings(values: Sequence[str | None]) -> pa.Array:
    encoded = [(value or "").encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)]).astype(np.int32)
    valid = np.packbits(np.array([v is not None for v in values], bool), bitorder="little")
    buffers = [pa.py_buffer(part) for part in (valid, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def one_string(data: bytes | Vector) -> pa.Array:
    """All the bytes as one value, unchecked and not copied."""
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), 1, buffers)


def is_utf8(data: bytes) -> bool:
    """Several times quicker than decoding, and outside Python's lock."""
    try:
        one_string(data).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def content(array: pa.Array) -> tuple[Vector, Vector]:
    """A string array's bytes, and the places in them between which its values lie."""
    offsets = np.frombuffer(array.buffers()[1], np.int32, array.offset + len(array) + 1)
    offsets = offsets[array.offset :]
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    return data[offsets[0] : offsets[-1]], offsets - offsets[0] if offsets[0] else offsets


def without(array: pa.Array, unwanted: Vector) -> pa.Array:
    """Null wherever `unwanted` is true."""
    if not unwanted.any():
        return array
    return array if pa.types.is_null(array.type) else only(array, present(array) & ~unwanted)


def only(array: pa.Array, wanted: Vector) -> pa.Array:
    """Null elsewhere, with nothing copied. Values that were null must not be wanted."""
    if wanted.all():
        return array
    valid = mask(np.concatenate([np.zeros(array.offset, bool), wanted])).buffers()[1]
    buffers = [valid, *array.buffers()[1:]]
    return pa.Array.from_buffers(array.type, len(array), buffers, offset=array.offset)


def as_text(array: pa.Array) -> pa.Array:
    """Decimals come without an exponent, and times without trailing zeros."""
    arrow = array.type
    if pa.types.is_timestamp(arrow) and arrow.tz:
        array = array.cast(pa.timestamp(arrow.unit, "UTC"))
    text = array.cast(pa.string())
    if pa.types.is_decimal(arrow) and ord("E") in content(text)[0]:
        # Arrow writes 0.0000001 as 1E-7.
        return strings([None if v is None else f"{v:f}" for v in array.to_pylist()])
    if pa.types.is_timestamp(arrow) or pa.types.is_time(arrow):
        return pc.replace_substring_regex(text, r"(?:\.0+|(\.\d*[1-9])0+)(Z?)$", r"\1\2")
    return text


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    if not len(column):
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)
