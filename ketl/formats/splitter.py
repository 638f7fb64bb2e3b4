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
_UNCLOSED = "a quote is opened and never closed; if quotes are plain text here, set `quote=None`"
_MISPLACED = (
    "a quote is not closed at the end of its field; set `quote=None` if quotes are plain text "
    "here, or `escape` if a backslash protects them"
)


class Dialect(NamedTuple):
    delimiter: str
    quote: str | None
    escape: str | None
    comment: str | None
    # Whether spaces at the start of a field are layout.
    padded: bool = False


class Record(NamedTuple):
    line: int
    text: str
    # Empty for a blank row, a comment or a fault.
    cells: list[str]
    fault: str = ""
    comment: bool = False


class _Patterns(NamedTuple):
    opening: re.Pattern[bytes]
    inside: re.Pattern[bytes]
    after: re.Pattern[bytes]
    bare: re.Pattern[bytes]
    escaped: re.Pattern[bytes]


@lru_cache(maxsize=64)
def _patterns(dialect: Dialect) -> _Patterns:
    delimiter, quote = re.escape(dialect.delimiter), re.escape(dialect.quote or "")
    escape = re.escape(dialect.escape or "")
    pair = f"{quote}{quote}|{escape}." if escape else quote * 2
    spaces = "" if dialect.delimiter == " " else " *+"
    bare = (
        f"[^{delimiter}\r\n]*+"
        if len(dialect.delimiter.encode()) == 1
        else f"(?:(?!{delimiter})[^\r\n])*+"
    )
    patterns = (
        f" *+{quote}" if dialect.padded else quote,
        f"[^{quote}{escape}]*+(?:(?:{pair})[^{quote}{escape}]*+)*+",
        rf"{spaces}(?={delimiter}|[\r\n]|\Z)",
        bare,
        f"{quote}({quote})|{escape}([{quote}{escape}])" if escape else f"{quote}({quote})()",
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
    quoted = bool(dialect.quote and dialect.quote in first)
    if comment or not (first.strip(" \t\r\n\x1a") or dialect.delimiter in first):
        pass
    elif quoted:
        size, cells, fault = _split_quoted(text, dialect, size)
    else:
        cells = first.rstrip("\r\n").split(dialect.delimiter, text.options.max_columns + 1)
        if dialect.padded:
            cells = [cell.lstrip(" ") for cell in cells]
    if not any(cells) and len(cells) != 1:
        cells = []
    return Record(line, text.take(size).decode().rstrip("\r\n"), cells, fault, comment)


def _split_quoted(
    text: Buffer[DelimitedOptions], dialect: Dialect, size: int
) -> tuple[int, list[str], str]:
    """The record's size, and its cells or its fault. Offsets count from the record's start."""
    patterns, options = _patterns(dialect), text.options
    delimiter, quote = dialect.delimiter.encode(), str(dialect.quote).encode()
    cells: list[str] = []
    offset = 0
    while len(cells) <= options.max_columns + 1:
        if opening := patterns.opening.match(text.data, text.at + offset):
            start = opening.end() - text.at
            end = _closing_quote(text, patterns.inside, start)
            if end > options.max_row_bytes:
                text.line_end(start)
                return size, [], _TOO_LONG
            if not text.data.startswith(quote, text.at + end):
                return size, [], _UNCLOSED
            last = size if end < size else text.line_end(end)
            after = patterns.after.match(text.data, text.at + end + 1)
            if not after:
                return size, [], _MISPLACED
            cell = text.data[text.at + start : text.at + end]
            if quote in cell or dialect.escape:
                cell = patterns.escaped.sub(rb"\1\2", cell)
            size, offset = last, after.end() - text.at
        else:
            bare = patterns.bare.match(text.data, text.at + offset)
            assert bare
            cell = bare[0].lstrip(b" ") if dialect.padded else bare[0]
            offset = bare.end() - text.at
        cells.append(cell.decode())
        if not text.data.startswith(delimiter, text.at + offset):
            return size, cells, ""
        offset += len(delimiter)
    return size, [], f"the row has more fields than `max_columns` allows ({options.max_columns:,})"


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
