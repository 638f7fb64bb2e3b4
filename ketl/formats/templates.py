"""Many records read at once, where they differ in little but their values.

A format's scanner says where the values are in a block of text. A record without its values is
a template, and there are usually few. The ordinary reader parses each template once, so it still
decides what is valid and which columns there are, and Arrow moves the values, as they are spelled.
Where a scanner is in any doubt, it gives None and the block is read one record at a time.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector
from ketl.formats.text import AnyOptions, Buffer
from ketl.formats.trees import Batch, Flat, Key, Values

# Less text than this is read sooner a record at a time.
LEAST_BYTES = 1 << 14
# A template has this, and a number, for each value. No file holds it.
_MARK = f"x{uuid4().hex}"
PLACEHOLDER = re.compile(rf"{_MARK}(\d+){_MARK}")


class Window(Buffer[AnyOptions]):
    """Offers a scanner the text that comes next. None is offered often, so time stays linear."""

    # How much was read when the last offer was made, and how much was offered.
    _offer = (0, 0)
    _filled = 0

    def __init__(self, source: Iterator[bytes], label: str, options: AnyOptions) -> None:
        super().__init__(map(self._counted, source), label, options)

    def _counted(self, piece: bytes) -> bytes:
        self._filled += len(piece)
        return piece

    @property
    def position(self) -> int:
        return self._filled - len(self.data) + self.at

    @property
    def refused(self) -> int:
        """How many of the next bytes are to be read a record at a time."""
        return max(sum(self._offer) - self.position, 0)

    def ahead(self, size: int) -> bytes:
        self.fill(size)
        return self.data[self.at : self.at + size]

    def offer(self) -> bytes | None:
        if self.refused:
            return None
        block = self.ahead(min(self.options.chunk_bytes, self.options.max_row_bytes, 1 << 26))
        self._offer = (self.position, len(block))
        return block if len(block) >= LEAST_BYTES and b"\0" not in block else None

    def accept(self, size: int) -> None:
        """Consume what a scanner has read of the last offer."""
        if self.data.find(b"\r", self.at, self.at + size) < 0:
            ends = np.frombuffer(self.data, np.uint8, size, self.at) == ord("\n")
            self.skip(size, int(np.count_nonzero(ends)))
        else:
            self.take(size)
        if 8 * size > self._offer[1]:
            self._offer = (0, 0)


class Spans(NamedTuple):
    """Stretches of a text, in order and apart."""

    starts: Vector
    ends: Vector

    def only(self, which: Vector | slice) -> "Spans":
        return Spans(self.starts[which], self.ends[which])

    def pieces(self, data: Any) -> pa.Array:
        """What comes before each and then its own text, with nothing copied."""
        bounds = np.zeros(2 * len(self.starts) + 1, np.int32)
        bounds[1::2], bounds[2::2] = self
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)

    def of(self, data: Any) -> pa.Array:
        return self.pieces(data).take(arrays.integers(np.arange(1, 2 * len(self.starts), 2)))


class Templates(NamedTuple):
    # In order of first use.
    texts: list[bytes]
    # For each record, its template and the number of its first value.
    chosen: Vector
    firsts: Vector

    @classmethod
    def of(cls, data: Vector, records: Spans, values: Spans, quote: str = "") -> "Templates | None":
        """None if there are too many to be of use. No value may be empty."""
        # A NUL takes the place of each value.
        kept = Spans(np.append(0, values.ends), np.append(values.starts + 1, len(data)))
        rest, bounds = arrays.content(kept.of(data))
        rest[bounds[1:-1] - 1] = 0
        firsts, lasts = (np.searchsorted(values.starts, edge) for edge in records)
        starts = bounds[firsts] + records.starts - kept.starts[firsts]
        ends = bounds[lasts] + records.ends - kept.starts[lasts]
        encoded = Spans(starts, ends).of(rest).dictionary_encode()
        if len(encoded.dictionary) > max(len(encoded) // 2, 64):
            return None
        texts = []
        for text in encoded.dictionary.to_pylist():
            *parts, last = text.split("\0")
            filled = (f"{part}{quote}{_MARK}{n}{_MARK}{quote}" for n, part in enumerate(parts))
            texts.append(("".join(filled) + last).encode())
        return cls(texts, arrays.numbers(encoded.indices), firsts)

    def batch(
        self,
        rows: Iterable[Flat],
        values: Values,
        locate: Callable[[int], tuple[int, str]],
    ) -> Batch | None:
        """Given the row of each template. None if a cell holds more than one value."""
        constants: list[Any] = [None]
        layouts = []
        for row in rows:
            layout: dict[Key, int] = {}
            for key, cell in row.items():
                if type(cell) is not str or _MARK not in cell:
                    layout[key] = ~len(constants)
                    constants.append(cell)
                elif found := PLACEHOLDER.fullmatch(cell):
                    layout[key] = int(found[1])
                else:
                    return None
            layouts.append(layout)
        own = Values.of(constants)
        return Batch(own.plus(values), layouts, self.chosen, self.firsts + len(constants), locate)


def holding(bounds: Vector, places: Vector) -> Vector:
    """For each stretch between two of these bounds, whether it has one of these places."""
    found = np.zeros(len(bounds) + 1, bool)
    found[np.searchsorted(bounds, places.astype(bounds.dtype), "right")] = True
    return found[1:-1]


def replaced(values: pa.Array, changes: Sequence[tuple[Vector, pa.Array]]) -> pa.Array:
    """With other values wherever each of these masks is true."""
    if not any(len(others) for _, others in changes):
        return values
    places, count = np.arange(len(values)), len(values)
    for where, others in changes:
        places[where] = np.arange(count, count + len(others))
        count += len(others)
    pool = pa.concat_arrays([values, *(others for _, others in changes)])
    return pool.take(arrays.integers(places))


def joined(before: str, values: pa.Array, after: str) -> bytes:
    """All the values, each between these two texts."""
    first, last, nothing = arrays.strings([before, after, ""])
    return arrays.content(pc.binary_join_element_wise(first, values, last, nothing))[0].tobytes()


def line_finder(block: bytes, first: int) -> Callable[[int], int]:
    """Gives the line of a position in a block that starts on the line `first`."""

    @cache
    def ends() -> Vector:
        return np.array([found.start() for found in re.finditer(rb"\n|\r\n?", block)], int)

    return lambda position: first + int(np.searchsorted(ends(), position))
