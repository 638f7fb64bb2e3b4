"""Maintenance, restores and edits by other people, and runs that race or die."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import ketl
from tests.support.lakes import pipeline
from tests.support.projects import failure, put, states

SYNC_AND_MERGE = pytest.mark.parametrize(
    "settings", [{}, {"mode": "merge", "key": "k"}], ids=["sync", "merge"]
)


@SYNC_AND_MERGE
def test_compaction_and_expiry_change_nothing(lake, settings):
    flow = pipeline(lake, **settings)
    for n in range(3):
        put(f"in/{n}.csv", f"k,n\n{n},{n}\n")
        flow.run()
    lake.compact()
    lake.expire()
    assert len(lake.data_files()) == 1
    version = lake.version()
    assert states(flow.run()) == {}
    assert lake.version() == version
    put("in/3.csv", "k,n\n3,3\n")
    flow.run()
    put("in/1.csv", "k,n,note\n1,10,new\n")
    assert states(flow.run()) == {"1.csv": ("loaded", "changed")}
    assert lake.values() == [0, 2, 3, 10]
    put("in/3.csv", "k,n,more\n3,30,new\n")
    flow.run()
    assert lake.values() == [0, 2, 10, 30]
    assert lake.values("more") == lake.values("note") == ["new", None, None, None]


@SYNC_AND_MERGE
@pytest.mark.parametrize("compacts", [False, True])
def test_a_restore_is_put_right(lake, settings, compacts):
    flow = pipeline(lake, on_missing="delete", **settings)
    for name, k in zip("abc", range(3), strict=True):
        put(f"in/{name}.csv", f"k,n\n{k},{k}\n")
    flow.run()
    version = lake.version()
    put("in/a.csv", "k,n\n0,10\n")
    os.remove("in/c.csv")
    flow.run()
    lake.restore(version)
    if compacts:
        lake.compact()
    assert lake.values() == [0, 1, 2]
    assert states(flow.plan()) == states(flow.run()) == {"a.csv": ("loaded", "rows missing")}
    assert lake.values() == [1, 10]
    assert states(flow.run()) == {}


def test_a_restore_that_only_brings_back_deleted_rows_is_put_right(lake):
    flow = pipeline(lake, on_missing="delete")
    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n2\n")
    flow.run()
    version = lake.version()
    os.remove("in/b.csv")
    flow.run()
    lake.restore(version)
    flow.run()
    assert lake.values() == [1]


def test_a_restore_to_before_a_column_widened_keeps_earlier_versions(lake):
    flow = pipeline(lake, mode="append")
    put("in/a.csv", "n\n1\n")
    flow.run()
    version = lake.version()
    put("in/a.csv", "n,note\n2.5,x\n")
    flow.run()
    lake.restore(version)
    flow.run()
    assert lake.values() == [1.0, 2.5]
    assert lake.types() == {"n": "double", "note": "string"}


def test_rows_from_elsewhere_stay_and_deleted_files_come_back(lake):
    flow = pipeline(lake)
    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n2\n")
    flow.run()
    lake.insert([{"n": 7}])
    lake.compact()
    lake.delete("n = 2")
    put("in/a.csv", "n\n1.5\n")
    assert states(flow.run())["b.csv"] == ("loaded", "rows missing")
    assert lake.values() == [1.5, 2, 7]


@SYNC_AND_MERGE
def test_a_lost_ledger_doubles_nothing(lake, settings):
    flow = pipeline(lake, **settings)
    put("in/a.csv", "k,n\n1,1\n")
    put("in/b.csv", "k,n\n2,2\n")
    flow.run()
    shutil.rmtree(Path(lake.folder(), "_ketl_ledger"))
    assert flow.run().rows == 2
    shutil.rmtree(Path(lake.folder(), "_ketl_rows"), ignore_errors=True)
    assert flow.run().rows == (2 if settings else 0)
    shutil.rmtree(Path(lake.folder(), "_ketl_ledger"))
    os.remove("in/b.csv")
    assert "but no ledger" in str(failure(flow))
    assert lake.values() == [1, 2]


class BeforeCommit(ketl.Progress):
    """Acts once, after ketl has checked the table's revision and before the library commits."""

    def __init__(self, action):
        self.action = action

    def expect(self, phase, files):
        if phase == "load" and self.action:
            sys.setprofile(self._watch)

    def _watch(self, frame, event, argument):
        commits = (
            "create_table_with_add_actions",
            "create_write_transaction",
            "commit_transaction",
        )
        if event == "call" and frame.f_code.co_name in commits:
            sys.setprofile(None)
            action, self.action = self.action, None
            action()


@pytest.mark.parametrize("rival", ["first load", "load", "compaction"])
def test_a_writer_that_loses_the_race_plans_again(lake, rival, monkeypatch):
    def other_run():
        monkeypatch.setenv("KETL_HOME", "other")
        put("in/a.csv", "n\n3\n")
        pipeline(lake).run()

    put("in/b.csv", "n\n0\n")
    put("in/a.csv", "n\n1\n")
    if rival != "first load":
        pipeline(lake).run()
    put("in/a.csv", "n\n2\n")
    progress = BeforeCommit(lake.compact if rival == "compaction" else other_run)
    pipeline(lake).run(progress=progress)
    assert not progress.action
    assert lake.values() == [0, 2 if rival == "compaction" else 3]
    assert states(pipeline(lake).run()) == {}
