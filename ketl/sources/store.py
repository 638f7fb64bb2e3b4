"""Files in buckets, on FTP and SFTP servers, and wherever else fsspec reaches."""

import gzip
import hashlib
import os
import queue
import re
import shutil
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from ketl.errors import KetlError, SourceError
from ketl.files import RemoteFile
from ketl.redact import is_secret, public_url, scrub
from ketl.sources.selection import first_folder, is_litter, may_hold
from ketl.sources.transport import Fetched, FolderTransport, is_same_version
from ketl.stores import Entry, open_filesystem, path_of, server_of, without_password
from ketl.stores.entry import join

T = TypeVar("T")

# FTP and SFTP servers often allow few connections from one address.
_CONNECTIONS = 4
_ATTEMPTS = 3
# After this many failures in a row the store is taken for dead, and is not waited for again.
_PATIENCE = 8
# A file written again within this many seconds may keep its time.
_TICK = 2
_DEEPEST = 64
_ABSENT = (FileNotFoundError, NotADirectoryError)


class StoreTransport(FolderTransport):
    def __init__(
        self, url: str, storage_options: Mapping[str, Any] | None = None, missing_ok: bool = False
    ) -> None:
        self.url, self._missing_ok = url, missing_ok
        self._options = dict(storage_options or {})
        self._pool = _Pool(lambda: open_filesystem(url, self._options)[0])
        self._failures: list[str] = []

    def close(self) -> None:
        self._pool.close()

    def walk(self, glob: str) -> Iterator[RemoteFile]:
        with self._explaining(public_url(self.url), "listed"):
            flat = self._pool.call(lambda fs: getattr(fs, "flat", False))
            root = path_of(self.url)
            found = self._search(root, glob, flat)
            now = time.time()
        for entry in found:
            if entry.path == root:
                url = without_password(self.url)
                yield replace(_remote(root.rpartition("/")[2], entry, now), url=url)
            else:
                yield _remote(entry.path[len(root.removesuffix("/")) + 1 :], entry, now)

    def describe(self, remote: RemoteFile) -> RemoteFile:
        try:
            with self._explaining(remote.path, "looked up"):
                found = _remote(remote.path, self._stat(self._locate(remote)), time.time())
        except SourceError:
            return remote  # Fetching it will say what is wrong.
        return replace(remote, validator=found.validator, size=found.size, modified=found.modified)

    def fetch(self, remote: RemoteFile, target: Path, known: str | None) -> Fetched:
        subject = f"{remote.path} at {public_url(self.url)}"
        with self._explaining(subject, "fetched"):
            path = self._locate(remote)
            before = remote
            for _ in range(_ATTEMPTS):
                began = time.time()
                self._pool.call(lambda fs: fs.get_file(path, str(target)))
                as_named = _is_gzip(target) == path.lower().endswith((".gz", ".tgz"))
                if as_named and _is_md5(before.validator, target):
                    return Fetched(True, before.validator)
                # Only now is it known which version came, and that it came whole.
                entry = self._stat(path)
                if entry.folder:
                    raise SourceError(f"{subject} is a folder. For the files in it, use `glob`.")
                after = _remote(remote.path, entry, began)
                whole = entry.tag or entry.size in (None, target.stat().st_size)
                if whole and is_same_version(before, after):
                    if entry.gzipped and not as_named:
                        _switch_packing(target)
                    return Fetched(True, after.validator)
                before = after
        raise SourceError(
            f"{subject} kept changing, or came cut short, so it was not loaded. "
            "Run again, or have its writer leave a `marker` when it has finished."
        )

    def stat(self, remote: RemoteFile) -> RemoteFile | None:
        with self._explaining(f"{remote.path} at {public_url(self.url)}", "looked up"):
            try:
                entry = self._stat(self._locate(remote))
            except _ABSENT:
                return None
        found = replace(_remote(remote.path, entry, time.time()), url=remote.url)
        return None if entry.folder else found

    def are_equal(self, one: RemoteFile, other: RemoteFile) -> bool:
        # Other validators are only a size and a time.
        return _is_like_md5(one.validator) and one.validator == other.validator

    def move(self, remote: RemoteFile, target: RemoteFile) -> bool:
        path, to = self._locate(remote), self._locate(target)

        def rename(fs: Any) -> None:
            if not _can_rename(fs):
                raise SourceError(
                    f"{remote.path} was not archived: its filesystem can neither rename a file nor "
                    "delete just one version, so a rewrite could be lost. Remove `archive_to`."
                )
            fs.makedirs(to.rpartition("/")[0], exist_ok=True)
            fs.mv(path, to)

        with self._explaining(f"{remote.path} at {public_url(self.url)}", "archived"):
            if self._pool.call(lambda fs: hasattr(fs, "delete_version")):
                return self._copy_and_delete(remote, path, to)
            self._pool.call(rename, attempts=1)
        return True

    def _copy_and_delete(self, remote: RemoteFile, path: str, to: str) -> bool:
        self._pool.call(lambda fs: fs.cp_file(path, to))
        copy = self._stat(to)
        self._pool.call(lambda fs: hasattr(fs, "check_deletes") and fs.check_deletes(copy))
        now = self._stat(path)
        unchanged = is_same_version(remote, _remote(remote.path, now, time.time()))
        whole = copy.size == remote.size
        return unchanged and whole and self._pool.call(lambda fs: fs.delete_version(now))

    def write(self, target: RemoteFile, content: bytes) -> None:
        path = self._locate(target)

        def write(fs: Any) -> None:
            if not getattr(fs, "flat", False):
                fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            fs.pipe_file(path, content)

        with self._explaining(f"{target.path} at {public_url(self.url)}", "written"):
            self._pool.call(write)

    def _search(self, root: str, glob: str, flat: bool) -> list[Entry]:
        base = first_folder(glob)
        start, rest = join(root, base.removesuffix("/")), glob[len(base) :]
        prefix = re.split(r"[*?\[\\]", rest)[0]
        may_be_file = not self.url.endswith("/") and "/" in root.strip("/")
        if flat:
            deep = "/" in rest or rest == "**"
            try:
                found: list[Entry] = self._pool.call(lambda fs: fs.entries(start, prefix, deep))
            except PermissionError:
                # Some buckets give out objects, but no list of them.
                if may_be_file and (one := self._file(root)):
                    return one
                raise
            # A bucket has no folders to miss, so an unused prefix is merely empty.
            files = [entry for entry in found if not entry.folder]
            return files or (self._file(root) if may_be_file else [])
        try:
            top = self._list(start, prefix)
        except _ABSENT:
            # FTP gives one answer for "missing" and "forbidden".
            optional = self._missing_ok or (start != root and self._is_folder(root))
            if optional and not self._is_folder(start):
                return []
            if one := self._file(root):
                return one
            raise
        return list(self._descend(top, len(start.removesuffix("/")) + 1, rest))

    def _descend(self, entries: list[Entry], cut: int, glob: str) -> Iterator[Entry]:
        for entry in entries:
            path = entry.path[cut:]
            if not entry.folder:
                yield entry
            elif not is_litter(path) and may_hold(path, glob):
                if path.count("/") >= _DEEPEST:
                    raise OSError(f"its folders nest over {_DEEPEST} deep, as links in a circle do")
                try:
                    below = self._list(entry.path)
                except (*_ABSENT, PermissionError):
                    raise PermissionError(f"its folder {path} cannot be entered") from None
                yield from self._descend(below, cut, glob)

    def _is_folder(self, path: str) -> bool:
        """By asking the folder above, which names even those that may not be entered."""
        if not path.strip("/"):
            return True
        parent, _, name = path.rpartition("/")
        try:
            return any(e.folder and e.path == path for e in self._list(parent or "/", name))
        except _ABSENT:
            if self._is_folder(parent):
                raise
            return False

    def _list(self, folder: str, prefix: str = "") -> list[Entry]:
        def ask(fs: Any) -> list[Entry]:
            if hasattr(fs, "entries"):
                return list(fs.entries(folder, prefix))
            return [_plain(info) for info in fs.ls(folder, detail=True)]

        return self._pool.call(ask)

    def _stat(self, path: str) -> Entry:
        return self._pool.call(
            lambda fs: fs.entry(path) if hasattr(fs, "entry") else _plain(fs.info(path))
        )

    def _file(self, path: str) -> list[Entry]:
        with suppress(*_ABSENT, PermissionError):
            if not (entry := self._stat(path)).folder:
                return [entry]
        return []

    def _locate(self, remote: RemoteFile) -> str:
        if not remote.url:
            return join(path_of(self.url), remote.path)
        if server_of(remote.url) != server_of(self.url):
            raise SourceError(
                f"{remote.path} is at {public_url(remote.url)}, on another server than its "
                f"source {public_url(self.url)}. Give it a source of its own."
            )
        return path_of(remote.url)

    @contextmanager
    def _explaining(self, subject: str, done: str) -> Iterator[None]:
        if len(self._failures) >= _PATIENCE:
            raise SourceError(f"{subject} cannot be {done}: {self._failures[-1]}")
        try:
            yield
        except KetlError:
            raise
        except Exception as error:
            reason = scrub(_reason(error), self._secrets())
            if not isinstance(error, (*_ABSENT, PermissionError)):
                self._failures = [*self._failures, reason]
            # A driver's own error may quote a key or a signed URL.
            raise SourceError(f"{subject} cannot be {done}: {reason}") from None
        self._failures = []

    def _secrets(self) -> set[str]:
        login = self.url.partition("://")[2].partition("/")[0].rpartition("@")[0]
        found = {login.partition(":")[2], unquote(login.partition(":")[2])}
        pending = list(self._options.items())
        for name, value in pending:
            if isinstance(value, Mapping):
                pending += value.items()
            elif name == "connection_string":
                found |= set(re.findall(r"(?i)(?:key|signature)=([^;]+)", str(value)))
            elif isinstance(value, str) and is_secret(name):
                found.add(value)
        return {secret for secret in found if len(secret) >= 6}


