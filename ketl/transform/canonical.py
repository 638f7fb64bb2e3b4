"""Arrow arrays of any type, as the kinds of `ketl.columns`, without loss."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ketl import arrays
from ketl.arrays import Vector
from ketl.columns import DECIMAL_DIGITS, FLOAT_DIGITS, Column, Kind
from ketl.transform import statistics as st
from ketl.transform.cell_parser import ENDLESS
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
_FLAGS = {
    "null": 0,
    "text": st.TEXT,
    "boolean": st.BOOLEAN,
    "binary": st.BINARY,
    "time": st.TIME | st.SURE,
    "date": st.DATE | st.NAIVE,
    "timestamp": st.DATE | st.NAIVE | st.CLOCK,
    "instant": st.DATE | st.ZONED | st.CLOCK,
    "integer": st.NUMBER,
    "float": st.NUMBER | st.SURE,
    # A decimal stays one, even where a float would do.
    "decimal": st.NUMBER | st.SURE | st.INEXACT | st.BIG,
}
_POWERS = 10 ** np.arange(1, 20, dtype=np.uint64)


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
        return array.cast(Column("decimal").arrow) if kind == "integer" else spelled(array)


def spelled(array: pa.Array) -> pa.Array:
    """The values as text."""
    if types.is_decimal(array.type):
        # Arrow would write 0.0000001 as 1E-7.
        return arrays.strings([None if v is None else as_text(v) for v in array.to_pylist()])
    if types.is_timestamp(array.type) and array.type.tz:
        array = array.cast(pa.timestamp(array.type.unit, "UTC"))
    text = array.cast(pa.string())
    if types.is_timestamp(array.type) or types.is_time(array.type):
        return pc.replace_substring_regex(text, r"(?:\.0+|(\.\d*[1-9])0+)(Z?)$", r"\1\2")
    return text


def measure(array: pa.Array) -> Vector:
    """The statistics of each value of a canonical array, as `Cells.facts`."""
    kind = kind_of(array.type)
    facts = np.zeros((len(st.Statistics._fields), len(array)), np.int32)
    if array.null_count == len(array):
        return facts
    facts[0] = _FLAGS[kind]
    if kind == "integer":
        values = arrays.numbers(array, np.int64)
        facts[1] = np.searchsorted(_POWERS, np.abs(values).view(np.uint64), "right") + 1
        facts[0] |= (values < 0) * st.SURE | (facts[1] > FLOAT_DIGITS) * st.INEXACT
    elif kind == "float":
        facts[1], facts[2] = _float_sizes(arrays.numbers(array, np.float64))
    elif kind == "decimal":
        facts[1], facts[2] = column_of(array).digits, array.type.scale
    facts[3:] = facts[1:3]
    return np.multiply(facts, arrays.present(array), out=facts)


def _float_sizes(values: Vector) -> tuple[Vector, Vector]:
    """Enough digits for each float, should it have to share a column with decimals."""
    with np.errstate(all="ignore"):
        power = np.floor(np.log10(np.abs(values)))
        power = np.nan_to_num(power, neginf=0, posinf=ENDLESS)
        scale = np.maximum(17 - power, 1)
        for places in (6, 4, 2, 1):
            scale[(np.round(values, places) == values) & (power + places < FLOAT_DIGITS)] = places
    return np.maximum(power + 1, 1), scale


def column_of(array: pa.Array | pa.ChunkedArray) -> Column:
    """The type of a canonical array, with the digits that it holds."""
    kind = kind_of(array.type)
    if kind not in ("integer", "decimal"):
        return Column(kind)
    ends = [end for end in pc.min_max(array).as_py().values() if end is not None]
    digits = max((len(str(abs(int(end)))) for end in ends), default=0)
    scale = getattr(array.type, "scale", 0)
    return Column(kind, min(digits, DECIMAL_DIGITS - scale), scale)
