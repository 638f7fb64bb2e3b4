"""What a run did, or would do."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from ketl.errors import KetlError

Reason = Literal[
    "new", "changed", "moved", "code changed", "rows missing", "forced",
    "vanished", "deselected", "superseded",
]  # fmt: skip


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
    # "held" means that another failure kept it back. In a plan, these are what would happen.
    state: Literal["loaded", "removed", "kept", "failed", "held"]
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

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def rows(self) -> int:
        """Rows written by this run, over all tables."""
        return sum(table.rows for table in self.tables)

    def add_gaps(self, source: str, paths: Iterable[str]) -> None:
        if merged := dict.fromkeys([*self.gaps.get(source, ()), *paths]):
            self.gaps[source] = list(merged)

    def to_json(self) -> dict[str, Any]:
        data = asdict(replace(self, failures=[replace(f, error=None) for f in self.failures]))
        for failure in data["failures"]:
            del failure["error"]
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Report":
        tables = [
            TableReport(**table | {"files": [FileReport(**file) for file in table["files"]]})
            for table in data["tables"]
        ]
        failures = [Failure(**failure) for failure in data["failures"]]
        return replace(cls(**data), tables=tables, failures=failures)


class RunFailed(KetlError):
    """Something failed, and everything else was loaded. `report` has the details."""

    def __init__(self, report: Report) -> None:
        lines = [f"- {failure.message}" for failure in report.failures[:20]]
        if more := len(report.failures) - len(lines):
            lines.append(f"- and {more} more")
        super().__init__("\n".join([f"The run of {report.pipeline} failed:", *lines]))
        self.report = report
