"""What a format's reader hands to type inference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ketl.rows import Reject

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Chunk:
    """Some of a file's rows, before names are normalised and types are decided.

    A reader yields at least one chunk, even for a file with no rows. Later chunks may bring new
    columns, or another Arrow type for one, as JSON and spreadsheets do.
    """

    # Names are as typed, and may be empty or repeat. Empty cells are null.
    table: pa.Table
    # The line and the text of the row at an index. Only called for bad rows, so it may be slow.
    locate: Callable[[int], tuple[int, str]]
    # Positions of string columns that the file itself says are text: never numbers or booleans.
    # Other string columns are spellings, whose type is to be inferred.
    text: frozenset[int] = frozenset()
    # Positions of string columns whose numbers are spelled by a machine, as in JSON: a point is
    # the decimal mark, and nothing groups digits.
    plain: frozenset[int] = frozenset()
    # The format has dates of its own, so its text is never one.
    native_dates: bool = False
    # For delimited text, since it is evidence about the decimal mark.
    delimiter: str | None = None
    # Rows that could not be split into cells. The transformer's tolerance decides their fate.
    rejects: tuple[Reject, ...] = ()
    notes: tuple[str, ...] = ()


class Bundle(NamedTuple):
    """Whole small files with one header, end to end in a chunk whose rows cannot be located."""

    chunk: Chunk
    counts: Sequence[int]
    notes: Sequence[Sequence[str]]

    @classmethod
    def of(cls, chunks: Sequence[Chunk]) -> Bundle:
        import pyarrow as pa

        tables = [chunk.table for chunk in chunks]
        joined = replace(chunks[0], table=pa.concat_tables(tables))
        return cls(joined, [len(table) for table in tables], [chunk.notes for chunk in chunks])
