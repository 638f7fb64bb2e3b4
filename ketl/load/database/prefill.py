"""Filling a new table while its files are still being read.

Parts go to a scratch table, under the types seen so far. If the commit plans the same columns, that
table is renamed into place. Nothing depends on it: after any fault the commit loads every row
itself, and so meets and reports the fault as usual.
"""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from ketl.columns import FILE_COLUMN, Column, Columns, unify
from ketl.load.database.column_plan import ColumnPlan, ColumnPlanner, TableColumns
from ketl.load.database.dialects.base import lists
from ketl.load.database.dialects.shared import Shared, scratch_name
from ketl.load.destination import FileLoad
from ketl.rows import Part, Rows

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger("ketl.load")

# Smaller files wait for the commit, which loads them together.
FILE_VALUES = 10_000
# Below this many values, another connection costs more than it saves.
TABLE_VALUES = 200_000
# A column that widens costs the rows written so far, so a table is begun only this often.
_ATTEMPTS = 3
# A statement that gets no rows ends, since it may hold threads for which a hook is waiting.
_IDLE_SECONDS = 2

# A part, with the id of its entry.
_Piece = tuple[int, Part]


@dataclass(frozen=True)
class Prefilled:
    """A committed scratch table with some of a change's rows, and the loads with the others."""

    table: str
    plan: ColumnPlan
    rest: Sequence[FileLoad]

    def suits(self, plan: ColumnPlan, types: Mapping[str, str]) -> bool:
        """Whether it holds what a table of these types would hold under the plan."""
        mine = self.plan
        return (
            [*mine.types.items()] == [*types.items()]
            and mine.layout.names == plan.layout.names
            and all(_serves(c, plan.layout.own[name]) for name, c in mine.layout.own.items())
        )


class Prefills:
    """A destination's tables. Only the thread that owns `database` calls this."""

    def __init__(self, database: Shared, prepare: Callable[[], None]) -> None:
        """`prepare` makes the database ready for writing."""
        self._database, self._prepare = database, prepare
        self._tables: dict[str, _Prefill] = {}
        self._lock: int | None = None

    def add(self, table: str, id: int, rows: Rows) -> None:
        if table not in self._tables:
            # One at a time, so that tables that commit together need no more connections.
            for earlier in self._tables.values():
                earlier.pause()
            self._tables[table] = _Prefill(self._database, partial(self._claim, table))
        self._tables[table].add(id, rows)

    def _claim(self, table: str) -> int | None:
        self._prepare()
        # Copying a scratch table into one that exists costs about as much as loading it.
        if not self._database.shares_work or self._database.fields(table):
            return None
        # The connection may be a new one by now.
        if not (self._lock and self._database.try_lock(self._lock)):
            self._lock = self._database.new_lock()
        return self._lock

    def finish(self, table: str, loads: Sequence[FileLoad]) -> Prefilled | None:
        """What the table's next commit can build on. Call it outside any transaction."""
        if table not in self._tables:
            return None
        prefilled = self._tables[table].finish(loads)
        del self._tables[table]
        return prefilled

    def close(self) -> None:
        """Stop at once, and leave the scratch tables to be swept."""
        while self._tables:
            self._tables.popitem()[1].cancel()


