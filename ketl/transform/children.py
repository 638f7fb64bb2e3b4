"""Turning the lists in a file's final rows, which are JSON text, into child tables."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector
from ketl.columns import (
    LINK_COLUMNS,
    PARENT_COLUMN,
    POSITION_COLUMN,
    ROW_COLUMN,
    conform,
    normalize,
)
from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.json_scan import list_items
from ketl.formats.options import JSONOptions
from ketl.formats.raw import Chunk
from ketl.formats.registry import Reader
from ketl.formats.templates import joined, replaced
from ketl.rows import Rows, Seed, write_part
from ketl.settings import as_list, suggest
from ketl.transform.conversion import typed
from ketl.transform.inputs import discard
from ketl.transform.names import ColumnSettings
from ketl.transform.profiles import Profiler
from ketl.transform.row_ids import hash_rows, numbered, repeats
from ketl.transform.schema import decide
from ketl.transform.transformer import Transformer, column_settings, reader_of
from ketl.values import as_text

_LIMITS = ("chunk_bytes", "max_row_bytes", "max_columns", "max_depth")
# Paths below one table, or True for every list.
_Wanted = Collection[str] | Literal[True]


def split(
    transformer: Transformer, file: CachedFile, rows: Rows, seed: Seed, scratch: Path
) -> Rows:
    if not rows.columns:
        return rows
    hashes = hash_rows((conform(table, rows.columns) for table in rows.tables()), seed.text)
    earlier = repeats(hashes)
    ids = numbered(hashes, np.zeros_like(earlier) if seed.collapses else earlier, "")
    fertile = earlier == 0 if seed.collapses else np.ones(len(ids), bool)
    splitter = _Splitter(transformer, file, scratch)
    wanted: _Wanted = True if transformer.children is True else as_list(transformer.children)
    parent = splitter.split("", rows, {ROW_COLUMN: ids}, fertile, wanted)
    children = dict(sorted(splitter.children.items()))
    return replace(parent, children=children, notes=(*rows.notes, *splitter.notes))


class _UntypedReader(Reader):
    """For lists from a format in which every value is text, so that quotes say nothing."""

    def chunks(self, file: CachedFile) -> Iterator[Chunk]:
        for chunk in super().chunks(file):
            yield replace(chunk, text=frozenset(), plain=frozenset())


class _Splitter:
    def __init__(self, transformer: Transformer, file: CachedFile, scratch: Path) -> None:
        self._transformer, self._file, self._scratch = transformer, file, scratch
        self.children: dict[str, Rows] = {}
        self.notes: list[str] = []

    def split(
        self, path: str, rows: Rows, ids: Mapping[str, Vector], fertile: Vector, wanted: _Wanted
    ) -> Rows:
        """The rows with these ids and without their lists. Only `fertile` ones get children."""
        taken = set()
        for name, below in self._lists(path, rows, wanted).items():
            own = f"{path}.{name.replace('.', '_')}".removeprefix(".")
            made = self._child(own, _column(rows, name), fertile, named=wanted is not True)
            if made is None:
                continue
            child, owners, positions = made
            parents = ids[ROW_COLUMN][owners]
            links = {PARENT_COLUMN: parents, POSITION_COLUMN: positions}
            links[ROW_COLUMN] = numbered(parents, positions, own)
            result = self.split(own, child, links, np.ones(child.count, bool), below)
            discard(child.parts)
            self._add(own, result)
            taken.add(name)

        parts, start = [], 0
        for part, table in zip(rows.parts, rows.tables(), strict=True):
            table = table.drop_columns([name for name in table.column_names if name in taken])
            end = start + part.length
            added = [arrays.integers(values[start:end]) for values in ids.values()]
            table = pa.Table.from_arrays([*table.columns, *added], [*table.column_names, *ids])
            parts.append(write_part(table, self._scratch))
            start = end
        columns = {name: column for name, column in rows.columns.items() if name not in taken}
        columns |= {name: LINK_COLUMNS[name] for name in ids}
        return replace(rows, columns=columns, parts=tuple(parts))

    def _add(self, path: str, rows: Rows) -> None:
        for other in self.children:
            if other.replace(".", "_").lower() == path.replace(".", "_").lower():
                raise ReadError(
                    f"{self._file.label}: the lists {other!r} and {path!r} would share one child "
                    "table. Give one of them another name in `rename`."
                )
        self.children[path] = rows

    def _lists(self, path: str, rows: Rows, wanted: _Wanted) -> Mapping[str, _Wanted]:
        """The columns that may hold lists, each with the paths that are wanted below it."""
        if wanted is True:
            return {name: True for name, column in rows.columns.items() if column.kind == "text"}
        found: dict[str, list[str]] = {}
        known = {normalize(name): name for name in rows.columns} | {n: n for n in rows.columns}
        for each in wanted:
            # A point may also lead into an object, whose keys are this table's columns.
            steps = each.split(".")
            for end in range(len(steps), 0, -1):
                head = ".".join(steps[:end])
                if name := known.get(head) or known.get(normalize(head)):
                    rest = ".".join(steps[end:])
                    found.setdefault(name, []).extend([rest] if rest else [])
                    break
            else:
                if rows.count:
                    full = f"{path}.{each}".removeprefix(".")
                    hint = suggest(each, rows.columns)
                    self.notes.append(f"`children` names {full!r}, which it lacks. {hint}")
        return found

    def _child(
        self, path: str, columns: Iterator[pa.Array], fertile: Vector, named: bool
    ) -> tuple[Rows, Vector, Vector] | None:
        """The items' rows, and for each its parent's place and its position. None if no lists."""
        start, any_lists = 0, named
        places = [np.zeros((3, 0), np.int64)]
        with tempfile.NamedTemporaryFile(dir=self._scratch, suffix=".jsonl") as lines:
            for values in columns:
                given = arrays.present(values) & fertile[start : start + len(values)]
                if given.any():
                    found = self._items(path, values.filter(arrays.mask(given)), named)
                    if found is None:
                        return None
                    items, owners, positions = found
                    empty = arrays.truths(pc.is_in(items, arrays.strings(["{}", "null"])))
                    lines.write(_as_lines(items.filter(arrays.mask(~empty))))
                    places.append(
                        np.stack([start + np.flatnonzero(given)[owners], positions, empty])
                    )
                    any_lists = True
                start += len(values)
            if not any_lists:
                return None
            lines.flush()
            rows = self._read(path, Path(lines.name)) if lines.tell() else Rows({}, 0)
        owners, positions, empty = np.concatenate(places, axis=1)
        # Items with nothing in them have no line, and come last.
        if blank := int(empty.sum()):
            nulls = pa.table({name: pa.nulls(blank) for name in [*rows.columns][:1]})
            part = write_part(nulls, self._scratch)._replace(length=blank)
            rows = replace(rows, count=rows.count + blank, parts=(*rows.parts, part))
        order = np.argsort(empty, kind="stable")
        return rows, owners[order], positions[order]

    def _items(
        self, path: str, values: pa.Array, named: bool
    ) -> tuple[pa.Array, Vector, Vector] | None:
        """A value that is no list is a list of one, in a column that `children` names."""
        texts = arrays.as_text(values)
        single = ~arrays.truths(pc.match_substring_regex(texts, r"^\s*\["))
        if single.any() and not named:
            return None
        if single.any():
            lone = values.filter(arrays.mask(single))
            texts = replaced(texts, [(single, _as_lists(lone))])
        found = list_items(texts)
        if found is None and named:
            while len(texts) > 1:
                half = texts[: len(texts) // 2]
                texts = texts[len(half) :] if list_items(half) else half
            raise ReadError(
                f"{self._file.label}: `children` names {path!r}, and its value "
                f"{texts[0].as_py()[:60]!r} is not a valid JSON list. Mend it in `transform`."
            )
        return found

    def _read(self, path: str, lines: Path) -> Rows:
        """As a file of JSON Lines, so that items are flattened and typed as records are."""
        file = CachedFile(
            source=self._file.source,
            path=f"{self._file.label}: the items of {path!r}, one on each line",
            url=self._file.url,
            sha256="",
            size=lines.stat().st_size,
            content=lines,
        )
        limits = {name: getattr(self._transformer, name) for name in _LIMITS}
        from_xml = reader_of(self._transformer).format_of(self._file) == "xml"
        kind = _UntypedReader if from_xml else Reader
        reader = kind("json_lines", JSONOptions(encoding="utf-8", **limits))
        settings = _settings_of(path, column_settings(self._transformer))
        profiler = Profiler(settings, reader, self._scratch)
        profile = profiler.one(file)
        rows = typed(profiler, file, profile, decide([replace(profile, hints={})], [], None))
        discard(set(profile.parts) - set(rows.parts))
        return rows


def _column(rows: Rows, name: str) -> Iterator[pa.Array]:
    for part, table in zip(rows.parts, rows.tables(), strict=True):
        has = name in table.column_names
        yield arrays.whole(table[name]) if has else pa.nulls(part.length)


def _as_lists(values: pa.Array) -> pa.Array:
    """The text of a list for each. An object is JSON text already, as a hook's dicts are."""
    if pa.types.is_string(values.type) or pa.types.is_temporal(values.type):
        texts: Sequence[str] = arrays.as_text(values).to_pylist()
        return arrays.strings([f"[{t}]" if t[:1] == "{" else as_text([t]) for t in texts])
    return pc.binary_join_element_wise("[", arrays.as_text(values), "]", "")


