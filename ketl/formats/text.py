"""A text file as lines: a window on its UTF-8, between the lines that settings skip."""

import re
from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.decoding import PIECE, pieces
from ketl.formats.options import Options, TableOptions

AnyOptions = TypeVar("AnyOptions", bound=Options)
AnyTable = TypeVar("AnyTable", bound=TableOptions)

# A line of nothing else is blank to `skip_footer`.
_BLANKS = b" \t\r\n,;|\x1a"


def count_lines(data: bytes) -> int:
    """How many line ends of any kind there are."""
    if len(data) < PIECE:
        count = data.count(b"\n")
        return count + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else count
    # NumPy counts several times faster, and outside Python's lock.
    codes = np.frombuffer(data, np.uint8)
    ends = codes == ord("\n")
    if b"\r" in data:
        returns = codes == ord("\r")
        ends[1:] &= ~returns[:-1]
        ends |= returns
    return int(np.count_nonzero(ends))


def line_start(data: bytes, start: int, end: int) -> int:
    """The start of the line that holds the byte at `end`."""
    feed = data.rfind(b"\n", start, end)
    back = data.rfind(b"\r", max(feed, start), end - (data[end : end + 1] == b"\n"))
    return max(feed + 1, back + 1, start)


def without_footer(
    source: Iterator[bytes], options: TableOptions, notes: list[str]
) -> Iterator[bytes]:
    """All but the last `skip_footer` lines that are not blank."""
    if not options.skip_footer:
        yield from source
        return
    held = b""
    for piece in source:
        held += piece
        cut = len(held)
        for _ in range(options.skip_footer):
            cut = len(held[:cut].rstrip(_BLANKS))
            cut = max(held.rfind(b"\n", 0, cut), held.rfind(b"\r", 0, cut)) + 1
        if len(held) - cut > options.max_row_bytes:
            cut = len(held)
        if cut:
            yield held[:cut]
            held = held[cut:]
    notes.append(f"skipped the footer: {excerpt(held.decode())}")


def lines_from(file: CachedFile, options: Options, first: int) -> int:
    """The `skip_footer` that would end the text above this line."""
    lines = Buffer(pieces(file, options, []), file.label, options).lines()
    return sum(number >= first and bool(line.strip(_BLANKS)) for number, line in lines)


def excerpt(text: str) -> str:
    """Enough of a line for a message."""
    text = text.strip()
    return repr(text if len(text) <= 80 else text[:77] + "...")


class Buffer(Generic[AnyOptions]):
    """A window on the text that knows its line number. `data[at:]` is still to be read."""

    def __init__(self, source: Iterator[bytes], label: str, options: AnyOptions, line: int = 1):
        self.source, self.label, self.options, self.line = source, label, options, line
        self.data, self.at, self.ended = b"", 0, False

    def fill(self, size: int) -> int:
        """Hold `size` unread bytes, or all that are left, and say how many are held."""
        held = len(self.data) - self.at
        if held < size and not self.ended:
            parts = [self.data[self.at :]]
            while held < size and (piece := next(self.source, b"")):
                parts.append(piece)
                held += len(piece)
            self.data, self.at, self.ended = b"".join(parts), 0, held < size
        return held

    def take(self, size: int) -> bytes:
        taken = self.data[self.at : self.at + size]
        self.skip(len(taken), count_lines(taken))
        return taken

    def skip(self, size: int, lines: int) -> None:
        """Pass over text that the caller has read, and whose lines it has counted."""
        self.at += size
        self.line += lines

    def line_end(self, offset: int = 0) -> int:
        """How far it is to just past the first line end at or after `offset`."""
        limit = self.options.max_row_bytes
        while True:
            found = _LINE_END.search(self.data, self.at + offset)
            held = len(self.data) - self.at
            if (found.start() - self.at if found else held) > limit:
                where = f"{self.label}, line {self.line}"
                raise self.options.past("max_row_bytes", where, "the row is longer")
            # A CR that ends the window may be half of a CRLF.
            if found and (found.end() < len(self.data) or self.ended):
                return found.end() - self.at
            if self.ended:
                return held
            self.fill(min(2 * held, limit) + 3)

    def peek_lines(self, size: int) -> list[bytes]:
        """The whole lines among the next bytes, with their ends, or else the one that is next."""
        size = min(size, self.options.max_row_bytes)
        self.fill(size + 1)
        whole = line_start(self.data, self.at, self.at + size) - self.at or self.line_end()
        return self.data[self.at : self.at + whole].splitlines(keepends=True)

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """The remaining lines with their numbers, without their ends."""
        while lines := self.peek_lines(PIECE):
            first = self.line
            self.skip(sum(map(len, lines)), len(lines))
            yield from enumerate((line.rstrip(b"\r\n") for line in lines), first)


_LINE_END = re.compile(rb"\n|\r\n?")


def open_text(file: CachedFile, options: AnyTable, notes: list[str]) -> Buffer[AnyTable]:
    """The text between `skip_rows` and `skip_footer`."""
    text = Buffer(without_footer(pieces(file, options, notes), options, notes), file.label, options)
    for _ in range(options.skip_rows or 0):
        if not text.take(text.line_end()):
            break
    if options.skip_rows:
        notes.append(f"skipped the first {options.skip_rows} line(s)")
    return text


def no_table(label: str) -> ReadError:
    return ReadError(
        f"{label} is empty but for blank or skipped lines, where a table was expected. "
        "Have it published again, or check the settings that skip lines."
    )
