"""Hashes a value together with all of the user's code and constants that it leads to."""

import ast
import dataclasses
import enum
import hashlib
import inspect
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ketl.settings import (
    Configurable,
    keywords_of,
    neutral_settings,
    secret_settings,
    setting_names,
)
from ketl.versions import indirect, libraries, origins, syntax
from ketl.versions.bytecode import Facts, Use, facts_of
from ketl.versions.mentions import Mentions
from ketl.versions.parts import format_of, is_credential, is_wiring, own_settings, unordered
from ketl.versions.scope import (
    MISSING,
    Binding,
    Scope,
    attributes_of,
    is_ketls,
    outer_of,
    parts_of,
)
from ketl.versions.state import SCALARS, State

# Ends the hash of a value that is not wholly known. The source that defines it then counts too.
_UNCLEAR = "?"
# `frame.query("n > @LIMIT")` and `duckdb.sql("FROM RATES")` look into the caller's namespace.
_QUERIES = {"eval", "query", "sql"}
_QUERIED = re.compile(r"(?:@|\b(?:from|join)\s+)(\w+)", re.IGNORECASE)
_LIBRARY_DEPTH = 8
# With one of these about, a plain class's annotations are code.
_ANNOTATION_READERS = {
    "__annotations__", "cattrs", "dacite", "get_annotations", "get_type_hints", "msgspec",
    "pydantic",
}  # fmt: skip


