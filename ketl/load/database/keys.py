"""The primary key and the indexes that a loader asks for, and a merged table's unique key."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ketl.load.database.dialects.base import Database, number
from ketl.load.destination import Refused
from ketl.settings import as_list, suggest

_PREFIXES = ("_ketl_unique_", "_ketl_lookup_")


@dataclass(frozen=True)
class Keys:
    """What the settings ask of one table, by the files' names for its columns."""

    primary: tuple[str, ...] = ()
    indexes: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(cls, primary: Any, indexes: Any) -> Keys:
        listed = (tuple(as_list(each)) for each in as_list(indexes))
        return cls(tuple(as_list(primary)), tuple(listed))

    def __bool__(self) -> bool:
        return bool(self.primary or self.indexes)

    @property
    def columns(self) -> set[str]:
        return {*self.primary}.union(*self.indexes)

    def check(self, known: Collection[str]) -> None:
        for setting, lists in (("primary_key", [self.primary]), ("indexes", self.indexes)):
            for name in (name for each in lists for name in each if name not in known):
                hint = suggest(name, known)
                raise Refused(f"`{setting}` names {name!r}, and there is no such column. {hint}")


class _Index(NamedTuple):
    columns: tuple[str, ...]
    unique: bool

    @property
    def stem(self) -> str:
        """How its name starts. That says what it is for, also where a database cannot."""
        return f"{_PREFIXES[not self.unique]}{number(*self.columns):012x}"


class TableKeys:
    """Brings one table's keys and indexes into line. Those that the user made are left alone."""

    def __init__(
        self,
        database: Database,
        keys: Keys,
        names: Mapping[str, str],
        merged_by: Sequence[str],
        history: bool = False,
    ) -> None:
        """`names` maps the settings' names to columns. A key with any other is passed over."""
        self._database = database
        # A history is altered in place, so its key must be one that can be dropped.
        self.as_index = history and database.keys_pin_table

        def physical(key: Sequence[str]) -> tuple[str, ...]:
            return tuple(names[n] for n in key) if names.keys() >= {*key} else ()

        self.primary = physical(keys.primary)
        self._lookups = [_Index(each, False) for each in map(physical, keys.indexes) if each]
        self._merged = _Index(physical(merged_by), True)
        self._keeps_merged = True

    def inspect(self, table: str) -> None:
        """Call it for a table that stays. Only a new one gains a unique key for "merge"."""
        self._keeps_merged = self._merged.stem in self._present(table).values()

    def _present(self, table: str) -> dict[str, str]:
        """ketl's indexes, each with its stem."""
        names = self._database.indexes(table)
        return {name: name.rpartition("_")[0] for name in names if name.startswith(_PREFIXES)}

    @property
    def _indexes(self) -> list[_Index]:
        merged = self._merged
        covered = not merged.columns or {*merged.columns} == {*self.primary}
        return [*([merged] if self._keeps_merged and not covered else []), *self._lookups]

    def lacks_primary(self, table: str) -> bool:
        if not self.primary or tuple(self._database.own_key(table)) == self.primary:
            return False
        if _Index(self.primary, True).stem in self._present(table).values():
            return False
        own = self._database.own_key(table)
        return all(key == own or {*key} != {*self.primary} for key in self._unique_keys(table))

    def _unique_keys(self, table: str) -> list[list[str]]:
        """Apart from any by which a server tells rows apart."""
        fields = self._database.fields(table)
        return [key for key in self._database.unique_keys(table) if fields.keys() >= {*key}]

    def outdated_primary(self, table: str, changed: Collection[str]) -> bool:
        """Whether ketl's primary key must go, given the columns that cannot stay as they are."""
        own = self._database.own_key(table)
        return bool(own) and (tuple(own) != self.primary or not {*own}.isdisjoint(changed))

    def outdated_indexes(self, table: str, changed: Collection[str]) -> list[str]:
        wanted = [*self._indexes, _Index(self.primary, True)]
        stems = {index.stem for index in wanted if {*index.columns}.isdisjoint(changed)}
        return [name for name, stem in self._present(table).items() if stem not in stems]

    def differ(self, table: str) -> bool:
        return bool(
            self.lacks_primary(table)
            or self.outdated_primary(table, ())
            or self.outdated_indexes(table, ())
            or self._missing(table)
        )

    def _missing(self, table: str) -> list[_Index]:
        wanted = dict.fromkeys(self._indexes)
        present = self._present(table).values() if wanted else ()
        return [index for index in wanted if index.stem not in present]

    def add_primary(self, table: str) -> None:
        """Beside a key of the user's, which may be the primary one, it is a unique index."""
        if not self.lacks_primary(table):
            return
        if self._database.has_primary_keys and not (self.as_index or self._unique_keys(table)):
            self._database.add_primary_key(table, self.primary)
        else:
            self._create(table, _Index(self.primary, True))

    def build(self, table: str) -> None:
        self.add_primary(table)
        for index in self._missing(table):
            self._create(table, index)

    def _create(self, table: str, index: _Index) -> None:
        # Random, because a new table is indexed while the old one is still there.
        name = f"{index.stem}_{uuid.uuid4().hex[:12]}"
        self._database.add_index(table, name, index.columns, index.unique)
