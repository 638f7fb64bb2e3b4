"""A transformer's hooks, settings and checks."""

import traceback
from datetime import UTC, date, datetime
from decimal import Decimal as D

import numpy as np
import pandas as pd
import pytest

import ketl
from tests.support.collecting import Table, publish, same

SALES = "Region,Unit Price\n" + "".join(f"{'ns'[n % 2]},{n}\n" for n in range(100))


def transforming(function, **settings):
    class Custom(ketl.Transformer):
        def transform(self, frame, file):
            return function(frame)

    return Custom(**settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"dtypes": {"a": "strng"}},
        {"date_format": "dd/mm/yyyy"},
        {"decimal": ";"},
        {"decimal": ",", "thousands": ","},
        {"max_bad_rows": -1},
        {"rename": ["a"]},
        {"columns": [1]},
        {"chunk_bytes": 0},
        {"schema": {"a": int}},
    ],
    ids=str,
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ketl.DefinitionError, match=list(settings)[-1]):
        Table(**settings).load(SALES)


@pytest.mark.parametrize("name", ["Unit Price", "unit_price", "price"])
def test_a_column_can_be_named_three_ways(name):
    table = Table(rename={"Unit Price": "price"}, dtypes={name: "string"}, columns=[name, "REGION"])
    assert list(table.load(SALES).rows[1].items()) == [("price", "1"), ("region", "s")]
    assert not table.notes


def test_mistyped_names_do_not_pass_in_silence():
    assert "Did you mean 'region'?" in Table(columns=["regoin"]).fail(SALES)
    table = Table(dtypes={"region": "string", "unit_prise": "string", "sector": "string"}).load()
    (note,) = table.notes
    assert "'unit_prise'" in note and "'unit_price'" in note


def test_rename_never_merges_columns():
    assert "would both be called 'region'" in Table(rename={"unit_price": "region"}).fail(SALES)
    assert Table(rename={"region": "unit_price", "unit_price": "region"}).load()["region"][1] == 1


def test_match_picks_files():
    table = Table(match="*.csv").load({"a.csv": "n\n1\n", "b.tsv": "n\n2\n", "x/c.csv": "n\n3\n"})
    assert table["n"] == [1]


def test_transform_sees_the_whole_file_once():
    calls = []

    class Totals(ketl.Transformer):
        def transform(self, frame, file):
            calls.append(file.name)
            return frame.groupby("region").sum()

    table = Table(Totals(chunk_bytes=50, version=1)).load(SALES)
    assert table.rows == [{"region": "n", "unit_price": 2450}, {"region": "s", "unit_price": 2500}]
    assert calls == ["a.csv"]


def test_streaming_gets_chunks_with_the_same_dtypes():
    def describe(frame):
        return frame.assign(size=len(frame), dtype=str(frame["unit_price"].dtype))

    table = Table(transforming(describe, streaming=True, chunk_bytes=50)).load(SALES + "n,0.5\n")
    assert len(table.rows) == 101 and max(table["size"]) < 50
    assert set(table["dtype"]) == {"float64"}


def test_ordinary_code_works_on_an_undecided_column_and_leaves_it_so():
    def tidy(frame):
        return frame.assign(ratio=(frame.gap / frame.n).round(1), note=frame.note.str.upper())

    publish("n,gap,note\n2,,\n")
    table = Table(transforming(tidy))
    (frame,) = table.pipeline.preview().values()
    assert frame.attrs["types"] == {"n": "integer", "gap": "null", "note": "null", "ratio": "null"}
    table.load().load({"b.csv": "n,gap,note\n2,1,x\n"})
    assert table.rows[1] == {"n": 2, "gap": 1, "note": "X", "ratio": 0.5}


def test_a_file_without_rows_is_transformed_too():
    publish("a,b\n")
    table = Table(transforming(lambda frame: frame.assign(c=frame.a / frame.b)))
    (frame,) = table.pipeline.preview().values()
    assert frame.attrs["types"] == dict.fromkeys("abc", "null")


