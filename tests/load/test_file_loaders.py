"""Parquet, CSV and JSON Lines outputs, in a folder and in stores."""

import csv
import datetime
import gzip
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ketl
from tests.support.projects import failure, put, states


def pipeline(loader=None, transformer=None, name="p", source="in/", **settings):
    loader = loader or ketl.ParquetLoader("out", **settings)
    wiring = ketl.Extractor(source) >> (transformer or ketl.Transformer()) >> loader
    return ketl.Pipeline(wiring, name=name)


def outputs(folder="out"):
    """Every file but the ledger's."""
    paths = [p.relative_to(folder) for p in Path(folder).rglob("*") if p.is_file()]
    return sorted(path.as_posix() for path in paths if path.parts[0] != "_ketl_ledger")


def rows(path="out"):
    return sorted(pq.read_table(path).to_pylist(), key=lambda row: str(list(row.values())))


def numbers(path="out"):
    return sorted(row["n"] for row in rows(path))


def test_outputs_mirror_the_source_and_follow_its_changes():
    put("in/a.csv", "n\n1\n")
    put("in/deep/b.v2.csv", "n\n2\n")
    Path("in/c.csv.gz").write_bytes(gzip.compress(b"n\n3\n"))
    with zipfile.ZipFile("in/pack.zip", "w") as archive:
        archive.writestr("d.csv", "n\n4\n")
    flow = pipeline()
    flow.run()
    assert outputs() == ["a.parquet", "c.parquet", "deep/b.v2.parquet", "pack/d.parquet"]
    before = Path("out/c.parquet").stat()

    shutil.rmtree(".ketl")
    put("in/a.csv", "n\n5\n")
    os.rename("in/deep/b.v2.csv", "in/deep/e.csv")
    assert flow.run().rows == 2
    assert outputs() == ["a.parquet", "c.parquet", "deep/e.parquet", "pack/d.parquet"]
    assert numbers() == [2, 3, 4, 5]
    assert Path("out/c.parquet").stat().st_mtime_ns == before.st_mtime_ns

    os.remove("in/deep/e.csv")
    assert states(flow.run()) == {"deep/e.csv": ("kept", "vanished")}
    flow.run(prune=True)
    assert not Path("out/deep").exists()


def test_an_output_deleted_by_hand_comes_back():
    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n2\n")
    pipeline().run()
    os.remove("out/a.parquet")
    assert states(pipeline().run()) == {"a.csv": ("loaded", "rows missing")}
    shutil.rmtree("out")
    assert pipeline().run().rows == 2


def test_planning_creates_nothing():
    put("in/a.csv", "n\n1\n")
    assert states(pipeline().plan()) == {"a.csv": ("loaded", "new")}
    assert not Path("out").exists()


def test_other_peoples_files_are_never_overwritten_or_deleted():
    for name in "abc":
        put(f"in/{name}.csv", "n\n1\n")
    put("out/a.csv", "mine")
    flow = pipeline(ketl.CSVLoader("out", on_missing="delete"))
    assert "would replace out/a.csv, which ketl did not write" in str(failure(flow))
    edited = Path("out/b.csv").read_text().replace("1", "9")
    put("out/b.csv", edited)
    put("in/b.csv", "n\n2\n")
    assert "out/b.csv" in str(failure(flow))
    os.remove("in/a.csv")
    os.remove("in/b.csv")
    flow.run()
    assert [Path("out", name).read_text() for name in ("a.csv", "b.csv")] == ["mine", edited]


def test_inputs_that_would_share_an_output_both_keep_their_rows():
    put("in/a.json", '[{"n": 1}]')
    pipeline().run()
    put("in/a.csv", "n\n2\n")
    put("more/a.csv", "n\n3\n")
    for _ in range(2):
        pipeline().run(force=True)
        pipeline(name="other", source="more/").run()
        assert numbers() == [1, 2, 3]
        assert numbers("out/a.parquet") == [1]