class _Prefill:
    def __init__(self, database: Shared, claim: Callable[[], int | None]) -> None:
        """`claim` gives a lock for the scratch table, or None if the table should have none."""
        self._database, self._claim = database, claim
        self._pieces: dict[_Piece, None] = {}
        self._ids: set[int] = set()
        self._columns: Columns = {}
        self._count = 0
        self._attempts = _ATTEMPTS
        self._writer: _Writer | None = None

    def add(self, id: int, rows: Rows) -> None:
        worthy = id in self._ids or rows.count * len(rows.columns) >= FILE_VALUES
        if not (self._attempts and worthy):
            return
        new = [(id, part) for part in rows.parts if part.length and (id, part) not in self._pieces]
        self._ids.add(id)
        self._pieces |= dict.fromkeys(new)
        self._count += sum(part.length for _, part in new)
        held, self._columns = self._columns, unify([self._columns, rows.columns])
        if self._writer and _forms(held) == _forms(self._columns):
            self._writer.put(new)
        elif self._count * len(self._columns) >= TABLE_VALUES:
            try:
                self._begin()
            except Exception as error:
                self._give_up(error)

    def _begin(self) -> None:
        if self._writer:
            self._discard()
            self._attempts -= 1
        if not self._attempts or (lock := self._claim()) is None:
            self._attempts = 0
            return
        table, columns = scratch_name(lock), self._columns
        planner = ColumnPlanner(
            database=self._database,
            table=table,
            fields={},
            held=TableColumns(),
            renew=False,
            frozen=False,
            indexed=(),
            blank=set,
        )
        plan = planner.plan({name: {column: []} for name, column in columns.items()}, columns)
        file_column = {FILE_COLUMN: self._database.declare(Column("integer"))}
        plan = replace(plan, types=plan.types | file_column)
        self._writer = _Writer(self._database.sibling(), table, plan)
        self._writer.put([*self._pieces])

    def pause(self) -> None:
        """Commit the rows written so far and hang up. The others are left to the table's commit."""
        self._attempts = 0
        try:
            if self._writer:
                self._writer.finish()
        except Exception as error:
            self._give_up(error)

    def finish(self, loads: Sequence[FileLoad]) -> Prefilled | None:
        self.pause()
        if not (writer := self._writer):
            return None
        database, written = self._database, Counter(writer.written)
        whole = (load for load in loads if not load.extends)
        wanted = {(x.entry.id, part) for x in whole for rows in x.rows for part in rows.parts}
        # Their files have failed since, or were read again in other types.
        void = {id for id, _ in written.keys() - wanted}
        if not database.fields(writer.table):
            return None
        for condition in lists(database.file, void):
            database.run(f"DELETE FROM {database.named(writer.table)} WHERE {condition}")

        def rest(id: int, rows: Rows) -> Rows:
            if id in void or id not in self._ids:
                return rows
            parts = []
            for part in rows.parts:
                written[id, part] -= 1
                if written[id, part] < 0:
                    parts.append(part)
            return replace(rows, parts=tuple(parts))

        others = [replace(x, rows=[rest(x.entry.id, rows) for rows in x.rows]) for x in loads]
        return Prefilled(writer.table, writer.plan, others)

    def cancel(self) -> None:
        if self._writer:
            self._writer.cancel()

    def _give_up(self, error: Exception) -> None:
        log.debug("Rows wait for their commit, after %s.", type(error).__name__)
        self._attempts = 0
        with suppress(Exception):
            self._discard()

    def _discard(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.cancel()
            self._database.drop(writer.table)


def _forms(columns: Columns) -> list[tuple[str, str, int]]:
    return [(name, column.kind, column.scale) for name, column in columns.items()]


def _serves(early: Column, final: Column) -> bool:
    return early.kind == "null" or (early.kind, early.scale) == (final.kind, final.scale)


class _Writer:
    """A thread that creates a table and fills it, through a connection of its own."""

    def __init__(self, database: Shared, table: str, plan: ColumnPlan) -> None:
        self.table, self.plan = table, plan
        # In the table once `finish` has returned.
        self.written: list[_Piece] = []
        self._database = database
        self._queue: SimpleQueue[_Piece | None] = SimpleQueue()
        self._ending = False
        database.open()
        self._work: Future[None] = Future()
        # A daemon, since it waits for more rows until it is told otherwise.
        threading.Thread(target=self._run, name="ketl-prefill", daemon=True).start()

    def put(self, pieces: Sequence[_Piece]) -> None:
        for piece in pieces:
            self._queue.put(piece)

    def _run(self) -> None:
        try:
            self._fill()
            self._work.set_result(None)
        except BaseException as error:
            self._work.set_exception(error)

    def _fill(self) -> None:
        from ketl.load.database.batches import Batches
        from ketl.load.database.staging import slots_of

        database = self._database
        database.create(self.table, self.plan.types)
        slots = slots_of(self.plan.layout, database.fields(self.table))

        more = True

        def batches() -> Iterator[pa.Table]:
            nonlocal more
            patience = None
            with suppress(Empty):
                while (piece := self._queue.get(timeout=patience)) and not self._ending:
                    self.written.append(piece)
                    yield from Batches(database.fit, slots, [piece])
                    patience = _IDLE_SECONDS
                more = False

        with database.transaction():
            while more:
                database.insert(database.named(self.table), batches())

    def finish(self) -> None:
        """Pieces that are still waiting may stay unwritten. Raises what the thread has met."""
        self._ending |= not self._database.fills_in_one_go
        self._queue.put(None)
        wait([self._work])
        self._database.close()
        self._work.result()

    def cancel(self) -> None:
        self._ending = True
        if not self._work.done():
            self._database.cancel(InterruptedError())
        with suppress(Exception):
            self.finish()