def test_frames_of_any_dtype_keep_their_values():
    noon, day = datetime(2031, 7, 4, 12), datetime(2031, 7, 4)
    columns = {
        "small": (np.array([1, 2], np.int8), [1, 2]),
        "nan": ([1.5, np.nan], [1.5, None]),
        "masked": (pd.array([2**60 + 1, None], "Int64"), [2**60 + 1, None]),
        "huge": (pd.Series([10**30, None], dtype=object), [D(10**30), None]),
        "money": ([D("1.10"), 2], [D("1.10"), D(2)]),
        "category": (pd.Categorical(["x", None]), ["x", None]),
        "bins": (pd.cut([1, 5], [0, 2, 9]), ["(0, 2]", "(2, 9]"]),
        "nanos": (pd.to_datetime([noon, None]).as_unit("ns"), [noon, None]),
        "zoned": (
            pd.to_datetime([noon, noon]).tz_localize("Etc/GMT-12"),
            [day.replace(tzinfo=UTC)] * 2,
        ),
        "days": ([date(2031, 7, 4), noon], [day, noon]),
        "nested": ([[1, np.nan], {"é": date(2031, 7, 4)}], ["[1,null]", '{"é":"2031-07-04"}']),
        "mixed": ([1, "x"], ["1", "x"]),
        "truth": (pd.Series([np.True_, None], dtype=object), [True, None]),
        "span": (pd.to_timedelta([90.5, None], unit="s"), ["PT90.5S", None]),
        "bytes": ([b"\xff", None], [b"\xff", None]),
        2031: (["a", "b"], ["a", "b"]),
    }
    frame = pd.DataFrame({name: given for name, (given, _) in columns.items()})
    table = Table(transforming(lambda _: frame, version=1)).load(SALES)
    for name, (_, expected) in columns.items():
        assert same(table[str(name)], expected), (name, table[str(name)])


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda f: f.groupby("region").agg(["min"]), ["region", "unit_price_min"]),
        (lambda f: f.groupby("region").size(), ["region", "value"]),
        (lambda f: f.set_index("region", drop=False), ["region", "unit_price"]),
        (lambda f: f[f.unit_price.isin([1, 2, 9])], ["region", "unit_price"]),
        (lambda f: f[["region", "region"]], ["region", "region_2"]),
    ],
)
def test_names_of_output_columns(function, names):
    assert list(Table(transforming(function)).load(SALES).rows[0]) == names


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda f: None, "return frame"),
        (lambda f: [1], "a list"),
        (lambda f: f.assign(_ketl_file=1), "_ketl_"),
        (lambda f: f.assign(t=pd.Timestamp(1)), "nanoseconds"),
        (lambda f: f.assign(z=1j), "'z'"),
    ],
)
def test_output_that_cannot_be_stored_is_a_clear_error(function, words):
    message = Table(transforming(function)).fail(SALES)
    assert words in message and "a.csv: Custom.transform()" in message


def test_a_hooks_error_fails_one_file_and_keeps_its_traceback():
    table = Table(transforming(lambda frame: frame[["region"]]))
    assert "b.csv" in table.fail({"a.csv": SALES, "b.csv": "n\n1\n"})
    assert len(table.rows) == 100
    assert "frame[[" in "".join(traceback.format_exception(table.report.failures[0].error))


class Pairs(ketl.Transformer):
    def read(self, file):
        with open("calls", "a") as log:
            print(file.name, file=log)
        for line in file.local_path.read_text().split():
            code, size = line.split("=")
            yield pd.DataFrame({"The Code": [code], "size": [pd.to_numeric(size)]})


def test_own_reader_runs_once_and_obeys_the_settings():
    table = Table(Pairs(rename={"the_code": "code"}, na_values={"code": "?"}))
    table.load({"a.ini": "12=1 ?=2", "b.ini": "13=2.5"})
    assert same(table["code"] + table["size"], ["12", None, "13", 1.0, 2.0, 2.5])
    with open("calls") as log:
        assert log.read().split() == ["a.ini", "b.ini"]


def test_own_reader_may_build_on_the_base_one():
    class Tagged(ketl.Transformer):
        rename = {"a": "b", "b": "a"}
        columns = ["a", "b", "tag"]
        max_bad_rows = 1

        def read(self, file):
            return pd.concat(super().read(file)).assign(tag=file.name)

    table = Table(Tagged()).load("a,b\n1,2\n1,2,3\n3,4\n")
    assert table.rows == [{"b": 1, "a": 2, "tag": "a.csv"}, {"b": 3, "a": 4, "tag": "a.csv"}]
    assert [reject["line"] for reject in table.rejects] == [3]


def test_read_works_alone():
    publish(SALES)
    (file,) = ketl.Extractor("in/").extract()
    (frame,) = ketl.Transformer(chunk_bytes=50).read(file)
    assert frame["unit_price"].sum() == 4950


def test_a_later_transformer_takes_the_rows_of_an_earlier_one():
    first = transforming(lambda frame: frame.assign(Code="7", Day="2031-07-04"), chunk_bytes=50)
    second = transforming(lambda f: f.assign(n=f.n + f.Code), dtypes={"Code": int})
    second.rename = {"unit_price": "n"}
    assert Table(first, second).load(SALES).rows[1] == {
        "region": "s",
        "n": 8,
        "Code": 7,
        "Day": "2031-07-04",
    }