def test_a_name_that_the_user_chose_is_not_shared():
    put("in/2020-a.csv", "n\n1\n")
    put("in/2020-b.csv", "n\n2\n")
    flow = pipeline(source=ketl.Source(url="in/", pattern=r"(?P<year>\d+)"), path="{year}.parquet")
    assert "2020-b.csv: its output out/2020.parquet is another input's" in str(failure(flow))
    assert numbers() == [1]


def test_two_loaders_can_share_a_folder():
    class Negate(ketl.Transformer):
        def transform(self, frame, file):
            return -frame

    put("in/a.csv", "n\n1\n")
    routes = [
        ketl.Transformer() >> [ketl.ParquetLoader("out", path="plus"), ketl.CSVLoader("out")],
        Negate() >> ketl.ParquetLoader("out", path="minus"),
    ]
    flow = ketl.Pipeline(ketl.Extractor("in/") >> routes, name="p")
    flow.run()
    assert flow.run().rows == 0
    assert outputs() == ["a.csv", "minus.parquet", "plus.parquet"]
    assert numbers("out/minus.parquet") == [-1]


def test_a_new_layout_replaces_the_old_one_when_told_to():
    put("in/a.csv", "n\n1\n")
    pipeline().run()
    assert "--prune" in str(failure(pipeline(path="new/")))
    pipeline(path="new/").run(prune=True)
    assert outputs() == ["new/a.parquet"]
    assert pipeline(path="new/", compression="zstd").run().rows == 1


@pytest.mark.parametrize("value", ["..", "../../x", "/etc", "_ketl_ledger", "a\\b\0", "C:"])
def test_meta_stays_one_folder_deep(value):
    put("in/a.csv", "n\n1\n")
    pipeline(source=ketl.Source(url="in/", meta={"v": value}), path="{v}/").run()
    (output,) = outputs()
    assert output.count("/") == 1
    assert sorted(os.listdir()) == [".ketl", "in", "out"]


def test_an_empty_value_may_be_part_of_a_name_but_not_all_of_it():
    put("in/a.csv", "n\n1\n")
    source = ketl.Source(url="in/", meta={"v": ""})
    for path in ("{v}/x", "x/{v}.parquet"):
        assert "it is empty" in str(failure(pipeline(source=source, path=path)))
    pipeline(source=source, path="bds{v}.parquet").run()
    assert outputs() == ["bds.parquet"]


def test_partitions_read_back_and_follow_their_input():
    regions = ["../../x", "a/b=c", "50%", "東京", "North", "North"]
    put("in/a.csv", "n,region\n" + "".join(f"{n},{r}\n" for n, r in enumerate(regions)))
    put("in/late/a.csv", "n,region\n9,North\n")
    flow = pipeline(partition_by="region", transformer=ketl.Transformer(chunk_bytes=20))
    flow.run()
    assert [row["region"] for row in rows()] == [*regions, "North"]
    put("in/a.csv", "n,region\n1,South\n2,\n")
    flow.run()
    assert outputs() == [
        "region=North/late_a.parquet",
        "region=South/a.parquet",
        "region=__HIVE_DEFAULT_PARTITION__/a.parquet",
    ]
    assert len(os.listdir("out")) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n,regoin\n1,x\n", "no column 'region' to partition by. Did you mean 'regoin'"),
        ("n,region\n1,x\n2,y\n3,z\n", "more than 2 partitions"),
        (f"n,region\n1,{'x' * 300}\n", "is too long"),
    ],
)
def test_a_file_that_cannot_be_partitioned_holds_back_no_other(text, message):
    put("in/a.csv", text)
    put("in/b.csv", "n,region\n5,x\n")
    assert message in str(failure(pipeline(partition_by="region", max_partitions=2)))
    assert outputs() == ["region=x/b.parquet"]
    assert pq.read_schema("out/region=x/b.parquet").names == ["n"]


