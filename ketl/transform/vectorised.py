"""The usual spellings, read a column at a time. Each gives what `spellings.parse_cell` would.

They take trimmed values, and `rest`, which says which of those are still to be read.
"""

import re
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector
from ketl.columns import FLOAT_DIGITS
from ketl.transform import statistics as st
from ketl.transform.cell_parser import ADDRESS, Parsed, parse_cell
from ketl.transform.dates import read_time
from ketl.transform.names import Rules

_DAY = r"^[12]\d{3}-\d\d-\d\d"
_MOMENT = _DAY + r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_ISO = {
    _DAY + "$": st.NAIVE,
    _MOMENT + "$": st.NAIVE | st.CLOCK,
    _MOMENT + r"(Z|[+-][01]\d(:?[0-5]\d)?)$": st.ZONED | st.CLOCK,
}
_CLOCKS = {
    "": r"(:\d\d)?( [AP]M)?",
    "%H:%M": "",
    "%H:%M:%S": r":\d\d",
    "%I:%M %p": " [AP]M",
    "%I:%M:%S %p": r":\d\d [AP]M",
}


class Dates(NamedTuple):
    places: Vector
    flags: Vector | int
    # Microseconds since 1970 if the day is first, and if the month is.
    micros: Sequence[Vector]


def _matching(values: pa.Array, pattern: str, rest: Vector) -> Vector:
    return arrays.truths(pc.match_substring_regex(values, pattern)) & rest


def numbers(values: pa.Array, rest: Vector, rules: Rules, facts: Vector) -> Vector:
    """Digits with perhaps a minus and one separator. Adds their facts, and says which they are."""
    data, bounds = arrays.content(values)
    starts = bounds[:-1]
    marks = [m for m in rules.mark or st.MARKS if (data == ord(m)).any()]
    marks = [] if rules.declared == "integer" else marks
    signed = bool((data == ord("-")).any())
    if marks or signed:
        fraction = rf"([{''.join(marks)}]\d+)?" if marks else ""
        plain = _matching(values, rf"^-?\d+{fraction}$", rest)
    else:
        plain = arrays.truths(pc.ascii_is_decimal(values)) & rest
    if not plain.any():
        return plain

    flags = np.full(len(values), st.NUMBER, np.int32)
    digits = length = np.diff(bounds)
    first = data.take(starts, mode="clip")
    negative = first == ord("-")
    if signed:
        first = data.take(starts + negative, mode="clip")
        digits = digits - negative
        flags |= negative * np.int32(st.SURE)
    zero = first == ord("0")
    scale = np.zeros(len(values), np.int32)
    # For each mark, the values whose separator it would take to group thousands.
    grouped = {}
    for mark in marks:
        place = arrays.numbers(pc.find_substring(values, mark))
        has = (place >= 0) & plain
        own = (length - place - 1) * has
        scale += own
        digits = digits - own - has
        flags |= has * np.int32(st.SURE | st.ODD)
        if not rules.mark:
            other = "," if mark == "." else "."
            either = (own == 3) & (digits <= 3) & ~zero & (rules.thousands is None)
            flags |= either * np.int32(st.OPEN_POINT if mark == "." else st.OPEN_COMMA)
            flags |= (has & ~either) * np.int32(st.NOT[other])
            grouped[other] = either

    if signed:
        plain &= ~(negative & zero & (scale == 0))
    if rules.date_format and not rules.declared:
        plain &= ~_may_be_stamps(rules.date_format, length, scale)
    if (long := plain & (digits + scale > FLOAT_DIGITS)).any():
        whole, long = long & (scale == 0), long & (scale > 0)
        flags |= whole * np.int32(st.INEXACT) | (whole & (digits > 19)) * np.int32(st.BIG)
        plain &= ~(whole & (digits == 19) & (first == ord("9")))
        flags[long] |= ~_round_trips(values.filter(arrays.mask(long))) * np.int32(st.INEXACT)
    padded = plain & zero & (digits > 1)
    if padded.any():
        plain &= ~padded
        padded &= not rules.declared
        facts[0] |= padded * np.int32(st.TEXT)

    facts[0] |= flags * plain
    for row, mark in ((1, "."), (3, ",")):
        moved = 3 * grouped[mark].astype(np.int32) if mark in grouped else 0
        facts[row] += (digits + moved) * plain
        if marks:
            facts[row + 1] += (scale - moved) * plain
    plain |= padded
    return plain


def _may_be_stamps(pattern: str, length: Vector, scale: Vector) -> Vector:
    """Numbers that `date_format` might read, as "%Y%m%d" does."""
    example = date(2031, 11, 23).strftime(pattern)
    if example.isdigit():
        return np.equal(length, len(example))
    return np.greater(scale, 0) & example.replace(".", "", 1).isdigit()


