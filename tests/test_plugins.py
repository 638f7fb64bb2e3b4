"""One package outside the tree brings a database, a format, a store and a destination."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import ModuleType

import pytest

from ketl import testing
from tests.support.needs import ROOT
from tests.support.projects import put

ENTRY_POINTS = """
[ketl.databases]
tiny = tiny_database:Tiny
[sqlalchemy.dialects]
tiny = tiny_database:Dialect
[ketl.formats]
pairs = ketl_pairs:PAIRS
[ketl.stores]
shelf = ketl_shelf:Shelf
[ketl.loaders]
document = ketl_document:DocumentLoader
wrong = json:dumps
"""
DATABASE = """
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from ketl.load.database.dialects.generic import Generic

class Dialect(SQLiteDialect_pysqlite):
    name = "tiny"
    supports_statement_cache = True

class Tiny(Generic):
    types = {"integer": "INT8", "text": "CLOB"}
"""
PIPELINE = """
sources:
  stock: {url: "shelf://FOLDER/in/"}
loaders:
  database: {url: "tiny:///out.db"}
  other: {format: document, path: stock.json}
"""


def example(page, heading):
    section = (ROOT / "docs" / page).read_text().partition(f"## {heading}")[2]
    return re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]


DESTINATION = example("loaders.md", "A destination")


def test_four_parts_from_another_package_make_a_pipeline(workdir):
    put("site/plug-1.dist-info/METADATA", "Name: plug\nVersion: 1\n")
    put("site/plug-1.dist-info/entry_points.txt", ENTRY_POINTS)
    put("site/tiny_database.py", DATABASE)
    put("site/ketl_pairs.py", example("plugins.md", "A format"))
    put("site/ketl_shelf.py", example("plugins.md", "A store"))
    put("site/ketl_document.py", DESTINATION)
    put("in/a.pairs", "kilns=2\n")

    def run(text):
        put("pipeline.yaml", text.replace("FOLDER", str(workdir)))
        path = os.pathsep.join(["site", str(ROOT), os.environ["PYTHONPATH"]])
        command = [sys.executable, "-m", "ketl", "run", "pipeline.yaml"]
        env = os.environ | {"PYTHONPATH": path}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    done = run(PIPELINE)
    assert done.returncode == 0, done.stderr
    with closing(sqlite3.connect("out.db")) as database:
        assert database.execute("SELECT name, value FROM stock").fetchall() == [("kilns", 2)]
        types = database.execute("SELECT type FROM pragma_table_info('stock')").fetchall()
    assert types[:2] == [("CLOB",), ("INT8",)]
    assert rows_in("stock.json") == [{"name": "kilns", "value": 2}]
    assert "is no ketl.Loader" in run(PIPELINE.replace("document", "wrong")).stderr


def rows_in(path):
    return [row for rows in json.loads(Path(path).read_text())["rows"].values() for row in rows]


def module_of(code):
    module = ModuleType("ketl_document")
    exec(code, vars(module))
    return module


class TestTheManualsDestination(testing.DestinationContract):
    code = DESTINATION

    def make_loader(self, folder):
        return module_of(self.code).DocumentLoader(path=str(folder / "sales.json"))

    def stored_rows(self, folder):
        return rows_in(folder / "sales.json")


@pytest.mark.parametrize(
    ("right", "wrong", "test"),
    [
        ("raise ketl.Stale", "print", "test_an_overtaken_commit_is_stale"),
        ("in table.cleared", "in ()", "test_the_table_follows_its_mode"),
        ("uuid.uuid4().hex", "'same'", "test_a_commit_stores_its_ledger"),
        (
            "ledger.serves(pipeline, self.slot)",
            "ledger.entries",
            "test_the_ledger_lies_with_the_rows",
        ),
    ],
)
def test_a_wrong_destination_fails_the_contract(right, wrong, test, tmp_path, monkeypatch):
    suite = TestTheManualsDestination()
    assert right in suite.code
    suite.code = suite.code.replace(right, wrong)
    with pytest.raises(AssertionError, match="expected:"):
        getattr(suite, test)(tmp_path, monkeypatch)
