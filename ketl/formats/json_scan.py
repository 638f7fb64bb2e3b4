"""Finds the records in a block of JSON, and their values, for `templates`.

Arrow's JSON reader cannot give a number as it is spelled, a list as text, or a column of mixed
types, so it only unescapes strings and checks lists here.
"""

import re
from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import chain
from json import JSONDecodeError
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from ketl import arrays
from ketl.arrays import Vector
from ketl.formats.json_records import DECODER
from ketl.formats.options import Options
from ketl.formats.templates import Spans, Templates, holding, joined, line_finder, replaced
from ketl.formats.trees import BARE, STRING, Batch, Flat, Values, check_names, to_json

# What stands between two records: an array's items, an object's members, values, and lines.
ITEMS = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")
MEMBERS = re.compile(rb"[ \t\r\n]*,")
VALUES = re.compile(rb"[ \t\r\n]*")
LINES = re.compile(rb"[ \t]*[\r\n][ \t\r\n]*")
Separator = re.Pattern[bytes]
# Gives the rows of a decoded record. A member comes as a pair of its key and value.
RowsOf = Callable[[Any], Iterable[Flat | str]]

_BARE = r"^((-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|true|false|null|NaN|-?Infinity)\x00)*$"
# Text without what Arrow fails to check in a list: a word that starts like null, and a key's
# escapes. Nor has it the escapes that are rewritten as the characters that they stand for.
_PLAIN_LIST = r'^([^"n]|null[ \t\r\n]*[],}]|"([^"\\\x00-\x1f]|\\["\\bfnrt])*")*$'
_QUOTE, _BACKSLASH, _SPACE, _COLON = b'"\\ :'
_DEEPEST = 100
# How each byte changes the depth.
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"{[]}")] = 1, 1, -1, -1


class _Irregular(Exception):
    """The text is invalid, or is laid out in a way that is not worth providing for."""


def scan(block: bytes, separator: Separator, options: Options) -> "Scan | None":
    """The whole objects or arrays with which a block starts, up to the end of what holds them."""
    by_line, keyed = separator is LINES, separator is MEMBERS
    data = np.frombuffer(block, np.uint8, block.rfind(b"\n") + 1 if by_line else len(block))
    bits = _Bits(data)
    lists, others = bits.outside(b"["), bits.outside(b"{}],:")
    marks, controls = _places(lists | others), bits.where(np.less, _SPACE)
    signs = data.take(marks)
    brackets = np.flatnonzero(signs > _COLON)
    steps = _STEPS.take(signs.take(brackets))
    depths = np.cumsum(steps)
    inside = np.logical_and.accumulate(depths >= 0)
    closing = brackets[inside & (depths == 0)]
    if not len(closing) or depths[inside].max() > min(options.max_depth, _DEEPEST):
        return None
    opening = brackets[(depths == 1) & (steps == 1)][: len(closing)]
    bodies = records = Spans(marks[opening], marks[closing] + 1)
    if keyed:
        # Each starts after the comma that follows the one before.
        records = Spans(np.append(0, marks[closing[:-1] + 1] + 1), bodies.ends)
    gaps = Spans(records.ends[:-1], records.starts[1:]).of(data)
    distinct = (gap.encode() for gap in gaps.unique().to_pylist())
    alike = signs[opening] == (ord("{") if keyed else block[0])
    if not alike.all() or not all(map(separator.fullmatch, distinct)):
        return None
    size, count = bodies.ends[-1], closing[-1] + 1
    if by_line:
        around = _controls(arrays.content(gaps)[0]) + _controls(data[size:])
        if np.bitwise_count(controls).sum() != around or not LINES.match(block, size):
            return None
    # A value that starts with a quote is one plain string, unless it holds one of these.
    followed = others >> 1
    followed[:-1] |= others[1:] << 63
    odd = bits.inside & controls | bits.quotes & ~bits.inside & ~followed
    doubts = np.append(bits.backslashes, _places(odd)) if odd.any() else bits.backslashes
    marks, signs = marks[:count], signs[:count]
    if keyed:
        signs[closing[:-1] + 1] = _COLON
        marks, signs = np.append(-1, marks), np.append(np.uint8(_COLON), signs)
    elif block.startswith(b"["):
        signs[(signs == ord(",")) & (np.cumsum(_STEPS.take(signs)) == 1)] = _COLON
        signs[opening], signs[closing] = _COLON, ord("}")
    return Scan(block, data[:size], keyed, records, bodies, marks, signs, doubts)


