"""What a release wrote opens whole: nothing is reloaded or downloaded, and a change loads."""

import json
import sys
from pathlib import Path

import pytest

import ketl
from ketl.versions import code_version
from tests import test_docs
from tests.released import projects
from tests.released.programs import part_of, programs
from tests.released.snapshots import restore_database, restore_folder
from tests.support.commands import ids, query
from tests.support.projects import numbers

RELEASE = Path(__file__).parent / "0.1.0"
VERSIONS = json.loads((RELEASE / "versions.json").read_text())
CHANGE = {"in/b.csv": "id,amount,day,note\n2,1.5,2024-03-01,new\n4,2.5,2024-03-02,new\n"}


def work(report):
    """What a run did to which file of which table."""
    files = ((table.name, file) for table in report.tables for file in table.files)
    return {(table, file.file, file.state, file.reason) for table, file in files}


def holds(whole, part):
    """Whether some JSON has all of another, and perhaps newer fields."""
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return all(holds(*pair) for pair in zip(whole, part, strict=True))
    return whole == part


# On MySQL 8, that release could not load a second time.
@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb", "duckdb"], indirect=True)
def test_ledgers_in_a_database(database):
    restore_database(database, RELEASE / f"tables.{database.kind}.sql")
    projects.publish(projects.TABLES)
    pipeline = projects.tables(database.url)
    before = {name: database.table(name) for name in database.tables()}
    kept = {("vanished", "a.csv", "kept", "vanished")}

    assert work(pipeline.plan()) == kept
    report = pipeline.run()
    assert work(report) == kept
    assert {table.name: table.total_rows for table in report.tables} == {
        **{"synced": 4, "merged": 4, "appended": 5, "replaced": 4, "hooked": 4},
        **{"combined": 1, "vanished": 2, "rejecting": 1},
    }
    assert {name: database.table(name) for name in database.tables()} == before

    projects.publish(CHANGE | {"bad/b.csv": "id\ny\n3\n"}, age=60)
    loaded = {(table, file) for table, file, *_ in work(pipeline.run())}
    assert not loaded & {(table, "a.csv") for table in ("synced", "merged", "appended", "hooked")}
    assert {table: numbers(database, table, "id") for table in before if table != "combined"} == {
        "synced": [1, 2, 2, 4],
        "merged": [1, 2, 4],
        "appended": [1, 1, 2, 2, 2, 3, 4],
        "replaced": [1, 2, 2, 4],
        "hooked": [1, 2, 2, 4],
        "vanished": [1, 2],
        "rejecting": [1, 3],
    }
    assert numbers(database, "merged", "amount") == [1.5, 2.5, 10.5]
    assert numbers(database, "hooked", "gross") == [3, 5, 21, 40.5]
    assert numbers(database, "combined", "amount") == [34.75]
    assert database.rows("SELECT count(*) FROM _ketl_rejects") == [(2,)]
    assert work(pipeline.run()) == kept


def test_routes_of_each_kind():
    restore_folder(RELEASE / "routes.json")
    pipeline = projects.routes("sqlite:///routes.db")
    report = pipeline.run()
    assert not work(report)
    assert len(report.tables) == 12

    projects.publish(CHANGE | {"kinds/a.tsv": "id\tday\tprice\n2\t04/07/2031\t2,5\n"}, age=60)
    assert work(pipeline.run()) == {
        *((table, "a.tsv", "loaded", "changed") for table in ("guessed", "european")),
        *((table, "b.csv", "loaded", "changed") for table in ("chained_b", "twice")),
    }
    assert query("SELECT * FROM european", "routes.db")[0][:3] == (2, "2031-07-04", 2.5)
    assert ids("twice", "routes.db") == [1, 1, 2, 2, 2, 2, 4, 4]


def test_the_ledgers_of_file_loaders_and_of_a_users_loader():
    restore_folder(RELEASE / "outputs.json")
    report = projects.outputs().run()
    assert not work(report)
    assert [table.total_rows for table in report.tables] == [4, 4, 4, 4]

    projects.publish(CHANGE, age=60)
    report = projects.outputs().run()
    assert {done[1:] for done in work(report)} == {("b.csv", "loaded", "changed")}
    assert report.rows == 8
    assert "new" in Path("csv/b.csv").read_text()
    outputs = {path.parent.name for path in Path("lines/sales").glob("*/*.jsonl")}
    assert outputs == {"id=1", "id=2", "id=4"}
    assert {path.read_text() for path in Path("documents").iterdir()} == {"1\n2\n", "2\n4\n"}


def test_the_cache_and_the_history():
    restore_folder(RELEASE / "downloads.json")
    pipeline = projects.downloads("sqlite:///downloads.db")
    failed, loaded, idle = pipeline.history()
    assert [(run.ok, run.rows) for run in (failed, loaded, idle)] == [(0, 2), (1, 2), (1, 0)]
    assert "b.zip" in failed.failures[0].message
    stored = ketl.SQLMetaStore()
    recorded = [report for _, report in sorted(stored.read("runs/downloads").items())]
    stored.close()
    assert holds([run.to_json() for run in pipeline.history()], recorded)

    with projects.site() as sent:
        assert not work(pipeline.run())
        query("DROP TABLE sales", "downloads.db")
        assert pipeline.run().rows == 4
        assert sent == []
        projects.publish({"site/a.csv": CHANGE["in/b.csv"]}, age=60)
        assert work(pipeline.run()) == {("sales", "a.csv", "loaded", "changed")}
        assert sent == ["/a.csv"]
    assert ids("sales", "downloads.db") == [2, 2, 3, 4]
    assert len(pipeline.history()) == 6


@pytest.mark.parametrize("name", VERSIONS)
def test_an_unchanged_program_keeps_its_version(name):
    if name == "pydantic model" and sys.version_info >= (3, 14):
        pytest.skip("the fixtures are from Python 3.11, where `str | None` is of another class")
    with part_of(programs()[name]) as part:
        assert code_version(part) == VERSIONS[name]


@pytest.mark.parametrize("page", sorted(RELEASE.glob("docs/*")), ids=lambda page: page.stem)
def test_the_samples_in_its_manual_still_run(page, workdir, monkeypatch):
    test_docs.test_the_python_blocks_run(page, workdir, monkeypatch)
