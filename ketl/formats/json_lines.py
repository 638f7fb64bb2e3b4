"""JSON Lines: one value on each line, so a broken one spoils no other."""

import re
from collections.abc import Iterator
from functools import partial
from json import JSONDecodeError

from ketl.files import CachedFile
from ketl.formats import json
from ketl.formats.json_cursor import Cursor
from ketl.formats.json_records import DECODER, Records
from ketl.formats.json_scan import LINES
from ketl.formats.options import JSONOptions
from ketl.formats.raw import Chunk
from ketl.formats.trees import Batch, Entry, Flat, Table, TooDeep

# An array of records, or an indented value, under the wrong extension.
_DOCUMENT = re.compile(rb"\s*(?:[\[{][ \t]*[\r\n]|\[\s*[{\]])")


def read(file: CachedFile, options: JSONOptions) -> Iterator[Chunk]:
    table = Table(file.label, options, typed=True)
    cursor = Cursor(file, options, table.notes)
    if _DOCUMENT.match(cursor.ahead(4096)):
        return json.read(file, options)
    return table.chunks(_entries(cursor, Records(file.label, options), table))


def _entries(cursor: Cursor, records: Records, table: Table) -> Iterator[Entry | Batch]:
    any_rows = False
    # A file of blank lines has no rows, and so no path to check.
    records.arrived = not cursor.peek()
    while cursor.peek():
        regular = not records.path and records.is_row(cursor.peek())
        if regular and (batch := cursor.batch(LINES, partial(records.row, parent={}))):
            any_rows = True
            yield batch
            continue
        source = cursor.ahead(size := cursor.line_end()).decode().strip()
        try:
            for row in _rows(source, records):
                any_rows |= not isinstance(row, str)
                yield cursor.line, source, row
        except (TooDeep, RecursionError):
            raise cursor.too_deep() from None
        cursor.take(size)
    table.name(() if any_rows else records.header_keys())
    records.finish(any_rows)


def _rows(source: str, records: Records) -> Iterator[Flat | str]:
    if not source:
        return
    try:
        value, end = DECODER.raw_decode(source)
        if end < len(source):
            raise JSONDecodeError("More text after the value", source, end)
    except JSONDecodeError as error:
        cause = error.msg.lower().removesuffix(" at")
        yield f"not valid JSON: {cause} at character {error.pos + 1}"
        return
    if type(value) in (tuple, list):
        yield from records.under(value, 0, {}, item=True)
    else:
        yield "expected a JSON object or array, found a single value"
