"""A loaded table as another tool finds it in the database."""

from typing import NamedTuple

from ketl.load.database.ledger_store import FILES
from ketl.load.database.table import SQLTable

_CURRENT_SCHEMA = {
    "duckdb": "current_schema()",
    "postgresql": "current_schema()",
    "mysql": "DATABASE()",
    "sqlite": "'main'",
}
# SQLite has times only as text.
_TIME_TYPES = {"mysql": "DATETIME", "sqlite": None}


class Relation(NamedTuple):
    # None where the database cannot be asked for its default.
    schema: str | None
    name: str
    # Each column's SQL type.
    columns: dict[str, str]
    # SQL for when a file was last loaded into it, in UTC.
    loaded_at: str


def relation_of(table: SQLTable, parent: SQLTable) -> Relation:
    """A child table is loaded with its parent. Any other is its own."""
    database = table.database
    schema, family = database.address.schema, database.address.family
    if not schema and family in _CURRENT_SCHEMA:
        ((schema,),) = database.run(f"SELECT {_CURRENT_SCHEMA[family]}")
    latest = f"SUBSTR(MAX({database.quote('loaded_at')}), 1, 19)"
    if type := _TIME_TYPES.get(family, "TIMESTAMP"):
        latest = f"CAST({latest} AS {type})"
    where = f"{database.quote('table_id')} = {parent.id}"
    return Relation(
        schema,
        table.visible,
        {name: column.sql for name, column in database.fields(table.visible).items()},
        f"SELECT {latest} FROM {database.named(FILES)} WHERE {where}",
    )
