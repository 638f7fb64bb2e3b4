import json
import runpy
from datetime import date

import pytest

import ketl
from tests.support.needs import ROOT

TABLES = ["england_and_wales", "scotland", "northern_ireland"]


@pytest.fixture
def holidays(web, monkeypatch, real_data):
    web.put("bank-holidays.json", (real_data / "agencies/bank-holidays.json").read_bytes())

    def run(database):
        monkeypatch.setenv("HOLIDAYS_URL", web.url)
        monkeypatch.setenv("HOLIDAYS_DB", database.url)
        return runpy.run_path(str(ROOT / "examples/holidays/pipeline.py"))["pipeline"].run()

    return run


def counts(database):
    return [len(database.table(name)) for name in TABLES]


def test_one_download_fills_three_tables(holidays, postgres, web):
    holidays(postgres)

    assert counts(postgres) == [73, 82, 91]
    assert min(postgres.table("england_and_wales"), key=lambda row: row["date"]) == {
        "title": "New Year’s Day",
        "date": date(2012, 1, 2),
        "notes": "Substitute day",
        "bunting": True,
    }
    assert holidays(postgres).rows == 0
    assert web.downloads == ["bank-holidays.json"]


def test_an_empty_dataset_holds_back_only_its_own_table(holidays, sqlite, web):
    holidays(sqlite)
    feed = json.loads((web.folder / "bank-holidays.json").read_bytes())
    feed["england-and-wales"]["events"].pop()
    feed["scotland"]["events"].clear()
    web.put("bank-holidays.json", json.dumps(feed))

    with pytest.raises(ketl.RunFailed, match="min_rows"):
        holidays(sqlite)
    assert counts(sqlite) == [72, 82, 91]
