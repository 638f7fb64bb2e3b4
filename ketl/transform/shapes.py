"""Columns of short, plain numbers, which are most of what is loaded.

What such a value says about its column depends only on its shape, such as `-11.111`. A few passes
over the bytes find every value's shape, and then one example of each is read in the usual way.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector
from ketl.columns import FLOAT_DIGITS
from ketl.transform.cell_parser import SOFT_NULLS
from ketl.transform.names import Rules

# A shape has the digits after the mark in its lowest four bits, and those before it in the next.
_DIGITS, _ZERO, _MINUS = 1 << 4, 1 << 8, 1 << 9
NULL, SOFT = 0, 1
COUNT = 1 << 10


class Shapes(NamedTuple):
    codes: Vector
    mark: str
    # Which values are numbers, and which are the user's markers.
    numbers: Vector
    marked: Vector


def example(shape: int, mark: str) -> str | None:
    if shape in (NULL, SOFT):
        return "NA" if shape else None
    digits, scale = divmod(shape % _ZERO, _DIGITS)
    whole = ("0" if shape & _ZERO else "1").ljust(digits, "1")
    return "-" * bool(shape & _MINUS) + whole + (mark + "1" * scale if scale else "")


def shapes_of(array: pa.Array, rules: Rules) -> Shapes | None:
    """None unless each value is a null, a marker, or digits with perhaps a minus and a mark."""
    data, bounds = arrays.content(array)
    lengths = bounds[1:] - bounds[:-1]
    if not len(data) or lengths.max() > FLOAT_DIGITS + 2:
        return None
    starts = bounds[:-1].astype(np.intp)
    first = data.take(starts, mode="clip")
    numbers = arrays.present(array)
    # The bytes that are no digits. Each of them must be accounted for.
    unexplained = np.count_nonzero(_not_digits(data))

    words, initials, letters = _words(rules.markers)
    maybe = _not_digits(first) & (first != ord("-")) | (lengths == 0)
    for initial in initials:
        maybe |= first == initial
    marked, soft = np.zeros_like(numbers), np.zeros(0, np.intp)
    if len(places := np.flatnonzero(maybe & numbers)):
        found = pc.index_in(array.take(arrays.integers(places)), words)
        known = arrays.present(found)
        places, which = places[known], arrays.numbers(found)[known]
        unexplained -= int(letters.take(which).sum())
        marked[places] = True
        numbers = numbers & ~marked
        soft = places[which >= len(rules.markers)]
        marked[soft] = False

    minus = (first == ord("-")) & numbers
    if signs := np.count_nonzero(minus):
        first = data.take(starts + minus, mode="clip")
    size = lengths.astype(np.uint8) - minus
    mark = rules.mark or ("," if unexplained > signs and ord(".") not in data else ".")
    scale = _scales(data == ord(mark), bounds[1:], size * numbers, int(unexplained - signs))
    if scale is None:
        return None
    size -= scale > 0
    if (numbers & ((size == 0) | (size > FLOAT_DIGITS))).any():
        return None
    codes = (minus * np.uint8(2) + (first == ord("0"))) * np.uint16(_ZERO)
    codes += (size - scale) * np.uint8(_DIGITS) + scale
    codes *= numbers
    codes[soft] = SOFT
    return Shapes(codes, mark, numbers, marked)


def _not_digits(data: Vector) -> Vector:
    return np.greater(data - np.uint8(ord("0")), 9)


@lru_cache
def _words(markers: tuple[str, ...]) -> tuple[pa.Array, bytes, Vector]:
    """The words for null, the bytes with which some start like numbers, and their non-digits."""
    words = [*markers, *SOFT_NULLS]
    initials = bytes({ord(word[0]) for word in words if word.startswith(tuple("-0123456789"))})
    letters = [sum(byte not in b"0123456789" for byte in word.encode()) for word in words]
    return arrays.strings(words), initials, np.array(letters)


def _scales(is_mark: Vector, ends: Vector, size: Vector, count: int) -> Vector | None:
    """The digits after each value's mark. None unless `count` values have one between digits."""
    scale = np.zeros_like(size)
    if count and count <= np.count_nonzero(is_mark):
        longest, ends = int(size.max()), ends.astype(np.intp)
        is_mark = np.concatenate([np.zeros(longest, bool), is_mark])
        for digits in range(1, longest - 1):
            here = is_mark[longest - digits - 1 :].take(ends) & (size > digits + 1) & (scale == 0)
            scale += here * np.uint8(digits)
            count -= int(np.count_nonzero(here))
            if not count:
                break
    return None if count else scale
