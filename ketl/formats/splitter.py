"""Delimited text, split exactly and one record at a time.

This is the definition of how such a file reads. pyarrow takes over for blocks on which it is
known to agree.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from ketl.formats.options import DelimitedOptions
from ketl.formats.text import Buffer

_TOO_LONG = "a quote is not closed within `max_row_bytes`; close it, or raise that limit"
_UNCLOSED = "a quote is opened and never closed"
_MISPLACED = "a quote is not closed at the end of its field"


class Dialect(NamedTuple):
    delimiter: str
    quote: str | None
    escape: str | None
    comment: str | None
    # Whether spaces at the start of a field are layout.
    padded: bool = False
    # Whether a quote that does not close its field is text.
    stray_quotes: bool = False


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
        bare,
        escaped,
        f"{quote}({quote})|{escaped}",
        rf"([^\r\n]*?){quote}(?={field_end}|[\r\n]|\Z)",
    )
    return _Patterns(*(re.compile(pattern.encode(), re.DOTALL) for pattern in patterns))


def next_record(text: Buffer[DelimitedOptions], dialect: Dialect) -> Record | None:
    """Consume one record. After a faulty quote, reading resumes on the next line."""
    size = text.line_end()
    if not size:
        return None
    line, first = text.line, text.data[text.at : text.at + size].decode()
    comment = bool(dialect.comment and first.startswith(dialect.comment))
    cells: list[str] = []
    fault = ""
    if comment or not (first.strip(" \t\r\n\x1a") or dialect.delimiter in first):
        pass
    elif any(mark and mark in first for mark in (dialect.quote, dialect.escape)):
        size, cells, fault = _split_marked(text, dialect, size)
    else:
        cells = first.rstrip("\r\n").split(dialect.delimiter, text.options.max_columns + 1)
        if dialect.padded:
            cells = [cell.lstrip(" ") for cell in cells]
    if not any(cells) and len(cells) != 1:
        cells = []
    whole = text.take(size).decode()
    return Record(line, whole.rstrip("\r\n"), cells, fault, comment, whole[-1] not in "\r\n")


def split_line(line: str, dialect: Dialect, options: DelimitedOptions) -> list[str]:
    """The cells of a line on its own, or none if it is faulty."""
    record = next_record(Buffer(iter([line.encode() + b"\n"]), "", options), dialect)
    return record.cells if record else []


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
    if loose := patterns.loose.match(text.data, text.at + start):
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
