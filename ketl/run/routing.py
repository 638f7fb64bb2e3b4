"""Sorting a run's files by the table that they are bound for."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from ketl.errors import DefinitionError, KetlError, SourceError
from ketl.extract import Extractor, Listing
from ketl.extract.archives import is_archive
from ketl.files import CachedFile, Identity, RemoteFile, digest
from ketl.globs import natural
from ketl.load.destination import Destination
from ketl.load.loader import Loader, uses_hooks
from ketl.load.templates import needs_members
from ketl.modes import Merge
from ketl.plan.model import COMBINED, Chain, RoutedFile
from ketl.run.destinations import OpenDestination
from ketl.run.garbage import memoized
from ketl.run.routes import Route
from ketl.run.sheets import Sheets, by_sheet, loaded_sheets
from ketl.settings import Configurable, label_of, overrides, suggest
from ketl.sources.source import Source
from ketl.transform.transformer import splitter_of
from ketl.versions import code_version

Destinations = Mapping[Loader, OpenDestination]
# A destination's place, and a table's name.
TableKey = tuple[str, str]


class Feed(NamedTuple):
    """One source's way into a table."""

    route: Route
    listing: Listing


class _Arrival(NamedTuple):
    file: CachedFile
    listing: Listing
    routes: list[Route]


@dataclass(eq=False, repr=False)
class Table:
    """One table, and the files that this run has for it."""

    name: str
    opened: OpenDestination
    feeds: list[Feed] = field(default_factory=list)
    # The routes that bring it a file in this run. With a template, other feeds may bring none.
    routes: set[Route] = field(default_factory=set)
    arrivals: dict[Identity, _Arrival] = field(default_factory=dict)
    # Files that may be bound for it and could not be fetched.
    failed: list[tuple[CachedFile, KetlError]] = field(default_factory=list)

    @property
    def key(self) -> TableKey:
        return self.opened.place, self.name

    @property
    def chains(self) -> list[Chain]:
        return [feed.route.transformers for feed in self.feeds]


def unfetched(listing: Listing, remote: RemoteFile) -> CachedFile:
    url = f"{listing.url.rstrip('/')}/{remote.path}"
    return CachedFile(
        source=listing.url, path=remote.path, url=url, meta=remote.meta, sha256="", size=0
    )


class Router:
    """Builds `tables`. `strays` are the files for which no table could be named."""

    def __init__(
        self,
        routes: Sequence[Route],
        listings: Mapping[Extractor, Sequence[Listing]],
        destinations: Destinations,
        sheets: Sheets,
    ) -> None:
        self.strays: list[tuple[CachedFile, KetlError]] = []
        self._destinations, self._sheets = destinations, sheets
        self._tables: dict[TableKey, Table] = {}
        feeds = [Feed(route, listing) for route in routes for listing in listings[route.extractor]]
        names = {loader: set(opened.ledgers) for loader, opened in destinations.items()}
        for feed in feeds:
            names[feed.route.loader] |= self._route(feed)
        for feed in feeds:
            for name in sorted(names[feed.route.loader]):
                self._table(feed.route.loader, name).feeds.append(feed)
        places = list(dict.fromkeys(opened.place for opened in destinations.values()))
        self.tables = sorted(
            self._tables.values(), key=lambda t: (natural(t.name), places.index(t.opened.place))
        )

    def _route(self, feed: Feed) -> set[str]:
        """Returns the names of the tables that it reaches."""
        (route, listing), reached = feed, {}
        destination = self._destinations[route.loader].destination
        if listing.incremental:
            _check_incremental(feed, destination)
        if splitter_of(route.transformers):
            _check_children(route, destination)
        for file, error in self._files(feed):
            try:
                if output := destination.output_for(file):
                    _refuse_loop(feed, file, output)
                name = destination.table_for(file)
                if name not in reached:
                    reached[name] = self._table(route.loader, name)
                    reached[name].routes.add(route)
            except DefinitionError:
                raise
            except KetlError as stray:
                self.strays.append((file, stray))
                continue
            if error:
                reached[name].failed.append((file, error))
            else:
                _arrive(reached[name], file, feed)
        return {table.name for table in reached.values()}

    def _files(self, feed: Feed) -> Iterator[tuple[CachedFile, KetlError | None]]:
        """The files that a route takes, each with the reason why it cannot be read, if any."""
        route, listing = feed
        first, slot = route.transformers[0], self._destinations[route.loader].destination.slot
        for file in filter(route.takes, listing.files):
            if not by_sheet(first, slot, file):
                yield file, None
                continue
            try:
                yield from [(sheet, None) for sheet in self._sheets.of(first, slot, file)]
            except KetlError as error:
                known = loaded_sheets(file, self._destinations[route.loader].ledgers.values())
                yield from ((sheet, error) for sheet in known)
                if not known and needs_members(slot, file):
                    self.strays.append((file, error))
                elif not known:
                    yield file, error
        for remote, fault in listing.failed:
            file = unfetched(listing, remote)
            # The ledgers say which tables such a file's members or sheets were bound for.
            packed = is_archive(file.name) or by_sheet(first, slot, file)
            if route.takes(file) and not (packed and needs_members(slot, file)):
                yield file, fault

    def _table(self, loader: Loader, name: str) -> Table:
        opened = self._destinations[loader]
        key = (opened.place, opened.destination.fold(name))
        table = self._tables.setdefault(key, Table(name, opened))
        if table.opened is not opened and _terms(table.opened, name) != _terms(opened, name):
            raise DefinitionError(
                f"Two loaders write table {name} with different settings for its mode, keys, "
                "indexes, post_sql or on_missing. Give both the same, or wire both routes to one "
                "loader."
            )
        return table


