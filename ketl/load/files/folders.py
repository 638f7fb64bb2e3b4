"""The few things that a file loader does to a folder, on this machine or in a store."""

import hashlib
import os
import posixpath
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from stat import S_ISREG
from typing import Any, TypeVar
from urllib.parse import unquote

from ketl.errors import KetlError, LoadError
from ketl.load.destination import Refused
from ketl.redact import public_url
from ketl.state import moving

T = TypeVar("T")
R = TypeVar("R")

# The size of something that is in a file's way, such as a folder.
NOT_A_FILE = -1
_THREADS = 8
# Beyond this many names, one listing costs less than a request for each.
_FEW = 20


class Folder(ABC):
    """Names are relative and use "/". What is absent lists as empty, and deletes quietly."""

    url: str
    concurrent = True

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The last part of the name of each thing in a folder."""

    @abstractmethod
    def sizes(self, names: Collection[str]) -> dict[str, int]:
        """For those that exist."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def fetch(self, name: str, spare: Path) -> Path:
        """A local path to read. It is `spare`, if the file had to be copied."""

    @abstractmethod
    def put(self, path: Path, name: str) -> None:
        """Move a local file in."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Replace the target in one step."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def clear(self, folder: str) -> None:
        """Remove one of ketl's own folders, with what is in it."""

    def close(self) -> None:  # noqa: B027
        """Release the connection, if there is one."""

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        items = list(items)
        if len(items) < 2 or not self.concurrent:
            return list(map(work, items))
        pool = ThreadPoolExecutor(_THREADS)
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(cancel_futures=True)

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (KetlError, Refused):
            raise
        except Exception as error:
            raise LoadError(
                f"The destination {public_url(self.url)} cannot be used: {type(error).__name__}: "
                f"{error}. Check that it can be reached, allows writing and has room."
            ) from error


class LocalFolder(Folder):
    def __init__(self, url: str) -> None:
        self.url = url
        path = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
        self.root = Path(path).expanduser().absolute()

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.root / folder)
        except FileNotFoundError:
            return []

    def sizes(self, names: Collection[str]) -> dict[str, int]:
        found, root = {}, str(self.root)
        for name in names:
            try:
                stat = os.lstat(f"{root}/{name}")
                found[name] = stat.st_size if S_ISREG(stat.st_mode) else NOT_A_FILE
            except FileNotFoundError:
                pass
            except NotADirectoryError:
                found[name] = NOT_A_FILE
        return found

    def read(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def fetch(self, name: str, spare: Path) -> Path:
        return self.root / name

    def put(self, path: Path, name: str) -> None:
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        self.move(str(path), name)

    def move(self, source: str, target: str) -> None:
        (self.root / target).parent.mkdir(parents=True, exist_ok=True)
        os.replace(self.root / source, self.root / target)

    def delete(self, name: str) -> None:
        path = self.root / name
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in path.parents[: name.count("/")]:
                folder.rmdir()

    def clear(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.root / folder)


class StoreFolder(Folder):
    """Only fsspec's calls on single files are used, since the others take names for globs."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self.options = url, dict(options)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreFolder, (self.url, self.options)

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        from ketl.stores import open_filesystem

        filesystem, root = open_filesystem(self.url, self.options)
        return filesystem, root.rstrip("/") + "/"

    @property
    def _store(self) -> Any:
        return self._opened[0]

    @property
    def concurrent(self) -> bool:  # type: ignore[override]
        return moving.is_object_store(self._store)

    def _path(self, name: str) -> str:
        return self._opened[1] + name

    def names(self, folder: str) -> list[str]:
        try:
            found = self._store.ls(self._path(folder), detail=False)
        except FileNotFoundError:
            return []
        except Exception:
            # FTP has no error of its own for a missing folder.
            if self._size(folder) is not None:
                raise
            return []
        inside = [path for path in found if not path.rstrip("/").endswith(folder)]
        return [posixpath.basename(path.rstrip("/")) for path in inside]

    def sizes(self, names: Collection[str]) -> dict[str, int]:
        if len(names) <= _FEW or not self.concurrent:
            found = dict(zip(names, self.each(self._size, names), strict=True))
            return {name: size for name, size in found.items() if size is not None}
        under = posixpath.commonpath([posixpath.dirname(name) for name in names])
        listed = self._store.find(self._path(under), detail=True)
        return {n: listed[self._path(n)]["size"] for n in names if self._path(n) in listed}

    def _size(self, name: str) -> int | None:
        try:
            details = self._store.info(self._path(name))
        except FileNotFoundError:
            return None
        return int(details["size"]) if details["type"] == "file" else NOT_A_FILE

    def read(self, name: str) -> bytes:
        return bytes(self._store.cat_file(self._path(name)))

    def fetch(self, name: str, spare: Path) -> Path:
        self._store.get_file(self._path(name), str(spare))
        return spare

    def put(self, path: Path, name: str) -> None:
        moving.make_parent(self._store, self._path(name))
        self._store.put_file(str(path), self._path(name))
        path.unlink()

    def write(self, name: str, data: bytes) -> None:
        moving.make_parent(self._store, self._path(name))
        self._store.pipe_file(self._path(name), data)

    def move(self, source: str, target: str) -> None:
        moving.make_parent(self._store, self._path(target))
        moving.move_file(self._store, self._path(source), self._path(target))

    def delete(self, name: str) -> None:
        try:
            self._store.rm_file(self._path(name))
        except Exception:
            if self._size(name) is not None:
                raise

    def clear(self, folder: str) -> None:
        self.each(self.delete, [f"{folder}/{name}" for name in self.names(folder)])
        if not self.concurrent:
            with suppress(Exception):
                self._store.rmdir(self._path(folder))

    def close(self) -> None:
        if "_opened" in vars(self) and not self.concurrent:
            with suppress(Exception):
                vars(self).pop("_opened")[0].close()


def open_folder(url: str, options: Mapping[str, Any]) -> Folder:
    local = "://" not in url.removeprefix("file://") and not url.startswith("dbfs:")
    return LocalFolder(url) if local else StoreFolder(url, options)


def hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
