"""What `ketl cache` does."""

import hashlib
import time
from typing import NamedTuple

from ketl.extract import index
from ketl.state.home import Home


class Usage(NamedTuple):
    files: int
    bytes: int


def size(home: Home) -> Usage:
    sizes = [size for _, size in home.data.list(index.FILES)]
    sizes += [size for _, size, _ in index.loose_files(home)]
    return Usage(len(sizes), sum(sizes))


def verify(home: Home) -> list[str]:
    """Hash every cached file. Drop the damaged and missing ones, and give their URLs."""
    sound: dict[str, bool] = {}
    damaged = set()
    for section, records in index.all_records(home):
        for path, record in records.items():
            keys = index.keys_of(record)
            sound |= {key: _is_sound(home, key) for key in keys - sound.keys()}
            if bad := [key for key in keys if not sound[key]]:
                for key in bad:
                    home.data.delete(key)
                home.meta.delete(section, [path])
                home.meta.write(index.RETIRED, dict.fromkeys(keys, time.time()))
                damaged.add(record.get("url", path))
    return sorted(damaged)


def _is_sound(home: Home, key: str) -> bool:
    hasher = hashlib.sha256()
    try:
        with home.data.open(key, "rb") as stream:
            while block := stream.read(1 << 20):
                hasher.update(block)
    except FileNotFoundError:
        return False
    return key.rpartition("/")[2].startswith(hasher.hexdigest())


def prune(home: Home, older_than: float = 30 * index.DAY) -> Usage:
    """Drop what no run has needed for this many seconds, and give what that freed.

    While another run is reading from the cache, the files stay until a later run ends.
    """
    before, now = size(home), time.time()
    with index.exclusive(home):
        for section in home.meta.sections():
            if section.startswith((index.RECORDS, index.LISTINGS)):
                records = home.meta.read(section).items()
                home.meta.delete(section, [k for k, r in records if now - r["at"] >= older_than])
        unused = {key for key, _ in home.data.list(index.FILES)} - index.referenced(home)
        if index.other_users(home):
            home.meta.write(index.RETIRED, dict.fromkeys(unused, time.time()))
        else:
            for key in unused:
                home.data.delete(key)
            home.meta.delete(index.RETIRED, list(home.meta.read(index.RETIRED)))
            index.sweep_folders(home, min(older_than, index.DAY))
    after = size(home)
    return Usage(max(before.files - after.files, 0), max(before.bytes - after.bytes, 0))
