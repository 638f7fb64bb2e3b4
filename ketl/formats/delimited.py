"""Delimited text. Blocks of whole, well-formed records go to pyarrow, and the rest to `splitter`.

pyarrow is never left to find a record's end, since it hides an unclosed quote and can break a
quoted CRLF at the edge of one of its own blocks.
"""

import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.cells import MAX_CELLS, columns_of
from ketl.formats.dialect import Head, read_head
from ketl.formats.header import (
    Layout,
    column_names,
    heads_values,
    title_notes,
    total_notes,
)
from ketl.formats.options import DelimitedOptions
from ketl.formats.raw import Chunk
from ketl.formats.splitter import Dialect, next_record
from ketl.formats.text import Buffer, open_text
from ketl.rows import Reject

_AS_TEXT = csv.ConvertOptions(
    default_column_type=pa.string(), null_values=[""], strings_can_be_null=True, check_utf8=False
)
_BLANK_LINE = re.compile(rb"(?<![^\r\n])(?:[ \t\x1a]+(?![^\r\n])|\r|(?<!\r)\n)")
_MAX_REJECTS = 10_000


def read(file: CachedFile, options: DelimitedOptions) -> Iterator[Chunk]:
    notes: list[str] = []
    text = open_text(file, options, notes)
    body = Body(text, read_head(text, file.name, notes), notes)
    while True:
        chunk = body.quick_chunk() or body.exact_chunk()
        if not text.fill(1):
            break
        yield chunk
    notes += body.notes() + total_notes(chunk.table)
    yield replace(chunk, notes=tuple(notes)) if notes else chunk


def parse(data: bytes, dialect: Dialect, fields: int) -> list[pa.ChunkedArray] | None:
    """The columns of a block that `Body.for_pyarrow` passed, unless a row is ragged."""
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=[""] * fields
            ),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                newlines_in_values=bool(dialect.quote and dialect.quote.encode() in data),
                ignore_empty_lines=False,
            ),
            _AS_TEXT,
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns)


