import hashlib
import json
import os
import pty
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import click
import pytest

from ketl.cli import main
from tests.support.commands import ids, ketl, ketl_json, project, query, start, wait_until, write
from tests.support.needs import ROOT

STUCK = """
def transform(self, frame, file):
    import os, time
    open("started", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.02)
    return frame
"""


def commands(group=main, prefix="ketl"):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield f"{prefix} {name}", command
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix} {name}")


def test_every_command_and_option_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    sections = dict(re.findall(r"^#+ `(ketl [a-z ]+)`\n(.*?)(?=^#+ |\Z)", page, re.M | re.S))
    assert sorted(sections) == sorted(name for name, _ in commands())
    for name, command in commands():
        options = {o for param in command.params for o in param.opts if o.startswith("-")}
        assert options <= set(re.findall(r"`(--?[a-z-]+)", sections[name])), name
        assert re.search(rf"Example:\n.*{name}", ketl(*name.split()[1:], "--help").out), name


def test_a_run_loads_and_a_second_does_nothing():
    project()
    first = ketl("run")
    assert ids() == [1, 2, 3]
    assert re.search(r"sales +2 +0 +3 +3\n", first.out)
    assert "loaded 3 rows from 2 files" in first.out
    assert "INFO" in first.err and "\x1b" not in first.all
    assert "nothing changed" in ketl("run", "pipeline.py").out


def test_the_summary_names_rejects_kept_files_and_notes():
    project("max_bad_rows = 1")
    ketl("run")
    os.remove("data/b.csv")
    write("data/c.csv", "Sales of March\nid,amount\n4,40\n5,many\n6,60\n")
    out = ketl("run").out
    assert "b.csv: vanished, and its rows are kept" in out
    assert "c.csv: 1 row rejected" in out
    assert "line 4" in out and "Sales of March" in out


def test_a_note_is_given_once_for_files_whose_titles_differ():
    project()
    for number, month in enumerate(["March", "April", "May"], 4):
        write(f"data/{month}.csv", f"Sales of {month}\nid,amount\n{number},40\n")
    out = ketl("run").out
    assert out.count("above the header") == 1 and "and 2 more files" in out


def test_quiet_speaks_only_of_trouble():
    project('def transform(self, f, file): __import__("warnings").warn("old"); return f')
    assert ketl("run", "--quiet").all == ""
    os.remove("data/b.csv")
    assert ketl("run", "--quiet").all == ""
    write("data/c.csv", "id,amount\n4,many\n")
    failed = ketl("run", "--quiet", code=1)
    assert "c.csv" in failed.err and "many" in failed.err
    assert "Traceback" not in failed.all


def test_a_hooks_traceback_is_the_users_part_without_secrets():
    project("""
    token = "hunter2hunter2"
    def transform(self, frame, file):
        raise ValueError("refused hunter2hunter2 at https://me:opensesame@example.org/")
    """)
    err = ketl("run", code=1).err
    assert re.search(r'pipeline.py", line \d+, in transform', err)
    assert "hunter2" not in err and "opensesame" not in err
    assert str(ROOT / "ketl") not in err


def test_a_hooks_traceback_leaves_out_the_inside_of_pandas():
    project("def transform(self, frame, file): return frame['nope']")
    err = ketl("run", code=1).err
    assert "in transform" in err and "KeyError: 'nope'" in err and "pandas/" not in err


def test_other_failures_do_not_crowd_out_a_hooks_traceback():
    project("def transform(self, frame, file): return 1 / 0")
    for number in range(4):
        write(f"data/{number}.csv", "id,amount\n4,many\n")
    assert ketl("run", code=1).err.count("in transform") == 2


def test_a_log_dates_every_run():
    project()
    ketl("run")
    dated = re.compile(r"\d{4}-\S+ INFO +Running pipeline.py\n")
    assert dated.match(ketl("run").err)
    write("pipeline.py", "def (")
    assert dated.match(ketl("run", code=2).err)


