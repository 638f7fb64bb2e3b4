"""Ids for rows, which depend on their values and not on how they were cut into chunks.

They are stored, so changing the arithmetic changes what a reload gives.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ketl import arrays
from ketl.arrays import Vector
from ketl.files import digest

_STEP = np.uint64(0x9E3779B97F4A7C15)
# For each number of bytes that a word has left, which of its bits count.
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


def hash_rows(tables: Iterable[pa.Table], seed: str) -> Vector:
    """Neither the order of columns nor a column of nulls makes a difference."""
    hashes = [np.zeros(0, np.uint64)]
    for table in tables:
        total = np.full(table.num_rows, _number(seed))
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.null_count < len(column):
                values = arrays.whole(column)
                total += _mixed(_hash_values(values) + _number(name)) * arrays.present(values)
        hashes.append(total)
    return np.concatenate(hashes)


def repeats(hashes: Vector) -> Vector:
    """For each, how many equal ones come before it."""
    counts = np.zeros(len(hashes), np.int64)
    if not np.diff(np.sort(hashes)).all():
        order, places = np.argsort(hashes, kind="stable"), np.arange(len(hashes))
        fresh = np.append(True, np.diff(hashes[order]) != 0)
        counts[order] = places - np.maximum.accumulate(places * fresh)
    return counts


def numbered(hashes: Vector, numbers: Vector, seed: str) -> Vector:
    """An id that any database's integers hold, for each pair of a hash and a number."""
    mixed = _mixed(_mixed(hashes.view(np.uint64) + _number(seed)) + numbers.view(np.uint64) * _STEP)
    return (mixed >> np.uint64(1)).view(np.int64)


def _number(text: str) -> np.uint64:
    return np.uint64(int(digest(text)[:16], 16))


def _mixed(words: Vector) -> Vector:
    """The finaliser of SplitMix64, after which each bit depends on all."""
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    mixed: Vector = words ^ words >> np.uint64(31)
    return mixed


def _hash_values(values: pa.Array) -> Vector:
    """Their text is taken eight bytes at a time, and each such word is mixed with its place."""
    data, bounds = arrays.content(
        values if pa.types.is_binary(values.type) else arrays.as_text(values)
    )
    lengths = np.diff(bounds).astype(np.int64)
    counts = (lengths + 7) // 8
    edges = np.append(0, np.cumsum(counts))
    places = np.arange(edges[-1]) - np.repeat(edges[:-1], counts)
    padded = np.append(data, np.zeros(8, np.uint8))
    from_each_byte: Vector = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))
    words = from_each_byte[np.repeat(bounds[:-1], counts) + 8 * places]
    filled = lengths > 0
    words[edges[1:][filled] - 1] &= _MASKS[(lengths[filled] - 1) % 8 + 1]
    sums = np.append(np.uint64(0), np.cumsum(_mixed(words + (places + 1).view(np.uint64) * _STEP)))
    hashes: Vector = np.diff(sums[edges]) + lengths.view(np.uint64)
    return hashes
