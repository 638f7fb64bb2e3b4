from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import ketl
from ketl.load.database.dialects import server, sqlite
from tests.load.database.conftest import KINDS, on

TEXTS = ["", "NULL", "\\N", "\\.", 'a"b', '"', '",', "a,b\r\nc\n", "tab\t\\", " x ", "😀", "007"]
VALUES = {
    "flag": [True, False],
    "whole": [2**63 - 1, -(2**63)],
    "real": [0.1 + 0.2, 1e300, 5e-300],
    "exact": [Decimal("91827364554637.28190001"), Decimal("0.00000003")],
    "words": TEXTS,
    "day": [date(1001, 1, 1), date(9999, 12, 31)],
    "clock": [time(23, 59, 59, 999999)],
    "moment": [datetime(2031, 3, 30, 2, 30, 0, 1)],
    "instant": [datetime(2031, 10, 26, 0, 30, tzinfo=UTC)],
}


def plain(name, value):
    """One form for what the drivers give."""
    if value is None:
        return None
    if isinstance(value, timedelta):
        return (datetime.min + value).time()
    if isinstance(value, str) and name != "words":
        kinds = {"day": date, "clock": time}
        value = (
            Decimal(value) if name == "exact" else kinds.get(name, datetime).fromisoformat(value)
        )
    return value.replace(tzinfo=value.tzinfo or UTC) if name == "instant" else value


def every_kind(count, **more):
    columns = {k: ([*v, None] * count)[:count] for k, v in (VALUES | more).items()}
    return {"id": list(range(count))} | columns


def read_back(site):
    if site.kind == "duckdb":  # Its driver needs pytz for a time zone.
        site.db.execute(
            "ALTER TABLE t ALTER instant TYPE TIMESTAMP USING instant AT TIME ZONE 'UTC'"
        )
    rows = sorted(site.db.table("t"), key=lambda row: row["id"])
    return {name: [plain(name, row[name]) for row in rows] for name in rows[0]}


@on(*KINDS, "unknown", "unknownpg")
def test_every_kind_is_kept_exactly(site):
    columns = every_kind(13, raw=[b"", b"\0\xff"])
    site.put(a=columns)
    site.run()
    assert read_back(site) == columns


def test_bulk_paths_keep_every_kind(native, monkeypatch):
    monkeypatch.setattr(sqlite, "BULK_VALUES", 100)
    monkeypatch.setattr(server, "PARALLEL_ROWS", 100)
    columns = every_kind(300)
    native.put(**{f"f{i}": {k: v[i::3] for k, v in columns.items()} for i in range(3)})
    native.run()
    native.run(force=True)
    assert native.settled()
    assert read_back(native) == columns


@on("mariadb")
def test_mariadb_without_local_infile(site):
    site.put(a=every_kind(100))
    site.db.execute("SET GLOBAL local_infile = 0")
    try:
        site.run()
    finally:
        site.db.execute("SET GLOBAL local_infile = 1")
    assert read_back(site) == every_kind(100)


@on("duckdb")
def test_duckdb_names_the_column_of_a_number_that_is_out_of_range(site):
    site.db.execute("CREATE TABLE t (amount SMALLINT)")
    site.put(a="amount 70000")
    assert "column amount" in site.fail()


def test_a_users_types_never_change_a_value(site):
    site.db.execute(
        "CREATE TABLE t (code VARCHAR(3), price NUMERIC(5,1), n INTEGER, small SMALLINT, "
        "r FLOAT4, day DATE, note VARCHAR(9) DEFAULT 'none')"
    )
    odd = {
        "code": "abc  ",
        "price": 1.25,
        "n": 1.5,
        "small": 70000,
        "r": 16777217.0,
        "day": datetime(2031, 1, 1, 12),
    }

    class Odd(ketl.Transformer):
        def transform(self, frame, file):
            name = file.name.removesuffix(".csv")
            if name == "good":
                return frame.assign(code=12, price=1.5, n="7", r=0.5)
            return frame.assign(**{name: odd[name]} if name in odd else {"n": "007"})

    site.put(**dict.fromkeys([*odd, "zeros", "good"], "small 1"))
    message = site.fail(Odd())
    assert "zeros.csv" in message and "'007'" in message
    rows = site.db.table("t")
    good = {"code": "12", "price": 1.5, "n": 7, "small": 1, "r": 0.5, "day": None, "note": "none"}
    assert good in rows
    for name, value in odd.items():
        kept = [row for row in rows if str(row[name]).removesuffix(".000000") == str(value)]
        assert bool(kept) != (f"{name}.csv" in message), name
    assert len(rows) == 1 or site.db.kind in ("sqlite", "duckdb")


@pytest.mark.parametrize(
    ("site", "value"),
    [("postgres", "a\0b"), ("mariadb", float("inf")), ("unknown", float("inf"))],
    indirect=["site"],
)
def test_a_value_that_the_database_lacks_is_refused(site, value):
    site.put(bad={"v": [value]}, good={"v": [type(value)(1)]})
    message = site.fail()
    assert "bad.parquet" in message and "'v'" in message
    assert len(site.rows()) == 1


def test_only_the_guilty_files_are_refused(site):
    site.db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER NOT NULL CHECK (n > 0))")
    files = {f"f{i}": "id,n " + " ".join(f"{i}{j:02},1" for j in range(60)) for i in range(1, 9)}
    site.put(**files | {"f2": files["f2"] + " 100,1", "f5": "id,n 5,0", "f7": "id,n 7,"})
    message = site.fail()
    assert [name for name in files if f"{name}.csv" in message] == ["f2", "f5", "f7"]
    assert len(site.rows()) == 5 * 60
    # A key moves to an earlier file, while another file is still refused.
    site.put(f1="id,n 801,2", f8="id,n 8,2")
    assert "f1.csv" not in site.fail()
    assert (801, 2) in site.rows()