def fanned_out():
    project()
    write(
        "pipeline.py",
        """
        import ketl
        tables = [ketl.DatabaseLoader(f"sqlite:///{name}.db", table="sales") for name in "ab"]
        pipeline = ketl.Pipeline(ketl.Extractor("data/") >> ketl.Transformer() >> tables)
        """,
    )


def test_summaries_tell_destinations_apart_and_count_a_file_once():
    fanned_out()
    plan, run = ketl("plan").out, ketl("run").out
    assert "would load 2 files" in plan and "6 rows from 2 files" in run
    assert all(re.search(f"sales .*/{name}.db", out) for name in "ab" for out in (plan, run))
    assert re.search("ok +2 +6 ", ketl("history").out)


def test_status_reads_the_destinations_that_it_can_and_remembers_the_rest():
    fanned_out()
    ketl("run")
    write("a.db", "not a database, " * 100)

    def standing():
        return [(t["state"], t["rows"], t["files"]) for t in ketl_json("status", code=1)["tables"]]

    assert standing() == [("unknown", 3, 2), ("current", 3, 2)]
    assert re.search(r"a\.db +0 +0 +0\n", ketl("run", code=1).out), "its total is not known"
    assert standing() == [("failed", 3, 2), ("current", 3, 2)]


def test_namesakes_are_told_apart_wherever_they_are_named():
    fanned_out()
    ketl("run")
    os.remove("data/b.csv")
    ketl("report")
    assert re.search(r'"sales in [^"]*/a\.db"', Path("report.html").read_text())
    assert re.search(r"sales in .*/b\.db: b\.csv: vanished", ketl("run").out)
    assert re.search(r"sales in .*/a\.db, ", ketl("status", "--max-age", "0", code=1).err)


def test_status_does_not_say_that_a_renamed_table_lost_its_rows():
    project()
    ketl("run")
    project(loader='table="orders"')
    assert ketl_json("status")["tables"] == []


def test_status_does_not_call_a_table_current_after_a_timeout():
    project()
    ketl("run")
    project(STUCK)
    ketl("run", "--timeout", "200ms", code=1)
    [table] = ketl_json("status")["tables"]
    assert table["state"] == "failed" and "timeout" in table["failures"][0]
    write("go", "")
    ketl("run")
    assert ketl_json("status")["tables"][0]["state"] == "current"


@pytest.mark.parametrize("command", ["status", "history"])
def test_the_wrong_working_folder_gets_a_hint(command):
    project(folder="shop")
    assert "working folder" in ketl(command, "shop/pipeline.py").out


def test_a_report_does_not_overwrite_the_pipeline():
    project()
    ketl("report", "-o", "pipeline.py", code=2)
    ketl("run")


def test_preview_turns_a_table_with_long_names_on_its_side():
    project()
    write("data/c.csv", f"id,amount,{'x' * 60},{'y' * 60}\n4,40,1,2\n")
    assert max(map(len, ketl("preview").out.splitlines())) <= 120


def test_json_results_and_logs_survive_a_stray_print():
    project('print("hello")')
    write("data/c.csv", "id,amount\n4,many\n")
    result = ketl("run", "--json", "--log-format", "json", code=1)
    report = json.loads(result.out)
    assert (report["ok"], report["rows"], report["tables"][0]["rows"]) == (False, 3, 3)
    records = [json.loads(line) for line in result.err.splitlines() if line != "hello"]
    assert all({"time", "level", "message"} <= set(record) for record in records)
    assert (records[-1]["level"], records[-1]["subject"]) == ("error", "c.csv")
    assert records[-2]["report"] == report


def test_names_from_outside_cannot_steer_the_terminal():
    project()
    write("data/\x1b]0;owned\x07\x9b[red]\u202e.csv", "id,amount\n4,\x1b[2J\n")
    shown = [ketl("plan"), ketl("run", code=1), ketl("ls"), ketl("status"), ketl("history")]
    for result in shown:
        assert "owned" in result.all and "[red]" in result.all
        assert not set(result.all) & set("\x1b\x07\x9b\u202e")


