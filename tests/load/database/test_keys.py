"""Primary keys, indexes and `post_sql`."""

import pytest
import sqlalchemy as sa

import ketl
from tests.load.database.conftest import on
from tests.support.projects import put


def is_unique(site, table, **row):
    """Whether the table refuses this row, which repeats one of its keys."""
    try:
        values = ", ".join(map(repr, row.values()))
        site.db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({values})")
    except sa.exc.DBAPIError:
        return True
    site.db.execute(f"DELETE FROM {table} WHERE _ketl_file IS NULL")
    return False


def primary_key(site, table="t"):
    if site.kind == "duckdb":
        found = site.db.rows(
            "SELECT constraint_column_names FROM duckdb_constraints() "
            f"WHERE table_name = '{table}' AND constraint_type = 'PRIMARY KEY'"
        )
        return found[0][0] if found else []
    return sa.inspect(site.db.engine).get_pk_constraint(table)["constrained_columns"]


def indexes(site, table="t"):
    """The columns of those that the settings have asked for, by name."""
    if site.kind == "duckdb":
        found = site.db.rows(
            f"SELECT index_name, expressions FROM duckdb_indexes() WHERE table_name = '{table}'"
        )
        return {name: text.strip("[]").split(", ") for name, text in found}
    found = sa.inspect(site.db.engine).get_indexes(table)
    return {each["name"]: each["column_names"] for each in found if "lookup" in each["name"]}


def test_keys_survive_reloads_and_rebuilds(native):
    site, settings = native, {"primary_key": ["id", "code"], "indexes": ["n", ["code", "n"]]}

    def check():
        assert primary_key(site) == ["id", "code"]
        assert sorted(indexes(site).values()) == [["code", "n"], ["n"]]
        assert site.settled(**settings)

    site.put(a="id,code,n,old 1,x,5,a 2,y,6,b")
    site.run(**settings)
    check()
    site.put(a="id,code,n,old 1,x,5.5,a 3,y,6,b")
    site.run(**settings)
    check()
    site.put(a="id,code,n 1.5,x,5")
    site.run(**settings)
    assert site.rows() == [(1.5, "x", 5)]
    check()


@pytest.mark.parametrize("dressed", [False, True])
def test_keys_follow_edits_with_no_reload(native, dressed):
    site = native
    site.put(a="id,code 1,x 2,y")
    site.run()
    if dressed:
        site.db.execute("ALTER TABLE t ADD mine INTEGER")
    assert site.run(primary_key="id", indexes=["code"]).rows == 0
    assert (primary_key(site), [*indexes(site).values()]) == (["id"], [["code"]])
    (name,) = indexes(site)
    site.db.execute(f"DROP INDEX {name}" + " ON t" * site.db.is_mysql)
    site.run(primary_key="id", indexes=["code"])
    assert [*indexes(site).values()] == [["code"]]
    if dressed and site.kind == "duckdb":
        assert "DuckDB changes a primary key only by" in site.fail(primary_key="code")
        return
    site.run(primary_key="code")
    assert (primary_key(site), indexes(site)) == (["code"], {})
    site.run()
    assert primary_key(site) == []
    site.put(b="id,code 1,x 1,")
    site.run()
    assert len(site.rows()) == 4


def test_a_repeated_key_refuses_its_file_and_names_both_lines(site):
    site.put(a="id,n 1,1 2,2", b="id,n 3,1 4,2 3,3")
    message = site.fail(primary_key="id")
    assert (
        "b.csv cannot be in table t: line 4 has the primary key id=3, and so does line 2."
        in message
    )
    site.put(b="id,n 3,1 4,2 1,3", c="id,n 9,9")
    message = site.fail(primary_key="id")
    assert "line 4 has the primary key id=1, and so does line 2 of a.csv." in message
    assert site.rows() == [(1, 1), (2, 2), (9, 9)]
    site.put(a="id,n 2,2")
    site.run(primary_key="id")
    assert len(site.rows()) == 5
    assert site.settled(primary_key="id")


@on("sqlite")
def test_a_keys_name_is_not_masked_as_a_secret(site):
    site.put(a="stop_id 1 1")
    assert "primary key stop_id=1" in site.fail(primary_key="stop_id")


@on("mariadb", "postgres")
def test_a_key_that_two_connections_repeat(site, monkeypatch):
    monkeypatch.setattr("ketl.load.database.dialects.server.PARALLEL_ROWS", 2)
    site.put(a="id 1 2", b="id 1 3")
    assert "b.csv cannot be in table t" in site.fail(primary_key="id", lock_timeout=2)


