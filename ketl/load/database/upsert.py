"""Replacing rows that foreign keys refer to, without deleting any whose key comes back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ketl.columns import FILE_COLUMN
from ketl.load.database.dialects.base import Database, Reference, SQLColumn, among
from ketl.load.database.faults import brief
from ketl.load.database.table import delete_where, require_gone, update_rows
from ketl.load.destination import Refused

# For some columns, the entries whose files lack them.
Lacking = Mapping[tuple[str, ...], Collection[int]]
MAY_HAVE_MOVED = "Their keys may have moved to a file that was not loaded, so mend that one first."


def matching_key(
    database: Database, table: str, references: Sequence[Reference], names: Collection[str]
) -> Sequence[str]:
    """A unique key among these columns, for choice one that is referred to. It may be empty."""
    referred = [set(reference.key) for reference in references]
    keys = [key for key in database.unique_keys(table) if set(key) <= set(names)]
    return min(keys, key=lambda key: set(key) not in referred, default=())


def require_unreferred(
    database: Database, table: str, references: Sequence[Reference], where: str, reason: str
) -> None:
    """Refuse to go on if a row for which `where` holds has children."""
    target, child = database.named(table), database.quote("_ketl_child")
    for reference in references:
        joined = _refers(database, child, target, reference)
        if database.first(
            f"SELECT 1 FROM {target} JOIN {reference.source} {child} ON {joined} WHERE {where}"
        ):
            raise Refused(
                f"rows of {reference.source} refer to rows that it would delete, by "
                f"{', '.join(reference.key)}. {reason}"
            )


def require_parents(
    database: Database, table: str, reference: Reference, ids: Collection[int]
) -> None:
    """Refuse a file's row that refers to no row of this table. Only `ids` can be blamed for it."""
    target, child = database.named(table), database.quote("_ketl_child")
    columns = [f"{child}.{database.quote(name)}" for name in (FILE_COLUMN, *reference.columns)]
    given = " AND ".join(f"{column} IS NOT NULL" for column in columns)
    parent = f"SELECT 1 FROM {target} WHERE {_refers(database, child, target, reference)}"
    if found := database.first(
        f"SELECT {', '.join(columns)} FROM {reference.source} {child} "
        f"WHERE {given} AND NOT EXISTS ({parent})"
    ):
        id, *values = found
        shown = ", ".join(f"{n}={brief(v)}" for n, v in zip(reference.columns, values, strict=True))
        reason = (
            f"a row of {reference.table} has the foreign key {shown}, which no row of {table} "
            "would have. Mend the files, or drop such rows in `transform`."
        )
        raise Refused(reason, {id: reason} if id in ids else {})


def _refers(database: Database, child: str, parent: str, reference: Reference) -> str:
    return " AND ".join(
        f"{parent}.{database.quote(key)} = {child}.{database.quote(column)}"
        for key, column in zip(reference.key, reference.columns, strict=True)
    )