def test_force_only_where_and_prune():
    project(source=r'pattern=r"(?P<part>\w)\.csv"', loader='table="t_{part}"')
    assert [t["name"] for t in ketl_json("run", "--only", "t_b")["tables"]] == ["t_b"]
    assert "no file matches" in ketl("run", "--where", "prat=a").out
    assert ketl_json("run", "--where", "part=a")["rows"] == 2
    assert ketl_json("run")["rows"] == 0
    assert ketl_json("run", "--force", "--offline")["rows"] == 3
    write("pipeline.py", Path("pipeline.py").read_text().replace(r"\w", "a"))
    assert "--prune" in ketl("run", code=1).err
    ketl("run", "--prune")
    assert (ids("t_a"), ids("t_b")) == ([1, 2], [])


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("rnu", "Did you mean 'run'"),
        ("run missing.py", "no file missing.py"),
        ("run no.such:thing", "no module no.such"),
        ("run pipeline.py:pipelin", "Did you mean 'pipeline'"),
        ("run --only salse", "Did you mean 'sales'"),
        ("run --where year", "KEY=VALUE"),
        ("run --timeout soon", "30s"),
        ("run --timeout 0", "more than zero"),
        ("run --workers 0", "--workers"),
        ("run --workers 2 --dask tcp://127.0.0.1:1", "Choose"),
        ("run --dask nonsense://127.0.0.1:1", "tcp://"),
    ],
)
def test_a_wrong_command_exits_2(arguments, hint):
    project()
    err = ketl(*arguments.split(), code=2).err
    assert hint in err and "Traceback" not in err


@pytest.mark.parametrize(
    ("code", "hints"),
    [
        ("x = 1", ["defines no pipeline"]),
        ("import helper", ['helper.py", line 2', "ZeroDivisionError"]),
        ("def f(:", ['pipeline.py", line 1', "SyntaxError"]),
        ("raise SystemExit(0)", ["could not be imported"]),
        ("import ketl\nketl.API(headres={'a': 'hunter2'})", ["pipeline.py:2", "'headers'"]),
        ("import ketl\nketl.API(headers={'a': 'hunter2'}, retries=n)", ["NameError"]),
    ],
)
def test_a_wrong_definition_exits_2_with_the_users_lines(code, hints):
    write("pipeline.py", code)
    write("helper.py", "x = 1\nx / 0")
    err = ketl("run", code=2).err
    assert all(hint in err for hint in hints), err
    assert not re.search("importlib|targets.py|bytecode.py|hunter2", err)


def test_a_bare_run_is_refused_and_an_exit_in_a_hook_is_a_failure():
    project("def transform(self, frame, file): raise SystemExit(0)")
    assert "sys.exit()" in ketl("run", code=1).err
    project()
    write("script.py", "from pipeline import pipeline\npipeline.run()")
    assert re.search("script.py:2: .*__main__", ketl("plan", "script.py", code=2).err)
    assert ketl_json("status")["tables"] == []


def test_the_users_own_logging_still_works():
    project('def transform(self, frame, file): logging.info("mine"); return frame')
    setup = """import logging
logging.basicConfig(level="INFO", handlers=[logging.FileHandler("log"), logging.StreamHandler()])
"""
    write("pipeline.py", setup + Path("pipeline.py").read_text())
    with start("run", "--log-format", "json") as process:
        err = process.communicate()[1]
    assert [json.loads(line)["message"] for line in err.splitlines()].count("mine") == 2
    assert "mine" in Path("log").read_text()


def test_targets_and_their_default_names():
    project(folder="shop")
    shutil.move("shop/data", "data")
    write("shop/__init__.py", "")
    write("shop/json.py", "from pipeline import pipeline as one")
    assert ketl_json("plan", "shop/pipeline.py")["pipeline"] == "shop/pipeline"
    assert ketl_json("plan", "shop.pipeline:pipeline")["pipeline"] == "shop.pipeline"
    assert ketl_json("plan", "shop/json.py")["pipeline"] == "shop/pipeline"
    assert sys.modules["json"] is json
    write("shop/two.py", "import copy\nfrom pipeline import pipeline as a\nb = copy.copy(a)")
    assert "several pipelines: a, b" in ketl("plan", "shop/two.py", code=2).err
    ketl("run", "shop/two.py:b")
    assert ids() == [1, 2, 3]


