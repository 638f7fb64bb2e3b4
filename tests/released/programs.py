"""Programs that each define a `part`, whose code version a release has pinned."""

import importlib
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.projects import put

HOOK = """\
import ketl
{}

class Tidy(ketl.CSVTransformer):
    {}
    def transform(self, frame, file):
        {}
        return frame

part = Tidy()
"""
HELPERS = "RATE = 2\ndef scale(x, by=3):\n    return x * RATE * by\n"

SETTINGS = {
    "Transformer": [
        "", "match='*.csv'", "dtypes=str", "dtypes={'a': 'int64', 'b': float}",
        "na_values=['D', 'S']", "na_values={'a': ('.',)}", "rename={'b': 'c', 'a': 'd'}",
        "columns=['a']", "normalize_names=False", "date_format='%d/%m/%Y'",
        "decimal=',', thousands='.'", "encoding='latin-1'", "streaming=True", "max_bad_rows=0.01",
        "min_rows=1", "version=2", "version='b', depends_on=['rates.csv']", "depends_on='*.csv'",
        "name='n', extra={'a': 1}, chunk_bytes=9, max_row_bytes=9, max_columns=9, max_depth=9",
    ],
    "CSVTransformer": [
        "", "delimiter=';'", "quote=None", "escape='^'", "skip_initial_space=True",
        "header=False, names=['a']", "header=True", "header_rows=2", "skip_rows=1, skip_footer=2",
        "comment='#'",
    ],
    "FixedWidthTransformer": ["", "widths=[2, None]", "widths={'a': 2, 'b': 3}"],
    "ExcelTransformer": ["", "sheet='A'", "sheet=1", "max_cells=9, max_unpacked_bytes=9"],
    "JSONTransformer": ["", "records='a.b', parent_fields=['c']", "key_column='k', names=['a']"],
    "JSONLinesTransformer": ["", "records=['a', 'b']"],
    "XMLTransformer": ["", "records='row'"],
    "ParquetTransformer": ["", "columns=('a',)"],
}  # fmt: skip

# What stands before the class, in it, and in its hook.
HOOKS = {
    "plain": ("", "", "frame['x'] = frame['a'].str.strip().fillna('') + f'{file.name:>9}'"),
    "pandas": ("import pandas as pd", "", "frame['d'] = pd.to_datetime(frame['d'], utc=True)"),
    "library function": ("from math import floor", "", "frame['a'].map(floor)"),
    "own setting": ("", "by: int = 2", "frame *= self.by"),
    "own attribute": ("", "def __init__(self): self._by = 2", "frame *= self._by"),
    "property": ("", "by = property(lambda self: 2)", "frame *= self.by"),
    "validate": ("", "def validate(self, frame, file): return len(frame) > 0", ""),
    "combine": ("", "def combine(self, frames): return frames['a.csv']", ""),
    "version": ("", "version = 3", "frame['x'] = 1"),
    "scalars": ("A, B, C, D = 1, 0.2, 'é', None", "", "print(A, B, C, D)"),
    "containers": ("D = {'a': [1, (2,)], 'b': {3, 4}}", "", "print(D, D['a'])"),
    "secrets": ("URL = 'postgresql://me:pw@db/x'\nAPI_KEY = 'k'", "", "print(URL, API_KEY)"),
    "helpers": ("R = 2\ndef g(x=R): return x\ndef f(): return g()", "", "f()"),
    "module": ("import pinned_helpers as h", "", "h.scale(h.RATE)"),
    "import in a hook": ("", "", "from pinned_helpers import scale; scale(1)"),
    "whole module": ("import pinned_helpers as h", "", "getattr(h, file.name)"),
    "closure": ("def make(n): return lambda: n\nf = make(1)", "", "f()"),
    "partial": ("import functools\nf = functools.partial(max, 1)", "", "f(0)"),
    "cached": ("import functools\n@functools.cache\ndef f(): return 1", "", "f()"),
    "retried": ("import tenacity\n@tenacity.retry(reraise=True)\ndef f(): return 1", "", "f()"),
    "query": ("LEAST = 1", "", "frame.query('n > @LEAST')"),
    "class": ("class K:\n  n = 1\n  def f(self): return self.n", "", "K().f()"),
    "dataclass": (
        "from dataclasses import *\n@dataclass\nclass K:\n  a: int = 0\n"
        "  b: list = field(default_factory=list)\nk = K(1)", "", "print(k)",
    ),
    "named tuple": ("import typing\nclass K(typing.NamedTuple):\n  a: int = 1", "", "K()"),
    "enum": ("import enum\nclass K(enum.Enum):\n  A = 1", "", "K(1)"),
    "regex": ("import re\nR = re.compile('a', re.I)", "", "R.match('a')"),
    "dates and decimals": (
        "import datetime as d, decimal\nD = d.date(2020, 1, 1), decimal.Decimal('1.5')", "", "D[0]",
    ),
    "path": (
        "import pathlib\nP = pathlib.Path(__file__).parent / 'rates.csv'", "", "P.read_text()",
    ),
    "file read in a hook": ("import pandas as pd", "", "frame.merge(pd.read_csv('rates.csv'))"),
    "variable read in a hook": ("import os", "", "frame *= int(os.environ['TIMES'])"),
    "frame": ("import pandas as pd\nF = pd.read_csv('rates.csv')", "", "frame.merge(F)"),
    "array": ("import numpy\nA = numpy.array([1.5, 2])", "", "A.sum()"),
    "arrow": ("import pyarrow\nT = pyarrow.table({'a': [1]})", "", "T.to_pandas()"),
    "logger": ("import logging\nlog = logging.getLogger('x')", "", "log.info('a')"),
    "connection": ("import sqlite3\nDB = sqlite3.connect(':memory:')", "", "DB.execute('')"),
    "state": ("CALLS, N = [], 0", "seen = 0", "global N; N += 1; self.seen += 1; CALLS.append(1)"),
    "memo": ("", "_rates = None", "self._rates = self._rates or {}"),
    "pandera schema": (
        "import pandera.pandas as pa",
        "schema = pa.DataFrameSchema({'n': pa.Column(int, pa.Check.lt(5))})", "",
    ),
    "pandera model": (
        "import pandera.pandas as pa\nclass M(pa.DataFrameModel):\n  n: int = pa.Field(lt=5)",
        "schema = M", "",
    ),
    "pydantic model": (
        "import pydantic\nclass M(pydantic.BaseModel):\n  n: int = pydantic.Field(1, lt=5)\n"
        "  tags: list[str] = pydantic.Field(default_factory=list)\n  note: str | None = None",
        "", "M(n=1)",
    ),
}  # fmt: skip

