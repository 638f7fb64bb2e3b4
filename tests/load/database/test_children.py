"""Nested lists as child tables."""

import json
import random
from pathlib import Path

import pyarrow as pa
import pytest

import ketl
from ketl.report.status import status
from tests.load.database.conftest import on
from tests.support.projects import put, states
from tests.support.servers.databases import Database

NESTED = ketl.Transformer(children=["tags", "lines.taxes"])
MERGE = {"mode": "merge", "key": "id", "order_by": "v", "deleted": "gone"}


def publish(name, *records):
    put(f"in/{name}.jsonl", "".join(json.dumps(record) + "\n" for record in records))


def order(id, *skus, v=1, **more):
    lines = [{"sku": sku, "taxes": [{"rate": len(sku)}]} for sku in skus]
    return {"id": id, "v": v, "gone": False, "tags": [f"tag{id}"], "lines": lines} | more


def joined(site, table="t"):
    return sorted(
        site.db.rows(
            f"SELECT o.id, l._ketl_position, l.sku, x.rate FROM {table} o "
            f"JOIN {table}_lines l ON l._ketl_parent = o._ketl_row "
            f"JOIN {table}_lines_taxes x ON x._ketl_parent = l._ketl_row"
        )
    )


def ids(site, table):
    return sorted(site.db.rows(f"SELECT _ketl_parent, _ketl_position, _ketl_row FROM {table}"))


def test_lists_become_tables_that_follow_their_files(site):
    publish("a", order(1, "x", "yy"), order(2))
    publish("b", order(3, "zzz"))
    report = site.run(NESTED)
    assert site.db.columns("t") == ["id", "v", "gone"]
    assert joined(site) == [(1, 0, "x", 1), (1, 1, "yy", 2), (3, 0, "zzz", 3)]
    assert site.db.table("t_tags")[0].keys() == {"value"}
    counts = {"t_lines": 3, "t_lines_taxes": 3, "t_tags": 3}
    assert report.tables[0].children == status(site.pipeline(NESTED)).tables[0].children == counts
    assert site.settled(NESTED)

    publish("a", order(1, "w"))
    Path("in/b.jsonl").unlink()
    site.run(NESTED, on_missing="delete")
    assert joined(site) == [(1, 0, "w", 1)]
    assert [len(site.rows(name)) for name in counts] == [1, 1, 1]


@on("sqlite")
def test_identical_parents_keep_their_own_children(site):
    publish("a", order(1, "x"), order(1, "x"))
    publish("b", order(1, "x"))
    site.run(NESTED)
    publish("b", order(1, "x"), order(2))
    site.run(NESTED, mode="append")
    assert joined(site) == [(1, 0, "x", 1)] * 4


@on("sqlite")
def test_ids_depend_on_the_data_alone(site):
    publish("a", *(order(n % 700, "x", f"s{n % 700}") for n in range(1500)))
    site.run(NESTED)
    Path("in").rename("elsewhere")
    site.folder = Path("elsewhere")
    small = ketl.Transformer(children=True, chunk_bytes=20_000)
    site.pipeline(small, table="u").run(workers=2)
    assert ids(site, "t_lines_taxes") == ids(site, "u_lines_taxes")
    assert len({row for _, _, row in ids(site, "u_lines")}) == len(joined(site, "u")) == 3000


@on("sqlite")
def test_children_follow_hooks(site):
    class Some(ketl.Transformer):
        children = ["lines.taxes", "made"]

        def transform(self, frame, file):
            return frame[frame["id"] > 1].assign(id=7, made=[[{"n": 1}, {"n": 2}]])

    publish("a", order(1, "x"), order(2, "yy"))
    assert site.pipeline(Some()).preview()["t_made"]["n"].tolist() == [1, 2]
    site.run(Some())
    assert joined(site) == [(7, 0, "yy", 2)]
    assert site.rows("t_made") == [(1,), (2,)]


@on("sqlite")
def test_items_of_every_shape(site):
    items = [{"a": {"b": 'x,]"}'}}, None, {}, "007", [1, [2]]]
    publish("a", {"id": 1, "in": {"l": items}}, {"id": 2, "in": {"l": "one"}}, {"id": 3})
    site.run(ketl.Transformer(children="in.l"))
    assert site.db.rows(
        "SELECT id, _ketl_position, a_b, value FROM t JOIN t_in_l ON _ketl_parent = t._ketl_row "
        "ORDER BY 1, 2"
    ) == [
        (1, 0, 'x,]"}', None),
        (1, 1, None, None),
        (1, 2, None, None),
        (1, 3, None, "007"),
        (1, 4, None, "[1,[2]]"),
        (2, 0, None, "one"),
    ]


