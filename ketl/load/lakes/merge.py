"""Which rows a merged table shows. Only the key and `order_by` columns are held in memory."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from ketl.globs import natural
from ketl.ledger import Entry
from ketl.load.destination import Refused
from ketl.load.lakes.data_files import OWN_FIELDS, fit
from ketl.modes import Merge
from ketl.settings import suggest

Indices = npt.NDArray[np.int64]
# An entry's rows, always in one order, with at least those of the named columns that it has.
Read = Callable[[int, Sequence[str]], Iterable[pa.Table]]

_ENTRY, _ROW, _PATH, _RANK = "_ketl_entry", "_ketl_row", "_ketl_path", "_ketl_rank"


class Winners:
    def __init__(
        self, mode: Merge, entries: Sequence[Entry], schema: pa.Schema, read: Read
    ) -> None:
        self._key, self._schema, self._read = list(mode.key), schema, read
        self._level = list(dict.fromkeys([*mode.key, *mode.order_by]))
        for name in self._level:
            if name not in schema.names:
                raise Refused(
                    f"there is no column {name!r} to merge by. {suggest(name, schema.names)}"
                )
        paths = {(entry.path, entry.member) for entry in entries}
        ordered = sorted(paths, key=lambda pair: (natural(pair[0]), natural(pair[1])))
        places = {pair: place for place, pair in enumerate(ordered)}
        self._places = {entry.id: places[entry.path, entry.member] for entry in entries}

        best_first = sorted(self._places, key=lambda id: (-self._places[id], id))
        rows = pa.concat_tables(map(self._candidates, best_first))
        if mode.order_by:
            # The sort is stable, and puts nulls last.
            direction = "descending" if mode.prefer == "greatest" else "ascending"
            rows = rows.sort_by([(name, direction) for name in mode.order_by])
        self._ranked = rows.append_column(_RANK, pa.array(np.arange(rows.num_rows)))
        self._best = self._ranked.take(_firsts(self._ranked, self._key))

    def _candidates(self, id: int) -> pa.Table:
        schema = pa.schema([self._schema.field(name).with_nullable(True) for name in self._level])
        tables = [fit(table, schema) for table in self._read(id, self._level)]
        rows = pa.concat_tables(tables or [schema.empty_table()])
        for name in self._key:
            if rows[name].null_count:
                reason = (
                    f"the key column {name!r} is null in {rows[name].null_count:,} of its rows. "
                    "Fill or drop those rows in `transform`."
                )
                raise Refused.of({id: reason})
        for name, value in ((_ENTRY, id), (_PATH, self._places[id])):
            rows = rows.append_column(name, pa.repeat(value, rows.num_rows))
        return rows.append_column(_ROW, pa.array(np.arange(rows.num_rows)))

    def by_entry(self) -> dict[int, Indices]:
        """The positions of each entry's winning rows, if it has any."""
        return _by_entry(self._best)

    def check_ties(self, ids: Collection[int]) -> None:
        """Refuse different rows that nothing decides between, even while another file wins their
        key, so that the result does not depend on which came first."""
        if self._best.num_rows == self._ranked.num_rows:
            return
        blamed = {self._places[id]: id for id in ids if id in self._places}
        rows = self._ranked.filter(pc.is_in(self._ranked[_PATH], pa.array(blamed, pa.int64())))
        tops = _firsts(rows, [*self._key, _PATH])
        if len(tops) == rows.num_rows:
            return
        levels = rows.group_by([*self._level, _PATH]).aggregate(
            [(_RANK, "min"), (_RANK, "count"), (_RANK, "list")]
        )
        on_top = pc.is_in(levels[f"{_RANK}_min"], tops.combine_chunks())
        tied = levels.filter(pc.and_(on_top, pc.greater(levels[f"{_RANK}_count"], 1)))
        suspects: dict[int, dict[int, Indices]] = defaultdict(dict)
        for id, at in _by_entry(self._ranked.take(pc.list_flatten(tied[f"{_RANK}_list"]))).items():
            suspects[self._places[id]][id] = at
        for place, some in suspects.items():
            self._compare(some, blamed[place])

    def _compare(self, tied: dict[int, Indices], culprit: int) -> None:
        own = [field.name for field in OWN_FIELDS]
        plain = [f for f in self._schema if f.name not in own and not pa.types.is_nested(f.type)]
        schema = pa.schema([field.with_nullable(True) for field in plain])
        tables = [fit(table, schema) for id, at in tied.items() for table in self.take(id, at)]
        distinct = pa.concat_tables(tables).group_by(schema.names).aggregate([])
        counts = distinct.group_by(self._key).aggregate([([], "count_all")])
        clashes = counts.filter(pc.greater(counts.column(counts.num_columns - 1), 1))
        for row in clashes.slice(0, 1).to_pylist():
            key = ", ".join(f"{name}={row[name]!s:.60}" for name in self._key)
            reason = (
                f"two different rows have the key {key}, and nothing decides between them. Add a "
                "column to `key` or `order_by`, or drop one of the rows in `transform`."
            )
            raise Refused.of({culprit: reason})

    def take(self, id: int, positions: Indices) -> Iterator[pa.Table]:
        start = 0
        for table in self._read(id, self._schema.names):
            first, last = np.searchsorted(positions, [start, start + table.num_rows])
            yield (
                table
                if last - first == table.num_rows
                else table.take(positions[first:last] - start)
            )
            start += table.num_rows

    def have_key(self, table: pa.Table) -> pa.Array:
        """For each of some other rows, whether a winner has its key."""
        keys = self._best.select(self._key)
        positions = pa.array(np.arange(table.num_rows))
        numbered = fit(table, keys.schema).append_column(_ROW, positions)
        found = numbered.join(keys, self._key, join_type="left semi")[_ROW]
        return pc.is_in(positions, found.combine_chunks())


def _firsts(rows: pa.Table, columns: Sequence[str]) -> pa.ChunkedArray:
    return rows.group_by(columns).aggregate([(_RANK, "min")])[f"{_RANK}_min"]


def _by_entry(rows: pa.Table) -> dict[int, Indices]:
    lists = rows.select([_ENTRY, _ROW]).group_by(_ENTRY).aggregate([(_ROW, "list")])
    pairs = zip(lists[_ENTRY].to_pylist(), lists[f"{_ROW}_list"], strict=True)
    return {id: np.sort(positions.values.to_numpy()) for id, positions in pairs}
