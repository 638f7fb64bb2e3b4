import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import ketl
from tests.support import crashes
from tests.support.first_runs import HISTORIES
from tests.support.servers.databases import PostgresServer

SCRIPT = """
import resource, signal, sys
import ketl

class Pausing(ketl.Progress):
    paused = False

    def expect(self, phase, files):
        if phase == "load" and "pause" in sys.argv and not self.paused:
            self.paused = True
            print("paused", flush=True)
            sys.stdin.readline()

if "full" in sys.argv:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[-1]),) * 2)
rows = ketl.Extractor("in") >> ketl.CSVTransformer()
pipeline = ketl.Pipeline(rows >> ketl.DatabaseLoader({url!r}, table="t"))
if __name__ == "__main__":
    pipeline.run(progress=Pausing())
"""


def project(database, rows=3):
    Path("pipeline.py").write_text(SCRIPT.format(url=database.url))
    publish(1, rows)


def publish(edition, rows=3):
    Path("in").mkdir(exist_ok=True)
    Path("in/a.csv").write_text("id,edition\n" + "".join(f"{i},{edition}\n" for i in range(rows)))


def python(*arguments, home=".ketl"):
    return subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | {"KETL_HOME": home},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finished(process):
    output = process.communicate("")[0]
    return process.returncode, output


def editions(database):
    return database.rows("SELECT edition, count(*) FROM t GROUP BY edition")


def test_killed_runs_lose_and_double_nothing(database):
    crashes.kill_runs(database, kills=4, rows=1_000, modes=("sync", "merge"))


def test_killed_runs_keep_a_history_deletions_and_increments(sqlite):
    crashes.kill_runs(sqlite, kills=6, rows=100, modes=("history", "deletes", "increments"))


@pytest.mark.parametrize(
    ("kind", "modes"), [("sqlite", ["merged_children"]), ("mariadb", ["children", "atomic"])]
)
def test_killed_runs_keep_related_tables_in_step(kind, modes, request):
    crashes.kill_runs(request.getfixturevalue(kind), kills=2 * len(modes), rows=100, modes=modes)


def test_a_kill_before_each_statement_of_a_load_loses_nothing(sqlite):
    assert crashes.Trial(sqlite, "sync", None, rows=10).kill_everywhere() > 10


@pytest.mark.parametrize(("kind", "mode", "step"), [("mysql", "sync", 1), ("mariadb", "merge", 3)])
def test_kills_between_the_statements_of_a_rebuild_lose_nothing(kind, mode, step, request):
    trial = crashes.Trial(request.getfixturevalue(kind), mode, None, rows=10)
    assert trial.kill_everywhere(rebuild=True, step=1 if HISTORIES else step) > 10


def test_postgres_stopped_in_mid_load(postgres_server):
    with PostgresServer(durable=True) as server:
        crashes.stop_server(server, times=1)


@pytest.mark.parametrize("limit", [100_000, 900_000], ids=["while reading", "while loading"])
def test_a_full_disk_leaves_the_old_rows(sqlite, limit):
    project(sqlite)
    assert finished(python("pipeline.py"))[0] == 0
    publish(2, 50_000)
    code, output = finished(python("pipeline.py", "full", str(limit)))
    assert code == 1
    assert "RunFailed" in output
    assert editions(sqlite) == [(1, 3)]
    assert finished(python("pipeline.py"))[0] == 0
    assert editions(sqlite) == [(2, 50_000)]


def test_a_second_run_exits_75_or_waits_and_a_dead_runs_lock_is_free(sqlite):
    project(sqlite)
    first = python("pipeline.py", "pause")
    assert first.stdout.readline() == "paused\n"
    assert finished(python("-m", "ketl", "run", "pipeline.py"))[0] == 75
    waiting = python("-m", "ketl", "run", "pipeline.py", "--wait")
    first.kill()
    first.communicate()
    assert finished(waiting)[0] == 0
    assert editions(sqlite) == [(1, 3)]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb", "mysql"])
def test_a_run_overtaken_from_another_home_doubles_nothing(kind, request):
    database = request.getfixturevalue(kind)
    project(database)
    slow = python("pipeline.py", "pause", home="one")
    assert slow.stdout.readline() == "paused\n"
    assert finished(python("pipeline.py", home="two"))[0] == 0
    assert finished(slow)[0] == 0
    assert editions(database) == [(1, 3)]


def test_an_overtaken_run_does_not_put_back_an_older_version(web, sqlite, monkeypatch):
    def run(transformer, home):
        monkeypatch.setenv("KETL_HOME", home)
        loader = ketl.DatabaseLoader(sqlite.url, table="t")
        ketl.Pipeline(ketl.Extractor(web.url + "a.csv") >> transformer >> loader).run()

    class Overtaken(ketl.CSVTransformer):
        version = 1

        def transform(self, frame, file):
            if frame["edition"][0] == 1:
                web.put("a.csv", "edition\n2\n")
                other = threading.Thread(target=run, args=(Overtaken(), "two"))
                other.start()
                other.join()
            return frame

    web.put("a.csv", "edition\n1\n")
    run(Overtaken(), "one")
    assert editions(sqlite) == [(2, 1)]
