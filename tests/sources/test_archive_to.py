import errno
import os
import re
import zipfile
from pathlib import Path

import pytest
import xlsxwriter

import ketl
from ketl.stores import open_filesystem
from tests.support import commands
from tests.support.projects import failure, numbers, put, states


class Doubled(ketl.Transformer):
    def transform(self, frame, file):
        return frame.assign(n=frame["n"] * 2, url=file.url)


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_text()
        for path in Path(folder).rglob("*")
        if path.is_file() and "_ketl_source_" not in path.name
    }


def inbox(**settings):
    return ketl.Extractor(ketl.Source(**{"url": "in", "archive_to": "done/", **settings}))


def route(files, database, transformer=None, table="t", **loader):
    loader = ketl.DatabaseLoader(database.url, table=table, **loader)
    return files >> (transformer or ketl.Transformer()) >> loader


def pipeline(database, transformer=None, **settings):
    return ketl.Pipeline(route(inbox(**settings), database, transformer, on_missing="delete"))


def test_an_archived_file_has_not_vanished(sqlite):
    put("in/a.csv", "n\n1\n")
    put("in/old/b.csv", "n\n2\n")
    assert pipeline(sqlite).plan().archived == {"in": ["a.csv", "old/b.csv"]}
    assert not os.path.exists("done")
    assert pipeline(sqlite).run().archived == {"in": ["a.csv", "old/b.csv"]}
    assert (files_in("in"), files_in("done")) == ({}, {"a.csv": "n\n1\n", "old/b.csv": "n\n2\n"})

    report = pipeline(sqlite).run()
    assert (states(report), report.archived, report.tables[0].unchanged) == ({}, {}, 2)
    put("in/c.csv", "n\n3\n")
    pipeline(sqlite, Doubled()).run()
    assert sorted(sqlite.rows("SELECT n, url FROM t")) == [
        (2, "in/a.csv"),
        (4, "in/old/b.csv"),
        (6, "in/c.csv"),
    ]


@pytest.mark.parametrize("settings", [{}, {"paths": ["a.csv"]}])
def test_a_new_file_of_the_same_name_is_the_next_version(sqlite, settings):
    for n in (1, 2, 2, 3):
        put("in/a.csv", f"n\n{n}\n")
        pipeline(sqlite, **settings).run()
        assert states(pipeline(sqlite, **settings).run()) == {}
        assert (numbers(sqlite), files_in("in")) == ([n], {})
    assert Path("done/a.csv").read_text() == "n\n3\n"
    assert sorted(files_in("done").values()) == ["n\n1\n", "n\n2\n", "n\n3\n"]


def test_a_file_stays_until_every_table_has_it(sqlite):
    def both(**settings):
        files = inbox(pattern=r"(?P<letter>\w)\.")
        second = route(files, sqlite, ketl.Transformer(match="*.csv", **settings), "u")
        return ketl.Pipeline(route(files, sqlite, ketl.Transformer(match="*.csv")), second)

    put("in/a.csv", "n\n1\n2\n")
    put("in/b.csv", "n\n3\n")
    put("in/c.txt", "No table takes this.")
    assert both().run(only=["t"]).archived == {}
    assert both().run(only=["u"], where={"letter": "a"}).archived == {"in": ["a.csv"]}
    assert failure(both(min_rows=2)).report.archived == {}
    assert both().run(only=["u"]).archived == {"in": ["b.csv"]}
    assert list(files_in("in")) == ["c.txt"]


def test_a_file_stays_for_another_extractor(sqlite):
    def both(**settings):
        return ketl.Pipeline(route(inbox(), sqlite), route(inbox(**settings), sqlite, table="u"))

    put("in/a.csv", "n\n1\n")
    assert both().run(only=["t"]).archived == {}
    assert "Give both the same `archive_to`" in str(failure(both(archive_to=None)))
    assert both().run().archived == {"in": ["a.csv"]}


def test_a_zip_moves_with_its_last_member_and_a_combine_with_all_files(sqlite):
    class Total(ketl.Transformer):
        def combine(self, frames):
            return frames[0].assign(n=sum(frame["n"].sum() for frame in frames))

    def publish(second):
        with zipfile.ZipFile("in/a.zip", "w") as archive:
            archive.writestr("1.csv", "n\n1\n")
            archive.writestr("2.csv", second)

    put("in/b.csv", "n\n4\n")
    publish('n\n"cut')
    files = inbox()
    both = ketl.Pipeline(route(files, sqlite), route(files, sqlite, Total(), "total"))
    assert failure(both).report.archived == {}
    publish("n\n2\n")
    assert both.run().archived == {"in": ["a.zip", "b.csv"]}
    assert states(both.run()) == {}
    assert numbers(sqlite, "total") == [7]


