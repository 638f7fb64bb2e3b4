"""Running the `ketl` command, and a small project to run it on."""

import json
import os
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from click.testing import CliRunner

from ketl.cli import main

KETL = [sys.executable, "-m", "ketl"]
PIPELINE = """
import ketl

class Tidy(ketl.CSVTransformer):
    dtypes = {{"amount": "int64"}}
{body}

pipeline = ketl.Pipeline(
    ketl.Extractor(ketl.Source(url="data/", {source}))
    >> Tidy()
    >> ketl.DatabaseLoader("sqlite:///out.db", {loader}),
    {pipeline}
)

if __name__ == "__main__":
    raise SystemExit("the guard fired")
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text), encoding="utf-8")


def project(body="", source='glob="*.csv"', loader='table="sales"', pipeline="", folder="."):
    """Two files with three rows, and a pipeline.py that loads them."""
    body = textwrap.indent(textwrap.dedent(body), "    ")
    text = PIPELINE.format(body=body, source=source, loader=loader, pipeline=pipeline)
    write(Path(folder, "pipeline.py"), text)
    write(Path(folder, "data/a.csv"), "id,amount\n1,10\n2,20\n")
    write(Path(folder, "data/b.csv"), "id,amount\n3,30\n")


def ketl(*arguments, code=0):
    """Run the command in this process, which is far quicker, and undo what it imports."""
    path, here = list(sys.path), os.getcwd()
    before = set(sys.modules)
    try:
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    finally:
        sys.path[:] = path
        # Libraries' finders stay: importlib_metadata's takes over from the standard one.
        sys.meta_path[:] = [f for f in sys.meta_path if not f.__module__.startswith("ketl.")]
        for name in set(sys.modules) - before:
            if (getattr(sys.modules[name], "__file__", None) or "").startswith(here):
                del sys.modules[name]
    assert result.exit_code == code, result.output
    return SimpleNamespace(out=result.stdout, err=result.stderr, all=result.output)


def ketl_json(*arguments, code=0):
    return json.loads(ketl(*arguments, "--json", code=code).out)


def start(*arguments, **options):
    """Start the command as a process of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*KETL, *arguments], **pipes | options)


def query(sql, database="out.db"):
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        return connection.execute(sql).fetchall()


def ids(table="sales", database="out.db"):
    return [id for (id,) in query(f"select id from {table} order by id", database)]


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
