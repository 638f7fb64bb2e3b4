"""A file's bytes as UTF-8, in pieces of bounded size."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, filterfalse, islice

from ketl.arrays import is_utf8
from ketl.errors import DefinitionError, ReadError
from ketl.files import CachedFile
from ketl.formats.options import Options

# Fixed, so that what is detected does not depend on `chunk_bytes`.
PIECE = 1 << 18

_USUAL = "cp1252"
_LATIN = (_USUAL, "cp1250", "cp1254", "cp1257", "iso8859-2", "cp850", "mac-roman")
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", *_LATIN),
    *("cp1251", "koi8-r", "cp866", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# chardet's own margin for scores that it cannot tell apart, and what one word can score by chance.
_NEAR_TIE, _CHANCE = 0.005, 0.03
# chardet scores language. Figures would drown a table's few words, and `£5` or `£m` is no word.
_FOREIGN = re.compile(rb'(?<![^,;\s"])[^,;\s"\x80-\xff]*+[\x80-\xff][^,;\s"]*+')
_WORD = re.compile(rb"[\x80-\xff]{2}|(?=[@-~]{0,2}[\x80-\xff])[@-~\x80-\xff]{3}")
_MOST_WORDS = 500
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
                encoding = _detect(data, file)
                if not encoding.startswith("utf"):
                    notes.append(f"read as {encoding}; `encoding` chooses another")
            decoder = decoder or codecs.getincrementaldecoder(encoding)()
            if not given and encoding in _LATIN and (mixed := _UTF8_LETTER.search(data)):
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


def _detect(data: bytes, file: CachedFile) -> str:
    sample = data
    if b"\0" not in data[:1024] and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        lines = filterfalse(bytes.isascii, data.splitlines())
        foreign = filter(_WORD.search, chain.from_iterable(map(_FOREIGN.findall, lines)))
        words = dict.fromkeys(islice(foreign, _MOST_WORDS))
        if 2 * sum(word.decode(errors="ignore").encode() == word for word in words) > len(words):
            return "utf-8"  # chardet would read a damaged file as another code page.
        # Text that is cut short may end inside a character, and chardet allows for that.
        sample = b"\n".join(words) + b"\n" * (bool(words) and len(data) <= PIECE)
    import chardet

    found = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=max(1, len(sample)),
        include_encodings=_ENCODINGS,
        empty_input_encoding=_USUAL,
        no_match_encoding=None,
        compat_names=False,
    )
    scores = {name: each["confidence"] for each in found if (name := each["encoding"])}
    scores = {name: score for name, score in scores.items() if _decodes(data, name)}
    if not scores:
        raise ReadError(
            f"{file.label} is not text in a common encoding. Set `encoding`, or, if it holds "
            "binary data, check that its extension names its format."
        )
    return codecs.lookup(_clear_choice(scores, sample, file)).name


def _decodes(data: bytes, encoding: str) -> bool:
    """chardet saw only some words. The data may end inside a character."""
    try:
        codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeError:
        return False
    return True


def _clear_choice(scores: dict[str, float], sample: bytes, file: CachedFile) -> str:
    """chardet's first choice, or Windows-1252, which is the default of the web, if it is close."""
    texts = {name: sample.decode(name, "replace") for name in (*scores, _USUAL)}
    best, usual = next(iter(scores)), scores.get(_USUAL, 0)
    if texts[best] == texts[_USUAL] or 2 * usual > scores[best]:
        return _USUAL
    # Encodings that read the sample alike are no rivals.
    rivals = [name for name in scores if texts[name] != texts[best]]
    tied = rivals and scores[best] - scores[rivals[0]] < _NEAR_TIE
    if not tied and scores[best] - usual >= _CHANCE:
        return best
    readings: dict[str, str] = {}
    for name in (best, *rivals[:3], _USUAL):
        if "\ufffd" not in texts[name][:-1]:
            readings.setdefault(texts[name], name)
    words = zip(*(text.splitlines() for text in readings), strict=False)
    shown = next((each for each in words if len(set(each)) > 1), list(readings))
    choices = (
        f'`encoding="{name}"` for {word[:40]!r}'
        for name, word in zip(readings.values(), shown, strict=True)
    )
    raise ReadError(f"{file.label}: its encoding is unclear. Set {', or '.join(choices)}.")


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
