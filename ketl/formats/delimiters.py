"""Finding a file's delimiter: the one that best explains its first rows."""

import re
from collections.abc import Sequence

from ketl.errors import ReadError
from ketl.formats.comments import comment_starts
from ketl.formats.dialect import SAMPLE_BYTES, Head, Text, head_in, head_with
from ketl.formats.table import SEARCHED, Header, Row
from ketl.formats.table.rows import (
    BODY,
    heads_values,
    is_value,
    is_word,
    typical,
    value_columns,
)

# In order of trust: a comma turns up in values most often.
DELIMITERS = "\x01\x1f\t|;,"
# These are tried only where none of the others explains the rows.
_RARE = ("::", "^", "~", "¦", "#", "*")
_QUOTED_RARE = re.compile(f"""(?:{"|".join(map(re.escape, _RARE))}) ?["']""")
_IN_PROSE = (":", " ")
# Any other signs that might part fields, unlike those that names and values are spelled with.
_SIGNS = re.compile(r"""[^\w \t"'`.,;:()\[\]/\\%&+-]+""")
_SEP_LINE = re.compile(rb'"?sep=([^\r\n])"?[,;\t ]*(?:\r\n?|\n)', re.IGNORECASE)
_LONGER = {
    "|": re.compile(r" \| |[~^*#@!$%:|]{0,3}\|[~^*#@!$%:|]{0,3}"),
    **{mark: re.compile(f"{re.escape(mark)}+") for mark in ";^~#*"},
}
# One value, though it has colons or spaces.
_TIME_OR_URL = re.compile(r"\b\d\d?:\d\d\b(?![.,])|\d:\d\d:|\b[A-Z][a-z]{2,8},? \d{4}\b|://")
_NUMBER = r"-?[\d.]+(?:[eE][-+]?\d+)?"
# Unlike `1 234.50` or `020 7946`, these are no single value.
_TWO_NUMBERS = re.compile(rf"(?!\d+ (?:\d{{3,}}|\d{{3}}\.\d+)$){_NUMBER} {_NUMBER}")
_GROUPED = re.compile(r"(?<![\d.])\d{1,3} \d{3}(?!\d)")
# Aligned figures, or a fraction beside others.
_MEASURED = re.compile(r"\d  |(?<![^ ])-?\d*\.\d+ ")


def read_head(text: Text, name: str, notes: list[str]) -> Head:
    """Settle the dialect. Only a `sep=` line is consumed."""
    text.fill(SAMPLE_BYTES)
    delimiter = text.options.delimiter
    if hint := _SEP_LINE.match(text.data, text.at):
        delimiter = delimiter or hint[1].decode()
        notes.append(f"skipped line {text.line}, which names the delimiter")
        text.take(len(hint[0]))
    sample = _sample_text(text)
    head = head_with(text, delimiter, sample) if delimiter else _find_delimiter(text, name, sample)
    if head.dialect.comments and not text.options.comment and _starts_on(head, text.line):
        # What seemed a comment is the header.
        head = head_in(text, head.dialect._replace(comments=()))
    if head.dialect.quote and head.dialect.quote != text.options.quote:
        notes.append("read single quotes as quoting; `quote=None` keeps them as text")
    return head


def _starts_on(head: Head, line: int) -> bool:
    return isinstance(head.header, Header) and head.header.first.line == line


def _sample_text(text: Text) -> str:
    """The first lines, without comments."""
    size = max(SAMPLE_BYTES, text.line_end())
    if not (comments := comment_starts(text)):
        return text.data[text.at : text.at + size].decode(errors="ignore")
    lines = text.data[text.at : text.at + 4 * size].decode(errors="ignore").splitlines(True)
    return "".join(line for line in lines if not line.startswith(comments))[:size]


def _find_delimiter(text: Text, name: str, sample: str) -> Head:
    present = [delimiter for delimiter in DELIMITERS if delimiter in sample]
    default = "\t" if name.lower().endswith((".tsv", ".tab")) else ","
    if default == "\t" and default in present:
        return head_with(text, default, sample)
    if "\t" in present and " " in sample and (spaced := _spaced_numbers(text, sample)):
        return spaced
    heads = [head_with(text, _whole(delimiter, sample), sample) for delimiter in present]
    tables = [head for head in heads if head.width > 1]
    # A mark that only ends each line parts nothing.
    tables = [head for head in tables if any(any(r.cells[1:]) for r in head.rows)] or tables
    if not tables:
        return _rare(text, sample, _RARE + _IN_PROSE) or _one_column(
            text, heads, head_with(text, default, sample)
        )
    best = _best(tables, text.label) if len(tables) > 1 else tables[0]
    # The usual delimiters also turn up in the first row of a file that has no header.
    rows = best.rows[best.start :][:BODY]
    if len(rows) > 2 and all(len(row.cells) == 1 for row in rows[1:]):
        return _rare(text, sample, _RARE + _IN_PROSE) or best  # It is only in the names.
    if len({len(row.cells) for row in rows}) > 2 or _QUOTED_RARE.search(rows[0].cells[0]):
        return _rare(text, sample, _RARE) or best
    # A long mark that parts more, and sets numbers free, shows the usual one to be text.
    # One character may be part of a value, as in `10*20*30`.
    marks = [mark for mark in _RARE if len(mark) > 1 and mark in rows[0].cells[0]]
    if marks and not value_columns(rows[1:]):
        rare = _rare(text, sample, marks)
        if rare and rare.width > best.width and value_columns(rare.rows[rare.start + 1 :]):
            return rare
    return best


