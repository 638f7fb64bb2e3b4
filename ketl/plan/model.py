"""What the planner is told, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ketl.errors import KetlError
from ketl.files import CachedFile, Identity, canonical
from ketl.ledger import Entry
from ketl.modes import Mode, Sync
from ketl.transform.transformer import Transformer

Chain = tuple[Transformer, ...]
# A file's content and its meta.
Version = tuple[str, str]
Reason = Literal[
    "new", "changed", "moved", "reverted", "rows missing", "forced", "refreshed",
    "code changed", "input changed", "types changed", "mode changed", "snapshot changed",
    "vanished", "deselected", "superseded",
]  # fmt: skip

# How the source of a combine()'s output starts.
COMBINED = "combine:"


def version_of(file: CachedFile | Entry) -> Version:
    return file.sha256, canonical(dict(file.meta)) if file.meta else ""


class RoutedFile(NamedTuple):
    """A file whose rows belong in a table, with what its entry should say."""

    file: CachedFile
    code: str
    selector: str = ""
    origin: str = ""
    slot: str = ""
    # One for each route. The output of a combine() has one, which starts at that transformer.
    chains: Sequence[Chain] = ()
    # For the output of a combine(): each of its files, and the chain that leads up to it.
    combines: Sequence[tuple[CachedFile, Chain]] = ()

    @property
    def every_chain(self) -> tuple[Chain, ...]:
        return tuple(dict.fromkeys([*self.chains, *(chain for _, chain in self.combines)]))

    @property
    def reads(self) -> Sequence[tuple[CachedFile, Chain]]:
        """Each file that must be read to make its rows, with the chain that reads it."""
        return self.combines or [(self.file, chain) for chain in self.chains]


Project = Literal["this", "doubtful", "other"]


class Missing(NamedTuple):
    """What is known of a file that the pipeline has loaded, and that is not among its files now."""

    # None if this run cannot know, as when the listing failed.
    reason: Reason | None
    # It was a part of an archive or a split table, which is still there without it.
    left: bool = False
    # No source is in a state that should cost rows, such as listing nothing at all.
    deletable: bool = True
    # How it would be routed today. Its file has content if the cache still has a copy.
    routed: RoutedFile | None = None
    # It is from a project that may have moved or may be another one.
    contested: bool = False


@dataclass(frozen=True, kw_only=True)
class Facts:
    """All that a plan depends on, apart from the files and the ledger."""

    pipeline: str
    run: str = ""
    now: str = ""
    host: str = ""
    project: tuple[str, ...] = ()
    mode: Mode = field(default_factory=Sync)
    on_missing: str | None = None
    force: bool = False
    prune: bool = False
    # By entry id. Entries that are neither here nor among the files are another pipeline's.
    missing: Mapping[int, Missing] = field(default_factory=dict)
    # Files that could not be fetched or read.
    failed: Mapping[Identity, CachedFile] = field(default_factory=dict)
    # Files that wait for a marker, or that `where` leaves out.
    waiting: Sequence[CachedFile] = ()
    # A source could not be listed.
    incomplete: bool = False
    # Why no rows can be made, such as a lookup that could not be fetched.
    blocked: KetlError | None = None
    # Those of the entries' origins that are folders on this machine.
    folders: frozenset[str] = frozenset()
    # Whose each entry is that came from another folder than its source's URL means now.
    projects: Mapping[int, Project] = field(default_factory=dict)
    # The entries that may be those of another project, whose pipeline has this one's name.
    namesakes: frozenset[int] = frozenset()
    # Those of the entries' inputs that have another digest now, each with a description.
    changed_inputs: Mapping[tuple[str, str], str] = field(default_factory=dict)
    # For entries of format 1, which recorded none: the inputs that today's code names.
    named_inputs: frozenset[tuple[str, str]] = frozenset()
    # Learned by reading the files of an earlier plan: the entries that were read under a decision
    # that has changed since, and whether the table's columns are no longer a first run's.
    outdated: frozenset[int] = frozenset()
    rebuild: bool = False
    # The outdated entries whose rows must not stay as they are, even if their files are gone.
    misread: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class Load:
    routed: RoutedFile
    reason: Reason
    replaces: tuple[Entry, ...] = ()
    # Its entry's.
    id: int = 0
    # It is read from the cache, since it has left its source.
    vanished: bool = False
    # More about the reason, such as which input changed.
    detail: str = ""
    # The entry to which a partial file adds its rows.
    extends: Entry | None = None

    @property
    def file(self) -> CachedFile:
        return self.routed.file


@dataclass(frozen=True, kw_only=True)
class Plan:
    # In natural order. The loads of one unit commit together or not at all.
    units: tuple[tuple[Load, ...], ...] = ()
    # Entries to delete that no load replaces.
    removals: tuple[Entry, ...] = ()
    # Entries to rewrite, leaving their rows alone.
    updates: tuple[Entry, ...] = ()
    # Everything commits together or not at all.
    whole: bool = False
    # The table's columns are decided anew.
    renew: bool = False
    # Whether there is anything to commit.
    commits: bool = False
    # The entries that stay and whose files could be read again, if their types had to change.
    rereadable: frozenset[int] = frozenset()

    # Partial files that are needed in full, which takes another fetch and another plan.
    incomplete: tuple[Identity, ...] = ()

    # The rest explains the plan.
    unchanged: int = 0
    # Loads that are due, and have failed or wait for a file that has.
    held: tuple[Load, ...] = ()
    # Entries whose rows are due to go, whether or not they can in this run.
    departures: tuple[tuple[Entry, Reason], ...] = ()
    kept: tuple[tuple[Entry, Reason], ...] = ()
    # Earlier versions that are current again.
    reverted: tuple[Entry, ...] = ()
    refusals: tuple[tuple[CachedFile, KetlError], ...] = ()
    # Why the table must be left alone.
    blocked: KetlError | None = None

    @property
    def loads(self) -> list[Load]:
        return [load for unit in self.units for load in unit]

    @property
    def removed(self) -> set[int]:
        """The ids of the entries that are replaced or deleted."""
        replaced = (entry for load in self.loads for entry in load.replaces)
        return {entry.id for entry in (*self.removals, *replaced)}
