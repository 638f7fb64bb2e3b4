"""Delimited text. Blocks of well-formed records go to pyarrow, and the rest to `splitter`."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats import arrow_csv
from ketl.formats.cells import MAX_CELLS, columns_of
from ketl.formats.comments import comment_advice
from ketl.formats.delimiters import one_column_setting, read_head
from ketl.formats.dialect import remedy
from ketl.formats.options import DelimitedOptions
from ketl.formats.raw import Chunk
from ketl.formats.splitter import Record, records, split_line
from ketl.formats.table import Block, Misfit, Row, TableFinder
from ketl.formats.table.rows import is_sentence, is_value, is_word, typical, value_columns
from ketl.formats.text import Buffer, count_lines, lines_from, open_text

_MOST_MISFITS = 10_000
_LINE_END = re.compile(r"\n|\r\n?")


def read(file: CachedFile, options: DelimitedOptions) -> Iterator[Chunk]:
    body = Body(file, options)
    yield from body.finder.chunks(body.blocks())


class Body:
    """A file that has been read as far as the end of its header."""

    def __init__(self, file: CachedFile, options: DelimitedOptions) -> None:
        self.notes: list[str] = []
        self.text = text = open_text(file, options, self.notes)
        head = read_head(text, file.name, self.notes)
        if isinstance(header := head.header, ReadError):
            raise header
        if options.row_names:
            rows = [row._replace(cells=["", *row.cells]) for row in header.rows]
            header = header._replace(rows=rows)
        self.dialect = head.dialect
        self.size = max(1, min(options.chunk_bytes, options.max_row_bytes))
        footer = partial(lines_from, file, options)
        self.finder = TableFinder(header, file.label, options, self.notes, footer)
        self._skipped: Counter[str] = Counter()
        self._after_blank = False
        above, last_line = records(text, self.dialect), header.last_line
        used = {row.line for row in (*header.skipped, *header.rows)}
        while text.line <= last_line and (record := next(above, None)):
            if record.fault:
                raise ReadError(
                    f"{text.label}, line {record.line}: {record.fault}; if the line is a title, "
                    f"set `skip_rows={header.first.line - 1}`."
                )
            self._skipped["comment line(s)"] += record.comment and record.line not in used

        self.width = len(self.finder.names)
        # How many fields most rows have.
        self.fields = self._usual_fields()
        if self.fields < self.finder.named:
            self.notes.append(f"its rows omit the last {self.finder.named - self.fields} column(s)")

    def _usual_fields(self) -> int:
        """Another number than the header's must be the file's habit: one row may be shifted."""
        rows, named = self.finder.header.body, self.finder.named
        # The first of several rows may lack a spare field that the others have.
        first = (len(row.cells) for row in rows[: 1 + (len(rows) > 2)])
        count = next((each for each in first if each != self.width), self.width)
        if count == self.width or count > self.text.options.max_columns:
            return self.width
        if count < named:
            counts = [len(row.cells) for row in typical(rows)]
            return count if count > 1 and counts.count(count) == len(counts) > 1 else self.width
        alike = sum(len(row.cells) == count and _blank(row.cells[named:]) for row in rows)
        return count if 2 * alike >= len(rows) else self.width

    @cached_property
    def _value_columns(self) -> list[int]:
        return value_columns([r for r in self.finder.header.body if len(r.cells) == self.fields])

    @cached_property
    def _trails(self) -> bool:
        """Whether rows end in empty fields that have no name, as after a trailing delimiter."""
        named, rows = self.finder.named, self.finder.header.body
        return self.fields != self.width or all(_blank(r.cells[named : self.width]) for r in rows)

    def skips(self) -> list[str]:
        return [f"skipped {n:,} {what}" for what, n in sorted(self._skipped.items()) if n]

    def blocks(self) -> Iterator[Block]:
        while True:
            yield self._quick_block() or self._exact_block()
            if not self.text.fill(1):
                break
        self.notes += self.skips()

    def _chunk(
        self, columns: Sequence[pa.Array], locate: Callable[[int], tuple[int, str]]
    ) -> Chunk:
        table = pa.Table.from_arrays(list(columns), [""] * len(columns))
        return Chunk(table, locate, delimiter=self.dialect.delimiter)

    def _quick_block(self) -> Block | None:
        """The next block, if pyarrow reads it as `splitter` would."""
        text, dialect = self.text, self.dialect
        block = arrow_csv.next_block(text, dialect, self.size)
        data = block and arrow_csv.prepared(block, dialect, self.fields)
        if not data or not (columns := arrow_csv.parse(data, dialect, self.fields)):
            return None
        count = len(columns[0])
        if any(column.null_count < count for column in columns[self.width :]):
            return None
        # With no quotes each row is a line, which spares counting them.
        lines = count_lines(block) if dialect.quote and dialect.quote.encode() in block else count
        if lines + (not block.endswith((b"\n", b"\r"))) > count and self._swallows_any(columns):
            return None
        locate = self._locator(block, text.line)
        text.skip(len(block), lines)

        gaps, self._after_blank = [0] if self._after_blank else [], False
        if self.fields > 1 and (filled := arrow_csv.filled_rows(columns)) is not None:
            places = np.flatnonzero(filled)
            before = -2 if gaps else -1
            gaps = np.flatnonzero(np.diff(places, prepend=before) > 1).tolist()
            columns = [column.filter(arrays.mask(filled)) for column in columns]
            self._skipped["blank row(s)"] += count - len(places)
            self._after_blank = not filled[-1]
        columns += [pa.nulls(len(columns[0]), pa.string())] * (self.width - self.fields)
        return Block(self._chunk(columns[: self.width], locate), gaps)

    def _locator(self, block: bytes, line: int) -> Callable[[int], tuple[int, str]]:
        label, options, dialect = self.text.label, self.text.options, self.dialect

        @cache
        def places() -> list[tuple[int, str]]:
            text = Buffer(iter([block]), label, options, line)
            return [(each.line, each.text) for each in records(text, dialect) if each.cells]

        return lambda index: places()[index]

    def _exact_block(self) -> Block:
        """About a block of records, one at a time."""
        rows: list[list[str]] = []
        places: list[tuple[int, str]] = []
        gaps: list[int] = []
        misfits: dict[int, Misfit] = {}
        size, width, ahead = 0, self.width, records(self.text, self.dialect)
        while size < self.size and len(misfits) < _MOST_MISFITS and len(rows) * width < MAX_CELLS:
            if not (record := next(ahead, None)):
                break
            size += len(record.text) + 1
            if record.comment and not self.text.options.comment:
                record = self._uncommented(record)
            if not record.cells and not record.fault:
                self._skipped["comment line(s)" if record.comment else "blank row(s)"] += 1
                self._after_blank |= not record.comment
                if self.text.line == self.finder.header.first.line:
                    break  # The comments are over, so pyarrow may take the rest.
                continue
            if self._after_blank:
                gaps.append(len(rows))
                self._after_blank = False
            cells = record.cells
            if self._fits(cells):
                cells = cells[: self.width] if _blank(cells[self.width :]) else cells
                width = max(width, len(cells))
                if ("\n" in record.text or "\r" in record.text) and self._swallows(record.cells):
                    raise self._swallowed(record)
            else:
                misfits[len(rows)], cells = self._misfit(record), []
            rows.append(cells)
            places.append((record.line, record.text))
        rows = [cells + [""] * (width - len(cells)) for cells in rows]
        return Block(self._chunk(columns_of(rows, width), places.__getitem__), gaps, misfits)

    def _uncommented(self, record: Record) -> Record:
        """With its cells, if it only starts as the file's comments do."""
        cells = split_line(record.text, self.dialect, self.text.options)
        if not self._fits(cells):
            return record
        row, data = Row(0, cells), record._replace(cells=cells, comment=False)
        figures = list(map(row.cell, self._value_columns))
        if any(map(is_value, figures)) and not any(map(is_word, figures)):
            return data
        beneath = record.line > self.finder.header.first.line
        # A sentence may fit one column, or spaces, by chance. Above numbers it is no row.
        by_chance = self.dialect.delimiter == " " or (self.fields == 1 and not beneath)
        full = len(cells) == self.fields or (beneath and len(cells) > 1)
        if not full or (by_chance and figures):
            return record
        if len(row.filled) < 2 or not is_sentence(row):
            return data
        if not beneath:
            return record
        raise ReadError(
            f"{self.text.label}, line {record.line}: {row.shown} may be a comment or a row; "
            f"{comment_advice(record.text) or 'if it is a comment, set `comment`'}. If it is a "
            f"row, set `skip_rows={self.finder.header.first.line - 1}`."
        )

    def _fits(self, cells: list[str]) -> bool:
        count, named, options = len(cells), self.finder.named, self.text.options
        if options.ragged:
            return 0 < count <= options.max_columns
        if count == self.fields or count == self.width <= max(self.fields, named):
            return _blank(cells[self.width :])
        return (
            named <= count <= max(self.fields, self.width)
            and self._trails
            and _blank(cells[named:])
        )

    def _misfit(self, record: Record) -> Misfit:
        count, options = len(record.cells), self.text.options
        expected = self.finder.named if self._trails and count <= self.fields else self.width
        reason = record.fault or f"expected {expected} field{'s' * (expected > 1)}, found {count}"
        if count > options.max_columns:
            reason = f"expected {self.width} fields, found more than `max_columns` allows"
        advice = "" if "`max_" in reason else self._advice(record)
        return Misfit(record.line, record.text, record.cells, reason, advice)

    def _advice(self, record: Record) -> str:
        """The setting that fits the likeliest cause."""
        text, cells = self.text, record.cells
        if record.open_ended and len(cells) < self.fields:
            return "the file ends in the middle of this line, so it may have been cut short"
        if comment := comment_advice(record.text):
            return comment
        mended = remedy(record, self.fields, self.dialect, text.options)
        if mended or record.fault:
            return mended
        if self.width == 1:
            return f"if there is one column, set {one_column_setting(text)}"
        if len(cells) > self.fields and any(
            is_word(cells[i]) for i in self._value_columns if i < self.width
        ):
            return f"a value seems to hold {self.dialect.delimiter!r} and lack its quotes"
        advice = ["if its cells are in the right columns, set `ragged=True`"]
        header = self.finder.header
        if header.rows and all(len(row.cells) == self.width + 1 for row in typical(header.body)):
            # R writes such files, and quotes each row's name.
            place = 0 if record.text.startswith('"') else 1
            advice.insert(
                place, "if the header has no name for the first field, set `row_names=True`"
            )
        return "; ".join(advice)

    def _swallows(self, cells: Sequence[str]) -> bool:
        """Whether the lines of a record are rows, which two stray quotes have joined."""
        delimiter = self.dialect.delimiter
        lines = [line.split(delimiter) for line in _LINE_END.split(delimiter.join(cells))]
        if self.text.options.stray_quotes is False or len(lines) < 2 or self.fields < 2:
            return False
        if any(len(line) != self.fields for line in lines):
            return False
        if self._value_columns:
            columns = [[line[i] for line in lines] for i in self._value_columns if i < self.fields]
            numeric = any(all(map(is_value, column)) for column in columns)
            return numeric and not any(is_word(cell) for column in columns for cell in column)
        in_prose = any(cell.startswith(" ") for line in lines for cell in line)
        return delimiter == "\t" or (self.fields > 2 and not in_prose)

    def _swallows_any(self, columns: Sequence[pa.Array]) -> bool:
        """Only a record of several lines can, if each has a row's worth of delimiters."""
        delimiter, broken = self.dialect.delimiter, np.zeros(len(columns[0]), bool)
        for column in columns:
            data, bounds = arrays.content(column)
            breaks = np.flatnonzero(data <= ord("\r"))
            breaks = breaks[np.isin(data[breaks], (ord("\n"), ord("\r")))]
            broken[np.searchsorted(bounds, breaks, "right") - 1] = True
        if not broken.any():
            return False
        cells = [column.filter(arrays.mask(broken)) for column in columns]
        between = arrays.strings([delimiter])[0]
        texts = pc.binary_join_element_wise(*cells, between, null_handling="replace")
        if ord("\r") in arrays.content(texts)[0]:
            texts = pc.replace_substring_regex(texts, _LINE_END.pattern, "\n")
        lines = pc.split_pattern(texts, "\n")
        data, bounds = arrays.content(lines.flatten())
        # Only a delimiter of one byte comes this way with quotes.
        counts = np.diff(np.searchsorted(np.flatnonzero(data == ord(delimiter)), bounds))
        full = counts == self.fields - 1
        alike = arrays.mask(np.logical_and.reduceat(full, arrays.numbers(lines.offsets)[:-1]))
        rows = zip(*(column.filter(alike).to_pylist() for column in cells), strict=True)
        return any(self._swallows([cell or "" for cell in row]) for row in rows)

    def _swallowed(self, record: Record) -> ReadError:
        last = record.line + count_lines(record.text.encode())
        return ReadError(
            f"{self.text.label}, line {record.line}: a quote opens here and closes on line {last}, "
            "but each of these lines looks like a row. Set `quote=None` if quotes are text here, "
            "or `stray_quotes=False` if they enclose one value."
        )


def _blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()
