"""Time ketl beside the plain ways and other loaders. Example: make bench ARGS="'csv*' json" """

import argparse
import os
import platform
import signal
import sys
from fnmatch import fnmatch
from pathlib import Path

import psutil

from benchmarks.data import prepare
from benchmarks.tables import Results, markdown
from benchmarks.trials import Trials
from benchmarks.workloads import WORKLOADS


def positive(kind):
    def number(text):
        if not 0 < kind(text) < float("inf"):
            raise argparse.ArgumentTypeError("it must be more than zero")
        return kind(text)

    return number


def matching(glob):
    if found := [workload.name for workload in WORKLOADS if fnmatch(workload.name, glob)]:
        return found
    raise argparse.ArgumentTypeError(f"no workload matches {glob!r}. See --list")


def checkout(text):
    if not Path(text, "ketl/__init__.py").exists():
        raise argparse.ArgumentTypeError(f"{text} is no checkout of ketl")
    return Path(text)


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", type=matching, help="names or globs; default: all")
    add("--trials", nargs="+", default=["*"], help="names or globs of first steps, such as ketl")
    add("--slow", action="store_true", help="also run the slow peers and 30 snapshots, once each")
    add("--release", type=checkout, help="a checkout of an earlier ketl, to compare reruns with")
    add("--repeats", type=positive(int), default=3, help="default: 3")
    add("--scale", type=positive(float), default=1.0, help="multiplies the number of rows")
    add("--workers", type=positive(int), default=1, help="passed to `ketl run`")
    add("--folder", type=Path, default="build/bench", help="for data, databases and results")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--list", action="store_true", help="only describe the workloads")
    only("--prepare", action="store_true", help="only write the data")
    only("--report", action="store_true", help="only print the results so far")
    options = parser.parse_args()
    chosen = {name for names in options.workloads for name in names}
    options.workloads = [each for each in WORKLOADS if not chosen or each.name in chosen]
    options.folder = options.folder.absolute()
    workers = f"-{options.workers}-workers" if options.workers > 1 else ""
    options.results = options.folder / f"results{workers}.jsonl"
    return options


def report(options):
    memory = psutil.virtual_memory().total / 2**30
    machine = f"{os.cpu_count()} {platform.machine()} cores, {memory:.0f} GiB"
    print(f"{machine}, {platform.system()}, Python {platform.python_version()}\n")
    print(markdown(Results(options.results, options.scale), options.workloads))


def main():
    options = parse()
    if options.list:
        for each in options.workloads:
            print(f"{each.name}: {each.data.at(options.scale)}, {each.origin} to {each.into}")
    elif options.prepare:
        for each in options.workloads:
            prepare(options.folder / "data", each.data.at(options.scale))
    elif options.report:
        report(options)
    else:
        # Leave by the usual way, which stops the servers.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        options.folder.mkdir(parents=True, exist_ok=True)
        with Trials(options) as trials:
            for each in options.workloads:
                trials.run(each)
        report(options)
        sys.exit(trials.failed)


if __name__ == "__main__":
    main()
