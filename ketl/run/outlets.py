"""A loader's connection during one run, and the ledgers read through it."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from ketl.errors import Busy, DefinitionError, KetlError
from ketl.files import digest
from ketl.load.destination import Destination, Stale
from ketl.load.ledger import Change, Ledger
from ketl.load.loader import Loader
from ketl.run.routes import Route


class Outlet:
    def __init__(self, loader: Loader, place: str, pipeline: str, folder: Path) -> None:
        self.loader = loader
        # Outlets with one place share its tables.
        self.place = place
        self.error: KetlError | None = None
        self.ledgers: dict[str, Ledger] = {}
        self._pipeline = pipeline
        self._folder = folder
        self._revisions: Mapping[str, str] = {}
        self._scratch: Path | None = None

    @cached_property
    def destination(self) -> Destination:
        return self.loader._open(self._folder)

    def look(self) -> None:
        """Read the ledgers before any file is fetched.

        A run that overtakes this one then voids its plan, where otherwise it would put an older
        version of a file over the other's newer one.
        """
        self.error, self.ledgers = None, {}
        try:
            self._revisions = self.destination.revisions()
            for table in self.destination.tables(self._pipeline, self.loader._slot):
                self.ledgers[table] = self.destination.read(table)
        except (Busy, DefinitionError):
            raise
        except KetlError as error:
            self.error = error

    def ledger(self, table: str) -> Ledger:
        if self.error:
            raise self.error
        if table not in self.ledgers:
            ledger = self.destination.read(table)
            if ledger.entries and self._revisions.get(table) != self.destination.revisions().get(
                table
            ):
                raise Stale(f"Another run is writing table {table}.")
            self.ledgers[table] = ledger
        return self.ledgers[table]

    def publish(self, change: Change) -> Mapping[int, KetlError]:
        if self._scratch is None:
            self._scratch = self._folder / "scratch"
            # The pipeline's lock is held, so whatever is there is a dead run's.
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch.mkdir(parents=True, exist_ok=True)
        return self.destination.publish(change)

    def close(self) -> None:
        if "destination" in vars(self):
            self.destination.close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def is_users(loader: Loader) -> bool:
    """Whether rows go to the loader's own hooks."""
    return type(loader)._open is Loader._open


@contextmanager
def open_outlets(
    routes: Sequence[Route], pipeline: str, home: Path
) -> Iterator[dict[Loader, Outlet]]:
    seen: Counter[str] = Counter()
    outlets = {}
    with ExitStack() as stack:
        for loader in dict.fromkeys(route.loader for route in routes):
            place = loader._place
            seen[place] += 1
            folder = home / "loaders" / digest(pipeline, place, seen[place])[:16]
            # Two of a user's loaders are two places, even if they are called the same.
            if is_users(loader) and seen[place] > 1:
                place = f"{place} {seen[place]}"
            outlets[loader] = Outlet(loader, place, pipeline, folder)
            stack.callback(outlets[loader].close)
        yield outlets
