"""Writing each format, and giving files that are already written other columns."""

from __future__ import annotations

import base64
import json
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ketl.columns import Columns, conform
from ketl.load.partitions import DICTIONARY_BYTES, row_groups

if TYPE_CHECKING:
    import pyarrow as pa

# Apostrophes in front are included, so that taking one off again always gives the original.
_FORMULA = r"^('*(?:\s*[=+\-@]|[\t\r]))"
_HARMLESS = r"^[+-]?[0-9]*\.?[0-9]*$"


class Writer(ABC):
    # Whether a partition's columns are left to the names of its folders.
    drops_partitions: ClassVar[bool] = False

    @abstractmethod
    def signature(self, columns: Columns) -> Any:
        """The part of a schema that shows in a file. Where it differs, files are rewritten."""

    @abstractmethod
    def write(self, tables: Iterable[pa.Table], columns: Columns, target: Path) -> None: ...

    @abstractmethod
    def rewrite(self, sources: Sequence[Path], columns: Columns, target: Path) -> None:
        """Join files that `write` made, under these columns."""


@dataclass(frozen=True)
class Parquet(Writer):
    compression: str

    drops_partitions = True

    def signature(self, columns: Columns) -> Any:
        return [
            (name, c.kind, c.scale if c.kind == "decimal" else 0) for name, c in columns.items()
        ]

    def write(self, tables: Iterable[pa.Table], columns: Columns, target: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = pa.schema([(name, column.arrow) for name, column in columns.items()])
        with (
            pa.OSFile(str(target), "wb") as sink,
            pq.ParquetWriter(
                sink,
                schema,
                compression=self.compression,
                dictionary_pagesize_limit=DICTIONARY_BYTES,
            ) as writer,
        ):
            for group in row_groups(conform(table, columns) for table in tables):
                writer.write_table(group)
                del group  # Before the next is read.

    def rewrite(self, sources: Sequence[Path], columns: Columns, target: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        def tables() -> Iterator[pa.Table]:
            for source in sources:
                with pa.OSFile(str(source)) as opened:
                    file = pq.ParquetFile(opened)
                    yield from map(file.read_row_group, range(file.num_row_groups))

        self.write(tables(), columns, target)


@dataclass(frozen=True)
class CSV(Writer):
    delimiter: str
    escape_formulas: bool

    def signature(self, columns: Columns) -> Any:
        return list(columns)

    def write(self, tables: Iterable[pa.Table], columns: Columns, target: Path) -> None:
        import pyarrow as pa
        import pyarrow.csv

        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=self.delimiter)
        with target.open("wb") as sink:
            sink.write(self._line(self._header(columns)))
            for table in tables if columns else ():
                cells = [self._cells(array) for array in conform(table, columns).columns]
                if len(cells) == 1 and cells[0].null_count:
                    # Readers skip a blank line, and would lose the row.
                    cells = [cells[0].cast(pa.string()).fill_null("")]
                pyarrow.csv.write_csv(pa.table(cells, names=list(columns)), sink, options)

    def rewrite(self, sources: Sequence[Path], columns: Columns, target: Path) -> None:
        header = self._header(columns)
        with target.open("wb") as sink:
            sink.write(self._line(header))
            for source in sources:
                records = self._records(source)
                names = next(records, [])
                for record in records:
                    cells = dict(zip(names, record, strict=True))
                    sink.write(self._line([cells.get(name, b"") for name in header]) or b'""\n')

    def _line(self, cells: list[bytes]) -> bytes:
        line = self.delimiter.encode().join(cells)
        return line and line + b"\n"

    def _header(self, columns: Columns) -> list[bytes]:
        from ketl.arrays import strings

        names = self._cells(strings(list(columns))).to_pylist()
        return [b'"' + name.encode().replace(b'"', b'""') + b'"' for name in names]

    def _records(self, source: Path) -> Iterator[list[bytes]]:
        """Cells exactly as written, since a parser would take an empty text for a null."""
        delimiter = re.escape(self.delimiter.encode())
        cell = re.compile(rb'((?:"[^"]*")+|[^%b]*)%b' % (delimiter, delimiter))
        lines, quotes = [], 0
        with source.open("rb") as file:
            for line in file:
                lines.append(line)
                quotes += line.count(b'"')
                if quotes % 2 == 0:
                    yield cell.findall(b"".join(lines)[:-1] + self.delimiter.encode())
                    lines = []

    def _cells(self, array: Any) -> Any:
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        from ketl import arrays

        array = _base64(arrays.whole(array))
        if not self.escape_formulas or array.type != pa.string():
            return array
        # Patterns are slow, and the first byte clears most values.
        data, bounds = arrays.content(array)
        first = data.take(bounds[:-1], mode="clip") if len(data) else data
        doubtful = (first <= ord(" ")) | np.isin(first, list(b"'=+-@"))
        if not doubtful.any():
            return array
        texts = array.filter(where := arrays.mask(doubtful))
        escaped = pc.replace_substring_regex(texts, _FORMULA, r"'\1", max_replacements=1)
        escaped = pc.if_else(pc.match_substring_regex(texts, _HARMLESS), texts, escaped)
        return pc.replace_with_mask(array, where, escaped)


@dataclass(frozen=True)
class JSONLines(Writer):
    def signature(self, columns: Columns) -> Any:
        return None  # Each line names its own fields.

    def write(self, tables: Iterable[pa.Table], columns: Columns, target: Path) -> None:
        import pyarrow.compute as pc

        keys = [json.dumps(name, ensure_ascii=False) for name in columns]
        with target.open("w", encoding="utf-8", newline="") as sink:
            for table in tables if columns else ():
                for batch in conform(table, columns).to_batches(10_000):
                    parts: list[Any] = []
                    for key, array in zip(keys, batch.columns, strict=True):
                        parts += [f"{',' if parts else '{'}{key}:", _json(array).fill_null("null")]
                    sink.writelines(pc.binary_join_element_wise(*parts, "}\n", "").to_pylist())

    def rewrite(self, sources: Sequence[Path], columns: Columns, target: Path) -> None:
        with target.open("wb") as sink:
            for source in sources:
                with source.open("rb") as file:
                    shutil.copyfileobj(file, sink)


def _json(array: pa.Array) -> pa.Array:
    """Each value as JSON text. Numbers keep every digit, which `json` cannot do for decimals."""
    import pyarrow as pa
    import pyarrow.compute as pc

    text = _base64(array).cast(pa.string())
    if array.type == pa.string():
        if pc.any(pc.match_substring_regex(text, r'["\\\x00-\x1f\x{85}\x{2028}\x{2029}]')).as_py():
            return pa.array([_quote(value) for value in text.to_pylist()], pa.string())
    elif pa.types.is_timestamp(array.type):
        text = pc.replace_substring(text, " ", "T")
    elif pa.types.is_floating(array.type):
        text = pc.replace_substring_regex(text, r"^(-?[0-9]+)$", r"\1.0")
        # JSON has no infinity and no NaN.
        return pc.replace_substring_regex(text, r"^(-?inf|nan)$", r'"\1"')
    elif not pa.types.is_temporal(array.type) and array.type != pa.binary():
        return text
    return pc.binary_join_element_wise('"', text, '"', "")


def _quote(text: str | None) -> str:
    quoted = json.dumps(text, ensure_ascii=False)
    # Some readers end a line at these.
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", quoted)


def _base64(array: Any) -> Any:
    import pyarrow as pa

    if array.type != pa.binary():
        return array
    values = [None if v is None else base64.b64encode(v).decode() for v in array.to_pylist()]
    return pa.array(values, pa.string())