class Scan(NamedTuple):
    block: bytes
    # As much of the block as the records take up.
    data: Vector
    keyed: bool
    # With their keys, if they have any, and without.
    records: Spans
    bodies: Spans
    # Where its brackets, commas and colons are, and which each is. Any that starts a cell, as a
    # comma does in a row that is an array, is given as a colon.
    marks: Vector
    signs: Vector
    # Where a string may have an escape or a fault.
    doubts: Vector

    def batch(self, line: int, rows_of: RowsOf) -> Batch | None:
        """Their rows, given the first one's line. None unless each is valid and gives one."""
        try:
            spans = self._values()
            if not (templates := Templates.of(self.data, self.records, spans, quote='"')):
                return None
            values = self._cells(spans)
            if self.keyed and (values.kinds[templates.firsts] != STRING).any():
                return None
            rows = [self._row(text.decode(), rows_of) for text in templates.texts]
            check_names(chain.from_iterable(rows))
        except (_Irregular, JSONDecodeError, UnicodeError, pa.ArrowInvalid):
            return None
        line_at = line_finder(self.block, line)
        block, (starts, ends) = self.block, self.bodies

        def locate(index: int) -> tuple[int, str]:
            return line_at(starts[index]), block[starts[index] : ends[index]].decode()

        return templates.batch(rows, values, locate)

    def _row(self, template: str, rows_of: RowsOf) -> Flat:
        found = DECODER.decode(f"{{{template}}}" if self.keyed else f"[{template}]")
        # Members that are no objects stand before the next that is.
        match [list(rows_of(record)) for record in found]:
            case [[dict() as row]]:
                return row
        raise _Irregular

    def _values(self) -> Spans:
        """What follows each colon, unless that is an object. A list is one value."""
        marks, signs = self.marks, self.signs
        if (opening := signs == ord("[")).any():
            depths = np.cumsum(opening.view(np.int8) - (signs == ord("]")), dtype=np.int8)
            outside = (depths == 0) & (signs != ord("]"))
            if not outside[-1] or depths.min() < 0:
                raise _Irregular
            marks, signs = marks.compress(outside), signs.compress(outside)
        colons = np.flatnonzero((signs[:-1] == _COLON) & (signs[1:] != ord("{")))
        starts, lasts = marks.take(colons) + 1, marks[1:].take(colons) - 1
        starts += self.data.take(starts) == _SPACE
        found = Spans(starts, lasts + 1)
        padded = (self.data.take(starts) <= _SPACE) | (self.data.take(lasts) <= _SPACE)
        if len(places := np.flatnonzero(padded)):
            texts = found.only(places).of(self.data)
            for edges, trim, way in zip(
                found, (pc.ascii_ltrim, pc.ascii_rtrim), (1, -1), strict=True
            ):
                edges[places] += way * (_lengths(texts) - _lengths(trim(texts, " \t\r\n")))
        if not len(colons) or (found.ends <= found.starts).any():
            raise _Irregular
        return found

    def _cells(self, spans: Spans) -> Values:
        data = self.data
        first = data.take(spans.starts)
        quoted, lists, is_null = first == _QUOTE, first == ord("["), first == ord("n")
        nested = quoted | lists
        _check_bare(data, spans.only(np.flatnonzero(~nested)))
        inner = Spans(spans.starts + quoted, spans.ends - quoted)
        texts, slots = [inner.pieces(data)], np.arange(1, 2 * len(first), 2)
        odd = quoted & holding(arrays.content(texts[0])[1], self.doubts)[1::2]
        filled = np.ones(len(texts[0]), bool)
        filled[1::2] = ~is_null & (inner.ends > inner.starts)
        texts = [arrays.only(texts[0], filled)]
        for where, read in ((odd, partial(_parsed, kind=pa.string())), (lists, _compact)):
            if len(places := np.flatnonzero(where)):
                slots[places] = np.arange(len(places)) + sum(map(len, texts))
                texts.append(read(spans.only(places).of(data)))
        return Values(texts, slots, (nested * np.int8(STRING - BARE) + np.int8(BARE)) * ~is_null)


