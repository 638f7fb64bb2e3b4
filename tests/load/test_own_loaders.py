import os
import shutil
from pathlib import Path

import pytest

import ketl
from tests.support.projects import failure, put, states


class Memory(ketl.Loader):
    """Commits nothing and rolls nothing back, like most services."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.rows, self.calls, self.trouble = {}, [], {}

    def begin(self):
        self.calls.append("begin")

    def forget(self, file):
        self.calls.append(f"forget {file.name}")
        self.rows.pop(file.identity, None)

    def load(self, frame, file):
        self.calls.append(f"load {file.name}")
        self.rows.setdefault(file.identity, []).extend(frame["n"])
        if file.name in self.trouble:
            raise self.trouble.pop(file.name)

    def reject(self, frame, file):
        self.calls.append(f"reject line {frame['line'][0]}")

    def commit(self):
        self.calls.append("commit")

    def rollback(self):
        self.calls.append("rollback")


def pipeline(*loaders, **settings):
    for loader in loaders:
        loader.calls.clear()
    return ketl.Pipeline(ketl.Extractor("in") >> ketl.Transformer(**settings) >> list(loaders))


def held(loader):
    return sorted(n for rows in loader.rows.values() for n in rows)


@pytest.fixture
def loader():
    put("in/a.csv", "n\n1\n")
    put("in/b.csv", "n\n2\n")
    loader = Memory(on_missing="delete")
    pipeline(loader).run()
    return loader


def test_later_runs_deliver_only_changes(loader):
    pipeline(loader).run()
    assert loader.calls == []
    put("in/a.csv", "n\n5\n")
    pipeline(loader).run()
    assert loader.calls == ["begin", "forget a.csv", "load a.csv", "commit"]
    os.rename("in/a.csv", "in/c.csv")
    os.remove("in/b.csv")
    pipeline(loader).run()
    assert [identity[1] for identity in loader.rows] == ["c.csv"]


def test_lost_state_delivers_again_and_forget_keeps_it_exact(loader):
    shutil.rmtree(".ketl")
    pipeline(loader).run()
    assert loader.calls.count("commit") == 2
    assert held(loader) == [1, 2]


def test_a_failed_file_is_rolled_back_and_holds_back_no_other(loader):
    put("in/a.csv", "n\n10\n")
    put("in/b.csv", "n\n20\n")
    loader.trouble["a.csv"] = OSError("no room")
    assert "a.csv: Memory.load() raised OSError: no room" in str(failure(pipeline(loader)))
    assert [call for call in loader.calls if call in ("commit", "rollback")] == [
        "rollback",
        "commit",
    ]
    pipeline(loader).run()
    assert loader.calls == ["begin", "forget a.csv", "load a.csv", "commit"]


def test_an_interrupted_delivery_is_redone_even_if_the_file_changes_back(loader):
    put("in/a.csv", "n\n10\n")
    loader.trouble["a.csv"] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        pipeline(loader).run()
    put("in/a.csv", "n\n1\n")
    pipeline(loader).run()
    assert held(loader) == [1, 2]


def test_a_reload_after_an_edit_is_one_unit(loader):
    pipeline(loader, na_values=["-"]).run()
    assert (loader.calls.count("begin"), loader.calls.count("load b.csv")) == (1, 1)


def test_two_loaders_of_one_class_each_get_everything(loader):
    second = Memory()
    pipeline(loader, second).run()
    assert (loader.calls, held(second)) == ([], [1, 2])


def test_tolerated_bad_rows_reach_the_loader():
    put("in/a.csv", "n,m\n1,1\n2,2,2\n3,3\n")
    loader = Memory()
    pipeline(loader, max_bad_rows=1).run()
    assert "reject line 3" in loader.calls
    assert held(loader) == [1, 3]


class Tagged(ketl.Loader):
    def load(self, frame, file):
        tag = Path("tag.txt").read_text() + os.environ["TAG"]
        Path(f"{file.name}.out").write_text(tag)
        if Path("latest.txt").read_text() < file.name:
            Path("latest.txt").write_text(file.name)


def test_what_a_loader_reads_is_an_input_unless_it_writes_it(monkeypatch):
    def run():
        route = ketl.Extractor("tagged/") >> ketl.Transformer() >> Tagged()
        return states(ketl.Pipeline(route, name="tags").run())

    monkeypatch.setenv("TAG", "x")
    put("tag.txt", "1")
    put("latest.txt", "b")
    put("tagged/a.csv", "n\n1\n")
    run()
    put("tagged/b.csv", "n\n2\n")
    assert run() == {"b.csv": ("loaded", "new")}
    assert run() == {}

    put("tag.txt", "2")
    assert run()["a.csv"] == ("loaded", "input changed")
    monkeypatch.setenv("TAG", "y")
    run()
    assert Path("a.csv.out").read_text() == Path("b.csv.out").read_text() == "2y"
