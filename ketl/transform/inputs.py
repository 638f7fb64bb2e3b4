"""Where a file's chunks come from: a format's reader, or rows that a hook has made."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ketl import arrays
from ketl.columns import conform
from ketl.files import CachedFile
from ketl.formats.raw import Chunk
from ketl.formats.registry import Reader
from ketl.rows import Part, Reject, Rows, read_parts, write_part

T = TypeVar("T")
R = TypeVar("R")
_PART_BYTES = 8 * 2**20
_WIDE, _MOST_JOINED = 250, 4
# Empty cells take no room in a file, but as much as any other in memory.
_JOINED_CELLS = 2**23


@dataclass(frozen=True)
class Spool:
    """Rows that a user's `read` yielded, or that an earlier transformer made."""

    parts: tuple[Part, ...]
    rejects: tuple[Reject, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass
class Asides:
    """What `super().read(file)` found that its frames cannot carry."""

    # Settings apply once more to what the user yields, so they must meet the names as typed.
    typed: dict[str, str] = field(default_factory=dict)
    dates: list[str] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


# Set only while a user's `read` is running.
asides: ContextVar[Asides | None] = ContextVar("asides", default=None)


def chunks_of(reader: Reader, file: CachedFile, spool: Spool | None) -> Iterator[Chunk]:
    if spool is None:
        yield from reader.chunks(file)
        return
    before = 0
    for number, table in enumerate(read_parts(spool.parts) if spool.parts else [pa.table({})]):
        chunk = Chunk(table, _locator(table, before), frozenset(range(table.num_columns)))
        yield chunk if number else replace(chunk, rejects=spool.rejects, notes=spool.notes)
        before += table.num_rows


def _locator(table: pa.Table, before: int) -> Callable[[int], tuple[int, str]]:
    def locate(index: int) -> tuple[int, str]:
        cells = (column[index].as_py() for column in table.columns)
        return before + index + 1, ",".join("" if cell is None else str(cell) for cell in cells)

    return locate


def shape_of(chunk: Chunk) -> Hashable:
    """Chunks of one shape can be examined end to end."""
    names, types = tuple(chunk.table.column_names), tuple(chunk.table.schema.types)
    return names, types, chunk.text, chunk.plain, chunk.delimiter, chunk.native_dates


def deepened(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Wide chunks have few rows, and each column costs some time, so a few of them are joined.

    The rows of a joined chunk cannot be located.
    """
    for _, alike in groupby(chunks, shape_of):
        yield from _joined(alike)


def _joined(alike: Iterator[Chunk]) -> Iterator[Chunk]:
    for first in alike:
        rows, columns = first.table.shape
        count = min(columns // _WIDE + 1, _MOST_JOINED, _JOINED_CELLS // max(rows * columns, 1))
        run = [first, *islice(alike, max(count - 1, 0))]
        yield replace(
            first,
            table=pa.concat_tables(chunk.table for chunk in run),
            rejects=tuple(reject for chunk in run for reject in chunk.rejects),
            notes=tuple(note for chunk in run for note in chunk.notes),
        )


def with_folders(
    chunk: Chunk, folders: Sequence[Mapping[str, str | None]], counts: Sequence[int]
) -> Chunk:
    """With the columns that folders give to the files in it, which have so many rows each."""
    if not folders[0] or not chunk.table.num_columns:
        return chunk
    table, owners = chunk.table, arrays.integers(np.repeat(np.arange(len(counts)), counts))
    added = [arrays.strings([each[name] for each in folders]).take(owners) for name in folders[0]]
    names = [*table.column_names, *folders[0]]
    return replace(chunk, table=pa.Table.from_arrays([*table.columns, *added], names=names))


def mode_of(chunk: Chunk, place: int, settled: bool) -> str:
    if place in chunk.text:
        return "settled" if settled else "text"
    return "plain" if place in chunk.plain else "spelled"


def tables_of(rows: Rows, streaming: bool) -> Iterator[pa.Table]:
    """The rows in chunks or all at once, with the same types. There is at least one table."""
    tables = (conform(table, rows.columns) for table in rows.tables())
    if not rows.parts:
        empty = [pa.nulls(0, column.arrow) for column in rows.columns.values()]
        yield pa.Table.from_arrays(empty, names=list(rows.columns))
    elif streaming:
        yield from tables
    else:
        yield pa.concat_tables(tables)


def write_parts(table: pa.Table, scratch: Path) -> Iterator[Part]:
    """A hook's frame may be of any size, and what follows it expects bounded chunks."""
    step = max(1, table.num_rows * _PART_BYTES // max(table.nbytes, 1))
    for start in range(0, max(table.num_rows, 1), step):
        part = table.slice(start, step)
        if step >= table.num_rows > 0 and part.get_total_buffer_size() > 2 * part.nbytes + 1024:
            # A small file's rows would keep alive, and be counted as, all that were read with it.
            copies = [pa.concat_arrays(column.chunks) for column in part.columns]
            part = pa.Table.from_arrays(copies, schema=part.schema)
        yield write_part(part, scratch)


def is_here(parts: Sequence[Part]) -> bool:
    """Another machine may have written them."""
    return all(part.block.exists() for part in parts)


def discard(parts: Iterable[Part]) -> None:
    for part in parts:
        part.block.discard()


def overlapped(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map`, with this many threads at work while the next few items are produced."""
    items = iter(items)
    head = list(islice(items, 2))
    if len(head) < 2 or not threads:
        yield from map(work, resumed(head, items))
        return
    with ThreadPoolExecutor(threads, "ketl-types") as pool:
        waiting: deque[Future[R]] = deque()
        for item in resumed(head, items):
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def resumed(head: list[T], rest: Iterator[T]) -> Iterator[T]:
    """Like `chain`, but it lets go of the items that were peeked at."""
    while head:
        yield head.pop(0)
    yield from rest
