"""Files as agencies and other people really published them."""

import json

import pytest

import ketl
from tests.support.reading import load, refusal


@pytest.fixture
def published(real_data):
    def read(pattern, transformer=None, how=load):
        (path,) = real_data.glob(pattern)
        return how(path.name, path.read_bytes(), transformer)

    return read


def test_destatis(published):
    assert "date_format" in published("agencies/arbeitslosen*", how=refusal)
    loaded = published(
        "agencies/arbeitslosen*", ketl.Transformer(date_format="%d/%m/%Y", na_values=["."])
    )
    assert len(loaded.rows) == 257 and loaded.rows[0][:2] == ("2005-03-01", 12.7)
    assert "männer" in loaded.names[2]


def test_eurostat(published):
    loaded = published("agencies/sdg_08_10.tsv")
    assert (len(loaded.rows), len(loaded.names)) == (80, 24)
    assert loaded.records[0]["2008"] == "2850 d"


def test_census_states(published):
    rows = published("agencies/state.txt").rows
    assert len(rows) == 57 and rows[0] == ("01", "AL", "Alabama", "01779775")


def test_noaa_countries(published):
    published("agencies/ghcnd-countries.txt", how=refusal)
    fixed = ketl.FixedWidthTransformer(widths={"code": 2, "name": None})
    rows = published("agencies/ghcnd-countries.txt", fixed).rows
    assert len(rows) == 219 and dict(rows)["WA"] == "Namibia"


def test_bank_holidays(published):
    counts = {"england-and-wales": 73, "scotland": 82, "northern-ireland": 91}
    for division, count in counts.items():
        events = ketl.JSONTransformer(records=f"{division}.events")
        assert len(published("agencies/bank-holidays.json", events).rows) == count
    assert "scotland.events" in published("agencies/bank-holidays.json", how=refusal)


def test_csv_spectrum(real_data, published):
    answers = sorted(real_data.glob("csv-spectrum/json/*.json"))
    assert answers
    for answer in answers:
        records = published(f"csv-spectrum/csvs/{answer.stem}.csv").records
        found = [{k: "" if v is None else str(v) for k, v in row.items()} for row in records]
        assert found == json.loads(answer.read_bytes()), answer.stem


def test_legacy_business_dynamics(real_data, published):
    name = "legacy/bds_f_agesz_sic_release.csv"
    expected = json.loads((real_data / "bds/expected.json").read_bytes())[name]
    records = published(f"bds/{name}").records
    assert len(records) == expected["rows"] and records[0]["sic1"] == "07"
    assert sum(row["emp"] or 0 for row in records) == expected["sum_emp"]
    assert sum(row["firms"] or 0 for row in records) == expected["sum_firms"]
