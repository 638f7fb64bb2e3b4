"""Lays out a pipeline's wiring, from left to right."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ketl.extract import parts_of
from ketl.run.routes import Route
from ketl.settings import Configurable, as_list, label_of
from ketl.sources.source import Source, spec_of

WIDTH, HEIGHT = 204, 62
_COLUMN, _ROW = 284, 76


@dataclass(eq=False)
class Box:
    kind: str
    title: str
    detail: str
    column: int
    y: float = 0

    @property
    def x(self) -> int:
        return self.column * _COLUMN + 1


@dataclass
class Graph:
    boxes: list[Box]
    # SVG paths.
    edges: list[str]
    width: int
    height: int


def layout(routes: Sequence[Route]) -> Graph:
    boxes: dict[tuple[Configurable, int], Box] = {}
    links: dict[tuple[Box, Box], None] = {}
    last = 2 + max(len(route.transformers) for route in routes)

    def box(part: Configurable, kind: str, column: int, detail: str = "") -> Box:
        detail = "" if detail == label_of(part) else detail
        # By column as well, so that a transformer used at two depths makes no loop.
        return boxes.setdefault((part, column), Box(kind, label_of(part), detail, column))

    for route in routes:
        path = [box(route.extractor, "extractor", 1)]
        path += [box(t, "transformer", i) for i, t in enumerate(route.transformers, 2)]
        target = getattr(route.loader, "table", None) or route.loader.make_destination().place
        path.append(box(route.loader, "loader", last, str(target)))
        parts = parts_of(route.extractor)
        inputs = [box(p, "source", 0, _selection(p)) for p in parts if isinstance(p, Source)]
        # An API that finds its sources at run time stands for them.
        inputs += [box(part, "API", 0) for part in parts if _discovers(part)]
        links |= dict.fromkeys([*((start, path[0]) for start in inputs), *pairwise(path)])

    columns: dict[int, list[Box]] = defaultdict(list)
    for one in boxes.values():
        columns[one.column].append(one)
    height = max(map(len, columns.values())) * _ROW
    for column in columns.values():
        for row, one in enumerate(column):
            one.y = (height - len(column) * _ROW + _ROW - HEIGHT) / 2 + row * _ROW
    edges = [_curve(start, end) for start, end in links]
    return Graph(list(boxes.values()), edges, last * _COLUMN + WIDTH + 2, height)


def _selection(source: Source) -> str:
    """Sources often share a folder, and differ only in the files that they take."""
    spec = spec_of(source)
    return " ".join([spec.url, *spec.selection().paths[:3], *as_list(source.glob)])


def _discovers(part: Configurable) -> bool:
    discover = getattr(type(part), "discover", None)
    return discover is not None and not discover.__module__.startswith("ketl.")


def _curve(start: Box, end: Box) -> str:
    x1, y1 = start.x + WIDTH, start.y + HEIGHT / 2
    x2, y2 = end.x - 7, end.y + HEIGHT / 2
    middle = (x1 + x2) / 2
    return f"M{x1} {y1:g}C{middle:g} {y1:g} {middle:g} {y2:g} {x2} {y2:g}"