class _Pool:
    """Lends each connection to one thread at a time. A bucket's client serves them all."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._shared: Any = None
        self._open: list[Any] = []
        self._refusal: Exception | None = None
        # None stands for a connection that may still be made.
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        for _ in range(_CONNECTIONS):
            self._idle.put(None)

    def call(self, work: Callable[[Any], T], attempts: int = _ATTEMPTS) -> T:
        fs = self._borrow()
        if fs is self._shared:
            return work(fs)  # These clients retry by themselves.
        try:
            return work(fs)
        except (*_ABSENT, PermissionError):
            raise
        except Exception:
            self._drop(fs)
            fs = None
            if attempts == 1:
                raise
        finally:
            self._idle.put(fs)
        return self.call(work, attempts - 1)

    def _borrow(self) -> Any:
        while self._shared is None:
            if (fs := self._idle.get()) is not None:
                return fs
            with self._lock:
                try:
                    if self._refusal:  # A wrong password, sent again, may lock the account.
                        raise self._refusal
                    fs = self._shared or self._connect()
                except Exception as error:
                    if self._open:
                        continue  # The server allows no more, so make do with those.
                    self._refusal = error
                    self._idle.put(None)
                    raise
                if not getattr(fs, "async_impl", False):
                    self._open.append(fs)
                    return fs
                self._shared = fs
                self._idle.put(None)
        return self._shared

    def _drop(self, fs: Any) -> None:
        with self._lock:
            self._open.remove(fs)
        if hasattr(fs, "entries"):  # Other filesystems may be shared through fsspec's cache.
            with suppress(Exception):
                fs.close()

    def close(self) -> None:
        for fs in list(self._open):
            self._drop(fs)


def _can_rename(fs: Any) -> bool:
    """fsspec's own `mv` copies and deletes, which is safe only where no other program writes."""
    from fsspec import AbstractFileSystem

    return type(fs).mv is not AbstractFileSystem.mv or fs.protocol == "memory"


