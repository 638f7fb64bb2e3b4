"""One column of one chunk: the evidence of each value, and its conversion."""

from __future__ import annotations

import re
from datetime import date
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl.columns import FLOAT_DIGITS
from ketl.transform import arrays
from ketl.transform import evidence as e
from ketl.transform.arrays import Vector
from ketl.transform.canonical import canonical, kind_of, measure, spelled
from ketl.transform.dates import MONTHS
from ketl.transform.names import Rules
from ketl.transform.spellings import SOFT_NULLS, Spelling, read_cell

_DAY = r"^[12]\d{3}-\d\d-\d\d"
_MOMENT = _DAY + r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_ISO = {
    _DAY + "$": e.NAIVE,
    _MOMENT + "$": e.NAIVE | e.CLOCK,
    _MOMENT + r"(Z|[+-][01]\d(:?[0-5]\d)?)$": e.ZONED | e.CLOCK,
}
_WORDS = [*(name[:3] for name in MONTHS.split()), "mon|tue|wed|thu|fri|sat|sun|true|false|inf"]
# Whatever else a cell holds is text.
_MAYBE_TYPED = rf"(?i)^([-+−.,\d]|{'|'.join(_WORDS)}|({'|'.join(SOFT_NULLS)})$)"
_marker_set = lru_cache(arrays.strings)


def examine(
    column: pa.Array | pa.ChunkedArray, rules: Rules, mode: str, starts: Vector | None = None
) -> Cells:
    """Look at a column whose strings are "spelled", "plain", "text" or "settled" (never dates).

    Given the rows at which files start, it stops looking at a file once that is known to be text.
    """
    array = canonical(column)
    kind = kind_of(array.type)
    if kind not in ("text", "null", "binary") and rules.declared not in (None, kind):
        array, kind, mode = spelled(array), "text", "plain"
    if kind != "text" or array.null_count == len(array):
        return Typed(array, rules)
    if rules.declared:
        return Spelled(array, rules, "plain" if mode == "plain" else "spelled", None)
    return Spelled(array, rules, mode, starts)


class Cells:
    # With the user's markers made null.
    array: pa.Array
    # A row for each field of Evidence, and a column for each value.
    facts: Vector

    def evidence(self, starts: Vector) -> list[e.Evidence]:
        """For each run of rows. None is empty, unless there are no rows at all."""
        if not len(self.array):
            return [e.Evidence()] * len(starts)
        found = np.empty((len(self.facts), len(starts)), np.int32)
        found[0] = np.bitwise_or.reduceat(self.facts[0], starts)
        found[1:] = np.maximum.reduceat(self.facts[1:], starts, axis=1)
        return list(map(e.Evidence._make, found.T.tolist()))

    def convert(self, way: e.Way, bad: Vector | None = None) -> pa.Array:
        """The values that fit. The others must be marked as `bad`, and become null."""
        if way.column.kind == "text" and not pa.types.is_binary(self.array.type):
            return spelled(self.array)
        unwanted = self.facts[0] & e.FAMILIES == 0
        unwanted = unwanted if bad is None else unwanted | bad
        if unwanted.all():
            return pa.nulls(len(unwanted), way.column.arrow)
        return self._convert(way, unwanted)

    def _convert(self, way: e.Way, unwanted: Vector) -> pa.Array:
        raise NotImplementedError


class Typed(Cells):
    """Values that came with a type."""

    def __init__(self, array: pa.Array, rules: Rules) -> None:
        comparable = array.null_count < len(array) and kind_of(array.type) != "binary"
        if comparable and _has_digits(rules.markers):
            array = arrays.without(array, _marked(spelled(array), rules.markers))
        self.array = array
        self.facts = measure(array)

    def _convert(self, way: e.Way, unwanted: Vector) -> pa.Array:
        array = arrays.without(self.array, unwanted)
        if way.column.kind == "decimal" and kind_of(array.type) in ("float", "integer"):
            # By way of text, so that 0.1 stays 0.1.
            array = spelled(array)
        return array.cast(way.column.arrow)


