"""Where a table starts: its titles, its header and its names.

Lines above the header are titles only on evidence. Without it the first row is the header, or,
where that could load a wrong table, the file is refused.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_high
from typing import NamedTuple

from ketl.errors import ReadError
from ketl.formats.options import TableOptions
from ketl.formats.table.first_row import count_column_words, may_be_data
from ketl.formats.table.rows import (
    BODY,
    MANY,
    Row,
    before_gap,
    beneath,
    counts_from,
    heads_values,
    is_data,
    is_header,
    is_period,
    is_sentence,
    is_value,
    is_word,
    is_wordy,
    typical,
    value_columns,
    without_repeats,
)

RULE = re.compile(r"[-=+ ]*[-=]{2}[-=+ ]*")
_UNIT = re.compile(
    r"[(\[](?:\D{2,}|[a-z])[)\]]|[(\[]?(?:[-$€£¥%]|°[CF]?|[kcm]?[gm]|EUR|USD|GBP)[)\]]?"
)
_TYPE = re.compile(
    r"(?i)(?:u?int|integer|long|float|double|decimal|number|numeric|str|string|text|(?:var)?char"
    r"|bool|boolean|date|datetime|timestamp|continuous|discrete)[\d(),\[\]]*"
)
_FLAG = re.compile(r"[(\[]?\w[)\]]?|\W+")
_CODE = re.compile(r"\w*\d\d\w*")
_MOST_HEADER_ROWS = 4
_MOST_LABELS = 4


class Header(NamedTuple):
    """The first rows of a file, by the part that each plays."""

    # Titles, and a rule beneath the header.
    skipped: Sequence[Row]
    # Empty for a file with no header.
    rows: Sequence[Row]
    body: Sequence[Row]

    @property
    def first(self) -> Row:
        """The table's first row."""
        return (self.rows or self.body)[0]

    @property
    def last_line(self) -> int:
        """Where the last row that is no data starts."""
        return max((row.line for row in (*self.skipped, *self.rows)), default=0)

    def names(self, label: str, options: TableOptions) -> list[str]:
        """The names that the header or the settings give."""
        width = max(len(row.cells) for row in self.rows or [self.first])
        options.check_columns(width, f"{label}, line {self.first.line}")
        if options.names:
            if self.rows and not len(self.rows[-1].filled) <= len(options.names) <= width:
                raise ReadError(
                    f"{label}, line {self.first.line}: the header has {width} columns, "
                    f"but `names` has {len(options.names)}. Give one name for each."
                )
            return list(options.names)
        if not self.rows:
            return [f"column_{number}" for number in range(1, width + 1)]
        if len(self.rows) == 1:
            return self.rows[0].cells
        rows = [row.cells + [""] * (width - len(row.cells)) for row in self.rows]
        for row in rows[:-1]:
            # A group's name stands over its first column only.
            for position in range(1, width):
                if not row[position] and rows[-1][position]:
                    row[position] = row[position - 1]
        return [" ".join(filter(None, map(str.strip, parts))) for parts in zip(*rows, strict=True)]


def find_header(rows: Sequence[Row], label: str, options: TableOptions) -> Header:
    """`rows` are a file's first, up to `SEARCHED` of them."""
    if not options.has_header:
        start = 0 if options.skip_rows is not None else _after_comments(rows)
        return Header(rows[:start], (), rows[start:])
    start = 0 if options.skip_rows is not None else _after_titles(rows, label)
    end = start + options.header_rows
    titles, heads, body = rows[:start], rows[start:end], rows[end:]
    if body and all(map(RULE.fullmatch, body[0].filled)):
        return Header([*titles, body[0]], heads, body[1:])
    if options.header == "auto" and options.header_rows == 1:
        first, others = heads[0], without_repeats(heads[0], body)
        options.check_columns(len(first.cells), f"{label}, line {first.line}")
        _refuse_more_names(first, others, label, options.skip_rows is None)
        if options.skip_rows is None:
            _refuse_labels(first, others, label)
            _refuse_preamble(first, others, label)
            _refuse_later_header(first, others, label)
        if may_be_data(first, body, others) and not options.names_one_of(first.filled):
            raise ReadError(
                f"{label}, line {first.line}: expected column names, but {first.shown} looks like "
                "data. If the file has no header, set `header=False`, or give `names`. "
                "If these are its names, set `header=True`."
            )
    return Header(titles, heads, body)


