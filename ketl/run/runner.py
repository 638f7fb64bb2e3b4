"""Runs each transformer once on each file, however many tables need the rows."""

import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from ketl.errors import KetlError
from ketl.files import CachedFile, Identity
from ketl.plan.model import Chain, RoutedFile, version_of
from ketl.progress import Progress
from ketl.rows import Block, Rows, Seed, as_table, write_part
from ketl.run.inputs import Inputs
from ketl.run.routes import Lookup, lookups_of
from ketl.run.routing import combined_file
from ketl.run.tasks import Outcome, Shipment, Stage, Task
from ketl.run.workers import Workers, failures
from ketl.settings import overrides
from ketl.transform.schema import Schema, decide, read_as
from ketl.transform.transformer import Transformer, splitter_of

# Files below this size go to a worker in groups, which spreads the cost of a call.
SMALL_FILE = 256 * 2**10
_GROUP_BYTES = 4 * 2**20
# How much input may be profiled before any table has asked for it.
_AHEAD_BYTES = 256 * 2**20

Result = Rows | KetlError
OnRows = Callable[[CachedFile, Rows], object]


def _key(file: CachedFile) -> Hashable:
    return file.identity, version_of(file), file.increment


class Reading:
    """How one table reads some files: the schema for each first transformer of a chain."""

    def __init__(self, schemas: Mapping[Transformer, Schema | None], holds_nul: bool) -> None:
        self.schemas, self.holds_nul = schemas, holds_nul
        self._variants: dict[tuple[Transformer, str], Hashable] = {}

    def variant(self, transformer: Transformer, profile: Any) -> Hashable:
        """The same for all tables that make the same rows of this file."""
        if isinstance(profile, KetlError) or not (schema := self.schemas.get(transformer)):
            return None
        if (key := (transformer, profile.summary)) not in self._variants:
            bars_nul = bool(transformer.max_bad_rows) and not self.holds_nul
            self._variants[key] = read_as(schema, profile.summary, True), bars_nul
        return self._variants[key]


