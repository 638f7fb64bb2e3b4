"""Sorts a run's files by the table that they are bound for."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ketl.errors import DefinitionError, KetlError, SourceError
from ketl.extract.extractor import Extractor
from ketl.extract.listing import Listing
from ketl.files import CachedFile, Identity, RemoteFile, digest
from ketl.globs import natural
from ketl.load.loader import Loader
from ketl.run.loops import refuse_loop
from ketl.run.outlets import Outlet, is_users
from ketl.run.plan import COMBINED, Wanted
from ketl.run.routes import Chain, Route
from ketl.settings import Configurable, as_list, overrides
from ketl.sources.source import Source
from ketl.versions import code_version

Feed = tuple[Route, Listing]


@dataclass
class _Arrival:
    file: CachedFile
    listing: Listing
    routes: list[Route]


@dataclass(eq=False, repr=False)
class Target:
    """One table, and everything that this run knows about its files."""

    outlet: Outlet
    table: str
    # All of its outlet's tables.
    siblings: list["Target"]
    feeds: list[Feed] = field(default_factory=list)
    # The routes that bring it a file in this run. With a template, other feeds may bring none.
    routes: set[Route] = field(default_factory=set)
    arrivals: dict[Identity, _Arrival] = field(default_factory=dict)
    # Files that may be bound for it and could not be fetched.
    failed: list[tuple[CachedFile, KetlError]] = field(default_factory=list)

    @property
    def files(self) -> list[CachedFile]:
        return [arrival.file for arrival in self.arrivals.values()]

    @property
    def key(self) -> tuple[str, str]:
        return self.outlet.place, self.table


def unfetched(listing: Listing, remote: RemoteFile) -> CachedFile:
    url = f"{listing.url.rstrip('/')}/{remote.path}"
    return CachedFile(
        source=listing.url, path=remote.path, url=url, meta=remote.meta, sha256="", size=0
    )


class Sorter:
    """Builds targets. `strays` are the files for which no table could be named."""

    def __init__(self, outlets: Mapping[Loader, Outlet]) -> None:
        self.strays: list[tuple[CachedFile, KetlError]] = []
        self._outlets = outlets
        self._siblings: dict[Outlet, list[Target]] = defaultdict(list)
        self._targets: dict[tuple[str, str], Target] = {}

    def sort(
        self, routes: Sequence[Route], listings: Mapping[Extractor, Sequence[Listing]]
    ) -> list[Target]:
        feeds = [(route, listing) for route in routes for listing in listings[route.extractor]]
        tables = {loader: set(outlet.ledgers) for loader, outlet in self._outlets.items()}
        for route, listing in feeds:
            tables[route.loader] |= self._sort(route, listing)
        for route, listing in feeds:
            for table in sorted(tables[route.loader]):
                self._target(route.loader, table).feeds.append((route, listing))
        places = list(dict.fromkeys(outlet.place for outlet in self._outlets.values()))
        return sorted(
            self._targets.values(), key=lambda t: (natural(t.table), places.index(t.outlet.place))
        )

    def _sort(self, route: Route, listing: Listing) -> set[str]:
        tables = set()
        failed = [(unfetched(listing, remote), error) for remote, error in listing.failed]
        for file, error in [*((file, None) for file in listing.files), *failed]:
            if not route.takes(file):
                continue
            try:
                refuse_loop(route, listing, file)
                target = self._target(route.loader, route.loader._table(file))
            except DefinitionError:
                raise
            except KetlError as stray:
                self.strays.append((file, stray))
                continue
            tables.add(target.table)
            target.routes.add(route)
            if error:
                target.failed.append((file, error))
            else:
                _arrive(target, file, listing, route)
        return tables

    def _target(self, loader: Loader, table: str) -> Target:
        outlet = self._outlets[loader]
        key = (outlet.place, loader._fold(table))
        target = self._targets.get(key)
        if target is None:
            target = self._targets[key] = Target(outlet, table, self._siblings[outlet])
            target.siblings.append(target)
        elif target.outlet is not outlet and _terms(target.outlet.loader) != _terms(loader):
            raise DefinitionError(
                f"Two loaders write table {table} with different settings for mode, key, order_by "
                "or on_missing. Give both the same, or wire both routes to one loader."
            )
        return target


def _terms(loader: Loader) -> list[Any]:
    names = ("_mode", "key", "order_by", "prefer", "on_missing", "freeze_schema")
    return [as_list(getattr(loader, name, None)) for name in names]


def _arrive(target: Target, file: CachedFile, listing: Listing, route: Route) -> None:
    arrival = target.arrivals.setdefault(file.identity, _Arrival(file, listing, []))
    if arrival.file is file or (arrival.file.sha256, arrival.file.meta) == (file.sha256, file.meta):
        arrival.routes.append(route)
        return
    error = SourceError(
        f"{file.label}: two sources give table {target.table} different content or meta for "
        f"{file.url}. An API's params do not tell files apart: put the query in the source's URL."
    )
    target.failed.append((file, error))


class Versions:
    """The versions of a pipeline's parts, each worked out once in a run."""

    def __init__(self) -> None:
        self.of: Callable[[Configurable], str] = cache(code_version)
        self._routes = cache(self._summarise)

    def wanted(self, target: Target) -> list[Wanted]:
        """The table's files in natural order, and then what combine() makes of them."""
        failed = {file.identity for file, _ in target.failed}
        arrivals = [a for identity, a in target.arrivals.items() if identity not in failed]
        arrivals.sort(key=lambda a: (natural(a.file.label), a.file.source))
        wanted = []
        inputs: dict[Chain, list[tuple[CachedFile, Chain]]] = {}
        for arrival in arrivals:
            code, chains, combining = self._routes(tuple(arrival.routes))
            selector = self.selector(arrival.listing.source)
            slot = arrival.routes[0].loader._slot
            wanted.append(
                Wanted(arrival.file, code, selector, arrival.listing.origin, slot, chains)
            )
            for before, after in combining:
                inputs.setdefault(after, []).append((arrival.file, before))
        return [*wanted, *self._combined(target, inputs)]

    def selector(self, source: Source | None) -> str:
        return self.of(source) if source and overrides(source, "files") else ""

    def _summarise(
        self, routes: tuple[Route, ...]
    ) -> tuple[str, list[Chain], list[tuple[Chain, Chain]]]:
        # A file that reaches a table twice in the very same way gives its rows once.
        distinct = {
            tuple((type(t), t.name, self.of(t)) for t in route.transformers): route
            for route in routes
        }
        versions = sorted([self.of(t) for t in route.transformers] for route in distinct.values())
        loader = routes[0].loader
        code = digest(versions, self.of(loader) if is_users(loader) else "")[:16]
        splits = [route.split() for route in distinct.values()]
        return code, [before for before, after in splits if not after], [s for s in splits if s[1]]

    def _combined(
        self, target: Target, inputs: Mapping[Chain, list[tuple[CachedFile, Chain]]]
    ) -> Iterator[Wanted]:
        loader = target.outlet.loader
        for number, (chain, pairs) in enumerate(inputs.items(), 1):
            files = [file for file, _ in pairs]
            source = COMBINED + digest([file.identity for file in files])[:16]
            path = "combined" if number == 1 else f"combined-{number}"
            shared = {
                key: value
                for key, value in files[0].meta.items()
                if all(file.meta.get(key) == value for file in files)
            }
            file = CachedFile(
                source=source,
                path=path,
                url=source,
                meta=shared,
                sha256=digest([(file.sha256, dict(file.meta)) for file in files]),
                size=sum(file.size for file in files),
            )
            steps = [[self.of(t) for t in (*before, *chain)] for _, before in pairs]
            code = digest(sorted(set(map(tuple, steps))), is_users(loader) and self.of(loader))
            yield Wanted(file, code[:16], "", "", loader._slot, [chain], pairs)
