"""The database tables that a part's code may query, going by the SQL and the names in it."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ketl.versions.mentions import Mentions

_CONNECTS = {"connect", "create_engine", "psycopg", "pymysql", "sqlalchemy", "sqlite3"}
_CONNECTS |= {"DuckDBPyConnection", "cursor", "execute"}
_READERS = ("read_sql", "read_database")
# These take a table's bare name.
_READS_BY_NAME = {"read_sql", "read_sql_table", "Table", "table", "tables"}
_WRITES_BY_NAME = {"to_sql", "write_database"}
_HOLDS_SQL = re.compile(r"file:(.*\.(?:sql(?:\.\w+)?|ya?ml|toml|ini))")

_QUOTES = re.compile(r'["`\[\]]')
_READ = re.compile(r"\b(?:from|join)\s+(\w+(?:\.\w+)*)", re.IGNORECASE)
_WRITE = re.compile(
    r"\b(?:into|update|delete\s+from|table(?:\s+if(?:\s+not)?\s+exists)?)\s+([\w.]+)", re.IGNORECASE
)
# The rest of the name is put in as the hook runs.
_GAP = re.compile(r"\b(?:from|join)\s+(?:\w+\.)?(\w*)(?:\Z|\{|%|\$)", re.IGNORECASE)


def may_query(mentions: Mentions) -> bool:
    return any(name in _CONNECTS or name.startswith(_READERS) for name in mentions.names)


def queried_tables(
    mentions: Mentions, inputs: Iterable[str], catalog: Mapping[str, str]
) -> set[str]:
    """Those of the `catalog`, and any other after FROM. Tables that it also writes are left out.

    `inputs` are the keys of what it reads. The `catalog` has each view's query, and "" for a table.
    """
    names, texts = mentions.names, {*mentions.texts, *_files_of_sql(inputs)}
    plain = {_QUOTES.sub("", text) for text in texts}
    bare = set(_among(catalog, texts))
    found = {name for text in plain for name in _READ.findall(text)}
    starts = {start.lower() for text in plain for start in _GAP.findall(text)}
    # A whole name may also end a text.
    starts -= {name.lower() for name in catalog}
    if "" in starts or not names.isdisjoint(_READS_BY_NAME):
        found |= bare
    # A gap with no start may be any table, unless a constant is there to fill it.
    starts -= {""} if bare else set()
    found |= {name for name in catalog if name.lower().startswith(tuple(starts))}
    found |= set(_among(catalog, mentions.tables))
    queries, seen = {text for text in texts if re.search(r"(?i)\b(from|join)\b", text)}, {""}
    # A view leads on to the tables in its query.
    while queries := (queries | {catalog.get(name, "") for name in found}) - seen:
        found |= {name for name in catalog if any(_has_word(query, name) for query in queries)}
        seen |= queries
    written = {name.lower() for text in plain for name in _WRITE.findall(text)}
    written |= {name.lower() for name in bare if names & _WRITES_BY_NAME}
    return {name for name in found if name.lower() not in written}


def _among(names: Iterable[str], texts: Collection[str]) -> Iterable[str]:
    folded = {text.lower() for text in texts}
    return (name for name in names if name.lower() in folded)


def _has_word(query: str, name: str) -> bool:
    query, name = query.lower(), name.lower()
    return name in query and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", query))


def _files_of_sql(keys: Iterable[str]) -> Iterable[str]:
    for found in filter(None, map(_HOLDS_SQL.fullmatch, keys)):
        with suppress(OSError):
            yield Path(found[1]).read_text(errors="replace")