@on("sqlite")
def test_sqlite_does_not_drop_rows_on_conflict(site):
    site.db.execute("CREATE TABLE t (id INTEGER UNIQUE ON CONFLICT IGNORE, n NUMERIC)")
    site.put(twice="id 1 1", long={"n": pa.array([Decimal("0.12345678901234567891")])})
    message = site.fail()
    assert "twice.csv" in message and "long.parquet" in message
    assert site.rows() == []


@on("mariadb")
def test_a_table_that_cannot_roll_back_is_refused(site):
    site.db.execute("CREATE TABLE t (id INTEGER) ENGINE = MyISAM")
    site.put(a="id 1")
    assert "InnoDB" in site.fail()


@pytest.mark.parametrize(
    ("site", "sql", "good", "bad"),
    [
        ("mariadb", "ENUM('a', 'b')", "a", "A"),
        ("mariadb", "YEAR", 2031, 31),
        ("mariadb", "DATETIME", datetime(2031, 1, 1), datetime(2031, 1, 1, 0, 0, 0, 5)),
        ("unknownmy", "DATETIME", datetime(2031, 1, 1), datetime(2031, 1, 1, 0, 0, 0, 5)),
        ("mariadb", "DOUBLE(5,1)", 1.5, 1.25),
        ("mariadb", "TEXT CHARACTER SET latin1", "é", "😀"),
        ("postgres", "NUMERIC(5,1)", 1.5, 1e300),
        ("postgres", "DOUBLE PRECISION", 2**53, 2**53 + 1),
        ("postgres", "CHAR(2)", "ab", "a "),
        ("postgres", "BOOLEAN", 1, 2),
        ("duckdb", "TIMESTAMP_S", datetime(2031, 1, 1), datetime(2031, 1, 1, 0, 0, 0, 5)),
        ("duckdb", "DECIMAL(4,2)", 0.1, 1e-300),
        ("postgres", "NUMERIC(5,-2)", 1200, 1234),
        ("postgres", "NUMERIC(2,4)", 0.0012, 0.00123),
        ("postgres", "NUMERIC(100,1)", 1.5, 1.25),
        ("mysql", "TIMESTAMP", datetime(2031, 1, 1), datetime(2031, 1, 1, 0, 0, 0, 5)),
        ("mysql", "DECIMAL(5,1)", 1.5, 1.25),
        ("sqlite", "REAL", 2**53, 2**53 + 1),
    ],
    indirect=["site"],
)
def test_quiet_coercions_are_refused(site, sql, good, bad):
    site.db.execute(f"CREATE TABLE t (v {sql})")
    site.put(good={"v": [good]}, bad={"v": [bad]})
    assert "bad.parquet" in site.fail()
    assert [type(good)(v) if isinstance(v, Decimal) else v for (v,) in site.rows()] == [good]


@pytest.mark.parametrize(
    ("site", "sql", "good", "bad"),
    [
        ("postgres", "price", "1.5", "1.25"),
        ("postgres", "NUMERIC(5,1)[]", "{1.5,NULL}", '{1.5,"1.25"}'),
        ("postgres", "price[]", "{{1.5},{2.0}}", "{{1.5},{1.25}}"),
        ("postgres", "prices", "{1.5}", "{125e-2}"),
        ("postgres", "TIME(0)[]", "{10:00:01}", "{10:00:01.5}"),
        ("postgres", "VARCHAR(3)[]", '{"a,b",c}', '{"abc "}'),
        ("postgres", "INTERVAL(1)", "00:00:01.5", "00:00:01.25"),
        ("postgres", "time_unit", "hour", "week"),
        ("postgres", "datetime", "now", "2031-01-01"),
        ("postgres", "pair", "(1.5,x)", "(1.25,x)"),
        ("postgres", "DATERANGE", "[2031-01-01,2031-02-01)", "[2031-01-01 12:00,2031-02-01)"),
        ("duckdb", "INT[]", "[1, NULL]", "[1, 1.5]"),
        ("duckdb", "INT[2]", "[1, 2]", "[1, 1.5]"),
        ("duckdb", "DECIMAL(4,1)[][]", "[[1.5]]", "[[1.25]]"),
        ("duckdb", "STRUCT(a INT, b TEXT)", "{'a': 1, 'b': 1.5}", '{"a": 1.5, "b": "x"}'),
        ("duckdb", "STRUCT(a INT)[]", "[{'a': 1}]", "[{'a': 1.5}]"),
        ("duckdb", "MAP(TEXT, INT)", "{a=1}", "{a=1.5}"),
    ],
    indirect=["site"],
)
def test_domains_and_nested_types_round_nothing(site, sql, good, bad):
    if site.kind == "postgres":
        site.db.execute(
            "CREATE DOMAIN tenths NUMERIC(5,1); CREATE DOMAIN price tenths; "
            "CREATE DOMAIN prices price[]; CREATE TYPE pair AS (n price, s TEXT); "
            "CREATE TYPE time_unit AS ENUM ('hour'); CREATE TYPE datetime AS ENUM ('now')"
        )
    site.db.execute(f"CREATE TABLE t (v {sql})")
    site.put(good={"v": [good]}, bad={"v": [bad]})
    assert "bad.parquet" in site.fail()
    assert site.db.rows("SELECT CAST(v AS TEXT) FROM t") == [(good,)]