class Body:
    """The rows beneath the header."""

    def __init__(self, text: Buffer[DelimitedOptions], head: Head, notes: list[str]) -> None:
        if isinstance(head.header, ReadError):
            raise head.header
        self.text, self.dialect, options = text, head.dialect, text.options
        self.size = max(1, min(options.chunk_bytes, options.max_row_bytes))
        self.skipped: Counter[str] = Counter()
        self.header = ""
        end = head.header + (options.header_rows if options.has_header else 0)
        heads, rows = head.rows[head.header : end], head.rows[end:]
        names = column_names(heads, head.rows[head.header], text.label, options)
        notes += title_notes(head.rows[: head.header])
        while heads and text.line <= heads[-1].line and (record := next_record(text, self.dialect)):
            if record.fault:
                raise ReadError(f"{text.label}, line {record.line}: {record.fault}.")
            self.skipped["comment line(s)"] += record.comment
            if record.line == heads[-1].line:
                # Joined files repeat their header, which would turn every column into text.
                others = [row for row in rows if row.cells[1:] != record.cells[1:]]
                if len(names) > 1 and heads_values(heads[-1], others):
                    self.header = record.text
                break
        self.layout = Layout(names, rows)
        self.width = self.fields = len(names)
        named = self.layout.named
        # Whether every field after the named ones is empty, as after a trailing delimiter.
        self.trailing = not any(any(row.cells[named : self.width]) for row in rows)
        # That must be the file's habit: a lone row with a field too many may be a shifted one.
        if rows and named <= (count := len(rows[0].cells)) <= options.max_columns:
            alike = sum(len(row.cells) == count and not any(row.cells[named:]) for row in rows)
            if count != self.width and 2 * alike >= len(rows):
                self.fields, self.trailing = count, True
        self.hint = "" if self.width > 1 else "; if there is one column, set another `delimiter`"

    def notes(self) -> list[str]:
        return [f"skipped {n:,} {what}" for what, n in sorted(self.skipped.items()) if n]

    def quick_chunk(self) -> Chunk | None:
        """The next block, if pyarrow reads it as `splitter` would."""
        text, dialect = self.text, self.dialect
        block = self._next_block()
        data = block and self.for_pyarrow(block)
        if not data or not (columns := parse(data, dialect, self.fields)):
            return None
        count = len(columns[0])
        if any(column.null_count < count for column in columns[self.width :]):
            return None
        if self.fields > 1 and all(column.null_count for column in columns):
            filled = pc.is_valid(pc.coalesce(*columns))
            columns = [column.filter(filled) for column in columns]
            self.skipped["blank row(s)"] += count - len(columns[0])
        columns += [pa.nulls(len(columns[0]), pa.string())] * (self.width - self.fields)
        locate = self._locator(block, text.line)
        if dialect.quote and dialect.quote.encode() in block:
            text.take(len(block))
        else:
            # Each row is a line, which spares counting them.
            text.at, text.line = text.at + len(block), text.line + count
        return Chunk(self.layout.table(columns), locate, delimiter=dialect.delimiter)

    def _next_block(self) -> bytes:
        """Up to `size` bytes that probably end with a record."""
        text = self.text
        held = text.fill(self.size + 1)
        data, start = text.data, text.at
        if held <= self.size:
            return data[start:]
        end = _line_start(data, start, start + self.size)
        quote = (self.dialect.quote or "").encode()
        if quote and data.find(quote, start, end) >= 0 and data.count(quote, start, end) % 2:
            # Step back out of a quoted value. If a stray quote made the count odd, stay.
            earlier, odd = end, 1
            for _ in range(64):
                last = data.rfind(quote, start, earlier)
                if last < 0:
                    break
                before = _line_start(data, start, last)
                odd ^= data.count(quote, before, earlier) % 2
                earlier = before
                if not odd:
                    whole = _well_formed(data[start:end], self.dialect)
                    return data[start : end if whole else earlier]
        return data[start:end]

    def for_pyarrow(self, block: bytes) -> bytes | None:
        delimiter, quote, escape, comment, padded = self.dialect
        if len(delimiter.encode()) > 1 or block.startswith(b"\xef\xbb\xbf"):
            return None
        if any(mark and mark.encode() in block for mark in (comment, escape, self.header)):
            return None
        if self.fields == 1 and _BLANK_LINE.search(block):
            return None
        if quote and quote.encode() in block:
            return block if not padded and _well_formed(block, self.dialect) else None
        if padded:
            # Without its spaces, a last line of nothing else would go uncounted.
            block += b"" if block.endswith((b"\n", b"\r")) else b"\n"
            return re.sub(b"(?<![^\r\n%b]) +" % re.escape(delimiter.encode()), b"", block)
        return block

    def _locator(self, block: bytes, line: int) -> Callable[[int], tuple[int, str]]:
        label, options, dialect = self.text.label, self.text.options, self.dialect

        @cache
        def places() -> list[tuple[int, str]]:
            text = Buffer(iter([block]), label, options, line)
            records = iter(lambda: next_record(text, dialect), None)
            return [(record.line, record.text) for record in records if record.cells]

        return lambda index: places()[index]

    def exact_chunk(self) -> Chunk:
        """About a block of records, with the bad ones set aside."""
        rows: list[list[str]] = []
        places: list[tuple[int, str]] = []
        rejects: list[Reject] = []
        size = 0
        while (
            size < self.size and len(rejects) < _MAX_REJECTS and len(rows) * self.width < MAX_CELLS
        ):
            if not (record := next_record(self.text, self.dialect)):
                break
            line, text, cells, fault, comment = record
            size += len(text) + 1
            if not cells and not fault:
                self.skipped["comment line(s)" if comment else "blank row(s)"] += 1
            elif self.header and text.lstrip("\ufeff") == self.header:
                rejects.append(Reject(line, text, "the header is repeated, as in joined files"))
            elif fault := fault or self._misfit(cells):
                rejects.append(Reject(line, text, fault))
            else:
                rows.append(cells[: self.width] + [""] * (self.width - len(cells)))
                places.append((line, text))
        table = self.layout.table(columns_of(rows, self.width))
        return Chunk(
            table, places.__getitem__, delimiter=self.dialect.delimiter, rejects=tuple(rejects)
        )

    def _misfit(self, cells: list[str]) -> str:
        count, named = len(cells), self.layout.named
        if count == self.fields and not "".join(cells[self.width :]).strip(" "):
            return ""
        spare = named < count <= max(self.fields, self.width) and not any(cells[named:])
        if self.trailing and (count == named or spare):
            return ""
        if count > self.text.options.max_columns:
            return f"expected {self.width} fields, found more than `max_columns` allows"
        hint = self.hint
        if count == 1:
            hint = "; if the line is no data, `skip_footer` or `comment` skips it"
        expected = named if self.trailing and count <= self.fields else self.width
        return f"expected {expected} field{'s' * (expected > 1)}, found {count}{hint}"


def _line_start(data: bytes, start: int, end: int) -> int:
    """The start of the line that holds the byte at `end`."""
    feed = data.rfind(b"\n", start, end)
    back = data.rfind(b"\r", max(feed, start), end - (data[end : end + 1] == b"\n"))
    return max(feed + 1, back + 1, start)


def _well_formed(block: bytes, dialect: Dialect) -> bool:
    """Whether every quoted value closes, and does so at the end of its field."""
    delimiter, quote = (
        f"\\x{ord(mark):02x}" for mark in (dialect.delimiter[0], str(dialect.quote))
    )
    ends = rf"{delimiter}\r\n"
    field = f"(?:{quote}(?:[^{quote}]|{quote}{quote})*{quote}|[^{quote}{ends}][^{ends}]*)?"
    buffers = [None, pa.py_buffer(struct.pack("qq", 0, len(block))), pa.py_buffer(block)]
    whole = pa.Array.from_buffers(pa.large_binary(), 1, buffers)
    # Arrow's regular expressions run several times faster than Python's, and outside its lock.
    return bool(pc.match_substring_regex(whole, rf"\A(?:{field}[{ends}])*{field}\z").true_count)
