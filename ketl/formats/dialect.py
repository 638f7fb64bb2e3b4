"""Finding a delimited file's delimiter and header from its first rows."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ketl.errors import ReadError
from ketl.formats.header import BODY, SEARCHED, Row, find_header, heads_values
from ketl.formats.options import DelimitedOptions
from ketl.formats.splitter import Dialect, Record, next_record
from ketl.formats.text import Buffer, no_table

# In order of trust: a comma turns up in values most often.
DELIMITERS = "\t|;,"
# The rows that decide are those that begin in this many bytes, and at least three.
_SAMPLE_BYTES = 1 << 16
_SEP_LINE = re.compile(rb'"?sep=([^\r\n])"?[,;\t ]*(?:\r\n?|\n)', re.IGNORECASE)


class Head(NamedTuple):
    """The first rows of a file in one dialect."""

    dialect: Dialect
    rows: list[Row]
    faults: list[Record]
    # The index of the header, or why there is none.
    header: int | ReadError


def read_head(text: Buffer[DelimitedOptions], name: str, notes: list[str]) -> Head:
    """Settle the dialect. Only a `sep=` line is consumed."""
    options = text.options
    text.fill(_SAMPLE_BYTES)
    delimiter = options.delimiter
    if hint := _SEP_LINE.match(text.data, text.at):
        delimiter = delimiter or hint[1].decode()
        notes.append(f"skipped line {text.line}, which names the delimiter")
        text.take(len(hint[0]))
    if delimiter:
        return _head(text, delimiter)

    size = max(_SAMPLE_BYTES, text.line_end())
    sample = text.data[text.at : text.at + size]
    present = [d for d in DELIMITERS if d.encode() in sample]
    default = "\t" if name.lower().endswith((".tsv", ".tab")) else ","
    if default == "\t" and default in present:
        return _head(text, default)
    heads = [_head(text, delimiter) for delimiter in present]
    tables = [head for head in heads if _width(head) > 1]
    if len(tables) > 1:
        return _best(tables, text.label)
    return tables[0] if tables else _one_column(text, heads, default)


def _head(text: Buffer[DelimitedOptions], delimiter: str) -> Head:
    options = text.options
    padded = delimiter != " " and options.skip_initial_space
    dialect = Dialect(
        delimiter, options.quote or None, options.escape, options.comment, bool(padded)
    )
    head = _sample(text, dialect)
    if padded is None and _is_padded(head):
        return _sample(text, dialect._replace(padded=True))
    return head


def _is_padded(head: Head) -> bool:
    """Whether a space follows every delimiter, in the header and in the row beneath it."""
    start = head.header if isinstance(head.header, int) else 0
    rows = head.rows[start : start + 2]
    # A cell with the delimiter inside was quoted, and some writers put no space before a quote.
    cells = [c for row in rows for c in row.cells[1:] if c and head.dialect.delimiter not in c]
    return bool(cells) and all(cell.startswith(" ") for cell in cells)


def _sample(text: Buffer[DelimitedOptions], dialect: Dialect) -> Head:
    ahead = Buffer(_replay(text), text.label, text.options, text.line)
    rows: list[Row] = []
    faults: list[Record] = []
    size, alike, blank = 0, 0, False
    while alike <= BODY and len(rows) + len(faults) < SEARCHED:
        if (size > _SAMPLE_BYTES and len(rows) > 2) or not (record := next_record(ahead, dialect)):
            break
        if record.fault:
            faults.append(record)
            size += len(record.text)
        elif "".join(cells := record.cells).strip():
            size += len(record.text)
            wide = len(cells) - cells.count("") > 1 and not cells[0].startswith("#")
            alike = alike + 1 if wide and rows and len(cells) == len(rows[-1].cells) else 0
            rows.append(Row(record.line, cells, blank))
        blank = not (record.cells or record.fault or record.comment)
    try:
        if faults and text.options.has_header and (not rows or faults[0].line < rows[0].line):
            raise ReadError(
                f"{text.label}, line {faults[0].line}: {faults[0].fault}. "
                "If the line is a title, set `skip_rows`."
            )
        if not rows:
            raise no_table(text.label)
        return Head(dialect, rows, faults, find_header(rows, text.label, text.options))
    except ReadError as error:
        return Head(dialect, rows, faults, error)


def _replay(text: Buffer[DelimitedOptions]) -> Iterator[bytes]:
    """The unread text, which stays unread."""
    offset = 0
    while (held := text.fill(2 * offset + 1)) > offset:
        yield text.data[text.at + offset :]
        offset = held
        if held > 8 * text.options.max_row_bytes + _SAMPLE_BYTES and not text.ended:
            what = "the text before the first rows is longer"
            raise text.options.past("max_row_bytes", text.label, what)


def _width(head: Head) -> int:
    index = head.header if isinstance(head.header, int) else 0
    return len(head.rows[index].cells) if head.rows else 0


def _fit(head: Head) -> tuple[bool, bool, bool, int, float]:
    """How well a dialect explains the rows. The greatest is the best."""
    index = head.header if isinstance(head.header, int) else 0
    row, *body = head.rows[index:]
    width = len(row.cells)
    fitting = sum(
        len(row.filled) <= len(other.cells) and not any(other.cells[width:]) for other in body
    )
    count = len(body) + len(head.faults)
    share = fitting / count if count else 1.0
    return share >= 0.5, share == 1 and not index, heads_values(row, body), -index, share


def _best(heads: list[Head], label: str) -> Head:
    best, second, *_ = sorted(heads, key=_fit, reverse=True)
    if _fit(best) == _fit(second) and _width(best) <= _width(second):
        delimiters = best.dialect.delimiter, second.dialect.delimiter
        row = second.rows[second.header if isinstance(second.header, int) else 0]
        in_prose = all(cell.startswith(" ") for cell in row.cells[1:]) or second.dialect.padded
        if "\t" not in delimiters and not in_prose:
            if _width(second) > 2 * _width(best):
                return second
            raise ReadError(
                f"{label}: both {delimiters[0]!r} and {delimiters[1]!r} split its rows evenly. "
                "Set `delimiter` to the one that separates its columns."
            )
    return best


def _one_column(text: Buffer[DelimitedOptions], heads: list[Head], default: str) -> Head:
    """No delimiter splits the first row. Make sure that it heads a single column."""
    for head in heads:
        split = [row for row in head.rows if len(row.cells) > 1]
        if split and isinstance(head.header, ReadError):
            return head
        beneath = len(head.rows) - 1
        if split and (len(split) >= beneath or 2 * len(split) >= beneath > 2):
            raise ReadError(
                f"{text.label}, line {split[0].line}: {head.dialect.delimiter!r} splits this row "
                f"into {len(split[0].cells)} fields, but line {head.rows[0].line} has 1. Set "
                "`skip_rows` if the file starts with titles, or, if it has one column, set "
                "`delimiter` to a character that it does not hold."
            )
    head = _head(text, default)
    for delimiter in DELIMITERS if len(head.rows) > 1 else ():
        counts = {row.cells[0].count(delimiter) for row in head.rows}
        name = head.rows[0].cells[0]
        if len(counts) == 1 and delimiter in name and f"{delimiter} " not in name:
            raise ReadError(
                f"{text.label}: each line is one quoted field with {delimiter!r} inside, as when a "
                "spreadsheet saves rows that it did not split. Have it published again, or set "
                "`delimiter` if it has one column."
            )
    if len(head.rows) > 1 and all(re.search(r"\S  +\S", row.cells[0]) for row in head.rows[:2]):
        raise ReadError(
            f"{text.label} has no delimiter, and its columns seem to be aligned with spaces. "
            "Read it with ketl.FixedWidthTransformer, or set `delimiter`."
        )
    return head