def _spaced_numbers(text: Text, sample: str) -> Head | None:
    """Numbers may be parted by tabs in some places and by spaces in others."""
    lines = [line.strip() for line in sample.splitlines()[1:BODY] if line.strip()]
    if len({line.count("\t") for line in lines}) < 2 or len({len(s.split()) for s in lines}) > 1:
        return None
    # An empty cell shows that each tab counts.
    cells = [cell.split() for line in lines for cell in line.split("\t")]
    if not all(numbers and all(map(is_value, numbers)) for numbers in cells):
        return None
    if text.options.ragged or any(map(_GROUPED.search, lines)):
        return None
    return head_in(text, head_with(text, " ", sample).dialect._replace(padded=True))


def _whole(delimiter: str, sample: str) -> str:
    """A mark may be part of a longer delimiter, such as `~|~` or `;;`, if it never stands alone."""
    if delimiter not in _LONGER:
        return delimiter
    lines = [line for line in sample.splitlines()[: 5 * SEARCHED] if delimiter in line]
    found = _LONGER[delimiter].findall("".join(lines[:1]))
    longer = min(found, key=len, default=delimiter)
    # A spreadsheet writes `a;;b` for an empty column.
    if longer != longer[::-1] or (delimiter != "|" and len(found) < 2):
        return delimiter
    rests = [line.split(longer) for line in lines[:-1] or lines]
    if any(delimiter in cell for cells in rests for cell in cells):
        return delimiter
    aligned = " " in longer and any(cell != cell.strip() for cells in rests for cell in cells)
    return delimiter if aligned else longer


def _fit(head: Head) -> tuple[float, ...]:
    """How well a dialect explains the rows. The greatest is the best."""
    row, *body = head.rows[head.start :]
    width = len(row.cells)
    fitting = sum(
        len(row.filled) <= len(other.cells) and not any(other.cells[width:]) for other in body
    )
    count = len(body) + len(head.faults)
    share = fitting / count if count else 1.0
    exact = share == 1 and not head.start
    # In `1,5;2,5` only the semicolon leaves numbers.
    figures = all(map(is_value, row.filled))
    return share >= 0.5, exact, heads_values(row, body), -head.start, share, figures


def _best(heads: list[Head], label: str) -> Head:
    best, second, *_ = sorted(heads, key=_fit, reverse=True)
    if _fit(best) == _fit(second) and best.width <= second.width:
        delimiters = best.dialect.delimiter, second.dialect.delimiter
        row = second.rows[second.start]
        in_prose = all(cell.startswith(" ") for cell in row.cells[1:]) or second.dialect.padded
        if delimiters[0].isprintable() and not in_prose:
            if second.width > 2 * best.width:
                return second
            raise ReadError(
                f"{label}: both {delimiters[0]!r} and {delimiters[1]!r} split its rows evenly. "
                f"Set {_setting(delimiters[0])} or {_setting(delimiters[1])}."
            )
    return best


def _setting(delimiter: str) -> str:
    return f'`delimiter="{repr(delimiter)[1:-1]}"`'


def one_column_setting(text: Text) -> str:
    """The setting that reads the file as one column."""
    absent = (mark for mark in reversed(DELIMITERS) if mark.encode() not in text.data)
    return _setting(next(absent, "\x1f"))


def _rare(text: Text, sample: str, delimiters: Sequence[str]) -> Head | None:
    """A single column may hold these too, so each must split every row alike, and show more."""
    lines, named = sample.splitlines()[:BODY], text.options.has_header
    for delimiter in delimiters:
        if 2 * sum(delimiter in line for line in lines) <= len(lines):
            continue
        head = head_with(text, _whole(delimiter, sample), sample)
        rows = typical(head.rows[head.start :]) if head.width > 1 else ()
        widths = {len(row.cells) for row in rows[1:]}
        if head.faults or len(widths) != 1:
            continue
        # R quotes every name, and leaves the column of row names without one.
        if f'"{delimiter}"' in sample and widths == {head.width + 1}:
            return head
        if widths != {head.width}:
            continue
        if delimiter not in _IN_PROSE:
            if head.width > 2 or value_columns(rows[1:]):
                return head
        elif any('"' in cell for cell in rows[0].cells):
            continue  # Its fields do not start at the quotes.
        elif sample.count(f'"{delimiter}"') or sample.count(f'"{delimiter}') >= len(rows):
            return head
        elif any(map(_TIME_OR_URL.search, lines[1:2])):
            continue
        elif _parts_numbers(head, rows):
            return head
        elif head.dialect.spaced:
            return None
        elif value_columns(rows[1:]) or (min(head.width, len(rows)) > 2 and named):
            raise _uncertain(text, delimiter, head.width)
    return None