def _after_comments(rows: Sequence[Row]) -> int:
    """With no header to go by, only a line of prose that has too few fields is a title."""

    def is_title(row: Row) -> bool:
        text = row.cells[0].strip()
        lone = len(row.cells) == 1 and is_word(text)
        prose = text.startswith("#") or (lone and (" " in text or not text[0].isalnum()))
        return prose and len(row.cells) < len(rows[-1].cells) and _is_short(row, rows[-BODY:])

    return next(index for index, row in enumerate(rows) if not is_title(row))


def _after_titles(rows: Sequence[Row], label: str) -> int:
    if all(len(row.filled) <= 1 for row in rows):
        return _in_one_column(rows, label)
    last_rows = [row for row in rows[-BODY:] if not row.cells[0].startswith("#")] or rows
    usual = median_high(len(row.cells) for row in last_rows)
    labelled = _after_labels(rows)

    def may_be_title(index: int) -> bool:
        row = rows[index]
        if index < labelled or len(row.filled) <= 1:
            return True
        if index + 1 == len(rows):
            return False
        if row.cells[0].startswith("#"):
            misfit = len(row.cells) > usual or (
                len(row.cells) < usual and _is_short(row, last_rows)
            )
            if misfit or rows[index + 1].cells[0].startswith("# "):
                return True
        return is_sentence(row) and not all(
            len(last.filled) > 1 and is_sentence(last) for last in rows[-2:]
        )

    index = next((i for i in range(len(rows)) if not may_be_title(i)), 0)
    if index and _are_titles(rows[:index], rows[index], rows[index + 1 :], label):
        return index
    # With no header, the titles stand over data. Two cells may be one with a decimal comma.
    index = _after_comments(rows)
    several = len(rows[index].cells) > 2 or rows[0].cells[0].startswith("#")
    return index if several and is_data(rows[index], rows[index + 1 :]) else 0


def _is_short(row: Row, body: Sequence[Row]) -> bool:
    """Whether it lacks a cell for some field, other than a spare one that is always blank."""
    width = len(row.cells)
    return any(
        width < len(each.cells) and (width == 1 or "".join(each.cells[width:]).strip())
        for each in body
    )


def _after_labels(rows: Sequence[Row]) -> int:
    """The end of a few lines such as `Exported,2031-07-04` that stand apart from a wider table."""
    end = next((index for index, row in enumerate(rows) if len(row.filled) > 2), 0)
    pairs = [row for row in rows[:end] if len(row.filled) == 2]
    if not 0 < len(pairs) <= _MOST_LABELS or not is_wordy(rows[end]):
        return 0
    if any(is_value(pair.filled[0]) for pair in pairs):
        return 0
    if len(pairs) > 2 and heads_values(pairs[0], pairs[1:]):
        return 0
    narrower = all(len(pair.cells) < len(rows[end].filled) for pair in pairs)
    return end if rows[end].after_blank or (narrower and rows[end + 1 :]) else 0


