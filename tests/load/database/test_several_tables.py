"""Tables that commit together: by `atomic`, or since foreign keys tie them."""

import random
from pathlib import Path

import pytest
import sqlalchemy as sa

import ketl
from ketl.report.status import status
from tests.load.database.conftest import on
from tests.support.projects import failure


def pipeline(site, transformer=None, atomic=False, url=None, **settings):
    loader = ketl.DatabaseLoader(url or site.url, table="{stem}", **settings)
    wiring = ketl.Extractor("in/") >> (transformer or ketl.Transformer()) >> loader
    return ketl.Pipeline(wiring, atomic=atomic)


def test_atomic_changes_all_tables_or_none(site):
    atomic = pipeline(site, atomic=True, primary_key="id")
    site.put(a="id 1", b="id 1 1")
    failure(atomic)
    assert site.db.tables() == []
    site.put(b="id 1")
    atomic.run()
    site.put(a="id,more 2,x", b="id 2 2", c="id 2")
    assert not any(table.current for table in failure(atomic).report.tables)
    assert (site.db.tables(), site.rows("a"), site.rows("b")) == (["a", "b"], [(1,)], [(1,)])
    site.put(b="id 2")
    atomic.run()
    assert [site.rows(name) for name in "abc"] == [[(2, "x")], [(2,)], [(2,)]]


@on("postgres", "mariadb", "duckdb")
def test_atomic_across_schemas(site):
    schemas = [f"{site.url.rpartition('/')[2].replace('.', '_')}_{n}" for n in (1, 2)]
    settings = {"table": "t", "mode": "merge", "key": "id"}
    check = "INSERT INTO absent VALUES (1)"

    def both(**last):
        first = ketl.DatabaseLoader(site.url, schema=schemas[0], **settings)
        second = ketl.DatabaseLoader(site.url, schema=schemas[1], **settings, **last)
        return ketl.Pipeline(
            ketl.Extractor("in/") >> ketl.Transformer() >> [first, second], atomic=True
        )

    def found():
        return [site.db.rows(f"SELECT id FROM {schema}.t") for schema in schemas]

    site.put(a="id 1")
    both().run()
    site.put(a="id 2")
    failure(both(post_sql=check))
    assert found() == [[(1,)], [(1,)]]
    both().run()
    assert found() == [[(2,)], [(2,)]]


@pytest.mark.parametrize("cascade", ["", "ON DELETE CASCADE"])
def test_foreign_keys_survive_a_new_version(native, cascade):
    site, url = native, None
    if site.kind == "duckdb" and cascade:
        pytest.skip("DuckDB has no actions on foreign keys")
    if site.kind == "sqlite":
        url = sa.create_engine(site.url, poolclass=sa.NullPool)
        sa.event.listen(url, "connect", lambda raw, _: raw.execute("PRAGMA foreign_keys = ON"))
    # By name, each table comes before the one that it refers to.
    site.db.execute("CREATE TABLE c (id BIGINT PRIMARY KEY, n BIGINT, _ketl_file BIGINT)")
    for child, parent in ("bc", "ab"):
        site.db.execute(
            f"CREATE TABLE {child} (id BIGINT PRIMARY KEY, up BIGINT, _ketl_file BIGINT, "
            f"FOREIGN KEY (up) REFERENCES {parent} (id) {cascade})"
        )
    feed = pipeline(site, url=url)
    site.put(a="id,up 1,1 2,2", b="id,up 1,1 2,2", c="id,n 1,0 2,0")
    feed.run()
    site.put(a="id,up 1,1 3,3", b="id,up 1,1 3,3", c="id,n 1,5 3,0")
    if site.kind == "duckdb":
        assert "DuckDB cannot delete a row in the same" in str(failure(feed))
        site.db.execute("DELETE FROM a")
        site.db.execute("DELETE FROM b")
    feed.run()
    expected = [[(1, 1), (3, 3)], [(1, 1), (3, 3)], [(1, 5), (3, 0)]]
    assert [site.rows(name) for name in "abc"] == expected
    site.put(a="id,up 1,9", c="id,n 1,6 3,0")
    failure(feed)
    assert [site.rows(name) for name in "abc"] == expected


