"""Where tasks run: in this thread, in others, in other processes or on a cluster."""

import io
import marshal
import os
import pickle
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar

from ketl.errors import DefinitionError, KetlError, ReadError
from ketl.files import CachedFile
from ketl.run.tasks import Outcome, Stage, Task, portable, run_remotely, run_task
from ketl.settings import Configurable
from ketl.versions.scope import Scope

T = TypeVar("T")
# How many tasks a cluster is given at a time.
_IN_FLIGHT = 16


class Workers:
    """Threads run only ketl's own code, so users' hooks need not be thread-safe."""

    def __init__(
        self,
        processes: int = 1,
        parts: Sequence[Configurable] = (),
        cluster: Executor | None = None,
    ) -> None:
        self.processes = _IN_FLIGHT if cluster else processes
        # The user's executor, ready to carry their code.
        self.cluster = cluster and ByValue(cluster, parts)
        self._parts = parts
        self._pool: Executor | None = None
        self._width = self.processes if self.processes > 1 else min(os.cpu_count() or 1, 4)

    def in_threads(self, task: Task) -> bool:
        return self.processes == 1 and not any(each.runs_users_code for each in task.walk())

    def submit(
        self, task: Task, scratch: Path, stages: Sequence[Mapping[Hashable, Stage | None]]
    ) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        try:
            if self.cluster:
                return self.cluster.submit(run_remotely, portable(task), stages)
            # The results of a combine() are large, and no other task runs beside it.
            combines = any(each.step == "combine" for each in task.walk())
            if self.in_threads(task) or (self.processes > 1 and not combines):
                return self._submit(task, scratch)
            future.set_result(run_task(task, scratch))
        except Exception as error:
            future.set_exception(error)
        return future

    def _submit(self, task: Task, scratch: Path) -> Future[Outcome]:
        self._pool = self._pool or self._new_pool()
        try:
            return self._pool.submit(run_task, task, scratch)
        except BrokenExecutor:
            # A worker died, and took the tasks of that moment with it. Later ones still run.
            self._pool.shutdown()
            self._pool = self._new_pool()
            return self._pool.submit(run_task, task, scratch)

    def _new_pool(self) -> Executor:
        if self.processes == 1:
            return ThreadPoolExecutor(self._width, "ketl-read")
        # Unlike multiprocessing, loky does not run the user's script again in each worker.
        from loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(self.processes, initializer=_follow, initargs=(os.getpid(),))
        return ByValue(pool, self._parts)

    def in_order(
        self, start: Callable[[T], Future[Outcome]], jobs: Iterable[T]
    ) -> Iterator[Future[Outcome]]:
        """Start jobs only a little ahead of the caller, so that the queue is bounded."""
        running: deque[Future[Outcome]] = deque()
        for job in jobs:
            running.append(start(job))
            while running and (len(running) > 2 * self._width or running[0].done()):
                yield running.popleft()
        yield from running

    def close(self) -> None:
        if isinstance(self._pool, ByValue):
            self._pool.inner.shutdown(kill_workers=True)  # type: ignore[call-arg]
        for executor in filter(None, (self._pool, self.cluster)):
            executor.shutdown(cancel_futures=True)


def failures(cause: BaseException, files: Sequence[CachedFile]) -> list[KetlError]:
    """An error for each file of a task that failed as a whole."""
    if isinstance(cause, KetlError):
        return [cause] * len(files)
    if not isinstance(cause, Exception):
        raise cause
    reason = f"{type(cause).__name__}: {cause}"
    if isinstance(cause, BrokenExecutor):
        reason = (
            "a worker process died while this file or another was under way, perhaps for lack "
            "of memory. Run again, with fewer workers if it recurs."
        )
    errors: list[KetlError] = [ReadError(f"{file.label}: {reason}") for file in files]
    for error in errors:
        error.__cause__ = cause
    return errors


class ByValue(Executor):
    """Sends the user's own code along with each call, since workers may not have its files."""

    def __init__(self, inner: Executor, parts: Sequence[Configurable]) -> None:
        import cloudpickle

        self.inner = inner
        # For the whole run, since the threads that fetch pickle APIs and sources too.
        already = cloudpickle.list_registry_pickle_by_value()
        self._modules = [one for one in _users_modules(parts) if one.__name__ not in already]
        for module in self._modules:
            cloudpickle.register_pickle_by_value(module)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Leaves the inner executor running, which may be the user's."""
        import cloudpickle

        while self._modules:
            cloudpickle.unregister_pickle_by_value(self._modules.pop())

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        import cloudpickle

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            # cloudpickle's own way loses the file names that tracebacks need.
            dispatch_table = {
                **cloudpickle.Pickler.dispatch_table,
                CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
            }

        call = io.BytesIO()
        try:
            Pickler(call).dump((fn, args, kwargs))
        except (TypeError, pickle.PicklingError) as error:
            raise DefinitionError(
                f"Your code cannot be sent to a worker: {error}. Create connections, locks and "
                "open files inside the hook, not in a setting or in a module that it uses."
            ) from error
        return self.inner.submit(_unpack, call.getvalue())


def _unpack(call: bytes) -> Any:
    fn, args, kwargs = pickle.loads(call)
    return fn(*args, **kwargs)


def _users_modules(parts: Sequence[Configurable]) -> list[ModuleType]:
    """The modules in the packages and folders that define these parts' classes and settings."""
    names = {cls.__module__ for part in parts for cls in type(part).__mro__}
    for part in parts:
        for value in vars(part).values():
            module = sys.modules.get(getattr(value, "__module__", ""))
            if module and Scope(part).owns(module):
                names.add(module.__name__)
    packages, folders = set(), set()
    for top in {name.partition(".")[0] for name in names}:
        if top != "ketl" and top not in sys.stdlib_module_names:
            packages.add(top)
            module = sys.modules.get(top)
            if (file := getattr(module, "__file__", None)) and not hasattr(module, "__path__"):
                folders.add(Path(file).parent)
    folders -= {Path(sysconfig.get_path(name)) for name in ("purelib", "platlib")}
    found = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None) or ""
        if not file.endswith(".py") or name != module.__name__ or name.partition(".")[0] == "ketl":
            continue
        depth = name.count(".") + hasattr(module, "__path__")
        beside = any(parent in folders for parent in Path(file).parents[depth : depth + 1])
        if beside or name.partition(".")[0] in packages:
            found.append(module)
    return found


def _follow(parent: int) -> None:
    """End a worker whose run was killed, instead of leaving it to wait for ever."""
    import threading
    import time

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
