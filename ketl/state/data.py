"""Where cached files are kept."""

from __future__ import annotations

import errno
import os
import shutil
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from ketl.errors import KetlError, StateError
from ketl.redact import public_url
from ketl.state.layout import CACHE_FOLDER, home_folder


class DataStore:
    """Files under keys such as "a/b/c".

    Hooks: `list(prefix)`, `open(key, mode)` and `delete(key)` are required. `copy`, `move`,
    `exists`, `put` and `local_path` work as they are; override them where a store does better.

    ketl builds it as `cls(url)`, calls it from several threads, and pickles it for workers.
    """

    def __init__(self, url: str | None = None) -> None:
        self.url = url

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        """Each key that starts with this text, with its size in bytes."""
        raise NotImplementedError

    def open(self, key: str, mode: str = "rb") -> IO[bytes]:
        """Open with "rb" or "wb". Reading an unknown key raises FileNotFoundError."""
        raise NotImplementedError

    def delete(self, key: str) -> None:
        """Remove a key, if it exists."""
        raise NotImplementedError

    def copy(self, source: str, target: str) -> None:
        with self.open(source, "rb") as reader, self.open(target, "wb") as writer:
            shutil.copyfileobj(reader, writer)

    def move(self, source: str, target: str) -> None:
        self.copy(source, target)
        self.delete(source)

    def exists(self, key: str) -> bool:
        return any(found == key for found, _ in self.list(key))

    def put(self, path: Path, key: str) -> None:
        """Move a finished local file in, so that the key never holds half of it."""
        partial = f"{key}.{uuid.uuid4().hex}.part"
        try:
            self._upload(path, partial)
            self.move(partial, key)
        except BaseException:
            with suppress(Exception):
                self.delete(partial)
            raise
        path.unlink()

    def local_path(self, key: str) -> Path | None:
        """Where a key's file lies on this machine, or None if it has to be copied out."""
        return None

    def _upload(self, path: Path, key: str) -> None:
        with path.open("rb") as reader, self.open(key, "wb") as writer:
            shutil.copyfileobj(reader, writer, 2**20)


class LocalDataStore(DataStore):
    """A folder; by default, one in ketl's home."""

    @cached_property
    def _root(self) -> Path:
        folder = str(self.url or home_folder() / CACHE_FOLDER)
        return Path(folder.removeprefix("file://")).expanduser().absolute()

    def local_path(self, key: str) -> Path:
        return self._root / _checked(key)

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        start = prefix.rpartition("/")[0]
        for folder, _, names in os.walk(self.local_path(start) if start else self._root):
            under = Path(folder).relative_to(self._root)
            for name in names:
                if (key := (under / name).as_posix()).startswith(prefix):
                    with suppress(FileNotFoundError):
                        yield key, os.stat(os.path.join(folder, name)).st_size

    def open(self, key: str, mode: str = "rb") -> IO[bytes]:
        return (self.local_path(key) if "r" in mode else self._room_for(key)).open(mode)

    def delete(self, key: str) -> None:
        path = self.local_path(key)
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in path.parents[: key.count("/")]:
                folder.rmdir()

    def move(self, source: str, target: str) -> None:
        self.local_path(source).replace(self._room_for(target))

    def exists(self, key: str) -> bool:
        return self.local_path(key).is_file()

    def put(self, path: Path, key: str) -> None:
        try:
            path.replace(self._room_for(key))
        except OSError as error:
            # The store is on another disk, or another run has just removed an empty folder.
            if error.errno not in (errno.EXDEV, errno.ENOENT):
                raise
            super().put(path, key)

    def _room_for(self, key: str) -> Path:
        path = self.local_path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


class FsspecDataStore(DataStore):
    """A folder at any fsspec URL, such as "s3://bucket/cache"."""

    storage_options: Mapping[str, Any] | None = None

    def __init__(
        self, url: str | None = None, storage_options: Mapping[str, Any] | None = None
    ) -> None:
        self.url = url
        if storage_options is not None:
            self.storage_options = storage_options

    @property
    def _opened(self) -> tuple[Any, str]:
        """One filesystem for each thread, since FTP and SFTP connections cannot be shared."""
        from ketl.stores import open_filesystem

        mine = vars(self).setdefault("_threads", threading.local())
        if not hasattr(mine, "opened"):
            url = self.url or str(home_folder() / CACHE_FOLDER)
            mine.opened = open_filesystem(url, self.storage_options)
        return mine.opened[0], mine.opened[1].rstrip("/") + "/"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_threads"}

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        found = {}
        with suppress(FileNotFoundError), self._using() as filesystem:
            start = prefix.rpartition("/")[0]
            found = filesystem.find(self._path(start) if start else self._opened[1], detail=True)
        for path, details in found.items():
            key = path.lstrip("/").removeprefix(self._opened[1].lstrip("/"))
            if key.startswith(prefix) and not key.endswith("/"):
                yield key, details["size"]

    def open(self, key: str, mode: str = "rb") -> IO[bytes]:
        with self._using() as filesystem:
            path = self._path(key) if "r" in mode else self._room_for(key)
            opened: IO[bytes] = filesystem.open(path, mode)
            return opened

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._using() as filesystem:
            filesystem.rm_file(self._path(key))

    def copy(self, source: str, target: str) -> None:
        # fsspec's own copy() and mv() would take "[" and "?" in a key for a glob.
        with self._using() as filesystem:
            try:
                filesystem.cp_file(self._path(source), self._room_for(target))
            except NotImplementedError:
                super().copy(source, target)

    def move(self, source: str, target: str) -> None:
        from ketl.state.moving import move_file

        with self._using() as filesystem:
            move_file(filesystem, self._path(source), self._room_for(target))

    def exists(self, key: str) -> bool:
        with suppress(FileNotFoundError), self._using() as filesystem:
            return bool(filesystem.info(self._path(key))["type"] == "file")
        return False

    def _upload(self, path: Path, key: str) -> None:
        with self._using() as filesystem:
            filesystem.put_file(str(path), self._room_for(key))

    def _path(self, key: str) -> str:
        return self._opened[1] + _checked(key)

    def _room_for(self, key: str) -> str:
        from ketl.state.moving import make_parent

        make_parent(self._opened[0], self._path(key))
        return self._path(key)

    @contextmanager
    def _using(self) -> Iterator[Any]:
        try:
            yield self._opened[0]
        except (KetlError, FileNotFoundError):
            raise
        except Exception as error:
            raise StateError(
                f"ketl's cache at {public_url(str(self.url))} cannot be used: {error}. "
                "Check the store, and the URL that `ketl config` shows."
            ) from None


def _checked(key: str) -> str:
    if {"", ".", ".."} & set(key.replace(os.sep, "/").split("/")):
        raise StateError(f"A cache key must be a path that stays inside the store, not {key!r}.")
    return key
