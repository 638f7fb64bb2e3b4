"""`>>`, which joins extractors, transformers and loaders into immutable routes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ketl.errors import DefinitionError

_FOLLOWS = {"extractor": {"transformer"}, "transformer": {"transformer", "loader"}}


class _Joinable:
    def __rshift__(self, other: Wirable) -> Wiring:
        return _join(self, other)

    def __rrshift__(self, other: Wirable) -> Wiring:
        return _join(other, self)


class Node(_Joinable):
    """An extractor, a transformer or a loader."""

    _phase: ClassVar[str]


@dataclass(frozen=True)
class Wiring(_Joinable):
    """Every path through some nodes."""

    paths: tuple[tuple[Node, ...], ...]


Wirable = Node | Wiring | Sequence["Wirable"]


def paths_of(value: object) -> tuple[tuple[Node, ...], ...]:
    if isinstance(value, Wiring):
        return value.paths
    if isinstance(value, Node):
        return ((value,),)
    if isinstance(value, list | tuple) and value:
        return tuple(path for item in value for path in paths_of(item))
    if isinstance(value, type) and issubclass(value, Node):
        raise DefinitionError(f"{value.__name__} is a class. Write {value.__name__}() to wire it.")
    found = "an empty list" if value in ([], ()) else f"a {type(value).__name__}"
    raise DefinitionError(
        f"Only extractors, transformers, loaders and lists of them can be wired, not {found}. "
        "An API, a source or a URL goes inside ketl.Extractor(...)."
    )


def _join(left: object, right: object) -> Wiring:
    heads, tails = paths_of(left), paths_of(right)
    for head in heads:
        for tail in tails:
            before, after = head[-1], tail[0]
            if after._phase not in _FOLLOWS.get(before._phase, ()):
                raise DefinitionError(
                    f"{before!r} >> {after!r}: {after._phase}s cannot follow {before._phase}s. "
                    "The order is extractor >> transformer >> loader, "
                    "and ketl.Transformer() works as it is."
                )
    return Wiring(tuple(head + tail for head in heads for tail in tails))