def _terms(opened: OpenDestination, table: str) -> tuple[object, ...]:
    destination = opened.destination
    frozen = destination.capabilities.frozen
    return destination.mode, opened.loader.on_missing, frozen, destination.terms(table)


def _arrive(table: Table, file: CachedFile, feed: Feed) -> None:
    first = table.arrivals.setdefault(file.identity, _Arrival(file, feed.listing, []))
    if first.file is file or (first.file.sha256, first.file.meta) == (file.sha256, file.meta):
        first.routes.append(feed.route)
        return
    error = SourceError(
        f"{file.label}: two sources give table {table.name} different content or meta for "
        f"{file.url}. An API's params do not tell files apart: put the query in the source's URL. "
        "If they differ only in the URL's user, add a fragment such as #north to each."
    )
    table.failed.append((file, error))


def _check_incremental(feed: Feed, destination: Destination) -> None:
    merges = isinstance(destination.mode, Merge) and destination.capabilities.extends
    if not merges or feed.route.split()[1]:
        raise DefinitionError(
            f"{feed.listing.url} is incremental, so a record can come twice and no run sees them "
            'all. Load it with DatabaseLoader(mode="merge", key=...), and without combine().'
        )


def _check_children(route: Route, destination: Destination) -> None:
    if not destination.capabilities.children:
        raise DefinitionError(
            f"{label_of(route.loader)} cannot keep the child tables that `children` makes. Load "
            'with a DatabaseLoader in any mode but "history", or give this loader a transformer '
            "without `children`, which leaves lists as JSON text."
        )


def _refuse_loop(feed: Feed, file: CachedFile, output: str) -> None:
    """A route must not take its own outputs for inputs on the next run."""
    route, listing = feed
    path = output.removeprefix(listing.origin.rstrip("/") + "/")
    if (
        path != output
        and listing.selects(RemoteFile(path), "")
        and route.takes(replace(file, path=path, member=""))
    ):
        raise DefinitionError(
            f"{label_of(route.loader)} would write {path} into its source {listing.url}, and read "
            "it back on the next run. Write elsewhere, or set the source's `glob` or `exclude`."
        )


# What `only` picks


def routes_for(routes: Sequence[Route], opened: Destinations, only: Sequence[str]) -> list[Route]:
    """The routes that may reach a table which `only` picks. A table never runs in part."""
    if not only:
        return list(routes)
    targets = {route: opened[route.loader].destination for route in routes}
    picked = [
        destination
        for route, destination in targets.items()
        if route.is_named(only) or any(_may_share(destination.slot, name) for name in only)
    ]
    return [
        route
        for route, own in targets.items()
        if any(other.place == own.place and _may_share(other.slot, own.slot) for other in picked)
    ]


def _may_share(slot: str, name: str) -> bool:
    """Whether a table setting and a name, glob or other setting could mean one table."""
    return "{" in slot or "{" in name or slot.lower() == name.lower() or fnmatchcase(slot, name)


