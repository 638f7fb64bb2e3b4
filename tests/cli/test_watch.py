import os
import signal
import sqlite3
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.commands import ids, ketl, project, start, wait_until, write


@contextmanager
def watching(*options):
    with open("log", "w") as log, start("watch", *options, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.terminate()


def holds(expected):
    try:
        return Path("out.db").exists() and ids() == expected
    except sqlite3.OperationalError:
        return False


def test_it_loads_arrivals_outlives_failures_and_follows_edits():
    project(source='glob="*.csv", marker=".done"')
    write("data/a.done", "")
    write("data/c.csv", "id,amount\n4,many\n")
    write("data/c.done", "")
    with watching("--every", "50ms", "--quiet") as process:
        wait_until(lambda: "many" in Path("log").read_text(), process)
        assert ids() == [1, 2]
        text = Path("pipeline.py").read_text()
        write("edited.py", text.replace("    dtypes", '    na_values = ["many"]\n    dtypes'))
        write("data/b.done", "")
        os.replace("edited.py", "pipeline.py")
        wait_until(lambda: holds([1, 2, 3, 4]), process)
    assert process.returncode == 0
    assert "Traceback" not in Path("log").read_text()


def test_a_signal_ends_the_round_that_is_under_way():
    project()
    stuck = """
    import os, pathlib, time
    pathlib.Path("pid.tmp").write_text(str(os.getpid()))
    os.rename("pid.tmp", "pid")
    time.sleep(600)
    """
    write("pipeline.py", stuck)
    with watching() as process:
        wait_until(Path("pid").exists, process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_a_pipeline_that_is_wrong_from_the_start_ends_it():
    ketl("watch", "missing.py", code=2)
    assert "more than zero" in ketl("watch", "--every", "0", code=2).err
