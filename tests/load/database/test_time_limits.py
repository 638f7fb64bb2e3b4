"""A silent server fails the run, a slow statement does not, and a stop ends the statement."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

import ketl
from ketl import connections
from tests.load.database.conftest import on
from tests.support.interrupting import AtStatement
from tests.support.needs import ROOT
from tests.support.projects import failure, put

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "CONNECT_SECONDS", 1)


def slow_inserts(site, seconds):
    site.db.execute("CREATE TABLE t (id BIGINT)")
    body = f"BEGIN {FOREVER}; END"
    if site.db.is_mysql:
        body = f"SET @slept = SLEEP({seconds})"
    elif site.db.kind == "postgres":
        site.db.execute(
            "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS "
            f"'BEGIN PERFORM pg_sleep({seconds}); RETURN NEW; END'"
        )
        body = "EXECUTE FUNCTION slow()"
    site.db.execute(f"CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW {body}")
    site.put(a="id 1")


def sleepers(site):
    if site.db.is_mysql:
        sql = "SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"
    else:
        sql = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    return site.db.rows(sql)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("scheme", ["postgresql", "mysql", "unknownmy", "engine"])
def test_a_server_that_accepts_and_stays_silent(scheme, monkeypatch):
    monkeypatch.setattr(connections, "CONNECT_SECONDS", 0.5)
    put("in/a.csv", "id\n1\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        place = f"://ketl@127.0.0.1:{listener.getsockname()[1]}/name"
        url = sa.create_engine(f"mysql+pymysql{place}") if scheme == "engine" else scheme + place
        loader = ketl.DatabaseLoader(url, table="t")
        error = failure(ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> loader))
    assert "has not answered for 0.5 seconds" in str(error)


@pytest.mark.parametrize("site", ["mariadb", "pgbouncer"], indirect=True)
def test_a_server_that_freezes_during_a_load(site, request, impatient):
    frozen = request.getfixturevalue(f"{request.node.callspec.params['site']}_server").process
    site.put(a="id 1")
    freezing = AtStatement(20, lambda: frozen.send_signal(signal.SIGSTOP))
    try:
        with pytest.raises(ketl.RunFailed, match="has not answered"):
            site.pipeline().run(progress=freezing)
    finally:
        frozen.send_signal(signal.SIGCONT)
    site.run()
    assert site.rows() == [(1,)]


@on("postgres", "pgbouncer", "mysql")
def test_a_statement_may_outlast_the_limit(site, impatient):
    slow_inserts(site, 3)
    site.run()
    assert site.rows() == [(1,)]


@on("sqlite", "postgres", "mariadb", "mysql")
def test_a_timeout_ends_the_statement(site):
    site.put(a="id 1")
    site.run(table="warm")
    slow_inserts(site, 600)
    with pytest.raises(ketl.KetlError, match="time"):
        site.pipeline().run(timeout=1)
    if site.kind != "sqlite":
        eventually(lambda: not sleepers(site))
    assert site.rows() == []


@on("postgres", "mysql")
def test_sigterm_ends_the_statement(site):
    slow_inserts(site, 600)
    Path("flow.py").write_text(
        "import ketl\n"
        f"loader = ketl.DatabaseLoader({site.url!r}, table='t')\n"
        "pipeline = ketl.Pipeline(ketl.Extractor('in/') >> ketl.Transformer() >> loader)\n"
    )
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{os.environ['PYTHONPATH']}"}
    with subprocess.Popen([sys.executable, "-m", "ketl", "run", "flow.py"], env=environment) as run:
        try:
            eventually(lambda: sleepers(site))
            run.terminate()
            assert run.wait(20) != 0
        finally:
            run.kill()
    eventually(lambda: not sleepers(site))
    assert site.rows() == []
