"""Worker processes on this machine, and a Dask cluster whose workers share no folder with it."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import sqlalchemy as sa
import xlsxwriter
from distributed import Client

import ketl
from tests.support import commands
from tests.support.projects import failure, put

PIPELINE = """
import os, signal, sys
import ketl
from helpers import double

class Tidy(ketl.CSVTransformer):
    def transform(self, frame, file):
        if file.name == "bad.csv":
            raise ValueError("not this one")
        mark = os.path.join({folder!r}, "kill")
        if file.name == "3.csv" and os.path.exists(mark):
            os.remove(mark)
            os.kill(os.getpid(), signal.SIGKILL)
        with open(os.path.join({folder!r}, "pids"), "a") as pids:
            print(os.getpid(), file=pids)
        return frame.assign(twice=double(frame["n"]))

class Total(ketl.CSVTransformer):
    def combine(self, frames):
        return frames[0].head(1).assign(n=sum(frame["n"].sum() for frame in frames))

class Publisher(ketl.API):
    sources = [ketl.Source(url={source!r})]

files, table = ketl.Extractor(Publisher()), os.environ["TABLE"]
pipeline = ketl.Pipeline(
    files >> Tidy() >> ketl.DatabaseLoader({url!r}, table=table),
    files >> Total() >> ketl.DatabaseLoader({url!r}, table=table + "_total"),
)

if __name__ == "__main__":
    from concurrent.futures import ThreadPoolExecutor

    class Twice(ThreadPoolExecutor):
        def submit(self, call, *arguments):
            super().submit(call, *arguments)
            return super().submit(call, *arguments)

    pipeline.run(executor=Twice(1))
"""


def project(database, source, folder):
    for number in range(6):
        # Only the last file shows that `code` is text and `n` has fractions.
        code, n = ("07", 0.5) if number == 5 else ("7", 1)
        rows = "".join(f"{number * 100 + i},{code},{n}\n" for i in range(100))
        put(Path(folder, f"{number}.csv"), "id,code,n\n" + rows)
    put("helpers.py", "def double(values):\n    return values * 2\n")
    put("pipeline.py", PIPELINE.format(url=database.url, source=source, folder=os.getcwd()))


def python(table, *arguments):
    put("pids", "")
    process = subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | {"TABLE": table},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    output = process.communicate()[0]
    elsewhere = str(process.pid) not in Path("pids").read_text().split()
    return process.returncode, elsewhere, output


def run(table, *options):
    return python(table, "-m", "ketl", "run", "pipeline.py", *options)


def assert_like_a_local_run(database, table):
    put("pids", "")
    with mock.patch.dict(os.environ, TABLE="local"):
        commands.ketl("run", "pipeline.py")
    assert set(Path("pids").read_text().split()) == {str(os.getpid())}
    for suffix, count in (("", 600), ("_total", 1)):
        rows = [sorted(map(json.dumps, database.table(t + suffix))) for t in (table, "local")]
        assert rows[0] == rows[1]
        assert len(rows[0]) == count
    assert not [name for name in database.tables(own=True) if "stage" in name]


def test_worker_processes_give_the_same_table_and_keep_tracebacks(sqlite):
    project(sqlite, "in", "in")
    put("in/bad.csv", "id,code,n\n")
    code, elsewhere, output = run("t", "--workers", "2")
    assert (code, elsewhere) == (1, True)
    assert 'raise ValueError("not this one")' in output
    os.remove("in/bad.csv")
    assert run("t", "--workers", "2", "--prune")[0] == 0
    assert_like_a_local_run(sqlite, "t")


def test_a_killed_worker_process_fails_its_files_and_the_next_run_loads_them(sqlite):
    project(sqlite, "in", "in")
    put("kill", "")
    code, _, output = run("t", "--workers", "2")
    assert code == 1
    assert "3.csv: a worker process died" in output
    assert run("t", "--workers", "2")[0] == 0
    assert_like_a_local_run(sqlite, "t")


def test_dask_workers_fetch_and_stage_even_when_one_is_killed(dask, web, postgres):
    project(postgres, web.url, web.folder)
    put("kill", "")
    code, elsewhere, output = run("t", "--dask", dask)
    assert (code, elsewhere) == (0, True), output
    assert not Path("kill").exists()
    assert not any(b"id,code,n" in p.read_bytes() for p in Path(".ketl").rglob("*") if p.is_file())
    assert_like_a_local_run(postgres, "t")


def test_dask_takes_local_files_and_gives_rows_back_to_a_local_database(dask, sqlite):
    project(sqlite, "in", "in")
    code, elsewhere, output = run("t", "--dask", dask)
    assert (code, elsewhere) == (0, True), output
    assert_like_a_local_run(sqlite, "t")


def test_dask_stages_the_snapshots_of_a_history(dask, web, postgres):
    put(
        "pipeline.py",
        f"""import ketl
