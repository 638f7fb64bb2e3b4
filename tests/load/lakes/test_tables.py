"""Modes, columns, partitions and settings of Delta and Iceberg tables."""

import datetime
import fnmatch
import os
import pickle
import random
from collections import Counter
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ketl
from ketl import declare
from ketl.report.status import gather, status
from tests.support.lakes import SITES, Delta, Iceberg, pipeline
from tests.support.projects import failure, put, states


def parquet(path, **columns):
    Path(path).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path)


def stray_files(lake):
    return {str(p) for p in Path(lake.folder()).rglob("ketl-*")} - lake.data_files()


def test_every_type_comes_back_exactly(lake):
    row = {
        "flag": True,
        "whole": 2**53 + 1,
        "fraction": float("inf"),
        "exact": Decimal("12345678901234567890.123456789"),
        "text": "007\0é",
        "day": datetime.date(1, 1, 1),
        "moment": datetime.datetime(9999, 12, 31, 23, 59, 59, 999999),
        "instant": datetime.datetime(2031, 1, 2, 3, 4, 5, 6, datetime.UTC),
        "data": b"\xff\0",
        "nothing": None,
    }
    put("in/a.csv", "whole\n1\n")
    pipeline(lake).run()
    parquet("in/b.parquet", **{name: [value] for name, value in row.items()})
    pipeline(lake).run()
    assert sorted(lake.rows(), key=lambda r: r["whole"]) == [dict.fromkeys(row) | {"whole": 1}, row]
    assert lake.where("whole > 1") == lake.where("text >= '007'") == 1


def test_one_changed_file_of_a_hundred_rewrites_only_its_own_data(lake):
    for n in range(100):
        put(f"in/{n}.csv", f"n\n{n}\n")
    pipeline(lake).run()
    before = lake.data_files()
    put("in/7.csv", "n,note\n700,new column\n")
    pipeline(lake).run()
    assert len(before - lake.data_files()) == len(lake.data_files() - before) == 1
    assert lake.values() == [*range(7), *range(8, 100), 700]
    assert len(list(lake.open().history())) == 2


def test_columns_widen_under_kept_rows_and_an_edit_decides_them_anew(lake):
    put("in/a.csv", "n,later,spare\n1,,x\n")
    pipeline(lake, mode="append").run()
    put("in/a.csv", "n,later\n2.5,2031-01-02\n")
    pipeline(lake, mode="append").run()
    assert lake.types() == {"n": "double", "later": "date32[day]", "spare": "string"}
    assert lake.values() == [1.0, 2.5]

    pipeline(lake, table="u").run()
    pipeline(
        lake, ketl.Transformer(dtypes={"n": "string"}, rename={"later": "day"}), table="u"
    ).run()
    assert [*lake.types("u").items()] == [("n", "string"), ("day", "date32[day]")]
    assert lake.rows("u") == [{"n": "2.5", "day": datetime.date(2031, 1, 2)}]


class Cast(ketl.Transformer):
    def transform(self, frame, file):
        return frame.astype({"n": "str"}) if file.name == "b.csv" else frame


def test_a_file_of_another_type_is_refused_and_leaves_nothing_behind(lake):
    put("in/a.csv", "n\n1\n")
    pipeline(lake, Cast()).run()
    put("in/b.csv", "n\n2\n")
    put("in/c.csv", "n\n3\n")
    assert "b.csv was not loaded" in (text := str(failure(pipeline(lake, Cast()))))
    assert "dtypes" in text
    assert lake.values() == [1, 3]
    assert not stray_files(lake)


def test_delta_refuses_what_it_cannot_hold_and_iceberg_holds_it(workdir):
    delta, iceberg = Delta(workdir), Iceberg(workdir)
    parquet("in/a.parquet", n=[1], part=["x"], at=[datetime.time(10, 30)])
    parquet("in/b.parquet", n=[2], part=[""])
    put("in/c.csv", "n,part\n3,\n")
    keep = ketl.Transformer(na_values=[])
    text = str(failure(pipeline(delta, keep, partition_by="part")))
    assert 'dtypes={"at": "string"}' in text
    assert "b.parquet was not loaded into t: column 'part' has empty text" in text
    assert delta.rows() == [{"n": 3, "part": None}]
    assert not stray_files(delta)
    pipeline(iceberg, keep, partition_by="part").run()
    assert iceberg.values("part") == ["", "x", None]
    assert datetime.time(10, 30) in [row["at"] for row in iceberg.rows()]


