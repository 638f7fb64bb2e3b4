"""Files on this machine, which are read in place."""

import errno
import filecmp
import hashlib
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ketl.errors import SourceError
from ketl.files import RemoteFile, stamp_of
from ketl.sources.selection import first_folder, is_litter, may_hold
from ketl.sources.transport import Fetched, FolderTransport


class Hashed(NamedTuple):
    sha256: str
    size: int
    stamp: str
    # Whether any later write is sure to change the stamp.
    settled: bool


def local_path(url: str) -> str | None:
    """The absolute path that a URL means, if it is local."""
    if url.lower().startswith("file://"):
        rest = url[7:].removeprefix("localhost")
        # People write both file:///a%20b and "file://" + path.
        return os.path.abspath(rest if os.path.exists(rest) else unquote(rest))
    return None if "://" in url else os.path.abspath(os.path.expanduser(url))


class LocalTransport(FolderTransport):
    def __init__(self, root: str, missing_ok: bool = False) -> None:
        self.root, self._missing_ok = root, missing_ok
        self.single = os.path.isfile(root)
        self.folder = Path(os.path.dirname(root) if self.single else root)
        self._folder_text = str(self.folder)

    def locate(self, remote: RemoteFile) -> str:
        """As text, since making a Path is a fifth of what an unchanged file costs."""
        if not remote.url:
            return os.path.join(self._folder_text, remote.path)
        if (path := local_path(remote.url)) is None:
            raise SourceError(
                f"{remote.path}: a local source can point to local and HTTP files only. "
                "Give the source the store's `url`."
            )
        return path

    def check(self) -> None:
        if not self._missing_ok and not os.path.exists(self.root):
            raise SourceError(
                f"{self.root} does not exist. Check the source's `url` and the working folder, "
                "and that the disk is mounted."
            )

    def walk(self, glob: str) -> Iterator[RemoteFile]:
        self.check()
        if self.single:
            yield _described(os.path.basename(self.root), os.stat(self.root))
            return
        prefix = first_folder(glob)
        try:
            try:
                os.stat(self.folder / prefix)
            except (FileNotFoundError, NotADirectoryError):
                return
            yield from self._scan(prefix, glob, frozenset())
        except OSError as error:
            raise SourceError(
                f"{error.filename or self.root} cannot be listed: {error.strerror}. "
                "Check its permissions, or narrow the `glob`."
            ) from error

    def _scan(self, prefix: str, glob: str, above: frozenset[str]) -> Iterator[RemoteFile]:
        folder = os.path.realpath(self.folder / prefix)
        if folder in above:  # a link that leads back up
            return
        with os.scandir(folder) as entries:
            found = list(entries)
        for entry in found:
            path = prefix + entry.name
            try:
                status = entry.stat()
            except OSError:
                # A broken link is a failed file, not a vanished one.
                if os.path.lexists(entry.path):
                    yield RemoteFile(path)
                continue
            if stat.S_ISREG(status.st_mode):
                yield _described(path, status)
            elif stat.S_ISDIR(status.st_mode) and not is_litter(path) and may_hold(path, glob):
                yield from self._scan(path + "/", glob, above | {folder})

    def exists(self, path: str) -> bool:
        return os.path.exists(self.folder / path)

    def dated(self, remote: RemoteFile) -> RemoteFile:
        try:
            return replace(remote, modified=os.path.getmtime(self.locate(remote)))
        except OSError as error:
            raise _unreadable(self.locate(remote), error) from error

    def fetch(self, remote: RemoteFile, target: Path, known: str | None) -> Fetched:
        try:
            shutil.copyfile(self.locate(remote), target)
        except OSError as error:
            raise _unreadable(self.locate(remote), error) from error
        return Fetched(True)

    def stat(self, remote: RemoteFile) -> RemoteFile | None:
        try:
            status = os.stat(self.locate(remote))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise _unreadable(self.locate(remote), error) from error
        return replace(_described(remote.path, status), url=remote.url)

    def are_equal(self, one: RemoteFile, other: RemoteFile) -> bool:
        try:
            return filecmp.cmp(self.locate(one), self.locate(other), shallow=False)
        except OSError:
            return False

    def move(self, remote: RemoteFile, target: RemoteFile) -> bool:
        path, to = self.locate(remote), self.locate(target)
        try:
            if not os.path.isfile(path):
                raise OSError(errno.ENOENT, "it is not a file")
            os.makedirs(os.path.dirname(to), exist_ok=True)
            if _rename(path, to):
                return True
            _copy_durably(path, to)
            if stamp_of(os.stat(path)) != remote.validator:
                return False
            # A version that arrives just now is either left in place or taken along.
            taken = os.path.join(os.path.dirname(path), f"_ketl_moving_{uuid.uuid4().hex}")
            os.rename(path, taken)
            if not filecmp.cmp(taken, to, shallow=False):
                _copy_durably(taken, to)
            os.remove(taken)
        except OSError as error:
            raise SourceError(
                f"{path} cannot be moved to {to}: {error.strerror or error}. "
                "Check the permissions of both folders."
            ) from error
        return True

    def write(self, target: RemoteFile, content: bytes) -> None:
        path = Path(self.locate(target))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise SourceError(
                f"{path} cannot be written: {error.strerror}. Check its folder's permissions."
            ) from error


def _rename(path: str, to: str) -> bool:
    """False across disks, and for a link, which may lead nowhere from another folder."""
    if os.path.islink(path):
        return False
    try:
        os.replace(path, to)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _copy_durably(path: str, to: str) -> None:
    # No source lists this name.
    partial = os.path.join(os.path.dirname(to), f"_ketl_partial_{os.path.basename(to)}")
    with open(path, "rb") as content, open(partial, "wb") as out:
        shutil.copyfileobj(content, out, 1 << 20)
        out.flush()
        os.fsync(out.fileno())
    shutil.copystat(path, partial)
    os.replace(partial, to)


def _described(path: str, status: os.stat_result) -> RemoteFile:
    return RemoteFile(
        path, validator=stamp_of(status), size=status.st_size, modified=status.st_mtime
    )


def hash_in_place(path: str, remembered: Hashed | None) -> Hashed:
    try:
        status = os.stat(path)
        if remembered and remembered.stamp == stamp_of(status):
            return remembered
        if not stat.S_ISREG(status.st_mode):
            raise SourceError(f"{path} is not a file. For the files in a folder, use `glob`.")
        began, hasher = time.time_ns(), hashlib.sha256()
        with open(path, "rb", buffering=0) as stream:
            before = os.fstat(stream.fileno())
            while block := stream.read(min(before.st_size + 1, 1 << 20)):
                hasher.update(block)
                if stream.tell() > before.st_size:
                    break
            after = os.fstat(stream.fileno())
    except OSError as error:
        raise _unreadable(path, error) from error
    if stamp_of(before) != stamp_of(after):
        raise SourceError(
            f"{path} changed while it was being read, so it was not loaded. "
            "Run again, or have its writer leave a `marker` when it has finished."
        )
    # A second write within one tick of the file system's clock leaves the times as they were.
    written = after.st_mtime_ns if os.name == "nt" else after.st_ctime_ns
    tick = 20_000_000 if written % 1_000_000_000 else 2_000_000_000
    return Hashed(hasher.hexdigest(), after.st_size, stamp_of(after), began > written + tick)


def _unreadable(path: str, error: OSError) -> SourceError:
    return SourceError(
        f"{path} cannot be read: {error.strerror or error}. "
        "Check that it is there and readable, or take it out of the source."
    )
