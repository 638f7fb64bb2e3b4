"""Reading without loss: names, types and formats, on first runs and later ones."""

import csv
import io
import json
import random
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal as D

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ketl
from tests.support.collecting import Table, publish, same
from tests.support.reading import advice

TEXT = object()


def delimited(delimiter=",", **columns):
    """A file with these columns, after one that numbers the rows."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(["row", *columns])
    writer.writerows((f"r{n}", *row) for n, row in enumerate(zip(*columns.values(), strict=True)))
    return text.getvalue()


def parquet(**columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue()


def afresh():
    for folder in ("in", ".ketl"):
        shutil.rmtree(folder, ignore_errors=True)


SPELLINGS = [
    (["1", "-20", "0", ""], [1, -20, 0, None]),
    ([" 1", "2 ", "\u00a03", "  "], [1, 2, 3, None]),
    (["1", "NA", "N/A", "null", "NaN", "#N/A"], [1, *[None] * 5]),
    (["9223372036854775807", "-9223372036854775808"], [2**63 - 1, -(2**63)]),
    (["9223372036854775808", "1"], [D(2**63), D(1)]),
    (["1", "2.5", ".5", "-0.25"], [1.0, 2.5, 0.5, -0.25]),
    (["15.995", "1.250"], [15.995, 1.25]),
    (["22.218000000000004", "0.1"], [22.218000000000004, 0.1]),
    (["-120.5", "37.767551331118184"], [-120.5, 37.767551331118184]),
    (["-122.419415499999999", "0.10000000000000000555"], [-122.4194155, 0.1]),
    (["0.123456789012345679", "1"], [D("0.123456789012345679"), D(1)]),
    (["1234567890123456.25", "1"], [D("1234567890123456.25"), D(1)]),
    (["91827364554637.2819", "1e-3"], [D("91827364554637.2819"), D("0.001")]),
    (["9007199254740993", "0.5"], [D(9007199254740993), D("0.5")]),
    (["1.5e3", "1e5", "2E-2", "1e+300"], [1500.0, 1e5, 0.02, 1e300]),
    (["+5", "-3", "-0", "\u22122"], [5, -3, 0, -2]),
    (["1.5", "inf", "-Infinity"], [1.5, float("inf"), float("-inf")]),
    (["12,7", "1.234,5", "1.234"], [12.7, 1234.5, 1234.0]),
    (["1,234,567", "1,234", "12,34,567"], [1234567, 1234, 1234567]),
    (["1'234.5", "1 234", "1\u202f234"], [1234.5, 1234.0, 1234.0]),
    (["1.100.200.100", "2.345.678"], [1100200100, 2345678]),
    (["555 123 456", "600 700 800"], TEXT),
    (["555 123 456", "2 345"], [555123456, 2345]),
    (["192.168.100.101", "10.200.100.255"], TEXT),
    (["NA", "null"], [None, None]),
    (["1990", "\\N"], [1990, None]),
    (["192.168.100.101", "-5"], TEXT),
    (["true", "FALSE", "NA"], [True, False, None]),
    (["2031-07-04", "2031/7/5", "NA"], [date(2031, 7, 4), date(2031, 7, 5), None]),
    (["04.07.2031", "23.07.2031"], [date(2031, 7, 4), date(2031, 7, 23)]),
    (["7/4/2031", "7/23/2031"], [date(2031, 7, 4), date(2031, 7, 23)]),
    (["05/05/2031"], [date(2031, 5, 5)]),
    (["4 Jul 2031", "July 4, 2031", "04-JUL-2031"], [date(2031, 7, 4)] * 3),
    (["2031-7-23", "23. 7. 2031", "2031. 7. 23.", "23JUL2031"], [date(2031, 7, 23)] * 4),
    (["2031年7月4日", "2031년 7월 4일", "2031.07.04."], [date(2031, 7, 4)] * 3),
    (["2031-07-04", "2031-07-04 09:30"], [datetime(2031, 7, 4), datetime(2031, 7, 4, 9, 30)]),
    (["7/23/2031 12:05 AM", "NA"], [datetime(2031, 7, 23, 0, 5), None]),
    (["04.07.2031 9:30", "23.07.2031"], [datetime(2031, 7, 4, 9, 30), datetime(2031, 7, 23)]),
    (["2031-07-04T09:30:00.1234560"], [datetime(2031, 7, 4, 9, 30, 0, 123456)]),
    (
        ["2031-07-04T01:00:00+02:00", "Thu, 03 Jul 2031 23:00:00 GMT"],
        [datetime(2031, 7, 3, 23, tzinfo=UTC)] * 2,
    ),
    *(
        (values, TEXT)
        for values in (
            ["00417", "58230"], ["-01", "2"], ["01.5"], ["0x10", "1"], ["1_000"], ["1e5", "12E3"],
            ["+447911123456", "7"], ["-0", "1"], ["1" * 39], ["١٢٣"], ["1e999", "1.5"],
            ["1.5", "1,5"], ["1,23,4"], ["1.", "2."], ["4,2", "."], ["12%"], ["Y", "N"],
            ["NA", " padded ", "  ", "1"], ["true", "1"], ["inf"], ["09:30"],
            ["2031-02-30", "2031-02-01"], ["23/07/2031", "07/23/2031"], ["04/07/31"], ["2024.1.2"],
            ["2031-07-04T09:30:00Z", "2031-07-04T09:30:00"], ["2031-07-04T09:30:00.123456789"],
        )
    ),
]  # fmt: skip


@pytest.mark.parametrize("chunk_bytes", [1, 10**6])
def test_spellings(chunk_bytes):
    # Each is in a file of its own, since a file's columns are evidence about each other.
    files = {f"{n:02}.csv": delimited(**{f"c{n}": each[0]}) for n, each in enumerate(SPELLINGS)}
    rows = Table(chunk_bytes=chunk_bytes).load(files).rows
    for n, (typed, expected) in enumerate(SPELLINGS):
        found = [row[f"c{n}"] for row in rows if f"c{n}" in row]
        assert same(found, typed if expected is TEXT else expected), (typed, found)


@pytest.mark.parametrize("chunk_bytes", [1, 10**6])
def test_stray_values_that_make_text_are_reported(chunk_bytes):
    text = "a,b,day,code,word\n1,X,soon,01,x\nX,2,2031-07-04,12,y\n3,4,2031-07-05,13,5\n"
    notes = sorted(
        note.partition(";")[0] for note in Table(chunk_bytes=chunk_bytes).load(text).notes
    )
    assert notes == [
        "'X' among numbers or dates makes text of 'a', 'b'",
        "'soon' among numbers or dates makes text of 'day'",
    ]


def test_a_wide_file_in_many_chunks_keeps_its_rows_and_rejects():
    lines = delimited(**{f"c{n}": [*range(n, n + 29), 0.5] for n in range(800)}).splitlines()
    lines.insert(20, "too,short")
    table = Table(chunk_bytes=8000, max_bad_rows=1).load("\n".join(lines) + "\n")
    assert same(table["c799"], [*map(float, range(799, 828)), 0.5])
    assert [reject["line"] for reject in table.rejects] == [21]


def test_names():
    header = "Unit Price ,Größe (m),cafe\u0301,नाम,,a,a,A,_ketl_file"
    assert list(Table().load(f"{header}\n1,2,3,4,5,6,7,8,9\n").rows[0]) == [
        *("unit_price", "größe_m", "café", "नाम", "column_5", "a_2", "a_3", "a", "ketl_file")
    ]


def test_colliding_names_do_not_depend_on_column_order():
    table = Table().load({"a.csv": "Yield %,Yield #\n1,2\n", "b.csv": "Yield #,Yield %\n2,1\n"})
    assert table.rows[0] == table.rows[1]
    assert sorted(table.rows[0].values()) == [1, 2]


def test_a_late_key_that_collides_keeps_its_own_column():
    lines = '{"A B":1}\n' * 50 + '{"a_b":"x"}\n'
    table = Table(chunk_bytes=32).load({"a.jsonl": lines})
    assert table["a_b"] == [None] * 50 + ["x"]
    assert table["a_b_2"] == [1] * 50 + [None]


def test_names_as_typed():
    table = Table(normalize_names=False).load("Unit Price,n\n1,2\n")
    assert table.rows == [{"Unit Price": 1, "n": 2}]
    assert "_ketl_" in table.fail({"b.csv": "_ketl_file,n\n1,2\n"})


def test_one_file_makes_a_column_text_in_all_of_them_exactly_as_typed():
    typed = [["1.50", "NA"], [" 7", "+8"], ["12", "13"], ["TRUE", "false"], ["9C", "x"]]
    table = Table().load({f"{n}.csv": delimited(v=values) for n, values in enumerate(typed)})
    assert table["v"] == [value for values in typed for value in values]


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        (delimited(v=["05/05/2031", "04/07/2031"]), "date_format"),
        (delimited(v=["5", "1,234"]), "decimal"),
        (delimited(";", v=["5", "1.234"]), "decimal"),
        (delimited(v=["5", "15.995"], ids=["1,2", "3,4"]), "decimal"),
    ],
)
def test_two_readings_fail_the_file(text, setting):
    message = Table(max_bad_rows=5).fail(text)
    assert all(word in message for word in ("a.csv", "line 3", "'v'", setting))


def test_two_readings_do_not_matter_in_a_text_column():
    table = Table().load({"a.csv": delimited(v=["04/07/2031"]), "b.csv": delimited(v=["soon"])})
    assert table["v"] == ["04/07/2031", "soon"]


def test_other_columns_settle_the_decimal_mark():
    table = Table().load(delimited(";", rate=["12,7"], people=["1.234"], share=["1,234"]))
    assert same(list(table.rows[0].values())[1:], [12.7, 1234, 1.234])


def test_a_file_with_decimal_points_has_no_decimal_commas():
    assert Table().load(delimited(rate=["2.5"], ids=["1,10"]))["ids"] == ["1,10"]


def test_formats_come_from_other_files_and_from_earlier_runs():
    vague = delimited(";", day=["04/07/2031"], n=["1,234"])
    clear = delimited(";", day=["23/07/2031"], n=["2,5"])
    table = Table().load({"a.csv": vague, "b.csv": clear}).load({"c.csv": vague})
    assert table["day"] == [date(2031, 7, 4), date(2031, 7, 23), date(2031, 7, 4)]
    assert table["n"] == [1.234, 2.5, 1.234]

    # The file that settled them has changed, and no other says anything else.
    table.load({"b.csv": vague})
    assert (table["day"], table["n"]) == ([date(2031, 7, 4)] * 3, [1.234] * 3)

    table.load({"b.csv": clear})
    message = table.fail({"d.csv": delimited(day=["07/23/2031"], n=["15.995"])})
    assert all(word in message for word in ("a.csv", "c.csv", "date_format"))
    assert table.rows[-1] == {"row": "r0", "day": date(2031, 7, 23), "n": 15.995}


@pytest.mark.parametrize(
    ("options", "typed", "expected"),
    [
        ({"decimal": ","}, ["1.234", "1,234"], [1234.0, 1.234]),
        ({"thousands": ","}, ["1,234"], [1234]),
        ({"thousands": ""}, ["1,234"], [1.234]),
        ({"thousands": ""}, ["123 456"], ["123 456"]),
        ({"date_format": "%m/%d/%Y"}, ["04/07/2031"], [date(2031, 4, 7)]),
        ({"date_format": "%d/%m/%Y"}, ["04/07/2031 09:30"], [datetime(2031, 7, 4, 9, 30)]),
        ({"date_format": "%d/%m/%y"}, ["04/07/31"], [date(2031, 7, 4)]),
        ({"date_format": "%Y%m%d"}, ["20310704"], [date(2031, 7, 4)]),
        ({"date_format": "%Y%m%d"}, ["20310704", "201111"], [20310704, 201111]),
        ({"date_format": {"V": "%Y-%m"}}, ["2031-07", "NA"], [date(2031, 7, 1), None]),
        (
            {"date_format": ["%d.%m.%y", "%b %Y", "%m.%d.%y"]},
            ["04.07.31", "Jul 2031", "07.23.31"],
            [date(2031, 7, 4), date(2031, 7, 1), date(2031, 7, 23)],
        ),
        (
            {"date_format": {"v": ["%Y%m%d", "%Y%m%d %H"]}},
            ["20310704", "20310704 09"],
            [datetime(2031, 7, 4), datetime(2031, 7, 4, 9)],
        ),
        ({"na_values": ["D", "."]}, ["4,2", ".", " D"], [4.2, None, None]),
        ({"na_values": -999}, ["-999", "-999.0", "1"], [None, None, 1]),
        ({"na_values": {"v": ["?"]}}, ["?", "x"], [None, "x"]),
        ({"na_values": {"row": ["N"]}}, ["N", "1"], ["N", "1"]),
        ({"dtypes": "string"}, ["1.50", "NA"], ["1.50", "NA"]),
        ({"dtypes": {"v": "Int64"}}, ["007", "3.0", "1e3", "NA"], [7, 3, 1000, None]),
        ({"dtypes": {"v": float}}, ["1", "9007199254740993"], [1.0, 2.0**53]),
        ({"dtypes": {"v": "decimal"}}, ["0.10", "2"], [D("0.10"), D(2)]),
        ({"dtypes": {"v": "boolean"}}, ["Y", "0"], [True, False]),
        ({"dtypes": {"v": "time"}}, ["9:30 pm"], [time(21, 30)]),
        ({"dtypes": {"v": "date"}}, ["2031-07-04 00:00:00"], [date(2031, 7, 4)]),
        ({"dtypes": {"v": "datetime64[ns]"}}, ["2031-07-04"], [datetime(2031, 7, 4)]),
        ({"dtypes": {"v": "instant"}}, ["2031-07-04"], [datetime(2031, 7, 4, tzinfo=UTC)]),
    ],
)
def test_settings_decide(options, typed, expected):
    assert same(Table(**options).load(delimited(v=typed))["v"], expected)


def test_a_date_that_contradicts_date_format_fails():
    message = Table(date_format="%d/%m/%Y").fail(delimited(v=["04/07/2031", "07/23/2031"]))
    assert "line 3" in message and "'07/23/2031'" in message and "date_format" in message


@pytest.mark.parametrize(
    ("first", "odd"),
    [
        ("1", "15K"),
        ("1", "007"),
        ("1", "12E3"),
        ("1", "192.168.100.200"),
        ("1", "+447911123457"),
        ("true", "1"),
        ("2031-07-04T09:30Z", "2031-07-04T09:30"),
    ],
)
def test_a_value_that_does_not_fit_refuses_its_own_file(first, odd):
    table = Table().load(delimited(v=[first], n=["1"]))
    bad = delimited(v=[first, odd], n=["2.5", "3"], new=["x", "y"])
    message = table.fail({"b.csv": bad, "c.csv": delimited(v=[first], n=["4"], new=["5"])})
    assert all(word in message for word in ("b.csv", "line 3", "'v'", repr(odd), "dtypes"))
    assert same(table["n"] + table["new"], [1, 4, None, 5])


@pytest.mark.parametrize(
    ("declared", "typed", "outcomes"),
    [
        ("int64", ["1", "15K"], [["1", "15K"], [1, None]]),
        ("int64", ["1", "2.5"], [[1.0, 2.5]]),
        ("int64", ["1", "9" * 20], [[D(1), D("9" * 20)]]),
        ("date", ["2031-07-04 09:30"], [[datetime(2031, 7, 4, 9, 30)]]),
        (None, ["04.07.2031"], [[date(2031, 7, 4)], [date(2031, 4, 7)]]),
        (None, ["1,234"], [[1234], [1.234]]),
    ],
)
def test_following_an_error_loads_the_file(declared, typed, outcomes):
    message = Table(dtypes=declared and {"v": declared}).fail(delimited(v=typed))
    keeping = [options for options in advice(message) if "max_bad_rows" not in options]
    for options, expected in zip(keeping, outcomes, strict=True):
        afresh()
        assert same(Table(**options).load(delimited(v=typed))["v"], expected)


def test_a_mistyped_name_is_reported_once_and_one_for_other_files_never():
    files = {f"{n}.csv": "region,total\nx,1\n" for n in range(5)} | {"z.csv": "totals,n\n1,2\n"}
    table = Table(rename={"regoin": "area", "totals": "total", "unit": "u"}).load(files)
    assert table.notes == [
        "`rename` names 'regoin', which none of the table's files has. Did you mean 'region'?"
    ]


@pytest.mark.parametrize("chunk_bytes", [16, 10**6])
def test_folders_give_columns_unless_the_file_has_its_own(chunk_bytes):
    files = {
        "year=2030/Region=a%2Fb/1.csv": "n,m\n1,1\n2,2\n",
        "year=2030/Region=7/2.csv": "n,m\n3,3\n",
        "year=2031/Region=__HIVE_DEFAULT_PARTITION__/3.parquet": parquet(n=[4]),
        "year=2032/Region=x/4.csv": "n,REGION\n5,own\n",
        "year=2033/Region=x/5.jsonl": '{"n":6}\n{"n":7}\n{"n":8}\n{"n":9,"region":"late"}\n',
        "z=1.csv": "n,m\n10,1\n",
    }
    table = Table(chunk_bytes=chunk_bytes).load(files)
    assert same(table["year"], [2030, 2030, 2030, 2031, 2032, *[2033] * 4, None])
    assert table["region"] == ["7", "a/b", "a/b", None, "own", None, None, None, "late", None]
    assert {name for row in table.rows for name in row} == {"n", "m", "year", "region"}


def test_partitions_that_ketl_wrote_read_back():
    publish(delimited(city=["a/b=c", "50%", ""], day=["2031-07-04", "2031-07-05", "2031-07-06"]))
    lake = ketl.ParquetLoader("lake", partition_by=["day", "city"])
    ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> lake, name="lake").run()
    shutil.rmtree("in")
    shutil.copytree("lake", "in", ignore=shutil.ignore_patterns("_ketl_*"))
    table = Table().load()
    assert table["city"] == ["a/b=c", "50%", None]
    assert table["day"] == [date(2031, 7, day) for day in (4, 5, 6)]


def test_a_mirrored_lake_leaves_columns_to_its_folders():
    publish({"year=2030/a.csv": "n,m\n1,2\n", "year=2031/a.csv": "n,m\n3,4\n"})
    wiring = ketl.Extractor("in/") >> ketl.Transformer() >> ketl.ParquetLoader("lake")
    pipeline = ketl.Pipeline(wiring, name="lake")
    pipeline.run()
    assert pq.read_table("lake")["year"].to_pylist() == [2030, 2031]
    publish({"year=2032/a.csv": "n,year\n5,1999\n"})
    pipeline.run()
    assert pq.ParquetFile("lake/year=2032/a.parquet").read()["year"].to_pylist() == [1999]


def test_later_runs_widen_add_and_decide():
    table = Table().load(delimited(n=["1"], big=["9007199254740993"], code=["007"], gap=[""]))
    table.load({"b.csv": delimited(n=["2.5"], big=["0.5"], code=["1.50"], gap=["3"], new=["true"])})
    table.load({"c.csv": delimited(n=["3"], big=["1"], code=["NA"], gap=["NA"])})
    assert same(list(table.rows[1].values())[1:], [2.5, D("0.5"), "1.50", 3, True])
    assert same(list(table.rows[2].values())[1:], [3.0, D(1), "NA", None])


def test_force_and_dtypes_retype():
    table = Table().load(delimited(v=["1"]))
    table.fail({"b.csv": delimited(v=["x"])})
    assert table.load(force=True)["v"] == ["1", "x"]
    publish({"b.csv": delimited(v=["2"])})
    assert same(Table(dtypes={"v": "float64"}).load()["v"], [1.0, 2.0])


def test_typed_files_obey_the_same_rules():
    first = parquet(
        code=["12"],
        n=pa.array([1], pa.uint8()),
        huge=pa.array([2**64 - 1], pa.uint64()),
        single=pa.array([0.1], pa.float32()),
        price=[0.1],
        seen=pa.array([1], pa.timestamp("ns")),
        tags=[[1, 2]],
        flag=[-999],
    )
    second = delimited(code=["5"], n=["2.5"], price=["91827364554637.2819"], flag=["7"])
    table = Table(na_values=[-999]).load({"a.parquet": first, "b.csv": second})
    assert same(
        list(table.rows[0].values()),
        ["12", 1.0, D(2**64 - 1), 0.1, D("0.1"), "1970-01-01 00:00:00.000000001", "[1,2]", None],
    )
    assert table["code"] == ["12", "5"]


def test_json_strings_are_never_numbers():
    record = {"a": "12", "b": "true", "c": "2031-07-04", "d": 1.234, "e": "7"}
    table = Table(dtypes={"e": int}, decimal=",").load({"a.json": json.dumps([record])})
    assert same(list(table.rows[0].values()), ["12", "true", date(2031, 7, 4), 1.234, 7])


def test_parquet_text_is_a_date_only_on_request():
    table = Table().load({"a.parquet": parquet(day=["04/07/2031"])})
    assert table["day"] == ["04/07/2031"]
    assert Table(date_format="%d/%m/%Y").load()["day"] == [date(2031, 7, 4)]


def test_markers_among_typed_numbers_are_null():
    table = Table(na_values=["D"]).load({"a.jsonl": '{"n":1}\n{"n":"D"}\n{"n":"NA"}\n'})
    assert table["n"] == [1, None, None]


def test_published_german_file(real_data):
    (path,) = real_data.glob("agencies/arbeitslosenquote*")
    assert "date_format" in Table().fail({"a.csv": path.read_bytes()})
    rows = Table(date_format="%d/%m/%Y", na_values=["."]).load().rows
    assert len(rows) == 257
    assert list(rows[0].values()) == [date(2005, 3, 1), 12.7, 13.1, 12.2, None, 14.1]
    assert list(rows[-1].values())[4] == 4.6


def test_typing_does_not_import_pandas():
    publish({"a.csv": delimited(a=["1", "D"], b=["1,5", " 2"], c=["23/07/2031", "2031-07-04"])})
    script = """if True:
        import sys, pathlib, ketl
        from ketl.transform import steps
        path = pathlib.Path("in/a.csv")
        files = [ketl.CachedFile(source="", path="a.csv", url="", sha256="", size=1, content=path)]
        t = ketl.Transformer(na_values=["D"])
        found = steps.profile(t, files, pathlib.Path())
        (rows,) = steps.convert(t, files, found, steps.decide(found, [], None), pathlib.Path())
        assert rows.count == 2 and "pandas" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


