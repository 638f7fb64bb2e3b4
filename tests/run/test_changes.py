import os
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import ketl
from tests.support.projects import failure, numbers, put, states


@pytest.fixture
def build(sqlite):
    def build(*sources, transformer=None, name="p", **loader):
        extractor = ketl.Extractor(*(sources or ["in"]))
        loader = ketl.DatabaseLoader(sqlite.url, **{"table": "t"} | loader)
        return ketl.Pipeline(extractor >> (transformer or ketl.Transformer()) >> loader, name=name)

    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n2\n")
    return build


class Times(ketl.Transformer):
    by: int = 1

    def transform(self, frame, file):
        if (frame["n"] == 13).any():
            raise ValueError("unlucky")
        return frame.assign(n=frame["n"] * self.by)


def test_only_what_changed_is_loaded(build, sqlite):
    assert build().run().rows == 2
    Path("in/a.csv").touch()
    assert states(build().run()) == {}

    before = os.stat("in/a.csv")
    put("in/a.csv", "n\n7\n")
    os.utime("in/a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    put("in/0.csv", "n\n3\n")
    os.utime("in/0.csv", (0, 0))
    assert states(build().run()) == {"a.csv": ("loaded", "changed"), "0.csv": ("loaded", "new")}
    assert numbers(sqlite) == [2, 3, 7]

    put("in/a.csv", "n\n")
    shutil.rmtree(".ketl")
    assert states(build().run()) == {"a.csv": ("loaded", "changed")}
    assert numbers(sqlite) == [2, 3]


def test_a_plan_says_why_and_writes_nothing(build, sqlite):
    assert states(build().plan())["a.csv"] == ("loaded", "new")
    assert not Path("test.db").exists()
    build().run()
    os.remove("in/b.csv")
    plan = build(transformer=Times(by=2), on_missing="delete").plan()
    assert states(plan) == {"a.csv": ("loaded", "code changed"), "b.csv": ("removed", "vanished")}
    assert numbers(sqlite) == [1, 2]


def test_a_vanished_file_is_kept_until_pruned(build, sqlite):
    build().run()
    os.remove("in/b.csv")
    assert states(build().run()) == {"b.csv": ("kept", "vanished")}
    assert numbers(sqlite) == [1, 2]
    assert states(build().run(prune=True)) == {"b.csv": ("removed", "vanished")}
    assert numbers(sqlite) == [1]


def test_a_file_moved_to_another_source_is_not_doubled(build, sqlite):
    sources = ["in", ketl.Source(url="done", allow_empty=True)]
    Path("done").mkdir()
    build(*sources).run()
    os.rename("in/a.csv", "done/a.csv")
    os.rename("in/b.csv", "done/c.csv")
    assert set(states(build(*sources).run()).values()) == {("loaded", "moved")}
    assert numbers(sqlite) == [1, 2]


class Yearly(ketl.Source):
    url = "in"
    which = "a"

    def files(self):
        yield ketl.RemoteFile(f"{self.which}.csv")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (ketl.Source(url="in", glob="a*"), ketl.Source(url="in", glob="b*")),
        (ketl.Source(url="in", paths=["a.csv"]), ketl.Source(url="other")),
        (Yearly(), Yearly(which="b")),
    ],
    ids=["glob", "url", "files()"],
)
def test_deselected_rows_need_a_decision(build, sqlite, before, after):
    put("other/b.csv", "n\n2\n")
    build(before).run()
    message = str(failure(build(after)))
    assert all(word in message for word in ("a.csv", "on_missing", "--prune"))
    assert numbers(sqlite) == [1]
    build(after, on_missing="keep").run()
    assert numbers(sqlite) == [1, 2]
    build(after).run(prune=True)
    assert numbers(sqlite) == [2]


def test_deselected_rows_stay_until_their_successor_loads(build, sqlite):
    build().run()
    put("next/a.csv", 'n\n"5\n')
    failure(build("next", on_missing="delete"))
    assert numbers(sqlite) == [1, 2]
    put("next/a.csv", "n\n5\n")
    build("next", on_missing="delete").run()
    assert numbers(sqlite) == [5]


