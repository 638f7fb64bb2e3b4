"""Which edits reload a table, and which do not."""

import importlib
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import ketl
from tests.support.needs import ROOT
from tests.support.projects import put

TEMPLATE = """
import ketl
{top}

class Tidy(ketl.CSVTransformer):
{members}
    def transform(self, frame, file):
{body}
        return frame

pipeline = ketl.Pipeline(
    ketl.Extractor("in/") >> Tidy({keywords}) >> ketl.JSONLinesLoader("out"), name="p"
)
"""


def source(top="", body="", members="", keywords=""):
    def block(text, depth):
        return textwrap.indent(textwrap.dedent(text), " " * depth)

    parts = {"top": block(top, 0), "members": block(members, 4), "body": block(body, 8)}
    return TEMPLATE.format(**parts, keywords=keywords)


@pytest.fixture(autouse=True)
def project(workdir, monkeypatch):
    """Gives a call that imports the folder's modules afresh, as a new process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(workdir)
    put("in/a.csv", "n,m\n1,2\n")

    def forget():
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__file__", "")).startswith(str(workdir)):
                del sys.modules[name]
        importlib.invalidate_caches()

    def load(text=None, name="flow", **others):
        for other, content in others.items():
            put(f"{other}.py", textwrap.dedent(content))
        if text is not None:
            put(f"{name}.py", text)
        forget()
        return importlib.import_module(name)

    yield load
    forget()


def reloads(pipeline):
    reasons = {file.reason for table in pipeline.run().tables for file in table.files}
    assert reasons <= {"code changed"}
    return bool(reasons)


def edit(top="", body="", members="", keywords="", helpers=""):
    """A project in which each `«old|new»` is edited."""

    def side(text, which):
        pieces = text.replace("»", "«").split("«")
        return "".join(p.split("|")[which] if i % 2 else p for i, p in enumerate(pieces))

    parts = (top, body, members, keywords)
    return [(source(*(side(p, n) for p in parts)), side(helpers, n)) for n in (0, 1)]


DECORATOR = """
import functools
def scaled(by):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*arguments):
            return function(*arguments) * by
        return wrapper
    return decorate
"""

PYDANTIC = "from typing import *\nfrom pydantic import *\n"
LINE = PYDANTIC + "class Line(BaseModel):\n  n: int = «1|2»\n"
ACCESSOR = """
import pandas, warnings
with warnings.catch_warnings(action="ignore"):
    @pandas.api.extensions.register_dataframe_accessor("priced")
    class Priced:
        def __init__(self, frame): pass
        def by(self): return «1|2»
