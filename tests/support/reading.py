"""Load one file through a whole pipeline, and see what became of it."""

import ast
import itertools
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

import ketl

_folders = itertools.count()


class Loaded(NamedTuple):
    names: list
    rows: list
    report: str

    @property
    def records(self):
        return [dict(zip(self.names, row, strict=True)) for row in self.rows]


def place(name, content):
    """Write a file into a folder of its own."""
    path = Path(f"in{next(_folders)}", name)
    path.parent.mkdir()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def load(name, content, transformer=None):
    path = place(name, content)
    database = f"{path.parent}.db"
    report = ketl.Pipeline(
        ketl.Extractor(ketl.Source(url=str(path.parent)))
        >> (transformer or ketl.Transformer())
        >> ketl.DatabaseLoader(f"sqlite:///{database}", table="t"),
        name=str(path.parent),
    ).run()
    with closing(sqlite3.connect(database)) as connection:
        if not connection.execute("select 1 from sqlite_master where name = 't'").fetchall():
            return Loaded([], [], str(report.to_json()))
        cursor = connection.execute("select * from t order by rowid")
        kept = [(i, c[0]) for i, c in enumerate(cursor.description) if not c[0].startswith("_ketl")]
        rows = [tuple(row[i] for i, _ in kept) for row in cursor]
    return Loaded([name for _, name in kept], rows, str(report.to_json()))


def refusal(name, content, transformer=None):
    """The message with which the file fails. It always names the file."""
    with pytest.raises(ketl.RunFailed) as failure:
        load(name, content, transformer)
    assert name in str(failure.value)
    return str(failure.value)


def advice(message):
    """The settings that a message names with a value, in its order."""
    found = re.findall(r"`(\w+)=([^`]+)`", message)
    return [{name: ast.literal_eval(value)} for name, value in found]