def test_your_own_table_keeps_its_types_and_rows(lake):
    lake.create(pa.schema([pa.field("n", pa.int32(), False), ("mine", pa.list_(pa.string()))]))
    lake.insert([{"n": 0, "mine": ["kept"]}])
    flow = pipeline(lake, ketl.Transformer(dtypes={"n": "string"}))
    for name, text in {"a": "1", "b": "007", "c": "3000000000", "d": ""}.items():
        put(f"in/{name}.csv", f"n,note\n{text},x\n")
    assert [f.subject for f in failure(flow).report.failures] == ["b.csv", "c.csv", "d.csv"]
    for name in "bcd":
        os.remove(f"in/{name}.csv")
    lake.compact()
    flow.run(force=True)
    assert sorted(lake.rows(), key=lambda row: row["n"]) == [
        {"n": 0, "mine": ["kept"], "note": None},
        {"n": 1, "mine": None, "note": "x"},
    ]
    assert lake.types()["n"] == "int32"
    assert "rows that ketl did not load" in str(failure(pipeline(lake, mode="replace")))
    assert lake.values() == [0, 1]
    pipeline(lake, mode="replace").run(prune=True)
    assert lake.values() == [1]


def test_merge_picks_winners_and_falls_back(lake):
    flow = pipeline(lake, mode="merge", key=["k", "j"], order_by="at", on_missing="delete")
    put("in/9.csv", "k,j,at,n\n1,a,5,1\n2,a,5,2\n3,a,5,3\n3,a,4,30\n3,a,4,31\n3,a,5,3\n")
    put("in/10.csv", "k,j,at,n\n1,a,5,4\n2,a,,5\n")
    put("in/11.csv", "k,j,at,n\n1,b,1,6\n")
    assert flow.run().tables[0].table_rows == 4
    assert lake.values() == [2, 3, 4, 6]
    before = lake.data_files()
    lake.insert([{"k": 7, "j": "a", "n": -1}, {"k": 8, "j": "a", "n": -2}])
    put("in/10.csv", "k,j,at,n\n7,a,1,7\n")
    flow.run()
    assert lake.values() == [-2, 1, 2, 3, 6, 7]
    assert len(before & lake.data_files()) == 1
    os.remove("in/9.csv")
    flow.run()
    assert lake.values() == [-2, 6, 7]
    assert len(os.listdir(Path(lake.folder(), "_ketl_rows"))) == 2


def test_merge_refuses_a_tie_even_where_another_file_wins(lake):
    put("in/1.csv", "k,n\n1,1\n1,2\n")
    put("in/2.csv", "k,n\n1,3\n")
    put("in/3.csv", "k,n\n,4\n")
    text = str(failure(pipeline(lake, mode="merge", key="k")))
    assert "1.csv was not loaded into" in text
    assert "two different rows have the key k=1" in text
    assert "'k' is null" in text
    assert lake.values() == [3]
    assert "Did you mean 'n'" in str(
        failure(pipeline(lake, table="u", mode="merge", key="n", order_by="nn"))
    )


def test_a_change_of_mode_rearranges_the_rows_that_are_there(lake):
    put("in/a.csv", "k,n\n1,2\n2,2\n")
    put("in/b.csv", "k,n\n1,1\n")
    pipeline(lake).run()
    lake.compact()
    merge = {"mode": "merge", "key": "k"}
    for settings, values in [(merge, [1, 2]), (merge | {"order_by": "n"}, [2, 2]), ({}, [1, 2, 2])]:
        assert pipeline(lake, **settings).run().rows == 0
        assert lake.values() == values
    assert not os.listdir(Path(lake.folder(), "_ketl_rows"))


@pytest.mark.parametrize("settings", [{}, {"mode": "merge", "key": "n"}], ids=["sync", "merge"])
def test_partitions_hold_any_value_and_follow_an_edit(lake, settings):
    put("in/empty.csv", "n,region,day\n")
    by_both = pipeline(lake, partition_by=["region", "day"], **settings)
    by_both.run()
    regions = ["../a/b %41é", "North", "a long name that no statistic holds in full", None]
    lines = [f"{n},{region or ''},2031-01-0{n + 1}\n" for n, region in enumerate(regions)]
    put("in/a.csv", "n,region,day\n" + "".join(lines))
    put("in/b.csv", "n,region,day\n8,North,2031-01-02\n")
    by_both.run()
    assert lake.partitions() == ["region", "day"]
    assert lake.where("region = 'North'") == lake.where("day = '2031-01-02'") == 2
    lake.compact()
    put("in/b.csv", "n,region,day\n9,,\n")
    by_both.run()
    expected = sorted(lake.rows(), key=lambda row: row["n"])
    assert [row["region"] for row in expected] == [*regions, None]

    for partition_by in (["n"], [], ["day", "region"]):
        flow = pipeline(lake, partition_by=partition_by, **settings)
        assert flow.run().rows == 0
        assert lake.partitions() == partition_by
        assert sorted(lake.rows(), key=lambda row: row["n"]) == expected
        version = lake.version()
        flow.run()
        assert lake.version() == version


