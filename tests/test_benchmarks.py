"""The benchmark harness runs and checks its contestants. Nothing here judges a time."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.needs import ROOT, absent


def bench(folder, *options):
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        "--folder",
        folder,
        "--scale=0.0002",
        "--repeats=1",
    ]
    command += ["-w", "census", "-d", "sqlite", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_it_reports_right_loads_and_refuses_wrong_ones(workdir):
    if not shutil.which("sqlite3"):
        absent("sqlite3 is not installed")
    done = bench(workdir, "-c", "ketl", "own")
    assert done.returncode == 0, done.stderr
    assert "First load / `.import`" in done.stdout
    assert "Rerun / `import pandas, sqlalchemy`" in done.stdout

    (file,) = workdir.glob("data/*/00003.csv")
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:-1]))
    done = bench(workdir, "-c", "own")
    assert done.returncode == 1
    assert "'rows': 199" in done.stderr
    assert "First load / `.import`" not in done.stdout


@pytest.mark.parametrize(
    ("seconds", "verdict"), [((9, 1.1, 1), "met"), ((9, 1.2, 1), "**missed**")]
)
def test_a_target_is_judged_by_the_median(workdir, seconds, verdict):
    from benchmarks.tables import Results, markdown

    common = {"started": "now", "scale": 1, "workload": "census", "database": "sqlite"}
    common |= {"step": "first", "megabytes": 100}
    runs = [("own", 1), *(("ketl", each) for each in seconds)]
    lines = [json.dumps(common | {"contestant": who, "seconds": time}) for who, time in runs]
    (workdir / "results").write_text("\n".join(lines))

    assert f"| at most 1.15 × | {verdict} |" in markdown(Results(workdir / "results", 1))
