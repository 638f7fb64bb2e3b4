"""Where a file's chunks come from: a format's reader, or rows that are already on disk."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from ketl.files import CachedFile
from ketl.formats.raw import Chunk
from ketl.rows import Part, Reject, read_parts, write_part
from ketl.transform.transformer import Transformer, reader_of

T = TypeVar("T")
R = TypeVar("R")
_PART_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Spool:
    """Rows that a user's `read` yielded, or that an earlier transformer made."""

    parts: tuple[Part, ...]
    rejects: tuple[Reject, ...] = ()
    notes: tuple[str, ...] = ()


def chunks_of(transformer: Transformer, file: CachedFile, spool: Spool | None) -> Iterator[Chunk]:
    if spool is None:
        yield from reader_of(transformer).chunks(file)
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


def mode_of(chunk: Chunk, place: int, settled: bool) -> str:
    if place in chunk.text:
        return "settled" if settled else "text"
    return "plain" if place in chunk.plain else "spelled"


def write_parts(table: pa.Table, scratch: Path) -> Iterator[Part]:
    """A hook's frame may be of any size, and what follows it expects bounded chunks."""
    step = max(1, table.num_rows * _PART_BYTES // max(table.nbytes, 1))
    for start in range(0, max(table.num_rows, 1), step):
        yield write_part(table.slice(start, step), scratch)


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