"""
# A value from outside, which no statement that defines a constant shows.
SET = "import os\nos.environ['KETL_R'] = '«1|2»'\n"
SET += "def rate(): return os.environ['KETL_R']\n"


def model(field):
    return edit(f"{PYDANTIC}class M(BaseModel):\n  {field}", "M")


RELOADS = {
    "hook": edit(body="frame['x'] = «1|2»"),
    "one is not one point nought": edit(body="frame['x'] = «1|1.0»"),
    "ketl's setting": edit(members="na_values = ['«D|S»']"),
    "keyword": edit(members="by = 1", keywords="by=«2|3»"),
    "a setting called key": edit(members="key = '«n|m»'"),
    "instance attribute": edit(members="def __init__(self, by): self._by = by", keywords="«2|3»"),
    "private class attribute": edit(members="_by = «2|3»", body="self._by"),
    "property": edit(members="@property\ndef by(self): return «2|3»", body="self.by"),
    "extra that a hook reads": edit(body="self.extra['by']", keywords="extra={'by': «1|2»}"),
    "constant": edit("RATE = «1|2»", "RATE"),
    "constant in a query": edit("LEAST = «0|1»", "frame.query('n > @LEAST')"),
    "constant in a setting's query": edit(
        "LEAST = «0|1»", "frame.query(self.where)", "where = 'n > @LEAST'"
    ),
    "frame in DuckDB's SQL": edit(
        "import duckdb, pandas\nRATES = pandas.DataFrame({'r': [«1|2»]})",
        "duckdb.connect().sql('SELECT * FROM RATES').fetchall()",
    ),
    "subclass": edit("class A: pass\nclass B(A): by = «1|2»", "A.__subclasses__()[0].by"),
    "helper's helper": edit("def g(): return «1|2»\ndef f(): return g()", "f()"),
    "recursion": edit("def f(n): return g(n - 1) if n else «1|2»\ndef g(n): return f(n)", "f(1)"),
    "default": edit("R = «1|2»\ndef f(by=R): return by", "f()"),
    "closure": edit("def make(n): return lambda: n\nf = make(«1|2»)", "f()"),
    "second lambda on a line": edit("f, g = (lambda: 1), (lambda: «2|3»)", "g()"),
    "comprehension": edit("R = «1|2»", "[R for _ in 'ab']"),
    "partial": edit("import functools\nf = functools.partial(max, «1|2»)", "f(0)"),
    "decorator's argument": edit(DECORATOR + "N = «1|2»\n@scaled(N)\ndef f(): return 1", "f()"),
    "decorated": edit(DECORATOR + "@scaled(1)\ndef f(): return «1|2»", "f()"),
    "cached": edit("import functools\n@functools.cache\ndef f(): return «1|2»", "f()"),
    "context manager": edit(
        "import contextlib\n@contextlib.contextmanager\ndef f(): yield «1|2»", "f()"
    ),
    "dispatch": edit(
        "import functools\n@functools.singledispatch\ndef f(x): return 0\n"
        "@f.register(int)\ndef _(x): return «1|2»",
        "f(1)",
    ),
    "library function": edit("from math import «floor|ceil» as f", "f(1.5)"),
    "module's constant": edit("import helpers", "helpers.RATE", helpers="RATE = «1|2»"),
    "imported function": edit(
        "from helpers import f", "f()", helpers="R = «1|2»\ndef f(): return R"
    ),
    "import in a hook": edit(body="import helpers as h\nh.RATE", helpers="RATE = «1|2»"),
    "from import in a hook": edit(body="from helpers import A, B\nB", helpers="A, B = 0, «1|2»"),
    "import by name": edit(
        "import importlib", "importlib.import_module('helpers')", helpers="R = «1|2»"
    ),
    "getattr": edit("import helpers", "getattr(helpers, 'R'.upper())", helpers="R = «1|2»"),
    "globals": edit("R = «1|2»", "globals()['R']"),
    "class": edit("class K:\n  def f(self): return «1|2»", "K().f()"),
    "dataclass": edit(
        "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass K:\n  a: int = 0\n"
        "k = K(«1|2»)",
        "k",
    ),
    "dataclass default": edit(
        "from dataclasses import *\n@dataclass\nclass K:\n"
        "  a: list = field(default_factory=lambda: [«1|2»])",
        "K()",
    ),
    "named tuple": edit("import typing\nclass K(typing.NamedTuple):\n  a: int = «1|2»", "K()"),
    "enum": edit("import enum\nclass K(enum.Enum):\n  A = «1|2»", "K(K.A.value)"),
    "regex": edit("import re\nR = re.compile('a', «0|re.I»)", "R.match('a')"),
    "bound method": edit("import re\nf = re.compile('«a|b»').match", "f('a')"),
    "set": edit("S = {'a', '«b|c»'}", "'a' in S"),
    "order of rules": edit("D = «{'a': 1, 'b': 2}|{'b': 2, 'a': 1}»", "list(D)"),
    "decimal": edit("import decimal\nD = decimal.Decimal('«1|2»')", "D"),
    "date": edit("import datetime\nD = datetime.date(2020, 1, «1|2»)", "D"),
    "item getter": edit("import operator\nf = operator.itemgetter('«n|m»')", "f(frame)"),
    "frame": edit("import pandas\nF = pandas.DataFrame({'a': [0] * 99 + [«1|2»] + [0] * 99})", "F"),
    "array": edit("import numpy\nA = numpy.array([0] * 999 + [«1|2»] + [0] * 999)", "A"),
    "pandera check": edit(
        "import pandera.pandas as pa",
        members="schema = pa.DataFrameSchema({'n': pa.Column(checks=pa.Check.lt(«5|6»))})",
    ),
    "pandera lambda": edit(
        "import pandera.pandas as pa\nTOP = «5|6»",
        members="schema = pa.DataFrameSchema({'n': pa.Column(checks=pa.Check(lambda s: s < TOP))})",
    ),
    "pandera model": edit(
        "import pandera.pandas as pa\nclass M(pa.DataFrameModel):\n  n: int = pa.Field(lt=«5|6»)",
        members="schema = M",
    ),
    "library's decorator": edit(
        "import tenacity as t\nN = «1|2»\n@t.retry(stop=t.stop_after_attempt(N))\ndef f(): pass",
        "f()",
    ),
    "library's model": edit(
        "import sqlalchemy as sa, sqlalchemy.orm as orm\nclass B(orm.DeclarativeBase): pass\n"
        "class K(B):\n  __tablename__ = 'k'\n  id = sa.Column(sa.String(«1|2»), primary_key=True)",
        "str(sa.select(K))",
    ),
    "registry filled at import": edit(
        "R = {}\ndef register(k, v): R[k] = v\nregister('a', «1|2»)", "R.get('a')"
    ),
    "attribute set by a builder": edit(
        members="def __init__(self, by): self.setup(by)\ndef setup(self, by): self.by = by",
        keywords="«1|2»",
    ),
    "first value of state": edit("MEMO = {'a': «1|2»}", "MEMO.setdefault(file.name, 0)"),
    "first value of imported state": edit(
        "from helpers import MEMO", "MEMO[file.name] = 0", helpers="MEMO = {'a': «1|2»}"
    ),
    "first value of a counter": edit(members="n = «0|5»", body="self.n += 1"),
    "keyword that a hook reassigns": edit(
        members="by = 1", body="self.by = float(self.by)", keywords="by=«2|3»"
    ),
    "constant beside state": edit(
        "import os\nos.environ['KETL_R'] = '«1|2»'\nC = {'n': 0, 'rate': os.environ['KETL_R']}",
        "C['n'] += 1\nC['rate']",
    ),
    "copied constant": edit("def make(): return [«1|2»]\nL = make()", "L.copy().append(1)"),
    "connection's address": edit("import sqlite3\nDB = sqlite3.connect('«a|b».db')", "DB"),
    "nested model": edit(LINE + "class M(BaseModel):\n  lines: list[Line]", "M"),
    "optional model": edit(LINE + "class M(BaseModel):\n  a: dict[str, Line] | None", "M"),
    "model that is defined later": edit(
        "from pydantic import BaseModel\nclass M(BaseModel):\n  lines: list['Line']\n" + LINE,
        "M(lines=[])",
    ),
    "adapter": edit(LINE + "A = TypeAdapter(list[Line])", "A.validate_python([])"),
    "annotated validator": model("n: list[Annotated[int, AfterValidator(lambda n: n * «1|2»)]]"),
    "default factory": model("n: list = Field(default_factory=lambda: [«1|2»])"),
    "library's default factory": model("n: object = Field(default_factory=«int|str»)"),
    "validation alias": model("n: int = Field(validation_alias='«a|b»')"),
    "model's constant": model("BY: ClassVar[int] = «1|2»"),
    "model's private attribute": model("_by: int = «1|2»"),
    "annotation that a library reads": edit(
        "import pydantic, dataclasses\n@dataclasses.dataclass\nclass K:\n  n: «int|float»",
        "pydantic.TypeAdapter(K)",
    ),
    "pydantic's dataclass": edit(
        "from pydantic.dataclasses import dataclass\n@dataclass\nclass K:\n  n: «int|float»", "K(1)"
    ),
    "attrs factory": edit(
        "import attrs\n@attrs.define\nclass K:\n  n: list = attrs.Factory(lambda: [«1|2»])", "K()"
    ),
    "cachetools": edit(
        "import cachetools\n@cachetools.cached({})\ndef f(n): return «1|2»", "f(file.name)"
    ),
    "cachetools' timed cache": edit(
        "from cachetools.func import ttl_cache\nR = «1|2»\n@ttl_cache(ttl=9)\ndef f(n): return R",
        "f(file.name)",
    ),
    "cached method": edit(
        "import cachetools",
        "self.f(1)",
        "_memo = cachetools.LRUCache(9)\n@cachetools.cachedmethod(lambda self: self._memo)\n"
        "def f(self, n): return «1|2»",
    ),
    "vectorised": edit("import numpy\n@numpy.vectorize\ndef f(n): return «1|2»", "f(frame['n'])"),
    "accessor": edit(ACCESSOR, "frame.priced.by()"),
    "accessor in another module": edit("import helpers", "frame.priced.by()", helpers=ACCESSOR),
    "accessor that a hook imports": edit(
        body="import helpers\nframe.priced.by()", helpers=ACCESSOR
    ),
    "polars namespace": edit(
        "import polars, warnings\nwarnings.simplefilter('ignore')\n"
        "@polars.api.register_expr_namespace('priced')\nclass P:\n"
        "  def __init__(self, e): self.by = «1|2»",
        "polars.col('n').priced.by",
    ),
    "polars frame": edit(SET + "import polars\nF = polars.DataFrame({'r': [rate()]})", "F"),
    "tree": edit(
        SET + "import xml.etree.ElementTree as E\nT = E.ElementTree(E.Element('a', r=rate()))", "T"
    ),
    "deep element": edit(
        SET + "import xml.etree.ElementTree as E\nT = E.XML('<a>' * 12 + rate() + '</a>' * 12)", "T"
    ),
    "function in a connection": edit(
        "import sqlite3\nDB = sqlite3.connect('')\ndef f(): return «1|2»\n"
        "DB.create_function('f', 0, f)",
        "DB.execute('SELECT f()')",
    ),
    "template's filter": edit(
        "import jinja2\nE = jinja2.Environment()\ndef f(x): return «1|2»\nE.filters['f'] = f",
        "E.from_string('{{ 1 }}').render()",
    ),
    "library's option": edit("import csv\ncsv.register_dialect('mine', delimiter='«;|:»')"),
    "version": edit(members="version = «1|2»"),
    "setting despite a version": edit(members="version = 1\nby = «1|2»"),
}

STAYS = {
    "comment and lines": edit("«|\n\n# note\n»", "frame['x'] = «1|(\n  1  # one\n)»"),
    "quotes": edit(body="frame[«'x'|\"x\"»] = 1"),
    "docstrings": edit("def f():\n  «pass|'Words.'»\n  return 1", "f()", "«|'About it.'»"),
    "annotations": edit(
        "class Row: pass\ndef f(a«|: Row»)«| -> int»:\n  b«|: int» = 1\n"
        "  def g(c«|: Row»): pass\n  return b",
        "f(1)",
    ),
    "unrelated code": edit("def other(): return «1|2»\nX = «1|2»\nR = 1", "R"),
    "unrelated helper": edit("import helpers", "helpers.R", helpers="R = 1\nS = «1|2»"),
    "unrelated field": edit("C = {'a': 1, 'b': «1|2»}", "C['a']"),
    "spelling of a constant": edit("R = «60 * 60|3600»", "R"),
    "default spelt out": edit(members="«|streaming = False»"),
    "attribute to keyword": edit(members="«na_values = ['D']|»", keywords="«|na_values=['D']»"),
    "neutral settings": edit(keywords="«|name='x', extra={'a': 1}, max_columns=500»"),
    "password": edit("URL = 'postgresql://me:«one|two»@db/x'\nAPI_KEY = '«a|b»'", "URL, API_KEY"),
    "logger's level": edit(
        "import logging\nlog = logging.getLogger('x')\nlog.setLevel(«10|20»)", "log.info('a')"
    ),
    "pandas' display": edit("import pandas\npandas.set_option('display.width', «80|99»)", "pandas"),
    "accessor that no hook uses": edit(ACCESSOR),
    "code under a version": edit(members="version = 1", body="frame['x'] = «1|2»"),
    "machinery": edit(
        "import logging, threading, os\nlog = logging.getLogger('x')\nlock = threading.Lock()\n"
        "from os import environ\nos.environ['KETL_R'] = '«1|2»'\nthing = object()",
        "with lock: log.info('%s %s', thing, len(environ))",
    ),
}


@pytest.mark.parametrize("name", [*RELOADS, *STAYS])
def test_an_edit_reloads_only_if_it_can_change_rows(project, name, monkeypatch):
    monkeypatch.setenv("KETL_R", "")
    (before, helpers), (after, edited) = (RELOADS | STAYS)[name]
    first = project(before, helpers=helpers).pipeline
    first.run()
    assert not reloads(first)
    assert not reloads(project().pipeline)
    assert reloads(project(after, helpers=edited).pipeline) == (name in RELOADS)


STATE = {
    "list": source("CALLS = []", "CALLS.append(file.name)"),
    "count": source("N = 0", "global N\nN += 1"),
    "memo": source("M = {}\ndef f(k):\n  if k not in M: M[k] = 1\n  return M[k]", "f(file.name)"),
    "default memo": source("def f(k, memo={}): memo[k] = 1", "f(file.name)"),
    "default memo of a local": source("def f(k, memo={}): memo[k] = k", "f(file.name)"),
    "default memo by a sum": source("def f(k, memo={}): memo[k + k] = k", "f(file.name)"),
    "new key": source("S = {}", "S['last'] = file.name\nS['last']"),
    "nested": source("S = {'calls': []}", "S['calls'].append(1)"),
    "by key": source(
        "import collections\nS = collections.defaultdict(list)", "S[file.name].append(1)"
    ),
    "look-up in a defaultdict": source(
        "import collections\nD = collections.defaultdict(int, a=1)", "D[file.name]"
    ),
    "alias": source("CALLS = []", "calls = CALLS\ncalls.append(1)"),
    "closure": source(
        "def make():\n  n = 0\n  def f():\n    nonlocal n\n    n += 1\n  return f\nf = make()",
        "f()",
    ),
    "counter": source(members="seen = 0", body="self.seen += 1"),
    "class counter": source(members="seen = 0", body="type(self).seen += 1"),
    "named class counter": source(members="_seen = 0", body="Tidy._seen += 1"),
    "class list": source(members="seen = []", body="self.seen.append(1)"),
    "keyword list": source(members="log = None", body="self.log.append(1)", keywords="log=[]"),
    "lazy": source(
        members="def table(self):\n  if not hasattr(self, '_t'): self._t = {}\n  return self._t",
        body="self.table()",
    ),
    "cached property": source(
        "import functools, time",
        "self.now",
        "@functools.cached_property\ndef now(self): return time.time()",
    ),
    "object": source("class C:\n  n = 0\n  def bump(self): self.n += 1\nc = C()", "c.bump()"),
    "namespace": source("import types\nS = types.SimpleNamespace(n=0)", "S.n += 1"),
    "decorated hook": source(
        DECORATOR, "self.note()", "n = 0\n@scaled(1)\ndef note(self):\n  self.n += 1\n  return 1"
    ),
    "iterator": source("import itertools\nIDS = itertools.count()", "next(IDS)"),
    "another module's": source("import helpers", "helpers.CALLS.append(1)\nhelpers.N += 1"),
    "handed to a helper": source(
        "CALLS = []\ndef note(log, name): log.append(name)", "note(CALLS, file.name)"
    ),
}


@pytest.mark.parametrize("name", STATE)
def test_what_hooks_write_is_no_edit(project, name):
    pipeline = project(STATE[name], helpers="CALLS = []\nN = 0").pipeline
    pipeline.run()
    assert not reloads(pipeline)
    assert not reloads(project().pipeline)


def test_a_constant_counts_by_its_value_at_run_time(project, monkeypatch):
    text = source("import os\nRATE = int(os.environ['KETL_RATE'])", "frame['x'] = RATE")
    monkeypatch.setenv("KETL_RATE", "2")
    project(text).pipeline.run()
    monkeypatch.setenv("KETL_RATE", "3")
    module = project()
    assert reloads(module.pipeline)
    module.RATE = 4
    assert reloads(module.pipeline)
    assert Path("out/a.jsonl").read_text() == '{"n":1,"m":2,"x":4}\n'


def test_names_do_not_count_but_the_format_does(project):
    text = source(members="BY = 2", body="frame = super(Tidy, self).transform(frame, Tidy.BY)")
    project(text).pipeline.run()
    assert not reloads(project(text.replace("Tidy", "Clean"), name="other").pipeline)
    assert reloads(project(text.replace("CSVTransformer", "Transformer")).pipeline)


def test_depends_on_counts_by_content(project):
    put("rates/eur.txt", "1")
    pipeline = project(source(members="version = 1\ndepends_on = ['rates/*.txt']")).pipeline
    pipeline.run()
    put("rates/eur.txt", "1")
    assert not reloads(pipeline)
    put("rates/eur.txt", "2")
    assert reloads(pipeline)
    shutil.rmtree("rates")
    with pytest.raises(ketl.DefinitionError, match=r"depends_on names rates/\*.txt"):
        pipeline.run()


def test_code_with_no_source_counts_by_what_runs():
    def build(text):
        exec(text, namespace := {})
        return namespace["pipeline"]

    text = source("CALLS = []\ndef f(): return 1", "CALLS.append(1)\nframe['x'] = f()")
    (first := build(text)).run()
    assert not reloads(first)
    assert not reloads(build("# A comment.\n\n" + text))
    assert reloads(build(text.replace("return 1", "return 2")))


def test_a_file_edited_after_import_does_not_vouch_for_the_old_code(project):
    text = source(body="frame['x'] = 71")
    running = project(text).pipeline
    put("flow.py", text.replace("71", "72"))
    running.run()
    assert '"x":71' in Path("out/a.jsonl").read_text()
    assert reloads(project().pipeline)
    assert '"x":72' in Path("out/a.jsonl").read_text()


def test_an_installed_package_counts_and_its_neighbours_do_not(project, monkeypatch, workdir):
    def install(rate, other):
        put("site-packages/mine/__init__.py", "")
        put("site-packages/mine/rates.py", f"def rate(): return {rate}")
        put("site-packages/theirs.py", f"def f(): return {other}")
        put("site-packages/mine/flow.py", source("import theirs", body))
        return project(name="mine.flow").pipeline

    body = "from . import rates\nframe['x'] = rates.rate() + 0 * theirs.f()"
    monkeypatch.syspath_prepend(workdir / "site-packages")
    install(1, 1).run()
    assert not reloads(install(1, 2))
    assert reloads(install(2, 2))


def test_a_users_loader_is_redelivered_to_after_an_edit_only(project):
    text = textwrap.dedent("""
        import ketl
        class Mine(ketl.Loader):
            token = "first"
            def __init__(self): self.frames = []
            def begin(self): self.open = True
            def load(self, frame, file): self.frames.append(frame.head(1))
        pipeline = ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> Mine(), name="p")
    """)
    (pipeline := project(text).pipeline).run()
    assert not reloads(pipeline)
    assert not reloads(project(text.replace("first", "second")).pipeline)
    assert reloads(project(text.replace("head(1)", "head(2)")).pipeline)


RICH = source(
    DECORATOR
    + """
