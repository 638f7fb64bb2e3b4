"""Source code, less everything that cannot change what it does."""

import ast
import linecache
import re
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from ketl.redact import public_url
from ketl.versions.bytecode import MUTATORS, fingerprint, nested

_IGNORED = {"annotation", "returns", "type_comment", "type_params", "ctx", "kind", "simple"}
_URL = re.compile(r"[\w+.-]+://\S*")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class _Parsed(NamedTuple):
    tree: ast.Module
    codes: list[CodeType]
    functions: list[ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda]


def without_password(text: str) -> str:
    return public_url(text, keep_user=True) if "://" in text and _URL.fullmatch(text) else text


def read_source(filename: str) -> str:
    try:
        with tokenize.open(filename) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):
        # Notebooks register their cells here.
        return "".join(linecache.getlines(filename))


@lru_cache(maxsize=4096)
def shape_of(code: CodeType, filename: str) -> tuple[str, ...]:
    """A function's syntax if its file still compiles to this very code, else its instructions."""
    running = fingerprint(code)
    parsed = _parse(read_source(filename))
    twins = [twin for twin in parsed.codes if twin.co_name == code.co_name]
    for twin in sorted(twins, key=lambda twin: twin.co_firstlineno != code.co_firstlineno):
        if fingerprint(twin) == running and (node := _node_of(twin, parsed)):
            body = node.body if isinstance(node, ast.Lambda) else list(node.body)
            decorators = getattr(node, "decorator_list", [])
            return tuple(tokens([type(node).__name__, node.args, body, decorators]))
    return running


def tokens(node: Any) -> Iterator[str]:
    """Unlike `ast.dump`, this is the same for each version of Python."""
    if isinstance(node, ast.AnnAssign) and node.value:
        node = ast.Assign([node.target], node.value)
    if isinstance(node, list):
        yield "["
        for item in node:
            if not _is_inert(item):
                yield from tokens(item)
        yield "]"
    elif isinstance(node, ast.Name):
        yield f"Name {node.id}"
    elif isinstance(node, ast.JoinedStr):
        text = ""
        for part in node.values:
            if isinstance(part, ast.Constant):
                text += str(part.value)
            else:
                yield from (f"f{text!a}", *tokens(part))
                text = ""
        yield f"f{text!a}."
    elif isinstance(node, ast.AST):
        yield f"{type(node).__name__}("
        for name, value in ast.iter_fields(node):
            if name not in _IGNORED and value is not None and value != []:
                yield name
                yield from tokens(value)
        yield ")"
    else:
        yield ascii(without_password(node) if isinstance(node, str) else node)


def definitions(source: str, name: str, inside: str = "") -> list[ast.stmt]:
    """The statements that give a name its value, in a module or in the class `inside`."""
    tree = _parse(source).tree
    bodies = [tree.body]
    if inside:
        bodies = [
            n.body for n in ast.walk(tree) if isinstance(n, ast.ClassDef) and n.name == inside
        ]
    found = []
    for statement in (statement for body in bodies for statement in _flat(body)):
        if isinstance(statement, ast.AnnAssign) and statement.value:
            plain = ast.Assign([statement.target], statement.value)
            statement = ast.copy_location(plain, statement)
        if name in _targets(statement) and not isinstance(statement, ast.AnnAssign):
            found.append(statement)
    return found


def declaration(source: str, name: str) -> ast.stmt:
    """What a function or class tells a library: its decorators and its fields."""
    parts: list[Any] = []
    for node in ast.walk(_parse(source).tree):
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)) and node.name == name:
            parts += node.decorator_list
            for field in node.body if isinstance(node, ast.ClassDef) else ():
                if isinstance(field, ast.Assign | ast.AnnAssign):
                    parts += [ast.Constant(target) for target in _targets(field)]
                    parts += filter(None, [getattr(field, "annotation", None), field.value])
    return ast.fix_missing_locations(ast.Expr(ast.List(parts, ast.Load())))


