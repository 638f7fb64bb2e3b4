import os
import subprocess
import sys
import time
from io import FileIO
from pathlib import Path

import pytest

import ketl
from ketl.extract import extract
from ketl.sources import local
from ketl.state.home import Home


def write(*paths, text="id\n1\n"):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def paths(*given, **settings):
    extractor = ketl.Extractor(*given or [ketl.Source(url="data", **settings)])
    return [file.path for file in extractor.extract()]


def listing(source, **options):
    with Home() as home:
        [[found]] = extract([ketl.Extractor(source)], home, **options)
    return found


def test_a_folder_is_read_in_place_in_natural_order():
    write("data/10.csv", "data/9.csv", "data/sub/a.csv")
    files = ketl.Extractor("data/").extract()
    assert [file.path for file in files] == ["9.csv", "10.csv", "sub/a.csv"]
    assert files[0].local_path == Path("data/9.csv").absolute()
    assert (files[0].url, files[0].size) == ("data/9.csv", 5)


def test_every_spelling_of_a_location():
    write("my data/a.csv", "my data/b.txt")
    folder = Path("my data").absolute()
    assert (
        paths(folder) == paths(folder.as_uri()) == paths(f"file://{folder}") == ["a.csv", "b.txt"]
    )
    assert paths("my data/*.csv") == paths("my data/a.csv") == ["a.csv"]
    assert paths("*/*.txt") == ["my data/b.txt"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"glob": "*.csv"}, ["data.csv"]),
        ({"glob": "my/path/*.txt"}, ["my/path/data.txt"]),
        ({"glob": "**/*.csv"}, ["data.csv", "my/path/data.csv"]),
        ({"glob": "*/**"}, ["my/path/data.csv", "my/path/data.txt"]),
        ({"glob": ["*.CSV", "*.csv"]}, ["UP.CSV", "data.csv"]),
        ({"glob": "absent/*"}, []),
        ({"exclude": "my/**"}, ["UP.CSV", "data.csv"]),
        ({"exclude": "my"}, ["UP.CSV", "data.csv"]),
        ({"exclude": "./m*/"}, ["UP.CSV", "data.csv"]),
        ({"extensions": ["csv"]}, ["UP.CSV", "data.csv", "my/path/data.csv"]),
    ],
)
def test_globs(settings, expected):
    write("data/data.csv", "data/UP.CSV", "data/my/path/data.csv", "data/my/path/data.txt")
    assert paths(**settings) == expected


def test_odd_names_are_opaque():
    names = sorted(["a b.csv", "a%20b.csv", "a#1.csv", "a+b.csv", "a[1].csv", "a1.csv", "é?.csv"])
    for name in names:
        write(f"data/{name}", text=name)
    for source in ("data", ketl.Source(url="data", paths=names)):
        files = ketl.Extractor(source).extract()
        assert sorted(file.local_path.read_text() for file in files) == names
    assert paths("data/a[1].csv") == ["a[1].csv"]


def test_litter_and_ketls_own_files_are_no_data(monkeypatch):
    write("a.csv", ".DS_Store", "~$b.xlsx", "__MACOSX/a.csv", "._a.csv", "_ketl_ledger.json")
    write(".ketl/x.csv", ".ipynb_checkpoints/a-checkpoint.csv")
    write("_temporary/0/part-0.csv", "_started_42", "_committed_42", "old_$folder$")
    monkeypatch.setenv("KETL_HOME", "state")
    assert paths(".") == paths(".") == ["a.csv"]


def test_links_are_followed_but_not_in_circles():
    write("data/a.csv", "other/b.csv")
    os.symlink("../other", "data/linked")
    os.symlink(".", "data/again")
    os.symlink("nowhere", "data/broken.csv")
    found = listing("data")
    assert [file.path for file in found.files] == ["a.csv", "linked/b.csv"]
    assert [remote.path for remote, _ in found.failed] == ["broken.csv"]


