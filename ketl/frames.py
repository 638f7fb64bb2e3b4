"""The frames that users' code gets: Arrow-backed, with the traps in pandas' Arrow arrays mended.

pandas keeps an array's class through its operations, so nothing global is patched. Some of these
methods are private to pandas: tests/transform/test_frames.py fails if one is no longer called.
"""

import operator
from contextlib import suppress
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import types

if TYPE_CHECKING:
    # The stubs leave out the methods that extension arrays override.
    ArrowExtensionArray: Any
    ArrowStringArray: Any
else:
    from pandas.arrays import ArrowExtensionArray, ArrowStringArray


def to_frame(table: pa.Table) -> pd.DataFrame:
    arrays = (Text(each) if types.is_string(each.type) else Values(each) for each in table.columns)
    columns = dict(zip(table.column_names, arrays, strict=True))
    return pd.DataFrame(columns, index=pd.RangeIndex(table.num_rows), copy=False)


class Text(ArrowStringArray):  # type: ignore[misc]
    """pandas' own Arrow strings, for which all of `.str` and `pd.to_numeric` work."""

    def _cmp_method(self, other: Any, op: Any) -> Any:
        return _truths(super()._cmp_method(other, op), op is operator.ne)

    def _convert_bool_result(self, *args: Any, **options: Any) -> Any:
        return _truths(super()._convert_bool_result(*args, **options))


class Values(ArrowExtensionArray):  # type: ignore[misc]
    """Numbers, dates and booleans."""

    def _cmp_method(self, other: Any, op: Any) -> Any:
        if self.dtype.kind == "M" and isinstance(other, str | date | np.datetime64):
            # pandas finds a date unequal to every string and timestamp, without a word.
            zone = getattr(self.dtype.pyarrow_dtype, "tz", None)
            with suppress(ValueError):  # As when `frame.replace` looks for a word everywhere.
                other = pd.Timestamp(other)
                other = other.tz_localize(zone) if zone and not other.tz else other
        result = ArrowExtensionArray._cmp_method(_timed(self), _timed(other), op)
        return _truths(result, op is operator.ne)

    def __mod__(self, other: Any) -> Any:
        return _remainder(self, other)

    def __rmod__(self, other: Any) -> Any:
        return _remainder(other, self)

    def _dt_strftime(self, format: str) -> Any:
        # Arrow's %S brings six decimals, and it has no %f.
        if not any(code in format for code in ("%S", "%T", "%X", "%f")):
            return Text(super()._dt_strftime(format).__arrow_array__())
        moments = pa.array(self).to_pandas(date_as_object=False)
        return Text(pa.array(moments.dt.strftime(format), pa.large_string()))

    # Arrow cuts the fraction off a value that is put among integers.

    def fillna(self, value: Any, *args: Any, **options: Any) -> Any:
        return ArrowExtensionArray.fillna(self._holding(value), value, *args, **options)

    def shift(self, periods: int = 1, fill_value: Any = None) -> Any:
        return ArrowExtensionArray.shift(self._holding(fill_value), periods, fill_value)

    def _where(self, mask: Any, value: Any) -> Any:
        return ArrowExtensionArray._where(self._holding(value), mask, value)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._would_cut(value):
            raise TypeError('A column of integers holds no fraction: use .astype("Float64") first')
        super().__setitem__(key, value)

    def _holding(self, value: Any) -> Any:
        return Values(pa.array(self).cast(pa.float64())) if self._would_cut(value) else self

    def _would_cut(self, value: Any) -> bool:
        if self.dtype.kind not in "iu":
            return False
        given = pd.Series(value if np.ndim(value) else [value])
        numbers = pd.to_numeric(given, errors="coerce")
        return numbers.dtype.kind == "f" and bool((numbers.astype(float) % 1 > 0).any())


def _truths(result: Any, gaps: bool = False) -> Any:
    """Plain booleans, as NaN gives. With nulls, `frame[frame.a != 1]` would lose their rows."""
    if isinstance(result, pd.api.extensions.ExtensionArray):
        return result.to_numpy(bool, na_value=gaps)
    return result


def _timed(values: Any) -> Any:
    if isinstance(values, ArrowExtensionArray) and values.dtype.type is date:
        return Values(pa.array(values).cast(pa.timestamp("us")))
    return values


def _remainder(left: Any, right: Any) -> Any:
    """pandas has no % for Arrow arrays. This one has Python's signs, and is null for 0."""
    size = len(left if isinstance(left, Values) else right)
    left, right = (
        Values(pa.array(each, from_pandas=True) if np.ndim(each) else pa.repeat(each, size))
        for each in (left, right)
    )
    gaps = left.isna() | right.isna() | (right == 0)
    rest = np.mod(left._where(~gaps, 1).to_numpy(), right._where(~gaps, 1).to_numpy())
    return Values(pa.array(rest, mask=gaps, from_pandas=True))
