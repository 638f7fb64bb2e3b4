"""What a destination remembers about a table, and the JSON in which it stores that.

An entry's fields are stored under their own names. Format 2 adds to format 1, whose entries know
nothing of their inputs, statistics or columns.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from ketl.columns import FLOAT_DIGITS, Column, Columns, unify
from ketl.errors import StateError
from ketl.files import CachedFile, Identity, digest
from ketl.modes import Mode, parse_mode
from ketl.redact import public_url

# A ledger with a higher number was written by a newer ketl, and is refused.
LEDGER_FORMAT = 2


# The schema that a file was read under, its column statistics, and whether hooks saw its types.
# From these, types are decided again without reading the file.
Summary = tuple[str, str, bool]
# Each column's name, kind, digits and scale.
ColumnTypes = frozenset[tuple[str, Any, int, int]]


class Entry(NamedTuple):
    """One file in one table; in "append" mode, one version of it."""

    source: str
    path: str
    member: str
    # The `_ketl_file` of its rows: below 2**53, and unique in the destination.
    id: int
    url: str
    # As it reads back from JSON.
    meta: Mapping[str, Any]
    sha256: str
    size: int
    rows: int
    rejected: int
    # How many rows it gave each child table, by path.
    children: Mapping[str, int]
    # For an incremental source, how far it has been loaded. `arrived_at` is its last whole read.
    position: str | None

    # The rest is the same for many entries.
    # The version of all routes from the file to the table. "" asks for a reload of the table.
    code: str
    # The version of the source's own `files()`, to tell an edit from a vanished file.
    selector: str
    pipeline: str
    # The absolute folder that a local source meant, or else the source's URL.
    origin: str
    # A hash of the name of the machine that loaded it, on which `origin` can be looked for.
    host: str
    # The destination's `slot`, which finds the table again once no file leads to it.
    slot: str
    run: str
    # When it was last loaded or became current again, and when this version first arrived.
    # Both are ISO 8601, in UTC.
    loaded_at: str
    arrived_at: str
    # The file was missing from its source, and its rows were kept.
    vanished: bool
    # Its rows come from older code or types, and it is read again as soon as it can be.
    outdated: bool
    # The working folder of the pipeline's last run, and that of its file if it has a default name.
    # Format 1 has neither.
    project: tuple[str, ...]
    # What hooks read besides the file, each with its digest at the time.
    inputs: frozenset[tuple[str, str]]
    # Both are None in format 1.
    summaries: frozenset[Summary] | None
    columns: ColumnTypes | None

    @property
    def identity(self) -> Identity:
        return self[:3]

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
    """One table's ledger. A table that was dropped by hand has no entries."""

    table: str
    # Changes with every commit to the table. "" before the first.
    revision: str = ""
    entries: Sequence[Entry] = ()
    mode: Mode | None = None
    # The types and formats under which its files were read. Only transformers interpret them.
    schemas: Mapping[str, Any] = field(default_factory=dict)
    # All that files have asked of the table since it was last rebuilt. None if that is not known.
    columns: ColumnTypes | None = None

    # The rest is what the destination finds when it reads the ledger, and is not stored.
    # Entries whose rows are no longer there, as in a table emptied by hand.
    lost: frozenset[int] = frozenset()
    # Entries to be read again, since rows have gone from a child table or from their history.
    damaged: frozenset[int] = frozenset()
    # Entries that are stored with a secret, and need writing again.
    scrubbed: Sequence[Entry] = ()
    # In an exclusive mode: the table has rows that came from no file.
    foreign: bool = False
    # The destination has work of its own, so it wants a commit even if no file changed.
    untidy: bool = False
    # How many rows the table shows, if that is not the sum of its entries' rows.
    rows: int | None = None
    # How many rows each child table shows, by its name.
    children: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> frozenset[tuple[str, str]]:
        return frozenset().union(*{entry.inputs for entry in self.entries})

    def serves(self, pipeline: str, slot: str) -> bool:
        """Whether this pipeline has entries here, through a destination with this `slot`."""
        return any((entry.pipeline, entry.slot) == (pipeline, slot) for entry in self.entries)

    def apply(self, written: Iterable[Entry], removed: Iterable[int]) -> "Ledger":
        """The ledger without the `removed` ids, and then with the `written` entries."""
        gone = set(removed)
        entries = {entry.id: entry for entry in self.entries if entry.id not in gone}
        entries.update((entry.id, entry) for entry in written)
        stored = [*entries.values()], self.mode, self.schemas, self.columns
        return Ledger(self.table, self.revision, *stored, lost=self.lost - gone)


