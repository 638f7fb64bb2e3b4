"""Rows as text, and what their cells look like. This is evidence about layout, not about types."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from ketl.formats.text import excerpt

# How far from its ends a table is searched, and how many rows beneath a row are evidence.
SEARCHED = 200
BODY = 20
# So many rows show a column's habit.
MANY = 10

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_PERIOD = re.compile(
    r"(?:1[89]|2[01])\d\d(?:[-/]\d+)*|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?|\d{4}[- ]?[QM]\d\d?"
    rf"|(?:\d\d?[- ])?{_MONTH}[a-z]{{0,6}}[- ]\d\d(?:\d\d)?|\d{{4}}[- ]{_MONTH}"
)
# `£000` is a unit.
_VALUE = re.compile(
    r"[-+−$€£(]*(?<![$€£](?=000))[.,]?\d[\d.,:/'\s+TZ-]*(?:[eE][-+]?\d+)?[%)€]?|(?i:true|false)|"
    + _PERIOD.pattern
)
_BAND = re.compile(r"\d+ ?- ?\d+|\d+\+|[\d.]+%")
_MISSING = frozenset(
    {"", "na", "n/a", "#n/a", "null", "none", "nan", "\\n", ".", "..", ":", "-", "--", "?"}
)


class Row(NamedTuple):
    """A row that is not blank."""

    line: int
    cells: list[str]
    after_blank: bool = False

    @property
    def filled(self) -> list[str]:
        return list(filter(str.strip, self.cells))

    @property
    def shown(self) -> str:
        return excerpt(" | ".join(cell.strip() for cell in self.filled))

    def cell(self, position: int) -> str:
        return self.cells[position].strip() if position < len(self.cells) else ""


def numbered(lines: Iterable[tuple[int, list[str]]]) -> list[Row]:
    """Rows from their line numbers and cells. A number that is left out is a blank row."""
    rows: list[Row] = []
    for line, cells in lines:
        rows.append(Row(line, cells, bool(rows) and line > rows[-1].line + 1))
    return rows


def is_value(cell: str) -> bool:
    """Whether it is a number, a date or a boolean."""
    return bool(_VALUE.fullmatch(cell.strip()))


def is_period(cell: str) -> bool:
    """Whether it is a year or a date, which may also name a column."""
    return bool(_PERIOD.fullmatch(cell.strip()))


def is_word(cell: str) -> bool:
    return cell.strip().lower() not in _MISSING and not is_value(cell)


def is_wordy(row: Row) -> bool:
    """Whether every cell could be a name."""
    return _are_wordy(*row.cells)


# Many files have the same header, and each is asked about several times.
@lru_cache(maxsize=16)
def _are_wordy(*cells: str) -> bool:
    return all(is_period(cell) or not is_value(cell) for cell in cells)


@lru_cache(maxsize=16)
def _periods(*cells: str) -> tuple[int, ...]:
    return tuple(position for position, cell in enumerate(cells) if is_period(cell))


def before_gap(body: Sequence[Row]) -> Sequence[Row]:
    """The first rows, without what a blank row sets off, unless blank rows are a habit."""
    body = body[:BODY]
    gaps = [index for index, row in enumerate(body) if index and row.after_blank]
    return body[: gaps[0]] if gaps and 3 * len(gaps) <= len(body) else body


def typical(body: Sequence[Row]) -> Sequence[Row]:
    """The first rows that are surely data, and no line of text among them."""
    body = before_gap(body)
    return [row for row in body if any(row.cells[1:]) or not is_word(row.cells[0])] or body


def beneath(position: int, body: Sequence[Row]) -> list[str]:
    """The cells of one column that are not missing."""
    return [cell for row in body if (cell := row.cell(position)).lower() not in _MISSING]


def holds_values(position: int, body: Sequence[Row]) -> bool:
    cells = beneath(position, body)
    return bool(cells) and all(map(_VALUE.fullmatch, cells))


def value_columns(body: Sequence[Row]) -> list[int]:
    """The positions of the columns that hold only numbers or dates."""
    body = typical(body)
    width = max((len(row.cells) for row in body), default=0)
    return [position for position in range(width) if holds_values(position, body)]


def heads_values(row: Row, body: Sequence[Row]) -> bool:
    """Whether a word stands over a column of numbers or dates, as only a name does."""
    body = typical(body)
    return any(is_word(cell) and holds_values(i, body) for i, cell in enumerate(row.cells))


def is_data(row: Row, body: Sequence[Row]) -> bool:
    """Whether it holds a number or date. Years, dates and bands over other values are names."""
    if not is_wordy(row):
        return not _heads_bands(row, body)
    periods = _periods(*row.cells)
    body = typical(body) if periods else ()
    below = [cell for position in periods for cell in beneath(position, body)]
    return bool(below) and all(map(is_period, below))


def _heads_bands(row: Row, body: Sequence[Row]) -> bool:
    """Whether it has `0-4,5-9` or `25%,50%` over plain numbers."""
    places = [i for i, cell in enumerate(row.cells) if _BAND.fullmatch(cell.strip())]
    below = [cell for i in places for cell in beneath(i, typical(body))]
    plain = all(is_value(cell) and not _BAND.search(cell) for cell in below)
    return len(places) > 1 and bool(below) and plain


def counts_from(first: int, cells: Sequence[str]) -> bool:
    return all(cell.strip(" ()") == str(number) for number, cell in enumerate(cells, first))


def is_header(row: Row, body: Sequence[Row]) -> bool:
    """Whether it evidently names the columns of these rows, with words, years or bands."""
    if is_data(row, body):
        return False
    return heads_values(row, body) or sum(map(is_value, row.cells)) > 1


def same_cells(row: Row, other: Row, any_case: bool) -> bool:
    """Joined files keep the byte-order mark of each, which also shields a quote behind it."""
    fold = str.lower if any_case else str
    pairs = zip_longest(map(fold, row.cells), map(fold, other.cells), fillvalue="")
    return all(a.strip('\ufeff" ') == b.strip('\ufeff" ') for a, b in pairs)


def without_repeats(head: Row, body: Sequence[Row]) -> Sequence[Row]:
    """The rows that are not the header again, in any order."""
    if not any(head.cells[1:]):
        return body
    names = {cell.strip().lower() for cell in head.cells}

    def repeats(row: Row) -> bool:
        return same_cells(head, row, any_case=True) or sorted(row.cells) == sorted(head.cells)

    return [row for row in body if row.cell(1).lower() not in names or not repeats(row)]


def is_sentence(row: Row) -> bool:
    """Whether its delimiters are punctuation, as in `Sales, March` or `Source:,Treasury`."""
    first, *others = row.filled
    return first.rstrip().endswith(":") or all(cell.startswith(" ") for cell in others)
