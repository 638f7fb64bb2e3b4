"""ketl's own folder: the cache, the run history, locks and scratch files."""

from __future__ import annotations

import re
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import BaseFileLock, FileLock, Timeout

from ketl.errors import Busy, StateError, calling
from ketl.files import digest
from ketl.state import config, layout
from ketl.state.data import DataStore
from ketl.state.meta import MetaStore, SQLMetaStore
from ketl.state.scrubbing import scrub_store

_DISPOSABLE = "Deleting the folder costs downloads and history, never a wrong table."


class Home:
    """`.ketl/`, or `KETL_HOME`. Any number of threads and processes may use one at once."""

    def __init__(self, folder: Path | str | None = None) -> None:
        self.folder = Path(folder).absolute() if folder else layout.home_folder()
        self._mutex = threading.RLock()
        self._parts: dict[str, Any] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._part("format", self._prepare)
        return self

    def __exit__(self, *_: object) -> None:
        with self._mutex:
            self._parts.clear()
            self._cleanup.close()

    @property
    def meta(self) -> MetaStore:
        store: MetaStore = self._part("meta", self._open_meta)
        return store

    @property
    def data(self) -> DataStore:
        store: DataStore = self._part("data", lambda: config.build("data_store", self.folder))
        return store

    @property
    def scratch(self) -> Path:
        """An empty folder that lasts until this object's exit."""
        folder: Path = self._part("scratch", self._claim_scratch)
        return folder

    @contextmanager
    def lock(self, pipeline: str, wait: bool | float = False) -> Iterator[None]:
        """Shut out other runs of a pipeline. The system frees the lock if this process dies."""
        self._part("format", self._prepare)
        lock = self._lock(digest(pipeline)[:32])
        with self._writing():
            try:
                lock.acquire(timeout=-1 if wait is True else float(wait))
            except Timeout:
                raise Busy(
                    f"Another run of {pipeline} is under way, so nothing was done. "
                    "Try again later, or pass --wait."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def _part(self, name: str, make: Callable[[], Any]) -> Any:
        with self._mutex:
            if name not in self._parts:
                if name != "format":
                    self._part("format", self._prepare)
                with self._writing():
                    self._parts[name] = make()
            return self._parts[name]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(
                f"ketl cannot use its folder {self.folder}: {error}. "
                "Make it writable, or name another in KETL_HOME."
            ) from None

    def _lock(self, name: str) -> BaseFileLock:
        return _lock(self.folder / layout.LOCK_FOLDER / f"{name}.lock")

    def _prepare(self) -> None:
        marker = self.folder / layout.FORMAT_FILE
        if not _text(marker):
            (self.folder / layout.LOCK_FOLDER).mkdir(parents=True, exist_ok=True)
            with self._lock("home"):
                if not _text(marker):
                    # A folder that holds other things may be somebody's project.
                    if len(list(self.folder.iterdir())) == 1:
                        (self.folder / ".gitignore").write_text("*\n")
                    marker.write_text(f"{layout.HOME_FORMAT}\n")
        found = _text(marker)
        if not found.isdecimal():
            raise StateError(
                f"{marker} should hold a format number, but holds {found[:20]!r}. {_DISPOSABLE}"
            )
        if int(found) > layout.HOME_FORMAT:
            raise StateError(
                f"{self.folder} has format {found}, from a newer ketl; this one reads format "
                f"{layout.HOME_FORMAT}. Upgrade ketl, or name another folder in KETL_HOME. "
                f"{_DISPOSABLE}"
            )

    def _open_meta(self) -> MetaStore:
        store: MetaStore = config.build("meta_store", self.folder)
        if type(store) is not SQLMetaStore:
            store = _Guarded(store)
        self._cleanup.callback(store.close)
        scrub_store(store)
        return store

    def _claim_scratch(self) -> Path:
        """Each scratch folder holds a lock for as long as its process lives."""
        root = self.folder / layout.SCRATCH_FOLDER
        root.mkdir(exist_ok=True)
        mine = root / uuid.uuid4().hex
        with self._lock("home"):
            for name in {path.stem for path in root.iterdir()}:
                if re.fullmatch(r"[0-9a-f]{32}", name):
                    with suppress(OSError), _lock(root / f"{name}.lock").acquire(timeout=0):
                        _remove_scratch(root / name)
            self._cleanup.enter_context(_lock(mine.with_suffix(".lock")))
            self._cleanup.callback(_remove_scratch, mine)
            mine.mkdir()
        return mine


class _Guarded(MetaStore):
    """A user's store, called by one thread at a time, with its errors made ketl's."""

    def __init__(self, store: MetaStore) -> None:
        self._store = store
        self._mutex = threading.Lock()

    def _call(self, hook: str, *arguments: Any) -> Any:
        with self._mutex, calling(self._store, hook, "ketl's index"):
            return getattr(self._store, hook)(*arguments)

    def read(self, section: str) -> dict[str, Any]:
        return dict(self._call("read", section))

    def write(self, section: str, items: Mapping[str, Any]) -> None:
        if items:
            self._call("write", section, items)

    def delete(self, section: str, keys: Iterable[str]) -> None:
        if keys := list(keys):
            self._call("delete", section, keys)

    def sections(self) -> list[str]:
        return list(self._call("sections"))

    def close(self) -> None:
        self._call("close")


def _lock(path: Path) -> BaseFileLock:
    return FileLock(path, thread_local=False)


def _text(path: Path) -> str:
    try:
        return path.read_text("ascii", "replace").strip()
    except FileNotFoundError:
        return ""


def _remove_scratch(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()
