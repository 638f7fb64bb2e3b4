"""Tables and queries in another database, as Parquet files."""

from ketl.sources.sql.source import SQLSource

__all__ = ["SQLSource"]
