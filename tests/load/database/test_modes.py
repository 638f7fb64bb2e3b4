import pytest

import ketl
from tests.load.database.conftest import KINDS, everywhere, on
from tests.support.projects import failure, put

MERGE = {"mode": "merge", "key": "id"}


@everywhere
def test_sync_follows_each_file(site):
    site.put(a="id,v 1,a 2,b", b="id,v 3,c")
    site.run()
    assert site.settled()
    site.db.execute("INSERT INTO t (id, v) VALUES (9, 'mine')")
    site.put(a="id,v 1,z", c="id,v 4,d")
    assert site.run().rows == 2
    site.put(b=None)
    site.run()
    assert site.rows() == [(1, "z"), (3, "c"), (4, "d"), (9, "mine")]
    site.run(on_missing="delete")
    joined = "SELECT t.id, f.path FROM t LEFT JOIN _ketl_files f ON f.id = t._ketl_file ORDER BY 1"
    assert site.db.rows(joined) == [(1, "a.csv"), (4, "c.csv"), (9, None)]


def test_damage_by_hand_is_mended(site):
    site.put(a="id,v 1,a", b="id,v 2,b", empty="id,v")
    site.run()
    for sql in (
        "DELETE FROM t WHERE id = 1",
        "DELETE FROM t",
        "DROP TABLE t",
        "ALTER TABLE t DROP COLUMN v",
        "DELETE FROM _ketl_files",
        "DELETE FROM _ketl_tables",
        "DROP TABLE _ketl_files",
    ):
        site.db.execute(sql)
        site.run()
        assert site.rows() == [(1, "a"), (2, "b")], sql
    assert site.settled()


def test_rows_without_a_ledger_are_not_doubled(site):
    site.put(a="id 1")
    site.run()
    for table in site.db.tables(own=True):
        site.db.execute(f"DROP TABLE {table}")
    site.put(a=None, moved="id 1")
    assert "no ledger" in site.fail()
    assert site.rows() == [(1,)]


def test_append_keeps_each_version_once(site):
    site.settings["mode"] = "append"
    for content in ("id 1", "id 2", "id 1"):
        site.put(a=content)
        site.run()
    assert site.rows() == [(1,), (2,)]
    assert "--prune" in site.fail(mode="sync")
    assert site.rows() == [(1,), (2,)]
    site.pipeline(mode="sync").run(prune=True)
    assert site.rows() == [(1,)]


def test_replace_is_exact_and_keeps_views(site):
    site.settings["mode"] = "replace"
    site.db.execute("CREATE TABLE t (id INTEGER CHECK (id < 10))")
    site.db.execute("CREATE VIEW total AS SELECT SUM(id) AS n FROM t")
    site.db.execute("INSERT INTO t VALUES (9)")
    site.put(a="id 1", b="id 2")
    site.run()
    site.db.execute("INSERT INTO t (id) VALUES (8)")
    site.run()
    assert site.rows() == [(1,), (2,)]
    site.put(a=None, b="id 3", c="id 50", d="id 4")
    message = site.fail()
    assert "c.csv" in message and "d.csv" not in message
    assert site.rows() == [(1,), (2,)]
    site.put(c=None)
    site.run()
    assert site.db.rows("SELECT n FROM total") == [(7,)]
    assert site.settled()


def test_merge_falls_back_to_the_next_file(site):
    site.settings |= MERGE | {"on_missing": "delete"}
    site.put(f10="id,v a,ten A,upper")
    site.run()
    site.put(f9="id,v a,nine b,nine b,nine", f1="id,v a,one")
    site.run()
    assert site.rows() == [("A", "upper"), ("a", "ten"), ("b", "nine")]
    assert site.settled()
    site.put(f10="id,v c,ten")
    site.run()
    assert site.rows() == [("a", "nine"), ("b", "nine"), ("c", "ten")]
    site.put(f9=None)
    site.run()
    assert site.rows() == [("a", "one"), ("c", "ten")]
    for sql in ("DELETE FROM t WHERE id = 'a'", "DELETE FROM t", "DROP TABLE t"):
        site.db.execute(sql)
        site.run()
        assert site.rows() == [("a", "one"), ("c", "ten")], sql


@on(*KINDS, "unknown", "unknownpg")
def test_merge_by_order_and_changes_of_rule(site):
    site.put(a="id,n,v 1,5,x 1,10,y 2,1,x", b="id,n,v 1,7,z 2,,z")
    site.run()
    everything = site.rows()
    site.run(**MERGE, order_by="n")
    assert site.rows() == [(1, 10, "y"), (2, 1, "x")]
    site.run(**MERGE, order_by="n", prefer="least")
    assert site.rows() == [(1, 5, "x"), (2, 1, "x")]
    site.run(mode="merge", key="v", order_by=["n", "id"])
    assert site.rows() == [(1, 10, "y"), (1, 5, "x"), (1, 7, "z")]
    assert "id=1" in site.fail(**MERGE)
    assert "Did you mean 'id'" in site.fail(mode="merge", key="idd")
    site.run(mode="merge", key=["id", "v"])
    assert site.rows() == everything
    site.run(**MERGE, order_by="n")
    site.run()
    assert site.rows() == everything
    assert site.db.tables(own=True) == ["_ketl_files", "_ketl_rejects", "_ketl_tables"]