def test_a_dataset_stays_readable_as_a_whole_when_it_widens():
    put("in/north.csv", "n,note\n1,\n")
    put("in/west.csv", "n,note\n3,\n")
    pipeline().run()
    os.remove("in/north.csv")
    put("in/south.csv", "n,note,more\n2.5,hi,true\n")
    assert pipeline().run().rows == 1
    assert rows() == [
        {"n": 1.0, "note": None, "more": None},
        {"n": 2.5, "note": "hi", "more": True},
        {"n": 3.0, "note": None, "more": None},
    ]
    assert len({pq.read_schema(f"out/{name}") for name in outputs()}) == 1
    assert pipeline().run().rows == 0


def test_unrelated_files_keep_their_own_columns():
    put("in/customers.csv", "id,name\n1,Ada\n")
    put("in/orders.csv", "id,amount\n1,5\n")
    put("in/other/codes.csv", "id\n007\n")
    pipeline().run()
    assert rows("out/customers.parquet") == [{"id": 1, "name": "Ada"}]
    assert rows("out/orders.parquet") == [{"id": 1, "amount": 5}]
    assert rows("out/other/codes.parquet") == [{"id": "007"}]


def test_unrelated_files_keep_their_own_types_and_date_formats():
    put("in/customers.csv", "id,day,name\n1,25/01/2020,Ada\n")
    put("in/orders.csv", "id,day,amount\nA-1,Monday,5\n")
    pipeline().run()
    put("in/customers.csv", "id,day,name,town\n2,01/02/2020,Bo,Ely\n")
    put("in/parts.csv", "id,size\ntrue,1\n")
    put("in/visits.csv", "day,page\n01/02/2020,home\n")
    assert "date_format" in str(failure(pipeline()))
    assert outputs() == ["customers.parquet", "orders.parquet", "parts.parquet"]
    [customer] = rows("out/customers.parquet")
    assert (customer["id"], str(customer["day"])) == (2, "2020-02-01")
    assert rows("out/orders.parquet") == [{"id": "A-1", "day": "Monday", "amount": 5}]
    assert rows("out/parts.parquet")[0]["id"] is True


def test_combined_files_have_one_output():
    class First(ketl.Transformer):
        def combine(self, frames):
            return next(iter(frames))

    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n2\n")
    pipeline(transformer=First()).run()
    put("in/a.csv", "n\n3\n")
    pipeline(transformer=First()).run()
    assert (outputs(), numbers()) == (["combined.parquet"], [3])
    assert pipeline(transformer=First()).run().rows == 0


def test_a_numeric_column_does_not_turn_into_text():
    class Odd(ketl.Transformer):
        def transform(self, frame, file):
            return frame.assign(n="x") if file.name == "b.csv" else frame

    put("in/a.csv", "n\n1\n")
    pipeline(transformer=Odd()).run()
    put("in/b.csv", "n\n2\n")
    put("in/c.csv", "n\n3\n")
    assert "b.csv: column 'n' is text" in str(failure(pipeline(transformer=Odd())))
    assert numbers() == [1, 3]


def test_a_failed_reload_leaves_every_output_as_it_was():
    put("in/a.csv", "n\n1\n")
    pipeline().run()
    put("in/b.csv", "n\n2\n")
    put("out/b.parquet", "mine")
    failure(pipeline(transformer=ketl.Transformer(rename={"n": "m"})))
    assert rows("out/a.parquet") == [{"n": 1}]
    assert outputs() == ["a.parquet", "b.parquet"]


def test_rejects_lie_beside_the_output_and_go_with_it():
    put("in/a.csv", "n,m\n1,2\n3\n4,5\n")
    flow = pipeline(transformer=ketl.Transformer(max_bad_rows=1))
    flow.run()
    (sidecar,) = Path("out").glob("_ketl_rejects_a*")
    assert [(r["file"], r["line"]) for r in json.loads(sidecar.read_text())] == [("a.csv", 3)]
    assert numbers() == [1, 4]
    put("in/a.csv", "n,m\n")
    flow.run()
    assert outputs() == ["a.parquet"]
    assert rows() == []