source = ketl.Source(url={web.url!r}, pattern="(?P<y>.+).csv")
loader = ketl.DatabaseLoader({postgres.url!r}, table="t", mode="history", key="id", as_of="{{y}}")
pipeline = ketl.Pipeline(ketl.Extractor(source) >> ketl.Transformer() >> loader)
""",
    )
    for year, value in enumerate("aab", 2031):
        web.put(f"{year}.csv", f"id,v\n1,{value}\n")
    code, _, output = run("t", "--dask", dask)
    assert code == 0, output
    windows = "SELECT v, valid_from::text, valid_to::text FROM t ORDER BY 1"
    assert postgres.rows(windows) == [("a", "2031-01-01", "2033-01-01"), ("b", "2033-01-01", None)]


def test_dask_loads_sheets_with_their_keys_all_together(dask, web, postgres):
    def publish(**sheets):
        with xlsxwriter.Workbook("book.xlsx") as workbook:
            for name, ids in sheets.items():
                sheet = workbook.add_worksheet(name)
                for number, row in enumerate([["id", "v"], *([id, "x"] for id in ids)]):
                    sheet.write_row(number, 0, row)
        web.put("book.xlsx", Path("book.xlsx").read_bytes())

    loader = ketl.DatabaseLoader(postgres.url, table="{sheet}", primary_key="id", indexes=["v"])
    pipeline = ketl.Pipeline(ketl.Extractor(web.url) >> ketl.Transformer() >> loader, atomic=True)
    with Client(dask, set_as_default=False) as client:
        executor = client.get_executor(pure=False)
        publish(north=[1], south=[2])
        pipeline.run(executor=executor)
        for ids, words in (([3, 3], "and so does line 2"), ([3, None], "null in its primary key")):
            publish(north=[4], south=ids)
            assert words in str(failure(pipeline, executor=executor))
    assert postgres.rows("SELECT n.id, s.id FROM north n, south s") == [(1, 2)]
    schema = sa.inspect(postgres.engine)
    assert schema.get_pk_constraint("south")["constrained_columns"] == ["id"]
    assert ["v"] in [index["column_names"] for index in schema.get_indexes("south")]


def test_dask_reads_increments(dask, web, postgres):
    put(
        "pipeline.py",
        f"""import ketl
source = ketl.RESTSource(url={web.url + "items"!r}, incremental="at", since_param="since")
loader = ketl.DatabaseLoader({postgres.url!r}, table="t", mode="merge", key="id")
pipeline = ketl.Pipeline(ketl.Extractor(source) >> ketl.Transformer() >> loader)
""",
    )
    for ids, at in (([1, 2], 5), ([2, 3], 6)):
        web.put("items", json.dumps([{"id": id, "at": at} for id in ids]))
        code, _, output = run("t", "--dask", dask)
        assert code == 0, output
    assert [request.query for request in web.requests] == [{}, {"since": "5"}]
    assert postgres.rows("SELECT id, at FROM t ORDER BY id") == [(1, 5), (2, 6), (3, 6)]


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_tasks_that_run_twice_double_nothing(web, kind, request):
    database = request.getfixturevalue(kind)
    project(database, web.url, web.folder)
    code, _, output = python("t", "pipeline.py")
    assert code == 0, output
    assert len(Path("pids").read_text().split()) == 12
    assert_like_a_local_run(database, "t")


def test_dask_gets_a_function_that_is_only_a_setting(dask, web, sqlite):
    put(Path(web.folder, "a.csv"), "n\n1\n")
    put(
        "pipeline.py",
        f"""import ketl
def sign(request):
    return request
api = ketl.API(auth=sign, sources=[ketl.Source(url={web.url!r})])
rows = ketl.Extractor(api) >> ketl.Transformer()
pipeline = ketl.Pipeline(rows >> ketl.DatabaseLoader({sqlite.url!r}, table="t"))
""",
    )
    assert run("t", "--dask", dask)[0] == 0
    assert sqlite.table("t") == [{"n": 1}]


def test_what_cannot_go_to_a_worker_is_explained(sqlite):
    class Locking(ketl.Transformer):
        lock = threading.Lock()

    put("in/a.csv", "n\n1\n")
    route = ketl.Extractor("in") >> Locking() >> ketl.DatabaseLoader(sqlite.url, table="t")
    with ThreadPoolExecutor() as executor:
        error = failure(ketl.Pipeline(route), executor=executor)
    assert "cannot be sent to a worker: cannot pickle '_thread.lock'" in str(error)
