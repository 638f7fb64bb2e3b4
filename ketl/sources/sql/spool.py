"""Writes a query's rows as Parquet, and tells whether two such files hold the same rows."""

import filecmp
import hashlib
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ketl.sources.records import distinct
from ketl.sources.sql.values import Cells, Column, Fitted

# How many rows suggest the types.
_SAMPLE = 500


def write_parquet(
    columns: Sequence[Column], chunks: Iterable[Sequence[Cells]], target: Path
) -> int:
    """Write the rows as they come, and return their number.

    A column's last value may decide its type. If one contradicts the type that the first rows
    suggested, the file is written again. Cells that it cannot give back wait in a temporary file.
    """
    chunks, rows = iter(chunks), 0
    first = next(chunks, None)
    for column, cells in zip(columns, first or [()] * len(columns), strict=True):
        column.see(cells[:_SAMPLE])
    doubted: set[int] = set()
    with tempfile.TemporaryFile(dir=target.parent) as spool:
        with _writer(columns, target) as writer:
            for chunk in chain([first], chunks) if first else ():
                arrays, kept = [], {}
                for number, (column, cells) in enumerate(zip(columns, chunk, strict=True)):
                    array = column.fit(cells)
                    if array is None or not column.is_reversible:
                        kept[number] = cells
                    if array is None:
                        doubted.add(number)
                        array = pa.nulls(len(cells), column.type)
                    arrays.append(array)
                pickle.dump(kept, spool, pickle.HIGHEST_PROTOCOL)
                writer.write_table(_table(columns, arrays))
                rows += len(chunk[0])
        if doubted:
            _rewrite(columns, doubted, spool, target)
    return rows


def _rewrite(columns: Sequence[Column], doubted: set[int], spool: IO[bytes], target: Path) -> None:
    draft = target.replace(target.with_suffix(".draft"))
    try:
        for chunk in _replay(draft, spool):
            for number in doubted:
                columns[number].see(chunk[number])
        with _writer(columns, target) as writer:
            for chunk in _replay(draft, spool):
                writer.write_table(_table(columns, map(Column.convert, columns, chunk)))
    finally:
        draft.unlink()


def _replay(draft: Path, spool: IO[bytes]) -> Iterator[list[Cells]]:
    """Each chunk again. It is one of the draft's row groups."""
    spool.seek(0)
    with pq.ParquetFile(draft) as file:
        for group in range(file.num_row_groups):
            kept, arrays = pickle.load(spool), file.read_row_group(group).columns
            yield [kept.get(n, Fitted(array.combine_chunks())) for n, array in enumerate(arrays)]


def _writer(columns: Sequence[Column], target: Path) -> pq.ParquetWriter:
    schema = _table(columns, [pa.nulls(0, column.type) for column in columns]).schema
    return parquet_writer(schema, target)


def parquet_writer(schema: pa.Schema, target: Path) -> pq.ParquetWriter:
    # The file is read once and whole, so dictionaries and statistics would only cost time.
    return pq.ParquetWriter(target, schema, use_dictionary=False, write_statistics=False)


def _table(columns: Sequence[Column], arrays: Iterable[pa.Array]) -> pa.Table:
    finished = [c.finish(a) if c.finish else a for c, a in zip(columns, arrays, strict=True)]
    return pa.Table.from_arrays(finished, distinct(column.name for column in columns))


def same_rows(one: Path, other: Path, *, ordered: bool) -> bool:
    """Whichever version of ketl or Arrow wrote them. Unless `ordered`, in any order."""
    if filecmp.cmp(one, other, shallow=False):
        return True
    with pq.ParquetFile(one) as left, pq.ParquetFile(other) as right:
        if left.schema_arrow != right.schema_arrow:
            return False
        if left.metadata.num_rows != right.metadata.num_rows:
            return False
        if all(a == b for a, b in zip_longest(_batches(left), _batches(right))):
            return True
        return not ordered and sum_of_hashes(_batches(left)) == sum_of_hashes(_batches(right))


def _batches(file: pq.ParquetFile) -> Iterator[list[pa.Array]]:
    for batch in file.iter_batches(10_000):
        # As bits, NaN equals itself.
        yield [c.view(pa.int64()) if c.type == pa.float64() else c for c in batch.columns]


def sum_of_hashes(batches: Iterable[list[pa.Array]]) -> int:
    """The same for the same rows in any order."""
    total = 0
    for columns in batches:
        fields = []
        for column in columns:
            if pa.types.is_timestamp(column.type):
                column = column.view(pa.int64())
            if column.type != pa.binary():
                column = column.cast(pa.string()).cast(pa.binary())
            # With its length, no value can pass for two, or for a null.
            fields += [pc.binary_length(column).cast(pa.string()).cast(pa.binary()), column]
        rows = pc.binary_join_element_wise(*fields, b":", null_handling="replace")
        total += sum(int.from_bytes(hashlib.sha256(row).digest()) for row in rows.to_pylist())
    return total
