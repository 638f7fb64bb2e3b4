"""Listing: from what a source shows to what it offers, by patterns, markers and `newest`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from ketl.errors import KetlError, SourceError, calling
from ketl.files import CachedFile, RemoteFile
from ketl.globs import natural
from ketl.sources.inbox import is_archived
from ketl.sources.local import LocalTransport
from ketl.sources.selection import is_marker, markers_of
from ketl.sources.source import Source, SourceSpec, Visit
from ketl.sources.transport import FolderTransport, Transport

# A file, and whether it moved. One that has changed since it was fetched stays.
Move = tuple[RemoteFile, bool | KetlError]


@dataclass
class Listing:
    """What a run found at one source, as one extractor sees it."""

    # None if the API failed before it named its sources.
    source: Source | None
    # The first part of its files' identity: the URL as written, less secrets.
    url: str
    # The absolute folder that a local URL means, or else `url`.
    origin: str
    # Whether the definition would take this file, and this member of it, if it were there.
    selects: Callable[[RemoteFile, str], bool] = lambda remote, member: False
    # By path, member and hash, a version that the cache still has. It has no `meta`.
    cached_copy: Callable[[str, str, str], CachedFile | None] = lambda path, member, sha256: None
    # Why the source could not be listed.
    error: KetlError | None = None
    # What the source matched, whether or not the extractor went on to select it.
    matched: list[RemoteFile] = field(default_factory=list)
    # The selected files and members, local and current.
    files: list[CachedFile] = field(default_factory=list)
    failed: list[tuple[RemoteFile, KetlError]] = field(default_factory=list)
    # Selected, but left out of this run by `where`.
    skipped: list[RemoteFile] = field(default_factory=list)
    # Whether `where` would leave out a file with this meta.
    skips: Callable[[Mapping[str, Any]], bool] = lambda meta: False
    # Files whose marker has not appeared.
    waiting: list[RemoteFile] = field(default_factory=list)
    # The dates of a DatedSource that are not there.
    gaps: list[RemoteFile] = field(default_factory=list)
    # Paths that were seen and matched nothing.
    unmatched: list[str] = field(default_factory=list)
    # The source takes only its newest match, which replaces any other that it `selects`.
    newest_only: bool = False
    # Its files are given to one run each, so earlier ones never count as missing.
    accumulates: bool = False
    # The files of each top folder are partitions of one whole, so one that goes was emptied.
    partitioned: bool = False
    # It can give only the records from a position on.
    incremental: bool = False
    # How many files this run transferred.
    downloads: int = 0
    # The same for sources that have the same archive. Empty for a source that has none.
    archive_to: str = ""
    # Moves some of the `unarchived` files there, in the versions that were fetched.
    archive: Callable[[Sequence[RemoteFile]], Iterable[Move]] = lambda files: ()

    @property
    def unarchived(self) -> list[RemoteFile]:
        return [remote for remote in self.matched if self.archive_to and not is_archived(remote)]


@dataclass
class Offer:
    """What a source has, for any extractor."""

    matched: list[RemoteFile] = field(default_factory=list)
    waiting: list[RemoteFile] = field(default_factory=list)
    gaps: list[RemoteFile] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    # Every path that is known to be there.
    present: set[str] = field(default_factory=set)


def list_source(spec: SourceSpec, visit: Visit, home: Path) -> Offer:
    listed = _listed(spec, visit, home)
    source, selection = spec.source, spec.selection()
    if spec.inbox:
        assert isinstance(visit.transport, FolderTransport)
        listed = spec.inbox.with_archived(visit.transport, listed, selection)
    offer = Offer(gaps=visit.gaps, present=visit.seen | listed.keys())
    for path in sorted(listed, key=natural):
        if (meta := selection.meta_of(path)) is not None:
            offer.matched.append(_with(listed[path], meta, source.checksums.get(path)))
    if source.checksums and offer.matched and offer.present.isdisjoint(source.checksums):
        raise SourceError(
            f"{source!r}: `checksums` names none of its files, so nothing would be checked. "
            f"Its keys are paths under the source's URL, such as {offer.matched[0].path!r}."
        )
    others = offer.present - {remote.path for remote in offer.matched}
    offer.unmatched = sorted(filter(selection.is_data, others), key=natural)
    if source.marker:
        _hold_back_unmarked(offer, source.marker, visit.transport, bool(spec.inbox))
    if source.newest == "modified":
        offer.matched.sort(key=lambda remote: _modified(remote, visit.transport))
    if source.newest:
        del offer.matched[:-1]
    return offer


def _listed(spec: SourceSpec, visit: Visit, home: Path) -> dict[str, RemoteFile]:
    listed: dict[str, RemoteFile] = {}
    with calling(spec.source, "files", spec.url):
        items = spec.files(visit)
    for item in items:
        remote = RemoteFile(item) if isinstance(item, str) else item
        if not isinstance(remote, RemoteFile) or not isinstance(remote.path, str):
            with calling(spec.source, "files", spec.url):
                raise TypeError(f"it must yield RemoteFiles with text paths, not {item!r:.80}")
        first = listed.setdefault(remote.path, remote)
        if first is not remote and spec.lists_itself and _place(first) != _place(remote):
            raise SourceError(
                f"{spec.source!r} lists two different files as {remote.path!r}. "
                "Give each a path of its own."
            )
    if isinstance(transport := visit.transport, LocalTransport):
        if not any(remote.url for remote in listed.values()):
            transport.check()
        # KETL_HOME may lie in the folder, under any name.
        own = os.path.relpath(home.resolve(), transport.folder.resolve()).replace(os.sep, "/") + "/"
        if not own.startswith("../"):
            visit.seen = {path for path in visit.seen if not path.startswith(own)}
            listed = {path: remote for path, remote in listed.items() if not path.startswith(own)}
    return listed


def _place(remote: RemoteFile) -> tuple[str, Mapping[str, Any]]:
    return remote.url.partition("?")[0], remote.meta


def _with(remote: RemoteFile, meta: Mapping[str, Any], checksum: str | None) -> RemoteFile:
    if not meta and not checksum:
        return remote
    return replace(remote, meta={**meta, **remote.meta}, checksum=checksum or remote.checksum)


def _hold_back_unmarked(offer: Offer, marker: str, transport: Transport, archives: bool) -> None:
    exists = cache(transport.exists)
    candidates, offer.matched = offer.matched, []
    for remote in candidates:
        if archives and is_archived(remote):
            offer.matched.append(remote)
        elif not is_marker(remote.path, marker):
            markers = markers_of(remote.path, marker)
            ready = not offer.present.isdisjoint(markers) or any(map(exists, markers))
            (offer.matched if ready else offer.waiting).append(remote)


def _modified(remote: RemoteFile, transport: Transport) -> float:
    if remote.modified is None:
        remote = transport.dated(remote)
    if remote.modified is None:
        raise SourceError(
            f'{remote.path} has no time of modification. Use newest="name" for this source.'
        )
    return remote.modified