def test_combine_joins_files_by_name():
    class Join(ketl.Transformer):
        min_rows = 2

        def combine(self, frames):
            assert frames.keys() == ["x/names.csv", "y/sales.csv"] and "names.csv" in frames
            return frames["y/sales.csv"].merge(frames["names.csv"], on="region")

    table = Table(Join()).load({"y/sales.csv": SALES, "x/names.csv": "region,name\nn,North\n"})
    assert table["name"] == ["North"] * 50
    assert table.load({"x/names.csv": "region,name\ns,South\n"})["name"] == ["South"] * 50
    assert "min_rows" in table.fail({"x/names.csv": "region,name\nw,West\n"})


def test_combine_gets_frames_in_natural_order_and_may_yield():
    class Stack(ketl.Transformer):
        def combine(self, frames):
            yield pd.concat(frames)
            _, last = frames
            yield last / 2

    assert Table(Stack()).load({"10.csv": "n\n3\n", "9.csv": "n\n1\n"})["n"] == [1.0, 3.0, 1.5]


def test_a_hook_may_change_a_frame_that_it_has_yielded():
    class Twice(ketl.Transformer):
        def combine(self, frames):
            frame = frames[0].astype({"n": "Int64"})
            yield frame
            frame.loc[0, ["n", "x"]] = 7
            yield frame

    assert Table(Twice()).load("n,x\n1,1.5\n").rows == [{"n": 1, "x": 1.5}, {"n": 7, "x": 7}]


BAD = "id,n\n1,10\n2,ten\n3,30,extra\n" + "4,40\n" * 7


def test_a_bad_row_fails_its_file_and_leaves_the_earlier_rows():
    table = Table(dtypes={"n": "int64"}).load("id,n\n1,10\n")
    message = table.fail("id,n\n1,10\n2,ten\n")
    assert all(word in message for word in ("a.csv", "line 3", "'n'", "'ten'", "max_bad_rows"))
    assert "line 3" in table.fail("id,n\n1,10\n2,20,extra\n3,30\n")
    assert table["n"] == [10]


@pytest.mark.parametrize("chunk_bytes", [12, 10**6])
@pytest.mark.parametrize(("enough", "too_few"), [(2, 1), (0.2, 0.19)])
def test_tolerated_rows_become_rejects(enough, too_few, chunk_bytes):
    settings = {"dtypes": {"n": "int64"}, "chunk_bytes": chunk_bytes}
    assert "max_bad_rows" in Table(max_bad_rows=too_few, **settings).fail(BAD)
    table = Table(max_bad_rows=enough, **settings).load()
    assert table["n"] == [10] + [40] * 7
    assert [(r["line"], r["text"]) for r in table.rejects] == [(3, "2,ten"), (4, "3,30,extra")]
    assert "'ten'" in table.rejects[0]["reason"]
    assert table.report.tables[0].rejected == 2


def test_tolerance_covers_recorded_types():
    table = Table(max_bad_rows=1).load("id,n\n1,10\n").load({"b.csv": "id;n\n2;ten\n3;2,5\n"})
    assert table["n"] == [10, 2.5]
    assert [reject["line"] for reject in table.rejects] == [2]


def test_validate_sees_what_transform_returned():
    class Checked(ketl.Transformer):
        def transform(self, frame, file):
            return frame.assign(double=frame.n * 2)

        def validate(self, frame, file):
            assert frame.double.is_unique, "repeated"
            return frame.double.max() < 10

    table = Table(Checked(chunk_bytes=1))
    message = table.fail({"a.csv": "n\n1\n", "b.csv": "n\n1\n2\n1\n", "c.csv": "n\n5\n"})
    assert "b.csv" in message and "repeated" in message and "returned False" in message
    assert table["double"] == [2]


def test_pandera_schema():
    import pandera.pandas as pandera

    schema = pandera.DataFrameSchema(
        {
            "n": pandera.Column(int, pandera.Check.ge(0), nullable=True),
            "name": pandera.Column(str),
            "open": pandera.Column(bool),
            "seen": pandera.Column(datetime),
            "gap": pandera.Column(float, nullable=True),
        }
    )
    text = "n,name,open,seen,gap\n,a,true,2031-07-04 09:30,\n{},b,false,2031-07-04 09:30,\n"
    table = Table(schema=schema)
    message = table.fail({"a.csv": text.format(1), "b.csv": text.format(-7)})
    assert "b.csv" in message and "-7" in message and "a.csv" not in message
    assert table["n"] == [None, 1]


def test_min_rows():
    table = Table(min_rows=2)
    assert "b.csv gave 1 rows" in table.fail({"a.csv": "n\n1\n2\n", "b.csv": "n\n3\n"})
    assert table["n"] == [1, 2]
