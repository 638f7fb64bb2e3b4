"""The frames that hooks get: Arrow-backed, with the gaps in pandas' Arrow arrays mended.

pandas keeps an array's class through its operations, so nothing global is patched.
"""

import operator
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

if TYPE_CHECKING:
    # The stubs leave out the methods that extension arrays override.
    ArrowExtensionArray = ArrowStringArray = Any
else:
    from pandas.arrays import ArrowExtensionArray, ArrowStringArray


def frame_of(table: pa.Table) -> pd.DataFrame:
    columns = dict(zip(table.column_names, map(_column, table.columns), strict=True))
    return pd.DataFrame(columns, index=pd.RangeIndex(table.num_rows), copy=False)


def _column(values: pa.ChunkedArray) -> Any:
    if types.is_null(values.type):
        # Undecided. NaN objects allow both arithmetic and `.str`.
        return pd.Series(np.nan, index=pd.RangeIndex(len(values)), dtype=object)
    return Text(values) if types.is_string(values.type) else Values(values)


class Values(ArrowExtensionArray):
    """Numbers, dates and booleans."""

    def _arith_method(self, other: Any, op: Any) -> Any:
        name = op.__name__
        if name in ("divmod", "rdivmod"):
            left, right = (self, other) if name == "divmod" else (other, self)
            return left // right, left % right
        own, other = _counted(self), _counted(other)
        if name not in ("mod", "rmod", "floordiv", "rfloordiv") or own.dtype.kind not in "iufO":
            return ArrowExtensionArray._arith_method(own, other, op)
        other = self._box_pa(other)
        other = Values(pa.repeat(other, len(self)) if isinstance(other, pa.Scalar) else other)
        if types.is_null(other._pa_array.type):
            return Values(pa.nulls(len(self), own._pa_array.type))
        left, right = (other, own) if name.startswith("r") else (own, other)
        right = right._where((right != 0).to_numpy(bool, na_value=False), None)
        if name.endswith("floordiv"):
            return ArrowExtensionArray._arith_method(left, right, operator.floordiv)
        rest = np.mod(left.fillna(1).to_numpy(), right.fillna(1).to_numpy())
        return Values(pa.array(rest, mask=left.isna() | right.isna(), from_pandas=True))

    def _accumulate(self, name: str, **options: Any) -> Any:
        own = _counted(self) if name == "cumsum" else self
        return ArrowExtensionArray._accumulate(own, name, **options)

    def _cmp_method(self, other: Any, op: Any) -> Any:
        own, arrow = self, self._pa_array.type
        if types.is_date(arrow) or types.is_timestamp(arrow):
            # pandas finds a date unequal to every string and timestamp, without a word.
            zone = getattr(arrow, "tz", None)
            own = _timed(self)
            if isinstance(other, str | date | np.datetime64):
                other = pd.Timestamp(other)
                other = other.tz_localize(zone) if zone and not other.tz else other
            other = _timed(other)
        return Mask(ArrowExtensionArray._cmp_method(own, other, op)._pa_array)

    def fillna(self, value: Any, *args: Any, **options: Any) -> Any:
        return ArrowExtensionArray.fillna(self._holding(value), value, *args, **options)

    def _where(self, mask: Any, value: Any) -> Any:
        return ArrowExtensionArray._where(self._holding(value), mask, value)

    def _holding(self, value: Any) -> Any:
        """As floats, if these are integers and the value has a fraction."""
        widen = self.dtype.kind in "iu" and _has_fraction(value)
        return Values(self._pa_array.cast(pa.float64())) if widen else self

    def _validate_setitem_value(self, value: Any) -> Any:
        # Arrow would drop the fraction, and a column cannot change its type in place.
        if self.dtype.kind in "iu" and _has_fraction(value):
            raise TypeError('A column of integers holds no fraction: use .astype("Float64") first')
        return super()._validate_setitem_value(value)


class Mask(Values):
    """The result of a comparison. To `np.where`, as to `frame[mask]`, its nulls are false."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self.dtype.kind == "b" and dtype in (None, bool):
            return self.to_numpy(bool, na_value=False)
        return super().__array__(dtype, copy)


class Text(ArrowStringArray):
    """pandas' own Arrow strings, for which all of `.str` and `pd.to_numeric` work."""

    def _cmp_method(self, other: Any, op: Any) -> Any:
        return _mask(super()._cmp_method(other, op))

    def _convert_bool_result(self, *args: Any, **options: Any) -> Any:
        return _mask(super()._convert_bool_result(*args, **options))


def _mask(truths: Any) -> Any:
    return (
        Mask(pa.array(truths)) if isinstance(truths, pd.api.extensions.ExtensionArray) else truths
    )


def _counted(values: Any) -> Any:
    return _cast(values, types.is_boolean, pa.int64())


def _timed(values: Any) -> Any:
    return _cast(values, types.is_date, pa.timestamp("us"))


def _cast(values: Any, test: Any, arrow: pa.DataType) -> Any:
    if isinstance(values, ArrowExtensionArray) and test(values._pa_array.type):
        return Values(values._pa_array.cast(arrow))
    return values


def _has_fraction(value: Any) -> bool:
    if pd.api.types.is_float(value):
        return not (np.isnan(value) or float(value).is_integer())
    if not pd.api.types.is_float_dtype(getattr(value, "dtype", None)):
        return False
    numbers = pa.array(value, from_pandas=True)
    return bool(pc.any(pc.not_equal(numbers, pc.floor(numbers))).as_py())
