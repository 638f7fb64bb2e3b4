"""One column of one chunk: the statistics of each value, and its conversion."""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector
from ketl.transform import shapes, vectorised
from ketl.transform import statistics as st
from ketl.transform.canonical import canonical, kind_of, measure, spelled
from ketl.transform.cell_parser import SOFT_NULLS, Parsed, parse_cell
from ketl.transform.dates import MONTHS
from ketl.transform.names import Rules

# Whatever else a cell holds is text: the characters of numbers and times, or one of a few words.
_MAYBE_TYPED = (
    r"(?i)^([-+.,:/'\d \x{a0}\x{202f}\x{2212}\x{2019}etzapmucg年月日년월일]+"
    r"|true|false|.?inf(inity)?)$"
    rf"|({'|'.join(name[:3] for name in MONTHS.split())}).*[12]\d{{3}}"
)
_marker_set = lru_cache(arrays.strings)
# Thousands of small files then share a few objects.
_statistics = lru_cache(maxsize=4096)(st.Statistics)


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
        mode, starts = "plain" if mode == "plain" else "spelled", None
    if mode == "plain":
        rules = rules._replace(mark=".", thousands="")
    return Shaped.of(array, rules, mode) or Spelled(array, rules, mode, starts)


class Cells:
    # With the user's markers made null.
    array: pa.Array
    # A row for each field of Statistics, and a column for each value.
    facts: Vector

    def statistics(self, starts: Vector) -> list[st.Statistics]:
        """For each run of rows. None is empty, unless there are no rows at all."""
        if not len(self.array):
            return [st.Statistics()] * len(starts)
        found = np.empty((len(self.facts), len(starts)), np.int32)
        found[0] = np.bitwise_or.reduceat(self.facts[0], starts)
        if pa.types.is_string(self.array.type) and not arrays.content(self.array)[0].all():
            has_nul = arrays.truths(pc.match_substring(self.array, "\0"))
            found[0] |= np.logical_or.reduceat(has_nul, starts) * np.int32(st.NUL)
        found[1:] = np.maximum.reduceat(self.facts[1:], starts, axis=1)
        return list(map(_statistics, *found.tolist()))

    def tallies(self, starts: Vector) -> list[st.Tally]:
        """For each run of rows, of which some hold text."""
        is_text = self.facts[0] & st.TEXT != 0
        is_typed = self.facts[0] & (st.NUMBER | st.DATE) != 0
        typed, text = (np.add.reduceat(each, starts, dtype=int) for each in (is_typed, is_text))
        places = np.flatnonzero(is_text)
        firsts = places[np.searchsorted(places, starts).clip(max=len(places) - 1)]
        shown = pc.utf8_slice_codeunits(self.array.take(arrays.integers(firsts)), 0, 80)
        return list(map(st.Tally, typed.tolist(), text.tolist(), shown.to_pylist()))

    def convert(self, parser: st.ColumnParser, bad: Vector | None = None) -> pa.Array:
        """The values that fit. The others must be marked as `bad`, and become null."""
        if parser.column.kind == "text" and not pa.types.is_binary(self.array.type):
            return spelled(self.array)
        unwanted = self.facts[0] & st.FAMILIES == 0
        unwanted = unwanted if bad is None else unwanted | bad
        if unwanted.all():
            return pa.nulls(len(unwanted), parser.column.arrow)
        return self._convert(parser, unwanted)

    def _convert(self, parser: st.ColumnParser, unwanted: Vector) -> pa.Array:
        raise NotImplementedError


class Typed(Cells):
    """Values that came with a type."""

    def __init__(self, array: pa.Array, rules: Rules) -> None:
        comparable = array.null_count < len(array) and kind_of(array.type) != "binary"
        if comparable and _has_digits(rules.markers):
            array = arrays.without(array, _marked(spelled(array), rules.markers))
        self.array = array
        self.facts = measure(array)

    def _convert(self, parser: st.ColumnParser, unwanted: Vector) -> pa.Array:
        array = arrays.without(self.array, unwanted)
        if parser.column.kind == "decimal" and kind_of(array.type) in ("float", "integer"):
            # By way of text, so that 0.1 stays 0.1.
            array = spelled(array)
        return array.cast(parser.column.arrow)


