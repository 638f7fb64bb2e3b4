"""Delimited text, split exactly and one record at a time.

This is the definition of how such a file reads. pyarrow takes over for blocks on which it is
known to agree.
"""

import csv
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ketl.formats.options import DelimitedOptions
from ketl.formats.text import Buffer

# Text that is longer gets neither the shortcut for one line nor leave to hold stray quotes.
_LONG_VALUE = 1 << 16
_SPACES = re.compile("[ \t]+")
_PEEKED = 4096
_TOO_LONG = "a quote is not closed within `max_row_bytes`; close it, or raise that limit"
_UNCLOSED = "a quote is opened and never closed"
_MISPLACED = "a quote is not closed at the end of its field"


class Dialect(NamedTuple):
    delimiter: str
    quote: str | None
    escape: str | None
    # How comment lines may start.
    comments: tuple[str, ...]
    # Whether spaces at the start of a field are layout.
    padded: bool = False
    # Whether a quote that does not close its field is text.
    stray_quotes: bool = False

    @property
    def spaced(self) -> bool:
        """Whether any run of spaces and tabs is one delimiter."""
        return self.padded and self.delimiter == " "


class Record(NamedTuple):
    line: int
    text: str
    # Empty for a blank row, a comment or a fault.
    cells: list[str]
    fault: str = ""
    comment: bool = False
    # Whether the file ends in it, with no line end.
    open_ended: bool = False


class _Patterns(NamedTuple):
    opening: re.Pattern[bytes]
    inside: re.Pattern[bytes]
    after: re.Pattern[bytes]
    bare: re.Pattern[bytes]
    escaped: re.Pattern[bytes]
    quoted_pair: re.Pattern[bytes]
    loose: re.Pattern[bytes]


@lru_cache(maxsize=64)
def _patterns(dialect: Dialect) -> _Patterns:
    # With no quote, the patterns for quoted values are not used.
    delimiter, quote = re.escape(dialect.delimiter), re.escape(dialect.quote or '"')
    escape = re.escape(dialect.escape or "")
    pair = f"{quote}{quote}|{escape}." if escape else quote * 2
    spaces = "" if dialect.delimiter == " " else " *+"
    protected = f"{escape}[^\r\n]|" if escape else ""
    if escape or len(dialect.delimiter.encode()) > 1:
        bare = f"(?:{protected}(?!{delimiter})[^\r\n])*+"
    else:
        bare = f"[^{delimiter}\r\n]*+"
    escaped = f"{escape}([{quote}{escape}]|{delimiter})"
    # In prose a space follows punctuation, so that does not end a value with stray quotes.
    field_end = delimiter if dialect.padded else f"{delimiter}(?! )"
    patterns = (
        f" *+{quote}" if dialect.padded else quote,
        f"[^{quote}{escape}]*+(?:(?:{pair})[^{quote}{escape}]*+)*+",
        rf"{spaces}(?={delimiter}|[\r\n]|\Z)",
        f" *+{bare}" if dialect.padded else bare,
        escaped,
        f"{quote}({quote})|{escaped}",
        rf"(.*?){quote}(?={field_end}|[\r\n]|\Z)",
    )
    return _Patterns(*(re.compile(pattern.encode(), re.DOTALL) for pattern in patterns))


def records(text: Buffer[DelimitedOptions], dialect: Dialect) -> Iterator[Record]:
    """Each is consumed as it is yielded. After a faulty quote, reading resumes on the next line."""
    while lines := text.peek_lines(_PEEKED):
        for data in lines:
            number, line = text.line, data.decode()
            comment = line.startswith(dialect.comments)
            cells = [] if comment else _split_alone(line, dialect, text.options.max_columns)
            fault, size = "", len(data)
            if cells is None:
                size, cells, fault = _split_marked(text, dialect, size)
            if size == len(data):
                text.skip(size, line[-1] in "\r\n")
            else:
                line = text.take(size).decode()
            if len(cells) != 1 and not any(cells):
                cells = []
            yield Record(number, line.rstrip("\r\n"), cells, fault, comment, line[-1] not in "\r\n")
            if size != len(data):
                break


def split_line(line: str, dialect: Dialect, options: DelimitedOptions) -> list[str]:
    """The cells of a line on its own, or none if it is faulty."""
    text = Buffer(iter([line.encode() + b"\n"]), "", options)
    return next(records(text, dialect._replace(comments=()))).cells


