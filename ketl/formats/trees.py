"""Nested records as flat rows. JSON, JSON Lines and XML share this.

A value is None, a bool, a str, bytes (the spelling of a number), a list, or a tuple of
(key, value) pairs, which unlike a dict keeps repeated keys.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from ketl.errors import ReadError
from ketl.formats.cells import MAX_CELLS, must_stay_text, strings
from ketl.formats.options import Options
from ketl.formats.raw import Chunk
from ketl.rows import Reject

# A column is a key, or a path of keys. A number in a path tells columns of one name apart.
Key = str | tuple[str | int, ...]
Flat = dict[Key, Any]
# A row's line and text, and its cells or the reason why it has none.
Entry = tuple[int, str, Flat | str]

CARRIED = -1
_NESTED = frozenset({tuple, list})
_MAX_ROWS = 1 << 15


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
        return value.decode()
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


class Table:
    """Gathers rows into chunks, with columns in the order in which they first appear."""

    def __init__(self, label: str, options: Options, *, typed: bool) -> None:
        # `typed` says that the format tells strings from numbers.
        self.label, self.options, self.typed = label, options, typed
        self.seen: dict[Key, str] = {}
        self.own: set[str] = set()
        self.filled: set[Key] = set()
        self.notes: list[str] = []

    def chunks(self, entries: Iterable[Entry]) -> Iterator[Chunk]:
        rows: list[Flat] = []
        places: list[tuple[int, str]] = []
        rejects: list[Reject] = []
        size, last, seen, options = 0, "", self.seen, self.options
        for line, text, row in entries:
            if size >= options.chunk_bytes or len(rows) + len(rejects) >= _MAX_ROWS:
                yield from self._sliced(rows, places, rejects, final=False)
                rows, places, rejects, size = [], [], [], 0
            # Rows of one parent share its text.
            size, last = size + (1 if text is last else len(text)), text
            if isinstance(row, str):
                rejects.append(Reject(line, text, row))
                continue
            rows.append(row)
            places.append((line, text))
            if not row.keys() <= seen.keys():
                self.name(row)
                options.check_columns(len(seen), f"{self.label}, line {line}")
        yield from self._sliced(rows, places, rejects, final=True)

    def _sliced(
        self, rows: list[Flat], places: list[tuple[int, str]], rejects: list[Reject], final: bool
    ) -> Iterator[Chunk]:
        """Sparse rows are small until they become columns, so wide ones go a few at a time."""
        step = max(1, 4 * MAX_CELLS // max(len(self.seen), 1))
        for start in range(0, max(len(rows), 1), step):
            part, last = slice(start, start + step), start + step >= len(rows)
            yield self._chunk(rows[part], places[part], [] if start else rejects, final and last)

    def name(self, keys: Iterable[Key]) -> None:
        """Name new columns, for good. A parent's field makes way for the record's own."""
        new = [key for key in keys if key not in self.seen]
        self.own.update(name_of(key).lower() for key in new if CARRIED not in steps_of(key))
        for key in new:
            name = name_of(key)
            yields = CARRIED in steps_of(key) and name.lower() in self.own
            self.seen[key] = f"parent.{name}" if yields else name

    def _chunk(
        self, rows: list[Flat], places: list[tuple[int, str]], rejects: list[Reject], final: bool
    ) -> Chunk:
        # A null may stand for an object, so it is a column only if no such object turns up.
        paths = [steps_of(key) for key in self.seen] if final else []
        objects = {path[:end] for path in paths for end in range(1, len(path))}
        # Columns of one name are told apart by their order, so none of those may wait.
        uses = Counter(self.seen.values())
        names: list[str] = []
        arrays: list[pa.Array] = []
        text: set[int] = set()
        for key, name in self.seen.items():
            values = [row.get(key) for row in rows]
            kinds = set(map(type, values))
            if kinds - {type(None)} or uses[name] > 1:
                self.filled.add(key)
            if key not in self.filled and (not final or steps_of(key) in objects):
                continue
            if self.typed and str in kinds and must_stay_text(set(values)):
                text.add(len(names))
            names.append(name)
            arrays.append(self._column(values, kinds, places))
        if rows and not arrays:
            # Rows need a column to be counted in.
            if not self.seen:
                raise ReadError(f"{self.label}: its first records have no fields. Check `records`.")
            self.filled.update(self.seen)
            return self._chunk(rows, places, rejects, final)
        return Chunk(
            pa.Table.from_arrays(arrays, names),
            places.__getitem__,
            text=frozenset(text),
            plain=frozenset(range(len(names))),
            rejects=tuple(rejects),
            notes=tuple(self.notes) if final else (),
        )

    def _column(self, values: list[Any], kinds: set[type], places: list[tuple[int, str]]) -> Any:
        try:
            if kinds == {str} or kinds == {bytes}:
                return strings(values)
            return strings([v.encode() if type(v) is str else _SPELLED.get(v, v) for v in values])
        except UnicodeEncodeError:
            broken = (type(v) is str and v.encode(errors="replace").decode() != v for v in values)
            line = next(line for (line, _), bad in zip(places, broken, strict=True) if bad)
            raise ReadError(
                f"{self.label}, line {line}: a \\u escape is half of a character, which no "
                "database can store. Have the file published again."
            ) from None


_SPELLED = {None: b"", True: b"true", False: b"false"}
