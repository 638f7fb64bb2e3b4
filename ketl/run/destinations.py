"""Each loader's destination during one run, and the ledgers read from it."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from ketl.errors import Busy, DefinitionError, KetlError
from ketl.files import digest
from ketl.ledger import Ledger
from ketl.load.destination import Destination, Stale
from ketl.load.loader import Loader, uses_hooks
from ketl.run.routes import Route

# Later loaders connect only while they are used, since a server takes only so many clients.
_CONNECTED_AT_ONCE = 8
T = TypeVar("T")


class OpenDestination:
    def __init__(self, loader: Loader, pipeline: str, home: Path, seen: Counter[str]) -> None:
        self.loader = loader
        self.destination: Destination = loader.make_destination()
        self.place = place = self.destination.place
        seen[place] += 1
        # Two of a user's loaders are two places, even if they are called the same.
        if uses_hooks(loader) and seen[place] > 1:
            self.place = f"{place} {seen[place]}"
        self.error: KetlError | None = None
        self.ledgers: dict[str, Ledger] = {}
        self._pipeline = pipeline
        self._folder = home / "loaders" / digest(pipeline, place, seen[place])[:16]
        self._revisions: Mapping[str, str] = {}
        self._opened = self._writing = False
        self._stays_connected = seen.total() <= _CONNECTED_AT_ONCE

    def read_ledgers(self) -> None:
        """Call this before any file is fetched.

        A run that overtakes this one then voids its plan, where otherwise it would put an older
        version of a file over the other's newer one.
        """
        self.error, self.ledgers = None, {}
        try:
            self._open()
            self._revisions = self.destination.revisions()
            for table in self.destination.tables(self._pipeline):
                self.ledgers[table] = self.destination.read(table)
        except (Busy, DefinitionError):
            raise
        except KetlError as error:
            self.error = error
        self.rest()

    def _open(self) -> None:
        if not self._opened:
            self.destination.open(self._folder)
            self._opened = True

    def catalog(self) -> Mapping[str, str]:
        return self._asked(self.destination.catalog) or {}

    def fingerprint(self, table: str) -> str | None:
        return self._asked(lambda: self.destination.fingerprint(table))

    def _asked(self, ask: Callable[[], T]) -> T | None:
        """A destination that cannot be reached fails its own tables, and no others."""
        try:
            self._open()
            return ask()
        except KetlError:
            return None
        finally:
            self.rest()

    def ledger(self, table: str) -> Ledger:
        """Also for a table that this pipeline has not written yet."""
        if self.error:
            raise self.error
        if table not in self.ledgers:
            ledger, before = self.destination.read(table), self._revisions.get(table)
            if ledger.entries and before != self.destination.revisions().get(table):
                raise Stale(f"Another run is writing table {table}.")
            self.ledgers[table] = ledger
            self.rest()
        return self.ledgers[table]

    def rest(self) -> None:
        """Say that the destination is not needed for now."""
        if self._opened and not self._stays_connected:
            self.destination.disconnect()

    def prepare_scratch(self) -> None:
        if not self._writing:
            # The pipeline's lock is held, so whatever is there is a dead run's.
            shutil.rmtree(self._folder / "scratch", ignore_errors=True)
            (self._folder / "scratch").mkdir(parents=True, exist_ok=True)
            self._writing = True

    def close(self) -> None:
        if self._opened:
            self.destination.close()
        if self._writing:
            shutil.rmtree(self._folder / "scratch", ignore_errors=True)


@contextmanager
def open_destinations(
    routes: Sequence[Route], pipeline: str, home: Path
) -> Iterator[dict[Loader, OpenDestination]]:
    """Nothing connects until `read_ledgers`."""
    seen: Counter[str] = Counter()
    opened = {}
    with ExitStack() as stack:
        for loader in dict.fromkeys(route.loader for route in routes):
            opened[loader] = OpenDestination(loader, pipeline, home, seen)
            stack.callback(opened[loader].close)
        yield opened
