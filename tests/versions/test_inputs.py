"""Which files and environment variables count as a hook's inputs."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ketl.versions.inputs import current, describe, named_inputs, observe, settle
from tests.released.programs import part_of
from tests.support.projects import put

PROGRAM = """
import glob, os, sqlite3, sys, tempfile
from pathlib import Path
import ketl
{top}

class Tidy(ketl.Transformer):
    def transform(self, frame, file):
        {body}

part = Tidy()
"""
SKIP = ["in/a.csv", "out", "shop.db"]


def program(body, top=""):
    return PROGRAM.format(top=top, body=body.replace("\n", "\n        "))


def run(part, files=("a.csv", "b.csv")):
    """What a run would record for a part."""
    named, observations = named_inputs(part, SKIP), []
    for file in files:
        with observe(SKIP, named, [part]) as seen:
            part.transform(None, file)
        observations.append(seen)
    return settle(part, named, observations)


def stale(inputs):
    return [describe(key) for key, digest in inputs.items() if current(key) != digest]


def sql(statement, path="lookup.db"):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def parquet(path, n):
    Path(path).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"n": [n]}), path)


@pytest.fixture(autouse=True)
def surroundings(monkeypatch):
    for name in ("in/a.csv", "out/a.csv", "ref/one.csv", "token.txt"):
        put(name, "n\n1\n")
    put("ref/tree.xml", "<a>1</a>")
    put("rule_a.py", "BY = 1")
    put(".env", "DOTTED=1\nAPI_KEY=a\n")
    parquet("lake/1.parquet", 1)
    sql("CREATE TABLE t (n)")
    for name in ("TIMES", "API_TOKEN", "SORT_KEY", "APP_RATE", "NOISE", "NEW", "DOTTED"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("DB_URL", "postgresql://me:one@db/x")
    del os.environ["NEW"], os.environ["DOTTED"]


def edits(path, text="n\n2\n"):
    return lambda: put(path, text)


def sets(name, value="2"):
    return lambda: os.environ.update({name: value})


# No constant names this file, so only watching the hook can find it.
COMPUTED = "'ref/' + 'eno'[::-1] + '.csv'"
ONE = edits("ref/one.csv")
POLARS = "import polars as pl"

STALE = {
    "open": (program(f"open({COMPUTED}).close()"), ONE),
    "pandas": (program(f"pd.read_csv({COMPUTED})", "import pandas as pd"), ONE),
    "absolute path": (program(f"Path({COMPUTED}).absolute().read_text()"), ONE),
    "removed": (program(f"open({COMPUTED}).close()"), lambda: os.remove("ref/one.csv")),
    "in a thread": (
        program(
            f"with ThreadPoolExecutor() as pool: pool.submit(Path({COMPUTED}).read_text)",
            "from concurrent.futures import ThreadPoolExecutor",
        ),
        ONE,
    ),
    "absent": (program("Path('fixes', file).exists()"), edits("fixes/b.csv")),
    "absent when opened": (program("try: open(file)\nexcept OSError: pass"), edits("a.csv")),
    "listing": (program("os.listdir('ref')"), edits("ref/two.csv")),
    "walk": (program("list(os.walk('ref'))"), edits("ref/two.csv")),
    "glob": (program("glob.glob('ref/*.csv')"), edits("ref/two.csv")),
    "glob of a path": (program("list(Path('ref').rglob('*.csv'))"), edits("ref/deep/two.csv")),
    "listing of the working folder": (
        program("[Path(n).read_text() for n in os.listdir() if n.endswith('csv')]"),
        edits("more.csv"),
    ),
    "sqlite": (
        program("sqlite3.connect('file:' + 'pukool'[::-1] + '.db?mode=ro', uri=True).close()"),
        lambda: sql("INSERT INTO t VALUES (1)"),
    ),
    "earlier connection": (
        program("DB.execute('SELECT * FROM t').fetchall()", "DB = sqlite3.connect('lookup.db')"),
        lambda: sql("INSERT INTO t VALUES (1)"),
    ),
    "chosen module": (
        program("runpy.run_path(f'rule_{file[0]}.py') if file < 'b' else 0", "import runpy"),
        edits("rule_a.py", "BY = 2"),
    ),
    "variable": (program("os.environ['times'.upper()]"), sets("TIMES")),
    "unset variable": (program("os.getenv('NEW')"), sets("NEW")),
    "variable called key": (program("os.getenv('SORT_KEY')"), sets("SORT_KEY")),
    "variable by a library": (program("os.path.expandvars('$TIMES')"), sets("TIMES")),
    "variables by prefix": (
        program("[v for k, v in os.environ.items() if k.startswith('APP_')]"),
        sets("APP_RATE"),
    ),
    "class of settings": (
        program(
            "Settings()",
            "from pydantic_settings import BaseSettings\n"
            "class Settings(BaseSettings, env_prefix='app_'):\n  rate: int",
        ),
        sets("APP_RATE"),
    ),
    "dotenv": (
        program("dotenv.load_dotenv('.env')\nos.environ['DOTTED']", "import dotenv"),
        edits(".env", "DOTTED=2\nAPI_KEY=a\n"),
    ),
    "pyarrow": (program("import pyarrow.csv\npyarrow.csv.read_csv('ref/one.csv')"), ONE),
    "pyarrow's folder": (
        program("pq.read_table('lake')", "import pyarrow.parquet as pq"),
        lambda: parquet("lake/2.parquet", 2),
    ),
    "polars": (program("pl.read_csv(Path(__file__).parent / 'ref' / 'one.csv')", POLARS), ONE),
    "polars by a computed name": (program(f"pl.read_csv({COMPUTED})", POLARS), ONE),
    "Parquet by a computed name": (
        program("pd.read_parquet('teuqrap.1/ekal'[::-1])", "import pandas as pd"),
        lambda: parquet("lake/1.parquet", 2),
    ),
    "folder by a computed name": (
        program("pd.read_parquet('ekal'[::-1])", "import pandas as pd"),
        lambda: parquet("lake/2.parquet", 2),
    ),
    "pyarrow by a computed name": (
        program("csv.read_csv('vsc.eno/fer'[::-1])", "from pyarrow import csv"),
        ONE,
    ),
    "lazy frame": (program("F.collect()", f"{POLARS}\nF = pl.scan_csv('ref/one.csv')"), ONE),
    "duckdb": (program("duckdb.sql(\"FROM 'ref/one.csv'\").fetchall()", "import duckdb"), ONE),
    "duckdb's glob": (
        program("duckdb.sql(\"FROM 'lake/*.parquet'\").fetchall()", "import duckdb"),
        lambda: parquet("lake/1.parquet", 2),
    ),
    "document": (
        program("D.toxml()", "from xml.dom import minidom\nD = minidom.parse('ref/tree.xml')"),
        edits("ref/tree.xml", "<a>2</a>"),
    ),
}

CURRENT = {
    "same content": (program("open('ref/one.csv').close()"), edits("ref/one.csv", "n\n1\n")),
    "neighbour": (program("pl.read_csv(Path('ref', 'one.csv'))", POLARS), edits("ref/two.csv")),
    "outside the glob": (program("list(Path().glob('*.csv'))"), edits("cron.log")),
    "beside what was listed": (program("os.listdir()"), edits("shop.db")),
    "its own file": (program("open('in/a.csv').close()"), edits("in/a.csv")),
    "an output": (program("open('out/a.csv').close()"), edits("out/a.csv")),
    "a column called like a folder": (program("print('ref', '.', '/', '*.csv')"), ONE),
    "appended to": (program("with open('ref/one.csv', 'a') as f: f.write(file)"), ONE),
    "written for a later file": (
        program("P.read_text() if file < 'b' else P.write_text('')", "P = Path('ref/one.csv')"),
        ONE,
    ),
    "written without Python": (
        program("pl.DataFrame({'n': [file]}).write_csv('ref/one.csv')", POLARS),
        ONE,
    ),
    "written by a computed name": (
        program("pl.DataFrame({'n': [1]}).write_csv('fer'[::-1] + '/' + file)", POLARS),
        edits("ref/a.csv"),
    ),
    "written beside earlier outputs": (
        program("duckdb.sql(f\"COPY (SELECT 1) TO 'ref/{file}'\")", "import duckdb"),
        ONE,
    ),
    "written to a database": (
        program("with sqlite3.connect('lookup.db') as c: c.execute('INSERT INTO t VALUES (1)')"),
        lambda: sql("DELETE FROM t"),
    ),
    "written later": (program("LOG.write(file)", "LOG = open('ref/one.csv', 'a')"), ONE),
    "written to a listed folder": (
        program("os.listdir('ref')\nPath('ref', file).touch()"),
        edits("ref/c.csv"),
    ),
    "temporary": (
        program(
            "with tempfile.TemporaryDirectory() as d:\n"
            "  pl.DataFrame({'n': [1]}).write_csv(d + '/x')\n  open(d + '/x').close()",
            POLARS,
        ),
        lambda: None,
    ),
    "a warning's source line": (
        program("import linecache\nlinecache.getline('rule_a.py', 1)"),
        edits("rule_a.py", "# A comment."),
    ),
    "secret file": (program("open('token.txt').close()"), edits("token.txt")),
    "secret variable": (program("os.environ['API_TOKEN']"), sets("API_TOKEN")),
    "secret in .env": (program("open('.env').close()"), edits(".env", "DOTTED=1\nAPI_KEY=b\n")),
    "password": (program("os.environ['DB_URL']"), sets("DB_URL", "postgresql://me:two@db/x")),
    "copy of the environment": (program("dict(os.environ), os.environ.copy()"), sets("NOISE")),
    "variable that it sets": (program("os.environ.setdefault('NEW', '1')"), sets("NEW")),
}


@pytest.mark.parametrize("name", [*STALE, *CURRENT])
def test_a_change_outside_counts_only_if_it_can_change_rows(name):
    text, change = (STALE | CURRENT)[name]
    with part_of(text) as part:
        inputs = run(part)
    assert stale(inputs) == []
    change()
    assert bool(stale(inputs)) == (name in STALE), inputs


def test_what_libraries_read_for_themselves_is_left_out():
    body = "import mimetypes, zoneinfo, shutil, wave\nmimetypes.init()\nshutil.get_terminal_size()"
    with part_of(program(f"{body}\nzoneinfo.ZoneInfo.no_cache('Asia/Tokyo')")) as part:
        assert run(part) == {}


def test_inputs_are_named_plainly_and_move_with_the_project(workdir, monkeypatch):
    with part_of(program("Path('rates.csv').absolute().read_text(), os.environ['TIMES']")) as part:
        inputs = run(part)
    assert list(map(describe, inputs)) == ["the environment variable TIMES", "rates.csv"]
    Path("moved").mkdir()
    Path("rates.csv").rename("moved/rates.csv")
    monkeypatch.chdir(workdir / "moved")
    assert stale(inputs) == []


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("rates()", f"import functools\nrates = functools.cache(Path({COMPUTED}).read_text)"),
        (f"self._r = getattr(self, '_r', None) or Path({COMPUTED}).read_text()", ""),
    ],
)
def test_rows_from_a_memo_stay_stale_until_it_is_filled_again(body, top):
    with part_of(program(body, top)) as part:
        run(part)
        ONE()
        assert stale(run(part)) == ["ref/one.csv"]


def test_a_file_that_changes_during_a_run_is_stale_at_once():
    with part_of(program("Path('ref/one.csv').read_text()")) as part:

        def files():
            yield "a.csv"
            ONE()
            yield "b.csv"

        assert stale(run(part, files())) == ["ref/one.csv"]


def test_watching_is_cheap_and_leaves_nothing_behind():
    before = os.stat, type(os.environ)
    with part_of(program("open('ref/one.csv').close(), os.environ['TIMES']")) as part:
        start = time.process_time()
        assert len(run(part, range(1000))) == 2
    assert time.process_time() - start < 3
    assert (os.stat, type(os.environ)) == before
