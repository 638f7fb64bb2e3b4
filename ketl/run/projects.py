"""Telling a project that was moved or copied from another one that loads the same table."""

import filecmp
import os
import re
from collections.abc import Sequence
from functools import cached_property

from ketl.errors import SourceError
from ketl.extract import Listing
from ketl.ledger import Entry, Ledger
from ketl.plan.model import Facts, Project
from ketl.run.routing import Feed
from ketl.sources.local import hash_in_place


class Projects:
    """Two folders are twins if they lie at the same place in two projects, as `in/` does."""

    def __init__(self, feeds: Sequence[Feed], ledger: Ledger, facts: Facts) -> None:
        self._feeds, self._ledger, self._facts = feeds, ledger, facts
        self._found: dict[tuple[str, str, str], Project] = {}

    def twin_of(self, entry: Entry) -> Feed | None:
        """The feed whose folder is the twin of the entry's, under another URL."""
        if entry.host not in ("", self._facts.host) or entry.source in self._by_url:
            return None
        place = _in_project(entry.origin, entry.pipeline)
        feed = self._by_place.get(place) if place is not None else None
        # A file that vanished before the move keeps its old URL for good.
        adopted = entry.vanished and entry.pipeline == self._facts.pipeline
        return feed if feed and (feed.listing.origin != entry.origin or adopted) else None

    @cached_property
    def by_entry(self) -> dict[int, Project]:
        """For each entry that has the URL of one of the feeds, and came from another folder."""
        origins = {url: listing.origin for url, listing in self._by_url.items()}
        moved = (e for e in self._ledger.entries if origins.get(e.source, e.origin) != e.origin)
        return {entry.id: self.of(entry, self._by_url[entry.source]) for entry in moved}

    def namesakes(self) -> frozenset[int]:
        """Where no source's folder tells, as with a remote one, the pipeline's own must."""
        facts, entries = self._facts, self._ledger.entries
        elsewhere = {(e.host, e.project) for e in entries if e.project not in ((), facts.project)}
        # Only on this machine can a project be seen to have gone.
        there = {(h, p) for h, p in elsewhere if h != facts.host or all(map(os.path.isdir, p))}
        found = (e for e in entries if (e.host, e.project) in there) if there else ()
        return frozenset(e.id for e in found if e.id not in self.by_entry)

    def of(self, entry: Entry, listing: Listing) -> Project:
        if (key := (entry.origin, entry.pipeline, listing.origin)) not in self._found:
            self._found[key] = self._compare(entry, listing)
        return self._found[key]

    def is_settled(self, listing: Listing) -> bool:
        """Whether this project has been loading that folder, beside whatever else the table has.

        Rows that an earlier copy has left to a `newest` source can still be forced out.
        """
        return listing.origin in self._origins and not (listing.newest_only and self._facts.force)

    def _compare(self, entry: Entry, listing: Listing) -> Project:
        facts, gone = self._facts, entry.origin not in self._facts.folders
        if entry.pipeline == facts.pipeline and (gone or entry.origin == listing.origin):
            return "this"
        if listing.accumulates:
            return "doubtful"
        if entry.host not in ("", facts.host):
            return "other"
        theirs = [e for e in self._ledger.entries if e.origin == entry.origin]
        ours = {e.identity for e in self._ledger.entries if e.origin == listing.origin}
        files = {(file.path, file.member): file for file in listing.files}
        if settled := self.is_settled(listing):
            # Only a file that both lay claim to raises the question again.
            claimed = {file.identity for file in files.values()} - ours
            if not any(e.identity in claimed for e in theirs):
                return "other"

        def is_here(e: Entry) -> bool:
            file = files.get((e.path, e.member))
            return file.sha256 == e.sha256 if file else _has_copy(e, listing)

        here = [is_here(e) for e in theirs if not e.vanished]
        if not _may_be_renamed(entry.pipeline, facts.pipeline):
            return "this" if gone and any(here) and not settled else "other"
        alike = any(here) or _less_numbers(entry.origin) == _less_numbers(listing.origin)
        if alike and not settled and (gone or all(here)):
            return "this"
        return "doubtful" if alike or gone else "other"

    @cached_property
    def _by_url(self) -> dict[str, Listing]:
        return {listing.url: listing for _, listing in self._feeds}

    @cached_property
    def _by_place(self) -> dict[str | None, Feed]:
        return {_in_project(x.listing.origin, self._facts.pipeline): x for x in self._feeds}

    @cached_property
    def _origins(self) -> set[str]:
        return {e.origin for e in self._ledger.entries if e.pipeline == self._facts.pipeline}


def _has_copy(entry: Entry, listing: Listing) -> bool:
    """A copy of a project has the old file too, where another project has its own."""
    theirs, ours = (
        os.path.join(folder, entry.path) if os.path.isdir(folder) else folder
        for folder in (entry.origin, listing.origin)
    )
    try:
        if not entry.member:
            return hash_in_place(ours, None).sha256 == entry.sha256
        return filecmp.cmp(theirs, ours, shallow=False)
    except (OSError, SourceError):
        return False


def _may_be_renamed(old: str, new: str) -> bool:
    """A default name, such as `shop/pipeline`, changes with its folder. Others tell two apart."""
    return _less_numbers(old.rpartition("/")[2]) == _less_numbers(new.rpartition("/")[2])


def _less_numbers(name: str) -> str:
    """Releases of one project are often numbered or dated."""
    return re.sub(r"\d+", "", name)


def _in_project(origin: str, pipeline: str) -> str | None:
    """A pipeline's default name starts with that of its project's folder."""
    folder = pipeline.rpartition("/")[0]
    _, found, rest = f"{origin}{os.sep}".rpartition(f"{os.sep}{folder}{os.sep}")
    return rest if folder and found and os.path.isabs(origin) else None