def test_a_workbook_moves_with_its_last_sheet(sqlite):
    os.mkdir("in")
    with xlsxwriter.Workbook("in/a.xlsx") as workbook:
        for name in ("north", "south"):
            workbook.add_worksheet(name).write_column(0, 0, ["n", 1])
    by_sheet = ketl.Pipeline(route(inbox(), sqlite, table="{sheet}"))
    assert by_sheet.run(only=["north"]).archived == {}
    assert by_sheet.plan().archived == by_sheet.run().archived == {"in": ["a.xlsx"]}
    assert states(by_sheet.run()) == {}


class Rewriting(ketl.Progress):
    """Publishes another version between the commit and the move."""

    def __init__(self, publish):
        self.publish = publish

    def advance(self, phase, files=1):
        if phase == "load":
            self.publish()


def test_a_version_that_was_not_loaded_stays(sqlite):
    put("in/a.csv", "n\n1\n")
    report = pipeline(sqlite).run(progress=Rewriting(lambda: put("in/a.csv", "n\n2\n")))
    assert (report.archived, numbers(sqlite)) == ({}, [1])
    assert (pipeline(sqlite).run().archived, numbers(sqlite)) == ({"in": ["a.csv"]}, [2])


def test_a_move_that_fails_is_made_by_the_next_run(sqlite):
    put("in/a.csv", "n\n1\n")
    blocked = Rewriting(lambda: put("done", "A file is in the folder's place."))
    assert "cannot be written" in str(failure(pipeline(sqlite), progress=blocked))
    os.remove("done")
    report = pipeline(sqlite).run()
    assert (states(report), report.archived, numbers(sqlite)) == ({}, {"in": ["a.csv"]}, [1])


@pytest.fixture
def two_disks(monkeypatch):
    def replace(path, to, real=os.replace):
        if f"{os.sep}in{os.sep}" in str(path):
            raise OSError(errno.EXDEV, "another disk")
        real(path, to)

    monkeypatch.setattr(os, "replace", replace)


def test_a_version_that_arrives_during_a_move_between_disks_is_kept(sqlite, two_disks, monkeypatch):
    def rename(path, to, real=os.rename):
        if "_ketl_moving" in str(to):
            put("in/a.csv", "n\n2\n")
        real(path, to)

    monkeypatch.setattr(os, "rename", rename)
    put("in/a.csv", "n\n1\n")
    pipeline(sqlite).run()
    pipeline(sqlite).run()
    assert (numbers(sqlite), files_in("in")) == ([2], {})


def test_a_link_or_a_file_on_another_disk_is_copied(sqlite, two_disks):
    put("in/a.csv", "n\n1\n")
    put("b.csv", "n\n2\n")
    os.symlink("../b.csv", "in/b.csv")
    pipeline(sqlite, archive_to="all/done").run()
    assert (files_in("in"), files_in("all/done")) == ({}, {"a.csv": "n\n1\n", "b.csv": "n\n2\n"})


def test_an_archived_file_needs_no_marker(sqlite):
    for name in ("a.csv", "a.ok", "b.csv"):
        put(f"in/{name}", "n\n1\n")
    assert pipeline(sqlite, marker=".ok").run().archived == {"in": ["a.csv"]}
    os.remove("in/a.ok")
    os.remove("in/b.csv")
    pipeline(sqlite, Doubled(), marker=".ok").run()
    assert numbers(sqlite) == [2]


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"archive_to": "in/done"}, "neither in it nor around it"),
        ({"archive_to": "."}, "neither in it nor around it"),
        ({"archive_to": True}, "must be a folder"),
        ({"url": "s3://bucket/in/"}, "same disk, server or store"),
        ({"url": "http://127.0.0.1/in/"}, "for a folder or a store"),
        ({"url": "in/a.csv"}, "name in `paths`"),
    ],
)
def test_bad_settings(sqlite, settings, message):
    put("in/a.csv", "n\n1\n")
    with pytest.raises(ketl.KetlError, match=message):
        pipeline(sqlite, **settings).run()