def picks(name: str, table: Table) -> bool:
    routes = table.routes or {feed.route for feed in table.feeds}
    return fnmatchcase(table.name, name) or any(route.is_named([name]) for route in routes)


def check_names(
    only: Iterable[str], routes: Sequence[Route], opened: Destinations, tables: Sequence[Table]
) -> None:
    slots = {each.destination.slot for each in opened.values()}
    for name in only:
        named = name in slots or any(route.is_named([name]) for route in routes)
        if not named and not any(picks(name, table) for table in tables):
            parts = {label_of(part) for route in routes for part in route.parts}
            hint = suggest(name, {*slots, *parts, *(table.name for table in tables)})
            raise DefinitionError(f"No table or part is called {name!r}. {hint}")


class Versions:
    """The versions of a pipeline's parts, each worked out once in a run."""

    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations
        self.of: Callable[[Configurable], str] = cache(code_version)
        self.selector = memoized(self._selector)
        self._summary = memoized(self._summarise)

    def routed_files(self, table: Table) -> list[RoutedFile]:
        """The table's files in natural order, and then what combine() makes of them."""
        failed = {file.identity for file, _ in table.failed}
        arrivals = [each for identity, each in table.arrivals.items() if identity not in failed]
        arrivals.sort(key=lambda each: (natural(each.file.label), each.file.source))
        inputs: dict[Chain, list[tuple[CachedFile, Chain]]] = {}
        combines = any(route.split()[1] for route in table.routes)
        for file, _, routes in arrivals if combines else ():
            for before, after in self._summary(tuple(routes))[2]:
                inputs.setdefault(after, []).append((file, before))
        return [*(self.routed(*each) for each in arrivals), *self._combined(table, inputs)]

    def routed(self, file: CachedFile, listing: Listing, routes: Sequence[Route]) -> RoutedFile:
        code, chains, _ = self._summary(tuple(routes))
        slot = self.destination(routes[0]).slot
        return RoutedFile(file, code, self.selector(listing.source), listing.origin, slot, chains)

    def destination(self, route: Route) -> Destination:
        return self._destinations[route.loader].destination

    def _selector(self, source: Source | None) -> str:
        return self.of(source) if source and overrides(source, "files") else ""

    def _summarise(
        self, routes: tuple[Route, ...]
    ) -> tuple[str, list[Chain], list[tuple[Chain, Chain]]]:
        """Their version, the chains that end in the table, and the halves of those that combine."""
        # A file that reaches a table twice in the very same way gives its rows once.
        distinct = {
            tuple((type(t), t.name, self.of(t)) for t in route.transformers): route
            for route in routes
        }
        versions = sorted([self.of(t) for t in route.transformers] for route in distinct.values())
        loader = routes[0].loader
        code = digest(versions, self.of(loader) if uses_hooks(loader) else "")[:16]
        splits = [route.split() for route in distinct.values()]
        return code, [before for before, after in splits if not after], [s for s in splits if s[1]]

    def _combined(
        self, table: Table, inputs: Mapping[Chain, list[tuple[CachedFile, Chain]]]
    ) -> Iterator[RoutedFile]:
        loader, slot = table.opened.loader, table.opened.destination.slot
        for number, (chain, pairs) in enumerate(inputs.items(), 1):
            files = [file for file, _ in pairs]
            steps = [[self.of(t) for t in (*before, *chain)] for _, before in pairs]
            code = digest(sorted(set(map(tuple, steps))), uses_hooks(loader) and self.of(loader))
            file = combined_file(files, "combined" if number == 1 else f"combined-{number}")
            yield RoutedFile(file, code[:16], slot=slot, chains=[chain], combines=pairs)


def combined_file(files: Sequence[CachedFile], path: str = "combined") -> CachedFile:
    """What stands for the output of a combine() in ledgers and reports."""
    source = COMBINED + digest([file.identity for file in files])[:16]
    shared = {
        key: value
        for key, value in files[0].meta.items()
        if all(file.meta.get(key) == value for file in files)
    }
    return CachedFile(
        source=source,
        path=path,
        url=source,
        meta=shared,
        sha256=digest([(file.sha256, dict(file.meta)) for file in files]),
        size=sum(file.size for file in files),
    )
