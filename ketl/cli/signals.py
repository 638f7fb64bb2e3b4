"""Turning SIGTERM and Ctrl-C into an orderly stop."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# A service manager and `ketl watch` may both pass on one request, so a quick repeat is the same.
_ECHO_SECONDS = 2


class Stopped(BaseException):
    """Not an Exception, so that no `except Exception` takes it for a file's failure."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = signal.Signals(number)


@contextmanager
def unwinding() -> Iterator[None]:
    """The first signal raises Stopped in the main thread. A later one ends the process at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    first: float | None = None

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal first
        if first is None:
            first = time.monotonic()
            raise Stopped(number)
        if time.monotonic() - first > _ECHO_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def again(number: int) -> None:
        nonlocal first
        first = None
        signal.pthread_kill(thread, number)

    def swallowed(event: "sys.UnraisableHookArgs") -> None:
        # Python drops what is raised inside a __del__, so stop again once that is over.
        if isinstance(event.exc_value, Stopped):
            timers.append(threading.Timer(0.05, again, [event.exc_value.signal]))
            timers[-1].start()
        else:
            hook(event)

    timers: list[threading.Timer] = []
    thread, hook = threading.get_ident(), sys.unraisablehook
    before = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    sys.unraisablehook = swallowed
    try:
        yield
    finally:
        sys.unraisablehook = hook
        for timer in timers:
            timer.cancel()
        if first is None:
            for number, handler in before.items():
                signal.signal(number, handler)
