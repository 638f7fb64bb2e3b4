import subprocess
import sys
import time

import pytest

import ketl
from tests.support.projects import failure, numbers, put


class Counting(ketl.Transformer):
    by: int = 1

    def __init__(self, **settings):
        super().__init__(**settings)
        self.seen = []

    def transform(self, frame, file):
        self.seen.append(file.name)
        return frame.assign(n=frame["n"] * self.by)


@pytest.fixture
def into(sqlite):
    return lambda table, **settings: ketl.DatabaseLoader(sqlite.url, table=table, **settings)


def test_fan_in_and_fan_out_do_each_thing_once(web, sqlite, into):
    one, two = (
        ketl.Extractor(web.put("a.csv", "n\n1\n")),
        ketl.Extractor(web.put("b.csv", "n\n2\n")),
    )
    first, second = Counting(), Counting(by=10)
    ketl.Pipeline(
        [one, two] >> first >> [into("x"), into("y"), second >> into("z")],
        one >> Counting(by=5) >> into("x"),
    ).run()
    assert sorted(web.downloads) == sorted(first.seen) == sorted(second.seen) == ["a.csv", "b.csv"]
    assert [numbers(sqlite, table) for table in "xyz"] == [[1, 2, 5], [1, 2], [10, 20]]


def test_a_file_that_two_extractors_bring_is_loaded_once(sqlite, into):
    put("in/a.csv", "n\n1\n")
    ketl.Pipeline([ketl.Extractor("in"), ketl.Extractor("in")] >> Counting() >> into("t")).run()
    assert numbers(sqlite) == [1]


def test_removing_one_of_two_routes_removes_its_rows(sqlite, into):
    put("in/a.csv", "n\n1\n")
    ketl.Pipeline(ketl.Extractor("in") >> [Counting(), Counting(by=2)] >> into("t")).run()
    ketl.Pipeline(ketl.Extractor("in") >> Counting(by=2) >> into("t")).run()
    assert numbers(sqlite) == [2]


def test_different_transformers_fan_in_to_a_join(sqlite, into):
    class Join(ketl.Transformer):
        def combine(self, frames):
            return frames["a.csv"].merge(frames["b.json"], on="id")

    put("in/a.csv", "id,n\n1,5\n")
    put("in/b.json", '[{"id": 1, "town": "Ely"}]')
    readers = [Counting(match="*.csv", by=2), ketl.JSONTransformer(match="*.json")]
    ketl.Pipeline(ketl.Extractor("in") >> readers >> Join() >> into("t")).run()
    assert sqlite.table("t") == [{"id": 1, "n": 10, "town": "Ely"}]


def test_wiring_is_a_value_that_can_be_reused(sqlite, into):
    put("in/a.csv", "n\n1\n")
    start = ketl.Extractor("in") >> ketl.Transformer()
    start >> into("never")
    ketl.Pipeline(start >> into("t")).run()
    assert sqlite.tables() == ["t"]


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda into: into("t") >> ketl.Transformer(), "cannot follow loaders"),
        (lambda into: ketl.Extractor("in") >> into("t"), r"ketl\.Transformer\(\)"),
        (lambda into: ketl.Extractor("in") >> ketl.Transformer, r"Write Transformer\(\)"),
        (lambda into: ketl.Source(url="in") >> ketl.Transformer(), r"inside ketl\.Extractor"),
        (lambda into: ketl.Extractor("in") >> [], "empty list"),
        (lambda into: ketl.Pipeline(ketl.Extractor("in") >> ketl.Transformer()), "end at a loader"),
        (lambda into: ketl.Transformer(na_value=["D"]), "Did you mean 'na_values'"),
    ],
)
def test_a_mistake_fails_where_it_is_written(into, write, words):
    with pytest.raises(ketl.DefinitionError, match=words):
        write(into)


def test_loaders_of_one_table_must_agree(into):
    put("in/a.csv", "n\n1\n")
    loaders = [into("t"), into("t", mode="append")]
    with pytest.raises(ketl.DefinitionError, match="mode"):
        ketl.Pipeline(ketl.Extractor("in") >> ketl.Transformer() >> loaders).run()


