"""Oracle and SQL Server, as far as SQLAlchemy's compilers and naming rules can stand in for them.

SQLite runs the statements. The stand-ins add only rules that those databases document.
"""

import re
import sys
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mssql, oracle, registry
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

from tests.load.database.conftest import Site

MERGE = {"mode": "merge", "key": "id"}
LARGE = re.compile(r"LOB|\(max\)")
# Types that SQLite can parse only in quotes.
ODD_TYPE = re.compile(r"N?VAR\w+\((max|\d+ CHAR)\)|NVARCHAR\(\d+\) COLLATE \w+")


class Spelled(sa.types.UserDefinedType):
    def __init__(self, sql):
        self.sql = sql

    def get_col_spec(self):
        return self.sql


class StandIn(SQLiteDialect_pysqlite):
    supports_statement_cache = False
    statements = []

    def stored(self, name):
        return self.denormalize_name(name) if self.requires_name_normalize else name

    def has_table(self, connection, name, schema=None, **_):
        sql = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return bool(connection.exec_driver_sql(sql, (self.stored(name),)).all())

    def get_columns(self, connection, name, schema=None, **_):
        sql = "SELECT name, type, NOT `notnull` FROM pragma_table_info(?)"
        spell = self.normalize_name if self.requires_name_normalize else str
        return [
            {"name": spell(column), "type": Spelled(kind), "nullable": nullable}
            for column, kind, nullable in connection.exec_driver_sql(sql, (name,))
        ]

    def do_execute_no_params(self, cursor, statement, context=None):
        self.statements.append(statement)
        assert " LIMIT " not in statement
        if index := re.match(r"CREATE INDEX .* ON .(\w+). \((.*)\)", statement):
            types = dict(cursor.execute("SELECT name, type FROM pragma_table_info(?)", [index[1]]))
            assert not any(LARGE.search(types[name]) for name in re.findall(r"\w+", index[2]))
        statement = re.sub(r"(?s)^SELECT TOP 1 (.*)", r"SELECT \1 LIMIT 1", statement)
        statement = statement.replace("FETCH FIRST 1 ROWS ONLY", "LIMIT 1")
        cursor.execute(ODD_TYPE.sub(r'"\g<0>"', statement.replace("DBMS_LOB.", "")))


class Oracle(StandIn):
    requires_name_normalize = True
    preparer = oracle.dialect.preparer
    statement_compiler = oracle.base.OracleCompiler
    use_ansi = enable_offset_fetch = _supports_offset_fetch = True


class SQLServer(StandIn):
    preparer = mssql.dialect.preparer
    statement_compiler = mssql.base.MSSQLCompiler
    legacy_schema_aliasing = False
    _supports_offset_fetch = True


registry.register("oracle.standin", __name__, "Oracle")
registry.register("mssql.standin", __name__, "SQLServer")


@pytest.fixture(params=["oracle", "mssql"])
def site(request, sqlite):
    StandIn.statements.clear()
    return Site(sqlite, f"{request.param}+standin")


def only(kind):
    return pytest.mark.parametrize("site", [kind], indirect=True)


def test_every_mode_with_a_text_key(site):
    site.put(a="id,v k,a l,b", b="id,v k,c k,c")
    site.run()
    assert site.settled()
    site.run(**MERGE)
    site.put(a="id,v,w l,x,y")
    site.run(**MERGE)
    assert [[row[name] for name in sorted(row)] for row in site.db.table("t")] in (
        [["k", "c", None], ["l", "x", "y"]],
        [["l", "x", "y"], ["k", "c", None]],
    )
    site.put(c=f"id,v {'k' * 1001},long")
    assert "c.csv" in site.fail(**MERGE)
    site.put(c=None)
    site.run(mode="replace")
    assert len(site.rows()) == 3


@only("oracle")
def test_oracle_gets_names_that_need_no_quotes_and_its_own_types(site):
    noon = datetime(2031, 1, 1, 12, 0, 0, 5)
    site.put(a={"at": [noon], "clock": [noon.time()], "real": [0.5]}, b={"note": [""]})
    assert "b.parquet" in site.fail(table="sales")
    assert site.db.rows("SELECT name, type FROM pragma_table_info('SALES')")[:3] == [
        ("AT", "TIMESTAMP"),
        ("CLOCK", "VARCHAR2(15)"),
        ("REAL", "BINARY_DOUBLE"),
    ]
    assert site.db.tables() == ["SALES"]
    assert not [sql for sql in StandIn.statements if "DUAL" in sql]


@only("mssql")
@pytest.mark.parametrize(
    ("sql", "good", "bad"),
    [
        (
            "DATETIME",
            datetime(2031, 1, 1, 0, 0, 0, 990_000),
            datetime(2031, 1, 1, 0, 0, 0, 999_000),
        ),
        ("SMALLDATETIME", datetime(2031, 1, 1, 23, 59), datetime(2031, 1, 1, 23, 59, 59)),
        ("MONEY", Decimal("0.5"), Decimal("0.00005")),
    ],
)
def test_sql_server_rounds_nothing(site, sql, good, bad):
    site.db.execute(f"CREATE TABLE t (v {sql})")
    site.put(good={"v": [good]}, bad={"v": [bad]})
    assert "bad.parquet" in site.fail()
    assert len(site.rows()) == 1
    site.run(table="own")
    assert "DATETIME2(6)" in str(StandIn.statements) or sql == "MONEY"


def test_a_database_from_another_package(sqlite, monkeypatch):
    Path("plug-1.dist-info").mkdir()
    Path("plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    Path("plug-1.dist-info/entry_points.txt").write_text("[ketl.databases]\nunknown = plug:Plug\n")
    Path("plug.py").write_text(
        "from ketl.load.database.dialects.generic import Generic\n"
        "class Plug(Generic):\n"
        "    types = {'integer': 'INT8', 'text': 'CLOB'}\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    site = Site(sqlite, "unknown")
    site.put(a="id 1")
    site.run()
    del sys.modules["plug"]
    assert sqlite.rows("SELECT type FROM pragma_table_info('t')") == [("INT8",), ("INT8",)]