def test_a_republished_file_mends_its_rows_and_is_checked_anew(site):
    site.settings |= MERGE
    site.put(a="id,v 1,same 2,edited 3,deleted 4,old 5,gone 6,twice", b="id,v 7,other")
    site.run()
    site.db.execute("UPDATE t SET v = 'by hand' WHERE id = 2")
    site.db.execute("DELETE FROM t WHERE id = 3")
    site.db.execute("UPDATE t SET id = NULL WHERE id = 5")
    rows = "id,v 1,same 2,edited 3,deleted 4, 6,twice 6,twice 7,loses"
    for bad, words in ((",keyless", "null in its key"), ("1,rival", "id=1")):
        site.put(a=f"{rows} {bad}")
        assert words in site.fail()
    site.put(a=rows)
    site.run()
    kept = [(1, "same"), (2, "edited"), (3, "deleted"), (4, None), (6, "twice")]
    assert site.rows() == [*kept, (7, "other")]
    site.put(b="id,v 8,other")
    site.run()
    assert site.rows() == [*kept, (7, "loses"), (8, "other")]
    site.db.execute("DELETE FROM t WHERE id = 1")
    assert site.run(force=True).tables[0].table_rows == len(site.rows()) == 7


def test_merge_refuses_null_keys_and_ties(site):
    site.put(a="id,v 1,a", null="id,v 2,b ,c", tie="id,v 77,d 77,e", keyless="v f", z="id,v 3,g")
    lines = site.fail(**MERGE).splitlines()[1:]
    assert len(lines) == 3
    for words in (("null.csv", "'id'"), ("tie.csv", "id=77"), ("keyless.csv", "'id'")):
        assert any(all(word in line for word in words) for line in lines), words
    assert site.rows() == [(1, "a"), (3, "g")]


def test_merge_keeps_a_users_columns_and_references(site):
    site.db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, note TEXT)")
    site.db.execute("INSERT INTO t VALUES (1, 'old', 'mine'), (5, 'other', NULL)")
    if site.kind != "duckdb":  # It cannot add a column to a table that another refers to.
        site.db.execute("CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES t (id))")
        site.db.execute("INSERT INTO child VALUES (1)")
    site.put(a="id,v 1,a 2,b")
    site.run(**MERGE)
    site.put(a="id,v,w 1,c,4")
    site.run(**MERGE)
    assert site.rows() == [(1, "c", "mine", 4), (5, "other", None, None)]


def test_merge_orders_long_decimals_by_value(native):
    native.put(a="id,n 1,9.00000000000000000001 1,10.00000000000000000001 1,10")
    native.run(**MERGE, order_by="n")
    assert [str(n) for _, n in native.rows()] == ["10.00000000000000000001"]


def test_rejects_follow_their_file(site):
    tolerant = ketl.Transformer(max_bad_rows=5)
    site.put(a="id,v 1,a 2,b,extra", b="id,v 3,c 4,d,e")
    site.run(tolerant)
    rejects = "SELECT table_name, file, line FROM _ketl_rejects ORDER BY 2"
    assert site.db.rows(rejects) == [("t", "a.csv", 3), ("t", "b.csv", 3)]
    site.put(a="id,v 1,a")
    site.run(tolerant)
    assert site.db.rows(rejects) == [("t", "b.csv", 3)]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": "data.db"}, "SQLAlchemy URL"),
        ({"table": None}, "name of a table"),
        ({"table": "t_{"}, "template"),
        ({"mode": "merg"}, "Did you mean 'merge'"),
        ({"mode": "merge"}, "needs a key"),
        ({"key": "id"}, 'need mode="merge"'),
        ({"schema": "other"}, "no schemas"),
        ({"url": "nosuch://host/name"}, "install its driver"),
    ],
)
@on("sqlite")
def test_wrong_settings(site, settings, words):
    site.put(a="id 1")
    with pytest.raises(ketl.DefinitionError, match=words):
        site.run(**settings)


def test_merge_in_a_schema_with_short_names(native):
    table = "s"
    schema = None if native.kind == "sqlite" else f"in_{table}"
    native.settings |= {"mode": "merge", "key": "k", "table": table, "schema": schema}
    native.put(a="k,s,w,r,t 1,1,1,1,1 2,2,2,2,2")
    native.run()
    native.put(a="k,s,w,r,t 1,3,3,3,3")
    native.run()
    named = f"{schema}.{table}" if schema else table
    assert native.db.rows(f"SELECT k, s, w FROM {named}") == [(1, 3, 3)]


def other(site, **settings):
    """Another pipeline, which loads `more/` into the same table."""
    loader = ketl.DatabaseLoader(site.url, table="t", **settings)
    return ketl.Pipeline(ketl.Extractor("more/") >> ketl.Transformer() >> loader, name="q")


@on("sqlite", "mariadb")
def test_replace_deletes_another_pipelines_rows(site):
    put("more/b.csv", "id\n2\n")
    other(site).run()
    site.put(a="id 1")
    site.run(mode="replace")
    assert site.rows() == [(1,)]
    assert site.settled(mode="replace")


@on("sqlite")
def test_pipelines_that_share_a_table_must_merge_it_alike(site):
    site.put(a="id,v 1,a", b="id,v 1,b")
    site.run()
    put("more/c.csv", "id,v\n2,c\n")
    assert "pipelines p, q share it" in str(failure(other(site, **MERGE)))
    assert site.rows() == [(1, "a"), (1, "b")]
    other(site).run()
    site.run(force=True, **MERGE)
    other(site, **MERGE).run()
    assert "share it" in site.fail()
    assert site.rows() == [(1, "b"), (2, "c")]
