import shutil
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

import ketl
from ketl.report.status import status
from tests.load.database.conftest import KINDS, Site, on
from tests.support import commands
from tests.support.first_runs import HISTORIES
from tests.support.snapshots import Register, as_time

HISTORY = {"mode": "history", "key": "id", "as_of": "{date}"}


class Dated(Site):
    """Its files are named by a day of January 2031, or an hour of one, and perhaps a letter."""

    def __init__(self, database):
        super().__init__(database)
        self.settings |= HISTORY

    def publish(self, name, content):
        self.put(**{f"2031-01-{name}": content})

    def pipeline(self, transformer=None, where=None, **settings):
        loader = ketl.DatabaseLoader(**{"url": self.url} | self.settings | settings)
        source = ketl.Source(url="in/", pattern=r"(?P<date>[-\dT]+)[a-z]?\.\w+")
        flow = ketl.Extractor(source) >> (transformer or ketl.Transformer()) >> loader
        return ketl.Pipeline(flow, name="p")

    def windows(self, columns="id, v"):
        """Rows that end in the days of the month on which they start and stop to hold."""
        found = self.db.rows(f"SELECT {columns}, valid_from, valid_to FROM t")
        rows = [(*row, as_time(start).day, end and as_time(end).day) for *row, start, end in found]
        return sorted(rows, key=lambda row: (row[0], row[-2]))

    def forget(self, name):
        """The file leaves both its source and the cache."""
        self.publish(name, None)
        shutil.rmtree(".ketl", ignore_errors=True)


@pytest.fixture(params=KINDS)
def site(request):
    return Dated(request.getfixturevalue(request.param))


def test_snapshots_arrive_late_change_and_go(site):
    site.publish("01", "id,v 1,a 2,b 3,")
    site.publish("05", "id,v 1,a 3,")
    site.publish("09", "id,v 1,z 2,b 3,")
    assert site.run().tables[0].table_rows == 5
    first = [
        (1, "a", 1, 9),
        (1, "z", 9, None),
        (2, "b", 1, 5),
        (2, "b", 9, None),
        (3, None, 1, None),
    ]
    assert site.windows() == first
    assert site.db.columns("t") == ["id", "v", "valid_from", "valid_to"]
    assert site.settled()

    site.forget("01")
    site.forget("09")
    site.publish("07", "id,v 1,z 2,b 3,x 3,x")
    assert site.run().tables[0].count("loaded") == 1
    assert site.windows() == [
        *[(1, "a", 1, 7), (1, "z", 7, None), (2, "b", 1, 5), (2, "b", 7, None)],
        *[(3, None, 1, 7), (3, "x", 7, 9), (3, None, 9, None)],
    ]
    site.publish("07", "id,v 1,a 3,")
    site.run()
    assert site.windows() == first
    site.run(on_missing="delete")
    assert site.windows() == [(1, "a", 5, None), (3, None, 5, None)]
    assert site.db.tables(own=True) == ["_ketl_files", "_ketl_rejects", "_ketl_tables"]


def test_windows_are_instants_only_while_a_snapshot_is(site):
    if site.kind == "postgres":
        name = site.db.engine.url.database
        site.db.execute(f"ALTER DATABASE {name} SET TimeZone = 'America/Lima'")
    site.publish("01", "id,v 1,a")
    site.publish("02", "id,v 1,b")
    site.run()
    dates = site.rows()
    assert [str(row[2]) for row in dates] == ["2031-01-01", "2031-01-02"]
    site.publish("03T06", "id,v 1,c")
    site.run()
    site.run(table="first")
    assert site.rows() == site.rows("first")
    assert [as_time(row[3]) for row in site.rows()[:2]] == [
        datetime(2031, 1, 2, tzinfo=UTC),
        datetime(2031, 1, 3, 6, tzinfo=UTC),
    ]
    site.publish("03T06", None)
    site.run(on_missing="delete")
    assert site.rows() == dates
    assert site.settled()


