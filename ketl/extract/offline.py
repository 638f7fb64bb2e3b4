"""Remembering what sources listed, for runs that may not ask them."""

import json
import time
from collections.abc import Iterable, Mapping
from typing import Any

from ketl.extract.finding import Found
from ketl.extract.fingerprints import definition
from ketl.extract.index import DAY, LISTINGS
from ketl.files import RemoteFile, canonical, digest
from ketl.sources.api import API
from ketl.sources.http.errors import Offline
from ketl.sources.source import Source
from ketl.sources.urls import bare
from ketl.state.meta import MetaStore


class Remembered(Source):
    """Stands in for a source that `discover()` cannot name without the network."""

    _entry: Mapping[str, Any] = {}

    def files(self) -> Iterable[RemoteFile]:
        return _files(self._entry)


def _files(entry: Mapping[str, Any]) -> list[RemoteFile]:
    return [
        RemoteFile(path, meta, url=url, checksum=pin) for path, meta, url, pin in entry["files"]
    ]


def _key(source: Source) -> str:
    return digest(source._url, definition(source))[:24]


class Memory:
    """The last listings of one API's sources."""

    def __init__(self, meta: MetaStore, api: API) -> None:
        self._meta, self._section = meta, LISTINGS + definition(api)
        self._discovers = type(api).discover is not API.discover
        self._entries: dict[str, Any] | None = None
        # Taken before files() runs, since that may change the source.
        self._keys: dict[int, str] = {}
        self._fresh: dict[str, Any] = {}

    @property
    def entries(self) -> dict[str, Any]:
        if self._entries is None:
            self._entries = self._meta.read(self._section)
        return self._entries

    def expect(self, source: Source) -> None:
        self._keys[id(source)] = _key(source)

    def needs_network(self, source: Source) -> bool:
        if source._root or source._accumulates or isinstance(source, Remembered):
            return False
        return bool(source._lists_itself or source._globs or source.marker or source.newest)

    def recall(self, source: Source) -> Found:
        if not (entry := self.entries.get(self._keys[id(source)])):
            raise Offline(
                f"{source!r} has not been listed with these settings. Run once without `offline`."
            )
        return Found(_files(entry))

    def sources(self) -> list[Source]:
        sources: list[Source] = []
        for entry in self.entries.values():
            source = Remembered(**entry["settings"])
            source._entry = entry
            sources.append(source)
        return sources

    def note(self, source: Source, section: str, found: Found) -> None:
        if source._accumulates or not (self._discovers or self.needs_network(source)):
            return
        settings = {key: getattr(source, key) for key in ("name", "allow_empty")}
        settings |= {"url": source._url, "newest": bool(source.newest)}
        files = [[r.path, r.meta, bare(r.url), r.checksum] for r in found.matched]
        entry = {"settings": settings, "section": section, "files": files}
        self._fresh[self._keys[id(source)]] = json.loads(canonical(entry))

    def save(self) -> None:
        if not self._fresh:
            return
        now, changed = time.time(), {}
        for key, entry in self._fresh.items():
            old = self.entries.get(key, {"at": 0})
            if now - old["at"] > DAY or old != entry | {"at": old["at"]}:
                changed[key] = entry | {"at": now}
        if changed:
            self._meta.write(self._section, changed)
        if self._discovers and (gone := self.entries.keys() - set(self._keys.values())):
            self._meta.delete(self._section, gone)
