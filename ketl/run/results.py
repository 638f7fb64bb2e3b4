"""What a run did, or would do."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ketl.errors import KetlError
from ketl.plan.model import Reason

# "held" means that another failure kept it back. In a plan, these are what would happen.
FileState = Literal["loaded", "removed", "kept", "failed", "held"]


@dataclass
class Failure:
    # The file, source or table that failed.
    subject: str
    message: str
    # The tables that it kept from being current.
    tables: list[str] = field(default_factory=list)
    error: KetlError | None = field(default=None, repr=False, compare=False)


@dataclass
class FileReport:
    """A file that is not simply unchanged."""

    file: str
    url: str
    state: FileState
    # None for a file that could not be fetched.
    reason: Reason | None
    rows: int = 0
    rejected: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass
class TableReport:
    name: str
    destination: str
    # False if a failure left the table behind its files.
    current: bool = True
    files: list[FileReport] = field(default_factory=list)
    unchanged: int = 0
    # The rows of all its files after the run, before "merge" picks among them.
    total_rows: int = 0
    merged: bool = False
    # If it is `merged` or a history, the rows that it shows.
    table_rows: int | None = None
    # The rows that each of its child tables shows, by name.
    children: dict[str, int] = field(default_factory=dict)
    # There was work for it apart from its files, such as an index to build or `post_sql` to run.
    upkeep: bool = False
    seconds: float = 0.0

    def count(self, state: str) -> int:
        return sum(file.state == state for file in self.files)

    @property
    def rows(self) -> int:
        """Rows written by this run."""
        return sum(file.rows for file in self.files if file.state == "loaded")

    @property
    def rejected(self) -> int:
        return sum(file.rejected for file in self.files if file.state == "loaded")


@dataclass
class Report:
    pipeline: str
    run: str
    # ISO 8601, in UTC.
    started: str
    seconds: float = 0.0
    downloads: int = 0
    # `only` or `where` left something out.
    partial: bool = False
    tables: list[TableReport] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    # By source, the paths of a DatedSource's dates that are not there.
    gaps: dict[str, list[str]] = field(default_factory=dict)
    # By source, the paths that moved to its `archive_to`.
    archived: dict[str, list[str]] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def rows(self) -> int:
        """Rows written by this run, over all tables."""
        return sum(table.rows for table in self.tables)

    def to_json(self) -> dict[str, Any]:
        tables = [
            _dump(table, _TABLE_KEYS) | {"files": [_dump(file, _FILE_KEYS) for file in table.files]}
            for table in self.tables
        ]
        failures = [_dump(failure, _FAILURE_KEYS) for failure in self.failures]
        return _dump(self, _REPORT_KEYS) | {"tables": tables, "failures": failures}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Report":
        tables = [
            TableReport(
                **_pick(table, _TABLE_KEYS),
                files=[FileReport(**_pick(file, _FILE_KEYS)) for file in table["files"]],
            )
            for table in data["tables"]
        ]
        failures = [Failure(**_pick(failure, _FAILURE_KEYS)) for failure in data["failures"]]
        return cls(**_pick(data, _REPORT_KEYS), tables=tables, failures=failures)


# The history stores these fields under these names, which are public and so cannot change.
_REPORT_KEYS = (
    *("pipeline", "run", "started", "seconds", "downloads"),
    *("partial", "gaps", "archived"),
)
_TABLE_KEYS = (
    *("name", "destination", "current", "unchanged"),
    *("total_rows", "merged", "table_rows", "children", "upkeep", "seconds"),
)
_FILE_KEYS = ("file", "url", "state", "reason", "rows", "rejected", "notes")
_FAILURE_KEYS = ("subject", "message", "tables")


def _dump(item: object, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(item, key) for key in keys}


def _pick(stored: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: stored[key] for key in keys if key in stored}


class RunFailed(KetlError):
    """Something failed, and everything else was loaded. `report` has the details."""

    def __init__(self, report: Report) -> None:
        lines = [f"- {failure.message}" for failure in report.failures[:20]]
        if more := len(report.failures) - len(lines):
            lines.append(f"- and {more} more")
        super().__init__("\n".join([f"The run of {report.pipeline} failed:", *lines]))
        self.report = report
