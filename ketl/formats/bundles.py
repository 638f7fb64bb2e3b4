"""Small, regular delimited files, parsed many at a time: a call costs more than their rows do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from ketl.errors import KetlError
from ketl.files import CachedFile
from ketl.formats.delimited import Body, parse
from ketl.formats.dialect import read_head
from ketl.formats.header import total_notes
from ketl.formats.options import DelimitedOptions
from ketl.formats.raw import Bundle, Chunk
from ketl.formats.registry import Reader
from ketl.formats.splitter import Dialect
from ketl.formats.text import count_lines, open_text

_FILE_BYTES = 256 << 10


class _Block(NamedTuple):
    names: tuple[str, ...]
    dialect: Dialect
    data: bytes
    notes: list[str]


def bundles(files: Sequence[CachedFile], reader: Reader) -> Iterator[tuple[list[int], Bundle]]:
    """Each with its files' places. The files left out must be read alone, faults and all."""
    options = DelimitedOptions.of(reader.settings)
    alike: dict[object, dict[int, _Block]] = defaultdict(dict)
    for place, file in enumerate(files):
        if 0 < file.size < _FILE_BYTES and reader.format_of(file) == "delimited":
            with suppress(KetlError, OSError, ValueError):
                if block := _block(file, options):
                    alike[block.names, block.dialect][place] = block
    for blocks in alike.values():
        if bundle := _bundle(list(blocks.values())):
            yield list(blocks), bundle


def _block(file: CachedFile, options: DelimitedOptions) -> _Block | None:
    notes: list[str] = []
    text = open_text(file, options, notes)
    body = Body(text, read_head(text, file.name, notes), notes)
    if not body.fields == body.width == body.layout.least or text.fill(body.size + 1) > body.size:
        return None
    if not (data := body.for_pyarrow(text.data[text.at :])):
        return None
    data += b"" if data.endswith(b"\n") else b"\n"
    return _Block(tuple(body.layout.names), body.dialect, data, notes + body.notes())


def _bundle(blocks: Sequence[_Block]) -> Bundle | None:
    names, dialect, _, _ = blocks[0]
    columns = parse(b"".join(block.data for block in blocks), dialect, len(names))
    counts = [count_lines(block.data) for block in blocks]
    # No file has more rows than lines, so equal totals show that each has one row to a line.
    if not columns or len(columns[0]) != sum(counts):
        return None
    if all(column.null_count for column in columns) and pc.coalesce(*columns).null_count:
        return None
    table = pa.Table.from_arrays(columns, list(names))
    labels = table.select([0])
    notes = [
        block.notes + total_notes(labels.slice(end - 1, 1))
        for block, end in zip(blocks, accumulate(counts), strict=True)
    ]
    return Bundle(Chunk(table, _nowhere, delimiter=dialect.delimiter), counts, notes)


def _nowhere(index: int) -> NoReturn:
    raise IndexError(index)
