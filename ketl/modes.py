"""Which of its files' rows a table shows. The planner and the destinations both ask a Mode."""

from __future__ import annotations

import json
import re
from bisect import bisect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, ClassVar

from ketl.errors import LoadError
from ketl.files import CachedFile, canonical
from ketl.settings import suggest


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
        return not isinstance(earlier, History)

    def snapshot(self, file: CachedFile) -> str:
        """Files that give the same text are read and committed together. "" stands alone."""
        return ""

    def following(self, changed: Collection[str], sizes: Mapping[str, int]) -> set[str]:
        """The snapshots to read again when these change, given each loaded one's files."""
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


@dataclass(frozen=True)
class History(Mode):
    """A row for each state of each key, with the window in which it held."""

    name = "history"

    # A template over a file's meta. With none, all files are one snapshot, dated by its arrival.
    as_of: str | None = None
    # The columns whose change opens a row. Empty means all.
    track: tuple[str, ...] = ()
    valid_columns: tuple[str, ...] = ("valid_from", "valid_to")

    @property
    def keeps_states(self) -> bool:
        return not self.as_of

    def converts_from(self, earlier: Mode) -> bool:
        return earlier == self

    def snapshot(self, file: CachedFile) -> str:
        return self.moment(file).isoformat(timespec="microseconds") if self.as_of else "latest"

    def following(self, changed: Collection[str], sizes: Mapping[str, int]) -> set[str]:
        """The next snapshot may come to open rows. The table cannot say which of its files has
        them, nor what it had in the columns that are not tracked."""
        loaded = sorted(sizes)
        places = {bisect(loaded, snapshot) for snapshot in changed} - {len(loaded)}
        return {loaded[at] for at in places if self.track or sizes[loaded[at]] > 1}

    def moment(self, file: CachedFile) -> datetime:
        """When the file's snapshot starts to hold, in UTC."""
        day = self.stated(file)
        return day if isinstance(day, datetime) else datetime(*day.timetuple()[:3], tzinfo=UTC)

    def stated(self, file: CachedFile) -> date:
        """The day or the instant that `as_of` gives for a file."""
        # As the ledger gives it back, so that a file and its entry agree.
        meta = {k: v for k, v in json.loads(canonical(dict(file.meta))).items() if v is not None}
        try:
            text = str(self.as_of).format_map(meta)
        except KeyError as error:
            problem = (
                f"needs {error.args[0]!r} in file.meta, which a source's `pattern` can supply. "
                + suggest(str(error.args[0]), meta)
            )
        except (ValueError, TypeError, AttributeError, IndexError) as error:
            problem = f"does not fit its meta: {error}."
        else:
            try:
                return _parse_time(text)
            except (ValueError, OverflowError):
                problem = (
                    f"gives {text!r}, which is no date. It must give an ISO year, month, date or "
                    "time, such as 2031-01-31. Mend `as_of` or the source's `pattern`, or leave "
                    "the file out."
                )
        raise LoadError(f"{file.label} was not loaded: as_of {self.as_of!r} {problem}")

    def to_json(self) -> dict[str, Any]:
        settings = {"key": self.key, "as_of": self.as_of, "track": self.track}
        return super().to_json() | settings | {"valid_columns": self.valid_columns}


def _parse_time(text: str) -> date:
    """A year or a month means its first day, and a time with no zone is in UTC."""
    if match := re.fullmatch(r"(\d{4})(?:-(\d\d?)(?:-(\d\d?))?)?", text):
        return date(*map(int, match.groups("1")))
    # Python would take any character for the T, and so read 2031-01-31-02 as two o'clock.
    if not re.search(r"\d[T ]\d", text):
        return date.fromisoformat(text)
    time = datetime.fromisoformat(text)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


MODES: Mapping[str, type[Mode]] = {
    mode.name: mode for mode in (Sync, Merge, Append, Replace, History)
}


def parse_mode(stored: Mapping[str, Any]) -> Mode:
    if stored["mode"] == "merge":
        key, order_by = tuple(stored["key"]), tuple(stored["order_by"])
        return Merge(key, order_by, stored["prefer"], stored.get("deleted"))
    if stored["mode"] == "history":
        key, track = tuple(stored["key"]), tuple(stored["track"])
        return History(key, stored["as_of"], track, tuple(stored["valid_columns"]))
    return MODES[stored["mode"]]()
