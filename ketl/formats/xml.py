"""XML records: where they are in a document, and their rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder

import numpy as np

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.options import XMLOptions
from ketl.formats.raw import Chunk
from ketl.formats.templates import PLACEHOLDER, Templates, line_finder
from ketl.formats.trees import (
    CARRIED,
    STRING,
    Batch,
    Entry,
    Flat,
    Table,
    TooDeep,
    Values,
    flatten,
    to_json,
)
from ketl.formats.xml_parser import Name, Parser, name_of, own_attributes
from ketl.formats.xml_scan import Elements
from ketl.settings import as_list

Path = tuple[str, ...]


def read(file: CachedFile, options: XMLOptions) -> Iterator[Chunk]:
    table = Table(file.label, options, typed=False)
    try:
        yield from table.chunks(_entries(file, options, table.notes))
    except (TooDeep, RecursionError):
        raise options.past("max_depth", file.label, "elements are nested more deeply") from None


def _entries(file: CachedFile, options: XMLOptions, notes: list[str]) -> Iterator[Entry | Batch]:
    outline = cache(lambda: _Outline(file, options))
    if options.records is None:
        path = outline().records()
        if not path:
            return
        notes.append(f"read the records at {'/'.join(path)!r}, and no element beside them")
        wanted = f"//{'/'.join(path)}"
    else:
        steps = options.records
        wanted = "/" + (steps.strip("/") if isinstance(steps, str) else "/".join(steps))
    reader = _Reader(file, options, wanted, outline)
    found = False
    for _ in reader.parse():
        found = found or bool(reader.ready)
        yield from reader.ready
        reader.ready.clear()
    if not found and len(paths := outline().nodes) > 1:
        parent = wanted.replace(".", "/").rpartition("/")[0]
        leaves = paths.keys() - {path[:-1] for path in paths}
        if parent and any(f"/{'/'.join(path)}".endswith(parent) for path in leaves):
            return  # The list is there, and is empty.
        choices = ", ".join(repr("/".join(path)) for path in list(paths)[:12])
        raise ReadError(
            f"{file.label} has no element at `records` = {options.records!r}. It has: {choices}."
        )


class _Node:
    """What is known of the elements at one path."""

    repeated = False
    has_fields = False


class _Outline(Parser):
    """The paths in a document."""

    def __init__(self, file: CachedFile, options: XMLOptions) -> None:
        super().__init__(file, options)
        self.nodes: dict[Path, _Node] = {}
        # By the local names of an element and of a field in it, each namespace and its prefix.
        self.namespaces: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        self.open: list[tuple[Path, set[tuple[str, str]]]] = [((), set())]
        for _ in self.parse():
            pass

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        above, siblings = self.open[-1]
        name = name_of(tag)
        path = (*above, name.local)
        if not (node := self.nodes.get(path)):
            node = self.nodes[path] = _Node()
            self.check_depth(len(path))
            self.options.check_columns(len(self.nodes) // 2, self.where)
            if above:
                self.nodes[above].has_fields = True
        if name[:2] in siblings:
            node.repeated = True
        elif above:
            self.namespaces[above[-1], name.local].setdefault(name.namespace, name.prefix)
        for field, _ in own_attributes(attributes) if attributes else ():
            node.has_fields = True
            self.namespaces[name.local, field.local].setdefault(field.namespace, field.prefix)
            if len(self.namespaces) > 2 * self.options.max_columns:
                self.options.check_columns(len(self.namespaces), self.where)
        siblings.add(name[:2])
        self.open.append((path, set()))
        self.mark = self.expat.CurrentByteIndex

    def end(self, tag: str) -> None:
        self.open.pop()

    def expects_many(self, local: str) -> bool:
        path = (*self.open[-1][0], local)
        if path not in self.nodes or not self.nodes[path].repeated:
            return False
        return not any(self.nodes[above].repeated for above, _ in self.open[1:])

    def read_many(self, block: bytes, found: Elements) -> bool:
        if not (templates := Templates.of(found.data, found.records, found.values)):
            return False
        self.check(block)
        self.feed(b"".join(templates.texts))
        return True

    def records(self) -> Path:
        """The one path that can be meant, or () if there are no records."""
        nodes = self.nodes
        children: dict[Path, list[Path]] = {path: [] for path in [(), *nodes]}
        for path in nodes:
            children[path[:-1]].append(path)
        path = children[()][0]
        if path[0].lower() == "html":
            raise ReadError(f"{self.label} holds a web page (HTML), not data.")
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
        if len(found) == 1 and (fields := {p[-1] for p in children[found[0]]}):
            # One element of another name is a record too, if it has the same fields.
            beside = children[found[0][:-1]]
            found = [p for p in beside if {field[-1] for field in children[p]} == fields]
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
            f"{self.label}: its records could be the elements at {choices}. "
            "Set `records` on a ketl.XMLTransformer to the one that you mean."
        )


class _Reader(Parser):
    """Builds the elements whose path ends as `wanted` does."""

    def __init__(
        self, file: CachedFile, options: XMLOptions, wanted: str, outline: Callable[[], _Outline]
    ) -> None:
        super().__init__(file, options)
        # A point is a separator, unless it is part of a name.
        self.wanted = (wanted, wanted.replace(".", "/"))
        self.outline = outline
        self.lists = cache(self._lists)
        self.above: list[tuple[str, Flat]] = [("/", {})]
        self.open: list[Name] = []
        self.builder: TreeBuilder | None = None
        self.first_line = 0
        self.ready: list[Entry | Batch] = []

    def _lists(self, record: str) -> Collection[str]:
        """The paths in a record that become child tables, and so are lists even of one element."""
        if self.options.children is not True:
            return {_plain(path) for path in as_list(self.options.children or None)}
        repeated = (path for path, node in self.outline().nodes.items() if node.repeated)
        paths = (f"//{'/'.join(path)}" for path in repeated)
        return {_plain(path[len(record) :]) for path in paths if path.startswith(f"{record}/")}

    def _field(self, parent: Name, name: Name) -> str:
        """A name from another namespace keeps its prefix where it is needed to tell two apart."""
        if name.namespace == ("" if name.local.startswith("@") else parent.namespace):
            return name.local
        prefixes = self.outline().namespaces[parent.local, name.local]
        if len(prefixes) < 2:
            return name.local
        prefix = prefixes[name.namespace]
        is_clear = prefix and [*prefixes.values()].count(prefix) == 1
        return f"{prefix if is_clear else name.namespace}:{name.local}"

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        name = name_of(tag)
        self.open.append(name)
        self.check_depth(depth := len(self.open))
        if attributes:
            attributes = {self._field(name, key): v for key, v in own_attributes(attributes)}
        if self.builder:
            self.builder.start(self._field(self.open[-2], name), attributes)
            return
        self.mark, self.first_line = self.expat.CurrentByteIndex, self.event_line
        if self.expects_many(name.local):
            self.builder = TreeBuilder()
            self.builder.start(name.local, attributes)
            self.expat.CharacterDataHandler = self.builder.data
            return
        # The root's attributes describe the document, and any others the records in them.
        pairs = attributes.items() if depth > 1 else ()
        fields: Flat = {(CARRIED, name.local, key, depth): value for key, value in pairs}
        path, carried = self.above[-1]
        self.above.append((f"{path}/{name.local}", carried | fields))

    def end(self, tag: str) -> None:
        self.open.pop()
        if not self.builder:
            self.above.pop()
            return
        element = self.builder.end(tag)
        if len(self.open) < len(self.above):
            self.check_size(self.expat.CurrentByteIndex)
            self.builder = self.expat.CharacterDataHandler = None
            self.mark = self.expat.CurrentByteIndex
            value = _value(element, self.lists(f"{self.above[-1][0]}/{element.tag}"), element.tag)
            # A list of repeated elements is a level that the document does not have.
            depth = 2 * self.options.max_depth
            row = flatten(value, depth) | self.above[-1][1]
            self.ready.append((self.first_line, to_json(value, depth), row))

    def expects_many(self, local: str) -> bool:
        return not self.builder and f"{self.above[-1][0]}/{local}".endswith(self.wanted)

    def read_many(self, block: bytes, found: Elements) -> bool:
        if self.options.records is not None:  # Otherwise the outline has checked it.
            self.check(block)
        spans, values = found.cells()
        if not (templates := Templates.of(found.data, found.records, spans)):
            return False
        self.feed(b"".join(templates.texts))
        entries: list[Any] = self.ready
        line_at = line_finder(block, self.line)

        def locate(index: int) -> tuple[int, str]:
            own = values[templates.firsts[index] :]
            text = entries[templates.chosen[index]][1]
            text = PLACEHOLDER.sub(lambda n: to_json(own[int(n[1])].as_py(), 0)[1:-1], text)
            return line_at(found.records.starts[index]), text

        cells = Values([values], np.arange(len(values)), np.full(len(values), STRING, np.int8))
        batch = templates.batch([row for _, _, row in entries], cells, locate)
        self.ready = [batch] if batch else []
        return bool(batch)


def _plain(path: str) -> str:
    return re.sub(r"[\W_]+", "_", path.lower()).strip("_")


def _value(element: Element, lists: Collection[str], own: str | None = None, path: str = "") -> Any:
    """An element as `trees` wants it. Its own text is under "#text", or in a record `own`."""
    text = (element.text or "").strip()
    pairs: list[tuple[str, Any]] = list(element.items())
    if not pairs and not len(element) and not own:
        return text or None
    if len(element) and (text or any((child.tail or "").strip() for child in element)):
        text = "".join(element.itertext()).strip()
    if text:
        pairs.append((own or "#text", text))
    children = [(each.tag, _value(each, lists, None, f"{path}/{each.tag}")) for each in element]
    if lists or len(dict(children)) < len(children):
        grouped: dict[str, list[Any]] = {}
        for name, value in children:
            grouped.setdefault(name, []).append(value)
        children = [
            (
                name,
                many if len(many) > 1 or (lists and _plain(f"{path}/{name}") in lists) else many[0],
            )
            for name, many in grouped.items()
        ]
    return (*pairs, *children)