@on("sqlite")
@pytest.mark.parametrize("children", [["line"], True])
def test_other_formats(site, children):
    put("in/a.csv", 'id,note,line\n1,[draft],"[\n {""q"": 1} ]"\n')
    site.put(b={"id": [2], "line": pa.array([[{"q": 2}]])})
    lines = "<line><q>3</q></line><line><q>4</q></line>", "<line><q>5</q></line>"
    put("in/c.xml", "<r><o><id>3</id>{}</o><o><id>4</id>{}</o></r>".format(*lines))
    site.run(ketl.Transformer(children=children))
    found = site.db.rows("SELECT id, q FROM t JOIN t_line ON _ketl_parent = t._ketl_row")
    assert sorted(found) == [(1, 1), (2, 2), (3, 3), (3, 4), (4, 5)]
    assert site.db.columns("t") == ["id", "note"]


@on("sqlite")
@pytest.mark.parametrize("text", ["[1,", '[1],""x"":[2]', "[1]]"])
def test_a_broken_list_refuses_its_file(site, text):
    put("in/a.csv", f'id,tags\n1,[]\n2,"{text}"\n')
    assert "a.csv: `children` names 'tags', and its value '[1" in site.fail(NESTED)
    assert site.db.tables() == []


def test_a_child_that_is_refused_holds_back_its_parent(site):
    publish("a", {"id": 1, "lines": [{"q": 1}]})
    site.run(ketl.Transformer(children=True))
    publish("b", {"id": 2, "lines": [{"q": "many"}]})
    assert "b.jsonl was not loaded" in site.fail(ketl.Transformer(children=True))
    assert site.rows() == [(1,)]
    site.run(ketl.Transformer(children=True, dtypes={"lines.q": "string"}))
    assert site.rows("t_lines") == [("1",), ("many",)]
    Path("in/b.jsonl").unlink()
    site.run(ketl.Transformer(children=True), on_missing="delete")
    assert site.rows("t_lines") == [(1,)]


def test_a_merge_shows_the_children_of_the_winners(site):
    publish("a", order(1, "old"), order(2, "x"), order(2, "x"), order(3, "y"))
    site.run(NESTED, **MERGE)
    publish("b", order(1, "newer", v=2), order(3, "z", v=2, gone=True))
    assert site.run(NESTED, **MERGE).tables[0].children["t_lines"] == 2
    assert joined(site) == [(1, 0, "newer", 5), (2, 0, "x", 1)]
    assert len(site.rows("t_lines_taxes")) == 2
    assert site.settled(NESTED, **MERGE)
    Path("in/b.jsonl").unlink()
    site.run(NESTED, on_missing="delete", **MERGE)
    assert joined(site) == [(1, 0, "old", 3), (2, 0, "x", 1), (3, 0, "y", 1)]


@on("sqlite", "postgres", "mariadb", "duckdb")
def test_an_increment_replaces_the_children_of_its_keys(site, tmp_path):
    shop = Database("sqlite", f"sqlite:///{tmp_path}/shop.db")
    shop.execute("CREATE TABLE orders (id INTEGER, v INTEGER, tags TEXT)")
    shop.execute("INSERT INTO orders VALUES (1, 1, '[1, 2]'), (2, 2, '[3]')")
    source = ketl.SQLSource(url=shop.url, tables=["orders"], incremental="v")
    loader = ketl.DatabaseLoader(site.url, table="t", mode="merge", key="id")
    pipeline = ketl.Pipeline(ketl.Extractor(source) >> ketl.Transformer(children="tags") >> loader)
    pipeline.run()
    shop.execute("UPDATE orders SET v = 3, tags = '[4]' WHERE id = 1")
    pipeline.run()
    assert site.rows("t_tags") == [(3,), (4,)]
    shadows = [name for name in site.db.tables(own=True) if "_rows_" in name]
    assert [len(site.rows(name)) for name in shadows] == [2, 2]