OTHERS = {
    "source": """\
import ketl
YEARS = range(2019, 2024)
class Yearly(ketl.Source):
    url = "https://example.org/files/"
    token = "secret"
    def files(self):
        for year in YEARS:
            yield ketl.RemoteFile(f"{year}.csv", meta={"year": year})
part = Yearly(pattern=r"(?P<year>[0-9]+)", exclude="x*", newest=True, storage_options={"a": 1})
""",
    "source that asks its API": """\
import ketl
from ketl import RemoteFile
class Catalogue(ketl.Source):
    def files(self):
        return [RemoteFile(name) for name in self.api.get("list").json()]
part = Catalogue(url="https://example.org/", allow_empty=True, meta={"a": 1})
""",
    "loader": """\
import ketl
class Mine(ketl.Loader):
    folder: str = "out"
    def __init__(self, **settings):
        super().__init__(**settings)
        self.frames = []
    def forget(self, file):
        self.frames.clear()
    def load(self, frame, file):
        self.frames.append(frame)
part = Mine(folder="elsewhere", on_missing="delete")
""",
    "ketl's own names": """\
import ketl
from ketl import CSVTransformer, ReadError
INNER = ketl.JSONTransformer(records="a")
class Base(ketl.Transformer):
    def read(self, file):
        if not file.size:
            raise ReadError("empty")
        yield from CSVTransformer(delimiter=";").read(file)
        yield from INNER.read(file)
class Child(Base):
    na_values = ["-"]
part = Child()
""",
}


def programs():
    found = {
        f"{cls}({settings})": f"import ketl\npart = ketl.{cls}({settings})\n"
        for cls, choices in SETTINGS.items()
        for settings in choices
    }
    return found | {name: HOOK.format(*parts) for name, parts in HOOKS.items()} | OTHERS


@contextmanager
def part_of(program):
    put("rates.csv", "region,rate\nNorth,2\n")
    put("pinned_helpers.py", HELPERS)
    put("pinned.py", program)
    sys.path.insert(0, folder := str(Path.cwd()))
    try:
        yield importlib.import_module("pinned").part
    finally:
        sys.path.remove(folder)
        for name in ("pinned", "pinned_helpers"):
            sys.modules.pop(name, None)
