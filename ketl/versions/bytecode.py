"""What a compiled function reads and writes. This needs no source, and cannot be out of date."""

import dis
import inspect
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, Literal, NamedTuple

MUTATORS = frozenset({
    "add", "append", "appendleft", "clear", "difference_update", "discard", "extend", "extendleft",
    "insert", "move_to_end", "pop", "popitem", "popleft", "remove", "setdefault", "subtract",
    "update",
})  # fmt: skip

_FILLER = {"NOP", "RESUME", "EXTENDED_ARG", "PRECALL", "NOT_TAKEN"}
_NAMES = {"global", "local"}
_CONSTANT = {"LOAD_CONST", "LOAD_SMALL_INT"}
_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"}
_SET_ATTRIBUTE = {"STORE_ATTR", "DELETE_ATTR"}
_SET_ITEM = {"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"}


class Key(NamedTuple):
    """A constant subscript."""

    value: Any


@dataclass(frozen=True)
class Use:
    """A name and what follows it, as in `helpers.RATES["eur"]`."""

    # "outer" is a parameter or a closure's variable. An import's name is its module's.
    scope: Literal["global", "outer", "import"]
    name: str
    steps: tuple[str | Key, ...] = ()

    def then(self, *steps: str | Key) -> "Use":
        return replace(self, steps=self.steps + steps)


@dataclass
class Facts:
    reads: set[Use] = field(default_factory=set)
    # Names, attributes and constant keys that it assigns.
    assigns: set[Use] = field(default_factory=set)
    # Containers that it changes in place.
    mutates: set[Use] = field(default_factory=set)
    # A callee, the place of one of its leading arguments, and that argument.
    passes: set[tuple[Use, int, Use]] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)


class _Step(NamedTuple):
    op: str
    value: Any = None
    # Where its expression starts. All steps of `a.b[c].d` start at `a`.
    start: tuple[int | None, int | None] | None = None


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def fingerprint(code: CodeType) -> tuple[str, ...]:
    """The instructions, less positions and docstrings. They differ between Python versions."""
    kept = [i for i in dis.get_instructions(code) if i.opname not in _FILLER]
    offsets = [instruction.offset for instruction in kept]
    count = code.co_argcount + code.co_kwonlyargcount
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    tokens = [f"{code.co_varnames[:count]} {code.co_posonlyargcount} {code.co_argcount} {stars}"]
    for instruction in kept:
        value = instruction.argval
        if instruction.opcode in dis.hasjrel:
            value = bisect_left(offsets, value)
        elif instruction.opcode in dis.hasconst:
            value = code.co_consts[instruction.arg or 0]
        if isinstance(value, CodeType):
            tokens += ["(", *fingerprint(value), ")"]
        elif instruction.opname == "LOAD_GLOBAL":
            tokens.append(f"Name {value}")
        else:
            value = sorted(map(ascii, value)) if isinstance(value, frozenset) else value
            tokens.append(f"{instruction.opname} {value!a}")
    for entry in getattr(dis.Bytecode(code), "exception_entries", ()):
        tokens.append(str([bisect_left(offsets, offset) for offset in entry[:3]]))
    return tuple(tokens)


@lru_cache(maxsize=4096)
def facts_of(code: CodeType) -> Facts:
    """For a function together with the functions, lambdas and classes inside it."""
    facts = Facts()
    bodies = [list(_steps(inner)) for inner in nested(code)]
    stores = Counter(step.value for body in bodies for step in body if step.op == "store")
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    # What each local name stands for, where that is plain.
    meanings: dict[str, list[Use]] = defaultdict(list)
    aliases: dict[str, list[Use]] = defaultdict(list)
    for name, use in (pair for body in bodies for pair in _imports(body)):
        meanings[name].append(use)
        facts.imports.add(use.name)
    for name in (*code.co_freevars, *(name for name in parameters if not stores[name])):
        meanings[name].append(Use("outer", name))

    def chain(body: list[_Step], at: int) -> tuple[list[Use], int]:
        """What the name at this step and its attributes may mean, and where they end."""
        op, name, _ = body[at]
        roots = [Use("global", name)] * (op == "global") + meanings[name]
        path, end = _path(body, at + 1)
        facts.reads.update(root.then(*path) for root in roots)
        return [root.then(*path) for root in roots + aliases[name]], end

    for body in bodies:
        starts: dict[Any, list[Use]] = {}
        # The None that a function ends with borrows the position of its last statement.
        named = {s.start for s in body if s.op in _NAMES | _CONSTANT and s.value is not None}
        calls = {step.start for step in body if step.op.startswith("CALL")}
        for at, step in enumerate(body):
            if step.op not in _NAMES:
                _note(facts, step, starts, code.co_freevars)
                continue
            uses, end = chain(body, at)
            if step.value == "type" and body[end].op == "local":
                uses = [root.then("__class__") for root in meanings[body[end].value]]
            if step.start:
                starts[step.start] = uses
            else:
                starts.setdefault(_lost_start(body, at, named), uses)
            if body[end].op == "store" and stores[body[end].value] == 1:
                aliases[body[end].value] = uses
            facts.mutates.update(
                replace(u, steps=u.steps[:-1]) for u in uses if u.steps and u.steps[-1] in MUTATORS
            )
            place = 0
            while step.start in calls and body[end].op in _NAMES | _CONSTANT:
                given, end = chain(body, end) if body[end].op in _NAMES else ([], end + 1)
                facts.passes.update((use, place, argument) for use in uses for argument in given)
                place += 1
    return facts


