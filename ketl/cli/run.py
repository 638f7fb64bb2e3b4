"""`ketl run` and `ketl plan`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from ketl.cli import options, summary, targets
from ketl.cli.output import Console
from ketl.errors import HookError, KetlError, require
from ketl.run.results import Report, RunFailed

log = logging.getLogger("ketl.cli")


@click.command()
@options.target
@options.force
@options.prune
@options.only
@options.where
@options.offline
@options.flag("--wait", help="Wait for a run that is under way, instead of exiting with 75.")
@options.timeout
@options.workers
@click.option("--dask", metavar="ADDRESS", help="Work on the Dask cluster with this scheduler.")
@options.quiet
@options.log_format
@options.as_json
@click.pass_obj
def run(
    console: Console,
    /,
    target: str,
    dask: str | None,
    quiet: bool,
    log_format: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Bring the tables up to date.

    Exits with 0 if every table is current, 1 if a file, source or destination failed, 2 if the
    command or the pipeline is wrong, and 75 if another run is under way.

    \b
    Example:
      ketl run pipeline.py --only sales --where year=2019
    """
    if dask and settings["workers"] > 1:
        raise click.UsageError("Choose --workers or --dask: a cluster has workers of its own.")
    console.json_logs = log_format == "json"
    live = sys.stderr.isatty() and not (quiet or console.json_logs)
    console.setLevel(logging.ERROR if quiet else logging.WARNING if live else logging.INFO)
    # It dates whatever follows in a log file.
    log.info("Running %s", target)
    pipeline = targets.load(console, target)
    with ExitStack() as stack:
        if dask:
            settings["executor"] = stack.enter_context(_cluster(dask))
        if live:
            from ketl.cli.bars import bars

            settings["progress"] = stack.enter_context(bars())
        try:
            report = pipeline.run(**settings)
        except RunFailed as failure:
            report = failure.report
        except SystemExit as error:
            # Even with 0, which must mean that every table is current.
            raise HookError("A hook ended the run with sys.exit(). Raise an error.") from error
    if as_json:
        console.json(as_data(report))
    if not (quiet and report.ok):
        if console.json_logs:
            level = "info" if report.ok else "error"
            console.event(level, summary.headline(report), report=as_data(report))
        elif not as_json:
            summary.show_run(console, report)
    _finish(console, report)


@click.command()
@options.target
@options.force
@options.prune
@options.only
@options.where
@options.offline
@options.as_json
@click.pass_obj
def plan(console: Console, /, target: str, as_json: bool, **settings: Any) -> None:
    """Show what a run would do, and why.

    Changed files are fetched into the cache. The destination is left alone.

    \b
    Example:
      ketl plan pipeline.py --prune
    """
    report = targets.load(console, target).plan(**settings)
    if as_json:
        console.json(as_data(report))
    else:
        summary.show_plan(console, report)
    _finish(console, report)


def as_data(report: Report) -> dict[str, Any]:
    """The report, with the totals that a script would otherwise have to add up."""
    data: dict[str, Any] = report.to_json() | {"ok": report.ok, "rows": report.rows}
    for table, shown in zip(report.tables, data["tables"], strict=True):
        shown |= {"rows": table.rows, "rejected": table.rejected}
    return data


def _finish(console: Console, report: Report) -> None:
    if not report.ok:
        summary.show_failures(console, report.failures)
        sys.exit(1)


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    distributed = require("distributed", "dask")
    try:
        # A client that is given a malformed address takes a minute to close.
        distributed.comm.get_address_host_port(address)
    except ValueError as error:
        hint = f"{error}. A scheduler's address looks like tcp://host:8786."
        raise click.BadParameter(hint, param_hint="--dask") from None
    try:
        client = distributed.Client(address, set_as_default=False)
    except OSError as error:
        raise KetlError(
            f"No Dask scheduler answered at {address}: {error}. Start it, or correct --dask."
        ) from None
    with client:
        yield client.get_executor(pure=False)
