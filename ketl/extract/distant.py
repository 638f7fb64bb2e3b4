"""Bringing files on other machines, each into its own home."""

from __future__ import annotations

import queue
import time
from concurrent.futures import Executor, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from ketl.errors import SourceError
from ketl.extract import fingerprints
from ketl.extract.feed import Brought, Feed
from ketl.extract.index import Copy, Index, key_of
from ketl.extract.threads import Once
from ketl.files import CachedFile, RemoteFile
from ketl.sources.api import Session
from ketl.sources.http.limits import RateLimiter, RequestContext
from ketl.sources.sql import SQLSource
from ketl.state.home import Home


class Lane(RateLimiter):
    """One of several turns on the wall clock, so that machines keep to one rate without talking."""

    def __init__(self, number: int, lanes: int) -> None:
        super().__init__()
        self.number, self.lanes = number, lanes

    def wait(self, rate: float | None, terms: RequestContext) -> None:
        super().wait(None, terms)
        if rate:
            terms.pause((self.number / rate - time.time()) % (self.lanes / rate))


class Order(NamedTuple):
    """All that it takes to bring one file, anywhere."""

    # The extractor, the source and the API, by cloudpickle.
    parts: bytes
    remote: RemoteFile
    force: bool = False
    offline: bool = False
    lane: tuple[int, int] = (0, 1)


def bring(order: Order, home: Home) -> Brought:
    extractor, source, api = cloudpickle.loads(order.parts)
    who = fingerprints.who(api)
    session = Session(api, RequestContext(offline=order.offline, limiter=Lane(*order.lane)))
    index = Index(home)
    try:
        with closing(source._transport(session)) as transport:
            feed = Feed(extractor, source, session, who, index, lambda: transport, order.force)
            return feed.bring(order.remote)
    finally:
        session.close()
        index.finish()


def work(order: Order) -> Brought:
    """The task that a worker runs."""
    with Home() as home:
        files, downloaded = bring(order, home)
    again = order._replace(force=False)
    files = [replace(file, content=Anywhere(again, replace(file, content=None))) for file in files]
    return Brought(files, downloaded)


@dataclass
class Anywhere:
    """Brings one version of a file to whichever machine calls it."""

    order: Order
    file: CachedFile
    _path: Path | None = field(default=None, init=False)

    def __reduce__(self) -> tuple[type[Anywhere], tuple[Order, CachedFile]]:
        return Anywhere, (self.order, self.file)

    def __call__(self) -> Path:
        if not (self._path and self._path.exists()):
            with Home() as home:
                file = self._find(home)
            # Once the home is closed, so that the file does not land in its scratch folder.
            self._path = file.local_path
        return self._path

    def _find(self, home: Home) -> CachedFile:
        wanted, index = self.file, Index(home)
        if copy := index.sound(
            Copy(key_of(wanted.sha256, wanted.name), wanted.sha256, wanted.size)
        ):
            return replace(wanted, content=index.content(copy))
        for force in (False, True):
            for file in bring(self.order._replace(force=force), home).files:
                if (file.member, file.sha256) == (wanted.member, wanted.sha256):
                    return file
        raise SourceError(
            f"{wanted.label} changed at its source during the run, so it was not loaded. Run again."
        )


class Dispatcher:
    """Hands files to an executor. Its `bring` is called from several threads."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._once = Once()

    def bring(self, feed: Feed, remote: RemoteFile) -> Brought:
        # No other machine can see this one's files, or the batches that it holds.
        # A SQL source's partitions must all be read in one transaction.
        if feed.root or feed.source._accumulates or isinstance(feed.source, SQLSource):
            return feed.bring(remote)
        extractor, mine = feed.extractor, []
        way = fingerprints.hook(extractor, "unpack"), repr(extractor.members), repr(remote.meta)

        def send() -> Brought:
            mine.append(True)
            return self._send(feed, remote)

        files, downloaded = self._once((feed.section, feed.who, remote.path, way), send)
        return Brought(files, downloaded and bool(mine))

    def _send(self, feed: Feed, remote: RemoteFile) -> Brought:
        terms, rate = feed.session.context, feed.session.api.rate_limit
        parts = self._once(
            id(feed), lambda: cloudpickle.dumps((feed.extractor, feed.source, feed.session.api))
        )
        order = Order(parts, remote, feed.force, terms.offline)
        if not rate:
            return self._await(order, terms)
        lanes = max(1, int(min(rate, 64)))
        free = self._once(terms.limiter, lambda: _numbers(lanes))
        lane = free.get()
        try:
            return self._await(order._replace(lane=(lane, lanes)), terms)
        finally:
            free.put(lane)

    def _await(self, order: Order, terms: RequestContext) -> Brought:
        terms.pause()
        future = self._executor.submit(work, order)
        try:
            while not wait([future], timeout=0.1).done:
                terms.pause()
            return future.result()
        finally:
            future.cancel()


def _numbers(count: int) -> queue.SimpleQueue[int]:
    numbers: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in range(count):
        numbers.put(number)
    return numbers
