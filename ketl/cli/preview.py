"""`ketl ls` and `ketl preview`, which look at the files and load nothing."""

import math
import sys
from dataclasses import asdict
from datetime import date, time
from typing import Any

import click

from ketl.cli import options, summary, targets
from ketl.cli.output import Console
from ketl.report.assets import inventory
from ketl.report.wording import count
from ketl.run.results import RunFailed

_SAMPLES = 5
_CELL = 40
_SCREEN = 120


@click.command()
@options.target
@options.flag("--all", "everything", help="Show every file, not only the first few.")
@options.offline
@options.as_json
@click.pass_obj
def ls(console: Console, target: str, everything: bool, offline: bool, as_json: bool) -> None:
    """List each asset's files, then the unmatched and the waiting.

    Nothing is fetched.

    \b
    Example:
      ketl ls pipeline.py --all
    """
    found = inventory(targets.load(console, target), offline)
    if as_json:
        console.json(asdict(found))
    else:
        groups = [(asset.name, asset.files) for asset in found.assets]
        others = [("Matched nothing", found.unmatched), ("Waiting for a marker", found.waiting)]
        others.append(("Gaps", found.gaps))
        for title, files in groups + [group for group in others if group[1]]:
            console.line(f"{title}: {count(len(files), 'file')}", bold=True)
            shown = files if everything else files[:_SAMPLES]
            for path in shown:
                console.line(f"  {path}")
            if more := len(files) - len(shown):
                console.line(f"  and {more:,} more")
    for message in found.errors:
        console.error(message)
    sys.exit(1 if found.errors else 0)


@click.command()
@options.target
@click.option(
    "--rows",
    "-n",
    type=click.IntRange(min=0),
    default=10,
    show_default=True,
    metavar="N",
    help="How many rows of each table.",
)
@options.only
@options.where
@options.offline
@options.as_json
@click.pass_obj
def preview(console: Console, /, target: str, as_json: bool, **settings: Any) -> None:
    """Show each table's first rows and its types, before loading.

    Every file is read, since each bears on the types. The destination is left alone.

    \b
    Example:
      ketl preview pipeline.py --only sales --rows 5
    """
    try:
        frames = targets.load(console, target).preview(**settings)
    except RunFailed as failure:
        summary.show_failures(console, failure.report.failures)
        sys.exit(1)
    tables = [{"name": name, **frame.attrs, "rows": _rows(frame)} for name, frame in frames.items()]
    if as_json:
        console.json({"tables": tables})
        return
    for table in tables:
        _show(console, table["name"], table["types"], table["rows"])
        for note in table["notes"][:_SAMPLES]:
            console.line(f"{table['name']}: {note}")
    if not tables:
        console.line("No file is bound for any table.")


def _rows(frame: Any) -> list[dict[str, Any]]:
    import pyarrow as pa

    kinds = frame.attrs["types"]
    records = pa.Table.from_pandas(frame, preserve_index=False).to_pylist()
    return [{key: _plain(value, kinds[key]) for key, value in row.items()} for row in records]


def _plain(value: Any, kind: str) -> Any:
    """What JSON can hold. Decimals become text, which keeps their digits."""
    if kind == "date" and value is not None:
        value = value.date()  # pandas holds dates as timestamps.
    if isinstance(value, date | time):
        return value.isoformat()
    finite = isinstance(value, float) and math.isfinite(value)
    return value if finite or isinstance(value, int | None) else str(value)


def _show(console: Console, name: str, types: dict[str, str], rows: list[dict[str, Any]]) -> None:
    console.line(f"{name}: {count(len(types), 'column')}", bold=True)
    cells = [[_cell(row[column]) for column in types] for row in rows]
    upright = [list(types), list(types.values()), *cells]
    if sum(max(map(len, column)) + 2 for column in zip(*upright, strict=True)) > _SCREEN:
        # Too wide for a screen, so each column gets a line.
        lines = zip(types, types.values(), *cells, strict=True)
        console.table(["column", "type", *map(str, range(1, len(rows) + 1))], lines)
    elif types:
        console.table(upright[0], upright[1:])
    console.line()


def _cell(value: Any) -> str:
    text = "<null>" if value is None else str(value)
    return text if len(text) <= _CELL else f"{text[: _CELL - 3]}..."
