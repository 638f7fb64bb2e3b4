"""Progress bars, for a terminal only."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import rich.console
import rich.progress

from ketl.progress import Progress

_LABELS = {"fetch": "Fetching", "read": "Reading", "load": "Loading"}


class _Bars(Progress):
    def __init__(self, display: rich.progress.Progress) -> None:
        self._display = display
        self._lock = threading.Lock()
        self._totals = dict.fromkeys(_LABELS, 0)
        self._tasks = {key: display.add_task(text, visible=False) for key, text in _LABELS.items()}

    def expect(self, phase: str, files: int) -> None:
        with self._lock:
            total = self._totals[phase] = self._totals[phase] + files
            self._display.update(self._tasks[phase], total=total, visible=total > 0)

    def advance(self, phase: str, files: int = 1) -> None:
        self._display.advance(self._tasks[phase], files)


@contextmanager
def bars() -> Iterator[Progress]:
    display = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}"),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        # Lines printed meanwhile pass through this console, and may hold anybody's brackets.
        console=rich.console.Console(stderr=True, markup=False, emoji=False, highlight=False),
        transient=True,
        redirect_stdout=False,
    )
    with display:
        yield _Bars(display)
