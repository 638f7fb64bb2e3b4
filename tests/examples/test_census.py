"""The Census example, run as its README says, against a server on loopback."""

import csv
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import ketl
from ketl.extract import parts_of
from tests.support.needs import ROOT

EXAMPLE = ROOT / "examples/census"
BOTH = pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def census(web, monkeypatch):
    """Builds the example's pipeline, always with a loopback URL."""

    def build(database, folder="", **settings):
        settings = {
            "URL": web.url + folder,
            "DB": database.url,
            "TABLES": "",
            "PARQUET": "",
        } | settings
        for name, value in settings.items():
            monkeypatch.setenv(f"CENSUS_{name}", value)
        example = runpy.run_path(str(EXAMPLE / "pipeline.py"))
        # These tests need not be as polite as the example is to the Bureau.
        example["api"].rate_limit = None
        return example["pipeline"]

    return build


@pytest.fixture
def publish(web, real_data):
    def publish(name, path):
        web.put(path, (real_data / "bds" / name).read_bytes())

    return publish


@pytest.fixture(scope="module")
def expected(real_data):
    return json.loads((real_data / "bds/expected.json").read_text())


@pytest.fixture
def sample(web):
    runpy.run_path(str(EXAMPLE / "sample.py"))["write"](web.folder)
    return web.folder


def totals(database, table):
    ((rows, emp),) = database.rows(f"SELECT count(*), sum(emp) FROM {table}")
    return rows, emp


def wanted(expected, name):
    return expected[name]["rows"], expected[name]["sum_emp"]


def flags(database, table):
    cells = [(k, v) for row in database.table(table) for k, v in row.items()]
    return Counter(value for name, value in cells if name.endswith("_flag") and value)


@BOTH
def test_the_2023_release_loads_right_and_only_once(census, database, web, real_data, expected):
    shutil.copytree(real_data / "bds/2023", web.folder, dirs_exist_ok=True)
    census(database).run()

    assert database.tables() == ["bds_fa", "bds_sec", "bds_sec_fa", "bds_st"]
    for table in database.tables():
        name = f"2023/{table.replace('bds', 'bds2023')}.csv"
        assert totals(database, table) == wanted(expected, name)
        assert database.rows(f"SELECT sum(emp) FROM {table} WHERE year = 2023") == [(137_462_444,)]
        assert flags(database, table) == expected[name]["flags"]
    alabama = (
        "SELECT st, firms, estabs_entry_rate FROM bds_st WHERE year = 1978 ORDER BY st LIMIT 1"
    )
    assert database.rows(alabama) == [("01", 54680, 15.995)]
    infants = "SELECT DISTINCT estabs_exit, estabs_exit_flag FROM bds_fa WHERE fage = 'a) 0'"
    assert database.rows(infants) == [(None, "X")]

    # A second run that rewrote the rows would undo this edit.
    database.execute("UPDATE bds_st SET firms = -1")
    web.requests.clear()
    report = census(database).run()
    assert (web.downloads, report.downloads, report.rows) == ([], 0, 0)
    assert [request.path for request in web.requests].count("") == 1
    assert database.rows("SELECT DISTINCT firms FROM bds_st") == [(-1,)]


@BOTH
@pytest.mark.parametrize("second", ["bds2018_st.csv", "bds2019_st.csv"])
def test_a_revised_table_replaces_the_old_one(census, database, web, publish, expected, second):
    publish("2018/bds2018_st.csv", "bds2018_st.csv")
    census(database).run()
    assert totals(database, "bds_st") == wanted(expected, "2018/bds2018_st.csv")
    assert flags(database, "bds_st") == {"D": 34, "S": 8}

    (web.folder / "bds2018_st.csv").unlink()
    publish("2019/bds2019_st.csv", second)
    census(database).run()
    assert totals(database, "bds_st") == (2142, expected["2019/bds2019_st.csv"]["sum_emp"])


@BOTH
def test_switching_release_leaves_no_old_rows(census, database, publish, expected):
    publish("2018/bds2018_fage.csv", "2018/bds2018_fage.csv")
    publish("2018/bds2018_st.csv", "2018/bds2018_st.csv")
    publish("2022/bds2022.csv", "2022/bds2022.csv")
    publish("2019/bds2019_st.csv", "2019/bds2019_st.csv")
    census(database, "2018/").run()
    assert totals(database, "bds_fage") == wanted(expected, "2018/bds2018_fage.csv")

    census(database, "2019/").run()
    assert totals(database, "bds_st") == wanted(expected, "2019/bds2019_st.csv")
    assert totals(database, "bds_fage") == (0, None)

    census(database, "2022/").run()
    assert totals(database, "bds") == wanted(expected, "2022/bds2022.csv")
    assert totals(database, "bds_st") == (0, None)


@BOTH
@pytest.mark.parametrize("fault", [503, "cut", "page"])
def test_a_bad_download_never_reaches_the_table(census, database, web, publish, expected, fault):
    publish("2018/bds2018_st.csv", "bds2019_st.csv")
    pipeline = census(database)
    pipeline.run()

    publish("2019/bds2019_st.csv", "bds2019_st.csv")
    web.ranges = False
    web.fail("bds2019_st.csv", *[fault] * 20)
    (api,) = {part for part in parts_of(pipeline.routes[0].extractor) if isinstance(part, ketl.API)}
    api.retries = 0
    with pytest.raises(ketl.RunFailed, match=r"bds2019_st\.csv"):
        pipeline.run()
    assert totals(database, "bds_st") == wanted(expected, "2018/bds2018_st.csv")

    web.mend()
    web.fail("bds2019_st.csv", fault)
    census(database).run()
    assert totals(database, "bds_st") == wanted(expected, "2019/bds2019_st.csv")


