"""One column of one chunk: the statistics of its values, and their conversion."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector
from ketl.columns import FLOAT_DIGITS
from ketl.transform import statistics as st
from ketl.transform import vectorised
from ketl.transform.canonical import canonical, column_of, kind_of
from ketl.transform.cell_parser import ENDLESS, SOFT_NULLS, Parsed, parse_cell
from ketl.transform.dates import MONTHS
from ketl.transform.names import Rules
from ketl.transform.statistics import ColumnParser, Statistics
from ketl.transform.vectorised import Dates, Found, spread

# Whatever else a cell holds is text: the characters of numbers and times, or one of a few words.
_MAYBE_TYPED = (
    r"(?i)^([-+.,:/'\d \x{a0}\x{202f}\x{2212}\x{2019}etzapmucg年月日년월일]+"
    r"|true|false|.?inf(inity)?)$"
    rf"|({'|'.join(name[:3] for name in MONTHS.split())}).*[12]\d{{3}}"
)
_NUMERAL = re.compile(r"[-.\d]+")
_TYPED_FLAGS = {
    "null": 0,
    "text": st.TEXT,
    "boolean": st.BOOLEAN,
    "binary": st.BINARY,
    "time": st.TIME | st.SURE,
    "date": st.DATE | st.NAIVE,
    "timestamp": st.DATE | st.NAIVE | st.CLOCK,
    "instant": st.DATE | st.ZONED | st.CLOCK,
    "integer": st.NUMBER,
    "float": st.NUMBER | st.SURE,
    # A decimal stays one, even where a float would do.
    "decimal": st.NUMBER | st.SURE | st.INEXACT | st.BIG,
}
_POWERS = 10 ** np.arange(1, 20, dtype=np.uint64)
_FIELDS = len(Statistics._fields)
_value_set = lru_cache(arrays.strings)
# Thousands of small files then share a few objects.
_statistics = lru_cache(maxsize=4096)(Statistics)


def examine(
    column: pa.Array | pa.ChunkedArray, rules: Rules, mode: str, starts: Vector | None = None
) -> Cells:
    """Look at a column whose strings are "spelled", "plain", "text" or "settled" (never dates).

    Given the rows at which files start, it stops looking at a file once that is known to be text.
    """
    array = canonical(column)
    kind = kind_of(array.type)
    if kind not in ("text", "null", "binary") and rules.declared not in (None, kind):
        array, kind, mode = arrays.as_text(array), "text", "plain"
    if kind != "text" or array.null_count == len(array):
        return Typed(array, rules)
    if rules.declared:
        mode, starts = "plain" if mode == "plain" else "spelled", None
    if mode == "plain":
        rules = rules._replace(mark=".", thousands="")
    return Spelled(array, rules, mode, starts)


class Cells(ABC):
    # With the user's markers made null.
    array: pa.Array

    @property
    @abstractmethod
    def facts(self) -> Vector:
        """A row for each field of Statistics, and a column for each value."""

    @abstractmethod
    def merged(self) -> Statistics:
        """The statistics of all the values, which cost less than those of each."""

    @abstractmethod
    def convert(self, parser: ColumnParser, bad: Vector | None = None) -> pa.Array:
        """The values that fit. The others must be marked as `bad`, and become null."""

    def statistics(self, starts: Vector) -> list[Statistics]:
        """For each run of rows. None is empty, unless it is the only one."""
        if len(starts) == 1:
            return [self.merged()]
        flags = np.bitwise_or.reduceat(self.facts[0], starts)
        sizes = np.maximum.reduceat(self.facts[1:], starts, axis=1)
        return list(map(_statistics, flags.tolist(), *sizes.tolist()))

    def tallies(self, starts: Vector) -> list[st.Tally]:
        """For each run of rows, of which some hold text."""
        if len(starts) == 1 and self.merged().flags & ~(st.NUL | st.ODD) == st.TEXT:
            first = self.array[int(arrays.present(self.array).argmax())].as_py()
            return [st.Tally(0, len(self.array) - self.array.null_count, first[:80])]
        flags = self.flags()
        is_text, is_typed = flags & st.TEXT != 0, flags & (st.NUMBER | st.DATE) != 0
        typed, text = (np.add.reduceat(each, starts, dtype=int) for each in (is_typed, is_text))
        places = np.flatnonzero(is_text)
        firsts = places[np.searchsorted(places, starts).clip(max=len(places) - 1)]
        shown = pc.utf8_slice_codeunits(self.array.take(arrays.integers(firsts)), 0, 80)
        return list(map(st.Tally, typed.tolist(), text.tolist(), shown.to_pylist()))

    def flags(self) -> Vector:
        flags: Vector = self.facts[0]
        return flags


class Typed(Cells):
    """Values that came with a type."""

    def __init__(self, array: pa.Array, rules: Rules) -> None:
        self._kind = kind_of(array.type)
        comparable = array.null_count < len(array) and self._kind != "binary"
        if comparable and _has_digits(rules.markers):
            array = arrays.without(array, _among(arrays.as_text(array), rules.markers))
        self.array = array

    @cached_property
    def facts(self) -> Vector:
        return _measure(self.array)

    def merged(self) -> Statistics:
        if self.array.null_count == len(self.array):
            return Statistics()
        if self._kind not in st.NUMERIC:
            return Statistics(_TYPED_FLAGS[self._kind])
        telling = self.array.drop_null()
        if self._kind == "integer":
            values = arrays.numbers(telling, np.int64)
            telling = arrays.integers([values.min(), values.max()])
        facts = _measure(telling)
        return Statistics(int(np.bitwise_or.reduce(facts[0])), *facts[1:].max(axis=1).tolist())

    def convert(self, parser: ColumnParser, bad: Vector | None = None) -> pa.Array:
        array = self.array if bad is None else arrays.without(self.array, bad)
        kind = parser.column.kind
        if array.null_count == len(array):
            return pa.nulls(len(array), parser.column.arrow)
        # A decimal goes by way of text, so that 0.1 stays 0.1.
        if kind == "text" or (kind == "decimal" and self._kind != kind):
            array = arrays.as_text(array)
        return array if array.type == parser.column.arrow else array.cast(parser.column.arrow)


class Spelled(Cells):
    """Text. `vectorised` reads the usual spellings, and `parse_cell` each distinct other one."""

    def __init__(self, array: pa.Array, rules: Rules, mode: str, starts: Vector | None) -> None:
        self.array, self._rules, self._mode, self._starts = array, rules, mode, starts
        self._values = array
        self._found: list[Found] = []
        self._dates: list[Dates] = []
        # The values that are still to be read, and those that may be more than null.
        self._rest = arrays.present(array)
        self._filled = self._rest
        # What `parse_cell` made of the last values, and which of its results each has.
        self._parsed: list[Parsed] = []
        self._places = np.zeros(0, np.int32)

        if not arrays.content(array)[0].min(initial=1):
            self._found.append(Found.flag(vectorised.matching(array, r"\x00", self._rest), st.NUL))

        if rules.declared == "text" or mode == "settled" or self._looks_like_text():
            steps = [self._trim, self._drop_markers] if rules.markers else []
            steps += [self._all_text]
        else:
            # Markers such as "D" need only be looked for among what is not a number.
            steps = [self._trim, self._drop_markers] if _has_digits(rules.markers) else [self._trim]
            steps += [self._read_iso, self._read_numbers, self._drop_markers, self._read_soft]
            steps += [self._stop_at_text, self._read_iso, self._read_clocks, self._read_grouped]
            steps += [self._read_distinct]
        for step in steps:
            if not self._rest.any():
                break
            step()

    def merged(self) -> Statistics:
        return st.merge(each for found in self._found for each in found.meanings.values())

    @cached_property
    def facts(self) -> Vector:
        return np.array([self._field(place) for place in range(_FIELDS)])

    def flags(self) -> Vector:
        return self._field(0)

    def _field(self, place: int) -> Vector:
        values = np.zeros(len(self.array), np.int32)
        for found in self._found:
            if any(each[place] for each in found.meanings.values()):
                values |= found.field(place)
        return values

    def _take(self, found: Found) -> None:
        self._found.append(found)
        self._rest = self._rest & (found.codes == 0)

    def _trim(self) -> None:
        self._values = _trimmed(self.array)
        if self._values is not self.array:
            before, after = (np.diff(arrays.content(a)[1]) for a in (self.array, self._values))
            self._found.append(Found.flag((before != after) & self._rest, st.ODD))

    def _are_text(self, places: list[int]) -> bool:
        texts = (self._values[place].as_py().strip() for place in places)
        return all(
            text not in self._rules.markers
            and parse_cell(text, self._rules, self._mode).statistics.flags & st.TEXT
            for text in texts
        )

    def _looks_like_text(self) -> bool:
        """One value of text decides. Three show that it is no stray one, which gets a note."""
        if self._starts is None or len(self._starts) > 1:
            return False
        first = int(self._rest.argmax())
        if _NUMERAL.fullmatch(self._values[first].as_py()) or not self._are_text([first]):
            return False
        places = np.flatnonzero(self._rest)
        return self._are_text(places[[len(places) // 2, -1]].tolist())

    def _stop_at_text(self) -> None:
        """Stop if each file's first value that is no number makes its column text."""
        if self._starts is not None:
            places = np.flatnonzero(self._rest)
            # The very last is looked at too, or a stray first value would hide a column of dates.
            firsts = np.append(np.searchsorted(places, self._starts), len(places))
            if self._are_text(places[firsts.clip(max=len(places) - 1)].tolist()):
                self._all_text()

    def _all_text(self) -> None:
        self._take(Found.flag(self._rest, st.TEXT))

    def _nulls(self, words: tuple[str, ...]) -> Vector:
        """Which of the remaining values are these words. They are read no further."""
        places, found = np.flatnonzero(self._rest), np.zeros_like(self._rest)
        found[places] = _among(self._values.take(arrays.integers(places)), words)
        self._rest, self._filled = self._rest & ~found, self._filled & ~found
        return found

    def _drop_markers(self) -> None:
        if self._rules.markers:
            self.array = arrays.without(self.array, self._nulls(self._rules.markers))

    def _read_soft(self) -> None:
        self._found.append(Found.flag(self._nulls(SOFT_NULLS), st.SOFT))

    def _may_be_numbers(self) -> bool:
        return self._mode != "text" and self._rules.declared in (None, *st.NUMERIC)

    def _read_numbers(self) -> None:
        if self._may_be_numbers():
            for found in vectorised.numbers(self._values, self._rest, self._rules, self._mode):
                self._take(found)

    def _read_grouped(self) -> None:
        if self._may_be_numbers() and self._mode != "plain":
            self._values, found = vectorised.ungrouped(self._values, self._rest, self._rules)
            self._found += found
            if found:
                self._read_numbers()

    def _read_iso(self) -> None:
        self._take_dates(vectorised.iso_dates(self._values, self._rest, self._rules))

    def _read_clocks(self) -> None:
        self._take_dates(vectorised.dates_with_clocks(self._values, self._rest, self._rules))

    def _take_dates(self, dates: Dates | None) -> None:
        if dates:
            self._dates.append(dates)
            self._take(dates.found)

    def _read_distinct(self) -> None:
        rules = self._rules
        encoded = self._values.filter(arrays.mask(self._rest)).dictionary_encode()
        texts, maybe = encoded.dictionary, np.ones(len(encoded.dictionary), bool)
        if not rules.date_formats and not rules.declared:
            maybe = vectorised.matching(texts, _MAYBE_TYPED, maybe)
        wanted = texts.filter(arrays.mask(maybe)).to_pylist()
        self._parsed = [parse_cell(text, rules, self._mode) for text in wanted]
        codes = spread((np.cumsum(maybe) * maybe).take(arrays.numbers(encoded.indices)), self._rest)
        self._found.append(Found.flag(self._rest & (codes == 0), st.TEXT))
        self._found.append(Found(codes, {n: p.statistics for n, p in enumerate(self._parsed, 1)}))
        self._rest = codes > 0
        self._places = codes[self._rest] - 1

    def convert(self, parser: ColumnParser, bad: Vector | None = None) -> pa.Array:
        kind, second = parser.column.kind, parser.format in (",", "mdy")
        if kind == "text":
            return self.array
        wanted = self._filled if bad is None else self._filled & ~bad
        if not wanted.any():
            return pa.nulls(len(wanted), parser.column.arrow)
        if kind in st.NUMERIC:
            values = _pointed(self._values, self._rules.mark or parser.format)
            if self._parsed:
                others = arrays.strings([each.numbers[second] for each in self._parsed])
                rest = others.take(arrays.integers(self._places))
                values = pc.replace_with_mask(values, arrays.mask(self._rest), rest)
        elif kind == "boolean":
            truths = np.array([each.others[0] == "true" for each in self._parsed])
            values = arrays.mask(spread(truths[self._places], self._rest))
        else:
            values = arrays.integers(self._micros(second)).view(pa.timestamp("us"))
        return arrays.only(values, wanted).cast(parser.column.arrow)

    def _micros(self, second: bool) -> Vector:
        micros = np.zeros(len(self.array), np.int64)
        for dates in self._dates:
            np.copyto(micros, dates.micros[int(second)], where=dates.found.codes != 0)
        if self._parsed:
            micros[self._rest] = vectorised.micros(self._parsed, second)[self._places]
        return micros


