"""The cache as one run uses it: files named by their content, and records of whose they are.

A record, found by its source's section and its path, has:
    sha256, size    the current version
    validator       what can spare the next download or hash
    at              when a run last found it current
    copy            the cached `Copy`; a file read in place has none
    url, who        its public URL, and a fingerprint of the credentials that fetched it
    members         for each way of unpacking it, the members' names and copies
"""

import hashlib
import re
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
from typing import Any, NamedTuple

from ketl.errors import SourceError
from ketl.state.data import DataStore
from ketl.state.home import Home

Record = dict[str, Any]

DAY = 86_400
# Sections of the MetaStore.
RECORDS, LISTINGS, RETIRED, USERS = "cache:", "cache-listing:", "cache-retired", "cache-users"
# The prefix of keys in the DataStore.
FILES = "files/"
# Folders in the home, for unfinished downloads and for files brought from a distant store.
PARTIAL, BORROWED = "partial", "borrowed"


class Copy(NamedTuple):
    key: str
    sha256: str
    size: int
    # Its time when it was last known to be sound, which spares a hash.
    written: int | None = None


def key_of(sha256: str, name: str) -> str:
    # Some readers go by the extension.
    suffix = re.search(r"\.[a-z0-9]{1,10}\Z", name.lower())
    return f"{FILES}{sha256[:2]}/{sha256}{suffix[0] if suffix else ''}"


def hash_of(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def keys_of(record: Record | None) -> set[str]:
    record = record or {}
    keys = {copy[0] for members in record.get("members", {}).values() for _, copy in members}
    return keys | {record["copy"][0]} if "copy" in record else keys


@dataclass(frozen=True)
class Borrowed:
    """Brings a file from a store that is not on this machine, when it is first needed."""

    store: DataStore
    copy: Copy
    scratch: Path
    home: Path

    def __call__(self) -> Path:
        # The scratch folder ends with its run, and a notebook's files outlive that.
        folder = (self.scratch if self.scratch.is_dir() else self.home) / BORROWED
        path = folder / self.copy.key.rpartition("/")[2]
        if path.exists():
            return path
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / uuid.uuid4().hex
        try:
            with self.store.open(self.copy.key, "rb") as stream, partial.open("wb") as out:
                shutil.copyfileobj(stream, out, 1 << 20)
            sound = hash_of(partial) == self.copy.sha256
        except FileNotFoundError:
            sound = False
        if not sound:
            partial.unlink(missing_ok=True)
            self.store.delete(self.copy.key)
            raise SourceError(
                f"The cached copy {self.copy.key} is missing or damaged. Run again to fetch it."
            )
        return partial.replace(path)


class Index:
    """Thread-safe. Changes reach the MetaStore in bulk, at `flush`."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._began = time.time()
        self._lock = threading.RLock()
        self._sections: dict[str, dict[str, Record]] = {}
        self._pending: dict[str, dict[str, Record | None]] = defaultdict(dict)
        self._leaving: set[str] = set()
        self._in_use: set[str] = set()
        self._untidy = False
        # The keys that were waiting to be deleted when this run first touched a cached file.
        self._retired: set[str] | None = None

    def records(self, section: str) -> dict[str, Record]:
        with self._lock:
            if section not in self._sections:
                self._sections[section] = self.home.meta.read(section)
            return self._sections[section]

    def note(self, section: str, path: str, record: Record | None) -> None:
        with self._lock:
            records = self.records(section)
            old = records.get(path)
            if old and record and old["sha256"] == record["sha256"] and "members" in old:
                record = {**record, "members": old["members"] | record.get("members", {})}
            if old == record:
                return
            if old:
                self._leaving |= keys_of(old) - keys_of(record)
            if record is None:
                del records[path]
            else:
                records[path] = record
            self._pending[section][path] = record

    def note_members(self, section: str, path: str, sha256: str, way: str, members: Any) -> None:
        with self._lock:
            record = self.records(section).get(path)
            if record and record["sha256"] == sha256:
                ways = {way: [[name, list(copy)] for name, copy in members]}
                self.note(section, path, {**record, "members": ways})
            else:
                self.retire(copy[0] for _, copy in members)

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
        home = self.home
        self._in_use.add(copy.key)
        return home.data.local_path(copy.key) or Borrowed(
            home.data, copy, home.scratch, home.folder
        )

    def _claim(self, key: str) -> None:
        """Keep other runs from deleting this file for as long as the home is open."""
        with self._lock:
            if self._retired is None:
                scratch = self.home.scratch
                user = {"since": self._began, "folder": str(scratch), "host": socket.gethostname()}
                with exclusive(self.home):
                    self.home.meta.write(USERS, {f"{scratch.name}:{uuid.uuid4().hex}": user})
                    self._retired = set(self.home.meta.read(RETIRED))
            if key in self._retired:
                self._retired.remove(key)
                with exclusive(self.home):
                    self.home.meta.delete(RETIRED, [key])

    def flush(self) -> None:
        with self._lock:
            meta, pending, self._pending = self.home.meta, self._pending, defaultdict(dict)
            for section, changes in pending.items():
                if kept := {path: record for path, record in changes.items() if record}:
                    meta.write(section, kept)
                if len(kept) < len(changes):
                    meta.delete(section, changes.keys() - kept.keys())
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
        with exclusive(home):
            oldest = min(other_users(home), default=float("inf"))
            due = {key for key, at in home.meta.read(RETIRED).items() if at < oldest}
            if due := due - self._in_use:
                for key in due - referenced(home):
                    home.data.delete(key)
                home.meta.delete(RETIRED, due)
        sweep_folders(home, 7 * DAY)


def exclusive(home: Home) -> AbstractContextManager[None]:
    return home.lock("ketl's cache", wait=True)


def other_users(home: Home) -> list[float]:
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


def all_records(home: Home) -> Iterator[tuple[str, dict[str, Record]]]:
    for section in home.meta.sections():
        if section.startswith(RECORDS):
            yield section, home.meta.read(section)


def referenced(home: Home) -> set[str]:
    sections = (records.values() for _, records in all_records(home))
    return {key for records in sections for record in records for key in keys_of(record)}


def loose_files(home: Home) -> Iterator[tuple[Path, int, float]]:
    """Unfinished downloads and borrowed files, with their sizes and times."""
    for path in (path for name in (PARTIAL, BORROWED) for path in home.folder.glob(f"{name}/*")):
        try:
            status = path.stat()
        except FileNotFoundError:
            continue
        yield path, status.st_size, status.st_mtime


def sweep_folders(home: Home, age: float) -> None:
    for path, _, written in loose_files(home):
        if time.time() - written >= age:
            path.unlink(missing_ok=True)
