"""A zipped workbook's members, which are checked against the limits before calamine opens them."""

import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from ketl.errors import ReadError
from ketl.formats.excel import padding
from ketl.formats.excel.markup import TAG, Markup, XlsxScan, scan_ods
from ketl.formats.options import ExcelOptions

_SHARED = re.compile(rb"""t=["']s["'][^<>]*+>\s*+""" + TAG + rb"v>(\d{1,12})")
_STRING_END = re.compile(rb"</(?:\w+:)?si>|" + TAG + rb"si/>")
_VALUE = re.compile(TAG + rb"(?:v|is|f)[\s>]")
_PREFIX = re.compile(rb"<(\w+:)?sheetData")
_STRINGS = "xl/sharedstrings.xml"
_FIRST_PIECE, _PIECE = 1 << 15, 1 << 20


def locked(label: str) -> ReadError:
    return ReadError(f"{label} is protected by a password. Save a copy without one, and load that.")


@contextmanager
def unzipping(content: bytes, label: str, options: ExcelOptions) -> Iterator["Package | None"]:
    """None for a workbook that is no zip."""
    damage = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ParseError, ValueError)
    try:
        zipped = content.startswith(b"PK")
        yield Package(zipfile.ZipFile(io.BytesIO(content)), label, options) if zipped else None
    except damage as error:
        raise ReadError(
            f"{label} is not a whole workbook: {error}. Have it published again."
        ) from error