def _lost_start(body: list[_Step], at: int, named: set[Any]) -> Any:
    """For a name with no position: the next expression of its line that no other name starts."""
    line = (body[at - 1].start or (None,))[0]
    later = takewhile(lambda step: not step.start or step.start[0] == line, body[at + 1 :])
    return next((step.start for step in later if step.start not in named), None)


def _note(facts: Facts, step: _Step, starts: dict[Any, list[Use]], free: tuple[str, ...]) -> None:
    uses = starts.get(step.start, []) if step.start else []
    if step.op in ("STORE_GLOBAL", "DELETE_GLOBAL"):
        facts.assigns.add(Use("global", step.value))
    elif step.op == "store" and step.value in free:
        facts.assigns.add(Use("outer", step.value))
    elif step.op in _SET_ATTRIBUTE:
        facts.assigns.update(use.then(step.value) for use in uses)
    elif step.op in _SET_ITEM:
        for use in uses:
            by_key = use.steps and isinstance(use.steps[-1], Key) and step.value
            (facts.assigns if by_key else facts.mutates).add(use)
    elif step.op in _ATTRIBUTE:
        facts.attributes.add(step.value)
        if step.value in MUTATORS:
            facts.mutates.update(uses)
    elif step.op in _CONSTANT and isinstance(step.value, str):
        facts.texts.add(step.value)
    elif step.op.startswith("CALL") and not any(u.steps[-1:] == ("__class__",) for u in uses):
        # What a call returns may be a copy.
        starts.pop(step.start, None)


def _path(body: list[_Step], at: int) -> tuple[list[str | Key], int]:
    """The attributes and constant keys that follow a name, and where they end."""
    path: list[str | Key] = []
    while True:
        if body[at].op in _ATTRIBUTE:
            path.append(body[at].value)
            at += 1
        elif body[at].op in _CONSTANT and body[at + 1].op in ("BINARY_SUBSCR", "COPY", *_SET_ITEM):
            last = body[at + 1].op != "BINARY_SUBSCR"
            # `a["k"] += 1` copies both operands, where `a < 1 < b` and `f(a, 1 or b)` do not.
            if body[at + 1].op == "COPY" and body[at + 2].op != "COPY":
                return path, at
            path.append(Key(body[at].value))
            if last:
                _mark_keyed(body, at)
                return path, at
            at += 2
        else:
            return path, at


def _mark_keyed(body: list[_Step], at: int) -> None:
    """Tell the store that follows that it sets the constant key, not something beneath it."""
    if body[at + 1].op == "COPY" and body[at + 3].op == "BINARY_SUBSCR":
        start = body[at + 3].start
    else:
        start = body[at + 1].start
    for later in range(at, len(body)):
        if body[later].op in _SET_ITEM and body[later].start == start:
            body[later] = body[later]._replace(value=True)
            return


def _imports(body: list[_Step]) -> Iterator[tuple[str, Use]]:
    for at, step in enumerate(body):
        if step.op != "IMPORT_NAME":
            continue
        level, names = body[at - 2].value, body[at - 1].value
        module = Use("import", "." * level + step.value)
        if names:
            for number, name in enumerate(names):
                yield body[at + 2 + 2 * number].value, module.then(name)
        elif body[at + 1].op == "IMPORT_FROM":
            yield next(s.value for s in body[at:] if s.op.lower().startswith("store")), module
        else:
            yield body[at + 1].value, Use("import", step.value.partition(".")[0])


def _steps(code: CodeType) -> Iterator[_Step]:
    """The instructions, in terms that are the same for each version of Python."""
    for instruction in dis.get_instructions(code):
        op, value, place = instruction.opname, instruction.argval, instruction.positions
        start = (place.lineno, place.col_offset) if place and place.col_offset is not None else None
        if op in _FILLER or op in ("PUSH_NULL", "LOAD_CLOSURE", "LOAD_FAST_AND_CLEAR"):
            continue
        if op in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            yield _Step("global", value, start)
        elif op.startswith(("LOAD_", "STORE_")) and ("_FAST" in op or op.endswith("DEREF")):
            # One instruction may do two things, and gives the position of only the first.
            verbs = [word for word in op.split("_") if word in ("LOAD", "STORE")]
            names = value if isinstance(value, tuple) else (value,)
            for verb, name in zip(verbs, names, strict=True):
                yield _Step("local" if verb == "LOAD" else "store", name, start)
                start = None
        elif op == "BINARY_OP" and instruction.argrepr == "[]":
            yield _Step("BINARY_SUBSCR", None, start)
        else:
            yield _Step(op, value, start)
    yield from [_Step("end")] * 4
