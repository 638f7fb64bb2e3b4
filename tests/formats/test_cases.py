"""Faults that users of other loaders have reported, each loaded with default settings."""

import json
import re
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import ketl
from tests.support.collecting import publish
from tests.support.reading import advice

CASES = Path(__file__).parent / "cases"


@pytest.fixture(params=["sqlite", "postgres"])
def target(request):
    return request.getfixturevalue(request.param)


def load(target, transformer=None):
    loader = ketl.DatabaseLoader(target.url, table="t")
    route = ketl.Extractor("in/") >> (transformer or ketl.Transformer()) >> loader
    return ketl.Pipeline(route).run()


def matches(found, expected, fractions):
    """The answers are JSON, so dates and long numbers are text in them."""
    if isinstance(expected, bool):
        return found == expected
    if not isinstance(expected, str):
        return found == expected and (
            type(found) is type(expected) or (fractions and type(found) is float)
        )
    if isinstance(found, Decimal):
        return found == Decimal(expected)
    if expected.endswith("+00:00"):
        moment = datetime.fromisoformat(found) if isinstance(found, str) else found
        return moment.replace(tzinfo=moment.tzinfo or UTC) == datetime.fromisoformat(expected)
    if re.match(r"[-\d]{10}T", expected):
        return datetime.fromisoformat(str(found)) == datetime.fromisoformat(expected)
    return (found.isoformat() if isinstance(found, date) else found) == expected


@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.glob("*.json")))
def test_case(name, target):
    answer = json.loads((CASES / f"{name}.json").read_text())
    shutil.copytree(CASES / name, "in")
    if "error" in answer:
        with pytest.raises(ketl.RunFailed) as caught:
            load(target)
        assert all(word in str(caught.value) for word in answer["error"]), caught.value
        assert "t" not in target.tables() or not target.table("t")
        return

    try:
        load(target)
    except ketl.RunFailed as failure:
        if "or_error" not in answer:
            raise
        assert all(word in str(failure) for word in answer["or_error"]), failure
        kind = ketl.ExcelTransformer if any(Path("in").glob("*.xlsx")) else ketl.CSVTransformer
        load(target, kind(**advice(str(failure))[0]))
    found = target.table("t")
    if "rows" in answer:
        assert all(row.keys() == answer["rows"][0].keys() for row in found)
        found = [[row[name] for name in answer["rows"][0]] for row in found]
    else:
        found = [list(row.values()) for row in found]
    expected = answer.get("values") or [list(row.values()) for row in answer["rows"]]
    assert len(found) == len(expected)
    # JSON writes 20.0 as 20, so a column is one of floats if any of its values is.
    floats = [float in map(type, column) for column in zip(*expected, strict=True)]
    for row in expected:
        assert any(all(map(matches, each, row, floats)) for each in found), (row, found)


def test_text_after_a_million_rows(target):
    lines = "".join(f"{n},1\n" for n in range(1_000_000))
    publish(f"lot,n\n{lines}0140,2\n15K,2\n")
    load(target)
    assert target.rows("SELECT lot FROM t WHERE n = 2 ORDER BY lot") == [("0140",), ("15K",)]
    assert target.rows("SELECT lot FROM t WHERE lot = '110'") == [("110",)]
    assert target.rows("SELECT count(*) FROM t") == [(1_000_002,)]


def test_key_after_a_million_rows(target):
    publish({"a.jsonl": '{"id":1}\n' * 1_000_000 + '{"id":2,"recall":true}\n'})
    load(target)
    assert target.rows("SELECT id, recall FROM t WHERE recall IS NOT NULL") == [(2, True)]
    assert target.rows("SELECT count(*) FROM t") == [(1_000_001,)]
