"""A time limit for a whole run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class TimedOut(BaseException):
    """Not an Exception, so that neither a hook nor a retry swallows it."""


@contextmanager
def deadline(seconds: float | None, stop: threading.Event) -> Iterator[None]:
    """Set `stop` when the time is up, and in the main thread also interrupt whatever runs."""
    if seconds is None:
        yield
    elif threading.current_thread() is threading.main_thread() and hasattr(signal, "setitimer"):

        def expire(*_: object) -> None:
            stop.set()
            raise TimedOut

        previous = signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)
    else:
        timer = threading.Timer(seconds, stop.set)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
