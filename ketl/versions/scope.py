"""Whose code a thing is, and what a function's names mean at this moment."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial, partialmethod, singledispatchmethod
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from ketl.settings import Configurable
from ketl.versions.bytecode import Key, Use

MISSING: Any = type("Missing", (), {})()
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Binding(NamedTuple):
    """A value and where it is held: in a namespace, a dict, a class, an object or a cell."""

    holder: Any
    name: Any
    value: Any


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_installed(path: str) -> bool:
    in_packages = {"site-packages", "dist-packages"} & set(path.split(os.sep))
    return bool(in_packages) or path.startswith(_STANDARD_LIBRARY)


def is_ketls(cls: type) -> bool:
    return package_of(cls.__module__) == "ketl"


def attributes_of(value: Any) -> dict[str, Any]:
    """What an object itself holds, less what its class computes on demand and keeps there."""
    found = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        for name, member in vars(cls).items():
            if isinstance(member, MemberDescriptorType) and "__slots__" in vars(cls):
                with suppress(AttributeError):
                    found[name] = member.__get__(value)
            elif _is_lazy(member):
                found.pop(name, None)
    return {str(name): item for name, item in found.items() if not str(name).startswith("__")}


def _is_lazy(member: Any) -> bool:
    """Like a `cached_property`, it keeps its result in the object, under its own name."""
    cls = type(member)
    return hasattr(cls, "__set_name__") and hasattr(cls, "__get__") and not hasattr(cls, "__set__")


def parts_of(value: Any) -> list[Any] | None:
    """What a method, property, partial or decorated function is made of. None for other things."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, singledispatchmethod):
        return [value.dispatcher]
    if isinstance(value, partial | partialmethod):
        return [value.func, value.args, sorted(value.keywords.items())]
    if callable(value) and not isinstance(value, type | FunctionType):
        wrapped = inspect.getattr_static(value, "__wrapped__", None)
        if wrapped is not None and package_of(type(value).__module__) in ("functools", "builtins"):
            return [value.__wrapped__]
    return None


def cells_of(function: FunctionType) -> dict[str, CellType]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells.pop("__class__", None)
    return cells


def content_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def defaults_of(function: FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def unwrap(holder: Any) -> Any:
    """A module holds nothing but its namespace, which is all that its functions know."""
    return vars(holder) if isinstance(holder, ModuleType) else holder


class Scope:
    """The user's code is all that is not installed, and the packages of the node's own classes."""

    def __init__(self, *nodes: Configurable) -> None:
        classes = {cls for node in nodes for cls in type(node).__mro__}
        own = [cls for cls in classes if issubclass(cls, Configurable) and not is_ketls(cls)]
        self.packages = {package_of(cls.__module__) for cls in own}
        self._classes: dict[type, bool] = {}

    def owns(self, value: Any) -> bool:
        """Whether a module, function or class is the user's."""
        if isinstance(value, FunctionType):
            return self.owns_namespace(value.__globals__)
        if isinstance(value, ModuleType):
            return self.owns_namespace(vars(value))
        if value not in self._classes:
            module = sys.modules.get(value.__module__)
            # A class from exec() or runpy may name a module that is not its own.
            methods = [m for m in vars(value).values() if isinstance(m, FunctionType)]
            self._classes[value] = bool(module and self.owns(module)) or (
                (module is None or value.__module__ in ("builtins", "__main__"))
                and (any(map(self.owns, methods)) or (module is None and value.__flags__ & 512 > 0))
            )
        return self._classes[value]

    def owns_namespace(self, namespace: Mapping[str, Any]) -> bool:
        path = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
        return self._owns_module(str(namespace.get("__name__")), path)

    def _owns_module(self, name: str, path: str | None) -> bool:
        package = package_of(name)
        if package == "ketl" or name.startswith("namedtuple_"):
            return False
        if not path:
            return package not in sys.stdlib_module_names
        return package in self.packages or not is_installed(str(path))

    def module(self, name: str, namespace: Mapping[str, Any]) -> Any:
        """Import one of the user's modules. Others are left alone, and give MISSING."""
        try:
            name = importlib.util.resolve_name(name, namespace.get("__package__"))
            if top := sys.modules.get(package_of(name)):
                ours = self.owns(top)
            else:
                spec = importlib.util.find_spec(package_of(name))
                paths = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
                path = next((path for path in paths if path and os.path.isabs(path)), None)
                ours = spec is not None and self._owns_module(name, path)
            return importlib.import_module(name) if ours else MISSING
        except Exception:
            # The hook will meet the same error, if it gets that far.
            return MISSING

    def trail(
        self, use: Use, namespace: dict[str, Any], outer: Mapping[str, Binding]
    ) -> Iterator[Binding]:
        """The name's binding, then each step's for as long as that runs none of the user's code."""
        if use.scope == "global":
            at = Binding(namespace, use.name, namespace.get(use.name, MISSING))
        elif use.scope == "import":
            at = Binding(None, use.name, self.module(use.name, namespace))
        else:
            at = outer.get(use.name, Binding(None, use.name, MISSING))
        yield at
        for step in use.steps:
            value = self._step(at.value, step)
            if value is MISSING:
                return
            at = Binding(unwrap(at.value), step.value if isinstance(step, Key) else step, value)
            yield at

    def _step(self, holder: Any, step: str | Key) -> Any:
        if holder is MISSING:
            return MISSING
        if isinstance(step, Key):
            return dict.get(holder, step.value, MISSING) if isinstance(holder, dict) else MISSING
        if isinstance(holder, ModuleType):
            if not self.owns(holder):
                return MISSING
            if step not in vars(holder) and "__path__" in vars(holder):
                self.module(f"{holder.__name__}.{step}", {})
            return vars(holder).get(step, MISSING)
        if step == "__class__":
            return type(holder)
        cls = holder if isinstance(holder, type) else type(holder)
        plain = package_of(cls.__module__) in ("types", "argparse") or cls is FunctionType
        if not plain and not self.owns(cls):
            return MISSING
        value = inspect.getattr_static(holder, step, MISSING)
        if isinstance(value, MemberDescriptorType) and holder is not cls:
            return getattr(holder, step, MISSING)
        lazy = isinstance(inspect.getattr_static(cls, step, None), cached_property)
        return MISSING if lazy or hasattr(type(value), "__get__") else value


def outer_of(function: FunctionType) -> dict[str, Binding]:
    """A function's defaults and its closure's variables."""
    found = {name: Binding(None, name, value) for name, value in defaults_of(function).items()}
    return found | {
        n: Binding(cell, "", content_of(cell)) for n, cell in cells_of(function).items()
    }
