"""`ketl dbt`, which describes the loaded tables to dbt."""

import click
import yaml

from ketl.cli import options, targets
from ketl.cli.output import Console
from ketl.errors import KetlError
from ketl.report.dbt import sources


@click.command()
@options.target
@click.option(
    "--warn-after",
    type=options.interval,
    default="26h",
    show_default=True,
    metavar="TIME",
    help="Have `dbt source freshness` warn if no file has been loaded for this long.",
)
@click.option(
    "--error-after", type=options.interval, metavar="TIME", help="Have it fail after this long."
)
@click.pass_obj
def dbt(console: Console, target: str, warn_after: float, error_after: float | None) -> None:
    """Print a dbt sources.yml for the tables that have been loaded.

    No source is contacted.

    \b
    Example:
      ketl dbt pipeline.py --error-after 3d > models/sources.yml
    """
    console.reserve_stdout()
    limits = {"warn_after": warn_after, "error_after": error_after}
    if not (found := sources(targets.load(console, target), limits)):
        raise KetlError("The pipeline has loaded no database table yet. Run it first.")
    document = {"version": 2, "sources": found}
    console.verbatim(yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000).rstrip())


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True
