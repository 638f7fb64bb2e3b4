"""Fetching what is new at an incremental source.

Tables store a position, which also has the version that was loaded. The cache keeps a whole read
for as long as no later fetch has found a change, and never keeps an increment.
"""

import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from ketl.errors import SourceError
from ketl.extract import fingerprints
from ketl.extract.cache import hash_of
from ketl.extract.fetch import Fetcher, FetchResult
from ketl.extract.index import DAY, Record
from ketl.files import CachedFile, Increment, RemoteFile, canonical, digest
from ketl.sources.http.errors import Offline
from ketl.sources.incremental import Mark, Span, Value


class Resumption(NamedTuple):
    """What the tables that take a file say about fetching it."""

    # The position of each. Empty if any of them needs every record.
    positions: Sequence[str] = ()
    # The fields by which all of them tell records apart, if that is certain.
    key: Sequence[str] = ()


class _Position(NamedTuple):
    # Stands for all that decides which records there are. Under another, the mark means nothing.
    request: str
    # Stands for the records that the next fetch will find again, if nothing changes.
    version: str
    mark: Mark | None

    @property
    def text(self) -> str:
        value, quoted = self.mark or (None, False)
        stored = {"value": value, "quoted": quoted}
        return canonical(stored | {"request": self.request, "version": self.version})


def _parse(text: str) -> _Position:
    stored = json.loads(text)
    mark = None if stored["value"] is None else Mark(stored["value"], stored["quoted"])
    return _Position(stored["request"], stored["version"], mark)


def greatest_loaded(position: str | None) -> str | None:
    """The value in an entry's position, as its source wrote it."""
    mark = _parse(position).mark if position else None
    return mark.text if mark else None


def _value(position: _Position) -> Value:
    return position.mark and position.mark.value


def fetch_increment(fetcher: Fetcher, remote: RemoteFile, resumption: Resumption) -> FetchResult:
    if fetcher.extractor.fetch or fetcher.extractor.unpack or remote.checksum:
        raise SourceError(
            f"{remote.path} is incremental, so it takes no `fetch` or `unpack` hook and no "
            "checksum. Remove those, or `incremental`."
        )
    request = fetcher.once(
        ("request", fetcher.source, fetcher.credentials),
        lambda: fingerprints.request(fetcher.source, fetcher.credentials),
    )
    request = digest(request, remote.path, dict(remote.meta))[:16]
    positions = [_parse(text) for text in resumption.positions]
    if any(position.request != request for position in positions):
        positions = []
    fetch = _IncrementFetch(fetcher, remote, request, positions)
    if file := fetch.without_asking():
        return FetchResult([file], False)
    if fetcher.context.offline:
        raise Offline(
            f"{remote.path} is incremental, and the cache lacks records that a table needs. "
            "Run once without `offline`."
        )
    key = (fetcher.section, fetcher.credentials, request, fetch.since, tuple(resumption.key))
    file = fetcher.once(key, lambda: fetch.ask(resumption.key))
    return FetchResult([file], fetch.found_change)


class _IncrementFetch:
    def __init__(
        self, fetcher: Fetcher, remote: RemoteFile, request: str, positions: Sequence[_Position]
    ) -> None:
        self._fetcher, self._remote, self._request = fetcher, remote, request
        self._loaded = {position.version for position in positions}
        self._record = fetcher.records.get(remote.path)
        self._login = fetcher.credentials.params, fetcher.credentials.rest
        # None asks for the whole.
        self.since = min(positions, key=_value, default=None)
        self.found_change = False

    def without_asking(self) -> CachedFile | None:
        """What may stand for a fetch under `offline` or `max_age`."""
        fetcher, record = self._fetcher, self._record
        recent = record and 0 <= time.time() - record.at < fetcher.extractor.max_age
        if not fetcher.context.offline and (fetcher.force or not recent):
            return None
        last = _parse(record.validator) if record and record.validator else None
        if self.since:
            # Offline, the tables may know more than this machine does.
            current = self.since if fetcher.context.offline else last
            is_loaded = current and self._loaded == {current.version}
            return self._file(self.since) if is_loaded else None
        if not (record and record.copy and last and last.request == self._request):
            return None
        copy = fetcher.cache.sound(record.copy) if record.credentials == self._login else None
        return copy and replace(
            self._file(last), size=copy.size, content=fetcher.cache.content(copy)
        )

    def ask(self, key: Sequence[str]) -> CachedFile:
        fetcher, remote, cache = self._fetcher, self._remote, self._fetcher.cache
        assert fetcher.source.incremental
        span = Span(fetcher.source.incremental, self.since and self.since.mark)
        target = cache.home.scratch / (uuid.uuid4().hex + PurePosixPath(remote.path).suffix)
        try:
            checksum = fetcher.transport.fetch_span(remote, target, span, key)
            fetcher.context.pause()
        except BaseException:
            target.unlink(missing_ok=True)
            raise
        position = _Position(self._request, digest(self._request, checksum), span.position)
        if self.since and not checksum:
            position = self.since  # No record came, so there is nothing to load.
        file = replace(self._file(position), size=target.stat().st_size, content=target)
        self.found_change = self._loaded != {position.version}

        record, now = self._record, time.time()
        if not self.since:
            copy = cache.store(target, remote.name, hash_of(target))
            file = replace(file, content=cache.content(copy))
            record = Record(copy.sha256, copy.size, position.text, now, copy, file.url, self._login)
        elif not record or record.validator != position.text:
            record = Record("", 0, position.text, now)
        elif fetcher.extractor.max_age or now - record.at > DAY:
            record = record._replace(at=now)
        cache.note(fetcher.section, remote.path, record)
        return file

    def _file(self, position: _Position) -> CachedFile:
        since = self.since.text if self.since else None
        return CachedFile(
            source=self._fetcher.source.url,
            path=self._remote.path,
            url=self._fetcher.shown(self._remote),
            meta=dict(self._remote.meta),
            sha256=position.version,
            size=0,
            increment=Increment(since, position.text if position.mark else None),
        )
