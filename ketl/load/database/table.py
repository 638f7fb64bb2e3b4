"""One of the user's tables, and the tables that ketl keeps beside it."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from ketl.columns import FILE_COLUMN, PARENT_COLUMN, ROW_COLUMN
from ketl.errors import LoadError
from ketl.files import digest
from ketl.load.database.dialects.base import Database, all_of, lists
from ketl.load.database.prefill import Prefilled

# How the names start of the indexes that ketl's own queries use.
_OWN_INDEX = "_ketl_index_"


@dataclass
class SQLTable:
    database: Database
    # As the pipeline spells it.
    name: str
    # Names it in the ledger and in locks.
    id: int
    # The rows of the coming commit that were written while its files were being read.
    prefilled: Prefilled | None = None

    @cached_property
    def visible(self) -> str:
        return self.database.table_name(self.name)

    @property
    def shadow(self) -> str:
        """In "merge" mode, the table with every row of every file."""
        return f"_ketl_rows_{self.id:012x}"


def alter(
    database: Database,
    table: str,
    *,
    added: Mapping[str, str] = {},
    retyped: Mapping[str, str] = {},
    emptied: Collection[str] = (),
    dropped: Collection[str] = (),
) -> None:
    if changed := {*retyped, *dropped}:
        for index, columns in database.indexes(table).items():
            if index.startswith(_OWN_INDEX) and changed & {*columns}:
                database.drop_index(table, index)
    for name in dropped:
        database.drop_column(table, name)
    if retyped:
        database.retype(table, retyped, emptied)
    for name, sql in added.items():
        database.add_column(table, name, sql)


def ensure_indexes(database: Database, table: str, key: Sequence[str]) -> None:
    """Index ketl's ids and the key, unless the user has. Drop an index of an earlier key."""
    ids = [[name] for name in database.fields(table) if name in (PARENT_COLUMN, ROW_COLUMN)]
    keys = [[FILE_COLUMN], *ids, *([key] if key and [*key] not in ids else [])]
    wanted = [set(names) for names in keys]
    present = database.indexes(table)
    for index, columns in present.items():
        if index.startswith(_OWN_INDEX) and set(columns) not in wanted:
            database.drop_index(table, index)
    for names in keys:
        if all(set(columns[: len(names)]) != set(names) for columns in present.values()):
            # Random, because a table that the user renames takes its indexes' names along.
            database.index(table, f"{_OWN_INDEX}{uuid.uuid4().hex[:16]}", names)


def count_rows(database: Database, table: str) -> int:
    return int(database.run(f"SELECT COUNT(*) FROM {database.named(table)}")[0][0])


def digest_rows(database: Database, table: str) -> str | None:
    """The same for the same rows in any order, whichever files they came from."""
    if not (names := [name for name in database.fields(table) if name != FILE_COLUMN]):
        return None
    # As text, since DuckDB needs more packages to give Python some of its types.
    texts = ", ".join(f"CAST({database.quote(name)} AS TEXT)" for name in names)
    texts = database.listed(names) if database.address.family == "sqlite" else texts
    rows, total = database.raw.execute(f"SELECT {texts} FROM {database.named(table)}"), 0
    while some := rows.fetchmany(10_000):
        total += sum(int.from_bytes(sha256(repr(row).encode()).digest()) for row in some)
    return digest(names, total)


def delete_rows(database: Database, table: str, ids: Iterable[int]) -> None:
    for condition in lists(database.file, ids):
        delete_where(database, table, condition)


def delete_where(database: Database, table: str, where: str) -> None:
    rows = f"{database.named(table)} WHERE {where}"
    database.run(f"DELETE FROM {rows}")
    require_gone(database, table, rows)


def require_gone(database: Database, table: str, rows: str) -> None:
    """Look for rows that were just deleted. A driver's count would not tell."""
    if left := database.run(f"SELECT COUNT(*) FROM {rows}")[0][0]:
        raise LoadError(
            f"Table {table} was not written: {left:,} of its old rows were still there after a "
            "DELETE, and would have stayed beside the new ones. Remove the trigger, rule or policy "
            'that keeps them, or use mode="append" to keep every version.'
        )


def update_rows(
    database: Database, table: str, source: str, match: str, names: Sequence[str]
) -> None:
    """Set these columns from the rows that match, and fail if one that differs is passed over.

    A trigger may rewrite values, or skip an update that changes nothing. So the rows that differ
    are updated apart, and counted.
    """
    target, other = database.named(table), database.other
    if not database.may_skip_updates(table):
        database.run(database.update_sql(table, source, match, names))
        return
    # As text, since some types have no equality.
    pairs = [[f"CAST({t}.{database.quote(n)} AS TEXT)" for t in (target, other)] for n in names]
    same = all_of([f"COALESCE({a} = {b}, {a} IS NULL AND {b} IS NULL)" for a, b in pairs])
    database.run(database.update_sql(table, source, f"{match} AND {same}", names))
    differs = f"{match} AND NOT {same}"
    stale = f"EXISTS (SELECT 1 FROM {source} {other} WHERE {differs})"

    def update() -> int:
        """Gives the number of rows that were passed over."""
        due = int(database.run(f"SELECT COUNT(*) FROM {target} WHERE {stale}")[0][0])
        sql = database.update_sql(table, source, differs, names)
        return due - len(database.run(f"{sql} RETURNING 1"))

    if not update():
        return
    # One trigger may have made an update idle for another. In this trial, none is idle.
    database.run("SAVEPOINT _ketl_trial")
    database.run(f"UPDATE {target} SET {database.file} = -{database.file} WHERE {stale}")
    passed_over = update()
    database.run("ROLLBACK TO _ketl_trial")
    if passed_over:
        raise LoadError(
            f"Table {table} was not written: an UPDATE passed over {passed_over:,} of its "
            "rows, which would have kept their old values. Remove the trigger, rule or policy "
            "that keeps them."
        )


def copy_rows(
    database: Database, source: str, target: str, names: Iterable[str], where: str
) -> None:
    present = database.fields(source)
    listed = database.listed([*(name for name in names if name in present), FILE_COLUMN])
    rows = f"SELECT {listed} FROM {database.named(source)} WHERE {where}"
    database.run(f"{database.insert_into} {target} ({listed}) {rows}")
