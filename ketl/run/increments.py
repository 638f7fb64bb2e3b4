"""Telling an incremental source where its tables have got to."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from ketl.errors import KetlError
from ketl.extract import Extractor, Listing
from ketl.files import Identity, RemoteFile
from ketl.ledger import Entry
from ketl.run.inputs import Inputs
from ketl.run.routes import Route
from ketl.run.routing import Destinations, Versions, unfetched


class Positions:
    def __init__(
        self, routes: Sequence[Route], opened: Destinations, versions: Versions, inputs: Inputs
    ) -> None:
        # Files that a plan has turned out to need in full.
        self.whole: set[Identity] = set()
        self._routes, self._opened = routes, opened
        self._versions, self._inputs = versions, inputs

    def resume(
        self, extractor: Extractor, listing: Listing, remote: RemoteFile, max_age: float | None
    ) -> list[str] | None:
        """The position in each table that takes the file, or None if any needs all of it."""
        file = unfetched(listing, remote)
        routes: dict[tuple[str, str], list[Route]] = defaultdict(list)
        entries: dict[tuple[str, str], Entry | None] = {}
        for route in self._routes:
            if route.extractor is extractor and route.takes(file):
                opened = self._opened[route.loader]
                try:
                    name = opened.destination.table_for(file)
                except KetlError:
                    continue
                key, ledger = (opened.place, name), opened.ledgers.get(name)
                routes[key].append(route)
                intact = (e for e in ledger.entries if e.id not in ledger.lost) if ledger else ()
                entries[key] = next((e for e in intact if e.identity == file.identity), None)

        positions = []
        for key, entry in entries.items():
            if not entry or entry.position is None or entry.identity in self.whole:
                return None
            age = datetime.now(UTC) - datetime.fromisoformat(entry.arrived_at)
            if (
                entry.outdated
                or (max_age is not None and age.total_seconds() >= max_age)
                or entry.code != self._versions.routed(file, listing, routes[key]).code
                or self._inputs.changed([route.transformers for route in routes[key]], entry.inputs)
            ):
                return None
            positions.append(entry.position)
        return positions or None