TEXTS = ["=1+1", "+cmd", "-2+3", "@x", "\t=1", " =1", "'=1", "-5", "-", "it's", 'a"b,\r\nc', ""]


def parquet_input(**columns):
    os.makedirs("in", exist_ok=True)
    pq.write_table(pa.table(columns), "in/a.parquet")


def csv_rows(path):
    return list(csv.reader(io.StringIO(Path(path).read_bytes().decode(), newline="")))


def test_csv_hands_no_formula_to_a_spreadsheet_unless_asked():
    parquet_input(**{"=name": TEXTS, "n": [-1] * len(TEXTS)})
    loaders = [ketl.CSVLoader("safe"), ketl.CSVLoader("exact", escape_formulas=False)]
    pipeline(loaders, ketl.Transformer(normalize_names=False)).run()
    assert csv_rows("exact/a.csv") == [["=name", "n"], *([text, "-1"] for text in TEXTS)]
    escaped = [f"'{text}" for text in TEXTS[:7]] + TEXTS[7:]
    assert csv_rows("safe/a.csv") == [["'=name", "n"], *([text, "-1"] for text in escaped)]


def test_csv_gains_a_column_without_changing_a_cell():
    parquet_input(text=[*TEXTS, None])
    flow = pipeline(ketl.CSVLoader("out"))
    flow.run()
    before = csv_rows("out/a.csv")
    assert len(before) == len(TEXTS) + 2
    put("in/b.csv", "text,n\nx,1\n")
    flow.run()
    assert csv_rows("out/a.csv") == [["text", "n"], *([*row, ""] for row in before[1:])]


def test_json_lines_keep_every_digit_and_character():
    when = datetime.datetime(2020, 1, 2, 3, 4, 5, tzinfo=datetime.UTC)
    text, exact = 'a"\\\n\u2028東', Decimal("12345678901234567890.12")
    values = {"text": text, "exact": exact, "big": 2**63 - 1, "real": 2.0, "flag": True}
    others = {"day": when.date(), "at": when, "raw": b"\0\xff", "far": float("inf")}
    parquet_input(**{name: [value, None] for name, value in (values | others).items()})
    pipeline(ketl.JSONLinesLoader("out")).run()
    lines = Path("out/a.jsonl").read_text("utf-8").splitlines()
    full, empty = (json.loads(line, parse_float=Decimal) for line in lines)
    assert datetime.datetime.fromisoformat(full.pop("at")) == when
    assert full == values | {"day": "2020-01-02", "raw": "AP8=", "far": "inf"}
    assert set(empty.values()) == {None}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"path": "../{stem}"}, "stays inside"),
        ({"path": "/{stem}"}, "stays inside"),
        ({"path": "{stem"}, "matching braces"),
        ({"path": "{stem.__class__}"}, "each hold a name"),
        ({"partition_by": ["a", "a"]}, "different ones"),
        ({"compression": "zsdt"}, "Did you mean 'zstd'"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ketl.DefinitionError, match=message):
        pipeline(**settings).run()


def test_a_missing_field_names_the_file():
    put("in/a.csv", "n\n1\n")
    assert "a.csv: the path '{year}/' needs 'year'" in str(failure(pipeline(path="{year}/")))


def test_a_newer_or_damaged_ledger_is_refused():
    put("in/a.csv", "n\n1\n")
    pipeline().run()
    (ledger,) = Path("out/_ketl_ledger").glob("*.json")
    ledger.write_text(json.dumps(json.loads(ledger.read_text()) | {"format": 99}))
    assert "has format 99" in str(failure(pipeline()))
    ledger.write_text("{")
    assert "is damaged" in str(failure(pipeline()))


