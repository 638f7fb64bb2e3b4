"""The time and peak memory of a whole process."""

import itertools
import os
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil


class Wrong(Exception):
    """A contestant failed, or left a wrong table."""


@dataclass
class Command:
    words: list
    stdin: str = ""
    env: dict = field(default_factory=dict)


def measure(command, folder):
    """Seconds from start to exit, CPU seconds, and the peak of its processes' memory in MB."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("KETL_")}
    env |= {"no_proxy": "127.0.0.1"} | command.env
    # So that nobody pays for writing out what came before.
    os.sync()
    with tempfile.TemporaryFile("w+") as script, tempfile.TemporaryFile("w+") as log:
        script.write(command.stdin)
        script.seek(0)
        sizes, ended = [0], threading.Event()
        start, cpu = time.perf_counter(), _children_cpu()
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
    return {"seconds": seconds, "cpu": _children_cpu() - cpu, "memory": max(sizes) / 1e6}


def _children_cpu():
    times = os.times()
    return times.children_user + times.children_system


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
