"""Arrow arrays of any type, as the kinds of `ketl.columns`, without loss."""

from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ketl import arrays
from ketl.columns import DECIMAL_DIGITS, Column, Kind
from ketl.values import as_text

_KINDS: dict[Kind, Any] = {
    "text": lambda t: types.is_string(t) or types.is_large_string(t) or types.is_string_view(t),
    "integer": types.is_integer,
    "float": types.is_floating,
    "null": types.is_null,
    "boolean": types.is_boolean,
    "decimal": types.is_decimal,
    "date": types.is_date,
    "time": types.is_time,
    "timestamp": lambda t: types.is_timestamp(t) and not t.tz,
    "instant": types.is_timestamp,
    "binary": lambda t: "binary" in str(t).partition("[")[0] and not types.is_nested(t),
}


@cache
def kind_of(arrow: pa.DataType) -> Kind:
    """Types that have no kind of their own, such as lists, are written as text."""
    return next((kind for kind, test in _KINDS.items() if test(arrow)), "text")


def canonical(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """NaN becomes null. Nanoseconds, and decimals of more than 38 digits, become text."""
    if types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    array = arrays.whole(column)
    arrow = array.type
    if types.is_string(arrow):
        return array
    if isinstance(arrow, pa.BaseExtensionType) and arrow.extension_name == "arrow.json":
        return canonical(array.storage)
    kind = kind_of(arrow)
    if kind == "text" and not _KINDS[kind](arrow):
        return arrays.strings([None if v is None else as_text(v) for v in array.to_pylist()])
    if kind == "float":
        if not types.is_float64(arrow):
            # By way of text, so that 0.1 stays 0.1.
            array = array.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
        return arrays.without(array, arrays.truths(pc.is_nan(array)))
    if kind == "decimal" and not 0 <= arrow.scale <= DECIMAL_DIGITS:
        return arrays.strings([None if v is None else as_text(v) for v in array.to_pylist()])
    try:
        return array.cast(Column(kind, scale=getattr(arrow, "scale", 0)).arrow)
    except pa.ArrowInvalid:
        return array.cast(Column("decimal").arrow) if kind == "integer" else arrays.as_text(array)


def column_of(array: pa.Array | pa.ChunkedArray) -> Column:
    """The type of a canonical array, with the digits that it holds."""
    kind = kind_of(array.type)
    if kind not in ("integer", "decimal"):
        return Column(kind)
    ends = [end for end in pc.min_max(array).as_py().values() if end is not None]
    digits = max((len(str(abs(int(end)))) for end in ends), default=0)
    scale = getattr(array.type, "scale", 0)
    return Column(kind, min(digits, DECIMAL_DIGITS - scale), scale)
