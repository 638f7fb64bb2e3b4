from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import ketl
from ketl.testing import transform
from tests.support.projects import failure, put, states

READS = []


class Zones(ketl.Transformer):
    def transform(self, frame, file):
        READS.append(file.name)
        return frame


class Trips(ketl.Transformer):
    def transform(self, frame, file):
        return frame.merge(self.lookup("zones"), on="zone", how="left")


@pytest.fixture
def build(sqlite):
    def build(zones="zones.csv", **settings):
        trips = Trips(lookups={"zones": ketl.Extractor(zones) >> Zones()})
        source = ketl.Source(url="in/", pattern=r"(?P<part>\w)\.csv")
        loader = ketl.DatabaseLoader(sqlite.url, **{"table": "t"} | settings)
        return ketl.Pipeline(ketl.Extractor(source) >> trips >> loader, name="p")

    READS.clear()
    put("zones.csv", "zone,name\n01,North\n02,South\n")
    put("in/a.csv", "zone\n01\n")
    put("in/b.csv", "zone\n02\n")
    return build


def names(database):
    return sorted(row["name"] for row in database.table("t"))


def test_a_new_file_loads_alone_and_a_changed_lookup_reloads(build, sqlite):
    build().run()
    assert states(build().run()) == {}
    put("in/c.csv", "zone\n01\n01\n")
    assert states(build().run()) == {"c.csv": ("loaded", "new")}
    put("zones.csv", "zone,name\n01,Nord\n02,South\n")
    assert {file.notes[0] for file in build().plan().tables[0].files} == {
        "the lookup zones changed"
    }
    build().run()
    assert names(sqlite) == ["Nord", "Nord", "Nord", "South"]
    assert len(READS) == 3


def test_it_is_fetched_and_read_once_for_all_tables_whatever_where_says(build, sqlite, web):
    put(web.folder / "zones.csv", "zone,name\n01,North\n")
    build(f"{web.url}zones.csv", table="t_{part}").run(where={"part": "a..b"})
    assert (len(sqlite.tables()), len(READS), len(web.requests)) == (2, 1, 1)


@pytest.mark.parametrize("content", [None, 'zone,name\n01,"North\n'], ids=["gone", "broken"])
def test_a_failed_lookup_holds_the_table(build, sqlite, workdir, content):
    build().run()
    put("in/c.csv", "zone\n01\n01\n")
    put("zones.csv", content) if content else (workdir / "zones.csv").unlink()
    assert "zones.csv" in str(failure(build()))
    assert names(sqlite) == ["North", "South"]


def test_it_reaches_workers(build, sqlite):
    build().run(workers=2)
    assert names(sqlite) == ["North", "South"]
    with ProcessPoolExecutor(1, get_context("spawn")) as cluster:
        assert build().run(force=True, executor=cluster).rows == 2
    assert names(sqlite) == ["North", "South"]
    assert states(build().run()) == {}


def test_it_works_in_tests_and_names_its_mistakes(build):
    (trips,) = build().routes[0].transformers
    assert transform(trips, "zone\n02\n")["name"].tolist() == ["South"]
    with pytest.raises(ketl.KetlError, match="no lookup 'zones'"):
        transform(Trips(), "zone\n02\n")
    bare = Trips(lookups={"zones": ketl.Extractor("zones.csv")})
    with pytest.raises(ketl.DefinitionError, match="one extractor and its transformers"):
        ketl.Pipeline(ketl.Extractor("in/") >> bare >> ketl.CSVLoader("out"))
