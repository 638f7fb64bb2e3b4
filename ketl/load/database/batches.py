"""Rows on their way into one table, as batches that the database will store unchanged."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ketl import arrays
from ketl.columns import FILE_COLUMN, Column
from ketl.load.database.faults import brief
from ketl.load.database.values import convert, first_misfit
from ketl.load.destination import Refused
from ketl.rows import Part, read_parts

_BATCH_BYTES = 4 << 20
# Each column of a batch has a fixed cost, so a wide table gets larger ones.
_COLUMN_BYTES = 16 << 10


class Slot(NamedTuple):
    """The table's column for one of the rows' columns."""

    name: str
    sql: str
    # None for a column that the user made.
    column: Column | None


@dataclass(frozen=True)
class Batches:
    # The database's own `fit`.
    fit: Callable[[pa.Array, str], pa.Array]
    slots: Mapping[str, Slot]
    # Each part with the id of its entry.
    parts: Sequence[tuple[int, Part]]
    # Set to make other threads give up.
    stop: threading.Event = field(default_factory=threading.Event)

    @property
    def count(self) -> int:
        return sum(part.length for _, part in self.parts)

    @property
    def names(self) -> list[str]:
        return [*(slot.name for slot in self.slots.values()), FILE_COLUMN]

    def split(self, pieces: int) -> list[Batches]:
        """At most this many runs of about equal size, in order."""
        total, before = self.count, 0
        runs: dict[int, list[tuple[int, Part]]] = {}
        for id, part in self.parts:
            runs.setdefault(before * pieces // total, []).append((id, part))
            before += part.length
        return [replace(self, parts=run) for run in runs.values()]

    def __iter__(self) -> Iterator[pa.Table]:
        return self._resized(self._tables())

    def _tables(self) -> Iterator[pa.Table]:
        # Small files that lie side by side in a chunk are handled as one.
        joined: list[Part] = []
        owners: list[list[tuple[int, int]]] = []
        for id, part in self.parts:
            last = joined[-1] if joined else None
            if last and (last.block, last.offset + last.length) == (part.block, part.offset):
                joined[-1] = last._replace(length=last.length + part.length)
                owners[-1].append((id, part.length))
            else:
                joined.append(part)
                owners.append([(id, part.length)])
        for table, lengths in zip(read_parts(joined), owners, strict=True):
            yield with_ids(table, lengths)

    def _resized(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Join small tables and cut large ones. The last column of each is its entry ids."""
        for _, alike in itertools.groupby(tables, lambda table: table.schema):
            held, size = [], 0
            for table in alike:
                held.append(table)
                size += table.get_total_buffer_size()
                if size >= _BATCH_BYTES:
                    yield from self._cut(pa.concat_tables(held))
                    held, size = [], 0
            if held:
                yield from self._cut(pa.concat_tables(held))

    def _cut(self, table: pa.Table) -> Iterator[pa.Table]:
        limit = max(2 * _BATCH_BYTES, table.num_columns * _COLUMN_BYTES)
        step = -(-table.num_rows // (table.nbytes // limit + 1))
        for start in range(0, table.num_rows, step):
            if self.stop.is_set():
                return
            yield self._fitted(table.slice(start, step))

    def _fitted(self, table: pa.Table) -> pa.Table:
        *columns, ids = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table)
        given = dict(zip(table.column_names, columns, strict=False))
        fitted, absent = [], pa.nulls(table.num_rows)
        for name, slot in self.slots.items():
            values = given.get(name, absent)
            try:
                fitted.append(self._fit(slot, values))
            except ValueError:
                row = first_misfit(values, partial(self._fit, slot))
                reason = (
                    f"column {name!r} is {slot.sql}, which cannot hold the {values.type} value "
                    f"{brief(values[row].as_py())} exactly. Alter the column, or change the value "
                    "with `dtypes` or `transform`."
                )
                raise Refused.of({ids[row].as_py(): reason}) from None
        return pa.Table.from_arrays([*fitted, ids], self.names)

    def _fit(self, slot: Slot, values: pa.Array) -> pa.Array:
        if slot.column and slot.column.kind != "null":
            values = convert(values, slot.column.arrow)
        return self.fit(values, slot.sql)


def with_ids(table: pa.Table, lengths: Iterable[tuple[int, int]]) -> pa.Table:
    """The table and a column of entry ids, given how many rows in turn belong to each."""
    ids, counts = zip(*lengths, strict=True)
    return table.append_column(FILE_COLUMN, arrays.integers(np.repeat(ids, counts)))
