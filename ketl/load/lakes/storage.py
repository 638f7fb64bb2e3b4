"""The files under one table's folder."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.fs


class Storage(ABC):
    """Names are relative to `url`. It can be pickled, and connects when it is first used."""

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        self.url, self.options = url.rstrip("/"), dict(options)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.url, self.options)

    @abstractmethod
    def connect(self) -> tuple[pa.fs.FileSystem, str]:
        """The filesystem that the table's own library would use, and the folder's path in it."""

    @cached_property
    def _connected(self) -> tuple[pa.fs.FileSystem, str]:
        return self.connect()

    @property
    def _filesystem(self) -> pa.fs.FileSystem:
        return self._connected[0]

    def _path(self, name: str) -> str:
        return posixpath.join(self._connected[1], name)

    @property
    def local_folder(self) -> str | None:
        filesystem, root = self._connected
        return root if isinstance(filesystem, pa.fs.LocalFileSystem) else None

    def open(self, name: str) -> pa.NativeFile:
        return self._filesystem.open_input_file(self._path(name))

    @contextmanager
    def create(self, name: str) -> Iterator[pa.NativeFile]:
        """The file is on disk by the end, so a commit never names one that a power cut loses."""
        path = self._path(name)
        if self.local_folder:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        with self._filesystem.open_output_stream(path, compression=None) as sink:
            yield sink
        if self.local_folder:
            with open(path, "rb+") as written:
                os.fsync(written.fileno())

    def list(self, folder: str) -> dict[str, pa.fs.FileInfo]:
        """What is directly in a folder, by name."""
        selector = pa.fs.FileSelector(self._path(folder).rstrip("/"), allow_not_found=True)
        found = self._filesystem.get_file_info(selector)
        return {posixpath.join(folder, info.base_name): info for info in found}

    def discard(self, names: Iterable[str]) -> None:
        """Delete what nothing refers to. A failure costs only space."""
        for name in names:
            with suppress(Exception):
                self._filesystem.delete_file(self._path(name))
