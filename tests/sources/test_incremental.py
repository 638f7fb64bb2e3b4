import json
import random
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa

import ketl
from tests.support import commands
from tests.support.interrupting import AtStatement
from tests.support.projects import failure, put, states
from tests.support.rest import read, refusal, serve
from tests.support.servers.databases import Database


def moment(minute):
    return datetime(2031, 1, 1) + timedelta(minutes=minute)


class API:
    """Records with an `id`, a number `n` and a time `at`, in pages of three."""

    def __init__(self, web, request):
        self.records, self.obeys = {}, True
        self.url = serve(web, self.answer)

    def answer(self, request):
        since = request.query.get("since", "") if self.obeys else ""
        found = sorted(
            (r for r in self.records.values() if r["at"] >= since), key=lambda r: r["at"]
        )
        return {"data": found[int(request.query["offset"]) :][:3], "total": len(found)}

    def write(self, id, minute, n=0):
        self.records[id] = {"id": id, "n": n, "at": f"{moment(minute).isoformat()}Z"}

    def delete(self, id):
        del self.records[id]

    def source(self, **settings):
        paging = {"records": "data", "paging": "offset", "since_param": "since"}
        return ketl.RESTSource(url=self.url, incremental="at", **paging, **settings)


class Table:
    """The same records in a database."""

    def __init__(self, web, request):
        kind = request.param
        own = Database("sqlite", "sqlite:///source.db")
        self.database = own if kind == "sqlite" else request.getfixturevalue(kind)
        self.database.execute(
            "CREATE TABLE a (id INTEGER PRIMARY KEY, n INTEGER, at TIMESTAMP NULL)"
        )

    def write(self, id, minute, n=0):
        self.delete(id)
        self.database.execute(f"INSERT INTO a VALUES ({id}, {n}, '{moment(minute)}')")

    def delete(self, id):
        self.database.execute(f"DELETE FROM a WHERE id = {id}")

    def source(self, **settings):
        settings = {
            "incremental": "at",
            **({} if "query" in settings else {"tables": "a"}),
            **settings,
        }
        return ketl.SQLSource(url=self.database.url, **settings)


@pytest.fixture(params=["rest", "sqlite"])
def origin(web, request):
    return (API if request.param == "rest" else Table)(web, request)


def only(*kinds):
    return pytest.mark.parametrize("origin", kinds, indirect=True)


def merged(database, table="t", key="id"):
    return ketl.DatabaseLoader(database.url, table=table, mode="merge", key=key)


def pipeline(source, database, transformer=None, key="id", **extractor):
    files = ketl.Extractor(source, **extractor)
    return ketl.Pipeline(files >> (transformer or ketl.Transformer()) >> merged(database, key=key))


def shown(database, table="t"):
    rows = database.rows(f"SELECT id, n FROM {table}")
    assert len(rows) == len(dict(rows))
    return dict(rows)


class Plus(ketl.Transformer):
    def transform(self, frame, file):
        return frame.assign(n=frame["n"] + 100)


@only("rest", "sqlite", "postgres")
def test_late_records_and_ties_are_found_and_old_ones_are_not_read(origin, request):
    on_postgres = "postgres" in request.node.name
    target = request.getfixturevalue("postgres" if on_postgres else "sqlite")
    run = pipeline(origin.source(lag="1h"), target).run
    for id, minute in enumerate([0, 39, 40, 100]):
        origin.write(id, minute)
    assert run().rows == 4
    assert states(run()) == {}

    origin.write(4, 40)
    origin.write(3, 100, n=1)
    origin.write(5, 100)
    assert run().rows == 4
    origin.write(0, 500, n=2)
    shutil.rmtree(".ketl")
    assert run().rows == 5
    assert states(run()) == {}
    assert shown(target) == {0: 2, 1: 0, 2: 0, 3: 1, 4: 0, 5: 0}


