"""Spreadsheets in xlsx, xls and ods."""

import io
import random
import re
import struct
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter
import xlwt
from odf import opendocument, table, text

import ketl
from ketl.formats.excel import chosen_sheets, package, workbook
from ketl.formats.options import ExcelOptions
from ketl.testing import transform
from tests.support.reading import advice, load, place, refusal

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


def edited(book, member, edit):
    sink = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(book)) as old,
        zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name.endswith(member) else old.read(name))
    return sink.getvalue()


def xls(rows, merged=()):
    """A cell may be a pair of a value and its format."""
    book = xlwt.Workbook()
    sheet = book.add_sheet("data", cell_overwrite_ok=True)
    for corners in merged:
        sheet.merge(*corners)
    for down, row in enumerate(rows):
        for across, cell in enumerate(row):
            value, code = cell if isinstance(cell, tuple) else (cell, "General")
            sheet.write(down, across, value, xlwt.easyxf(num_format_str=code))
    book.save(sink := io.BytesIO())
    return sink.getvalue()


def xlsb(rows):
    """No library writes it. A cell may be a pair of a value and the workbook's one format."""

    def record(kind, data=b""):
        head = [kind] if kind < 128 else [kind & 127 | 128, kind >> 7]
        return bytes([*head, len(data)]) + data

    def wide(word):
        return struct.pack("<I", len(word)) + word.encode("utf-16-le")

    cells, used = b"", "General"
    for down, row in enumerate(rows):
        cells += record(0, struct.pack("<I13x", down))
        for across, cell in enumerate(row):
            value, used = cell if isinstance(cell, tuple) else (cell, used)
            place = struct.pack("<II", across, isinstance(cell, tuple))
            if isinstance(value, str):
                cells += record(6, place + wide(value))
            elif value is not None:
                cells += record(5, place + struct.pack("<d", value))
    size = record(148, struct.pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1))
    formats = record(615, struct.pack("<I", 1)) + record(44, struct.pack("<H", 164) + wide(used))
    styles = b"".join(record(47, struct.pack("<HH12x", 0, number)) for number in (0, 164))
    link = '<Relationship Id="r1" Type="a/worksheet" Target="worksheets/s.bin"/>'
    members = {
        "workbook.bin": record(156, bytes(8) + wide("r1") + wide("data"))
        + record(144)
        + record(132),
        "_rels/workbook.bin.rels": f"<Relationships>{link}</Relationships>",
        "styles.bin": formats + record(617, struct.pack("<I", 2)) + styles,
        "worksheets/s.bin": record(129) + size + record(145) + cells + record(146) + record(130),
    }
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as book:
        for name, content in members.items():
            book.writestr(f"xl/{name}", content)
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


def test_many_labels_above_a_short_table_are_named_as_titles():
    labels = [["Account", 123], *([f"Holder {c}", "Ann Lee"] for c in "ABCD")]
    book = xlsx([*labels, [], ["day", "text", "sum"], [date(2031, 7, 4), "rope", 1.5]])
    skipping = ketl.ExcelTransformer(**advice(refusal("a.xlsx", book))[0])
    assert load("a.xlsx", book, skipping).rows == [("2031-07-04", "rope", 1.5)]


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
    assert "date's format" in refusal("a.xlsx", written([["day"], [(-1e17, "yyyy-mm-dd")]]))


FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm", timedelta: "[h]:mm"}


def written(rows, merged=(), **options):
    """An xlsx file with shared strings. A cell may be a pair of a value and its format."""
    book = xlsxwriter.Workbook(sink := io.BytesIO(), {"in_memory": True, **options})
    sheet, styles = book.add_worksheet(), {}
    for cells in merged:
        sheet.merge_range(cells, None)
    for down, row in enumerate(rows):
        for across, cell in enumerate(row):
            value, code = cell if isinstance(cell, tuple) else (cell, FORMATS.get(type(cell)))
            if code and code not in styles:
                styles[code] = book.add_format({"num_format": code})
            if isinstance(value, list):
                sheet.write_formula(down, across, value[0], None, value[1])
            elif value is not None:
                sheet.write(down, across, value, styles.get(code))
    book.close()
    return sink.getvalue()


@pytest.mark.parametrize(("name", "write"), [("a.xlsx", written), ("a.xls", xls)])
def test_dates_before_1900(name, write):
    day, moment, clock = FORMATS[date], FORMATS[datetime], FORMATS[time]
    rows = [[""], ["", "day", "seen", "at"]]
    rows += [["", (-4679, day), (-4678.75, moment), (0.25, clock)]]
    rows += [["", (11418, day), (11418.5, moment), (0, clock)]]
    loaded = load(name, write(rows), ketl.Transformer(dtypes="string"))
    assert loaded.rows == [
        ("1887-03-09", "1887-03-09T06:00:00", "06:00:00"),
        ("1931-04-05", "1931-04-05T12:00:00", "00:00:00"),
    ]


