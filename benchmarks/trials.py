"""Runs the contestants, each time into an empty database, and records every measurement."""

import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from benchmarks import contestants, data
from benchmarks.measure import Wrong, check, measure
from benchmarks.workloads import SLOW, SLOWEST, WORKLOADS
from tests.support.servers.databases import Database, MariaDBServer, PostgresServer
from tests.support.servers.http import Web

SERVERS = {"postgres": PostgresServer, "mariadb": MariaDBServer}
LATENCY = 0.05


class Trials(ExitStack):
    def __init__(self, options):
        super().__init__()
        self.options = options
        self.started = datetime.now(UTC).isoformat()
        self.servers = {}
        self.failed = False

    def prepare(self, name):
        workload = WORKLOADS[name]
        size = workload.size(self.options.scale)
        return data.prepare(self.options.folder / "data", workload.shape, *size)

    def run(self, name):
        options, workload = self.options, WORKLOADS[name]
        folder, totals = self.prepare(name)
        for kind in options.databases or workload.databases:
            rounds = {who: self._rounds(workload, who, kind) for who in contestants.CONTESTANTS}
            # They take turns, so that a slow spell of the machine falls on all of them.
            for turn in range(max(rounds.values())):
                for who in [who for who in rounds if turn < rounds[who]]:
                    key = {"workload": name, "database": kind, "contestant": who}
                    try:
                        self._trial(key, folder, totals, last=turn + 1 == rounds[who])
                    except Wrong as error:
                        self.failed, rounds[who] = True, 0
                        self._record(key | {"step": "first", "error": str(error)})

    def _rounds(self, workload, who, kind):
        options = self.options
        chosen = who in (options.contestants or workload.contestants)
        if not chosen or kind not in contestants.CONTESTANTS[who]:
            return 0
        if workload is WORKLOADS["http"] and who != "ketl":
            return 0
        if (who, kind) in SLOWEST and not options.contestants:
            return 0
        if workload.once or who in SLOW:
            return options.slow_repeats
        return options.repeats

    def _trial(self, key, folder, totals, last):
        name, who = key["workload"], key["contestant"]
        shape = WORKLOADS[name].shape

        def step(label, command, work, database=None):
            seconds, megabytes = measure(command, work)
            if database:
                check(database, shape, totals)
            self._record(key | {"step": label, "seconds": seconds, "megabytes": megabytes})

        if name == "http":
            with _slow_site(folder) as url:
                for label in ("first", "one at a time"):
                    with self._empty(key["database"]) as (work, database):
                        command = contestants.ketl(database, url, serial=label != "first")
                        step(label, command, work, database)
            return
        with self._empty(key["database"]) as (work, database):
            if who != "ketl":
                step("first", contestants.other(who, database, folder, shape), work, database)
                return
            if name == "changed":
                folder = shutil.copytree(folder, work / "files", copy_function=os.link)
            command = contestants.ketl(database, folder, self.options.workers)
            step("first", command, work, database)
            for turn in range(self.options.repeats if last else 0):
                final = turn + 1 == self.options.repeats
                if name == "changed":
                    files = sorted(folder.iterdir())
                    totals = data.republish(files[(50 + 17 * turn) % len(files)], totals, turn)
                    step("one changed", command, work, database if final else None)
                elif name in ("census", "small"):
                    step("imports", contestants.Command(contestants.IMPORTS), work)
                    step("rerun", command, work, database if final else None)

    @contextmanager
    def _empty(self, kind):
        """An empty working folder and an empty database."""
        with tempfile.TemporaryDirectory(dir=self.options.folder, prefix="work-") as work:
            if kind not in SERVERS:
                yield Path(work), Database(kind, f"{kind}:///{work}/loaded.{kind}")
                return
            if kind not in self.servers:
                if not SERVERS[kind].program(SERVERS[kind].needs):
                    raise Wrong(f"{SERVERS[kind].needs} is not installed")
                self.servers[kind] = self.enter_context(SERVERS[kind](durable=True))
            database = self.servers[kind].create()
            try:
                yield Path(work), database
            finally:
                self.servers[kind].drop(database)

    def _record(self, result):
        outcome = result.get("error") or "{seconds:.2f} s, {megabytes:.0f} MB".format(**result)
        print(
            "{workload} {database} {contestant} {step}:".format(**result), outcome, file=sys.stderr
        )
        line = json.dumps({"started": self.started, "scale": self.options.scale} | result)
        with self.options.results.open("a") as file:
            print(line, file=file)


@contextmanager
def _slow_site(folder):
    web = Web(folder)
    paths = ["", *(path.name for path in folder.iterdir())]
    web.routes = dict.fromkeys(paths, lambda request: time.sleep(LATENCY))
    try:
        yield web.url
    finally:
        web.stop()
