"""From what a source lists to what it offers: patterns, markers and "newest only"."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from ketl.errors import SourceError, calling
from ketl.files import RemoteFile
from ketl.globs import natural
from ketl.sources.local import LocalTransport
from ketl.sources.selection import escape, is_marker, markers_of
from ketl.sources.source import Source, Visit


@dataclass
class Found:
    matched: list[RemoteFile] = field(default_factory=list)
    waiting: list[RemoteFile] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    # Every path that is known to be there.
    present: set[str] = field(default_factory=set)


def find(source: Source, visit: Visit, home: Path) -> Found:
    listed = _listed(source, visit, home)
    found, sieve = Found(present=visit.seen | listed.keys()), source._sieve()
    for path in sorted(listed, key=natural):
        if (meta := sieve(path)) is not None:
            found.matched.append(_with(listed[path], meta, source.checksums.get(path)))
    if source.checksums and found.matched and found.present.isdisjoint(source.checksums):
        raise SourceError(
            f"{source!r}: `checksums` names none of its files, so nothing would be checked. "
            f"Its keys are paths under the source's URL, such as {found.matched[0].path!r}."
        )
    others = found.present - {remote.path for remote in found.matched}
    found.unmatched = sorted(filter(source._is_data, others), key=natural)
    if marker := source.marker:
        exists = _prober(visit)
        candidates, found.matched = found.matched, []
        for remote in candidates:
            markers = markers_of(remote.path, marker)
            ready = not found.present.isdisjoint(markers) or any(map(exists, markers))
            if not is_marker(remote.path, marker):
                (found.matched if ready else found.waiting).append(remote)
    if source.newest == "modified":
        found.matched.sort(key=lambda remote: _modified(remote, visit))
    if source.newest:
        del found.matched[:-1]
    return found


def _listed(source: Source, visit: Visit, home: Path) -> dict[str, RemoteFile]:
    listed: dict[str, RemoteFile] = {}
    with visit.session.active(), calling(source, "files", source._url):
        for item in source._within(visit).files():
            remote = RemoteFile(item) if isinstance(item, str) else item
            if not isinstance(remote, RemoteFile) or not isinstance(remote.path, str):
                raise TypeError(f"it must yield RemoteFiles with text paths, not {item!r:.80}")
            first = listed.setdefault(remote.path, remote)
            if first is not remote and source._lists_itself and _place(first) != _place(remote):
                raise SourceError(
                    f"{source!r} lists two different files as {remote.path!r}. "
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


def _prober(visit: Visit) -> Callable[[str], bool]:
    """Says whether a file is there that the source's own glob may not have shown."""
    if exists := getattr(visit.transport, "exists", None):
        return cache(exists)

    @cache
    def inside(folder: str) -> set[str]:
        return {remote.path for remote in visit.transport.walk(escape(folder) + "*")}

    return lambda path: path in inside(path[: path.rfind("/") + 1])


def _modified(remote: RemoteFile, visit: Visit) -> float:
    if remote.modified is None:
        remote = getattr(visit.transport, "dated", visit.transport.describe)(remote)
    if remote.modified is None:
        raise SourceError(
            f'{remote.path} has no time of modification. Use newest="name" for this source.'
        )
    return remote.modified
