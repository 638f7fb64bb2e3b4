"""`ketl status`, `history`, `trace` and `report`, which look at what was loaded."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from ketl.cli import options, summary, targets
from ketl.cli.output import Console
from ketl.cli.run import as_data
from ketl.errors import KetlError
from ketl.report import status as statuses
from ketl.report import trace as traces
from ketl.report.wording import ago, moment, plain, size, table_labels

_RARE = ("kept", "outdated", "rejected")
_ELSEWHERE = "If the pipeline has run, use the working folder and KETL_HOME of its runs."


@click.command()
@options.target
@click.option(
    "--max-age",
    type=options.duration,
    metavar="TIME",
    help="Exit with 1 if a table has had no success for this long, such as 26h.",
)
@options.as_json
@click.pass_obj
def status(console: Console, target: str, max_age: float | None, as_json: bool) -> None:
    """Show each table's rows, files, last success and failures.

    No source is contacted.

    \b
    Example:
      ketl status pipeline.py --max-age 26h
    """
    found = statuses.status(targets.load(console, target), max_age)
    if as_json:
        console.json(asdict(found))
    else:
        _show_status(console, found)
    if found.error:
        raise KetlError(found.error)
    if found.stale:
        labels = table_labels((table.destination, table.name) for table in found.tables)
        names = ", ".join(n for n, table in zip(labels, found.tables, strict=True) if table.stale)
        console.error(f"Stale: {names or found.pipeline} had no success within --max-age.")
        sys.exit(1)


def _show_status(console: Console, found: statuses.Status) -> None:
    ran = f"last run {ago(found.last_run)}" if found.last_run else "no run in the history"
    console.line(f"{found.pipeline}: {ran}", bold=True)
    for key, value in [*found.extra.items(), *((p["name"], p["extra"]) for p in found.parts)]:
        console.line(f"  {key}: {plain(value)}")
    columns = ["name", "state", "rows", "files"]
    columns += [key for key in _RARE if any(getattr(table, key) for table in found.tables)]
    if len({table.destination for table in found.tables}) > 1:
        columns.insert(1, "destination")
    rows = [
        [
            *(getattr(table, key) for key in columns),
            f"{moment(time)} ({ago(time)})" if (time := table.last_success) else "never",
        ]
        for table in found.tables
    ]
    if rows:
        console.table(["table", *columns[1:], "last success"], rows)
    elif not found.error:
        console.line("No table has been loaded yet." + ("" if found.last_run else f" {_ELSEWHERE}"))
    for table in found.tables:
        summary.show_children(console, table.name, table.children)
    positions = [(t.name, *each) for t in found.tables for each in t.positions.items()]
    summary.show_some(console, [f"{t}: {path} is loaded up to {at}" for t, path, at in positions])
    summary.show_gaps(console, found.gaps)
    if found.failures:
        console.line("Failures:", fg="red", bold=True)
        lines = [line for failure in found.failures for line in failure["message"].split("\n")]
        summary.show_some(console, [f"  {line}" for line in lines])


@click.command()
@options.target
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(min=1),
    default=20,
    show_default=True,
    metavar="N",
    help="How many of the latest runs.",
)
@options.as_json
@click.pass_obj
def history(console: Console, target: str, limit: int, as_json: bool) -> None:
    """Show the latest runs, oldest first.

    \b
    Example:
      ketl history pipeline.py --limit 5
    """
    pipeline = targets.load(console, target)
    runs = pipeline.history()[-limit:]
    if as_json:
        console.json([as_data(run) for run in runs])
    elif runs:
        header = ["started", "run", "result", "files", "rows", "time", "first failure"]
        rows = [
            [
                moment(run.started),
                run.run,
                "ok" if run.ok else "failed",
                summary.files_in(run, "loaded"),
                run.rows,
                f"{run.seconds:.1f} s",
                "" if run.ok else run.failures[0].message,
            ]
            for run in runs
        ]
        console.table(header, rows)
    else:
        console.line(f"The history has no run of {pipeline.name}. {_ELSEWHERE}")


@click.command()
@click.argument("arguments", nargs=-1, required=True, metavar="[TARGET] FILE")
@options.as_json
@click.pass_obj
def trace(console: Console, arguments: tuple[str, ...], as_json: bool) -> None:
    """Show where a row came from: URL, hash, code version and run.

    FILE is the row's _ketl_file, or a file's path, name, URL or glob.

    \b
    Example:
      ketl trace pipeline.py 2024/sales.csv
    """
    if len(arguments) > 2:
        raise click.UsageError("Give one FILE, after the TARGET if it is not pipeline.py.")
    target, file = ("pipeline.py", *arguments)[-2:]
    entries = traces.trace(targets.load(console, target), file)
    if as_json:
        console.json(entries)
        return
    for entry in entries:
        console.line(entry["file"], bold=True)
        facts = {
            "_ketl_file": entry["id"],
            "table": f"{entry['table']} in {entry['destination']}",
            "url": entry["url"] + (" (no longer there)" if entry["vanished"] else ""),
            "meta": plain(entry["meta"]),
            "as of": entry["as_of"],
            "position": entry["position"],
            "sha256": entry["sha256"],
            "size": size(entry["size"]),
            "rows": f"{entry['rows']:,}",
            "children": ", ".join(f"{path} {rows:,}" for path, rows in entry["children"].items()),
            "rejected": entry["rejected"],
            "version": ""
            if entry["versions"] == 1
            else "current"
            if entry["current"]
            else "earlier",
            "code version": entry["code"] + (" (outdated)" if entry["outdated"] else ""),
            "inputs": ", ".join(entry["inputs"]),
            "run": f"{entry['run']} of {entry['pipeline']}",
            "loaded": f"{moment(entry['loaded_at'])} ({ago(entry['loaded_at'])})",
        }
        for label, value in facts.items():
            if value:
                console.line(f"  {label:13} {value}")


@click.command()
@options.target
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    show_default=True,
    help="Where to write the page.",
)
@click.option(
    "--max-age",
    type=options.duration,
    metavar="TIME",
    help="Show a table as stale if it has had no success for this long.",
)
@options.quiet
@click.pass_obj
def report(console: Console, target: str, output: Path, max_age: float | None, quiet: bool) -> None:
    """Write one HTML page on tables, runs, files and failures.

    The page makes no outside request.

    \b
    Example:
      ketl report pipeline.py --output report.html
    """
    from ketl.report.page import render

    if output.suffix in (".py", ".yaml", ".yml"):
        raise click.UsageError(f"--output would overwrite {output}. Name an .html file there.")
    page = render(targets.load(console, target), max_age)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise KetlError(f"{output} cannot be written: {error.strerror}. Change --output.") from None
    if not quiet:
        console.line(f"Wrote {output}")
