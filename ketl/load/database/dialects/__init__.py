"""A module for each database. `base` has the SQL that they share.

Another package adds one with a subclass of `Database`, or of `Generic`, and an entry point in the
group `ketl.databases` that is named like the URL's scheme.
"""

from __future__ import annotations

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ketl.load.database.address import Address
    from ketl.load.database.dialects.base import Database

_BUILT_IN = {
    "sqlite": "sqlite:SQLite",
    "postgresql": "postgres:Postgres",
    "mysql": "mysql:MySQL",
    "duckdb": "duckdb:DuckDB",
    "oracle": "oracle:Oracle",
    "mssql": "mssql:SQLServer",
}


def open_database(address: Address, scratch: Path) -> Database:
    """The database at this address. It connects on first use."""
    dialect: type[Database] = pkgutil.resolve_name(_class_name(address.family))
    return dialect(address, scratch)


def _class_name(family: str) -> str:
    if family in _BUILT_IN:
        return f"{__name__}.{_BUILT_IN[family]}"
    from importlib.metadata import entry_points

    for entry_point in entry_points(group="ketl.databases", name=family):
        return entry_point.value
    return f"{__name__}.generic:Generic"
