"""DuckDB."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakValueDictionary

from ketl.errors import require
from ketl.load.database.dialects.base import Reference, SQLColumn, Uses, mentioned
from ketl.load.database.dialects.shared import Shared
from ketl.load.destination import Refused

if TYPE_CHECKING:
    import pyarrow as pa

# DuckDB compresses a whole row group as it arrives, and gives each to a thread. It gathers smaller
# batches uncompressed, and copies them again.
_ROW_GROUP = 122_880
_ROW_GROUP_BYTES = 48 << 20
# A constraint has no name, so this comment on its columns says that a primary key is ketl's.
_KEY_MARK = "ketl primary key"
# From version 2, any error ends a transaction unless that is told otherwise.
_OUTLIVE_MISSING_TABLES = (
    "SET current_transaction_invalidation_policy = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE'"
)
_MEMBER = re.compile(r'("(?:[^"]|"")*"|\S+) (.*)', re.S)


class DuckDB(Shared):
    """ketl's queries get no indexes: they block ALTER, and zone maps already skip other files."""

    types = {
        "null": "VARCHAR", "boolean": "BOOLEAN", "integer": "BIGINT", "float": "DOUBLE",
        "decimal": "DECIMAL(38,{scale})", "text": "VARCHAR", "date": "DATE", "time": "TIME",
        "timestamp": "TIMESTAMP", "instant": "TIMESTAMPTZ", "binary": "BLOB",
    }  # fmt: skip
    full_joins = groups_exactly = True
    catalog_sql = (
        "SELECT table_name, NULL FROM duckdb_tables() "
        "UNION ALL SELECT view_name, sql FROM duckdb_views() WHERE NOT internal"
    )
    rewrites_keys = True
    keys_pin_table = True
    # A commit cuts a row group short, and the next checkpoint would write it again.
    fills_in_one_go = True
    synonyms = {"FLOAT": "real", "TIMESTAMP_S": "timestamp(0)", "TIMESTAMP_MS": "timestamp(3)"}
    # Only one process can have a file open, so the locks of all runs are here.
    _locks: ClassVar[MutableMapping[int, DuckDB]] = WeakValueDictionary()

    def connect(self) -> None:
        for _ in self.patiently():
            try:
                return self._connect()
            except Exception as error:
                if "Could not set lock" not in str(error):
                    raise

    def _connect(self) -> None:
        # One process cannot open a file in two ways, and SQLAlchemy's way is not DuckDB's own.
        if self.address.is_plain_file:
            try:
                self.handle = require("duckdb", "duckdb").connect(str(self.address.file))
                # By default five row groups wait in memory, uncompressed.
                self.run("SET write_buffer_row_group_count = 1")
                return
            except Exception as error:
                if "different configuration" not in str(error):
                    raise
        super().connect()

    @property
    def shares_work(self) -> bool:
        # An engine's connections may have settings, such as a schema, that a new one lacks.
        return bool(self.address.file) and not self.address.engine

    def try_lock(self, lock: int) -> bool:
        return self._locks.setdefault(lock, self) is self

    @contextmanager
    def locking(self, lock: int, wait: bool) -> Iterator[bool]:
        with self.transaction():
            yield self._locks.get(lock, self) is self

    def run(self, sql: str) -> list[Any]:
        try:
            self.raw.execute(sql)
            return list(self.raw.fetchall())
        except RuntimeError as error:
            # DuckDB wraps what a signal handler raises, and lets its threads go on.
            if "interrupted" in str(error) and error.__context__:
                self.raw.interrupt()
                raise error.__context__ from None
            raise

    def update(self, target: str, values: Mapping[str, object], where: str) -> None:
        # To bind a parameter, DuckDB imports pandas.
        changes = ", ".join(f"{self.quote(n)} = {self.literal(str(v))}" for n, v in values.items())
        self.run(f"UPDATE {target} SET {changes} WHERE {where}")

    def verdict(self, error: BaseException) -> str:
        clash = type(error).__name__ == "TransactionException" and "onflict" in str(error)
        # A key that is added in a transaction is checked only when that commits.
        late = "constraint violation" in str(error)
        return "refused" if late else "stale" if clash else super().verdict(error)

    def advice(self, refusal: BaseException) -> str:
        if "still referenced by a foreign key" not in str(refusal):
            return super().advice(refusal)
        return (
            "DuckDB cannot delete a row in the same transaction as the rows that refer to it. "
            "Delete those first: if they are ketl's, empty their table, and it is loaded again."
        )

    def _about(self, function: str, table: str, column: str = "table_name") -> str:
        schema = self.literal(self.address.schema) if self.address.schema else "current_schema()"
        # Only ASCII letters are the same in both cases.
        same = "translate({}, 'ABCDEFGHIJKLMNOPQRSTUVWXYZ', 'abcdefghijklmnopqrstuvwxyz')".format
        return (
            f"FROM {function}() WHERE database_name = current_database() "
            f"AND {same('schema_name')} = {same(schema)} "
            f"AND {same(column)} = {self.literal(self.fold(table))}"
        )

    def own_tables(self) -> list[str]:
        about = self._about("duckdb_tables", "_ketl_", "left(table_name, 6)")
        return [name for (name,) in self.run(f"SELECT table_name {about}")]

    @cached_property
    def _path(self) -> list[str]:
        ((database, schema),) = self.run("SELECT current_database(), current_schema()")
        return [database, self.address.schema or schema]

    def fields(self, table: str) -> dict[str, SQLColumn]:
        # The pragma looks at one table only, where `duckdb_columns` lists them all. But it drops
        # quotes, fails where there is no such table, and cannot tell whose NOT NULL a column has.
        if '"' not in "".join(path := [*self._path, table]):
            duckdb = require("duckdb", "duckdb")
            if self.in_transaction and not duckdb.__version__.startswith("1."):
                self.run(_OUTLIVE_MISSING_TABLES)
            name = self.literal(".".join(map(self.quote, path)))
            try:
                found = self.run(f"PRAGMA table_info({name})")
            except duckdb.CatalogException:
                return {}
            if not any(required for _, _, _, required, *_ in found):
                return {name: SQLColumn(sql) for _, name, sql, *_ in found}
        about = self._about("duckdb_columns", table)
        found = self.run(
            f"SELECT column_name, data_type, is_nullable OR comment = '{_KEY_MARK}' {about} "
            "ORDER BY column_index"
        )
        return {name: SQLColumn(sql, not nullable) for name, sql, nullable in found}

    def indexes(self, table: str) -> dict[str, list[str]]:
        found = self.run(f"SELECT index_name {self._about('duckdb_indexes', table)}")
        return {name: [] for (name,) in found}

    def index(self, table: str, name: str, columns: Sequence[str]) -> None:
        pass

    def own_key(self, table: str) -> list[str]:
        marked = f"SELECT 1 {self._about('duckdb_columns', table)} AND comment = '{_KEY_MARK}'"
        keys = self.unique_keys(table)
        return keys[0] if keys and self.first(marked) else []

    def add_primary_key(self, table: str, columns: Sequence[str]) -> None:
        target = self.named(table)
        self.run(f"ALTER TABLE {target} ADD PRIMARY KEY ({self.listed(columns)})")
        for name in columns:
            self.run(f"COMMENT ON COLUMN {target}.{self.quote(name)} IS '{_KEY_MARK}'")

    def drop_primary_key(self, table: str) -> None:
        raise Refused(
            "DuckDB changes a primary key only by making the table anew, which would lose the "
            "columns, indexes or foreign keys that you have added. Remove them or drop the table."
        )

    def unique_keys(self, table: str) -> list[list[str]]:
        found = self.run(
            f"SELECT constraint_column_names {self._about('duckdb_constraints', table)} "
            "AND constraint_type IN ('PRIMARY KEY', 'UNIQUE') ORDER BY constraint_type"
        )
        return [names for (names,) in found]

    def references(self, table: str) -> list[Reference]:
        found = self.run(
            "SELECT table_name, constraint_column_names, referenced_column_names "
            f"{self._about('duckdb_constraints', table, 'referenced_table')}"
        )
        return [
            Reference(self.named(child), columns, key, self.fold(child) == self.fold(table), child)
            for child, columns, key in found
        ]

    def uses(self, table: str, columns: Collection[str]) -> Uses:
        key = self.own_key(table)
        # Those of ketl's key are itself, and NOT NULL for each column.
        constraints = self.run(f"SELECT 1 {self._about('duckdb_constraints', table)}")
        theirs = [name for name in self.indexes(table) if not name.startswith("_ketl_")]
        if theirs or len(constraints) > len(key) + bool(key) or self.references(table):
            return Uses(columns, columns, True)
        views = self.run("SELECT sql FROM duckdb_views() WHERE NOT internal")
        needed = mentioned(columns, " ".join(sql for (sql,) in views if mentioned([table], sql)))
        dressed = self.first(
            f"SELECT 1 {self._about('duckdb_columns', table)} "
            f"AND (column_default IS NOT NULL OR comment <> '{_KEY_MARK}') "
            f"UNION ALL SELECT 1 {self._about('duckdb_tables', table)} AND comment IS NOT NULL"
        )
        return Uses(needed, (), bool(dressed))

    def absent(self, target: str, entry: str) -> str:
        ids = f"(SELECT DISTINCT {self.file} FROM {target})"
        return f"NOT EXISTS (SELECT 1 FROM {ids} t WHERE t.{self.file} = {entry})"

    def temporary(self, name: str, types: Mapping[str, str], key: Sequence[str]) -> str:
        return super().temporary(name, types, ())

    def release(self, target: str, names: Sequence[str]) -> None:
        # A dropped table keeps its memory until the commit, and a dropped column does not.
        # Each drop takes time for every column, which is not worth it for a few rows.
        if self.run(f"SELECT COUNT(*) FROM {target}")[0][0] > len(names):
            self.run(f"ALTER TABLE {target} ADD _ketl_last BOOLEAN")
            for name in names:
                self.run(f"ALTER TABLE {target} DROP {self.quote(name)}")

    def fit(self, values: pa.Array, sql: str) -> pa.Array:
        from ketl.load.database.nested import fit_maps, fit_records, members, unquoted

        name, _, rest = sql.partition("(")
        if name == "MAP" and sql.endswith(")"):
            key, value = members(f"({rest}")
            return fit_maps(values, key, value, self.fit)
        if name == "STRUCT" and sql.endswith(")"):
            pairs = (_MEMBER.findall(member)[0] for member in members(f"({rest}"))
            return fit_records(values, {unquoted(n): kind for n, kind in pairs}, self.fit)
        return super().fit(values, sql)

    def insert(self, target: str, batches: Iterable[pa.Table]) -> None:
        # One statement for a run of row groups keeps all threads at work. An idle one would spin.
        for schema, alike in groupby(batches, lambda batch: batch.schema):
            for whole, run in groupby(_row_groups(alike), lambda rows: len(rows) == _ROW_GROUP):
                for tables in [run] if whole else ([rows] for rows in run):
                    self._insert(target, schema, tables)

    def _insert(self, target: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        import pyarrow as pa

        faults: list[BaseException] = []

        def batches() -> Iterator[pa.RecordBatch]:
            # DuckDB's threads run this, and would keep only the text of an error.
            try:
                for table in tables:
                    yield from table.to_batches()
            except GeneratorExit:
                raise
            except BaseException as error:
                faults.append(error)
                raise

        # A bare stream, since for a reader DuckDB would import pyarrow.dataset and pandas.
        stream = pa.RecordBatchReader.from_batches(schema, batches()).__arrow_c_stream__()
        self.raw.register("_ketl_batch", stream)
        try:
            self.run(f"INSERT INTO {target} ({self.listed(schema.names)}) FROM _ketl_batch")
        finally:
            if faults:
                raise faults[0] from None
        self.raw.unregister("_ketl_batch")


def _row_groups(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Whole row groups, each in one piece, unless rows are so long that one would be too large."""
    import pyarrow as pa

    held: list[pa.Table] = []
    for batch in batches:
        held.append(batch)
        while sum(map(len, held)) >= _ROW_GROUP:
            rows = pa.concat_tables(held)
            held = [rows[_ROW_GROUP:]] if len(rows) > _ROW_GROUP else []
            yield rows[:_ROW_GROUP].combine_chunks()
        if sum(each.nbytes for each in held) > _ROW_GROUP_BYTES:
            yield pa.concat_tables(held)
            held = []
    if held:
        yield pa.concat_tables(held)
