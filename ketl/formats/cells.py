"""Python strings as Arrow columns. `pyarrow.array` would import pandas to do it."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector

# Rows that are held as Python objects take many times their size in the file.
MAX_CELLS = 1 << 19
_LOOKS_TYPED = re.compile(r"\d|^\s*[-+]?(?:true|false|inf|infinity)\s*$", re.IGNORECASE)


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


def must_stay_text(cells: Iterable[object]) -> bool:
    """Whether a cell that is stored as text could be taken for a number or a boolean.

    Other words need no protection, and `N/A` among numbers must not make them text.
    """
    return any(_LOOKS_TYPED.search(cell) for cell in cells if type(cell) is str)


def looks_typed(column: pa.Array, is_text: Vector) -> bool:
    """`must_stay_text` for the cells of a string column that are stored as text."""
    texts = column if is_text.all() else column.filter(arrays.mask(is_text))
    if must_stay_text(texts[:8].to_pylist()):
        return True
    distinct = pc.utf8_trim_whitespace(texts.unique())
    found = pc.match_substring_regex(distinct, _LOOKS_TYPED.pattern, ignore_case=True)
    return bool(found.true_count)


def columns_of(rows: Sequence[Sequence[str]], width: int) -> list[pa.Array]:
    """Rows of equal length as columns."""
    columns: Iterable[Sequence[str]] = zip(*rows, strict=True) if rows else [()] * width
    return [strings(column) for column in columns]