import collections, dataclasses, datetime, decimal, enum, fractions, os, pathlib, re, sys, typing
import helpers
from os.path import join
HERE = pathlib.Path(__file__).parent / "lookup.csv"
WORDS = {"alpha", "beta", "gamma", ("a", frozenset("xyz"))}
SEEN, COUNTS = [], {"n": 0}
MISC = [re.compile("a"), decimal.Decimal("1.5"), fractions.Fraction(1, 3), datetime.UTC, range(3),
        datetime.datetime(2020, 1, 1), object(), str.upper, "é😀", collections.OrderedDict(a=1)]
class Colour(enum.StrEnum):
    RED = enum.auto()
    BLUE = enum.auto()
    def loud(self): return self in COLOURS
COLOURS = set(Colour)
class Bits(enum.Flag):
    A = 1
@dataclasses.dataclass(frozen=True, order=True)
class Rate:
    by: float = 1.0
    tags: list = dataclasses.field(default_factory=list)
class Pair(typing.NamedTuple):
    a: int
    b: int = 2
Old = collections.namedtuple("Old", "a b")
@scaled(2)
def label(x, *rest, width=3, **more):
    class Local:
        size = len(WORDS)
    try:
        import json, helpers as h
        match x:
            case {"a": [first, *_]} if first: return h.R
        return f"{x!r:>{width}} {x=} {{}} " f"{helpers.R:03d}" "." + join("a", "b")
    except ValueError:
        pass