class Upsert:
    """Rows in the temporary table `source` take the place of a table's `outgoing` rows.

    Construct it with the definitions, and fill `source`. Then `write`, and at last `delete`.
    Related tables write parents first, and delete children first.
    """

    def __init__(
        self,
        database: Database,
        id: int,
        table: str,
        fields: Mapping[str, SQLColumn],
        key: Sequence[str],
        references: Sequence[Reference],
    ) -> None:
        """`fields` are the columns that the new rows have."""
        self.key = key
        self._database, self._table, self._references = database, table, references
        self._target, self._names = database.named(table), list(fields)
        self._recursive = [reference for reference in references if reference.recursive]
        self._unique = [k for k in database.unique_keys(table) if set(k) <= fields.keys()]
        types, prefix = (
            {name: field.sql for name, field in fields.items()},
            f"_ketl_merge_{id:012x}",
        )
        self.source = database.temporary(f"{prefix}_new", types, key)
        self._leaving = database.temporary(f"{prefix}_old", {n: types[n] for n in key}, key)

    def write(self, outgoing: str, lacking: Lacking, overwrite: bool) -> None:
        """Update and insert. With `overwrite`, a key may take over a row that is not outgoing."""
        database, target = self._database, self._target
        self._outgoing = outgoing
        database.analyze(self.source)
        self._check_keys(overwrite)
        keyless = " OR ".join(f"{target}.{database.quote(name)} IS NULL" for name in self.key)
        self._keyless = f"{outgoing} AND ({keyless})"
        key = database.listed(self.key)
        database.run(
            f"INSERT INTO {self._leaving} ({key}) SELECT {key} FROM {target} "
            f"WHERE {outgoing} AND NOT ({keyless}) AND NOT {self._among(self.source)}"
        )
        database.analyze(self._leaving)
        self._check_other_references()
        self._make_room()
        # An updated row may refer to a new one. Elsewhere a new row may need what an update frees.
        steps = (self._insert, self._update) if self._recursive else (self._update, self._insert)
        for step in steps:
            step(lacking)

    def delete(self, postponed: bool) -> None:
        """Delete the keys that are gone. `postponed` says that a later file may bring them back."""
        database = self._database
        if postponed:
            where = self._among(self._leaving)
            require_unreferred(database, self._table, self._references, where, MAY_HAVE_MOVED)
        self._check_own_children()
        database.delete_keys(self._table, self._leaving, self.key, "1 = 1")
        require_gone(database, self._table, self._joined(self._leaving, self.key))

    def finish(self) -> None:
        for target in (self.source, self._leaving):
            self._database.drop_temporary(target)

    def _same(self, key: Sequence[str]) -> str:
        # The table's column is on the left, where SQLite looks for the collation.
        quoted, other = map(self._database.quote, key), self._database.other
        return " AND ".join(f"{self._target}.{name} = {other}.{name}" for name in quoted)

    def _among(self, keys: str) -> str:
        """A condition: the table's row has one of these keys."""
        return f"EXISTS (SELECT 1 FROM {keys} {self._database.other} WHERE {self._same(self.key)})"

    def _joined(self, rows: str, key: Sequence[str]) -> str:
        return f"{rows} {self._database.other} JOIN {self._target} ON {self._same(key)}"

    @property
    def _staying(self) -> str:
        return f"CASE WHEN {self._outgoing} THEN 1 ELSE 0 END = 0"

    def _check_keys(self, overwrite: bool) -> None:
        """An update would hide what the unique constraint says to an insert."""
        database = self._database
        key = database.listed(self.key, f"{self._target}.")
        files = f"MIN({database.other}.{database.file}), MAX({database.other}.{database.file})"
        clash = "COUNT(*) > 1"
        if not overwrite:
            clash += f" OR MIN(CASE WHEN {self._outgoing} THEN 1 ELSE 0 END) = 0"
        rows = self._joined(self.source, self.key)
        if found := database.first(
            f"SELECT {key}, {files} FROM {rows} GROUP BY {key} HAVING {clash}"
        ):
            *values, first, last = found
            shown = ", ".join(f"{n}={brief(v)}" for n, v in zip(self.key, values, strict=True))
            reason = (
                f"two rows would have the unique key {shown}. Drop one in `transform`, or let "
                'mode="merge" choose.'
            )
            raise Refused(reason, {first: reason} if first == last and not overwrite else {})

    def _check_other_references(self) -> None:
        """A row that is deleted must not come back as far as another foreign key can tell."""
        database = self._database
        for reference in self._references:
            if set(reference.key) == set(self.key):
                continue
            if set(reference.key) <= set(self._names):
                listed = f"SELECT 1 FROM {self.source} {database.other}"
                where = (
                    f"({self._among(self._leaving)} OR {self._keyless}) "
                    f"AND EXISTS ({listed} WHERE {self._same(reference.key)})"
                )
            else:
                where = self._keyless
            reason = (
                f"They may come back with another {', '.join(self.key)}, so they cannot be updated "
                "in place. Update or delete the rows that refer to them first."
            )
            require_unreferred(database, self._table, [reference], where, reason)

    def _check_own_children(self) -> None:
        """ON DELETE would delete or change a row that a file still has."""
        database, parent = self._database, self._database.quote("_ketl_parent")
        same = " AND ".join(f"{parent}.{n} = l.{n}" for n in map(database.quote, self.key))
        for reference in self._recursive:
            if found := database.first(
                f"SELECT {database.listed(reference.key, f'{parent}.')} FROM {self._leaving} l "
                f"JOIN {self._target} {parent} ON {same} "
                f"JOIN {self._target} ON {_refers(database, self._target, parent, reference)} "
                f"WHERE {self._among(self.source)} OR {self._staying}"
            ):
                raise Refused(
                    f"a row's {', '.join(reference.columns)} refers to "
                    f"{', '.join(map(brief, found))}, which no file has now. Mend the file."
                )

    def _make_room(self) -> None:
        """Delete now what cannot wait: rows with no key, and rows whose unique values are taken."""
        database = self._database
        delete_where(database, self._table, self._keyless)
        for key in () if self._recursive else self._unique:
            if set(key) != set(self.key):
                database.delete_keys(self._table, self.source, key, self._among(self._leaving))

    def _update(self, lacking: Lacking) -> None:
        database, target, other = self._database, self._target, self._database.other
        guarded = {n for key in self._unique for n in key} if database.rewrites_keys else set()
        for absent, ids in lacking.items() or [((), ())]:
            match = self._same(self.key) + self._of(other, ids)
            names = [name for name in self._names if name not in (*absent, *guarded)]
            update_rows(database, self._table, self.source, match, names)
            for name in guarded - {*self.key, *absent}:
                column = database.quote(name)
                changed = f"{match} AND {target}.{column} IS DISTINCT FROM {other}.{column}"
                update_rows(database, self._table, self.source, changed, [name])
            if defaulted := [name for name in absent if name not in self.key]:
                changes = ", ".join(
                    f"{database.quote(n)} = {database.default(self._table, n)}" for n in defaulted
                )
                where = self._among(self.source) + self._of(target, ids)
                database.run(f"UPDATE {target} SET {changes} WHERE {where}")

    def _insert(self, lacking: Lacking) -> None:
        database, target, other = self._database, self._target, self._database.other
        for absent, ids in lacking.items() or [((), ())]:
            names = database.listed(name for name in self._names if name not in absent)
            # PostgreSQL would scan an empty table once for each row, while it fills.
            new = f"NOT EXISTS (SELECT 1 FROM {target} WHERE {self._same(self.key)})"
            new = new if database.first(f"SELECT 1 FROM {target}") else "1 = 1"
            rows = f"SELECT {names} FROM {self.source} {other} WHERE {new}{self._of(other, ids)}"
            database.run(f"{database.insert_into} {target} ({names}) {rows}")

    def _of(self, alias: str, ids: Collection[int]) -> str:
        return f" AND {among(f'{alias}.{self._database.file}', ids)}" if ids else ""
