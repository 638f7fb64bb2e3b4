"""Delimited text through pyarrow, for blocks that it is known to split as `splitter` does.

pyarrow is never left to find a record's end, since it hides an unclosed quote and can break a
quoted CRLF at the edge of one of its own blocks.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ketl import arrays
from ketl.formats.options import DelimitedOptions
from ketl.formats.splitter import Dialect
from ketl.formats.text import Buffer, line_start

_AS_TEXT = csv.ConvertOptions(
    default_column_type=pa.string(), null_values=[""], strings_can_be_null=True, check_utf8=False
)
_BLANK_LINE = re.compile(rb"(?<![^\r\n])(?:[ \t\x1a]+(?![^\r\n])|\r|(?<!\r)\n)")
# pyarrow's delimiter is one byte, so this stands in for a longer one.
_STAND_IN = "\x1f"


def next_block(text: Buffer[DelimitedOptions], dialect: Dialect, size: int) -> bytes:
    """Up to `size` bytes that probably end with a record. They stay unread."""
    held = text.fill(size + 1)
    data, start = text.data, text.at
    if held <= size:
        return data[start:]
    end = line_start(data, start, start + size)
    quote = (dialect.quote or "").encode()
    if quote and data.find(quote, start, end) >= 0 and _is_odd(data, quote, start, end):
        # Step back out of a quoted value. If a stray quote made the count odd, stay.
        earlier, odd = end, True
        for _ in range(64):
            last = data.rfind(quote, start, earlier)
            if last < 0:
                break
            before = line_start(data, start, last)
            odd ^= _is_odd(data, quote, before, earlier)
            earlier = before
            if not odd:
                return data[start : end if _fields_close(data[earlier:end], dialect) else earlier]
    return data[start:end]


def prepared(block: bytes, dialect: Dialect, fields: int) -> bytes | None:
    """A block as `parse` takes it, or None if it needs the splitter."""
    delimiter = dialect.delimiter.encode()
    if block.startswith(b"\xef\xbb\xbf") or (dialect.escape and dialect.escape.encode() in block):
        return None
    if _has_comments(block, dialect):
        return None
    if fields == 1 and _BLANK_LINE.search(block):
        return None
    if dialect.quote and dialect.quote.encode() in block:
        plain = len(delimiter) == 1 and not dialect.padded
        return block if plain and _well_formed(block, dialect) else None
    if len(delimiter) > 1:
        if _STAND_IN.encode() in block:
            return None
        block, delimiter = block.replace(delimiter, _STAND_IN.encode()), _STAND_IN.encode()
    if dialect.padded:
        # Without its spaces, a last line of nothing else would go uncounted.
        block += b"" if block.endswith((b"\n", b"\r")) else b"\n"
        block = block.replace(b"\t", b" ") if dialect.spaced else block
        block = re.sub(b"(?<![^\r\n%b]) +" % re.escape(delimiter), b"", block)
    return block.replace(b" \n", b"\n").replace(b" \r", b"\r") if dialect.spaced else block


def _has_comments(block: bytes, dialect: Dialect) -> bool:
    # One character is found many times faster than several.
    starts = (start for start in map(str.encode, dialect.comments) if start[:1] in block)
    return any(block.startswith(s) or b"\n" + s in block or b"\r" + s in block for s in starts)


def parse(data: bytes, dialect: Dialect, fields: int) -> list[pa.Array] | None:
    """The columns of a prepared block, unless a row has another number of fields."""
    delimiter = dialect.delimiter if len(dialect.delimiter.encode()) == 1 else _STAND_IN
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=[""] * fields
            ),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char=dialect.quote or False,
                newlines_in_values=bool(dialect.quote and dialect.quote.encode() in data),
                ignore_empty_lines=False,
            ),
            _AS_TEXT,
        )
    except pa.ArrowInvalid:
        return None
    return list(map(arrays.whole, table.columns))


def filled_rows(columns: Sequence[pa.Array]) -> arrays.Vector | None:
    """Which rows hold something, or None if all do."""
    if not all(column.null_count for column in columns):
        return None
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        filled |= arrays.present(column)
        if filled.all():
            return None
    return filled


def _is_odd(data: bytes, quote: bytes, start: int, end: int) -> bool:
    return bool(np.count_nonzero(np.frombuffer(data, np.uint8)[start:end] == ord(quote)) % 2)


def _well_formed(block: bytes, dialect: Dialect) -> bool:
    """Whether every quoted value closes, and does so at the end of its field."""
    return _quotes_pair_up(block, dialect) or _fields_close(block, dialect)


def _fields_close(block: bytes, dialect: Dialect) -> bool:
    delimiter, quote = (
        f"\\x{mark.encode()[0]:02x}" for mark in (dialect.delimiter, str(dialect.quote))
    )
    ends = rf"{delimiter}\r\n"
    field = f"(?:{quote}(?:[^{quote}]|{quote}{quote})*{quote}|[^{quote}{ends}][^{ends}]*)?"
    whole = arrays.one_string(block).view(pa.large_binary())
    # Arrow's regular expressions run several times faster than Python's, and outside its lock.
    return bool(pc.match_substring_regex(whole, rf"\A(?:{field}[{ends}])*{field}\z").true_count)


def _quotes_pair_up(block: bytes, dialect: Dialect) -> bool:
    """Whether each pair of quotes lies between the ends of fields or other pairs, as is usual."""
    data, quote = np.frombuffer(block, np.uint8), str(dialect.quote).encode()[0]
    borders = np.zeros(256, bool)
    borders[[quote, dialect.delimiter.encode()[0], *b"\r\n"]] = True
    quotes = np.flatnonzero(data == quote)
    # At either end of the block, a quote stands in for its own neighbour.
    outside = data.take(np.append(quotes[::2] - 1, quotes[1::2] + 1), mode="clip")
    return len(quotes) % 2 == 0 and bool(borders.take(outside).all())
