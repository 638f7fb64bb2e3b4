"""A format from another package, installed from the example in the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs" / "plugins.md"
PROGRAM = """
import sqlite3, ketl

class Colons(ketl.Transformer):
    separator = ":"

loader = ketl.DatabaseLoader("sqlite:///t.db", table="t")
ketl.Pipeline(ketl.Extractor("a.pairs") >> Colons() >> loader).run()
print(sqlite3.connect("t.db").execute("select name, value from t").fetchall())
"""


def run_with(module):
    info = Path("site/ketl_pairs-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: ketl-pairs\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ketl.formats]\npairs = ketl_pairs:PAIRS\n")
    Path("site/ketl_pairs.py").write_text(module)
    Path("a.pairs").write_text("kilns:2\novens:30\n")
    path = os.pathsep.join(["site", str(DOCS.parents[1])])
    return subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )


def test_a_format_is_one_module_and_an_entry_point():
    section = DOCS.read_text().partition("## A format")[2]
    done = run_with(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1])
    assert done.stdout == "[('kilns', 2), ('ovens', 30)]\n", done.stderr


def test_a_broken_package_is_named():
    assert "ketl_pairs:PAIRS" in run_with("import no_such_module").stderr
