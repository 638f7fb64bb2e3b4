"""Finding a delimited file's dialect and header from its first rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from ketl.errors import ReadError
from ketl.formats.options import DelimitedOptions
from ketl.formats.splitter import Dialect, Record, records, split_line
from ketl.formats.table import SEARCHED, Header, Row, find_header
from ketl.formats.table.rows import BODY, heads_values, is_value, typical, value_columns
from ketl.formats.text import Buffer, no_table

Text = Buffer[DelimitedOptions]

# In order of trust: a comma turns up in values most often.
DELIMITERS = "\x01\x1f\t|;,"
# These are tried only where none of the others explains the rows.
_RARE = ("::", "^", "~", "¦", "#", "*")
_QUOTED_RARE = re.compile(f"""(?:{"|".join(map(re.escape, _RARE))}) ?["']""")
_IN_PROSE = (":", " ")
# Any other signs that might part fields, unlike those that names and values are spelled with.
_SIGNS = re.compile(r"""[^\w \t"'`.,;:()\[\]/\\%&+-]+""")
# The rows that decide are those that begin in this many bytes, and at least three.
_SAMPLE_BYTES = 1 << 16
_SEP_LINE = re.compile(rb'"?sep=([^\r\n])"?[,;\t ]*(?:\r\n?|\n)', re.IGNORECASE)
_LONGER = {
    "|": re.compile(r" \| |[~^*#@!$%:|]{0,3}\|[~^*#@!$%:|]{0,3}"),
    **{mark: re.compile(f"{re.escape(mark)}+") for mark in ";^~#*"},
}
# One value, though it has colons or spaces.
_TIME_OR_URL = re.compile(r"\b\d\d?:\d\d\b(?![.,])|\d:\d\d:|\b[A-Z][a-z]{2,8},? \d{4}\b|://")


class Head(NamedTuple):
    """The first rows of a file in one dialect."""

    dialect: Dialect
    rows: list[Row]
    faults: list[Record]
    # The header, or why there is none.
    header: Header | ReadError

    @property
    def start(self) -> int:
        """The index of the table's first row."""
        return self.rows.index(self.header.first) if isinstance(self.header, Header) else 0

    @property
    def width(self) -> int:
        return len(self.rows[self.start].cells) if self.rows else 0


def read_head(text: Text, name: str, notes: list[str]) -> Head:
    """Settle the dialect. Only a `sep=` line is consumed."""
    text.fill(_SAMPLE_BYTES)
    delimiter = text.options.delimiter
    if hint := _SEP_LINE.match(text.data, text.at):
        delimiter = delimiter or hint[1].decode()
        notes.append(f"skipped line {text.line}, which names the delimiter")
        text.take(len(hint[0]))
    size = max(_SAMPLE_BYTES, text.line_end())
    sample = text.data[text.at : text.at + size].decode(errors="ignore")
    head = _head(text, delimiter, sample) if delimiter else _find_delimiter(text, name, sample)
    if head.dialect.quote and head.dialect.quote != text.options.quote:
        notes.append("read single quotes as quoting; `quote=None` keeps them as text")
    return head