def _parts_numbers(head: Head, rows: Sequence[Row]) -> bool:
    """Whether spaces or colons stand between numbers, in a way that they do in no single value."""
    numeric = len(value_columns(rows[1:]))
    lines = [head.dialect.delimiter.join(row.filled) for row in rows[1:]]
    if head.width == 2:
        # Codes such as `114 55` are all of one length.
        uneven = len(set(map(len, lines))) > 1 or "." in lines[0]
        return numeric == 2 and uneven and any(map(_TWO_NUMBERS.fullmatch, lines))
    if numeric and len(rows) > 2 and head.dialect.spaced:
        return True
    measured = numeric > 1 and any(map(_MEASURED.search, lines))
    return measured or (numeric > 0 and not any(map(is_word, rows[1].cells)))


def _uncertain(text: Text, delimiter: str, width: int) -> ReadError:
    return ReadError(
        f"{text.label}: {delimiter!r} splits each row into {width} fields. Set "
        f"{_setting(delimiter)} if they are columns, or {one_column_setting(text)} "
        "if there is only one."
    )


def _one_column(text: Text, heads: list[Head], single: Head) -> Head:
    """No delimiter splits the first row. Make sure that it heads a single column."""
    for head in heads:
        split = [row for row in head.rows if len(row.cells) > 1]
        beneath = len(head.rows) - 1
        if not split:
            continue
        onward = len(head.rows) - head.rows.index(split[0])
        # One line over text that is all split has only the two readings that follow.
        lone = len(split) >= beneath and not any(map(is_value, split[0].cells))
        titled = head.faults or (2 * len(split) > onward and not lone)
        if isinstance(head.header, ReadError) and titled:
            if min(len(row.cells) for row in split[-BODY:]) > 3:
                raise head.header
            setting = one_column_setting(text)
            raise ReadError(f"{head.header} If it has only one column, set {setting}.")
        if len(split) >= beneath or 2 * len(split) >= beneath > 2:
            nameless = " and `header=False`" if any(map(is_value, split[0].cells)) else ""
            raise ReadError(
                f"{text.label}, line {split[0].line}: {head.dialect.delimiter!r} splits this row "
                f"into {len(split[0].cells)} fields, but line {head.rows[0].line} has 1. Set "
                f"`skip_rows={split[0].line - 1}`{nameless} if the file starts with titles, or "
                f"{one_column_setting(text)} if it has one column."
            )
    rows = single.rows
    _refuse_spaced_table(text, rows)
    for delimiter in DELIMITERS if len(rows) > 1 else ():
        counts = {row.cells[0].count(delimiter) for row in rows}
        name = rows[0].cells[0]
        if len(counts) == 1 and delimiter in name and f"{delimiter} " not in name:
            raise ReadError(
                f"{text.label}: each line is one quoted field with {delimiter!r} inside, as when a "
                "spreadsheet saves rows that it did not split. Have it published again, or set "
                f"{_setting(single.dialect.delimiter)} if it has one column."
            )
    named = len(rows) > 1 and isinstance(single.header, Header)
    for sign in _SIGNS.findall(rows[0].cells[0].strip()[1:-1]) if named else ():
        if len({row.cells[0].count(sign) for row in rows}) == 1:
            raise _uncertain(text, sign, rows[0].cells[0].count(sign) + 1)
    if len(rows) > 1 and all(re.search(r"\S  +\S", row.cells[0]) for row in rows[:2]):
        raise ReadError(
            f"{text.label} has no delimiter, and its columns seem to be aligned with spaces. "
            f"Read it with ketl.FixedWidthTransformer, or set {one_column_setting(text)} "
            "if it has one column."
        )
    return single


def _refuse_spaced_table(text: Text, rows: Sequence[Row]) -> None:
    """Stop where a preamble stands over columns of numbers that spaces part."""
    lines = [row.cells[0].split() for row in rows]
    width, start = len(lines[-1]) if lines else 0, len(lines)
    while start and len(lines[start - 1]) == width and all(map(is_value, lines[start - 1])):
        start -= 1
    # Telephone numbers have spaces too.
    if width < 3 or not 0 < start < len(lines) - 2 or not _MEASURED.search(rows[-1].cells[0]):
        return
    named = len(lines[start - 1]) == width
    line = rows[start - named].line
    raise ReadError(
        f"{text.label}, line {line}: a table seems to start here, with {width} columns that spaces "
        f"part. Set `skip_rows={line - 1}`{'' if named else ' and `header=False`'}, or "
        f"{one_column_setting(text)} if the file has one column."
    )
