import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from ketl import DefinitionError, RunFailed
from ketl.declare import load
from tests.support.commands import ids, ketl, ketl_json, query, write

SMALL = """\
sources:
  sales:
    url: data/
loaders:
  db:
    url: sqlite:///out.db
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


def declared(text):
    write("pipeline.yaml", text)
    return load("pipeline.yaml")


def test_tables_with_format_path_extension_and_marker(workdir):
    write("data/sales/1.TXT", "id;amount\n1;10\n")
    write("data/sales/1.done", "")
    write("data/sales/2.txt", "id;amount\n2;20\n")
    write("data/sales/notes.md", "not data")
    write("data/staff.export", '{"people": [{"id": 7}, {"id": 7}]}')
    write("data/stock-1.csv", "id,count\n5,1\n")
    write("data/stock-2.csv", "id,count\n5,2\n")
    pipeline = declared("""
        extra: {maintainer: data-team, since: 2024-01-31}
        sources:
          shop:
            url: data/
            loaders: [db]
            tables:
              sales: {format: csv, path: sales, extension: txt, marker: .done, loaders: [db, lake]}
              staff: {format: json, path: staff.export, transformer: {records: people}}
              stock:
                path: stock-*.csv
                loaders:
                  db: {mode: merge, key: id}
        loaders:
          db: {url: "sqlite:///out.db"}
          lake: {format: parquet, url: lake}
    """)
    assert pipeline.name == f"{workdir.name}/pipeline"
    assert pipeline.extra == {"maintainer": "data-team", "since": "2024-01-31"}
    ketl("run", "pipeline.yaml", "--only", "shop")
    assert (ids("sales"), ids("staff")) == ([1], [7, 7])
    assert query("select id, count from stock") == [(5, 2)]
    [output] = Path("lake/sales").rglob("*.parquet")
    assert pd.read_parquet(output)["amount"].tolist() == [10]
    assert "maintainer: data-team" in ketl("status", "pipeline.yaml").out
    assets = ketl_json("ls", "pipeline.yaml")["assets"]
    assert [asset["name"] for asset in assets] == ["sales", "staff", "stock"]
    assert pipeline.run().rows == 0


def test_users_classes_and_hooks_by_dotted_path():
    write("data/a.csv", "id\n1\n")
    code = """
        import pathlib, ketl
        class Shop(ketl.API):
            sources = [ketl.Source(url="data/")]
        class Scale(ketl.Transformer):
            by: int = 1
            def transform(self, frame, file):
                return frame.assign(id=frame["id"] * self.by)
        class Keep(ketl.Loader):
            def load(self, frame, file):
                pathlib.Path("kept").write_text(str(frame["id"].tolist()))
        def done(report):
            pathlib.Path("done").write_text(str(report.rows))
    """
    write("conf/mine.py", code)
    text = """
        on_success: mine.done
        sources:
          sales:
            api: mine.Shop
            transformer:
              - &scale {class: mine.Scale, by: 2}
              - {<<: *scale, by: 5}
        loaders:
          own: mine:Keep
    """
    write("conf/pipeline.yml", text)
    ketl("run", "conf/pipeline.yml")
    assert (Path("kept").read_text(), Path("done").read_text()) == ("[10]", "1")
    write("conf/mine.py", "import ketl\n1 / 0")
    err = ketl("run", "conf/pipeline.yml", code=2).err
    assert "pipeline.yml:5" in err and 'mine.py", line 2' in err


def test_plain_values_are_not_reinterpreted():
    extra = "extra: {a: [NO, on, 007, 1.10, 12:30, 1_000, '5', 5, 0.5, true, null], no: 1}\n"
    values = ["NO", "on", "007", "1.10", "12:30", "1_000", "5", 5, 0.5, True, None]
    assert declared(SMALL + extra).extra == {"a": values, "no": 1}


@pytest.mark.parametrize(
    ("old", "new", "line", "hint"),
    [
        ("loaders", "loader", 4, "Did you mean 'loaders'"),
        ("data/", "data/\n    markr: .done", 4, "Did you mean 'marker'"),
        ("data/", "data/\n    tables:\n      a:\n        extention: csv", 6, "'extension'"),
        ("data/", "data/\n    transformer:\n      na_value: x", 5, "'na_values'"),
        ("data/", "data/\n    allow_empty: no", 4, "true or false"),
        ("data/", "data/\n    transformer:\n      streaming: off", 5, "true or false"),
        ("data/", "data/\n    transformer:\n      delimiter: x", 5, "Set `format`"),
        ("data/", "data/\n    api:\n      retries: ${PATH}", 5, "always text"),
        ("out.db", "out.db\n    mod: merge", 7, "'mode'"),
        ("out.db", "out.db\n    mode: upsert", 7, "upsert"),
        ("data/", "data/\n    url: other/", 4, "already on line 3"),
        ("data/", "data/\n    format: cvs", 4, "'csv'"),
        ("data/", "data/\n    loaders: [dv]", 4, "db"),
        ("data/", "data/\n    class: ketl.API", 4, "subclass of ketl.Source"),
        ("data/", "data/\n    class: no.Such", 4, "cannot be imported"),
        ("data/", "data/\n    glob: *.csv", 4, "quotes"),
        ("data/", "!!python/object/apply:os.getcwd []", 3, "tags"),
        ("data/", "${KETL_UNSET}", 3, "KETL_UNSET is not set"),
        ("sqlite:///out.db", "x: postgresql://me:hunter2@host", 6, "not YAML"),
    ],
)
def test_a_mistake_is_named_with_its_place(old, new, line, hint):
    write("pipeline.yaml", SMALL.replace(old, new))
    err = ketl("run", "pipeline.yaml", code=2).err
    assert f"pipeline.yaml:{line}: " in err and hint in err
    assert "Traceback" not in err and "hunter2" not in err


@pytest.mark.parametrize(
    "text",
    [
        "",
        "- a list",
        "sources: {}",
        SMALL + "extra: &x {a: *x}",
        SMALL
        + "extra:\n  a0: &a0 [1]\n"
        + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
    ],
)
def test_files_that_declare_nothing_or_never_end_are_refused(text):
    with pytest.raises(DefinitionError, match=r"pipeline\.yaml"):
        declared(text)


def test_environment_values_stay_text(monkeypatch):
    monkeypatch.setenv("A", "007")
    monkeypatch.setenv("B", "x: [1]\n# ${A}")
    headers = "data/\n    api:\n      headers:\n        a: ${A}\n        b: Key ${B} $${A}"
    pipeline = declared(SMALL.replace("data/", headers) + "extra:\n  note: ${A}")
    [api] = pipeline.routes[0].extractor.sources
    assert api.headers == {"a": "007", "b": "Key x: [1]\n# ${A} ${A}"}
    assert pipeline.extra == {"note": "${A}"}


def test_environment_values_reach_no_message(web, monkeypatch):
    monkeypatch.setenv("PLACE", "hunter2hunter2")
    with pytest.raises(DefinitionError) as wrong:
        declared(SMALL + "    mode: ${PLACE}")
    assert "hunter2" not in str(wrong.value)

    web.put("hunter2hunter2/a.csv", "id\n1\n")
    source = f"{web.url}${{PLACE}}/\n    paths: [a.csv, missing.csv]"
    with pytest.raises(RunFailed, match="404") as failed:
        declared(SMALL.replace("data/", source)).run()
    assert ids() == [1]
    shown = [str(failed.value), ketl("run", "pipeline.yaml", "--json", code=1).all]
    shown += [ketl(command, "pipeline.yaml").all for command in ("status", "history", "report")]
    shown += [ketl("trace", "pipeline.yaml", "a.csv").all, Path("report.html").read_text()]
    assert [text for text in shown if "hunter2" in text] == []


def test_a_sources_tables_share_its_credentials_and_rate_limit(web, monkeypatch):
    monkeypatch.setenv("TOKEN", "opensesame")
    tables = {name: web.put(f"{name}.csv", "id\n1\n") for name in "abcd"}
    pipeline = declared(f"""
        sources:
          shop:
            url: {web.url}
            api:
              rate_limit: 10
              auth: {{class: ketl.BearerAuth, token: "${{TOKEN}}"}}
            tables: {{{", ".join(f"{name}: {{path: {name}.csv}}" for name in tables)}}}
        loaders:
          db: {{url: "sqlite:///out.db"}}
    """)
    started = time.monotonic()
    assert len(pipeline.plan().tables) == 4
    assert time.monotonic() - started >= 0.29
    assert {request.headers["Authorization"] for request in web.requests} == {"Bearer opensesame"}
