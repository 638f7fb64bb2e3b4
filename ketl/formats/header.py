"""Which of a table's first rows is its header. Text files and spreadsheets share these rules.

Lines above the header are titles only on evidence. Without it the first row is the header, or,
where that could load a wrong table, the file is refused.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from ketl.errors import ReadError
from ketl.formats.options import TableOptions
from ketl.formats.text import excerpt

# How far down a header is looked for, and how many rows beneath it are evidence.
SEARCHED = 200
BODY = 20

_VALUE = re.compile(r"[-+−$€£(]*[.,]?\d[\d.,:/'\s+TZ-]*(?:[eE][-+]?\d+)?[%)€]?|(?i:true|false)")
_PERIOD = re.compile(r"(?:1[89]|2[01])\d\d(?:[-/]\d+)*|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?")
_UNIT = re.compile(r"[(\[][^\d]{2,}[)\]]|[(\[]?(?:[-$€£¥%]|°[CF]?|[kcm]?[gm]|EUR|USD|GBP)[)\]]?")
_TOTAL = re.compile(r"\s*(?:grand )?(?:totals?|sum|summe|gesamt|insgesamt)[:\s]*", re.IGNORECASE)
_MISSING = frozenset({"", "NA", "N/A", "null", "NaN", "#N/A", ".", ":", "-"})


class Row(NamedTuple):
    """A row that is not blank."""

    line: int
    cells: list[str]
    after_blank: bool = False

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def shown(self) -> str:
        return excerpt(" ".join(cell.strip() for cell in self.filled))


def find_header(rows: Sequence[Row], label: str, options: TableOptions) -> int:
    """The index of the header, which is the number of title rows."""
    if options.skip_rows is not None or not options.has_header:
        index = 0
    else:
        index = _after_titles(rows, label, options)
    row, body = rows[index], rows[index + 1 :]
    guessed = options.has_header and options.header == "auto" and options.header_rows == 1
    if guessed and _is_data(row, body) and not heads_values(row, body):
        raise ReadError(
            f"{label}, line {row.line}: expected column names, but {row.shown} looks like data. "
            "If the file has no header, give `names` or set `header=False`. "
            "If these are its names, set `header=True`."
        )
    return index


def heads_values(row: Row, body: Sequence[Row]) -> bool:
    """Whether a word stands over a column of numbers or dates, as only a name does."""
    for position, cell in enumerate(row.cells):
        if cell.strip() not in _MISSING and not _VALUE.fullmatch(cell.strip()):
            beneath = _beneath(position, body)
            if beneath and all(map(_VALUE.fullmatch, beneath)):
                return True
    return False


def _beneath(position: int, body: Sequence[Row]) -> list[str]:
    cells = (row.cells[position].strip() for row in body[:BODY] if position < len(row.cells))
    return [cell for cell in cells if cell not in _MISSING]


def _is_data(row: Row, body: Sequence[Row]) -> bool:
    """Whether it holds a number or date. Years and dates over other values are names."""
    values = [(i, c) for i, c in enumerate(map(str.strip, row.cells)) if _VALUE.fullmatch(c)]
    if not all(_PERIOD.fullmatch(cell) for _, cell in values):
        return True
    beneath = [cell for position, _ in values for cell in _beneath(position, body)]
    return bool(beneath) and all(map(_PERIOD.fullmatch, beneath))


def _is_sentence(row: Row) -> bool:
    """Whether its delimiters are punctuation, as in `Sales, March` or `Source:,Treasury`."""
    first, *others = row.filled
    return first.rstrip().endswith(":") or all(cell.startswith(" ") for cell in others)


def _after_titles(rows: Sequence[Row], label: str, options: TableOptions) -> int:
    if all(len(row.filled) <= 1 for row in rows):
        return _in_one_column(rows, label)
    usual = sorted(len(row.cells) for row in rows[-BODY:])[len(rows[-BODY:]) // 2]

    def may_be_title(index: int) -> bool:
        row, below = rows[index], rows[index + 1 : index + 3]
        if len(row.filled) <= 1:
            return True
        if not below:
            return False
        if row.cells[0].startswith("#") and (
            len(row.cells) != usual or below[0].cells[0].startswith("# ")
        ):
            return True
        if _is_sentence(row):
            return not all(len(r.filled) > 1 and _is_sentence(r) for r in rows[-2:])
        # One short line that a blank row sets off, such as `Exported,2031-07-04`.
        return (
            len(row.filled) == 2 < len(below[0].filled)
            and below[0].after_blank
            and (index == 0 or len(rows[index - 1].filled) == 1)
        )

    index = next((i for i in range(len(rows)) if not may_be_title(i)), 0)
    if index and not _are_titles(rows[:index], rows[index], rows[index + 1 :], label):
        index = 0
    if options.header == "auto" and options.header_rows == 1:
        _refuse_second_header(rows[index:], label)
    return index


def _are_titles(titles: Sequence[Row], row: Row, body: Sequence[Row], label: str) -> bool:
    width = len(row.cells)
    named = heads_values(row, body)
    set_off = row.after_blank and not (body and all(r.after_blank for r in body))
    fitting = sum(len(row.filled) <= len(r.cells) <= width + 1 for r in body)
    if _is_data(row, body) or 2 * fitting < len(body):
        return False
    if all(title.cells[0].startswith("# ") for title in titles):
        return True
    # A lone number may be a data row whose other cells are missing.
    if not set_off and any(_VALUE.fullmatch("".join(t.filled).strip()) for t in titles[1:]):
        return False
    if split := [title for title in titles if len(title.filled) > 1]:
        narrower = all(len(title.filled) < width for title in split)
        if not named:
            return set_off and narrower and all(map(_is_sentence, split))
        if narrower or set_off or all(t.shown.count(" ") > 1 or ":" in t.shown for t in split):
            return True
        raise _two_readings(titles[0], row, label)
    if set_off:
        return True
    if len(titles[0].cells) == width == 2 and not titles[0].cells[0]:
        return False  # The header of an index and one column.
    if named or sum(bool(_PERIOD.fullmatch(cell.strip())) for cell in row.cells) > 1:
        return True
    if body and not _is_sentence(row):
        wordy = all(" " in "".join(title.filled).strip() for title in titles)
        # Several lines over two columns may be one column, in which some values have a comma.
        wordy = wordy and (len(titles) == 1 or width > 2)
        if wordy or (len(titles) == 1 and len(titles[0].cells) == width > 2):
            return True
    if not body and len(titles[0].cells) != width:
        return False
    raise _two_readings(titles[0], row, label)


def _in_one_column(rows: Sequence[Row], label: str) -> int:
    comments = next((i for i, row in enumerate(rows) if not row.cells[0].startswith("# ")), 0)
    gaps = [i for i, row in enumerate(rows) if i and row.after_blank]
    index = comments or (gaps[0] if len(gaps) == 1 else 0)
    if not index or any(" " not in "".join(row.filled).strip() for row in rows[:index]):
        return 0
    if heads_values(rows[index], rows[index + 1 :]):
        return index
    if (index > 1 and not comments) or _is_data(rows[index], rows[index + 1 :]):
        return 0
    raise _two_readings(rows[0], rows[index], label)


def _refuse_second_header(rows: Sequence[Row], label: str) -> None:
    """Stop at a header that stands over a row of units, or has gaps over a row of names."""
    if len(rows) < 3:
        return
    first, second, *body = rows
    if all(_UNIT.fullmatch(cell.strip()) for cell in second.filled) and heads_values(second, body):
        raise ReadError(
            f"{label}, line {second.line}: {second.shown} looks like a row of units. Set "
            "`header_rows=2` to add them to the names, or `header=True` if the row is data."
        )
    pairs = list(zip(first.cells, second.cells, strict=False))
    gaps = any(below.strip() and not above.strip() for above, below in pairs[1:])
    if gaps and not _is_data(second, body) and heads_values(second, body):
        raise ReadError(
            f"{label}: lines {first.line} and {second.line} both look like column names. "
            f"Set `header_rows=2` to join them, `skip_rows={second.line - 1}` to use the second, "
            "or `header=True` if the second is data."
        )


def _two_readings(first: Row, other: Row, label: str) -> ReadError:
    return ReadError(
        f"{label}: line {first.line} ({first.shown}) may be the header, or a title above a "
        f"header on line {other.line} ({other.shown}). If it is a title, set "
        f"`skip_rows={other.line - 1}`. If it is the header, set `skip_rows={first.line - 1}`, "
        "and `delimiter` if there is only one column."
    )


def title_notes(titles: Sequence[Row]) -> list[str]:
    return [f"skipped line {row.line} above the header: {row.shown}" for row in titles]


def total_notes(table: pa.Table) -> list[str]:
    """A last row of totals is data, but whoever sums the table should know of it."""
    label = table.column(0)[-1].as_py() if table.num_rows else None
    if not label or not _TOTAL.fullmatch(label):
        return []
    return [f"the last row, {label!r}, was loaded as data; `skip_footer` leaves it out"]


def column_names(heads: Sequence[Row], first: Row, label: str, options: TableOptions) -> list[str]:
    """The names that the header rows or the settings give. `first` is the table's first row."""
    width = max((len(row.cells) for row in heads), default=len(first.cells))
    options.check_columns(width, f"{label}, line {first.line}")
    if options.names:
        if heads and not len(heads[-1].filled) <= len(options.names) <= width:
            raise ReadError(
                f"{label}, line {first.line}: the header has {width} columns, "
                f"but `names` has {len(options.names)}. Give one name for each."
            )
        return list(options.names)
    if not heads:
        return [f"column_{number}" for number in range(1, width + 1)]
    if len(heads) == 1:
        return heads[0].cells
    rows = [row.cells + [""] * (width - len(row.cells)) for row in heads]
    for row in rows[:-1]:
        # A group's name stands over its first column only.
        for position in range(1, width):
            if not row[position] and rows[-1][position]:
                row[position] = row[position - 1]
    return [" ".join(filter(None, map(str.strip, parts))) for parts in zip(*rows, strict=True)]


class Layout:
    """The columns of a table. Unnamed ones at its edges count only once they hold a value."""

    def __init__(self, names: Sequence[str], body: Sequence[Row]) -> None:
        self.names = list(names)
        named = [i for i, name in enumerate(names) if name.strip()] or [0, len(names) - 1]
        self.named = named[-1] + 1
        margin = 0
        while margin < named[0] and not any("".join(r.cells[margin : margin + 1]) for r in body):
            margin += 1
        self.order = [*range(margin, len(names)), *range(margin)]
        self.least = self.named - margin

    def table(self, columns: Sequence[pa.Array]) -> pa.Table:
        kept = list(self.order)
        while len(kept) > self.least and columns[kept[-1]].null_count == len(columns[kept[-1]]):
            kept.pop()
        return pa.Table.from_arrays([columns[i] for i in kept], [self.names[i] for i in kept])
