"""One sheet of a workbook. Cells are passed on as spellings, so a mixed column loses nothing."""

from collections import Counter, deque
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from ketl.errors import ReadError, require
from ketl.files import CachedFile
from ketl.formats.cells import MAX_CELLS, columns_of, must_stay_text
from ketl.formats.options import ExcelOptions
from ketl.formats.raw import Chunk
from ketl.formats.table import SEARCHED, Block, TableFinder, find_header, gaps_in, numbered
from ketl.formats.text import no_table
from ketl.formats.workbook import inspect
from ketl.settings import suggest

# A row's number in the sheet, and its cells as calamine gives them.
Line = tuple[int, list[Any]]


def read(file: CachedFile, options: ExcelOptions) -> Iterator[Chunk]:
    sheet = _open_sheet(file, options)
    label = f"{file.label} (sheet {sheet.name!r})"
    options.check_columns(sheet.width, label)
    notes: list[str] = []
    lines = _lines(sheet, options, notes)
    first = list(islice(lines, SEARCHED))
    if not first:
        raise no_table(label)
    rows = numbered((line, list(map(_spell, cells))) for line, cells in first)
    header = find_header(rows, label, options)

    def rows_from(start: int) -> int:
        return sum(line >= start for line, _ in _lines(sheet, options, []))

    finder = TableFinder(header, label, options, notes, rows_from)
    if len(finder.names) > sheet.width:
        raise ReadError(f"{label} has {sheet.width} columns, but `names` has {len(finder.names)}.")
    body = chain(first[len(first) - len(header.body) :], lines)
    count = max(1, min(MAX_CELLS, options.chunk_bytes // 16) // sheet.width)
    yield from finder.chunks(_blocks(body, count, sheet.width, notes))


def _blocks(lines: Iterator[Line], count: int, width: int, notes: list[str]) -> Iterator[Block]:
    errors: Counter[str] = Counter()
    batch, before = list(islice(lines, count)), 0
    while True:
        yield Block(_chunk(batch, width, errors), gaps_in([line for line, _ in batch], before))
        if not (following := list(islice(lines, count))):
            break
        batch, before = following, batch[-1][0]
    notes += [
        f"{n:,} cell(s) hold the error {code}; `na_values` makes it null"
        for code, n in sorted(errors.items())
    ]


def _open_sheet(file: CachedFile, options: ExcelOptions) -> Any:
    calamine = require("python_calamine", "excel")
    uncalculated = inspect(file, options)
    try:
        with file.open() as stream, calamine.CalamineWorkbook.from_filelike(stream) as book:
            sheet = _choose(book, file.label, options.sheet)
    except calamine.CalamineError as error:
        raise ReadError(
            f"{file.label} cannot be read as a workbook: {error}. If it is text or a web page "
            "under a workbook's name, use the transformer for that format."
        ) from error
    if cell := uncalculated.get(sheet.name):
        raise ReadError(
            f"{file.label} (sheet {sheet.name!r}): the formula in {cell} has no stored result. "
            "Open the workbook in a spreadsheet and save it, so that its formulas are calculated."
        )
    return sheet


def _choose(book: Any, label: str, wanted: str | int | None) -> Any:
    names = book.sheet_names
    if isinstance(wanted, int) and wanted < len(names):
        wanted = names[wanted]
    if wanted is not None:
        if wanted not in names:
            raise ReadError(f"{label} has no sheet {wanted!r}. {suggest(str(wanted), names)}")
        return book.get_sheet_by_name(wanted, load_merged_cells=False)
    filled, chosen = [], None
    for about in book.sheets_metadata:
        if about.typ == type(about.typ).WorkSheet:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            if sheet.height:
                filled.append(about.name)
                chosen = chosen or sheet
    if len(filled) > 1:
        raise ReadError(
            f"{label} has data on several sheets: {', '.join(map(repr, filled))}. "
            "Choose one with `sheet` on a ketl.ExcelTransformer."
        )
    if chosen is None:
        raise no_table(label)
    return chosen


def _lines(sheet: Any, options: ExcelOptions, notes: list[str]) -> Iterator[Line]:
    """The rows that are not blank or skipped."""
    if not sheet.height:
        return
    held: deque[Line] = deque()
    skipped = 0
    # Rows are counted from the sheet's first, but cells from the first column that is used.
    for line, cells in enumerate(sheet.iter_rows(preserve_errors=True), 1):
        if line <= (options.skip_rows or 0):
            continue
        first = next((cell for cell in cells if type(cell) is not str or cell.strip()), None)
        if first is None or (options.comment and str(first).startswith(options.comment)):
            skipped += 1
            continue
        held.append((line, cells))
        if len(held) > options.skip_footer:
            yield held.popleft()
    if options.skip_rows:
        notes.append(f"skipped the first {options.skip_rows} row(s)")
    if skipped:
        notes.append(f"skipped {skipped:,} blank or comment row(s)")
    if held:
        notes.append(f"skipped the footer, from row {held[0][0]}")


def _chunk(batch: list[Line], width: int, errors: Counter[str]) -> Chunk:
    rows = [list(map(_spell, cells)) for _, cells in batch]
    table = pa.Table.from_arrays(columns_of(rows, width), [""] * width)
    text = set()
    for position in range(width):
        cells = [cells[position] for _, cells in batch]
        if must_stay_text(cells):
            text.add(position)
        errors.update(
            c.value for c in cells if type(c).__name__ == "CellError" and c.value != "#N/A"
        )
    return Chunk(
        table,
        lambda index: (batch[index][0], "\t".join(rows[index])),
        text=frozenset(text),
        native_dates=True,
        plain=frozenset(range(table.num_columns)),
    )


def _spell(cell: Any) -> str:
    kind = type(cell)
    if kind is str:
        return cell  # type: ignore[no-any-return]
    if kind is float:
        # A workbook has only floats, and shows the whole ones as integers.
        return str(int(cell)) if cell.is_integer() and abs(cell) <= 2**53 else repr(cell)
    if kind is bool or kind is int:
        return str(cell).lower()
    if kind is datetime or kind is date or kind is time:
        return str(cell.isoformat())
    if kind is timedelta:
        minutes, seconds = divmod(abs(cell).total_seconds(), 60)
        clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
        return f"-{clock}" if cell < timedelta() else clock
    return str(cell.value)