class Package:
    def __init__(self, book: zipfile.ZipFile, label: str, options: ExcelOptions) -> None:
        self._book, self._label, self._options = book, label, options
        # calamine finds members in any letter case.
        self._members = {each.filename.lower().replace("\\", "/"): each for each in book.infolist()}
        if len(self._members) < len(book.infolist()):
            raise ValueError("two of its members have one name")
        self._unpacked = 0
        self._spend(sum(member.file_size for member in book.infolist()))
        if self._xml("meta-inf/manifest.xml").find(".//{*}encryption-data") is not None:
            raise locked(label)

    @cached_property
    def sheets(self) -> dict[str, str]:
        """The member that holds each sheet of an xlsx workbook, by the sheet's name."""
        targets = self._targets("xl/_rels/workbook.xml.rels")
        sheets = {}
        for sheet in self._index.iterfind(".//{*}sheet"):
            link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
            sheets[sheet.get("name", "")] = targets.get(link, "xl/")
        return sheets

    def _targets(self, path: str) -> dict[str | None, str]:
        """The member that each link leads to."""
        links = {link.get("Id"): link.get("Target", "").lower() for link in self._xml(path)}
        return {k: "xl/" + v.removeprefix("/").removeprefix("xl/") for k, v in links.items()}

    def has_values(self, sheet: str) -> bool:
        """Of an xlsx sheet, which is read only as far as its first value."""
        path = self.sheets[sheet]
        is_grid = path in self._members and "chartsheet" not in path
        return is_grid and any(map(_VALUE.search, self._pieces(path, b">")))

    def scan(self, wanted: str | int | None) -> dict[str, Markup]:
        """The markup of the sheets that may be read, by name. It refuses what is past a limit."""
        places = enumerate(self.sheets.items())
        chosen = {path for place, (name, path) in places if wanted in (name, place)}
        chosen = chosen or {*self.sheets.values()}
        # calamine opens no other sheet, and shared strings have a check of their own.
        skipped = {path for path in self.sheets.values() if "/worksheets/" in path} | {_STRINGS}
        found, markups = {}, {}
        for path in self._members:
            if path == "content.xml":
                pieces = self._pieces(path, b"table-cell>")
                markups = scan_ods(
                    pieces, self._label, self._options, self._spend, self._ods_padding()
                )
            elif path in chosen or path not in skipped:
                found[path] = self._scan_xlsx(path)
        self._check_copies(found)
        return markups | {name: found[path] for name, path in self.sheets.items() if path in found}

    def tops(self, markups: Mapping[str, Markup]) -> bytes | None:
        """A copy of the workbook with only the first rows of its long sheets, if it has any."""
        if not any(markup.top for markup in markups.values()):
            return None
        sheets = {
            self.sheets[name]: _closed(markup.top) if markup.top else self._read(self.sheets[name])
            for name, markup in markups.items()
        }
        uses = (int(index) for xml in sheets.values() for index in _SHARED.findall(xml))
        needed = max(uses, default=0) + 1
        with zipfile.ZipFile(sink := io.BytesIO(), "w") as copy:
            for path, member in self._members.items():
                if path in sheets:
                    copy.writestr(member.filename, sheets[path])
                elif path == _STRINGS:
                    copy.writestr(member.filename, self._first_strings(needed))
                elif path.endswith((".xml", ".rels")) and path not in self.sheets.values():
                    copy.writestr(member.filename, self._read(path))
        return sink.getvalue()

    @cached_property
    def _index(self) -> Element:
        return self._xml("xl/workbook.xml")

    def _is_set(self, tag: str, attribute: str) -> bool:
        return any(
            each.get(attribute) in ("1", "true") for each in self._index.iterfind("{*}" + tag)
        )

    @cached_property
    def _padding(self) -> dict[int, str]:
        """The pattern of each style that pads numbers with zeros, such as `00000-0000`."""
        styles = self._xml("xl/styles.xml")
        codes = {
            each.get("numFmtId"): each.get("formatCode", "")
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        used = styles.iterfind("{*}cellXfs/*")
        return padding.patterns(codes.get(each.get("numFmtId"), "") for each in used)

    def _ods_padding(self) -> dict[str, str]:
        """Some styles are in a member of their own, and the others come before the sheets."""
        head = b""
        for piece in self._pieces("content.xml", b">"):
            before, body, _ = piece.partition(b"<office:body")
            head += before
            if body or len(head) > self._options.max_row_bytes:
                break
        roots = [self._xml("styles.xml")]
        if body:
            roots.append(ElementTree.fromstring(head + b"</office:document-content>"))
        return padding.ods_patterns(roots)

    def xlsb_padded(self, name: str) -> padding.Padded:
        if "xl/styles.bin" not in self._members:
            return {}
        if not (styles := padding.xlsb_patterns(self._read("xl/styles.bin"))):
            return {}
        link = padding.xlsb_links(self._read("xl/workbook.bin")).get(name)
        path = self._targets("xl/_rels/workbook.bin.rels").get(link, "")
        return padding.xlsb_padded(self._read(path), styles) if path in self._members else {}

    def _scan_xlsx(self, path: str) -> Markup:
        with self._book.open(self._members[path]) as stream:
            if not stream.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
                # An image, or xlsb's binary records. Reading to the end proves the size.
                while stream.read(_PIECE):
                    pass
                return Markup()
        recalculates = self._is_set("calcPr", "fullCalcOnLoad")
        scan = XlsxScan(self._label, self._options, self._padding, recalculates)
        markup = scan.run(self._pieces(path, b"</row>", b":row>", b"</c>", b":c>"))
        # In that date system, fastexcel's times of day look like dates.
        markup.is_plain &= not self._is_set("workbookPr", "date1904")
        return markup

    def _check_copies(self, markups: Mapping[str, Markup]) -> None:
        """calamine copies a shared string into each cell that uses it."""
        if _STRINGS not in self._members:
            return
        strings = partial(self._pieces, _STRINGS, b"</si>", b":si>")
        longest = max(max(map(len, piece.split(b"</si>"))) for piece in strings())
        most = longest * sum(markup.filled for markup in markups.values())
        if self._unpacked + most <= self._options.max_unpacked_bytes:
            return
        lengths = [len(each) for piece in strings() for each in _STRING_END.split(piece)[:-1]]
        for path in (path for path, markup in markups.items() if markup.filled):
            for piece in self._pieces(path, b"</c>", b":c>"):
                uses = Counter(map(int, _SHARED.findall(piece)))
                self._spend(sum(lengths[i] * n for i, n in uses.items() if i < len(lengths)))

    def _first_strings(self, count: int) -> bytes:
        kept = []
        for piece in self._pieces(_STRINGS, b"</si>"):
            kept.append(piece)
            if (count := count - piece.count(b"</si>")) <= 0 and piece.endswith(b"</si>"):
                return b"".join([*kept, b"</sst>"])
        return b"".join(kept)

    def _spend(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > self._options.max_unpacked_bytes:
            raise self._options.past("max_unpacked_bytes", self._label, "it unpacks to more bytes")

    def _read(self, path: str) -> bytes:
        with self._book.open(member := self._members[path]) as stream:
            return stream.read(member.file_size)

    def _xml(self, path: str) -> Element:
        """An empty element for a member that is not there."""
        if path not in self._members:
            return Element("missing")
        if self._members[path].file_size > self._options.max_row_bytes:
            raise self._options.past("max_row_bytes", self._label, f"its {path} is longer")
        return ElementTree.fromstring(self._read(path))

    def _pieces(self, path: str, *ends: bytes) -> Iterator[bytes]:
        """The member, cut after the first of `ends` that occurs. This proves its declared size."""
        held, size = b"", _FIRST_PIECE
        with self._book.open(self._members[path]) as stream, ThreadPoolExecutor(1) as pool:
            piece = stream.read(size)
            while piece:
                held, size = held + piece, min(2 * size, _PIECE)
                # The next is inflated while this one is scanned.
                following = pool.submit(stream.read, max(size, len(held) // 2))
                cut = next((held.rfind(end) + len(end) for end in ends if held.rfind(end) >= 0), 0)
                if len(held) - cut > self._options.max_row_bytes:
                    raise self._options.past("max_row_bytes", self._label, "a cell is longer")
                yield held[:cut]
                held, piece = held[cut:], following.result()
        yield held


def _closed(rows: bytes) -> bytes:
    """A sheet's XML, from its start to the end of some row, as a whole document."""
    found = _PREFIX.search(rows)
    prefix = (found and found[1]) or b""
    return rows + b"</%bsheetData></%bworksheet>" % (prefix, prefix)
