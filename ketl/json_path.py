"""Dotted paths into JSON, such as "data.items", for files and for the replies of an API."""

from collections.abc import Mapping, Sequence
from typing import Any

Path = tuple[str, ...]
# What `find` gives where a path leads nowhere. A null that is there is None.
MISSING: Any = object()


def steps(path: str | Sequence[str]) -> Path:
    """The keys on a path. A list of them is for keys that hold points."""
    return tuple(filter(None, path.split(".")) if isinstance(path, str) else path)


def find(value: Any, path: str) -> Any:
    """What lies at the path. A number picks an item of a list, and all under a null is null."""
    while path:
        if isinstance(value, Mapping) and path in value:  # A name may hold points of its own.
            return value[path]
        name, _, path = path.partition(".")
        if value is None:
            return None
        if isinstance(value, Mapping) and name in value:
            value = value[name]
        elif isinstance(value, list) and name.removeprefix("-").isdecimal():
            value = value[int(name)] if -len(value) <= int(name) < len(value) else None
        else:
            return MISSING
    return value


def replaced(document: Mapping[str, Any], path: str, value: Any) -> dict[str, Any]:
    """A copy of an object with this value at the path."""
    name, _, rest = path.partition(".")
    return {**document, name: replaced(document.get(name) or {}, rest, value) if rest else value}