def test_a_stale_pyc_never_runs():
    project("""
    def transform(self, frame, file):
        return frame.assign(id=frame["id"] * rates.RATE)
    """)
    write("pipeline.py", "import rates\n" + Path("pipeline.py").read_text())
    for rate in (1, 2, 3):
        write("rates.py", f"RATE = {rate}")
        os.utime("rates.py", (1e9, 1e9))
        if rate == 1:
            subprocess.run([sys.executable, "-m", "compileall", "-q", "rates.py"], check=True)
        else:
            ketl("run")
            assert ids() == [rate, 2 * rate, 3 * rate]


def test_an_idle_run_imports_nothing_heavy():
    project()
    ketl("run")
    command = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("ketl"), "run"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.M))
    assert "nothing changed" in result.stdout and "click" in imported
    assert not imported & {"pandas", "pyarrow", "numpy", "sqlalchemy"}
    assert not imported & {"rich", "jinja2", "yaml", "requests", "fsspec"}


def test_a_terminal_gets_progress_bars():
    project()
    ours, theirs = pty.openpty()
    with start("run", stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        screen = b""
        with pytest.raises((OSError, EOFError)):
            while chunk := os.read(ours, 4096):
                screen += chunk
            raise EOFError
    os.close(ours)
    assert process.returncode == 0
    assert b"Loading" in screen and b"2/2" in screen and b"INFO" not in screen


def test_overlap_exits_75_or_waits_and_sigterm_unwinds():
    project(STUCK)
    with start("run") as first:
        try:
            wait_until(Path("started").exists, first)
            assert "Traceback" not in ketl("run", code=75).err
            second = start("run", "--wait")
        finally:
            first.send_signal(signal.SIGTERM)
        err = first.communicate()[1]
    write("go", "")
    second.communicate()
    assert first.returncode == 143
    assert "Stopped by SIGTERM" in err and "Traceback" not in err
    assert second.returncode == 0 and ids() == [1, 2, 3]


def test_a_sigterm_that_lands_in_a_finaliser_still_stops_the_run():
    project("""
    def transform(self, frame, file):
        import signal, time
        class Dropped:
            def __del__(self):
                signal.raise_signal(signal.SIGTERM)
        Dropped()
        time.sleep(20)
        return frame
    """)
    with start("run") as process:
        err = process.communicate()[1]
    assert process.returncode == 143
    assert "Stopped by SIGTERM" in err and "Traceback" not in err


def test_timeout_fails_a_stuck_run():
    project(STUCK)
    assert "timeout" in ketl("run", "--timeout", "200ms", code=1).err


def test_workers_run_classes_from_the_pipeline_file():
    project("""
    def transform(self, frame, file):
        return frame.assign(pid=__import__("os").getpid())
    """)
    ketl("run", "--workers", "2")
    assert ids() == [1, 2, 3]
    assert (os.getpid(),) not in query("select pid from sales")


def test_dask_does_the_work():
    distributed = pytest.importorskip("distributed")
    project("""
    def transform(self, frame, file):
        return frame.assign(worker=__import__("distributed").get_worker().address)
    """)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        ketl("run", "--dask", cluster.scheduler_address)
        assert query("select distinct worker from sales") == [(cluster.workers[0].address,)]
    assert ids() == [1, 2, 3]


def test_plan_gives_reasons_and_leaves_the_destination_alone():
    project()
    assert "load   a.csv (new)" in ketl("plan").out
    assert not Path("out.db").exists()
    ketl("run")
    assert "nothing to do" in ketl("plan").out
    write("data/a.csv", "id,amount\n1,11\n")
    os.remove("data/b.csv")
    files = ketl_json("plan")["tables"][0]["files"]
    assert {f["file"]: f["reason"] for f in files} == {"a.csv": "changed", "b.csv": "vanished"}
    project("na_values = ['-']")
    assert "a.csv (code changed)" in ketl("plan").out
    assert ids() == [1, 2, 3]


def test_preview_shows_rows_and_types():
    project()
    write("data/a.csv", "id,amount,day,zip\n1,,2024-01-31,007\n2,20,2024-02-01,008\n")
    [table] = ketl_json("preview", "--rows", "1")["tables"]
    assert table["types"] == {"id": "integer", "amount": "integer", "day": "date", "zip": "text"}
    assert table["rows"] == [{"id": 1, "amount": None, "day": "2024-01-31", "zip": "007"}]
    assert re.search(r"integer +date +text\n1 +<null> +2024-01-31 +007", ketl("preview").out)
    assert not Path("out.db").exists()
    write("data/c.csv", "id,amount\n4,many\n")
    assert "c.csv" in ketl("preview", code=1).err


def test_ls_shows_assets_then_unmatched_and_waiting_files():
    project(source=r'pattern=r"(?P<asset>.*)/\d+\.csv", marker=".done"')
    for path in [f"yellow/{n}" for n in range(4, 11)] + ["green/1"]:
        write(f"data/{path}.csv", "id\n1\n")
        write(f"data/{path}.done", "")
    write("data/green/2.csv", "id\n1\n")
    found = ketl_json("ls")
    assert {a["name"]: a["count"] for a in found["assets"]} == {"green": 1, "yellow": 7}
    assert (found["unmatched"], found["waiting"]) == (["a.csv", "b.csv"], ["green/2.csv"])
    assert re.search(r"yellow: 7 files\n  yellow/4.csv.*and 2 more", ketl("ls").out, re.S)
    assert "yellow/10.csv" in ketl("ls", "--all").out
    shutil.rmtree("data")
    assert "data" in ketl("ls", code=1).err


def test_status_follows_a_failure_and_its_repair():
    project(pipeline='extra={"maintainer": "data-team"}', source='extra={"licence": "CC0"}')
    assert "No table" in ketl("status").out
    ketl("status", "--max-age", "1d", code=1)
    ketl("run")
    out = ketl("status", "--max-age", "1h").out
    assert re.search(r"sales +current +3 +2 ", out)
    assert "maintainer: data-team" in out and "licence: CC0" in out
    assert "Stale: sales" in ketl("status", "--max-age", "0s", code=1).err
    success = ketl_json("status")["tables"][0]["last_success"]

    write("data/b.csv", "id,amount\n3,many\n")
    ketl("run", code=1)
    [table] = ketl_json("status")["tables"]
    assert (table["state"], table["last_success"], table["rows"]) == ("failed", success, 3)
    assert "many" in table["failures"][0] and "many" in ketl("status").out

    write("data/b.csv", "id,amount\n3,33\n4,44\n")
    ketl("run")
    after = ketl_json("status")
    assert (after["failures"], after["tables"][0]["rows"]) == ([], 4)
    assert [run["ok"] for run in ketl_json("history")] == [True, False, True]
    assert len(ketl("history", "-n", "2").out.splitlines()) == 3


def test_status_keeps_the_failure_of_a_table_that_a_later_run_left_out():
    project(source=r'pattern=r"(?P<part>\w)\.csv"', loader='table="t_{part}"')
    write("data/b.csv", "id,amount\n3,many\n")
    ketl("run", code=1)
    ketl("run", "--only", "t_a")
    found = ketl_json("status", "--max-age", "1h", code=1)
    assert [t["state"] for t in found["tables"]] == ["current", "failed"]


def test_a_run_that_leaves_out_the_bad_file_does_not_clear_its_failure():
    project(source=r'pattern=r"(?P<part>\w)\.csv"')
    write("data/b.csv", "id,amount\n3,many\n")
    ketl("run", code=1)
    ketl("run", "--where", "part=a")
    assert "many" in ketl("status", "--max-age", "1h", code=1).out
    write("data/b.csv", "id,amount\n3,30\n")
    ketl("run", "--where", "part=b")
    assert ketl_json("status", "--max-age", "1h")["failures"] == []


def test_status_works_from_the_ledger_alone_and_counts_real_rows():
    project(loader='table="sales", mode="merge", key="id"')
    write("data/c.csv", "id,amount\n3,31\n")
    ketl("run")
    shutil.rmtree(".ketl")
    [table] = ketl_json("status", "--max-age", "1h")["tables"]
    assert (table["state"], table["rows"], table["files"]) == ("loaded", 3, 3)


@pytest.mark.parametrize("damage", ["drop table sales", "delete from sales"])
def test_status_notices_rows_that_have_gone(damage):
    project()
    ketl("run")
    query(damage)
    [table] = ketl_json("status", "--max-age", "1h", code=1)["tables"]
    assert (table["state"], table["rows"]) == ("rows missing", 0)


def test_status_shows_the_history_when_the_destination_is_broken():
    project()
    ketl("run")
    Path("out.db").write_bytes(b"not a database" * 100)
    with pytest.raises(sqlite3.DatabaseError):
        ids()
    result = ketl("status", code=1)
    assert re.search("sales +unknown", result.out) and "out.db" in result.err


def test_trace_leads_from_a_row_to_its_file_and_run():
    project()
    run = ketl_json("run")["run"]
    [(file,)] = query("select _ketl_file from sales where id = 3")
    [entry] = ketl_json("trace", file)
    sha256 = hashlib.sha256(Path("data/b.csv").read_bytes()).hexdigest()
    assert (entry["path"], entry["sha256"], entry["run"]) == ("b.csv", sha256, run)
    out = ketl("trace", "pipeline.py", "b.csv").out
    assert all(str(fact) in out for fact in (file, sha256, run, entry["code"], entry["url"]))
    assert len(ketl_json("trace", "*.csv")) == 2
    assert "12345" in ketl("trace", "12345", code=1).err


def test_config_says_where_each_store_was_set(monkeypatch):
    write("ketl.toml", 'data_store = "ketl.FsspecDataStore"')
    monkeypatch.setenv("KETL_META_STORE_URL", "postgresql://me:hunter2@127.0.0.1:1/state")
    found = ketl_json("config")
    assert found["data_store"]["class"].endswith("FsspecDataStore")
    assert found["data_store"]["origin"] == "ketl.toml"
    out = ketl("config").out
    assert "KETL_META_STORE_URL in the environment" in out
    assert "hunter2" not in out + json.dumps(found)


def test_init_makes_a_project_that_runs_and_passes_its_test(monkeypatch):
    ketl("init", "my shop")
    assert "already has" in ketl("init", "my shop", code=2).err
    monkeypatch.chdir("my shop")
    ketl("run")
    assert query('select min("order"), count(amount) from sales', "data.db") == [("0017", 3)]
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "1 passed" in tested.stdout, tested.stdout


def test_cache_size_verify_and_prune(web):
    project()
    web.put("a.csv", "id,amount\n1,10\n")
    write("pipeline.py", Path("pipeline.py").read_text().replace("data/", web.url))
    ketl("run")
    assert ketl_json("cache") == ketl_json("cache", "size") == {"files": 1, "bytes": 15}
    assert "intact" in ketl("cache", "verify").out

    [copy] = [p for p in Path(".ketl").rglob("*") if p.is_file() and p.stat().st_size == 15]
    copy.chmod(0o600)
    copy.write_text("id,amount\n1,99\n")
    assert "a.csv" in ketl("cache", "verify", code=1).err
    assert ketl_json("run")["downloads"] == 1

    assert ketl_json("cache", "prune")["files"] == 0
    assert "Removed 1 file, 15 bytes" in ketl("cache", "prune", "--all").out
    assert "0 files" in ketl("cache").out
    ketl("run", "--offline", code=1)
    assert ids() == [1]
