"""The cells whose number format pads them with zeros, as `00000` does. calamine leaves it out."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from xml.etree.ElementTree import Element

from ketl.errors import ReadError, require

# The rows of such cells, by column and pattern.
Padded = dict[tuple[int, str], list[int]]

# A number format's locale, its sections after the first, and the marks of literal text.
_NOISE = re.compile(r'\[\$-\w+\]|;.*|[\\"]')
_PATTERN = re.compile(r"0(?:-?0){1,30}")
_NUMBER = "{urn:oasis:names:tc:opendocument:xmlns:datastyle:1.0}"
_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
# The types of xlsb's records. Its three cells of numbers all start with a column and a style.
_ROW, _NUMBER_CELLS, _FORMAT, _CELL_FORMAT, _CELL_FORMATS = 0, (2, 5, 9), 44, 47, 617
_SHEET = 156


def patterns(codes: Iterable[str]) -> dict[int, str]:
    """From the format of each style, the pattern of those that pad, such as `00000-0000`."""
    bare = (_NOISE.sub("", code) for code in codes)
    return {style: each for style, each in enumerate(bare) if _PATTERN.fullmatch(each)}


def ods_patterns(documents: Iterable[Element]) -> dict[str, str]:
    """The same by the styles' names. A style may take its format from its parent."""
    named = {each.get(f"{_STYLE}name"): each for root in documents for each in root.iter()}

    def code(style: Element | None) -> str:
        for _ in range(10):
            if style is None or (name := style.get(f"{_STYLE}data-style-name")):
                return "" if style is None else _ods_code(named.get(name))
            style = named.get(style.get(f"{_STYLE}parent-style-name", ""))
        return ""

    styles = [name for name, each in named.items() if name and each.tag == f"{_STYLE}style"]
    found = patterns(code(named[name]) for name in styles)
    return {styles[place]: pattern for place, pattern in found.items()}


def _ods_code(style: Element | None) -> str:
    """A style that is only a number, in Excel's notation."""
    if style is None or style.tag != f"{_NUMBER}number-style":
        return ""
    parts = style.findall(f"{_NUMBER}*")
    if len(parts) != 1 or parts[0].get(f"{_NUMBER}grouping") == "true":
        return ""
    if parts[0].get(f"{_NUMBER}decimal-places", "0") != "0":
        return ""
    code = ["0"] * min(int(parts[0].get(f"{_NUMBER}min-integer-digits", 0)), 100)
    for text in parts[0]:
        # Its position counts digits from the right.
        if 0 < (position := int(text.get(f"{_NUMBER}position", 0))) <= len(code):
            code[-position] = f"{text.text}{code[-position]}"
    return "".join(code)


def xls_padded(content: bytes, name: str, label: str) -> Padded:
    xlrd = require("xlrd", "excel")
    padded: Padded = defaultdict(list)
    try:
        book = xlrd.open_workbook(
            file_contents=content,
            logfile=io.StringIO(),
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,
        )
        formats = {key: each.format_str or "" for key, each in book.format_map.items()}
        styles = patterns(formats.get(each.format_key, "") for each in book.xf_list)
        # xlrd is slow, so it reads the sheet only if some style pads.
        for row, cells in enumerate(book.sheet_by_name(name).get_rows() if styles else ()):
            for column, cell in enumerate(cells):
                if cell.xf_index in styles:
                    padded[column, styles[cell.xf_index]].append(row)
    except Exception as error:  # It has no one class for damage.
        raise ReadError(
            f"{label}: its number formats cannot be read ({error!r}). Open it in a spreadsheet "
            "and save it again."
        ) from error
    return padded


def xlsb_patterns(styles: bytes) -> dict[int, str]:
    formats, used = {}, list[str]()
    for kind, data in _records(styles):
        if kind == _FORMAT:
            formats[data[:2]] = data[6:].decode("utf-16-le", "replace")
        elif kind == _CELL_FORMATS:
            used.clear()  # Those before it belong to named styles.
        elif kind == _CELL_FORMAT:
            used.append(formats.get(data[2:4], ""))
    return patterns(used)


def xlsb_links(workbook: bytes) -> dict[str, str]:
    """The link to each sheet's member, by the sheet's name. Each text follows its length."""
    links = {}
    for kind, data in _records(workbook):
        if kind == _SHEET:
            end = 12 + 2 * int.from_bytes(data[8:12], "little")
            name, link = (t.decode("utf-16-le", "replace") for t in (data[end + 4 :], data[12:end]))
            links[name] = link
    return links


def xlsb_padded(sheet: bytes, styles: Mapping[int, str]) -> Padded:
    padded: Padded = defaultdict(list)
    row = 0
    for kind, data in _records(sheet):
        if kind == _ROW:
            row = int.from_bytes(data[:4], "little")
        elif kind in _NUMBER_CELLS and (style := int.from_bytes(data[4:7], "little")) in styles:
            padded[int.from_bytes(data[:4], "little"), styles[style]].append(row)
    return padded


def _records(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Each starts with its type and its size, in bytes of seven bits."""
    stream = io.BytesIO(content)

    def number() -> int:
        value = shift = 0
        while (byte := stream.read(1)) > b"\x7f" and shift < 21:
            value, shift = value | (byte[0] & 0x7F) << shift, shift + 7
        return value | int.from_bytes(byte) << shift

    while stream.tell() < len(content):
        yield number(), stream.read(number())
