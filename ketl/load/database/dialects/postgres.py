"""PostgreSQL."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ketl.columns import Column
from ketl.load.database.dialects.base import Reference, SQLColumn, Uses
from ketl.load.database.dialects.server import Server

if TYPE_CHECKING:
    import pyarrow as pa


def _names(table: str, numbers: str) -> str:
    """SQL for the names of a table's columns, given an array of their numbers."""
    return (
        f"ARRAY(SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY k(n, i) "
        f"JOIN pg_attribute ON attrelid = {table} AND attnum = n ORDER BY i)"
    )


def _own_key(table: str) -> str:
    """SQL for the primary key that ketl has given a table."""
    return (
        f"FROM pg_constraint WHERE conrelid = {table} AND contype = 'p' "
        "AND left(conname, 6) = '_ketl_'"
    )


def _required(table: str) -> str:
    """SQL for whether the user has made a column NOT NULL."""
    return f"(attnotnull AND NOT EXISTS (SELECT 1 {_own_key(table)} AND attnum = ANY (conkey)))"


class Postgres(Server):
    """Locks and settings last for one transaction, since a pooler may hand the session on."""

    types = {
        "null": "text", "boolean": "boolean", "integer": "bigint", "float": "double precision",
        "decimal": "numeric", "text": "text", "date": "date", "time": "time",
        "timestamp": "timestamp", "instant": "timestamptz", "binary": "bytea",
    }  # fmt: skip
    catalog_sql = (
        "SELECT relname::text, CASE relkind WHEN 'v' THEN pg_get_viewdef(oid) END FROM pg_class "
        "WHERE relkind IN ('r', 'p', 'v') "
        "AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)"
    )
    synonyms = {"money": "numeric(19,2)", "name": "varchar(63)", '"char"': "varchar(1)"}
    full_joins = groups_exactly = True
    name_limit = 63
    reserved = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"

    @property
    def _psycopg(self) -> bool:
        return bool(self.address.plain) or self.address.url.get_driver_name() == "psycopg"

    def configure(self) -> None:
        if self._psycopg:
            self.raw.prepare_threshold = None
        ((encoding, process),) = self.run(
            "SELECT current_setting('client_encoding'), pg_backend_pid()"
        )
        if encoding != "UTF8":
            # Poolers keep this setting for each client.
            self.run("SET client_encoding = 'UTF8'")
        # A pooler makes up the process id that it gives at login.
        self.watchdog.pooled = process != getattr(getattr(self.raw, "info", None), "backend_pid", 0)

    @property
    def _settings(self) -> str:
        wait = max(1, int(self.address.patience * 1000))
        settings = {"DateStyle": "ISO", "extra_float_digits": 3, "jit": "off", "lock_timeout": wait}
        return "; ".join(f"SET LOCAL {name} = {value}" for name, value in settings.items())

    def run(self, sql: str) -> list[Any]:
        # Statements that are sent together are one transaction.
        return super().run(sql if self.in_transaction else f"{self._settings}; {sql}")

    def rows_of(self, cursor: Any) -> list[Any]:
        while self._psycopg and cursor.nextset():
            pass
        return super().rows_of(cursor)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with super().transaction():
            self.run(f"{self._settings}; SET CONSTRAINTS ALL DEFERRED")
            yield

    def verdict(self, error: BaseException) -> str:
        state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""
        if state.startswith(("22", "23", "44", "54", "P0", "428C9")):
            return "refused"
        known = {"55P03": "busy", "40001": "stale", "40P01": "stale"}
        return known.get(state) or super().verdict(error)

    def try_lock(self, lock: int) -> bool:
        return bool(self.run(f"SELECT pg_try_advisory_lock({lock})")[0][0])

    @contextmanager
    def locking(self, lock: int, wait: bool) -> Iterator[bool]:
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        with self.transaction():
            ((locked,),) = self.run(f"SELECT {function}({lock})")
            yield wait or locked

    def also_locking(self, lock: int) -> AbstractContextManager[object]:
        self.run(f"SELECT pg_advisory_xact_lock({lock})")
        return nullcontext()

    def forget_schema(self) -> None:
        for name in ("_schema", "_published"):
            vars(self).pop(name, None)

    def literal(self, text: str) -> str:
        # This form does not depend on standard_conforming_strings.
        return "E" + super().literal(text.replace("\\", "\\\\"))

    def fold(self, name: str) -> str:
        return name

    def named(self, table: str) -> str:
        return f"{self.quote(self._schema)}.{self.quote(table)}"

    @cached_property
    def _schema(self) -> str:
        # Spelled out, so that a table further along the search path is never taken for ours.
        return self.address.schema or self.run("SELECT current_schema()")[0][0] or "public"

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

    def fields(self, table: str) -> dict[str, SQLColumn]:
        return self._fields(self._oid(table))

    @cached_property
    def _records(self) -> dict[str, dict[str, str]]:
        """The members of the composite types met so far, and of the one range that cuts."""
        return {"daterange": {"lower": "date", "upper": "date"}}

    def _fields(self, oid: str) -> dict[str, SQLColumn]:
        """Each column has the type beneath its domains, since that is the one that rounds."""
        found = self.run(
            "WITH RECURSIVE layers(attnum, depth, type, modifier, brackets) AS ("
            "SELECT attnum, 0, atttypid, atttypmod, '' FROM pg_attribute "
            f"WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped "
            "UNION ALL SELECT attnum, depth + 1, "
            "CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, "
            "CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, "
            "CASE typtype WHEN 'd' THEN brackets ELSE '[]' END "
            "FROM layers JOIN pg_type t ON t.oid = type "
            "WHERE typtype = 'd' OR typinput = 'array_in'::regproc) "
            "SELECT DISTINCT ON (attnum) attname, CASE nspname "
            "WHEN 'pg_catalog' THEN format_type(type, modifier) "
            # In full, so that a user's type is never taken for a standard one of a like name.
            "ELSE format('%I.%I', nspname, typname) "
            "|| coalesce(substring(format_type(type, modifier), '[(][^\"]*[)]$'), '') "
            f"END || brackets, {_required(oid)}, typrelid "
            "FROM layers JOIN pg_attribute USING (attnum) JOIN pg_type t ON t.oid = type "
            "JOIN pg_namespace n ON n.oid = typnamespace "
            f"WHERE attrelid = {oid} ORDER BY attnum, depth DESC"
        )
        for _, sql, _, composite in found:
            if composite:
                members = self._fields(str(composite))
                self._records[sql.removesuffix("[]")] = {n: f.sql for n, f in members.items()}
        return {name: SQLColumn(sql, required) for name, sql, required, _ in found}

    def indexes(self, table: str) -> dict[str, list[str]]:
        return dict(
            self.run(
                f"SELECT relname, {_names('indrelid', 'indkey')} "
                "FROM pg_index JOIN pg_class c ON c.oid = indexrelid "
                f"WHERE indrelid = {self._oid(table)} AND indpred IS NULL"
            )
        )

    def unique_keys(self, table: str) -> list[list[str]]:
        found = self.run(
            f"SELECT {_names('indrelid', 'indkey')}, indnkeyatts FROM pg_index "
            f"WHERE indrelid = {self._oid(table)} AND indisunique AND indisvalid "
            "AND indpred IS NULL AND indexprs IS NULL ORDER BY indisprimary DESC, indexrelid"
        )
        return [names[:count] for names, count in found]

    def own_key(self, table: str) -> list[str]:
        found = self.run(f"SELECT {_names('conrelid', 'conkey')} {_own_key(self._oid(table))}")
        return list(found[0][0]) if found else []

    def references(self, table: str) -> list[Reference]:
        found = self.run(
            f"SELECT conrelid::regclass::text, {_names('conrelid', 'conkey')}, "
            f"{_names('confrelid', 'confkey')}, conrelid = confrelid, relname::text, "
            f"NULLIF(nspname::text, {self.literal(self._schema)}) FROM pg_constraint "
            "JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE contype = 'f' AND confrelid = {self._oid(table)}"
        )
        return [Reference(*row) for row in found]

    def add_primary_key(self, table: str, columns: Sequence[str]) -> None:
        key = f"_ketl_primary_{uuid.uuid4().hex[:16]} PRIMARY KEY ({self.listed(columns)})"
        self.run(f"ALTER TABLE {self.named(table)} ADD CONSTRAINT {key}")

    def check_deferred(self) -> None:
        self.run("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED")

    def drop_primary_key(self, table: str) -> None:
        ((name,),) = self.run(f"SELECT conname {_own_key(self._oid(table))}")
        freed = "".join(f", ALTER {self.quote(n)} DROP NOT NULL" for n in self.own_key(table))
        self.run(f"ALTER TABLE {self.named(table)} DROP CONSTRAINT {self.quote(name)}{freed}")

    def uses(self, table: str, columns: Collection[str]) -> Uses:
        oid = self._oid(table)
        found = self.run(
            "SELECT attname, c.relkind = 'i' FROM pg_depend "
            "LEFT JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid "
            "LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = objid "
            f"WHERE refclassid = 'pg_class'::regclass AND refobjid = {oid} AND deptype <> 'i' "
            "AND (c.oid IS NULL OR left(c.relname, 6) <> '_ketl_') "
            # From version 18, NOT NULL is a constraint too.
            "AND NOT (classid = 'pg_constraint'::regclass AND objid IN ("
            f"SELECT oid {_own_key(oid)} "
            f"UNION ALL SELECT oid FROM pg_constraint WHERE conrelid = {oid} AND contype = 'n'))"
        )
        dressed = self.first(
            f"SELECT 1 FROM pg_class c WHERE oid = {oid} AND (relacl IS NOT NULL "
            "OR relrowsecurity OR relispartition OR relkind <> 'r' OR reloptions IS NOT NULL "
            "OR pg_get_userbyid(relowner) <> current_user "
            "OR EXISTS (SELECT 1 FROM pg_description WHERE objoid = c.oid) "
            "OR EXISTS (SELECT 1 FROM pg_depend WHERE refobjid = c.reltype AND deptype = 'n') "
            "OR relreplident <> 'd' OR relpersistence <> 'p' OR reltablespace <> 0 "
            "OR EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 "
            f"AND (attacl IS NOT NULL OR {_required(oid)} OR attstattarget >= 0)))"
        )
        # An index follows its column to another type.
        fixed = {name for name, index in found if not index}
        return Uses({name for name, _ in found}, fixed, bool(found or dressed or self._published))

    @cached_property
    def _published(self) -> bool:
        """Whether any new table here is published, so that subscribers would get scratch tables."""
        return bool(
            self.first(
                "SELECT 1 FROM pg_publication WHERE puballtables UNION ALL "
                "SELECT 1 FROM pg_depend JOIN pg_namespace n ON n.oid = refobjid "
                "WHERE classid = to_regclass('pg_catalog.pg_publication_namespace') "
                f"AND nspname = {self.literal(self._schema)}"
            )
        )

    @property
    def builds_aside(self) -> bool:
        return not self._published

    def identify_rows(self, table: str) -> None:
        if self.first(
            f"SELECT 1 FROM pg_class c WHERE oid = {self._oid(table)} AND relreplident = 'd' "
            "AND NOT EXISTS (SELECT 1 FROM pg_index WHERE indrelid = c.oid AND indisprimary) "
            "AND EXISTS (SELECT 1 FROM pg_publication JOIN pg_publication_tables USING (pubname) "
            "WHERE (pubupdate OR pubdelete) AND tablename = c.relname "
            f"AND schemaname = {self.literal(self._schema)})"
        ):
            self.run(f"ALTER TABLE {self.named(table)} REPLICA IDENTITY FULL")

    def create(self, table: str, types: Mapping[str, str]) -> None:
        super().create(table, types)
        if self._published:
            self.identify_rows(table)

    def probe(self, sql: str) -> list[Any]:
        # With few files in a table, the planner expects a scan to find each at once.
        found = self.run(f"SET LOCAL enable_seqscan = off; {sql}")
        if self.in_transaction:
            self.run("SET LOCAL enable_seqscan TO DEFAULT")
        return found

    def sortable(self, expression: str, column: Column | None, sql: str) -> str:
        return (
            f'{expression} COLLATE "C"'
            if sql == "text" or sql.startswith("character")
            else expression
        )

    def may_skip_updates(self, table: str) -> bool:
        return bool(
            self.first(
                f"SELECT 1 FROM pg_class c WHERE oid = {self._oid(table)} "
                "AND (relhasrules OR relrowsecurity OR EXISTS ("
                "SELECT 1 FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal))"
            )
        )

    def comparable(self, name: str, sql: str) -> str:
        column = self.quote(name)
        return f"{column}::text AS {column}" if sql in ("json", "xml") else column

    def identical(self, left: str, right: str, name: str, sql: str) -> str:
        column = self.quote(name) + ("::text" if sql in ("json", "xml") else "")
        return f"{left}.{column} IS NOT DISTINCT FROM {right}.{column}"

    def looking_up_keys(self) -> AbstractContextManager[None]:
        # By default it would read a whole table in each statement, to find one key in a hundred.
        return self._planning(random_page_cost="0.25", enable_mergejoin="off")

    def joining_whole_tables(self) -> AbstractContextManager[None]:
        # Statistics know nothing of this transaction's rows, and would make loops look cheap.
        return self._planning(enable_nestloop="off")

    def joining_by(self, target: str, key: Sequence[str]) -> AbstractContextManager[None]:
        # The planner does not count on sorted rows being quicker to sort than to hash.
        in_order = self.first(
            "SELECT 1 FROM pg_stats WHERE schemaname = pg_my_temp_schema()::regnamespace::name "
            f"AND tablename = {self.literal(target)} AND attname = {self.literal(key[0])} "
            "AND correlation > 0.99"
        )
        return self._planning(enable_hashjoin="off") if in_order else nullcontext()

    def grouping_rows(self) -> AbstractContextManager[None]:
        return self._planning(enable_sort="off", work_mem="64MB")

    @contextmanager
    def _planning(self, **settings: str) -> Iterator[None]:
        self.run("; ".join(f"SET LOCAL {name} = '{value}'" for name, value in settings.items()))
        yield
        self.run("; ".join(f"SET LOCAL {name} TO DEFAULT" for name in settings))

    @contextmanager
    def refilling(self, name: str, types: Mapping[str, str], key: Sequence[str]) -> Iterator[str]:
        # Each new table would hold a lock until the commit, and there are only so many.
        self.run(f"CREATE TEMPORARY TABLE IF NOT EXISTS {name} ({self.definitions(types)})")
        self.run(f"TRUNCATE {name}")
        yield name
        if key:
            # A small sample is enough. Every column counts for the room that a join needs.
            with self._planning(default_statistics_target="10"):
                self.analyze(name)

    def analyze(self, target: str, names: Sequence[str] = ()) -> None:
        self.run(f"ANALYZE {target} ({self.listed(names)})" if names else f"ANALYZE {target}")

    def fit(self, values: pa.Array, sql: str) -> pa.Array:
        import pyarrow as pa
        import pyarrow.compute as pc

        from ketl.load.database.nested import fit_records
        from ketl.load.database.values import require_none

        if sql in self._records:
            return fit_records(values, self._records[sql], self.fit)
        values = super().fit(values, sql)
        if pa.types.is_time(values.type) and sql.endswith("with time zone"):
            # It would take the session's zone.
            return pc.replace_substring_regex(values.cast(pa.string()), "^(.+)$", r"\1+00")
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

        with self.waiting(), self.raw.cursor() as cursor:
            for schema, alike in groupby(batches, lambda batch: batch.schema):
                names = self.listed(schema.names)
                cursor.execute(f"SELECT {names} FROM {target} LIMIT 0")
                binary = suits_binary(schema, [column.type_code for column in cursor.description])
                format, encode = ("binary", as_binary) if binary else ("csv", as_csv)
                statement = f"COPY {target} ({names}) FROM STDIN (FORMAT {format})"
                # An interrupt must be seen before `copy` ends, which waits for the server.
                with cursor.copy(statement) as copy, self.waiting():
                    for data in encode(alike, schema):
                        copy.write(data)
