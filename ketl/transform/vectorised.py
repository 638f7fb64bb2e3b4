"""The usual spellings, read a column at a time. Each gives what `parse_cell` would.

They take trimmed values, and `rest`, which says which of those are still to be read.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector
from ketl.columns import FLOAT_DIGITS
from ketl.transform import statistics as st
from ketl.transform.cell_parser import ADDRESS, Parsed, is_float, is_float_sized, parse_cell
from ketl.transform.dates import read_time
from ketl.transform.names import Rules
from ketl.transform.statistics import Statistics

# A number's shape packs the digits after its mark, those before it, and three flags.
_DIGITS, _ZERO, _MINUS, _COMMA = 1 << 5, 1 << 10, 1 << 11, 1 << 12
_DAY = r"^[12]\d{3}-\d\d-\d\d"
_MOMENT = _DAY + r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_ISO = {
    _DAY + "$": st.NAIVE,
    _MOMENT + "$": st.NAIVE | st.CLOCK,
    _MOMENT + r"(Z|[+-][01]\d(:?[0-5]\d)?)$": st.ZONED | st.CLOCK,
}
_DAY_AND_CLOCK = r"^\d{1,4}[-/.]\d\d?[-/.]\d\d(\d\d)? \d\d?:\d\d"
_CLOCKS = {
    "": r"(:\d\d)?( [AP]M)?",
    "%H:%M": "",
    "%H:%M:%S": r":\d\d",
    "%I:%M %p": " [AP]M",
    "%I:%M:%S %p": r":\d\d [AP]M",
}


class Found(NamedTuple):
    """The statistics of some of a column's values, as a code for each value and what it means."""

    # 0 for a value about which it says nothing. A mask has the codes 0 and 1.
    codes: Vector
    meanings: Mapping[int, Statistics]

    @classmethod
    def flag(cls, where: Vector, flags: int) -> "Found":
        return cls(where.view(np.uint8), {1: Statistics(flags)} if where.any() else {})

    def field(self, place: int) -> Vector:
        """One field of the statistics, for each value."""
        table = np.zeros(max(self.meanings, default=0) + 1, np.int32)
        table[list(self.meanings)] = [each[place] for each in self.meanings.values()]
        return table.take(self.codes)


class Dates(NamedTuple):
    found: Found
    # For each value, microseconds since 1970 if the day is first, and if the month is.
    micros: Sequence[Vector]


def matching(values: pa.Array, pattern: str, rest: Vector) -> Vector:
    return arrays.truths(pc.match_substring_regex(values, pattern)) & rest


def numbers(values: pa.Array, rest: Vector, rules: Rules, mode: str) -> list[Found]:
    """Digits with perhaps a minus and one separator.

    What such a value says depends on its shape, as in `-11.111`, so one example of each is parsed.
    """
    codes = _shapes(values, rest)
    seen = np.zeros(2 * _COMMA, bool)
    seen[codes] = True
    shapes = (np.flatnonzero(seen[1:]) + 1).tolist()
    said = {shape: _shape_statistics(shape, rules, mode) for shape in shapes}
    if unknown := [shape for shape in shapes if not said[shape]]:
        codes[np.isin(codes, unknown)] = 0
    meanings = {shape: each for shape, each in said.items() if each}
    found = [Found(codes, meanings)]
    long = [s for s, each in meanings.items() if each.flags & st.NUMBER and _may_be_inexact(s)]
    if long:
        found.append(Found.flag(_inexact(values, np.isin(codes, long)), st.INEXACT))
    return found