def _as_lines(items: pa.Array) -> bytes:
    bare = ~arrays.truths(pc.starts_with(items, "{"))
    if bare.any():
        before, after, nothing = arrays.strings(['{"value":', "}", ""])
        wrapped = pc.binary_join_element_wise(
            before, items.filter(arrays.mask(bare)), after, nothing
        )
        items = replaced(items, [(bare, wrapped)])
    return joined("", items, "\n") if len(items) else b""


def _settings_of(path: str, settings: ColumnSettings) -> ColumnSettings:
    """A setting names a child's column as `lines.qty`. Those about types also take `qty`."""
    depth = path.count(".") + 1

    def below(setting: Mapping[str, Any]) -> dict[str, Any]:
        splits = ((str(name).split("."), value) for name, value in setting.items())
        return {
            ".".join(steps[end:]): value
            for steps, value in splits
            for end in range(depth, len(steps))
            if normalize(".".join(steps[:end])) == normalize(path)
        }

    def inherited(setting: Any) -> Any:
        return {**setting, **below(setting)} if isinstance(setting, Mapping) else setting

    return settings._replace(
        rename=below(settings.rename or {}),
        columns=None,
        dtypes=inherited(settings.dtypes),
        na_values=inherited(settings.na_values),
        date_format=inherited(settings.date_format),
        max_bad_rows=0,
    )