""",
    """
rows = [label(w) for w in WORDS if w in {"a", "b"}]; SEEN.append(rows)
a, b = frame, self; COUNTS["n"] += 1; self.count += 1; type(self).total += 1
print(Rate(), Pair(1), Old, COLOURS, Bits.A, HERE, MISC, sorted(rows, key=lambda r: r[0]))
super().validate(a, b)
""",
    "count = total = 0\nna_values = {'D', 'S', 'X'}\nrate = Rate(2.0)",
).partition("pipeline =")[0]


def other_pythons():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    found = [next(pyenv.glob(f"3.{minor}.*/bin/python"), None) for minor in range(11, 15)]
    return [str(path) for path in found if path]


def test_the_version_is_the_same_in_any_process_folder_and_python():
    show = "\nfrom ketl.versions import code_version\nprint(code_version(Tidy()))"
    show += "\nassert not {'pandas', 'pyarrow', 'numpy'} & sys.modules.keys()"
    # This library is compiled for one Python, and has no part in a version.
    start = "import sys, unittest.mock; sys.modules['isal'] = unittest.mock.Mock()\n"
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    versions = {}
    for seed, python in enumerate([sys.executable, sys.executable, *other_pythons()]):
        put(f"p{seed}/flow.py", start + RICH + show)
        put(f"p{seed}/helpers.py", "R = 1")
        path = os.pathsep.join([str(ROOT), *libraries])
        env = os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONPATH": path}
        command = [python, "-B", *(["flow.py"] if seed else ["-c", "import flow"])]
        done = subprocess.run(command, cwd=f"p{seed}", env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        versions[seed, python] = done.stdout
    assert len(set(versions.values())) == 1, versions