PROPERTY = settings(
    max_examples=10,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
POOL = [value for typed, _ in SPELLINGS for value in typed]


def outcome(files, **options):
    afresh()
    table = Table(**options)
    publish(files)
    try:
        table.pipeline.run()
    except ketl.RunFailed as error:
        assert "nothing settles" in str(error)
    return repr(table.rows)


@PROPERTY
@given(st.integers(0, 10**9))
def test_no_result_depends_on_chunk_size(seed):
    rng = random.Random(seed)
    pools = [rng.choice(SPELLINGS)[0] + rng.sample(POOL, rng.choice([0, 0, 1])) for _ in range(6)]
    files = {
        name: delimited(**{f"c{n}": rng.choices(pool, k=6) for n, pool in enumerate(pools)})
        for name in ("a.csv", "b.csv")
    }
    assert outcome(files) == outcome(files, chunk_bytes=rng.choice([100, 250]))


VALUES = st.sampled_from(
    [
        st.integers(-(2**63), 2**63 - 1),
        st.integers(-(10**37), 10**37),
        st.floats(allow_nan=False, allow_infinity=False),
        st.decimals(-(10**20), 10**20, places=6),
        st.booleans(),
        st.dates(),
        st.datetimes(),
        st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=st.just(UTC)),
    ]
).flatmap(lambda values: st.lists(values | st.none(), min_size=5, max_size=5))


@PROPERTY
@given(st.lists(VALUES, min_size=4, max_size=6), st.sampled_from([40, 10**6]))
def test_written_values_read_back_equal(columns, chunk_bytes):
    afresh()
    table = Table(chunk_bytes=chunk_bytes)
    table.load(delimited(**{f"c{n}": values for n, values in enumerate(columns)}))
    for n, values in enumerate(columns):
        for found, value in zip(table[f"c{n}"], values, strict=True):
            if isinstance(value, D) and isinstance(found, float):
                assert value in (D(repr(found)), D(f"{found:.6f}"))
            else:
                assert found == value


@PROPERTY
@given(st.lists(st.text("0123456789" * 3 + "-+.e", min_size=1, max_size=22), min_size=40))
def test_a_cell_is_either_its_text_or_its_number(cells):
    afresh()
    table = Table(thousands="", date_format="%d/%m/%Y")
    row = table.load(delimited(**{f"c{n}": [c] for n, c in enumerate(cells)})).rows[0]
    for n, cell in enumerate(cells):
        found = row[f"c{n}"]
        if isinstance(found, float) and D(cell).as_tuple().exponent < -4:
            assert found == float(cell)
        else:
            assert found == cell or isinstance(found, date) or D(str(found)) == D(cell)
