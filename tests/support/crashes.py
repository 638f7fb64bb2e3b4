"""Kills real runs at random moments, and checks that no row is lost or doubled.

`python -m tests.support.crashes --kills 60` kills 60 runs on each database and in each lake.
"""

import argparse
import csv
import itertools
import multiprocessing
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

import ketl
from tests.support.interrupting import AtStatement
from tests.support.needs import ROOT
from tests.support.servers.databases import (
    KINDS,
    Database,
    MariaDBServer,
    MySQLServer,
    PostgresServer,
)

FILES = 4
# Each run is forked from a process that has these, since importing takes longer than the run.
PRELOADED = ["pandas", "duckdb", "psycopg", "sqlalchemy.dialects.mysql", "pymysql"]
PRELOADED += ["sqlalchemy.dialects.sqlite", "pyiceberg.catalog.sql"]
PRELOADED += [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("formats", "frames", "load", "run", "sources/sql", "transform", "versions")
    for path in sorted((ROOT / "ketl" / package).rglob("*.py"))
]
MODES = ("sync", "merge", "append", "replace", "history", "deletes", "increments")
MODES += ("children", "merged_children", "atomic")
MERGE = {"mode": "merge", "key": "id"}
SETTINGS = {
    "merge": MERGE,
    "history": {"mode": "history", "key": "id", "as_of": "203{number}"},
    "deletes": MERGE | {"deleted": "gone"},
    "increments": MERGE,
    "children": {"primary_key": "id"},
    "merged_children": MERGE,
    "atomic": {"primary_key": "id"},
}


class Stamp(ketl.Transformer):
    edit: int = 0
    streaming = True

    def transform(self, frame, file):
        # Every other edit renames a column, which makes a loader rebuild the table.
        return frame.assign(edit=self.edit, **{f"spare_{self.edit % 2}": 0})


class Loading(AtStatement):
    def __init__(self, pipe, fatal, writes_only):
        super().__init__(fatal, lambda: os.kill(os.getpid(), signal.SIGKILL), writes_only)
        self.pipe, self.started = pipe, False

    def expect(self, phase, files):
        if phase == "load" and not self.started:
            self.started = True
            self.pipe.send("loading")
        if self.number is not None:
            super().expect(phase, files)


def files_of(table, mode):
    if mode == "increments":
        origin = f"sqlite:///{table}/origin.db"
        return ketl.Extractor(
            ketl.SQLSource(url=origin, tables=["r"], incremental="updated", lag=1)
        )
    return ketl.Extractor(ketl.Source(url=table, pattern=r"(?P<number>\d)\.csv"))


def work(loader, table, mode, edit, folder, home, pipe, fatal, writes_only):
    os.chdir(folder)
    os.environ["KETL_HOME"] = home
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stamp = Stamp(edit=edit, children="marks" if "children" in mode else None)
    loaders = [loader]
    if mode == "atomic":
        loaders.append(ketl.DatabaseLoader(loader.url, table=f"{table}_twin", **SETTINGS[mode]))
    wiring = files_of(table, mode) >> stamp >> loaders
    pipeline = ketl.Pipeline(wiring, name=table, atomic=mode == "atomic")
    progress = Loading(pipe, fatal, writes_only)
    try:
        pipeline.run(progress=progress)
    except (KeyboardInterrupt, ketl.KetlError) as error:
        pipe.send(repr(error))
        sys.exit(1)
    pipe.send(progress.count)
    os._exit(0)  # A kill during the interpreter's slow exit would test nothing.