def test_partitions_that_cannot_be_are_refused(lake):
    put("in/a.csv", "n,x\n1,1.5\n2,2\n")
    assert "Did you mean 'n'" in str(failure(pipeline(lake, partition_by="nn")))
    assert "partitioned only by" in str(failure(pipeline(lake, partition_by="x")))
    assert "max_partitions" in str(failure(pipeline(lake, partition_by="n", max_partitions=1)))
    assert not lake.exists()


def test_a_template_names_tables_and_finds_them_again(lake):
    put("in/north.csv", "n\n1\n")
    put("in/south.csv", "n\n2\n")
    source = ketl.Source(url="in/", pattern=r"(?P<region>.+)\.csv")
    flow = pipeline(lake, source=source, table="sales_{region}", on_missing="delete")
    flow.run()
    os.remove("in/south.csv")
    put("in/a%2Fb.csv", "n\n3\n")
    assert "a table cannot be called" in str(failure(flow))
    os.remove("in/a%2Fb.csv")
    flow.run()
    assert (lake.rows("sales_north"), lake.rows("sales_south")) == ([{"n": 1}], [])


def test_status_shows_rows_and_rejects_and_plan_writes_nothing(lake):
    put("in/a.csv", "n\n1\n2,3\n4\n5\n")
    flow = pipeline(lake, ketl.Transformer(max_bad_rows=1))
    assert states(flow.plan()) == {"a.csv": ("loaded", "new")}
    assert not Path("lake").exists()
    flow.run()
    (table,) = status(flow).tables
    assert (table.state, table.rows, table.rejected) == ("current", 3, 1)
    (known,) = gather(flow).tables.values()
    assert [reject.line for _, reject in known.rejects] == [3]


@pytest.mark.parametrize("kind", SITES)
def test_a_table_in_s3(kind, s3, workdir):
    lake = SITES[kind](workdir, s3)
    source = ketl.Source(url="in/", pattern=r"(?P<name>[a-z])\d\.csv")
    flow = pipeline(lake, source=source, table="{name}", mode="merge", key="n", partition_by="part")
    put("in/t1.csv", "n,part\n1,a\n2,b c\n")
    put("in/t2.csv", "n,part\n2,d\n")
    flow.run()
    version = lake.version()
    put("in/t2.csv", "n,part\n3,e\n")
    flow.run()
    assert lake.values("part") == ["a", "b c", "e"]
    lake.restore(version)
    flow.run()
    assert lake.values("part") == ["a", "b c", "e"]
    assert flow.run().rows == 0
    assert len(fnmatch.filter(s3.keys(), "*/_ketl_ledger/*.json")) == 2


def test_yaml_names_a_lake_by_its_format(workdir):
    put("in/a.csv", "n\n1\n")
    put(
        "pipeline.yaml",
        """
sources:
  t: {url: in/}
loaders:
  one: {format: delta, url: lake}
  two:
    format: iceberg
    namespace: shop
    catalog: {uri: "sqlite:///catalog.db", warehouse: lake}
""",
    )
    declare.load("pipeline.yaml").run()
    os.chdir("in")
    assert Delta(workdir).values() == Iceberg(workdir).values() == [1]


def test_a_catalog_may_be_an_object_and_its_secrets_stay_hidden(workdir):
    lake = Iceberg(workdir)
    lake.properties["s3.secret-access-key"] = "made-up-secret"
    loader = ketl.IcebergLoader(lake.catalog, table="shop.t")
    put("in/a.csv", "n\n1\n")
    ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> loader, name="p").run(workers=2)
    assert pipeline(lake).run().rows == 0
    assert pickle.loads(pickle.dumps(loader)).catalog["uri"] == lake.properties["uri"]

    lake.properties["uri"] = "sqlite:///made-up-secret/catalog.db"
    assert "sqlite:///***/catalog.db cannot be used" in str(failure(pipeline(lake)))


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (lambda: ketl.DeltaLoader("lake/t", mode="history", key="id"), "cannot be 'history'"),
        (lambda: ketl.DeltaLoader("lake/t", mode="merge", key="id", deleted="x"), "no setting"),
        (lambda: ketl.DeltaLoader("lake/t", mode="merge"), "needs a key"),
        (lambda: ketl.DeltaLoader("s3://bucket"), "a table's folder"),
        (lambda: ketl.DeltaLoader("lake/{"), "not a valid template"),
        (lambda: ketl.IcebergLoader("default", table="sales"), "needs a namespace"),
        (lambda: ketl.IcebergLoader("sqlite:///c.db", table="a.b"), "its properties"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(loader, message):
    with pytest.raises(ketl.DefinitionError, match=message):
        ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> loader())


