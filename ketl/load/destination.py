"""A place where tables are kept, and the changes that a run asks of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from ketl.columns import Columns
from ketl.errors import Busy, KetlError, LoadError
from ketl.files import CachedFile
from ketl.ledger import Entry, Ledger, common_types
from ketl.modes import Mode, Sync
from ketl.rows import Reject, Rows


class Stale(Busy):
    """Another run committed to the table since its ledger was read, so the plan is void."""


class Refused(Exception):
    """Some of a change's rows cannot be stored. ketl tries again without their files."""

    def __init__(self, reason: str, culprits: Mapping[int, str | KetlError] = {}) -> None:
        super().__init__(reason)
        self.reason = reason
        # The reason for each entry id that is known to be at fault. Without any, ketl searches.
        self.culprits = culprits

    @classmethod
    def of(cls, culprits: Mapping[int, str | KetlError]) -> Refused:
        return cls(str(next(iter(culprits.values()))), culprits)


class RepeatedKey(LoadError):
    """Two rows, of one file or of two, have one primary key. The second file is refused."""

    def __init__(
        self, table: str, shown: str, key: Mapping[str, object], files: Sequence[CachedFile]
    ) -> None:
        self.table, self.shown, self.key, self.files = table, shown, key, files
        super().__init__(self._message(None, None))

    def at(self, first: int | None, second: int | None) -> LoadError:
        """The same with their lines, which only a reader can tell."""
        return LoadError(self._message(first, second))

    def _message(self, *lines: int | None) -> str:
        first, second = (f"line {line}" if line else "a row" for line in lines)
        other, own = self.files
        if other.identity != own.identity:
            first += f" of {other.label}"
        elif not lines[0]:
            first = "another"
        return (
            f"{own.label} cannot be in table {self.table}: {second} has the primary key "
            f"{self.shown}, and so does {first}. Drop one of them in `transform`, add a column to "
            '`primary_key`, or let mode="merge" choose.'
        )


@dataclass(frozen=True)
class Capabilities:
    """What a destination can do. How ketl stages and commits follows from these alone."""

    # A refused commit changes nothing. Otherwise it has committed all but the culprits.
    atomic: bool = True
    # One commit can hold several tables of one `scope`.
    spans_tables: bool = False
    # It can try a change and undo it, which finds the file at fault in an all-or-nothing load.
    dry_runs: bool = False
    # `stage` gains from being called while files are still being read.
    stages_early: bool = False
    # Other machines can stage rows, through `for_workers`.
    stages_from_workers: bool = False
    # A table has one set of columns, which `renew` decides anew.
    renews_columns: bool = False
    # It can add rows to an entry that it has, which incremental sources need.
    extends: bool = False
    # It keeps a child table for each of `Rows.children`.
    children: bool = False
    # The user has asked that columns stay as they are.
    frozen: bool = False
    holds_nul: bool = True


@dataclass(frozen=True)
class FileLoad:
    """A file's new rows, one `Rows` for each route, and the entries whose place they take."""

    entry: Entry
    file: CachedFile
    rows: Sequence[Rows]
    replaces: Sequence[Entry] = ()
    # The rows join those of the stored entry with this id, and displace any with the same key.
    # `entry.rows` counts both, so the destination corrects it.
    extends: bool = False


@dataclass(frozen=True, kw_only=True)
class TableChange:
    """What one commit does to one table."""

    # The table's own, which in a change of several tables may not be the one that commits.
    destination: Destination
    # As it was read, or as the last commit left it.
    ledger: Ledger
    # In natural order of their paths.
    loads: Sequence[FileLoad] = ()
    # Entries to delete, with their rows.
    removals: Sequence[Entry] = ()
    # Entries to rewrite, leaving their rows alone.
    updates: Sequence[Entry] = ()
    schemas: Mapping[str, Any] = field(default_factory=dict)
    # Refused files can split a run's loads over several commits. These are the entry ids and the
    # common columns of them all.
    planned: Collection[int] = ()
    columns: Columns = field(default_factory=dict)
    # Some of the table's files have failed, or wait for a later commit.
    incomplete: bool = False
    # All or nothing, which only a destination that is not `atomic` needs to know.
    whole: bool = False
    # Columns are decided anew, as far as the rows that stay allow.
    renew: bool = False

    @cached_property
    def removed(self) -> frozenset[int]:
        """The ids whose present rows go."""
        replaced = (entry for load in self.loads for entry in load.replaces)
        return frozenset(entry.id for entry in (*self.removals, *replaced))

    @cached_property
    def cleared(self) -> frozenset[int]:
        """The ids whose rows must not stay: an id may be reused, or have outlived its entry."""
        loaded = (load.entry.id for load in self.loads if not load.extends)
        return self.removed.union(self.ledger.lost, loaded)

    @cached_property
    def written(self) -> list[Entry]:
        """The entries to store."""
        updates = (entry for entry in self.updates if entry.id not in self.removed)
        return [*updates, *(load.entry for load in self.loads)]

    @cached_property
    def after(self) -> Ledger:
        """The ledger to store, which still needs a new revision."""
        ledger = self.ledger.apply(self.written, self.removed)
        held = [] if self.renew or ledger.columns is None else [ledger.columns]
        columns = common_types([*held, *(entry.columns for entry in ledger.entries)])
        return replace(ledger, mode=self.destination.mode, schemas=self.schemas, columns=columns)


