"""A run's or a plan's report, in words."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ketl.cli.output import Console
from ketl.errors import HookError
from ketl.report.wording import count, table_labels
from ketl.run.results import Failure, FileReport, Report, TableReport

_LINES = 20
_GAPS = 5
_TRACEBACKS = 3
_PLANNED = {"loaded": "load", "removed": "remove", "kept": "keep", "failed": "fail", "held": "hold"}

# How many lines a file had skipped, and their text.
_PARTICULARS = re.compile(r"^skipped [\d,]+|: .*")


def files_in(report: Report, state: str) -> int:
    """A file counts once, however many tables it feeds."""
    return len(
        {(f.file, f.url) for table in report.tables for f in table.files if f.state == state}
    )


def _archived(report: Report) -> int:
    return sum(map(len, report.archived.values()))


def _labelled(report: Report) -> list[tuple[str, TableReport]]:
    labels = table_labels((table.destination, table.name) for table in report.tables)
    return list(zip(labels, report.tables, strict=True))


def headline(report: Report) -> str:
    loaded, removed = files_in(report, "loaded"), files_in(report, "removed")
    parts = [f"loaded {count(report.rows, 'row')} from {count(loaded, 'file')}"] if loaded else []
    parts += [f"removed the rows of {count(removed, 'file')}"] if removed else []
    parts += [f"archived {count(moved, 'file')}"] if (moved := _archived(report)) else []
    upkept = sum(table.upkeep for table in report.tables)
    parts += [f"updated {count(upkept, 'table')}"] if upkept else []
    parts += [count(len(report.failures), "failure")] if report.failures else []
    if report.partial and not any(table.files or table.unchanged for table in report.tables):
        parts = parts or ["no file matches --only or --where"]
    cost = f"{count(report.downloads, 'download')}, {report.seconds:.1f} s"
    return f"{report.pipeline}: {', '.join(parts) or 'nothing changed'} ({cost})"


def _total(table: TableReport) -> int | None:
    return table.table_rows if table.merged or table.table_rows is not None else table.total_rows


def _notes(report: Report) -> list[str]:
    """Each thing once, however many files it concerns."""
    files: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name, table in _labelled(report):
        for file in table.files:
            for note in file.notes:
                kind = _PARTICULARS.sub("", note) if note.startswith("skipped") else note
                files[kind].append((f"{name}: {file.file}", note))
    lines = []
    for (first, note), *more in files.values():
        others = f" and {count(len(more), 'more file')}" if more else ""
        alike = ", or the like" if any(other != note for _, other in more) else ""
        lines.append(f"{first}{others}: {note}{alike}")
    return lines


def show_run(console: Console, report: Report) -> None:
    scattered = len({table.destination for table in report.tables}) > 1
    rows = [
        {
            "table": table.name,
            "destination": table.destination if scattered else "",
            "files loaded": table.count("loaded"),
            "unchanged": table.unchanged,
            **{state: table.count(state) for state in ("removed", "kept", "failed", "held")},
            "rows loaded": table.rows,
            "rejected": table.rejected,
            # A destination that is out of reach has not been counted, and is not empty.
            "total rows": _total(table) or (0 if table.current else ""),
            "rows before merge": table.total_rows if table.merged else "",
        }
        for table in report.tables
    ]
    if rows:
        rare = {"destination", "removed", "kept", "failed", "held", "rejected"}
        rare.add("rows before merge")
        header = [key for key in rows[0] if key not in rare or any(row[key] for row in rows)]
        console.table(header, [[row[key] for key in header] for row in rows])
    for name, table in _labelled(report):
        show_children(console, name, table.children)
    files = [(f"{name}: {file.file}", file) for name, t in _labelled(report) for file in t.files]
    kept = [(name, file.reason) for name, file in files if file.state == "kept"]
    show_some(console, [f"{name}: {reason}, and its rows are kept" for name, reason in kept])
    rejected = [(name, count(file.rejected, "row")) for name, file in files if file.rejected]
    show_some(console, [f"{name}: {number} rejected" for name, number in rejected])
    show_some(console, _notes(report))
    show_gaps(console, report.gaps)
    console.line(headline(report), fg="green" if report.ok else "red")


def show_plan(console: Console, report: Report) -> None:
    for name, table in _labelled(report):
        console.line(f"{name}: {count(table.unchanged, 'file')} unchanged", bold=True)
        for state, verb in _PLANNED.items():
            files = [file for file in table.files if file.state == state]
            show_some(console, [f"  {verb:6} {file.file} ({_why(file)})" for file in files])
        show_children(console, name, table.children)
        if table.upkeep:
            console.line(
                "  update it apart from its files, as after an edit to indexes or post_sql"
            )
    for source, paths in report.archived.items():
        console.line(f"{source}:", bold=True)
        show_some(console, [f"  archive {path}" for path in paths])
    show_gaps(console, report.gaps)
    loads, removals = files_in(report, "loaded"), files_in(report, "removed")
    steps = [f"load {count(loads, 'file')}"] if loads else []
    steps += [f"remove the rows of {count(removals, 'file')}"] if removals else []
    steps += [f"archive {count(moves, 'file')}"] if (moves := _archived(report)) else []
    upkept = sum(table.upkeep for table in report.tables)
    steps += [f"update {count(upkept, 'table')}"] if upkept else []
    steps += [] if report.ok else ["fail"]
    work = f"would {' and '.join(steps)}" if steps else "has nothing to do"
    console.line(f"A run of {report.pipeline} {work}.")


def show_children(console: Console, table: str, children: Mapping[str, int]) -> None:
    if listed := ", ".join(f"{name} ({count(rows, 'row')})" for name, rows in children.items()):
        console.line(f"Child tables of {table}: {listed}")


def show_gaps(console: Console, gaps: Mapping[str, Sequence[str]]) -> None:
    """The latest few, since a series of working days has many."""
    for source, paths in gaps.items():
        shown = ["...", *paths[-_GAPS:]] if len(paths) > _GAPS else paths
        console.line(f"{source} has {count(len(paths), 'gap')}: {', '.join(shown)}")


def _why(file: FileReport) -> str:
    reason = file.reason or "not fetched"
    # Its first note then says which input it was.
    return ", ".join(
        file.notes if reason == "input changed" and file.notes else [reason, *file.notes]
    )


def show_some(console: Console, lines: Sequence[str]) -> None:
    for line in lines[:_LINES]:
        console.line(line)
    if len(lines) > _LINES:
        console.line(f"  and {len(lines) - _LINES:,} more, which --json lists")


def show_failures(console: Console, failures: Sequence[Failure]) -> None:
    """JSON logs get them all. A person gets the first few, since one cause can fail every file."""
    shown = failures if console.json_logs else failures[: 5 * _LINES]
    hooks = 0
    for failure in shown:
        hooks += isinstance(failure.error, HookError)
        error = failure.error if console.json_logs or hooks <= _TRACEBACKS else None
        console.error(failure.message, error, subject=failure.subject, tables=failure.tables)
    if more := len(failures) - len(shown):
        console.error(f"and {count(more, 'more failure')}, which --json lists")