def _shapes(values: pa.Array, rest: Vector) -> Vector:
    """0 for a value that has none. Short integers make each step cheap."""
    data, bounds = arrays.content(values)
    if not len(data):
        return np.zeros(len(values), np.int16)
    starts, ends = bounds[:-1].astype(np.intp), bounds[1:]
    digits = np.minimum(ends - bounds[:-1], _DIGITS).astype(np.int16)
    plain = rest & (digits < _DIGITS)
    first = data.take(starts, mode="clip")
    shapes: Vector | int = 0
    if (is_other := data - np.uint8(ord("0")) > 9).any():
        # How many bytes that are no digits come before each bound.
        running = np.zeros(len(data) + 1, np.int32)
        np.cumsum(is_other, out=running[1:])
        before = running.take(bounds)
        others = (before[1:] - before[:-1]).astype(np.int16)
        if (minus := first == ord("-")).any():
            first, signs = data.take(starts + minus, mode="clip"), minus.astype(np.int16)
            digits, others, shapes = digits - signs, others - signs, signs * _MINUS
        if ((data == ord(".")) | (data == ord(","))).any():
            last = np.flatnonzero(is_other).take(before[1:] - 1, mode="clip")
            mark, scale = data.take(last), (ends - last - 1).astype(np.int16)
            comma = mark == ord(",")
            marked = ((others == 1) & (scale > 0) & (comma | (mark == ord(".")))).astype(np.int16)
            scale *= marked
            digits, others = digits - marked - scale, others - marked
            shapes = shapes + scale + marked * comma * _COMMA
        plain &= others == 0
    # Whether 19 digits fit an int64 depends on the value only if they start with 9.
    plain &= (digits > 0) & ((digits != 19) | (first != ord("9")))
    codes: Vector = digits * _DIGITS + (first == ord("0")) * np.int16(_ZERO) + shapes
    codes *= plain
    return codes


@lru_cache(maxsize=4096)
def _shape_statistics(shape: int, rules: Rules, mode: str) -> Statistics | None:
    """None where they depend on the value, or Arrow cannot be left to convert it, as for `-0`."""
    digits, scale = divmod(shape % _ZERO, _DIGITS)
    whole = "-" * bool(shape & _MINUS) + ("0" if shape & _ZERO else "1").ljust(digits, "1")
    example = whole + ("," if shape & _COMMA else ".") * bool(scale) + "1" * scale
    if scale and rules.declared == "integer":
        return None
    if any(_may_be_stamp(example, pattern) for pattern in rules.date_formats):
        return None
    parsed = parse_cell(example, rules._replace(date_formats=()), mode)
    if any(each and each.replace(".", "") != whole + "1" * scale for each in parsed.numbers):
        return None
    flags = parsed.statistics.flags
    return parsed.statistics._replace(
        flags=flags & ~st.INEXACT if _may_be_inexact(shape) else flags
    )


def _may_be_stamp(number: str, pattern: str) -> bool:
    """Whether a date's format might read a number of this shape, as "%Y%m%d" does."""
    example = date(2031, 11, 23).strftime(pattern)
    if example.isdigit():
        return len(number) == len(example)
    return "." in number and example.replace(".", "", 1).isdigit()


def _may_be_inexact(shape: int) -> bool:
    digits, scale = divmod(shape % _ZERO, _DIGITS)
    return scale > 0 and not is_float_sized(digits + scale - bool(shape & _ZERO), scale)


def _inexact(values: pa.Array, long: Vector) -> Vector:
    """Those of the long fractions that are no floats."""
    texts = pc.replace_substring(values.filter(arrays.mask(long)), ",", ".")
    doubtful = arrays.numbers(pc.binary_length(pc.ascii_trim(texts, "-0."))) > FLOAT_DIGITS
    inexact = np.zeros_like(long)
    places = np.flatnonzero(long)[doubtful]
    inexact[places] = [not is_float(t) for t in texts.filter(arrays.mask(doubtful)).to_pylist()]
    return inexact


def ungrouped(values: pa.Array, rest: Vector, rules: Rules) -> tuple[pa.Array, list[Found]]:
    """Without the points or commas that can only group thousands, and the formats they bar."""
    found = []
    for mark, gap in (".,", ",."):
        usable = rules.mark in (None, mark) and rules.thousands in (None, gap)
        if not usable or not (arrays.content(values)[0] == ord(gap)).any():
            continue
        group, fraction = rf"[{gap}]\d{{3}}", rf"[{mark}]\d+"
        pattern = rf"^-?[1-9]\d?\d?({group})+({fraction}|{group})$"
        where, flags = matching(values, pattern, rest), 0 if rules.mark else st.NOT[gap]
        if flags and gap == "." and where.any():
            where, flags = where & ~matching(values, ADDRESS, where), flags | st.CERTAIN
        if where.any():
            values = pc.if_else(arrays.mask(where), pc.replace_substring(values, gap, ""), values)
            found.append(Found.flag(where, st.ODD | flags))
    return values, found


