"""XML records. Entities are refused, and nothing outside the file is ever opened."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.options import XMLOptions
from ketl.formats.raw import Chunk
from ketl.formats.text import PIECE, pieces
from ketl.formats.trees import CARRIED, Entry, Flat, Table, TooDeep, flatten, to_json

Path = tuple[str, ...]
_SCHEMA_INSTANCE = "{http://www.w3.org/2001/XMLSchema-instance}"
_DECLARED = re.compile(rb"""<\?xml[^>]*\sencoding\s*=\s*["']((?!utf-)[\w.-]+)""", re.IGNORECASE)


def read(file: CachedFile, options: XMLOptions) -> Iterator[Chunk]:
    with file.open() as stream:
        declared = _DECLARED.match(stream.read(200))
    if declared and not options.encoding:
        # Expat knows no multi-byte encoding but Unicode's. It refuses an unknown name itself.
        with suppress(LookupError):
            "".encode(encoding := declared[1].decode())
            options = replace(options, encoding=encoding)
    table = Table(file.label, options, typed=False)
    try:
        yield from table.chunks(_entries(file, options, table.notes))
    except (TooDeep, RecursionError):
        raise options.past("max_depth", file.label, "elements are nested more deeply") from None


def _entries(file: CachedFile, options: XMLOptions, notes: list[str]) -> Iterator[Entry]:
    if options.records is None:
        outline = _Outline(file, options)
        path = outline.records()
        if not path:
            return
        notes.append(f"read the records at {'/'.join(path)!r}")
        wanted = f"//{'/'.join(path)}"
    else:
        steps = options.records
        wanted = "/" + (steps.strip("/") if isinstance(steps, str) else "/".join(steps))
    reader = _Reader(file, options, wanted)
    found = False
    for _ in reader.parse():
        found = found or bool(reader.ready)
        yield from reader.ready
        reader.ready.clear()
    if not found and len(paths := _Outline(file, options).nodes) > 1:
        parent = wanted.replace(".", "/").rpartition("/")[0]
        leaves = paths.keys() - {path[:-1] for path in paths}
        if parent and any(f"/{'/'.join(path)}".endswith(parent) for path in leaves):
            return  # The list is there, and is empty.
        choices = ", ".join(repr("/".join(path)) for path in list(paths)[:12])
        raise ReadError(
            f"{file.label} has no element at `records` = {options.records!r}. It has: {choices}."
        )


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _attributes(attributes: dict[str, str]) -> list[tuple[str, Any]]:
    own = (pair for pair in attributes.items() if not pair[0].startswith(_SCHEMA_INSTANCE))
    return [(f"@{_local(name)}", value) for name, value in own]


