"""Scans of a sheet's XML, for its size and for what calamine does not report.

calamine holds a sheet as one dense grid, so a few kilobytes could ask for more memory than there
is, which ends the process. It also leaves out number formats, and whether formulas have results.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from html import unescape
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl.errors import ReadError
from ketl.formats.excel.padding import Padded
from ketl.formats.options import ExcelOptions

TAG = rb"<(?:\w+:)?"
_END = rb"</(?:\w+:)?"
_ADDRESS = rb"([A-Za-z]+)(\d{1,12})"
# A cell's attributes. One that closes at once holds only a style, and takes no room.
_PLACED = rb"""\s(?:[^<>]*?\s)??r=["']%b["'][^<>]*+(?<!/)>\s*+""" % _ADDRESS
_CELL = re.compile(TAG + rb"c" + _PLACED)
_ROW = re.compile(TAG + rb"""row\s(?:[^<>]*?\s)??r=["'](\d{1,12})["'][^<>]*+(?<!/)>""")
_UNPLACED = re.compile(TAG + rb"c(?:\s(?![^<>]*\br=)[^<>]*+(?<!/))?>")
_VALUE = re.compile(TAG + rb"[vt](?:\s[^<>]*+)?(?<!/)>[^<]")
_ODD_TYPE = re.compile(rb"""\st=["'][de]["']""")
_MERGED = re.compile(rb"""mergeCell\s+ref=["']""" + _ADDRESS + rb":" + _ADDRESS)
_FORMULA = TAG + rb"f\b[^<>]*+>(?:[^<]*+" + _END + rb"f>)?\s*+"
_EMPTY_VALUE = TAG + rb"v(?: ?/>|>" + _END + rb"v>)\s*+"
_ANY_FORMULA = re.compile(TAG + rb"c" + _PLACED + _FORMULA)
_NONZERO_RESULT = re.compile(_FORMULA + TAG + rb"v\b[^<>]*+(?<!/)>(?!0?<)")
# An empty value is a result only for a formula that gives text.
_NO_RESULT = re.compile(
    rb"""%bc(?=[^<>]*?\st=["'](str))?+%b%b(?(1)|(?:%b)?)%bc>"""
    % (TAG, _PLACED, _FORMULA, _EMPTY_VALUE, _END)
)
# Rows as spreadsheets write them, whose cells have results and are no errors. This is for RE2.
_PLAIN_ROWS = (
    r'^(<row [^<>]*>|</row>|\s|<c r="({columns})({rows})"( s="\d+"| t="(s|n|b|str|inlineStr)")*'
    r"( ?/>|>((<f[^<>]*(/>|>[^<]*</f>))?<v>[^<]+</v>|<is><t[^<>]*>[^<]*</t></is>)</c>)"
    r'|<c r="\w+"( s="\d+"| t="\w+")* ?/>)*$'
)
_ODS_TAG = re.compile(
    rb"<(?:table:(table|table-row|table-column|(?:covered-)?table-cell)|text:(s))(?=[\s/>])([^<>]*+)>([^<]*+)|>([^<]++)"
)
_ODS_COUNT = re.compile(rb"""(?:-repeated|text:c)=["'](\d{1,18})""")
_ODS_SPAN = re.compile(rb"""number-(rows|columns)-spanned=["'](\d{1,9})""")
_ODS_STYLE = re.compile(rb"""table:style-name=["']([^"']*)""")
_ODS_DEFAULT = re.compile(rb"""table:default-cell-style-name=["']([^"']*)""")
_ODS_NAME = re.compile(rb"""table:name=(["'])(.*?)\1""")
# A grid this small is harmless, however empty.
_SMALL_GRID = 2_000_000
_SPARSEST = 100
# Titles and names are expected within this many rows of the first value.
_TOP_ROWS = 30
# With more columns the pattern for plain rows grows too large to be fast.
_MOST_SKIMMED = 300


class Range(NamedTuple):
    """Cells are counted from 0, and both ends are included."""

    top: int
    left: int
    bottom: int
    right: int


class Formula(NamedTuple):
    row: int
    address: str


@dataclass
class Markup:
    merged: list[Range] = field(default_factory=list)
    padded: Padded = field(default_factory=lambda: defaultdict(list))
    # The first that has no result.
    uncalculated: Formula | None = None
    filled: int = 0
    # For a long xlsx sheet, the XML of its first rows.
    top: bytes = b""
    # False if the rest is known to have cells that only python-calamine reads.
    is_plain: bool = True


class XlsxScan:
    """`padding` is the pattern of each style that pads with zeros."""

    def __init__(
        self, label: str, options: ExcelOptions, padding: Mapping[int, str], recalculates: bool
    ) -> None:
        self._label, self._options, self._padding = label, options, padding
        styles = "|".join(map(str, padding)).encode()
        self._padded = re.compile(TAG + rb"""c(?=[^<>]*?\ss=["'](%b)["'])""" % styles + _PLACED)
        # A writer that cannot calculate stores 0 for each formula, and asks for a recalculation.
        self._doubts_zeros = recalculates
        self._first_formula: Formula | None = None
        self._markup = Markup()
        self._columns: set[bytes] = set()
        self._height = self._unplaced = 0

    def run(self, pieces: Iterable[bytes]) -> Markup:
        """Each piece but the last ends with a row, unless that row is very long."""
        markup = self._markup
        top: list[bytes] = []
        top_rows = top_height = 0
        for piece in pieces:
            in_top = top_rows < _TOP_ROWS or not top[-1].endswith(b"row>")
            if not self._skim(piece):
                self._search(piece)
                markup.is_plain &= in_top or not _ODD_TYPE.search(piece)
            if in_top:
                top.append(piece)
                top_rows += sum(bool(_VALUE.search(row)) for row in piece.split(b"row>"))
                top_height = self._height
            self._find_padded(piece)
            self._find_zeros(piece)
            if markup.filled > self._options.max_cells:
                _check_grid(self._label, self._options, markup.filled, 1, markup.filled)
        used = [_column_number(letters) for letters in self._columns] or [0]
        width = max(used) - min(used) + 1 + self._unplaced
        _check_grid(self._label, self._options, self._height, width, markup.filled)
        _check_merged(self._label, self._options, markup.merged, self._height)
        if self._doubts_zeros:
            markup.uncalculated = self._first_formula
        if self._height > top_height and not self._unplaced:
            markup.top = b"".join(top)
        return markup

    def _skim(self, piece: bytes) -> bool:
        """Accept plain rows in one native pass, if no cell is in a new column or below the last."""
        last = _CELL.match(piece, max(piece.rfind(b"<c ", 0, piece.rfind(b"</c>")), 0))
        if not last or not 0 < len(self._columns) <= _MOST_SKIMMED:
            return False
        columns = b"|".join(self._columns).decode()
        pattern = _PLAIN_ROWS.format(columns=columns, rows=_up_to(last[2].decode()))
        buffers = [None, pa.py_buffer(np.array([0, len(piece)])), pa.py_buffer(piece)]
        whole = pa.Array.from_buffers(pa.large_binary(), 1, buffers)
        if not pc.match_substring_regex(whole, pattern)[0].as_py():
            return False
        self._height = max(self._height, int(last[2]))
        self._markup.filled += piece.count(b"</c>")
        return True

    def _search(self, piece: bytes) -> None:
        markup = self._markup
        if cells := _CELL.findall(piece):
            letters, numbers = zip(*cells, strict=True)
            self._columns.update(letters)
            self._height = max(self._height, *map(int, set(numbers)))
            markup.filled += len(cells)
        if piece.count(b"</c>") + piece.count(b":c>") > len(cells):
            # Cells without an address follow one another in their row.
            counts = [len(_UNPLACED.findall(row)) for row in piece.split(b"row>")]
            numbered = list(map(int, _ROW.findall(piece)))
            self._height = max([self._height + (0 if numbered else len(counts) // 2), *numbered])
            self._unplaced = max(self._unplaced, *counts)
            markup.filled += sum(counts)
        if not markup.uncalculated and (b"<f" in piece or b":f" in piece):
            found = _NO_RESULT.search(piece)
            markup.uncalculated = _formula(found[2], found[3]) if found else None
        for left, top, right, bottom in _MERGED.findall(piece):
            corners = int(top) - 1, _column_number(left), int(bottom) - 1, _column_number(right)
            markup.merged.append(Range(*corners))

    def _find_padded(self, piece: bytes) -> None:
        for style, letters, row in self._padded.findall(piece) if self._padding else ():
            key = _column_number(letters), self._padding[int(style)]
            self._markup.padded[key].append(int(row) - 1)

    def _find_zeros(self, piece: bytes) -> None:
        # Most pieces lack the letter, and one byte is found many times faster than two.
        if self._doubts_zeros and b"f" in piece and b"f>" in piece:
            self._doubts_zeros = not _NONZERO_RESULT.search(piece)
            if not self._first_formula and (found := _ANY_FORMULA.search(piece)):
                self._first_formula = _formula(found[1], found[2])


def scan_ods(
    pieces: Iterable[bytes],
    label: str,
    options: ExcelOptions,
    spend: Callable[[int], None],
    padding: Mapping[str, str],
) -> dict[str, Markup]:
    """calamine reads all of an ods file's sheets at once. `spend` gets the bytes that it copies."""
    sheets: dict[str, Markup] = {}
    markup = Markup()
    row = column = width = filled = 0
    down = across = 1
    # The style of a cell that has none: that of its row, or else of its column.
    row_style, column_styles = "", list[str]()
    for piece in pieces:
        for tag, space, attributes, text, other in _ODS_TAG.findall(piece):
            repeat = _ODS_COUNT.search(attributes)
            count = int(repeat[1]) if repeat else 1
            if tag == b"table":
                row, width, column_styles = 0, 0, []
                name = _ODS_NAME.search(attributes)
                markup = sheets[unescape(name[2].decode()) if name else ""] = Markup()
            elif tag == b"table-column":
                room = min(count, options.max_columns - len(column_styles))
                column_styles += [_ods_style(_ODS_DEFAULT, attributes)] * room
                continue
            elif tag == b"table-row":
                row, column, down = row + count, 0, count
                row_style = _ods_style(_ODS_DEFAULT, attributes) if padding else ""
            elif tag:
                _note_ods_cell(markup, attributes, row - down, column)
                column, across = column + count, count
                if b"value" in attributes:
                    width, filled = max(width, column), filled + 1
                    _check_grid(label, options, row, width, filled)
                    for place in range(column - count, column) if padding else ():
                        style = _ods_style(_ODS_STYLE, attributes) or row_style
                        style = style or "".join(column_styles[place : place + 1])
                        if style in padding:
                            markup.padded[place, padding[style]] += range(row - down, row)
            if (copies := down * across) > 1 or space:
                spend(copies * (len(text) + len(other) + (count if space else 0)))
    for markup in sheets.values():
        _check_merged(label, options, markup.merged, options.max_cells)
    return sheets


def _ods_style(attribute: re.Pattern[bytes], attributes: bytes) -> str:
    return unescape(found[1].decode()) if (found := attribute.search(attributes)) else ""


def _note_ods_cell(markup: Markup, attributes: bytes, row: int, column: int) -> None:
    if b"-spanned" in attributes:
        spans = {side: int(count) - 1 for side, count in _ODS_SPAN.findall(attributes)}
        bottom, right = row + spans.get(b"rows", 0), column + spans.get(b"columns", 0)
        markup.merged.append(Range(row, column, bottom, right))
    bare = attributes.endswith(b"/") and b"value" not in attributes
    if bare and b":formula=" in attributes and not markup.uncalculated:
        markup.uncalculated = Formula(row, f"row {row + 1}")


def _check_grid(label: str, options: ExcelOptions, height: int, width: int, filled: int) -> None:
    # Raising `max_cells` also allows a sheet to be sparser.
    scale = options.max_cells / ExcelOptions.max_cells
    sparse = max(_SMALL_GRID, _SPARSEST * filled) * max(scale, 1)
    if height * width > options.max_cells:
        what = f"a sheet spans {height:,} rows by {width:,} columns, which is more cells"
        raise options.past("max_cells", label, what)
    if height * width > sparse:
        raise ReadError(
            f"{label}: a sheet spans {height:,} rows by {width:,} columns, but has only "
            f"{filled:,} values. Delete its stray cells, or raise `max_cells`."
        )


def _check_merged(label: str, options: ExcelOptions, merged: list[Range], height: int) -> None:
    merged[:] = [each for each in merged if each.top <= each.bottom and each.left <= each.right]
    heights = (max(min(each.bottom + 1, height) - each.top, 0) for each in merged)
    covered = sum(n * (each.right - each.left + 1) for n, each in zip(heights, merged, strict=True))
    if covered > options.max_cells:
        raise options.past("max_cells", label, "its merged ranges cover more cells")


def _up_to(number: str) -> str:
    """A pattern for the whole numbers that are no greater."""
    size = len(number)
    lower = [
        rf"{number[:place]}[0-{int(digit) - 1}]\d{{{size - place - 1}}}"
        for place, digit in enumerate(number)
        if digit != "0"
    ]
    return "|".join([number, rf"\d{{0,{size - 1}}}", *lower])


def _formula(letters: bytes, row: bytes) -> Formula:
    return Formula(int(row) - 1, (letters + row).decode())


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters[:12].upper():
        number = number * 26 + letter - 64
    return number - 1
