"""The type names that `dtypes` takes: pandas' own, and ketl's kinds."""

import re
from typing import Any

from ketl.columns import Kind
from ketl.errors import DefinitionError
from ketl.settings import suggest

_NAMES: dict[Kind, str] = {
    "text": r"(large_)?string|str|text|object|category|utf8",
    "integer": r"u?int(8|16|32|64)?|integer",
    "float": r"float(16|32|64)?|double",
    "decimal": r"decimal(128)?(\(\d+, ?\d+\))?",
    "boolean": r"bool(ean)?",
    "date": r"date(32|64)?(\[\w+\])?",
    "time": r"time(32|64)?(\[\w+\])?",
    "timestamp": r"(datetime(64)?|timestamp)(\[\w+\])?",
    "instant": r"instant|(datetime64|timestamp)\[\w+, ?(tz=)?utc\]",
    "binary": r"binary|bytes",
}


def kind_named(dtype: Any) -> Kind:
    """The kind for a name such as "Int64", a Python type, or a pandas or Arrow type."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    bare = re.sub(r"\[(pyarrow|python)\]$", "", name.lower())
    for kind, pattern in _NAMES.items():
        if re.fullmatch(pattern, bare):
            return kind
    known = ["string", "int64", "float64", "decimal", "boolean", "date", "time", "datetime64[us]"]
    raise DefinitionError(f"dtypes has no type {name!r}. {suggest(name, [*known, 'instant'])}")
