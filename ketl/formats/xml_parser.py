"""XML as events, within the limits. Entities are refused, and no other file is ever opened."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, NoReturn
from xml.parsers import expat

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats import xml_scan
from ketl.formats.decoding import PIECE, pieces
from ketl.formats.options import XMLOptions
from ketl.formats.templates import Window
from ketl.formats.text import count_lines

_SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance"
_DECLARATION = re.compile(rb"<\?xml\s[^>]*>|")
_ENCODING = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']((?!utf-)[\w.-]+)""", re.IGNORECASE)
_NEXT_TAG = re.compile(rb"\s*<((?:[^\s/>!?:]+:)?([^\s/>!?]+))[\s/>]")
# How many tags are read singly in search of a record's start, before a long stretch is read.
_SOUGHT = 1000


class Name(NamedTuple):
    namespace: str
    local: str
    prefix: str = ""


@lru_cache(maxsize=1 << 15)
def name_of(tag: str) -> Name:
    return Name(*tag.split("}")) if "}" in tag else Name("", tag)


def own_attributes(attributes: dict[str, str]) -> Iterator[tuple[Name, str]]:
    """Those that are data, and not about the schema."""
    for key, value in attributes.items():
        namespace, local, prefix = name_of(key)
        if namespace != _SCHEMA_INSTANCE:
            yield Name(namespace, f"@{local}", prefix), value


def _text(file: CachedFile, options: XMLOptions) -> Iterator[bytes]:
    """The document in UTF-8."""
    with file.open() as stream:
        head = stream.read(200)
    if not options.encoding and b"\0" not in head[:4]:
        encoding = declared[1].decode() if (declared := _ENCODING.match(head)) else "utf-8"
        try:
            "".encode(encoding)
        except LookupError:
            raise ReadError(
                f"{file.label} declares the unknown encoding {encoding}. Set `encoding`."
            ) from None
        options = replace(options, encoding=encoding)
    text = pieces(file, options, [])
    # Unless a document stands alone, Expat drops an unknown entity from an attribute in silence.
    yield _DECLARATION.sub(
        lambda old: b'<?xml version="1.0" standalone="yes"%s?>' % (b"\n" * count_lines(old[0])),
        next(text, b""),
        count=1,
    )
    yield from text


class Parser(Window[XMLOptions]):
    """Calls `start` and `end` for each element, or `read_many` for a block of like ones."""

    def __init__(self, file: CachedFile, options: XMLOptions) -> None:
        super().__init__(_text(file, options), file.label, options)
        self.expat = expat.ParserCreate(namespace_separator="}")
        self.expat.namespace_prefixes = self.expat.buffer_text = True
        if hasattr(self.expat, "SetReparseDeferralEnabled"):
            self.expat.SetReparseDeferralEnabled(False)
        self.expat.StartElementHandler, self.expat.EndElementHandler = self.start, self.end
        self.expat.EntityDeclHandler = self._refuse_entity
        # Both make text mean something else than it seems to.
        self._in_cdata = self._has_defaults = False
        self.expat.StartCdataSectionHandler = self.expat.EndCdataSectionHandler = self._on_cdata
        self.expat.AttlistDeclHandler = self._on_attribute_list
        # Expat is fed templates too, so it counts more bytes and lines than the file has.
        self._fed = self._fed_lines = self._extra_lines = 0
        # Where the text began that is being held in memory, by Expat's count.
        self.mark = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        raise NotImplementedError

    def end(self, tag: str) -> None:
        raise NotImplementedError

    def expects_many(self, local: str) -> bool:
        """Whether an element of this name, if it came next, would be one of a list."""
        raise NotImplementedError

    def read_many(self, block: bytes, found: xml_scan.Elements) -> bool:
        """Read a block through its templates, or say that it must be read by events."""
        raise NotImplementedError

    @property
    def event_line(self) -> int:
        return self.expat.CurrentLineNumber - self._extra_lines

    @property
    def where(self) -> str:
        return f"{self.label}, line {self.event_line}"

    def check_depth(self, depth: int) -> None:
        if depth > self.options.max_depth:
            raise self.options.past("max_depth", self.where, "elements are nested more deeply")

    def check_size(self, position: int) -> None:
        if position - self.mark > self.options.max_row_bytes:
            raise self.options.past("max_row_bytes", self.where, "the record is longer")

    def parse(self) -> Iterator[None]:
        """Pauses now and then, so that what has been read can be taken away."""
        tags = 0
        while self.fill(PIECE):
            at_rest = not self._fed or self.expat.CurrentByteIndex == self._fed
            tags = tags + 1 if at_rest and not self.refused and tags < _SOUGHT else 0
            if tags and self._read_block():
                tags = 0
            else:
                piece = self._next_piece(one_tag=tags > 0)
                self.feed(piece)
                self.take(len(piece))
                self.check_size(self._fed)
            yield
        self.feed(b"", final=True)
        yield

    def _next_piece(self, one_tag: bool) -> bytes:
        if one_tag and (end := self.data.find(b">", self.at) + 1):
            return self.data[self.at : end]
        # Expat scans an unfinished token again for each piece, so the pieces grow with it.
        piece = self.ahead(max(PIECE, (self._fed - self.mark) // 4))
        # Any other cut must not part a CRLF.
        return piece[: piece.rfind(b">") + 1] or piece.removesuffix(b"\r") or piece

    def _read_block(self) -> bool:
        tag = _NEXT_TAG.match(self.data, self.at)
        if (
            self._in_cdata
            or self._has_defaults
            or not tag
            or not self.expects_many(tag[2].decode())
        ):
            return False
        if not (block := self.offer()) or not (found := xml_scan.elements(block, tag[1])):
            return False
        if not self.read_many(block[: len(found.data)], found):
            return False
        self.accept(len(found.data))
        self.mark = self._fed
        return True

    def check(self, block: bytes) -> None:
        """Raise unless these whole elements are well formed. They cause no events."""
        self.expat.StartElementHandler = self.expat.EndElementHandler = None
        self.feed(block)
        self.expat.StartElementHandler, self.expat.EndElementHandler = self.start, self.end
        self.mark = self._fed

    def feed(self, text: bytes, final: bool = False) -> None:
        """Parse text as if it came next in the file."""
        self._extra_lines = self._fed_lines + 1 - self.line
        self._fed, self._fed_lines = self._fed + len(text), self._fed_lines + count_lines(text)
        try:
            self.expat.Parse(text, final)
        except expat.ExpatError as error:
            raise ReadError(
                f"{self.where}: not well-formed XML: {expat.ErrorString(error.code)}. "
                "Have the file published again."
            ) from None

    def _on_cdata(self) -> None:
        self._in_cdata = not self._in_cdata

    def _on_attribute_list(self, *declaration: object) -> None:
        self._has_defaults = True

    def _refuse_entity(self, *declaration: object) -> NoReturn:
        raise ReadError(
            f"{self.where}: the XML declares an entity. ketl expands none, since they can "
            "read other files or fill memory. Have it published without."
        )