class Spelled(Cells):
    """Text. The usual spellings are read by `vectorised`, and the rest by `parse_cell`."""

    def __init__(self, array: pa.Array, rules: Rules, mode: str, starts: Vector | None) -> None:
        self._rules, self._mode = rules, mode
        data, _ = arrays.content(array)
        padded = len(data) and (data.min() <= ord(" ") or data.max() > 127)
        self._trimmed = pc.utf8_trim_whitespace(array) if padded else array
        self._rest = arrays.present(array).copy()
        self.array = array
        self.facts = np.zeros((len(st.Statistics._fields), len(array)), np.int32)
        # Dates that were read by the column: which they are, and their microseconds by format.
        self._moments: list[vectorised.Dates] = []
        # The values left in `_rest` are read one distinct spelling at a time.
        self._parsed: list[Parsed] = []
        self._codes = None

        is_text = rules.declared == "text" or mode == "settled"
        # Markers such as "D" need only be looked for among what is not a number.
        markers_first = is_text or _has_digits(rules.markers)
        if markers_first:
            self._drop_markers()
        if is_text:
            self._all_text(self._rest)
            return
        numeric = mode != "text" and rules.declared in (None, *st.NUMERIC)
        if numeric:
            self._read_numbers()
        if not markers_first:
            self._drop_markers()
        if self._rest.any() and starts is not None and self._is_all_text(starts):
            self._all_text(self._rest)
        if self._rest.any():
            self._read_rest(grouped=numeric and mode != "plain")
        if padded:
            lengths = [arrays.numbers(pc.binary_length(each)) for each in (array, self._trimmed)]
            self.facts[0] |= (lengths[0] != lengths[1]) * np.int32(st.ODD)

    def _drop_markers(self) -> None:
        if self._rules.markers and len(places := np.flatnonzero(self._rest)):
            few = len(places) < len(self._rest)
            values = self._trimmed.take(arrays.integers(places)) if few else self._trimmed
            marked = np.zeros_like(self._rest)
            marked[places] = _marked(values, self._rules.markers)
            self.array = arrays.without(self.array, marked)
            self._rest &= ~marked

    def _all_text(self, where: Vector) -> None:
        self.facts[0] |= where * np.int32(st.TEXT)
        self._rest = self._rest & ~where

    def _read_numbers(self) -> None:
        self._rest &= ~vectorised.numbers(self._trimmed, self._rest, self._rules, self.facts)

    def _is_all_text(self, starts: Vector) -> bool:
        """Whether each file's first value that is no number makes its column text."""
        places = np.flatnonzero(self._rest)
        # The very last is looked at too, or a stray first value would hide a column of dates.
        firsts = np.append(np.searchsorted(places, starts), len(places))
        firsts = firsts.clip(max=len(places) - 1)
        sample = self._trimmed.take(arrays.integers(places[firsts])).to_pylist()
        return all(
            parse_cell(t, self._rules, self._mode).statistics.flags & st.TEXT for t in {*sample}
        )

    def _read_rest(self, grouped: bool) -> None:
        rules = self._rules
        soft = _marked(self._trimmed, tuple(SOFT_NULLS)) & self._rest
        self.facts[0] |= soft * np.int32(st.SOFT)
        self._rest &= ~soft
        if grouped:
            before = self._trimmed
            self._trimmed = vectorised.ungrouped(before, self._rest, rules, self.facts)
            if self._trimmed is not before:
                self._read_numbers()
        for shortcut in (vectorised.iso_dates, vectorised.dates_with_clocks):
            if self._rest.any() and (dates := shortcut(self._trimmed, self._rest, rules)):
                self.facts[0, dates.places] |= dates.flags
                self._rest[dates.places] = False
                self._moments.append(dates)
        if not self._rest.any():
            return
        if not rules.date_format and not rules.declared:
            maybe = arrays.truths(pc.match_substring_regex(self._trimmed, _MAYBE_TYPED))
            self._all_text(self._rest & ~maybe)
        encoded = self._trimmed.filter(arrays.mask(self._rest)).dictionary_encode()
        self._codes = encoded.indices
        self._parsed = [parse_cell(t, rules, self._mode) for t in encoded.dictionary.to_pylist()]
        if self._parsed:
            facts = np.array([spelling.statistics for spelling in self._parsed], np.int32)
            self.facts[:, self._rest] |= facts[arrays.numbers(self._codes)].T

    def _convert(self, parser: st.ColumnParser, unwanted: Vector) -> pa.Array:
        kind, second = parser.column.kind, parser.format in (",", "mdy")
        if kind in st.NUMERIC:
            values = _pointed(self._trimmed, self._rules.mark or parser.format)
            if self._parsed:
                others = arrays.strings([each.numbers[second] for each in self._parsed])
                rest = others.take(self._codes)
                values = pc.replace_with_mask(values, arrays.mask(self._rest), rest)
            return arrays.without(values, unwanted).cast(parser.column.arrow)

        if kind == "boolean":
            truths = np.zeros_like(unwanted)
            said = np.array([each.others[0] == "true" for each in self._parsed])
            truths[self._rest] = said[arrays.numbers(self._codes)]
            return arrays.without(arrays.mask(truths), unwanted)

        micros = np.zeros(len(unwanted), np.int64)
        for dates in self._moments:
            micros[dates.places] = dates.micros[int(second)]
        if self._parsed:
            micros[self._rest] = vectorised.micros(self._parsed, second)[
                arrays.numbers(self._codes)
            ]
        moments = arrays.integers(micros).view(pa.timestamp("us"))
        return arrays.without(moments, unwanted).cast(parser.column.arrow)


