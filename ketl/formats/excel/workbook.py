"""Opening a workbook, and reading one sheet with calamine.

calamine has two bindings. python-calamine gives each cell as it is stored, but as a Python object.
fastexcel gives Arrow columns, but only those of a single type are exact. So the first reads the
top of a long xlsx sheet, where titles and names are, and the second reads the rest if it can.
"""

import io
import logging
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from ketl.errors import ReadError, require
from ketl.files import CachedFile
from ketl.formats.cells import MAX_CELLS
from ketl.formats.excel.grid import TIME, Cells, Grid
from ketl.formats.excel.markup import Markup, Range
from ketl.formats.excel.package import locked, unzipping
from ketl.formats.excel.padding import Padded, xls_padded
from ketl.formats.options import ExcelOptions, names_one_sheet
from ketl.formats.text import no_table
from ketl.settings import as_list, suggest

# The stream that holds an encrypted xlsx, or the FILEPASS record at the start of an xls.
_FILEPASS = rb"\x09\x08\x10\0.{16}(?:\x86\0\0\0)?\x2f\0"
_ENCRYPTED = re.compile("EncryptedPackage".encode("utf-16-le") + b"|" + _FILEPASS, re.DOTALL)
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


def chosen_sheets(file: CachedFile, options: ExcelOptions) -> list[str]:
    """The sheets that `sheet` picks, or all. A glob passes over those that have no data."""
    with file.open() as stream:
        content = stream.read()
    with unzipping(content, file.label, options) as package:
        if package and package.sheets:
            return _picked(file.label, options, [*package.sheets], package.has_values)
        if package:
            package.scan(None)
    with _opened(content, file.label) as book:
        sheets = _worksheets(book)

        def has_values(name: str) -> bool:
            return name in sheets and book.get_sheet_by_name(name, load_merged_cells=False).height

        return _picked(file.label, options, book.sheet_names, has_values)


def _picked(
    label: str, options: ExcelOptions, names: list[str], has_values: Callable[[str], bool]
) -> list[str]:
    patterns, picked = as_list("*" if options.sheet is None else options.sheet), set()
    for wanted in patterns:
        if isinstance(wanted, int) and wanted < len(names):
            picked.add(names[wanted])
        elif wanted in names:
            picked.add(wanted)
        elif names_one_sheet(wanted):
            raise _no_sheet(label, wanted, names)
        else:
            picked |= {name for name in names if fnmatchcase(name, wanted) and has_values(name)}
    if not picked:
        raise _no_sheet(label, patterns[0], names)
    return [name for name in names if name in picked]


def _no_sheet(label: str, wanted: str | int, names: list[str]) -> ReadError:
    what = repr(wanted) if names_one_sheet(wanted) else f"with data that matches {wanted!r}"
    return ReadError(f"{label} has no sheet {what}. {suggest(str(wanted), names)}")


def read_sheet(
    file: CachedFile, options: ExcelOptions, wanted: str | int | None
) -> tuple[str, Grid, Markup]:
    """The name, cells and markup of one sheet: by default, the only one with data."""
    try:
        return _read_sheet(file, options, wanted)
    except BaseException as error:
        # A panic in Rust is no `Exception`, and would end the whole run.
        if type(error).__name__ != "PanicException":
            raise
        raise ReadError(
            f"{file.label} has a cell that cannot be read, such as a huge number with a date's "
            f"format: {error}. Correct it in a spreadsheet."
        ) from error


def _read_sheet(
    file: CachedFile, options: ExcelOptions, wanted: str | int | None
) -> tuple[str, Grid, Markup]:
    with file.open() as stream:
        content = stream.read()
    with unzipping(content, file.label, options) as package:
        markups = package.scan(wanted) if package else {}
        tops = package.tops(markups) if package else None
    with _opened(tops or content, file.label) as book:
        sheet = _choose(book, file.label, wanted, scanned=bool(markups))
    if markups:
        markup = markups.get(sheet.name, Markup())
    else:
        markup = Markup(_merged(sheet), _binary_padded(content, sheet.name, file.label, options))
    grid = _exact_grid(sheet, tops or content)
    if not markup.top:
        return sheet.name, grid, markup
    if markup.is_plain and (rest := _fast_grid(content, sheet.name, grid.height)):
        return sheet.name, grid.above(rest), markup
    with _opened(content, file.label) as book:
        sheet = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
    return sheet.name, _exact_grid(sheet, content), markup


