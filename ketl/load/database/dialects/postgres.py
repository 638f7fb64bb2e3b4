"""PostgreSQL."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ketl.columns import Column
from ketl.load.database.dialects.base import Field, Uses
from ketl.load.database.dialects.server import Server

if TYPE_CHECKING:
    import pyarrow as pa

# Types that round or cut without saying so.
_SYNONYMS = {"money": "numeric(19,2)", "name": "varchar(63)", '"char"': "varchar(1)"}


class Postgres(Server):
    types = {
        "null": "text", "boolean": "boolean", "integer": "bigint", "float": "double precision",
        "decimal": "numeric", "text": "text", "date": "date", "time": "time",
        "timestamp": "timestamp", "instant": "timestamptz", "binary": "bytea",
    }  # fmt: skip
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    name_limit = 63
    reserved = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")

    @property
    def _psycopg(self) -> bool:
        return self.address.url.get_driver_name() == "psycopg"

    def configure(self) -> None:
        if self._psycopg:
            self.raw.prepare_threshold = None
        settings = {
            "client_encoding": "UTF8",
            "standard_conforming_strings": "on",
            "TimeZone": "UTC",
            "DateStyle": "ISO",
            "extra_float_digits": 3,
            "jit": "off",
            "lock_timeout": max(1, int(self.address.patience * 1000)),
        }
        calls = [f"set_config('{name}', '{value}', false)" for name, value in settings.items()]
        self.run(f"SELECT {', '.join(calls)}")

    def verdict(self, error: BaseException) -> str:
        state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""
        if state.startswith(("22", "23", "44", "54", "P0", "428C9")):
            return "refused"
        known = {"55P03": "busy", "40001": "stale", "40P01": "stale"}
        return known.get(state) or super().verdict(error)

    def try_lock(self, lock: int) -> bool:
        return bool(self.run(f"SELECT pg_try_advisory_lock({lock})")[0][0])

    def unlock(self, lock: int) -> None:
        self.run(f"SELECT pg_advisory_unlock({lock})")

    @contextmanager
    def writing(self, lock: int) -> Iterator[None]:
        with super().writing(lock):
            self.run("SET CONSTRAINTS ALL DEFERRED")
            yield

    def fold(self, name: str) -> str:
        return name

    def named(self, table: str) -> str:
        return f"{self.quote(self._schema)}.{self.quote(table)}"

    @property
    def _schema(self) -> str:
        # Spelled out, so that a table further along the search path is never taken for ours.
        if "_current" not in vars(self):
            self._current: str = self.address.schema or self.run("SELECT current_schema()")[0][0]
        return self._current or "public"

    def _oid(self, table: str) -> str:
        return f"to_regclass({self.literal(self.named(table))})"

    def create_schema(self) -> None:
        # IF NOT EXISTS would ask for the right to create one.
        if not self.first(
            f"SELECT 1 FROM pg_namespace WHERE nspname = {self.literal(self._schema)}"
        ):
            super().create_schema()

    def own_tables(self) -> list[str]:
        where = f"schemaname = {self.literal(self._schema)} AND left(tablename, 6) = '_ketl_'"
        return [name for (name,) in self.run(f"SELECT tablename FROM pg_tables WHERE {where}")]

    def fields(self, table: str) -> dict[str, Field]:
        found = self.run(
            "SELECT attname, CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) "
            "ELSE format_type(atttypid, atttypmod) END, attnotnull "
            "FROM pg_attribute JOIN pg_type t ON t.oid = atttypid "
            f"WHERE attrelid = {self._oid(table)} AND attnum > 0 AND NOT attisdropped "
            "ORDER BY attnum"
        )
        return {name: Field(sql, required) for name, sql, required in found}

    def indexes(self, table: str) -> dict[str, list[str]]:
        return dict(
            self.run(
                "SELECT relname, ARRAY(SELECT attname::text FROM unnest(indkey) WITH ORDINALITY "
                "k(n, i) JOIN pg_attribute ON attrelid = indrelid AND attnum = n ORDER BY i) "
                "FROM pg_index JOIN pg_class c ON c.oid = indexrelid "
                f"WHERE indrelid = {self._oid(table)} AND indpred IS NULL"
            )
        )

    def uses(self, table: str, columns: Collection[str]) -> Uses:
        oid = self._oid(table)
        found = self.run(
            "SELECT attname, c.relkind = 'i' FROM pg_depend "
            "LEFT JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid "
            "LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = objid "
            f"WHERE refclassid = 'pg_class'::regclass AND refobjid = {oid} AND deptype <> 'i' "
            "AND (c.oid IS NULL OR left(c.relname, 6) <> '_ketl_')"
        )
        dressed = self.first(
            f"SELECT 1 FROM pg_class c WHERE oid = {oid} AND (relacl IS NOT NULL "
            "OR relrowsecurity OR relispartition OR relkind <> 'r' OR reloptions IS NOT NULL "
            "OR pg_get_userbyid(relowner) <> current_user "
            "OR EXISTS (SELECT 1 FROM pg_description WHERE objoid = c.oid) "
            "OR EXISTS (SELECT 1 FROM pg_depend WHERE refobjid = c.reltype AND deptype = 'n') "
            "OR EXISTS (SELECT 1 FROM pg_publication WHERE puballtables) "
            "OR EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 "
            "AND (attacl IS NOT NULL OR attnotnull)))"
        )
        # An index follows its column to another type.
        fixed = {name for name, index in found if not index}
        return Uses({name for name, _ in found}, fixed, bool(found or dressed))

    def probe(self, sql: str) -> list[Any]:
        # With few files in a table, the planner expects a scan to find each at once.
        self.run("SET enable_seqscan = off")
        found = self.run(sql)
        self.run("RESET enable_seqscan")
        return found

    def sortable(self, expression: str, column: Column | None, sql: str) -> str:
        return f'{expression} COLLATE "C"' if sql.startswith(("text", "char")) else expression

    def comparable(self, name: str, sql: str) -> str:
        column = self.quote(name)
        return f"{column}::text AS {column}" if sql in ("json", "xml") else column

    def analyze(self, target: str) -> None:
        self.run(f"ANALYZE {target}")

    def fit(self, values: pa.Array, sql: str) -> pa.Array:
        import pyarrow as pa
        import pyarrow.compute as pc

        from ketl.load.database.values import require_none

        values = super().fit(values, _SYNONYMS.get(sql, sql))
        if pa.types.is_string(values.type) and len(values):
            # Most text has no NUL anywhere, and one look at its bytes shows that.
            _, offsets, data = values.buffers()
            ends = memoryview(offsets).cast("i")
            start, end = ends[values.offset], ends[values.offset + len(values)]
            if end > start and b"\0" in data[start:end].to_pybytes():
                require_none(pc.match_substring(values, "\0"))
        return values

    def insert(self, target: str, batches: Iterable[pa.Table]) -> None:
        if not self._psycopg:
            return super().insert(target, batches)
        from ketl.load.database.dialects.postgres_copy import as_binary, as_csv, suits_binary

        with self.raw.cursor() as cursor:
            for schema, alike in groupby(batches, lambda batch: batch.schema):
                names = self.listed(schema.names)
                cursor.execute(f"SELECT {names} FROM {target} LIMIT 0")
                binary = suits_binary(schema, [column.type_code for column in cursor.description])
                format, encode = ("binary", as_binary) if binary else ("csv", as_csv)
                with cursor.copy(f"COPY {target} ({names}) FROM STDIN (FORMAT {format})") as copy:
                    for data in encode(alike):
                        copy.write(data)
