"""Which files and environment variables count as a hook's inputs."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ketl
from tests.released.programs import part_of
from tests.support.projects import put

PROGRAM = """
import glob, os, sqlite3, sys, tempfile
from pathlib import Path
import ketl
{top}

class Tidy(ketl.Transformer):
    def transform(self, frame, file):
        self.use(file.name)
        return frame

    def use(self, file):
        {body}

part = Tidy()
"""


def program(body, top=""):
    return PROGRAM.format(top=top, body=body.replace("\n", "\n        "))


def pipeline(part):
    loader = ketl.DatabaseLoader("sqlite:///shop.db", table="t")
    return ketl.Pipeline(ketl.Extractor("in/") >> part >> loader, name="p")


def redone(report):
    """The files that a run reads again although they are as they were."""
    return [file for file in report.tables[0].files if file.reason not in ("new", "changed")]


def sql(statement, path="lookup.db"):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def parquet(path, n):
    Path(path).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"n": [n]}), path)


@pytest.fixture(autouse=True)
def surroundings(monkeypatch):
    for name in ("in/a.csv", "in/b.csv", "ref/one.csv", "token.txt"):
        put(name, "n\n1\n")
    put("ref/tree.xml", "<a>1</a>")
    put("rule_a.py", "BY = 1")
    put(".env", "DOTTED=1\nAPI_KEY=a\n")
    put("q.sql", "SELECT * FROM rates")
    parquet("lake/1.parquet", 1)
    sql("CREATE TABLE t (n)")
    for table in ("t0", "rates"):
        sql(f"CREATE TABLE {table} (n)", "shop.db")
    for name in ("TIMES", "API_TOKEN", "SORT_KEY", "APP_RATE", "NOISE", "NEW", "APP_NEW", "DOTTED"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("DB_URL", "postgresql://me:one@db/x")
    del os.environ["NEW"], os.environ["APP_NEW"], os.environ["DOTTED"]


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
    "removed": (program(f"os.path.exists({COMPUTED})"), lambda: os.remove("ref/one.csv")),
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
    "a table beside its own": (
        program("sqlite3.connect('shop.db').execute('SELECT * FROM t0 a, \"Rates\" b').fetchall()"),
        lambda: sql("INSERT INTO rates VALUES (1)", "shop.db"),
    ),
    "a table by its name": (
        program("DB.execute(f'SELECT * FROM {T}')", "DB, T = sqlite3.connect('shop.db'), 'rates'"),
        lambda: sql("INSERT INTO rates VALUES (1)", "shop.db"),
    ),
    **{
        f"a table {how}": (
            program(f"DB.execute({query})", "DB = sqlite3.connect('shop.db')"),
            lambda: sql("INSERT INTO rates VALUES (1)", "shop.db"),
        )
        for how, query in {
            "after a subquery": "'SELECT * FROM (SELECT 1) q, rates'",
            "by half its name": "f'SELECT * FROM rat{chr(101)}s'",
            "in a file of SQL": "open('q.sql').read()",
        }.items()
    },
    "a table through a model": (
        program(
            "orm.Session(ENGINE).scalar(sa.select(Rate.n))",
            "import sqlalchemy as sa\nfrom sqlalchemy import orm\n"
            "ENGINE = sa.create_engine('sqlite:///shop.db', poolclass=sa.NullPool)\n"
            "class Base(orm.DeclarativeBase): pass\n"
            "class Rate(Base):\n"
            "    __tablename__ = 'rates'\n"
            "    n = sa.Column(sa.Integer, primary_key=True)",
        ),
        lambda: sql("INSERT INTO rates VALUES (1)", "shop.db"),
    ),
    "a neighbour": (program("open(f'in/{chr(97)}.csv').close()"), edits("in/a.csv")),
    "its neighbours": (program("pl.read_csv('in/*.csv')", POLARS), edits("in/a.csv")),
    "a sidecar": (program(f"pl.read_csv(Path({COMPUTED}))", POLARS), ONE),
    "one of its own files": (program("pl.read_csv('in/a.csv')", POLARS), edits("in/a.csv")),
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
    "a new variable with that prefix": (
        program("[v for k, v in os.environ.items() if k.startswith('APP_')]"),
        sets("APP_NEW"),
    ),
    **{
        f"a database in memory, filled {how}": (
            program(
                "DB.execute('SELECT 1')",
                "import pandas as pd\nDB = sqlite3.connect(':memory:')\n" + filling,
            ),
            edits("rates.csv"),
        )
        for how, filling in {
            "by pandas": "pd.read_csv('rates.csv').to_sql('r', con=DB)",
            "by a function": "def fill(): pd.read_csv('rates.csv').to_sql('r', DB)\nfill()",
            "by a cursor": "c = DB.cursor()\nc.execute('SELECT ?', [open('rates.csv').read()])",
        }.items()
    },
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
    "polars by an f-string": (program("pl.read_csv(f'ref/o{\"ne\"[:2]}.csv')", POLARS), ONE),
    "pyarrow by a template": (
        program("pq.read_table('lake/{}.parquet'.format(1))", "import pyarrow.parquet as pq"),
        lambda: parquet("lake/1.parquet", 2),
    ),
    "duckdb by an f-string": (
        program("duckdb.sql(f\"FROM 'ref/on{chr(101)}.csv'\").fetchall()", "import duckdb"),
        ONE,
    ),
    "lazy frame": (program("F.collect()", f"{POLARS}\nF = pl.scan_csv('ref/one.csv')"), ONE),
    "duckdb": (program("duckdb.sql(\"FROM 'ref/one.csv'\").fetchall()", "import duckdb"), ONE),
    "duckdb's functions": (
        program("duckdb.sql(\"FROM read_csv('ref/one.csv')\").fetchall()", "import duckdb"),
        ONE,
    ),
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
    "beside what was listed": (program("os.listdir()"), edits("cron.log")),
    "its own file": (program("open('in/' + file).close(), 'in/a.csv'"), edits("in/a.csv")),
    "its own database": (program("sqlite3.connect('shop.db').close()"), edits("in/c.csv")),
    "a table that it does not query": (
        program("sqlite3.connect('shop.db').execute('SELECT * FROM t0').fetchall()"),
        lambda: sql("INSERT INTO rates VALUES (1)", "shop.db"),
    ),
    "a table that it writes": (
        program(
            "with sqlite3.connect('shop.db') as c:\n"
            "  c.execute('INSERT INTO rates SELECT count(*) FROM rates')"
        ),
        lambda: sql("DELETE FROM rates", "shop.db"),
    ),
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
        pipeline(part).run()
        assert not redone(pipeline(part).plan())
        change()
        assert bool(redone(pipeline(part).run())) == (name in STALE)
        assert not redone(pipeline(part).plan())


def test_what_libraries_read_for_themselves_is_left_out(monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    put(home / ".config/library.ini", "[a]")
    body = "shutil.get_terminal_size(), ConfigParser().read(Path.home() / ('gifnoc.'[::-1] + TAIL))"
    top = "import shutil\nfrom configparser import ConfigParser\nTAIL = '/library.ini'"
    with part_of(program(body, top)) as part:
        pipeline(part).run()
        monkeypatch.setenv("COLUMNS", "17")
        put(home / ".config/library.ini", "[b]")
        assert not redone(pipeline(part).plan())


def test_a_plan_names_the_input_even_after_the_project_has_moved(workdir, monkeypatch):
    with part_of(program(f"Path({COMPUTED}).absolute().read_text(), os.getenv('TIMES')")) as part:
        pipeline(part).run()
        shutil.copytree(".", "moved", ignore=shutil.ignore_patterns("moved"))
        ONE()
        assert "ref/one.csv" in str(redone(pipeline(part).plan()))
        shutil.rmtree("in")
        monkeypatch.chdir(workdir / "moved")
        assert not redone(pipeline(part).plan())
        monkeypatch.setenv("TIMES", "2")
        assert "the environment variable TIMES" in str(redone(pipeline(part).plan()))


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("rates()", f"import functools\nrates = functools.cache(Path({COMPUTED}).read_text)"),
        (f"self._r = getattr(self, '_r', None) or Path({COMPUTED}).read_text()", ""),
    ],
    ids=["cached function", "attribute"],
)
def test_rows_from_a_memo_are_stale_until_it_is_filled_again(body, top):
    with part_of(program(body, top)) as part:
        pipeline(part).run()
        ONE()
        pipeline(part).run()
    with part_of(program(body, top)) as part:
        assert len(redone(pipeline(part).run())) == 2
        assert not redone(pipeline(part).plan())


def test_a_file_that_someone_changes_during_a_run_is_stale_at_once():
    body = "Path('ref/one.csv').read_text(), os.system('echo 3 >> ref/one.csv')"
    with part_of(program(body)) as part:
        pipeline(part).run()
        assert redone(pipeline(part).plan())


def test_what_a_worker_process_reads_counts():
    with part_of(program(f"open({COMPUTED}).close()")) as part:
        pipeline(part).run(workers=2)
        assert not redone(pipeline(part).plan())
        ONE()
        assert len(redone(pipeline(part).plan())) == 2


def test_a_run_leaves_python_as_it_was():
    before = os.stat, threading.Thread.start, type(os.environ)
    with part_of(program("1 / 0")) as part, pytest.raises(ketl.RunFailed):
        pipeline(part).run()
    assert (os.stat, threading.Thread.start, type(os.environ)) == before
