"""Rows on their way from a transformer to its loaders. Beyond a fixed budget they wait on disk."""

from __future__ import annotations

import math
import os
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ketl.columns import Columns, conform, unify

if TYPE_CHECKING:
    import pyarrow as pa

MEMORY_BYTES = 96 * 2**20
# A file costs a large block little, so those get only part of the room.
_LARGE_BYTES, _LARGE_SHARE = 2**20, 1 / 3
# A larger block reaches another process faster through its file than through a pipe.
_PICKLED_BYTES = 2**20


class Block:
    """One Arrow table, in memory while the process has room, and otherwise in the file `path`."""

    # Reentrant, since the collector may finalise a block while its thread holds the lock.
    _lock: ClassVar[threading.RLock] = threading.RLock()
    _in_memory: ClassVar[int] = 0

    def __init__(self, path: str, table: pa.Table | None) -> None:
        self.path = path
        self._table: pa.Table | None = None
        self._size = 0
        if table is not None and not self._hold(table):
            self._write(table)

    def _hold(self, table: pa.Table) -> bool:
        size = table.get_total_buffer_size()
        room = MEMORY_BYTES * (_LARGE_SHARE if size > _LARGE_BYTES else 1)
        with self._lock:
            if self._in_memory + size > room:
                return False
            Block._in_memory += size
            self._table, self._size = table, size
            return True

    def _let_go(self) -> None:
        with self._lock:
            Block._in_memory -= self._size
            self._table, self._size = None, 0

    def _write(self, table: pa.Table) -> None:
        import pyarrow as pa

        with pa.OSFile(self.path, "wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)

    def read(self) -> pa.Table:
        import pyarrow as pa

        if (table := self._table) is not None:
            return table
        with pa.memory_map(self.path) as source:
            return pa.ipc.open_file(source).read_all()

    def exists(self) -> bool:
        """False once it is discarded, or if another machine wrote it."""
        return self._table is not None or os.path.exists(self.path)

    def discard(self) -> None:
        if self._table is None:
            with suppress(OSError):
                os.unlink(self.path)
        self._let_go()

    def __del__(self) -> None:
        self._let_go()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._size > _PICKLED_BYTES:
            self._write(self._table)
            self._let_go()
        return Block, (self.path, self._table)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Block) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)


class Part(NamedTuple):
    """A run of rows in a block. Small files may share a block."""

    block: Block
    offset: int
    length: int


class Reject(NamedTuple):
    line: int
    text: str
    reason: str


class Seed(NamedTuple):
    """How one table's row ids tell a file's rows from equal ones."""

    # Differs for each of its files.
    text: str
    # A file's equal rows are one row, as in a table that has a key.
    collapses: bool


@dataclass(frozen=True)
class Rows:
    """What one route made of one file. It is complete and checked, so reading it cannot fail.

    A part may lack columns or have narrower ones: `columns.conform` evens them out.
    """

    columns: Columns
    count: int
    parts: tuple[Part, ...] = ()
    rejects: tuple[Reject, ...] = ()
    # What the reader has to report, such as title lines that it skipped.
    notes: tuple[str, ...] = ()
    # In place of `parts`: where `Destination.stage` has left the rows.
    staged: str | None = None
    # The rows of its child tables by path, such as "lines" and then "lines.taxes".
    children: Mapping[str, Rows] = field(default_factory=dict)

    def tables(self) -> Iterator[pa.Table]:
        return read_parts(self.parts)


def as_table(made: Sequence[Rows], limit: float = math.inf) -> pa.Table:
    """The first rows of all these as one table, under their common columns."""
    import pyarrow as pa

    columns = unify(rows.columns for rows in made)
    tables = [conform(pa.table({}), columns)]
    for table in (table for rows in made for table in rows.tables()):
        if limit <= 0:
            break
        tables.append(conform(table.slice(0, min(limit, table.num_rows)), columns))
        limit -= table.num_rows
    return pa.concat_tables(tables)


def write_part(table: pa.Table, scratch: Path) -> Part:
    return Part(Block(f"{scratch}/{uuid.uuid4().hex}.arrow", table), 0, table.num_rows)


def read_parts(parts: Iterable[Part]) -> Iterator[pa.Table]:
    """One table for each part. A block that neighbours share is read once."""
    block = None
    for part in parts:
        if part.block != block:
            block, table = part.block, part.block.read()
        yield table.slice(part.offset, part.length)
