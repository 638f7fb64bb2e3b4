"""Passes a table's rows on, and looks at those few that could be something else."""

import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.errors import ReadError
from ketl.formats.options import TableOptions
from ketl.formats.raw import Chunk
from ketl.formats.table.column_words import column_words
from ketl.formats.table.footer import FooterRules, total_label
from ketl.formats.table.header import Header
from ketl.formats.table.rows import BODY, SEARCHED, Row, is_value, is_wordy, same_cells
from ketl.rows import Reject

# A second table is looked for in this many rows after a break, and after this many breaks.
_LOOK = 8
_MOST_BREAKS = 100
_MOST_HELD = 10_000
_FIRST_WORDS = re.compile(r'"?([^\W\d]+(?: [^\W\d]+)*)')


class Misfit(NamedTuple):
    """A row that does not split into the table's columns."""

    line: int
    text: str
    # Empty if it could not be split at all.
    cells: list[str]
    reason: str
    advice: str = ""

    @property
    def reject(self) -> Reject:
        return Reject(self.line, self.text, "; ".join(filter(None, (self.reason, self.advice))))


class Block(NamedTuple):
    """Rows from beneath the header, none of them blank."""

    # It has every column of the grid, under any names. A misfit holds its place with any cells.
    chunk: Chunk
    # The indexes of the rows that follow a blank one.
    gaps: Collection[int] = ()
    misfits: Mapping[int, Misfit] = {}


def gaps_in(lines: Sequence[int], before: int) -> list[int]:
    """A block's gaps, from the line of each row and that of the last row before the block."""
    return np.flatnonzero(np.diff(lines, prepend=before) > 1).tolist()


def repeats(names: list[str], table: pa.Table, any_case: bool = True) -> list[int]:
    """The indexes of the rows that repeat a row of the header, as in files that were joined."""
    head = Row(0, names)
    # The first name may have a byte-order mark.
    place = next((i for i in range(1, min(len(names), table.num_columns)) if names[i]), 0)
    column = arrays.whole(table.column(place))
    if len(head.filled) < 2 or column.type != pa.string() or not len(column):
        return []
    name = pc.ascii_lower(arrays.strings([names[place]]))[0]
    same = arrays.truths(pc.equal(pc.ascii_lower(column), name))
    found = _rows_at(table, np.flatnonzero(same))
    return [row.line for row in found if same_cells(head, row, any_case)]


def other_names(table: pa.Table, place: int | None, own: Collection[str]) -> list[int]:
    """The indexes of the rows that look like a header, with a name in this column of numbers.

    That is a common one, or one of the table's `own`, as when files in two orders were joined.
    """

    def is_name(cell: str) -> bool:
        return bool(cell) and (cell in own or bool(column_words(cell)))

    def are_names(row: Row) -> bool:
        distinct = len(set(row.filled)) == len(row.filled)
        return distinct and is_wordy(row) and 2 * sum(map(is_name, row.cells)) > len(row.filled)

    if place is None or place >= table.num_columns or table.field(place).type != pa.string():
        return []
    column = arrays.whole(table.column(place))
    data, bounds = arrays.content(column)
    if not len(data) or not (lettered := data.take(bounds[:-1], mode="clip") >= ord("A")).any():
        return []
    words = pc.unique(column.filter(arrays.mask(lettered)))[:_MOST_BREAKS].drop_null().to_pylist()
    if not (names := list(filter(is_name, words))):
        return []
    found = np.flatnonzero(arrays.truths(pc.is_in(column, arrays.strings(names))))[:_MOST_BREAKS]
    return [row.line for row in _rows_at(table, found) if are_names(row)]


def _rows_at(table: pa.Table, indexes: arrays.Vector) -> list[Row]:
    """They have their index for a line."""
    if not len(indexes):
        return []
    cells = _cells(table.take(arrays.integers(indexes)), 0, len(indexes))
    return list(map(Row, indexes.tolist(), cells))


