"""`ketl watch`."""

import subprocess
import sys
import time
from collections.abc import Mapping

import click

from ketl.cli import options
from ketl.cli.output import Console
from ketl.cli.signals import Stopped

# -P, because the working folder may be one where other people leave files.
RUN = (sys.executable, "-P", "-m", "ketl", "run")
_GRACE_SECONDS = 30


@click.command()
@options.target
@click.option(
    "--every",
    type=options.interval,
    default="30s",
    show_default=True,
    metavar="TIME",
    help="The pause between rounds.",
)
@options.only
@options.where
@options.timeout
@options.workers
@options.quiet
@options.log_format
@click.pass_obj
def watch(
    console: Console,
    target: str,
    every: float,
    only: tuple[str, ...],
    where: Mapping[str, str],
    timeout: float | None,
    workers: int,
    quiet: bool,
    log_format: str,
) -> None:
    """Run again and again, loading files as they arrive.

    Each round is a new process, so edited code is picked up and memory cannot grow. A failed round
    is reported, and the next one tries again. SIGTERM or Ctrl-C stops it, with exit code 0.

    \b
    Example:
      ketl watch pipeline.py --every 30s
    """
    console.json_logs = log_format == "json"
    command = [*RUN, f"--workers={workers}", f"--log-format={log_format}"]
    command += [f"--only={name}" for name in only]
    command += [f"--where={key}={value}" for key, value in where.items()]
    command += [f"--timeout={timeout:f}"] if timeout else []
    command += ["--quiet"] if quiet else []
    command += ["--", target]
    try:
        # A pipeline that is wrong from the start is a mistake. Later, it is an edit in progress.
        if (code := _round(command)) == 2:
            sys.exit(2)
        while True:
            if code < 0:
                console.error(f"The round was killed by signal {-code}. The next one will resume.")
            time.sleep(every)
            code = _round(command)
    except Stopped:
        return


def _round(command: list[str]) -> int:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    try:
        return child.wait()
    finally:
        child.terminate()
        try:
            child.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