CRASHES = """
import itertools, os, shutil, sys
import pandas, pyarrow.parquet as pq, sqlalchemy.dialects.sqlite, ketl.transform.steps
from pathlib import Path

flow = ketl.Pipeline(
    ketl.Extractor("in/") >> ketl.Transformer() >> ketl.ParquetLoader("out", partition_by="k"),
    name="p",
)

def forked(work):
    if not (child := os.fork()):
        work()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def crash(step):
    steps = itertools.count()
    def die(event, arguments):
        if event in ("os.rename", "os.remove") and "/out/" in str(arguments[0]):
            if next(steps) == step:
                os._exit(9)
    sys.addaudithook(die)
    flow.run()

def heal():
    for path in Path("out").rglob("*.parquet"):
        pq.read_table(path)
    flow.run()
    found = sorted((row["k"], row["n"]) for row in pq.read_table("out").to_pylist())
    assert found == [("x", 2.5), ("y", 3.0), ("z", 4.0)], found
    files = [str(path) for path in Path("out").rglob("*") if path.is_file()]
    assert len([name for name in files if "_ketl_lock" not in name]) == 4, files

Path("in/a.csv").write_text("n,k\\n1,w\\n2,x\\n")
Path("in/b.csv").write_text("n,k\\n3,y\\n")
assert forked(flow.run) == 0
shutil.copytree("out", "start")
Path("in/a.csv").write_text("n,k\\n2.5,x\\n4,z\\n")
os.remove("in/b.csv")
for step in itertools.count():
    shutil.rmtree("out")
    shutil.copytree("start", "out")
    if forked(lambda: crash(step)) == 0:
        sys.exit(print(step))
    assert forked(heal) == 0, step
"""


