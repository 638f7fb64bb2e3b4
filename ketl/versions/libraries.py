"""The plain data inside other people's objects. Nothing is imported to find it."""

import hashlib
import inspect
import re
import sys
from collections.abc import Mapping
from types import BuiltinFunctionType, FunctionType, MethodWrapperType, ModuleType
from typing import Any

from ketl.versions.scope import attributes_of, package_of

# Their objects are machinery, whose insides change with use.
_LIVE = {
    "asyncio", "concurrent", "contextvars", "io", "logging", "multiprocessing", "os", "queue",
    "random", "socket", "ssl", "thread", "threading", "unittest", "weakref", "weakrefset",
    "botocore", "cachetools", "fsspec", "loguru", "pytest", "sqlalchemy", "structlog", "tenacity",
}  # fmt: skip
_LIVE_METHODS = ("close", "dispose", "acquire", "__next__", "__enter__")
_BY_TEXT = {"datetime", "decimal", "fractions", "ipaddress", "pytz", "typing", "uuid", "zoneinfo"}
_FIELD_OPTIONS = (
    "default_factory", "discriminator", "exclude", "serialization_alias", "validate_default",
    "validation_alias",
)  # fmt: skip


def library_of(value: Any) -> str:
    """The top package, which stays the same when a library moves its modules about."""
    module = getattr(value, "__module__", None) or type(value).__module__
    return package_of(module).lstrip("_")


def name_of(value: Any) -> str:
    return f"{library_of(value)}.{getattr(value, '__name__', '')}"


def is_live(value: Any) -> bool:
    cls = type(value)
    if cls.__module__.startswith("numpy.random"):
        return True
    return library_of(cls) in _LIVE or any(hasattr(cls, name) for name in _LIVE_METHODS)


def contents(value: Any) -> tuple[Any, bool]:
    """What stands for a library's object, and whether that is all there is to it."""
    cls, library = type(value), library_of(type(value))
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags], True
    if isinstance(value, BuiltinFunctionType | MethodWrapperType):
        bound = value.__self__
        return [value.__name__, None if isinstance(bound, ModuleType) else bound], True
    if isinstance(value, bytearray | memoryview):
        return bytes(value), True
    if library in _BY_TEXT or (library == "types" and cls.__name__ != "SimpleNamespace"):
        return [re.sub(r" at 0x\w+", "", str(value)), str(getattr(value, "tzinfo", ""))], True
    if library in ("pandas", "numpy", "pyarrow") and (data := _data(value)) is not None:
        return data, True
    if library == "sqlalchemy" and cls.__name__ in ("Engine", "URL"):
        return str(getattr(value, "url", value)), True
    if library == "pydantic" and cls.__name__ == "TypeAdapter":
        # Its public schema holds memory addresses.
        return [vars(value).get("_type"), vars(value).get("_config")], True
    if inspect.ismethoddescriptor(value) and hasattr(value, "__objclass__"):
        return value.__qualname__, True
    if is_live(value):
        return None, False
    held = attributes_of(value)
    if library == "pandera" and cls.__name__ == "Dispatcher":
        # One of its own checks, which gains implementations as they are needed.
        return getattr(value, "__name__", None), True
    if library == "pandera":
        # A newer release may add options, but leaves them unset.
        held = {name: item for name, item in held.items() if not _is_unset(item)}
        return str(value) if "engine" in cls.__module__ else sorted(held.items()), True
    if not held:
        try:
            reduced = value.__reduce_ex__(4)
            return reduced if isinstance(reduced, str) else list(reduced[1:3]), True
        except Exception:
            return None, False
    # Private attributes, and those that its class computes, are often caches.
    held = {k: v for k, v in held.items() if not inspect.ismethoddescriptor(_member(cls, k))}
    shown = {k: v for k, v in sorted(held.items()) if k[0] != "_" or isinstance(v, FunctionType)}
    return shown, library in ("types", "argparse", "ketl")