def test_early_dates_in_the_1904_system():
    rows = [["day", "at"], [(-1, FORMATS[date]), time(6)], [(-6141, FORMATS[date]), time(7)]]
    loaded = load("a.xlsx", written(rows, date_1904=True), ketl.Transformer(dtypes="string"))
    assert loaded.rows == [("1903-12-31", "06:00:00"), ("1887-03-09", "07:00:00")]


@pytest.mark.parametrize(
    ("code", "values", "expected"),
    [
        ("00000", [2134, 90210, None, 1234567], ["02134", "90210", None, "1234567"]),
        ("00000", [90210], ["90210"]),
        ("000\\-00\\-0000", [12345678, "none"], ["012-34-5678", "none"]),
        ("[$-409]0000;@", [7], ["0007"]),
        ("0", [7], [7]),
        ("00.00", [7.5], [7.5]),
        ("#,##0", [7000], [7000]),
    ],
)
@pytest.mark.parametrize(("name", "write"), [("a.xlsx", written), ("a.xls", xls), ("a.xlsb", xlsb)])
def test_a_format_that_pads_with_zeros_makes_codes(name, write, code, values, expected):
    rows = [["town", "zip"], *(["Aby", (value, code)] for value in values)]
    zips = transform(ketl.Transformer(), {name: write(rows)}).zip
    assert zips.astype(object).where(zips.notna(), None).tolist() == expected


def test_ods_styles_pad_a_cell_or_its_column():
    styles = """<office:automatic-styles>
    <number:number-style style:name="N1"><number:number number:min-integer-digits="5"/>
    </number:number-style>
    <number:number-style style:name="N2"><number:number number:min-integer-digits="4">
    <number:embedded-text number:position="2">-</number:embedded-text></number:number>
    </number:number-style>
    <style:style style:name="zip" style:family="table-cell" style:data-style-name="N1"/>
    <style:style style:name="red" style:family="table-cell" style:parent-style-name="zip"/>
    <style:style style:name="lot" style:family="table-cell" style:data-style-name="N2"/>
    </office:automatic-styles>"""
    column = '<table:table-column table:default-cell-style-name="red"/><table:table-row'
    space = 'xmlns:number="urn:oasis:names:tc:opendocument:xmlns:datastyle:1.0" '
    space += 'xmlns:style="urn:oasis:names:tc:opendocument:xmlns:style:1.0" xmlns:office='

    def edit(xml):
        xml = re.sub(' xmlns:(number|style)="[^"]*"', "", xml.decode())
        xml = xml.replace("xmlns:office=", space).replace("<office:automatic-styles/>", styles)
        xml = xml.replace('office:value="7"', 'office:value="7" table:style-name="lot"')
        return xml.replace("<table:table-row", column, 1).encode()

    book = edited(ods([["zip", "lot", "n"], [2134, 7, 1], [90210, 7, 2]]), "content.xml", edit)
    assert load("a.ods", book).rows == [("02134", "00-07", 1), ("90210", "00-07", 2)]


def test_formulas_that_a_writer_left_at_zero_were_never_calculated():
    rows = [["a", "b"], [1, "=A2*2"], [0, "=A3*2"]]
    assert "B2 was never calculated" in refusal("a.xlsx", written(rows))
    given = [["a", "b"], [0, ["=A2*2", 0]], [1, ["=A3*2", 2]]]
    assert load("a.xlsx", written(given)).rows == [(0, 0), (1, 2)]
    total = written([["a", "b"], ["x", 1], ["Total", "=SUM(B2)"]])
    assert load("a.xlsx", total, ketl.ExcelTransformer(skip_footer=1)).rows == [("x", 1)]


DEPOTS = [["Depots by region"], ["region", "depot", "crates"], ["North", "Aby", 3]]
DEPOTS += [[None, "Bry", 4], ["Abroad", None, 5], ["South", "Cly", 6], []]


def merged_ods():
    spans = {"Depots by region": (1, 3), "North": (2, 1), "Abroad": (1, 2), "South": (2, 1)}

    def edit(xml):
        for word, (rows, columns) in spans.items():
            end = f"><text:p>{word}<"
            span = f' table:number-rows-spanned="{rows}" table:number-columns-spanned="{columns}"'
            xml = xml.replace(end.encode(), (span + end).encode())
        return xml

    return edited(ods(DEPOTS), "content.xml", edit)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.xlsx", lambda: written(DEPOTS, ["A1:C1", "A3:A4", "A5:B5", "A6:A7"])),
        ("a.xls", lambda: xls(DEPOTS, [(0, 0, 0, 2), (2, 3, 0, 0), (4, 4, 0, 1), (5, 6, 0, 0)])),
        ("a.ods", merged_ods),
    ],
)
def test_merged_cells_share_their_value(name, write):
    assert load(name, write())[:2] == (
        ["region", "depot", "crates"],
        [("North", "Aby", 3), ("North", "Bry", 4), ("Abroad", "Abroad", 5), ("South", "Cly", 6)],
    )


