"""A table for each member of an archive, or each sheet of a workbook."""

import zipfile
from pathlib import Path

import openpyxl
import pytest

import ketl
from ketl.declare import load
from ketl.formats.excel import workbook
from ketl.report.trace import trace
from tests.support.projects import failure, numbers, put, states


def archive(path, **members):
    Path(path).parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as zipped:
        for name, n in members.items():
            zipped.writestr(f"{name.replace('_', '/')}.txt", f"n\n{n}\n")


def book(path="in/b.xlsx", **sheets):
    Path(path).parent.mkdir(exist_ok=True)
    made = openpyxl.Workbook()
    for name, n in sheets.items():
        sheet = made.create_sheet(name)
        sheet.append(["n"])
        sheet.append([n])
    made.save(path)


def pipeline(database, table, transformer=None, source="in/"):
    loader = ketl.DatabaseLoader(database.url, table=table)
    return ketl.Pipeline(ketl.Extractor(source) >> (transformer or ketl.Transformer()) >> loader)


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ("{stem}", ["a", "b", "c"]),
        ("{folder}_{name}", ["x_a.txt", "y_b.txt", "z_c.csv"]),
    ],
)
def test_templates_name_the_member_or_else_the_file(sqlite, table, names):
    archive("in/feed.zip", x_a=1, y_b=2)
    put("in/z/c.csv", "n\n3\n")
    pipeline(sqlite, table, source=ketl.Source(url="in/", glob="**")).run()
    assert sqlite.tables() == names


def test_a_key_of_meta_wins(sqlite):
    put("in/sales_1.csv", "n\n1\n")
    pipeline(sqlite, "{name}", source=ketl.Source(url="in/", pattern=r"(?P<name>\w+)_1.csv")).run()
    assert sqlite.tables() == ["sales"]


def test_an_archive_that_fails_names_no_table_of_its_own(sqlite):
    archive("in/feed.zip", a=1)
    pipeline(sqlite, "{stem}").run()
    put("in/feed.zip", "broken")
    report = failure(pipeline(sqlite, "{stem}")).report
    assert [(table.name, table.current) for table in report.tables] == [("a", False)]
    assert numbers(sqlite, "a") == [1]


def test_a_table_for_each_sheet_that_has_data(sqlite, monkeypatch):
    book(north=1, south=2)
    each = pipeline(sqlite, "{stem}_{sheet}")
    each.run()
    assert sqlite.tables() == ["b_north", "b_south"]
    assert [found["table"] for found in trace(each, "b.xlsx[south]")] == ["b_south"]
    monkeypatch.setattr(workbook, "unzipping", None)
    assert states(each.run()) == {}


@pytest.mark.parametrize("sheet", ["q*", ["q1", "q[2-9]"]])
def test_a_sheet_that_goes_takes_its_rows(sqlite, sheet):
    class Named(ketl.ExcelTransformer):
        def transform(self, frame, file):
            return frame.assign(origin=f"{file.name} {file.meta['sheet']}")

    some = pipeline(sqlite, "t", Named(sheet=sheet, match="*.xlsx"))
    book(q1=1, q2=2, notes=9)
    some.run(workers=2)
    assert numbers(sqlite, column="origin") == ["b.xlsx q1", "b.xlsx q2"]
    put("in/b.xlsx", "broken")
    failure(some)
    assert numbers(sqlite) == [1, 2]
    book(q1=1, q3=3)
    assert states(some.run())["b.xlsx[q2]"] == ("removed", "vanished")
    assert numbers(sqlite) == [1, 3]


def test_each_sheet_gets_an_output_file_of_its_own():
    book(north=1, south=2)
    sheets = ketl.Extractor("in/") >> ketl.ExcelTransformer(sheet="*")
    ketl.Pipeline(sheets >> ketl.CSVLoader("out/")).run()
    assert sorted(path.read_text().split()[1] for path in Path("out").rglob("*.csv")) == ["1", "2"]


def test_sheets_in_an_archive(sqlite):
    book("b.xlsx", north=1)
    Path("in").mkdir()
    with zipfile.ZipFile("in/a.zip", "w") as zipped:
        zipped.write("b.xlsx")
    assert [*states(pipeline(sqlite, "{sheet}").run())] == ["a.zip/b.xlsx[north]"]


@pytest.mark.parametrize("sheet", ["x*", ["north", "suoth"]])
def test_a_sheet_that_is_not_there(sqlite, sheet):
    book(north=1, south=2)
    message = str(failure(pipeline(sqlite, "{sheet}", ketl.ExcelTransformer(sheet=sheet))))
    assert "b.xlsx has no sheet" in message
    assert "south" in message


def test_yaml(sqlite):
    book(north=1)
    put("zones.csv", "n,zone\n1,A\n")
    put(
        "zoning.py",
        "import ketl\n\n"
        "class Zoned(ketl.ExcelTransformer):\n"
        "    def transform(self, frame, file):\n"
        "        return frame.merge(self.lookup('zones')).assign(tags='[1, 2]')\n",
    )
    put(
        "p.yaml",
        f"""
        atomic: true
        sources:
          books:
            url: in/
            transformer:
              class: zoning.Zoned
              sheet: ["*"]
              children: true
              lookups:
                zones: {{url: zones.csv, format: csv}}
                plain: zones.csv
        loaders:
          db:
            url: {sqlite.url}
            table: "{{sheet}}"
            primary_key: {{north: n}}
            post_sql: CREATE TABLE copied AS SELECT zone FROM north
        """,
    )
    load("p.yaml").run()
    assert sqlite.table("copied") == [{"zone": "A"}]
    assert numbers(sqlite, "north_tags", "value") == [1, 2]
