"""Any other database that SQLAlchemy knows, through portable SQL and its reflection."""

from __future__ import annotations

import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.exc import CompileError, NoSuchTableError, SQLAlchemyError

from ketl.columns import DECIMAL_DIGITS, Column
from ketl.connections import time_limit, within
from ketl.load.database.dialects.base import (
    Database,
    Reference,
    SQLColumn,
    Uses,
    mentioned,
    python_rows,
)
from ketl.load.database.dialects.postgres import Postgres

if TYPE_CHECKING:
    import pyarrow as pa

_TYPES: Mapping[str, sa.types.TypeEngine[Any]] = {
    "null": sa.UnicodeText(), "boolean": sa.Boolean(), "integer": sa.BigInteger(),
    "float": sa.Double(), "decimal": sa.UnicodeText(), "text": sa.UnicodeText(), "date": sa.Date(),
    "time": sa.Time(), "timestamp": sa.DateTime(), "instant": sa.DateTime(),
    "binary": sa.LargeBinary(),
}  # fmt: skip


class Generic(Database):
    """The lock is the table's row in `_ketl_tables`, which each transaction updates first.

    A subclass may give `types`, which are otherwise the ones that SQLAlchemy picks.
    """

    types: ClassVar[Mapping[str, str]] = {}
    synonyms = {"BIT": "boolean"}
    # Holds a column's values while it changes type.
    spare = "_ketl_spare"
    # Several databases descend from PostgreSQL.
    reserved = Postgres.reserved
    has_primary_keys = False

    @property
    def connection(self) -> sa.Connection:
        self.open()
        assert self.wrapper
        return self.wrapper

    def connect(self) -> None:
        url = self.address.url
        # An embedded database may tie a connection to the thread that opened it.
        if url.host or (not url.database and url.query):
            within(time_limit(url), super().connect)
        else:
            super().connect()
        self.name_limit = min(self.connection.dialect.max_identifier_length, self.name_limit)

    def physical(self, name: str, distinct: bool = False) -> str:
        self.open()
        return self._stored(super().physical(name, distinct))

    def _stored(self, name: str) -> str:
        """The database's spelling of one of SQLAlchemy's names: SALES for sales in Oracle."""
        dialect = self.connection.dialect
        return str(dialect.denormalize_name(name)) if dialect.requires_name_normalize else name

    def _reflected(self, name: str) -> str:
        """The reverse, with which SQLAlchemy finds exactly this name."""
        dialect = self.connection.dialect
        return dialect.normalize_name(name) if dialect.requires_name_normalize else name

    def named(self, table: str) -> str:
        schema = self.address.schema
        return (f"{self.quote(self._stored(schema))}." if schema else "") + self.quote(table)

    @contextmanager
    def _statement(self) -> Iterator[sa.Connection]:
        """Outside a transaction, each statement is its own."""
        if self.in_transaction:
            yield self.connection
        else:
            with self.transaction():
                yield self.connection

    def run(self, sql: str) -> list[Any]:
        with self._statement() as connection:
            result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
            return [tuple(row) for row in result] if result.returns_rows else []

    def top(self, sql: str, limit: int) -> list[Any]:
        # Databases do not agree on how to spell LIMIT.
        with self._statement() as connection:
            options = {"no_parameters": True}
            with connection.exec_driver_sql(sql, execution_options=options) as result:
                return [tuple(row) for row in islice(result, limit)]

    def first(self, sql: str) -> Any:
        # SQLAlchemy knows how to spell LIMIT, but only round a query whose parts it knows.
        model = sa.select(sa.text("marker")).select_from(sa.text("marker")).limit(1)
        text = model.compile(self.connection, compile_kwargs={"literal_binds": True}).string
        before, after = re.split(r"marker\s+FROM marker", text)
        return next(iter(self.run(before + sql.removeprefix("SELECT ") + after)), None)

    def update(self, target: str, values: Mapping[str, object], where: str) -> None:
        changes = ", ".join(f"{self.quote(name)} = :p{i}" for i, name in enumerate(values))
        statement = sa.text(f"UPDATE {_escaped(target)} SET {changes} WHERE {where}")
        self.connection.execute(statement, {f"p{i}": v for i, v in enumerate(values.values())})

    def delete_keys(self, table: str, source: str, key: Sequence[str], where: str) -> None:
        target = self.named(table)
        match = " AND ".join(
            f"{target}.{name} = {self.other}.{name}" for name in map(self.quote, key)
        )
        listed = f"EXISTS (SELECT 1 FROM {source} {self.other} WHERE {match})"
        self.run(f"DELETE FROM {target} WHERE {where} AND {listed}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.in_transaction = True
        try:
            yield
            self.connection.commit()
        except BaseException:
            with suppress(SQLAlchemyError):
                self.connection.rollback()
            raise
        finally:
            self.in_transaction = False

    def restart(self, commit: bool) -> None:
        (self.connection.commit if commit else self.connection.rollback)()

    def quote(self, name: str) -> str:
        preparer = self.connection.dialect.identifier_preparer
        # Percent signs are hidden from SQLAlchemy, which would double them.
        return preparer.quote_identifier(name.replace("%", "\0")).replace("\0", "%")

    def fold(self, name: str) -> str:
        return name.lower()

    @cached_property
    def transactional(self) -> bool:  # type: ignore[override]
        """Found by trying, so ask before a transaction begins."""
        probe = self.named(f"_ketl_probe_{uuid.uuid4().hex[:12]}")
        with self.transaction():
            self.run(f"DELETE FROM {self.named('_ketl_tables')} WHERE 1 = 0")
            self.run(f"CREATE TABLE {probe} (n INTEGER)")
            self.connection.rollback()
        try:
            self.run(f"DROP TABLE {probe}")
        except SQLAlchemyError:
            return True
        return False

    def fields(self, table: str) -> dict[str, SQLColumn]:
        with self._statement() as connection:
            inspector = sa.inspect(connection)
            where = (self._reflected(table), self.address.schema)
            columns = inspector.get_columns(*where) if inspector.has_table(*where) else []
        return {
            self._stored(c["name"]): SQLColumn(self._sql(c["type"]), not c["nullable"])
            for c in columns
        }

    def _sql(self, kind: sa.types.TypeEngine[Any]) -> str:
        try:
            return kind.compile(self.connection.dialect)
        except CompileError:
            return ""

    def indexes(self, table: str) -> dict[str, list[str]]:
        with self._statement() as connection, suppress(NotImplementedError, NoSuchTableError):
            found = sa.inspect(connection).get_indexes(self._reflected(table), self.address.schema)
            return {
                self._stored(i["name"] or ""): [self._stored(c or "") for c in i["column_names"]]
                for i in found
            }
        return {}

    def unique_keys(self, table: str) -> list[list[str]]:
        keys: list[Sequence[str | None]] = []
        with self._statement() as connection, suppress(NotImplementedError):
            inspector, where = sa.inspect(connection), (self._reflected(table), self.address.schema)
            keys.append(inspector.get_pk_constraint(*where)["constrained_columns"])
            keys += [i["column_names"] for i in inspector.get_indexes(*where) if i["unique"]]
            keys += [each["column_names"] for each in inspector.get_unique_constraints(*where)]
        return [[self._stored(name or "") for name in key] for key in keys if key]

    def references(self, table: str) -> list[Reference]:
        with self._statement() as connection, suppress(NotImplementedError):
            found = sa.inspect(connection).get_multi_foreign_keys(self.address.schema)
            return [
                Reference(
                    self.named(self._stored(child)),
                    [*map(self._stored, key["constrained_columns"])],
                    [*map(self._stored, key["referred_columns"])],
                    recursive=self._stored(child) == table,
                    table=child,
                )
                for (_, child), keys in found.items()
                for key in keys
                if self._stored(key["referred_table"]) == table
            ]
        return []

    def uses(self, table: str, columns: Collection[str]) -> Uses:
        texts = [str(v) for k, v in self.indexes(table).items() if not k.startswith("_ketl_")]
        with self._statement() as connection:
            inspector, schema = sa.inspect(connection), self.address.schema
            for kind in (
                "pk_constraint",
                "foreign_keys",
                "unique_constraints",
                "check_constraints",
            ):
                with suppress(NotImplementedError):
                    found = getattr(inspector, f"get_{kind}")(self._reflected(table), schema)
                    for each in found if isinstance(found, list) else [found]:
                        keys = ("constrained_columns", "column_names", "sqltext")
                        texts += [str(each.get(key, "")) for key in keys]
            with suppress(NotImplementedError):
                views = [
                    inspector.get_view_definition(v, schema)
                    for v in inspector.get_view_names(schema)
                ]
                texts += [sql for sql in views if mentioned([table], sql)]
        used = mentioned(columns, " ".join(texts))
        # Grants and the like cannot be seen, so the table is never replaced.
        return Uses(used, used, True)

    def absent(self, target: str, entry: str) -> str:
        return f"NOT EXISTS (SELECT 1 FROM {target} t WHERE t.{self.file} = {entry})"

    def declare(self, column: Column) -> str:
        if self.types:
            return super().declare(column)
        if column.kind == "decimal" and self.connection.dialect.supports_native_decimal:
            return self._sql(sa.Numeric(DECIMAL_DIGITS, column.scale))
        return self._sql(_TYPES[column.kind])

    def create_schema(self) -> None:
        with self._statement() as connection:
            if (schema := self.address.schema) and not sa.inspect(connection).has_schema(schema):
                connection.execute(sa.schema.CreateSchema(schema))

    def drop(self, table: str) -> None:
        if self.fields(table):
            self.run(f"DROP TABLE {self.named(table)}")

    def drop_index(self, table: str, name: str) -> None:
        held = sa.Table(
            self._reflected(table), sa.MetaData(), sa.Column("n"), schema=self.address.schema
        )
        sa.Index(self._reflected(name), held.c.n).drop(self.connection)

    def temporary(self, name: str, types: Mapping[str, str], key: Sequence[str]) -> str:
        self.create_scratch(name, types, 0)
        if key:
            self.index(name, f"{name}_key", key)
        return self.named(name)

    def retype(self, table: str, types: Mapping[str, str], emptied: Collection[str]) -> None:
        target, spare = self.named(table), self.spare
        for name, sql in types.items():
            column = self.quote(name)
            if not self.transactional:
                self.run(f"ALTER TABLE {target} ALTER COLUMN {column} SET DATA TYPE {sql}")
                continue
            # ADD and DROP are the only changes that every database spells alike.
            value = (
                "NULL" if name in emptied else f"CAST({column} AS {sql.partition(' COLLATE ')[0]})"
            )
            self.add_column(table, spare, sql)
            self.run(f"UPDATE {target} SET {self.quote(spare)} = {value}")
            self.drop_column(table, name)
            self.add_column(table, name, sql)
            self.run(f"UPDATE {target} SET {column} = {self.quote(spare)}")
            self.drop_column(table, spare)

    def update_sql(self, table: str, source: str, match: str, names: Sequence[str]) -> str:
        row = f"FROM {source} {self.other} WHERE {match}"
        changes = ", ".join(
            f"{self.quote(n)} = (SELECT {self.other}.{self.quote(n)} {row})" for n in names
        )
        return f"UPDATE {self.named(table)} SET {changes} WHERE EXISTS (SELECT 1 {row})"

    def sortable(self, expression: str, column: Column | None, sql: str) -> str:
        text = column and column.kind == "decimal" and "(" not in sql
        return f"CAST({expression} AS {self._sql(sa.Double())})" if text else expression

    def fit(self, values: pa.Array, sql: str) -> pa.Array:
        import pyarrow as pa

        from ketl.load.database.values import convert, require_finite

        # Unless SQLAlchemy writes them as text, these two may have no fractions of a second.
        dialect = self.connection.dialect
        written = sa.Time().dialect_impl(dialect).bind_processor(dialect)
        bare = sql in ("DATETIME", "TIME") and sql not in self.synonyms
        sql = f"{sql}(0)" if bare and not written else sql
        values = require_finite(super().fit(values, sql))
        if pa.types.is_decimal(values.type) and not dialect.supports_native_decimal:
            return convert(values, pa.float64() if values.type.scale else pa.int64())
        return values

    def insert(self, target: str, batches: Iterable[pa.Table]) -> None:
        for batch in batches:
            marks = [f"p{i}" for i in range(batch.num_columns)]
            head = _escaped(f"INSERT INTO {target} ({self.listed(batch.column_names)})")
            typed = map(sa.bindparam, marks, [None] * len(marks), map(_bound, batch.schema.types))
            statement = sa.text(f"{head} VALUES (:{', :'.join(marks)})").bindparams(*typed)
            for rows in python_rows(batch):
                self.connection.execute(statement, [dict(zip(marks, r, strict=True)) for r in rows])


def _escaped(sql: str) -> str:
    return sql.replace(":", r"\:")


def _bound(kind: pa.DataType) -> sa.types.TypeEngine[Any]:
    """The SQLAlchemy type that hands such values to any driver."""
    if zone := getattr(kind, "tz", None):
        return sa.DateTime(timezone=bool(zone))
    if str(kind).startswith("decimal"):
        return sa.Numeric()
    if str(kind) == "string":
        return sa.types.NullType()  # So that the database may parse it, as for a uuid.
    return next(_TYPES[name] for name in _TYPES if Column(name).arrow == kind)  # type: ignore[arg-type]
