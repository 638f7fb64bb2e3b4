"""MySQL and MariaDB."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta, timezone
from typing import TYPE_CHECKING, Any, cast

from ketl.columns import Column, Kind
from ketl.errors import LoadError
from ketl.load.database.dialects.base import Move, Reference, SQLColumn, Uses, mentioned, number
from ketl.load.database.dialects.mysql_load import insert_rows, load_data
from ketl.load.database.dialects.server import Server

if TYPE_CHECKING:
    import pyarrow as pa

# Errors about values, constraints, triggers and the number of columns.
_REFUSALS = {
    1048, 1062, 1117, 1118, 1138, 1170, 1264, 1265, 1292, 1364, 1366, 1406, 1425, 1644, 1832, 1833,
    3819, 4025,
}  # fmt: skip
_ROW_TOO_LARGE, _ACCESS_DENIED = 1118, 1227
# Invisible primary keys, the server's and ketl's, which are no part of a table's data.
_KEY = "_ketl_key"
_HIDDEN_KEY = f"(column_name IN ('my_row_id', '{_KEY}') AND extra LIKE '%INVISIBLE%')"
_KEY_DEFINITION = f"{_KEY} BIGINT UNSIGNED NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"
# An index that a query may name. Each comment is run only by servers that can hide one that way.
_USABLE = "index_type = 'BTREE' /*!80000 AND is_visible = 'YES' */ /*M!100600 AND ignored = 'NO' */"
# The types of text and bytes, and those that they have in a primary key.
_KEYED = {"longtext": "varchar", "longblob": "varbinary"}
_LONG = re.compile("text|blob|json", re.I)


class MySQL(Server):
    types = {
        "null": "LONGTEXT", "boolean": "BOOLEAN", "integer": "BIGINT", "float": "DOUBLE",
        "decimal": "DECIMAL(38,{scale})", "text": "LONGTEXT", "date": "DATE", "time": "TIME(6)",
        "timestamp": "DATETIME(6)", "instant": "DATETIME(6)", "binary": "LONGBLOB",
    }  # fmt: skip
    catalog_sql = (
        "SELECT table_name, view_definition FROM information_schema.tables "
        "LEFT JOIN information_schema.views USING (table_schema, table_name) "
        "WHERE table_schema = DATABASE()"
    )
    transactional = False
    name_limit = 64
    _strict = True
    unsafe = re.compile("[\0\ud800-\udfff\U00010000-\U0010ffff]|\\s\\Z")

    def connect_arguments(self) -> dict[str, Any]:
        return {"local_infile": True} if self.address.url.get_driver_name() == "pymysql" else {}

    def configure(self) -> None:
        wait = max(1, int(self.address.patience))
        # The present offset keeps a user's DEFAULT NOW() right, and unlike a zone has no hour
        # that comes twice. Older servers take no more than 13 hours.
        ((minutes,),) = self.run("SELECT TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), NOW())")
        self._offset = timedelta(minutes=min(minutes, 13 * 60))
        zone = timezone(self._offset).tzname(None).removeprefix("UTC") or "+00:00"
        self.run(
            f"SET NAMES utf8mb4, time_zone = '{zone}', "
            "sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', "
            f"lock_wait_timeout = {wait}, innodb_lock_wait_timeout = {wait}, "
            # Keys are compared only as far as this.
            "max_sort_length = 65536, sort_buffer_size = 16777216"
        )
        # Otherwise writers of different tables would wait for each other's gaps in the ledger.
        self.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        ((version, infile, current, self._packet),) = self.run(
            "SELECT VERSION(), @@local_infile, DATABASE(), @@max_allowed_packet"
        )
        self._mariadb = "MariaDB" in version
        self._collation = "utf8mb4_nopad_bin" if self._mariadb else "utf8mb4_0900_bin"
        self._infile = bool(infile and self.connect_arguments() and not self.address.engine)
        self._database: str = self.address.schema or current or ""
        self._needs_keys = bool(
            self.run(
                "SHOW VARIABLES WHERE value = 'ON' AND variable_name IN ("
                "'sql_require_primary_key', 'sql_generate_invisible_primary_key', "
                "'innodb_force_primary_key')"
            )
        )
        try:
            self.run("SET innodb_strict_mode = OFF")  # See `advice`.
            self._strict = False
        except Exception as error:
            if _code(error) != _ACCESS_DENIED:
                raise

    @property
    def _here(self) -> str:
        self.open()
        return self.literal(self._database)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        # Off, so that the statement after a CREATE or ALTER starts a transaction again.
        self.run("SET autocommit = 0")
        try:
            with super().transaction():
                yield
        finally:
            if self.handle is not None:
                with suppress(Exception):
                    self.run("ROLLBACK")
                    self.run("SET autocommit = 1")

    def verdict(self, error: BaseException) -> str:
        code = _code(error)
        if code in _REFUSALS:
            return "refused"
        return {1205: "busy", 1213: "stale"}.get(code) or super().verdict(error)

    def advice(self, refusal: BaseException) -> str:
        if _code(refusal) != _ROW_TOO_LARGE or not self._strict:
            return super().advice(refusal)
        return (
            "With innodb_strict_mode on, a table can have only about 195 text columns. Turn it off "
            "for the server, grant this user SESSION_VARIABLES_ADMIN, or keep fewer `columns`."
        )

    def _lock_name(self, lock: int) -> str:
        # These locks are the whole server's.
        return f"'ketl_{number(self._here):012x}_{lock:012x}'"

    def try_lock(self, lock: int) -> bool:
        return bool(self.run(f"SELECT GET_LOCK({self._lock_name(lock)}, 0)")[0][0])

    @contextmanager
    def locking(self, lock: int, wait: bool) -> Iterator[bool]:
        with self.also_locking(lock, wait) as locked, self.transaction():
            yield locked

    @contextmanager
    def also_locking(self, lock: int, wait: bool = True) -> Iterator[bool]:
        for _ in self.patiently():
            if (locked := self.try_lock(lock)) or not wait:
                break
        try:
            yield locked
        finally:
            if self.handle is not None:
                with suppress(Exception):
                    self.run(f"SELECT RELEASE_LOCK({self._lock_name(lock)})")

    def forget_schema(self) -> None:
        self._database = self.address.schema or self.run("SELECT DATABASE()")[0][0] or ""

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def literal(self, text: str) -> str:
        return super().literal(text.replace("\\", "\\\\"))

    def fold(self, name: str) -> str:
        return name.lower()

    def table_name(self, name: str) -> str:
        # A table is a file, in whose name each unusual character takes five bytes.
        if len(name) + 4 * len(re.findall(r"\W", name, re.ASCII)) > 240:
            return f"{self.unsafe.sub('_', name[:32])}_{number(name):012x}"
        return self.physical(name)

    def _about(self, view: str, table: str) -> str:
        where = f"table_schema = {self._here} AND table_name = {self.literal(table)}"
        return f"FROM information_schema.{view} WHERE {where}"

    def own_tables(self) -> list[str]:
        where = f"table_schema = {self._here} AND LEFT(table_name, 6) = '_ketl_'"
        return [
            n
            for (n,) in self.run(f"SELECT table_name FROM information_schema.tables WHERE {where}")
        ]

    def fields(self, table: str) -> dict[str, SQLColumn]:
        fields = {}
        for name, sql, collation, nullable, comment, scale in self.run(
            "SELECT column_name, column_type, collation_name, is_nullable, column_comment, "
            f"numeric_scale {self._about('columns', table)} AND NOT {_HIDDEN_KEY} "
            "ORDER BY ordinal_position"
        ):
            kind, mark = comment.removeprefix("ketl "), None
            if kind != comment and kind in self.types:
                made = self.types[kind].format(scale=scale).replace("BOOLEAN", "TINYINT(1)")
                if made.lower() == _unkeyed(sql).replace("bigint(20)", "bigint"):
                    mark = Column(cast(Kind, kind), 0, scale or 0)
            sql = f"{sql} COLLATE {collation}" if collation else sql
            fields[name] = SQLColumn(sql, nullable == "NO", mark)
        return fields

    def indexes(self, table: str) -> dict[str, list[str]]:
        # An index of hashes makes values unique, and finds no row.
        return self._indexes(
            self._about("statistics", table), "IF(index_type = 'HASH', '', column_name)"
        )

    def own_key(self, table: str) -> list[str]:
        about = f"{self._about('statistics', table)} AND index_comment = 'ketl'"
        return self._indexes(about).get("PRIMARY", [])

    def _indexes(self, about: str, column: str = "column_name") -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for index, name in self.run(f"SELECT index_name, {column} {about} ORDER BY seq_in_index"):
            found.setdefault(index, []).append(name)
        return found

    def unique_keys(self, table: str) -> list[list[str]]:
        found = self._indexes(f"{self._about('statistics', table)} AND non_unique = 0")
        return [found[name] for name in sorted(found, key=lambda name: (name != "PRIMARY", name))]

    def references(self, table: str) -> list[Reference]:
        pairs: dict[tuple[str, str, str], dict[str, str]] = {}
        for schema, child, name, column, key in self.run(
            "SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name "
            "FROM information_schema.key_column_usage "
            f"WHERE referenced_table_schema = {self._here} "
            f"AND referenced_table_name = {self.literal(table)} ORDER BY ordinal_position"
        ):
            pairs.setdefault((schema, child, name), {})[column] = key
        return [
            Reference(
                f"{self.quote(schema)}.{self.quote(child)}",
                list(columns),
                list(columns.values()),
                recursive=(schema, child) == (self._database, table),
                table=child,
                schema=None if schema == self._database else schema,
            )
            for (schema, child, _), columns in pairs.items()
        ]

    def uses(self, table: str, columns: Collection[str]) -> Uses:
        name, here = self.literal(table), self._here
        indexes = {k: v for k, v in self.indexes(table).items() if not k.startswith("_ketl_")}
        if key := self.own_key(table):
            del indexes["PRIMARY"]
        indexed = {column for index in indexes.values() for column in index} - {"my_row_id", _KEY}
        # MODIFY would drop these.
        fixed = {
            column
            for (column,) in self.run(
                f"SELECT column_name {self._about('columns', table)} AND NOT {_HIDDEN_KEY} AND "
                "(is_nullable = 'NO' OR COALESCE(column_default, 'NULL') <> 'NULL')"
            )
            if column not in key
        }
        own = self.run(
            "SELECT action_statement FROM information_schema.triggers "
            f"WHERE event_object_schema = {here} AND event_object_table = {name}"
        )
        definition = self.run(f"SHOW CREATE TABLE {self.named(table)}")[0][1]
        own += re.findall(
            r"(CHECK \(.*|PARTITION BY.*|GENERATED ALWAYS.*|FOREIGN KEY.*)()", definition
        )
        full = f"{self.quote(self._database)}.{self.quote(table)}"
        views = self.run("SELECT view_definition FROM information_schema.views")
        texts = [row[0] for row in own] + [v for (v,) in views if full in (v or "")]
        needed = fixed | indexed | mentioned(columns, " ".join(texts))
        return Uses(needed, fixed, bool(fixed or indexed or own or self.references(table)))

    def check_table(self, table: str) -> None:
        # MySQL 8 answers wrongly when one of these two queries is inside the other.
        ((engine,),) = self.run(f"SELECT engine {self._about('tables', table)}")
        unsafe = self.run("SELECT engine FROM information_schema.engines WHERE transactions = 'NO'")
        if (engine,) in unsafe:
            raise LoadError(
                f"Table {table} uses {engine}, which cannot roll back, so a failure would leave "
                f"half a file in it. Run: ALTER TABLE {self.named(table)} ENGINE = InnoDB"
            )

    def identify_rows(self, table: str) -> None:
        self.open()
        if self._needs_keys and not self.first(
            f"SELECT 1 {self._about('columns', table)} AND column_key = 'PRI'"
        ):
            self.run(f"ALTER TABLE {self.named(table)} ADD {_KEY_DEFINITION}")

    def definitions(self, types: Mapping[str, str]) -> str:
        self.open()
        keyless = self._needs_keys and not any("PRIMARY KEY" in sql for sql in types.values())
        return super().definitions(types) + (f", {_KEY_DEFINITION}" if keyless else "")

    def declare(self, column: Column) -> str:
        """The comment marks the column as ketl's, since the ledger cannot commit with it."""
        sql = super().declare(column)
        self.open()
        collation = f" COLLATE {self._collation}" if sql == "LONGTEXT" else ""
        return f"{sql}{collation} COMMENT 'ketl {column.kind}'"

    def create_schema(self) -> None:
        if not self.first(
            f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {self._here}"
        ):
            super().create_schema()

    def create(self, table: str, types: Mapping[str, str]) -> None:
        options = "ENGINE = InnoDB CHARACTER SET utf8mb4"
        self.run(f"CREATE TABLE {self.named(table)} ({self.definitions(types)}) {options}")

    def _key(self, names: Sequence[str], types: Mapping[str, str]) -> str:
        """An index holds at most 3072 bytes, so long text goes in by its start."""
        share = min(190, 700 // len(names))
        sizes = {name: re.match(r"(?:var)?(?:char|binary)\((\d+)", types[name]) for name in names}
        return ", ".join(
            self.quote(name)
            + (f"({share})" if (int(m[1]) > share if m else _LONG.search(types[name])) else "")
            for name, m in sizes.items()
        )

    def temporary(self, name: str, types: Mapping[str, str], key: Sequence[str]) -> str:
        # CREATE INDEX would commit, and a rollback leaves these behind.
        target = self.named(name)
        index = f", INDEX ({self._key(key, types)})" if key else ""
        self.drop_temporary(target)
        self.run(f"CREATE TEMPORARY TABLE {target} ({self.definitions(types)}{index})")
        return target

    @contextmanager
    def refilling(self, name: str, types: Mapping[str, str], key: Sequence[str]) -> Iterator[str]:
        yield self.temporary(name, types, key)

    def drop_temporary(self, target: str) -> None:
        self.run(f"DROP TEMPORARY TABLE IF EXISTS {target}")

    def swap_all(self, moves: Sequence[Move]) -> None:
        old = [
            Move(db, f"{scratch}_old", table) for db, scratch, table in moves if db.fields(table)
        ]
        for db, name, _ in old:
            db.drop(name)
        renames = [f"{db.named(table)} TO {db.named(name)}" for db, name, table in old]
        renames += [f"{db.named(name)} TO {db.named(table)}" for db, name, table in moves]
        self.run(f"RENAME TABLE {', '.join(renames)}")
        for db, name, _ in old:
            db.drop(name)

    def index_terms(self, table: str, columns: Sequence[str], unique: bool) -> str:
        types = {name: field.sql for name, field in self.fields(table).items()}
        if not unique:
            return self._key(columns, types)
        # The start of a long text is too little. MariaDB takes its hash unasked.
        long = () if self._mariadb else [name for name in columns if _LONG.search(types[name])]
        return ", ".join(
            f"(UNHEX(SHA2({self.quote(n)}, 256)))" if n in long else self.quote(n) for n in columns
        )

    def keyed(self, sql: str, columns: int) -> str:
        name, space, rest = sql.partition(" ")
        short = _KEYED.get(_unkeyed(name.lower()))
        return f"{short}({_key_length(columns)}){space}{rest}" if short else sql

    def add_primary_key(self, table: str, columns: Sequence[str]) -> None:
        hidden = self.run(f"SELECT column_name {self._about('columns', table)} AND {_HIDDEN_KEY}")
        changes = [f"DROP COLUMN {name}" for (name,) in hidden]
        changes.append(f"ADD PRIMARY KEY ({self.listed(columns)}) COMMENT 'ketl'")
        self.run(f"ALTER TABLE {self.named(table)} {', '.join(changes)}")

    def drop_primary_key(self, table: str) -> None:
        changes, fields = ["DROP PRIMARY KEY"], self.fields(table)
        for name in self.own_key(table):
            sql, _, mark = fields[name]
            sql += f" COMMENT 'ketl {mark.kind}'" if mark else ""
            changes.append(f"MODIFY {self.quote(name)} {sql}")
        changes += [f"ADD {_KEY_DEFINITION}"] if self._needs_keys else []
        self.run(f"ALTER TABLE {self.named(table)} {', '.join(changes)}")

    def drop_index(self, table: str, name: str) -> None:
        self.run(f"DROP INDEX {self.quote(name)} ON {self.named(table)}")

    def retype(self, table: str, types: Mapping[str, str], emptied: Collection[str]) -> None:
        changes = ", ".join(f"MODIFY {self.quote(name)} {sql}" for name, sql in types.items())
        self.run(f"ALTER TABLE {self.named(table)} {changes}")

    def retype_days(self, table: str, names: Sequence[str], column: Column) -> None:
        self.retype(table, dict.fromkeys(names, self.declare(column)), ())

    def identical(self, left: str, right: str, name: str, sql: str) -> str:
        lax = " COLLATE " in sql and not sql.endswith(self._collation)
        value = "CAST({}.{} AS BINARY)" if lax else "{}.{}"
        return " <=> ".join(value.format(alias, self.quote(name)) for alias in (left, right))

    def delete_keys(self, table: str, source: str, key: Sequence[str], where: str) -> None:
        target = self.named(table)
        match = " AND ".join(
            f"{target}.{name} = {self.other}.{name}" for name in map(self.quote, key)
        )
        self.run(f"DELETE {target} FROM {self._joined(table, source, match)} WHERE {where}")

    def update_sql(self, table: str, source: str, match: str, names: Sequence[str]) -> str:
        target = self.named(table)
        changes = ", ".join(
            f"{target}.{self.quote(n)} = {self.other}.{self.quote(n)}" for n in names
        )
        return f"UPDATE {self._joined(table, source, match)} SET {changes}"

    def _joined(self, table: str, source: str, match: str) -> str:
        """InnoDB's statistics can call a full table empty, which is then scanned for each row."""
        target = self.named(table)
        found = self._indexes(f"{self._about('statistics', table)} AND {_USABLE}")
        usable = [
            index
            for index, (first, *_) in found.items()
            if first and f"{target}.{self.quote(first)} = " in match
        ]
        hint = f" FORCE INDEX ({self.listed(usable)})" if usable else ""
        return f"{source} {self.other} STRAIGHT_JOIN {target}{hint} ON {match}"

    def fit(self, values: pa.Array, sql: str) -> pa.Array:
        import pyarrow as pa
        import pyarrow.compute as pc

        from ketl.load.database.values import require_finite, require_none

        if sql.startswith("enum("):
            # The server would take another letter case, or a position, for a choice.
            choices = [v.replace("''", "'") for v in re.findall("'((?:[^']|'')*)'", sql)]
            values = super().fit(values, "text")
            require_none(pc.invert(pc.is_in(values, pa.array([*choices, None]))))
            return values
        if sql.startswith("bit"):
            require_none(pc.is_valid(values))  # LOAD DATA would store the digits' characters.
        sql = sql.lower().partition(" collate ")[0]
        if rounding := re.match(r"(float|double)(\(\d+,\d+\))", sql):
            super().fit(values, f"decimal{rounding[2]}")
        if sql in ("datetime", "timestamp", "time"):
            sql += "(0)"
        year = sql.startswith("year")
        values = super().fit(values, "int" if year else re.sub("^float", "real", sql))
        if year:
            require_none(pc.less(values.cast(pa.int64()), 1901))  # 69 would become 2069.
        if sql.startswith("timestamp"):
            return pc.add(values, pa.scalar(self._offset))
        return require_finite(values)

    def insert(self, target: str, batches: Iterable[pa.Table]) -> None:
        import pyarrow as pa

        self.open()
        for batch in batches:
            large = batch.num_rows > 50 or batch.nbytes > 1 << 20
            if self._infile and large and pa.binary() not in batch.schema.types:
                load_data(self, target, batch)
            else:
                super().insert(target, [batch])

    def insert_many(self, sql: str, rows: list[Any]) -> None:
        insert_rows(self, sql, rows, self._packet)


def _unkeyed(sql: str) -> str:
    """The type that `keyed` may have replaced with this one."""
    for long, short in _KEYED.items():
        if any(sql == f"{short}({_key_length(count)})" for count in range(1, 17)):
            return long
    return sql


def _key_length(columns: int) -> int:
    """An index holds 3072 bytes, and a character takes up to four."""
    return 760 // columns


def _code(error: BaseException) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0
