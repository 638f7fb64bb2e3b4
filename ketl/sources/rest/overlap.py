"""Noticing records that come on more than one page."""

from collections.abc import Sequence
from typing import Any

from ketl.errors import SourceError
from ketl.json_path import MISSING, find
from ketl.sources.rest.endpoint import Page


def keys_of(records: list[Any], unique: Sequence[str] | None) -> list[str] | None:
    """What identifies each record: its `unique` fields, or else the `id` that all of them have."""
    if unique is None:
        return None
    if not unique:
        ids = [record.get("id") for record in records]
        return None if None in ids else list(map(repr, ids))
    columns = [
        [find(record, field) if "." in field else record.get(field, MISSING) for record in records]
        for field in unique
    ]
    keys = list(zip(*columns, strict=True))
    if any(MISSING in column for column in columns) or (None,) * len(unique) in keys:
        raise SourceError(f"a record has no {', '.join(unique)}. Check `unique`.")
    return list(map(repr, keys))


class Overlap:
    """The records of one pass over the pages. With `unique` None, any of them may be equal."""

    def __init__(self, unique: Sequence[str] | None, keeps_revisions: bool) -> None:
        self.unique, self._keeps_revisions = unique, keeps_revisions
        self._hashes: set[int] = set()
        self._keys: set[str] = set()
        self._previous: list[int] = []
        self._first: str | None = None
        # The same for the same records in any order.
        self.checksum = 0
        # Whether every record has a key, so that one that comes again can be dropped.
        self.keyed = True
        # Records that equal one on an earlier page, and others that have the key of one.
        self.repeats = self.revisions = 0
        # Whether all repeats were the end of one page, and came again at the start of the next.
        self.only_at_seams = True
        # Whether one page held equal records, which shows that the API does have such.
        self.has_equals = False

    def add(self, page: Page) -> list[str]:
        """The lines to keep."""
        lines = page.lines
        if self.unique is None or not lines:
            return lines
        keys, hashes = keys_of(page.records, self.unique), list(map(hash, lines))
        distinct = set(hashes)
        self.keyed &= keys is not None
        self.has_equals |= len(distinct) < len(hashes)
        self.checksum += sum(hashes)
        if again := distinct & self._hashes:
            count = sum(each in again for each in hashes)
            self.repeats += count
            self.only_at_seams &= set(hashes[:count]) == again == set(self._previous[-count:])
        if keys:
            self._first = keys[0] if page.leads or not self._first else self._first
            if not self._keys.isdisjoint(keys) or (self.unique and len(set(keys)) < len(keys)):
                lines = self._sifted(lines, keys, hashes)
            self._keys.update(keys)
        self._hashes |= distinct
        self._previous = hashes
        return lines

    def _sifted(self, lines: list[str], keys: list[str], hashes: list[int]) -> list[str]:
        kept, here = [], set()
        # An `id` is only a guess at a key, so it drops nothing but exact copies.
        by_key = self.unique and not self._keeps_revisions
        for line, key, hashed in zip(lines, keys, hashes, strict=True):
            known, repeat = key in self._keys, hashed in self._hashes
            self.revisions += known and not repeat
            if not ((known or key in here) if by_key else (known and repeat)):
                kept.append(line)
            here.add(key)
        return kept

    @property
    def distinct(self) -> int:
        return len(self._keys)

    def has_grown_since(self, earlier: "Overlap") -> bool:
        """Whether records are arriving at the front, which pushes others onto the next page."""
        return self._first not in earlier

    def __contains__(self, key: object) -> bool:
        return key in self._keys