@on("postgres", "mariadb", "mysql")
def test_foreign_keys_can_refer_to_ketls_own_key(site):
    site.put(trips="id,route 1,r1 2,r2", routes="route,name r1,x r2,y")
    feed = pipeline(
        site, primary_key={"trips": "id", "routes": "route"}, indexes={"trips": "route"}
    )
    feed.run()
    if site.db.is_mysql:
        collation = "utf8mb4_nopad_bin" if site.kind == "mariadb" else "utf8mb4_0900_bin"
        site.db.execute(f"ALTER TABLE trips MODIFY route VARCHAR(100) COLLATE {collation}")
    site.db.execute("ALTER TABLE trips ADD FOREIGN KEY (route) REFERENCES routes (route)")
    site.put(trips="id,route 1,r1 3,r3", routes="route,name r1,z r3,w")
    feed.run()
    feed.run(force=True)
    assert site.rows("routes") == [("r1", "z"), ("r3", "w")]


@on("sqlite", "mariadb")
def test_any_atomic_history_shows_one_whole_version(site):
    chance, shown = random.Random(site.kind), {}
    atomic = pipeline(site, atomic=True, primary_key="id", on_missing="delete")
    files = {}
    for step in range(20 if site.kind == "sqlite" else 8):
        for name in chance.sample("abc", 2):
            rows = [(id, step + chance.choice([0, 0.5])) for id in chance.sample(range(5), 2)]
            files[name] = rows + rows[:1] * (chance.random() < 0.2)
            text = "".join(f"{id},{n:g}\n" for id, n in files[name])
            Path(f"in/{name}.csv").write_text(f"id,n\n{text}")
        if any(len(rows) > 2 for rows in files.values()):
            failure(atomic)
        else:
            atomic.run()
            shown = {name: sorted(rows) for name, rows in files.items()}
        assert {name: sorted(site.rows(name)) for name in site.db.tables()} == shown, step


def test_more_loaders_than_the_server_takes_clients(postgres):
    name = postgres.engine.url.database
    postgres.execute(f"CREATE ROLE few_{name} LOGIN PASSWORD 'few-clients' CONNECTION LIMIT 14")
    postgres.execute(f"GRANT ALL ON SCHEMA public TO few_{name}")
    url = postgres.engine.url.set(username=f"few_{name}", password="few-clients")
    loaders = [ketl.DatabaseLoader(url, table=f"t{n}") for n in range(16)]
    many = ketl.Pipeline(ketl.Extractor("a.csv") >> ketl.Transformer() >> loaders)

    Path("a.csv").write_text("n\n1\n")
    assert many.run().rows == 16
    Path("a.csv").write_text("n\n1\n2\n")
    assert many.plan().ok
    assert many.run().rows == 32
    assert [table.rows for table in status(many).tables] == [2] * 16


@on("sqlite")
def test_a_pipelines_tables_keep_their_foreign_keys_in_sqlite(site):
    site.db.execute("CREATE TABLE stops (id BIGINT PRIMARY KEY)")
    site.db.execute("CREATE TABLE mine (id BIGINT PRIMARY KEY)")
    site.db.execute("CREATE TABLE calls (stop BIGINT REFERENCES Stops, n BIGINT REFERENCES mine)")
    feed = pipeline(site)
    site.put(stops="id 1 2", calls="stop,n 2,7 ,7")
    feed.run()
    site.put(calls="stop,n 9,7")
    message = str(failure(feed))
    assert "calls.csv" in message and "foreign key stop=9, which no row of Stops" in message
    site.put(stops="id 1", calls="stop,n 2,7 ,7")
    assert "a row of calls has the foreign key stop=2" in str(failure(feed))
    assert (site.rows("stops"), site.rows("calls")) == ([(1,), (2,)], [(2, 7), (None, 7)])
    site.put(calls="stop,n 1,7")
    feed.run()
    assert (site.rows("stops"), site.rows("calls")) == ([(1,)], [(1, 7)])
