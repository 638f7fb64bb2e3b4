"""A new table is filled while its files are read, and ends as it would have otherwise."""

import os
import signal
import subprocess
import sys
import time

import duckdb
import pytest

import ketl
from ketl.load.database import prefill
from ketl.run import runner
from tests.load.database.conftest import on
from tests.load.database.test_values import every_kind, read_back
from tests.support.first_runs import DatabaseSite, check_first_runs

sharing = on("postgres", "duckdb", "mariadb")
CHUNKED = ketl.Transformer(chunk_bytes=400)


@pytest.fixture(autouse=True)
def adopted(monkeypatch):
    """Tiny files count as large and the writer keeps up. Lists the rows that commits took over."""
    monkeypatch.setattr(runner, "SMALL_FILE", 1)
    monkeypatch.setattr(prefill, "FILE_VALUES", 1)
    monkeypatch.setattr(prefill, "TABLE_VALUES", 1)
    put, suits, counts = prefill._Writer.put, prefill.Prefilled.suits, []

    def put_and_wait(self, pieces):
        due = len(self.written) + len(pieces)
        put(self, pieces)
        while len(self.written) < due and not self._work.done():
            time.sleep(0.002)

    def counted(self, *arguments):
        if suited := suits(self, *arguments):
            made = [rows for load in self.rest for rows in load.rows]
            counts.append(sum(r.count - sum(part.length for part in r.parts) for r in made))
        return suited

    monkeypatch.setattr(prefill._Writer, "put", put_and_wait)
    monkeypatch.setattr(prefill.Prefilled, "suits", counted)
    return counts


def csv(ids, values):
    return " ".join(["id,v", *(f"{id},{value}" for id, value in zip(ids, values, strict=True))])


def numbers(start, count=200):
    return csv(range(start, start + count), [7] * count)


@on("postgres", "duckdb", "mariadb", "mysql")
def test_every_kind_is_kept_exactly(site, adopted):
    columns = every_kind(60)
    site.put(**{f"f{i}": {k: v[i::3] for k, v in columns.items()} for i in range(3)})
    site.run()
    assert adopted == [60] and site.settled()
    assert read_back(site) == columns


@sharing
@pytest.mark.parametrize(
    ("early", "late"), [("7", "7.5"), ("", "7"), ("7", "x"), ("+7", "x"), ("NA", "x")]
)
def test_a_later_value_that_changes_the_type(site, adopted, monkeypatch, early, late):
    site.put(a=csv(range(200), [early] * 200), b=csv(range(200, 400), [early] * 199 + [late]))
    site.run(CHUNKED)
    assert adopted == [400] or not early.isdigit()
    monkeypatch.setattr(prefill, "TABLE_VALUES", 10**9)
    site.run(CHUNKED, table="late")
    assert site.rows() == site.rows("late") and len(site.rows()) == 400
    assert site.settled(CHUNKED)


@sharing
def test_a_file_that_fails_at_its_end_leaves_no_row(site, adopted):
    site.put(a=numbers(0), b=numbers(200) + " 1,2,3", c=numbers(400))
    assert "b.csv" in site.fail(CHUNKED)
    assert adopted == [400]
    assert {id for id, _ in site.rows()} == {*range(200), *range(400, 600)}
    assert len(site.rows()) == 400 and not [t for t in site.db.tables(own=True) if "_tmp_" in t]


@sharing
def test_a_merge_chooses_among_early_rows(site, adopted):
    site.settings |= {"mode": "merge", "key": "id"}
    site.put(a=numbers(0), b=csv(range(100, 300), [8] * 200))
    site.run(CHUNKED)
    assert adopted == [400] and site.settled(CHUNKED)
    assert sorted(site.rows()) == [(id, 7 if id < 100 else 8) for id in range(300)]


@sharing
def test_a_primary_key_holds_for_early_rows(site, adopted):
    site.put(a=numbers(0), b=numbers(200), c=numbers(399))
    assert "c.csv" in site.fail(CHUNKED, primary_key="id")
    assert sorted(site.rows()) == [(id, 7) for id in range(400)]
    site.put(c=numbers(400))
    site.run(CHUNKED, primary_key="id", table="other")
    assert len(site.rows("other")) == 600 and site.settled(CHUNKED, primary_key="id", table="other")


