import pyarrow as pa
import pytest

import ketl
from tests.load.database.conftest import KINDS, on


class Reshaped(ketl.Transformer):
    def transform(self, frame, file):
        frame = frame.rename(columns={"v": "name"}).assign(id=frame["id"].astype("string"))
        return frame.assign(code=7)[["name", "code", "id"]]


@on(*KINDS, "unknown", "unknownpg")
def test_columns_are_added_widened_and_decided(site):
    site.put(empty="id,n,later")
    site.run()
    assert site.db.columns("t") == ["id", "n", "later"]
    site.put(a="id,n,later 1,2,")
    site.run()
    site.put(b="id,n,later,extra 2,2.5,7,x")
    site.run()
    rows = sorted(site.db.table("t"), key=lambda row: row["id"])
    assert rows == [
        {"id": 1, "n": 2, "later": None, "extra": None},
        {"id": 2, "n": 2.5, "later": 7, "extra": "x"},
    ]
    assert site.generic or site.db.columns("t") == ["id", "n", "later", "extra"]
    assert site.settled()


def test_a_type_that_does_not_fit_refuses_its_file(site):
    class ByName(ketl.Transformer):
        def transform(self, frame, file):
            return frame.assign(n="many" if file.name == "b.csv" else 1)

    site.put(a="id 1")
    site.run(ByName())
    site.put(b="id,new 2,x", c="id 3")
    message = site.fail(ByName())
    assert all(word in message for word in ("b.csv", "'n'", "dtypes"))
    assert site.rows() == [(1, 1), (3, 1)]


def test_a_refused_file_leaves_no_columns_behind(site):
    site.settings |= {"mode": "merge", "key": "id"}
    site.put(a="id,n 1,2")
    site.run()
    site.put(b="id,n,extra 2,2.5,x 2,3.5,y")
    site.fail()
    assert repr(site.db.table("t")) == "[{'id': 1, 'n': 2}]"
    site.put(b="id,n,extra 2,2.5,x")
    site.run()
    assert [row["n"] for row in site.db.table("t")] in ([2, 2.5], [2.5, 2])


def test_a_frozen_schema(site):
    site.settings["freeze_schema"] = True
    site.put(a="id,n 1,2")
    site.run()
    site.put(b="id,n,extra 2,3,x", c="id,n 3,2.5", d="id,n 4,5")
    message = site.fail()
    assert all(word in message for word in ("b.csv", "'extra'", "freeze_schema", "c.csv", "2.5"))
    assert repr(site.rows()) == "[(1, 2), (4, 5)]"


def test_a_code_edit_ends_as_a_first_run_would(site):
    site.put(a="id,v,code 1,a,x", b="id,v,code 2,b,y")
    site.run()
    site.run(Reshaped())
    site.run(Reshaped(), table="fresh")
    assert sorted(site.db.table("t"), key=lambda row: row["id"]) == [
        {"name": "a", "code": 7, "id": "1"},
        {"name": "b", "code": 7, "id": "2"},
    ]
    assert site.generic or site.db.columns("t") == site.db.columns("fresh")
    assert site.settled(Reshaped())


def test_a_code_edit_in_merge_mode(site):
    site.settings |= {"mode": "merge", "key": "id"}
    site.put(a="id,v,code 1,a,x 2,a,x", b="id,v,code 2,b,y")
    site.run()
    site.run(Reshaped())
    site.put(b="id,v,code 3,c,y")
    site.run(Reshaped())
    assert sorted((r["id"], r["name"], r["code"]) for r in site.db.table("t")) == [
        ("1", "a", 7),
        ("2", "a", 7),
        ("3", "c", 7),
    ]


def test_a_code_edit_spares_kept_rows(site):
    site.put(a="id,v,code 1,a,", b="id,v,code 2,b,y")
    site.run()
    site.db.execute("INSERT INTO t (id) VALUES (9)")
    site.put(a=None)
    assert 'on_missing="keep"' in site.fail(Reshaped())
    site.run(Reshaped(), on_missing="keep")
    assert sorted(site.db.table("t"), key=lambda row: row["id"]) == [
        {"id": "1", "v": "a", "name": None, "code": None},
        {"id": "2", "v": None, "name": "b", "code": 7},
        {"id": "9", "v": None, "name": None, "code": None},
    ]


def test_a_code_edit_spares_views_indexes_and_columns(site):
    site.put(a="id,v,code,old 1,a,5,x")
    site.run()
    site.db.execute("ALTER TABLE t ADD mine INTEGER DEFAULT 3")
    site.db.execute("CREATE VIEW seen AS SELECT v FROM t")
    if site.kind != "duckdb":  # There an index prevents every change to the table.
        site.db.execute("CREATE INDEX by_code ON t (code)")
    site.run(Reshaped())
    assert site.db.table("t") == [{"id": "1", "v": None, "code": 7, "mine": 3, "name": "a"}]
    assert site.db.rows("SELECT * FROM seen") == [(None,)]
    if site.kind != "duckdb":
        site.db.execute("DROP INDEX by_code" + " ON t" * site.db.is_mysql)


