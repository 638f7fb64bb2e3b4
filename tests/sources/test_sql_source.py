import pickle
import random
import socket
import sqlite3
import threading
import traceback
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

import ketl
from tests.support.servers.databases import PASSWORD, Database


@pytest.fixture
def target(tmp_path):
    return Database("sqlite", f"sqlite:///{tmp_path}/target.db")


def files(url, **settings):
    return ketl.Extractor(ketl.SQLSource(url=url, **settings)).extract()


def read(url, **settings):
    [file] = files(url, **settings)
    return pq.read_table(file.local_path)


def pipeline(source, target, table="t"):
    loader = ketl.DatabaseLoader(target.url, table=table)
    return ketl.Pipeline(ketl.Extractor(source) >> ketl.Transformer() >> loader)


def refusal(url, **settings):
    with pytest.raises(ketl.KetlError) as caught:
        files(url, **settings)
    return "".join(traceback.format_exception(caught.value))


def test_types_are_exact(database):
    moment = "DATETIME(6)" if database.is_mysql else "TIMESTAMP"
    database.execute(
        "CREATE TABLE a (n BIGINT, price DECIMAL(12, 3), code VARCHAR(9), day DATE, "
        f"seen {moment}, clock TIME, share DOUBLE PRECISION, unused INTEGER)"
    )
    database.execute(
        "INSERT INTO a VALUES (9007199254740993, 10.125, '007', '2020-02-03', "
        "'2020-02-03 04:05:06.000007', '04:05:06', 0.1, NULL), "
        "(NULL, 2, '', NULL, NULL, NULL, NULL, NULL)"
    )
    table = read(database.url)
    assert table.to_pydict() == {
        "n": [9007199254740993, None],
        "price": [Decimal("10.125"), Decimal(2)],
        "code": ["007", ""],
        "day": [date(2020, 2, 3), None],
        "seen": [datetime(2020, 2, 3, 4, 5, 6, 7), None],
        "clock": [time(4, 5, 6), None],
        "share": [0.1, None],
        "unused": [None, None],
    }
    assert table.schema.field("unused").type == pa.int64()


def test_only_changed_partitions_are_loaded_again(database, target):
    database.execute("CREATE TABLE a (region VARCHAR(30), n INTEGER)")
    odd = "x' OR 1=1 -- /../%:a"
    quoted = odd.replace("'", "''")
    database.execute(
        f"INSERT INTO a VALUES ('n', 1), ('n', 2), (NULL, 3), ('{quoted}', 4), ('', 5)"
    )
    source = ketl.SQLSource(url=database.url, tables="a", split_by="region")
    assert {f.meta["region"] for f in ketl.Extractor(source).extract()} == {"n", None, odd, ""}
    run = pipeline(source, target).run
    assert (run().rows, run().rows) == (5, 0)
    database.execute("UPDATE a SET n = 30 WHERE n = 3")
    database.execute("DELETE FROM a WHERE n = 5")
    assert run().rows == 1
    assert sorted(row["n"] for row in target.table("t")) == [1, 2, 4, 30]


def test_a_row_that_moves_between_partitions_is_not_doubled(sqlite, target):
    sqlite.execute("CREATE TABLE a AS SELECT 1 AS k UNION SELECT 2")
    run = pipeline(ketl.SQLSource(url=sqlite.url, split_by="k"), target).run
    run()
    sqlite.execute("UPDATE a SET k = 3 WHERE k = 1")
    run()
    assert sorted(row["k"] for row in target.table("t")) == [2, 3]
    sqlite.execute("DELETE FROM a")
    run()
    assert target.table("t") == []


def test_queries_bind_their_parameters_and_may_be_split(database):
    database.execute("CREATE TABLE a (day DATE, code VARCHAR(9))")
    database.execute("INSERT INTO a VALUES ('2020-01-01', 'a%'), ('2020-01-02', 'b'), (NULL, 'c')")
    query = "SELECT day, ' :x%' AS note FROM a WHERE code IN :codes OR code = :one -- why"
    parameters = {"codes": ["a%", "b"], "one": "' OR ''='"}
    assert (
        read(database.url, query=query, parameters=parameters)["note"].to_pylist() == [" :x%"] * 2
    )
    parts = files(database.url, query=query, parameters=parameters, split_by="day")
    assert [file.meta for file in parts] == [{"day": "2020-01-01"}, {"day": "2020-01-02"}]


