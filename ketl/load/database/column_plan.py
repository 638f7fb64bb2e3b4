"""A table's columns, and what a run's files ask of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ketl.columns import FILE_COLUMN, Column, Columns, widen
from ketl.load.database.dialects.base import Database, SQLColumn, Uses
from ketl.load.destination import Refused

# Names that ketl's own queries use beside a table's columns.
RANK, PLACE = "_ketl_rank", "_ketl_place"
UNDECIDED = Column("null")
# For each column that files bring, the entry ids that bring each type.
Seen = Mapping[str, Mapping[Column, list[int]]]


@dataclass(frozen=True)
class TableColumns:
    # The table's column for each column of the files.
    names: dict[str, str] = field(default_factory=dict)
    # The table's columns that ketl made and may change. The others are the user's.
    own: dict[str, Column] = field(default_factory=dict)


@dataclass(frozen=True)
class ColumnPlan:
    """How to get from one layout to the next."""

    layout: TableColumns
    # The SQL type of each of ketl's columns.
    types: dict[str, str]
    added: dict[str, str]
    retyped: dict[str, str]
    # Retyped columns whose present values are all on their way out.
    emptied: set[str]
    dropped: list[str]
    # A new table takes the old one's place.
    rebuild: bool


@dataclass
class ColumnPlanner:
    database: Database
    table: str
    fields: Mapping[str, SQLColumn]
    held: TableColumns
    renew: bool
    frozen: bool
    # The files' columns that rows are matched or sorted by.
    indexed: Collection[str]
    # Which of these columns have no value in any row that stays.
    blank: Callable[[Collection[str]], set[str]]
    # The files' columns that make the primary key.
    primary: Collection[str] = ()
    may_rebuild: bool = True

    @cached_property
    def uses(self) -> Uses:
        return self.database.uses(self.table, list(self.held.own))

    @property
    def is_bare(self) -> bool:
        """Whether the table has nothing but what ketl gave it."""
        return self.fields.keys() <= {*self.held.own, FILE_COLUMN} and not self.uses.attached

    @cached_property
    def replaceable(self) -> bool:
        return self.may_rebuild and self.renew and bool(self.fields) and self.is_bare

    def plan(self, seen: Seen, common: Columns) -> ColumnPlan:
        """`common` has the types for columns that have none yet. Raises Refused."""
        self.held = held = self._adopted(seen)
        declare = self.database.declare
        decided = [held.names.get(name) for name in seen if common[name].kind != "null"]
        free = self.blank(
            [n for n, c in held.own.items() if self.renew or (c == UNDECIDED and n in decided)]
        )
        wanted = {held.names.get(name) for name in seen}
        spent = {n for n in free if self.renew and n not in wanted and n not in self.uses.needed}
        names = self._names(seen, spent)

        own: dict[str, Column] = {}
        culprits: dict[int, str] = {}
        for name, types in seen.items():
            physical = names[name]
            if physical in held.own:
                fresh = common[name] if physical in free else None
                own[physical] = self._evolved(name, physical, types, fresh, culprits)
            elif physical not in self.fields:
                own[physical] = common[name]
                if self.frozen:
                    reason = (
                        f"it has a new column {name!r}, and the table's schema is frozen. Leave it "
                        "out with `columns`, add it to the table, or turn off `freeze_schema`."
                    )
                    culprits |= {id: reason for ids in types.values() for id in ids}
        if culprits:
            raise Refused.of(culprits)

        dropped = [name for name in held.own if name in spent and name not in own]
        own |= {n: column for n, column in held.own.items() if n not in own and n not in dropped}
        indexed = {names[name] for name in self.indexed if name in names}
        primary = {names[name] for name in self.primary if name in names}

        def indexable(name: str, sql: str) -> str:
            if name in primary:
                return self.database.keyed(sql, len(primary))
            return self.database.indexable(sql, len(indexed)) if name in indexed else sql

        sql = {name: indexable(name, declare(column)) for name, column in own.items()}
        added = {name: sql[name] for name in own if name not in held.own}
        retyped = {
            name: sql[name]
            for name, old in held.own.items()
            if name in own
            and (
                declare(own[name]) != declare(old)
                or indexable(name, self.fields[name].sql) != self.fields[name].sql
            )
        }
        emptied = {
            n for n in retyped if not _casts(held.own[n], own[n]) or held.own[n] == UNDECIDED
        }
        differs = bool(retyped) or list(own) != list(held.own)
        rebuild = self.renew and differs and self.replaceable
        return ColumnPlan(TableColumns(names, own), sql, added, retyped, emptied, dropped, rebuild)

    def _adopted(self, seen: Seen) -> TableColumns:
        """A column that bears ketl's mark may be missing from the ledger, as after a restore."""
        names = dict(self.held.names)
        nameless = self.held.own.keys() - names.values()
        for name in seen if nameless else ():
            for physical in (self.database.physical(name, distinct) for distinct in (True, False)):
                if name not in names and physical in nameless:
                    names[name] = physical
        return TableColumns(names, self.held.own)

    def _names(self, seen: Seen, spent: set[str]) -> dict[str, str]:
        database = self.database
        # A user's NOT NULL column that is no longer delivered goes back to its default.
        released = spent | {n for n, found in self.fields.items() if self.renew and found.required}
        names = {k: n for k, n in self.held.names.items() if k in seen or n not in released}
        # Where DROP COLUMN must wait for the commit, its name is not free before then.
        gone = spent if spent and (database.transactional or self.replaceable) else ()
        unclaimed = [n for n in self.fields if n not in (*names.values(), *gone, FILE_COLUMN)]
        taken = {
            database.fold(n) for n in (*self.fields, FILE_COLUMN, RANK, PLACE) if n not in gone
        }
        new = {name: database.physical(name) for name in seen if name not in names}
        # A column of the user's that is spelled exactly so goes before one in another case.
        for name in sorted(new, key=lambda name: new[name] not in unclaimed):
            physical = new[name]
            alike = [n for n in unclaimed if n.lower() == physical.lower()]
            if alike:
                physical = physical if physical in alike else alike[0]
                unclaimed.remove(physical)
            elif database.fold(physical) in taken or physical in self.fields:
                physical = database.physical(name, distinct=True)
            taken.add(database.fold(physical))
            names[name] = physical
        return names

    def _evolved(
        self,
        name: str,
        physical: str,
        types: Mapping[Column, list[int]],
        fresh: Column | None,
        culprits: dict[int, str],
    ) -> Column:
        """The next type of one of ketl's columns. `fresh` is given if it holds no value."""
        old = self.held.own[physical]
        if fresh and self._may_become(physical, old, fresh):
            return fresh
        # It is stored as text, and somebody has put some there or depends on that.
        column = Column("text") if old == UNDECIDED and {*types} != {UNDECIDED} else old
        for new, ids in types.items():
            wider = widen(column, new) or (new if self.renew and _casts(column, new) else None)
            if wider is None:
                reason = (
                    f"column {name!r} holds {_told(column)} values, and this file has "
                    f"{_told(new)} ones. Give it one type with `dtypes`"
                    + (", or remove the rows, views or indexes that use it." if self.renew else ".")
                )
                culprits |= dict.fromkeys(ids, reason)
            elif self._may_become(physical, old, wider):
                column = wider
            else:
                # The type stays, and each value must fit it exactly.
                column = column._replace(digits=max(column.digits, new.digits))
        return column

    def _may_become(self, physical: str, old: Column, new: Column) -> bool:
        database = self.database
        if database.declare(old) == database.declare(new):
            return True
        if (self.frozen and old != UNDECIDED) or physical in self.uses.fixed:
            return False
        return _casts(old, new) or database.transactional or self.replaceable


def _casts(old: Column, new: Column) -> bool:
    """Whether every database turns values of one type into the other without loss."""
    if new.kind == "text" and old.kind in ("integer", "decimal", "date"):
        return True
    wider = widen(old, new)
    return wider is not None and (wider.kind, wider.scale) == (new.kind, new.scale)


def _told(column: Column) -> str:
    long = column.kind == "integer" and column.digits > 15
    return f"{column.digits}-digit integer" if long else column.kind
