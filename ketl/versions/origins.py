"""Where the user's code comes from."""

import os
import sys
from types import FunctionType
from typing import Any

from ketl.versions import syntax
from ketl.versions.scope import MISSING, Scope, attributes_of, outer_of, package_of, parts_of


def is_written(member: Any, scope: Scope) -> bool:
    """Whether the user wrote a method, where a dataclass, say, adds others of its own."""
    if isinstance(member, FunctionType):
        code = member.__code__
        generated = code.co_qualname.startswith("__create_fn__") or code.co_name == "__annotate__"
        if generated or code.co_filename.startswith("<attrs"):
            return False
        held = [vars(member).get("__wrapped__"), *(b.value for b in outer_of(member).values())]
        return scope.owns(member) or any(
            is_written(inner, scope) for inner in held if callable(inner) and inner is not member
        )
    if isinstance(member, staticmethod):
        # As in `round = staticmethod(math.floor)`.
        name = getattr(member.__func__, "__name__", "")
        return not name.startswith("_") or is_written(member.__func__, scope)
    if (parts := parts_of(member)) is not None:
        return any(is_written(part, scope) for part in parts)
    held = [] if isinstance(member, type) else list(attributes_of(member).values())
    held.append(getattr(member, "__dict__", {}).get("__wrapped__"))
    return scope.owns(type(member)) or any(
        isinstance(inner, FunctionType) and scope.owns(inner) for inner in held
    )


def is_model(cls: type, scope: Scope) -> bool:
    """Whether an installed library has made something of the class's body, as an ORM does."""
    packages = {package_of(base.__module__) for base in cls.__mro__ if not scope.owns(base)}
    return hasattr(cls, "__attrs_attrs__") or bool(packages - {"ketl", *sys.stdlib_module_names})


def namespace_of(cls: type) -> dict[str, Any]:
    for member in vars(cls).values():
        if (
            isinstance(member, FunctionType)
            and member.__globals__.get("__name__") == cls.__module__
        ):
            return member.__globals__
    return getattr(sys.modules.get(cls.__module__), "__dict__", {})


def source_of(namespace: dict[str, Any]) -> str:
    """A module's source when it was first seen, since a later edit is not what is running."""
    spec, path = namespace.get("__spec__"), namespace.get("__file__")
    if not path:
        return ""
    if namespace.get("__ketl_source__", (MISSING,))[0] is not spec:
        namespace["__ketl_source__"] = (spec, syntax.read_source(str(path)))
    return str(namespace["__ketl_source__"][1])


def project_folder(classes: list[type]) -> str:
    """Paths under it count as relative, so that moving the project reloads nothing."""
    namespace = namespace_of(classes[0]) if classes else {}
    if not namespace.get("__file__"):
        return ""
    folder = os.path.dirname(os.path.abspath(namespace["__file__"]))
    while os.path.exists(os.path.join(folder, "__init__.py")) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return "" if folder == os.path.dirname(folder) else folder + os.sep
