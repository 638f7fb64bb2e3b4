"""A pipeline's paths from an extractor to a loader."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import cast

from ketl.errors import DefinitionError
from ketl.extract import parts_of
from ketl.extract.extractor import Extractor
from ketl.files import CachedFile
from ketl.load.loader import Loader
from ketl.settings import Configurable, check_settings
from ketl.transform.transformer import Transformer, combines, matches
from ketl.wiring import Wirable, paths_of

Chain = tuple[Transformer, ...]


@dataclass(frozen=True)
class Route:
    extractor: Extractor
    transformers: Chain
    loader: Loader

    @property
    def parts(self) -> list[Configurable]:
        return [*parts_of(self.extractor), self.extractor, *self.transformers, self.loader]

    def split(self) -> tuple[Chain, Chain]:
        """The transformers that see single files, and those from one that combines them onward."""
        for i, transformer in enumerate(self.transformers):
            if combines(transformer):
                return self.transformers[: i + 1], self.transformers[i:]
        return self.transformers, ()

    def takes(self, file: CachedFile) -> bool:
        return all(matches(transformer, file) for transformer in self.split()[0])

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


def needed_for(routes: Sequence[Route], only: Sequence[str]) -> list[Route]:
    """The routes that may reach a table which `only` picks. A table never runs in part."""
    picked = [
        route.loader
        for route in routes
        if not only
        or route.is_named(only)
        or any(may_share(route.loader._slot, name) for name in only)
    ]
    return [
        route
        for route in routes
        if any(
            loader._place == route.loader._place and may_share(loader._slot, route.loader._slot)
            for loader in picked
        )
    ]


def may_share(slot: str, name: str) -> bool:
    """Whether a table setting and a name, glob or other setting could mean one table."""
    return "{" in slot or "{" in name or slot.lower() == name.lower() or fnmatchcase(slot, name)
