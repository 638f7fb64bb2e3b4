"""Remembering what sources listed, for runs that may not ask them."""

import json
import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from ketl.extract.fingerprints import definition
from ketl.extract.index import DAY, LISTINGS
from ketl.extract.listing import Offer
from ketl.files import RemoteFile, canonical, digest
from ketl.settings import overrides
from ketl.sources.api import API
from ketl.sources.http.errors import Offline
from ketl.sources.source import Source, SourceSpec
from ketl.sources.urls import bare
from ketl.state.meta import MetaStore


class Remembered(Source):
    """Stands in for a source that `discover()` cannot name without the network."""

    entry: Mapping[str, Any] = {}

    def files(self) -> Iterable[RemoteFile]:
        return _files_from_json(self.entry)


class ListingMemory:
    """The last listings of one API's sources."""

    def __init__(self, meta: MetaStore, api: API) -> None:
        self._meta, self._section = meta, LISTINGS + definition(api)
        self._format_1_section = LISTINGS + definition(api, format_1=True)
        self._discovers = overrides(api, "discover")
        self._keys: dict[SourceSpec, str] = {}
        self._fresh: dict[str, Any] = {}

    @cached_property
    def _entries(self) -> dict[str, Any]:
        return self._meta.read(self._section)

    def expect(self, spec: SourceSpec) -> None:
        """Call this before the source's files(), which may change its settings."""
        self._keys[spec] = digest(spec.cache_url, definition(spec.source))[:24]

    def recall(self, spec: SourceSpec) -> Offer | None:
        """None for a source that can be listed without the network."""
        if isinstance(spec.source, Remembered):
            return Offer(list(spec.source.files()))
        if not _needs_network(spec):
            return None
        if not (entry := self._entries.get(self._keys[spec]) or self._format_1_entry(spec)):
            raise Offline(
                f"{spec.source!r} has not been listed with these settings. "
                "Run once without `offline`."
            )
        return Offer(_files_from_json(entry))

    def _format_1_entry(self, spec: SourceSpec) -> Any:
        key = digest(spec.cache_url, definition(spec.source, format_1=True))[:24]
        return self._meta.read(self._format_1_section).get(key)

    def sources(self) -> list[Source]:
        return [Remembered(**entry["settings"], entry=entry) for entry in self._entries.values()]

    def note(self, spec: SourceSpec, section: str, offer: Offer) -> None:
        if not spec.accumulates and (self._discovers or _needs_network(spec)):
            self._fresh[self._keys[spec]] = _to_json(spec, section, offer)

    def save(self) -> None:
        if not self._fresh:
            return
        now, changed = time.time(), {}
        for key, entry in self._fresh.items():
            old = self._entries.get(key, {"at": 0})
            if now - old["at"] > DAY or old != entry | {"at": old["at"]}:
                changed[key] = entry | {"at": now}
        if changed:
            self._meta.write(self._section, changed)
        if self._discovers and (gone := self._entries.keys() - set(self._keys.values())):
            self._meta.delete(self._section, gone)


def _needs_network(spec: SourceSpec) -> bool:
    if spec.root or spec.accumulates:
        return False
    source = spec.source
    return bool(
        spec.lists_itself
        or spec.gap_rule
        or spec.selection().globs
        or source.marker
        or source.newest
    )


def _to_json(spec: SourceSpec, section: str, offer: Offer) -> Any:
    source = spec.source
    settings = {
        "name": source.name,
        "allow_empty": source.allow_empty,
        "url": spec.url,
        "newest": bool(source.newest),
    }
    files = [[r.path, r.meta, bare(r.url), r.checksum] for r in offer.matched]
    return json.loads(canonical({"settings": settings, "section": section, "files": files}))


def _files_from_json(entry: Mapping[str, Any]) -> list[RemoteFile]:
    return [
        RemoteFile(path, meta, url=url, checksum=pin) for path, meta, url, pin in entry["files"]
    ]