def _are_titles(titles: Sequence[Row], row: Row, body: Sequence[Row], label: str) -> bool:
    width = len(row.cells)
    set_off = row.after_blank and not (body and all(r.after_blank for r in body))
    near = before_gap(body)
    fitting = sum(len(row.filled) <= len(r.cells) <= width + 1 for r in near)
    if is_data(row, body) or 2 * fitting < len(near):
        return False
    starts, commented = {title.cells[0][:2] for title in titles}, row.cell(0).startswith("#")
    if all(start[:1] == "#" for start in starts) and (commented or starts & {"# ", "##"}):
        return True
    # A lone number may be a data row whose other cells are missing.
    if not set_off and any(is_value("".join(title.filled)) for title in titles[1:]):
        return False
    named = is_header(row, body)
    if split := [title for title in titles if len(title.filled) > 1]:
        narrower = all(len(title.filled) < width for title in split)
        if not named:
            return set_off and narrower and all(map(is_sentence, split))
        texts = (" ".join(map(str.strip, title.filled)) for title in split)
        if narrower or set_off or all(text.count(" ") > 1 or ":" in text for text in texts):
            return True
        raise _two_readings(titles[0], row, label)
    if set_off:
        return True
    if len(titles[0].cells) == width == 2 and not titles[0].cells[0]:
        return False  # The header of an index and one column.
    if named:
        return True
    if body and not is_sentence(row):
        wordy = all(" " in "".join(title.filled).strip() for title in titles)
        # Several lines over two columns may be one column, in which some values have a comma.
        wordy = wordy and (len(titles) == 1 or width > 2)
        # One word in a full row may be a header whose other names are missing.
        padded = len(titles) == 1 and len(titles[0].cells) == width > 2
        if wordy or (padded and count_column_words(row, near)):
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
    if (index > 1 and not comments) or is_data(rows[index], rows[index + 1 :]):
        return 0
    raise _two_readings(rows[0], rows[index], label)


def _refuse_more_names(first: Row, body: Sequence[Row], label: str, may_be_title: bool) -> None:
    """Stop where the rows beneath the header look like more of it."""
    count = 0
    for index, row in enumerate(body[: _MOST_HEADER_ROWS - 1]):
        wordy = is_wordy(row)
        rest = body[index + 1 :]
        # Beneath two rows of names, a third needs less to show it, as `Date,,` over dates.
        follows = count and wordy and heads_values(row, rest)
        if follows or (_continues(first, row, rest) if wordy else _numbers_names(row, rest)):
            count = index + 2
        elif not wordy:
            break
    if not count:
        return
    last = body[count - 2]
    if may_be_title and count > 2 and last.after_blank and not body[0].after_blank:
        raise _two_readings(first, last, label)
    only = f"`skip_rows={last.line - 1}` to use only these, " if is_wordy(last) else ""
    raise ReadError(
        f"{label}, line {last.line}: {last.shown} looks like more column names, units or types, "
        f"beneath those on line {first.line}. Set `header_rows={count}` to join them, "
        f"{only}or `header=True` if the row is data."
    )


def _numbers_names(row: Row, body: Sequence[Row]) -> bool:
    """Whether it is `(1),(2),(3)`, or `1,2,3` over rows that start with a label."""
    if len(row.cells) < 3 or len(body) < 2 or not counts_from(1, row.cells):
        return False
    return row.cell(0) != "1" or not any(map(is_value, beneath(0, body[:BODY])))


def _refuse_labels(first: Row, body: Sequence[Row], label: str) -> None:
    """Stop where labels and their values give way to a wider table, or to a series by date."""
    for index, row in enumerate(body):
        labelled = is_word(row.cell(0))
        if labelled and not row.after_blank:
            continue
        above, rest = body[:index], body[index + 1 :]
        if is_period(row.cell(0)):
            texts = sum(map(is_wordy, above))
            series = [row, *rest[:2]]
            dated = all(is_period(r.cell(0)) and not any(map(is_word, r.cells)) for r in series)
            if rest and dated and not is_wordy(row) and texts > max(1, index / 2):
                raise _two_readings(first, row, label)
        elif row.after_blank and len(row.filled) > 2 and is_wordy(row) and rest:
            pairs = all(len(each.filled) <= 2 for each in (first, *above))
            if pairs and not heads_values(first, above):
                raise _two_readings(first, row, label)
        if not labelled:
            return


