"""A text file as UTF-8, in pieces of bounded size."""

import codecs
import re
from collections.abc import Iterator
from typing import Generic, TypeVar

from ketl.errors import DefinitionError, ReadError
from ketl.files import CachedFile
from ketl.formats.options import Options, TableOptions

AnyOptions = TypeVar("AnyOptions", bound=Options)
AnyTable = TypeVar("AnyTable", bound=TableOptions)

# Fixed, so that what is detected does not depend on `chunk_bytes`.
PIECE = 1 << 18
# A line of nothing else is blank to `skip_footer`.
_BLANKS = b" \t\r\n,;|\x1a"

# Offered more code pages, chardet takes short Windows-1252 files for them.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Nearly any bytes decode as Windows-1252. These are what it would garble without an error.
_UTF8_LETTER = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")
_FOREIGN_WORD = re.compile(rb"[\xa1-\xff]{4,}")
_PACKED = (b"\x1f\x8b", b"PK\3\4", b"\xfd7zXZ", b"(\xb5/\xfd", b"BZh91AY&SY")
_WEB_PAGE = re.compile(rb"\s*<(?:!doctype\s+html|html)[\s>]", re.IGNORECASE)


def count_lines(data: bytes) -> int:
    """How many line ends of any kind there are."""
    count = data.count(b"\n")
    return count + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else count


def pieces(file: CachedFile, options: Options, notes: list[str]) -> Iterator[bytes]:
    """Valid UTF-8 with no byte-order mark. No piece is empty or ends inside a character."""
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError:
        raise DefinitionError(
            f'`encoding` must be a name such as "utf-8" or "cp1252", not {options.encoding!r}.'
        ) from None
    decoded = _decoded(file, options.encoding, notes)
    first = next(decoded, b"").removeprefix(codecs.BOM_UTF8)
    if _WEB_PAGE.match(first):
        raise ReadError(
            f"{file.label} holds a web page (HTML), not data. "
            "Open its address to see what the server says."
        )
    if first:
        yield first
    yield from decoded


def _decoded(file: CachedFile, given: str | None, notes: list[str]) -> Iterator[bytes]:
    encoding, decoder = given, None
    with file.open() as stream:
        while True:
            start = stream.tell()
            data = stream.read(PIECE)
            if not start and data.startswith(_PACKED):
                raise ReadError(
                    f"{file.label} is an archive or a workbook, where text was expected. "
                    "Give it the extension of its format, such as .gz, .zip or .xlsx."
                )
            if encoding is None:
                # Every candidate but UTF-16 and UTF-32 reads ASCII alike, so the choice can wait.
                if not data:
                    return
                if data.isascii() and (start or b"\0" not in data[:16]):
                    yield data
                    continue
                data += stream.read(PIECE)
                encoding = _detect(data, file)
                if not encoding.startswith("utf"):
                    notes.append(f"read as {encoding}; `encoding` chooses another")
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            if not given and encoding == "cp1252":
                _refuse_garbled(data, start, file)
            try:
                cut = decoder.getstate()[0]
                decoded = decoder.decode(data, final=not data)
                same = encoding == "utf-8" and not cut and not decoder.getstate()[0]
                text = data if same else decoded.encode()
            except UnicodeError as error:
                unread = len(getattr(error, "object", data)) - getattr(error, "start", 0)
                offset = start + len(data) - unread
                raise _undecodable(file, offset, f"is not valid {encoding}") from None
            if text:
                yield text
            if not data:
                return


def _detect(data: bytes, file: CachedFile) -> str:
    import chardet

    encoding = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise ReadError(
            f"{file.label} is not text in UTF-8, UTF-16 or Windows-1252. Set `encoding`, or, if it "
            "holds binary data, check that its extension names its format."
        )
    return codecs.lookup(encoding).name


def _refuse_garbled(data: bytes, start: int, file: CachedFile) -> None:
    if mixed := _UTF8_LETTER.search(data):
        raise _undecodable(file, start + mixed.start(), "mixes UTF-8 with other bytes")
    if len(set(words := _FOREIGN_WORD.findall(data))) > 2:
        raise _undecodable(file, start + data.index(words[0]), "is not UTF-8 or Windows-1252")


def _undecodable(file: CachedFile, offset: int, fault: str) -> ReadError:
    line = 1
    with file.open() as stream:
        while offset > 0 and (data := stream.read(min(offset, PIECE))):
            line += data.count(b"\n")
            offset -= len(data)
    return ReadError(
        f"{file.label}, line {line}: the text {fault}. Set `encoding` to the one that the file "
        "was written in, or have a damaged file published again."
    )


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

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """The remaining lines with their numbers, without their ends."""
        size = min(PIECE, self.options.max_row_bytes)
        while self.fill(size):
            whole = self.data.rfind(b"\n", self.at, self.at + size) + 1 - self.at
            first = self.line
            yield from enumerate(
                self.take(whole if whole > 0 else self.line_end()).splitlines(), first
            )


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
