"""The user's code that hooks reach only through a library, which holds it or was told of it."""

import ast
import gc
import sys
from collections import deque
from collections.abc import Iterator, Set
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ketl.versions import libraries, origins, syntax
from ketl.versions.scope import Scope, is_ketls, outer_of, package_of
from ketl.versions.state import SCALARS

# Frames have accessors and added methods, which hooks name only as attributes.
_EXTENSIBLE = ("pandas", "polars", "xarray")
# What a module tells these as it is imported, such as an option or a macro, can shape rows.
_CONFIGURABLE = {"codecs", "csv", "decimal", "duckdb", "locale", "sqlite3"}
# What a module tells these cannot.
_BYSTANDERS = {"ketl", "logging", "loguru", "os", "structlog"}
_MOST_OBJECTS = 20_000


def held_by(value: Any, scope: Scope) -> Iterator[Any]:
    """The user's functions and classes inside a library's object, such as `list[Line]`."""
    queue, seen = deque([value]), {id(value): value}
    while queue and len(seen) < _MOST_OBJECTS:
        item = queue.popleft()
        code = item if isinstance(item, type | FunctionType) else type(item)
        if scope.owns(code) and _has_home(code, scope):
            yield code
            continue
        for inner in _inside(item):
            if type(inner) not in SCALARS and id(inner) not in seen:
                seen[id(inner)] = inner
                queue.append(inner)


def _has_home(code: type | FunctionType, scope: Scope) -> bool:
    """Libraries make up code and modules of their own, from a template, say."""
    namespace = origins.namespace_of(code) if isinstance(code, type) else code.__globals__
    return "__file__" in namespace or package_of(code.__module__) in scope.packages


def _inside(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        return [vars(value), *(binding.value for binding in outer_of(value).values())]
    if isinstance(value, type):
        # A class that a decorator made may wrap the user's function.
        return list(vars(value).values()) if "<locals>" in value.__qualname__ else []
    is_namespace = type(value) is dict and "__spec__" in value
    if is_namespace or isinstance(value, ModuleType | FrameType) or is_ketls(type(value)):
        return []
    if libraries.is_live(value):
        # Its insides change with use, and may lead anywhere.
        return [getattr(value, "__dict__", {}).get("__wrapped__")]
    return gc.get_referents(value)


def added_to_frames(names: Set[str], scope: Scope) -> Iterator[Any]:
    """The user's accessors and methods that a library's classes have under these names."""
    for library in filter(None, map(sys.modules.get, _EXTENSIBLE)):
        exported = [each for each in list(vars(library).values()) if isinstance(each, type)]
        for cls in dict.fromkeys(base for each in exported for base in each.__mro__):
            for name in sorted(names & vars(cls).keys()):
                yield from held_by(vars(cls)[name], scope)


def set_up(namespace: dict[str, Any], opaque: Set[int]) -> Iterator[ast.stmt]:
    """A module's statements that set up a library, or one of these objects, by their ids."""
    source = origins.source_of(namespace)
    told = [*syntax.instructions(source)]
    for name, statement in (*told, *syntax.handovers(source)):
        value = namespace.get(name)
        if isinstance(value, ModuleType):
            wanted = package_of(value.__name__) in _CONFIGURABLE and (name, statement) in told
        else:
            wanted = id(value) in opaque and libraries.library_of(type(value)) not in _BYSTANDERS
            wanted = wanted and statement not in syntax.definitions(source, name)
        if wanted:
            yield statement