def column_types(columns: Columns) -> ColumnTypes:
    """Digits count only where they bar a float, so that most files have equal types."""
    return _shared(frozenset(map(_column_type, columns, columns.values())))


@lru_cache(maxsize=4096)
def _column_type(name: str, column: Column) -> tuple[str, Any, int, int]:
    return name, column.kind, column.digits if column.digits > FLOAT_DIGITS else 0, column.scale


@lru_cache(maxsize=64)
def _shared(types: ColumnTypes) -> ColumnTypes:
    """One object for many entries, since each takes kilobytes."""
    return types


def common_types(many: Iterable[ColumnTypes | None]) -> ColumnTypes | None:
    """The types that hold all of these. None if any is unknown."""
    distinct = set(many)
    if None in distinct:
        return None
    return column_types(unify(map(as_columns, filter(None, distinct))))


def as_columns(types: ColumnTypes) -> dict[str, Column]:
    return {name: Column(kind, digits, scale) for name, kind, digits, scale in types}


# Stored forms


_FIRST_COMMON = Entry._fields.index("code")
_OWN, _COMMON = Entry._fields[:_FIRST_COMMON], Entry._fields[_FIRST_COMMON:-3]


def dump_entry(entry: Entry) -> dict[str, Any]:
    """Its inputs, summaries and columns are stored once for all entries, by `dump_head`."""
    stored = dict(zip(_OWN + _COMMON, entry[:-3], strict=True))
    return stored | {"shared": [*map(_reference, entry[-3:])]}


def dump_head(ledger: Ledger) -> dict[str, Any]:
    """All of a ledger but its name, revision and entries."""
    shared = {each for e in ledger.entries for each in (e.inputs, e.summaries, e.columns)}
    return {
        "rule": ledger.mode and ledger.mode.to_json(),
        "readings": ledger.schemas,
        "types": None if ledger.columns is None else sorted(ledger.columns),
        "shared": {_reference(each): sorted(each) for each in shared if each is not None},
    }


def parse_ledger(
    table: str, revision: str, head: Mapping[str, Any], entries: Iterable[Mapping[str, Any]]
) -> Ledger:
    """Raises KeyError, TypeError or ValueError if the ledger is damaged."""
    shared: dict[str | None, Any] = {None: None}
    shared |= {key: frozenset(map(tuple, items)) for key, items in head.get("shared", {}).items()}
    own, common = itemgetter(*_OWN), itemgetter(*_COMMON[:-1])

    @cache  # Many entries then hold the same objects, which halves a large ledger's memory.
    def rest(
        values: tuple[Any, ...], inputs: str, summaries: str, columns: str, *project: str
    ) -> tuple[Any, ...]:
        return *values, project, shared[inputs] or frozenset(), shared[summaries], shared[columns]

    parsed, scrubbed = [], []
    for found in entries:
        stored = found if "shared" in found else _from_format_1(found)
        alike = rest(common(stored), *stored["shared"], *stored.get("project", ()))
        parsed.append(entry := Entry._make(own(stored) + alike))
        if stored is not found and (entry.source, entry.url) != (found["source"], found["url"]):
            scrubbed.append(entry)
    mode, types = head.get("rule"), head.get("types")
    columns = None if types is None else frozenset(map(tuple, types))
    mode = mode and parse_mode(mode)
    return Ledger(table, revision, parsed, mode, head["readings"], columns, scrubbed=scrubbed)


def _from_format_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    added: dict[str, Any] = {"host": "", "outdated": False, "position": None, "children": {}}
    added |= {"arrived_at": stored["loaded_at"], "shared": [None] * 3}
    # It kept a token that was given as a URL's user name.
    urls = [key for key in ("source", "url", "origin") if "@" in stored[key]]
    return {**added, **stored, **{key: public_url(stored[key]) for key in urls}}


@lru_cache(maxsize=1024)
def _reference(items: frozenset[Any] | None) -> str | None:
    return None if items is None else digest(sorted(items))[:12]


def check_format(found: int, where: str) -> None:
    if found > LEDGER_FORMAT:
        raise StateError(
            f"The ledger in {where} has format {found}, which is newer than this ketl's "
            f"{LEDGER_FORMAT}. Upgrade ketl."
        )


def dump_document(ledger: Ledger) -> dict[str, Any]:
    """A whole ledger as one JSON value, for a destination that keeps it in a file."""
    name = {"format": LEDGER_FORMAT, "table": ledger.table, "revision": ledger.revision}
    return name | dump_head(ledger) | {"entries": list(map(dump_entry, ledger.entries))}


def parse_document(stored: Mapping[str, Any], where: str) -> Ledger:
    check_format(stored["format"], where)
    return parse_ledger(stored["table"], stored["revision"], stored, stored["entries"])
