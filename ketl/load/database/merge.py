"""Showing one row for each key, out of a shadow table that has the rows of every file."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from ketl import modes
from ketl.columns import FILE_COLUMN, Column
from ketl.globs import natural
from ketl.ledger import Entry
from ketl.load.database.column_plan import PLACE, RANK, TableColumns
from ketl.load.database.dialects.base import Database, Reference, among, lists
from ketl.load.database.faults import brief
from ketl.load.database.table import delete_where
from ketl.load.database.upsert import Upsert, require_unreferred
from ketl.load.destination import Refused


class Merge:
    """Use it within one transaction: `prepare`, `touch` around each change, then `refresh`.

    With `everything`, all keys count as touched.
    """

    def __init__(
        self,
        database: Database,
        id: int,
        shadow: str,
        mode: modes.Merge,
        layout: TableColumns,
        everything: bool,
    ) -> None:
        self._database, self._mode, self._layout = database, mode, layout
        self._prefix = f"_ketl_merge_{id:012x}"
        self._shadow = database.named(shadow)
        self._types = {name: field.sql for name, field in database.fields(shadow).items()}
        self._names = [*layout.names.values(), FILE_COLUMN]
        self.key = [layout.names[name] for name in mode.key]
        self._order = [layout.names[name] for name in mode.order_by]
        self._everything = everything

    def prepare(self, referred: bool) -> None:
        """`referred` says that `upsert` will follow."""
        database, integer = self._database, self._database.declare(Column("integer"))

        def temporary(suffix: str, types: Mapping[str, str], key: list[str]) -> str:
            return database.temporary(f"{self._prefix}_{suffix}", types, key)

        self._ranks = temporary("ranks", {FILE_COLUMN: integer, RANK: integer}, [FILE_COLUMN])
        keys = {name: self._types[name] for name in self.key}
        self._touched = temporary("keys", keys, self.key if referred else [])
        self._winners = temporary("winners", {name: self._types[name] for name in self._names}, [])

    def finish(self) -> None:
        for target in (self._ranks, self._touched, self._winners):
            self._database.drop_temporary(target)

    def touch(self, ids: Collection[int]) -> None:
        """Note the keys that these entries have now."""
        key = self._database.listed(self.key)
        for condition in () if self._everything else lists(self._database.file, ids):
            rows = f"SELECT {key} FROM {self._shadow} WHERE {condition}"
            self._database.run(f"INSERT INTO {self._touched} ({key}) {rows}")

    def _same(self, left: str, right: str) -> str:
        return " AND ".join(
            f"{left}.{n} = {right}.{n}" for n in map(self._database.quote, self.key)
        )

    @property
    def _scope(self) -> str:
        """The shadow's rows `s` for the touched keys, each with its file's rank `r`."""
        database = self._database
        # CROSS JOIN makes SQLite keep this order. "+ 0" hides the column's statistics, which know
        # no new file: PostgreSQL would expect no rows, and compare each row with every key.
        file = database.file
        rows = f"{self._shadow} s CROSS JOIN {self._ranks} r WHERE r.{file} = s.{file} + 0"
        if self._everything:
            return f"FROM {rows}"
        keys = f"SELECT DISTINCT {database.listed(self.key)} FROM {self._touched}"
        return f"FROM ({keys}) k CROSS JOIN {rows} AND {self._same('s', 'k')}"

    @property
    def _best_first(self) -> list[str]:
        database, terms = self._database, []
        direction = "DESC" if self._mode.prefer == "greatest" else "ASC"
        for name in self._order:
            value = f"s.{database.quote(name)}"
            sortable = database.sortable(value, self._layout.own.get(name), self._types[name])
            terms += [f"CASE WHEN {value} IS NULL THEN 1 ELSE 0 END", f"{sortable} {direction}"]
        return terms

    def check(self, entries: Mapping[int, Entry], incoming: Collection[int]) -> None:
        """Rank the files, and raise Refused for a null key or a tie."""
        database = self._database
        paths = {(entry.path, entry.member) for entry in entries.values()}
        ordered = sorted(paths, key=lambda pair: (natural(pair[0]), natural(pair[1])))
        places = {pair: place for place, pair in enumerate(ordered)}
        ranks = {id: places[entry.path, entry.member] for id, entry in entries.items()}
        if ranks:
            table = pa.table({FILE_COLUMN: list(ranks), RANK: list(ranks.values())})
            database.insert(self._ranks, [table])
        database.analyze(self._ranks)
        database.analyze(self._shadow if self._everything else self._touched)
        self._check_nulls(entries if self._everything else incoming)
        if (incoming or self._everything) and (tie := self._tie()):
            *values, rank = tie
            key = ", ".join(f"{n}={brief(v)}" for n, v in zip(self._mode.key, values, strict=True))
            reason = (
                f"two different rows have the key {key}, and nothing decides between them. Add a "
                "column to `key` or `order_by`, or drop one of the rows in `transform`."
            )
            tied = [id for id in ranks if ranks[id] == rank]
            suspects = [id for id in tied if id in incoming] or tied[-1:]
            raise Refused(reason, {suspects[0]: reason} if len(suspects) == 1 else {})

    def _check_nulls(self, ids: Collection[int]) -> None:
        database = self._database
        culprits: dict[int, str] = {}
        for name, physical in zip(self._mode.key, self.key, strict=True):
            reason = (
                f"a row has null in its key {name!r}. Drop or fill such rows in `transform`, "
                "or choose another `key`."
            )
            for condition in lists(database.file, ids):
                where = f"{condition} AND {database.quote(physical)} IS NULL"
                found = database.run(
                    f"SELECT DISTINCT {database.file} FROM {self._shadow} WHERE {where}"
                )
                culprits |= {id: reason for (id,) in found}
        if culprits:
            raise Refused.of(culprits)

    def _tie(self) -> tuple[object, ...] | None:
        """A key and rank whose best rows differ. It counts even while another file wins the key,
        so that the result does not depend on which came first."""
        database = self._database
        rank, place = database.quote(RANK), database.quote(PLACE)
        level = list(dict.fromkeys([*self.key, *self._order]))
        grouped = f"GROUP BY {database.listed(level, 's.')}, r.{rank} HAVING COUNT(*) > 1"
        # Comparing whole rows is slow, and most files never need it.
        if not database.first(f"SELECT 1 {self._scope} {grouped}"):
            return None
        names = self._names[:-1]
        within = f"{database.listed(self.key, 's.')}, s.{database.file}"
        best = f"RANK() OVER (PARTITION BY {within} ORDER BY {', '.join(self._best_first)})"
        best = best if self._order else "1"
        rows = f"SELECT {database.listed(names, 's.')}, r.{rank}, {best} AS {place}"
        values = ", ".join(database.comparable(name, self._types[name]) for name in names)
        tops = f"SELECT DISTINCT {values}, {rank} FROM ({rows} {self._scope}) a WHERE {place} = 1"
        found: tuple[object, ...] | None = database.first(
            f"SELECT {database.listed(self.key)}, {rank} FROM ({tops}) b "
            f"GROUP BY {database.listed(level)}, {rank} HAVING COUNT(*) > 1"
        )
        return found

    def _select_winners(self, target: str) -> None:
        database = self._database
        names, place = database.listed(self._names), database.quote(PLACE)
        order = ", ".join(
            [*self._best_first, f"r.{database.quote(RANK)} DESC", f"s.{database.file}"]
        )
        window = (
            f"ROW_NUMBER() OVER (PARTITION BY {database.listed(self.key, 's.')} ORDER BY {order})"
        )
        rows = f"SELECT {database.listed(self._names, 's.')}, {window} AS {place} {self._scope}"
        database.run(
            f"INSERT INTO {target} ({names}) SELECT {names} FROM ({rows}) a WHERE {place} = 1"
        )

    def fill(self, table: str) -> None:
        """Put the winners in a table that is empty."""
        self._select_winners(self._database.named(table))

    def upsert(self, table: str, gone: Collection[int], upsert: Upsert) -> None:
        """Refresh a table by the key that foreign keys refer to. The deletes are left to do."""
        database = self._database
        target, other = database.named(table), database.other
        self._select_winners(upsert.source)
        file, same_key = f"{target}.{database.file}", set(upsert.key) == set(self.key)
        outgoing = f"{file} IS NOT NULL" if self._everything else among(file, gone)
        if not same_key:
            # A winner also displaces the row that has its key now.
            keys = self._shadow if self._everything else self._touched
            outgoing += (
                f" OR EXISTS (SELECT 1 FROM {keys} {other} WHERE {self._same(other, target)})"
            )
        upsert.write(f"({outgoing})", {}, overwrite=same_key)

    def orphaned(self, table: str) -> str:
        """A condition for the table's rows whose key no file has."""
        target, other = self._database.named(table), self._database.other
        return (
            f"NOT EXISTS (SELECT 1 FROM {self._shadow} {other} WHERE {self._same(other, target)})"
        )

    def refresh(
        self, table: str, gone: Collection[int], references: Sequence[Reference] = ()
    ) -> None:
        """Delete, update and insert, so that a key that stays keeps its row."""
        database = self._database
        target, file, other = database.named(table), database.file, database.other
        self._select_winners(self._winners)
        database.analyze(self._winners)
        match = self._same(other, target)
        orphaned = self.orphaned(table)
        if self._everything:
            # An earlier mode or key may have left several rows for one key.
            key = database.listed(self.key)
            doubles = f"SELECT {key} FROM {target} GROUP BY {key} HAVING COUNT(*) > 1"
            database.run(f"INSERT INTO {self._touched} ({key}) {doubles}")
            doubled = f"EXISTS (SELECT 1 FROM {self._touched} {other} WHERE {match})"
            reason = "Several of them have one `key`. Delete all but one of each first."
            require_unreferred(database, table, references, doubled, reason)
            delete_where(database, table, f"{file} IS NOT NULL AND {orphaned}")
            database.delete_keys(target, self._touched, self.key, f"{target}.{file} IS NOT NULL")
        for condition in () if self._everything else lists(file, gone):
            delete_where(database, table, f"{condition} AND {orphaned}")
        others = [name for name in self._names if name not in self.key]
        database.update_from(target, self._winners, match, others)
        names = database.listed(self._names)
        rows = f"SELECT {names} FROM {self._winners} w"
        # PostgreSQL would scan an empty table once for each row, while it fills.
        if database.first(f"SELECT 1 FROM {target}"):
            rows += f" WHERE NOT EXISTS (SELECT 1 FROM {target} t WHERE {self._same('t', 'w')})"
        database.run(f"{database.insert_into} {target} ({names}) {rows}")
