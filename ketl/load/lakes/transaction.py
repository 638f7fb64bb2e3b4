"""One change to one table: write the new data files, find those that must go, and commit."""

import hashlib
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from ketl.columns import FILE_COLUMN
from ketl.errors import LoadError
from ketl.ledger import Ledger
from ketl.load.destination import FileLoad, Refused, TableChange
from ketl.load.lakes import data_files, ledger_store
from ketl.load.lakes.column_plan import UNDECIDED, LakeColumns, plan_columns
from ketl.load.lakes.data_files import DataWriter, fit, labelled, load_number, schema_of
from ketl.load.lakes.ledger_store import KEPT, LakeRecord, Stored
from ketl.load.lakes.merge import Indices, Winners
from ketl.load.lakes.prefill import Prefill
from ketl.load.lakes.table import LOAD_COLUMN, DataFile, LakeTable
from ketl.load.partitions import Unwritable
from ketl.modes import Merge

# A thread holds a row group, so large inputs get fewer.
_THREADS, _LARGE_THREADS, _LARGE_VALUES = 4, 2, 1_000_000


def copy_writer(writer: DataWriter) -> DataWriter:
    """For all of a file's rows in "merge" mode, which lie outside the table."""
    return replace(writer, folder=KEPT, partition_by=())


class LakeTransaction:
    """Until `commit`, nothing refers to the files that it writes."""

    def __init__(
        self,
        table: LakeTable,
        before: LakeRecord,
        change: TableChange,
        writer: DataWriter,
        prefill: Prefill | None,
    ) -> None:
        self._table, self._before, self._change, self._prefill = table, before, change, prefill
        self._mode, self._storage = change.destination.mode, table.storage
        self._token = uuid.uuid4().hex
        self._contents = ledger_store.survey(table, before)
        # The data files with each load's rows.
        self._present: dict[int | None, list[str]] = {}
        for name, loads in self._contents.items():
            for number in loads:
                self._present.setdefault(number, []).append(name)
        self._loads = {load.entry.id: load for load in change.loads}
        self._stored = {
            entry.id: Stored(None) if entry.id in self._loads else before.stored[entry.id]
            for entry in change.after.entries
        }
        self._added: list[DataFile] = []
        self._winners: Winners | None = None

        self._check_table(writer.partition_by)
        self._columns = self._plan_columns(writer)
        self._writer = replace(writer, partition_by=self._columns.partitions(writer.partition_by))
        try:
            self._writer.check(self._columns.schema)
        except Unwritable as error:
            raise Refused(str(error)) from None
        self._schema = table.begin(self._columns.schema, self._writer.partition_by)

    def _check_table(self, partition_by: tuple[str, ...]) -> None:
        """A table with no ledger is somebody else's work."""
        table, name = self._table, self._change.ledger.table
        if self._before.ledger.mode or not table.schema.names:
            return
        by_columns = {*table.partition_by} <= {*table.schema.names}
        if by_columns and table.partition_by != partition_by:
            raise LoadError(
                f"Table {name} is partitioned by {list(table.partition_by)}, and the loader has "
                f"partition_by={list(partition_by)}. Give the loader the table's."
            )
        ours = [] if self._mode.exclusive else [f for f, x in self._contents.items() if any(x)]
        ids = {
            id
            for file in ours
            for rows in table.read(file, [FILE_COLUMN])
            for id in rows[FILE_COLUMN].unique().to_pylist()
        }
        if ids - {None, *self._change.planned}:
            raise LoadError(
                f"Table {name} has rows that ketl loaded from other files, but no ledger. Put its "
                f"{ledger_store.LEDGERS} folder back, or drop the table to have it loaded anew."
            )

    def _plan_columns(self, writer: DataWriter) -> LakeColumns:
        culprits = {}
        for load in self._change.loads:
            for rows in load.rows:
                # An empty file need not have the columns to partition by.
                checker = writer if rows.count else copy_writer(writer)
                try:
                    checker.check(schema_of(rows.columns))
                except Unwritable as error:
                    culprits[load.entry.id] = str(error)
        if culprits:
            raise Refused.of(culprits)
        foreign = None in self._present and not self._mode.exclusive
        planned = plan_columns(self._change, self._before.columns, self._table.schema, foreign)
        if foreign or any(entry.rows for entry in self._change.after.entries):
            return planned
        absent = [name for name in writer.partition_by if name not in planned.schema.names]
        fields = [*planned.schema, *(pa.field(name, pa.string()) for name in absent)]
        return LakeColumns({**planned.own, **dict.fromkeys(absent, UNDECIDED)}, pa.schema(fields))

    def commit(self) -> Ledger:
        if isinstance(self._mode, Merge):
            self._merge(self._mode)
        else:
            # An earlier "merge" showed only some of the rows of the files that stay.
            ids = [id for id, one in self._stored.items() if id in self._loads or one.copies]
            self._each(self._write, ids)
        for id, load in self._loads.items():
            if rejects := [reject for rows in load.rows for reject in rows.rejects]:
                name = ledger_store.write_rejects(rejects, self._storage)
                self._writer.unclaimed.add(name)
                self._stored[id] = self._stored[id]._replace(rejects=name)
        removed = self._remove_others()

        files = {name: loads for name, loads in self._contents.items() if name not in removed}
        files |= {file.name: file.loads for file in self._added}
        revision = ledger_store.next_revision(self._table.revision)
        # What `read` made of the stored entries is not for storing.
        ledger = replace(self._change, ledger=self._before.ledger).after
        ledger = replace(ledger, revision=str(revision))
        after = LakeRecord(ledger, self._columns.own, self._stored, files)
        ledger_store.write_record(after, self._storage)
        # Even a commit that raises may have gone through, so its files are no longer ours to drop.
        self._writer.unclaimed.difference_update(files, after.kept)
        self._table.commit(self._added, removed, revision)
        with suppress(Exception):
            ledger_store.clear_up(self._before, after, self._storage)
        return replace(ledger, rows=sum(sum(loads.values()) for loads in files.values()))

    def _each(self, work: Callable[[int], None], ids: Collection[int]) -> None:
        culprits: dict[int, str] = {}

        def attempt(id: int) -> None:
            try:
                work(id)
            except Unwritable as error:
                culprits[id] = str(error)

        most = max((entry.rows for entry in self._change.after.entries), default=0)
        large = most * len(self._schema) > _LARGE_VALUES
        pool = ThreadPoolExecutor(_LARGE_THREADS if large else _THREADS)
        try:
            list(pool.map(attempt, ids))
        finally:
            pool.shutdown(cancel_futures=True)
        if culprits:
            raise Refused.of(culprits)

    # Rows that arrive

    def _write(self, id: int) -> None:
        load = self._loads.get(id)
        files = self._adopted(load) if load else []
        if load and self._prefill and not files:
            files = self._prefill.files(id, load.rows, self._schema)
        if not files:
            tables = self._tables(load) if load else self._copied(id, self._schema.names)
            rows = labelled(tables, id, load_number(self._token, id))
            files = self._writer.write(rows, self._schema)
        self._added.extend(files)
        number = next((number for file in files for number in file.loads), None)
        self._stored[id] = self._stored[id]._replace(load=number, copies=())

    def _tables(self, load: FileLoad) -> Iterator[pa.Table]:
        return (table for rows in load.rows for table in data_files.tables_of(rows, self._storage))

    def _adopted(self, load: FileLoad) -> list[DataFile]:
        """A worker's files, if they can join the table as they are."""
        files = [file for rows in load.rows for file in data_files.staged_files(rows)]
        typed = (
            item for rows in load.rows for item in rows.columns.items() if item[1] != UNDECIDED
        )
        fits = (
            files
            and all(rows.staged for rows in load.rows)
            and len({number for file in files for number in file.loads}) == 1
            and all(tuple(file.partition) == self._writer.partition_by for file in files)
            and all(self._schema.field(name).type == column.arrow for name, column in typed)
            and all(field.nullable for field in self._schema)
        )
        return files if fits else []

    # "merge" mode

    def _merge(self, mode: Merge) -> None:
        entries = [entry for entry in self._change.after.entries if entry.rows]
        self._each(self._copy, [entry.id for entry in entries if not self._stored[entry.id].copies])
        winning: dict[int, Indices] = {}
        if entries:
            try:
                self._winners = Winners(mode, entries, self._schema, self._copied)
                self._winners.check_ties(
                    self._loads if mode == self._before.ledger.mode else self._stored
                )
            except Unwritable as error:
                raise Refused(str(error)) from None
            winning = self._winners.by_entry()
        # The same rows get the same number, so an entry whose winners stay is left alone.
        numbers = {
            id: load_number(self._stored[id].copies, hashlib.sha256(positions.data).hexdigest())
            for id, positions in winning.items()
        }
        self._stored = {id: one._replace(load=numbers.get(id)) for id, one in self._stored.items()}

        def show(id: int) -> None:
            assert self._winners
            rows = labelled(self._winners.take(id, winning[id]), id, numbers[id])
            self._added.extend(self._writer.write(rows, self._schema))

        self._each(show, [id for id, number in numbers.items() if number not in self._present])

    def _copy(self, id: int) -> None:
        load, writer = self._loads.get(id), copy_writer(self._writer)
        if load and all(rows.staged for rows in load.rows):
            files = [file for rows in load.rows for file in data_files.staged_files(rows)]
        elif load:
            files = writer.write(labelled(self._tables(load), id, 0), self._schema)
        else:
            # It was loaded in another mode, so all of its rows are in the table.
            number = self._stored[id].load
            names = self._present.get(number, []) if number else []
            rows = (table for name in names for table in self._rows_in(name, [number]))
            files = writer.write(rows, self._schema)
        self._stored[id] = self._stored[id]._replace(copies=[file.name for file in files])

    def _copied(self, id: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        for name in self._stored[id].copies:
            # One that somebody has deleted comes back when its file can be loaded again.
            if name not in self._missing_copies:
                yield from data_files.read_parquet(self._storage, name, columns=columns)

    @cached_property
    def _missing_copies(self) -> set[str]:
        return self._before.kept - self._storage.list(KEPT).keys()

    # Rows that leave

    def _remove_others(self) -> set[str]:
        """The data files that go. Any rows in them that stay are written again."""
        staying = {one.load for one in self._stored.values()} - {None}
        staying |= set() if self._mode.exclusive else {None}
        table = self._table
        suits = (
            self._columns.extends(table.schema) and table.partition_by == self._writer.partition_by
        )
        removed = set()
        for name, loads in self._contents.items():
            left = [load for load in loads if load in staying]
            if (
                suits
                and len(left) == len(loads)
                and not (None in loads and self._is_displaced(name))
            ):
                continue
            removed.add(name)
            rows = map(self._without_displaced, self._rows_in(name, left) if left else ())
            try:
                self._added.extend(self._writer.write(rows, self._schema))
            except Unwritable as error:
                raise Refused(f"among the rows that the table has already, {error}") from None
        return removed

    def _rows_in(self, name: str, loads: Sequence[int | None]) -> Iterator[pa.Table]:
        numbers = pa.array(loads, pa.int64())
        for table in self._table.read(name, self._table.schema.names):
            own = fit(table, pa.schema(data_files.OWN_FIELDS))
            yield fit(table.filter(pc.is_in(own[LOAD_COLUMN], numbers)), self._schema)

    def _is_displaced(self, name: str) -> bool:
        """Whether a winner has the key of a row that came from no file."""
        tables = self._rows_in(name, [None]) if self._winners else ()
        return any(self._without_displaced(table).num_rows < table.num_rows for table in tables)

    def _without_displaced(self, table: pa.Table) -> pa.Table:
        if not self._winners or not table[LOAD_COLUMN].null_count:
            return table
        displaced = pc.and_(self._winners.have_key(table), table[LOAD_COLUMN].is_null())
        return table.filter(pc.invert(displaced))
