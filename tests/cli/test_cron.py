import os
import re
import subprocess

import pytest

from tests.support.commands import ids, ketl, project, write


def as_cron_runs(line, halves_backslashes=False):
    """Do to a line what cron does: cut it at a bare %, unescape, and give it a bare shell."""
    command = line.rstrip("\n").split(" ", 1 if line.startswith("@") else 5)[-1]
    command = re.match(r"(\\.|[^%\\])*", command)[0]
    unescaped = "%\\" if halves_backslashes else "%"
    command = re.sub(r"\\(.)", lambda m: m[1] if m[1] in unescaped else m[0], command)
    guard = f"PYTHONPATH={os.environ['PYTHONPATH']}"
    return subprocess.run(
        ["env", "-i", guard, "/bin/sh", "-c", command], cwd="/", capture_output=True, text=True
    )


def test_the_line_works_from_an_awkward_folder(workdir, monkeypatch):
    folder = workdir / '100% "it\'s" $HOME `x` \\\\%é'
    project(folder=folder)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("KETL_HOME", "state %d")
    line = ketl("cron", "--schedule", "30 6 * * mon-fri").out
    assert line.startswith("30 6 * * mon-fri cd ") and line.count("\n") == 1

    for halves_backslashes in (False, True):
        result = as_cron_runs(line, halves_backslashes)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert ids() == [1, 2, 3]
    assert (folder / "state %d").is_dir() and not (folder / ".ketl").exists()

    # Pasted into a shell it works as well, and trouble makes output for cron to mail.
    os.remove("out.db")
    os.rename("data", "gone")
    pasted = subprocess.run(["/bin/sh", "-c", line.split(" ", 5)[5]], capture_output=True)
    assert pasted.returncode == 1 and b"data" in pasted.stderr


def test_secrets_come_from_a_file_and_output_can_go_to_a_log(workdir, monkeypatch):
    project(loader='table=__import__("os").environ["TABLE"]')
    write("secrets.env", f"TABLE=sales\nKETL_META_STORE_URL=sqlite:///{workdir}/hunter2.db\n")
    monkeypatch.setenv("TABLE", "sales")
    assert "cron will not set TABLE" in ketl("cron").err
    monkeypatch.setenv("KETL_META_STORE_URL", f"sqlite:///{workdir}/hunter2.db")
    assert "--env-file" in ketl("cron", code=2).err
    write("partial.env", "OTHER=1\n")
    err = ketl("cron", "--env-file", "partial.env", code=2).err
    assert "will not set TABLE" in err and "without KETL_META_STORE_URL" in err
    monkeypatch.delenv("TABLE")
    options = ["--schedule", "@daily", "--env-file", "secrets.env", "--log", "run.log"]
    line = ketl("cron", *options, "--", "--timeout", "1h").out
    assert "hunter2" not in line and "--timeout 1h" in line
    assert as_cron_runs(line).returncode == 0
    assert ids() == [1, 2, 3] and (workdir / "hunter2.db").exists()
    assert "loaded 3 rows" in (workdir / "run.log").read_text()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--schedule", "daily"],
        ["--schedule", "60 * * * *"],
        ["--schedule", "* * * * * reboot"],
        ["--schedule", "*/0 * * * *"],
        ["missing.py"],
        ["--", "--no-such-option"],
        ["--log", "two\nlines"],
        ["--log", "no-such-folder/run.log"],
        ["--", "--only", "x" * 1000],
    ],
)
def test_no_line_is_printed_that_would_not_work(arguments):
    project()
    assert ketl("cron", *arguments, code=2).out == ""
