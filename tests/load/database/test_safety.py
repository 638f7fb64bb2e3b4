import pickle
import sqlite3
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
import sqlalchemy as sa

import ketl
from ketl.columns import Column, unify
from ketl.load.database import batches, ledger_store
from ketl.load.database.dialects import mysql, server, sqlite
from ketl.load.destination import Change, FileLoad, Refused, Stale, TableChange
from ketl.rows import Rows, write_part
from tests.load.database.conftest import on
from tests.load.database.test_schema import Reshaped
from tests.load.database.test_values import every_kind, read_back
from tests.support.needs import ROOT, free_port


def opened(site, **settings):
    """The destination, as a run with another home would open it."""
    destination = ketl.DatabaseLoader(site.url, table="t", **settings).make_destination()
    destination.open(Path("other"))
    return closing(destination)


def commit(destination, ledger, loads):
    columns = unify(load.rows[0].columns for load in loads)
    change = TableChange(destination=destination, ledger=ledger, loads=loads, columns=columns)
    return destination.commit(Change([change]))


def delivery(entry, id, table, columns):
    rows = Rows(columns, table.num_rows, (write_part(table, Path()),))
    entry = entry._replace(id=id, path=f"{id}.csv", rows=table.num_rows, pipeline="other")
    return FileLoad(entry, entry.file, [rows])


def first_entry(site):
    site.put(a="id 1")
    site.run(url="sqlite:///model.db")
    return site.pipeline(url="sqlite:///model.db").ledgers()[0][1].entries[0]


def test_of_racing_first_runs_one_commits(site):
    one = delivery(first_entry(site), 1, pa.table({"id": [1]}), {"id": Column("integer", 1)})
    barrier = threading.Barrier(3)

    def race(_):
        with opened(site) as destination:
            ledger = destination.read("t")
            barrier.wait(60)
            try:
                return len(commit(destination, ledger, [one]))
            except Stale:
                return "stale"

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(race, range(3)), key=str) == [1, "stale", "stale"]
    assert site.rows() == [(1,)]


@on("sqlite", "postgres", "mariadb")
def test_a_held_lock_makes_the_run_busy(site):
    site.put(a="id 1")
    site.run()
    site.put(a="id 2")
    with opened(site) as other, other._database.writing(other._table("t").id):
        with pytest.raises(ketl.Busy, match="lock_timeout"):
            site.run(lock_timeout=0)
        assert site.rows() == [(1,)]
    site.run()
    assert site.rows() == [(2,)]


@on("duckdb")
def test_a_duckdb_file_held_by_another_process_makes_the_run_busy(site):
    site.put(a="id 1")
    code = "import duckdb; held = duckdb.connect('test.duckdb'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(ketl.Busy):
            site.run(lock_timeout=0)
        holder.communicate(b"\n")


def test_an_interrupt_rolls_back(site, monkeypatch):
    site.put(a="id,v,code 1,a,x", b="id,v,code 2,b,y")
    site.run()
    before = site.rows()
    fitted = batches.Batches._fitted

    def interrupted(self, table):
        if "2" in table["id"].to_pylist():
            raise KeyboardInterrupt
        return fitted(self, table)

    with monkeypatch.context() as patch:
        patch.setattr(batches.Batches, "_fitted", interrupted)
        patch.setattr(sqlite, "BULK_VALUES", 1)
        patch.setattr(server, "PARALLEL_ROWS", 1)
        with pytest.raises(KeyboardInterrupt):
            site.run(Reshaped())
    assert site.rows() == before
    site.run(Reshaped())
    assert site.settled(Reshaped())