def test_a_crash_at_any_step_heals():
    os.mkdir("in")
    done = subprocess.run([sys.executable, "-c", CRASHES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 10


def test_a_file_placed_after_a_crash_survives_the_repair(monkeypatch):
    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n2\n")
    replace = os.replace

    def full(source, target):
        if str(target).endswith(".parquet"):
            raise OSError(28, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert "No space left" in str(failure(pipeline()))
    put("out/a.parquet", "mine")
    assert "which ketl did not write" in str(failure(pipeline()))
    assert Path("out/a.parquet").read_text() == "mine"
    assert numbers("out/b.parquet") == [2]
    assert outputs() == ["a.parquet", "b.parquet"]


def test_an_idle_run_imports_no_heavy_library():
    put("in/a.csv", "n\n1\n")
    pipeline().run()
    code = (
        "import sys, ketl\n"
        "ketl.Pipeline(ketl.Extractor('in/') >> ketl.Transformer() >> ketl.ParquetLoader('out'),"
        " name='p').run()\n"
        "assert not {'pandas', 'pyarrow', 'fsspec'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def stored(store):
    keys = [key for key in store.keys() if "_ketl_ledger" not in key]  # noqa: SIM118
    return {key: pq.read_table(io.BytesIO(store.get(key))).to_pylist() for key in keys}


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure", "ftp", "sftp"])
def test_a_store_is_a_destination(kind, request):
    store = request.getfixturevalue(kind)
    put("in/a[1] #?.csv", "n\n1\n")
    put("in/a1.csv", "n\n2\n")
    put("in/gone.csv", "n\n3\n")
    flow = pipeline(ketl.ParquetLoader(store.url + "o", storage_options=store.options))
    flow.run()
    put("in/a1.csv", "n\n2.5\n")
    os.remove("in/gone.csv")
    assert flow.run(prune=True).rows == 1
    assert stored(store) == {"o/a[1] #?.parquet": [{"n": 1.0}], "o/a1.parquet": [{"n": 2.5}]}
    assert len(store.keys()) == 3
    store.delete("o/a1.parquet")
    assert states(flow.run()) == {"a1.csv": ("loaded", "rows missing")}


def test_many_objects_are_checked_with_one_listing(s3):
    for n in range(25):
        put(f"in/{n}.csv", f"n\n{n}\n")
    flow = pipeline(ketl.ParquetLoader(s3.url, storage_options=s3.options))
    flow.run()
    s3.delete("7.parquet")
    assert list(states(flow.run())) == ["7.csv"]
    s3.relay.sent.clear()
    assert flow.run().rows == 0
    assert s3.relay.sent.count(b" HTTP/1.1\r\n") < 25


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_overlapping_runs_double_nothing(kind, request):
    s3 = request.getfixturevalue("s3") if kind == "s3" else None
    url, options = (s3.url, s3.options) if s3 else ("out", {})
    for name in "abc":
        put(f"{name}/x.csv", f"n\n{ord(name)}\n")

    def run(name):
        loader = ketl.ParquetLoader(url, storage_options=options)
        return pipeline(loader, name=name, source=f"{name}/").run()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, "abc"))
    found = sorted(found[0]["n"] for found in stored(s3).values()) if s3 else numbers()
    assert found == [97, 98, 99]
    assert [run(name).rows for name in "abc"] == [0, 0, 0]


def test_a_dead_runs_lease_expires(s3, monkeypatch):
    monkeypatch.setattr("ketl.load.files.locks._SILENT_SECONDS", 0)
    put("in/a.csv", "n\n1\n")
    s3.put("_ketl_ledger/_ketl_lease-elsewhere-1", b"x")
    s3.put("_ketl_scratch/_ketl_half", b"x")
    pipeline(ketl.ParquetLoader(s3.url, storage_options=s3.options)).run()
    assert len(s3.keys()) == 2


def test_workers_write_to_the_store_themselves(s3):
    put("in/a.csv", "n,k\n1,x\n2,y\n")
    put("in/b.csv", "n,k,more\n3,x,hi\n")
    flow = pipeline(ketl.ParquetLoader(s3.url, storage_options=s3.options, partition_by="k"))
    with ThreadPoolExecutor(2) as pool:
        flow.run(executor=pool)
    assert b"PUT /" + s3.name.encode() + b"/_ketl_staged/" in s3.relay.sent
    assert stored(s3) == {
        "k=x/a.parquet": [{"n": 1, "more": None}],
        "k=y/a.parquet": [{"n": 2, "more": None}],
        "k=x/b.parquet": [{"n": 3, "more": "hi"}],
    }


@pytest.mark.parametrize(("folder", "path"), [("in", None), ("in/out", None), (".", "in/out/")])
def test_a_pipeline_does_not_read_its_own_outputs(folder, path):
    put("in/a.csv", "n\n1\n")
    loader = ketl.ParquetLoader(folder, path=path)
    with pytest.raises(ketl.DefinitionError, match="read it back"):
        pipeline(loader).run()
    assert os.listdir("in") == ["a.csv"]
    assert [pipeline(loader, source="in/**/*.csv").run().rows for _ in "12"] == [1, 0]


class Parsed(ketl.Transformer):
    """Its column has no type when it has no value."""

    dtypes = {"value": "string"}

    def transform(self, frame, file):
        if "value" not in frame:
            return frame
        values = [VALUES.get(name) for name in frame["value"]]
        return frame.assign(value=pd.Series(values, dtype=object))


VALUES = {
    "date": datetime.date(2031, 1, 2),
    "time": datetime.time(10, 30),
    "moment": datetime.datetime(2031, 1, 2, 10, 30),
    "exact": Decimal("1.25"),
}


@pytest.mark.parametrize("kind", [ketl.ParquetLoader, ketl.CSVLoader, ketl.JSONLinesLoader])
def test_a_column_may_become_empty_or_change_type_beside_a_file_that_lacks_it(kind):
    put("in/2.csv", "n\n2\n")
    flow = pipeline(kind("out"), Parsed())
    for name in ["date", "", "time", "date", "exact", "", "moment", ""]:
        put("in/1.csv", f"n,value\n1,{name}\n")
        flow.run()
        paths = [Path("out", output) for output in outputs()]
        found = [bool(row.get("value")) for path in paths for row in read_output(path)]
        assert found == [bool(name), False]
        if kind is ketl.ParquetLoader:
            assert len({pq.read_schema(path) for path in paths}) == 1


def read_output(path):
    if path.suffix == ".parquet":
        return pq.ParquetFile(path).read().to_pylist()
    lines = path.read_text().splitlines()
    return list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))
