"""The time and peak memory of a whole process, and whether it loaded the right rows."""

import itertools
import os
import subprocess
import tempfile
import threading
import time
from contextlib import suppress

import psutil

from benchmarks.data import TOTALS


class Wrong(Exception):
    """A contestant failed, or left a wrong table."""


def measure(command, folder):
    """Seconds from start to exit, and the peak of all its processes' resident memory in MB."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("KETL_")}
    env |= {"no_proxy": "127.0.0.1"} | command.env
    # So that nobody pays for writing out what came before.
    os.sync()
    with tempfile.TemporaryFile("w+") as script, tempfile.TemporaryFile("w+") as log:
        script.write(command.stdin)
        script.seek(0)
        sizes, ended = [0], threading.Event()
        start = time.perf_counter()
        try:
            process = psutil.Popen(
                command.words,
                stdin=script,
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=folder,
                env=env,
            )
        except FileNotFoundError:
            raise Wrong(f"{command.words[0]} is not installed") from None
        watcher = threading.Thread(target=_watch, args=(process, sizes, ended))
        watcher.start()
        try:
            code = process.wait()
            seconds = time.perf_counter() - start
        finally:
            ended.set()
            watcher.join()
        if code:
            log.seek(0)
            raise Wrong(f"exit code {code}: {log.read()[-2000:]}")
    return seconds, max(sizes) / 1e6


def _watch(process, sizes, ended):
    family = [process]
    for tick in itertools.count():
        total = 0
        # Finding children reads every process on the machine, so it is done less often.
        if tick % 10 == 9:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.Error):
                total += member.memory_info().rss
        sizes.append(total)
        if ended.wait(0.025):
            return


def check(database, shape, expected):
    from sqlalchemy.exc import DBAPIError

    length = "char_length" if database.kind == "mariadb" else "length"
    sums = ", ".join(TOTALS[shape].values()).format(length=length)
    try:
        (row,) = database.rows(f"SELECT {sums} FROM bench")
    except DBAPIError as error:
        raise Wrong(f"its table cannot be read: {error.orig}") from None
    found = {name: int(value or 0) for name, value in zip(TOTALS[shape], row, strict=True)}
    if found != expected:
        raise Wrong(f"expected {expected}, found {found}")
