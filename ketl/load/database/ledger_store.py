"""The ledger's tables: `_ketl_tables`, `_ketl_files` and `_ketl_rejects`."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from operator import attrgetter
from typing import Any

from ketl.columns import Column, Kind
from ketl.errors import KetlError, StateError
from ketl.files import digest
from ketl.ledger import (
    LEDGER_FORMAT,
    Entry,
    Ledger,
    check_format,
    dump_entry,
    dump_head,
    parse_ledger,
)
from ketl.load.database.column_plan import TableColumns
from ketl.load.database.dialects.base import Database, SQLColumn, lists, number
from ketl.load.destination import FileLoad, Stale
from ketl.modes import Mode, Sync, parse_mode
from ketl.rows import Reject

TABLES, FILES, REJECTS = "_ketl_tables", "_ketl_files", "_ketl_rejects"
# Each table's columns, and those to index. The first two have their `id` as primary key.
# `details` is what ketl reads back. The other text is for people, and may be escaped.
_COLUMNS = {
    FILES: "id table_id table_name url path member sha256 size row_count loaded_at pipeline run "
    "code owner details",
    REJECTS: "table_id table_name file_id file line text reason",
    TABLES: "id table_name format_version revision mode details",
}
_INDEXED = {FILES: ["table_id"], REJECTS: ["table_id", "file_id"]}
_NUMBERS = {"id", "table_id", "file_id", "size", "row_count", "owner", "line", "format_version"}


@dataclass(frozen=True)
class Relations:
    """How a table is tied to others, and to its loader's settings."""

    # The paths of its child tables. For one of those, the id of the table that has its entries.
    children: Sequence[str] = ()
    parent: int | None = None
    # Its loader asked for a primary key or indexes.
    keyed: bool = False
    # `statements_id` of the `post_sql` that has run since its rows last changed.
    post_sql: str = ""


def statements_id(statements: Sequence[str]) -> str:
    return digest(statements)[:16] if statements else ""


@dataclass(frozen=True)
class TableRecord:
    """What `_ketl_tables` says of one table."""

    name: str
    revision: str = ""
    # From `dump_head`.
    head: Mapping[str, Any] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)
    # For each column that ketl made: kind, digits, scale and the type that the database reported.
    columns: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    # In a mode with a key, the entries that have rows but none that the table shows.
    hidden: Sequence[int] = ()
    # In a mode with a key, how many rows it showed after the last commit.
    rows: int | None = None
    # In "history" mode with no `as_of`, the time of the last snapshot.
    latest: str | None = None
    relations: Relations = field(default_factory=Relations)

    @property
    def mode(self) -> Mode:
        return parse_mode(self.head["rule"]) if self.head else Sync()

    def layout(self, present: Mapping[str, SQLColumn]) -> TableColumns:
        """What still holds for these columns. One that was altered by hand is the user's now."""
        own = {}
        for name, found in present.items():
            *recorded, sql = self.columns.get(name, ("null", 0, 0, None))
            if found.mark:
                own[name] = Column(found.mark.kind, recorded[1], found.mark.scale)
            elif sql == found.sql and not found.required:
                own[name] = Column(*recorded)
        return TableColumns({k: name for k, name in self.names.items() if name in present}, own)


class LedgerStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._found = False

    def exist(self) -> bool:
        if not self._found and self._database.fields(TABLES):
            newer = f"{self._database.quote('format_version')} > {LEDGER_FORMAT}"
            for (version,) in self._select("format_version", TABLES, newer):
                self._check_format(version)
            self._found = all(map(self._database.fields, (FILES, REJECTS)))
        return self._found

    def create(self) -> None:
        """Racing runs take turns where there is a lock. Elsewhere the loser looks again."""
        database = self._database
        for last in (False, False, True):
            if self.exist():
                return
            try:
                with database.writing(number("ledger")):
                    database.create_schema()
                    for table in _COLUMNS:
                        self._create(table)
            except KetlError:
                raise
            except Exception:
                if last:
                    raise

    def _create(self, table: str) -> None:
        database = self._database
        if not database.fields(table):
            types = {
                name: database.declare(Column(_kind(name))) for name in _COLUMNS[table].split()
            }
            if "id" in types:
                types["id"] += " NOT NULL PRIMARY KEY"
            database.create(table, types)
        if table in _INDEXED and f"{table}_index" not in database.indexes(table):
            database.index(table, f"{table}_index", _INDEXED[table])

    def _select(self, names: str, table: str, where: str = "1 = 1") -> list[Any]:
        database = self._database
        listed = database.listed(names.split())
        return database.run(f"SELECT {listed} FROM {database.named(table)} WHERE {where}")

    def _is(self, name: str, value: int) -> str:
        return f"{self._database.quote(name)} = {value}"

    def _parsed(self, text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, TypeError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> StateError:
        return StateError(
            f"The ledger in {self._database.address.place} is damaged ({error}). Restore it, or "
            "drop the _ketl_* tables and run again to reload every file."
        )

    def _check_format(self, found: int) -> None:
        check_format(found, self._database.address.place)

    def heads(self, where: str = "1 = 1") -> list[tuple[str, str]]:
        """Each table's name and revision."""
        found = self._select("id table_name revision", TABLES, where)
        # The plain name is enough unless it had to be escaped.
        return [
            (self.record(id).name if "\\" in name else name, revision)
            for id, name, revision in found
            if revision
        ]

    def owned(self, pipeline: str, slot: str) -> list[str]:
        """The names of the tables that have entries from this slot of this pipeline."""
        database, owner = self._database, self._is("owner", number(pipeline, slot))
        own = f"f.{database.quote('table_id')} = {database.named(TABLES)}.{database.quote('id')}"
        found = f"EXISTS (SELECT 1 FROM {database.named(FILES)} f WHERE {own} AND f.{owner})"
        return [name for name, _ in self.heads(found)]

    def loaded_by(self, pipelines: Iterable[str]) -> list[str]:
        """The names of the tables that have entries from any of these."""
        wanted = {*map(_storable, pipelines)}
        database = self._database
        names = database.listed(["table_name", "pipeline"])
        found = database.run(f"SELECT DISTINCT {names} FROM {database.named(FILES)}")
        return [table for table, pipeline in found if pipeline in wanted]

    def record(self, id: int) -> TableRecord:
        """It has no revision if nothing was ever committed to the table."""
        for version, revision, text in self._select(
            "format_version revision details", TABLES, self._is("id", id)
        ):
            self._check_format(version)
            if revision:
                details = self._parsed(text)
                try:
                    return TableRecord(
                        name=details["name"],
                        revision=revision,
                        head=details,
                        names=details["names"],
                        columns=details["columns"],
                        hidden=details["hidden"],
                        rows=details.get("rows"),
                        latest=details.get("latest"),
                        relations=Relations(
                            children=details.get("children", ()),
                            parent=details.get("parent"),
                            keyed=details.get("keyed", False),
                            post_sql=details.get("post_sql", ""),
                        ),
                    )
                except (TypeError, KeyError) as error:
                    raise self._damaged(error) from None
        return TableRecord("")

    def ledger(self, id: int, table: str, record: TableRecord) -> Ledger:
        texts = [str(text) for (text,) in self._select("details", FILES, self._is("table_id", id))]
        # Entries that are made in about their order lie close together, so each pass is faster.
        texts.sort()
        # A few at a time, since JSON objects take far more memory than entries.
        arrays = (f"[{','.join(texts[at : at + 200])}]" for at in range(0, len(texts), 200))
        stored = chain.from_iterable(map(json.loads, arrays))
        try:
            ledger = parse_ledger(table, record.revision, record.head, stored)
            order = attrgetter("loaded_at", "source", "path", "member")
            return replace(ledger, entries=sorted(ledger.entries, key=order))
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(error) from None

    def has_entries(self, id: int) -> bool:
        where = self._is("table_id", id)
        return bool(
            self._database.first(f"SELECT 1 FROM {self._database.named(FILES)} WHERE {where}")
        )

    def absent(self, id: int, table: str) -> set[int]:
        """The entries that should have rows, and have none in this table."""
        database = self._database
        entry, count = (f"f.{database.quote(name)}" for name in ("id", "row_count"))
        found = database.probe(
            f"SELECT {entry} FROM {database.named(FILES)} f WHERE f.{self._is('table_id', id)} "
            f"AND {count} > 0 AND {database.absent(database.named(table), entry)}"
        )
        return {entry for (entry,) in found}

    def rejects(self, id: int, limit: int) -> list[tuple[int, Reject]]:
        database = self._database
        names = database.listed(["file_id", "line", "text", "reason"])
        order = database.listed(["file_id", "line"])
        found = database.top(
            f"SELECT {names} FROM {database.named(REJECTS)} "
            f"WHERE {self._is('table_id', id)} ORDER BY {order}",
            limit,
        )
        return [(entry, Reject(*rest)) for entry, *rest in found]

    def claim(self, id: int, name: str) -> TableRecord:
        """Lock the table's row until the transaction ends, and read it."""
        database, where = self._database, self._is("id", id)
        database.identify_rows(REJECTS)
        mode = database.quote("mode")
        database.run(f"UPDATE {database.named(TABLES)} SET {mode} = {mode} WHERE {where}")
        if not self._select("id", TABLES, where):
            try:
                self._insert(TABLES, [(id, name, LEDGER_FORMAT, "", "", "")])
            except Exception as error:
                if database.verdict(error) != "refused":
                    raise
                raise Stale(f"Another run is writing table {name}.") from None
            # Entries may have outlived a row that was deleted by hand.
            self.purge(id)
        return self.record(id)

    def save(self, id: int, record: TableRecord, ledger: Ledger) -> str:
        """Write the table's row, which `claim` has made, and give its new revision."""
        revision = uuid.uuid4().hex
        details = {
            "name": record.name,
            "names": record.names,
            "columns": record.columns,
            "hidden": record.hidden,
            "rows": record.rows,
            "latest": record.latest,
            "children": record.relations.children,
            "parent": record.relations.parent,
            "keyed": record.relations.keyed,
            "post_sql": record.relations.post_sql,
        }
        values = {
            "format_version": LEDGER_FORMAT,
            "revision": revision,
            "mode": ledger.mode and ledger.mode.name,
            "details": json.dumps(details | dump_head(ledger)),
        }
        self._database.update(self._database.named(TABLES), values, self._is("id", id))
        return revision

    def forget(self, id: int) -> None:
        """Delete the record of a table that has no entries of its own."""
        self._database.run(f"DELETE FROM {self._database.named(TABLES)} WHERE {self._is('id', id)}")

    def purge(self, id: int) -> None:
        for table in (FILES, REJECTS):
            where = self._is("table_id", id)
            self._database.run(f"DELETE FROM {self._database.named(table)} WHERE {where}")

    def _delete(self, table: str, name: str, id: int, ids: Iterable[int]) -> None:
        database = self._database
        for condition in lists(database.quote(name), ids):
            # The id alone leads to the row in `_ketl_files`.
            where = condition if table == FILES else f"{self._is('table_id', id)} AND {condition}"
            database.run(f"DELETE FROM {database.named(table)} WHERE {where}")

    def write(
        self,
        id: int,
        name: str,
        removed: Iterable[int],
        updates: Sequence[Entry],
        loads: Sequence[FileLoad],
    ) -> None:
        loaded = {load.entry.id: load.entry for load in loads}
        gone = {*removed, *loaded}
        written = {entry.id: entry for entry in updates if entry.id not in gone} | loaded
        self._delete(REJECTS, "file_id", id, gone - {x.entry.id for x in loads if x.extends})
        self._delete(FILES, "id", id, gone | written.keys())
        self._insert(FILES, (_row(id, name, entry) for entry in written.values()))
        rejects = (
            (id, name, load.entry.id, load.file.label, *reject)
            for load in loads
            for rows in load.rows
            for reject in rows.rejects
        )
        self._insert(REJECTS, rejects)

    def extension(self, id: int, load: FileLoad, displaced: int) -> FileLoad:
        """The load without the rejects that its entry has already, and with its true counts."""
        where = f"{self._is('table_id', id)} AND {self._is('file_id', load.entry.id)}"
        known = [text for (text,) in self._select("text", REJECTS, where)]
        texts = set(known)
        made = [
            replace(rows, rejects=tuple(r for r in rows.rejects if _storable(r.text) not in texts))
            for rows in load.rows
        ]
        rejected = len(known) + sum(len(rows.rejects) for rows in made)
        entry = load.entry._replace(rows=load.entry.rows - displaced, rejected=rejected)
        return replace(load, entry=entry, rows=made)

    def _insert(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        import pyarrow as pa

        from ketl import arrays

        names, rows = _COLUMNS[table].split(), iter(rows)
        while some := list(islice(rows, 10_000)):
            columns = [
                arrays.integers(v) if name in _NUMBERS else arrays.strings([*map(_storable, v)])
                for name, v in zip(names, zip(*some, strict=True), strict=True)
            ]
            self._database.insert(
                self._database.named(table), [pa.Table.from_arrays(columns, names)]
            )


def _kind(name: str) -> Kind:
    return "integer" if name in _NUMBERS else "text"


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def _row(id: int, table: str, e: Entry) -> tuple[Any, ...]:
    details = json.dumps(dump_entry(e))
    plain = (e.url, e.path, e.member, e.sha256, e.size, e.rows, e.loaded_at, e.pipeline, e.run)
    return (e.id, id, table, *plain, e.code, number(e.pipeline, e.slot), details)
