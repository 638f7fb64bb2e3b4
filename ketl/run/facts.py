"""Gathering what the planner may not ask for itself: of listings, of hooks and of the disk."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ketl.errors import KetlError, SourceError
from ketl.extract import Listing
from ketl.files import CachedFile, Identity, RemoteFile, workbook_of
from ketl.ledger import Entry, Ledger
from ketl.plan.model import COMBINED, Facts, Missing, RoutedFile, Version, version_of
from ketl.run.inputs import Inputs
from ketl.run.projects import Projects
from ketl.run.routes import Route
from ketl.run.routing import Feed, Table, Versions, unfetched

# A source's URL and a path under it.
_Place = tuple[str, str]
_UNKNOWN, _SUPERSEDED = Missing(None), Missing("superseded")


class Arrivals:
    """Where each content is bound in this run, over all tables."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables

    @cached_property
    def by_version(self) -> Mapping[Version, list[tuple[Table, Identity]]]:
        found = defaultdict(list)
        for table in self._tables:
            for identity, arrival in table.arrivals.items():
                found[version_of(arrival.file)].append((table, identity))
        return found


def gather_facts(
    run: Facts,
    table: Table,
    files: Sequence[RoutedFile],
    ledger: Ledger,
    versions: Versions,
    arrivals: Arrivals,
    inputs: Inputs,
) -> Facts:
    """Add what concerns one table to the facts of the `run`."""
    listings = [feed.listing for feed in table.feeds]
    facts = replace(
        run,
        mode=table.opened.destination.mode,
        on_missing=table.opened.loader.on_missing,
        failed={file.identity: file for file, _ in unreadable(table, ledger)},
        waiting=[unfetched(x, remote) for x in listings for remote in (*x.waiting, *x.skipped)],
        incomplete=any(listing.error for listing in listings),
        folders=frozenset(filter(os.path.exists, {entry.origin for entry in ledger.entries})),
    )
    chains = table.chains
    inputs.ignore(chains, (routed.file for routed in files))
    if any(entry.summaries is None and not entry.inputs for entry in ledger.entries):
        facts = replace(facts, named_inputs=inputs.of(chains, table.name))
    projects = Projects(table.feeds, ledger, facts)
    facts = replace(facts, projects=projects.by_entry, namesakes=projects.namesakes())
    missing = _Missing(table, files, ledger, facts, versions, arrivals, projects).explain()
    changed = inputs.changed(chains, ledger.inputs)
    return replace(facts, changed_inputs=changed, missing=missing, blocked=inputs.failure(chains))


def unreadable(table: Table, ledger: Ledger) -> list[tuple[CachedFile, KetlError]]:
    """The table's files that could not be fetched."""
    found = {id(error): (file, error) for file, error in table.failed}
    # An archive that failed cannot say which members it has, but the ledger can.
    if any(feed.listing.failed for feed in table.feeds):
        loaded = {(entry.source, entry.path): entry for entry in ledger.entries}
        for _, listing in table.feeds:
            for remote, error in listing.failed:
                if entry := loaded.get((listing.url, remote.path)):
                    found.setdefault(id(error), (entry.file, error))
    return [*found.values()]


