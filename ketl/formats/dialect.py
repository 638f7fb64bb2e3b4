"""A delimited file's first rows under one delimiter: their quotes, padding and header."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from ketl.errors import ReadError
from ketl.formats.comments import comment_starts
from ketl.formats.options import DelimitedOptions
from ketl.formats.splitter import Dialect, Record, records, split_line
from ketl.formats.table import SEARCHED, Header, Row, find_header
from ketl.formats.table.rows import (
    BODY,
    is_value,
)
from ketl.formats.text import Buffer, no_table

Text = Buffer[DelimitedOptions]

# The rows that decide are those that begin in this many bytes, and at least three.
SAMPLE_BYTES = 1 << 16
_MARKED = re.compile(r"\W")


class Head(NamedTuple):
    """The first rows of a file in one dialect."""

    dialect: Dialect
    rows: list[Row]
    faults: list[Record]
    # The header, or why there is none.
    header: Header | ReadError

    @property
    def start(self) -> int:
        """The index of the table's first row."""
        return self.rows.index(self.header.first) if isinstance(self.header, Header) else 0

    @property
    def width(self) -> int:
        return len(self.rows[self.start].cells) if self.rows else 0


def head_with(text: Text, delimiter: str, sample: str) -> Head:
    """The settings' dialect, and on evidence what they leave open."""
    options = text.options
    padded = bool(options.skip_initial_space)
    marks = (options.quote or None, options.escape, comment_starts(text))
    head = head_in(text, Dialect(delimiter, *marks, padded, bool(options.stray_quotes)))
    if options.skip_initial_space is None and delimiter != " " and _is_padded(head):
        head = head_in(text, head.dialect._replace(padded=True))
    for other, _ in _variants(head.dialect, options, sample):
        # Between spaces, the padded dialect also wins a tie.
        to_beat = _count_misfits(text, head.dialect) + (delimiter == " " and other.padded)
        if (to_beat and _count_misfits(text, other) < to_beat) or _leaves_quotes(head, other):
            return head_in(text, other)
    return head


def _variants(
    dialect: Dialect, options: DelimitedOptions, sample: str
) -> Iterator[tuple[Dialect, str]]:
    """The dialects of which this text shows a sign, each with the advice that chooses it."""
    delimiter, quote = dialect.delimiter, dialect.quote

    def opens_field(mark: str) -> bool:
        starts = ("\n", "\r", delimiter, f"{delimiter} ")
        return sample.startswith(mark) or any(start + mark in sample for start in starts)

    if quote == '"' and "'" in sample and opens_field("'") and not opens_field('"'):
        escape = dialect.escape or ("\\" if "\\'" in sample else None)
        yield dialect._replace(quote="'", escape=escape), """set `quote="'"`"""
    escapes = not dialect.escape and "\\" in sample
    if escapes and any(f"\\{mark}" in sample for mark in (quote, delimiter) if mark):
        yield dialect._replace(escape="\\"), 'set `escape="\\\\"`'
    sign = "  " if delimiter == " " else f"{delimiter} {quote}"
    undecided = options.skip_initial_space is None and not dialect.padded
    # One character is found many times faster than several.
    if undecided and sign[-1] in sample and sign in sample:
        yield dialect._replace(padded=True), "set `skip_initial_space=True`"


def remedy(record: Record, fields: int, dialect: Dialect, options: DelimitedOptions) -> str:
    """Advice on a setting under which a bad row has so many fields, or for 0, any number."""
    line = record.text.splitlines()[0]
    others = list(_variants(dialect, options, line))
    # A value that runs over several lines cannot be tried on its first.
    runs_on = record.fault and line.count(str(dialect.quote)) % 2 and not record.open_ended
    if dialect.quote and dialect.quote in line:
        stray = dialect._replace(stray_quotes=True), "if it is text, set `stray_quotes=True`"
        plain = dialect._replace(quote=None), "if quotes are text here, set `quote=None`"
        # Most programs that write tabs quote nothing.
        if dialect.delimiter == "\t" and not line.startswith(dialect.quote):
            others.append(plain)
        others += [stray, plain] if record.fault else []
    for other, advice in others:
        count = len(split_line(line, other, options)) if other != dialect else 0
        if count and fields in (0, count):
            return advice
    return others[0][1] if runs_on and others and others[0][0] != dialect else ""


def _is_padded(head: Head) -> bool:
    """Whether a space follows every delimiter, in the header and in the row beneath it."""
    rows = head.rows[head.start :][:2]
    # A cell with the delimiter inside was quoted, and some writers put no space before a quote.
    cells = [c for row in rows for c in row.cells[1:] if c and head.dialect.delimiter not in c]
    return bool(cells) and all(cell.startswith(" ") for cell in cells)


