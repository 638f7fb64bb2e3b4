"""A pipeline's paths from an extractor to a loader."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from ketl.errors import DefinitionError
from ketl.extract import parts_of
from ketl.extract.extractor import Extractor
from ketl.files import CachedFile
from ketl.load.loader import Loader
from ketl.plan.model import Chain
from ketl.settings import Configurable, check_settings, label_of
from ketl.transform.transformer import Transformer, combines, matches
from ketl.wiring import Node, Wirable, Wiring, paths_of


@dataclass(frozen=True)
class _Path:
    extractor: Extractor
    transformers: Chain

    @property
    def parts(self) -> list[Configurable]:
        lookups = [part for lookup in lookups_in(self.transformers) for part in lookup.parts]
        return [*parts_of(self.extractor), self.extractor, *self.transformers, *lookups]

    def split(self) -> tuple[Chain, Chain]:
        """The transformers that see single files, and those from one that combines them onward."""
        for i, transformer in enumerate(self.transformers):
            if combines(transformer):
                return self.transformers[: i + 1], self.transformers[i:]
        return self.transformers, ()

    @cached_property
    def _selective(self) -> list[Transformer]:
        return [transformer for transformer in self.split()[0] if transformer.match is not None]

    def takes(self, file: CachedFile) -> bool:
        return not self._selective or all(matches(each, file) for each in self._selective)


@dataclass(frozen=True)
class Lookup(_Path):
    """A small table that a transformer joins with."""

    name: str


@dataclass(frozen=True)
class Route(_Path):
    loader: Loader

    @property
    def parts(self) -> list[Configurable]:
        return [*super().parts, self.loader]

    @property
    def uses_asset(self) -> bool:
        """Whether the loader names its tables or files after the sources."""
        return any("{asset" in str(getattr(self.loader, name, "")) for name in ("table", "path"))

    def is_named(self, names: Iterable[str]) -> bool:
        known = {name for part in self.parts for name in (part.name, type(part).__name__)}
        return not known.isdisjoint(names)


def routes_of(wirings: Sequence[Wirable]) -> tuple[Route, ...]:
    """Check the wiring and its parts' settings."""
    if not wirings:
        raise DefinitionError("A pipeline needs a route: extractor >> transformer >> loader.")
    routes = []
    for path in paths_of(wirings):
        first, *middle, last = path
        shown = " >> ".join(map(repr, path))
        if not isinstance(first, Extractor) or not isinstance(last, Loader):
            raise DefinitionError(f"{shown} must start at an extractor and end at a loader.")
        route = Route(first, cast(Chain, tuple(middle)), last)
        if sum(combines(transformer) for transformer in route.transformers) > 1:
            raise DefinitionError(f"{shown} combines twice. Do all of it in one combine().")
        for part in route.parts:
            check_settings(part)
        routes.append(route)
    return tuple(dict.fromkeys(routes))


def parts_in(routes: Iterable[Route]) -> list[Configurable]:
    return list(dict.fromkeys(part for route in routes for part in route.parts))


def lookups_of(transformer: Transformer) -> list[Lookup]:
    found = []
    declared = transformer.lookups
    for name, wiring in declared.items() if isinstance(declared, Mapping) else ():
        if not isinstance(wiring, Node | Wiring):
            continue  # The subclass has an attribute of this name for its own use.
        (first, *rest), *others = paths_of(wiring)
        chained = rest and all(isinstance(each, Transformer) for each in rest)
        if others or not (isinstance(first, Extractor) and chained):
            raise DefinitionError(
                f"{label_of(transformer)}: the lookup {name!r} must be one extractor and its "
                'transformers, as in ketl.Extractor("zones.csv") >> ketl.Transformer().'
            )
        found.append(Lookup(first, cast(Chain, tuple(rest)), name))
    return found


def lookups_in(transformers: Iterable[Transformer]) -> list[Lookup]:
    """Theirs, and those of their lookups' transformers."""
    direct = [lookup for transformer in transformers for lookup in lookups_of(transformer)]
    nested = [other for lookup in direct for other in lookups_in(lookup.transformers)]
    return list(dict.fromkeys([*direct, *nested]))
