"""A sheet's cells, spelled as text so that a mixed column loses nothing.

Rows and columns are counted from 0.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector
from ketl.formats.cells import strings
from ketl.formats.excel.markup import Range

# What a cell is stored as.
VALUE, TEXT, ERROR, TIME = range(4)
_KINDS: defaultdict[str, int] = defaultdict(int, str=TEXT, CellError=ERROR, time=TIME)
_DAY = 86_400_000
# Days since 1970: 1899-12-31, on which calamine puts a bare time, and the years 1 and 9999.
_TIME_DAY, _FIRST_DAY, _LAST_DAY = -25_568, -719_161, 2_932_896
_BARE_TIME = "^(1899-12-31|1904-01-01)"
_EARLY_DATE = r"^[01]\d{3}-\d\d-\d\d "


class Cells(NamedTuple):
    """A column, or part of one. Empty cells are null."""

    text: pa.Array
    kinds: Vector

    @classmethod
    def empty(cls, count: int) -> Cells:
        return cls(pa.nulls(count, pa.string()), np.zeros(count, np.uint8))

    @classmethod
    def of(cls, values: Sequence[Any]) -> Cells:
        """From python-calamine's objects."""
        types = list(map(type, values))
        kinds = {each: _KINDS[each.__name__] for each in set(types)}
        text = strings(values if list(kinds) == [str] else list(map(_spell, values)))
        return cls(text, np.fromiter(map(kinds.__getitem__, types), np.uint8, len(types)))

    @classmethod
    def from_arrow(cls, array: pa.Array) -> Cells | None:
        """What `of` would give, from one of fastexcel's columns. None if that cannot be told."""
        kinds = np.zeros(len(array), np.uint8)
        if pa.types.is_string(array.type):
            empty = arrays.numbers(pc.binary_length(array)) == 0
            return cls(arrays.without(array, empty), kinds + TEXT)
        if pa.types.is_float64(array.type):
            return cls(_spell_numbers(array), kinds)
        if array.type == pa.timestamp("ms"):
            days = arrays.numbers(array, np.int64) // _DAY
            real = ((days >= _FIRST_DAY) & (days <= _LAST_DAY)).all()
            return cls(_spell_moments(array), kinds) if real else None
        if pa.types.is_boolean(array.type) or pa.types.is_null(array.type):
            return cls(array.cast(pa.string()), kinds)
        return None

    @classmethod
    def joined(cls, parts: Sequence[Cells]) -> Cells:
        texts, kinds = zip(*parts, strict=True)
        return cls(pa.concat_arrays(texts), np.concatenate(kinds))

    def take(self, rows: Vector) -> Cells:
        return Cells(self.text.take(arrays.integers(rows)), self.kinds[rows])

    def take_ascending(self, rows: Vector) -> Cells:
        """Nothing is copied if the rows are neighbours."""
        if not len(rows) or rows[-1] - rows[0] >= len(rows):
            return self.take(rows)
        span = slice(rows[0], rows[-1] + 1)
        return Cells(self.text[span], self.kinds[span])

    def put(self, rows: Vector, others: Cells) -> Cells:
        places = np.arange(len(self.kinds))
        places[rows] = np.arange(len(rows)) + len(places)
        return Cells.joined([self, others]).take(places)

    def filled(self) -> Vector:
        lengths = arrays.numbers(pc.binary_length(pc.utf8_trim_whitespace(self.text)))
        return np.logical_and(lengths, arrays.present(self.text))


