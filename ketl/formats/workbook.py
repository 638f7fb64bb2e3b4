"""Checks on a zipped workbook before calamine opens it.

calamine holds a sheet as one dense grid and copies each shared string into its cells, so a few
kilobytes could ask for more memory than there is, which ends the process.
"""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.options import ExcelOptions

_TAG = rb"<(?:\w+:)?"
# A cell that closes at once holds only a style, and takes no room.
_CELL = re.compile(_TAG + rb"""c\s(?:[^<>]*?\s)??r=["']([A-Za-z]+)(\d{1,12})["'][^<>]*+(?<!/)>""")
_ROW = re.compile(_TAG + rb"""row\s(?:[^<>]*?\s)??r=["'](\d{1,12})["'][^<>]*+(?<!/)>""")
_UNPLACED = re.compile(_TAG + rb"c(?:\s(?![^<>]*\br=)[^<>]*+(?<!/))?>")
_SHARED = re.compile(rb"""t=["']s["'][^<>]*+>\s*+""" + _TAG + rb"v>(\d{1,12})")
_STRING_END = re.compile(rb"</(?:\w+:)?si>|" + _TAG + rb"si/>")
_UNCALCULATED = re.compile(
    rb"""<c r="(\w+)"(?![^<>]*t="str")[^<>]*+><f[^<>]*+>(?:[^<]*+</f>)?(?:<v ?/>|<v></v>)?</c>"""
)
_ODS_TAG = re.compile(
    rb"<(?:table:(table|table-row|(?:covered-)?table-cell)|text:(s))(?=[\s/>])([^<>]*+)>([^<]*+)|>([^<]++)"
)
_ODS_COUNT = re.compile(rb"""(?:-repeated|text:c)=["'](\d{1,18})""")
# A grid this small is harmless, however empty.
_SMALL_GRID = 2_000_000
_SPARSEST = 100


def inspect(file: CachedFile, options: ExcelOptions) -> dict[str, str]:
    """Refuse a workbook that is past a limit. Gives, by sheet, a formula that has no result."""
    try:
        with file.open() as stream:
            if stream.read(2) != b"PK":
                return {}
            with zipfile.ZipFile(stream) as book:
                return _Inspection(book, file.label, options).run()
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        ParseError,
        ValueError,
    ) as error:
        raise ReadError(
            f"{file.label} is not a whole workbook: {error}. Have it published again."
        ) from error


