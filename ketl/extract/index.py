"""What the cache's index says of each file, and how that is stored."""

import re
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from ketl.state.meta import MetaStore

DAY = 86_400
# Sections of the MetaStore. The first two are prefixes.
RECORDS, LISTINGS, RETIRED, USERS = "cache:", "cache-listing:", "cache-retired", "cache-users"
# The prefix of keys in the DataStore.
FILES = "files/"


class Copy(NamedTuple):
    # Empty for a member that is read straight from its gzip.
    key: str
    sha256: str
    size: int
    # Its time when it was last known to be sound, which spares a hash.
    written: int | None = None


Members = Sequence[tuple[str, Copy]]


class Record(NamedTuple):
    """The current version of one path of one source."""

    sha256: str
    size: int
    # What can spare the next download or hash.
    validator: str | None = None
    # When a run last found it current.
    at: float = 0
    # A file that is read in place has no copy, nor the three fields after it.
    copy: Copy | None = None
    url: str = ""
    # Fingerprints of the API's `params` and other credentials that fetched it.
    credentials: tuple[str, str] = ("", "")
    # The pinned checksum that it was verified against.
    pin: str | None = None
    # For each way of unpacking it.
    members: Mapping[str, Members] = MappingProxyType({})
    # The pipelines whose tables have its rows, and so need its copies should it vanish.
    holders: frozenset[str] = frozenset()
    vanished: bool = False
    served_name: str = ""

    @property
    def keys(self) -> set[str]:
        """Those of its copies in the DataStore."""
        copies = [copy for members in self.members.values() for _, copy in members]
        return {copy.key for copy in (self.copy, *copies) if copy and copy.key}


def key_of(sha256: str, name: str) -> str:
    # Some readers go by the extension.
    suffix = re.search(r"\.[a-z0-9]{1,10}\Z", name.lower())
    return f"{FILES}{sha256[:2]}/{sha256}{suffix[0] if suffix else ''}"


def read_records(meta: MetaStore, section: str) -> dict[str, Record]:
    return {path: _record_from_json(stored) for path, stored in meta.read(section).items()}


def write_records(meta: MetaStore, section: str, records: Mapping[str, Record]) -> None:
    meta.write(section, {path: _record_to_json(record) for path, record in records.items()})


def all_records(meta: MetaStore) -> Iterator[tuple[str, dict[str, Record]]]:
    for section in meta.sections():
        if section.startswith(RECORDS):
            yield section, read_records(meta, section)


def _record_to_json(record: Record) -> dict[str, Any]:
    stored: dict[str, Any] = {
        "sha256": record.sha256,
        "size": record.size,
        "validator": record.validator,
        "at": record.at,
    }
    if record.copy:
        stored["copy"] = _copy_to_json(record.copy)
        stored |= {"url": record.url, "who": list(record.credentials), "pin": record.pin}
    if record.members:
        stored["members"] = {
            way: [[name, _copy_to_json(copy)] for name, copy in members]
            for way, members in record.members.items()
        }
    if record.served_name:
        stored["name"] = record.served_name
    if record.holders:
        stored |= {"holders": sorted(record.holders), "vanished": record.vanished}
    return stored


def _record_from_json(stored: Mapping[str, Any]) -> Record:
    record = Record(stored["sha256"], stored["size"], stored["validator"], stored["at"])
    if "copy" in stored:
        record = record._replace(
            copy=_copy_from_json(stored["copy"]),
            url=stored["url"],
            credentials=tuple(stored["who"]),
            pin=stored.get("pin"),
            served_name=stored.get("name", ""),
        )
    if "members" in stored:
        members = {
            way: [(name, _copy_from_json(copy)) for name, copy in members]
            for way, members in stored["members"].items()
        }
        record = record._replace(members=members)
    if "holders" in stored:
        record = record._replace(holders=frozenset(stored["holders"]), vanished=stored["vanished"])
    return record


def _copy_to_json(copy: Copy) -> list[Any]:
    return [copy.key, copy.sha256, copy.size, copy.written]


def _copy_from_json(stored: Sequence[Any]) -> Copy:
    key, sha256, size, written = stored
    return Copy(key, sha256, size, written)
