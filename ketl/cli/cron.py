"""`ketl cron`."""

import os
import re
import shlex
from pathlib import Path

import click

from ketl.cli import options, targets
from ketl.cli.output import Console, printable
from ketl.cli.run import run
from ketl.cli.watch import RUN
from ketl.errors import DefinitionError

# They decide which state, code and stores a run uses, and hold no secret.
_CARRIED = ("KETL_HOME", "KETL_META_STORE", "KETL_DATA_STORE", "PYTHONPATH")
_NICKNAMES = {"@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_FIELDS = ((0, 59, ()), (0, 23, ()), (1, 31, ()), (1, 12, _MONTHS), (0, 7, _DAYS))
_ITEM = re.compile(r"(?:\*|(\w+)-(\w+))(?:/[1-9][0-9]*)?|(\w+)", re.ASCII)
# MAX_COMMAND in the crons that descend from Vixie's, less a terminator and a line end.
_LONGEST = 998


def _schedule(text: str) -> str:
    fields = text.split()
    if text in _NICKNAMES or (len(fields) == 5 and all(map(_is_field, fields, _FIELDS))):
        return " ".join(fields)
    raise ValueError(
        f"{text!r} is not a schedule. Give minute, hour, day, month and weekday, "
        "as in '30 6 * * 1-5', or a name such as @daily."
    )


def _is_field(text: str, limits: tuple[int, int, tuple[str, ...]]) -> bool:
    low, high, names = limits
    items = [_ITEM.fullmatch(item) for item in text.lower().split(",")]
    values = [value for item in items if item for value in item.groups() if value]
    return all(items) and all(v in names or (v.isdigit() and low <= int(v) <= high) for v in values)


def _quote(word: str) -> str:
    """Quote a word for cron and for the shell behind it.

    cron ends a command at a bare `%`, even in quotes. Outside quotes, `\\%` is right both for
    cron and for a shell into which the line is pasted. Some crons halve two backslashes in a
    row, so the quotes close after each.
    """
    if printable(word) != word:
        raise DefinitionError(f"A crontab line cannot hold the control character in {word!r}.")
    pieces = re.findall(r"%|[^%\\]*\\|[^%\\]+", word)
    return "".join(r"\%" if piece == "%" else shlex.quote(piece) for piece in pieces) or "''"


def _left_behind(env_file: str | None) -> list[str]:
    """Variables that are set here, and that cron's run will lack."""
    words = re.findall(r"\w+", Path(env_file).read_text("latin-1")) if env_file else []
    return sorted(os.environ.keys() - {"HOME", "LOGNAME", "PATH", "SHELL", *_CARRIED, *words})


@click.command()
@options.target
@click.argument("run_options", nargs=-1, metavar="[-- RUN_OPTIONS]")
@click.option(
    "--schedule",
    type=_schedule,
    default="0 * * * *",
    show_default=True,
    metavar="WHEN",
    help="Five crontab fields, or a name such as @daily.",
)
@click.option(
    "--env-file",
    type=click.Path(exists=True, dir_okay=False),
    help="A file of NAME=value lines for the shell to read first, such as passwords.",
)
@click.option(
    "--log",
    type=click.Path(dir_okay=False),
    help="Append all output to this file, instead of running quietly for cron's mail.",
)
@click.pass_obj
def cron(
    console: Console,
    target: str,
    run_options: tuple[str, ...],
    schedule: str,
    env_file: str | None,
    log: str | None,
) -> None:
    """Print a crontab line that runs the pipeline from this folder.

    Options after -- go to `ketl run`.

    \b
    Example:
      ketl cron pipeline.py --schedule '30 6 * * *' -- --timeout 1h
    """
    if target.startswith("-"):
        target, run_options = "pipeline.py", (target, *run_options)
    run.make_context("run", [target, *run_options], parent=click.get_current_context().parent)
    console.reserve_stdout()
    where, name = targets.split(target)
    # With an environment of its own, the pipeline may not be importable in this one.
    if not (env_file and (isinstance(where, str) or where.is_file())):
        targets.load(console, target)
    if log and not Path(log).absolute().parent.is_dir():
        # The shell would give up before it started ketl.
        raise DefinitionError(f"--log: the folder {Path(log).parent} does not exist. Create it.")
    absent = _left_behind(env_file)
    if isinstance(where, Path):
        read = re.findall(r"""["'{]([A-Z][A-Z0-9_]+)["'}]""", where.read_text("latin-1"))
        if names := ", ".join(key for key in absent if key in read):
            remedy = f"Add each to {env_file}." if env_file else "Use --env-file."
            console.event("warning", f"cron will not set {names}. {remedy}")
        target = f"{where.absolute()}:{name}" if name else str(where.absolute())

    steps = [f"cd {_quote(os.getcwd())}"]
    if env_file:
        steps += ["set -a", f". {_quote(os.path.abspath(env_file))}"]
    carried = {key: os.environ[key] for key in _CARRIED if os.environ.get(key)}
    if "KETL_HOME" in carried:
        carried["KETL_HOME"] = os.path.abspath(os.path.expanduser(carried["KETL_HOME"]))
    words = [f"{key}={_quote(value)}" for key, value in carried.items()]
    words += map(_quote, [*RUN, target, *run_options])
    words.append(f">> {_quote(os.path.abspath(log))} 2>&1" if log else "--quiet")
    command = " && ".join([*steps, " ".join(words)])
    if len(os.fsencode(command)) > _LONGEST:
        raise DefinitionError(
            f"cron takes commands of at most {_LONGEST} bytes, and this one is longer. "
            "Use shorter paths, or have cron call a script."
        )
    if left := [key for key in absent if re.fullmatch("KETL_.*_URL", key)]:
        raise DefinitionError(
            f"cron would run without {', '.join(left)}, which may hold a password and so "
            "stays out of the line. Put it in a file, and name that with --env-file."
        )
    console.verbatim(f"{schedule} {command}")