def list_items(lists: pa.Array) -> tuple[pa.Array, Vector, Vector] | None:
    """Each item's text on one line, its list's place and its own. None unless all are lists."""
    try:
        lists = _compact(lists)
    except (pa.ArrowInvalid, JSONDecodeError, UnicodeError):
        return None
    data, bounds = arrays.content(lists)
    marks = _places(_Bits(data).outside(b"{}[],"))
    steps = _STEPS.take(data.take(marks))
    depths = np.cumsum(steps)
    closing = depths == 0
    whole = np.array_equal(marks[closing] + 1, bounds[1:])
    if not whole or (data.take(bounds[:-1]) != ord("[")).any():
        return None
    # An item follows a list's own bracket or comma, and ends at its next.
    own = closing | (depths == 1) & (steps >= 0)
    marks, closing = marks[own], closing[own]
    before = np.flatnonzero(~closing[:-1] & (np.diff(marks) > 1))
    owners = np.cumsum(closing)[before]
    positions = before - np.append(0, np.flatnonzero(closing) + 1)[owners]
    return Spans(marks[before] + 1, marks[before + 1]).of(data), owners, positions


def _check_bare(data: Vector, spans: Spans) -> None:
    """One match over all the numbers and words costs far less than one for each."""
    if not len(spans.starts):
        return
    text, bounds = arrays.content(Spans(spans.starts, spans.ends + 1).of(data))
    text[bounds[1:] - 1] = 0
    everything = arrays.one_string(text).view(pa.large_binary())
    if pc.match_substring_regex(everything, _BARE).false_count:
        raise _Irregular


class _Bits:
    """Which bytes of a text are in strings. Each byte has a bit, and a word has 64."""

    def __init__(self, data: Vector) -> None:
        self._data, self._flags = data, np.zeros(len(data) // 64 * 64 + 64, bool)
        self.backslashes = found = np.flatnonzero(self._flag(np.equal, _BACKSLASH))
        # In a run of backslashes, every other one escapes what follows it.
        run_starts = np.maximum.accumulate(found * (np.diff(found, prepend=-2) > 1))
        self._flag(np.equal, _QUOTE)[found[(found - run_starts) & 1 == 0] + 1] = False
        self.quotes = _words(self._flags)
        # A byte is in a string after an odd number of quotes.
        self.inside = odd = self.quotes.copy()
        for shift in (1, 2, 4, 8, 16, 32):
            odd ^= odd << shift
        odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)

    def _flag(self, test: np.ufunc, byte: int) -> Vector:
        test(self._data, byte, out=self._flags[: len(self._data)])
        return self._flags

    def where(self, test: np.ufunc, byte: int) -> Vector:
        return _words(self._flag(test, byte))

    def outside(self, wanted: bytes) -> Vector:
        """The wanted bytes that are in no string."""
        found: Vector = reduce(np.bitwise_or, (self.where(np.equal, byte) for byte in wanted))
        return found & ~self.inside


def _words(flags: Vector) -> Vector:
    return np.packbits(flags, bitorder="little").view("<u8")


def _places(words: Vector) -> Vector:
    return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little").view(bool))


def _controls(data: Vector) -> int:
    return int(np.count_nonzero(data < _SPACE))


def _lengths(texts: pa.Array) -> Vector:
    return np.diff(arrays.content(texts)[1])


def _parsed(values: pa.Array, kind: pa.DataType | None) -> pa.Array:
    """Raises for invalid JSON. Given a type, gives them as that."""
    text = joined('{"":', values, "}\n")
    schema = pa.schema([("", kind)] if kind else [])
    table = pa.json.read_json(
        pa.BufferReader(text),
        pa.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
    )
    return arrays.whole(table.column(0)) if kind else values


def _compact(lists: pa.Array) -> pa.Array:
    """As `to_json` writes them."""
    data, bounds = arrays.content(_parsed(lists, None))
    spaces = _places(_Bits(data).outside(b" \t\r\n"))
    bounds = bounds - np.searchsorted(spaces, bounds)
    compact = Spans(bounds[:-1], bounds[1:]).of(np.delete(data, spaces))
    others = ~arrays.truths(pc.match_substring_regex(lists, _PLAIN_LIST))
    encoded = lists.filter(arrays.mask(others)).dictionary_encode()
    texts = [to_json(DECODER.decode(text), _DEEPEST) for text in encoded.dictionary.to_pylist()]
    return replaced(compact, [(others, arrays.strings(texts).take(encoded.indices))])
