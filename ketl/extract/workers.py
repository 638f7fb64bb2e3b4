"""Fetching on other machines, each into its own home."""

from __future__ import annotations

import io
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cloudpickle

from ketl.errors import SourceError
from ketl.extract import fingerprints
from ketl.extract.cache import Cache
from ketl.extract.fetch import Fetcher, FetchResult
from ketl.extract.threads import Once
from ketl.files import CachedFile, RemoteFile
from ketl.sources.api import Session
from ketl.sources.http.limits import RateLimiter, RequestContext
from ketl.state.home import Home

T = TypeVar("T")


class WorkerFetch:
    """Hands fetches to an executor. Its methods are called from several threads."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._once = Once()

    def fetch(self, fetcher: Fetcher, remote: RemoteFile) -> FetchResult:
        if not fetcher.source.portable:
            return fetcher.fetch(remote)
        extractor, sent = fetcher.extractor, False
        way = fingerprints.hook(extractor, extractor.unpack), *extractor.members, repr(remote.meta)

        def send() -> FetchResult:
            nonlocal sent
            sent = True
            return self._send(fetcher, remote)

        key = (fetcher.section, fetcher.credentials, remote.path, way)
        files, downloaded = self._once(key, send)
        return FetchResult(files, downloaded and sent)

    def cached_copy(
        self, fetcher: Fetcher, path: str, member: str, sha256: str
    ) -> CachedFile | None:
        """From this machine's cache, or else from that of whichever worker is asked."""
        if (file := fetcher.cached_copy(path, member, sha256)) or not fetcher.source.portable:
            return file
        payload = self._payload(fetcher, RemoteFile(path))
        if not (found := self._await(fetcher.context, _read_cached_copy, payload, member, sha256)):
            return None
        file, content = found
        copies = fetcher.cache.temporary_copies
        return replace(file, content=copies.path_of(file.name, sha256, lambda: io.BytesIO(content)))

    def _payload(self, fetcher: Fetcher, remote: RemoteFile) -> _Payload:
        parts = fetcher.extractor, fetcher.source, fetcher.session.api, fetcher.section
        pickled = self._once(id(fetcher), lambda: cloudpickle.dumps(parts))
        return _Payload(pickled, remote, fetcher.force, fetcher.context.offline)

    def _send(self, fetcher: Fetcher, remote: RemoteFile) -> FetchResult:
        context, payload = fetcher.context, self._payload(fetcher, remote)
        if not (rate := fetcher.session.api.rate_limit):
            return self._await(context, _fetch, payload)
        slots = max(1, int(min(rate, 64)))
        free = self._once(context.limiter, lambda: _numbers(slots))
        slot = free.get()
        try:
            return self._await(context, _fetch, payload._replace(slot=(slot, slots)))
        finally:
            free.put(slot)

    def _await(self, context: RequestContext, task: Callable[..., T], *arguments: Any) -> T:
        context.pause()
        future = self._executor.submit(task, *arguments)
        try:
            while not wait([future], timeout=0.1).done:
                context.pause()
            return future.result()
        finally:
            future.cancel()


class _Payload(NamedTuple):
    """All that it takes to fetch one file, anywhere."""

    # The extractor, the source, the API and the index's section, by cloudpickle.
    parts: bytes
    remote: RemoteFile
    force: bool
    offline: bool
    slot: tuple[int, int] = (0, 1)


class _RateSlot(RateLimiter):
    """One of several turns on the wall clock, so that machines keep to one rate without talking."""

    def __init__(self, number: int, slots: int) -> None:
        super().__init__()
        self.number, self.slots = number, slots

    def wait(self, rate: float | None, context: RequestContext) -> None:
        super().wait(None, context)
        if rate:
            context.pause((self.number / rate - time.time()) % (self.slots / rate))


@contextmanager
def _fetcher(payload: _Payload) -> Iterator[Fetcher]:
    """One that works in this machine's home."""
    extractor, source, api, section = cloudpickle.loads(payload.parts)
    context = RequestContext(offline=payload.offline, limiter=_RateSlot(*payload.slot))
    with (
        Home() as home,
        closing(Session(api, context)) as session,
        closing(source.connect(session)) as transport,
    ):
        cache, credentials = Cache(home), fingerprints.credentials(api)
        try:
            yield Fetcher(
                extractor,
                source,
                session,
                credentials,
                cache,
                lambda: transport,
                payload.force,
                section=section,
            )
        finally:
            cache.finish()


def _fetch(payload: _Payload) -> FetchResult:
    with _fetcher(payload) as fetcher:
        files, downloaded = fetcher.fetch(payload.remote)
    again = payload._replace(force=False)
    files = [replace(file, content=_Anywhere(again, replace(file, content=None))) for file in files]
    return FetchResult(files, downloaded)


def _read_cached_copy(
    payload: _Payload, member: str, sha256: str
) -> tuple[CachedFile, bytes] | None:
    with _fetcher(payload) as fetcher:
        if not (file := fetcher.cached_copy(payload.remote.path, member, sha256)):
            return None
        with file.open() as stream:
            return replace(file, content=None), stream.read()


@dataclass
class _Anywhere:
    """Brings one version of a file to whichever machine calls it."""

    payload: _Payload
    file: CachedFile
    _path: Path | None = field(default=None, init=False)

    def __reduce__(self) -> tuple[type[_Anywhere], tuple[_Payload, CachedFile]]:
        return _Anywhere, (self.payload, self.file)

    def __call__(self) -> Path:
        if not (self._path and self._path.exists()):
            # Once the home is closed, so that the file does not land in its scratch folder.
            self._path = self._find().local_path
        return self._path

    def _find(self) -> CachedFile:
        wanted = self.file
        for force in (False, True):
            with _fetcher(self.payload._replace(force=force)) as fetcher:
                if file := fetcher.cached_copy(wanted.path, wanted.member, wanted.sha256):
                    return file
                for file in fetcher.fetch(self.payload.remote).files:
                    if (file.member, file.sha256) == (wanted.member, wanted.sha256):
                        return file
        raise SourceError(
            f"{wanted.label} changed at its source during the run, so it was not loaded. Run again."
        )


def _numbers(count: int) -> queue.SimpleQueue[int]:
    numbers: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in range(count):
        numbers.put(number)
    return numbers
