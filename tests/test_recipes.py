"""Each recipe and the guide's first page, followed as a reader would, on made-up files."""

import io
import json
import re
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.commands import ketl, ketl_json, query, write
from tests.support.needs import ROOT

RECIPES = ROOT / "docs/recipes.md"


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def rows(sql):
    return query(sql, "data.db")


def loaded(report):
    files = [file for table in report["tables"] for file in table["files"]]
    return sorted(file["file"] for file in files if file["state"] == "loaded")


def as_test(heading):
    return "test_" + heading.lower().replace(" ", "_")


@pytest.fixture
def recipe(request, web):
    """Saves the recipe after which the test is named, with the test's server for its host."""
    _, *sections = RECIPES.read_text(encoding="utf-8").split("\n## ")
    (section,) = [s for s in sections if as_test(s.partition("\n")[0]) == request.node.name]
    (program,) = blocks(section, "python")
    write("pipeline.py", program.replace("https://data.example.org/", web.url))


def test_every_recipe_has_a_test():
    headings = re.findall(r"^## (.+)$", RECIPES.read_text(encoding="utf-8"), re.MULTILINE)
    assert headings and {as_test(heading) for heading in headings} <= set(globals())


def test_a_zip_of_related_tables(recipe, web):
    def publish(customers, orders):
        with zipfile.ZipFile(web.folder / "shop.zip", "w") as archive:
            archive.writestr("shop/customers.csv", "id,name\n" + customers)
            archive.writestr("shop/orders.csv", "id,customer\n" + orders)
            archive.writestr("shop/changes.pdf", "not data")

    joined = "select o.id, name from orders o join customers c on c.id = customer order by 1"
    publish("1,Ada\n", "10,1\n")
    ketl("run")
    assert rows(joined) == [(10, "Ada")]

    publish("1,Ada\n2,Bo\n2,Cy\n", "10,1\n11,2\n")
    ketl("run", code=1)
    assert rows("select id from orders") == [(10,)]

    publish("1,Ada\n", "10,1\n11,1\n")
    assert loaded(ketl_json("run")) == ["shop.zip/shop/orders.csv"]
    assert rows(joined) == [(10, "Ada"), (11, "Ada")]


def test_daily_snapshots(recipe):
    write("data/members-2031-03-01.csv", "id,town\n1,Northam\n2,Eastby\n")
    write("data/members-2031-03-03.csv", "id,town\n1,Weston\n")
    ketl("run")
    write("data/members-2031-03-02.csv", "id,town\n1,Weston\n2,Eastby\n")
    ketl("run")
    assert rows("select id, town, valid_from, valid_to from members order by 1, 3") == [
        (1, "Northam", "2031-03-01", "2031-03-02"),
        (1, "Weston", "2031-03-02", None),
        (2, "Eastby", "2031-03-01", "2031-03-03"),
    ]


def test_an_incremental_api(recipe, web, monkeypatch):
    orders = {
        n: {"id": n, "paid": False, "updated_at": f"2024-03-0{n}T09:00:00Z"} for n in (1, 2, 3)
    }

    def answer(request):
        if request.headers["Authorization"] != "Bearer made-up-token":
            return 401, {}, b""
        since, start = request.query.get("since", ""), int(request.query.get("start", 0))
        found = [order for order in orders.values() if order["updated_at"] >= since]
        more = f"{web.url}v1/orders?since={since}&start={start + 2}" if found[start + 2 :] else None
        body = {"data": found[start : start + 2], "next": more}
        return 200, {"Content-Type": "application/json"}, json.dumps(body).encode()

    web.routes["v1/orders"] = answer
    monkeypatch.setenv("API_TOKEN", "made-up-token")
    ketl("run")
    assert rows("select id, paid from orders order by 1") == [(1, 0), (2, 0), (3, 0)]

    orders[1].update(paid=True, updated_at="2024-03-04T09:00:00Z")
    web.requests.clear()
    ketl("run")
    assert [request.query for request in web.requests] == [{"since": "2024-03-03T08:00:00Z"}]
    assert rows("select id, paid from orders order by 1") == [(1, 1), (2, 0), (3, 0)]


def test_dated_urls(recipe, web):
    web.put("daily/2024/01-01.csv", "station,rain\nA,3\n")
    web.put("daily/2024/01-31.csv", "station,rain\nA,5\n")
    (gaps,) = ketl_json("run")["gaps"].values()
    assert len(gaps) == 29
    assert rows("select day, rain from readings order by 1") == [
        ("2024-01-01", 3),
        ("2024-01-31", 5),
    ]
    web.requests.clear()
    ketl("run")
    assert web.requests == []


