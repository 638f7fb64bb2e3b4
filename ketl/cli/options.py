"""Arguments and options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from ketl.settings import seconds_in

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


duration = seconds_in


def interval(text: str | float) -> float:
    if seconds := seconds_in(text):
        return seconds
    raise ValueError("it must be more than zero.")


def _pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in values:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{text!r} is not KEY=VALUE, such as year=2019.")
        if pairs.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given twice, and no file can have both values.")
    return pairs


def _reserve(ctx: click.Context, param: click.Parameter, value: bool) -> bool:
    if value:
        ctx.obj.reserve_stdout()
    return value


def flag(*names: str, help: str, **more: Any) -> Decorator:
    return click.option(*names, is_flag=True, help=help, **more)


target = click.argument("target", default="pipeline.py")
as_json = flag("--json", "as_json", callback=_reserve, help="Print the result as JSON.")
force = flag("--force", help="Fetch and reload everything, and infer column types anew.")
prune = flag(
    "--prune", help="Delete the rows of files that have vanished or are no longer selected."
)
offline = flag("--offline", help="Use the files in the cache, and contact no remote source.")
quiet = flag("--quiet", "-q", help="Print nothing unless something fails.")
only = click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    help="Only this table (or glob), source, extractor, transformer or loader. Repeatable.",
)
where = click.option(
    "--where",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_pairs,
    help="Only files with this value, or one in FIRST..LAST, in their meta. Repeatable.",
)
timeout = click.option(
    "--timeout", type=interval, metavar="TIME", help="Fail a run that takes longer, such as 30m."
)
workers = click.option(
    "--workers",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Read and transform files in N processes.",
)
log_format = click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="With json, each log line, failure and summary is one object on standard error.",
)
