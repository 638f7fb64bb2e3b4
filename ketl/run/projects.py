"""Telling a project that was moved or copied from another one that loads the same table."""

import filecmp
import os
from collections.abc import Sequence
from functools import cached_property

from ketl.extract import Listing
from ketl.ledger import Entry, Ledger
from ketl.plan.model import Facts
from ketl.run.routing import Feed


class Twins:
    """Two folders are twins if they lie at the same place in two projects, as `in/` does."""

    def __init__(self, feeds: Sequence[Feed], ledger: Ledger, facts: Facts) -> None:
        self._feeds, self._ledger, self._facts = feeds, ledger, facts
        self._copies: dict[tuple[str, str], bool] = {}

    def feed_for(self, entry: Entry) -> Feed | None:
        """The one whose folder is the twin of the entry's, under another URL."""
        if entry.host not in ("", self._facts.host) or entry.source in self._urls:
            return None
        place = _in_project(entry.origin, entry.pipeline)
        feed = self._by_place.get(place) if place is not None else None
        return feed if feed and feed.listing.origin != entry.origin else None

    def is_settled(self, listing: Listing) -> bool:
        """Whether this project has been loading that folder, beside whatever else the table has.

        Rows that an earlier copy has left to a `newest` source can still be forced out.
        """
        return listing.origin in self._origins and not (listing.newest_only and self._facts.force)

    def is_copy(self, entry: Entry, listing: Listing) -> bool:
        """Whether the listing's folder has every file that the entry's has given the table."""
        if (key := (entry.origin, listing.origin)) not in self._copies:
            theirs = (e for e in self._ledger.entries if e.origin == entry.origin)
            self._copies[key] = all(has_copy(e, listing) for e in theirs if not e.vanished)
        return self._copies[key]

    @cached_property
    def _urls(self) -> set[str]:
        return {feed.listing.url for feed in self._feeds}

    @cached_property
    def _by_place(self) -> dict[str | None, Feed]:
        return {_in_project(x.listing.origin, self._facts.pipeline): x for x in self._feeds}

    @cached_property
    def _origins(self) -> set[str]:
        return {e.origin for e in self._ledger.entries if e.pipeline == self._facts.pipeline}


def has_copy(entry: Entry, listing: Listing) -> bool:
    """A copy of a project has the old file too, where another project has its own."""
    theirs, ours = (
        os.path.join(folder, entry.path) if os.path.isdir(folder) else folder
        for folder in (entry.origin, listing.origin)
    )
    try:
        return filecmp.cmp(theirs, ours, shallow=False)
    except OSError:
        return False


def _in_project(origin: str, pipeline: str) -> str | None:
    """A pipeline's default name starts with that of its project's folder."""
    folder = pipeline.rpartition("/")[0]
    _, found, rest = f"{origin}{os.sep}".rpartition(f"{os.sep}{folder}{os.sep}")
    return rest if folder and found and os.path.isabs(origin) else None