def test_a_schema_gives_a_table_for_each_of_its_own(sqlite, target):
    for name in ("a", "b", "tmp_c", "_ketl_files"):
        sqlite.execute(f"CREATE TABLE {name} AS SELECT '{name}' AS origin")
    pipeline(ketl.SQLSource(url=sqlite.engine, exclude="tmp_*"), target, "x_{table}").run()
    assert target.tables() == ["x_a", "x_b"]
    assert target.table("x_b") == [{"origin": "b"}]
    assert [file.meta["table"] for file in files(sqlite.url, tables="tmp_*")] == ["tmp_c"]


def test_a_source_with_an_engine_can_go_to_a_worker(sqlite):
    sqlite.execute("CREATE TABLE a (n)")
    source = pickle.loads(pickle.dumps(ketl.SQLSource(url=sqlite.engine)))
    assert [file.path for file in ketl.Extractor(source).extract()] == ["a.parquet"]


def test_another_row_order_is_no_change(sqlite, target):
    sqlite.execute("CREATE TABLE a AS SELECT 1 AS n UNION ALL SELECT 2")
    run = pipeline(ketl.SQLSource(url=sqlite.url), target).run
    run()
    sqlite.execute("UPDATE a SET n = 3 - n")
    assert run().rows == 0
    sqlite.execute("INSERT INTO a VALUES (1), (1)")
    assert run().rows == 4
    sqlite.execute("DELETE FROM a")
    run()
    assert target.table("t") == []


def test_equal_rows_give_equal_bytes_in_another_cache(sqlite, monkeypatch):
    sqlite.execute("CREATE TABLE a AS SELECT 1 AS n, 'x' AS s")
    [first] = files(sqlite.url)
    monkeypatch.setenv("KETL_HOME", "elsewhere")
    assert [file.sha256 for file in files(sqlite.url)] == [first.sha256]


def test_sqlites_mixed_columns_lose_nothing(sqlite):
    sqlite.execute("CREATE TABLE a (n INTEGER, x, big, day DATE, flag BOOLEAN, ok BOOLEAN, raw)")
    sqlite.execute(
        "INSERT INTO a WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c LIMIT 10001) "
        "SELECT 1, 1, 9007199254740993, '2020-01-01', 1, 1, x'ff' FROM c"
    )
    sqlite.execute("INSERT INTO a VALUES ('n/a', 0.5, 0.5, 'soon', 2, 0, 'text')")
    assert read(sqlite.url).slice(10_000).to_pydict() == {
        "n": ["1", "n/a"],
        "x": [1.0, 0.5],
        "big": ["9007199254740993", "0.5"],
        "day": ["2020-01-01", "soon"],
        "flag": [1, 2],
        "ok": [True, False],
        "raw": [b"\xff", b"text"],
    }


def test_values_that_look_alike_share_a_partition(sqlite):
    sqlite.execute("CREATE TABLE a (k)")
    sqlite.execute("INSERT INTO a VALUES (1), ('1')")
    assert read(sqlite.url, split_by="k").num_rows == 2


def test_postgres_values_that_python_would_round(postgres):
    query = """SELECT '{"a": 0.12345678901234567890}'::jsonb AS doc, interval '1 month' AS span,
        '2020-01-01 01:00+01'::timestamptz AS seen, 1e40::numeric AS huge, ARRAY[1.10, 2] AS many,
        1 AS n, 2 AS n;"""
    assert read(postgres.url, query=query).to_pylist() == [
        {
            "doc": '{"a": 0.12345678901234567890}',
            "span": "1 mon",
            "seen": datetime(2020, 1, 1, tzinfo=UTC),
            "huge": "1" + "0" * 40,
            "many": "[1.10,2]",
            "n": 1,
            "n_2": 2,
        }
    ]


def test_partitions_come_from_one_snapshot(postgres):
    class Meddling(ketl.Extractor):
        def select(self, remote):
            postgres.execute("UPDATE other.a SET k = 3")
            return True

    postgres.execute("CREATE SCHEMA other; CREATE TABLE other.a AS SELECT generate_series(1, 2) k")
    parts = Meddling(ketl.SQLSource(url=postgres.url, schema="other", split_by="k")).extract()
    assert [pq.read_table(file.local_path).to_pylist() for file in parts] == [
        [{"k": 1}],
        [{"k": 2}],
    ]


def test_a_named_query_is_replaced_when_it_is_edited(sqlite, target):
    sqlite.execute("CREATE TABLE a (n)")
    for n in (1, 2):
        source = ketl.SQLSource(url=sqlite.url, name="one", query=f"SELECT {n} AS n")
        loader = ketl.DatabaseLoader(target.url, table="{table}")
        ketl.Pipeline(ketl.Extractor(source) >> ketl.Transformer() >> loader).run()
        assert target.table("one") == [{"n": n}]