def test_delta_features_that_whole_files_would_pass_by_are_refused(workdir):
    lake = Delta(workdir)
    lake.create(pa.schema([("n", pa.int64())]))
    lake.open().alter.add_constraint({"positive": "n > 0"})
    put("in/a.csv", "n\n-1\n")
    assert "has constraints" in str(failure(pipeline(lake)))
    assert lake.rows() == []


def test_features_of_databases_are_refused_before_anything_is_written(lake, sqlite):
    put("in/a.json", '[{"n": 1, "tags": ["x"]}]')
    sqlite.execute("CREATE TABLE r AS SELECT 1 AS n")
    increments = ketl.SQLSource(url=sqlite.url, tables=["r"], incremental="n")
    for flow in (
        pipeline(lake, ketl.Transformer(children=True)),
        pipeline(lake, source=increments, mode="merge", key="n"),
    ):
        with pytest.raises(ketl.DefinitionError, match="DatabaseLoader"):
            flow.run()
    assert not Path("lake").exists()


def test_a_partition_column_changes_type_in_delta_and_is_refused_in_iceberg(workdir):
    delta, iceberg = Delta(workdir), Iceberg(workdir)
    put("in/a.csv", "n,year\n1,2031\n")
    as_text = ketl.Transformer(dtypes={"year": "string"})
    for lake in (delta, iceberg):
        pipeline(lake, partition_by="year").run()
    pipeline(delta, as_text, partition_by="year").run()
    assert delta.values("year") == ["2031"]
    assert "cannot drop or retype" in str(failure(pipeline(iceberg, as_text, partition_by="year")))
    assert iceberg.values("year") == [2031]


def test_partitions_of_somebody_elses_are_left_alone(workdir):
    lake = Iceberg(workdir)
    lake.create(pa.schema([("n", pa.int64()), ("day", pa.date32())]), ["n"])
    put("in/a.csv", "n,day\n1,2031-01-02\n")
    assert "Give the loader the table's" in str(failure(pipeline(lake)))
    pipeline(lake, partition_by="n").run()
    with lake.open().update_spec() as update:
        update.add_field("day", "month")
    assert "partitioned by month(day)" in str(failure(pipeline(lake, partition_by="n")))
    assert lake.partitions() == ["n", "day_month"]


class Rated(ketl.Transformer):
    def transform(self, frame, file):
        return frame * int(Path("lake/rate.txt").read_text())


def test_a_file_beside_the_table_is_still_a_hooks_input(lake):
    put("in/a.csv", "n\n1\n")
    for rate in (2, 3):
        put("lake/rate.txt", str(rate))
        pipeline(lake, Rated()).run()
        assert lake.values() == [rate]


@pytest.mark.parametrize("prefer", ["greatest", "least"])
def test_random_merges_equal_a_plain_model(prefer, workdir):
    lake, chance, files = Delta(workdir), random.Random(prefer), {}
    flow = pipeline(lake, mode="merge", key="k", order_by="at", prefer=prefer)
    for step in range(8):
        number = chance.randrange(8, 12)
        pairs = {(chance.randrange(6), chance.choice([None, 1, 2])) for _ in range(6)}
        files[number] = [(k, at, step) for k, at in chance.choices(sorted(pairs, key=str), k=8)]
        lines = (f"{k},{at or ''},{step}\n" for k, at, step in files[number])
        put(f"in/{number}.csv", "k,at,step\n" + "".join(lines))
        flow.run()
        sign = 1 if prefer == "greatest" else -1
        ranked = sorted(
            (row[1] is not None, sign * (row[1] or 0), number, row)
            for number, rows in files.items()
            for row in rows
        )
        winners = {row[0]: row for *_, row in ranked}
        assert Counter(tuple(row.values()) for row in lake.rows()) == Counter(winners.values())


def test_a_catalog_connects_again_after_it_has_disconnected(workdir):
    lake = Iceberg(workdir)
    put("in/a.csv", "n\n1\n")
    pipeline(lake).run()
    with closing(lake.loader().make_destination()) as destination:
        destination.open(workdir)
        before = destination.read("shop.t")
        destination.disconnect()
        assert destination.read("shop.t") == before != ketl.Ledger("shop.t")
