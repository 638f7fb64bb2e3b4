"""Delta's data files are written while their input is read, and end as they would otherwise."""

import threading
from concurrent.futures import wait
from pathlib import Path

import pytest

import ketl
from ketl.load.lakes import prefill
from ketl.run import runner
from tests.load.lakes.test_tables import stray_files
from tests.support.lakes import Delta, pipeline
from tests.support.projects import failure, put

CHUNKED = ketl.Transformer(chunk_bytes=400)
NUMBERS = [*range(300)]


@pytest.fixture
def lake(workdir):
    return Delta(workdir)


@pytest.fixture(autouse=True)
def taken(monkeypatch):
    """Tiny files count as large and the writers keep up. Lists the files that commits took."""
    monkeypatch.setattr(runner, "SMALL_FILE", 1)
    monkeypatch.setattr(prefill, "FILE_VALUES", 1)
    files, names = prefill.Prefill.files, set()

    def counted(self, *arguments):
        wait(each.work for each in self._inputs.values())
        found = files(self, *arguments)
        names.update(file.name for file in found)
        return found

    monkeypatch.setattr(prefill.Prefill, "files", counted)
    yield names
    assert not [each for each in threading.enumerate() if each.name.startswith("ketl-prefill")]


def write(name, values):
    put(f"in/{name}.csv", "n,note\n" + "".join(f"{value},x\n" for value in values))


def test_a_first_load_and_a_changed_file_keep_the_early_files(lake, taken):
    for name in "abc":
        write(name, NUMBERS)
    pipeline(lake, CHUNKED).run()
    write("b", NUMBERS[1:])
    pipeline(lake, CHUNKED).run()
    assert lake.values() == sorted(NUMBERS * 3)[1:]
    assert len(taken) == 4


@pytest.mark.parametrize(("last", "type"), [(0.5, "double"), ("x", "string")])
@pytest.mark.parametrize("own_file", [False, True])
def test_a_column_that_widens_later_is_written_again(lake, last, type, own_file):
    write("a", NUMBERS if own_file else [*NUMBERS, last])
    write("b", [last] * own_file)
    pipeline(lake, CHUNKED).run()
    assert lake.types()["n"] == type
    assert lake.values() == sorted(map(last.__class__, [*NUMBERS, last]))
    assert not stray_files(lake)


def test_a_file_that_fails_late_leaves_nothing(lake, taken):
    write("a", [*NUMBERS, "1,2,3", 4])
    write("b", NUMBERS)
    failure(pipeline(lake, CHUNKED))
    assert lake.values() == NUMBERS
    assert len(taken) == 1
    assert not stray_files(lake)


def test_an_interrupt_leaves_nothing(lake):
    class Interrupted(ketl.CSVTransformer):
        def transform(self, frame, file):
            if file.name == "b.csv":
                raise KeyboardInterrupt
            return frame

    write("a", NUMBERS)
    write("b", NUMBERS)
    with pytest.raises(KeyboardInterrupt):
        pipeline(lake, Interrupted()).run()
    assert not lake.exists()
    assert not [*Path(lake.folder()).glob("*.parquet")]