def test_bad_snapshots_are_named_and_close_nothing(site):
    site.publish("01", "id,v 1,a 2,b")
    site.publish("02a", "id,v 77,a")
    site.publish("02b", "id,v 77,b")
    site.publish("03a", "id,v 1,a ,b")
    site.publish("03b", "id,v 5,a")
    site.publish("04", "id,v 1,a 2,c")
    site.publish("32", "id,v 1,a")
    lines = site.fail().splitlines()
    for words in (("02a.csv", "02b.csv", "id=77"), ("03a.csv", "null"), ("32.csv", "no date")):
        assert any(all(word in line for word in words) for line in lines), words
    assert site.windows() == [(1, "a", 1, None), (2, "b", 1, 4), (2, "c", 4, None)]


@on("sqlite", "postgres")
def test_damage_by_hand_is_mended(site):
    site.publish("01", "id,v 1,a 2,b")
    site.publish("02", "id,v 1,a 2,b")
    site.publish("03", "id,v 1,a")
    site.publish("04", "id,v 1,c")
    site.run()
    expected = site.windows()
    for sql in (
        "DELETE FROM t WHERE v <> 'c'",
        "DELETE FROM t",
        "DROP TABLE t",
        "ALTER TABLE t DROP COLUMN valid_to",
        "DELETE FROM _ketl_files",
        "DELETE FROM _ketl_tables",
    ):
        site.db.execute(sql)
        site.run()
        assert site.windows() == expected, sql
    assert site.settled()


@on("sqlite")
def test_a_snapshot_that_failed_while_the_table_was_refilled_comes_later(site):
    site.publish("01", "id,v 1,a")
    site.publish("02", "id,v 1,b")
    site.run()
    site.db.execute("DELETE FROM t")
    site.pipeline().run(where={"date": "2031-01-01"})
    site.run()
    assert site.windows() == [(1, "a", 1, 2), (1, "b", 2, None)]


@on("sqlite")
def test_untracked_columns_are_put_right_after_a_partial_run(site):
    site.settings["track"] = "v"
    site.publish("01", "id,v,note 1,a,first")
    site.publish("03", "id,v,note 1,a,third")
    site.run()
    assert site.windows("id, note") == [(1, "first", 1, None)]
    site.publish("02", "id,v,note 1,b,second")
    site.pipeline().run(where={"date": "2031-01-02"})
    site.run()
    assert site.windows("id, note") == [
        (1, "first", 1, 2),
        (1, "second", 2, 3),
        (1, "third", 3, None),
    ]
    assert site.settled()
    assert "Did you mean 'note'" in site.fail(track="noet")


class Upper(ketl.Transformer):
    def transform(self, frame, file):
        return frame.assign(v=frame["v"].str.upper(), w=1)


@on("sqlite", "duckdb", "postgres", "mysql")
def test_without_as_of_each_version_is_a_state(site):
    site.settings["as_of"] = None

    def states():
        found = site.db.rows("SELECT v, valid_from, valid_to FROM t ORDER BY valid_from")
        assert [row[2] for row in found] == [*(row[1] for row in found[1:]), None]
        return [(v, as_time(start)) for v, start, _ in found]

    started = datetime.now(UTC).replace(microsecond=0)
    for value in "aba":
        site.publish("01", f"id,v 1,{value}")
        site.run()
    values, times = zip(*states(), strict=True)
    assert values == ("a", "b", "a")
    assert started <= times[0] < times[1] < times[2] <= datetime.now(UTC)
    assert site.settled()
    site.run(Upper())
    assert states() == list(zip("abA", times, strict=True))

    site.publish("01", None)
    site.publish("02", "id,v 1,a")
    site.run(Upper(), on_missing="delete")
    assert len(states()) == 3
    sync = {"mode": "sync", "key": None}
    assert "the history that it holds" in site.fail(**sync)
    site.pipeline(**sync).run(prune=True)
    assert site.rows() == [(1, "a")]


@on("sqlite")
def test_without_as_of_a_removed_file_closes_its_keys(site):
    site.settings |= {"as_of": None, "on_missing": "delete"}
    site.publish("01a", "id,v 1,a")
    site.publish("01b", "id,v 2,b")
    site.run()
    site.publish("01b", None)
    site.run()
    site.run(force=True)
    held = "SELECT id, valid_to > valid_from FROM t ORDER BY id"
    assert site.db.rows(held) == [(1, None), (2, 1)]
    site.db.execute("DELETE FROM t")
    site.run()
    assert site.db.rows(held) == [(1, None)]


