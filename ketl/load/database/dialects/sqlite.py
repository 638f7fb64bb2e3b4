"""SQLite."""

from __future__ import annotations

import re
import sqlite3
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ketl.columns import Column
from ketl.load.database.dialects.base import Database, Reference, SQLColumn, Uses, mentioned
from ketl.load.destination import Refused

if TYPE_CHECKING:
    import pyarrow as pa

    from ketl.load.database.batches import Batches

# Below this many values, scratch databases cost more than they save.
BULK_VALUES = 200_000
_STEPS_BETWEEN_SIGNALS = 2_000_000
_HEAD = re.compile(r'^CREATE TABLE (?:"(?:[^"]|"")*"|[^"(])*')
_OWN_KEY = re.compile(r', CONSTRAINT _ketl_primary PRIMARY KEY \((?:"(?:[^"]|"")*"(?:, )?)+\)')
# Text that a numeric column turns into a number.
_NUMERIC = r"^\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*$"


class SQLite(Database):
    # A decimal is text, because a numeric column would keep only 15 of its digits.
    types = {
        "null": "TEXT", "boolean": "BOOLEAN", "integer": "INTEGER", "float": "REAL",
        "decimal": "TEXT", "text": "TEXT", "date": "DATE", "time": "TIME",
        "timestamp": "DATETIME", "instant": "DATETIME", "binary": "BLOB",
    }  # fmt: skip
    groups_exactly = True
    catalog_sql = (
        "SELECT name, NULL FROM sqlite_master WHERE type = 'table' "
        "UNION ALL SELECT name, sql FROM sqlite_master WHERE type = 'view'"
    )
    begin = "BEGIN IMMEDIATE"
    # OR ABORT overrules a constraint that would drop rows in silence.
    insert_into = "INSERT OR ABORT INTO"
    placeholder = "?"
    _attached: tuple[Path, ...] = ()
    _interrupt: BaseException | None = None

    def connect(self) -> None:
        if self.address.is_plain_file:
            self.handle = sqlite3.connect(str(self.address.file), check_same_thread=False)
        else:
            super().connect()
        self.raw.create_collation("ketl_decimal", lambda a, b: int(Decimal(a).compare(Decimal(b))))
        if not self.address.engine:
            # Waiting is done in `run`, where Ctrl-C can end it.
            self.run("PRAGMA busy_timeout = 200")
            # For sorting, as when an index is built.
            self.run("PRAGMA threads = 2")

    def _listen(self) -> Iterator[bool]:
        """Python runs signal handlers only in its own code, so long statements call into this.

        SQLite drops what a callback raises. A generator resumes inside its `try`, and so sees it.
        """
        while True:
            try:
                while True:
                    yield False
            except GeneratorExit:
                raise
            except BaseException as interrupt:
                self._interrupt = interrupt
                yield True

    @contextmanager
    def waiting(self) -> Iterator[None]:
        listener = self._listen()
        next(listener)
        self.raw.set_progress_handler(listener.__next__, _STEPS_BETWEEN_SIGNALS)
        try:
            yield
        finally:
            self.raw.set_progress_handler(None, 0)
            interrupt, self._interrupt = self._interrupt, None
            if interrupt:
                raise interrupt from None

    def run(self, sql: str) -> list[Any]:
        for _ in self.patiently():
            try:
                return super().run(sql)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
        raise AssertionError

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with super().transaction():
                yield
        finally:
            attached, self._attached = self._attached, ()
            for path in attached:
                with suppress(sqlite3.Error):
                    self.run(f"DETACH {path.stem}")
                path.unlink(missing_ok=True)

    def verdict(self, error: BaseException) -> str:
        return "refused" if "too many columns" in str(error) else super().verdict(error)

    def named(self, table: str) -> str:
        return self.quote(table)

    def table_name(self, name: str) -> str:
        return self.physical(f"_{name}" if name.lower().startswith("sqlite_") else name)

    def create_schema(self) -> None:
        pass

    def fields(self, table: str) -> dict[str, SQLColumn]:
        found = self.run(f"PRAGMA main.table_info({self.quote(table)})")
        return {name: SQLColumn(sql, bool(required)) for _, name, sql, required, *_ in found}

    def indexes(self, table: str) -> dict[str, list[str]]:
        found = self.run(f"PRAGMA main.index_list({self.quote(table)})")
        names = [row[1] for row in found if not row[4]]
        return {n: [r[2] for r in self.run(f"PRAGMA index_info({self.quote(n)})")] for n in names}

    def _primary_key(self, table: str) -> list[str]:
        columns = f"pragma_table_info({self.literal(table)}, 'main')"
        return [name for (name,) in self.run(f"SELECT name FROM {columns} WHERE pk ORDER BY pk")]

    def own_key(self, table: str) -> list[str]:
        key = self._primary_key(table)
        return key if key and _OWN_KEY.search(self._objects(table)[0]) else []

    def unique_keys(self, table: str) -> list[list[str]]:
        unique = {
            row[1] for row in self.run(f"PRAGMA main.index_list({self.quote(table)})") if row[2]
        }
        others = [columns for name, columns in self.indexes(table).items() if name in unique]
        return [key for key in (self._primary_key(table), *others) if key]

    def references(self, table: str) -> list[Reference]:
        pairs: dict[tuple[str, int], dict[str, str | None]] = {}
        for child, id, column, key in self.run(
            'SELECT t.name, k.id, k."from", k."to" FROM sqlite_master t, '
            "pragma_foreign_key_list(t.name, 'main') k WHERE t.type = 'table' "
            f'AND k."table" = {self.literal(table)} COLLATE NOCASE ORDER BY k.seq'
        ):
            pairs.setdefault((child, id), {})[column] = key
        # A key is given in any letter case, or left out to mean the primary one.
        spelled = {self.fold(name): name for name in self.fields(table)}
        found = []
        for (child, _), columns in pairs.items():
            key = [spelled.get(self.fold(name)) for name in columns.values() if name]
            key = key or self._primary_key(table)
            if len(key) == len(columns) and all(key):
                recursive = self.fold(child) == self.fold(table)
                found.append(Reference(self.quote(child), list(columns), key, recursive, child))
        return found

    def unenforced(self) -> list[tuple[str, Reference]]:
        if self.address.engine:  # Its owner has had the choice.
            return []
        parents = self.run(
            'SELECT DISTINCT k."table" FROM sqlite_master t, '
            "pragma_foreign_key_list(t.name, 'main') k "
            "WHERE t.type = 'table' AND t.sql LIKE '%REFERENCES%'"
        )
        return [(name, reference) for (name,) in parents for reference in self.references(name)]

    def may_skip_updates(self, table: str) -> bool:
        triggers = f"type = 'trigger' AND tbl_name = {self.literal(table)} COLLATE NOCASE"
        return bool(self.first(f"SELECT 1 FROM sqlite_master WHERE {triggers}"))

    def default(self, table: str, name: str) -> str:
        found = self.run(f"PRAGMA main.table_info({self.quote(table)})")
        return next(f"({row[4] or 'NULL'})" for row in found if row[1] == name)

    def _objects(self, table: str) -> tuple[str, list[tuple[str, str]], list[str]]:
        """The SQL of the table, of its indexes and triggers, and of what else mentions it."""
        definition, own, others = "", [], []
        for kind, name, owner, sql in self.run(
            "SELECT type, name, tbl_name, sql FROM sqlite_master WHERE sql IS NOT NULL"
        ):
            if self.fold(owner) != self.fold(table):
                if (kind != "table" or "REFERENCES" in sql.upper()) and mentioned([table], sql):
                    others.append(sql)
            elif kind == "table":
                definition = sql
            else:
                own.append((name, sql))
        return definition, own, others

    def uses(self, table: str, columns: Collection[str]) -> Uses:
        definition, own, others = self._objects(table)
        # Copying the table would set off the actions of foreign keys.
        enforced = self.run("PRAGMA foreign_keys")[0][0] and "REFERENCES" in str(others).upper()
        if enforced:
            return Uses(columns, columns, True)
        users = [sql for name, sql in own if not name.startswith("_ketl_")]
        # What is left after the bare columns is the user's doing.
        rest = _OWN_KEY.sub("", _HEAD.sub("", definition, count=1))
        for name, field in self.fields(table).items():
            rest = re.sub(rf"{re.escape(f'{self.quote(name)} {field.sql}')}(?= ?[,)])", "", rest)
        if rest.strip("(), "):
            return Uses(
                mentioned(columns, " ".join([rest, *users, *others])),
                mentioned(columns, rest),
                True,
            )
        return Uses(mentioned(columns, " ".join(users + others)), (), bool(users))

    def swap(self, tables: Mapping[str, str]) -> None:
        # Otherwise RENAME refuses while a view names the table that has just been dropped.
        ((before,),) = self.run("PRAGMA legacy_alter_table")
        self.run("PRAGMA legacy_alter_table = ON")
        try:
            super().swap(tables)
        finally:
            self.run(f"PRAGMA legacy_alter_table = {before}")

    def retype(self, table: str, types: Mapping[str, str], emptied: Collection[str]) -> None:
        held = {name: field.sql for name, field in self.fields(table).items()}
        # A column that the user added keeps its own clause, with any default or constraint.
        clauses = self._clauses(table)
        for name, sql in types.items():
            old, new = (f"{self.quote(name)} {each}" for each in (held[name], sql))
            if clauses.count(old) != 1:
                raise Refused(f"its column {name!r} would have to be {sql}. Alter the table.")
            clauses = clauses.replace(old, new)
        self._copy(table, clauses, emptied)

    def add_primary_key(self, table: str, columns: Sequence[str]) -> None:
        start, _, end = self._clauses(table).rpartition(")")
        key = f"CONSTRAINT _ketl_primary PRIMARY KEY ({self.listed(columns)})"
        self._copy(table, f"{start}, {key}){end}", ())

    def drop_primary_key(self, table: str) -> None:
        self._copy(table, _OWN_KEY.sub("", self._clauses(table)), ())

    def _clauses(self, table: str) -> str:
        return _HEAD.sub("", self._objects(table)[0], count=1)

    def _copy(self, table: str, clauses: str, emptied: Collection[str]) -> None:
        """SQLite cannot alter columns or keys, so the table is copied, with all that it has."""
        (_, own, _), held = self._objects(table), self.fields(table)
        if self.run("PRAGMA foreign_keys")[0][0] and self.references(table):
            raise Refused(
                "SQLite would have to copy it, which would set off the foreign keys that refer to "
                "it. Run once with `PRAGMA foreign_keys` off."
            )
        self.run(f"CREATE TABLE _ketl_retyped {clauses}")
        values = ", ".join("NULL" if name in emptied else self.quote(name) for name in held)
        rows = f"SELECT {values} FROM {self.named(table)}"
        self.run(f"INSERT INTO _ketl_retyped ({self.listed(held)}) {rows}")
        self.swap({"_ketl_retyped": table})
        for _, sql in own:
            self.run(sql)

    def retype_days(self, table: str, names: Sequence[str], column: Column) -> None:
        self.retype(table, dict.fromkeys(names, self.declare(column)), ())
        value = "substr({}, 1, 10)" if column.kind == "date" else "{} || ' 00:00:00.000000'"
        changes = ", ".join(f"{name} = {value.format(name)}" for name in map(self.quote, names))
        self.run(f"UPDATE {self.named(table)} SET {changes}")

    @contextmanager
    def refilling(self, name: str, types: Mapping[str, str], key: Sequence[str]) -> Iterator[str]:
        with super().refilling(name, types, key) as target:
            yield target
        if key:
            self.run(f"CREATE INDEX {name}_key ON {target} ({self.listed(key)})")

    def identical(self, left: str, right: str, name: str, sql: str) -> str:
        return f"{left}.{self.quote(name)} IS {right}.{self.quote(name)} COLLATE BINARY"

    def sortable(self, expression: str, column: Column | None, sql: str) -> str:
        decimal = column and column.kind == "decimal"
        return f"{expression} COLLATE ketl_decimal" if decimal else expression

    def fit(self, values: pa.Array, sql: str) -> pa.Array:
        """A declared type enforces nothing here, but its affinity converts what it can."""
        import pyarrow as pa
        import pyarrow.compute as pc

        from ketl.load.database.values import convert, require_none, stored_text

        kind, sql = values.type, sql.upper()
        if pa.types.is_floating(kind):
            require_none(pc.is_nan(values))  # It would become NULL.
        elif pa.types.is_boolean(kind):
            values = values if re.search("CHAR|CLOB|TEXT", sql) else values.cast(pa.int64())
        elif pa.types.is_timestamp(kind):
            # The form that SQLAlchemy writes, and so the one that its filters match.
            return stored_text(values.cast(pa.timestamp("us")))
        elif pa.types.is_temporal(kind) or pa.types.is_null(kind):
            return stored_text(values)
        elif pa.types.is_binary(kind):
            return values
        elif pa.types.is_decimal(kind):
            values = stored_text(values)

        if "INT" not in sql and re.search("CHAR|CLOB|TEXT", sql):
            return stored_text(values)
        if "INT" not in sql and (not sql or "BLOB" in sql):
            return values
        real = "INT" not in sql and re.search("REAL|FLOA|DOUB", sql)
        if pa.types.is_string(values.type):
            numbers = values.filter(pc.match_substring_regex(values, _NUMERIC))
            whole = pc.match_substring_regex(numbers, "^-?[0-9]+$")
            convert(numbers.filter(whole), pa.float64() if real else pa.int64())
            convert(numbers.filter(pc.invert(whole)), pa.float64())
        return convert(values, pa.float64()) if real and pa.types.is_integer(kind) else values

    def fill(self, table: str, batches: Batches, scratch: bool) -> None:
        """Two threads write scratch databases, whose records this connection then copies."""
        # No more than ten can be attached, and none can be detached before the commit.
        room = 11 - len(self.run("PRAGMA database_list"))
        values = batches.count * len(batches.names)
        if values < BULK_VALUES or room < 1:
            return super().fill(table, batches, scratch)
        # With no schema, this finds a temporary table too.
        held = {row[1]: row[2] for row in self.run(f"PRAGMA table_info({self.quote(table)})")}
        # With the same columns and no list of them, SQLite copies records without decoding them.
        whole = held.keys() == set(batches.names) and set(held.values()) <= set(self.types.values())
        types = held if whole else dict.fromkeys(batches.names, "")
        columns = "" if whole else f"({self.listed(batches.names)})"
        pieces = batches.split(min(room, 8, values // BULK_VALUES))
        paths = [self.scratch / f"ketl_{uuid.uuid4().hex}.db" for _ in pieces]
        self._attached += tuple(paths)
        with ThreadPoolExecutor(2) as pool:
            try:
                for path in pool.map(self._ingest, paths, pieces, [types] * len(pieces)):
                    self.raw.execute(f"ATTACH ? AS {path.stem}", [str(path)])
                    rows = f"SELECT * FROM {path.stem}._ketl_piece"
                    self.run(f"{self.insert_into} {self.named(table)} {columns} {rows}")
            except BaseException:
                batches.stop.set()
                raise

    def fill_temporary(self, target: str, batches: Batches) -> None:
        self.fill(target, batches, scratch=True)

    def _ingest(self, path: Path, batches: Batches, types: Mapping[str, str]) -> Path:
        """ADBC has a SQLite of its own, which must never share a file with Python's."""
        import adbc_driver_manager as adbc
        import adbc_driver_sqlite

        marks = ", ".join("?" * len(types))
        with (
            closing(adbc_driver_sqlite.connect(str(path))) as database,
            closing(adbc.AdbcConnection(database)) as connection,
        ):

            def execute(sql: str, batch: pa.Table | None = None) -> None:
                with closing(adbc.AdbcStatement(connection)) as statement:
                    statement.set_sql_query(sql)
                    if batch is not None:
                        statement.bind_stream(batch.__arrow_c_stream__())
                    statement.execute_update()

            for setting in ("page_size = 65536", "journal_mode = OFF", "synchronous = OFF"):
                execute(f"PRAGMA {setting}")
            execute("BEGIN")
            execute(f"CREATE TABLE _ketl_piece ({self.definitions(types)})")
            for batch in batches:
                execute(f"INSERT INTO _ketl_piece VALUES ({marks})", batch.select(list(types)))
            execute("COMMIT")
        return path
