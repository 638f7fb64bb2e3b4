"""Small, regular delimited files, parsed many at a time: a call costs more than their rows do."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

import pyarrow as pa

from ketl.errors import KetlError
from ketl.files import CachedFile
from ketl.formats import arrow_csv
from ketl.formats.delimited import Body
from ketl.formats.options import DelimitedOptions
from ketl.formats.raw import Bundle, Chunk
from ketl.formats.registry import Reader
from ketl.formats.splitter import Dialect, split_line
from ketl.formats.table import Row, other_names, repeats
from ketl.formats.text import count_lines

_FILE_BYTES = 256 << 10
_FEW_FILES = 8


class _Heading(NamedTuple):
    """What the files of a bundle share."""

    names: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    dialect: Dialect
    numeric: int | None


class _Content(NamedTuple):
    data: bytes
    notes: list[str]


def bundles(files: Sequence[CachedFile], reader: Reader) -> Iterator[tuple[list[int], Bundle]]:
    """Each with its files' places. The files left out must be read alone, faults and all."""
    options = DelimitedOptions.of(reader.settings)
    alike: dict[_Heading, dict[int, _Content]] = defaultdict(dict)
    for place, file in enumerate(files):
        if 0 < file.size < _FILE_BYTES and reader.format_of(file) == "delimited":
            with suppress(KetlError, OSError, ValueError):
                body = Body(file, options)
                if data := _regular_rows(body):
                    finder = body.finder
                    heads = tuple(tuple(row.cells) for row in finder.header.rows)
                    heading = _Heading(tuple(finder.names), heads, body.dialect, finder.numeric)
                    alike[heading][place] = _Content(data, body.notes + body.skips())
    for heading, contents in alike.items():
        yield from _around_odd_files(heading, contents, list(contents))


def _around_odd_files(
    heading: _Heading, contents: Mapping[int, _Content], places: list[int]
) -> Iterator[tuple[list[int], Bundle]]:
    if bundle := _bundle(heading, [contents[place] for place in places]):
        yield places, bundle
    elif len(places) > _FEW_FILES:
        half = len(places) // 2
        yield from _around_odd_files(heading, contents, places[:half])
        yield from _around_odd_files(heading, contents, places[half:])


def _regular_rows(body: Body) -> bytes | None:
    text, dialect = body.text, body.dialect
    if body.fields != body.width or text.fill(body.size + 1) > body.size:
        return None
    rows = text.data[text.at :]
    last = rows.removesuffix(b"\n").removesuffix(b"\r").rpartition(b"\n")[2].rpartition(b"\r")[2]
    cells = split_line(last.decode(), dialect, text.options)
    if len(cells) != body.width or not body.finder.is_plain(Row(0, cells)):
        return None
    return rows if rows.endswith(b"\n") else rows + b"\n"


def _bundle(heading: _Heading, contents: Sequence[_Content]) -> Bundle | None:
    names, heads, dialect, numeric = heading
    data = arrow_csv.prepared(b"".join(each.data for each in contents), dialect, len(names))
    columns = data and arrow_csv.parse(data, dialect, len(names))
    counts = [count_lines(each.data) for each in contents]
    # No file has more rows than lines, so equal totals show that each has one row to a line.
    if not columns or len(columns[0]) != sum(counts) or arrow_csv.filled_rows(columns) is not None:
        return None
    table = pa.Table.from_arrays(columns, list(names))
    if any(repeats(list(head), table) for head in heads) or other_names(table, numeric, names):
        return None
    chunk = Chunk(table, _nowhere, delimiter=dialect.delimiter)
    return Bundle(chunk, counts, [each.notes for each in contents])


def _nowhere(index: int) -> NoReturn:
    raise IndexError(index)
