"""Running tasks side by side, in a way that a run can walk away from."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from ketl.errors import SourceError
from ketl.sources.http.limits import STOPPED

T = TypeVar("T")
R = TypeVar("R")


class Once:
    """Does each piece of work once, however many threads ask for it."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Future[Any]] = {}

    def __call__(self, key: Hashable, work: Callable[[], R]) -> R:
        mine: Future[R] = Future()
        result: Future[R] = self._results.setdefault(key, mine)
        if result is mine:
            try:
                mine.set_result(work())
            except BaseException as error:
                mine.set_exception(error)
        return result.result()


def gather(
    work: Callable[[T], R],
    items: Sequence[T],
    quick: Callable[[T], bool],
    threads: int,
    stop: threading.Event,
) -> Iterator[tuple[T, R | Exception]]:
    """Yield each item's result or error as it comes. Quick ones are done in this thread.

    The threads are daemons, so that a server that has gone silent cannot hold up a stop.
    """
    near: list[T] = []
    far: dict[int, T] = {}
    for number, item in enumerate(items):
        near.append(item) if quick(item) else far.setdefault(number, item)
    waiting = deque(far.items())
    done: queue.SimpleQueue[tuple[int, R | BaseException]] = queue.SimpleQueue()

    def serve() -> None:
        while not stop.is_set():
            try:
                number, item = waiting.popleft()
            except IndexError:
                return
            try:
                done.put((number, work(item)))
            except BaseException as error:
                done.put((number, error))

    for _ in range(min(threads, len(far))):
        threading.Thread(target=serve, name="ketl-extract", daemon=True).start()
    try:
        for item in near:
            try:
                result: R | Exception = SourceError(STOPPED) if stop.is_set() else work(item)
            except Exception as error:
                result = error
            yield item, result
        while far and not (stop.is_set() and done.empty()):
            try:
                number, outcome = done.get(timeout=0.05)
            except queue.Empty:
                continue
            if isinstance(outcome, BaseException) and not isinstance(outcome, Exception):
                raise outcome
            yield far.pop(number), outcome
        for item in far.values():
            yield item, SourceError(STOPPED)
    finally:
        waiting.clear()
