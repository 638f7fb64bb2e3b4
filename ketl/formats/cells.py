"""Python strings as Arrow columns. `pyarrow.array` would import pandas to do it."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays

# Rows that are held as Python objects take many times their size in the file.
MAX_CELLS = 1 << 19
_TYPED_WORD = r"(?i)^[\s\pZ]*[-+]?(true|false|inf|infinity)[\s\pZ]*$"
_MAY_START, _MAY_END = (
    np.array([not bytes([byte]).isalpha() or byte in letters for byte in range(256)])
    for letters in (b"tfiTFI", b"efyEFY")
)


def strings(values: Sequence[str] | Sequence[bytes]) -> pa.Array:
    """A string column, in which empty values are null."""
    if values and isinstance(values[0], str):
        text = "".join(values)  # type: ignore[arg-type]
        data = text.encode()
        if len(data) != len(text):
            values = list(map(str.encode, values))  # type: ignore[arg-type]
    else:
        data = b"".join(values)  # type: ignore[arg-type]
    lengths = np.fromiter(map(len, values), np.int32, len(values))
    offsets = np.zeros(len(values) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    buffers = [np.packbits(lengths > 0, bitorder="little"), offsets, data]
    return pa.Array.from_buffers(pa.string(), len(values), list(map(pa.py_buffer, buffers)))


def must_stay_text(texts: pa.Array) -> bool:
    """Whether one of these cells, which are stored as text, could be taken for a number or boolean.

    Other words need no protection, and `N/A` among numbers must not make them text.
    """
    if texts.null_count == len(texts):
        return False
    texts = texts.drop_null()
    data, bounds = arrays.content(texts)
    if not len(data) or (data - np.uint8(ord("0")) < 10).any():
        return bool(len(data))
    # The pattern is slow, and most words start or end with a letter that rules it out.
    firsts, lasts = (data.take(edges, mode="clip") for edges in (bounds[:-1], bounds[1:] - 1))
    maybe = np.flatnonzero(_MAY_START.take(firsts) & _MAY_END.take(lasts))
    words = texts.take(arrays.integers(maybe))
    return bool(pc.match_substring_regex(words, _TYPED_WORD).true_count)


def columns_of(rows: Sequence[Sequence[str]], width: int) -> list[pa.Array]:
    """Rows of equal length as columns."""
    columns: Iterable[Sequence[str]] = zip(*rows, strict=True) if rows else [()] * width
    return [strings(column) for column in columns]