class TaskRunner:
    """Used by one thread. A `user` is whatever needs rows: a table, or a lookup."""

    def __init__(self, scratch: Path, workers: Workers, inputs: Inputs, progress: Progress) -> None:
        self._scratch, self._workers = scratch, workers
        self.inputs, self._progress = inputs, progress
        self.is_remote = workers.cluster is not None
        # For each file, who waits for its rows, and how a worker elsewhere stages them.
        self._users: dict[Hashable, dict[Hashable, Stage | None]] = defaultdict(dict)
        self._retained: dict[Hashable, set[Hashable]] = defaultdict(set)
        # Profiles and rows, by file and then by what made them.
        self._results: dict[Hashable, dict[Hashable, Any]] = defaultdict(dict)
        self._holders: Counter[Block] = Counter()
        self._due: deque[tuple[Transformer, CachedFile]] = deque()
        self._ahead: dict[Hashable, tuple[int, Future[Outcome]]] = {}
        self._started: set[Hashable] = set()
        self._tasks: dict[Future[Outcome], list[Transformer]] = {}
        self._lookups: dict[Lookup, Any] = {}
        # The chunks that threads have typed so far, for each profile under way.
        self._chunks: dict[Future[Outcome], SimpleQueue[Rows | None]] = {}

    def prefetch(self, transformer: Transformer, file: CachedFile) -> None:
        """Profile a file in the background, while others are still being fetched or loaded."""
        if not self.is_remote:
            # Even for a small file, the slow imports can overlap with downloads.
            from ketl.transform import steps  # noqa: F401

            # A user's `read` needs this thread, and so does reading a lookup for it.
            here = self._workers.processes == 1 or lookups_of(transformer)
            if file.size >= SMALL_FILE and not (here and overrides(transformer, "read")):
                self._due.append((transformer, file))
                self._work_ahead()

    def _work_ahead(self) -> None:
        while self._due and sum(size for size, _ in self._ahead.values()) < _AHEAD_BYTES:
            transformer, file = self._due.popleft()
            if (key := (transformer, _key(file))) not in self._started:
                future = self._start_profile(transformer, [file], alone=not self._ahead)
                self._ahead[key] = file.size, future

    def retain(self, user: Hashable, file: CachedFile, stage: Stage | None = None) -> None:
        """Keep what is made of a file until this user releases it."""
        self._users[key := _key(file)][user] = stage
        self._retained[user].add(key)

    def release(self, user: Hashable) -> None:
        """Discard the rows that nobody else is waiting for."""
        for key in self._retained.pop(user, ()):
            del self._users[key][user]
            if not self._users[key]:
                del self._users[key]
                for block in _blocks(self._results.pop(key, {}).values()):
                    self._holders[block] -= 1
                    if not self._holders[block]:
                        del self._holders[block]
                        block.discard()

    def profiles(
        self,
        transformer: Transformer,
        files: Sequence[CachedFile],
        on_rows: OnRows | None = None,
    ) -> list[Any]:
        """For each file its Profile, or its error. `on_rows` gets chunks as they are typed."""

        def start(group: list[int], alone: bool) -> Future[Outcome]:
            if ahead := self._ahead.pop((transformer, _key(files[group[0]])), None):
                return ahead[1]
            return self._start_profile(transformer, [files[i] for i in group], alone)

        def wait(group: list[int], future: Future[Outcome]) -> None:
            if chunks := self._chunks.pop(future, None):
                for rows in iter(chunks.get, None):
                    if on_rows:
                        on_rows(files[group[0]], rows)

        found = self._once(files, [transformer] * len(files), start, wait)
        self._work_ahead()
        return found

    def _start_profile(
        self, transformer: Transformer, files: list[CachedFile], alone: bool
    ) -> Future[Outcome]:
        self._started.add((transformer, _key(files[0])))
        task = self._task("profile", transformer, files, options={"threads": 2 * alone})
        if not (self._workers.in_threads(task) and files[0].size >= SMALL_FILE):
            return self._submit(task)
        chunks: SimpleQueue[Rows | None] = SimpleQueue()
        options = {**task.options, "on_rows": lambda _, rows: chunks.put(rows)}
        future = self._submit(replace(task, options=options))
        future.add_done_callback(lambda _: chunks.put(None))
        self._chunks[future] = chunks
        return future

    def rows(
        self,
        user: Hashable,
        chain: Chain,
        files: Sequence[CachedFile],
        reading: Reading,
        on_rows: OnRows | None = None,
    ) -> list[Result]:
        """What a chain makes of each file. `on_rows` gets a file's rows as they are made here."""
        profiles = self.profiles(chain[0], files)
        keys = [(chain, reading.variant(chain[0], profile)) for profile in profiles]
        if len(chain) > 1 and not self.is_remote:
            self.rows(user, chain[:-1], files, reading)

        def start(group: list[int], alone: bool) -> Future[Outcome]:
            some = [files[i] for i in group]
            return self._submit(self._chain_task(user, chain, some, reading, alone), some)

        return self._deliver(user, files, keys, start, on_rows)

    def split(
        self,
        user: Hashable,
        chain: Chain,
        files: Sequence[CachedFile],
        reading: Reading,
        seeds: Sequence[Seed],
    ) -> list[Result]:
        """The same for a chain that has `children`."""
        variants = [reading.variant(chain[0], each) for each in self.profiles(chain[0], files)]
        keys = [(chain, *pair) for pair in zip(variants, seeds, strict=True)]
        if not self.is_remote:
            self.rows(user, chain, files, reading)

        def start(group: list[int], alone: bool) -> Future[Outcome]:
            some = [files[i] for i in group]
            inputs = self._before(user, [(chain, some)], reading)
            own = {files[i].identity: seeds[i] for i in group}
            return self._submit(self._split_task(chain, some, own, **inputs), some)

        return self._deliver(user, files, keys, start)

    def _split_task(
        self, chain: Chain, files: list[CachedFile], seeds: Mapping[Identity, Seed], **inputs: Any
    ) -> Task:
        return Task(
            "split", splitter_of(chain) or chain[-1], files, options={"seeds": seeds}, **inputs
        )

    def combined(
        self, user: Hashable, routed: RoutedFile, reading: Reading, seed: Seed | None = None
    ) -> Result:
        """What combine() makes of its files, after the transformers that follow it."""
        file, (combiner, *later) = routed.file, routed.chains[0]
        pairs = routed.combines
        variants = [reading.variant(c[0], self.profiles(c[0], [each])[0]) for each, c in pairs]

        def start(_: list[int], alone: bool) -> Future[Outcome]:
            files = [each for each, _ in pairs]
            inputs = self._before(user, [(chain, [each]) for each, chain in pairs], reading)
            task = self._task("combine", combiner, files, **inputs)
            for transformer in later:
                task = self._task("apply", transformer, [file], needs=[task])
            if seed:
                chain = (*pairs[0][1], *later)
                task = self._split_task(chain, [file], {file.identity: seed}, needs=[task])
            return self._submit(task, [file])

        return self._deliver(user, [file], [(routed.chains[0], seed, *variants)], start)[0]

    def _chain_task(
        self, user: Hashable, chain: Chain, files: list[CachedFile], reading: Reading, alone: bool
    ) -> Task:
        if len(chain) > 1:
            inputs = self._before(user, [(chain[:-1], files)], reading)
            return self._task("apply", chain[-1], files, **inputs)
        schema, given = reading.schemas.get(chain[0]), self.profiles(chain[0], files)
        options = {"schema": schema, "holds_nul": reading.holds_nul, "threads": 2 * alone}
        return self._task("convert", chain[0], files, given=given, options=options)

    def _before(
        self, user: Hashable, inputs: Sequence[tuple[Chain, list[CachedFile]]], reading: Reading
    ) -> dict[str, Any]:
        """A task's input: rows that are shared here, and made again by a worker elsewhere."""
        if not self.is_remote:
            return {"given": [r for pair in inputs for r in self.rows(user, *pair, reading)]}
        return {"needs": [self._chain_task(user, *pair, reading, False) for pair in inputs]}

    def _task(self, step: Any, transformer: Transformer, files: Any, **rest: Any) -> Task:
        task = Task(step, transformer, files, **rest)
        if not task.runs_users_code:
            return task
        lookups = {lookup.name: self._lookup(lookup) for lookup in lookups_of(transformer)}
        named = list(self.inputs.named(transformer))
        return replace(task, lookups=lookups, ignored=self.inputs.ignored(transformer), named=named)

    def _lookup(self, lookup: Lookup) -> Any:
        if lookup not in self._lookups:
            made = self.read_alone(lookup.split(), self.inputs.lookup_files(lookup))
            self._lookups[lookup] = as_table(made)
        return self._lookups[lookup]

    def read_alone(self, halves: tuple[Chain, Chain], files: Sequence[CachedFile]) -> list[Rows]:
        """The rows that a first run would make of these files, for no table. Raises any error."""
        (chain, combining), user = halves, uuid.uuid4()
        for file in files:
            self.retain(user, file)
        profiles = [
            each for each in self.profiles(chain[0], files) if not isinstance(each, KetlError)
        ]
        reading = Reading({chain[0]: decide(profiles, [], None)}, holds_nul=True)
        if combining:
            pairs = [(file, chain) for file in files]
            routed = RoutedFile(combined_file(files), "", chains=[combining], combines=pairs)
            self.retain(user, routed.file)
            made = [self.combined(user, routed, reading)]
        else:
            made = self.rows(user, chain, files, reading)
        for error in (each for each in made if isinstance(each, KetlError)):
            raise error
        return [each for each in made if isinstance(each, Rows)]

    def _submit(self, task: Task, results: Sequence[CachedFile] = ()) -> Future[Outcome]:
        stages = [dict(self._users[_key(file)]) for file in results]
        future = self._workers.submit(task, self._scratch, stages)
        self._tasks[future] = [each.transformer for each in task.walk()]
        return future

    def _deliver(
        self,
        user: Hashable,
        files: Sequence[CachedFile],
        keys: Sequence[Hashable],
        start: Callable[[list[int], bool], Future[Outcome]],
        on_rows: OnRows | None = None,
    ) -> list[Result]:
        if not self.is_remote:
            return self._once(files, keys, start, on_rows=on_rows)
        for file, key in zip(files, keys, strict=True):
            earlier = self._results[_key(file)].get(key)
            if isinstance(earlier, dict) and user not in earlier:
                # It was staged before this user asked for it.
                self._results[_key(file)][key, len(earlier)] = self._results[_key(file)].pop(key)
        made = self._once(files, keys, start)
        return [each if isinstance(each, KetlError) else each[user] for each in made]

    def _once(
        self,
        files: Sequence[CachedFile],
        keys: Sequence[Hashable],
        start: Callable[[list[int], bool], Future[Outcome]],
        wait: Callable[[list[int], Future[Outcome]], None] | None = None,
        on_rows: OnRows | None = None,
    ) -> list[Any]:
        """Each file's result under its key. `start` makes those of a group, given by position."""
        made = [self._results[_key(file)] for file in files]
        todo = [i for i, key in enumerate(keys) if key not in made[i]]
        if wait and todo:
            self._progress.expect("read", len(todo))
        groups = list(self._groups(files, todo))
        futures = self._workers.in_order(lambda group: start(group, len(groups) == 1), groups)
        for group, future in zip(groups, futures, strict=True):
            if wait:
                wait(group, future)
            results = self._collect(future, [files[i] for i in group])
            self._holders.update(_blocks(results))
            for i, result in zip(group, results, strict=True):
                made[i][keys[i]] = result
                if on_rows and isinstance(result, Rows):
                    on_rows(files[i], result)
            if wait:
                self._progress.advance("read", len(group))
        return [results[key] for results, key in zip(made, keys, strict=True)]

    def _collect(self, future: Future[Outcome], files: Sequence[CachedFile]) -> list[Any]:
        transformers = self._tasks.pop(future)
        if error := future.exception():
            return failures(error, files)
        results, observed = future.result()
        for transformer, observation in zip(transformers, observed, strict=True):
            self.inputs.note(transformer, observation, self.is_remote)
        return [
            {
                user: x if isinstance(x, KetlError) else self._received(x)
                for user, x in result.items()
            }
            if isinstance(result, dict)
            else result
            for result in results
        ]

    def _received(self, sent: Shipment) -> Rows:
        parts = tuple(write_part(table, self._scratch) for table in sent.tables)
        children = {path: self._received(child) for path, child in sent.children.items()}
        return replace(sent.rows, parts=parts, children=children)

    def _groups(self, files: Sequence[CachedFile], todo: list[int]) -> Iterator[list[int]]:
        """Large files alone, and small ones together."""
        small = sum(files[i].size for i in todo if files[i].size < SMALL_FILE)
        limit = min(_GROUP_BYTES, small // self._workers.processes + 1)
        group, size = [], 0
        for i in todo:
            if files[i].size >= SMALL_FILE:
                yield [i]
                continue
            group.append(i)
            size += files[i].size
            if size >= limit:
                yield group
                group, size = [], 0
        if group:
            yield group


def _blocks(results: Iterable[Any]) -> Iterator[Block]:
    for result in results:
        if isinstance(result, dict):
            yield from _blocks(result.values())
        else:
            yield from (part.block for part in getattr(result, "parts", ()))
            yield from _blocks(getattr(result, "children", {}).values())
