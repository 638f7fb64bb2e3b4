"""The views in a DuckDB file, which may read other files without Python."""

from contextlib import suppress


def views_in(path: str) -> set[str]:
    """Their queries. Any other file has none, and nor has one that cannot be opened."""
    with suppress(OSError, ImportError):
        with open(path, "rb") as file:
            if file.read(12)[8:] != b"DUCK":
                return set()
        import duckdb

        # One process cannot open a file in two ways, and the user's code may have it open.
        for read_only in (True, False):
            with suppress(duckdb.Error), duckdb.connect(path, read_only) as connection:
                found = connection.execute("SELECT sql FROM duckdb_views() WHERE NOT internal")
                return {sql for (sql,) in found.fetchall()}
    return set()
