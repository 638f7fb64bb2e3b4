"""`ketl dbt`, and what real dbt makes of its output."""

import json
import os
import subprocess
from pathlib import Path

import duckdb
import pytest
import yaml

from tests.support.commands import ketl, project, write
from tests.support.needs import ROOT, absent

PIPELINE = """
import ketl

print("not YAML")
orders = ketl.Source(url="orders/", name="Orders", extra={"note": "{{ 1 + 1 }} {# {%"})
stores = ketl.Source(url="stores/", name="stores", extra={"publisher": "north"})
read = ketl.Extractor(orders, stores) >> ketl.Transformer(children=True)
url = "duckdb:///shop.duckdb"
loader = ketl.DatabaseLoader(url, table="{asset}", schema="raw", extra={"tier": 1})
pipeline = ketl.Pipeline(read >> loader, name="shop", extra={"owner": "data team"})
"""
PROJECT = {
    "dbt_project.yml": "{name: shop, profile: shop, flags: {send_anonymous_usage_stats: false}}",
    "profiles.yml": "shop: {target: a, outputs: {a: {type: duckdb, path: shop.duckdb}}}",
    "models/total.sql": """
        select sum(quantity) as quantity
        from {{ source('shop', 'Orders') }} o
        join {{ source('shop', 'Orders_lines') }} l on l._ketl_parent = o._ketl_row
    """,
}


def dbt(*arguments):
    program = ROOT / ".tools/dbt/bin/dbt"
    if not program.exists():
        absent("dbt is not in .tools/dbt, where `make test` installs it")
    quiet = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
    command = [program, *arguments, "--profiles-dir", ".", "--no-version-check"]
    return subprocess.run(command, env=os.environ | quiet, capture_output=True, text=True)


def test_dbt_builds_on_the_sources_and_judges_their_freshness():
    write("orders/a.json", '[{"id": 1, "lines": [{"quantity": 2}, {"quantity": 3}]}]')
    write("stores/a.csv", "id,opened\n1,2031-01-02\n")
    write("pipeline.py", PIPELINE)
    for path, text in PROJECT.items():
        write(path, text)
    ketl("run")
    write("models/sources.yml", ketl("dbt", "--error-after", "90m").out)
    with duckdb.connect("shop.duckdb") as database:
        database.execute(
            "UPDATE raw._ketl_files SET loaded_at = '2001-01-01T00:00:00+00:00' "
            "WHERE table_name = 'stores'"
        )

    done = dbt("source", "freshness")
    assert Path("target/sources.json").exists(), done.stdout
    results = json.loads(Path("target/sources.json").read_text())["results"]
    assert {result["unique_id"].rpartition(".")[2]: result["status"] for result in results} == {
        "Orders": "pass",
        "Orders_lines": "pass",
        "stores": "error",
    }
    done = dbt("run", "--warn-error")
    assert done.returncode == 0, done.stdout
    with duckdb.connect("shop.duckdb") as database:
        assert database.execute("SELECT quantity FROM total").fetchall() == [(5,)]

    known = json.loads(Path("target/manifest.json").read_text())["sources"]
    stores, orders = known["source.shop.shop.stores"], known["source.shop.shop.Orders"]
    assert stores["columns"]["opened"]["data_type"] == "DATE"
    assert stores["config"]["meta"] == {"owner": "data team", "publisher": "north", "tier": 1}
    assert orders["config"]["meta"]["note"] == "{{ 1 + 1 }} {# {%"


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_the_freshness_query_runs_on_other_databases(kind, request):
    database = request.getfixturevalue(kind)
    project()
    write("pipeline.py", Path("pipeline.py").read_text().replace("sqlite:///out.db", database.url))
    assert "Run it first" in ketl("dbt", code=1).err
    ketl("run")
    (source,) = yaml.safe_load(ketl("dbt").out)["sources"]
    (table,) = source["tables"]
    assert source["config"] == {"freshness": {"warn_after": {"count": 26, "period": "hour"}}}
    assert [column["name"] for column in table["columns"]] == ["id", "amount", "_ketl_file"]
    assert database.rows(f"SELECT count(*) FROM {source['schema']}.{table['name']}") == [(3,)]
    ((latest,),) = database.rows(table["config"]["loaded_at_query"])
    ((stored,),) = database.rows("SELECT max(loaded_at) FROM _ketl_files")
    assert str(latest).replace(" ", "T") == stored[:19]


def test_a_pipeline_with_no_database_is_not_told_to_run():
    route = 'ketl.Extractor("in/") >> ketl.Transformer() >> ketl.ParquetLoader("out")'
    write("pipeline.py", f"import ketl\npipeline = ketl.Pipeline({route})\n")
    assert "has no DatabaseLoader" in ketl("dbt", code=1).err
