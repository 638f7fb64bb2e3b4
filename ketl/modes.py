"""Which of its files' rows a table shows. The planner and the destinations both ask a Mode."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ketl.files import CachedFile


@dataclass(frozen=True)
class Mode:
    name: ClassVar[str]
    # Earlier versions of a file keep their rows, and no edit to the code redoes any.
    keeps_versions: ClassVar[bool] = False
    # The table holds its current files' rows and no others, and changes all at once.
    exclusive: ClassVar[bool] = False

    # The columns that identify a row. Every file must have them.
    key: tuple[str, ...] = ()

    @property
    def keeps_states(self) -> bool:
        """Whether the table has rows from versions that its ledger no longer lists."""
        return False

    def converts_from(self, earlier: Mode) -> bool:
        """Whether the rows that another mode stored can be rearranged without their files."""
        return True

    def snapshot(self, file: CachedFile) -> str:
        """Files that give the same text are read and committed together. "" stands alone."""
        return ""

    def following(self, changed: Collection[str], sizes: Mapping[str, int]) -> set[str]:
        """The other snapshots to read again when these change, given each one's number of files."""
        return set()

    def to_json(self) -> dict[str, Any]:
        return {"mode": self.name}


@dataclass(frozen=True)
class Sync(Mode):
    """The rows of each file's current version."""

    name = "sync"


@dataclass(frozen=True)
class Append(Mode):
    """The rows of every version of every file, each version once."""

    name = "append"
    keeps_versions = True


@dataclass(frozen=True)
class Replace(Mode):
    """Exactly the current files."""

    name = "replace"
    exclusive = True


@dataclass(frozen=True)
class Merge(Mode):
    """One row for each key: the best by `order_by`, and then from the last path."""

    name = "merge"

    order_by: tuple[str, ...] = ()
    prefer: str = "greatest"
    # The column by which the row that wins a key removes it.
    deleted: str | None = None

    def to_json(self) -> dict[str, Any]:
        settings = {"key": self.key, "order_by": self.order_by, "prefer": self.prefer}
        return super().to_json() | settings | ({"deleted": self.deleted} if self.deleted else {})


MODES: Mapping[str, type[Mode]] = {mode.name: mode for mode in (Sync, Merge, Append, Replace)}


def parse_mode(stored: Mapping[str, Any]) -> Mode:
    if stored["mode"] == "merge":
        key, order_by = tuple(stored["key"]), tuple(stored["order_by"])
        return Merge(key, order_by, stored["prefer"], stored.get("deleted"))
    return MODES[stored["mode"]]()