def test_a_download_page(recipe, web):
    def link(*paths):
        links = "".join(f'<a href="{path}">Download</a>' for path in ["about.html", *paths])
        web.put("downloads.html", f"<html><body>{links}</body></html>")

    for amount, name in enumerate(["spending-2030", "spending-2031", "spending-draft", "staff"]):
        web.put(f"files/{name}.csv", f"supplier,amount\nAcme,{amount}\n")
    link("/files/spending-2030.csv", "files/spending-draft.csv", "files/staff.csv")
    ketl("run")
    assert rows("select amount from spending") == [(0,)]

    link("files/spending-2031.csv")
    ketl("run")
    assert rows("select amount from spending order by 1") == [(0,), (1,)]


def test_an_agency_workbook(recipe, web):
    import xlsxwriter

    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        book.add_worksheet("Notes").write(0, 0, "These figures are made up.")
        for year, men in [("2030", 120), ("2031", 125)]:
            sheet = book.add_worksheet(year)
            sheet.write(0, 0, "Table 1: Population by area")
            sheet.write_row(2, 0, ["Area code", "Area", "Men", "Women"])
            sheet.write_row(3, 0, ["01", "North", men, 131])
            sheet.write_row(4, 0, ["02", "South", "..", 98])
        book.get_worksheet_by_name("2030").write(5, 0, "Source: made-up figures")
    web.put("population.xlsx", content.getvalue())
    ketl("run")
    assert rows("select year, area_code, men from population order by 1, 2") == [
        (2030, "01", 120),
        (2030, "02", None),
        (2031, "01", 125),
        (2031, "02", None),
    ]


def test_a_join_with_a_lookup(recipe, web):
    web.put("zones.csv", "zone,name\n1,Harbour\n")
    write("trips/january.csv", "zone,fare\n1,10\n")
    ketl("run")
    write("trips/february.csv", "zone,fare\n2,20\n")
    assert loaded(ketl_json("run")) == ["february.csv"]
    assert rows("select fare, name from trips order by 1") == [(10, "Harbour"), (20, None)]

    web.put("zones.csv", "zone,name\n1,Old Harbour\n2,Airport\n")
    ketl("run")
    assert rows("select fare, name from trips order by 1") == [(10, "Old Harbour"), (20, "Airport")]


def test_a_lake(recipe):
    from deltalake import DeltaTable

    write("data/a.csv", "id,region\n1,North\n")
    write("data/b.csv", "id,region\n2,South\n")
    ketl("run")
    before = DeltaTable("lake/sales")
    write("data/b.csv", "id,region\n3,South\n")
    ketl("run")

    after = DeltaTable("lake/sales")
    assert sorted(pq.read_table(after.file_uris(), partitioning=None)["id"].to_pylist()) == [1, 3]
    assert after.version() == before.version() + 1
    (untouched,) = set(after.file_uris()) & set(before.file_uris())
    assert "region=North" in untouched


def test_an_iceberg_table(recipe):
    from pyiceberg.catalog import load_catalog

    write("data/a.csv", "id\n1\n")
    ketl("run")
    table = load_catalog(uri="sqlite:///catalog.db", warehouse="warehouse").load_table("shop.sales")
    assert table.scan().to_arrow()["id"].to_pylist() == [1]


def test_the_first_page_of_the_guide(monkeypatch):
    page = (ROOT / "docs/guide/1-first-pipeline.md").read_text(encoding="utf-8")
    ketl("init", "shop")
    monkeypatch.chdir("shop")
    ketl("run")
    for path in [Path("data.db"), *Path("data").iterdir()]:
        path.unlink()
    write("data/sales.csv", blocks(page, "text")[0])
    write("pipeline.py", blocks(page, "python")[0])
    for command in ("ls", "preview", "plan", "run"):
        assert "sales" in ketl(command).out

    write("data/march.csv", "id,region,amount,day\n4,West,lots,2024-03-01\n")
    failure = ketl("run", code=1).all
    assert all(part in failure for part in ("march.csv", "line 2", "amount", "lots"))
    assert "march.csv" in ketl("status").out
    assert rows("select id from sales order by 1") == [(1,), (2,), (3,)]
