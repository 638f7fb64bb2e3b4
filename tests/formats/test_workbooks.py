"""Spreadsheets in xlsx, xls and ods."""

import io
from datetime import date, datetime, timedelta

import openpyxl
import pytest
import xlwt
from odf import opendocument, table, text

import ketl
from tests.support.reading import load, refusal

TITLED = [[], [None, "Bins by aisle"], [], [None, "Bin", "Aisle", "Kg"]]
TITLED += [[None, "0071", "31", 4.5], [], [None, "0208", "46", 11]]


def xlsx(rows=None, **sheets):
    book = openpyxl.Workbook()
    for name, content in (sheets or {"data": rows}).items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    book.save(sink := io.BytesIO())
    return sink.getvalue()


def xls(rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for down, row in enumerate(rows):
        for across, cell in enumerate(row):
            if cell is not None:
                sheet.write(down, across, cell)
    book.save(sink := io.BytesIO())
    return sink.getvalue()


def ods(rows):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="data")
    for row in rows:
        sheet.addElement(line := table.TableRow())
        for value in row or [None]:
            if isinstance(value, str):
                cell = table.TableCell(valuetype="string")
                cell.addElement(text.P(text=value))
            else:
                cell = table.TableCell(**({"valuetype": "float", "value": value} if value else {}))
            line.addElement(cell)
    book.spreadsheet.addElement(sheet)
    book.write(sink := io.BytesIO())
    return sink.getvalue()


@pytest.mark.parametrize("write", [xlsx, xls, ods])
def test_titles_go_and_text_stays_text(write):
    name, content = f"a.{write.__name__}", write(TITLED)
    loaded = load(name, content, ketl.Transformer(chunk_bytes=1))
    assert loaded[:2] == (["bin", "aisle", "kg"], [("0071", "31", 4.5), ("0208", "46", 11)])
    assert "line 2" in loaded.report and "Bins by aisle" in loaded.report
    assert "line 5" in refusal(name, content, ketl.Transformer(dtypes={"kg": "int64"}))


def test_dates_errors_and_mixed_columns():
    rows = [
        ["day", "seen", "lot", "n", "ratio", "ok", "took", "sum"],
        [date(2031, 7, 4), datetime(2031, 7, 4), 110, 1, 0.5, True, timedelta(hours=30), 0.1 + 0.2],
        [None, datetime(2031, 7, 4, 9, 30), "15K", "N/A", "#DIV/0!", False, None, 1e-7],
        [None, None, 2.5, "#N/A", None, None, None, 1234.567],
    ]
    loaded = load("a.xlsx", xlsx(rows))
    day, seen, lot, n, ratio, ok, took, total = zip(*loaded.rows, strict=True)
    assert day[0] == "2031-07-04"
    assert [moment[:16] for moment in seen[:2]] == ["2031-07-04 00:00", "2031-07-04 09:30"]
    assert (lot, n, ok) == (("110", "15K", "2.5"), (1, None, None), (1, 0, None))
    assert ratio == ("0.5", "#DIV/0!", None) and "#DIV/0!" in loaded.report
    assert took[0] == "30:00:00" and total == pytest.approx((0.3, 1e-7, 1234.567))
    assert load("a.xlsx", xlsx(rows), ketl.Transformer(na_values=["#DIV/0!"])).rows[0][4] == 0.5


def test_text_that_looks_like_a_date_stays_text():
    assert load("a.xlsx", xlsx([["ref"], ["03/04/2031"]])).rows == [("03/04/2031",)]


def test_choosing_a_sheet():
    book = xlsx(boats=[["boat"], ["Gull"]], fees=[["fee"], [5], ["Total"]])
    assert "'boats', 'fees'" in refusal("a.xlsx", book)
    assert load("a.xlsx", book, ketl.ExcelTransformer(sheet="fees", skip_footer=1)).rows == [(5,)]
    assert load("a.xlsx", book, ketl.ExcelTransformer(sheet=1)).rows == [("Gull",)]
    assert "'fees'" in refusal("a.xlsx", book, ketl.ExcelTransformer(sheet="fee"))


def test_a_formula_with_no_result_is_not_an_empty_cell():
    book = xlsx(plain=[["n"], [1]], sums=[["a", "b"], [1, "=A2*2"]])
    assert "B2" in refusal("a.xlsx", book, ketl.ExcelTransformer(sheet="sums"))
    assert load("a.xlsx", book, ketl.ExcelTransformer(sheet="plain")).rows == [(1,)]


def test_broken_workbooks():
    assert "workbook" in refusal("a.xlsx", xlsx(TITLED)[:900])
    assert "workbook" in refusal("a.xls", "a,b\n1,2\n")
    assert "empty" in refusal("a.xlsx", xlsx([]))