def _measure(array: pa.Array) -> Vector:
    """The statistics of each value of a canonical array, as `Cells.facts`."""
    kind = kind_of(array.type)
    facts = np.zeros((_FIELDS, len(array)), np.int32)
    if array.null_count == len(array):
        return facts
    facts[0] = _TYPED_FLAGS[kind]
    if kind == "integer":
        values = arrays.numbers(array, np.int64)
        facts[1] = np.searchsorted(_POWERS, np.abs(values).view(np.uint64), "right") + 1
        facts[0] |= (values < 0) * st.SURE | (facts[1] > FLOAT_DIGITS) * st.INEXACT
    elif kind == "float":
        facts[1], facts[2] = _float_sizes(arrays.numbers(array, np.float64))
    elif kind == "decimal":
        facts[1], facts[2] = column_of(array).digits, array.type.scale
    facts[3:] = facts[1:3]
    return np.multiply(facts, arrays.present(array), out=facts)


def _float_sizes(values: Vector) -> tuple[Vector, Vector]:
    """Enough digits for each float, should it have to share a column with decimals."""
    with np.errstate(all="ignore"):
        power = np.floor(np.log10(np.abs(values)))
        power = np.nan_to_num(power, neginf=0, posinf=ENDLESS)
        scale = np.maximum(17 - power, 1)
        for places in (6, 4, 2, 1):
            scale[(np.round(values, places) == values) & (power + places < FLOAT_DIGITS)] = places
    return np.maximum(power + 1, 1), scale


def _trimmed(array: pa.Array) -> pa.Array:
    """The same array, unless some value may start or end with a space of any kind."""
    data, bounds = arrays.content(array)
    if len(data) and _may_have_spaces(data):
        edges = np.concatenate([bounds[:-1], bounds[1:] - 1])
        if _may_have_spaces(data.take(edges, mode="clip")):
            return pc.utf8_trim_whitespace(array)
    return array


def _may_have_spaces(data: Vector) -> bool:
    # As signed bytes, those beyond ASCII are negative.
    return bool(data.view(np.int8).min() <= ord(" "))


def _pointed(values: pa.Array, mark: str | None) -> pa.Array:
    """Numbers with this decimal mark, as Arrow casts them."""
    for old, new in [(",", "")] if mark == "." else [(".", ""), (",", ".")]:
        if ord(old) in arrays.content(values)[0]:
            values = pc.replace_substring(values, old, new)
    return values


def _has_digits(markers: tuple[str, ...]) -> bool:
    return any(map(str.isdigit, "".join(markers)))


def _among(values: pa.Array, words: tuple[str, ...]) -> Vector:
    return arrays.truths(pc.is_in(values, value_set=_value_set(words)))
