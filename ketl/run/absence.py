"""Works out why a file in a table's ledger is no longer among the table's files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from ketl.errors import KetlError, SourceError
from ketl.extract.listing import Listing
from ketl.files import Identity, RemoteFile
from ketl.load.ledger import Entry
from ketl.run.plan import Absence, version_of
from ketl.run.targets import Feed, Target, Versions

_UNKNOWN = Absence(None)


class Absences:
    def __init__(self, target: Target, versions: Versions) -> None:
        self._target = target
        self._versions = versions
        self._listings = list({id(listing): listing for _, listing in target.feeds}.values())

    def __call__(self, entry: Entry) -> Absence:
        feeds = [feed for feed in self._target.feeds if feed[1].url == entry.source]
        own = [listing for _, listing in feeds]
        place = (entry.source, entry.path)
        if place in self._unread or any(listing.error for listing in own or self._listings):
            return _UNKNOWN
        if any(listing.accumulates for listing in own):
            return Absence("superseded") if _folder(place) in self._batches else _UNKNOWN
        if own and own[0].origin != entry.origin and os.path.exists(entry.origin):
            return _UNKNOWN  # Another project's file, under the same pipeline name.

        if entry.identity not in self._fetched and self._moved_out(entry):
            return Absence("superseded")
        taking = [feed[1] for feed in feeds if self._would_take(feed, entry)]
        if taking and entry.identity not in self._fetched:
            if place in self._archives or self._emptied(place, taking):
                return Absence("vanished", left=True)
            if newest := [listing for listing in taking if listing.newest_only]:
                if any(listing.files for listing in newest):
                    return Absence("superseded")
                if any(listing.failed or listing.skipped for listing in newest):
                    return _UNKNOWN
            if place not in self._matched:
                return Absence("vanished", deletable=any(listing.matched for listing in taking))
        return Absence("deselected", deletable=any(listing.matched for listing in self._listings))

    def _moved_out(self, entry: Entry) -> bool:
        """Whether its bytes have since turned up under a name that leads to another table."""
        for table, identity in self._elsewhere.get(version_of(entry), ()):
            there = self._target.outlet.ledgers.get(table)
            loads = [e.loaded_at for e in there.entries if e.identity == identity] if there else []
            if all(time > entry.loaded_at for time in loads):
                return True
        return False

    @cached_property
    def _elsewhere(self) -> dict[tuple[str, str], list[tuple[str, Identity]]]:
        found = defaultdict(list)
        for other in self._target.siblings:
            for file in [] if other is self._target else other.files:
                found[version_of(file)].append((other.table, file.identity))
        return found

    def _emptied(self, place: tuple[str, str], taking: Sequence[Listing]) -> bool:
        """Whether this was a partition of a table that is still there, and has no such rows now."""
        split = any(listing.partitioned for listing in taking)
        return split and place not in self._matched and _folder(place) in self._folders

    def _would_take(self, feed: Feed, entry: Entry) -> bool:
        route, listing = feed
        fold = route.loader._fold
        # What files() would list cannot be asked, so an edit to it is taken for the cause.
        if not entry.vanished and entry.selector != self._versions.selector(listing.source):
            return False
        try:
            return (
                listing.selects(RemoteFile(entry.path, entry.meta), entry.member)
                and route.takes(entry.file)
                and fold(route.loader._table(entry.file)) == fold(self._target.table)
            )
        except KetlError:
            return False

    @cached_property
    def _unread(self) -> set[tuple[str, str]]:
        """Files that are there, and that this run has not read."""
        return {(file.source, file.path) for file, _ in self._target.failed} | {
            (listing.url, remote.path)
            for listing in self._listings
            for remote in (*listing.skipped, *listing.waiting, *(r for r, _ in listing.failed))
        }

    @cached_property
    def _matched(self) -> set[tuple[str, str]]:
        return {(one.url, remote.path) for one in self._listings for remote in one.matched}

    @cached_property
    def _folders(self) -> set[tuple[str, str]]:
        return set(map(_folder, self._matched))

    @cached_property
    def _fetched(self) -> set[Identity]:
        return {file.identity for listing in self._listings for file in listing.files}

    @cached_property
    def _batches(self) -> set[tuple[str, str]]:
        """The run-time batches that were handed to this run, and have arrived in full."""
        return set(map(_folder, self._archives)) - set(map(_folder, self._unread))

    @cached_property
    def _archives(self) -> set[tuple[str, str]]:
        return {(source, path) for source, path, _ in self._fetched}


def _folder(place: tuple[str, str]) -> tuple[str, str]:
    """The top folder, which holds the files of one run-time batch or one split table."""
    return place[0], place[1].partition("/")[0]


def fail_if_never_matched(listing: Listing, entries: Iterable[Sequence[Entry]]) -> None:
    """A source that has no file now and has had none before is most likely mistyped."""
    source = listing.source
    if source is None or listing.error or listing.matched or listing.waiting or listing.failed:
        return
    if source.allow_empty or listing.accumulates:
        return
    for table in entries:
        for entry in table:
            remote = RemoteFile(entry.path, entry.meta)
            if entry.source == listing.url and listing.selects(remote, entry.member):
                return
    seen = f" It holds {', '.join(listing.unmatched[:3])}." if listing.unmatched else ""
    listing.error = SourceError(
        f"{listing.url}: no file matches this source.{seen} Check its url, glob and pattern, "
        "or set allow_empty=True."
    )