class Hasher:
    """Good for one look at one node, since it remembers objects by id."""

    def __init__(self, node: Configurable) -> None:
        self._node = node
        self._scope = Scope(node)
        self._state = State(node, self._scope)
        self._classes = [cls for cls in type(node).__mro__ if self._scope.owns(cls)]
        self._project = origins.project_folder(self._classes)
        self._known: dict[int, tuple[Any, str]] = {id(node): (node, "self")}
        self._known |= {id(cls): (cls, "own class") for cls in self._classes}
        self._depth = 0
        # The user's code that libraries' objects hold.
        self._indirect: list[Any] = []
        # By id, libraries' objects that are not wholly known.
        self._opaque: set[int] = set()
        # Plain classes whose annotations have not counted.
        self._annotated: list[type] = []
        self.mentions = Mentions(keeps_state=bool(self._state.assigned or self._state.mutated))

    def explore(self) -> None:
        """Visit the user's own settings and all of their code, even under a `version`."""
        classes, settings = type(self._node).__mro__, set(setting_names(type(self._node)))
        self.settings(self._node, own_settings(self._node) | (settings & self._state.settings_read))
        self._members(classes, skip=settings)
        self._beyond()

    def version(self) -> str:
        """The node's hash, with more only if libraries lead to something that it leaves out."""
        found = self.node(self._node)
        beyond = self._beyond() if getattr(self._node, "version", None) is None else []
        return _join([found, *beyond]) if beyond else found

    def _beyond(self) -> list[str]:
        parts: list[str] = []
        # Each round may meet code that leads further.
        while found := list(self._unvisited()):
            parts += found
        return parts

    def _unvisited(self) -> Iterator[str]:
        names = self.mentions.names
        added = indirect.added_to_frames(names | self.mentions.texts, self._scope)
        held = sorted([*self._indirect, *added], key=lambda code: code.__qualname__)
        yield from (self.of(code) for code in held if id(code) not in self._known)
        for namespace in list(self.mentions.namespaces.values()):
            for statement in indirect.set_up(namespace, self._opaque):
                if id(statement) not in self._known:
                    self._known[id(statement)] = (statement, "")
                    yield self._statement(statement, namespace)
        while self._annotated and names & _ANNOTATION_READERS:
            cls = self._annotated.pop()
            yield self._declaration(origins.namespace_of(cls), cls.__name__)

    def of(self, value: Any) -> str:
        if type(value) is str:
            self.mentions.texts.add(value)
            return ascii(self._text(value))
        if type(value) in SCALARS:
            return hex(value) if type(value) is int else repr(value)
        if id(value) in self._state.mutated:
            return _UNCLEAR
        if id(value) not in self._known:
            self._known[id(value)] = (value, "cycle")
            self._known[id(value)] = (value, self._describe(value))
        return self._known[id(value)][1]

    def node(self, node: Configurable) -> str:
        classes = type(node).__mro__
        hidden = neutral_settings(node) - self._state.settings_read
        names = {*setting_names(type(node)), *own_settings(node)} - hidden - {"depends_on"}
        parts = [format_of(node), *self.settings(node, names)]
        if getattr(node, "version", None) is None:
            parts += self._members(classes, skip=set(setting_names(type(node))))
            if self._state.attributes & {"__name__", "__qualname__"}:
                parts.append(type(node).__name__)
        return _join(parts)

    def settings(self, node: Configurable, names: Iterable[str]) -> list[str]:
        """One part for each of these settings that is not at ketl's default."""
        base = next(cls for cls in type(node).__mro__ if is_ketls(cls))
        parts = []
        for name in sorted(set(names) - secret_settings(node)):
            value = inspect.getattr_static(node, name, MISSING)
            if self._state.covers(Binding(node, name, value)):
                given = keywords_of(node)
                start = [self.of(given[name])] if name in given else self._start(type(node), name)
                parts += [f"{name}~{part}" for part in start]
            elif hasattr(base, name):
                found = self.of(unordered(getattr(node, name)))
                if found != self.of(unordered(getattr(base, name))):
                    parts.append(f"{name}={found}")
            elif value is not MISSING:
                parts.append(f"{name}={self._bound(Binding(node, name, value))}")
        return parts

    def _text(self, text: str) -> str:
        if self._project and (text + os.sep).startswith(self._project):
            return "<project>" + text[len(self._project) - 1 :]
        return syntax.without_password(text)

    def _describe(self, value: Any) -> str:
        self.mentions.note_value(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            owned = self._scope.owns(value)
            return self._namespace(vars(value)) if owned else f"module {value.__name__}"
        if isinstance(value, type):
            return self._class(value) if self._scope.owns(value) else libraries.name_of(value)
        if (parts := parts_of(value)) is not None:
            return _join([type(value).__name__, *map(self.of, parts)])
        if isinstance(value, Configurable):
            return self.node(value)
        if isinstance(value, PurePath):
            return "path " + self.of(str(value))
        if isinstance(value, enum.Enum):
            return _join([self.of(type(value)), str(value.name), self.of(value.value)])
        cls = type(value)
        held = self._items(value)
        if self._scope.owns(cls):
            attributes = sorted(attributes_of(value).items())
            held = [*(held or ()), *self._held(value, attributes)]
        elif held is None and is_ketls(cls) and cls.__name__ in ("Pipeline", "Report"):
            held = []
        elif held is None:
            held = self._foreign(value)
            self._indirect += indirect.held_by(value, self._scope)
            if any(part.endswith(_UNCLEAR) for part in held):
                self._opaque.add(id(value))
                if not self._depth and (data := libraries.data_of(value)) is not None:
                    held.append(self.of(data))
        return _join([self.of(cls), *held])

    def _items(self, value: Any) -> list[str] | None:
        """The items of a container, or None for anything else."""
        if isinstance(value, list | tuple | deque):
            return list(map(self.of, list(value)))
        if not isinstance(value, Mapping | Set) or libraries.is_live(value):
            plain: Any = next((cls for cls in SCALARS if isinstance(value, cls)), None)
            return [plain.__repr__(value)] if plain else None
        if isinstance(value, Set):
            # The order of the visits decides where cycles are cut, so it must not be the set's.
            return sorted(map(self.of, sorted(value, key=_steady)))
        items = list(value.items())
        if not isinstance(value, defaultdict):
            return self._held(value, items)
        # Merely looking up a key adds it.
        factory, code = value.default_factory, getattr(value.default_factory, "__code__", None)
        if factory and (factory.__module__ == "builtins" or (code and not code.co_names)):
            blank = self.of(factory())
            items = [(key, item) for key, item in items if self.of(item) != blank]
        return [self.of(factory), *self._held(value, items)]

    def _held(self, holder: Any, items: Iterable[tuple[Any, Any]]) -> list[str]:
        assigned = self._state.assigned.get(id(holder), ())
        parts = [
            f"{self.of(key)}:{'' if is_credential(self._node, key, item) else self.of(item)}"
            for key, item in items
            if key not in assigned
        ]
        return [*parts, _UNCLEAR] if assigned else parts

    def _foreign(self, value: Any) -> list[str]:
        if self._depth >= _LIBRARY_DEPTH:
            return [_UNCLEAR]
        if id(value) in self._state.assigned and not libraries.is_live(value):
            public = [(k, v) for k, v in sorted(attributes_of(value).items()) if k[0] != "_"]
            return self._held(value, public)
        data, complete = libraries.contents(value)
        self._depth += 1
        try:
            return [self.of(data), *([] if complete else [_UNCLEAR])]
        finally:
            self._depth -= 1

    def _bound(self, binding: Binding) -> str:
        """A named value. Where that is state or opaque, the source that defines it."""
        if is_credential(self._node, binding.name, binding.value):
            return "secret"
        found = _UNCLEAR if self._state.covers(binding) else self.of(binding.value)
        if not found.endswith(_UNCLEAR):
            return found
        holder = binding.holder
        if isinstance(holder, dict) and "__name__" in holder:
            return _join([found, *self._definition(holder, binding.name)], clear=True)
        cls = holder if isinstance(holder, type) else type(holder)
        return _join([found, *self._start(cls, binding.name)])

    def _start(self, cls: type, name: str) -> list[str]:
        """How the user's class defines an attribute."""
        for base in cls.__mro__:
            if name in vars(base) and self._scope.owns(base):
                return self._definition(origins.namespace_of(base), name, base.__name__)
        return []

    def _definition(self, namespace: dict[str, Any], name: str, inside: str = "") -> list[str]:
        parts = []
        for statement in syntax.definitions(origins.source_of(namespace), name, inside):
            if id(statement) in self._known:
                continue
            self._known[id(statement)] = (statement, "")
            if isinstance(statement, ast.ImportFrom):
                origin = "." * statement.level + (statement.module or "")
                module = self._scope.module(origin, namespace)
                was = next(a.name for a in statement.names if name == (a.asname or a.name))
                parts += [] if module is MISSING else self._definition(vars(module), was)
            else:
                parts.append(self._statement(statement, namespace, but=name))
            del self._known[id(statement)]
        return parts

    def _declaration(self, namespace: dict[str, Any], name: str) -> str:
        return self._statement(syntax.declaration(origins.source_of(namespace), name), namespace)

    def _statement(self, statement: ast.stmt, namespace: dict[str, Any], but: str = "") -> str:
        return self._code(syntax.compiled(statement), syntax.tokens(statement), namespace, {}, but)

    def _function(self, function: FunctionType) -> str:
        outer = outer_of(function)
        attached = sorted(attributes_of(function).items())
        if not self._scope.owns(function):
            # A library's decorator may hold the user's function, and what it was told about it.
            inner = [vars(function).get("__wrapped__")]
            inner += [b.value for b in outer.values() if b.holder is not None]
            inner += getattr(function, "registry", {}).values()
            theirs = [value for value in inner if self._is_users(value)]
            self._indirect += indirect.held_by(function, self._scope)
            if not theirs:
                return libraries.name_of(function)
            told = [
                self._declaration(inner.__globals__, inner.__name__)
                for inner in theirs
                if isinstance(inner, FunctionType) and self._scope.owns(inner)
            ]
            return _join([*map(self.of, theirs), *told], clear=True)
        code = function.__code__
        shape = syntax.shape_of(code, code.co_filename)
        parts = [self._code(code, shape, function.__globals__, outer)]
        for name, binding in sorted(outer.items()):
            if binding.holder is None:
                parts.append(f"{name}={self._bound(binding)}")
        parts += [part for part in self._held(function, attached) if part != _UNCLEAR]
        return _join(parts, clear=True)

    def _is_users(self, value: Any) -> bool:
        if isinstance(value, FunctionType):
            return self._scope.owns(value) or "__wrapped__" in vars(value)
        if isinstance(value, type):
            return self._scope.owns(value)
        return parts_of(value) is not None or libraries.library_of(type(value)) == "pandera"

    def _code(
        self,
        code: CodeType,
        shape: Iterable[str],
        namespace: dict[str, Any],
        outer: Mapping[str, Binding],
        but: str = "",
    ) -> str:
        facts, shape = facts_of(code), list(shape)
        self.mentions.note_code(facts, namespace)
        for name in sorted(facts.imports):
            # It may be imported only for what it registers.
            self._scope.module(name, namespace)
        written = set(shape)
        # The names of the node's own classes may change.
        renamed = {f"Name {cls.__name__}": "own class" for cls in self._classes}
        lines = set()
        for use in sorted(facts.reads, key=repr):
            # A name that the syntax lacks is in an annotation, or was added by the compiler.
            unwritten = use.scope == "global" and f"Name {use.name}" not in written
            if unwritten or use.name.startswith("__") or use.name == but:
                continue
            if use.scope != "outer" or (use.name in outer and outer[use.name].holder is not None):
                label = renamed.get(f"Name {use.name}", use.name)
                if found := self._use(use, namespace, outer):
                    lines.add(f"{label}{found}")
        if facts.attributes & _QUERIES:
            for name in self._queried(facts, namespace, outer):
                lines.add(name + self._use(Use("global", name), namespace, outer))
        called = {use.name for use in facts.reads} - namespace.keys()
        if called & {"globals", "eval", "exec"} or (
            "modules" in facts.attributes and "Name __name__" in written
        ):
            lines.add(self._namespace(namespace))
        if {"import_module", "__import__"} & (facts.attributes | {u.name for u in facts.reads}):
            for text in sorted(facts.texts):
                if re.fullmatch(r"[\w.]+", text):
                    lines.add(self.of(self._scope.module(text, namespace)))
        return _join([*(renamed.get(token, token) for token in shape), *sorted(lines)], clear=True)

    def _queried(
        self, facts: Facts, namespace: dict[str, Any], outer: Mapping[str, Binding]
    ) -> list[str]:
        """The globals that are named in a function's texts, or in the constants that it reads."""
        own = Binding(None, "self", self._node)
        trails = (self._scope.trail(use, namespace, {"self": own, **outer}) for use in facts.reads)
        texts = facts.texts | {b.value for trail in trails for b in trail if type(b.value) is str}
        names = {name for text in texts for name in _QUERIED.findall(text)}
        return sorted(name for name in names & namespace.keys() if not is_wiring(namespace[name]))

    def _use(self, use: Use, namespace: dict[str, Any], outer: Mapping[str, Binding]) -> str:
        """The narrowest value that the use is sure to stay within."""
        trail = []
        for binding in self._scope.trail(use, namespace, outer):
            trail.append(binding)
            if self._state.covers(binding):
                break
        if trail[-1].value is MISSING and not self._state.covers(trail[-1]):
            return ""
        # A key or attribute that hooks add must look the same before it exists and after.
        if len(trail) > 1 and self._state.covers(trail[-1]._replace(value=None)):
            trail.pop()
        found = self._bound(trail[-1])
        while found.endswith(_UNCLEAR) and len(trail) > 1:
            trail.pop()
            found = self._bound(trail[-1])
        return f"{use.steps[: len(trail) - 1]!a}={found}"

    def _namespace(self, namespace: dict[str, Any]) -> str:
        """A whole module, for when it is unclear which of its names are used."""
        if id(namespace) in self._known:
            return self._known[id(namespace)][1]
        self._known[id(namespace)] = (namespace, "cycle")
        parts = [
            f"{name}={self._bound(Binding(namespace, name, value))}"
            for name, value in sorted(namespace.items())
            if not name.startswith(("__", "@")) and not is_wiring(value)
        ]
        self._known[id(namespace)] = (namespace, _join(parts, clear=True))
        return self._known[id(namespace)][1]

    def _class(self, cls: type) -> str:
        parts = [libraries.name_of(b) for b in cls.__bases__ if not self._scope.owns(b)]
        model = libraries.class_contents(cls)
        if model is None and origins.is_model(cls, self._scope):
            model = self._declaration(origins.namespace_of(cls), cls.__name__)
        if model is None and inspect.get_annotations(cls):
            self._annotated.append(cls)
        parts += [f"{name}={self.of(extra)}" for name, extra in libraries.class_extras(cls)]
        parts += self._members(cls.__mro__, data=model is None and not issubclass(cls, enum.Enum))
        if issubclass(cls, enum.Enum):
            model = [(name, member.value) for name, member in cls.__members__.items()]
        elif dataclasses.is_dataclass(cls):
            model = [
                [
                    f.name,
                    *(v for v in (f.default, f.default_factory) if v is not dataclasses.MISSING),
                ]
                for f in dataclasses.fields(cls)
            ]
        if "__subclasses__" in self._state.attributes:
            heirs: list[type] = type.__subclasses__(cls)
            parts += [f"{heir.__name__}={self.of(heir)}" for heir in heirs]
        return _join([*parts, self.of(model)], clear=True)

    def _members(
        self, classes: Iterable[type], skip: Set[str] = frozenset(), data: bool = True
    ) -> list[str]:
        """The user's methods and class attributes, by name and then in order of inheritance."""
        found = []
        for cls in filter(self._scope.owns, classes):
            for name, member in sorted(vars(cls).items()):
                if hasattr(type(member), "__get__") or isinstance(member, FunctionType):
                    wanted = origins.is_written(member, self._scope)
                else:
                    special = name.startswith("__") or name[0] == name[-1] == "_"
                    wanted = data and not special and name not in skip and name != "_abc_impl"
                    wanted = wanted and not self._state.covers(Binding(cls, name, None))
                    if name in self._state.assigned.get(id(cls), ()) and name not in skip:
                        found += [(name, part) for part in self._start(cls, name)]
                if wanted:
                    found.append((name, self._bound(Binding(cls, name, member))))
        return [f"{name}={part}" for name, part in sorted(found, key=lambda pair: pair[0])]


def _join(parts: Iterable[str], clear: bool = False) -> str:
    parts = list(parts)
    unclear = not clear and any(part.endswith(_UNCLEAR) for part in parts)
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:32] + _UNCLEAR * unclear


def _steady(value: Any) -> str:
    if type(value) in SCALARS:
        return ""
    return re.sub(r" at 0x\w+", "", repr(value))