def test_what_reads_everything_again(origin, sqlite):
    def run(transformer=None, force=False, **settings):
        return pipeline(origin.source(**settings), sqlite, transformer).run(force=force).rows

    for id in range(4):
        origin.write(id, id)
    assert [run(), run(refresh_every="7d", lag=0), run(force=True)] == [4, 0, 4]
    origin.delete(0)
    assert [run(), run(refresh_every="1ms")] == [0, 3]
    assert shown(sqlite) == {1: 0, 2: 0, 3: 0}
    assert [run(start="2031-01-01T00:02:00Z"), run(start=date(2031, 1, 1))] == [2, 3]
    sqlite.execute("DROP TABLE t")
    assert [run(), run(Plus())] == [3, 3]
    assert shown(sqlite) == {1: 100, 2: 100, 3: 100}


def test_a_table_that_failed_catches_up(origin, sqlite):
    class Fussy(ketl.Transformer):
        def validate(self, frame, file):
            assert not broken.pop()

    files, broken = ketl.Extractor(origin.source()), [False, True, False]
    both = ketl.Pipeline(
        files >> [ketl.Transformer() >> merged(sqlite), Fussy(version=1) >> merged(sqlite, "u")]
    )
    origin.write(0, 0)
    origin.write(1, 1)
    both.run()
    origin.write(2, 2)
    origin.write(3, 3)
    failure(both)
    assert (len(shown(sqlite)), len(shown(sqlite, "u"))) == (4, 2)
    assert [table.rows for table in both.run().tables] == [0, 3]
    assert shown(sqlite, "u") == shown(sqlite)


@only("rest")
def test_nothing_grows_with_the_number_of_runs(origin, database):
    def sizes():
        own = [database.rows(f"SELECT count(*) FROM {name}") for name in database.tables(own=True)]
        return own, [path for path in Path(".ketl").rglob("*") if path.suffix in suffixes]

    run, suffixes, found = (
        pipeline(origin.source(lag="1d"), database).run,
        (".jsonl", ".parquet"),
        [],
    )
    for number in range(5):
        origin.write(0, number, number)
        origin.write(1, number, number)
        run()
        found.append(sizes())
    assert found[2] == found[4]
    assert shown(database) == {0: 4, 1: 4}


def test_the_cache_never_gives_an_increment_for_the_whole(origin, sqlite):
    def run(transformer=None, offline=False, **extractor):
        return pipeline(origin.source(), sqlite, transformer, **extractor).run(offline=offline)

    origin.write(0, 0)
    origin.write(1, 1)
    run(), run()
    assert run(Plus(), offline=True).rows == 2
    origin.write(2, 2)
    assert run(Plus(), max_age=60).rows == 0
    assert states(pipeline(origin.source(), sqlite, Plus()).plan())
    assert run(Plus(), max_age=60).rows == 2
    assert states(run(Plus(), offline=True)) == {}
    with pytest.raises(ketl.RunFailed, match="Run once without `offline`"):
        run(offline=True)
    assert run(max_age=60).rows == 3
    assert shown(sqlite) == {0: 0, 1: 0, 2: 0}


class Crash(BaseException):
    pass


def crash():
    raise Crash


@pytest.mark.parametrize("seed", range(2))
def test_a_random_history_gives_the_records_that_were_written(origin, sqlite, seed):
    draw, model, clock, crashes = random.Random(seed), {}, 0, 0
    for step in range(14):
        clock += draw.choice([0, 0, 5, 30])
        written = {draw.randrange(12): clock - draw.randrange(11) for _ in range(draw.randrange(4))}
        for id, minute in written.items():
            origin.write(id, minute, step)
            model[id] = step
        event = draw.choice(["crash", "crash", "lost state", "plan", "deletion", "none"])
        if event == "deletion" and model:
            origin.delete(model.popitem()[0])
        source = origin.source(lag="10m", refresh_every=0 if event == "deletion" else None)
        follower = pipeline(source, sqlite)
        if event == "lost state":
            shutil.rmtree(".ketl", ignore_errors=True)
        elif event == "plan":
            follower.plan()
        elif event == "crash":
            try:
                follower.run(progress=AtStatement(draw.randrange(1, 50), crash))
            except Crash:
                crashes += 1
                continue
        follower.run()
        assert (shown(sqlite) if model else {}) == model, (step, event)
    assert crashes


