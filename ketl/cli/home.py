"""`ketl cache` and `ketl config`, which concern ketl's own folder."""

import os
import sys

import click

from ketl.cli import options
from ketl.cli.output import Console
from ketl.extract import cache as copies
from ketl.report.wording import count, size
from ketl.state.config import data_store_in_force, meta_store_in_force
from ketl.state.home import Home
from ketl.state.layout import home_folder


@click.group(invoke_without_command=True)
@options.as_json
@click.pass_context
def cache(ctx: click.Context, as_json: bool) -> None:
    """Measure, check or clear the downloaded files.

    Alone, it shows the size.

    \b
    Example:
      ketl cache prune --older-than 7d
    """
    if not ctx.invoked_subcommand:
        ctx.invoke(measure, as_json=as_json)
    elif as_json:
        raise click.UsageError(f"Put --json after {ctx.invoked_subcommand}.")


@cache.command("size")
@options.as_json
@click.pass_obj
def measure(console: Console, as_json: bool) -> None:
    """Show how many files the cache holds, and their size.

    \b
    Example:
      ketl cache size
    """
    with Home() as home:
        files, total = copies.size(home)
    if as_json:
        console.json({"files": files, "bytes": total})
    else:
        console.line(f"The cache holds {count(files, 'file')}, {size(total)}.")


@cache.command()
@options.as_json
@click.pass_obj
def verify(console: Console, as_json: bool) -> None:
    """Hash every copy, and drop the damaged ones.

    The next run fetches those again. Exits with 1 if there were any.

    \b
    Example:
      ketl cache verify
    """
    with Home() as home:
        damaged = copies.verify(home)
    if as_json:
        console.json({"damaged": damaged})
    elif not damaged:
        console.line("Every copy in the cache is intact.")
    for url in damaged:
        console.error(f"The copy of {url} was damaged. The next run fetches it again.")
    sys.exit(1 if damaged else 0)


@cache.command()
@click.option(
    "--older-than",
    type=options.duration,
    default="30d",
    show_default=True,
    metavar="TIME",
    help="Remove copies that no run has used for this long.",
)
@options.flag("--all", "everything", help="Remove every copy.")
@options.as_json
@click.pass_obj
def prune(console: Console, older_than: float, everything: bool, as_json: bool) -> None:
    """Remove copies that are no longer in use.

    This can cost downloads, and never changes a table.

    \b
    Example:
      ketl cache prune --older-than 7d
    """
    with Home() as home:
        files, total = copies.prune(home, 0 if everything else older_than)
    if as_json:
        console.json({"files": files, "bytes": total})
    else:
        console.line(f"Removed {count(files, 'file')}, {size(total)}.")


@click.command()
@options.as_json
@click.pass_obj
def config(console: Console, as_json: bool) -> None:
    """Show the stores in force, and where each was set.

    \b
    Example:
      KETL_DATA_STORE_URL=s3://bucket/cache ketl config
    """
    stores = {
        key: {
            "class": f"{found.cls.__module__}.{found.cls.__qualname__}",
            "origin": found.origin,
            "url": found.url,
            "url_origin": found.url_origin,
        }
        for key, found in [
            ("meta_store", meta_store_in_force()),
            ("data_store", data_store_in_force()),
        ]
    }
    if as_json:
        console.json({"home": str(home_folder()), **stores})
        return
    moved = os.environ.get("KETL_HOME")
    rows = [["home", home_folder(), "KETL_HOME in the environment" if moved else "default"]]
    for key, store in stores.items():
        rows.append([key, store["class"], store["origin"]])
        rows.append([f"{key}_url", store["url"] or "", store["url_origin"]])
    console.table(["setting", "value", "from"], rows)