class _Window:
    """The latest rows, by their position in the whole table."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._blocks: deque[tuple[int, Block]] = deque()
        self.end = 0

    def add(self, block: Block) -> None:
        while len(self._blocks) > 1 and self.end - self._blocks[1][0] > SEARCHED + _LOOK:
            self._blocks.popleft()
        self._blocks.append((self.end, block._replace(gaps=frozenset(block.gaps))))
        self.end += block.chunk.table.num_rows

    def rows(self, start: int, stop: int) -> list[Row]:
        """They have their position for a line, since finding the true one is slow."""
        rows = []
        for first, (chunk, gaps, misfits) in self._blocks:
            low, high = max(start - first, 0), min(stop - first, chunk.table.num_rows)
            for index, cells in enumerate(_cells(chunk.table, low, high), low):
                # One long row among ragged ones pads its whole block.
                while len(cells) > self._width and not cells[-1]:
                    cells.pop()
                if misfit := misfits.get(index):
                    cells = misfit.cells or [""]
                rows.append(Row(first + index, cells, index in gaps))
        return rows

    def locate(self, position: int) -> tuple[int, str]:
        first, block = next(each for each in reversed(self._blocks) if each[0] <= position)
        return block.chunk.locate(position - first)

    def line(self, position: int) -> int:
        return self.locate(position)[0]


def _cells(table: pa.Table, start: int, stop: int) -> Iterator[list[str]]:
    if start < stop:
        columns = [column.to_pylist() for column in table.slice(start, stop - start).columns]
        for row in zip(*columns, strict=True):
            yield ["" if cell is None else str(cell) for cell in row]


class TableFinder:
    """One file's table. `lines_from` counts what `skip_footer` would, from a line to the end."""

    def __init__(
        self,
        header: Header,
        label: str,
        options: TableOptions,
        notes: list[str],
        lines_from: Callable[[int], int],
    ) -> None:
        self.header, self.names = header, header.names(label, options)
        self._label, self._notes, self._lines_from = label, notes, lines_from
        for row in header.skipped:
            place = "above" if row.line < header.first.line else "beneath"
            notes.append(f"skipped line {row.line} {place} the header: {row.shown}")

        named = [i for i, name in enumerate(self.names) if name.strip()] or [0, len(self.names) - 1]
        # How many columns there are up to the last that has a name.
        self.named = named[-1] + 1
        self._margin = 0
        while self._margin < named[0] and not any(r.cell(self._margin) for r in header.body):
            self._margin += 1

        self._watches = options.check_footer and not options.skip_footer
        # The first column of numbers, in which another table's header would stand out.
        cells = header.body[0].cells if header.body and self._watches else ()
        self.numeric = next((i for i, cell in enumerate(cells) if is_value(cell)), None)
        self._rules = FooterRules(header)
        self._window = _Window(len(self.names))
        self._breaks: deque[int] = deque()
        self._breaks_seen = self._repeats = 0
        # Bad rows wait for the end, which may show that they are a footer.
        self._held: dict[int, Misfit] = {}
        self._last_misfit = -2
        self._misfits: Counter[int] = Counter()
        self._first_misfits: dict[int, Misfit] = {}

    def chunks(self, blocks: Iterable[Block]) -> Iterator[Chunk]:
        """There must be at least one block. The last chunk has the notes."""
        chunk = None
        for block in blocks:
            if chunk and len(self._held) >= _MOST_HELD:
                if self._window.end - self._misfits.total() <= BODY:
                    self._refuse_odd_header()
                chunk = self._released(chunk)
            if chunk:
                yield chunk
            self._watch(block)
            chunk = self._named(self._data(block))
        assert chunk
        self._refuse_second_table(ended=True)
        if not self._ends_in_footer():
            self._refuse_odd_header()
        if self._repeats:
            self._notes.append(f"skipped {self._repeats:,} repeat(s) of the header")
        yield replace(self._released(chunk), notes=tuple(self._notes))

    def is_plain(self, last: Row) -> bool:
        """Whether rows that end in this one, with no gap, misfit or repeat, pass as they are."""
        if self._margin or self.named < len(self.names):
            return False
        return not (self._watches and self._rules.may_end(last))

    def _data(self, block: Block) -> Chunk:
        chunk = block.chunk
        heads, any_case = self.header.rows, self._rules.any_case
        again = [index for head in heads for index in repeats(head.cells, chunk.table, any_case)]
        self._repeats += len(again)
        if not again and not block.misfits:
            return chunk
        wanted = np.ones(chunk.table.num_rows, bool)
        wanted[[*again, *block.misfits]] = False
        places = np.flatnonzero(wanted)
        table = chunk.table.filter(arrays.mask(wanted))
        return replace(chunk, table=table, locate=lambda index: chunk.locate(int(places[index])))

    def _named(self, chunk: Chunk) -> Chunk:
        """Unnamed columns at the edges count only once they hold a value."""
        columns, margin, width = chunk.table.columns, self._margin, len(self.names)
        names = self.names + [""] * (len(columns) - width)
        kept = [*range(margin, width), *range(margin), *range(width, len(columns))]
        while len(kept) > self.named - margin and columns[kept[-1]].null_count == len(columns[0]):
            kept.pop()
        return replace(
            chunk,
            table=pa.Table.from_arrays([columns[i] for i in kept], [names[i] for i in kept]),
            text=frozenset(place for place, i in enumerate(kept) if i in chunk.text),
            plain=frozenset(place for place, i in enumerate(kept) if i in chunk.plain),
        )

    def _released(self, chunk: Chunk) -> Chunk:
        held, self._held = self._held, {}
        return replace(chunk, rejects=tuple(misfit.reject for misfit in held.values()))

    def _watch(self, block: Block) -> None:
        start = self._window.end
        self._window.add(block)
        named = other_names(block.chunk.table, self.numeric, self.names)
        breaks = {start + i for i in (*block.gaps, *named)}
        for index, misfit in block.misfits.items():
            if start + index > self._last_misfit + 1:
                breaks.add(start + index)
            self._last_misfit = start + index
            self._held[start + index] = misfit
            self._misfits[len(misfit.cells)] += 1
            self._first_misfits.setdefault(len(misfit.cells), misfit)
        if self._watches:
            self._breaks.extend(sorted(breaks - {0})[: max(0, _MOST_BREAKS - self._breaks_seen)])
            self._breaks_seen += len(breaks - {0})
            self._refuse_second_table(ended=False)

    def _refuse_second_table(self, ended: bool) -> None:
        window = self._window
        while self._breaks and (ended or self._breaks[0] + _LOOK <= window.end):
            start = self._breaks.popleft()
            if not (row := self._rules.second_header(window.rows(start, start + _LOOK))):
                continue
            line = window.line(row.line)
            footer = self._lines_from(window.line(self._footer_start(start)[0]))
            choices = [
                f"`skip_footer={footer}` to load the first",
                f"`skip_rows={line - 1}` to load the second",
            ]
            # What is small and narrow is more likely to be a preamble.
            if start < footer and len(self.header.first.filled) < len(row.filled):
                choices.reverse()
            if start not in self._held:
                choices.append("`check_footer=False` if all of it is one table")
            if self._rules.is_repeat(row) and (setting := self._skipping(range(start, row.line))):
                choices.insert(0, f"{setting} to load all as pages of one table")
            raise ReadError(
                f"{self._label}, line {line}: {row.shown} looks like the header of a second "
                f"table. Set {', or '.join(choices)}."
            )

    def _skipping(self, titles: range) -> str:
        """The setting that leaves out a page's titles and none of the data, if there is one."""
        texts = [self._window.locate(position)[1].lstrip("\t") for position in titles]
        header = self.header
        data = [row for row in (*header.rows, *header.body) if len(row.filled) > 1]
        # They end before a page's number. The first page must have them too.
        if words := _FIRST_WORDS.match(texts[0]):
            first, clashes = (
                any(row.filled[0].startswith(words[1]) for row in rows)
                for rows in (header.skipped, data)
            )
            if first and not clashes and all(text.startswith(words[0]) for text in texts):
                return f"`comment={words[0]!r}`"
        if all(position in self._held for position in titles):
            return "`check_footer=False` and a `max_bad_rows` that covers the titles"
        return ""

    def _footer_start(self, end: int) -> tuple[int, str]:
        """Where the footer begins among the rows before `end`, and what it looks like."""
        last = self._window.rows(end - 1, end)
        if end < 2 or not self._rules.may_end(last[0]):
            return end, ""
        start = max(0, end - SEARCHED)
        rows = self._window.rows(start, end)
        count, what = self._rules.notes_start(rows), "a footnote"
        while self._rules.sums_up(rows[:count], whole=not start):
            count, what = count - 1, "a row of totals"
        return start + count, what

    def _ends_in_footer(self) -> bool:
        """Refuse a footer that would load as data. One that is bad rows is left to a tolerance."""
        window, held = self._window, self._held
        if not self._watches or not window.end:
            return False
        start, what = self._footer_start(window.end)
        if any(position not in held for position in range(start, window.end)):
            line, (row,) = window.line(start), window.rows(start, start + 1)
            raise ReadError(
                f"{self._label}, line {line}: {row.shown} looks like {what}, not data. Set "
                f"`skip_footer={self._lines_from(line)}` to end the table above it, or "
                "`check_footer=False` if it is data."
            )
        if start < window.end:
            self._advise_skipping(start, instead=True)
            return True
        while start - 1 in held and window.end - start < _LOOK:
            start -= 1
        # The first of the bad rows that end the file, or else its last row.
        (last,) = window.rows(min(start, window.end - 1), start + 1)
        if start == window.end:
            if label := total_label(last):
                self._notes.append(f"the last row, {label!r}, is no sum, so it was loaded as data")
        elif len(held) == window.end - start and self._rules.may_be_trailer(last):
            self._advise_skipping(start, instead=False)
        return False

    def _advise_skipping(self, start: int, instead: bool) -> None:
        misfit = self._held[start]
        if instead or len(misfit.cells) < len(self.names):
            advice = f"if it starts a footer, set `skip_footer={self._lines_from(misfit.line)}`"
            both = filter(None, (advice, "" if instead else misfit.advice))
            self._held[start] = misfit._replace(advice="; ".join(both))

    def _refuse_odd_header(self) -> None:
        """Where most rows agree with each other and not with the header, they are not bad rows."""
        fitting = self._window.end - self._misfits.total()
        for fields, count in self._misfits.most_common(1):
            misfit = self._first_misfits[fields]
            if not fields or count <= fitting:
                return
            advice = [misfit.advice]
            if fields > len(self.names):
                wordy = is_wordy(Row(0, misfit.cells))
                titles = f"if the lines above it are titles, set `skip_rows={misfit.line - 1}`"
                likely = wordy or fields > 2 * len(self.names)
                advice.insert(not likely, titles + ("" if wordy else " and `header=False`"))
            raise ReadError(
                f"{self._label}, line {misfit.line}: {misfit.reason}, as in most rows; "
                f"{'; '.join(filter(None, advice))}."
            )
