"""Nested records as flat rows. JSON, JSON Lines and XML share this.

A value is None, a bool, a str, bytes (the spelling of a number), a list, or a tuple of
(key, value) pairs, which unlike a dict keeps repeated keys.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ketl import arrays
from ketl.arrays import Vector
from ketl.errors import ReadError
from ketl.formats.cells import must_stay_text, strings
from ketl.formats.options import Options
from ketl.formats.raw import Chunk
from ketl.rows import Reject
from ketl.values import as_text

# A column is a key, or a path of keys. A number in a path tells columns of one name apart.
Key = str | tuple[str | int, ...]
Flat = dict[Key, Any]
# A row's line and text, and its cells or the reason why it has none.
Entry = tuple[int, str, Flat | str]

CARRIED = -1
_NESTED = frozenset({tuple, list})
_MAX_ROWS = 1 << 15
_MAX_CELLS = 1 << 22

# The kinds of cell. Numbers and booleans are bare.
NULL, BARE, STRING = range(3)
_KINDS = {type(None): NULL, bool: BARE, bytes: BARE, str: STRING}
_SPELLED = {None: b"", True: b"true", False: b"false"}
# Python and others write these, but JSON has no such numbers.
_NOT_FINITE = {word: as_text([float(word)])[1:-1] for word in (b"NaN", b"Infinity", b"-Infinity")}
_SURROGATE = re.compile("[\ud800-\udfff]")
_HALF = "a \\u escape is half of a character, which no database can store"


class TooDeep(Exception):
    """A value is nested more than `max_depth` allows."""


def flatten(value: Any, depth: int) -> Flat:
    """One cell for each leaf. A list is a leaf, and becomes JSON text."""
    if type(value) is not tuple:
        value = (("value", value),)
    row: Flat = dict(value)
    if len(row) < len(value) or not _NESTED.isdisjoint(map(type, row.values())):
        row = {}
        _flatten_into(row, (), value, depth, Counter())
    return row


def _flatten_into(
    row: Flat, path: tuple[str, ...], pairs: Any, depth: int, repeats: Counter[Key]
) -> None:
    if depth < 1:
        raise TooDeep
    for name, value in pairs:
        if type(value) is tuple:
            if value:
                _flatten_into(row, (*path, name), value, depth - 1, repeats)
                continue
            value = None
        key = (*path, name) if path else name
        if name == "#text" and path:
            # An element's text is one column, whether or not the element has attributes.
            key = path if len(path) > 1 else path[0]
        if key in row:
            repeats[key] += 1
            key = (*path, name, repeats[key])
        row[key] = to_json(value, depth - 1) if type(value) is list else value


def to_json(value: Any, depth: int) -> str:
    if type(value) is bytes:
        return _NOT_FINITE.get(value) or value.decode()
    if type(value) not in _NESTED:
        return _encode(value)
    if depth < 1:
        raise TooDeep
    if type(value) is list:
        return "[" + ",".join([to_json(item, depth - 1) for item in value]) + "]"
    return "{" + ",".join([f"{_encode(k)}:{to_json(v, depth - 1)}" for k, v in value]) + "}"


_encode = json.JSONEncoder(ensure_ascii=False).encode


def steps_of(key: Key) -> tuple[str | int, ...]:
    return (key,) if isinstance(key, str) else key


def name_of(key: Key) -> str:
    return ".".join(step for step in steps_of(key) if isinstance(step, str))


def check_names(keys: Iterable[Key]) -> None:
    """Raises UnicodeEncodeError if one holds half of a character."""
    "".join(map(name_of, set(keys))).encode()


class Values(NamedTuple):
    """A run of cells."""

    # In any order, so that a scanner can replace some without copying all.
    texts: Sequence[pa.Array]
    # For each cell, which of all those texts it has, and its kind.
    slots: Vector
    kinds: Vector

    @classmethod
    def of(cls, cells: Sequence[Any]) -> "Values":
        kinds = np.fromiter(map(_KINDS.__getitem__, map(type, cells)), np.int8, len(cells))
        texts = strings([c.encode() if type(c) is str else _SPELLED.get(c, c) for c in cells])
        return cls([texts], np.arange(len(cells)), kinds)

    def plus(self, later: "Values") -> "Values":
        slots = np.append(self.slots, later.slots + sum(map(len, self.texts)))
        texts = pa.concat_arrays([*self.texts, *later.texts])
        return Values([texts], slots, np.append(self.kinds, later.kinds))

    def take(self, places: Vector) -> pa.Array:
        (texts,) = self.texts
        return texts.take(arrays.integers(self.slots.take(places)))


class Batch(NamedTuple):
    """Rows as one run of values, and the layouts that give those to columns."""

    # The first is a null.
    values: Values
    # Where each cell is, counted from its row's start. ~n is `values[n]` for every row.
    layouts: Sequence[dict[Key, int]]
    # For each row, its layout and where its values start. Layouts are in order of first use.
    layout_of: Vector
    starts: Vector
    locate: Callable[[int], tuple[int, str]]

    @classmethod
    def of(cls, entries: Sequence[tuple[int, str, Flat]]) -> "Batch":
        rows = [row for _, _, row in entries]
        known: dict[tuple[Key, ...], int] = {}
        layout_of = np.array([known.setdefault(tuple(row), len(known)) for row in rows], int)
        return cls(
            Values.of([None, *chain.from_iterable(map(dict.values, rows))]),
            [dict(zip(keys, count())) for keys in known],
            layout_of,
            np.cumsum([1, *map(len, rows)])[:-1],
            [(line, text) for line, text, _ in entries].__getitem__,
        )

    def places(self, keys: Iterable[Key], rows: slice) -> Iterator[Vector]:
        """For each of these columns, which of `values` it has in these rows."""
        used, layout_of = np.unique(self.layout_of[rows], return_inverse=True)
        numbers = dict(zip(keys, count()))
        offsets = np.full((len(numbers), len(used)), ~0, np.int32)
        for number, layout in enumerate(self.layouts[each] for each in used.tolist()):
            offsets[[numbers[key] for key in layout], number] = list(layout.values())
        for column in offsets:
            offset = column.take(layout_of)
            yield np.where(offset < 0, ~offset, self.starts[rows] + offset)


class Table:
    """Gathers rows into chunks, with columns in the order in which they first appear."""

    def __init__(self, label: str, options: Options, *, typed: bool) -> None:
        # `typed` says that the format tells strings from numbers.
        self.label, self.options, self.typed = label, options, typed
        self.seen: dict[Key, str] = {}
        self.own: set[str] = set()
        self.filled: set[Key] = set()
        self.notes: list[str] = []

    def chunks(self, entries: Iterable[Entry | Batch]) -> Iterator[Chunk]:
        for batch, rejects, last in self._batches(entries):
            for number, layout in enumerate(batch.layouts):
                if not layout.keys() <= self.seen.keys():
                    self.name(layout)
                    if len(self.seen) > self.options.max_columns:
                        line, _ = batch.locate(int(np.argmax(batch.layout_of == number)))
                        self.options.check_columns(len(self.seen), f"{self.label}, line {line}")
            # Sparse rows are small until they become columns, so wide ones go a few at a time.
            size, step = len(batch.starts), max(1, _MAX_CELLS // max(len(self.seen), 1))
            for start in range(0, max(size, 1), step):
                rows = slice(start, min(start + step, size))
                chunk = self._chunk(batch, rows, final=last and rows.stop == size)
                yield chunk if start else replace(chunk, rejects=tuple(rejects))

    def _batches(
        self, entries: Iterable[Entry | Batch]
    ) -> Iterator[tuple[Batch, list[Reject], bool]]:
        """Each with the bad rows among it, and whether it is the last."""
        held: list[Entry] = []
        ready: Batch | None = None
        size, last = 0, ""
        for entry in entries:
            if ready:
                yield ready, [], False
            ready = entry if isinstance(entry, Batch) else None
            if held and (ready or size >= self.options.chunk_bytes or len(held) >= _MAX_ROWS):
                yield *_sorted_out(held), False
                held, size = [], 0
            if not isinstance(entry, Batch):
                held.append(entry)
                # Rows of one parent share its text.
                size, last = size + (1 if entry[1] is last else len(entry[1])), entry[1]
        yield (ready, [], True) if ready else (*_sorted_out(held), True)

    def name(self, keys: Iterable[Key]) -> None:
        """Name new columns, for good. A parent's field makes way for the record's own."""
        new = [key for key in keys if key not in self.seen]
        self.own.update(name_of(key).lower() for key in new if CARRIED not in steps_of(key))
        for key in new:
            name = name_of(key)
            yields = CARRIED in steps_of(key) and name.lower() in self.own
            self.seen[key] = f"parent.{name}" if yields else name

    def _chunk(self, batch: Batch, rows: slice, final: bool) -> Chunk:
        # A null may stand for an object, so it is a column only if no such object turns up.
        paths = [steps_of(key) for key in self.seen] if final else []
        objects = {path[:end] for path in paths for end in range(1, len(path))}
        # Columns of one name are told apart by their order, so none of those may wait.
        uses = Counter(self.seen.values())
        names: list[str] = []
        columns: list[pa.Array] = []
        text: set[int] = set()
        everywhere = batch.places(self.seen, rows)
        for (key, name), places in zip(self.seen.items(), everywhere, strict=True):
            kinds = batch.values.kinds.take(places)
            greatest = kinds.max(initial=NULL)
            if greatest != NULL or uses[name] > 1:
                self.filled.add(key)
            if key not in self.filled and (not final or steps_of(key) in objects):
                continue
            column = batch.values.take(places)
            has_strings = self.typed and greatest == STRING
            if has_strings and must_stay_text(arrays.without(column, kinds == BARE)):
                text.add(len(names))
            names.append(name)
            columns.append(column)
        if rows.stop and not columns:
            # Rows need a column to be counted in.
            if not self.seen:
                raise ReadError(f"{self.label}: its first records have no fields. Check `records`.")
            self.filled.update(self.seen)
            return self._chunk(batch, rows, final)
        return Chunk(
            pa.Table.from_arrays(columns, names),
            lambda index: batch.locate(rows.start + index),
            text=frozenset(text),
            plain=frozenset(range(len(names))),
            notes=tuple(self.notes) if final else (),
        )


def _sorted_out(entries: list[Entry]) -> tuple[Batch, list[Reject]]:
    """The good rows, and the bad ones."""
    good = [(line, text, row) for line, text, row in entries if not isinstance(row, str)]
    bad = [Reject(line, text, row) for line, text, row in entries if isinstance(row, str)]
    with suppress(UnicodeEncodeError):
        batch = Batch.of(good)
        check_names(chain.from_iterable(batch.layouts))
        return batch, bad
    whole = []
    for line, text, row in good:
        texts = [*map(name_of, row), *(cell for cell in row.values() if type(cell) is str)]
        if _SURROGATE.search("".join(texts)):
            bad.append(Reject(line, text, _HALF))
        else:
            whole.append((line, text, row))
    return Batch.of(whole), sorted(bad)
