"""Rows that workers on other machines put in the database themselves."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa

from ketl.columns import FILE_COLUMN, Column, widen
from ketl.errors import LoadError
from ketl.load.database.address import Address
from ketl.load.database.batches import Batches, Slot
from ketl.load.database.column_plan import TableColumns
from ketl.load.database.dialects import open_database
from ketl.load.database.dialects.base import Database, SQLColumn
from ketl.load.database.dialects.shared import scratch_name
from ketl.load.destination import Refused
from ketl.rows import Part, Rows, write_part

# A stage numbers its pages in `_ketl_file`, so that it can be read back one at a time.
_PAGE_ROWS = 20_000


@dataclass(frozen=True)
class Stager:
    address: Address
    # The client holds it, which keeps other runs from sweeping these tables away.
    lock: int

    def stage(self, table: str, entry_id: int, rows: Rows) -> Rows:
        if not rows.count:
            return replace(rows, parts=())
        staged = scratch_name(self.lock)
        pages = [
            Part(part.block, part.offset + start, min(_PAGE_ROWS, part.length - start))
            for part in rows.parts
            for start in range(0, part.length, _PAGE_ROWS)
        ]
        with (
            tempfile.TemporaryDirectory(prefix="ketl-") as scratch,
            closing(open_database(self.address, Path(scratch))) as database,
        ):
            try:
                with database.translating("Rows were not staged. "), database.transaction():
                    _fill(database, staged, rows, pages)
            except Refused as refusal:
                raise LoadError(f"Rows were not staged: {refusal.reason}") from None
        return replace(rows, parts=(), staged=staged)


def _fill(database: Database, table: str, rows: Rows, pages: Sequence[Part]) -> None:
    columns = {f"c{i}": column for i, column in enumerate(rows.columns.values())}
    types = {
        n: database.declare(c) for n, c in (columns | {FILE_COLUMN: Column("integer")}).items()
    }
    database.create(table, types)
    fields = database.fields(table)
    slots = {
        k: Slot(n, fields[n].sql, columns[n]) for k, n in zip(rows.columns, columns, strict=True)
    }
    database.insert(database.named(table), Batches(database.fit, slots, list(enumerate(pages))))
    if rows.count > _PAGE_ROWS:
        database.index(table, f"{table}_page", [FILE_COLUMN])


def slots_of(layout: TableColumns, fields: Mapping[str, SQLColumn]) -> dict[str, Slot]:
    return {n: Slot(c, fields[c].sql, layout.own.get(c)) for n, c in layout.names.items()}


def has_staged_null(database: Database, rows: Rows, name: str) -> bool:
    """Rows that have gone have none, and are left for `unstage` to report."""
    if not (rows.staged and database.fields(rows.staged)):
        return False
    null = f"c{[*rows.columns].index(name)} IS NULL" if name in rows.columns else "1 = 1"
    return bool(database.first(f"SELECT 1 FROM {database.named(rows.staged)} WHERE {null}"))


def unstage(
    database: Database, target: str, slots: Mapping[str, Slot], id: int, rows: Rows
) -> Sequence[Part]:
    """Copy staged rows into the table within the database, where no value can change that way.

    Otherwise fetch them, and give the parts for the caller to check and load as usual.
    """
    assert rows.staged
    stage = database.named(rows.staged)
    counts = f"SELECT {database.file}, COUNT(*) FROM {stage} GROUP BY {database.file} ORDER BY 1"
    pages = database.run(counts) if database.fields(rows.staged) else []
    if sum(count for _, count in pages) != rows.count:
        raise Refused.of({id: "its staged rows have gone from the database. Run again."})
    given = {name: (f"c{i}", c) for i, (name, c) in enumerate(rows.columns.items())}
    if all(_holds(slots[name].column, column) for name, (_, column) in given.items()):
        used = {slots[name].name: staged for name, (staged, c) in given.items() if c.kind != "null"}
        names, values = database.listed([*used, FILE_COLUMN]), ", ".join([*used.values(), str(id)])
        database.run(f"INSERT INTO {target} ({names}) SELECT {values} FROM {stage}")
        return ()
    parts, listed = [], ", ".join(staged for staged, _ in given.values())
    for page, _ in pages:
        found = database.run(f"SELECT {listed} FROM {stage} WHERE {database.file} = {page}")
        arrays = map(_array, zip(*found, strict=True), rows.columns.values())
        parts.append(write_part(pa.table(list(arrays), names=list(given)), database.scratch))
    return parts


def _holds(held: Column | None, new: Column) -> bool:
    if held is None:
        return False
    kinds = (held.kind, new.kind)
    plain = new.kind in ("null", held.kind) or kinds in (
        ("float", "integer"),
        ("decimal", "integer"),
    )
    wider = widen(held, new)
    return plain and wider is not None and (wider.kind, wider.scale) == (held.kind, held.scale)


def _array(values: Sequence[Any], column: Column) -> pa.Array:
    # MySQL gives numbers for booleans, and durations for times.
    if column.kind == "boolean":
        values = [None if value is None else bool(value) for value in values]
    if column.kind == "time":
        tick = timedelta(microseconds=1)
        values = [value // tick if isinstance(value, timedelta) else value for value in values]
    return pa.array(values, column.arrow)