def test_tables_are_told_apart_by_name(census, sqlite, web, real_data):
    names = (real_data / "bds/2023-file-names.txt").read_text().split()
    for name in names:
        web.put(name, "year\n")

    def chosen(**settings):
        pipeline = census(sqlite, **settings)
        extractors = {route.extractor.name: route.extractor for route in pipeline.routes}
        return {name: {file.name for file in each.extract()} for name, each in extractors.items()}

    everything = chosen(TABLES="*")
    counts = {"one-way": 1 + 19, "two-way": 73, "three-way": 33, "four-way": 8}
    assert {name: len(files) for name, files in everything.items()} == counts

    default = set().union(*chosen().values())
    huge = {name for name in everything["two-way"] if re.search("cty|msa|vcn", name)}
    assert default == everything["one-way"] | everything["two-way"] - huge
    assert len(default) == 67

    some = set().union(*chosen(TABLES="bds, bds_msa_sec_f*").values())
    assert some == {"bds2023.csv", "bds2023_msa_sec_fac.csv", "bds2023_msa_sec_fzc.csv"}


def test_a_mistyped_table_fails_and_deletes_nothing(census, sqlite, sample):
    census(sqlite, TABLES="bds_st").run()
    before = totals(sqlite, "bds_st")
    with pytest.raises(ketl.RunFailed, match="no file matches"):
        census(sqlite, TABLES="bds_ts").run()
    assert totals(sqlite, "bds_st") == before


def test_an_unknown_marker_fails_its_file_alone(census, sqlite, sample):
    file = sample / "bds2023_fa.csv"
    file.write_text(file.read_text().replace(",X,", ",Q,", 1))
    with pytest.raises(ketl.RunFailed, match=r"bds2023_fa\.csv"):
        census(sqlite, TABLES="bds_fa,bds_met").run()
    assert sqlite.tables() == ["bds_met"]
    # N is a flag among the measures, and a value here.
    assert sqlite.rows("SELECT DISTINCT metro FROM bds_met ORDER BY metro") == [("M",), ("N",)]


def test_parquet_is_written_when_asked(census, sqlite, web, publish, expected, workdir):
    import pandas as pd

    for year in ("2018", "2019"):
        publish(f"{year}/bds{year}_st.csv", f"{year}/bds{year}_st.csv")
        census(sqlite, f"{year}/", PARQUET="out").run()
        (written,) = workdir.glob("out/**/*.parquet")
        frame = pd.read_parquet(written)
        assert written.name == "bds_st.parquet"
        assert (len(frame), frame["emp"].sum()) == wanted(expected, f"{year}/bds{year}_st.csv")
        assert frame["st"].min() == "01"

    publish("2022/bds2022.csv", "2022/bds2022.csv")
    census(sqlite, "2022/", PARQUET="out").run()
    assert [path.name for path in workdir.glob("out/**/*.parquet")] == ["bds.parquet"]


def test_the_sample_has_the_bureaus_layout(sample, real_data):
    for real in (real_data / "bds/2023").iterdir():
        with real.open() as theirs, (sample / real.name).open() as ours:
            assert next(csv.reader(ours)) == next(csv.reader(theirs))


def test_the_demo_loads_its_own_database_and_the_plot_reads_it(workdir):
    from tests.support.servers.databases import Database

    def python(script, *arguments, **env):
        command = [sys.executable, EXAMPLE / script, *arguments]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    output = python("demo.py", "demo", CENSUS_DB="sqlite:///mine.db")
    assert "made up" in output
    assert re.search(r"^a\) 0 +\d+ +\d+ +NULL +X$", output, re.MULTILINE)
    assert [path.name for path in workdir.iterdir()] == ["demo"]
    demo = Database("sqlite", "sqlite:///demo/made-up.db")
    assert {"bds", "bds_st_sec_fa", "bds_st_met_sec_fa"} < set(demo.tables())

    python("plot.py", "rate.png", CENSUS_DB=demo.url)
    assert (workdir / "rate.png").read_bytes().startswith(b"\x89PNG")


def test_the_cron_script_speaks_only_of_trouble(web, sample, sqlite, workdir):
    clone = workdir / "a clone"
    shutil.copytree(EXAMPLE, clone / "examples/census")
    (clone / ".venv").symlink_to(sys.prefix)
    settings = f"CENSUS_URL={web.url}\nCENSUS_DB='{sqlite.url}'\nCENSUS_TABLES=bds_st\n"
    (clone / "census.env").write_text(settings)

    def cron():
        env = {"PATH": "/usr/bin:/bin", "PYTHONPATH": os.environ["PYTHONPATH"]}
        script = clone / "examples/census/cron.sh"
        done = subprocess.run([script], env=env, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    assert cron() == (0, "")
    assert totals(sqlite, "bds_st")[0] == 30
    web.fail("bds2023_st.csv", 403)
    code, output = cron()
    assert code == 1
    assert "bds2023_st.csv" in output


def test_only_runs_one_extractors_tables(census, sqlite, sample):
    census(sqlite).run(only="two-way")
    assert sqlite.tables() == ["bds_sec_fa"]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_copy_elsewhere_replaces_the_originals_rows(census, database, publish, expected, web):
    publish("2018/bds2018_st.csv", "2018/bds2018_st.csv")
    publish("2019/bds2019_st.csv", "2019/bds2019_st.csv")
    census(database, "2018/").run()
    shutil.copy(EXAMPLE / "pipeline.py", "copy_of_it.py")
    env = os.environ | {"CENSUS_URL": web.url + "2019/"}
    subprocess.run([sys.executable, "copy_of_it.py"], env=env, check=True)
    assert totals(database, "bds_st") == wanted(expected, "2019/bds2019_st.csv")
