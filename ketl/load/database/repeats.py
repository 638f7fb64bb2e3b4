"""Finding the files at fault, for a primary key that is null or repeated."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ketl.columns import FILE_COLUMN, Column
from ketl.errors import KetlError
from ketl.load.database.column_plan import ColumnPlan
from ketl.load.database.dialects.base import Database, among
from ketl.load.database.dialects.shared import scratch_name
from ketl.load.database.faults import brief
from ketl.load.database.row_change import batches_of
from ketl.load.database.staging import has_staged_null
from ketl.load.database.table import SQLTable, copy_rows
from ketl.load.destination import FileLoad, Refused, RepeatedKey, TableChange
from ketl.rows import Rows, read_parts

# The other files' repeats are found in the next round.
_MOST = 100


def _null(name: str) -> str:
    return (
        f"a row has null in its primary key {name!r}. Drop or fill such rows in `transform`, or "
        "choose another `primary_key`."
    )


def check_loads(database: Database, loads: Sequence[FileLoad], key: Collection[str]) -> None:
    """Refuse null in these columns, which SQLite would take, or replace with a number."""

    def has_null(rows: Rows, name: str) -> bool:
        if rows.staged:
            return has_staged_null(database, rows, name)
        tables = read_parts(part for part in rows.parts if part.length)
        return any(name not in each.column_names or each[name].null_count for each in tables)

    culprits = {
        load.entry.id: _null(name)
        for name in key
        for load in loads
        if any(has_null(rows, name) for rows in load.rows)
    }
    if culprits:
        raise Refused.of(culprits)


def check_stored(table: SQLTable, key: Sequence[str], staying: Collection[int]) -> None:
    """The same for the rows that are there when the table gains its key."""
    database = table.database
    fields = database.fields(table.visible)
    for name in key:
        null = f"{database.quote(name)} IS NULL" if name in fields else "1 = 1"
        where = f"{null} AND ({database.file} IS NULL OR {among(database.file, staying)})"
        rows = f"{database.named(table.visible)} WHERE {where}"
        if found := database.first(f"SELECT {database.file} FROM {rows}"):
            raise Refused(_null(name), {found[0]: _null(name)} if found[0] else {})


def find_repeats(
    table: SQLTable, change: TableChange, plan: ColumnPlan, key: Sequence[str]
) -> dict[int, KetlError]:
    """A database names no file when it refuses a key, so the rows are loaded again without one."""
    database, names = table.database, plan.layout.names
    trial, columns = scratch_name(table.id, "repeats"), [names[name] for name in key]
    present = database.fields(table.visible)
    types = {name: plan.types.get(name) or present[name].sql for name in names.values()}
    database.create_scratch(trial, types | {FILE_COLUMN: database.declare(Column("integer"))}, 0)
    target, fields = database.named(trial), database.fields(trial)
    stored = [entry for entry in change.ledger.entries if entry.id not in change.cleared]
    if stored:
        staying = among(database.file, (entry.id for entry in stored))
        copy_rows(database, table.visible, target, columns, staying)
    for batches in batches_of(database, target, change.loads, plan.layout, fields):
        database.insert(target, batches)
    listed, file = database.listed(columns), database.file
    found = database.top(
        f"SELECT {listed}, MIN({file}), MAX({file}) FROM {target} "
        f"GROUP BY {listed} HAVING COUNT(*) > 1 ORDER BY {listed}",
        _MOST,
    )
    database.drop(trial)

    # Of two files, the one that comes later is refused.
    files = {e.id: e.file for e in stored} | {load.entry.id: load.file for load in change.loads}
    places = {id: place for place, id in enumerate(files)}
    culprits: dict[int, KetlError] = {}
    for *values, one, other in found:
        first, second = sorted((one, other), key=places.__getitem__)
        shown = ", ".join(f"{name}={brief(v)}" for name, v in zip(key, values, strict=True))
        repeated = dict(zip(key, values, strict=True))
        error = RepeatedKey(table.name, shown, repeated, (files[first], files[second]))
        culprits.setdefault(second, error)
    return culprits