def test_two_folders_cannot_share_an_archive(sqlite):
    put("in/a.csv", "n\n1\n")
    put("other/a.csv", "n\n2\n")
    both = ketl.Pipeline(route(inbox(), sqlite), route(inbox(url="other"), sqlite, table="u"))
    assert "an `archive_to` of its own" in str(failure(both))


@pytest.mark.parametrize("second", ["done", "."])
def test_two_pipelines_cannot_share_an_archive(sqlite, second):
    put("in/a.csv", "n\n1\n")
    put("other/b.csv", "n\n2\n")
    pipeline(sqlite, archive_to="all/done").run()
    files = inbox(url="other", archive_to=f"all/{second}")
    error = failure(ketl.Pipeline(route(files, sqlite, table="u"), name="other"))
    assert "the archive of another folder" in str(error)
    assert list(files_in("all")) == ["done/a.csv"]


def test_plan_and_run_say_what_moves():
    put("in/a.csv", "n\n1\n")
    put(
        "pipeline.py",
        "import ketl\n"
        "files = ketl.Extractor(ketl.Source(url='in', archive_to='done'))\n"
        "loader = ketl.DatabaseLoader('sqlite:///out.db', table='t')\n"
        "pipeline = ketl.Pipeline(files >> ketl.Transformer() >> loader)\n",
    )
    assert "archive a.csv" in commands.ketl("plan", "pipeline.py").out
    assert "archived 1 file" in commands.ketl("run", "pipeline.py").out


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure", "ftp", "sftp"])
def test_stores(kind, request, sqlite):
    place, name = request.getfixturevalue(kind), "in/2031/a[1].csv"
    settings = {"url": place.url + "in/", "archive_to": place.url + "all/done/"}

    def run(transformer=None, **options):
        return pipeline(sqlite, transformer, storage_options=place.options, **settings).run(
            **options
        )

    place.put(name, "n\n1\n")
    assert run(progress=Rewriting(lambda: place.put(name, "n\n2\n"))).archived == {}
    run()
    archived, claim = place.keys()
    assert archived == "all/done/2031/a[1].csv"
    place.put(name, "n\n3\n")
    run()
    assert list(map(place.get, place.keys())) == [b"n\n3\n", b"n\n2\n", place.get(claim)]
    assert states(run()) == {}
    run(Doubled(), force=True)
    assert numbers(sqlite) == [6]
    place.put("other/b.csv", "n\n4\n")
    settings["url"] = place.url + "other/"
    with pytest.raises(ketl.KetlError, match="the archive of another folder"):
        run()


@pytest.mark.parametrize("kind", ["s3", "gcs", "azure"])
def test_an_object_that_is_overwritten_just_before_its_delete_stays(
    kind, request, sqlite, monkeypatch
):
    place = request.getfixturevalue(kind)
    filesystem = type(open_filesystem(place.url, place.options)[0])

    def delete_version(self, entry, real=filesystem.delete_version):
        if entry.path.endswith("in/a.csv"):
            place.put("in/a.csv", "n\n2\n")
        return real(self, entry)

    monkeypatch.setattr(filesystem, "delete_version", delete_version)
    place.put("in/a.csv", "n\n1\n")
    urls = {"url": place.url + "in/", "archive_to": place.url + "done/"}
    report = pipeline(sqlite, storage_options=place.options, **urls).run()
    if kind == "gcs":  # Its emulator ignores conditions.
        (deleted,) = [url for method, url in place.requests if method == "DELETE"]
        assert re.search(r"ifGenerationMatch=\d+", deleted)
    else:
        assert (report.archived, place.get("in/a.csv")) == ({}, b"n\n2\n")


def test_a_store_that_ignores_conditions_is_refused(s3, sqlite, monkeypatch):
    from moto.s3.responses import S3Response

    def delete_object(self, real=S3Response.delete_object):
        self.headers = {k: v for k, v in self.headers.items() if k.lower() != "if-match"}
        return real(self)

    monkeypatch.setattr(S3Response, "delete_object", delete_object)
    s3.put("in/a.csv", "n\n1\n")
    urls = {"url": s3.url + "in/", "archive_to": s3.url + "done/"}
    assert "write_once=True" in str(failure(pipeline(sqlite, storage_options=s3.options, **urls)))
    assert s3.get("in/a.csv") == b"n\n1\n"
    options = s3.options | {"write_once": True}
    assert pipeline(sqlite, storage_options=options, **urls).run().archived
