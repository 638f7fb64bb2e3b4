"""Rows on their way from a transformer to its loaders, kept on disk so that memory is bounded."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ketl.columns import Columns

if TYPE_CHECKING:
    import pyarrow as pa


class Part(NamedTuple):
    """A run of rows in an Arrow file that holds one chunk. Small files may share a chunk."""

    path: str
    offset: int
    length: int


class Reject(NamedTuple):
    line: int
    text: str
    reason: str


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
    # In place of `parts`: where a worker on another machine left the rows in the destination.
    staged: str | None = None

    def tables(self) -> Iterator[pa.Table]:
        return read_parts(self.parts)


def write_part(table: pa.Table, scratch: Path) -> Part:
    import pyarrow as pa

    path = str(scratch / f"{uuid.uuid4().hex}.arrow")
    with pa.OSFile(path, "wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return Part(path, 0, table.num_rows)


def read_parts(parts: Iterable[Part]) -> Iterator[pa.Table]:
    """One table for each part. A chunk that neighbours share is read once."""
    import pyarrow as pa

    path, chunk = "", pa.table({})
    for part in parts:
        if part.path != path:
            with pa.memory_map(part.path) as source:
                path, chunk = part.path, pa.ipc.open_file(source).read_all()
        yield chunk.slice(part.offset, part.length)