@on("mariadb")
@pytest.mark.parametrize("step", [(mysql.MySQL, "swap_all"), (ledger_store.LedgerStore, "absent")])
def test_mariadb_heals_a_crash_on_either_side_of_the_swap(site, monkeypatch, step):
    site.settings |= {"mode": "merge", "key": "id"}
    site.put(a="id,v,code 1,a,x")
    site.run()
    site.put(b="id,v,code 2,b,y")
    original = getattr(*step)

    def crash(self, *arguments):
        if site.db.rows("SELECT 1 FROM _ketl_files WHERE code = ''"):
            raise KeyboardInterrupt
        return original(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(*step, crash)
        with pytest.raises(KeyboardInterrupt):
            site.run(Reshaped())
    # The edit is taken back, so only the ledger can tell that a reload is due.
    site.run()
    assert site.rows() == [(1, "a", "x"), (2, "b", "y")]
    assert site.settled()


@on("postgres", "mariadb")
@pytest.mark.parametrize("made_by_user", [False, True])
def test_staged_rows_are_published_and_swept(site, made_by_user):
    if made_by_user:
        site.db.execute("CREATE TABLE t (id NUMERIC(2))")
    kinds = "boolean integer float decimal text date time timestamp instant".split()  # noqa: SIM905
    data = every_kind(100)
    columns = dict(zip(data, map(Column, ["integer", *kinds]), strict=True))
    columns["exact"] = Column("decimal", 14, 8)
    entry = first_entry(site)
    with opened(site) as destination:
        stager = pickle.loads(pickle.dumps(destination.for_workers("t")))
        deliveries = []
        for id, table in ((1, pa.table(data)), (2, pa.table({"id": [100]}))):
            one = delivery(entry, id, table, {name: columns[name] for name in table.column_names})
            stager.stage("t", id, one.rows[0])  # A task may run twice.
            deliveries.append(replace(one, rows=[stager.stage("t", id, one.rows[0])]))
        site.run(table="another")  # Its sweep must spare a live run's tables.
        if made_by_user:
            with pytest.raises(Refused) as caught:
                commit(destination, destination.read("t"), deliveries)
            assert list(caught.value.culprits) == [2]
        commit(destination, destination.read("t"), deliveries[:1])
    assert read_back(site) == data
    assert site.db.tables(own=True) == ["_ketl_files", "_ketl_rejects", "_ketl_tables"]


def test_a_newer_or_damaged_ledger_is_refused(native):
    native.put(a="id 1")
    native.run()
    native.db.execute("UPDATE _ketl_files SET details = 'x'")
    assert "damaged" in native.fail()
    native.db.execute("UPDATE _ketl_tables SET format_version = 99")
    assert "Upgrade ketl" in native.fail()


def test_planning_creates_nothing(native):
    native.put(a="id 1")
    native.pipeline().plan()
    assert not list(Path().glob("test.*"))
    assert native.db.tables() == native.db.tables(own=True) == []


def test_an_idle_run_imports_no_frames(native):
    native.put(a="id 1")
    native.run()
    code = (
        "import sys, ketl\n"
        "files = ketl.Extractor(ketl.Source(url='in/')) >> ketl.Transformer()\n"
        f"ketl.Pipeline(files >> ketl.DatabaseLoader({native.url!r}, table='t'), name='p').run()\n"
        "print({'pandas', 'pyarrow', 'numpy'} & set(sys.modules))"
    )
    code = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_users_engine_is_left_as_it_was(native):
    engine = sa.create_engine(native.db.engine.url, pool_size=1, max_overflow=0)
    native.put(a="id 1")
    native.run(url=engine)
    assert native.run().rows == 0
    with engine.connect() as connection:
        connection.execute(sa.text("DELETE FROM t"))
        connection.rollback()
    engine.dispose()
    assert native.rows() == [(1,)]
    assert pickle.loads(pickle.dumps(ketl.DatabaseLoader(engine, table="t"))).url == engine.url


@on("sqlite")
def test_two_spellings_of_a_database_are_one_place(site):
    site.put(a="id 1")
    files = ketl.Extractor(ketl.Source(url="in/")) >> ketl.Transformer()
    loaders = [ketl.DatabaseLoader(url, table="t") for url in (site.url, "sqlite:///in/../test.db")]
    assert len(ketl.Pipeline(files >> loaders).run().tables) == 1


@on("sqlite")
def test_a_sqlite_engine_in_memory(site):
    engine = sa.create_engine("sqlite://")
    site.put(a="id 1")
    site.run(url=engine)
    assert site.run(url=engine).rows == 0
    with engine.connect() as connection:
        assert connection.execute(sa.text("SELECT id FROM t")).all() == [(1,)]


@on("sqlite")
def test_a_full_disk_is_a_fault_and_not_a_bad_file(site):
    site.put(a="id,v 1,a")
    site.run()

    def cramped():
        connection = sqlite3.connect("test.db")
        connection.execute("PRAGMA max_page_count = 1")
        return connection

    site.put(a=f"id,v 1,{'x' * 100_000}")
    assert "full" in site.fail(url=sa.create_engine(site.url, creator=cramped))
    assert site.rows() == [(1, "a")]


@on("postgres", "mariadb")
def test_passwords_stay_out_of_errors(site):
    site.put(a="id 1")
    url = sa.make_url(site.url).set(password="hunter2/secret")
    mistyped = f"{url.drivername}://ketl:pass@hunter2@127.0.0.1/name"
    for wrong in (url, url.set(port=free_port()).render_as_string(False), mistyped):
        with pytest.raises(ketl.KetlError) as caught:
            site.run(url=wrong)
        failures = caught.value.report.failures if wrong != mistyped else []
        errors = [caught.value, *(failure.error for failure in failures)]
        shown = [line for error in errors for line in traceback.format_exception_only(error)]
        assert "hunter2" not in "".join(shown) + repr(ketl.DatabaseLoader(wrong))
        assert not any(error.__context__ for error in errors[1:])


@on("sqlite")
def test_a_missing_driver_names_its_extra(site, monkeypatch):
    site.put(a="id 1")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ketl.DefinitionError, match=r"\[postgres\]"):
        site.run(url="postgresql://127.0.0.1/name")
