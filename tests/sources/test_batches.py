import gzip
from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import ketl


class Stamped(ketl.CSVTransformer):
    def transform(self, frame, file):
        return frame.assign(run=str(file.meta["run_id"]))


def pipeline(sqlite, *sources, table="t", **settings):
    sources = sources or [ketl.RuntimeSource(identifiers=["run_id"], **settings)]
    loader = ketl.DatabaseLoader(sqlite.url, table=table, on_missing="delete")
    return ketl.Pipeline(ketl.Extractor(*sources, max_age=3600) >> Stamped() >> loader)


def rows(sqlite, table="t"):
    return sorted((row["run"], row["n"]) for row in sqlite.table(table))


def frame(*values):
    return pd.DataFrame({"n": values})


def test_the_same_identifiers_replace_a_batch_and_earlier_ones_stay(sqlite):
    run = pipeline(sqlite).run
    run(ketl.Batch(frame(1, 2), run_id="a"))
    run(ketl.Batch(frame(1, 2), run_id="b"))
    assert run(ketl.Batch(frame(1, 2), run_id="a")).rows == 0
    run(ketl.Batch(frame(3), run_id="a"))
    assert run(prune=True).ok
    assert rows(sqlite) == [("a", 3), ("b", 1), ("b", 2)]


def test_a_batch_is_replaced_whatever_its_form(sqlite, s3):
    Path("x.csv").write_text("n\n2\n")
    Path("y.csv.gz").write_bytes(gzip.compress(b"n\n3\n"))
    s3.put("z.csv", "n\n4\n")
    run = pipeline(sqlite, storage_options=s3.options).run
    run(ketl.Batch(frame(0), run_id=10))
    forms = [frame(1), "x.csv", Path("y.csv.gz"), f"{s3.url}z.csv", [{"n": 5}], {"n": [6]}]
    for n, data in enumerate(forms, 1):
        run(ketl.Batch(data, run_id=1))
        assert rows(sqlite) == [("1", n), ("10", 0)]


def test_a_batch_may_be_a_query(sqlite, postgres):
    source = ketl.RuntimeSource(url=postgres.url, identifiers="run_id")
    run = pipeline(sqlite, source).run
    bound = ketl.SQLSource(url=postgres.url, query="SELECT :n AS n", parameters={"n": 2})
    run(ketl.Batch("SELECT 1 AS n", run_id="a"), ketl.Batch(bound, run_id="b"))
    assert rows(sqlite) == [("a", 1), ("b", 2)]
    with pytest.raises(ketl.RunFailed, match="needs a database `url`"):
        pipeline(sqlite).run(ketl.Batch("SELECT 1 AS n", run_id="a"))


def test_a_stream_survives_a_plan(sqlite):
    batch = ketl.Batch(pa.table({"n": [1]}).to_reader(), run_id=date(2020, 1, 2))
    pipeline(sqlite).plan(batch)
    pipeline(sqlite).run(batch)
    assert rows(sqlite) == [("2020-01-02", 1)]


def test_only_a_named_index_is_data(sqlite):
    run = pipeline(sqlite).run
    run(ketl.Batch(frame(1, 2, 3).iloc[[2, 0]], run_id="a"))
    run(ketl.Batch(frame(4).assign(m=1).set_index("n"), run_id="b"))
    assert sorted(sqlite.columns("t")) == ["m", "n", "run"]
    assert rows(sqlite) == [("a", 1), ("a", 3), ("b", 4)]


def test_identifiers_are_opaque(sqlite):
    names = ["../a", "a/b", "a%2Fb", "a,run_id=b", "scheduled__2020-01-01T00:00:00+00:00", "x.zip"]
    pipeline(sqlite).run(*(ketl.Batch(frame(1), run_id=name) for name in names))
    assert rows(sqlite) == [(name, 1) for name in sorted(names)]


def test_a_bad_batch_keeps_its_old_rows_and_holds_back_no_other(sqlite):
    run = pipeline(sqlite).run
    run(ketl.Batch(frame(1), run_id="a"), ketl.Batch(frame(2), run_id="b"))
    Path("cut.csv").write_text('n\n"1')
    for bad, message in [("gone.csv", "gone"), (frame(1, "x"), "Arrow"), ("cut.csv", "cut")]:
        with pytest.raises(ketl.RunFailed, match=message):
            run(ketl.Batch(bad, run_id="a"), ketl.Batch(frame(3), run_id="b"))
        assert rows(sqlite) == [("a", 1), ("b", 3)]


def test_batches_choose_among_sources(sqlite):
    one, two = (ketl.RuntimeSource(name=n, identifiers="run_id", meta={"to": n}) for n in "xy")
    run = pipeline(sqlite, one, two, table="{to}").run
    run(ketl.Batch(frame(1), source=one, run_id="a"), ketl.Batch(frame(2), "y", run_id="a"))
    assert (rows(sqlite, "x"), rows(sqlite, "y")) == ([("a", 1)], [("a", 2)])
    with pytest.raises(ketl.DefinitionError, match="several sources"):
        run(ketl.Batch(frame(1), run_id="a"))


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (lambda: [ketl.Batch(frame(1))], "needs run_id"),
        (lambda: [ketl.Batch(frame(1), run_id=1, day=2)], "needs run_id"),
        (lambda: [ketl.Batch(frame(1), run_id=None)], "must be one value"),
        (lambda: [ketl.Batch(frame(1), "other", run_id=1)], "not in this pipeline"),
        (lambda: [ketl.Batch(frame(1), run_id=1), ketl.Batch(frame(2), run_id="1")], "twice"),
        (lambda: [ketl.Batch(7, run_id=1)], "got int"),
        (lambda: [frame(1)], "ketl.Batch"),
    ],
)
def test_batches_that_fit_no_source(sqlite, batches, message):
    with pytest.raises(ketl.DefinitionError, match=message):
        pipeline(sqlite).run(*batches())


def test_a_source_needs_identifiers(sqlite):
    with pytest.raises(ketl.DefinitionError, match="`identifiers`"):
        pipeline(sqlite, ketl.RuntimeSource()).run()
