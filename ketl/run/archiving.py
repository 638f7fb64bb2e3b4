"""Moving the files of a source with `archive_to`, once every table that takes them has them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property

from ketl.errors import KetlError, SourceError
from ketl.extract import Extractor, Listing, parts_of
from ketl.files import CachedFile, Identity, RemoteFile
from ketl.plan.model import Version, version_of
from ketl.run.destinations import OpenDestination
from ketl.run.garbage import memoized
from ketl.run.results import Report
from ketl.run.routes import Route
from ketl.run.routing import Destinations
from ketl.run.sheets import Sheets, by_sheet
from ketl.sources.source import Source, spec_of

_Reader = tuple[Extractor, Listing]


class Archiving:
    """`routes` and `opened` are the whole pipeline's, and `listings` only this run's."""

    def __init__(
        self,
        routes: Sequence[Route],
        opened: Destinations,
        listings: Mapping[Extractor, Sequence[Listing]],
        sheets: Sheets,
        report: Report,
        dry: bool,
    ) -> None:
        self._routes, self._opened, self._listings = routes, opened, listings
        self._sheets, self._report, self._dry = sheets, report, dry
        self._tables = {(table.destination, table.name): table for table in report.tables}
        self._committed = memoized(self._read_committed)
        self._read_ledgers = cache(OpenDestination.read_ledgers)

    def run(self) -> Iterator[tuple[str, KetlError]]:
        """Note in the report what has moved, or would. Yields each failure with its subject."""
        folders: dict[str, list[_Reader]] = defaultdict(list)
        for extractor, listings in self._listings.items():
            for listing in listings:
                folders[listing.origin].append((extractor, listing))
        for origin, readers in folders.items():
            listings = [listing for _, listing in readers]
            if not any(x.unarchived for x in listings) or self._has_idle_reader(origin):
                continue
            settled = self._settled(readers)
            for listing in (listing for listing in listings if listing.archive_to):
                due = [remote for remote in listing.unarchived if remote.path in settled]
                settled -= {remote.path for remote in due}
                yield from self._move(listing, due, listings)

    def _move(
        self, listing: Listing, due: Sequence[RemoteFile], all_of_folder: Sequence[Listing]
    ) -> Iterator[tuple[str, KetlError]]:
        others = (other for other in all_of_folder if other.archive_to != listing.archive_to)
        shared = {remote.path for other in others for remote in other.matched}
        if clash := next((remote.path for remote in due if remote.path in shared), None):
            advice = "would vanish from another source. Give both the same `archive_to`."
            yield listing.url, SourceError(f"{clash} was not archived, because it {advice}")
            due = [remote for remote in due if remote.path not in shared]
        outcomes = [(remote, True) for remote in due] if self._dry else listing.archive(due)
        for remote, outcome in outcomes:
            if isinstance(outcome, KetlError):
                yield remote.path, outcome
            elif outcome:
                self._report.archived.setdefault(listing.url, []).append(remote.path)

    def _has_idle_reader(self, origin: str) -> bool:
        """Whether an extractor that `only` left out reads the folder too."""
        idle = {route.extractor for route in self._routes} - self._listings.keys()
        specs = [
            spec_of(part) for each in idle for part in parts_of(each) if isinstance(part, Source)
        ]
        return any((spec.root or spec.url) == origin for spec in specs)

    def _settled(self, readers: Sequence[_Reader]) -> set[str]:
        """The paths that some table takes, and that no table is waiting for."""
        candidates = {remote.path for _, listing in readers for remote in listing.unarchived}
        taken, owed = set(), set()
        for extractor, listing in readers:
            if listing.error:
                return set()
            unread = [*listing.skipped, *listing.waiting, *(remote for remote, _ in listing.failed)]
            owed |= {remote.path for remote in unread}
            routes = [route for route in self._routes if route.extractor is extractor]
            for file in (file for file in listing.files if file.path in candidates):
                for route in (route for route in routes if route.takes(file)):
                    taken.add(file.path)
                    if not self._has(route, file):
                        owed.add(file.path)
        return taken - owed

    def _has(self, route: Route, file: CachedFile) -> bool:
        """Whether the route's tables have committed this version, or in a plan would."""
        destination = self._opened[route.loader].destination
        first, slot = route.transformers[0], destination.slot
        try:
            parts = self._sheets.of(first, slot, file) if by_sheet(first, slot, file) else [file]
            tables = [(destination.table_for(part), part) for part in parts]
        except KetlError:
            return False
        return all(self._is_in(route, name, part) for name, part in tables)

    def _is_in(self, route: Route, name: str, file: CachedFile) -> bool:
        opened = self._opened[route.loader]
        if route.split()[1]:
            # The ledger has only the result of a combine(), which is made of all files or none.
            table = self._tables.get((opened.place, name))
            return bool(table and table.current and not table.count("held"))
        if self._dry and (opened.place, name, file.url, file.label) in self._planned:
            return True
        return (file.identity, version_of(file)) in self._committed(opened, name)

    @cached_property
    def _planned(self) -> set[tuple[str, str, str, str]]:
        return {
            (*key, file.url, file.file)
            for key, table in self._tables.items()
            for file in table.files
            if file.state == "loaded"
        }

    def _read_committed(self, opened: OpenDestination, name: str) -> set[tuple[Identity, Version]]:
        self._read_ledgers(opened)
        fold = opened.destination.fold
        return {
            (entry.identity, version_of(entry))
            for table, ledger in opened.ledgers.items()
            if fold(table) == fold(name)
            for entry in ledger.entries
            if entry.id not in ledger.lost
        }
