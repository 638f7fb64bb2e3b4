"""One transformer's step on some files. `run_task` does it, in a thread, a process or a cluster."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ketl.errors import KetlError
from ketl.files import CachedFile, disk_path
from ketl.rows import Rows, read_parts
from ketl.settings import overrides
from ketl.transform.transformer import LOOKUPS, Transformer, has_hooks
from ketl.versions.inputs import observe

# Puts one file's rows where one table's commit will find them.
Stage = Callable[[Rows], Rows]


@dataclass(frozen=True)
class Task:
    step: Literal["profile", "convert", "apply", "combine", "split"]
    transformer: Transformer
    files: Sequence[CachedFile]
    # For each file, its profile or what the transformer before this one made of it.
    given: Sequence[Any] = ()
    # In place of `given`, where workers share no disk: the tasks whose results those are.
    needs: Sequence[Task] = ()
    # Keywords of the step, such as the schema.
    options: Mapping[str, Any] = field(default_factory=dict)
    # An Arrow table for each name.
    lookups: Mapping[str, Any] = field(default_factory=dict)
    # Paths that are no inputs of hooks, and the inputs that their code names.
    ignored: Sequence[str] = ()
    named: Sequence[str] = ()

    @property
    def runs_users_code(self) -> bool:
        reads = self.step in ("profile", "convert") and overrides(self.transformer, "read")
        return reads or (self.step not in ("profile", "split") and has_hooks(self.transformer))

    def walk(self) -> Iterator[Task]:
        """The tasks in the order in which they run."""
        for task in self.needs:
            yield from task.walk()
        yield self


class Outcome(NamedTuple):
    # A profile, rows or an error for each file. A combine() has one result.
    results: list[Any]
    # What hooks read and wrote, for each task of `Task.walk`.
    observed: list[dict[str, str]]


def run_task(task: Task, scratch: Path) -> Outcome:
    earlier = [run_task(each, scratch) for each in task.needs]
    given = [*task.given, *(result for outcome in earlier for result in outcome.results)]
    observed: dict[str, str] = {}
    if task.runs_users_code:
        # The other steps say which file they are at.
        own = filter(None, map(disk_path, task.files if task.step == "combine" else ()))
        observing = observe([str(scratch), *task.ignored, *own], task.named, [task.transformer])
        with LOOKUPS.during(task.transformer, task.lookups), observing as observed:
            results = _step(task, given, scratch)
    else:
        results = _step(task, given, scratch)
    return Outcome(results, [*(each for outcome in earlier for each in outcome.observed), observed])


def _step(task: Task, given: list[Any], scratch: Path) -> list[Any]:
    """A file that has failed keeps its error."""
    from ketl.transform import steps

    transformer, options = task.transformer, task.options
    if task.step == "profile":
        return steps.profile(transformer, task.files, scratch, **options)
    good = [i for i, result in enumerate(given) if not isinstance(result, KetlError)]
    if task.step == "combine":
        errors = [result for result in given if isinstance(result, KetlError)]
        try:
            return errors[:1] or [steps.combine(transformer, task.files, given, scratch)]
        except KetlError as error:
            return [error]
    step: Any = {"convert": steps.convert, "apply": steps.apply, "split": steps.split}[task.step]
    files, inputs = [task.files[i] for i in good], [given[i] for i in good]
    results = dict(
        zip(good, step(transformer, files, inputs, scratch=scratch, **options), strict=True)
    )
    return [results.get(i, earlier) for i, earlier in enumerate(given)]


# Workers on other machines


class Shipment(NamedTuple):
    """Rows from another machine, with their Arrow tables unless they are staged already."""

    rows: Rows
    tables: Sequence[Any] = ()
    children: Mapping[str, Shipment] = {}


def run_remotely(task: Task, stages: Sequence[Mapping[Hashable, Stage | None]]) -> Outcome:
    """Any worker may run this, and may run it twice.

    Each result is staged for every table that waits for it. Only what the attempt that returns has
    staged is ever committed.
    """
    with tempfile.TemporaryDirectory(prefix="ketl-") as scratch:
        results, observed = run_task(task, Path(scratch))
        if task.step != "profile":
            pairs = zip(results, stages, strict=True)
            shipped = [{k: _ship(rows, stage) for k, stage in each.items()} for rows, each in pairs]
            return Outcome(shipped, observed)
        for part in (part for profile in results for part in getattr(profile, "parts", ())):
            part.block.discard()
        return Outcome(results, observed)


def _ship(rows: Rows | KetlError, stage: Stage | None) -> Shipment | KetlError:
    if isinstance(rows, KetlError):
        return rows
    try:
        return _shipment(rows, stage)
    except KetlError as error:
        return error


def _shipment(rows: Rows, stage: Stage | None) -> Shipment:
    children = {path: _shipment(child, stage) for path, child in rows.children.items()}
    rows = stage(rows) if stage else rows
    return Shipment(replace(rows, parts=(), children={}), [*read_parts(rows.parts)], children)


def portable(task: Task) -> Task:
    """The task with the bytes of those files that only this machine can open."""
    reads = task.step in ("profile", "convert") or task.runs_users_code
    files = [_carried(file) if reads and disk_path(file) else file for file in task.files]
    return replace(task, files=files, needs=[*map(portable, task.needs)])


def _carried(file: CachedFile) -> CachedFile:
    with file.open() as content:
        return replace(file, content=_Payload(file.name, content.read()), stamp=None)


@dataclass
class _Payload:
    name: str
    data: bytes
    # Python removes it together with this object.
    _folder: tempfile.TemporaryDirectory[str] | None = None

    def __call__(self) -> Path:
        if self._folder is None:
            self._folder = tempfile.TemporaryDirectory(prefix="ketl-")
            Path(self._folder.name, self.name or "file").write_bytes(self.data)
        return Path(self._folder.name, self.name or "file")
