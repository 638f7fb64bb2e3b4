"""MySQL and MariaDB as hosts set them up."""

from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

import ketl
from tests.load.database.conftest import on
from tests.load.database.test_postgres import follow_changes
from tests.support.servers.databases import PASSWORD

MERGE = {"mode": "merge", "key": "id"}


@contextmanager
def setting(site, name, value):
    site.db.execute(f"SET GLOBAL {name} = {value}")
    try:
        yield
    finally:
        site.db.execute(f"SET GLOBAL {name} = DEFAULT")


def as_tenant(site):
    """Load as a user who owns one database, and may change no restricted setting."""
    name = site.db.engine.url.database
    site.db.execute(f"CREATE USER {name}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'")
    site.db.execute(f"GRANT ALL ON {name}.* TO {name}@'127.0.0.1'")
    site.url = site.url.replace("//ketl:", f"//{name}:")


@pytest.mark.parametrize(
    ("site", "name", "from_the_start", "settings"),
    [
        ("mysql", "sql_require_primary_key", True, {}),
        ("mysql", "sql_require_primary_key", False, MERGE),
        ("mysql", "sql_generate_invisible_primary_key", True, MERGE),
        ("mariadb", "innodb_force_primary_key", True, MERGE),
    ],
    indirect=["site"],
)
def test_a_server_that_wants_primary_keys(site, name, from_the_start, settings):
    as_tenant(site)
    site.settings |= settings
    if not from_the_start:
        site.put(a="id,v,code 9,a,x")
        site.run()
    with setting(site, name, "ON"):
        follow_changes(site)
    assert site.db.columns("t") == ["name", "code", "id"]


@on("mysql")
def test_merging_into_a_table_with_a_generated_key(site):
    site.settings |= MERGE
    with setting(site, "sql_generate_invisible_primary_key", "ON"):
        site.db.execute("CREATE TABLE t (id BIGINT)")
        for rows in ("id,v 1,a 2,b", "id,v 2,c 3,d"):
            site.put(a=rows)
            site.run()
    assert site.rows() == [(2, "c"), (3, "d")]


@on("mysql", "mariadb")
def test_250_text_columns(site):
    for word in ("old", "new"):
        site.put(a={"id": [1, 1]} | {f"c{i}": [f"{word} {i}"] * 2 for i in range(250)})
        site.run(**MERGE)
    assert set(site.rows()) == {(1, *(f"new {i}" for i in range(250)))}


@on("mysql")
def test_a_tenant_is_told_what_allows_250_text_columns(site):
    as_tenant(site)
    site.put(a={f"c{i}": ["x"] for i in range(250)})
    assert "SESSION_VARIABLES_ADMIN" in site.fail()
    user = f"{site.db.engine.url.database}@'127.0.0.1'"
    site.db.execute(f"GRANT SESSION_VARIABLES_ADMIN ON *.* TO {user}")
    assert site.run().rows == 1


@on("mysql")
def test_ssl_mode(site, mysql_server):
    as_tenant(site)
    site.db.execute(f"ALTER USER {site.db.engine.url.database}@'127.0.0.1' REQUIRE SSL")
    site.put(a="id 1")
    authority = f"&ssl-ca={mysql_server.folder}/data/ca.pem"
    for query in ("ssl-mode=REQUIRED", "sslmode=preferred", f"ssl-mode=VERIFY_CA{authority}"):
        assert site.run(url=f"{site.url}?{query}", force=True).rows == 1
    assert "denied" in site.fail(url=f"{site.url}?ssl-mode=DISABLED")
    for query in ("ssl-mode=VERIFY_CA", f"ssl-mode=VERIFY_IDENTITY{authority}"):
        assert "certificate" in site.fail(url=f"{site.url}?{query}")
    with pytest.raises(ketl.DefinitionError, match="REQUIRED"):
        site.run(url=f"{site.url}?ssl-mode=yes")


@on("mariadb")
def test_ssl_mode_required_refuses_a_server_without_tls(site):
    site.put(a="id 1")
    assert "SSL" in site.fail(url=f"{site.url}?ssl-mode=REQUIRED")


@on("mysql", "mariadb")
@pytest.mark.parametrize(
    ("settings", "loss", "indexed"), [({}, "DELETE FROM", False), (MERGE, "DROP TABLE", True)]
)
def test_a_table_restored_without_its_ledger_keeps_its_names(site, settings, loss, indexed):
    site.settings |= settings
    plain = ketl.Transformer(normalize_names=False)
    site.put(a="id,Up,up 1,a,b")
    site.run(plain)
    columns = site.db.columns("t")
    site.db.execute("DELETE FROM t")
    for table in site.db.tables(own=True):
        site.db.execute(f"{loss} {table}")
    if indexed:
        site.db.execute("CREATE INDEX mine ON t (_ketl_file, id)")
    site.run(plain)
    assert (site.db.columns("t"), site.rows()) == (columns, [(1, "a", "b")])
    assert site.settled(plain)


@on("mysql", "mariadb")
def test_the_servers_time_zone_stays_and_shifts_no_value(site):
    instant = datetime(2031, 10, 26, 0, 30, tzinfo=UTC)
    site.db.execute("CREATE TABLE t (at DATETIME DEFAULT NOW(), stamp TIMESTAMP NULL)")
    site.put(a={"stamp": [instant], "instant": [instant]})
    with setting(site, "time_zone", "'-03:30'"):
        site.run()
        age = "TIMESTAMPDIFF(MINUTE, at, NOW()) BETWEEN 0 AND 10"
        found = site.db.rows(f"SELECT {age}, UNIX_TIMESTAMP(stamp), instant FROM t")
    assert found == [(1, instant.timestamp(), instant.replace(tzinfo=None))]


@on("mysql")
def test_statistics_that_call_a_table_empty_do_not_make_an_update_quadratic(site):
    def load(value):
        site.put(a="id,v " + " ".join(f"{id},{value}" for id in range(500)))
        site.run(mode="history", key="id")
        return int(site.db.rows("SHOW GLOBAL STATUS LIKE 'Handler_read_rnd_next'")[0][1])

    before = load("x")
    own = "WHERE database_name = DATABASE() AND table_name = 't'"
    site.db.execute(f"UPDATE mysql.innodb_table_stats SET n_rows = 1 {own}")
    site.db.execute(f"UPDATE mysql.innodb_index_stats SET stat_value = 1 {own}")
    site.db.execute("FLUSH TABLE t")
    assert load("y") - before < 500 * 50


@on("mysql", "mariadb")
def test_an_index_that_is_hidden_from_queries_does_not_stop_a_merge(site):
    site.put(a="id,v 1,x 2,x")
    site.run(mode="merge", key="id")
    hidden = "INVISIBLE" if site.db.kind == "mysql" else "IGNORED"
    site.db.execute(f"CREATE INDEX mine ON t (id) {hidden}")
    site.put(b="id,v 2,y")
    site.run(mode="merge", key="id")
    assert site.db.rows("SELECT id, v FROM t ORDER BY id") == [(1, "x"), (2, "y")]