def instructions(source: str) -> Iterator[tuple[str, ast.stmt]]:
    """A module's statements that tell something to a name, as `name.set(1)` and `name.a = 1` do."""
    for inner, statement in _top_level(source):
        match inner:
            case ast.Expr(ast.Call(ast.Attribute(told), args, keywords)) if args or keywords:
                yield _root(told), statement
            case ast.Assign([ast.Attribute(told)]):
                yield _root(told), statement


def handovers(source: str) -> Iterator[tuple[str, ast.stmt]]:
    """Those that may change a name in other ways: `fill(name)`, `fill()`, or through a cursor."""
    functions = {f.name: f for f in _parse(source).tree.body if isinstance(f, _FUNCTIONS)}
    handles: dict[str, str] = {}
    for inner, statement in _top_level(source):
        match inner:
            case ast.Assign([ast.Name(handle)], ast.Call(ast.Attribute(owner), [], [])):
                handles[handle] = _root(owner)
            case ast.Expr(ast.Call(callee, args, keywords)):
                root = _root(callee)
                body = ast.walk(functions[root]) if root in functions else ()
                given = [*args, *(keyword.value for keyword in keywords), *body]
                names = {node.id for node in given if isinstance(node, ast.Name)}
                names |= {handles[name] for name in (root, *names) if name in handles}
                yield from ((name, statement) for name in sorted(names))


def _top_level(source: str) -> Iterator[tuple[ast.stmt, ast.stmt]]:
    """Each statement with the outermost that holds it. An `if` mostly holds the script's main."""
    for statement in _parse(source).tree.body:
        if not isinstance(statement, ast.If):
            yield from ((inner, statement) for inner in _flat([statement]))


def _root(node: ast.AST) -> str:
    match node:
        case ast.Attribute(value=inner) | ast.Call(func=inner, args=[], keywords=[]):
            return _root(inner)
    return node.id if isinstance(node, ast.Name) else ""


def compiled(statement: ast.stmt) -> CodeType:
    with warnings.catch_warnings(action="ignore"):
        return compile(ast.Module([statement], []), "", "exec", dont_inherit=True)


def _flat(body: Sequence[ast.AST]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case) and not isinstance(
            node, (*_FUNCTIONS, ast.ClassDef)
        ):
            yield from [node] if isinstance(node, ast.stmt) else []
            yield from _flat(list(ast.iter_child_nodes(node)))


def _targets(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(id=name):
            yield name
        case ast.ImportFrom(names=aliases):
            yield from (alias.asname or alias.name for alias in aliases)
        case ast.Assign(targets=parts) | ast.Tuple(elts=parts):
            for part in parts:
                yield from _targets(part)
        case ast.AugAssign(target=inner) | ast.AnnAssign(target=inner):
            yield from _targets(inner)
        case ast.Subscript(value=inner) | ast.Attribute(value=inner):
            yield from _targets(inner)
        case ast.Expr(ast.Call(ast.Attribute(owner, method))) if method in MUTATORS - {"clear"}:
            yield from _targets(owner)


def _is_inert(node: Any) -> bool:
    docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return docstring or isinstance(node, ast.Pass)


@lru_cache(maxsize=64)
def _parse(source: str) -> _Parsed:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            code = compile(tree, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return _Parsed(ast.Module([], []), [], [])
    functions = [node for node in ast.walk(tree) if isinstance(node, (*_FUNCTIONS, ast.Lambda))]
    return _Parsed(tree, list(nested(code)), functions)


def _node_of(
    code: CodeType, parsed: _Parsed
) -> ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | None:
    found = [
        node
        for node in parsed.functions
        if getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", []), node][0].lineno == code.co_firstlineno
    ]
    if len(found) > 1:
        # Lambdas on one line: the outermost whose body is one of this code's expressions.
        spans = set(code.co_positions())
        found = [node for node in found if _span(node.body) in spans]
    return found[0] if found else None


def _span(node: Any) -> tuple[int, ...]:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
