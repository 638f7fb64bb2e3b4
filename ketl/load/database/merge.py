"""Showing one row for each key, out of a shadow table that has the rows of every file."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

import pyarrow as pa

from ketl import arrays, modes
from ketl.columns import FILE_COLUMN, PARENT_COLUMN, ROW_COLUMN, Column
from ketl.globs import natural
from ketl.ledger import Entry, as_columns
from ketl.load.database.column_plan import PLACE, RANK, TableColumns
from ketl.load.database.dialects.base import Database, Reference, among, lists
from ketl.load.database.faults import brief
from ketl.load.database.table import count_rows, delete_where, update_rows
from ketl.load.database.upsert import Upsert, require_unreferred
from ketl.load.destination import Refused, TableChange

_NUMBERS = ("boolean", "integer", "float", "decimal")

log = logging.getLogger("ketl.load")


def has_unique_keys(database: Database, target: str, key: Sequence[str]) -> bool:
    """Whether no row has a null in the key, and no two rows share one."""
    if len(key) == 1:
        # Quicker than grouping, and not every database has it for several columns.
        counts = f"COUNT(*) - COUNT(DISTINCT {database.listed(key)})"
        return not database.run(f"SELECT {counts} FROM {target}")[0][0]
    keyless = "".join(f" OR {database.quote(name)} IS NULL" for name in key)
    faulty = f"FROM {target} GROUP BY {database.listed(key)} HAVING COUNT(*) > 1{keyless}"
    # With a LIMIT, the database would plan for finding one early.
    return not database.run(f"SELECT COUNT(*) FROM (SELECT 1 AS n {faulty}) a")[0][0]


def refuse_null_keys(
    database: Database, target: str, key: Mapping[str, str], ids: Collection[int]
) -> None:
    """Raise Refused for those of these entries that have one. `key` gives each name's column."""
    culprits: dict[int, str] = {}
    for name, physical in key.items():
        reason = (
            f"a row has null in its key {name!r}. Drop or fill such rows in `transform`, "
            "or choose another `key`."
        )
        for condition in lists(database.file, ids):
            where = f"{condition} AND {database.quote(physical)} IS NULL"
            found = database.run(f"SELECT DISTINCT {database.file} FROM {target} WHERE {where}")
            culprits |= {id: reason for (id,) in found}
    if culprits:
        raise Refused.of(culprits)


