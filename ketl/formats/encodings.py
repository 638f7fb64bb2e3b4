"""Asks chardet for a file's encoding, and refuses an answer that is not clear."""

import codecs
import re
from collections.abc import Collection
from itertools import chain, filterfalse, islice

from ketl.arrays import is_utf8
from ketl.errors import ReadError

_USUAL = "cp1252"
LATIN = (_USUAL, "cp1250", "cp1254", "cp1257", "iso8859-2", "cp850", "mac-roman")
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", *LATIN),
    *("cp1251", "koi8-r", "cp866", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# chardet's margin for a dead heat, and what one word can score by chance.
_DEAD_HEAT, _CHANCE = 0.0001, 0.03
_NEAR_TIE, _CLOSE = 1.2, 1.5
# chardet scores language. Figures would drown a few words, and `£5` or an apostrophe is no word.
_FOREIGN = re.compile(rb'(?<![^,;\s"])[^,;\s"\x80-\xff]*+[\x80-\xff][^,;\s"]*+')
_WORD = re.compile(rb"[\x80-\xff]{2}|(?=[@-~]{0,2}[\x80-\x91\x93-\xff])[@-~\x80-\xff]{3}")
# The Windows code pages agree on these, so they show none of them.
_OPENING, _CLOSING = "(“‘«".encode(_USUAL), ").:”’»…®™°²".encode(_USUAL)
_HARD_SPACE = re.compile(rb"(?<![A-Za-z\x80-\xff])\xa0|(?<=[A-Za-z])\xa0(?![a-z])")
_MOST_WORDS = 500


def detect(data: bytes, label: str, whole: bool) -> str:
    """`whole` says that the data runs to the end of its file."""
    if data.startswith("\ufeff".encode("gb18030")):
        return "gb18030"
    if b"\0" in data[:1024] or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return _choice([data], b"", data, label)
    lines = filterfalse(bytes.isascii, data.splitlines())
    foreign = filter(_is_word, chain.from_iterable(map(_FOREIGN.findall, lines)))
    words = dict.fromkeys(islice(foreign, _MOST_WORDS))
    if 2 * sum(map(is_utf8, words)) > len(words):
        return "utf-8"  # chardet would read a damaged file as another code page.
    # Text that is cut short may end inside a character, and chardet allows for that.
    return _choice(words, b"\n" * (bool(words) and whole), data, label)


def _is_word(text: bytes) -> bool:
    spaced = _HARD_SPACE.sub(b" ", text)
    only_signs = spaced.lstrip(_OPENING).rstrip(_CLOSING).isascii()
    return is_utf8(text) or (not only_signs and bool(_WORD.search(spaced)))


def _choice(words: Collection[bytes], end: bytes, data: bytes, label: str) -> str:
    sample = b"\n".join(words) + end
    scores = _scores(sample, data)
    if not scores:
        raise ReadError(
            f"{label} is not text in a common encoding. Set `encoding`, or, if it holds "
            "binary data, check that its extension names its format."
        )
    if winner := _winner(scores, sample):
        return codecs.lookup(winner).name
    # `José` scores well in Hungarian, which is no reason to doubt `Muñoz`.
    rival = next(name for name in scores if _differ(sample, name, _USUAL))
    disputed = [word for word in words if _differ(word, rival, _USUAL)]
    again = _scores(text := b"\n".join(disputed) + end, data) or scores
    # Other code pages have letters of their own in most words.
    close = 2 * len(disputed) <= len(words) and _CLOSE * again.get(_USUAL, 0) >= max(again.values())
    if close or _winner(again, text) == _USUAL:
        return _USUAL
    raise ReadError(f"{label}: its encoding is unclear. Set {_readings(scores, sample)}.")


def _scores(sample: bytes, data: bytes) -> dict[str, float]:
    """The best comes first."""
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
    return {name: score for name, score in scores.items() if _decodes(data, name)}


def _decodes(data: bytes, encoding: str) -> bool:
    """chardet saw only some words. The data may end inside a character."""
    try:
        codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeError:
        return False
    return True


def _differ(text: bytes, encoding: str, other: str) -> bool:
    return text.decode(encoding, "replace") != text.decode(other, "replace")


def _winner(scores: dict[str, float], sample: bytes) -> str | None:
    """Windows-1252 is by far the most common, so any other must lead by more."""
    best, score = next(iter(scores.items()))
    rival = max((scores[name] for name in scores if _differ(sample, name, best)), default=-1)
    if not _differ(sample, best, _USUAL):
        return _USUAL if score - rival > _DEAD_HEAT else None
    usual = scores.get(_USUAL, 0)
    return best if score >= max(_NEAR_TIE * rival, 2 * usual, usual + _CHANCE) else None


def _readings(scores: dict[str, float], sample: bytes) -> str:
    """One word in each of the likely encodings."""
    texts: dict[str, str] = {}
    for name in sorted(scores, key=lambda name: -scores[name] * (1 + (name == _USUAL))):
        if len(texts) < 3:
            texts.setdefault(sample.decode(name, "replace"), name)
    if _decodes(sample, _USUAL):
        texts[sample.decode(_USUAL)] = _USUAL
    words = zip(*(text.splitlines() for text in texts), strict=False)
    shown = max(words, key=lambda each: len(set(each)), default=list(texts))
    pairs = zip(texts.values(), shown, strict=True)
    return ", or ".join(f'`encoding="{name}"` for {word[:40]!r}' for name, word in pairs)