def test_an_increment_may_be_small_or_empty(origin, sqlite):
    run = pipeline(origin.source(), sqlite, Plus(min_rows=3)).run
    for id in range(3):
        origin.write(id, id)
    run()
    origin.delete(2)
    assert states(run()) == {}
    origin.write(3, 3)
    assert run().rows == 1


@pytest.mark.parametrize("transformer", [Plus(), Plus(columns=["id", "n"]), ketl.Transformer()])
def test_an_increment_may_lack_a_field_add_one_or_widen_one(web, sqlite, transformer):
    records = [{"id": 1, "n": 1, "owner": {"name": "x"}}]
    url = serve(web, lambda request: records[-1:] if request.query else records)
    source = ketl.RESTSource(url=url, incremental="id", since_param="since")
    run = pipeline(source, sqlite, transformer).run
    run()
    for record in ({"id": 2, "owner": None}, {"id": 3, "n": 0.5}, {"id": 4, "note": "y"}):
        records.append(record)
        run()
        fresh = Database("sqlite", f"sqlite:///{record['id']}.db")
        pipeline(source, fresh, transformer).run()
        assert sorted(sqlite.table("t"), key=lambda row: row["id"]) == fresh.table("t")


@pytest.mark.parametrize("update", [{"tags": ["c"]}, {"tags": []}, {"tags": None}, {}])
def test_an_increment_replaces_the_children_of_its_records(web, sqlite, update):
    records = [{"id": 1, "at": 1, "tags": ["a"]}, {"id": 2, "at": 2, "tags": ["b", "b"]}]
    url = serve(web, records)
    source = ketl.RESTSource(url=url, incremental="at", since_param="since")
    run = pipeline(source, sqlite, ketl.Transformer(children=["tags"])).run
    run()
    records[1] = {"id": 2, "at": 3, **update}
    run()
    assert sqlite.columns("t") == ["id", "at"]
    assert sorted(row["value"] for row in sqlite.table("t_tags")) == [
        "a",
        *(update.get("tags") or ()),
    ]
    assert [request.query for request in web.requests] == [{}, {"since": "2"}]
    assert states(run()) == {}


def test_only_a_merge_will_do(origin, sqlite):
    origin.write(0, 0)
    loader = ketl.DatabaseLoader(sqlite.url, table="t")
    with pytest.raises(ketl.DefinitionError, match='mode="merge"'):
        ketl.Pipeline(ketl.Extractor(origin.source()) >> ketl.Transformer() >> loader).run()


@only("rest")
def test_an_api_that_ignores_the_parameter(origin, sqlite):
    origin.obeys = False
    run = pipeline(origin.source(start="2031-01-01T00:01:00Z"), sqlite).run
    for id in range(5):
        origin.write(id, id)
    assert [run().rows, run().rows] == [4, 0]
    origin.write(1, 9, n=1)
    assert run().rows == 2
    assert shown(sqlite) == {1: 1, 2: 0, 3: 0, 4: 0}


@only("rest")
def test_yaml_workers_and_the_commands(origin):
    put(
        "p.yaml",
        f"""
loaders:
  out: {{url: "sqlite:///out.db", mode: merge, key: id}}
sources:
  t:
    class: ketl.RESTSource
    url: {origin.url}
    records: data
    paging: offset
    incremental: at
    since_param: since
    lag: 1m
    start: 2031-01-01
""",
    )
    origin.write(0, -1)
    for id in (1, 2):
        origin.write(id, id * 10)
        commands.ketl("run", "p.yaml", "--workers", id)
    assert commands.ids("t") == [1, 2]
    origin.write(3, 30)
    for command, *more in (["plan"], ["status"], ["trace", "**"]):
        assert "2031-01-01T00:20:00Z" in commands.ketl(command, "p.yaml", *more).out
    commands.ketl("report", "p.yaml")
    assert "up to 2031-01-01T00:20:00Z" in Path("report.html").read_text()


