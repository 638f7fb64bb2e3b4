"""Columns with a handful of values. Each costs some time, so they are examined end to end."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from ketl import arrays
from ketl.arrays import Vector
from ketl.transform import statistics as st
from ketl.transform.cells import Cells, examine
from ketl.transform.names import Rules
from ketl.transform.statistics import ColumnParser, Statistics
from ketl.transform.vectorised import spread

# A sparse column has no more values than the first, and at least so many rows for each.
_MOST_VALUES, _ROWS_PER_VALUE = 100, 8


def examine_sparse(
    columns: Iterable[tuple[str, pa.ChunkedArray, Rules, str]], stops_at_text: bool
) -> dict[str, Cells]:
    """Those that are sparse among one file's columns, given each name, values, rules and mode."""
    alike: dict[tuple[Rules, str], dict[str, pa.Array]] = defaultdict(dict)
    for name, values, rules, mode in columns:
        most = min(_MOST_VALUES, len(values) // _ROWS_PER_VALUE)
        if 0 < len(values) - values.null_count <= most and pa.types.is_string(values.type):
            alike[rules, mode][name] = arrays.whole(values)
    found: dict[str, Cells] = {}
    for (rules, mode), group in alike.items():
        stack = _Stack(list(group.values()), rules, mode, stops_at_text)
        for place, (name, values) in enumerate(group.items()):
            found[name] = _Sparse(stack, place, arrays.present(values))
    return found


class _Stack:
    def __init__(
        self, columns: Sequence[pa.Array], rules: Rules, mode: str, stops_at_text: bool
    ) -> None:
        self.bounds = np.cumsum([0, *(len(each) - each.null_count for each in columns)])
        starts, values = self.bounds[:-1], pa.concat_arrays(columns).drop_null()
        self.cells = examine(values, rules, mode, starts if stops_at_text else None)
        self.statistics = self.cells.statistics(starts)
        self._declared = rules.declared
        self._converted: dict[ColumnParser, pa.Array] = {}

    def converted(self, parser: ColumnParser) -> pa.Array:
        """All the values that fit, whichever column they are from."""
        if parser not in self._converted:
            bad = st.misfit(self.cells.facts, parser, self._declared)
            self._converted[parser] = self.cells.convert(parser, bad)
        return self._converted[parser]


class _Sparse(Cells):
    def __init__(self, stack: _Stack, place: int, present: Vector) -> None:
        self._stack, self._place, self._present = stack, place, present
        self._own = np.arange(*stack.bounds[place : place + 2])

    def _in_rows(self, stacked: pa.Array) -> pa.Array:
        places = arrays.integers(spread(self._own, self._present))
        return stacked.take(arrays.only(places, self._present))

    @cached_property
    def array(self) -> pa.Array:
        return self._in_rows(self._stack.cells.array)

    @property
    def facts(self) -> Vector:
        own = self._stack.cells.facts[:, self._own]
        return np.array([spread(field, self._present) for field in own])

    def merged(self) -> Statistics:
        return self._stack.statistics[self._place]

    def convert(self, parser: ColumnParser, bad: Vector | None = None) -> pa.Array:
        values = self._in_rows(self._stack.converted(parser))
        return values if bad is None else arrays.without(values, bad)