def _split_alone(line: str, dialect: Dialect, max_columns: int) -> list[str] | None:
    """The cells of a line that is plainly a whole record, as most are."""
    delimiter, quote = dialect.delimiter, dialect.quote
    if delimiter not in line and not line.strip(" \t\r\n\x1a"):
        return []
    if dialect.escape and dialect.escape in line:
        return None
    if not quote or quote not in line:
        if dialect.spaced:
            return _SPACES.split(line.strip(" \t\r\n"), max_columns + 1)
        cells = line.rstrip("\r\n").split(delimiter, max_columns + 1)
        return [cell.lstrip(" ") for cell in cells] if dialect.padded else cells
    if len(delimiter) > 1 or dialect.padded or len(line) > _LONG_VALUE:
        return None
    try:
        return next(csv.reader([line], delimiter=delimiter, quotechar=quote, strict=True))
    except csv.Error:
        return None


def _split_marked(
    text: Buffer[DelimitedOptions], dialect: Dialect, size: int
) -> tuple[int, list[str], str]:
    """The record's size, and its cells or its fault. Offsets count from the record's start."""
    patterns, options = _patterns(dialect), text.options
    delimiter = dialect.delimiter.encode()
    cells: list[str] = []
    first_line, offset = size, 0
    while len(cells) <= options.max_columns + 1:
        field: tuple[bytes, int] | str = ""
        if dialect.quote and (opening := patterns.opening.match(text.data, text.at + offset)):
            field = _quoted(text, dialect, patterns, opening.end() - text.at)
        if isinstance(field, tuple):
            cell, offset = field
            size = size if offset < size else text.line_end(offset)
        elif field:
            return first_line, [], field
        else:
            bare = patterns.bare.match(text.data, text.at + offset)
            assert bare
            cell = bare[0].lstrip(b" ") if dialect.padded else bare[0]
            cell = patterns.escaped.sub(rb"\1", cell) if dialect.escape else cell
            offset = bare.end() - text.at
        if cell or field or not dialect.spaced:
            cells.append(cell.decode())
        if not text.data.startswith(delimiter, text.at + offset):
            return size, cells, ""
        offset += len(delimiter)
    return size, [], f"the row has more fields than `max_columns` allows ({options.max_columns:,})"


def _quoted(
    text: Buffer[DelimitedOptions], dialect: Dialect, patterns: _Patterns, start: int
) -> tuple[bytes, int] | str:
    """A value and the end of its field, or else its fault, which is empty if the quote is text."""
    quote = str(dialect.quote).encode()
    end = _closing_quote(text, patterns.inside, start)
    if end > text.options.max_row_bytes:
        text.line_end(start)
        fault = _TOO_LONG
    elif text.data.startswith(quote, text.at + end):
        if not text.data.startswith(dialect.delimiter.encode(), text.at + end + 1):
            text.line_end(end)
        if after := patterns.after.match(text.data, text.at + end + 1):
            cell = text.data[text.at + start : text.at + end]
            if dialect.escape:
                return patterns.quoted_pair.sub(rb"\1\2", cell), after.end() - text.at
            return cell.replace(quote * 2, quote), after.end() - text.at
        fault = _MISPLACED
    else:
        fault = _UNCLOSED
    if not dialect.stray_quotes:
        return fault
    text.fill(start + min(_LONG_VALUE, text.options.max_row_bytes))
    if loose := patterns.loose.match(text.data, text.at + start, text.at + start + _LONG_VALUE):
        first, *later = loose[1].splitlines() or [b""]
        # It runs over several lines only if its quotes pair up, both on the first and in all.
        if not later or not (first.count(quote) % 2 or loose[1].count(quote) % 2):
            return loose[1].replace(quote * 2, quote), loose.end() - text.at
    # A file that ends inside the line of an open quote was cut.
    cut = fault == _UNCLOSED and text.data[text.at + text.line_end(start) - 1] not in b"\r\n"
    return fault if cut else ""


def _closing_quote(text: Buffer[DelimitedOptions], inside: re.Pattern[bytes], offset: int) -> int:
    """Where a quoted value ends, reading on until that is certain or the row is too long."""
    limit = text.options.max_row_bytes
    while True:
        found = inside.match(text.data, text.at + offset)
        assert found
        offset, held = found.end() - text.at, len(text.data) - text.at
        if offset + 1 < held or text.ended or offset > limit:
            return offset
        text.fill(min(2 * held, limit) + 3)