def _round_trips(values: pa.Array) -> Vector:
    """Whether the shortest spelling of the nearest float has the same significant digits."""
    values = pc.replace_substring(values, ",", ".")
    printed = values.cast(pa.float64()).cast(pa.string())
    same = arrays.truths(pc.equal(printed, values)).copy()
    if not same.all():
        digits = []
        for each in (values, printed):
            bare = pc.replace_substring_regex(each.filter(arrays.mask(~same)), r"\.|e.*", "")
            digits.append(pc.ascii_trim(bare, "-0"))
        same[~same] = arrays.truths(pc.equal(*digits))
    return same


def ungrouped(values: pa.Array, rest: Vector, rules: Rules, facts: Vector) -> pa.Array:
    """Without the points or commas that can only group thousands. Notes the formats they bar."""
    for mark, gap in (".,", ",."):
        usable = rules.mark in (None, mark) and rules.thousands in (None, gap)
        if not usable or not (arrays.content(values)[0] == ord(gap)).any():
            continue
        group, fraction = rf"[{gap}]\d{{3}}", rf"[{mark}]\d+"
        pattern = rf"^-?[1-9]\d?\d?({group})+({fraction}|{group})$"
        found, flags = _matching(values, pattern, rest), 0 if rules.mark else st.NOT[gap]
        if flags and gap == "." and found.any():
            found, flags = found & ~_matching(values, ADDRESS, found), flags | st.CERTAIN
        if found.any():
            values = pc.if_else(arrays.mask(found), pc.replace_substring(values, gap, ""), values)
            facts[0] |= found * np.int32(st.ODD | flags)
    return values


def iso_dates(values: pa.Array, rest: Vector, rules: Rules) -> Dates | None:
    """Those that are spelled like the first."""
    first = values[int(rest.argmax())].as_py()
    pattern = next((each for each in _ISO if re.match(each, first)), None)
    if not pattern or (_ISO[pattern] & st.CLOCK and rules.declared == "date"):
        return None
    if not (rules.date_format or "%Y-%m-%d").startswith(("%Y-%m-%d", "%d", "%m")):
        return None
    flags, found = _ISO[pattern], _matching(values, pattern, rest)
    arrow = pa.timestamp("us", "UTC" if flags & st.ZONED else None)
    try:
        moments = values.filter(arrays.mask(found)).cast(arrow)
    except pa.ArrowInvalid:
        return None
    return Dates(np.flatnonzero(found), st.DATE | flags, [arrays.numbers(moments, np.int64)] * 2)


def dates_with_clocks(values: pa.Array, rest: Vector, rules: Rules) -> Dates | None:
    """As in 23/07/2031 9:30. Such values are all different, but their two halves repeat."""
    day_format, _, clock_format = (rules.date_format or "").partition(" ")
    if clock_format not in _CLOCKS or rules.declared == "date":
        return None
    day = r"\d{1,4}[-/.]\d\d?[-/.]" + (r"\d\d(\d\d)?" if clock_format else r"\d{4}")
    found = _matching(values, rf"^{day} \d\d?:\d\d{_CLOCKS[clock_format]}$", rest)
    if not found.any():
        return None
    halves = pc.split_pattern(values.filter(arrays.mask(found)), " ", max_splits=1).flatten()
    days, clocks = (
        halves.take(arrays.integers(np.arange(half, len(halves), 2))).dictionary_encode()
        for half in (0, 1)
    )
    day_rules = rules._replace(date_format=day_format or None)
    spellings = [parse_cell(text, day_rules, "text") for text in days.dictionary.to_pylist()]
    times = arrays.strings([read_time(text) for text in clocks.dictionary.to_pylist()])
    day_of, time_of = arrays.numbers(days.indices), arrays.numbers(clocks.indices)
    flags = np.array([each.statistics.flags for each in spellings], np.int32)[day_of]
    good = (flags & st.DATE != 0) & arrays.present(times)[time_of]
    clock = arrays.numbers(times.cast(pa.timestamp("us")), np.int64)[time_of[good]]
    moments = [micros(spellings, second)[day_of[good]] + clock for second in (False, True)]
    return Dates(np.flatnonzero(found)[good], flags[good] | st.CLOCK, moments)


def micros(spellings: Sequence[Parsed], second: bool) -> Vector:
    """Microseconds since 1970, for those that are dates or times."""
    texts = [None if s.statistics.flags & st.BOOLEAN else s.others[second] for s in spellings]
    return arrays.numbers(arrays.strings(texts).cast(pa.timestamp("us")), np.int64)
