"""Telling an incremental source where its tables have got to."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from ketl.errors import KetlError
from ketl.extract import Extractor, Listing, Resumption
from ketl.files import CachedFile, Identity, RemoteFile
from ketl.ledger import Entry
from ketl.run.inputs import Inputs
from ketl.run.routes import Route
from ketl.run.routing import Destinations, Versions, unfetched
from ketl.settings import overrides
from ketl.transform.transformer import Transformer


class Positions:
    def __init__(
        self, routes: Sequence[Route], opened: Destinations, versions: Versions, inputs: Inputs
    ) -> None:
        # Files that a plan has turned out to need in full.
        self.whole: set[Identity] = set()
        self._routes, self._opened = routes, opened
        self._versions, self._inputs = versions, inputs

    def resume(
        self,
        whole: bool,
        extractor: Extractor,
        listing: Listing,
        remote: RemoteFile,
        max_age: float | None,
    ) -> Resumption:
        file = unfetched(listing, remote)
        taking = [r for r in self._routes if r.extractor is extractor and r.takes(file)]
        positions = None if whole else self._positions(taking, listing, file, max_age)
        return Resumption(positions or (), self._key(taking))

    def _key(self, taking: Sequence[Route]) -> Sequence[str]:
        """The key of all these tables, if nothing on the way can change what its columns hold."""
        keys = {tuple(self._opened[route.loader].destination.mode.key) for route in taking}
        changes = any(_may_rewrite(each) for route in taking for each in route.transformers)
        return keys.pop() if len(keys) == 1 and not changes else ()

    def _positions(
        self, taking: Sequence[Route], listing: Listing, file: CachedFile, max_age: float | None
    ) -> list[str] | None:
        """The position in each table that takes the file, or None if any needs all of it."""
        routes: dict[tuple[str, str], list[Route]] = defaultdict(list)
        entries: dict[tuple[str, str], Entry | None] = {}
        for route in taking:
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
        return positions


def _may_rewrite(transformer: Transformer) -> bool:
    hooks = ("read", "transform")
    return bool(transformer.rename) or any(overrides(transformer, hook) for hook in hooks)