@on("sqlite")
@pytest.mark.parametrize("settings", [{}, MERGE], ids=["sync", "merge"])
@pytest.mark.parametrize("damage", ["DROP TABLE t_lines", "DELETE FROM t_lines", "DROP TABLE t"])
def test_damage_by_hand_is_mended(site, settings, damage):
    publish("a", order(1, "x"))
    publish("b", order(2, "y"))
    site.run(NESTED, **settings)
    site.db.execute(damage)
    assert status(site.pipeline(NESTED, **settings)).tables[0].state == "rows missing"
    if damage == "DROP TABLE t":
        Path("in/b.jsonl").unlink()
    else:
        assert states(site.pipeline(NESTED, **settings).plan())["a.jsonl"][1] == "rows missing"
    site.run(NESTED, **settings)
    assert len(joined(site)) == len(site.rows()) == len(site.rows("t_lines"))
    assert site.settled(NESTED, **settings)


@on("sqlite", "postgres", "mariadb", "duckdb")
def test_a_child_goes_with_its_setting(site):
    publish("a", order(1, "x"))
    site.run(NESTED)
    site.run(ketl.Transformer(children="tags"))
    assert site.db.tables() == ["t", "t_tags"]
    site.run()
    assert site.db.tables() == ["t"]
    assert site.settled()


@on("sqlite")
def test_a_child_takes_no_other_tables_name(site):
    publish("a", order(1, "x"))
    site.run(table="t_tags")
    assert "t_tags" in site.fail(NESTED)
    site.run(NESTED, table="u")
    assert "child table" in site.fail(table="u_tags")
    assert len(site.rows("t_tags")) == len(site.rows("u_tags")) == 1


@on("sqlite")
def test_loaders_without_child_tables_refuse_before_writing(site):
    publish("a", order(1, "x"))
    history = ketl.DatabaseLoader(site.url, table="t", mode="history", key="id")
    for loader in (ketl.ParquetLoader("out/"), history):
        with pytest.raises(ketl.DefinitionError, match="cannot keep the child tables"):
            ketl.Pipeline(ketl.Extractor("in/") >> NESTED >> loader).run()
    assert not Path("out").exists()


@on("sqlite", "postgres")
def test_on_a_cluster(site, dask):
    from distributed import Client

    publish("a", order(1, "x", "yy"))
    with Client(dask, set_as_default=False) as client:
        site.pipeline(NESTED).run(executor=client.get_executor(pure=False))
    assert joined(site) == [(1, 0, "x", 1), (1, 1, "yy", 2)]


@on("sqlite", "postgres")
@pytest.mark.parametrize("settings", [{}, MERGE], ids=["sync", "merge"])
def test_any_history_ends_like_a_first_run(site, settings):
    chance = random.Random(f"{site.kind} {settings}")

    def record(id):
        size = chance.choice([1, 2.5])
        lines = [{"sku": "x", "size": size, "taxes": [1] * chance.randrange(3)} for _ in range(id)]
        lists = {"lines": lines} | ({"tags": ["a"]} if chance.random() < 0.2 else {})
        return {"id": id, "v": chance.randrange(3), "gone": chance.random() < 0.2} | lists

    def family(table):
        names = [name for name in site.db.tables() if name.startswith(table)]
        return {
            name.removeprefix(table): sorted(
                repr(sorted(row.items())) for row in site.db.table(name)
            )
            for name in names
        }, [ids(site, name) for name in names[1:]]

    every = ketl.Transformer(children=True)
    for step in range(12 if site.kind == "sqlite" else 5):
        files = sorted(Path("in").iterdir())
        if len(files) > 1 and chance.random() < 0.3:
            chance.choice(files).unlink()
        else:
            publish(chance.choice("abc"), *map(record, chance.sample(range(4), 2)))
        site.run(every, on_missing="delete", **settings)
        if step % 2 == 0:
            site.run(every, table=f"first{step:02}", **settings)
            assert family("t") == family(f"first{step:02}"), step


@on("sqlite")
def test_a_clash_of_types_names_the_child_table(site):
    publish("a", order(1, "x"))
    site.run(NESTED)
    publish("b", order(2, lines=[{"sku": "y", "taxes": [{"rate": "high"}]}]))
    assert "into t: in its child table t_lines_taxes, column 'rate'" in site.fail(NESTED)