def iso_dates(values: pa.Array, rest: Vector, rules: Rules) -> Dates | None:
    """Those that are spelled like the first."""
    first = values[int(rest.argmax())].as_py()
    pattern = next((each for each in _ISO if re.match(each, first)), None)
    if not pattern or (_ISO[pattern] & st.CLOCK and rules.declared == "date"):
        return None
    if not all(each.startswith(("%Y-%m-%d", "%d", "%m")) for each in rules.date_formats):
        return None
    flags = _ISO[pattern]
    data, bounds = arrays.content(values)
    starts, lengths = bounds[:-1], bounds[1:] - bounds[:-1]
    # Arrow checks the rest, but would also take the year 0, and an hour with no minutes.
    where = rest & (data.take(starts, mode="clip") - np.uint8(ord("1")) < 2)
    if flags & st.CLOCK:
        where &= (lengths >= len("2031-07-04T09:30")) & (data.take(starts + 13, mode="clip") == 58)
    else:
        where &= lengths == len("2031-07-04")
    arrow = pa.timestamp("us", "UTC" if flags & st.ZONED else None)
    if (micros := _cast(values, where, arrow)) is None:
        where = matching(values, pattern, rest)
        micros = _cast(values, where, arrow)
    return None if micros is None else Dates(Found.flag(where, st.DATE | flags), [micros] * 2)


def _cast(values: pa.Array, where: Vector, arrow: pa.DataType) -> Vector | None:
    try:
        return arrays.numbers(arrays.only(values, where).cast(arrow), np.int64)
    except pa.ArrowInvalid:
        return None


def dates_with_clocks(values: pa.Array, rest: Vector, rules: Rules) -> Dates | None:
    """As in 23/07/2031 9:30. Such values are all different, but their two halves repeat."""
    # The first of several formats wins, so the others need only read what it leaves.
    day_format, _, clock_format = (*rules.date_formats, "")[0].partition(" ")
    timed = [each for each in rules.date_formats[1:] if " " in each]
    if clock_format not in _CLOCKS or (timed and not clock_format) or rules.declared == "date":
        return None
    pattern = _DAY_AND_CLOCK if clock_format else _DAY_AND_CLOCK.replace(r"(\d\d)?", r"\d\d")
    if ord(":") not in arrays.content(values)[0]:
        return None
    if not (where := matching(values, f"{pattern}{_CLOCKS[clock_format]}$", rest)).any():
        return None
    halves = pc.split_pattern(values.filter(arrays.mask(where)), " ", max_splits=1).flatten()
    days, clocks = (
        halves.take(arrays.integers(np.arange(half, len(halves), 2))).dictionary_encode()
        for half in (0, 1)
    )
    day_rules = rules._replace(date_formats=(day_format, *rules.date_formats[1:]))
    day_rules = day_rules if day_format else rules
    parsed = [parse_cell(text, day_rules, "text") for text in days.dictionary.to_pylist()]
    times = arrays.strings([read_time(text) for text in clocks.dictionary.to_pylist()])
    day_of, time_of = arrays.numbers(days.indices), arrays.numbers(clocks.indices)
    flags = np.array([each.statistics.flags for each in parsed], np.int32)[day_of]
    good = (flags & (st.DATE | st.CONTRARY) == st.DATE) & arrays.present(times)[time_of]
    distinct = np.unique(flags[good])
    meanings = {n: Statistics(each | st.CLOCK) for n, each in enumerate(distinct.tolist(), 1)}
    codes = spread((np.searchsorted(distinct, flags) + 1) * good, where)
    clock = arrays.numbers(times.cast(pa.timestamp("us")), np.int64)[time_of]
    moments = [spread(micros(parsed, second)[day_of] + clock, where) for second in (False, True)]
    return Dates(Found(codes, meanings), moments)


def spread(values: Vector, where: Vector) -> Vector:
    """These values wherever `where` is true, and zeros between them."""
    if len(values) == len(where):
        return values
    whole = np.zeros(len(where), values.dtype)
    whole[where] = values
    return whole


def micros(parsed: Sequence[Parsed], second: bool) -> Vector:
    """Microseconds since 1970, for those that are dates or times."""
    texts = [None if p.statistics.flags & st.BOOLEAN else p.others[second] for p in parsed]
    return arrays.numbers(arrays.strings(texts).cast(pa.timestamp("us")), np.int64)