def test_rows_that_are_there_must_fit_a_new_key(site):
    site.put(a="id,n 1,1 1,")
    site.run()
    assert "line 3 has the primary key id=1, and so does line 2" in site.fail(primary_key="id")
    assert "in a.csv, a row has null in its primary key 'n'" in site.fail(primary_key="n")
    assert "Did you mean 'id'" in site.fail(indexes=["idd"])
    assert len(site.rows()) == 2


@on("sqlite", "duckdb")
def test_a_null_key_refuses_its_file(site):
    site.put(a="id,n 1,1", b="id,n ,2")
    assert "b.csv was not loaded into t: a row has null" in site.fail(primary_key="id")
    assert site.rows() == [(1, 1)]


@on("sqlite")
def test_a_mapping_gives_each_table_its_own(site):
    site.put(a="x,y 1,2", b="x,y 1,2")
    put("in/c.json", '[{"l": [{"z": 1}]}]')
    settings = {"primary_key": {"a": "x", "b": ["y", "x"]}, "indexes": {"c_l": ["z"]}}
    site.run(ketl.Transformer(children=True), table="{stem}", **settings)
    assert [primary_key(site, name) for name in "abc"] == [["x"], ["y", "x"], []]
    assert [*indexes(site, "c_l").values()] == [["z"]]


def test_a_new_merged_table_has_a_unique_key(site):
    long = "x" * 900
    site.put(a=f"k,n {long}a,1 {long}b,2 c,3")
    site.run(mode="merge", key="k")
    assert is_unique(site, "t", k="c")
    site.run(mode="merge", key="n")
    assert not is_unique(site, "t", k="c")
    site.put(b="k,n c,3")
    site.run()
    assert len(site.rows()) == 4


def test_post_sql_runs_when_the_table_or_the_statement_changes(site):
    site.db.execute("CREATE TABLE totals (total INTEGER)")
    add = "INSERT INTO totals SELECT SUM(n) FROM {table} WHERE 'a%' <> ':b'"
    site.put(a="n 1 2")
    for _ in range(2):
        site.run(post_sql=add)
    site.put(b="n 4")
    site.run(post_sql=add)
    assert site.rows("totals") == [(3,), (7,)]
    assert site.run(post_sql=["DELETE FROM totals", add]).rows == 0
    assert site.rows("totals") == [(7,)]

    site.put(c="n 8")
    assert "Statement 2 of the `post_sql` of t" in site.fail(post_sql=[add, "DELETE FROM absent"])
    assert (site.rows("totals"), len(site.rows())) == ([(7,)], 3)


@on("mariadb", "mysql")
def test_a_statement_that_would_commit_is_owed_until_it_succeeds(site):
    site.put(a="n 1")
    copy = "CREATE TABLE copied AS SELECT n FROM t JOIN other"
    for _ in range(2):
        assert "each run will try it again" in site.fail(post_sql=copy)
    assert site.rows() == [(1,)]
    site.db.execute("CREATE TABLE other AS SELECT 1 AS one")
    site.run(post_sql=copy)
    assert site.rows("copied") == [(1,)]
    assert site.settled(post_sql=copy)


@pytest.mark.parametrize(
    "settings",
    [
        {"primary_key": [1]},
        {"primary_key": ["a", "a"]},
        {"primary_key": {"other": "id"}},
        {"indexes": [[]]},
        {"indexes": {"t": [["a", ["b"]]]}},
        {"post_sql": [None]},
        {"post_sql": "commit"},
        {"primary_key": "id", "mode": "history", "key": "id"},
        {"primary_key": ["id", "valid_from", "valid_to"], "mode": "history", "key": "id"},
    ],
)
def test_settings_that_cannot_work(settings):
    loader = ketl.DatabaseLoader("sqlite:///a.db", table="t", **settings)
    with pytest.raises(ketl.DefinitionError, match=next(iter(settings))):
        ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> loader)


@on("sqlite")
def test_an_entry_for_no_table_is_pointed_out_once_in_each_run(site, caplog):
    put("in/orders.jsonl", '{"id": 1, "lines": [{"sku": "A"}]}\n')
    put("in/shops.jsonl", '{"id": 1}\n')
    keys = {"primary_key": {"order": "id", "Shops": "id"}, "indexes": {"orders_lines": "sku"}}
    loader = ketl.DatabaseLoader("sqlite:///out.db", table="{stem}", **keys)
    feed = ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer(children=True) >> loader)
    for _ in range(2):
        caplog.clear()
        feed.run()
        (warning,) = [text for text in caplog.messages if "has an entry" in text]
        assert "`primary_key` has an entry for 'order'" in warning and "mean 'orders'?" in warning
    caplog.clear()
    feed.run(only="shops")
    assert "has an entry" not in caplog.text
