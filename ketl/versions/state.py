"""Finds what hooks write, so that running them does not look like an edit.

Only code that a hook can reach counts. What a constructor or an import fills in is a constant.
"""

import inspect
from collections import defaultdict, deque
from collections.abc import MutableMapping, MutableSequence, MutableSet
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

from ketl.settings import Configurable
from ketl.versions.bytecode import Key, Use, facts_of
from ketl.versions.scope import (
    MISSING,
    Binding,
    Scope,
    attributes_of,
    is_ketls,
    outer_of,
    parts_of,
    unwrap,
)

SCALARS = {type(None), bool, int, float, complex, str, bytes}
_CONTAINERS = (MutableMapping, MutableSequence, MutableSet)
_IMPLICIT = {
    "__call__", "__contains__", "__delitem__", "__enter__", "__exit__", "__getattr__",
    "__getitem__", "__iadd__", "__iter__", "__missing__", "__next__", "__setitem__",
}  # fmt: skip


class State:
    def __init__(self, node: Configurable, scope: Scope) -> None:
        # By id: containers that hooks change in place, and the names that they assign in a holder.
        self.mutated: set[int] = set()
        self.assigned: dict[int, set[Any]] = defaultdict(set)
        # The attributes that hooks name, of anything at all.
        self.attributes: set[str] = set()
        # Those that they read from the node itself.
        self.settings_read: set[Any] = set()
        self._node, self._scope = node, scope
        self._holders: list[Any] = []
        self._seen: dict[tuple[int, ...], Any] = {}
        self._queue: deque[tuple[Any, Any]] = deque([(node, None)])
        self._search()

    def covers(self, binding: Binding) -> bool:
        holders = [binding.holder]
        if isinstance(binding.holder, type):
            holders += binding.holder.__mro__
        elif not isinstance(binding.holder, dict):
            holders += type(binding.holder).__mro__
        assigned = any(binding.name in self.assigned.get(id(holder), ()) for holder in holders)
        return assigned or id(binding.value) in self.mutated

    def _search(self) -> None:
        hooks = {name for cls in type(self._node).__mro__ if is_ketls(cls) for name in vars(cls)}
        hooks = {name for name in hooks if not name.startswith("_")}
        while self._queue:
            while self._queue:
                self._visit(*self._queue.popleft())
            for holder in self._holders:
                names = self.attributes | _IMPLICIT | (hooks if holder is self._node else set())
                classes = (holder if isinstance(holder, type) else type(holder)).__mro__
                members = [vars(cls) for cls in classes if self._scope.owns(cls)]
                for held in (
                    members if isinstance(holder, type) else [attributes_of(holder), *members]
                ):
                    for name in names & held.keys() - {"__init__"}:
                        if not self.covers(Binding(holder, name, held[name])):
                            self._add(held[name], holder)

    def _add(self, value: Any, owner: Any = None) -> None:
        if type(value) not in SCALARS and (id(value), id(owner)) not in self._seen:
            self._seen[id(value), id(owner)] = value
            self._queue.append((value, owner))

    def _visit(self, value: Any, owner: Any) -> None:
        """`owner` is what `self` would mean, should the value be a method."""
        items: Any = ()
        if isinstance(value, FunctionType):
            self._function(value, owner)
        elif (parts := parts_of(value)) is not None:
            owner = None if isinstance(value, staticmethod) else getattr(value, "__self__", owner)
            items = parts
        elif isinstance(value, ModuleType):
            owned = vars(value) if self._scope.owns(value) else {}
            items, owner = [v for k, v in owned.items() if not k.startswith("__")], None
        else:
            if self._scope.owns(value if isinstance(value, type) else type(value)):
                self._holders.append(value)
            if id(value) not in self.mutated and isinstance(value, dict | list | tuple | set):
                items, owner = list(value.values() if isinstance(value, dict) else value), None
        for item in items:
            self._add(item, owner)

    def _function(self, function: FunctionType, owner: Any) -> None:
        outer = outer_of(function)
        # A decorator keeps the method that it wraps in its closure.
        for binding in outer.values():
            if isinstance(binding.value, FunctionType):
                self._add(binding.value, owner)
        self._add(vars(function).get("__wrapped__"), owner)
        if not self._scope.owns(function):
            return
        code, namespace = function.__code__, function.__globals__
        first = code.co_varnames[0] if code.co_argcount else ""
        in_class = "." in code.co_qualname.rpartition("<locals>.")[2]
        if owner is not None and (first in ("self", "cls") or (first and in_class)):
            as_class = first == "cls" and not isinstance(owner, type)
            outer[first] = Binding(None, first, type(owner) if as_class else owner)
        facts = facts_of(code)
        self.attributes |= facts.attributes

        self._writes(function, outer)
        for use in facts.reads:
            trail = list(self._scope.trail(use, namespace, outer))
            if trail[0].value is self._node and use.steps:
                self.settings_read.add(use.steps[0])
            if not any(map(self.covers, trail)):
                self._add(trail[-1].value)
        if {"globals", "eval"} & {use.name for use in facts.reads} - namespace.keys():
            self._add([value for name, value in namespace.items() if not name.startswith("__")])

    def _writes(self, function: FunctionType, outer: dict[str, Binding]) -> None:
        facts = facts_of(function.__code__)

        def end(use: Use) -> Binding | None:
            trail = list(self._scope.trail(use, function.__globals__, outer))
            return trail[-1] if len(trail) > len(use.steps) else None

        for use in facts.assigns:
            if found := end(_parent(use)):
                if use.steps:
                    self._assign(found.value, use.steps[-1])
                elif found.holder is not None:
                    self.assigned[id(found.holder)].add(found.name)
        for use in facts.mutates:
            # A key that is not there yet belongs to the container that will hold it.
            while not (found := end(use)) and isinstance(use.steps[-1], Key):
                use = _parent(use)
            if found and isinstance(found.value, _CONTAINERS):
                self.mutated.add(id(found.value))
        for use, place, argument in facts.passes:
            callee = found.value if (found := end(use)) else None
            if callee is None and (found := end(_parent(use))):
                callee = inspect.getattr_static(found.value, str(use.steps[-1]), None)
                place += not isinstance(callee, staticmethod)
            if found := end(argument):
                plain = callee.__func__ if isinstance(callee, staticmethod) else callee
                self._pass(plain, place, found.value)

    def _pass(self, callee: Any, place: int, value: Any) -> None:
        """Follow a value into a helper, which may change it under another name."""
        if not isinstance(callee, FunctionType) or type(value) in SCALARS or value is MISSING:
            return
        key = (id(callee), place, id(value))
        if (
            key not in self._seen
            and place < callee.__code__.co_argcount
            and self._scope.owns(callee)
        ):
            self._seen[key] = value
            name = callee.__code__.co_varnames[place]
            self._writes(callee, outer_of(callee) | {name: Binding(None, name, value)})

    def _assign(self, holder: Any, step: str | Key) -> None:
        if isinstance(step, Key) and isinstance(holder, dict):
            self.assigned[id(holder)].add(step.value)
        elif isinstance(step, Key) or type(holder) in (dict, list, defaultdict):
            # An item of a list, or an attribute of some item.
            if isinstance(holder, _CONTAINERS):
                self.mutated.add(id(holder))
        elif holder is not MISSING:
            self.assigned[id(unwrap(holder))].add(step)


def _parent(use: Use) -> Use:
    return replace(use, steps=use.steps[:-1])
