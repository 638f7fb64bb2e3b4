"""The SQL that most databases share."""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from ketl.columns import FILE_COLUMN, Column
from ketl.load.database.dialects.client import Client

if TYPE_CHECKING:
    import pyarrow as pa

    from ketl.load.database.batches import Batches


class SQLColumn(NamedTuple):
    """A column as the database describes it."""

    sql: str
    required: bool = False
    # The type for which ketl made it, where the database records that with the column.
    mark: Column | None = None


class Uses(NamedTuple):
    """What a user's views, indexes, constraints, triggers and grants ask of a table."""

    # Columns that cannot be dropped, and columns whose type cannot change.
    needed: Collection[str]
    fixed: Collection[str]
    # Something would be lost if a new table took its place.
    attached: bool


class Reference(NamedTuple):
    """A foreign key that refers to a table."""

    # The table that has it, as SQL, and its columns there.
    source: str
    columns: Sequence[str]
    key: Sequence[str]
    # The table refers to itself.
    recursive: bool
    # The same table by name, with its schema if that is another.
    table: str
    schema: str | None = None


class Move(NamedTuple):
    """A scratch table that takes a table's place."""

    database: Database
    scratch: str
    table: str


def number(*parts: str) -> int:
    """A 48-bit hash, which names and locks use in place of arbitrary text."""
    return int(hashlib.sha256(ascii(parts).encode()).hexdigest()[:12], 16)


def lists(column: str, ids: Iterable[int]) -> list[str]:
    """Conditions that between them hold for these ids, each short enough for any database."""
    texts = [str(id) for id in sorted(ids)]
    return [f"{column} IN ({', '.join(texts[i : i + 1000])})" for i in range(0, len(texts), 1000)]


def among(column: str, ids: Iterable[int]) -> str:
    return f"({' OR '.join(lists(column, ids)) or '1 = 0'})"


def mentioned(names: Iterable[str], sql: str) -> set[str]:
    """The names that occur in some SQL. It may find too many, but misses none."""
    plain = re.sub("[\"`']", "", sql)
    words = {name: re.escape(re.sub("[\"`']", "", name)) for name in names}
    return {n for n, word in words.items() if re.search(rf"(?<!\w){word}(?!\w)", plain, re.I)}