def _find_delimiter(text: Text, name: str, sample: str) -> Head:
    present = [delimiter for delimiter in DELIMITERS if delimiter in sample]
    default = "\t" if name.lower().endswith((".tsv", ".tab")) else ","
    if default == "\t" and default in present:
        return _head(text, default, sample)
    heads = [_head(text, _whole(delimiter, sample), sample) for delimiter in present]
    tables = [head for head in heads if head.width > 1]
    # A mark that only ends each line parts nothing.
    tables = [head for head in tables if any(any(r.cells[1:]) for r in head.rows)] or tables
    if not tables:
        return _rare(text, sample, _RARE + _IN_PROSE) or _one_column(
            text, heads, _head(text, default, sample)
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


def _head(text: Text, delimiter: str, sample: str) -> Head:
    """The settings' dialect, and on evidence what they leave open."""
    options = text.options
    padded = bool(options.skip_initial_space)
    marks = (options.quote or None, options.escape, options.comment)
    head = _sample(text, Dialect(delimiter, *marks, padded, bool(options.stray_quotes)))
    if options.skip_initial_space is None and delimiter != " " and _is_padded(head):
        head = _sample(text, head.dialect._replace(padded=True))
    for other, _ in _variants(head.dialect, options, sample):
        # Between spaces, the padded dialect also wins a tie.
        to_beat = _count_misfits(text, head.dialect) + (delimiter == " " and other.padded)
        if (to_beat and _count_misfits(text, other) < to_beat) or _leaves_quotes(head, other):
            return _sample(text, other)
    return head


def _variants(
    dialect: Dialect, options: DelimitedOptions, sample: str
) -> Iterator[tuple[Dialect, str]]:
    """The dialects of which this text shows a sign, each with the advice that chooses it."""
    delimiter, quote = dialect.delimiter, dialect.quote

    def opens_field(mark: str) -> bool:
        starts = ("\n", "\r", delimiter, f"{delimiter} ")
        return sample.startswith(mark) or any(start + mark in sample for start in starts)

    if quote == '"' and "'" in sample and opens_field("'") and not opens_field('"'):
        escape = dialect.escape or ("\\" if "\\'" in sample else None)
        yield dialect._replace(quote="'", escape=escape), """set `quote="'"`"""
    escapes = not dialect.escape and "\\" in sample
    if escapes and any(f"\\{mark}" in sample for mark in (quote, delimiter) if mark):
        yield dialect._replace(escape="\\"), 'set `escape="\\\\"`'
    sign = "  " if delimiter == " " else f"{delimiter} {quote}"
    undecided = options.skip_initial_space is None and not dialect.padded
    # One character is found many times faster than several.
    if undecided and sign[-1] in sample and sign in sample:
        yield dialect._replace(padded=True), "set `skip_initial_space=True`"


def remedy(record: Record, fields: int, dialect: Dialect, options: DelimitedOptions) -> str:
    """Advice on a setting under which a bad row has so many fields, or for 0, any number."""
    line = record.text.splitlines()[0]
    others = list(_variants(dialect, options, line))
    # A value that runs over several lines cannot be tried on its first.
    runs_on = record.fault and line.count(str(dialect.quote)) % 2 and not record.open_ended
    if dialect.quote and dialect.quote in line:
        stray = dialect._replace(stray_quotes=True), "if it is text, set `stray_quotes=True`"
        plain = dialect._replace(quote=None), "if quotes are text here, set `quote=None`"
        # Most programs that write tabs quote nothing.
        if dialect.delimiter == "\t" and not line.startswith(dialect.quote):
            others.append(plain)
        others += [stray, plain] if record.fault else []
    for other, advice in others:
        count = len(split_line(line, other, options)) if other != dialect else 0
        if count and fields in (0, count):
            return advice
    return others[0][1] if runs_on and others and others[0][0] != dialect else ""


def _is_padded(head: Head) -> bool:
    """Whether a space follows every delimiter, in the header and in the row beneath it."""
    rows = head.rows[head.start :][:2]
    # A cell with the delimiter inside was quoted, and some writers put no space before a quote.
    cells = [c for row in rows for c in row.cells[1:] if c and head.dialect.delimiter not in c]
    return bool(cells) and all(cell.startswith(" ") for cell in cells)


def _leaves_quotes(head: Head, other: Dialect) -> bool:
    """Whether the header, or a whole column, is still inside the other dialect's quotes."""
    if not head.rows or (other.quote, other.padded) == (head.dialect.quote, head.dialect.padded):
        return False
    quote = re.escape(str(other.quote))
    # Under the same quote, only one behind a space was not seen as such.
    spaces = " +" if other.quote == head.dialect.quote else " *"
    wrapped = re.compile(f"(?s){spaces}{quote}.*{quote} *")
    first, *body = head.rows[head.start :]
    columns = zip_longest(*(row.cells for row in body))
    groups = [first.filled, *(list(filter(None, column)) for column in columns)]
    return any(len(cells) > 1 and all(map(wrapped.fullmatch, cells)) for cells in groups)


def _first_records(text: Text, dialect: Dialect) -> Iterator[Record]:
    """The first records, which stay unread."""
    ahead = Buffer(_replay(text), text.label, text.options, text.line)
    size = count = 0
    for record in records(ahead, dialect):
        if record.fault or "".join(record.cells).strip():
            size, count = size + len(record.text), count + 1
        yield record
        if size > _SAMPLE_BYTES and count > 2:
            break


def _count_misfits(text: Text, dialect: Dialect) -> int:
    first = islice(_first_records(text, dialect), 5 * SEARCHED)
    counts = Counter(len(record.cells) for record in first if record.cells or record.fault)
    faults = counts.pop(0, 0)
    return faults + counts.total() - max(counts.values(), default=0)


def _sample(text: Text, dialect: Dialect) -> Head:
    rows: list[Row] = []
    faults: list[Record] = []
    alike, blank = 0, False
    for record in _first_records(text, dialect):
        if record.fault:
            faults.append(record)
        elif "".join(cells := record.cells).strip():
            # A preamble may go on for long in comments, or in labels and their values.
            filled = len(cells) - cells.count("")
            wide = (filled > 2 or (filled > 1 and is_value(cells[0]))) and cells[0][:1] != "#"
            alike = alike + 1 if wide and rows and len(cells) == len(rows[-1].cells) else 0
            rows.append(Row(record.line, cells, blank))
        blank = not (record.cells or record.fault or record.comment)
        if alike > BODY or len(rows) + len(faults) >= SEARCHED:
            break
    try:
        if faults and (not rows or (text.options.has_header and faults[0].line < rows[0].line)):
            raise _faulty_start(faults[0], rows, dialect, text)
        if not rows:
            raise no_table(text.label)
        return Head(dialect, rows, faults, find_header(rows, text.label, text.options))
    except ReadError as error:
        return Head(dialect, rows, faults, error)


def _faulty_start(record: Record, rows: Sequence[Row], dialect: Dialect, text: Text) -> ReadError:
    mended = remedy(record, len(rows[0].cells) if rows else 0, dialect, text.options)
    title = f"if the line is a title, set `skip_rows={record.line}`"
    message = "; ".join(filter(None, (record.fault, mended, title)))
    return ReadError(f"{text.label}, line {record.line}: {message}.")


def _replay(text: Text) -> Iterator[bytes]:
    """The unread text, which stays unread."""
    offset = 0
    while (held := text.fill(2 * offset + 1)) > offset:
        yield text.data[text.at + offset :]
        offset = held
        if held > 8 * text.options.max_row_bytes + _SAMPLE_BYTES and not text.ended:
            what = "the text before the first rows is longer"
            raise text.options.past("max_row_bytes", text.label, what)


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
    lines = sample.splitlines()[:BODY]
    for delimiter in delimiters:
        if 2 * sum(delimiter in line for line in lines) <= len(lines):
            continue
        head = _head(text, _whole(delimiter, sample), sample)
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
        elif value_columns(rows[1:]) and not any(map(_TIME_OR_URL.search, lines[1:2])):
            if head.width > 2 and all(map(is_value, rows[1].filled)):
                return head
            if head.dialect.padded and delimiter == " ":
                return None
            raise _uncertain(text, delimiter, head.width)
    return None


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
        if isinstance(head.header, ReadError) and (head.faults or 2 * len(split) > onward):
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