@on("sqlite", "mariadb", "duckdb")
def test_widening_under_a_view(site):
    site.put(a="n 1")
    site.run()
    site.db.execute("CREATE VIEW seen AS SELECT * FROM t")
    site.put(b="n 2.5")
    site.run()
    assert site.rows("seen") == [(1.0,), (2.5,)]


@on("postgres")
def test_postgres_keeps_grants_and_the_types_that_views_use(site):
    site.put(a="id,v,code 1,a,x")
    site.run()
    site.db.execute("GRANT SELECT ON t TO PUBLIC")
    site.run(Reshaped())
    assert site.db.rows("SELECT has_table_privilege('public', 't', 'SELECT')") == [(True,)]
    site.put(a="n 1")
    site.run(table="u")
    site.db.execute("CREATE VIEW seen AS SELECT * FROM u")
    site.put(b="n 2.5")
    assert "2.5" in site.fail(table="u")


def test_a_failed_code_edit_leaves_the_old_table(site):
    site.put(a="id,v,code 1,a,x 2,b,x")
    site.run(mode="merge", key="id")
    assert "code=7" in site.fail(Reshaped(), mode="merge", key="code")
    assert site.rows() == [(1, "a", "x"), (2, "b", "x")]
    assert site.settled(mode="merge", key="id")


@on(*KINDS, "unknown", "unknownpg")
def test_any_text_is_a_name(site):
    long = "é" * 70
    names = ['a"b', "a`b", "it's", "50%s", ":p0", "x?", "a\\", "xmin", "select", "Up", "up"]
    names += [f"{long}1", f"{long}2", "😀", "end ", "rowid", "); DROP TABLE t; --"]
    table = "a \"b\" `c` 'd' %s :e ?\\"
    plain = ketl.Transformer(normalize_names=False)
    site.settings |= {"mode": "merge", "key": names[:5]}
    for version in (0, 100):
        site.put(a={name: pa.array([version + i]) for i, name in enumerate(names)})
        site.run(plain, table=table)
        assert site.rows(table)[0] == tuple(range(version, version + len(names)))
    assert site.db.columns(table)[:7] == names[:7]
    for suffix in "12":
        site.run(plain, table=long + suffix)
    assert len(site.db.tables()) == 3
    assert site.settled(plain, table=long + "1")


@on("sqlite", "duckdb")
def test_spellings_of_one_table_share_it(site):
    site.put(Sales="id 1", sales="id 2")
    source = ketl.Source(url="in/", pattern=r"(?P<asset>.*)\.csv")
    loader = ketl.DatabaseLoader(site.url, table="{asset}")
    pipeline = ketl.Pipeline(ketl.Extractor(source) >> ketl.Transformer() >> loader)
    pipeline.run()
    assert pipeline.run().rows == 0
    assert site.rows("SALES") == [(1,), (2,)]


@on("postgres", "duckdb", "mariadb")
def test_a_schema_holds_the_table_and_its_ledger(site):
    site.put(a="id 1")
    site.run(schema="Raw data")
    schema = site.db.quote("Raw data")
    assert site.run(schema="Raw data").rows == 0
    assert site.db.rows(f"SELECT path FROM {schema}._ketl_files") == [("a.csv",)]
    assert site.db.rows(f"SELECT id FROM {schema}.t") == [(1,)]
    assert site.db.tables() == site.db.tables(own=True) == []


@on("postgres", "mariadb")
def test_tables_that_differ_in_case_stay_apart(site):
    for table in ("Sales", "sales"):
        site.put(a=f"{table[0]}{len(site.db.tables())} 1")
        site.run(table=table)
    assert [site.db.columns(table) for table in site.db.tables()] == [["s0"], ["s1"]]


@on("postgres", "mariadb")
def test_a_column_is_decided_as_the_table_leaves_merge_mode(site):
    site.put(a="id,n 1,")
    site.run(mode="merge", key="id")
    site.put(b="id,n 1,2.5")
    site.run()
    assert site.rows() == [(1, 2.5), (1, None)]


@pytest.mark.parametrize("mode", ["append", "sync"])
def test_dtypes_retypes_a_column_whose_files_are_not_read_again(native, mode):
    native.put(a="id,v,blank 1,a,")
    native.run(mode=mode)
    native.put(a=None, b="v,id b,A2")
    assert "dtypes" in native.fail(mode=mode)
    native.run(ketl.Transformer(dtypes={"id": "string"}), mode=mode, on_missing="keep")
    assert native.rows() == [("1", "a", None), ("A2", "b", None)]
