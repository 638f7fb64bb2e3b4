"""Runs transformers over files: once each, however many tables need the rows."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from ketl.errors import KetlError
from ketl.files import CachedFile, canonical
from ketl.progress import Progress
from ketl.rows import Rows
from ketl.run.plan import Wanted
from ketl.run.routes import Chain
from ketl.run.workers import Workers, outcome
from ketl.transform.transformer import Transformer

# Files below this size go to a worker in groups, which spreads the cost of a call.
SMALL_FILE = 256 * 2**10
_GROUP_BYTES = 4 * 2**20
# How much input may be surveyed before any table has asked for it.
_AHEAD_BYTES = 256 * 2**20

Made = Rows | KetlError
Readings = Mapping[Transformer, Any]


def key_of(file: CachedFile) -> Hashable:
    return file.identity, file.sha256, canonical(dict(file.meta)) if file.meta else ""


class Producer:
    def __init__(self, scratch: Path, workers: Workers, progress: Progress) -> None:
        self._scratch = scratch
        self._workers = workers
        self._progress = progress
        # For each file, the tables still to be loaded from it, by their place and name.
        self._users: dict[Hashable, list[tuple[str, str]]] = defaultdict(list)
        self._shared: set[Hashable] = set()
        # Surveys and rows, by file and then by what made them.
        self._made: dict[Hashable, dict[Hashable, Any]] = defaultdict(dict)
        self._lock = threading.Lock()
        self._foreseen: deque[tuple[Transformer, CachedFile]] = deque()
        self._ahead: dict[Hashable, tuple[int, Future[Any]]] = {}
        self._asked: set[Hashable] = set()
        self._spent: set[Any] = set()

    def foresee(self, transformer: Transformer, file: CachedFile) -> None:
        """Survey a file in the background, while others are still being fetched or loaded."""
        # Even for a small file, the slow imports can overlap with downloads.
        from ketl.transform import steps  # noqa: F401

        if file.size >= SMALL_FILE and self._workers.can_share(transformer, "read"):
            with self._lock:
                self._foreseen.append((transformer, file))
                self._work_ahead()

    def _work_ahead(self) -> None:
        while self._foreseen and sum(size for size, _ in self._ahead.values()) < _AHEAD_BYTES:
            transformer, file = self._foreseen.popleft()
            key = (transformer, key_of(file))
            if key not in self._asked:
                self._asked.add(key)
                self._ahead[key] = file.size, self._start_survey(transformer, [file])

    def promise(self, table: tuple[str, str], files: Sequence[CachedFile]) -> None:
        """Keep what is made of these files until the table releases them."""
        for key in set(map(key_of, files)):
            if table not in self._users[key]:
                self._users[key].append(table)
            if len(self._users[key]) > 1:
                self._shared.add(key)

    def release(self, table: tuple[str, str]) -> None:
        """Delete the rows on disk that no other table is waiting for."""
        for key, users in list(self._users.items()):
            if table in users:
                users.remove(table)
            if not users:
                del self._users[key]
                self._spent |= _paths(self._made.pop(key, {}))
        in_use = set().union(*map(_paths, self._made.values()))
        for path in self._spent - in_use:
            with suppress(OSError):
                path.discard()
        self._spent &= in_use

    def surveys(self, transformer: Transformer, files: Sequence[CachedFile]) -> list[Any]:
        """For each file its Survey, or the error that it gave."""

        def start(group: list[int]) -> Future[Any]:
            with self._lock:
                key = (transformer, key_of(files[group[0]]))
                self._asked.add(key)
                if key in self._ahead:
                    return self._ahead.pop(key)[1]
            return self._start_survey(transformer, [files[i] for i in group])

        surveys = self._once(files, [transformer] * len(files), start, phase="read")
        with self._lock:
            self._work_ahead()
        return surveys

    def rows(self, chain: Chain, files: Sequence[CachedFile], readings: Readings) -> list[Made]:
        from ketl.transform import steps

        last = chain[-1]
        reading = readings[chain[0]]
        before = (
            self.surveys(last, files) if len(chain) == 1 else self.rows(chain[:-1], files, readings)
        )

        def start(group: list[int]) -> Future[Any]:
            some, theirs = [files[i] for i in group], [before[i] for i in group]
            arguments = (some, theirs, reading) if len(chain) == 1 else (some, theirs)
            step = steps.convert if len(chain) == 1 else steps.apply
            shared = self._workers.can_share(last, "read", "transform", "validate")
            return self._workers.submit(shared, step, last, *arguments, self._scratch)

        return self._once(files, self._keys(chain, files, reading), start, before)

    def combined(self, wanted: Wanted, readings: Readings) -> Made:
        from ketl.transform import steps

        chain = wanted.chains[0]
        files = [file for file, _ in wanted.inputs]
        inputs = [self.rows(before, [file], readings)[0] for file, before in wanted.inputs]
        for made in inputs:
            if isinstance(made, KetlError):
                return made

        def combine(scratch: Path) -> list[Any]:
            made: list[Any] = [steps.combine(chain[0], files, inputs, scratch)]  # type: ignore[arg-type]
            for transformer in chain[1:]:
                if not isinstance(made[0], KetlError):
                    made = steps.apply(transformer, [wanted.file], made, scratch)
            return made

        key = (chain, tuple(map(id, inputs)))
        results: list[Made] = self._once(
            [wanted.file], [key], lambda _: self._workers.submit(False, combine, self._scratch)
        )
        return results[0]

    def _start_survey(self, transformer: Transformer, files: list[CachedFile]) -> Future[Any]:
        from ketl.transform import steps

        shared = self._workers.can_share(transformer, "read")
        return self._workers.submit(shared, steps.profile, transformer, files, self._scratch)

    def _keys(self, chain: Chain, files: Sequence[CachedFile], reading: Any) -> list[Hashable]:
        """Two tables share a file's rows if they read it with the same types."""
        from ketl.transform import steps

        whole = canonical(reading)
        keys: list[Hashable] = []
        for key in map(key_of, files):
            survey = self._made[key][chain[0]]
            shared = key in self._shared and not isinstance(survey, KetlError)
            keys.append((chain, steps.read_as(reading, survey.summary, True) if shared else whole))
        return keys

    def _once(
        self,
        files: Sequence[CachedFile],
        keys: Sequence[Hashable],
        start: Callable[[list[int]], Future[Any]],
        before: Sequence[Any] = (),
        phase: str = "",
    ) -> list[Any]:
        """Each file's result under its key. `start` makes those of a group, given by position."""
        made = [self._made[key_of(file)] for file in files]
        for i, earlier in enumerate(before):
            if isinstance(earlier, KetlError):
                made[i][keys[i]] = earlier
        todo = [i for i, key in enumerate(keys) if key not in made[i]]
        if phase and todo:
            self._progress.expect(phase, len(todo))
        groups = list(self._groups(files, todo))
        for group, future in zip(groups, self._workers.in_order(start, groups), strict=True):
            for i, result in zip(group, outcome(future, [files[i] for i in group]), strict=True):
                made[i][keys[i]] = result
            if phase:
                self._progress.advance(phase, len(group))
        return [results[key] for results, key in zip(made, keys, strict=True)]

    def _groups(self, files: Sequence[CachedFile], todo: list[int]) -> Iterator[list[int]]:
        """Large files alone, and small ones with others that go to the same tables."""
        small = sum(files[i].size for i in todo if files[i].size < SMALL_FILE)
        limit = min(_GROUP_BYTES, small // self._workers.processes + 1)
        groups: dict[Hashable, tuple[list[int], int]] = {}
        for i in todo:
            if files[i].size >= SMALL_FILE:
                yield [i]
                continue
            tables = tuple(self._users.get(key_of(files[i]), ()))
            group, size = groups.pop(tables, ([], 0))
            group.append(i)
            if size + files[i].size >= limit:
                yield group
            else:
                groups[tables] = group, size + files[i].size
        yield from (group for group, _ in groups.values())


def _paths(made: Mapping[Hashable, Any]) -> set[Any]:
    return {part.block for result in made.values() for part in getattr(result, "parts", ())}
