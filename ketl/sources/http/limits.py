"""When a request may be sent."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field

from ketl.errors import SourceError

STOPPED = "The run was stopped first. The next one will go on from here."


class RateLimiter:
    """Spaces requests evenly, over all threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next = 0.0

    def wait(self, rate: float | None, context: RequestContext) -> None:
        with self._lock:
            context.pause()
            while (left := self._next - time.monotonic()) > 0:
                context.pause(left)
            if rate:
                self.hold(1 / rate)

    def hold(self, seconds: float) -> None:
        self._next = max(self._next, time.monotonic() + seconds)


@dataclass(frozen=True)
class RequestContext:
    """What a run asks of every request."""

    stop: threading.Event = field(default_factory=threading.Event)
    offline: bool = False
    # In place of the API's own, where several objects must keep to one limit.
    limiter: RateLimiter | None = None

    def pause(self, seconds: float = 0) -> None:
        if self.stop.wait(seconds) if seconds > 0 else self.stop.is_set():
            raise SourceError(STOPPED)