@pytest.mark.parametrize("settings", [{"on_missing": "delete"}, {"mode": "replace"}])
def test_an_empty_or_failed_listing_deletes_nothing(build, sqlite, settings):
    build(**settings).run()
    assert "no file matches" in str(failure(build(ketl.Source(url="in", glob="*.cvs"), **settings)))
    shutil.rmtree("in")
    failure(build(**settings))
    Path("in").mkdir()
    assert build(**settings).run().ok
    assert numbers(sqlite) == [1, 2]


def test_a_source_that_never_matched_fails_unless_allowed(build, sqlite):
    Path("empty").mkdir()
    assert "allow_empty" in str(failure(build("in", "empty")))
    assert numbers(sqlite) == [1, 2]
    assert build("in", ketl.Source(url="empty", allow_empty=True)).run().ok


def test_the_newest_match_replaces_the_one_before(build, sqlite):
    source = ketl.Source(url="in", newest=True)
    build(source).run()
    assert numbers(sqlite) == [2]
    put("in/c.csv", 'n\n"3\n')
    failure(build(source))
    assert numbers(sqlite) == [2]
    put("in/c.csv", "n\n3\n")
    build(source).run()
    assert numbers(sqlite) == [3]


def test_a_member_that_leaves_its_archive_takes_its_rows(build, sqlite):
    def pack(**members):
        with zipfile.ZipFile("zips/all.zip", "w") as archive:
            for name, n in members.items():
                archive.writestr(f"{name}.csv", f"n\n{n}\n")

    Path("zips").mkdir()
    pack(a=1, b=2, c=3)
    build("zips").run()
    pack(a=1, b=20)
    assert states(build("zips").run()) == {
        "all.zip/b.csv": ("loaded", "changed"),
        "all.zip/c.csv": ("removed", "vanished"),
    }
    put("zips/all.zip", "not an archive")
    failure(build("zips", on_missing="delete"))
    assert numbers(sqlite) == [1, 20]


def test_a_failed_file_holds_back_no_other_except_in_a_reload(build, sqlite):
    build(transformer=Times()).run()
    put("in/a.csv", "n\n13\n")
    put("in/b.csv", "n\n4\n")
    error = failure(build(transformer=Times()))
    assert "a.csv" in str(error)
    assert isinstance(error.report.failures[0].error.__cause__, ValueError)
    assert numbers(sqlite) == [1, 4]

    report = failure(build(transformer=Times(by=10))).report
    assert states(report)["b.csv"] == ("held", "code changed")
    assert numbers(sqlite) == [1, 4]
    put("in/a.csv", "n\n1\n")
    build(transformer=Times(by=10)).run()
    assert numbers(sqlite) == [10, 40]


def test_force_decides_types_anew(build, sqlite):
    build().run()
    put("in/a.csv", "n\n1C\n")
    assert "1C" in str(failure(build()))
    build().run(force=True)
    assert numbers(sqlite) == ["1C", "2"]


def test_a_renamed_pipeline_doubles_nothing_and_takes_over(build, sqlite):
    build().run()
    assert build(name="q").run().rows == 0
    os.remove("in/b.csv")
    build(name="q", on_missing="delete").run()
    assert numbers(sqlite) == [1]


@pytest.mark.parametrize("name", ["p", "q"])
def test_two_projects_never_get_each_others_rows(build, sqlite, monkeypatch, name):
    build().run()
    put("second/in/a.csv", "n\n8\n")
    put("second/in/c.csv", "n\n9\n")
    monkeypatch.chdir("second")
    assert "already has a file of this name" in str(failure(build(name=name, on_missing="delete")))
    assert numbers(sqlite) == [1, 2, 9]


def test_a_table_that_no_file_leads_to_any_more_is_emptied(build, sqlite):
    source = ketl.Source(url="in", pattern=r"(?P<part>\w)\.csv")
    build(source, table="t_{part}", on_missing="delete").run()
    os.remove("in/b.csv")
    build(source, table="t_{part}", on_missing="delete").run()
    assert (numbers(sqlite, "t_a"), numbers(sqlite, "t_b")) == ([1], [])


