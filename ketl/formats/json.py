"""JSON documents."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.json_cursor import Cursor
from ketl.formats.json_records import Records, is_keyed
from ketl.formats.json_scan import ITEMS, MEMBERS, VALUES, Separator
from ketl.formats.options import JSONOptions
from ketl.formats.raw import Chunk
from ketl.formats.text import no_table
from ketl.formats.trees import Batch, Entry, Flat, Table, TooDeep
from ketl.json_path import Path

# An empty list says nothing of what it would hold, but under these keys it is a table.
_WRAPPERS = frozenset(
    {"data", "features", "items", "records", "result", "results", "rows", "value"}
)
_OUTLINED = 200


def read(file: CachedFile, options: JSONOptions) -> Iterator[Chunk]:
    table = Table(file.label, options, typed=True)
    records = Records(file.label, options)
    cursor = Cursor(file, options, table.notes)
    if not cursor.peek():
        raise no_table(file.label)
    try:
        yield from table.chunks(_document(file, cursor, records, table))
    except (TooDeep, RecursionError):
        raise cursor.too_deep() from None


def _document(
    file: CachedFile, cursor: Cursor, records: Records, table: Table
) -> Iterator[Entry | Batch]:
    options = records.options
    one_row = options.records in (".", "")
    if cursor.peek() not in "[{":
        cursor.value()
        raise ReadError(f"{file.label} holds one JSON value, not a list or object of records.")
    if options.records is None and cursor.peek() == "{":
        with _first_look(file, options) as ahead:
            outline = _Outline(ahead)
            one_row = outline.several
            path = () if one_row else outline.records(file.label)
        if path:
            records.path = path
            if len(outline.shape) > 1 or len(path) > 1:
                table.notes.append(
                    f"read the records at {'.'.join(path)!r}, and nothing around them"
                )
    parent: Flat = {}
    if options.parent_fields:
        with _first_look(file, options) as ahead:
            parent = _wrapper_fields(ahead, records, 0)
    entries = _walk(cursor, records, 0, parent, one_row)
    if not one_row and cursor.peek() == "[" and not records.path:
        first = cursor.small_value()
        if first and all(type(name) is str for name in first):
            entries = _header_or_values(cursor, records)
    found = False
    while cursor.peek():
        for entry in entries:
            found = True
            yield entry
        # Values may follow one another, as in JSON Lines.
        if cursor.peek() not in "[{":
            raise cursor.invalid("expected the end of the file")
        arrays = records.names is not None
        entries = _walk(cursor, records, 0, parent, not records.path and (one_row or arrays))
    table.name(() if found else records.header_keys())
    records.finish(found)


@contextmanager
def _first_look(file: CachedFile, options: JSONOptions) -> Iterator[Cursor]:
    """It passes records unchecked, so a fault that it meets may have started earlier."""
    try:
        yield Cursor(file, options, [])
    except ReadError:
        Cursor(file, options, []).pass_value()
        raise


def _header_or_values(cursor: Cursor, records: Records) -> Iterator[Entry]:
    """A list of strings is a header if more lists follow it."""
    line = cursor.line
    value, text = cursor.value()
    for row in records.under(value, 0, {}, item=bool(cursor.peek())):
        yield line, text, row


def _walk(
    cursor: Cursor, records: Records, done: int, parent: Flat, one_row: bool = False
) -> Iterator[Entry | Batch]:
    """Stream down the path to the first list or `*`, and decode each of its values whole."""

    def decoded(item: bool) -> Iterator[Entry]:
        line = cursor.line
        value, text = cursor.value()
        for row in records.under(value, done, parent, item):
            yield line, text, row

    def items(separator: Separator) -> Generator[Entry | Batch, None, int]:
        """Returns how many it consumed."""
        regular = done == len(path) and records.is_row(cursor.peek())
        if regular and (batch := cursor.batch(separator, partial(records.row, parent=parent))):
            yield batch
            return len(batch.starts)
        yield from decoded(item=True)
        return 1

    def member_rows(member: tuple[str, Any]) -> Iterator[Flat | str]:
        if done == len(path):
            return records.keyed_row(*member, parent)
        return records.member(*member, done, parent)

    path = records.path
    records.arrived |= done == len(path)
    if cursor.peek() == "[" and not (one_row and records.names is not None):
        index = 0
        for _ in cursor.items():
            nested = cursor.peek() == "["
            if nested and records.is_index(done):
                if index == int(path[done]):
                    yield from _walk(cursor, records, done + 1, parent)
                else:
                    cursor.pass_value(done)
                index += 1
                continue
            if nested and index and done == len(path) and records.names is None:
                _refuse_wrapper(cursor, records, index)
            index += yield from items(ITEMS)
        records.arrived |= not index
    elif one_row and cursor.peek() == "{":
        yield from items(VALUES)
    elif cursor.peek() != "{" or one_row:
        yield from decoded(item=one_row)
    elif done < len(path) and path[done] != "*":
        for _ in cursor.members():
            key = cursor.key()
            if len(records.passed) < 100:
                records.passed.add(records.dotted(done, key))
            if key == path[done]:
                yield from _walk(cursor, records, done + 1, parent)
            else:
                cursor.pass_value(done)
    elif done == len(path) and not _looks_keyed(cursor):
        yield from decoded(item=True)
    else:
        for _ in cursor.members():
            if done + 1 >= len(path) and (batch := cursor.batch(MEMBERS, member_rows)):
                yield batch
                continue
            key, line = cursor.key(), cursor.line
            value, text = cursor.value()
            for row in member_rows((key, value)):
                yield line, text, row


def _refuse_wrapper(cursor: Cursor, records: Records, index: int) -> None:
    """An array of more records than came before it is the table, and no bad row."""
    if not cursor.starts_records():
        return
    value = cursor.small_value()
    if value is None or index <= max(len(value), 1):
        path = ".".join((*records.path, str(index)))
        raise ReadError(
            f"{cursor.where}: its records seem to be in an array inside the outer one. "
            f'Set `records="{path}"` on a ketl.JSONTransformer.'
        )


def _looks_keyed(cursor: Cursor) -> bool:
    value = cursor.small_value()
    return cursor.starts_keyed() if value is None else is_keyed(value)


def _wrapper_fields(cursor: Cursor, records: Records, done: int) -> Flat:
    """The `parent_fields` that lie around the records. They may come after them in the file."""
    fields: Flat = {}
    if cursor.peek() != "{" or records.path[done : done + 1] in ((), ("*",)):
        if done:
            cursor.pass_value(done, check=False)
        return fields
    for _ in cursor.members():
        key = cursor.key()
        name = records.dotted(done, key)
        if key == records.path[done]:
            fields |= _wrapper_fields(cursor, records, done + 1)
        elif any(f"{wanted}.".startswith(f"{name}.") for wanted in records.wanted or ()):
            fields |= records.carry(((key, cursor.value()[0]),), done)
        else:
            cursor.pass_value(done, check=False)
    return fields


@dataclass
class _Outline:
    """Where an object holds lists of records."""

    cursor: Cursor
    lists: list[Path] = field(default_factory=list)
    empty: list[Path] = field(default_factory=list)
    count: int = 0
    # The types of the items in all its lists.
    kinds: set[type] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.shape = self._scan(())
        self.several = bool(self.cursor.peek())

    def _scan(self, path: Path) -> tuple[tuple[str, Any], ...]:
        """The first keys of an object, with those of the objects in it."""
        cursor = self.cursor
        if len(path) >= cursor.options.max_depth:
            raise cursor.too_deep()
        shape = []
        for number, _ in enumerate(cursor.members()):
            self.count += 1
            if number >= _OUTLINED and cursor.pass_records(MEMBERS):
                continue
            key = cursor.key()
            value: Any = True
            opening = cursor.peek()
            if opening == "{" and number < _OUTLINED:
                value = self._scan((*path, key))
            elif opening == "[":
                kinds = set()
                for _ in cursor.items():
                    kind = tuple if cursor.peek() == "{" else list
                    kinds.add(kind if cursor.pass_records(ITEMS) else type(cursor.value()[0]))
                self.kinds |= kinds
                if kinds & {tuple, list} and len(self.lists) < _OUTLINED:
                    self.lists.append((*path, key))
                elif not kinds and len(self.empty) < _OUTLINED:
                    self.empty.append((*path, key))
            else:
                value = cursor.value()[0] is not None or None
            if number < _OUTLINED:
                shape.append((key, value))
        return tuple(shape)

    def records(self, label: str) -> Path:
        """The one path that can be meant, or () for the object itself."""
        keyed = len(self.shape) > 1 and is_keyed(self.shape)
        named = [p for p in self.empty if p[-1].lower() in _WRAPPERS or self.count == len(p)]
        found = self.lists + named
        if len(found) == 1 and not keyed:
            if {list, str} <= self.kinds and not self.cursor.options.names:
                raise ReadError(
                    f"{label}: the rows at {'.'.join(found[0])!r} are arrays, and their names may "
                    "be in another list. Give `names`, or set `records` if the first is a header."
                )
            return found[0]
        if keyed and not self.lists:
            return ()
        if not found and len(self.shape) == 1:
            ((key, inner),) = self.shape
            if type(inner) is tuple and len(inner) > 1 and is_keyed(inner):
                return (key,)
        if not (found := found or self.empty):
            return ()
        choices = ", ".join(repr(".".join(path)) for path in found[:12])
        whole = '"*" for a row for each key' if keyed else '"." for the whole document as one row'
        raise ReadError(
            f"{label}: its records could be at {choices}{', ...' * (len(found) > 12)}. "
            f"Set `records` on a ketl.JSONTransformer to the path that you mean, or to {whole}."
        )