@dataclass
class Grid:
    """Every row from the sheet's first, in the columns from `left` to the last that is used."""

    columns: list[Cells]
    left: int
    height: int

    def above(self, other: Grid) -> Grid:
        """These rows, and then the other's."""
        left = min(self.left, other.left)
        right = max(each.left + len(each.columns) for each in (self, other))
        columns = [Cells.joined([self.column(n), other.column(n)]) for n in range(left, right)]
        return Grid(columns, left, self.height + other.height)

    def column(self, number: int) -> Cells:
        used = 0 <= number - self.left < len(self.columns)
        return self.columns[number - self.left] if used else Cells.empty(self.height)

    def texts(self, rows: Vector) -> list[list[str]]:
        columns = (cells.take(rows).text.to_pylist() for cells in self.columns)
        return [[cell or "" for cell in row] for row in zip(*columns, strict=True)]

    def put(self, number: int, rows: Vector, cells: Cells) -> None:
        if len(rows):
            self.columns[number - self.left] = self.column(number).put(rows, cells)

    def restore_early_dates(self, number: int, moments: pa.Array) -> None:
        """Of a date with a negative serial number, python-calamine keeps only the time of day.

        `moments` is the same column as fastexcel spells it.
        """
        dated = arrays.truths(pc.match_substring_regex(moments, _EARLY_DATE))
        dated &= ~arrays.truths(pc.match_substring_regex(moments, _BARE_TIME))
        rows = np.flatnonzero(dated & (self.column(number).kinds[: len(dated)] == TIME))
        text = _spell_moments(moments.take(arrays.integers(rows)).cast(pa.timestamp("ms")))
        self.put(number, rows, Cells(text, np.zeros(len(rows), np.uint8)))

    def pad(self, padded: Mapping[tuple[int, str], Sequence[int]]) -> None:
        """Whole numbers with a format such as `00000` are codes, and become the text it shows."""
        for (number, pattern), given in padded.items():
            rows = np.array([row for row in given if 0 <= row < self.height], int)
            cells = self.column(number).take(rows)
            whole = arrays.truths(pc.ascii_is_decimal(cells.text)) & (cells.kinds == VALUE)
            text = pc.ascii_lpad(cells.text.filter(arrays.mask(whole)), pattern.count("0"), "0")
            for place, mark in enumerate(reversed(pattern)):
                if mark != "0":
                    text = pc.binary_replace_slice(text, -place, -place, mark)
            self.put(number, rows[whole], Cells(text, np.full(len(text), TEXT, np.uint8)))

    def fill(self, merged: Sequence[Range], top: int, named: Sequence[int]) -> None:
        """Give each merged range from row `top` down its value, in the columns that have names.

        A range that is alone in its row is a heading or a note, and does not spread sideways.
        """
        ranges = [each for each in merged if top <= each.top < self.height]
        if not ranges:
            return
        counts = sum((cells.filled() for cells in self.columns), np.zeros(self.height, int))
        spreads = {self.left + place for place in named}
        right = self.left + len(self.columns) - 1
        # For each column, and each that it takes values from: the ranges' first and last rows.
        spans: defaultdict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for each in ranges:
            last = min(each.right if counts[each.top] > 1 else each.left, right)
            for number in range(max(each.left, self.left), last + 1):
                if number == each.left or number in spreads:
                    spans[number, each.left].append((each.top, min(each.bottom, self.height - 1)))
        for (number, source), pairs in spans.items():
            rows = np.concatenate([np.arange(first, last + 1) for first, last in pairs])
            firsts, lasts = np.array(pairs).T
            cells = self.column(source).take(np.repeat(firsts, lasts - firsts + 1))
            # A cell that the range hides may have kept a value of its own.
            empty = np.flatnonzero(~arrays.present(self.column(number).take(rows).text))
            self.put(number, rows[empty], cells.take(empty))


def _spell(cell: Any) -> str:
    kind = type(cell)
    if kind is str:
        return cell  # type: ignore[no-any-return]
    if kind is float:
        # A workbook has only floats, and shows the whole ones as integers.
        return str(int(cell)) if cell.is_integer() and abs(cell) <= 2**53 else repr(cell)
    if kind is bool or kind is int:
        return str(cell).lower()
    if isinstance(cell, date | time):
        return cell.isoformat()
    if kind is timedelta:
        minutes, seconds = divmod(abs(cell).total_seconds(), 60)
        clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
        return f"-{clock}" if cell < timedelta() else clock
    return str(cell.value)


def _spell_numbers(array: pa.Array) -> pa.Array:
    values, present = arrays.numbers(array, np.float64), arrays.present(array)
    sizes = np.abs(values)
    whole = (values == np.trunc(values)) & (sizes <= 2**53) & present
    text = arrays.only(arrays.integers(np.where(whole, values, 0)), whole).cast(pa.string())
    # Only outside this range do Arrow and Python differ on how to write an exponent.
    usual = present & ~whole & (sizes >= 1e-4) & (sizes < 1e10)
    if usual.any():
        text = pc.coalesce(arrays.only(array, usual).cast(pa.string()), text)
    if (others := present & ~whole & ~usual).any():
        spelled = strings(list(map(_spell, values[others].tolist())))
        text = pc.replace_with_mask(text, arrays.mask(others), spelled)
    return text


def _spell_moments(array: pa.Array) -> pa.Array:
    """As `isoformat` does, with no more parts than each value needs."""
    millis, present = arrays.numbers(array, np.int64), arrays.present(array)
    days, clock = np.divmod(millis, _DAY)
    # calamine adds a day to all that precede Excel's false 29 February 1900, even before day 0.
    millis = np.where(days < _TIME_DAY, millis - _DAY, millis)
    timeless = (clock == 0) & (days != _TIME_DAY)
    forms = [
        (timeless, pa.date32(), (millis // _DAY).astype(np.int32)),
        (~timeless & (clock % 1000 == 0), pa.timestamp("s"), millis // 1000),
        (clock % 1000 != 0, pa.timestamp("us"), millis * 1000),
    ]
    text = pa.nulls(len(array), pa.string())
    for wanted, arrow, values in forms:
        if (wanted := wanted & present).any():
            typed = pa.Array.from_buffers(arrow, len(values), [None, pa.py_buffer(values)])
            spelled = arrays.only(typed, wanted).cast(pa.string())
            if arrow != pa.date32():
                spelled = pc.binary_replace_slice(spelled, 10, 11, "T")
            text = pc.coalesce(spelled, text)
    if (times := present & (days == _TIME_DAY)).any():
        text = pc.if_else(arrays.mask(times), pc.binary_replace_slice(text, 0, 11, ""), text)
    return text