@on("sqlite", "mariadb")
def test_a_change_of_mode_reads_every_file_or_asks(site):
    merge = {"mode": "merge", "as_of": None}
    site.publish("01", "id,v 1,a")
    site.publish("02", "id,v 1,b")
    site.run(**merge)
    with pytest.raises(ketl.RunFailed, match="at once"):
        site.pipeline().run(where={"date": "2031-01-02"})
    site.run()
    assert site.windows() == [(1, "a", 1, 2), (1, "b", 2, None)]
    site.run(valid_columns=["since", "until"])
    assert site.db.columns("t") == ["id", "v", "since", "until"]
    site.run(**merge)
    assert site.rows() == [(1, "b")]
    site.run()
    site.forget("01")
    assert "Put the files back" in site.fail(**merge)
    assert site.windows() == [(1, "a", 1, 2), (1, "b", 2, None)]


@on("sqlite", "postgres", "mysql")
def test_a_users_own_table(site):
    site.db.execute(
        "CREATE TABLE t (id INTEGER, v VARCHAR(9), valid_from DATE NOT NULL, valid_to DATE, "
        "note VARCHAR(9) DEFAULT 'new', PRIMARY KEY (id, valid_from))"
    )
    site.publish("01", "id,v 1,a")
    site.publish("03", "id,v 1,a")
    site.run()
    site.db.execute("UPDATE t SET note = 'mine'")
    site.publish("02", "id,v 1,A")
    site.run()
    expected = [(1, "a", "mine", 1, 2), (1, "A", "new", 2, 3), (1, "a", "new", 3, None)]
    assert site.windows("id, v, note") == expected
    site.publish("04T06", "id,v 1,b")
    assert "cannot hold the time" in site.fail()


@on("sqlite")
def test_older_snapshots_stay_when_a_source_takes_only_the_newest(site):
    source = ketl.Source(url="in/", pattern=r"(?P<date>.+)\.csv", newest="name")
    loader = ketl.DatabaseLoader(site.url, **site.settings)
    for day, value in (("01", "a"), ("02", "b")):
        site.publish(day, f"id,v 1,{value}")
        ketl.Pipeline(ketl.Extractor(source) >> ketl.Transformer() >> loader).run()
    assert site.windows() == [(1, "a", 1, 2), (1, "b", 2, None)]


@on("sqlite")
def test_a_file_with_a_windows_name_is_refused(site):
    site.publish("01", "id,valid_from 1,a")
    assert "valid_columns=" in site.fail()
    site.run(valid_columns=["known_from", "known_to"])
    assert site.rows() == [(1, "a", "2031-01-01", None)]


@on("sqlite")
@pytest.mark.parametrize(
    ("as_of", "start"),
    [
        ("2031", "2031-01-01"),
        ("2031-3", "2031-03-01"),
        ("20310304", "2031-03-04"),
        ("{date} 01:30+02:00", "2030-12-31 23:30:00.000000"),
        ("{date}-02", None),
        ("{day}", None),
    ],
)
def test_what_as_of_may_give(site, as_of, start):
    site.publish("01", "id 1")
    if start:
        site.run(as_of=as_of)
        assert site.rows() == [(1, start, None)]
    else:
        assert f"2031-01-01.csv was not loaded: as_of {as_of!r}" in site.fail(as_of=as_of)


@on("sqlite")
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"key": None}, "needs a key"),
        ({"mode": "merge"}, 'need mode="history"'),
        ({"order_by": "v"}, 'need mode="merge"'),
        ({"as_of": "{date"}, "template"),
        ({"valid_columns": "since"}, "two names"),
        ({"track": []}, "no column"),
        ({"url": "unknown:///data.db"}, "needs SQLite"),
    ],
)
def test_wrong_settings(site, settings, words):
    site.publish("01", "id 1")
    with pytest.raises(ketl.DefinitionError, match=words):
        site.run(**settings)


