"""Where a file's chunks come from: a format's reader, or rows that are already on disk."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from ketl.files import CachedFile
from ketl.formats.raw import Chunk
from ketl.rows import Part, Reject, read_parts, write_part
from ketl.transform.transformer import Transformer, reader_of

T = TypeVar("T")
R = TypeVar("R")
_THREADS = 2
_PART_BYTES = 8 * 2**20
_POOLS: set[ThreadPoolExecutor] = set()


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
    return all(os.path.exists(part.path) for part in parts)


def discard(parts: Iterable[Part]) -> None:
    for part in parts:
        Path(part.path).unlink(missing_ok=True)


def overlapped(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with threads at work while the next few items are produced.

    While several files are being read, more threads would only compete for the interpreter.
    """
    items = iter(items)
    head = list(islice(items, 2))
    if len(head) < 2:
        yield from map(work, head)
        return
    with ThreadPoolExecutor(_THREADS, "ketl-types") as pool, _under_way(pool):
        waiting: deque[Future[R]] = deque()
        for item in chain([head.pop(0), head.pop(0)], items):
            if len(_POOLS) > 1:
                while waiting:
                    yield waiting.popleft().result()
                yield work(item)
            else:
                waiting.append(pool.submit(work, item))
                if len(waiting) > _THREADS:
                    yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@contextmanager
def _under_way(pool: ThreadPoolExecutor) -> Iterator[None]:
    _POOLS.add(pool)
    try:
        yield
    finally:
        _POOLS.discard(pool)
