"""Letting a hook see the run that calls it, though its object may be in other runs too."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")


class Binding(Generic[T]):
    """What the run tells a user's object, for as long as one of its hooks is being called."""

    def __init__(self) -> None:
        # The object's id, the calling thread and the value of each call under way.
        self._calls: dict[object, tuple[int, int, T]] = {}

    @contextmanager
    def during(self, part: object, value: T) -> Iterator[None]:
        call = object()
        self._calls[call] = id(part), threading.get_ident(), value
        try:
            yield
        finally:
            del self._calls[call]

    def of(self, part: object) -> T | None:
        """This thread's value. A thread that a hook has started gets the latest call's."""
        calls = [call for call in list(self._calls.values()) if call[0] == id(part)]
        own = [call for call in calls if call[1] == threading.get_ident()]
        return (own or calls)[-1][2] if calls else None
