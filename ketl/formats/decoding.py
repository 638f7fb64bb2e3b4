"""A file's bytes as UTF-8, in pieces of bounded size."""

import codecs
import re
from collections.abc import Iterator

from ketl.arrays import is_utf8
from ketl.errors import DefinitionError, ReadError
from ketl.files import CachedFile
from ketl.formats.encodings import LATIN, detect
from ketl.formats.options import Options

# Fixed, so that what is detected does not depend on `chunk_bytes`.
PIECE = 1 << 18

# A Latin code page would garble UTF-8 without an error.
_UTF8_LETTER = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")
_PACKED = (b"\x1f\x8b", b"PK\3\4", b"\xfd7zXZ", b"(\xb5/\xfd", b"BZh91AY&SY")
_WEB_PAGE = re.compile(rb"\s*<(?:!doctype\s+html|html)[\s>]", re.IGNORECASE)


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
                encoding = detect(data, file.label, whole=len(data) <= PIECE)
                if not encoding.startswith("utf"):
                    notes.append(f"read as {encoding}; `encoding` chooses another")
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            if not given and encoding in LATIN and (mixed := _UTF8_LETTER.search(data)):
                raise _undecodable(file, start + mixed.start(), "mixes UTF-8 with other bytes")
            try:
                same = encoding == "utf-8" and not decoder.getstate()[0] and is_utf8(data)
                text = data if same else decoder.decode(data, final=not data).encode()
            except UnicodeError as error:
                unread = len(getattr(error, "object", data)) - getattr(error, "start", 0)
                offset = start + len(data) - unread
                raise _undecodable(file, offset, f"is not valid {encoding}") from None
            if text:
                yield text
            if not data:
                return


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
