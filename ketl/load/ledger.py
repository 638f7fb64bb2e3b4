"""What a destination remembers about its tables, and the changes that a run asks of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ketl.files import CachedFile, Identity
from ketl.rows import Rows

# A ledger with a higher number was written by a newer ketl, and is refused.
LEDGER_FORMAT = 1


@dataclass(frozen=True, kw_only=True, slots=True)
class Entry:
    """One file in one table; in "append" mode, one version of it."""

    # The `_ketl_file` of its rows: below 2**53, and unique in the destination.
    id: int
    source: str
    path: str
    member: str
    url: str
    # As it reads back from JSON.
    meta: Mapping[str, Any]
    sha256: str
    size: int
    # The version of all routes from the file to the table. "" forces a reload of the table.
    code: str
    # The version of the source's own `files()`, to tell an edit from a vanished file.
    selector: str
    pipeline: str
    # The absolute folder that a local source meant, or else the source's URL.
    origin: str
    # The loader's `_slot`, which finds the table again once no file leads to it.
    slot: str
    run: str
    # ISO 8601, in UTC.
    loaded_at: str
    rows: int = 0
    rejected: int = 0
    # The file was missing from its source, and its rows were kept.
    vanished: bool = False

    @property
    def identity(self) -> Identity:
        return (self.source, self.path, self.member)

    @property
    def file(self) -> CachedFile:
        """The file as it was loaded, without its content."""
        return CachedFile(
            source=self.source,
            path=self.path,
            member=self.member,
            url=self.url,
            meta=self.meta,
            sha256=self.sha256,
            size=self.size,
        )


@dataclass(frozen=True)
class Ledger:
    """One table's ledger. A table that was dropped by hand has no entries and no readings."""

    table: str
    # Changes with every commit to the table. "" before the first.
    revision: str = ""
    entries: Sequence[Entry] = ()
    # The types and formats with which its files were read. JSON that only transformers interpret.
    readings: Mapping[str, Any] = field(default_factory=dict)
    # Entries whose rows are no longer there, as in a table emptied by hand.
    lost: frozenset[int] = frozenset()
    # The destination has work of its own even if no file changed, such as a changed `mode` or
    # `key`, or other people's rows in "replace" mode.
    untidy: bool = False


@dataclass(frozen=True)
class Delivery:
    """A file's new rows, one `Rows` for each route, and the entries whose place they take."""

    entry: Entry
    file: CachedFile
    rows: Sequence[Rows]
    replaces: Sequence[Entry] = ()


@dataclass(frozen=True, kw_only=True)
class Change:
    """Everything that one run does to one table."""

    # As it was read for planning.
    ledger: Ledger
    # In natural order of their paths.
    deliveries: Sequence[Delivery] = ()
    # Entries to delete, with their rows.
    removals: Sequence[Entry] = ()
    # Entries to rewrite, leaving their rows alone.
    amendments: Sequence[Entry] = ()
    readings: Mapping[str, Any] = field(default_factory=dict)
    # All or nothing: if one delivery is refused, the table stays as it was.
    whole: bool = False
    # A code edit or `force`: columns are decided anew, as far as the rows that stay allow.
    renew: bool = False
