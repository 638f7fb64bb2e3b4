"""The table on one sheet, as chunks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector
from ketl.errors import ReadError
from ketl.files import CachedFile, sheet_of, workbook_of
from ketl.formats.cells import MAX_CELLS, must_stay_text
from ketl.formats.excel.grid import ERROR, TEXT, Cells, Grid
from ketl.formats.excel.workbook import chosen_sheets, read_sheet
from ketl.formats.options import ExcelOptions, names_one_sheet
from ketl.formats.raw import Chunk
from ketl.formats.table import SEARCHED, Block, TableFinder, find_header, gaps_in, numbered
from ketl.formats.text import no_table


def read(file: CachedFile, options: ExcelOptions) -> Iterator[Chunk]:
    sheets: list[Any] = [sheet_of(file) or options.sheet]
    if not (sheet_of(file) or names_one_sheet(options.sheet)):
        sheets = chosen_sheets(file, options)
    for sheet in sheets:
        yield from _read_one(workbook_of(file), options, sheet)


def _read_one(file: CachedFile, options: ExcelOptions, sheet: str | int | None) -> Iterator[Chunk]:
    name, grid, markup = read_sheet(file, options, sheet)
    label = f"{file.label} (sheet {name!r})"
    options.check_columns(len(grid.columns), label)
    notes: list[str] = []
    rows, footer = _table_rows(grid, options, notes)
    if (formula := markup.uncalculated) and formula.row < footer:
        raise ReadError(
            f"{label}: the formula in {formula.address} was never calculated. Open the workbook "
            "in a spreadsheet, recalculate all its formulas and save it."
        )
    if not len(rows):
        raise no_table(label)
    grid.pad(markup.padded)

    first = rows[:SEARCHED]
    lines = zip((first + 1).tolist(), grid.texts(first), strict=True)
    header = find_header(numbered(lines), label, options)
    finder = TableFinder(header, label, options, notes, lambda line: int(np.sum(rows + 1 >= line)))
    if len(finder.names) > len(grid.columns):
        raise ReadError(
            f"{label} has {len(grid.columns)} columns, but `names` has {len(finder.names)}."
        )
    body = rows[rows >= header.last_line]
    named = [place for place, each in enumerate(finder.names) if each.strip()]
    grid.fill(markup.merged, header.last_line, named)
    notes += _error_notes(grid, body)

    step = max(1, min(MAX_CELLS, options.chunk_bytes // 16) // len(grid.columns))
    starts = range(0, max(len(body), 1), step)
    yield from finder.chunks(_block(grid, body, start, start + step) for start in starts)


def _table_rows(grid: Grid, options: ExcelOptions, notes: list[str]) -> tuple[Vector, float]:
    """The rows that are not blank or skipped, and the row at which a skipped footer starts."""
    top = options.skip_rows or 0
    wanted = _have_content(grid, options.comment)[top:]
    rows = np.flatnonzero(wanted) + top
    if top:
        notes.append(f"skipped the first {top} row(s)")
    if skipped := len(wanted) - len(rows):
        notes.append(f"skipped {skipped:,} blank or comment row(s)")
    end = max(0, len(rows) - options.skip_footer)
    if end == len(rows):
        return rows, np.inf
    notes.append(f"skipped the footer, from row {rows[end] + 1}")
    return rows[:end], rows[end]


def _have_content(grid: Grid, comment: str | None) -> Vector:
    """For each row, whether it has a first filled cell, and that is no comment."""
    wanted, blank = np.zeros(grid.height, bool), np.ones(grid.height, bool)
    for cells in grid.columns:
        if not blank.any():
            break
        first = blank & cells.filled()
        blank &= ~first
        wanted |= first & ~arrays.truths(pc.starts_with(cells.text, comment)) if comment else first
    return wanted


def _error_notes(grid: Grid, rows: Vector) -> list[str]:
    errors = [cells.take(rows[cells.kinds[rows] == ERROR]).text for cells in grid.columns]
    counts = pc.value_counts(pa.chunked_array(errors)).to_pylist()
    return [
        f"{each['counts']:,} cell(s) hold the error {each['values']}; `na_values` makes it null"
        for each in sorted(counts, key=lambda each: each["values"])
        if each["values"] != "#N/A"
    ]


def _block(grid: Grid, body: Vector, start: int, stop: int) -> Block:
    rows = body[start:stop]
    columns = [cells.take_ascending(rows) for cells in grid.columns]

    def locate(index: int) -> tuple[int, str]:
        return int(rows[index]) + 1, "\t".join(grid.texts(rows[index : index + 1])[0])

    chunk = Chunk(
        pa.Table.from_arrays([cells.text for cells in columns], [""] * len(columns)),
        locate,
        text=frozenset(
            place for place, cells in enumerate(columns) if must_stay_text(_texts(cells))
        ),
        plain=frozenset(range(len(columns))),
        native_dates=True,
    )
    return Block(chunk, gaps_in((rows + 1).tolist(), int(body[start - 1]) + 1 if start else 0))


def _texts(cells: Cells) -> pa.Array:
    return cells.take_ascending(np.flatnonzero(cells.kinds == TEXT)).text