@pytest.mark.parametrize(
    "earlier, greatest, lag, asked",
    [
        ('"2031-03-01T00:00:00Z"', '"2031-03-01T00:30:00Z"', "1h", "2031-02-28T23:30:00Z"),
        ('"2031-01-01T13:00+05:30"', '"2031-01-01T09:00-01:00"', 90, "2031-01-01T08:58-01:00"),
        ('"2031-01-01 09:00:00"', '"2031-01-01 10:00:00.250"', "1s", "2031-01-01 09:59:59.250"),
        ('"2030-01-01"', '"2031-01-01T10:00:00.123456789Z"', 0, "2031-01-01T10:00:00.123456789Z"),
        ('"2030-01-01"', '"20310101T100000+0100"', "1d", "20301231T100000+0100"),
        ('"2030-01-01"', '"2031-01-01"', "1h", "2030-12-31"),
        ("1", "1924992000", "1h", "1924988400"),
        ("1", "1924992000000", timedelta(hours=1), "1924988400000"),
        ("1.5", "1924992000.000100", "1m", "1924991940.000100"),
        ('"9"', '"0010"', 3, "0007"),
        ("9", "10", 50, "0"),
    ],
)
def test_the_api_gets_its_own_form_back(web, sqlite, earlier, greatest, lag, asked):
    records = f'[{{"id": 1, "a": {{"t": {greatest}}}}}, {{"id": 2, "a": {{"t": {earlier}}}}}]'
    source = ketl.RESTSource(url=serve(web, records), incremental="a.t", since_param="s", lag=lag)
    run = pipeline(source, sqlite, ketl.Transformer(dtypes=str)).run
    assert [run().rows, run().rows] == [2, 0]
    assert [request.query for request in web.requests] == [{}, {"s": asked}]


def test_the_value_goes_into_a_body_and_onto_every_page(web):
    def answer(request):
        body = json.loads(request.body)
        return [{"id": body["filter"]["from"]}] if body["page"] == 1 else []

    settings = {"method": "POST", "body": {"filter": {}}, "paging": "page", "first_page": 1}
    follow = {"incremental": "id", "since_param": "filter.from", "start": 7}
    assert read(ketl.RESTSource(url=serve(web, answer), **settings, **follow)) == [{"id": 7}]
    assert json.loads(web.requests[-1].body) == {"filter": {"from": 7}, "page": 2}


@pytest.mark.parametrize("transformer, unique", [(None, ()), (Plus(), "code")])
@pytest.mark.parametrize("times", [(1, 3), (3, 1)])
def test_a_record_that_was_updated_during_paging(web, sqlite, transformer, unique, times):
    first, again = ({"code": "a", "n": at, "at": at} for at in times)
    pages = {
        None: {"data": [first, {"code": "b", "n": 2, "at": 2}], "after": "x"},
        "x": {"data": [again], "after": None},
    }
    url = serve(web, lambda request: pages[request.query.get("cursor")])
    paging = {"records": "data", "paging": "cursor", "next_at": "after", "unique": unique}
    source = ketl.RESTSource(url=url, incremental="at", since_param="since", **paging)
    pipeline(source, sqlite, transformer, key="code").run()
    assert sorted(sqlite.rows("SELECT code, n % 100 FROM t")) == [("a", 3), ("b", 2)]


@only("rest")
def test_an_update_that_shifts_the_pages_hides_no_record(origin, web, sqlite):
    def answer(request):
        if len(web.requests) == 2:
            origin.write(0, 9, n=1)
        return origin.answer(request)

    serve(web, answer)
    for id in range(6):
        origin.write(id, id)
    pipeline(origin.source(), sqlite).run()
    assert shown(sqlite) == {0: 1, 1: 0, 2: 0, 3: 0, 4: 0, 5: 0}


@pytest.mark.parametrize(
    "second, settings, message",
    [
        ({}, {}, "a record has no 'at'"),
        ({"at": None}, {}, "a record has no 'at'"),
        ({"at": "yesterday"}, {}, "a record has 'yesterday' for 'at'"),
        ({"at": True}, {}, "a record has 'true' for 'at'"),
        ({"at": "2031-01-01"}, {}, "either times or numbers"),
        ({"at": 2}, {"start": "2031-01-01"}, "either times or numbers"),
        ({}, {"start": "soon"}, "`start` must be"),
        ({}, {"lag": "-1"}, "`lag`: '-1' is not a length of time"),
        ({}, {"refresh_every": "weekly"}, "`refresh_every`"),
        ({}, {"since_param": None}, "Set both or neither"),
        ({}, {"incremental": None, "lag": "1h"}, "need `incremental`"),
    ],
)
def test_bad_records_and_settings(web, second, settings, message):
    settings = {"incremental": "at", "since_param": "since", **settings}
    assert message in refusal(ketl.RESTSource(url=serve(web, [{"at": 1}, second]), **settings))


