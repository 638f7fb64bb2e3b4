"""Writing data files while their input is still being read, under the types of its first chunk.

Nothing depends on it: a commit takes only files that are just what it would have written, and
otherwise writes the rows itself, and so meets and reports any fault as usual.
"""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from queue import SimpleQueue

import pyarrow as pa

from ketl.columns import conform
from ketl.load.lakes.data_files import DataWriter, labelled, load_number, schema_of
from ketl.load.lakes.table import DataFile
from ketl.rows import Part, Rows, read_parts

# Smaller files wait for the commit, which writes more of them at a time.
FILE_VALUES = 10_000
# Each holds a row group.
_THREADS = 2


class Prefill:
    """One table's early files. The chunks of one input come before those of the next."""

    def __init__(self, writer: DataWriter, schema: pa.Schema) -> None:
        """`schema` is the table's, and is empty for a new one."""
        self._writer, self._schema = writer, schema
        self._pool = ThreadPoolExecutor(_THREADS, "ketl-prefill")
        self._inputs: dict[int, _Input] = {}

    def add(self, id: int, rows: Rows) -> None:
        new = id not in self._inputs and rows.count * len(rows.columns) >= FILE_VALUES
        if new and (not self._schema.names or self._schema == _schema(rows)):
            self.end()
            self._inputs[id] = _Input(self._writer, self._pool, id, rows)
        if id in self._inputs:
            self._inputs[id].add(rows)

    def end(self) -> None:
        """Only the latest input can be waiting for more."""
        if self._inputs:
            next(reversed(self._inputs.values())).end()

    def files(self, id: int, made: Sequence[Rows], schema: pa.Schema) -> list[DataFile]:
        """Those that hold exactly these rows under this schema, if any do. Call `end` first."""
        early = self._inputs.get(id)
        if not early or early.work.cancel():
            return []
        same = [*early.parts] == [part for rows in made for part in rows.parts]
        if not same or any(each != early.schema for each in (schema, *map(_schema, made))):
            early.stopped = True
            return []
        files = [] if early.work.exception() else early.work.result()
        # Any others may have gone into the table already.
        return files if all(file.name in self._writer.unclaimed for file in files) else []

    def close(self) -> None:
        for each in self._inputs.values():
            each.stopped = True
        self.end()
        self._pool.shutdown(cancel_futures=True)


def _schema(rows: Rows) -> pa.Schema:
    return schema_of(rows.columns)


class _Input:
    def __init__(self, writer: DataWriter, pool: Executor, id: int, first: Rows) -> None:
        self.schema, self._columns = _schema(first), first.columns
        self._types = {name: column.arrow for name, column in first.columns.items()}
        self.parts: dict[Part, None] = {}
        self.stopped = self._ended = False
        self._queue: SimpleQueue[Part | None] = SimpleQueue()
        tables = labelled(self._tables(), id, load_number(uuid.uuid4().hex))
        self.work = pool.submit(writer.write, tables, self.schema)

    def add(self, rows: Rows) -> None:
        if any(c.kind != "null" and c.arrow != self._types.get(n) for n, c in rows.columns.items()):
            self.stopped = True
        for part in rows.parts:
            if not self._ended and part not in self.parts:
                self.parts[part] = None
                self._queue.put(part)

    def end(self) -> None:
        self._ended = True
        self._queue.put(None)

    def _tables(self) -> Iterator[pa.Table]:
        for table in read_parts(iter(self._queue.get, None)):
            if self.stopped:
                raise InterruptedError
            yield conform(table, self._columns)
