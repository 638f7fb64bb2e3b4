"""The cache: files named by their content, as one run uses it and as `ketl cache` tends it."""

import hashlib
import shutil
import socket
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from ketl.errors import SourceError
from ketl.extract.index import (
    DAY,
    FILES,
    LISTINGS,
    RETIRED,
    USERS,
    Copy,
    Members,
    Record,
    all_records,
    key_of,
    read_records,
    write_records,
)
from ketl.state.data import DataStore
from ketl.state.home import Home

# Folders in the home, for unfinished downloads and for temporary copies.
PARTIAL, BORROWED = "partial", "borrowed"


def hash_of(path: str | Path, algorithm: str = "sha256") -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


@dataclass(frozen=True)
class TemporaryCopies:
    """Gives a path on this machine to content that the cache holds in some other way."""

    scratch: Path
    home: Path

    def path_of(self, name: str, sha256: str, open: Callable[[], IO[bytes]]) -> Path | None:
        """None if the content does not have this hash."""
        # The scratch folder ends with its run, and a notebook's files outlive that.
        folder = (self.scratch if self.scratch.is_dir() else self.home) / BORROWED
        path = folder / key_of(sha256, name).rpartition("/")[2]
        if path.exists():
            return path
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / uuid.uuid4().hex
        try:
            with open() as stream, partial.open("wb") as out:
                shutil.copyfileobj(stream, out, 1 << 20)
            return partial.replace(path) if hash_of(partial) == sha256 else None
        except FileNotFoundError:
            return None
        finally:
            partial.unlink(missing_ok=True)


@dataclass(frozen=True)
class _Borrowed:
    """Brings a file from a store that is not on this machine, when it is first needed."""

    store: DataStore
    copy: Copy
    copies: TemporaryCopies

    def __call__(self) -> Path:
        key = self.copy.key
        if path := self.copies.path_of(key, self.copy.sha256, lambda: self.store.open(key, "rb")):
            return path
        self.store.delete(key)
        raise SourceError(f"The cached copy {key} is missing or damaged. Run again to fetch it.")


