"""The benchmark harness runs and checks its contestants. Nothing here judges a time."""

import json
import shutil
import subprocess
import sys

import pytest

from benchmarks.tables import Results, markdown
from benchmarks.workloads import WORKLOADS
from tests.support.needs import ROOT, absent


def bench(folder, *options):
    command = [sys.executable, "-m", "benchmarks", f"--folder={folder}", "--scale=0.0002"]
    return subprocess.run(
        [*command, "--repeats=1", *options], cwd=ROOT, capture_output=True, text=True
    )


def test_it_reports_right_loads_and_refuses_wrong_ones(workdir):
    if not shutil.which("sqlite3"):
        absent("sqlite3 is not installed")
    done = bench(workdir, "text-sq*")
    assert done.returncode == 0, done.stderr
    assert "| own loader: " in done.stdout

    (file,) = workdir.glob("data/*/00003.csv")
    file.write_text(file.read_text() + "60,one,row,more\n")
    done = bench(workdir, "text-sqlite", "--trials", "own*")
    assert done.returncode == 1
    assert "count(*) in bench is 61, not 60" in done.stderr
    assert "| own loader | **failed** |" in done.stdout
    assert "| own loader: " not in done.stdout


def test_a_changed_file_is_loaded_and_the_prepared_data_stays(workdir):
    assert bench(workdir, "changed-merge-duckdb", "--prepare").returncode == 0
    prepared = {file: file.read_bytes() for file in workdir.glob("data/*/*")}

    done = bench(workdir, "changed-merge-duckdb")

    assert done.returncode == 0, done.stderr
    assert "| one changed: " in done.stdout
    assert prepared
    assert {file: file.read_bytes() for file in prepared} == prepared


def test_every_target_names_steps_that_are_timed():
    steps = [f"{w.name}: {s.name}" for w in WORKLOADS for t in w.trials for s in t.steps]
    assert len(steps) == len(set(steps))
    for workload in WORKLOADS:
        for target in workload.targets:
            others = [target.over] if isinstance(target.over, str) else target.over
            for name in (target.step, *others):
                assert name in steps or f"{workload.name}: {name}" in steps


@pytest.mark.parametrize(
    ("seconds", "verdict"), [((9, 1.1, 1), "met"), ((9, 1.2, 1), "**missed**")]
)
def test_a_target_is_judged_by_the_median(workdir, seconds, verdict):
    common = {"started": "now", "scale": 1, "workload": "census-sqlite", "cpu": 1, "memory": 100}
    runs = [("own loader", 1), *(("ketl", each) for each in seconds)]
    lines = [json.dumps(common | {"step": step, "seconds": time}) for step, time in runs]
    (workdir / "results").write_text("\n".join(lines))

    assert f"| 1.15 | {verdict} |" in markdown(Results(workdir / "results", 1), WORKLOADS)