class Shaped(Cells):
    """What `Spelled` would make of short, plain numbers, found from their shapes."""

    def __init__(
        self, array: pa.Array, rules: Rules, found: shapes.Shapes, said: dict[int, st.Statistics]
    ) -> None:
        self._given, self._rules, self._shapes, self._said = array, rules, found, said

    @classmethod
    def of(cls, array: pa.Array, rules: Rules, mode: str) -> Shaped | None:
        numeric = mode in ("spelled", "plain") and rules.declared in (None, *st.NUMERIC)
        if not numeric or rules.date_format or not (found := shapes.shapes_of(array, rules)):
            return None
        said, bare = {}, rules._replace(markers=())
        for shape in np.flatnonzero(np.bincount(found.codes)).tolist():
            if not (statistics := _said(shape, found.mark, bare, mode)):
                return None
            said[shape] = statistics
        return cls(array, rules, found, said)

    @cached_property
    def array(self) -> pa.Array:
        return arrays.without(self._given, self._shapes.marked)

    @cached_property
    def facts(self) -> Vector:  # type: ignore[override]
        table = np.zeros((len(st.Statistics._fields), shapes.COUNT), np.int32)
        table[:, list(self._said)] = np.array(list(self._said.values())).T
        return table.take(self._shapes.codes, axis=1)

    def statistics(self, starts: Vector) -> list[st.Statistics]:
        return [st.merge(self._said.values())] if len(starts) == 1 else super().statistics(starts)

    def convert(self, parser: st.ColumnParser, bad: Vector | None = None) -> pa.Array:
        if parser.column.kind == "text":
            return self.array
        wanted = self._shapes.numbers if bad is None else self._shapes.numbers & ~bad
        if not wanted.any():
            return pa.nulls(len(wanted), parser.column.arrow)
        values = _pointed(arrays.only(self._given, wanted), self._rules.mark or parser.format)
        return values.cast(parser.column.arrow)


@lru_cache(maxsize=4096)
def _said(shape: int, mark: str, rules: Rules, mode: str) -> st.Statistics | None:
    """None for a shape, such as `-0`, that Arrow cannot be left to convert."""
    cells = Spelled(arrays.strings([shapes.example(shape, mark)]), rules, mode, None)
    return None if cells._parsed else st.Statistics._make(cells.facts[:, 0].tolist())


def _pointed(values: pa.Array, mark: str | None) -> pa.Array:
    """Numbers with this decimal mark, as Arrow casts them."""
    return _replace(_replace(values, "," if mark == "." else ".", ""), ",", ".")


def _has_digits(markers: tuple[str, ...]) -> bool:
    return any(map(str.isdigit, "".join(markers)))


def _marked(values: pa.Array, markers: tuple[str, ...]) -> Vector:
    return arrays.truths(pc.is_in(values, value_set=_marker_set(markers)))


def _replace(values: pa.Array, old: str, new: str) -> pa.Array:
    found = (arrays.content(values)[0] == ord(old)).any()
    return pc.replace_substring(values, old, new) if found else values
