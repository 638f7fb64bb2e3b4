"""The columns that a table has after a change, by the same rules as in a database."""

from dataclasses import dataclass

import pyarrow as pa

from ketl.columns import Column, Columns, widen
from ketl.load.destination import Refused, TableChange
from ketl.load.lakes.data_files import OWN_FIELDS, field_of

UNDECIDED = Column("null")
# Rows that stay can turn into text only from these kinds.
_HAVE_ONE_SPELLING = ("integer", "decimal", "date")


@dataclass(frozen=True)
class LakeColumns:
    # Those that ketl made and may change.
    own: Columns
    schema: pa.Schema

    def partitions(self, partition_by: tuple[str, ...]) -> tuple[str, ...]:
        """A column divides the table only once it has a type, which Iceberg then cannot change."""
        return tuple(name for name in partition_by if self.own.get(name) != UNDECIDED)

    def extends(self, schema: pa.Schema) -> bool:
        """Whether data files that suit an earlier schema can stay."""
        types = dict(zip(self.schema.names, self.schema.types, strict=True))
        return all(types.get(field.name) == field.type for field in schema)


def plan_columns(
    change: TableChange, held: Columns, schema: pa.Schema, foreign_rows: bool
) -> LakeColumns:
    """`held` are ketl's own among the columns of the table's `schema`. Raises Refused."""
    theirs = set(schema.names) - held.keys()
    own = dict(held)
    if change.renew and not foreign_rows:
        own = _still_needed(change, held)
    fresh = {name for name, column in own.items() if column == UNDECIDED}
    culprits: dict[int, str] = {}
    brought: dict[str, None] = {}
    for load in change.loads:
        for name, new in (item for rows in load.rows for item in rows.columns.items()):
            brought[name] = None
            if name in theirs:
                continue
            if name not in own or name in fresh:
                own[name] = change.columns.get(name, new)
                fresh.discard(name)
            old = own[name]
            as_text = change.renew and new.kind == "text" and old.kind in _HAVE_ONE_SPELLING
            if wider := widen(old, new) or (new if as_text else None):
                own[name] = wider
            else:
                culprits[load.entry.id] = (
                    f"column {name!r} holds {old.kind} values, and this file's {new.kind} ones do "
                    "not fit beside them. Give it one type with `dtypes`."
                )
    if culprits:
        raise Refused.of(culprits)

    fields = {field.name: field for field in schema if field.name in own or field.name in theirs}
    for name, column in own.items():
        field = field_of(name, column.arrow)
        fields[name] = fields[name].with_type(field.type) if name in fields else field
    fields |= {field.name: field for field in OWN_FIELDS if field.name not in fields}
    order = [*brought, *own, *fields] if change.renew else fields
    return LakeColumns(own, pa.schema([fields[name] for name in dict.fromkeys(order)]))


def _still_needed(change: TableChange, held: Columns) -> dict[str, Column]:
    """The columns of the rows that stay, with the types that they have if those hold values."""
    staying = {e.columns for e in change.ledger.entries if e.id not in change.removed}
    named = {name for columns in staying for name, *_ in columns or ()}
    typed = {name for columns in staying for name, kind, *_ in columns or () if kind != "null"}
    return {name: c if name in typed else UNDECIDED for name, c in held.items() if name in named}