class Trial:
    """One table, whose files keep being republished while its runs keep being killed."""

    columns = ("id", "part", "edition", "note")
    added = ()

    def __init__(self, database, mode, random, rows, table=None):
        self.database, self.mode, self.random, self.rows = database, mode, random, rows
        self.table = table or f"crash_{mode}"
        self.editions, self.edit = [0] * FILES, 0
        Path(self.table).mkdir()
        self.context = multiprocessing.get_context("forkserver")
        self.context.set_forkserver_preload([__name__, *PRELOADED])
        self.expected = set()
        self.change(range(FILES))
        self.finish()
        self.own_tables = self.tables()

    def change(self, numbers):
        self.before = set(self.expected)
        for number in numbers:
            self.editions[number] += 1
            self.publish(number)
        current = {(number, self.editions[number], self.edit) for number in range(FILES)}
        self.expected = current | self.before if self.mode == "append" else current

    def records(self, number):
        edition, first = self.editions[number], number * self.rows
        return [(first + i, number, edition, f"row {i}") for i in range(self.rows)]

    def publish(self, number):
        with Path(self.table, f"{number}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([self.columns, *self.records(number)])

    def change_something(self):
        if self.mode != "append" and self.random.random() < 0.3:
            self.edit += 1
        self.change(self.random.sample(range(FILES), self.random.randint(1, FILES)))

    def loader(self, **settings):
        return ketl.DatabaseLoader(self.database.url, table=self.table, **settings)

    def start(self, fatal=None, writes_only=False, home=".ketl"):
        """With `fatal=0` it only counts its statements, which makes it much slower."""
        self.pipe, theirs = self.context.Pipe()
        loader = self.loader(**SETTINGS.get(self.mode, {"mode": self.mode}))
        arguments = (loader, self.table, self.mode, self.edit, os.getcwd(), home, theirs)
        process = self.context.Process(target=work, args=(*arguments, fatal, writes_only))
        process.start()
        theirs.close()
        assert (word := self.pipe.recv()) == "loading", word
        return process

    def tables(self):
        return self.database.tables(own=True)

    def stored_columns(self):
        return self.database.columns(self.table)

    def groups(self):
        return self.database.rows(
            f"SELECT part, edition, edit, count(*), count(DISTINCT id) FROM {self.table} "
            "WHERE id >= 0 GROUP BY part, edition, edit"
        )

    def state(self):
        """Which editions of which files a reader sees. Each must be there in full."""
        found = self.groups()
        assert all(row[3:] == (self.rows, self.rows) for row in found), found
        return {row[:3] for row in found}

    def check_interrupted(self):
        state = self.state()
        if self.mode == "append":
            assert self.before <= state <= self.expected, state
        elif self.mode == "replace" or any(edit != self.edit for _, _, edit in self.before):
            assert state in (self.before, self.expected), state
        else:
            assert state <= self.before | self.expected, state
            assert sorted(part for part, _, _ in state) == list(range(FILES)), state

    def finish(self, fatal=None):
        process = self.start(fatal)
        started = time.monotonic()
        process.join()
        seconds, word = time.monotonic() - started, self.pipe.recv()
        assert process.exitcode == 0, word
        assert self.state() == self.expected
        own = (name for name in self.columns if name != "marks")
        assert self.stored_columns() == [*own, "edit", f"spare_{self.edit % 2}", *self.added]
        return seconds, word

    def check_tidy(self):
        assert self.tables() == self.own_tables
        assert not list(Path(".ketl").rglob("*.arrow"))

    def kill(self, times):
        """At a random time, or just before a random statement. Only kills that land count."""
        self.change_something()
        seconds, statements = self.finish(fatal=0)
        while times:
            self.change_something()
            if times % 2:
                process = self.start(self.random.randint(statements // 3, statements * 6 // 5))
            else:
                process = self.start(fatal=0)
                process.join(self.random.uniform(0, seconds * 1.1))
                self.random.choice([process.kill, process.terminate])()
            process.join()
            times -= process.exitcode != 0
            self.check_interrupted()
            self.finish()
            self.check_tidy()

    def kill_everywhere(self, rebuild=False, step=1):
        """Before each statement that writes. A kill before a query leaves what the next would."""
        for number in itertools.count(1, step):
            self.edit += rebuild
            self.change([0])
            process = self.start(number, writes_only=True)
            process.join()
            if process.exitcode == 0:
                return number - 1
            assert process.exitcode == -signal.SIGKILL
            self.check_interrupted()
            self.finish()
            self.check_tidy()


class HistoryTrial(Trial):
    """Each file is a year's snapshot. All have the key -1, whose state each new edition changes."""

    added = ("valid_from", "valid_to")

    def records(self, number):
        return [*super().records(number), (-1, -1, self.editions[number] % 2, "shared")]

    def state(self):
        state = super().state()
        found = self.database.rows(
            f"SELECT DISTINCT part, edition, valid_from, valid_to FROM {self.table}"
        )
        windows = {(*row, int(str(a)[3]), int(str(b)[3]) if b else FILES) for *row, a, b in found}
        expected = {(part, edition, part, part + 1) for part, edition, _ in state}
        for parity, run in itertools.groupby(sorted(state), lambda row: row[1] % 2):
            parts = [part for part, _, _ in run]
            expected.add((-1, parity, parts[0], parts[-1] + 1))
        assert windows == expected
        return state


class DeletesTrial(Trial):
    """Each file adds a negative key, and in its even editions deletes the previous file's."""

    columns = (*Trial.columns, "gone")

    def records(self, number):
        rows = [(*row, "false") for row in (*super().records(number), (-2 - number, 0, 0, "new"))]
        return rows + [(-1 - number, 0, 0, "old", "true")] * (self.editions[number] % 2 == 0)

    def state(self):
        state = super().state()
        deleted = {-1 - part for part, edition, _ in state if edition % 2 == 0}
        found = self.database.rows(f"SELECT id FROM {self.table} WHERE id < 0")
        assert sorted(id for (id,) in found) == sorted({*range(-1 - FILES, -1)} - deleted)
        return state


class IncrementsTrial(Trial):
    """The files are parts of a source table. An update comes at a time up to the lag in the past,
    so some tie with the table's position and some lie before it."""

    columns = (*Trial.columns, "updated")
    clock = 0

    def publish(self, number):
        self.clock += number % 2
        updated = self.clock - (number == 2)
        with closing(sqlite3.connect(f"{self.table}/origin.db")) as origin, origin:
            origin.execute(
                "CREATE TABLE IF NOT EXISTS r "
                "(id INTEGER PRIMARY KEY, part INT, edition INT, note TEXT, updated INT)"
            )
            origin.executemany(
                f"REPLACE INTO r VALUES (?, ?, ?, ?, {updated})", self.records(number)
            )

    def finish(self, fatal=None):
        done = super().finish(fatal)
        counted = f"SELECT row_count FROM _ketl_files WHERE table_name = '{self.table}'"
        assert self.database.rows(counted) == [(FILES * self.rows,)]
        return done


class ChildrenTrial(Trial):
    """Each row has a list of two marks, which tell its edition."""

    columns = (*Trial.columns, "marks")

    def records(self, number):
        return [(*row, f"[{row[2]}, {row[2]}]") for row in super().records(number)]

    def state(self):
        parents, children = self.table, f"{self.table}_marks"
        counts = self.database.rows(
            f"SELECT count(*), count(p.id) FROM {children} c LEFT JOIN {parents} p "
            "ON p._ketl_row = c._ketl_parent AND p.edition = c.value"
        )
        assert counts == [(2 * FILES * self.rows,) * 2]
        return super().state()


class AtomicTrial(Trial):
    """The files go to two tables, which a reader must always find alike."""

    def state(self):
        state = super().state()
        twin = self.database.rows(
            f"SELECT part, edition, edit, count(*) FROM {self.table}_twin GROUP BY 1, 2, 3"
        )
        assert sorted(twin) == sorted((*each, self.rows) for each in state)
        return state

    def check_interrupted(self):
        assert self.state() in (self.before, self.expected)


TRIALS = {
    "history": HistoryTrial,
    "deletes": DeletesTrial,
    "increments": IncrementsTrial,
    "children": ChildrenTrial,
    "merged_children": ChildrenTrial,
    "atomic": AtomicTrial,
}


class LakeTrial(Trial):
    """The same for a site of `tests.support.lakes`, where no lock keeps writers apart."""

    def loader(self, **settings):
        return self.database.loader(self.table, **settings)

    def tables(self):
        return []

    def stored_columns(self):
        return list(self.database.types(self.table))

    def groups(self):
        table = self.database.arrow(self.table).group_by(["part", "edition", "edit"])
        counts = table.aggregate([("id", "count"), ("id", "count_distinct")])
        return [tuple(row.values()) for row in counts.to_pylist()]

    def race(self, times):
        """Two runs with a home each are let go together, and one is killed as it loads."""
        self.change_something()
        seconds, _ = self.finish()
        while times:
            self.change_something()
            victim = self.start(home="victim")
            os.kill(victim.pid, signal.SIGSTOP)
            pipe, rival = self.pipe, self.start()
            os.kill(victim.pid, signal.SIGCONT)
            victim.join(self.random.uniform(0, seconds * 1.5))
            victim.kill()
            victim.join()
            pipe.close()
            times -= victim.exitcode != 0
            self.check_interrupted()
            rival.join()
            assert rival.exitcode == 0, self.pipe.recv()
            assert self.state() == self.expected
            # A kill with no rival to cover for it.
            self.change_something()
            alone = self.start()
            alone.join(self.random.uniform(0, seconds))
            alone.kill()
            alone.join()
            self.check_interrupted()
            self.finish()


def kill_runs(database, kills, seed=0, rows=5_000, modes=MODES):
    chance = random.Random(f"{seed} {database.kind}")
    for number, mode in enumerate(modes):
        trial = TRIALS.get(mode, Trial)(database, mode, chance, rows)
        trial.kill(len(range(number, kills, len(modes))))


def stop_server(server, times, seed=0, rows=20_000):
    """Crash PostgreSQL while a run has a transaction open in it."""
    database = server.create()
    trial = Trial(database, "sync", random.Random(seed), rows)
    writing = "SELECT count(*) FROM pg_stat_activity WHERE backend_xid IS NOT NULL"
    while times:
        trial.change_something()
        process = trial.start()
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as watch:
            while process.is_alive() and not watch.exec_driver_sql(writing).scalar():
                time.sleep(0.002)
        server.stop(crash=True)
        process.join()
        times -= process.exitcode != 0
        server.start()
        trial.check_interrupted()
        trial.finish()
        trial.check_tidy()


def kill_in_database(database, options):
    kill_runs(database, options.kills, options.seed, rows=20_000)
    for mode in ("sync", "merge", "history", "children", "atomic") if options.everywhere else ():
        trial = TRIALS.get(mode, Trial)(database, mode, None, 10, f"rebuilt_{mode}")
        trial.kill_everywhere(rebuild=True)


def race_in_lake(site, options):
    for mode in MODES[:4]:
        with chdir(tempfile.mkdtemp(dir=".")):
            chance = random.Random(f"{options.seed} {site.kind} {mode}")
            LakeTrial(site("."), mode, chance, 20_000).race(options.kills // 4)


def main():
    from tests.support.lakes import SITES

    servers = {server.kind: server for server in (PostgresServer, MariaDBServer, MySQLServer)}
    kinds = [*KINDS, *SITES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", nargs="+", choices=kinds, default=kinds, help="only these")
    parser.add_argument("--kills", type=int, default=60, help="on each database")
    parser.add_argument("--stops", type=int, default=10, help="of PostgreSQL, in mid-load")
    parser.add_argument("--everywhere", action="store_true", help="also at each step of a rebuild")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for kind in options.on:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            if kind in SITES:
                race_in_lake(SITES[kind], options)
            elif kind in servers:
                with servers[kind](durable=True) as server:
                    kill_in_database(server.create(), options)
            else:
                kill_in_database(Database(kind, f"{kind}:///{folder}/{kind}.db"), options)
        print(f"{kind}: {options.kills} kills, no row lost or doubled", flush=True)
    if "postgres" in options.on:
        with tempfile.TemporaryDirectory() as folder, chdir(folder), PostgresServer(True) as server:
            stop_server(server, options.stops, options.seed)
        print(f"postgres: stopped {options.stops} times in mid-load, no row lost or doubled")


if __name__ == "__main__":
    main()