def _refuse_preamble(first: Row, body: Sequence[Row], label: str) -> None:
    """Stop where the table seems to start further down, at its first full row."""
    named = len(first.filled) + (not first.cell(0))
    if all(len(row.cells) <= named for row in body):
        return
    counts = [len(row.filled) for row in body]
    usual = median_high(counts[-BODY:])
    if usual <= named:
        return
    index = next(i for i, count in enumerate(counts) if count >= usual)
    row, above = body[index], body[:index]
    if len(above) > 1 and heads_values(first, above):
        return  # Then it is a second table.
    gappy = len(first.cells) == len(row.cells) >= len(row.filled) >= 2 * named
    if is_header(row, body[index + 1 :]) or (gappy and (above or is_wordy(row))):
        raise _two_readings(first, row, label)


def _refuse_later_header(first: Row, body: Sequence[Row], label: str) -> None:
    """Stop where labels, or a row or two of figures, are followed by names over many more rows."""
    index = next((i for i in range(len(body) - MANY - 1, 0, -1) if is_wordy(body[i])), 0)
    if not index:
        return
    row, above, rest = body[index], body[:index], body[index + 1 :]
    full = len(set(row.filled)) == len(row.cells) >= len(rest[0].filled)
    if index >= _MOST_HEADER_ROWS and heads_values(first, above):
        return  # Then it is a second table.
    if full and _names_values(row, rest):
        raise _two_readings(first, row, label)


def _continues(first: Row, row: Row, body: Sequence[Row]) -> bool:
    """Whether it fills the header's gaps with names, or has a name or unit over every number."""
    fills_gap = any(row.cell(i) and not first.cell(i) for i in range(1, len(first.cells)))
    # Another sign is that it has nothing where every other row has its label.
    labelled = len(body) > 1 and all(each.cell(0) for each in (first, *body[:BODY]))
    lacks_label = labelled and not row.cell(0)
    units = all(_UNIT.fullmatch(cell.strip()) for cell in row.filled)
    if len(row.filled) > 1 and all(map(_TYPE.fullmatch, row.filled)) and body:
        # A table about types, such as `day,date`, has them in other rows too.
        return not any(_TYPE.fullmatch(cell) for each in body[:BODY] for cell in each.cells)
    if not is_header(row, body):
        return lacks_label and (fills_gap or units)
    if fills_gap or lacks_label or units:
        return True
    return len(body) > 1 and (_names_values(row, body) or _dates_values(first, row, body))


def _dates_values(first: Row, row: Row, body: Sequence[Row]) -> bool:
    """Whether it has a year over every column of numbers. Mere figures would not follow on."""
    places = value_columns(body)
    over = [row.cell(position) for position in places]
    if len(set(over)) < 2 or not all(map(is_period, over)):
        return False
    if len({first.cell(position) for position in places}) < len(places):
        return True
    return all(map(str.isdecimal, over)) and {int(b) - int(a) for a, b in pairwise(over)} == {1}


def _names_values(row: Row, body: Sequence[Row]) -> bool:
    """Whether it has words over every column of numbers, and they are no mere flags."""
    over = [row.cell(position) for position in value_columns(body)]
    if len(over) == 1:
        # One word may be a figure's excuse, so a column of codes must have a name too.
        body = typical(body)
        over += [
            cell
            for i, cell in enumerate(row.cells)
            if cell.isalpha() and all(_CODE.fullmatch(each.cell(i)) for each in body)
        ]
    distinct = len(set(over)) > 1 and not all(map(_FLAG.fullmatch, over))
    return distinct and all(map(is_word, over))


def _two_readings(first: Row, other: Row, label: str) -> ReadError:
    nameless = "" if is_wordy(other) else " and `header=False`"
    return ReadError(
        f"{label}: line {first.line} ({first.shown}) may be the header, or a title above a table "
        f"that starts on line {other.line} ({other.shown}). If it is a title, set "
        f"`skip_rows={other.line - 1}`{nameless}. If it is the header, set "
        f"`skip_rows={first.line - 1}`."
    )