class _Target:
    """Receives a parser's events, within the limits."""

    def __init__(self, file: CachedFile, options: XMLOptions) -> None:
        self.file, self.options = file, options
        self.parser: Any = DefusedXMLParser(target=self, encoding=options.encoding and "utf-8")
        self.expat = self.parser.parser
        # Where the text began that is being held in memory.
        self.mark = 0

    @property
    def where(self) -> str:
        return f"{self.file.label}, line {self.expat.CurrentLineNumber}"

    def check_depth(self, depth: int) -> None:
        if depth > self.options.max_depth:
            raise self.options.past("max_depth", self.where, "elements are nested more deeply")

    def check_size(self, position: int) -> None:
        if position - self.mark > self.options.max_row_bytes:
            raise self.options.past("max_row_bytes", self.where, "the record is longer")

    def parse(self) -> Iterator[None]:
        fed = 0
        try:
            for piece in self._pieces():
                self.parser.feed(piece)
                fed += len(piece)
                self.check_size(fed)
                yield
            self.parser.close()
            yield
        except DefusedXmlException:
            raise ReadError(
                f"{self.where}: the XML declares an entity. ketl expands none, since they can "
                "read other files or fill memory. Have it published without."
            ) from None
        except (ParseError, LookupError, ValueError) as error:
            raise ReadError(
                f"{self.file.label} is not well-formed XML: {error}. Have it published again, "
                "or set `encoding` if it is not in the one that it declares."
            ) from None

    def _pieces(self) -> Iterator[bytes]:
        if self.options.encoding:
            yield from pieces(self.file, self.options, [])
            return
        with self.file.open() as stream:
            # Expat scans an unfinished token again for each piece, so the pieces grow with it.
            while piece := stream.read(max(PIECE, (stream.tell() - self.mark) // 4)):
                yield piece


class _Node:
    """What is known of the elements at one path."""

    repeated = False
    has_fields = False


class _Outline(_Target):
    """The paths in a document."""

    def __init__(self, file: CachedFile, options: XMLOptions) -> None:
        super().__init__(file, options)
        self.nodes: dict[Path, _Node] = {}
        self.open: list[tuple[Path, set[str]]] = [((), set())]
        for _ in self.parse():
            pass

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        above, siblings = self.open[-1]
        path = (*above, _local(tag))
        if not (node := self.nodes.get(path)):
            node = self.nodes[path] = _Node()
            self.check_depth(len(path))
            self.options.check_columns(len(self.nodes) // 2, self.where)
            if above:
                self.nodes[above].has_fields = True
        if tag in siblings:
            node.repeated = True
        if attributes and not node.has_fields:
            node.has_fields = bool(_attributes(attributes))
        siblings.add(tag)
        self.open.append((path, set()))
        self.mark = self.expat.CurrentByteIndex

    def end(self, tag: str) -> None:
        self.open.pop()

    def records(self) -> Path:
        """The one path that can be meant, or () if there are no records."""
        nodes = self.nodes
        children: dict[Path, list[Path]] = {path: [] for path in [(), *nodes]}
        for path in nodes:
            children[path[:-1]].append(path)
        path = children[()][0]
        if path[0].lower() == "html":
            raise ReadError(f"{self.file.label} holds a web page (HTML), not data.")
        # Elements that only wrap another are no records.
        while len(children[path]) == 1 and not nodes[path].repeated:
            if not (nodes[child := children[path][0]].has_fields or nodes[child].repeated):
                break
            path = child
        if nodes[path].repeated:
            return path
        if not children[path] and len(path) == 1:
            return ()
        lists = [p for p, node in nodes.items() if node.repeated and node.has_fields]
        outer = {*lists}
        found = [p for p in lists if not any(p[:end] in outer for end in range(len(p)))]
        has_values = any(
            not children[child] and not nodes[child].repeated for child in children[path]
        )
        if len(found) == 1 and (len(path) == 1 or not has_values):
            return found[0]
        if not found and (len(path) > 1 or not any(children[c] for c in children[path])):
            return path
        found = found or [p for p in nodes if len(p) > 1 and nodes[p].has_fields]
        choices = ", ".join(repr("/".join(p)) for p in [*found[:12], path])
        raise ReadError(
            f"{self.file.label}: its records could be the elements at {choices}. "
            "Set `records` on a ketl.XMLTransformer to the one that you mean."
        )


class _Reader(_Target):
    """Builds the elements whose path ends as `wanted` does, one at a time."""

    def __init__(self, file: CachedFile, options: XMLOptions, wanted: str) -> None:
        super().__init__(file, options)
        # A point is a separator, unless it is part of a name.
        self.wanted = (wanted, wanted.replace(".", "/"))
        self.above: list[tuple[str, Flat]] = [("/", {})]
        self.builder: TreeBuilder | None = None
        self.depth = self.line = 0
        self.ready: list[Entry] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        self.check_depth(self.depth)
        if not self.builder:
            self.mark, self.line = self.expat.CurrentByteIndex, self.expat.CurrentLineNumber
            path, carried = self.above[-1]
            path = f"{path}/{_local(tag)}"
            if not path.endswith(self.wanted):
                # The root's attributes describe the document, and any others the records in them.
                pairs = _attributes(attributes) if self.depth > 1 else []
                fields: Flat = {(CARRIED, _local(tag), key, self.depth): v for key, v in pairs}
                self.above.append((path, carried | fields))
                return
            self.builder = TreeBuilder()
        self.builder.start(tag, attributes)

    def data(self, text: str) -> None:
        if self.builder:
            self.builder.data(text)

    def end(self, tag: str) -> None:
        self.depth -= 1
        if not self.builder:
            self.above.pop()
            return
        element = self.builder.end(tag)
        if self.depth == len(self.above) - 1:
            self.check_size(self.expat.CurrentByteIndex)
            self.builder, self.mark = None, self.expat.CurrentByteIndex
            value = _value(element, _local(tag))
            # A list of repeated elements is a level that the document does not have.
            depth = 2 * self.options.max_depth
            row = flatten(value, depth) | self.above[-1][1]
            self.ready.append((self.line, to_json(value, depth), row))


def _value(element: Element, own: str | None = None) -> Any:
    """An element as `trees` wants it. Its own text is under "#text", or in a record `own`."""
    text = (element.text or "").strip()
    pairs = _attributes(element.attrib) if element.attrib else []
    if not pairs and not len(element) and not own:
        return text or None
    if len(element) and (text or any((child.tail or "").strip() for child in element)):
        text = "".join(element.itertext()).strip()
    if text:
        pairs.append((own or "#text", text))
    children = [(_local(child.tag), _value(child)) for child in element]
    if len(dict(children)) < len(children):
        counts = Counter(name for name, _ in children)
        grouped: dict[str, list[Any]] = {}
        for name, value in children:
            grouped.setdefault(name, []).append(value)
        children = [(name, many if counts[name] > 1 else many[0]) for name, many in grouped.items()]
    return (*pairs, *children)