class _Missing:
    """Works out why a file in a table's ledger is not among the table's files."""

    def __init__(
        self,
        table: Table,
        files: Sequence[RoutedFile],
        ledger: Ledger,
        facts: Facts,
        versions: Versions,
        arrivals: Arrivals,
        projects: Projects,
    ) -> None:
        self._table, self._ledger, self._facts = table, ledger, facts
        self._versions, self._arrivals, self._projects = versions, arrivals, projects
        self._present = {routed.file.identity for routed in files}
        self._listings = list({id(listing): listing for _, listing in table.feeds}.values())

    def explain(self) -> dict[int, Missing]:
        facts, found = self._facts, {}
        for entry in self._ledger.entries:
            if entry.identity in self._present:
                continue
            ours = facts.mode.exclusive or entry.pipeline == facts.pipeline
            if entry.source.startswith(COMBINED):
                if ours or entry.pipeline in self._earlier_names:
                    found[entry.id] = _SUPERSEDED
            elif not facts.mode.exclusive and (feed := self._projects.twin_of(entry)):
                if taken := self._taken_over(entry, feed):
                    found[entry.id] = taken
            elif ours:
                found[entry.id] = self._why(entry)
            elif inherited := self._inherited(entry):
                found[entry.id] = inherited
            if entry.id in found and self._is_left_out(entry, found[entry.id]):
                found[entry.id] = _UNKNOWN
        return found

    def _is_left_out(self, entry: Entry, found: Missing) -> bool:
        """`where` keeps a run from other files' rows, unless a successor takes their place."""
        listings = self._own_listings(entry) or self._listings
        skipped = bool(listings) and all(listing.skips(entry.meta) for listing in listings)
        return skipped and found.reason != "superseded"

    def _why(self, entry: Entry) -> Missing:
        own, project = self._own_listings(entry), self._facts.projects.get(entry.id, "this")
        found = self._reason(entry, own)
        # Two newest files of one URL claim one place, as two files of one name do.
        if project == "other" and not (found.reason == "superseded" and own[0].newest_only):
            return _UNKNOWN
        return found._replace(contested=project != "this")

    def _reason(self, entry: Entry, own: Sequence[Listing]) -> Missing:
        place = (entry.source, entry.path)
        if place in self._unread or any(listing.error for listing in own or self._listings):
            return _UNKNOWN
        if any(listing.accumulates for listing in own):
            return _SUPERSEDED if _folder(place) in self._batches else _UNKNOWN
        if entry.identity not in self._fetched and self._moved_out(entry):
            return _SUPERSEDED

        taking = self._taking(entry)
        listings = [feed.listing for feed in taking]
        if taking and entry.identity not in self._fetched:
            if place in self._archives or self._emptied(place, listings):
                return Missing("vanished", left=True, routed=self._routed(entry, taking))
            if newest := [listing for listing in listings if listing.newest_only]:
                # Of several files, one that vanished was kept before the source took `newest`.
                if entry.vanished and len(self._paths[entry.source]) > 1:
                    return Missing("deselected")
                if any(listing.files for listing in newest):
                    return _SUPERSEDED
                if any(listing.failed or listing.skipped for listing in newest):
                    return _UNKNOWN
            if place not in self._matched:
                deletable = any(listing.matched for listing in listings)
                return Missing("vanished", deletable=deletable, routed=self._routed(entry, taking))
        return Missing("deselected", deletable=any(listing.matched for listing in self._listings))

    def _inherited(self, entry: Entry) -> Missing | None:
        """An entry of another name is this pipeline's if it is a file that this one would load."""
        if not (taking := self._taking(entry)) or (listing := taking[0].listing).accumulates:
            return None
        if entry.pipeline in self._earlier_names:
            return self._if_gone(entry)
        if entry.code != self._versions.routed(entry.file, listing, _routes(taking)).code:
            return None
        # Two machines may have different files in folders of one name, and two accounts at one URL.
        if "://" not in listing.origin:
            here = entry.host == self._facts.host or (listing.newest_only and not entry.host)
            apart = entry.origin != listing.origin and self._projects.is_settled(listing)
            return self._if_gone(entry) if here and not apart else None
        found = self._if_gone(entry) if listing.newest_only else None
        return found and found._replace(contested=entry.path not in listing.unmatched)

    def _taken_over(self, entry: Entry, feed: Feed) -> Missing | None:
        """An entry from the same folder of what may be an earlier copy of this project."""
        listing = feed.listing
        if (project := self._projects.of(entry, listing)) == "other":
            return None
        if not self._would_take(feed, entry):
            return None
        if not listing.files or listing.error or (listing.url, entry.path) in self._unread:
            return _UNKNOWN
        contested = project == "doubtful"
        if listing.newest_only or (listing.url, entry.path, entry.member) in self._present:
            return Missing("superseded", contested=contested)
        routed = self._routed(entry, [feed])
        return Missing("vanished", routed=routed, contested=contested)

    def _if_gone(self, entry: Entry) -> Missing | None:
        found = self._why(entry)
        return found if found.reason in ("vanished", "superseded") else None

    def _routed(self, entry: Entry, taking: Sequence[Feed]) -> RoutedFile:
        listing = taking[0].listing
        copy = listing.cached_copy(entry.path, workbook_of(entry.file).member, entry.sha256)
        file = (
            replace(copy, member=entry.member, meta=entry.meta, url=entry.url)
            if copy
            else entry.file
        )
        return self._versions.routed(file, listing, _routes(taking))

    def _moved_out(self, entry: Entry) -> bool:
        """Whether its bytes have since turned up under a name that leads to another table."""
        opened = self._table.opened
        for table, identity in self._arrivals.by_version.get(version_of(entry), ()):
            if table is not self._table and table.opened is opened:
                there = opened.ledgers.get(table.name, Ledger(table.name)).entries
                if all(e.arrived_at > entry.arrived_at for e in there if e.identity == identity):
                    return True
        return False

    def _emptied(self, place: _Place, taking: Sequence[Listing]) -> bool:
        """Whether this was a partition of a table that is still there, and has no such rows now."""
        split = any(listing.partitioned for listing in taking)
        return split and place not in self._matched and _folder(place) in self._folders

    def _own_listings(self, entry: Entry) -> list[Listing]:
        return [listing for listing in self._listings if listing.url == entry.source]

    def _taking(self, entry: Entry) -> list[Feed]:
        """The feeds that would bring this file to the table, if it were there."""
        feeds = (feed for feed in self._table.feeds if feed.listing.url == entry.source)
        return [feed for feed in feeds if self._would_take(feed, entry)]

    def _would_take(self, feed: Feed, entry: Entry) -> bool:
        route, listing = feed
        # What files() would list cannot be asked, so an edit to it is taken for the cause.
        if not entry.vanished and entry.selector != self._versions.selector(listing.source):
            return False
        destination, file = self._versions.destination(route), entry.file
        try:
            return (
                listing.selects(RemoteFile(entry.path, entry.meta), workbook_of(file).member)
                and route.takes(file)
                and destination.fold(destination.table_for(file))
                == destination.fold(self._table.name)
            )
        except KetlError:
            return False

    @cached_property
    def _earlier_names(self) -> set[str]:
        """Those under which the table's files were loaded, in case the pipeline was renamed."""
        return {e.pipeline for e in self._ledger.entries if e.identity in self._present}

    @cached_property
    def _paths(self) -> Mapping[str, set[str]]:
        paths = defaultdict(set)
        for entry in self._ledger.entries:
            paths[entry.source].add(entry.path)
        return paths

    @cached_property
    def _unread(self) -> set[_Place]:
        """Files that are there, and that this run has not read."""
        return {(file.source, file.path) for file, _ in self._table.failed} | {
            (listing.url, remote.path)
            for listing in self._listings
            for remote in (*listing.skipped, *listing.waiting, *(r for r, _ in listing.failed))
        }

    @cached_property
    def _matched(self) -> set[_Place]:
        return {(one.url, remote.path) for one in self._listings for remote in one.matched}

    @cached_property
    def _folders(self) -> set[_Place]:
        return set(map(_folder, self._matched))

    @cached_property
    def _fetched(self) -> set[Identity]:
        return {file.identity for listing in self._listings for file in listing.files}

    @cached_property
    def _batches(self) -> set[_Place]:
        """The run-time batches that were handed to this run, and have arrived in full."""
        return set(map(_folder, self._archives)) - set(map(_folder, self._unread))

    @cached_property
    def _archives(self) -> set[_Place]:
        return {(source, path) for source, path, _ in self._fetched}


def _routes(feeds: Iterable[Feed]) -> list[Route]:
    return [feed.route for feed in feeds]


def _folder(place: _Place) -> _Place:
    """The top folder, which holds the files of one run-time batch or one split table."""
    return place[0], place[1].partition("/")[0]


def fail_if_never_matched(listing: Listing, ledgers: Iterable[Ledger]) -> None:
    """A source that has no file now and has had none before is most likely mistyped."""
    source = listing.source
    if source is None or listing.error or listing.matched or listing.waiting or listing.failed:
        return
    if source.allow_empty or listing.accumulates:
        return
    for entry in (entry for ledger in ledgers for entry in ledger.entries):
        remote = RemoteFile(entry.path, entry.meta)
        if entry.source == listing.url and listing.selects(remote, workbook_of(entry.file).member):
            return
    seen = f" It holds {', '.join(listing.unmatched[:3])}." if listing.unmatched else ""
    listing.error = SourceError(
        f"{listing.url}: no file matches this source.{seen} Check its url, glob and pattern, "
        "or set allow_empty=True."
    )
