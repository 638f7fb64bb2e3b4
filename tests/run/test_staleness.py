"""Histories in which rows depend on more than their file and their code."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import duckdb
import pandas as pd
import pytest
import sqlalchemy

import ketl
from ketl.report.status import status
from ketl.report.trace import trace
from tests.support import commands
from tests.support.projects import failure, numbers, put, states


@pytest.fixture
def build(sqlite):
    def build(transformer=None, source="in/", name="p", pipeline={}, **loader):  # noqa: B006
        loader = ketl.DatabaseLoader(sqlite.url, **{"table": "t"} | loader)
        route = ketl.Extractor(source) >> (transformer or ketl.Transformer()) >> loader
        return ketl.Pipeline(route, name=name, **pipeline)

    return build


def column(database, name):
    return sorted((row[name] for row in database.table("t")), key=repr)


class Times(ketl.Transformer):
    by: int = 1

    def transform(self, frame, file):
        return frame.assign(n=frame["n"] * self.by)


class Rated(ketl.Transformer):
    def transform(self, frame, file):
        rate = pd.read_csv("rates.csv")["rate"][0] * int(os.environ["TIMES"])
        return frame.assign(n=frame["n"] * rate)


@pytest.mark.parametrize("workers", [1, 2])
def test_what_a_hook_reads_is_an_input(build, sqlite, monkeypatch, workers):
    put("in/a.csv", "n\n1\n")
    put("rates.csv", "rate\n2\n")
    monkeypatch.setenv("TIMES", "1")
    build(Rated()).run(workers=workers)
    assert states(build(Rated()).plan()) == {}

    put("rates.csv", "rate\n3\n")
    (file,) = build(Rated()).plan().tables[0].files
    assert (file.reason, file.notes) == ("input changed", ["rates.csv changed"])
    build(Rated()).run()
    monkeypatch.setenv("TIMES", "10")
    build(Rated()).run()
    assert numbers(sqlite) == [30]
    assert trace(build(Rated()), "a.csv")[0]["inputs"][0] == "rates.csv"


def test_a_later_file_settles_a_decimal_mark(build, sqlite):
    put("in/a.tsv", "k\tn\na\t1.234\n")
    build().run()
    put("in/b.tsv", "k\tn\nb\t2.345.678\n")
    assert states(build().plan())["a.tsv"] == ("loaded", "types changed")
    build().run()
    assert column(sqlite, "n") == [1234, 2345678]
    assert {type(n) for n in numbers(sqlite)} == {int}


def test_dates_follow_the_file_that_settles_their_order(build, sqlite):
    put("in/a.csv", "day\n04/07/2031\n")
    put("in/b.csv", "day\n23/07/2031\n")
    build().run()
    put("in/b.csv", "day\n07/23/2031\n")
    build().run()
    assert column(sqlite, "day") == ["2031-04-07", "2031-07-23"]


def test_markers_alone_decide_no_type(build, sqlite):
    put("in/a.csv", "k,n\na,N/A\n")
    build(Times(by=2)).run()
    put("in/a.csv", "k,n\na,5\n")
    build(Times(by=2)).run()
    assert numbers(sqlite) == [10]


class Keyed(ketl.Transformer):
    def transform(self, frame, file):
        return frame.assign(key=frame["n"].astype(str))


def test_a_widening_reaches_what_hooks_made_of_earlier_files(build, sqlite):
    put("in/a.csv", "n\n1\n")
    build(Keyed(), mode="merge", key="key").run()
    put("in/b.csv", "n\n1\n2.5\n")
    report = build(Keyed(), mode="merge", key="key").run()
    assert column(sqlite, "key") == ["1.0", "2.5"]
    assert (report.tables[0].total_rows, report.tables[0].table_rows) == (3, 2)


def test_a_widening_without_hooks_reads_nothing_again(build, sqlite):
    put("in/a.csv", "n\n1\n")
    build().run()
    put("in/b.csv", "n\n2.5\n")
    assert states(build().run()) == {"b.csv": ("loaded", "new")}


def test_a_file_that_fails_has_no_say_in_types(build, sqlite):
    class Picky(Keyed):
        def validate(self, frame, file):
            return file.name != "b.csv"

    put("in/a.csv", "n\n1\n")
    build(Picky()).run()
    put("in/b.csv", "n\n2.5\n")
    put("in/c.csv", "n\n3\n")
    failure(build(Picky()))
    assert column(sqlite, "key") == ["1", "3"]


@pytest.mark.parametrize("value", ["192.168.100.200", "+447911123457"])
def test_what_is_no_number_refuses_its_file(build, sqlite, value):
    put("in/a.csv", "k,n\na,1\n")
    build().run()
    put("in/b.csv", f"k,n\nb,{value}\n")
    assert value in str(failure(build()))
    assert numbers(sqlite) == [1]


def test_columns_and_types_that_no_file_has_any_more_go(database):
    def run():
        loader = ketl.DatabaseLoader(database.url, table="t")
        pipeline = ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> loader)
        planned, report = pipeline.plan(), pipeline.run()
        assert states(planned) == states(report)
        return report

    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n,note\n2.5,x\n")
    run()
    put("in/b.csv", "n\n2\n")
    assert states(run())["a.csv"] == ("loaded", "types changed")
    assert sorted(map(repr, database.table("t"))) == ["{'n': 1}", "{'n': 2}"]
    assert states(run()) == {}
    put("in/b.csv", "n,note\n2,x\n")
    run()
    put("in/b.csv", "n\n2\n")
    assert states(run())["a.csv"] == ("loaded", "types changed")


@pytest.mark.parametrize("mode", ["sync", "append"])
def test_a_copy_whose_original_vanishes_later_is_a_move(build, sqlite, mode):
    put("in/a.csv", "n\n1\n")
    build(mode=mode).run()
    shutil.copy("in/a.csv", "in/b.csv")
    build(mode=mode).run()
    os.remove("in/a.csv")
    assert states(build(mode=mode).run()) == {"a.csv": ("removed", "moved")}
    assert numbers(sqlite) == [1]


def test_files_that_were_alike_from_the_start_are_no_move(build, sqlite):
    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n1\n")
    build().run()
    os.remove("in/a.csv")
    assert states(build().run()) == {"a.csv": ("kept", "vanished")}


@pytest.mark.parametrize("how", ["move", "copy", "shared folder"])
def test_a_moved_project_keeps_one_snapshot(build, sqlite, workdir, monkeypatch, how):
    url = str(workdir / "in") if how == "shared folder" else "in/"
    source = ketl.Source(url=url, newest=True)
    (workdir / "release1").mkdir()
    monkeypatch.chdir("release1")
    put(f"{url}/1.csv", "n\n1\n")
    build(source=source, name="release1/pipeline").run()
    (shutil.move if how == "move" else shutil.copytree)(workdir / "release1", workdir / "release2")
    monkeypatch.chdir(workdir / "release2")
    put(f"{url}/2.csv", "n\n2\n")
    build(source=source, name="release2/pipeline").run()
    assert numbers(sqlite) == [2]


@pytest.mark.parametrize(
    ("how", "newest", "rows"),
    [
        *[("move", True, [2]), ("copy", True, [2])],
        *[("move", False, [1, 2]), ("copy", False, [1, 2])],
    ],
)
def test_a_moved_project_that_names_its_folder_in_full(build, sqlite, workdir, how, newest, rows):
    def run(release):
        source = ketl.Source(url=str(workdir / release / "in"), newest=newest)
        return build(source=source, name=f"{release}/pipeline").run()

    put("release1/in/1.csv", "n\n1\n")
    run("release1")
    (shutil.move if how == "move" else shutil.copytree)("release1", "release2")
    put("release2/in/2.csv", "n\n2\n")
    run("release2")
    assert numbers(sqlite) == rows
    assert states(run("release2")) == {}


@pytest.fixture
def project(build, workdir):
    """A pipeline with the default name of one in this folder, and a source inside it."""

    def project(folder, name=None, newest=False, **loader):
        source = ketl.Source(url=str(workdir / folder / "in"), newest=newest)
        return build(source=source, name=name or f"{Path(folder).name}/pipeline", **loader)

    return project


@pytest.mark.parametrize(
    ("folders", "theirs"),
    [
        (("north", "south"), ["a.csv", "b.csv"]),
        (("north/etl", "south/etl"), ["a.csv", "b.csv"]),
        (("release1", "release2"), ["b.csv"]),
        (("release1", "release2"), ["c.csv"]),
    ],
)
@pytest.mark.parametrize("copied", [True, False])
def test_a_twin_folder_with_other_files_needs_a_choice(project, sqlite, folders, theirs, copied):
    north, south = folders
    for name in theirs:
        put(f"{north}/in/{name}", "n\n1\n" if name == "a.csv" else "n\n2\n")
    put(f"{south}/in/a.csv", "n\n1\n")
    put(f"{south}/in/b.csv", "n\n3\n")
    project(north).run()
    before = numbers(sqlite)
    assert "--force" in str(failure(project(south, on_missing="delete")))
    assert numbers(sqlite) == before
    pipeline = project(south, None if copied else "south", on_missing="delete")
    pipeline.run(force=copied)
    assert numbers(sqlite) == sorted([1, 3, *([] if copied else before)])
    assert states(pipeline.run()) == {}


def test_two_projects_with_nothing_alike_share_a_table(project, sqlite):
    for folder, n in (("north", 1), ("south", 2)):
        put(f"{folder}/in/a.csv", f"n\n{n}\n")
        project(folder, on_missing="delete").run()
    assert numbers(sqlite) == [1, 2]


@pytest.fixture
def inside(build, workdir, monkeypatch):
    """A pipeline that is run in this folder, with a relative source."""

    def inside(folder, name=None, transformer=None):
        monkeypatch.chdir(workdir / folder)
        return build(transformer, name=name or f"{folder}/pipeline", on_missing="delete")

    return inside


@pytest.mark.parametrize("name", [None, "shop"])
def test_a_copy_takes_over_from_the_release_before(inside, sqlite, name):
    put("release1/in/a.csv", "n\n1\n")
    put("release1/in/b.csv", "n\n2\n")
    shutil.copytree("release1", "release2")
    put("release3/in/c.csv", "n\n3\n")
    inside("release1", name).run()
    inside("release2", name, Times(by=10)).run()
    os.remove("in/b.csv")
    inside("release2", name, Times(by=10)).run()
    assert numbers(sqlite) == [10]
    assert "--force" in str(failure(inside("release3", name, Times(by=10))))
    inside("release3", name, Times(by=10)).run(force=True)
    assert numbers(sqlite) == [30]


@pytest.mark.parametrize("named", [True, False])
def test_a_project_whose_folder_has_gone_keeps_its_rows(inside, sqlite, workdir, named):
    put("north/in/a.csv", "n\n1\n")
    put("south/in/s.csv", "n\n2\n")
    inside("north", named and "north").run()
    if named:
        shutil.move(workdir / "north", workdir / "northern")
    inside("south", named and "south").run()
    shutil.rmtree(workdir / "north", ignore_errors=True)
    put("in/a.csv", "n\n3\n")
    assert "already has a file of this name" in str(failure(inside("south", named and "south")))
    assert numbers(sqlite) == [1, 2]


def test_a_new_project_asks_before_it_takes_the_place_of_an_unlike_one(inside, sqlite, workdir):
    put("north/in/a.csv", "n\n1\n")
    put("south/in/s.csv", "n\n2\n")
    inside("north").run()
    shutil.move(workdir / "north", workdir / "northern")
    assert "--force" in str(failure(inside("south")))
    inside("south", "south").run()
    assert numbers(sqlite) == [1, 2]


def test_a_file_that_fails_just_after_a_move_is_still_the_projects(inside, sqlite, workdir):
    put("r1/in/a.csv", "n\n1\n")
    put("r1/in/b.csv", "n\n2\n")
    inside("r1").run()
    shutil.move(workdir / "r1", workdir / "r2")
    put(workdir / "r2/in/b.csv", 'n\n"3\n')
    failure(inside("r2"))
    put("in/b.csv", "n\n3\n")
    inside("r2").run()
    assert numbers(sqlite) == [1, 3]


def test_equal_files_of_two_named_projects_are_not_taken_for_one(inside):
    put("north/in/a.csv", "n\n1\n")
    put("south/in/a.csv", "n\n1\n")
    inside("north", "north").run()
    assert "an absolute path" in str(failure(inside("south", "south")))


def test_a_vanished_file_stays_kept_wherever_its_project_moves(project, sqlite):
    put("r1/in/a.csv", "n\n1\n")
    put("r1/in/b.csv", "n\n2\n")
    project("r1").run()
    os.remove("r1/in/b.csv")
    for old, new in (("r1", "r2"), ("r2", "r3")):
        shutil.move(old, new)
        project(new).run()
        assert states(project(new).run()) == {"b.csv": ("kept", "vanished")}
    project("r3").run(prune=True)
    assert numbers(sqlite) == [1]


@pytest.fixture
def shop(build, web, workdir, monkeypatch):
    """A pipeline of one name that is run in this folder, and loads one file from a server."""
    for n, name in enumerate(("north", "south", "west"), 1):
        web.put(f"{name}.csv", f"n\n{n}\n")

    def shop(folder, file, name="shop", **loader):
        (workdir / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(workdir / folder)
        return build(source=web.url + file, name=name, **{"on_missing": "delete"} | loader)

    return shop


@pytest.mark.parametrize("on_missing", ["delete", None])
def test_two_projects_of_one_name_do_not_delete_each_others_rows(shop, sqlite, on_missing):
    shop("north", "north.csv").run()
    second = shop("south", "south.csv", on_missing=on_missing)
    assert "a `name` of its own" in str(failure(second, prune=not on_missing))
    assert numbers(sqlite) == [1]
    shop("south", "south.csv", name="south").run()
    shop("north", "north.csv").run()
    assert numbers(sqlite) == [1, 2]


@pytest.mark.parametrize("how", ["moved", "lost its state", "copied and run", "copied"])
def test_a_project_replaces_its_own_source_wherever_it_is(shop, sqlite, workdir, how):
    shop("old", "north.csv").run()
    folder = "old" if how == "lost its state" else "new"
    shutil.rmtree(".ketl")
    if how == "moved":
        shutil.move(workdir / "old", workdir / "new")
    if how == "copied and run":
        assert states(shop(folder, "north.csv").run()) == {}
    if how == "copied":
        assert str(workdir / "old") in str(failure(shop(folder, "west.csv")))
    shop(folder, "west.csv").run(force=how == "copied")
    assert numbers(sqlite) == [3]


@pytest.mark.parametrize("name", ["pipeline.py", "pipeline.yaml"])
def test_two_projects_that_run_from_one_folder_keep_their_rows(sqlite, web, name):
    texts = {
        "pipeline.py": "import ketl\npipeline = ketl.Pipeline(ketl.Extractor({url!r}) >> "
        "ketl.Transformer() >> ketl.DatabaseLoader({db!r}, table='t', on_missing='delete'))",
        "pipeline.yaml": "sources:\n  t:\n    url: {url}\n"
        "loaders:\n  db:\n    url: {db}\n    on_missing: delete\n",
    }
    for n, folder in enumerate(("north", "south"), 1):
        web.put(f"{folder}.csv", f"n\n{n}\n")
        put(f"{folder}/etl/{name}", texts[name].format(url=f"{web.url}{folder}.csv", db=sqlite.url))
    commands.ketl("run", f"north/etl/{name}")
    assert "a `name` of its own" in commands.ketl("run", f"south/etl/{name}", code=1).all
    assert numbers(sqlite) == [1]


def test_a_batch_does_not_replace_another_pipelines(build, sqlite):
    def send(name, n):
        source = ketl.RuntimeSource(name="s", identifiers=["run_id"])
        build(source=source, name=name).run(ketl.Batch([{"n": n}], run_id="a"))

    send("p", 1)
    with pytest.raises(ketl.RunFailed, match="already has a file of this name"):
        send("q", 2)
    assert numbers(sqlite) == [1]


def test_a_copy_without_the_old_snapshot_needs_force(project, sqlite):
    put("release1/in/1.csv", "n\n1\n")
    put("release2/in/2.csv", "n\n2\n")
    project("release1", newest=True).run()
    assert "--force" in str(failure(project("release2", newest=True)))
    project("release2", newest=True).run(force=True)
    assert numbers(sqlite) == [2]


@pytest.mark.parametrize("relative", [True, False])
def test_a_neighbour_that_moves_keeps_its_rows(build, sqlite, workdir, monkeypatch, relative):
    def run(folder, name, **options):
        monkeypatch.chdir(workdir / folder)
        build(source="in/" if relative else str(workdir / folder / "in"), name=name).run(**options)

    put("north/in/n.csv" if relative else "north/in/s.csv", "n\n1\n")
    put("south/in/s.csv", "n\n2\n")
    run("south", "south")
    run("north", "north")
    run("south", "south/pipeline")
    shutil.move(workdir / "north", workdir / "north2")
    run("south", "south/pipeline", prune=True)
    assert numbers(sqlite) == [1, 2]


def test_a_copy_that_turns_its_source_absolute_doubles_nothing(build, project, sqlite, monkeypatch):
    put("r1/in/a.csv", "n\n1\n")
    put("r2/in/a.csv", "n\n5\n")
    monkeypatch.chdir("r1")
    build(name="r1/pipeline").run()
    assert "--force" in str(failure(project("r2")))
    project("r2").run(force=True)
    assert numbers(sqlite) == [5]


def test_a_newest_file_of_what_may_be_another_project_needs_force(build, sqlite, monkeypatch):
    source = ketl.Source(url="in/", newest=True)
    put("in/1.csv", "n\n1\n")
    build(source=source).run()
    put("second/in/2.csv", "n\n2\n")
    monkeypatch.chdir("second")
    assert "--force" in str(failure(build(source=source, name="q")))
    assert numbers(sqlite) == [1]
    build(source=source, name="q").run(force=True)
    assert numbers(sqlite) == [2]


def test_an_edit_reaches_a_vanished_file_through_its_cached_copy(build, sqlite, web):
    put(web.folder / "a.csv", "n\n5\n")
    put(web.folder / "b.csv", "n\n7\n")
    source = ketl.Source(url=web.url, glob="*.csv")
    build(Times(), source).run()
    (web.folder / "a.csv").unlink()
    build(Times(), source).run()
    build(Times(by=100), source).run()
    assert numbers(sqlite) == [500, 700]
    assert states(build(Times(by=100), source).run()) == {"a.csv": ("kept", "vanished")}


def test_with_no_copy_old_and_new_code_mix_only_if_kept(build, sqlite):
    put("in/a.csv", "n\n5\n")
    put("in/b.csv", "n\n7\n")
    build(Times()).run()
    os.remove("in/a.csv")
    assert not build(Times(by=100)).plan().ok
    assert 'on_missing="keep"' in str(failure(build(Times(by=100))))
    assert numbers(sqlite) == [5, 7]
    kept = build(Times(by=100), on_missing="keep")
    kept.run()
    assert (numbers(sqlite), status(kept).tables[0].outdated) == ([5, 700], 1)


@pytest.mark.parametrize(
    ("hook", "first", "second", "stops"),
    [
        (None, "1.234", "2.345.678", True),
        (Times(), "1", "2.5", True),
        (None, "1", "2.5", False),
        (Times(), "", "2.5", False),
    ],
)
def test_with_no_copy_a_file_keeps_an_old_reading_only_if_kept(
    build, sqlite, hook, first, second, stops
):
    put("in/a.tsv", f"k\tn\na\t{first}\n")
    build(hook).run()
    os.remove("in/a.tsv")
    put("in/b.tsv", f"k\tn\nb\t{second}\n")
    assert build(hook).plan().ok != stops
    if stops:
        assert 'on_missing="keep"' in str(failure(build(hook)))
        assert column(sqlite, "k") == ["a"]
    build(hook, **{"on_missing": "keep"} if stops else {}).run()
    assert column(sqlite, "k") == ["a", "b"]
    assert states(build(hook).run()) == {"a.tsv": ("kept", "vanished")}


# Commands and edits that would destroy


def test_keep_wins_over_prune(build, sqlite):
    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n2\n")
    build(on_missing="keep").run()
    os.remove("in/a.csv")
    assert states(build(on_missing="keep").run(prune=True)) == {"a.csv": ("kept", "vanished")}
    assert numbers(sqlite) == [1, 2]


@pytest.mark.parametrize("to", [{}, {"mode": "replace"}, {"mode": "merge", "key": "n"}], ids=str)
def test_leaving_append_asks_before_earlier_versions_go(build, sqlite, to):
    put("in/a.csv", "n\n1\n")
    build(mode="append").run()
    put("in/a.csv", "n\n2\n")
    assert "no file can give back" in build(**to).plan().failures[0].message
    assert "--prune" in str(failure(build(**to), force=True))
    assert numbers(sqlite) == [1]
    build(**to).run(prune=True)
    assert numbers(sqlite) == [2]


@pytest.mark.parametrize("loss", ["vanished file", "own row", "newest"])
def test_other_edits_ask_before_irreplaceable_rows_go(build, sqlite, loss):
    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n2\n")
    build().run()
    if loss == "own row":
        sqlite.execute("INSERT INTO t (n) VALUES (9)")
    else:
        os.remove("in/a.csv")
        build().run()
    before, newest = numbers(sqlite), ketl.Source(url="in/", newest=True)
    edited = build(source=newest) if loss == "newest" else build(mode="replace")
    assert "--prune" in str(failure(edited))
    assert numbers(sqlite) == before
    edited.run(prune=True)
    assert numbers(sqlite) == ([1, 2] if loss == "own row" else [2])


def test_a_version_that_comes_back_is_current_again(build, sqlite):
    for n in (1, 2, 1):
        put("in/a.csv", f"n\n{n}\n")
        report = build(mode="append").run()
    assert (states(report), report.rows) == ({"a.csv": ("loaded", "reverted")}, 0)
    newest = "SELECT id FROM _ketl_files ORDER BY loaded_at DESC LIMIT 1"
    assert sqlite.rows(f"SELECT n FROM t WHERE _ketl_file = ({newest})") == [(1,)]
    versions = trace(build(mode="append"), "a.csv")
    assert [(each["current"], each["run"] == report.run) for each in versions] == [
        (False, False),
        (True, True),
    ]
    assert states(build(mode="append").run()) == {}


@pytest.mark.parametrize("hook", [lambda _: 1 / 0, lambda _: sys.exit(3)], ids=["raise", "exit"])
def test_a_failing_on_success_fails_the_run(build, hook):
    put("in/a.csv", "n\n1\n")
    heard = []
    pipeline = build(pipeline={"on_success": hook, "on_failure": heard.append})
    with pytest.raises((ketl.HookError, SystemExit)):
        pipeline.run()
    assert [report.ok for report in (*heard, *pipeline.history())] == [False, False]
    assert status(pipeline, max_age=3600).stale


def test_a_token_in_a_released_ledger_is_scrubbed(build, sqlite, web):
    put(web.folder / "a.csv", "n\n1\n")
    url = web.url.replace("://", "://t0ken-of-mine:@")
    pipeline = build(source=ketl.Source(url=url, glob="*.csv"))
    pipeline.run()
    # As the first release stored it: in the source's URL, and not in the file's.
    for name in ("source", "origin"):
        changed = f"json_set(details, '$.{name}', '{url.replace(':@', '@')}')"
        sqlite.execute(f"UPDATE _ketl_files SET details = {changed}")
    sqlite.execute("UPDATE _ketl_files SET details = json_remove(details, '$.shared')")
    assert pipeline.run().rows == 0
    assert numbers(sqlite) == [1]
    assert "t0ken" not in json.dumps(sqlite.rows("SELECT * FROM _ketl_files"))
    assert b"t0ken" not in Path("test.db").read_bytes()


def test_rows_that_a_released_ledger_keeps_have_inputs_too(build, sqlite, monkeypatch):
    monkeypatch.setenv("TIMES", "1")
    put("rates.csv", "rate\n2\n")
    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n2\n")
    build(Rated()).run()
    sqlite.execute("UPDATE _ketl_files SET details = json_remove(details, '$.shared')")
    os.remove("in/b.csv")
    build(Rated()).run()
    put("rates.csv", "rate\n3\n")
    assert "b.csv cannot be" in str(failure(build(Rated())))
    assert numbers(sqlite) == [2, 4]


class Priced(ketl.Transformer):
    url: str = ""
    sql: str = "SELECT rate FROM zones"

    def transform(self, frame, file):
        if "duckdb" in self.url:
            with duckdb.connect(self.url.partition(":///")[2]) as connection:
                ((rate,),) = connection.execute(self.sql).fetchall()
        elif "://" in self.url:
            url = re.sub(r"^(mysql|mariadb):", r"\1+pymysql:", self.url)
            engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
            rate = pd.read_sql(self.sql, engine)["rate"][0]
        else:
            rate = pd.read_parquet("out")["rate"][0]
        return frame.assign(n=frame["n"] * int(rate))


def priced(url, zones, sql=Priced.sql, **settings):
    put("in/a.csv", "n\n5\n")
    put("zones/z.csv", "rate\n2\n")
    return lambda loader: ketl.Pipeline(
        ketl.Extractor("in/") >> Priced(url=url, sql=sql) >> loader,
        ketl.Extractor("zones/") >> ketl.Transformer() >> zones,
        **settings,
    )


def check_follows_zones(pipeline, database):
    put("zones/z.csv", "rate\n3\n")
    foretold = {table.name: table.files for table in pipeline.plan().tables}
    assert [file.reason for file in foretold["t"]] == ["input changed"]
    pipeline.run()
    assert numbers(database) == [15]
    assert states(pipeline.run()) == {}


@pytest.mark.parametrize("database", ["sqlite", "duckdb", "postgres"], indirect=True)
def test_a_table_follows_another_that_its_hook_queries(database):
    zones = ketl.DatabaseLoader(database.url, table="zones")
    pipeline = priced(database.url, zones)(ketl.DatabaseLoader(database.url, table="t"))
    pipeline.run()
    assert numbers(database) == [10]
    check_follows_zones(pipeline, database)


def test_a_table_follows_another_through_a_view(database):
    zones = ketl.DatabaseLoader(database.url, table="zones")
    build = priced(database.url, zones, sql="SELECT rate FROM rates")
    pipeline = build(ketl.DatabaseLoader(database.url, table="t"))
    pipeline.run(only="zones")
    database.execute("CREATE VIEW rates AS SELECT rate FROM zones")
    pipeline.run()
    check_follows_zones(pipeline, database)


@pytest.mark.parametrize("database", ["duckdb"], indirect=True)
def test_a_table_follows_the_file_behind_a_view(database):
    build = priced(database.url, ketl.CSVLoader("copies"), sql="SELECT rate FROM rates")
    pipeline = build(ketl.DatabaseLoader(database.url, table="t"))
    database.execute("CREATE VIEW rates AS SELECT rate FROM 'zones/z.csv'")
    pipeline.run()
    check_follows_zones(pipeline, database)


@pytest.mark.parametrize("held_open", [False, True])
def test_a_table_follows_the_file_behind_a_view_in_another_database(sqlite, held_open):
    build = priced("duckdb:///ref.duckdb", ketl.CSVLoader("copies"), sql="SELECT rate FROM rates")
    pipeline = build(ketl.DatabaseLoader(sqlite.url, table="t"))
    with duckdb.connect("ref.duckdb") as connection:
        connection.execute("CREATE VIEW rates AS SELECT rate FROM read_csv('zones/*.csv')")
        if not held_open:
            connection.close()
        pipeline.run()
        check_follows_zones(pipeline, sqlite)


def test_a_table_follows_an_output_that_its_hook_reads(sqlite):
    zones = ketl.ParquetLoader("out")
    pipeline = priced("", zones)(ketl.DatabaseLoader(sqlite.url, table="t"))
    pipeline.run(only=["ParquetLoader"])
    pipeline.run()
    check_follows_zones(pipeline, sqlite)


def test_a_hook_cannot_query_a_table_that_commits_with_its_own(sqlite):
    zones = ketl.DatabaseLoader(sqlite.url, table="zones")
    pipeline = priced(sqlite.url, zones, atomic=True)(ketl.DatabaseLoader(sqlite.url, table="t"))
    with pytest.raises(ketl.DefinitionError, match="as a lookup"):
        pipeline.run()
