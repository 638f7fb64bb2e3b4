"""Comment lines in delimited text. A file that opens with some may have more anywhere."""

import re
from collections.abc import Sequence

from ketl.formats.options import DelimitedOptions
from ketl.formats.table.rows import Row, holds_values, is_sentence, is_value, is_word
from ketl.formats.text import Buffer

_MARK = "#|//|[!%*]|--"
# Lines that start with a mark, over one that does not.
_OPENING = re.compile(rf"(?:(?:{_MARK})[^\r\n]*+\s*+)++(?=.)".encode())
# `#12` or `#fff` may be a value.
_EVIDENT = re.compile(rf"(?<![^\r\n])({_MARK})(?:\1*[ \r\n]|(?<=#)#)")
_ANY = re.compile(r"#|//|--(?= )|[%;!](?= )")


def comment_starts(text: Buffer[DelimitedOptions]) -> tuple[str, ...]:
    """The one that is set, or else those that the first lines show."""
    options = text.options
    if options.comment:
        return (options.comment,)
    if options.skip_rows is not None or not (opening := _OPENING.match(text.data, text.at)):
        return ()
    marks = dict.fromkeys(_EVIDENT.findall(opening[0].decode()))
    return tuple(mark + end for mark in marks for end in (" ", "\n", "\r", mark))


def bare_marks(starts: tuple[str, ...], rows: Sequence[Row]) -> tuple[str, ...]:
    """Where rows start with a number, the mark alone shows a comment, as in `#7,draft`."""
    marks = tuple(start[:-1] for start in starts if start.endswith("\n"))
    unmarked = [row for row in rows if not row.cells[0].startswith(marks)] if marks else []
    return marks if len(unmarked) > 2 and holds_values(0, unmarked[1:]) else ()


def comment_advice(line: str) -> str:
    found = _ANY.match(line)
    return f'if such lines are comments, set `comment="{found[0]}"`' if found else ""


def is_row(row: Row, value_columns: Sequence[int], among_rows: bool) -> bool:
    """Whether a line that starts as comments do, and fits the table, is data: `# of boats,3`."""
    cells = list(map(row.cell, value_columns))
    if any(map(is_value, cells)) and not any(map(is_word, cells)):
        return True
    prose = re.fullmatch(_MARK, row.cell(0)) or (len(row.filled) > 1 and is_sentence(row))
    return among_rows and not prose and 0 not in value_columns