class Merge:
    """Use it within one transaction: `prepare`, `touch` around each change, then `refresh`.

    With `everything`, all keys count as touched.
    """

    def __init__(
        self,
        database: Database,
        id: int,
        shadow: str,
        change: TableChange,
        layout: TableColumns,
        everything: bool,
    ) -> None:
        mode = change.destination.mode
        assert isinstance(mode, modes.Merge)
        self._database, self._mode, self._layout, self._change = database, mode, layout, change
        self._prefix = f"_ketl_merge_{id:012x}"
        self._shadow_name, self._shadow = shadow, database.named(shadow)
        self._types = {name: field.sql for name, field in database.fields(shadow).items()}
        self._names = [*layout.names.values(), FILE_COLUMN]
        self.key = [layout.names[name] for name in mode.key]
        self._order = [layout.names[name] for name in mode.order_by]
        self._everything = everything
        # For each entry that was extended, how many of its earlier rows have gone.
        self.displaced: dict[int, int] = {}
        # A table of the ids of the rows that may have won or lost, for their children to follow.
        self.affected: str | None = None
        self._untouched: int | None = None
        # How many of the touched keys the table shows, if that is known.
        self._shown: int | None = None
        # The entries whose versions were compared, and conditions for their rows that differ.
        self._compared: Collection[int] = ()
        self._differing: Sequence[str] = ()
        # Each key has one row in the shadow, so there is nothing to rank.
        self._uncontested = False
        self._deletes = self._deletion()

    def _deletion(self) -> str | None:
        """A condition for the rows that remove their key. None if no row can."""
        name, names = self._mode.deleted, self._layout.names
        if name is None:
            return None
        if name not in names:
            self._check_spelling(name)
            return None
        column, sql = self._database.quote(names[name]), self._types[names[name]].lower()
        given = as_columns(self._change.after.columns or frozenset()).get(name)
        held = self._layout.own.get(names[name], given)
        if "bool" in sql:
            return f"{column} = TRUE"
        # A flag spelled 0/1 or N/Y is never null, and must not remove every key.
        if "char" in sql or "text" in sql:
            return f"LOWER({column}) NOT IN ('0', 'f', 'false', 'n', 'no')"
        if sql in ("tinyint(1)", "bit") or (held and held.kind in _NUMBERS):
            return f"{column} <> 0"
        return f"{column} IS NOT NULL"

    def _check_spelling(self, name: str) -> None:
        """Many publishers write the column only with a deletion, so its absence is no fault."""
        names = {known.lower(): known for known in self._layout.names}
        if near := get_close_matches(name.lower(), names, n=1, cutoff=0.9):
            raise Refused(
                f"`deleted` names {name!r}, and there is no such column. "
                f"Did you mean {names[near[0]]!r}?"
            )
        table = self._change.ledger.table
        log.warning("Table %s has no column %r so far, so `deleted` removes nothing.", table, name)

    def prepare(self, referred: bool) -> None:
        """`referred` says that `upsert` will follow."""
        database, integer = self._database, self._database.declare(Column("integer"))

        def temporary(suffix: str, types: Mapping[str, str], key: list[str]) -> str:
            return database.temporary(f"{self._prefix}_{suffix}", types, key)

        self._ranks = temporary("ranks", {FILE_COLUMN: integer, RANK: integer}, [FILE_COLUMN])
        keys = {name: self._types[name] for name in self.key}
        self._touched = temporary("keys", keys, self.key if referred else [])
        self._winners = temporary("winners", {name: self._types[name] for name in self._names}, [])
        self._temporary = [self._ranks, self._touched, self._winners]
        if ROW_COLUMN in self._layout.names and not self._everything:
            self.affected = temporary("affected", {PARENT_COLUMN: integer}, [])
            self._temporary.append(self.affected)
        if self._deletes:
            self._deleted = temporary("deleted", keys, self.key)
            self._temporary.append(self._deleted)

    def finish(self) -> None:
        for target in self._temporary:
            self._database.drop_temporary(target)

    def touch(self, ids: Collection[int]) -> None:
        """Note the keys that these entries have now."""
        key = self._database.listed(self.key)
        for condition in () if self._everything else lists(self._database.file, ids):
            rows = f"SELECT {key} FROM {self._shadow} WHERE {condition}"
            self._database.run(f"INSERT INTO {self._touched} ({key}) {rows}")

    @property
    def can_compare(self) -> bool:
        """Whether equal rows surely need no work: the user's types may take others for equal."""
        own = self._layout.own.keys() >= {*self._layout.names.values()}
        in_full = self._everything or self.affected or self._change.renew
        return own and self._database.groups_exactly and not in_full

    @contextmanager
    def comparing(self, ids: Collection[int], table: str) -> Iterator[str]:
        """Give a target for these entries' new versions, and then replace only what differs.

        A row is left alone if it comes once in each version, and the table shows it unchanged.
        """
        database, new, shadow = self._database, self._winners, self._shadow
        yield new
        own = among(database.file, ids)
        names, key, side = database.listed(self._names), database.listed(self.key), database.other
        sides = " UNION ALL ".join(
            f"SELECT {names}, {bit} AS {side} FROM {target} WHERE {own}"
            for bit, target in ((1, new), (2, shadow), (4, database.named(table)))
        )
        # Indexed, since statistics may know nothing of these entries, and so favour loops.
        types = {name: self._types[name] for name in self.key}
        keys = database.temporary(f"{self._prefix}_differing", types, self.key)
        self._temporary.append(keys)
        with database.grouping_rows():
            database.run(
                f"INSERT INTO {keys} ({key}) SELECT DISTINCT {key} FROM ({sides}) a "
                f"GROUP BY {names} HAVING COUNT(*) <> 3 OR SUM({side}) <> 7"
            )
        database.analyze(keys)
        database.run(f"INSERT INTO {self._touched} ({key}) SELECT {key} FROM {keys}")
        listed = f"{own} AND ({key}) IN (SELECT {key} FROM {keys})"
        database.run(f"DELETE FROM {shadow} WHERE {listed}")
        # A null key matches nothing, and must get to where `check` finds it.
        self._compared, self._differing = ids, [listed, f"{own} AND ({self._keyless})"]
        for where in self._differing:
            database.run(f"INSERT INTO {shadow} ({names}) SELECT {names} FROM {new} WHERE {where}")
        database.run(f"DELETE FROM {new}")

    @property
    def _keyless(self) -> str:
        return " OR ".join(f"{self._database.quote(name)} IS NULL" for name in self.key)

    @contextmanager
    def extending(self, id: int) -> Iterator[str]:
        """Give a target for an entry's new rows, which then displace its others of their keys."""
        database, new = self._database, self._winners
        yield new
        database.analyze(new, self.key)
        # "+ 0" keeps the database from walking through all of the entry's rows.
        own = f"{self._shadow}.{database.file} + 0 = {id}"
        self.displaced[id] = self._count(self._shadow, new, own)
        self._note_affected(new)
        database.delete_keys(self._shadow_name, new, self.key, own)
        names, key = database.listed(self._names), database.listed(self.key)
        database.run(f"INSERT INTO {self._shadow} ({names}) SELECT {names} FROM {new}")
        if not self._everything:
            database.run(f"INSERT INTO {self._touched} ({key}) SELECT {key} FROM {new}")
        database.run(f"DELETE FROM {new}")

    def _note_affected(self, keys: str) -> None:
        if self.affected:
            row, link = map(self._database.quote, (ROW_COLUMN, PARENT_COLUMN))
            rows = f"SELECT {self._shadow}.{row} FROM {self._having(self._shadow, keys)}"
            self._database.run(f"INSERT INTO {self.affected} ({link}) {rows}")

    def note_size(self, table: str) -> None:
        """Call it before the table changes, and `size` will need to count only touched keys."""
        before = self._change.ledger.rows
        if before and not (self._everything or self._change.renew):
            self._untouched = before - self._count(self._database.named(table), self._touched)

    def size(self, table: str) -> int:
        if self._untouched is None or self._untouched < 0:
            return count_rows(self._database, table)
        if self._shown is not None:
            return self._untouched + self._shown
        with self._database.looking_up_keys():
            return self._untouched + self._count(self._database.named(table), self._touched)

    def _count(self, target: str, keys: str, where: str = "1 = 1") -> int:
        """How many of the target's rows have one of these keys."""
        rows = f"{self._having(target, keys)} AND {where}"
        return int(self._database.run(f"SELECT COUNT(*) FROM {rows}")[0][0])

    def _having(self, target: str, keys: str) -> str:
        other = self._database.other
        distinct = f"(SELECT DISTINCT {self._database.listed(self.key)} FROM {keys}) {other}"
        return f"{distinct} CROSS JOIN {target} WHERE {self._same(target, other)}"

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
            columns = [arrays.integers(list(ranks)), arrays.integers(list(ranks.values()))]
            database.insert(self._ranks, [pa.Table.from_arrays(columns, [FILE_COLUMN, RANK])])
        database.analyze(self._ranks)
        if self._everything:
            database.analyze(self._shadow, [*self.key, FILE_COLUMN])
        else:
            database.analyze(self._touched)
        self._note_affected(self._touched)
        if self._everything and has_unique_keys(database, self._shadow, self.key):
            self._uncontested = True
            return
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
        rows = self._shadow if self._everything else self._touched
        if not database.first(f"SELECT 1 FROM {rows} WHERE {self._keyless}"):
            return
        key = dict(zip(self._mode.key, self.key, strict=True))
        refuse_null_keys(database, self._shadow, key, ids)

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
        if self._uncontested:
            database.run(f"INSERT INTO {target} ({names}) SELECT {names} FROM {self._shadow}")
            return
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

    def _select_shown(self, target: str) -> None:
        """The winners, less those that remove their key. Such keys are noted in `_deleted`."""
        database = self._database
        self._select_winners(target)
        if self._deletes:
            key, rows = database.listed(self.key), f"FROM {target} WHERE {self._deletes}"
            database.run(f"INSERT INTO {self._deleted} ({key}) SELECT {key} {rows}")
            database.run(f"DELETE {rows}")
            database.analyze(self._deleted)

    def fill(self, table: str) -> None:
        """Put the winners in a table that is empty."""
        self._select_shown(self._database.named(table))

    def upsert(self, table: str, gone: Collection[int], upsert: Upsert) -> None:
        """Refresh a table by the key that foreign keys refer to. The deletes are left to do."""
        database = self._database
        target = database.named(table)
        self._select_shown(upsert.source)
        file, same_key = f"{target}.{database.file}", set(upsert.key) == set(self.key)
        outgoing = f"{file} IS NOT NULL" if self._everything else among(file, gone)
        if not same_key:
            # A winner also displaces the row that has its key now.
            keys = self._shadow if self._everything else self._touched
            outgoing += f" OR {self._has_key(table, keys)}"
        if self._deletes:
            outgoing += f" OR {self._has_key(table, self._deleted)}"
        upsert.write(f"({outgoing})", {}, overwrite=same_key)

    def _has_key(self, table: str, keys: str) -> str:
        """A condition for the table's rows that have one of these keys."""
        target, other = self._database.named(table), self._database.other
        return f"EXISTS (SELECT 1 FROM {keys} {other} WHERE {self._same(other, target)})"

    def orphaned(self, table: str) -> str:
        """A condition for the table's rows whose key no file has."""
        return f"NOT {self._has_key(table, self._shadow)}"

    def refresh(
        self, table: str, gone: Collection[int], references: Sequence[Reference] = ()
    ) -> None:
        """Delete, update and insert, so that a key that stays keeps its row."""
        database = self._database
        target, file, other = database.named(table), database.file, database.other
        self._select_shown(self._winners)
        database.analyze(self._winners, self.key)
        match = self._same(other, target)
        orphaned = self.orphaned(table)
        if self._everything:
            # An earlier mode or key may have left several rows for one key.
            key = database.listed(self.key)
            doubles = f"SELECT {key} FROM {target} GROUP BY {key} HAVING COUNT(*) > 1"
            database.run(f"INSERT INTO {self._touched} ({key}) {doubles}")
            doubled = self._has_key(table, self._touched)
            reason = "Several of them have one `key`. Delete all but one of each first."
            require_unreferred(database, table, references, doubled, reason)
            delete_where(database, table, f"{file} IS NOT NULL AND {orphaned}")
            database.delete_keys(table, self._touched, self.key, f"{target}.{file} IS NOT NULL")
        for condition in () if self._everything else lists(file, {*gone} - {*self._compared}):
            delete_where(database, table, f"{condition} AND {orphaned}")
        for condition in self._differing:
            delete_where(database, table, f"{condition} AND {orphaned}")
        if self._deletes:
            database.delete_keys(table, self._deleted, self.key, "1 = 1")
        others = [name for name in self._names if name not in self.key]
        update_rows(database, table, self._winners, match, others)
        names = database.listed(self._names)
        rows = f"SELECT {names} FROM {self._winners} w"
        # PostgreSQL would scan an empty table once for each row, while it fills.
        if database.first(f"SELECT 1 FROM {target}"):
            rows += f" WHERE NOT EXISTS (SELECT 1 FROM {target} t WHERE {self._same('t', 'w')})"
        database.run(f"{database.insert_into} {target} ({names}) {rows}")
        self._shown = int(database.run(f"SELECT COUNT(*) FROM {self._winners}")[0][0])
