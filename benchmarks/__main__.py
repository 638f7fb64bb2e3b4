"""Time ketl beside other loaders. Example: make bench ARGS="-w census -d sqlite -c ketl own" """

import argparse
import os
import platform
import signal
import sys
from pathlib import Path

import psutil

from benchmarks.contestants import CONTESTANTS, DATABASES
from benchmarks.tables import Results, markdown
from benchmarks.trials import Trials
from benchmarks.workloads import WORKLOADS


def positive(kind):
    def number(text):
        if not 0 < kind(text) < float("inf"):
            raise argparse.ArgumentTypeError("it must be more than zero")
        return kind(text)

    return number


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("-d", "--databases", nargs="+", choices=DATABASES, help="default: each workload's own")
    add("-c", "--contestants", nargs="+", choices=CONTESTANTS, help="default: each workload's own")
    add("--repeats", type=positive(int), default=3, help="default: 3")
    add("--slow-repeats", type=positive(int), default=1, help="for dlt, pandas and tenfold inputs")
    add("--scale", type=positive(float), default=1.0, help="multiplies the number of rows")
    add("--workers", type=positive(int), default=1, help="passed to `ketl run`")
    add("--folder", type=Path, default="build/bench", help="for data, databases and results")
    add("--prepare", action="store_true", help="only write the data")
    add("--report", action="store_true", help="only print the results so far")
    options = parser.parse_args()
    options.folder = options.folder.absolute()
    workers = f"-{options.workers}-workers" if options.workers > 1 else ""
    options.results = options.folder / f"results{workers}.jsonl"
    return options


def main():
    options = parse()
    # Leave by the usual way, which stops the servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with Trials(options) as trials:
        for name in [] if options.report else options.workloads:
            (trials.prepare if options.prepare else trials.run)(name)
    if not options.prepare:
        memory = psutil.virtual_memory().total / 2**30
        machine = f"{os.cpu_count()} {platform.machine()} cores, {memory:.0f} GiB"
        print(f"{machine}, {platform.system()}, Python {platform.python_version()}\n")
        print(markdown(Results(options.results, options.scale)))
    sys.exit(trials.failed)


if __name__ == "__main__":
    main()
