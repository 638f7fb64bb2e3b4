"""PostgreSQL as hosts set it up: published, behind a pooler, and in a time zone."""

from datetime import UTC, datetime, time

import psycopg
import pytest
import sqlalchemy as sa

import ketl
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


@on("postgres")
def test_an_interval_loses_no_field(site):
    kinds = ["year", "year to month", "day", "day to hour", "minute", "second(1)"]
    texts = [
        *("2 years", "1 year 2 mons", "1-2", "P1Y2M", "3 days", "3 days 00:00:00", "P3D", "2 w"),
        *("1.5 days", "-3 days +04:00", "3 4:05", "@ 4 hours ago", "PT90M", "5 m", "5 ms"),
        *("04:05:06", "PT6.5S", "PT6.25S", "6.25 seconds", "00:00:06.25"),
    ]
    site.put(**{f"f{i}": {"text": [text], "span": [text]} for i, text in enumerate(texts)})
    counts = []
    for number, kind in enumerate(kinds):
        site.db.execute(f"CREATE TABLE t{number} (text text, span interval {kind})")
        assert "cannot hold" in site.fail(ketl.Transformer(dtypes="string"), table=f"t{number}")
        kept = site.db.rows(f"SELECT span::text, text::interval::text FROM t{number}")
        assert [pair for pair in kept if len(set(pair)) > 1] == []
        counts.append(len(kept))
    assert counts == [1, 4, 8, 10, 13, 16]


@on("postgres")
def test_a_nul_is_a_bad_row(site):
    site.put(a=f"id,v 1,{'x' * 500} 2,y\0z 3,z")
    assert "column 'v' is text" in site.fail()
    site.run(ketl.Transformer(max_bad_rows=1))
    assert site.rows() == [(1, "x" * 500), (3, "z")]
    ((line, text, reason),) = site.db.rows("SELECT line, text, reason FROM _ketl_rejects")
    assert line == 3 and "y" in text and "NUL" in reason


@pytest.mark.parametrize(
    "url",
    [
        "postgres://me:p%40%2F+:x@db.example.com:6543/my%20shop?sslmode=require&options=-c+a%3Db",
        "postgresql+psycopg://me@127.0.0.1",
        "postgresql://LocalHost/?dbname=shop&password=&connect_timeout=5",
    ],
)
def test_psycopg_gets_what_sqlalchemy_would_give_it(url, monkeypatch):
    def connect(*_, context=None, autocommit=None, **options):
        given.append({name: value for name, value in options.items() if value is not None})
        raise psycopg.OperationalError("not now")

    given, errors = [], []
    monkeypatch.setattr(psycopg, "connect", connect)
    for each in (url, sa.make_url(url)):
        loader = ketl.DatabaseLoader(each, table="t")
        with pytest.raises(ketl.KetlError, match="not now") as raised:
            ketl.Pipeline(ketl.Extractor(".") >> ketl.Transformer() >> loader).run()
        errors.append(str(raised.value))
    assert (given[0], errors[0]) == (given[-1], errors[1])