@pytest.mark.parametrize("loader", [{}, {"on_missing": "delete"}, {"mode": "replace"}])
def test_where_deletes_only_the_rows_of_files_that_fit(build, sqlite, loader):
    put("in/c.csv", "n\n3\n")
    pipeline = build(ketl.Source(url="in", pattern=r"(?P<part>\w)\.csv"), **loader)
    pipeline.run()
    os.remove("in/b.csv")
    os.remove("in/c.csv")
    pipeline.run(where={"part": "a..b"}, prune=not loader)
    assert numbers(sqlite) == [1, 3]
    pipeline.run(prune=not loader)
    assert numbers(sqlite) == [1]


def test_where_and_only_take_nothing_for_vanished(build, sqlite):
    source = ketl.Source(url="in", pattern=r"(?P<part>\w)\.csv")
    build(source, on_missing="delete").run()
    put("in/a.csv", "n\n10\n")
    put("in/b.csv", "n\n20\n")
    build(source, on_missing="delete").run(where={"part": "a"})
    assert numbers(sqlite) == [2, 10]

    build(source, table="t_{part}").run(only="t_b")
    assert sqlite.tables() == ["t", "t_b"]
    with pytest.raises(ketl.DefinitionError, match="t_c"):
        build(source, table="t_{part}").run(only="t_c")


def test_a_history_takes_a_rotated_file_once(build, sqlite):
    build(mode="append").run()
    os.rename("in/a.csv", "in/a-old.csv")
    put("in/a.csv", "n\n3\n")
    build(mode="append").run()
    build(mode="append", transformer=Times(by=10)).run(force=True)
    assert numbers(sqlite) == [1, 2, 3]


def test_a_file_written_while_it_is_read_is_not_committed(build, sqlite):
    class Meddling(ketl.Transformer):
        def transform(self, frame, file):
            put("in/a.csv", "n\n1\n5\n")
            return frame

    assert "changed while" in str(failure(build(transformer=Meddling())))
    assert numbers(sqlite) == [2]


class Total(ketl.Transformer):
    def combine(self, frames):
        return pd.DataFrame({"n": [pd.concat(frames)["n"].sum()]})


def test_a_combined_result_is_one_unit(build, sqlite):
    build(transformer=Total()).run()
    assert build(transformer=Total()).run().rows == 0
    put("in/c.csv", "n\n10\n")
    build(transformer=Total(), name="renamed").run()
    assert numbers(sqlite) == [13]
    put("in/a.csv", 'n\n"1\n')
    put("in/b.csv", "n\n5\n")
    failure(build(transformer=Total(), name="renamed"))
    assert numbers(sqlite) == [13]


def test_a_combined_result_keeps_a_vanished_input_or_asks(build, sqlite):
    build(transformer=Total()).run()
    os.remove("in/b.csv")
    build(transformer=Total()).run()
    assert numbers(sqlite) == [3]
    put("in/a.csv", "n\n5\n")
    assert "--prune" in str(failure(build(transformer=Total())))
    assert numbers(sqlite) == [3]
    build(transformer=Total()).run(prune=True)
    assert numbers(sqlite) == [5]


def test_a_file_that_moves_to_another_folder_takes_its_output_along():
    put("in/new/a.csv", "n\n1\n")
    put("in/new/b.csv", "n\n2\n")
    put("in/copy/b.csv", "n\n2\n")
    pipeline = ketl.Pipeline(ketl.Extractor("in") >> ketl.Transformer() >> ketl.CSVLoader("out"))
    pipeline.run()
    os.renames("in/new/a.csv", "in/done/a.csv")
    os.remove("in/new/b.csv")
    pipeline.run()
    outputs = sorted(path.as_posix() for path in Path("out").glob("[a-z]*/*.csv"))
    assert outputs == ["out/copy/b.csv", "out/done/a.csv", "out/new/b.csv"]
