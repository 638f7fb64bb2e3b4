"""What a part's code and constants say of things outside themselves."""

import inspect
import io
import os
import sys
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any

from ketl.versions.bytecode import Facts
from ketl.versions.libraries import library_of
from ketl.versions.scope import package_of


@dataclass
class Mentions:
    texts: set[str] = field(default_factory=set)
    # Of attributes, functions and libraries.
    names: set[str] = field(default_factory=set)
    # The user's modules that hold the code, by id.
    namespaces: dict[int, dict[str, Any]] = field(default_factory=dict)
    # Environment variables that a class of settings declares.
    variables: set[str] = field(default_factory=set)
    # Those that SQLAlchemy's models and tables stand for.
    tables: set[str] = field(default_factory=set)
    # Files that are open for writing.
    outputs: set[str] = field(default_factory=set)
    # Whether hooks can keep something from one call to the next.
    keeps_state: bool = False

    @property
    def folders(self) -> set[str]:
        files = (namespace.get("__file__") for namespace in self.namespaces.values())
        return {os.path.dirname(os.path.abspath(file)) for file in files if file}

    def note_code(self, facts: Facts, namespace: dict[str, Any]) -> None:
        self.texts |= facts.texts
        self.names |= facts.attributes | {package_of(use.name) for use in facts.reads}
        self.namespaces[id(namespace)] = namespace

    def note_value(self, value: Any) -> None:
        if isinstance(value, ModuleType):
            self.names.add(package_of(value.__name__))
        elif isinstance(value, io.IOBase) and "r" not in str(getattr(value, "mode", "r")):
            self.outputs.add(str(getattr(value, "name", os.devnull)))
        elif isinstance(value, type):
            libraries = set(map(library_of, value.__mro__))
            self.names |= libraries | (
                {"pydantic"} if "__pydantic_fields__" in vars(value) else set()
            )
            if "pydantic_settings" in libraries:
                self.variables |= _variables_of(value)
        elif callable(value):
            self.names.add(library_of(value))
            self.keeps_state |= inspect.getattr_static(value, "cache_clear", None) is not None
        self.keeps_state |= isinstance(value, cached_property)
        metadata = "sqlalchemy" in sys.modules and inspect.getattr_static(value, "metadata", None)
        if library_of(type(metadata)) == "sqlalchemy":
            self.names.add("sqlalchemy")
            self.tables |= {table.name for table in getattr(metadata, "tables", {}).values()}


def _variables_of(model: Any) -> set[str]:
    prefix = model.model_config.get("env_prefix", "")
    names = {field.alias or prefix + name for name, field in model.model_fields.items()}
    return names | {name.upper() for name in names}
