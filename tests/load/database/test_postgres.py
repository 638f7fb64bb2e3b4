"""PostgreSQL as hosts set it up: published, behind a pooler, and in a time zone."""

from datetime import UTC, datetime, time

import pytest

from ketl.load.database.dialects import server
from tests.load.database.conftest import on
from tests.load.database.test_schema import Reshaped

MODES = [{"mode": "sync"}, {"mode": "merge", "key": "id"}]


def follow_changes(site):
    """A first load, a changed file, a new column and a code edit."""
    site.put(a="id,v,code 1,a,x 2,b,x", b="id,v,code 3,c,y")
    site.run()
    site.put(a="id,v,code,n 1,z,x,5")
    site.run()
    assert site.rows() == [(1, "z", "x", 5), (3, "c", "y", None)]
    site.run(Reshaped())
    assert site.db.rows("SELECT id, name FROM t ORDER BY 1") == [("1", "z"), ("3", "c")]
    assert site.settled(Reshaped())


@on("postgres")
@pytest.mark.parametrize("settings", MODES)
@pytest.mark.parametrize("scope", ["ALL TABLES", "TABLES IN SCHEMA public"])
def test_a_published_database_loads_and_subscribers_see_no_scratch_table(site, settings, scope):
    site.settings |= settings
    site.db.execute(f"CREATE PUBLICATION p FOR {scope}")
    site.db.execute("SELECT pg_create_logical_replication_slot('s', 'test_decoding')")
    try:
        follow_changes(site)
        changes = str(site.db.rows("SELECT data FROM pg_logical_slot_get_changes('s', NULL, NULL)"))
    finally:
        site.db.execute("SELECT pg_drop_replication_slot('s')")
    assert "public.t: INSERT" in changes and "_ketl_tmp" not in changes


@on("postgres")
@pytest.mark.parametrize("settings", MODES)
@pytest.mark.parametrize("scope", ["ALL TABLES", "TABLE t"])
def test_a_publication_that_comes_later(site, settings, scope):
    site.settings |= settings
    site.put(a="id,v,code 9,a,x")
    site.run()
    site.db.execute(f"CREATE PUBLICATION p FOR {scope}")
    follow_changes(site)
    assert ("t",) in site.db.rows("SELECT tablename FROM pg_publication_tables")


@on("postgres")
def test_a_code_edit_keeps_the_replica_identity(site):
    site.put(a="id,v,code 1,a,x")
    site.run()
    site.db.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    site.run(Reshaped())
    assert site.db.rows("SELECT relreplident FROM pg_class WHERE relname = 't'") == [("f",)]


@on("pgbouncer")
@pytest.mark.parametrize("settings", MODES)
def test_a_pooler_needs_one_connection_and_gets_it_back_unchanged(site, settings, monkeypatch):
    monkeypatch.setattr(server, "PARALLEL_ROWS", 1)
    site.settings |= settings
    session = (
        "SELECT pg_backend_pid()::text, '' UNION ALL SELECT name, setting FROM pg_settings "
        "UNION ALL SELECT name, statement FROM pg_prepared_statements "
        "UNION ALL SELECT locktype, objid::text FROM pg_locks WHERE locktype = 'advisory' "
        "UNION ALL SELECT relname, '' FROM pg_class WHERE relpersistence = 't'"
    )
    before = site.db.rows(session)
    follow_changes(site)
    assert site.db.rows(session) == before


@on("postgres")
def test_the_databases_time_zone_stays_and_shifts_no_value(site):
    site.db.execute(f"ALTER DATABASE {site.db.engine.url.database} SET TimeZone = 'Asia/Tokyo'")
    site.db.execute("CREATE TABLE t (at TIMESTAMP DEFAULT now(), n NUMERIC, clock TIMETZ)")
    instant = datetime(2031, 10, 26, 0, 30, tzinfo=UTC)
    site.put(a={"n": [1], "clock": [time(10)], "instant": [instant]})
    site.run()
    recent = "LOCALTIMESTAMP - at BETWEEN '0 minutes' AND '10 minutes'"
    found = site.db.rows(f"SELECT {recent}, clock, instant FROM t")
    assert found == [(True, time(10, tzinfo=UTC), instant)]