def test_a_dead_destination_holds_back_no_other(sqlite, into):
    put("in/a.csv", "n\n1\n")
    dead = ketl.DatabaseLoader("postgresql://ketl:hunter2hunter2@127.0.0.1:1/none", table="t")
    error = failure(ketl.Pipeline(ketl.Extractor("in") >> ketl.Transformer() >> [dead, into("t")]))
    assert len(error.report.failures) == 1
    assert "hunter2" not in str(error)
    assert numbers(sqlite) == [1]


def test_hooks_hear_of_success_and_failure_and_history_keeps_both(into):
    heard = []
    pipeline = ketl.Pipeline(
        ketl.Extractor("in") >> ketl.Transformer() >> into("t"),
        on_success=lambda report: heard.append(report.rows),
        on_failure=lambda report: heard.append(report.failures[0].subject),
    )
    put("in/a.csv", "n\n1\n")
    pipeline.run()
    put("in/a.csv", "")
    failure(pipeline)
    assert heard == [1, "a.csv"]
    assert [report.ok for report in pipeline.history()] == [True, False]


def test_a_timeout_stops_a_stuck_hook(sqlite, into):
    class Stuck(ketl.Transformer):
        def transform(self, frame, file):
            time.sleep(600)

    put("in/a.csv", "n\n1\n")
    pipeline = ketl.Pipeline(ketl.Extractor("in") >> Stuck() >> into("t"))
    assert "timeout" in str(failure(pipeline, timeout=0.5))
    assert sqlite.tables() == []


def test_a_rerun_with_nothing_to_do_imports_nothing_heavy():
    put("in/a.csv", "n\n1\n")
    put(
        "shop/pipeline.py",
        "import sys, ketl\n"
        "loader = ketl.DatabaseLoader('sqlite:///shop.db', table='t')\n"
        "report = ketl.Pipeline(ketl.Extractor('in') >> ketl.Transformer() >> loader).run()\n"
        "print(report.pipeline, report.rows, {'pandas', 'pyarrow', 'requests'} & set(sys.modules))",
    )
    subprocess.check_output([sys.executable, "shop/pipeline.py"])
    again = subprocess.check_output([sys.executable, "shop/pipeline.py"], text=True)
    assert again == "shop/pipeline 0 set()\n"


def test_a_timeout_that_ends_at_once_is_a_failed_run(into):
    put("in/a.csv", "n\n1\n")
    pipeline = ketl.Pipeline(ketl.Extractor("in") >> ketl.Transformer() >> into("t"))
    assert "timeout" in str(failure(pipeline, timeout=1e-6))


def test_errors_in_the_hooks_of_a_run_hold_no_secret(web, into, caplog):
    def tell(report):
        raise ValueError(api.headers["X-Key"])

    api = ketl.API(sources=[web.put("a.csv", "n\n1\n")], headers={"X-Key": "k3y-0f-mine"})
    route = ketl.Extractor(api) >> ketl.Transformer() >> into("t")
    pipeline = ketl.Pipeline(route, on_success=tell, on_failure=tell)
    with pytest.raises(ketl.KetlError, match="on_success") as caught:
        pipeline.run()
    web.put("a.csv", "n\n1,2\n")
    failure(pipeline)
    assert "on_failure" in caplog.text
    assert "k3y" not in f"{caught.value} {caught.value.__cause__} {caplog.text}"


def test_a_run_says_why_it_found_nothing_to_do(into, caplog):
    put("in/01.csv", "n\n1\n")
    caplog.set_level("INFO")
    for settings, where in [({"marker": ".ok"}, {}), ({}, {"month": 1})]:
        source = ketl.Source(url="in", pattern=r"(?P<month>\d+)\.csv", **settings)
        ketl.Pipeline(ketl.Extractor(source) >> ketl.Transformer() >> into("t")).run(where=where)
    assert "waiting for a marker: 1" in caplog.text and "{'month': '01'}" in caplog.text


def test_on_failure_hears_of_a_home_that_cannot_be_used(into, monkeypatch):
    put("in/a.csv", "n\n1\n")
    monkeypatch.setenv("KETL_HOME", "in/a.csv/home")
    heard = []
    route = ketl.Extractor("in") >> ketl.Transformer() >> into("t")
    with pytest.raises(ketl.StateError):
        ketl.Pipeline(route, on_failure=heard.append).run()
    assert "KETL_HOME" in heard[0].failures[0].message
