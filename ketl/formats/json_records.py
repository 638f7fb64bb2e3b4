"""The rows in a decoded JSON value: following a `records` path, and carrying parents' fields."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ketl import json_path
from ketl.errors import ReadError
from ketl.formats.options import JSONOptions
from ketl.formats.table import Row, may_be_data, without_repeats
from ketl.formats.trees import CARRIED, Flat, Key, flatten, name_of, steps_of
from ketl.settings import suggest

# Gives values in the form that `trees` describes.
DECODER = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode, object_pairs_hook=tuple
)


def is_keyed(pairs: Sequence[tuple[str, Any]]) -> bool:
    """Whether an object's values are records, rather than the fields of one record."""
    records = [value for _, value in pairs if value is not None]
    if not all(type(value) is tuple for value in records):
        return False
    keys = [key for record in records for key in dict(record)]
    numbered = all(any(map(str.isdigit, key)) for key, _ in pairs)
    return not pairs or (
        bool(records) and (len(records) == 1 or numbered or len({*keys}) < len(keys))
    )


class Records:
    """Turns values into rows. A text in place of a row says why it is a bad one."""

    def __init__(self, label: str, options: JSONOptions) -> None:
        self.label, self.options = label, options
        self.path = json_path.steps(options.records or ())
        self.wanted = options.parent_fields
        self.names: list[Key] | None = None
        self.arrived = self.objects = False
        # Whether `names` came from the file, and wait for a row to show that they are no data.
        self._doubted = False
        # What was seen on the way, for the message if the path or a parent field is not there.
        self.passed: set[str] = set()
        self.carried: set[str] = set()

    def under(
        self, value: Any, done: int, parent: Flat, item: bool = False
    ) -> Iterator[Flat | str]:
        """The rows in a value that lies `done` steps along the path, perhaps as a list's item."""
        if done == len(self.path):
            self.arrived = True
            if item:
                yield from self.row(value, parent)
            elif type(value) is list:
                for record in value:
                    yield from self.row(record, parent)
            elif type(value) is tuple and is_keyed(value) and self.path[-1:] != ("*",):
                for key, record in value:
                    yield from self.keyed_row(key, record, parent)
            else:
                yield from self.row(value, parent)
        elif type(value) is list:
            self.arrived |= not value
            for index, each in enumerate(value):
                if type(each) is not list or not self.is_index(done):
                    yield from self.under(each, done, parent, item=True)
                elif index == int(self.path[done]):
                    yield from self.under(each, done + 1, parent)
        elif type(value) is tuple:
            step = self.path[done]
            if not self.arrived and len(self.passed) < 100:
                self.passed.update(self.dotted(done, key) for key, _ in value)
            if step != "*" and (item or self.wanted):
                others = tuple(pair for pair in value if pair[0] != step)
                parent = parent | self.carry(others, done)
            for key, child in value:
                if step == "*":
                    yield from self.member(key, child, done, parent)
                elif key == step:
                    yield from self.under(child, done + 1, parent)

    def is_index(self, done: int) -> bool:
        """Whether the next step picks an array inside an array. To an object it is a key."""
        return done < len(self.path) and self.path[done].isdecimal()

    def member(self, key: str, value: Any, done: int, parent: Flat) -> Iterator[Flat | str]:
        """The rows under one of the keys that `*` matches."""
        parent = parent | {(CARRIED, self.options.key_column, done): key}
        return self.under(value, done + 1, parent, item=done + 1 < len(self.path))

    def dotted(self, done: int, key: str) -> str:
        return ".".join((*self.path[:done], key))

    def carry(self, pairs: Any, done: int) -> Flat:
        """The fields of a parent that its rows take along, named by their path."""
        above = tuple(step for step in self.path[:done] if step != "*")
        fields: Flat = {}
        for key, value in flatten(pairs, self.options.max_depth).items():
            path = (CARRIED, *above, *steps_of(key))
            name = name_of(path)
            asked = [w for w in self.wanted or () if f"{name}.".startswith(f"{w}.")]
            self.carried.update(asked)
            if asked or self.wanted is None:
                fields[path] = value
        return fields

    def keyed_row(self, key: str, value: Any, parent: Flat) -> Iterator[Flat | str]:
        row = {} if value is None else flatten(value, self.options.max_depth)
        first: Flat = {(CARRIED, self.options.key_column): key}
        yield first | row | parent

    def is_row(self, opening: str) -> bool:
        """Whether a value that starts so is an object, or an array whose header has been read."""
        return opening == "{" or (opening == "[" and self.names is not None and not self._doubted)

    def row(self, value: Any, parent: Flat) -> Iterator[Flat | str]:
        if type(value) is list:
            if self.names is None and self.objects:
                yield "expected an object like those before it, found an array"
                return
            if self.names is None:
                self.names = self._header(value)
                if not self.options.names:
                    self._doubted = self.options.header is not True
                    return
            if self._doubted:
                self._check_header(value)
            if len(value) != len(self.names):
                yield f"expected {len(self.names)} values, found {len(value)}"
                return
            value = tuple(zip(self.names, value, strict=True))
        if value is not None:
            self.objects = True
            row = flatten(value, self.options.max_depth)
            yield row | parent if parent else row

    def _header(self, first: list[Any]) -> list[Any]:
        names = list(self.options.names or first)
        self.options.check_columns(len(names), self.label)
        if not all(type(name) is str for name in names) or (
            not self.options.names
            and self.options.header is not True
            and any(name.replace(".", "", 1).isdigit() and len(name) != 4 for name in names)
        ):
            raise ReadError(
                f"{self.label}: its rows are arrays, and the first is not a header of column "
                "names. Give the columns' `names`."
            )
        return names

    def _check_header(self, second: list[Any]) -> None:
        self._doubted = False
        if not all(type(cell) is str for cell in second):
            return
        first, body = Row(0, list(map(str, self.names or ()))), [Row(0, second)]
        if may_be_data(first, body, without_repeats(first, body)):
            raise ReadError(
                f"{self.label}: its rows are arrays, and the first, {first.shown}, looks like "
                "data. Give the columns' `names`, or set `header=True` if it holds them."
            )

    def header_keys(self) -> Iterable[Key]:
        """The columns of an array of arrays that has no rows."""
        return flatten(tuple((name, None) for name in self.names or ()), 1)

    def finish(self, any_rows: bool) -> None:
        if self.path and not self.arrived:
            path = ".".join(self.path)
            raise ReadError(
                f"{self.label} has nothing at `records` = {path!r}. {suggest(path, self.passed)}"
            )
        if any_rows and (absent := [w for w in self.wanted or () if w not in self.carried]):
            raise ReadError(
                f"{self.label}: no parent of its records has the field {absent[0]!r}. "
                "Write each of `parent_fields` as its path from the top of the document."
            )