def data_of(value: Any) -> Any:
    """The data of a frame or tree that keeps it where `contents` does not look. Else None."""
    library, kind = library_of(type(value)), type(value).__name__.lstrip("_")
    if library == "polars" and kind in ("DataFrame", "Series"):
        columns = value.get_columns() if kind == "DataFrame" else [value]
        return [[column.name, str(column.dtype), column.to_list()] for column in columns]
    if library in ("xml", "lxml") and kind in ("Element", "ElementTree"):
        root = value.getroot() if kind == "ElementTree" else value
        elements = () if root is None else root.iter()
        return [[e.tag, sorted(e.items()), e.text, e.tail, len(e)] for e in elements]
    return None


def class_contents(cls: type) -> Any:
    """What a user's model class means to its library, which reads its annotations."""
    libraries = {library_of(base) for base in cls.__mro__[1:]}
    if "pandera" in libraries and hasattr(cls, "to_schema"):
        held = attributes_of(cls.to_schema())
        # These come from the class's name and docstring.
        return [(k, v) for k, v in sorted(held.items()) if k not in ("name", "description")]
    if "pydantic" in libraries and hasattr(cls, "model_rebuild"):
        # It may name a class that was defined after it.
        cls.model_rebuild(raise_errors=False)
    fields = getattr(cls, "model_fields", None) if "pydantic" in libraries else None
    if isinstance(fields, Mapping):
        return [
            [name, field.annotation, field.default, field.alias, field.metadata]
            for name, field in fields.items()
        ] + [getattr(cls, "model_config", None)]
    return None


def class_extras(cls: type) -> list[Any]:
    """What else a pydantic model says, where it says more than `class_contents` has."""
    extras = [(name, getattr(cls, name, None)) for name in vars(cls).get("__class_vars__", ())]
    for name, private in (vars(cls).get("__private_attributes__") or {}).items():
        extras.append((name, [private.default, private.default_factory]))
    for name, field in vars(cls).get("__pydantic_fields__", {}).items():
        for option in _FIELD_OPTIONS:
            value = getattr(field, option, None)
            # An annotation already tells one empty container from another.
            if value not in (None, field.alias, list, dict, set):
                extras.append((f"{name}.{option}", value))
    return sorted(extras, key=lambda extra: extra[0])


def _member(cls: type, name: str) -> Any:
    return inspect.getattr_static(cls, name, None)


def _is_unset(value: Any) -> bool:
    return value is None or value is False or (isinstance(value, list | dict) and not value)


def _data(value: Any) -> Any:
    pandas, numpy, arrow = map(sys.modules.get, ("pandas", "numpy", "pyarrow"))
    if pandas and isinstance(value, pandas.DataFrame):
        return [value.index, [(name, column.array) for name, column in value.items()]]
    if pandas and isinstance(value, pandas.Series):
        return [value.name, value.index, value.array]
    if pandas and isinstance(value, pandas.RangeIndex):
        return [value.name, value.start, value.stop, value.step]
    if pandas and isinstance(value, pandas.Index):
        return [list(value.names), str(value.dtype), value.tolist()]
    if pandas and isinstance(value, pandas.api.extensions.ExtensionArray):
        return [value.dtype, value.tolist()]
    if pandas and isinstance(value, pandas.CategoricalDtype):
        return [value.categories, value.ordered]
    if pandas and isinstance(value, pandas.api.extensions.ExtensionDtype):
        return str(value)
    if pandas and isinstance(value, pandas.Timestamp | pandas.Timedelta | pandas.Period):
        return repr(value)
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        plain = not value.dtype.hasobject
        data = hashlib.sha256(value.tobytes()).hexdigest() if plain else value.tolist()
        return [str(value.dtype), value.shape, data]
    if numpy and isinstance(value, numpy.dtype | numpy.ufunc):
        return str(value)
    if arrow and isinstance(value, arrow.Table | arrow.RecordBatch):
        return [value.schema, value.columns]
    if arrow and isinstance(value, arrow.Array | arrow.ChunkedArray):
        return [value.type, value.to_pylist()]
    if arrow and isinstance(value, arrow.Schema):
        return list(value)
    if arrow and isinstance(value, arrow.DataType | arrow.Field | arrow.Scalar):
        return str(value)
    return None
