"""What the cache needs from each kind of place where files live."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ketl.files import RemoteFile
from ketl.sources.incremental import Span
from ketl.sources.selection import escape


class Fetched(NamedTuple):
    # False if the place said that the `known` version is current; the target is then unwritten.
    written: bool
    # To hand back as `known` next time. None means that only a hash can tell.
    validator: str | None = None
    # What the server calls the file, if it says.
    name: str = ""


class Transport(ABC):
    """One source's way to its files for one run, made by `Source._transport(api)`.

    Its methods raise SourceError, and `fetch` is called from several threads.
    """

    # Whether the same content may come in other bytes, so that `is_equivalent` is to be asked.
    bytes_vary = False

    @abstractmethod
    def walk(self, glob: str) -> Iterator[RemoteFile]:
        """Every file that may match, and perhaps more. A missing folder raises."""

    def describe(self, remote: RemoteFile) -> RemoteFile:
        """Add a validator to a file that was named instead of listed, where that is cheap."""
        return remote

    def dated(self, remote: RemoteFile) -> RemoteFile:
        """Add the time of modification to a file that was listed without one."""
        return self.describe(remote)

    def exists(self, path: str) -> bool:
        """Whether a file is there that the source's own glob may not have shown."""
        folder = path[: path.rfind("/") + 1]
        if folder not in self._folders:
            self._folders[folder] = {remote.path for remote in self.walk(escape(folder) + "*")}
        return path in self._folders[folder]

    def refusal(self, remote: RemoteFile) -> int | None:
        """The HTTP status with which a fetch would be refused. Nothing is fetched."""
        return None

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        return {}

    @abstractmethod
    def fetch(self, remote: RemoteFile, target: Path, known: str | None) -> Fetched:
        """Write the whole file to `target`. Not called if `remote.validator` equals `known`."""

    def fetch_span(self, remote: RemoteFile, target: Path, span: Span, key: Sequence[str]) -> int:
        """For an incremental source: write the span's records, and let it `see` their values.

        Returns a checksum, whatever their order, of those from its `next_lowest` on: 0 for none.
        `key` identifies a record, if the records have those fields.
        """
        raise NotImplementedError

    def is_equivalent(self, remote: RemoteFile, fetched: Path, cached: Path) -> bool:
        """Whether the cached version may stand for the one just fetched."""
        return False

    def close(self) -> None:  # noqa: B027
        """Release connections."""


class FolderTransport(Transport):
    """A place where files can also be moved. A file with a `url` lies there, not at its path."""

    # Whether the source's URL is known to name one file.
    single = False

    @abstractmethod
    def stat(self, remote: RemoteFile) -> RemoteFile | None:
        """The file with its present validator, size and time, or None if it is not there."""

    @abstractmethod
    def are_equal(self, one: RemoteFile, other: RemoteFile) -> bool:
        """Whether two files are sure to have the same content."""

    @abstractmethod
    def move(self, remote: RemoteFile, target: RemoteFile) -> bool:
        """Move the version that `stat` gave. False if the file stays, because it has changed."""

    @abstractmethod
    def write(self, target: RemoteFile, content: bytes) -> None:
        """Make a small file, and its folder if need be."""


def is_same_version(before: RemoteFile, after: RemoteFile) -> bool:
    if before.validator and after.validator:
        return before.validator == after.validator
    return (before.size, before.modified) == (after.size, after.modified)