@contextmanager
def _opened(content: bytes, label: str) -> Iterator[Any]:
    calamine = require("python_calamine", "excel")
    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            yield book
    except calamine.CalamineError as error:
        if content.startswith(_COMPOUND_FILE) and _ENCRYPTED.search(content):
            raise locked(label) from error
        raise ReadError(
            f"{label} cannot be read as a workbook: {error}. If it is text or a web page "
            "under a workbook's name, use the transformer for that format."
        ) from error


def _worksheets(book: Any) -> list[str]:
    return [each.name for each in book.sheets_metadata if each.typ == type(each.typ).WorkSheet]


def _choose(book: Any, label: str, wanted: str | int | None, scanned: bool) -> Any:
    def load(name: str) -> Any:
        # For xlsx and ods, the scan of their XML has found the merged cells.
        return book.get_sheet_by_name(name, load_merged_cells=not scanned)

    names = book.sheet_names
    if isinstance(wanted, int) and wanted < len(names):
        wanted = names[wanted]
    if wanted is not None:
        if wanted not in names:
            raise _no_sheet(label, wanted, names)
        return load(str(wanted))
    filled, chosen = [], None
    for sheet in map(load, _worksheets(book)):
        if sheet.height:
            filled.append(sheet.name)
            chosen = chosen or sheet
    if len(filled) > 1:
        raise ReadError(
            f"{label} has data on several sheets: {', '.join(map(repr, filled))}. "
            'Choose with `sheet` on a ketl.ExcelTransformer, where "*" takes them all.'
        )
    if chosen is None:
        raise no_table(label)
    return chosen


def _binary_padded(content: bytes, name: str, label: str, options: ExcelOptions) -> Padded:
    with unzipping(content, label, options) as package:
        return package.xlsb_padded(name) if package else xls_padded(content, name, label)


def _merged(sheet: Any) -> list[Range]:
    return [Range(*first, *last) for first, last in sheet.merged_cell_ranges]


def _exact_grid(sheet: Any, content: bytes) -> Grid:
    if not sheet.height:
        return Grid([], 0, 0)
    rows = iter(sheet.iter_rows(preserve_errors=True))
    batches = []
    while batch := list(islice(rows, max(1, MAX_CELLS // sheet.width))):
        batches.append(list(map(Cells.of, zip(*batch, strict=True))))
    columns = list(map(Cells.joined, zip(*batches, strict=True)))
    grid = Grid(columns, sheet.start[1], len(columns[0].kinds))
    if timed := [n for n, cells in enumerate(columns, grid.left) if TIME in cells.kinds]:
        loaded = _fastexcel(content, sheet.name, 0, dtypes="string", use_columns=timed)
        for number, moments in zip(timed, loaded.to_arrow().columns, strict=True):
            grid.restore_early_dates(number, moments)
    return grid


def _fast_grid(content: bytes, name: str, top: int) -> Grid | None:
    """The rows from `top` down, unless a column mixes types or a cell would be lost."""
    with suppress(require("fastexcel", "excel").FastExcelError):
        loaded = _fastexcel(content, name, top, schema_sample_rows=None, dtype_coercion="strict")
        batch, lost = loaded.to_arrow_with_errors()
        if lost or not batch.num_columns:
            return None
        left = loaded.selected_columns[0].absolute_index
        del loaded
        with ThreadPoolExecutor(2) as pool:
            columns = [cells for cells in pool.map(Cells.from_arrow, batch.columns) if cells]
        if len(columns) == batch.num_columns:
            return Grid(columns, left, batch.num_rows)
    return None


def _fastexcel(content: bytes, name: str, top: int, **options: Any) -> Any:
    # It warns of each column that is empty.
    logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)
    book = require("fastexcel", "excel").read_excel(content)
    return book.load_sheet(name, header_row=None, skip_rows=top, **options)
