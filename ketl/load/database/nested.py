"""Arrays, records and maps, which a database parses from text, rounding each member in silence."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal

import pyarrow as pa

from ketl.load.database.values import stored_text

# A database's `fit`.
Fit = Callable[[pa.Array, str], pa.Array]

_QUOTED = r""""(?:[^"\\]|\\.|"")*"|(?<![\w.])'(?:[^'\\]|\\.|'')*\'"""
_TOKEN = re.compile(rf"""{_QUOTED}|[^"',()\[\]{{}}]+|.""", re.S)
_PAIR = re.compile(rf"({_QUOTED}|[^:=]*)\s*[:=]\s*(.*)", re.S)
_BOUNDS = re.compile(r"^(\[[-\d:]+\])+=")
_EXPONENT = re.compile(r"-?\d+(\.\d+)?[eE][-+]?\d{1,3}")
# Members that nothing can round, or that the database spells in its own way.
_NOT_ROUNDED = re.compile("(?i)|null|nan|-?inf(inity)?")
_EXACT_TYPE = re.compile("(?i)text|varchar|boolean")


def members(text: str) -> list[str]:
    """What stands between the outer brackets, split at its own commas."""
    found: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.findall(text.strip()[1:-1]):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth == 0:
            found.append([])
        else:
            found[-1].append(token)
    return ["".join(tokens).strip() for tokens in found]


def unquoted(text: str) -> str:
    if not re.fullmatch(_QUOTED, text, re.S):
        return text
    return re.sub(rf"\\(.)|{text[0]}({text[0]})", r"\1\2", text[1:-1], flags=re.S)


def fit_arrays(values: pa.Array, element: str, fit: Fit) -> pa.Array:
    def elements(text: str) -> Iterator[str]:
        for member in members(text):
            # PostgreSQL's array types do not say how many dimensions their values have.
            inner = member[:1] == text[:1] and not element.endswith("]")
            yield from elements(member) if inner else [member]

    texts = (_BOUNDS.sub("", text.strip()) for text in _texts(values))
    _check((each for text in texts for each in elements(text)), element, fit)
    return stored_text(values)


def fit_records(values: pa.Array, types: Mapping[str, str], fit: Fit) -> pa.Array:
    """A record gives its members by name between braces, and otherwise in order."""
    names = [name.lower() for name in types]
    records = [
        {unquoted(name).lower(): value for name, value in _pairs(text)}
        if text.lstrip().startswith("{")
        else dict(zip(names, members(text), strict=False))
        for text in _texts(values)
    ]
    if any(record.keys() - names for record in records):
        raise ValueError  # That member would be dropped.
    for name, sql in zip(names, types.values(), strict=True):
        _check((record.get(name, "") for record in records), sql, fit)
    return stored_text(values)


def fit_maps(values: pa.Array, key: str, value: str, fit: Fit) -> pa.Array:
    pairs = [pair for text in _texts(values) for pair in _pairs(text)]
    for side, sql in enumerate((key, value)):
        _check((pair[side] for pair in pairs), sql, fit)
    return stored_text(values)


def _texts(values: pa.Array) -> list[str]:
    return list(stored_text(values).drop_null().to_pylist())


def _pairs(text: str) -> list[tuple[str, str]]:
    return [(pair[1].strip(), pair[2]) for pair in map(_PAIR.match, members(text)) if pair]


def _check(found: Iterable[str], sql: str, fit: Fit) -> None:
    if _EXACT_TYPE.fullmatch(sql):
        return
    texts = [unquoted(text) for text in found if not _NOT_ROUNDED.fullmatch(unquoted(text))]
    if "char" not in sql:
        texts = [f"{Decimal(text):f}" if _EXPONENT.fullmatch(text) else text for text in texts]
    fit(pa.array(texts, pa.string()), sql)