def _remote(path: str, entry: Entry, now: float) -> RemoteFile:
    validator = entry.tag
    if not validator and entry.modified and entry.modified < now - _TICK:
        validator = f"{entry.size}:{entry.modified}"
    return RemoteFile(path, validator=validator, size=entry.size, modified=entry.modified)


def _is_like_md5(validator: str | None) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{32}", validator or ""))


def _is_md5(validator: str | None, path: Path) -> bool:
    """Most objects' tags are, which spares asking about them again."""
    if not _is_like_md5(validator):
        return False
    with path.open("rb") as content:
        hasher = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False))
    return hasher.hexdigest() == validator


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as content:
        return content.read(2) == b"\x1f\x8b"


def _switch_packing(path: Path) -> None:
    """Some clients undo `Content-Encoding: gzip` and some do not, whatever the name says."""
    switched = path.with_suffix(".switched")
    with switched.open("wb") as out:
        if _is_gzip(path):
            with gzip.open(path) as unpacked:
                shutil.copyfileobj(unpacked, out, 1 << 20)
        else:
            # With no name and no time in it, equal content gives equal bytes.
            with path.open("rb") as content, gzip.GzipFile("", "wb", 1, out, mtime=0) as writer:
                shutil.copyfileobj(content, writer, 1 << 20)
    switched.replace(path)


def _plain(info: Mapping[str, Any]) -> Entry:
    """From a filesystem of which ketl knows no validator."""
    name = os.fspath(info["name"]).removesuffix("/")
    return Entry(name, info["type"] == "directory", info.get("size"))


def _reason(error: Exception) -> str:
    found = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".rstrip(":. ")
    if isinstance(error, _ABSENT):
        return f"it does not exist, or is forbidden ({found}). Check the `url` and the path."
    if isinstance(error, ssl.SSLCertVerificationError) or "CERTIFICATE_VERIFY_FAILED" in str(error):
        return (
            f"its certificate is not trusted ({found}). "
            "For a private authority, name its `ca_file` in `storage_options`."
        )
    if "known_hosts" in found or "HostKey" in found:
        return (
            f"its host key is not trusted ({found}). Confirm the key with the server's owner, then "
            "add it to ~/.ssh/known_hosts or to a file named by `known_hosts` in `storage_options`."
        )
    return f"{found}. Check the `url`, the credentials in `storage_options`, and the connection."
