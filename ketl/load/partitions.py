"""Dividing an input's rows into partitions and row groups, for those that write files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ketl.errors import LoadError
from ketl.rows import Part, write_part
from ketl.settings import as_list, suggest

if TYPE_CHECKING:
    import pyarrow as pa

# Each column's value, as text.
Partition = tuple[str | None, ...]
_ROW_GROUP_BYTES = 16 * 2**20
# For ParquetWriter. It soon gives up the dictionary of a column whose values seldom repeat, which
# is a third quicker and no larger.
DICTIONARY_BYTES = 2**16


class Unwritable(LoadError):
    """The fault is one input's, not the destination's."""


def partition_problem(partition_by: object, max_partitions: object) -> str | None:
    """What is wrong with a loader's settings, if anything."""
    columns = as_list(partition_by)
    if not all(isinstance(c, str) and c for c in columns) or len(set(columns)) < len(columns):
        return (
            "partition_by must be the name of a column, or a list of different ones, "
            f"not {partition_by!r}."
        )
    if not isinstance(max_partitions, int) or max_partitions < 1:
        return f"max_partitions must be a whole number, at least 1, not {max_partitions!r}."
    return None


def check_partition_by(partition_by: Sequence[str], columns: Collection[str]) -> None:
    for name in partition_by:
        if name not in columns:
            raise Unwritable(f"it has no column {name!r} to partition by. {suggest(name, columns)}")


def split(
    tables: Iterable[pa.Table], partition_by: Sequence[str], limit: int, spool: Path
) -> dict[Partition, list[Part]]:
    """Each chunk is sorted into `spool`, so only one output need be open at a time."""
    import pyarrow as pa
    import pyarrow.compute as pc

    found: dict[Partition, list[Part]] = defaultdict(list)
    names = [str(number) for number in range(len(partition_by))]
    ascending = [(name, "ascending") for name in names]
    for table in tables:
        keys = pa.table([table[column].cast(pa.string()) for column in partition_by], names=names)
        order = pc.sort_indices(keys, ascending)
        runs = keys.group_by(names, use_threads=False).aggregate([([], "count_all")])
        block, offset = write_part(table.take(order), spool).block, 0
        for run in runs.sort_by(ascending).slice(0, limit + 1).to_pylist():
            found[tuple(run[name] for name in names)].append(Part(block, offset, run["count_all"]))
            offset += run["count_all"]
        if len(found) > limit:
            raise Unwritable(
                f"it has more than {limit:,} partitions. Partition by columns with fewer values, "
                "or raise `max_partitions`."
            )
    return found


def row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Chunks joined to a size that suits Parquet."""
    import pyarrow as pa

    group, size = [], 0
    for table in tables:
        group.append(table)
        size += table.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(group)
            group, size = [], 0
    if group:
        yield pa.concat_tables(group)