class Database(Client, ABC):
    """Subclasses give `types`, reflection and a bulk path, and override what differs.

    An argument called `table` is a bare name, and one called `target` is SQL, from `named`.
    Statements hold only numbers and quoted names; other values travel apart from them.
    """

    # The SQL type for each kind of column.
    types: ClassVar[Mapping[str, str]]
    # Types that round or cut as a standard one does, which `values.fit` knows.
    synonyms: ClassVar[Mapping[str, str]] = {}
    # Whether a rollback undoes CREATE and ALTER.
    transactional = True
    # Whether setting an indexed column, even to its own value, deletes and inserts the row.
    rewrites_keys = False
    # Whether ketl can give a table a primary key, and whether that is done before it has rows.
    has_primary_keys = True
    keys_first = True
    # Whether an index keeps its table from being renamed or altered, until its drop has committed.
    keys_pin_table = False
    # Whether it has FULL JOIN, and makes one in a single pass.
    full_joins = False
    # Whether GROUP BY tells all values of ketl's own types apart, however long.
    groups_exactly = False
    insert_into = "INSERT INTO"
    # The longest name in UTF-8 bytes, and what no name may hold.
    name_limit = 1000
    unsafe = re.compile("[\0\ud800-\udfff]")
    reserved: ClassVar[Collection[str]] = ()
    placeholder = "%s"
    # Selects each table's and view's name, and a view's query.
    catalog_sql = ""

    def in_schema(self, schema: str | None) -> Self:
        """Another schema through the same connection, for as long as this transaction lasts."""
        if schema == self.address.schema:
            return self
        other = copy(self)
        other.address = replace(self.address, schema=schema)
        other.forget_schema()
        return other

    def forget_schema(self) -> None:
        """Drop what was found out about the schema of an earlier `address`."""

    # Names

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def named(self, table: str) -> str:
        schema = self.address.schema
        return f"{self.quote(schema)}.{self.quote(table)}" if schema else self.quote(table)

    def listed(self, names: Iterable[str], alias: str = "") -> str:
        return ", ".join(alias + self.quote(name) for name in names)

    @property
    def file(self) -> str:
        return self.quote(FILE_COLUMN)

    @property
    def other(self) -> str:
        """An alias that cannot hide one of the user's tables."""
        return self.quote("_ketl_other")

    def fold(self, name: str) -> str:
        """The same for column names that the database cannot tell apart."""
        return name.encode(errors="replace").lower().decode()

    def physical(self, name: str, distinct: bool = False) -> str:
        """The name itself where the database takes it, and else its start and a hash of it."""
        clean = self.unsafe.sub("_", name)
        if name in self.reserved and not distinct:
            return f"{name}_"
        if name and clean == name and len(name.encode()) <= self.name_limit and not distinct:
            return name
        start = clean.encode()[: self.name_limit - 13].decode(errors="ignore")
        return f"{start}_{number(name):012x}"

    def table_name(self, name: str) -> str:
        return name if name in self.reserved else self.physical(name)

    # Reflection

    @abstractmethod
    def fields(self, table: str) -> dict[str, SQLColumn]:
        """A table's columns in order; none if there is no such table."""

    @abstractmethod
    def indexes(self, table: str) -> dict[str, list[str]]:
        """The columns of each index."""

    @abstractmethod
    def unique_keys(self, table: str) -> list[list[str]]:
        """The columns of the primary key, and then of each other unique index over whole rows."""

    def own_key(self, table: str) -> list[str]:
        """The columns of the primary key, if ketl made it. `fields` and `uses` pass over it."""
        return []

    @abstractmethod
    def references(self, table: str) -> list[Reference]: ...

    def unenforced(self) -> list[tuple[str, Reference]]:
        """The foreign keys that nothing checks, each with the table that it refers to."""
        return []

    def default(self, table: str, name: str) -> str:
        """A column's default, for an UPDATE."""
        return "DEFAULT"

    @abstractmethod
    def uses(self, table: str, columns: Collection[str]) -> Uses: ...

    def check_table(self, table: str) -> None:
        """Raise if a table that is already there cannot be written safely."""

    def identify_rows(self, table: str) -> None:
        """Let replicas tell the table's rows apart, where the server refuses writes otherwise."""

    def absent(self, target: str, entry: str) -> str:
        """A condition: the target has no row of this entry id. One index probe."""
        return f"(SELECT 1 FROM {target} t WHERE t.{self.file} = {entry} LIMIT 1) IS NULL"

    def probe(self, sql: str) -> list[Any]:
        """Run a query that should only probe indexes."""
        return self.run(sql)

    # Definitions

    def declare(self, column: Column) -> str:
        return self.types[column.kind].format(scale=column.scale)

    def indexable(self, sql: str, columns: int) -> str:
        """The type in place of this one for a column that rows are matched or sorted by."""
        return sql

    def definitions(self, types: Mapping[str, str]) -> str:
        return ", ".join(f"{self.quote(name)} {sql}" for name, sql in types.items())

    def create_schema(self) -> None:
        if schema := self.address.schema:
            self.run(f"CREATE SCHEMA IF NOT EXISTS {self.quote(schema)}")

    def create(self, table: str, types: Mapping[str, str]) -> None:
        self.run(f"CREATE TABLE {self.named(table)} ({self.definitions(types)})")

    @property
    def builds_aside(self) -> bool:
        """Whether a new table is filled under another name, and renamed when it is complete."""
        return False

    def create_scratch(self, table: str, types: Mapping[str, str], rows: int) -> None:
        """Create a table that nobody reads yet, for this many rows."""
        self.drop(table)
        self.create(table, types)

    def temporary(self, name: str, types: Mapping[str, str], key: Sequence[str]) -> str:
        """Create an indexed table for use within this transaction, and give it as a target."""
        if schema := self.address.schema:
            # All schemas share the place where such tables are.
            name = f"{name}_{number(schema):012x}"
        self.run(f"CREATE TEMPORARY TABLE {name} ({self.definitions(types)})")
        if key:
            self.run(f"CREATE INDEX {name}_key ON {name} ({self.listed(key)})")
        return name

    @contextmanager
    def refilling(self, name: str, types: Mapping[str, str], key: Sequence[str]) -> Iterator[str]:
        """Give an empty temporary table to fill, in place of any of this name. It is then ready to
        be joined by `key`. A transaction may ask for thousands."""
        self.run(f"DROP TABLE IF EXISTS temp.{name}")
        yield self.temporary(name, types, ())

    def release(self, target: str, names: Sequence[str]) -> None:
        """Free the room of a table that is about to be refilled, where that alone does not."""

    def drop_temporary(self, target: str) -> None:
        self.run(f"DROP TABLE {target}")

    def drop(self, table: str) -> None:
        self.run(f"DROP TABLE IF EXISTS {self.named(table)}")

    def swap(self, tables: Mapping[str, str]) -> None:
        """Put each scratch table in the place of the table that it maps to."""
        for scratch, table in tables.items():
            self.drop(table)
            self.run(f"ALTER TABLE {self.named(scratch)} RENAME TO {self.quote(table)}")

    def swap_all(self, moves: Sequence[Move]) -> None:
        """As one step, also where definitions cannot be rolled back."""
        for move in moves:
            move.database.swap({move.scratch: move.table})

    def index(self, table: str, name: str, columns: Sequence[str]) -> None:
        """One for ketl's own queries, which a database may do without."""
        self.add_index(table, name, columns, unique=False)

    def add_index(self, table: str, name: str, columns: Sequence[str], unique: bool) -> None:
        on = f"{self.named(table)} ({self.index_terms(table, columns, unique)})"
        self.run(f"CREATE {'UNIQUE ' * unique}INDEX {self.quote(name)} ON {on}")

    def index_terms(self, table: str, columns: Sequence[str], unique: bool) -> str:
        return self.listed(columns)

    def keyed(self, sql: str, columns: int) -> str:
        """The type in place of this one for a column of a primary key."""
        return self.indexable(sql, columns)

    def check_deferred(self) -> None:
        """Check the rows written so far, where a table cannot be altered until they have been."""

    def add_primary_key(self, table: str, columns: Sequence[str]) -> None:
        """Make it so that `own_key` knows it."""
        raise NotImplementedError

    def drop_primary_key(self, table: str) -> None:
        raise NotImplementedError

    def drop_index(self, table: str, name: str) -> None:
        self.run(f"DROP INDEX {self.named(name)}")

    def add_column(self, table: str, name: str, sql: str) -> None:
        self.run(f"ALTER TABLE {self.named(table)} ADD {self.quote(name)} {sql}")

    def drop_column(self, table: str, name: str) -> None:
        self.run(f"ALTER TABLE {self.named(table)} DROP COLUMN {self.quote(name)}")

    def retype(self, table: str, types: Mapping[str, str], emptied: Collection[str]) -> None:
        """Change these columns' types. The values of the `emptied` ones are not wanted."""
        for name, sql in types.items():
            value = f"CAST({'NULL' if name in emptied else self.quote(name)} AS {sql})"
            change = f"ALTER COLUMN {self.quote(name)} TYPE {sql} USING {value}"
            self.run(f"ALTER TABLE {self.named(table)} {change}")

    def retype_days(self, table: str, names: Sequence[str], column: Column) -> None:
        """Turn dates into their first instants in UTC, or back, whatever the session's zone."""
        value = "CAST({} AS TIMESTAMP) AT TIME ZONE 'UTC'"
        if column.kind == "date":
            value = "CAST({} AT TIME ZONE 'UTC' AS DATE)"
        for name in map(self.quote, names):
            change = f"ALTER COLUMN {name} TYPE {self.declare(column)} USING {value.format(name)}"
            self.run(f"ALTER TABLE {self.named(table)} {change}")

    # Rows

    def fit(self, values: pa.Array, sql: str) -> pa.Array:
        """The values as a column of this SQL type holds them. Raises ValueError if it cannot."""
        from ketl.load.database.nested import fit_arrays
        from ketl.load.database.values import fit

        if sql.endswith("]"):
            return fit_arrays(values, sql.rpartition("[")[0], self.fit)
        return fit(values, self.synonyms.get(sql, sql))

    def insert(self, target: str, batches: Iterable[pa.Table]) -> None:
        """Add rows that have been through `fit`."""
        for batch in batches:
            head = f"{self.insert_into} {target} ({self.listed(batch.column_names)})"
            marks = ", ".join([self.placeholder] * batch.num_columns)
            head = head.replace("%", "%%") if self.placeholder == "%s" else head
            for rows in python_rows(batch):
                self.insert_many(f"{head} VALUES ({marks})", rows)

    def insert_many(self, sql: str, rows: list[Any]) -> None:
        with self.waiting():
            self.raw.cursor().executemany(sql, rows)

    def fill(self, table: str, batches: Batches, scratch: bool) -> None:
        """Add a load of any size. `scratch` says that the table came from `create_scratch`."""
        self.insert(self.named(table), batches)

    def fill_temporary(self, target: str, batches: Batches) -> None:
        """Add a load of any size to a temporary table."""
        self.insert(target, batches)

    def sortable(self, expression: str, column: Column | None, sql: str) -> str:
        """An expression that sorts by value, whatever the locale."""
        return expression

    def comparable(self, name: str, sql: str) -> str:
        """The column, for a SELECT DISTINCT."""
        return self.quote(name)

    def identical(self, left: str, right: str, name: str, sql: str) -> str:
        """A condition, never null: two rows have the same value in this column, or both none."""
        return f"{left}.{self.quote(name)} IS NOT DISTINCT FROM {right}.{self.quote(name)}"

    def looking_up_keys(self) -> AbstractContextManager[None]:
        """Goes round statements that find some keys' rows in large tables."""
        return nullcontext()

    def joining_whole_tables(self) -> AbstractContextManager[None]:
        """Goes round statements that join most of their tables' rows."""
        return nullcontext()

    def joining_by(self, target: str, key: Sequence[str]) -> AbstractContextManager[None]:
        """Goes round a statement that joins all rows of a table from `refilling` by its key."""
        return nullcontext()

    def grouping_rows(self) -> AbstractContextManager[None]:
        """Goes round a statement that groups whole rows."""
        return nullcontext()

    def update(self, target: str, values: Mapping[str, object], where: str) -> None:
        changes = ", ".join(f"{self.quote(name)} = {self.placeholder}" for name in values)
        target = target.replace("%", "%%") if self.placeholder == "%s" else target
        statement = f"UPDATE {target} SET {changes} WHERE {where}"
        with self.waiting():
            self.raw.cursor().execute(statement, [*values.values()])

    def delete_keys(self, table: str, source: str, key: Sequence[str], where: str) -> None:
        """Delete the rows that have one of the source's keys."""
        target, names = self.named(table), self.listed(key)
        self.run(
            f"DELETE FROM {target} WHERE ({names}) IN (SELECT {names} FROM {source}) AND {where}"
        )

    def may_skip_updates(self, table: str) -> bool:
        """Whether a trigger, rule or policy could leave a row as it is, with no error."""
        return False

    def update_sql(self, table: str, source: str, match: str, names: Sequence[str]) -> str:
        """It sets these columns from the rows that match. `match` calls the source `other`."""
        changes = ", ".join(f"{self.quote(n)} = {self.other}.{self.quote(n)}" for n in names)
        return f"UPDATE {self.named(table)} SET {changes} FROM {source} {self.other} WHERE {match}"

    def analyze(self, target: str, names: Sequence[str] = ()) -> None:
        """Tell the planner what a table holds now, in these or all columns, if it needs telling."""

    def sweep(self, spare: int | None = None) -> None:
        """Drop the scratch tables of runs that have ended, but not those under the lock `spare`."""


def python_rows(batch: pa.Table) -> Iterator[list[Any]]:
    """The rows as tuples, few enough at a time to bound memory."""
    step = max(1, 100_000 // batch.num_columns)
    for start in range(0, batch.num_rows, step):
        yield list(zip(*(c.to_pylist() for c in batch.slice(start, step).columns), strict=True))


def all_of(terms: Sequence[str]) -> str:
    """The terms joined by AND, in halves, since databases limit the depth of an expression."""
    if len(terms) <= 100:
        return f"({' AND '.join(terms)})"
    return f"({all_of(terms[: len(terms) // 2])} AND {all_of(terms[len(terms) // 2 :])})"