def test_a_key_of_two_columns_and_a_column_that_comes_and_goes(site):
    site.settings["key"] = ["id", "s"]
    site.publish("01", "id,s,p 1,a,1 1,A,1")
    site.run()
    site.publish("02", "id,s,p,n 1,a,1.0,x 1,A,1.5,")
    site.publish("03", "id,s,p,n")
    site.publish("04", "id,s 1,a")
    site.run()
    assert site.windows("s, p, n") == [
        *[("A", 1, None, 1, 2), ("A", 1.5, None, 2, 3)],
        *[("a", 1, None, 1, 2), ("a", 1, "x", 2, 3), ("a", None, None, 4, None)],
    ]


@on("sqlite")
def test_more_large_snapshots_than_sqlite_can_attach(site, monkeypatch):
    monkeypatch.setattr("ketl.load.database.dialects.sqlite.BULK_VALUES", 2)
    for day in range(1, 15):
        site.publish(f"{day:02}", f"id,v 1,{day // 7} 2,0")
    site.run()
    assert site.windows() == [(1, 0, 1, 7), (1, 1, 7, 14), (1, 2, 14, None), (2, 0, 1, None)]


@on("sqlite")
def test_more_columns_than_an_expression_may_be_deep(site):
    for day in (1, 2):
        site.publish(f"0{day}", {"id": [1, 2], **{f"c{n}": [0, day] for n in range(1100)}})
    site.run()
    assert site.windows("id") == [(1, 1, None), (2, 1, 2), (2, 2, None)]


@on("sqlite")
def test_yaml_workers_and_the_commands(site):
    commands.write(
        "p.yaml",
        f"""
        sources:
          t: {{url: in/, pattern: '(?P<date>.+)\\.csv'}}
        loaders:
          out: {{url: "{site.url}", mode: history, key: id, as_of: "{{date}}", track: [v]}}
        """,
    )
    site.publish("01", "id,v 1,a 2,a")
    site.publish("03", "id,v 1,a 2,a")
    commands.ketl("run", "p.yaml", "--workers", 2)
    site.publish("02", "id,v 1,b 2,a")
    assert "snapshot changed" in commands.ketl("plan", "p.yaml").out
    commands.ketl("run", "p.yaml")
    assert site.windows() == [(1, "a", 1, 2), (1, "b", 2, 3), (1, "a", 3, None), (2, "a", 1, None)]
    assert commands.ketl_json("trace", "p.yaml", "*-02.csv")[0]["as_of"] == "2031-01-02"
    assert commands.ketl_json("status", "p.yaml")["tables"][0]["rows"] == 4


@pytest.mark.parametrize("track", [None, "v"])
def test_random_histories_agree_with_a_model(database, track):
    for seed in range(HISTORIES or (3 if database.kind == "sqlite" else 1)):
        Register(database, track, seed).play(steps=8)


@on("sqlite")
def test_rows_deleted_by_hand_are_told_as_missing(site):
    site.publish("01", "id,v 1,a 2,b")
    site.publish("02", "id,v 1,c 2,b")
    (table,) = site.run().tables
    assert (table.merged, table.table_rows) == (False, 3)
    site.db.execute("DELETE FROM t WHERE v = 'c'")
    assert [table.state for table in status(site.pipeline()).tables] == ["rows missing"]
    assert [file.reason for file in site.run().tables[0].files] == ["rows missing"] * 2


@pytest.mark.parametrize("keyed_at_first", [True, False])
def test_windows_change_their_type_under_keys(site, keyed_at_first):
    settings = {"primary_key": ["id", "valid_from"], "indexes": ["v"], "on_missing": "delete"}
    site.publish("01", "id,v x,a")
    site.run(mode="sync", key=None, as_of=None, primary_key="id")
    site.publish("03", "id,v x,a")
    site.run(**settings if keyed_at_first else {})
    site.publish("02T06", "id,v x,b")
    site.run(**settings)
    assert site.windows() == [("x", "a", 1, 2), ("x", "b", 2, 3), ("x", "a", 3, None)]
    site.publish("02T06", None)
    site.run(**settings)
    assert site.windows() == [("x", "a", 1, None)]
    assert site.settled(**settings)
    with pytest.raises(sa.exc.IntegrityError):
        site.db.execute("INSERT INTO t (id, valid_from) SELECT id, valid_from FROM t")