def _leaves_quotes(head: Head, other: Dialect) -> bool:
    """Whether the header, or a whole column, is still inside the other dialect's quotes."""
    if not head.rows or (other.quote, other.padded) == (head.dialect.quote, head.dialect.padded):
        return False
    quote = re.escape(str(other.quote))
    # Under the same quote, only one behind a space was not seen as such.
    spaces = " +" if other.quote == head.dialect.quote else " *"
    wrapped = re.compile(f"(?s){spaces}{quote}.*{quote} *")
    first, *body = head.rows[head.start :]
    columns = zip_longest(*(row.cells for row in body))
    groups = [first.filled, *(list(filter(None, column)) for column in columns)]
    return any(len(cells) > 1 and all(map(wrapped.fullmatch, cells)) for cells in groups)


def _first_records(text: Text, dialect: Dialect) -> Iterator[Record]:
    """The first records, which stay unread."""
    ahead = Buffer(_replay(text), text.label, text.options, text.line)
    size = count = 0
    for record in records(ahead, dialect):
        if record.fault or "".join(record.cells).strip():
            size, count = size + len(record.text), count + 1
        yield record
        if size > SAMPLE_BYTES and count > 2:
            break


def _count_misfits(text: Text, dialect: Dialect) -> int:
    first = islice(_first_records(text, dialect), 5 * SEARCHED)
    counts = Counter(len(record.cells) for record in first if record.cells or record.fault)
    faults = counts.pop(0, 0)
    return faults + counts.total() - max(counts.values(), default=0)


def head_in(text: Text, dialect: Dialect) -> Head:
    rows: list[Row] = []
    faults: list[Record] = []
    alike, blank = 0, False
    comment, place = None, 0
    for record in _first_records(text, dialect):
        if record.comment and all(_MARKED.match(row.cells[0]) for row in rows):
            comment, place = record, len(rows)
        elif record.fault:
            faults.append(record)
        elif "".join(cells := record.cells).strip():
            # A preamble may go on for long in comments, or in labels and their values.
            filled = len(cells) - cells.count("")
            wide = (filled > 2 or (filled > 1 and is_value(cells[0]))) and cells[0][:1] != "#"
            alike = alike + 1 if wide and rows and len(cells) == len(rows[-1].cells) else 0
            rows.append(Row(record.line, cells, blank))
        blank = not (record.cells or record.fault or record.comment)
        if alike > BODY or len(rows) + len(faults) >= SEARCHED:
            break
    if comment and rows[place:] and text.options.has_header and not text.options.comment:
        rows[place:place] = _commented_names(comment, rows[place:], dialect, text.options)
    try:
        if faults and (not rows or (text.options.has_header and faults[0].line < rows[0].line)):
            raise _faulty_start(faults[0], rows, dialect, text)
        if not rows:
            raise no_table(text.label)
        return Head(dialect, rows, faults, find_header(rows, text.label, text.options))
    except ReadError as error:
        return Head(dialect, rows, faults, error)


def _commented_names(
    comment: Record, rows: Sequence[Row], dialect: Dialect, options: DelimitedOptions
) -> list[Row]:
    """The last comment above the table, if it may be its header."""
    cells, first = split_line(comment.text, dialect, options), rows[0]
    # Between spaces, any sentence may have as many words as the table has columns.
    prose = dialect.delimiter == " " and comment.line > 1 and comment.text[1:2] == " "
    split = len(cells) > 1 or len(first.cells) == 1
    named = split and not prose and any(map(str.isalnum, comment.text))
    return [Row(comment.line, cells)] if named else []


def _faulty_start(record: Record, rows: Sequence[Row], dialect: Dialect, text: Text) -> ReadError:
    mended = remedy(record, len(rows[0].cells) if rows else 0, dialect, text.options)
    title = f"if the line is a title, set `skip_rows={record.line}`"
    message = "; ".join(filter(None, (record.fault, mended, title)))
    return ReadError(f"{text.label}, line {record.line}: {message}.")


def _replay(text: Text) -> Iterator[bytes]:
    """The unread text, which stays unread."""
    offset = 0
    while (held := text.fill(2 * offset + 1)) > offset:
        yield text.data[text.at + offset :]
        offset = held
        if held > 8 * text.options.max_row_bytes + SAMPLE_BYTES and not text.ended:
            what = "the text before the first rows is longer"
            raise text.options.past("max_row_bytes", text.label, what)