def test_a_merged_footnote_is_still_a_footnote():
    rows = [["town", "port", "boats"], ["Aby", "A", 3], ["Bry", "B", 4], ["Source: the office"]]
    assert "skip_footer=1" in refusal("a.xlsx", written(rows, ["A4:C4"]))


def test_a_password_is_named():
    plain = xls(TITLED)
    # The record after the first becomes FILEPASS.
    start = plain.index(b"\x09\x08\x10\x00") + 20
    assert "password" in refusal("a.xls", plain[:start] + b"\x2f\x00" + plain[start + 2 :])
    # An encrypted xlsx is a compound file with this stream.
    old, new = (name.encode("utf-16-le") for name in ("Workbook" + "\0" * 8, "EncryptedPackage"))
    assert "password" in refusal("a.xlsx", plain.replace(old, new))


@pytest.mark.parametrize("write", [xlsx, xls, ods])
def test_listing_the_sheets_that_have_data(write):
    path = place(f"a.{write.__name__}", write(TITLED))
    (file,) = ketl.Extractor(f"{path.parent}/").extract()
    assert chosen_sheets(file, ExcelOptions()) == ["data"]


def any_cell(chance):
    """A maker of one kind of cell."""
    return chance.choice(
        [
            lambda: chance.randint(-(10 ** chance.randint(0, 17)), 10 ** chance.randint(0, 17)),
            lambda: round(chance.uniform(-999, 999), chance.randint(0, 4)),
            lambda: chance.random() * 10 ** chance.randint(-12, 22),
            lambda: chance.random() < 0.5,
            lambda: chance.choice(["a & b", " ", "007", "NA", "null", "ü\n<x>", "1.5", "true"]),
            lambda: f"word {chance.randint(0, 999)}",
            lambda: (chance.randint(-99, 99) * chance.choice([1, 500]), FORMATS[date]),
            lambda: (chance.uniform(-9000, 50_000), FORMATS[datetime]),
            lambda: datetime(2031, 1, 1) + timedelta(hours=chance.randint(0, 99)),
            lambda: time(chance.randint(0, 23), chance.choice([0, 30])),
            lambda: (chance.randint(0, 99_999), "00000"),
            lambda: ["=1+1", chance.choice([2, 2.5])],
        ]
    )


ODD_CELLS = ["NA", "x", 1, True, ["=1/0", "#DIV/0!"], timedelta(hours=30), (3e6, FORMATS[date])]


@pytest.mark.parametrize("seed", range(36))
def test_both_ways_of_reading_a_long_sheet_agree(seed, monkeypatch):
    chance = random.Random(seed)
    makers = [lambda: None] * chance.randint(0, 1) + [any_cell(chance) for _ in range(4)]
    rows = [[make() if chance.random() < 0.9 else None for make in makers] for _ in range(150)]
    rows[chance.randrange(150)] = []
    if odd := seed % 3 == 0:
        rows[-9][chance.randrange(len(makers)) :] = [chance.choice(ODD_CELLS)]
    elif seed % 3 == 1:
        rows[-9] += [None] * 6 + ["a late column"]
    book = written([["A title"], [], [f"c{n}" for n in range(len(makers))], *rows])
    settings = {"skip_rows": 2, "header": True, "check_footer": False, "chunk_bytes": 5000}

    def read():
        readers = [ketl.ExcelTransformer(**settings, dtypes=each) for each in (None, "string")]
        frames = [transform(reader, book, name="a.xlsx") for reader in readers]
        return [(frame.to_csv(), frame.attrs) for frame in frames]

    monkeypatch.setattr(package, "_FIRST_PIECE", 1 << 30)
    exact = read()
    grids, fast_grid = [], workbook._fast_grid
    monkeypatch.setattr(workbook, "_fast_grid", lambda *a: grids.append(fast_grid(*a)) or grids[-1])
    monkeypatch.setattr(package, "_FIRST_PIECE", 2000)
    monkeypatch.setattr(package, "_PIECE", 2000)
    assert read() == exact
    assert odd or (grids and all(grids))


@pytest.mark.parametrize("address", [b"XFD9000", b"A1048576"])
def test_a_stray_cell_is_found_deep_in_a_long_sheet(address):
    book = written([["a", "b", "c"]] + [[1, 2, 3]] * 9000)
    stray = edited(book, "sheet1.xml", lambda xml: xml.replace(b"B5000", address))
    assert "max_cells" in refusal("a.xlsx", stray)