class Cache:
    """One run's use of the cache. Thread-safe. Records reach the index in bulk, at `flush`."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._began = time.time()
        self._lock = threading.RLock()
        self._sections: dict[str, dict[str, Record]] = {}
        self._pending: dict[str, set[str]] = defaultdict(set)
        self._leaving: set[str] = set()
        self._in_use: set[str] = set()
        self._untidy = False
        # The keys that were waiting to be deleted when this run first touched a cached file.
        self._retired: set[str] | None = None

    def records(self, section: str) -> dict[str, Record]:
        with self._lock:
            if section not in self._sections:
                self._sections[section] = read_records(self.home.meta, section)
            return self._sections[section]

    def records_by_url(self) -> dict[str, Record]:
        """The latest record of each URL, whichever source fetched it."""
        records = [r for _, section in all_records(self.home.meta) for r in section.values()]
        return {record.url: record for record in sorted(records, key=lambda record: record.at)}

    def note(self, section: str, path: str, record: Record) -> None:
        """Record a path's current version. Its holders stay, and that version's members."""
        with self._lock:
            if old := self.records(section).get(path):
                record = record._replace(holders=old.holders)
                if old.sha256 == record.sha256:
                    record = record._replace(members={**old.members, **record.members})
            self.replace(section, path, record)

    def note_members(
        self, section: str, path: str, sha256: str, way: str, members: Members
    ) -> None:
        with self._lock:
            record = self.records(section).get(path)
            if record and record.sha256 == sha256:
                self.note(section, path, record._replace(members={way: members}))
            else:
                self.retire(copy.key for _, copy in members if copy.key)

    def replace(self, section: str, path: str, record: Record | None) -> None:
        """Set or remove a record, and retire the copies that it no longer names."""
        with self._lock:
            records = self.records(section)
            if (old := records.get(path)) == record:
                return
            if old:
                self._leaving |= old.keys - (record.keys if record else set())
            if record:
                records[path] = record
            else:
                del records[path]
            self._pending[section].add(path)

    def retire(self, keys: Iterable[str]) -> None:
        with self._lock:
            self._leaving.update(keys)

    def store(self, path: Path, name: str, sha256: str) -> Copy:
        """Move a finished file in."""
        key, size = key_of(sha256, name), path.stat().st_size
        self._claim(key)
        self.home.data.put(path, key)
        kept = self.home.data.local_path(key)
        return Copy(key, sha256, size, kept.stat().st_mtime_ns if kept else None)

    def sound(self, copy: Copy) -> Copy | None:
        """The copy, if it is still there and as it was written."""
        self._claim(copy.key)
        if (path := self.home.data.local_path(copy.key)) is None:
            return copy if self.home.data.exists(copy.key) else None
        try:
            status = path.stat()
        except FileNotFoundError:
            return None
        if (status.st_size, status.st_mtime_ns) == (copy.size, copy.written):
            return copy
        return copy._replace(written=status.st_mtime_ns) if hash_of(path) == copy.sha256 else None

    def content(self, copy: Copy) -> Path | Callable[[], Path]:
        self._in_use.add(copy.key)
        store = self.home.data
        return store.local_path(copy.key) or _Borrowed(store, copy, self.temporary_copies)

    @property
    def temporary_copies(self) -> TemporaryCopies:
        return TemporaryCopies(self.home.scratch, self.home.folder)

    def _claim(self, key: str) -> None:
        """Keep other runs from deleting this file for as long as the home is open."""
        with self._lock:
            if self._retired is None:
                scratch = self.home.scratch
                user = {"since": self._began, "folder": str(scratch), "host": socket.gethostname()}
                with _exclusive(self.home):
                    self.home.meta.write(USERS, {f"{scratch.name}:{uuid.uuid4().hex}": user})
                    self._retired = set(self.home.meta.read(RETIRED))
            if key in self._retired:
                self._retired.remove(key)
                with _exclusive(self.home):
                    self.home.meta.delete(RETIRED, [key])

    def flush(self) -> None:
        with self._lock:
            meta, pending, self._pending = self.home.meta, self._pending, defaultdict(set)
            for section, paths in pending.items():
                records = self._sections[section]
                if kept := {path: records[path] for path in paths if path in records}:
                    write_records(meta, section, kept)
                if gone := paths - kept.keys():
                    meta.delete(section, gone)
            if self._leaving:
                meta.write(RETIRED, dict.fromkeys(self._leaving, time.time()))
                self._leaving.clear()
                self._untidy = True

    def finish(self) -> None:
        """Write what is pending, and delete the superseded versions that no run can be reading."""
        self.flush()
        if self._retired is None and not self._untidy:
            return
        home = self.home
        with _exclusive(home):
            oldest = min(_other_users(home), default=float("inf"))
            due = {key for key, at in home.meta.read(RETIRED).items() if at < oldest}
            if due := due - self._in_use:
                for key in due - _referenced(home):
                    home.data.delete(key)
                home.meta.delete(RETIRED, due)
        _sweep_folders(home, 7 * DAY)


class Usage(NamedTuple):
    files: int
    bytes: int


def size(home: Home) -> Usage:
    sizes = [size for _, size in home.data.list(FILES)]
    sizes += [size for _, size, _ in _loose_files(home)]
    return Usage(len(sizes), sum(sizes))


def verify(home: Home) -> list[str]:
    """Hash every cached file. Drop the damaged and missing ones, and give their URLs."""
    sound: dict[str, bool] = {}
    damaged = set()
    for section, records in all_records(home.meta):
        for path, record in records.items():
            sound |= {key: _is_sound(home, key) for key in record.keys - sound.keys()}
            if bad := [key for key in record.keys if not sound[key]]:
                for key in bad:
                    home.data.delete(key)
                home.meta.delete(section, [path])
                home.meta.write(RETIRED, dict.fromkeys(record.keys, time.time()))
                damaged.add(record.url or path)
    return sorted(damaged)


def prune(home: Home, older_than: float = 30 * DAY) -> Usage:
    """Drop what no run has needed for this many seconds, and give what that freed.

    The copy of a vanished file stays while a table keeps its rows, since there is no other.
    While another run is reading from the cache, the files stay until a later run ends.
    """
    before, limit = size(home), time.time() - older_than
    with _exclusive(home):
        for section, records in all_records(home.meta):
            old = [path for path, r in records.items() if r.at <= limit and not r.vanished]
            home.meta.delete(section, old)
        for section in home.meta.sections():
            if section.startswith(LISTINGS):
                listings = home.meta.read(section).items()
                home.meta.delete(section, [key for key, each in listings if each["at"] <= limit])
        unused = {key for key, _ in home.data.list(FILES)} - _referenced(home)
        if _other_users(home):
            home.meta.write(RETIRED, dict.fromkeys(unused, time.time()))
        else:
            for key in unused:
                home.data.delete(key)
            home.meta.delete(RETIRED, list(home.meta.read(RETIRED)))
            _sweep_folders(home, min(older_than, DAY))
    after = size(home)
    return Usage(max(before.files - after.files, 0), max(before.bytes - after.bytes, 0))


def _is_sound(home: Home, key: str) -> bool:
    hasher = hashlib.sha256()
    try:
        with home.data.open(key, "rb") as stream:
            while block := stream.read(1 << 20):
                hasher.update(block)
    except FileNotFoundError:
        return False
    return key.rpartition("/")[2].startswith(hasher.hexdigest())


def _exclusive(home: Home) -> AbstractContextManager[None]:
    return home.lock("ketl's cache", wait=True)


def _other_users(home: Home) -> list[float]:
    """When each other run began that may still be reading cached files."""
    mine, host, alive, dead = str(home.scratch), socket.gethostname(), [], []
    for name, user in home.meta.read(USERS).items():
        if user["folder"] == mine:
            continue
        # Nothing tells whether a run on another machine is over, so it gets two days.
        elsewhere = user["host"] != host and time.time() - user["since"] < 2 * DAY
        if elsewhere or Path(user["folder"]).exists():
            alive.append(user["since"])
        else:
            dead.append(name)
    if dead:
        home.meta.delete(USERS, dead)
    return alive


def _referenced(home: Home) -> set[str]:
    sections = (records.values() for _, records in all_records(home.meta))
    return {key for records in sections for record in records for key in record.keys}


def _loose_files(home: Home) -> Iterator[tuple[Path, int, float]]:
    """Unfinished downloads and temporary copies, with their sizes and times."""
    for path in (path for name in (PARTIAL, BORROWED) for path in home.folder.glob(f"{name}/*")):
        try:
            status = path.stat()
        except FileNotFoundError:
            continue
        yield path, status.st_size, status.st_mtime


def _sweep_folders(home: Home, age: float) -> None:
    for path, _, written in _loose_files(home):
        if time.time() - written >= age:
            path.unlink(missing_ok=True)