@dataclass(frozen=True)
class Change:
    """Rows, columns and ledgers that commit in one step."""

    tables: Sequence[TableChange]
    # Raise what a commit would, and undo it all.
    dry_run: bool = False


class Stager(Protocol):
    def stage(self, table: str, entry_id: int, rows: Rows) -> Rows: ...


class Destination(ABC):
    """One loader's tables during one run. `Loader.make_destination` builds it, with no I/O.

    Write `table_for`, `revisions`, `tables`, `read` and `commit`. They are called from one thread
    and raise KetlErrors. Only `stage` and `commit` write, or create anything.
    """

    capabilities: Capabilities = Capabilities()
    mode: Mode = Sync()
    # Names the destination, without secrets. Loaders with one place share its tables.
    place: str
    # The setting that names its tables, as written.
    slot: str

    @property
    def scope(self) -> str:
        """Destinations with one scope can commit each other's tables."""
        return self.place

    @property
    def paths(self) -> Sequence[str]:
        """The files and folders that it writes on this machine, which are no hook's input."""
        return ()

    @abstractmethod
    def table_for(self, file: CachedFile) -> str:
        """The table that a file is bound for, from its identity and `meta` alone."""

    def fold(self, table: str) -> str:
        """The same for all spellings that the destination takes for one table."""
        return table

    def output_for(self, file: CachedFile) -> str | None:
        """The absolute path or URL that a file's rows become, if a source could list it."""
        return None

    def schema_groups(
        self, files: Sequence[tuple[CachedFile, Collection[str]]], known: Collection[str]
    ) -> list[str]:
        """For each file and its columns, the group of a table's files that are typed together."""
        return [""] * len(files)

    def open(self, folder: Path) -> None:  # noqa: B027
        """Called first. `folder` lasts between runs, and `folder / "scratch"` does not."""

    @abstractmethod
    def revisions(self) -> Mapping[str, str]:
        """`Ledger.revision` for each table that has a ledger here."""

    @abstractmethod
    def tables(self, pipeline: str) -> list[str]:
        """The tables with entries of this pipeline and of this destination's `slot`."""

    @abstractmethod
    def read(self, table: str) -> Ledger:
        """The table's ledger, or `Ledger(table)` if it has none."""

    def references(self, table: str) -> Collection[tuple[str, str]]:
        """The place and name of each table whose foreign keys refer to this one."""
        return ()

    def terms(self, table: str) -> object:
        """Its other settings for a table, on which two loaders of that table must agree."""
        return None

    def warnings(self, tables: Collection[str]) -> Sequence[str]:
        """What is amiss in its settings, given all of the pipeline's tables in this place."""
        return ()

    def stage(self, table: str, entry_id: int, rows: Rows) -> Rows:
        """Put rows where a commit finds them quickly, and return what to commit in their place.

        Nothing may show yet, since a result may never be committed: a worker can repeat its task,
        and an early chunk can be typed anew. If it is not, its part comes again among all of its
        file's rows. `close`, or a later run, clears up.
        """
        return rows

    def for_workers(self, table: str) -> Stager | None:
        """What is pickled and sent to other machines, to `stage` there, if they can."""
        return self

    @abstractmethod
    def commit(self, change: Change) -> Sequence[Ledger]:
        """Store each table's rows and its `after` ledger together, and return those ledgers.

        Raise `Stale` if, with other writers shut out, a revision is not the one that was read.
        Raise `Refused` for rows that cannot be stored exactly.
        """

    def count(self, table: str) -> int | None:
        """How many rows the table holds, where that can be asked."""
        return None

    def catalog(self) -> Mapping[str, str]:
        """The tables and views that hooks could query here, each view with its query."""
        return {}

    def fingerprint(self, table: str) -> str | None:
        """Text that changes with the rows of any table here, for hooks that query it."""
        return None

    def rejects(self, table: str, limit: int) -> list[tuple[int, Reject]]:
        """Some of the table's rejected rows, each with its entry's id."""
        return []

    def disconnect(self) -> None:  # noqa: B027
        """Give up connections until the next call. It comes between tables, in a run with many."""

    def close(self) -> None:  # noqa: B027
        """Release connections, and drop scratch tables or files."""