@pytest.mark.parametrize(
    "kind, values, lag",
    [
        ("DATE", ["2031-01-01", "2031-01-08", "2031-01-09"], "1d"),
        ("ZONED", ["2031-01-01 08:59:59", "2031-01-01 09:00:00", "2031-01-01 10:00:00"], "1h"),
        ("TEXT", ["2031-01-01T11:00+03:00", "2030-12-31 23:00-10:00", "2031-01-01T10:00Z"], "1h"),
        ("BIGINT", [9007199254740992, 9007199254740993, 9007199254740995], 2),
        ("DECIMAL(9, 2)", [1.25, 1.5, 2], 0.5),
    ],
)
def test_each_type_of_column(database, kind, values, lag):
    zoned = "TIMESTAMP" if database.is_mysql or database.kind == "sqlite" else "TIMESTAMPTZ"
    target = Database("sqlite", "sqlite:///target.db")
    database.execute(f"CREATE TABLE a (id INTEGER, t {kind.replace('ZONED', zoned)})")
    database.execute(f"INSERT INTO a VALUES (0, {values[0]!r}), (1, {values[2]!r})")
    url = sa.make_url(database.url)
    if database.is_mysql:
        url = url.update_query_dict({"init_command": "SET time_zone = '-07:00'"})
    source = ketl.SQLSource(url=url, incremental="t", lag=lag)
    run = pipeline(source, target, ketl.Transformer(dtypes={"t": str})).run
    assert [run().rows, run().rows] == [2, 0]
    database.execute(f"INSERT INTO a VALUES (2, {values[1]!r})")
    assert run().rows == 2


@only("sqlite")
def test_a_query_is_followed_and_an_edit_to_it_reads_everything(origin, sqlite):
    def run(n):
        query = f"SELECT id, {n} AS n, at FROM a WHERE id >= :least;"
        source = origin.source(name="q", query=query, parameters={"least": 1})
        return pipeline(source, sqlite).run().rows

    for id in range(4):
        origin.write(id, id)
    assert [run("n"), run("n")] == [3, 0]
    origin.write(4, 4)
    assert [run("n"), run("n + 1")] == [2, 4]


@only("sqlite")
def test_an_increment_is_one_query_that_an_index_serves(origin, sqlite):
    origin.database.execute("CREATE INDEX by_time ON a (at)")
    origin.write(0, 0)
    engine, sent = sa.create_engine(origin.database.url), []
    run = pipeline(ketl.SQLSource(url=engine, tables="a", incremental="at"), sqlite).run
    run()
    sa.event.listen(engine, "before_cursor_execute", lambda *call: sent.append(call[2:4]))
    run()
    [(query, values)] = [call for call in sent if "FROM a" in call[0]]
    assert "2031" not in query
    with closing(sqlite3.connect("source.db")) as connection:
        steps = connection.execute(f"EXPLAIN QUERY PLAN {query}", values).fetchall()
    assert "by_time" in str(steps)
    assert "SCAN" not in str(steps)


@only("sqlite")
def test_what_a_sql_source_refuses(origin, sqlite):
    origin.write(0, 0)
    following = pipeline(origin.source(), sqlite)
    following.run()
    assert "Did you mean 'at'" in refusal(origin.source(incremental="att"))
    assert "Keep one" in refusal(origin.source(split_by="n"))
    assert "numbers as text" in refusal(origin.source(query="SELECT '7' AS at"))
    start = datetime(2031, 1, 1, tzinfo=UTC)
    assert "either times or numbers" in refusal(origin.source(incremental="id", start=start))
    origin.database.execute("INSERT INTO a VALUES (1, 1, NULL)")
    assert "a record has no 'at'" in str(failure(following))
