"""The column types that pass from transformers to loaders, and how they widen without loss."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa

# "null" is undecided. "timestamp" has no zone, and "instant" is UTC.
Kind = Literal[
    "null", "boolean", "integer", "float", "decimal", "text",
    "date", "time", "timestamp", "instant", "binary",
]  # fmt: skip

FILE_COLUMN = "_ketl_file"
# A child row's parent is the row with that id, and its position is its place in their list.
ROW_COLUMN, PARENT_COLUMN, POSITION_COLUMN = "_ketl_row", "_ketl_parent", "_ketl_position"
FLOAT_DIGITS = 15
DECIMAL_DIGITS = 38


class Column(NamedTuple):
    kind: Kind
    # For integers and decimals, the most digits seen before the point and after it.
    digits: int = 0
    scale: int = 0

    @property
    def arrow(self) -> pa.DataType:
        return _arrow(self.kind, self.scale)


@cache
def _arrow(kind: Kind, scale: int) -> pa.DataType:
    import pyarrow as pa

    match kind:
        case "decimal":
            return pa.decimal128(DECIMAL_DIGITS, scale)
        case "timestamp" | "instant":
            return pa.timestamp("us", "UTC" if kind == "instant" else None)
    aliases = {"integer": "int64", "float": "double", "text": "string", "date": "date32"}
    return pa.type_for_alias((aliases | {"time": "time64[us]"}).get(kind, kind))


Columns = Mapping[str, Column]
LINK_COLUMNS: Columns = {
    PARENT_COLUMN: Column("integer", 19),
    POSITION_COLUMN: Column("integer", 10),
    ROW_COLUMN: Column("integer", 19),
}


def widen(held: Column, new: Column) -> Column | None:
    """The type that a column of `held` needs to take `new` as well, or None if it must refuse."""
    kinds = (held.kind, new.kind)
    if "null" in kinds:
        return new if held.kind == "null" else held
    if {*kinds} <= {"integer", "decimal"}:
        digits, scale = max(held.digits, new.digits), max(held.scale, new.scale)
        kind: Kind = "decimal" if "decimal" in kinds else "integer"
        return Column(kind, digits, scale) if digits + scale <= DECIMAL_DIGITS else None
    if {*kinds} == {"integer", "float"}:
        return Column("float") if max(held.digits, new.digits) <= FLOAT_DIGITS else None
    if held.kind == new.kind or kinds == ("timestamp", "date"):
        return held
    return held if held.kind == "text" and new.kind != "binary" else None


def unify(many: Iterable[Columns]) -> dict[str, Column]:
    """Columns that hold all of these, for a table with no types yet. Order changes no type."""
    seen: dict[str, set[Column]] = {}
    for name, column in dict.fromkeys(chain.from_iterable(each.items() for each in many)):
        seen.setdefault(name, set()).add(column)
    return {name: _common(found) for name, found in seen.items()}


def _common(found: set[Column]) -> Column:
    common: Column | None = Column("null")
    # Floats go last, so that they meet the longest integer.
    for column in sorted(found, key=lambda c: (c.kind == "float", c.kind == "date", c.kind)):
        common = common and widen(common, column)
    return common or Column("text")


def conform(table: pa.Table, columns: Columns) -> pa.Table:
    """The table with exactly these columns, which must be at least as wide as its own."""
    import pyarrow as pa

    schema = pa.schema([(name, column.arrow) for name, column in columns.items()])
    if table.schema.equals(schema):
        return table
    present = set(table.column_names)
    arrays = [
        cast(table[f.name], f.type) if f.name in present else pa.nulls(table.num_rows, f.type)
        for f in schema
    ]
    return pa.table(arrays, schema=schema)


def cast(values: pa.ChunkedArray, to: pa.DataType) -> pa.ChunkedArray:
    import pyarrow as pa

    if values.null_count == len(values):
        # Arrow has no cast between most types, even for a column with no value.
        return pa.chunked_array([pa.nulls(len(values), to)])
    if pa.types.is_integer(values.type) and pa.types.is_decimal(to):
        # Arrow judges this cast by the type's 19 digits, and between decimals by the values.
        values = values.cast(pa.decimal128(19, 0))
    return values.cast(to)


@lru_cache(maxsize=4096)
def normalize(name: str) -> str:
    kept: list[str] = []
    for char in unicodedata.normalize("NFC", name.lower()):
        is_mark = unicodedata.category(char)[0] == "M" and kept and kept[-1] != " "
        kept.append(char if char.isalnum() or is_mark else " ")
    return "_".join("".join(kept).split())
