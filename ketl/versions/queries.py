"""The database tables that a part's code may query, going by the SQL and the names in it."""

import re

from ketl.versions.mentions import Mentions

_CONNECTS = {"connect", "create_engine", "psycopg", "pymysql", "sqlalchemy", "sqlite3"}
_CONNECTS |= {"DuckDBPyConnection", "cursor", "execute"}
_READERS = ("read_sql", "read_database")
# These take a table's bare name.
_READS_BY_NAME = {"read_sql_table", "Table", "table", "__tablename__"}
_WRITES_BY_NAME = {"to_sql", "write_database"}

_PART = r'(?:\w+|"[^"]+"|`[^`]+`|\[[^\]]+\])'
_NAME = rf"{_PART}(?:\.{_PART})*"
_ALIASED = rf"{_NAME}(?:\s+(?:as\s+)?\w+)?"
_READ = re.compile(rf"\b(?:from|join)\s+(?=((?:{_ALIASED}\s*,\s*)*{_NAME}))", re.IGNORECASE)
_WRITE = re.compile(
    rf"\b(?:into|update|delete\s+from|table(?:\s+if(?:\s+not)?\s+exists)?)\s+({_NAME})",
    re.IGNORECASE,
)
# The name is put in as the hook runs.
_GAP = re.compile(r"\b(?:from|join)\s+\W?(?:$|\{|%)", re.IGNORECASE)


def queried_tables(mentions: Mentions) -> dict[str, bool]:
    """Each name, and whether SQL has it as a table's. Tables that it also writes are left out."""
    names, texts = mentions.names, mentions.texts
    if not (names & _CONNECTS or any(name.startswith(_READERS) for name in names)):
        return {}
    listed = (each for text in texts for found in _READ.findall(text) for each in found.split(","))
    read = {_unquoted(found[0]) for each in listed if (found := re.search(_NAME, each))}
    bare = set(filter(str.isidentifier, texts))
    by_name = names & _READS_BY_NAME or any(map(_GAP.search, texts))
    maybe = bare if by_name or ("read_sql" in names and not read) else set()
    written = {_unquoted(name) for text in texts for name in _WRITE.findall(text)}
    written = {name.lower() for name in written | (bare if names & _WRITES_BY_NAME else set())}
    return {name: name in read for name in read | maybe if name.lower() not in written}


def _unquoted(name: str) -> str:
    return re.sub(r'["`\[\]]', "", name)