@sharing
def test_tables_that_commit_together(site, adopted):
    site.put(a=numbers(0), b=numbers(200))
    routes = [
        ketl.Extractor(f"in/{name}.csv") >> CHUNKED >> ketl.DatabaseLoader(site.url, table=table)
        for name, table in (("a", "t"), ("b", "u"))
    ]
    ketl.Pipeline(*routes, name="p", atomic=True).run()
    assert adopted == [200, 200]
    assert sorted(site.rows() + site.rows("u")) == [(id, 7) for id in range(400)]


@on("duckdb")
def test_a_hook_can_stop_the_threads_that_wait_for_its_rows(site, adopted, monkeypatch):
    monkeypatch.setattr("ketl.load.database.dialects.duckdb._ROW_GROUP", 64)
    monkeypatch.setattr(prefill, "_IDLE_SECONDS", 0.2)

    class Serial(ketl.Transformer):
        def transform(self, df, file):
            if file.name == "b.csv":
                time.sleep(0.1)
                with duckdb.connect(site.db.engine.url.database) as connection:
                    connection.execute("SET threads = 1")
            return df

    site.put(a=numbers(0), b=numbers(200))
    site.run(Serial())
    assert sorted(site.rows()) == [(id, 7) for id in range(400)] and adopted == [400]


@on("postgres")
def test_a_value_that_the_database_refuses_fails_only_its_file(site, adopted):
    site.put(a="id,v 1,x", b={"id": [2], "v": ["y\0"]}, c="id,v 3,z")
    assert "b.parquet was not loaded into t: column 'v'" in site.fail()
    assert site.rows() == [(1, "x"), (3, "z")] and not adopted


@on("postgres")
def test_a_broken_connection_costs_only_time(site, adopted):
    class Cutting(ketl.Transformer):
        def transform(self, df, file):
            site.db.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE datname = current_database() AND query LIKE 'COPY %'"
            )
            return df

    site.put(a=numbers(0), b=numbers(200))
    site.run(Cutting())
    assert sorted(site.rows()) == [(id, 7) for id in range(400)] and not adopted


@on("postgres")
def test_rows_of_hooks_are_written_before_the_next_file_and_do_not_show(site, adopted):
    class Looking(ketl.Transformer):
        def transform(self, df, file):
            scratch = [name for name in site.db.tables(own=True) if "_tmp_" in name]
            return df.assign(v=len(scratch), shown=len(site.db.tables()))

    site.put(a="id,v 1,7", b="id,v 2,7")
    site.run(Looking())
    assert site.rows() == [(1, 0, 0), (2, 1, 0)] and adopted == [2]


@sharing
def test_an_interrupt_while_reading_leaves_nothing(site):
    class Interrupted(ketl.Transformer):
        def transform(self, df, file):
            if file.name == "b.csv":
                raise KeyboardInterrupt
            return df

    site.put(a=numbers(0), b=numbers(200))
    with pytest.raises(KeyboardInterrupt):
        site.run(Interrupted())
    assert not site.db.tables() and not [t for t in site.db.tables(own=True) if "_tmp_" in t]


@on("postgres", "duckdb")
def test_the_next_run_sweeps_what_a_crash_left(site):
    site.put(a=numbers(0, 120_000))
    code = f"""
import os, ketl
from ketl.load.database.prefill import Prefilled
Prefilled.suits = lambda *_: os.kill(os.getpid(), 9)
loader = ketl.DatabaseLoader({site.url!r}, table="t")
ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> loader, name="p").run()
"""
    root = os.path.dirname(os.path.dirname(ketl.__file__))
    died = subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": root})
    assert died.returncode == -signal.SIGKILL
    assert not site.db.tables() and [t for t in site.db.tables(own=True) if "_tmp_" in t]
    site.put(a=numbers(0))
    site.run()
    assert len(site.rows()) == 200 and site.settled()


@on("postgres", "duckdb")
@pytest.mark.parametrize("mode", ["sync", "merge"])
def test_tables_that_followed_their_files_equal_prefilled_ones(site, adopted, mode):
    assert check_first_runs(DatabaseSite(site.db), mode, histories=1) and any(adopted)


@on("pgbouncer")
def test_a_pooler_gets_no_second_connection(site, adopted):
    site.put(a=numbers(0))
    site.run(CHUNKED)
    assert len(site.rows()) == 200 and not adopted