class _Inspection:
    def __init__(self, book: zipfile.ZipFile, label: str, options: ExcelOptions) -> None:
        self.book, self.label, self.options = book, label, options
        self.unpacked = 0

    def run(self) -> dict[str, str]:
        members = self.book.infolist()
        self._spend(sum(member.file_size for member in members))
        lengths = [
            n for m in members if "sharedstrings" in m.filename.lower() for n in self._strings(m)
        ]
        uncalculated = {}
        for member in members:
            if member.filename == "content.xml":
                self._ods(member)
            elif cell := self._xlsx(member, lengths):
                uncalculated[member.filename.rpartition("/")[2]] = cell
        if not uncalculated:
            return {}
        return {sheet: uncalculated[part] for sheet, part in self._parts() if part in uncalculated}

    def _spend(self, size: int) -> None:
        self.unpacked += size
        if self.unpacked > self.options.max_unpacked_bytes:
            raise self.options.past("max_unpacked_bytes", self.label, "it unpacks to more bytes")

    def _pieces(self, member: zipfile.ZipInfo, ends: tuple[bytes, ...]) -> Iterator[bytes]:
        """The member, cut after one of `ends`. Reading it also proves its declared size."""
        held = b""
        with self.book.open(member) as stream:
            while piece := stream.read(max(1 << 20, len(held) // 2)):
                held += piece
                cut = max((held.rfind(end) + len(end) for end in ends if end in held), default=0)
                if len(held) - cut > self.options.max_row_bytes:
                    raise self.options.past("max_row_bytes", self.label, "a cell is longer")
                yield held[:cut]
                held = held[cut:]
        yield held

    def _strings(self, member: zipfile.ZipInfo) -> Iterator[int]:
        for piece in self._pieces(member, (b"</si>", b":si>")):
            yield from map(len, _STRING_END.split(piece)[:-1])

    def _xlsx(self, member: zipfile.ZipInfo, lengths: list[int]) -> str | None:
        rows: set[int] = set()
        columns: set[bytes] = set()
        filled = unplaced = 0
        with self.book.open(member) as stream:
            if not stream.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
                # An image, or xlsb's binary records. Reading to the end proves the size.
                while stream.read(1 << 20):
                    pass
                return None
        uncalculated = None
        long_strings = max(lengths, default=0) > 100
        for piece in self._pieces(member, (b"</c>", b":c>")):
            if cells := _CELL.findall(piece):
                letters, numbers = zip(*cells, strict=True)
                columns.update(letters)
                rows.update(map(int, set(numbers)))
                rows = {min(rows), max(rows)}
                filled += len(cells)
            if piece.count(b"</c>") + piece.count(b":c>") > len(cells):
                # Cells without an address follow one another in their row.
                rows.update(map(int, _ROW.findall(piece)))
                counts = [len(_UNPLACED.findall(row)) for row in piece.split(b"row>")]
                unplaced, filled = max(unplaced, *counts), filled + sum(counts)
            if long_strings:
                uses = Counter(map(int, _SHARED.findall(piece)))
                self._spend(sum(lengths[i] * n for i, n in uses.items() if i < len(lengths)))
            if not uncalculated and b"<f" in piece and (found := _UNCALCULATED.search(piece)):
                uncalculated = found[1].decode()
            if filled > self.options.max_cells:
                self._check_grid(filled, 1, filled)
        if rows:
            used = [_column_number(letters) for letters in columns] or [0]
            width = max(used) - min(used) + 1 + unplaced
            self._check_grid(max(rows) - min(rows) + 1, width, filled)
        return uncalculated

    def _ods(self, member: zipfile.ZipInfo) -> None:
        # calamine reads all of an ods file's sheets at once.
        row = column = width = height = filled = 0
        down = across = 1
        for piece in self._pieces(member, (b"table-cell>",)):
            for tag, space, attributes, text, other in _ODS_TAG.findall(piece):
                repeat = _ODS_COUNT.search(attributes)
                count = int(repeat[1]) if repeat else 1
                if tag == b"table":
                    row = width = height = 0
                elif tag == b"table-row":
                    row, column, down = row + count, 0, count
                elif tag:
                    column, across = column + count, count
                    if b"value" in attributes:
                        width, height, filled = max(width, column), row, filled + 1
                        self._check_grid(height, width, filled)
                if (copies := down * across) > 1 or space:
                    self._spend(copies * (len(text) + len(other) + (count if space else 0)))

    def _check_grid(self, height: int, width: int, filled: int) -> None:
        # Raising `max_cells` also allows a sheet to be sparser.
        scale = self.options.max_cells / ExcelOptions.max_cells
        sparse = max(_SMALL_GRID, _SPARSEST * filled) * max(scale, 1)
        if height * width > self.options.max_cells:
            what = f"a sheet spans {height:,} rows by {width:,} columns, which is more cells"
            raise self.options.past("max_cells", self.label, what)
        if height * width > sparse:
            raise ReadError(
                f"{self.label}: a sheet spans {height:,} rows by {width:,} columns, but has only "
                f"{filled:,} values. Delete its stray cells, or raise `max_cells`."
            )

    def _parts(self) -> Iterator[tuple[str, str]]:
        """Each sheet's name, and that of the member that holds it."""
        if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= {*self.book.namelist()}:
            return
        links = ElementTree.fromstring(self.book.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): link.get("Target", "").rpartition("/")[2] for link in links}
        for sheet in ElementTree.fromstring(self.book.read("xl/workbook.xml")).iterfind(
            ".//{*}sheet"
        ):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            yield sheet.get("name", ""), targets.get(link, "")


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters[:12].upper():
        number = number * 26 + letter - 64
    return number