def test_a_missing_folder_fails_the_source_and_a_missing_path_fails_itself():
    for source in ("data", ketl.Source(url="data", paths=["a.csv"])):
        assert "does not exist" in str(listing(source).error)
    write("data/a.csv")
    source = ketl.Source(url="data", paths=["a.csv", "b.csv"])
    found = listing(source)
    assert (found.error, len(found.files), found.failed[0][0].path) == (None, 1, "b.csv")
    with pytest.raises(ketl.SourceError, match=r"b\.csv"):
        paths(source)


def test_a_rewrite_with_the_same_size_and_time_is_seen():
    write("data/a.csv", text="id\n1\n")
    before = os.stat("data/a.csv")
    time.sleep(0.03)
    [first] = ketl.Extractor("data").extract()
    write("data/a.csv", text="id\n2\n")
    os.utime("data/a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    [second] = ketl.Extractor("data").extract()
    assert first.sha256 != second.sha256
    with pytest.raises(ketl.SourceError, match="changed while"):
        first.check_unchanged()


def test_a_stamp_spares_the_hash_only_once_the_clock_has_moved_on(monkeypatch):
    write("data/a.csv")
    written, opened = os.stat("data/a.csv").st_ctime_ns, []
    monkeypatch.setattr(
        local, "open", lambda path, *_, **__: opened.append(path) or FileIO(path), False
    )
    for delay, hashes in [(0, 1), (0, 2), (5 * 10**9, 3), (5 * 10**9, 3)]:
        monkeypatch.setattr(local.time, "time_ns", lambda delay=delay: written + delay)
        paths()
        assert len(opened) == hashes


def test_a_pattern_gives_meta_and_leaves_out_the_rest():
    write("data/yellow/yellow_2019-01.csv", "data/green/2020-02.csv", "data/notes.txt")
    write("data/green/2020-02.csv.bak")
    source = ketl.Source(
        url="data", pattern=r"(?P<asset>.*)/.*(?P<year>\d{4})-(?P<month>\d{2})\.csv"
    )
    found = listing(source, where={"year": "2019"})
    assert [f.meta for f in found.files] == [{"asset": "yellow", "year": "2019", "month": "01"}]
    assert [remote.path for remote in found.skipped] == ["green/2020-02.csv"]
    assert found.unmatched == ["green/2020-02.csv.bak", "notes.txt"]


def test_a_name_is_in_meta_only_where_an_asset_is_asked_for():
    write("data/a.csv")
    extractor = ketl.Extractor(ketl.Source(url="data", name="taxis", meta={"city": "NYC"}))
    with Home() as home:
        [[plain]] = extract([extractor], home, where={"asset": "taxis"})
        [[named]] = extract([extractor], home, assets=[extractor])
    assert plain.files[0].meta == {"city": "NYC"}
    assert named.files[0].meta == {"city": "NYC", "asset": "taxis"}


def test_newest_by_name_or_time():
    write("data/9.csv", "data/10.csv")
    os.utime("data/10.csv", (1, 1))
    assert paths(newest=True) == ["10.csv"]
    assert paths(newest="modified") == ["9.csv"]


def test_files_wait_for_their_markers():
    write("data/a.csv", "data/a.marker", "data/b.csv", "data/b.csv.marker", "data/c.csv")
    for settings in ({}, {"glob": "*.csv"}, {"paths": ["a.csv", "b.csv", "c.csv"]}):
        found = listing(ketl.Source(url="data", marker=".marker", **settings))
        assert [file.path for file in found.files] == ["a.csv", "b.csv"]
        assert ([remote.path for remote in found.waiting], found.unmatched) == (["c.csv"], [])
    assert paths(marker=".marker", newest=True) == ["b.csv"]


def test_a_folder_marker_covers_its_partitions_and_no_other_folder():
    write("data/_SUCCESS", "data/a.csv", "data/year=1/b.csv", "data/late/c.csv")
    assert paths(marker="_SUCCESS") == ["a.csv", "year=1/b.csv"]


def test_selects_judges_files_that_have_gone():
    class Recent(ketl.Extractor):
        def select(self, remote):
            return remote.meta["year"] > "2000"

    write("data/2020.csv")
    source = ketl.Source(url="data", glob="*", pattern=r"(?P<year>\d+)", exclude="*.tmp")
    with Home() as home:
        [[found]] = extract([Recent(source, members="*.csv")], home, fetch=False)
    assert not found.files
    for path, member in [("2019.csv", ""), ("2019.zip", "a.csv"), ("2019.txt.gz", "2019.txt")]:
        assert found.selects(ketl.RemoteFile(path), member)
    for path in ("1999.csv", "old/2019.csv", "x.csv", "2019.tmp"):
        assert not found.selects(ketl.RemoteFile(path), "")
    assert not found.selects(ketl.RemoteFile("2019.zip"), "a.txt")


def test_hooks_keep_their_state_and_their_tracebacks():
    class Counted(ketl.Source):
        def __init__(self):
            self.url, self.calls = "data", 0

        def files(self):
            self.calls += 1
            yield ketl.RemoteFile("a.csv", meta={"n": 1 // (2 - self.calls)})

    write("data/a.csv")
    source = Counted()
    assert ketl.Extractor(source).extract()[0].meta == {"n": 1}
    with pytest.raises(ketl.HookError, match=r"Counted\.files") as caught:
        paths(source)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_an_own_fetch_of_a_local_file_goes_through_the_cache():
    class Upper(ketl.Extractor):
        def fetch(self, remote, target):
            target.write_text(Path(remote.url).read_text().upper())

    for text in ("one", "two"):
        write("data/a.csv", text=text)
        assert Upper("data").extract()[0].local_path.read_text() == text.upper()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ketl.Extractor(), "nothing to extract"),
        (lambda: ketl.Extractor(ketl.Source), r"Write Source\(\)"),
        (lambda: ketl.Extractor(ketl.Source(glob="*")), "needs a `url`"),
        (lambda: ketl.Extractor(ketl.Source(url="data", pattern="*.csv")), "goes in `glob`"),
        (lambda: ketl.Extractor(ketl.Source(url="data", glob="../*")), "leads out"),
        (lambda: ketl.Extractor(ketl.API()), "has no sources"),
        (lambda: ketl.Extractor(ketl.API(sources=["data"], rate_limit=0)), "rate_limit"),
        (lambda: ketl.Extractor("data", max_age="1h"), "max_age"),
        (lambda: ketl.Extractor("data", member="a"), "Did you mean 'members'"),
    ],
)
def test_wrong_definitions(make, words):
    with pytest.raises(ketl.DefinitionError, match=words):
        make().extract()


def test_local_files_need_no_heavy_imports():
    write("data/a.csv")
    code = (
        "import sys, ketl; assert ketl.Extractor('data/*.csv').extract();"
        "print({'requests', 'pandas', 'pyarrow', 'fsspec'} & set(sys.modules))"
    )
    env = {**os.environ, "PYTHONPATH": str(Path(ketl.__file__).parent.parent)}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("9..10", ["9", "10"]),
        ("..9", ["2", "9"]),
        ("2031-01-31..", ["2031-01-31T23", "2031-02-01"]),
        ("2031-01-01..2031-01-31", ["2031-01-01", "2031-01-31T23"]),
        ("2031-01..2031-01", ["2031-01-01", "2031-01-31T23"]),
        ("10..9", []),
    ],
)
def test_where_takes_an_inclusive_range(wanted, expected):
    write(*(f"{at}.csv" for at in (2, 9, 10, 100, "2031-01-01", "2031-01-31T23", "2031-02-01")))
    source = ketl.Source(url=".", pattern=r"(?P<at>.*)\.csv")
    with Home() as home:
        [[found]] = extract([ketl.Extractor(source)], home, where={"at": wanted})
    assert [file.meta["at"] for file in found.files] == expected
