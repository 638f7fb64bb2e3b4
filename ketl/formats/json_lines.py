"""JSON Lines: one value on each line, so a broken one spoils no other."""

import re
from collections.abc import Iterator
from json import JSONDecodeError

from ketl.files import CachedFile
from ketl.formats import json
from ketl.formats.json_cursor import DECODER
from ketl.formats.json_records import Records
from ketl.formats.options import JSONOptions
from ketl.formats.raw import Chunk
from ketl.formats.text import Buffer, pieces
from ketl.formats.trees import Entry, Table, TooDeep, flatten

# An array of records, or an indented value, under the wrong extension.
_DOCUMENT = re.compile(rb"\s*(?:[\[{][ \t]*[\r\n]|\[\s*[{\]])")


def read(file: CachedFile, options: JSONOptions) -> Iterator[Chunk]:
    table = Table(file.label, options, typed=True)
    text = Buffer(pieces(file, options, table.notes), file.label, options)
    text.fill(4096)
    if _DOCUMENT.match(text.data):
        return json.read(file, options)
    return table.chunks(_entries(text, Records(file.label, options), table))


def _entries(text: Buffer[JSONOptions], records: Records, table: Table) -> Iterator[Entry]:
    options, decode = text.options, DECODER.raw_decode
    any_rows = False
    # A file of blank lines has no rows, and so no path to check.
    records.arrived = text.ended and not text.data.strip()
    for line, data in text.lines():
        if not (source := data.decode().strip()):
            continue
        try:
            value, end = decode(source)
            if end < len(source):
                raise JSONDecodeError("More text after the value", source, end)
            if type(value) is tuple and not records.path:
                any_rows = records.objects = True
                yield line, source, flatten(value, options.max_depth)
                continue
            if type(value) not in (tuple, list):
                yield line, source, "expected a JSON object or array, found a single value"
                continue
            for row in records.under(value, 0, {}, item=True):
                any_rows = True
                yield line, source, row
        except JSONDecodeError as error:
            cause = error.msg.lower().removesuffix(" at")
            yield line, source, f"not valid JSON: {cause} at character {error.pos + 1}"
        except (TooDeep, RecursionError):
            where = f"{text.label}, line {line}"
            raise options.past("max_depth", where, "values are nested more deeply") from None
    table.name(() if any_rows else records.header_keys())
    records.finish(any_rows)