class Spelled(Cells):
    """Text. Plain numbers and ISO dates are read by the column, and the rest by `read_cell`."""

    def __init__(self, array: pa.Array, rules: Rules, mode: str, starts: Vector | None) -> None:
        self._rules, self._mode = rules, mode
        self._mark = "." if mode == "plain" else rules.mark
        data, _ = arrays.content(array)
        padded = len(data) and (data.min() <= ord(" ") or data.max() > 127)
        self._trimmed = pc.utf8_trim_whitespace(array) if padded else array
        self._rest = arrays.present(array).copy()
        self.array = array
        self.facts = np.zeros((len(e.Evidence._fields), len(array)), np.int32)
        self._separated = False
        # What the values in `_rest` were read as: all at once, or each distinct one apart.
        self._moments: pa.Array | None = None
        self._spellings: list[Spelling] = []
        self._codes = None

        is_text = rules.declared == "text" or mode == "settled"
        # Markers such as "D" need only be looked for among what is not a number.
        markers_first = is_text or _has_digits(rules.markers)
        if markers_first:
            self._drop_markers()
        if is_text:
            self._all_text(self._rest)
            return
        if mode != "text" and rules.declared in (None, "integer", "float"):
            self._read_plain_numbers()
        if not markers_first:
            self._drop_markers()
        if padded:
            lengths = [arrays.numbers(pc.binary_length(each)) for each in (array, self._trimmed)]
            self.facts[0] |= (lengths[0] != lengths[1]) * np.int32(e.ODD)
        if self._rest.any():
            self._read_rest(starts)

    def _drop_markers(self) -> None:
        if self._rules.markers and len(places := np.flatnonzero(self._rest)):
            few = len(places) < len(self._rest)
            values = self._trimmed.take(arrays.indices(places)) if few else self._trimmed
            marked = np.zeros_like(self._rest)
            marked[places] = _marked(values, self._rules.markers)
            self.array = arrays.without(self.array, marked)
            self._rest &= ~marked

    def _all_text(self, where: Vector) -> None:
        self.facts[0] |= where * np.int32(e.TEXT)
        self._rest = self._rest & ~where

    def _read_plain_numbers(self) -> None:
        """Digits, with perhaps a minus and one separator."""
        values, rules = self._trimmed, self._rules
        data, starts = arrays.content(values)
        if not len(data):
            return
        marks = [m for m in self._mark or e.MARKS if (data == ord(m)).any()]
        marks = [] if rules.declared == "integer" else marks
        signed = bool((data == ord("-")).any())
        if marks or signed:
            fraction = rf"([{''.join(marks)}]\d+)?" if marks else ""
            found = pc.match_substring_regex(values, rf"^-?\d+{fraction}$")
        else:
            found = pc.ascii_is_decimal(values)
        plain = arrays.truths(found) & self._rest
        if not plain.any():
            return

        flags = np.full(len(values), e.NUMBER, np.int32)
        digits = length = np.diff(starts, append=np.int32(len(data)))
        first = data.take(starts, mode="clip")
        negative = first == ord("-")
        if signed:
            first = data.take(starts + negative, mode="clip")
            digits = digits - negative
            flags |= negative * np.int32(e.SURE)
        zero = first == ord("0")
        scale = np.zeros(len(values), np.int32)
        grouped = {}
        for mark in marks:
            place = arrays.numbers(pc.find_substring(values, mark))
            has = (place >= 0) & plain
            own = (length - place - 1) * has
            scale += own
            digits = digits - own - has
            flags |= has * np.int32(e.SURE | e.ODD)
            if not self._mark:
                other = "," if mark == "." else "."
                either = (own == 3) & (digits <= 3) & ~zero & (rules.thousands is None)
                flags |= either * np.int32(e.OPEN_POINT if mark == "." else e.OPEN_COMMA)
                flags |= (has & ~either) * np.int32(e.NOT[other])
                grouped[other] = either
            self._separated = True

        if signed:
            plain &= ~(negative & zero & ((scale == 0) | (digits > 1)))
        if rules.date_format and not rules.declared:
            plain &= ~self._may_be_stamps(length, scale)
        if (long := plain & (digits + scale > FLOAT_DIGITS)).any():
            flags |= (long & (scale == 0)) * np.int32(e.INEXACT)
            plain &= (digits < 19) | ((digits == 19) & (first < ord("9")))
            long &= plain & (scale > 0)
            plain[long] = self._round_trips(long)
        padded = plain & zero & (digits > 1)
        if rules.declared:
            plain &= ~padded
        elif padded.any():
            self._all_text(padded)
            plain &= ~padded

        self.facts[0] |= flags * plain
        for row, mark in ((1, "."), (3, ",")):
            moved = 3 * grouped[mark].astype(np.int32) if mark in grouped else 0
            self.facts[row] = (digits + moved) * plain
            if marks:
                self.facts[row + 1] = (scale - moved) * plain
        self._rest &= ~plain

    def _may_be_stamps(self, length: Vector, scale: Vector) -> Vector:
        """Numbers that `date_format` might read, as "%Y%m%d" does."""
        example = date(2031, 11, 23).strftime(self._rules.date_format or "")
        if example.isdigit():
            return np.equal(length, len(example))
        return np.greater(scale, 0) & example.replace(".", "", 1).isdigit()

    def _round_trips(self, where: Vector) -> Vector:
        values = pc.replace_substring(self._trimmed.filter(arrays.mask(where)), ",", ".")
        return arrays.truths(pc.equal(values.cast(pa.float64()).cast(pa.string()), values))

    def _read_rest(self, starts: Vector | None) -> None:
        rules, places = self._rules, np.flatnonzero(self._rest)
        if starts is not None:
            firsts = np.unique(np.searchsorted(places, starts).clip(max=len(places) - 1))
            sample = self._trimmed.take(arrays.indices(places[firsts])).to_pylist()
            if all(read_cell(text, rules, self._mode).evidence.flags & e.TEXT for text in sample):
                self._all_text(self._rest)
                return
        if self._read_iso():
            return
        if not rules.date_format and not rules.declared:
            maybe = arrays.truths(pc.match_substring_regex(self._trimmed, _MAYBE_TYPED))
            self._all_text(self._rest & ~maybe)
        encoded = self._trimmed.filter(arrays.mask(self._rest)).dictionary_encode()
        self._codes = encoded.indices
        self._spellings = [read_cell(t, rules, self._mode) for t in encoded.dictionary.to_pylist()]
        if self._spellings:
            facts = np.array([spelling.evidence for spelling in self._spellings], np.int32)
            self.facts[:, self._rest] = facts[arrays.numbers(self._codes)].T

    def _read_iso(self) -> bool:
        if self._rules.date_format:
            return False
        values = self._trimmed.filter(arrays.mask(self._rest))
        first = values[0].as_py()
        for pattern, flags in _ISO.items():
            if not re.match(pattern, first) or (flags & e.CLOCK and self._rules.declared == "date"):
                continue
            if not arrays.truths(pc.match_substring_regex(values, pattern)).all():
                return False
            try:
                moments = values.cast(pa.timestamp("us", "UTC" if flags & e.ZONED else None))
            except pa.ArrowInvalid:
                return False
            self._moments = moments.view(pa.timestamp("us"))
            self.facts[0, self._rest] = e.DATE | flags
            return True
        return False

    def _convert(self, way: e.Way, unwanted: Vector) -> pa.Array:
        kind, second = way.column.kind, way.format in (",", "mdy")
        if kind in e.NUMERIC:
            values = self._trimmed
            if self._separated:
                mark = self._mark or way.format
                values = _replace(values, "," if mark == "." else ".", "")
                values = _replace(values, ",", ".")
            if self._spellings:
                others = arrays.strings([each.numbers[second] for each in self._spellings])
                rest = others.take(self._codes)
                values = pc.replace_with_mask(values, arrays.mask(self._rest), rest)
            return arrays.without(values, unwanted).cast(way.column.arrow)

        keep = ~unwanted[self._rest]
        if self._moments is not None:
            values = self._moments
        else:
            values = arrays.strings([each.others[second] for each in self._spellings])
            values = values.take(self._codes)
        values = values.filter(arrays.mask(keep))
        if kind != "boolean":
            values = values.cast(pa.timestamp("us"))
        values = values.cast(way.column.arrow)
        if not unwanted.any():
            return values
        nulls = pa.nulls(len(unwanted), values.type)
        return pc.replace_with_mask(nulls, arrays.mask(~unwanted), values)


def _has_digits(markers: tuple[str, ...]) -> bool:
    return any(map(str.isdigit, "".join(markers)))


def _marked(values: pa.Array, markers: tuple[str, ...]) -> Vector:
    return arrays.truths(pc.is_in(values, value_set=_marker_set(markers)))


def _replace(values: pa.Array, old: str, new: str) -> pa.Array:
    found = (arrays.content(values)[0] == ord(old)).any()
    return pc.replace_substring(values, old, new) if found else values
