"""A file's bytes as UTF-8, in pieces of bounded size."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, filterfalse, islice

from ketl.errors import DefinitionError, ReadError
from ketl.files import CachedFile
from ketl.formats.options import Options

# Fixed, so that what is detected does not depend on `chunk_bytes`.
PIECE = 1 << 18

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# chardet takes all code pages to be equally likely, but Windows-1252 is by far the commonest.
_WESTERN_WEIGHT = 2.5
# To compete with it, another script needs more than the score that stray accents get by chance.
_LEAST_SCORES = {"cp1250": 0, "cp1252": 0, "cp1254": 0, "cp1251": 0.03}
_LEAST_SCORE = 0.01
_NEAR_TIE = 1.2
# chardet scores language, so a table's figures would drown its few words.
_FOREIGN_CELL = re.compile(rb'(?<![^,;\t\r\n"])[^,;\t\r\n"\x80-\xff]*+[\x80-\xff][^,;\t\r\n"]*+')
_MOST_CELLS = 500
# A Latin code page would garble UTF-8 without an error.
_LATIN = ("cp1250", "cp1252", "cp1254")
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
                encoding = _detect(data, file)
                if not encoding.startswith("utf"):
                    notes.append(f"read as {encoding}; `encoding` chooses another")
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            if not given and encoding in _LATIN and (mixed := _UTF8_LETTER.search(data)):
                raise _undecodable(file, start + mixed.start(), "mixes UTF-8 with other bytes")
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
    sample = data
    if b"\0" not in data[:1024] and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        lines = filterfalse(bytes.isascii, data.splitlines())
        cells = list(islice(chain.from_iterable(map(_FOREIGN_CELL.findall, lines)), _MOST_CELLS))
        if 2 * sum(cell.decode(errors="ignore").encode() == cell for cell in cells) > len(cells):
            return "utf-8"  # chardet would read a damaged file as another code page.
        # Text that is cut short may end inside a character, and chardet allows for that.
        sample = b"\n".join(cells) + b"\n" * (len(data) <= PIECE)
    import chardet

    found = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=len(sample),
        include_encodings=_ENCODINGS,
        compat_names=False,
    )
    scores = {name: each["confidence"] for each in found if (name := each["encoding"])}
    if "cp1252" in scores:
        scores["cp1252"] *= _WESTERN_WEIGHT
        scores = {k: v for k, v in scores.items() if v >= _LEAST_SCORES.get(k, _LEAST_SCORE)}
    # Encodings that read the sample alike are no rivals.
    readings: dict[str, list[tuple[float, str]]] = {}
    for name, score in scores.items():
        readings.setdefault(sample.decode(name, "replace"), []).append((score, name))
    if not readings:
        raise ReadError(
            f"{file.label} is not text in a common encoding. Set `encoding`, or, if it holds "
            "binary data, check that its extension names its format."
        )
    (score, best), *others = sorted(map(max, readings.values()), reverse=True)
    if rivals := [name for other, name in others[:2] if other * _NEAR_TIE > score]:
        choices = (
            f'`encoding="{name}"` for {sample.decode(name, "replace").splitlines()[0][:40]!r}'
            for name in (best, *rivals)
        )
        raise ReadError(f"{file.label}: its encoding is unclear. Set {', or '.join(choices)}.")
    return codecs.lookup(best).name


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
