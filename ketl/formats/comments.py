"""Comment lines in delimited text. A file that opens with some may have more anywhere."""

import re

from ketl.formats.options import DelimitedOptions
from ketl.formats.text import Buffer

_MARK = "#|//|[!%*]|--"
# Lines that start with a mark, over one that does not.
_OPENING = re.compile(rf"(?:(?:{_MARK})[^\r\n]*+\s*+)++(?=.)".encode())
# `#12` or `#fff` may be a value.
_EVIDENT = re.compile(rf"(?<![^\r\n])({_MARK})(?:\1*[ \r\n]|(?<=#)#)")
_LONG_LINE = 1 << 16
_ANY = re.compile(rf"#|//|(?:{_MARK}|;)(?= )")


def comment_starts(text: Buffer[DelimitedOptions]) -> tuple[str, ...]:
    """The one that is set, or else those that the first lines show."""
    options = text.options
    if options.comment:
        return (options.comment,)
    # These settings say where the header is, and it may start as a comment does.
    placed = options.skip_rows is not None or options.header is True or options.header_rows > 1
    if placed or not (opening := _OPENING.match(text.data, text.at)):
        return ()
    marks = dict.fromkeys(_EVIDENT.findall(opening[0].decode()))
    # Lines that are split like the next one may be a list with bullets.
    lines = text.data[text.at : opening.end() + _LONG_LINE].splitlines()
    lines = lines[: len(opening[0].splitlines()) + 1]
    counts = ({line.count(sign) for line in lines} for sign in (b",", b";", b"\t", b"|"))
    if "#" not in marks and any(len(each) == 1 and 0 not in each for each in counts):
        return ()
    return tuple(mark + end for mark in marks for end in (" ", "\n", "\r", mark))


def comment_advice(line: str) -> str:
    found = _ANY.match(line)
    return f'if such lines are comments, set `comment="{found[0]}"`' if found else ""
