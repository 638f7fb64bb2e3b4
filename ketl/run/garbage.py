"""Sparing the cycle collector, whose looking through the files' objects is a third of a rerun."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakMethod

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


@contextmanager
def rare_collections() -> Iterator[Callable[[], None]]:
    """Gives a call that ends it early, as before files are read, since that garbage is large."""
    before = gc.get_threshold()
    # The program, or a run in another thread, may have seen to it.
    if not 0 < before[0] < _OBJECTS_BETWEEN_COLLECTIONS:
        yield lambda: None
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    end = cache(lambda: gc.set_threshold(*before))
    try:
        yield end
    finally:
        end()


def memoized(method: Callable[..., Any]) -> Callable[..., Any]:
    """`cache` of a bound method would make a cycle, which only the collector can free."""
    weak: Any = WeakMethod(method)
    return cache(lambda *arguments: weak()(*arguments))