def test_unnamed_queries_are_different_files(sqlite, target):
    sqlite.execute("CREATE TABLE a (n)")
    sources = [ketl.SQLSource(url=sqlite.url, query=f"SELECT {n} AS n") for n in (1, 2)]
    sources += [
        ketl.SQLSource(url=sqlite.url, query="SELECT :key AS n", parameters={"key": n})
        for n in (3, 4)
    ]
    pipeline(sources, target).run()
    assert sorted(row["n"] for row in target.table("t")) == [1, 2, 3, 4]


def test_a_table_may_be_copied_within_its_sqlite_file(sqlite):
    sqlite.execute("CREATE TABLE a AS SELECT 1 AS n")
    pipeline(ketl.SQLSource(url=sqlite.url, tables="a", split_by="n"), sqlite).run()
    assert sqlite.table("t") == [{"n": 1}]


def test_one_missing_table_holds_back_no_other(postgres, target, tmp_path):
    postgres.execute("CREATE TABLE b AS SELECT 1 AS n")
    source = ketl.SQLSource(url=postgres.url, tables=["a", "b"])
    with pytest.raises(ketl.RunFailed, match=r"a\.parquet") as caught:
        pipeline(source, target).run()
    assert target.table("t") == [{"n": 1}]
    assert PASSWORD not in "".join(traceback.format_exception(caught.value)) + repr(source)
    assert not any(PASSWORD.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_mistakes_are_explained(sqlite, tmp_path):
    assert "does not exist" in refusal("sqlite:///typo.db")
    assert not (tmp_path / "typo.db").exists()
    sqlite.execute(
        "CREATE TABLE a AS WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c "
        "LIMIT 10001) SELECT i FROM c"
    )
    assert "no such column" in refusal(sqlite.url, split_by="No Such")
    assert "over 10,000 values" in refusal(sqlite.url, split_by="i")
    assert "syntax error" in refusal(sqlite.url, query="SELEC 1")
    assert "unused" in refusal(sqlite.url, query="SELECT 1", parameters={"unused": 1})
    assert "Keep one" in refusal(sqlite.url, query="SELECT 1", tables="a")
    assert "SQLAlchemy" in refusal("just a name")
    refusal(sqlite.url, query="DELETE FROM a")
    assert sqlite.rows("SELECT count(*) FROM a") == [(10001,)]


@pytest.mark.parametrize("split_by", [None, "n"])
def test_exclude_takes_the_names_of_tables(split_by):
    with closing(sqlite3.connect("source.db")) as connection:
        for name in ("orders", "users", "tmp_a", "clés"):
            connection.execute(f"CREATE TABLE {name} AS SELECT 1 AS n")
    exclude = ["users", "tmp_*", "clés"]
    source = ketl.SQLSource(url="sqlite:///source.db", exclude=exclude, split_by=split_by)
    assert [file.meta["table"] for file in ketl.Extractor(source).extract()] == ["orders"]


@pytest.mark.parametrize("kind", ["mysql", "mariadb"])
def test_mysql_floats_keep_their_digits_and_timestamps_their_zone(kind, request):
    database = request.getfixturevalue(kind)
    database.execute("CREATE TABLE a (id INT PRIMARY KEY, f FLOAT, t TIMESTAMP(6) NULL)")
    database.execute(
        "INSERT INTO a VALUES (1, 1234567, FROM_UNIXTIME(1577836800.000007)), (2, 0.1, NULL)"
    )
    url = sa.make_url(database.url).update_query_dict({"init_command": "SET time_zone='+05:00'"})
    floats, times = [1234567.0, 0.1], [datetime(2020, 1, 1, 0, 0, 0, 7, UTC), None]
    assert read(url).to_pydict() == {"id": [1, 2], "f": floats, "t": times}
    query = "SELECT f, f, t, HOUR(t) h, '%' p FROM a WHERE id IN :ids ORDER BY id DESC -- why"
    assert read(url, query=query, parameters={"ids": [1, 2]}).to_pydict() == {
        "f": floats[::-1],
        "f_2": floats[::-1],
        "t": times[::-1],
        "h": [None, 5],
        "p": ["%", "%"],
    }
    assert read(url, query="SELECT f, '%' FROM a ORDER BY id LIMIT 1")["f"].to_pylist() == [1234567]


MYSQL_VALUES = {
    "TINYINT": ["-128", "1"],
    "INT(6) ZEROFILL": ["7", "0"],
    "BIGINT UNSIGNED": ["1", "18446744073709551615"],
    "DECIMAL(12, 3)": ["-0.5", "123456789.12"],
    "DECIMAL(60, 12)": ["0.00000001", "1" * 45],
    "DATE": ["'2031-07-04'", "'0000-01-01'", "'2031-00-00'"],
    "DATETIME": ["'0001-01-01 00:00:00'", "'0000-00-00 00:00:00'"],
    "DATETIME(3)": ["'2031-07-04 09:30:00.12'", "'2031-07-04'", "'0000-00-00 00:00:00'"],
    "DOUBLE": ["-1.2345678901234567e-300"],
    "TEXT": ["'a,b\\n'", "''"],
}


@pytest.mark.parametrize("kind", ["mysql", "mariadb"])
def test_a_mysql_table_gives_the_values_that_a_query_for_it_does(kind, request, monkeypatch):
    monkeypatch.setattr("ketl.sources.sql.reading._CHUNK_ROWS", 2)
    monkeypatch.setattr("ketl.sources.sql.spool._SAMPLE", 2)
    database, rng = request.getfixturevalue(kind), random.Random(kind)
    types = [*MYSQL_VALUES] * 8
    columns = [[rng.choice([*MYSQL_VALUES[t], "NULL"]) for _ in range(4)] for t in types]
    columns = [[*own, MYSQL_VALUES[t][0]] for t, own in zip(types, columns, strict=True)]
    rows = (f"({n}, {', '.join(row)})" for n, row in enumerate(zip(*columns, strict=True)))
    with closing(database.engine.raw_connection()) as raw, raw.cursor() as cursor:
        cursor.execute("SET SESSION sql_mode = ''")
        listed = ", ".join(f"`{n} ``:a %` {each}" for n, each in enumerate(types))
        cursor.execute(f"CREATE TABLE a (id INT PRIMARY KEY, {listed})")
        cursor.execute(f"INSERT INTO a VALUES {', '.join(rows)}")
        raw.commit()
    expected = read(database.url, query="SELECT * FROM a ORDER BY id")
    assert read(database.url).to_pydict() == expected.to_pydict()
    database.execute("CREATE TABLE b AS SELECT CAST(0.5 AS FLOAT) AS f")
    query = "SELECT a.*, f FROM a, b ORDER BY id"
    assert read(database.url, query=query).drop_columns("f").to_pydict() == expected.to_pydict()


@pytest.mark.parametrize("value", ["'infinity'::timestamptz", "'-infinity'::date", "'24:00'::time"])
def test_a_time_that_no_table_can_hold_names_its_column(postgres, value):
    postgres.execute(
        f"CREATE TABLE a AS SELECT CASE WHEN n = 900 THEN {value} END AS ends "
        "FROM generate_series(1, 900) n"
    )
    assert "The column 'ends' holds" in refusal(postgres.url)
    advised = read(postgres.url, query="SELECT CAST(ends AS text) FROM a WHERE ends IS NOT NULL")
    assert advised["ends"][0].as_py().startswith(value.split("'")[1])


POSTGRES_VALUES = {
    "text": ["''", "E'a\\r\\nb'", "'\"q\", x'", "'\\.'", "E'\\uFEFFa'", "'NULL'", "' é '"],
    "numeric": ["1", "1.5", "-0.125", "1e30", "1e-20", "1e40", "'NaN'"],
    "numeric(38, 2)": ["1", "1e35", "0.25"],
    "float8": ["0.1", "'Infinity'", "5e-324", "1.7976931348623157e308"],
    "float4": ["0.1", "1234567"],
    "bigint": ["0", "9223372036854775807", "'-9223372036854775808'"],
    "boolean": ["true", "false"],
    "date": ["'2020-02-29'", "'0001-01-01'", "'9999-12-31'"],
    "time": ["'00:00'", "'23:59:59.999999'"],
    "timestamp": ["'2020-01-01 01:02:03.5'", "'0001-01-01'"],
    "timestamptz": ["'2020-06-01 01:00+05:30'", "'1800-01-01 00:00+00'"],
    "bytea": ["'\\x00ff'", "''"],
    "uuid": ["'00000000-0000-0000-0000-00000000000a'"],
    "jsonb": ["'{\"a\": 1.10}'", "'null'"],
    "int[]": ["'{1,NULL}'", "'{}'"],
}


def test_copy_gives_what_a_cursor_gives(postgres):
    """Rare values come after the first rows, which suggest the types."""
    rng = random.Random(1)
    kinds = [*POSTGRES_VALUES] * 3
    postgres.execute(f"CREATE TABLE a ({', '.join(f'c{n} {k}' for n, k in enumerate(kinds))})")
    for count in (600, 1, 1, 1, 1):
        row = [f"({rng.choice([*POSTGRES_VALUES[kind], 'NULL'])})::{kind}" for kind in kinds]
        postgres.execute(f"INSERT INTO a SELECT {', '.join(row)} FROM generate_series(1, {count})")
    url = sa.make_url(postgres.url).update_query_dict({"options": "-c timezone=Europe/Amsterdam"})
    for settings in ({}, {"query": "SELECT * FROM a"}, {"query": "SELECT c0 FROM a"}):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("psycopg.ConnectionInfo.server_version", 80002)
            patch.setattr("ketl.sources.sql.spool._SAMPLE", 1000)
            patch.setenv("KETL_HOME", "by_cursor")
            expected = read(url, **settings)
        assert read(url, **settings) == expected


def test_a_query_that_fails_after_its_first_rows_is_not_taken_for_whole(postgres):
    query = "SELECT 1 / (50000 - n) FROM generate_series(1, 60000) n"
    assert "division by zero" in refusal(postgres.url, query=query)


def test_late_values_widen_a_column(sqlite):
    sqlite.execute("CREATE TABLE a (seen DATETIME, price DECIMAL(9, 1), late, same DATETIME)")
    sqlite.execute(
        "INSERT INTO a WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c LIMIT 20000) "
        "SELECT '2020-01-01T10:00:00', 1.5, NULL, '2020-01-01 10:00:00.5' FROM c"
    )
    sqlite.execute("INSERT INTO a VALUES ('2020-01-01 10:00+01:00', 0.125, 7, '2020-01-02')")
    assert read(sqlite.url).slice(19_999).to_pydict() == {
        "seen": ["2020-01-01T10:00:00", "2020-01-01 10:00+01:00"],
        "price": [Decimal("1.5"), Decimal("0.125")],
        "late": [None, 7],
        "same": [datetime(2020, 1, 1, 10, 0, 0, 500_000), datetime(2020, 1, 2)],
    }


def test_the_same_rows_in_other_bytes_are_no_change(sqlite, target, monkeypatch):
    """As when an earlier version of ketl or Arrow wrote the cached file."""
    sqlite.execute("CREATE TABLE a (id INTEGER PRIMARY KEY, note TEXT)")
    sqlite.execute(
        "INSERT INTO a WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c LIMIT 11000) "
        "SELECT i, 'x' FROM c"
    )
    run = pipeline(ketl.SQLSource(url=sqlite.url), target).run
    with monkeypatch.context() as patch:
        patch.setattr("ketl.sources.sql.reading._CHUNK_ROWS", 777)
        run()
    assert run().rows == 0
    sqlite.execute("UPDATE a SET note = 'y' WHERE id = 11000")
    assert run().rows == 11000


# A query that does not end, and one that counts its runs on the server.
ENDLESS = {
    "sqlite": (
        "WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c) SELECT max(i) FROM c",
        None,
    ),
    "duckdb": ("SELECT max(hash(range)) FROM range(1000000000000)", None),
    "postgres": (
        "SELECT pg_sleep(600)",
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
    ),
    "mysql": (
        "SELECT SLEEP(600)",
        "SELECT count(*) FROM information_schema.processlist WHERE state = 'User sleep'",
    ),
}


def test_a_runs_time_limit_ends_its_query(database, target):
    query, running = ENDLESS["mysql" if database.is_mysql else database.kind]
    database.execute("CREATE TABLE a (n INTEGER)")
    before = set(threading.enumerate())
    with pytest.raises(ketl.KetlError, match=r"time"):
        pipeline(ketl.SQLSource(url=database.url, query=query), target).run(timeout=1)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
    assert not running or database.rows(running) == [(0,)]


def test_a_slow_query_goes_on_while_its_server_answers(postgres):
    url = f"{postgres.url}?connect_timeout=2"
    assert read(url, query="SELECT 1 AS n FROM pg_sleep(3.2)").to_pylist() == [{"n": 1}]


@pytest.mark.parametrize("scheme", ["mysql", "postgresql"])
def test_a_server_that_accepts_and_stays_silent(scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{scheme}://me@127.0.0.1:{silent.getsockname()[1]}/shop?connect_timeout=1"
        assert "has not answered for 1 seconds" in refusal(url)
