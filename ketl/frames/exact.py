"""Integers, booleans, decimals, times and bytes: exact values, whose gaps behave as NaN does."""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, pandas_dtype
from pyarrow import types

from ketl.frames.arithmetic import (
    WHOLE,
    Operator,
    as_arrow,
    calculate,
    inexact,
    integers,
    kind,
    with_operators,
)
from ketl.frames.long import LONG_GAP, is_long, with_plain_gaps
from ketl.frames.mixed import MixedArray

if TYPE_CHECKING:
    # The stubs leave out the methods that extension types implement.
    ArrowExtensionArray: Any
    ExtensionDtype: Any
else:
    from pandas.api.extensions import ExtensionDtype
    from pandas.arrays import ArrowExtensionArray

_IN_NUMPY = "biuf"
_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.absolute: pc.abs_checked,
    np.maximum: partial(pc.max_element_wise, skip_nulls=False),
    np.minimum: partial(pc.min_element_wise, skip_nulls=False),
}
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal"}


class ExactDtype(ExtensionDtype):  # type: ignore[misc]
    """Not an `ArrowDtype`, from which pandas derives its own Arrow columns, with `pd.NA` gaps."""

    _metadata = ("pyarrow_dtype",)

    def __init__(self, arrow: pa.DataType, beyond_numpy: bool = False) -> None:
        self.pyarrow_dtype = arrow
        # Whether NumPy could change a value: a long integer, or a boolean beside a gap.
        self.beyond_numpy = beyond_numpy
        self._arrow = cast(Any, pd.ArrowDtype(arrow))
        self.numpy_dtype = self._arrow.numpy_dtype

    @property
    def name(self) -> str:
        """pandera knows the type by it, and pandas the hash table for an index."""
        return str(self._arrow.name)

    @property
    def kind(self) -> str:
        return str(self.numpy_dtype.kind)

    @property
    def itemsize(self) -> int:
        return int(self._arrow.itemsize)

    @property
    def type(self) -> Any:
        return self.numpy_dtype.type if self.kind in _IN_NUMPY else self._arrow.type

    @property
    def _is_numeric(self) -> bool:
        return self.kind in _IN_NUMPY or types.is_decimal(self.pyarrow_dtype)

    @property
    def _is_boolean(self) -> bool:
        return self.kind == "b"

    def __repr__(self) -> str:
        return self.name

    def __str__(self) -> str:
        """DuckDB, polars and Parquet's metadata know a column by this."""
        if self.kind not in _IN_NUMPY:
            return "object"
        empty = np.empty(0, self.numpy_dtype)
        return str((pd.array(empty) if self.beyond_numpy else empty).dtype)

    def __eq__(self, other: object) -> bool:
        """It equals "int64" and `int`, but not NumPy's dtype, which pandas would take it for."""
        if isinstance(other, ExactDtype):
            return bool(self.pyarrow_dtype == other.pyarrow_dtype)
        if isinstance(other, str):
            return other == self.name or (self.kind in _IN_NUMPY and self.numpy_dtype == other)
        return isinstance(other, type) and self.kind in "bi" and self.numpy_dtype == other

    def __hash__(self) -> int:
        return hash(self.name)

    def construct_array_type(self) -> Any:
        return ExactArray

    def _get_common_dtype(self, dtypes: list[Any]) -> Any:
        """Floats are held in Arrow too. Beside long integers, only objects round nothing."""
        plain = [getattr(each, "numpy_dtype", each) for each in dtypes]
        kinds = {each.kind if isinstance(each, np.dtype) else "O" for each in plain}
        long = any(getattr(each, "beyond_numpy", False) for each in dtypes)
        if kinds == {"b"} or kinds <= set("iu" if long else "iuf"):
            return ExactDtype(pa.from_numpy_dtype(np.result_type(*plain)), long)
        return None


_dtype = lru_cache(ExactDtype)


def _as_in_numpy(name: str) -> Callable[..., Any]:
    """`.values` and `.unique()` give this array to code that expects NumPy's."""
    return lambda self, *args, **options: getattr(self.to_numpy(), name)(*args, **options)


@with_operators
class ExactArray(ArrowExtensionArray):  # type: ignore[misc]
    """pandas keeps this class through its operations, so nothing global is patched."""

    sum, prod, mean, std, var = map(_as_in_numpy, ["sum", "prod", "mean", "std", "var"])
    min, max, cumsum = map(_as_in_numpy, ["min", "max", "cumsum"])
    reshape, flatten = map(_as_in_numpy, ["reshape", "flatten"])

    @cached_property
    def dtype(self) -> ExactDtype:
        arrow = as_arrow(self)
        gappy = types.is_boolean(arrow.type) and arrow.null_count > 0
        return _dtype(arrow.type, gappy or self.is_long)

    @cached_property
    def is_long(self) -> bool:
        """Whether a float could round an integer of it, or of the column that it is part of."""
        arrow = as_arrow(self)
        return types.is_signed_integer(arrow.type) and is_long(arrow)

    @property
    def gap(self) -> Any:
        return LONG_GAP if self.is_long else np.nan

    def _part(self, part: Any) -> Any:
        if isinstance(part, ExactArray) and as_arrow(part).type == as_arrow(self).type:
            part.is_long = self.is_long
        return part

    @property
    def _data(self) -> Any:
        """DuckDB reads a column's memory from this and `_mask`."""
        if self.dtype.kind not in _IN_NUMPY:
            return self.to_numpy(object)
        return self.to_numpy(self.dtype.numpy_dtype, na_value=self.dtype.type(0))

    @property
    def _mask(self) -> Any:
        return self.isna()

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> Any:
        arrow = pd.ArrowDtype(dtype.pyarrow_dtype) if isinstance(dtype, ExactDtype) else dtype
        return super()._from_sequence(scalars, dtype=arrow, copy=copy)

    def _values_for_factorize(self) -> tuple[Any, Any]:
        """`merge` matches these. Arrow would round long integers that have a gap."""
        return _objects(self).to_numpy() if self.is_long else as_arrow(self).to_numpy(), np.nan

    def _reduce(self, name: str, *, skipna: bool = True, **options: Any) -> Any:
        values = self
        if name in ("any", "all"):
            values = self if skipna else self.fillna(self.dtype.type(1))
        elif name not in ("min", "max"):
            values = _counting(self)
        result = super(ExactArray, values)._reduce(name, skipna=skipna, **options)
        if self.is_long and name in ("min", "max") and result is np.nan:
            return LONG_GAP
        # As NumPy's, so that `~` negates and `.round` exists. Python's integers never overflow.
        return np.array(result)[()] if isinstance(result, bool | float) else result

    def _accumulate(self, name: str, *, skipna: bool = True, **options: Any) -> Any:
        totals = super(ExactArray, _counting(self))._accumulate(name, skipna=skipna)
        return totals.astype(self.dtype) if name in ("cummin", "cummax") else totals

    def operate(self, op: Operator, left: Any, right: Any) -> Any:
        result = calculate(op, with_plain_gaps(left), with_plain_gaps(right), len(self))
        return ExactArray(result) if isinstance(result, pa.Array | pa.ChunkedArray) else result

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        bare = not options and not any(isinstance(each, pd.Series | pd.Index) for each in inputs)
        exact = _UFUNCS.get(ufunc) if bare and method == "__call__" else None
        if exact and {*map(kind, inputs)} == {"integer"}:
            return ExactArray(exact(*(integers(each, len(self)) for each in inputs)))
        try:
            return super().__array_ufunc__(ufunc, method, *inputs, **options)
        except TypeError:
            # Decimals and long integers reach NumPy as objects, which have no logarithm.
            if not bare or self.to_numpy().dtype != object:
                raise
            return getattr(ufunc, method)(*map(inexact, inputs))

    def __iter__(self) -> Iterator[Any]:
        gap = self.gap
        return (gap if value is pd.NA else value for value in super().__iter__())

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        if isinstance(found, bool) and not as_arrow(self).null_count:
            return np.bool_(found)  # As after `pd.read_csv`, so that `~` negates it.
        return self.gap if found is pd.NA else self._part(found)

    def __setitem__(self, key: Any, value: Any) -> None:
        # `where` and `replace` assign to a fresh copy, whose dtype nothing has relied on yet.
        fresh, value = "dtype" not in vars(self), with_plain_gaps(value)
        if (wider := _holding(self, value)) is self:
            super().__setitem__(key, value)
            if not vars(self).get("is_long"):
                vars(self).pop("is_long", None)
        elif fresh:
            wider[key] = value
            self.__class__, self.__dict__ = type(wider), vars(wider)
        else:
            plain = wider.dtype.numpy_dtype if isinstance(wider, ExactArray) else "object"
            advice = f'use .astype("{plain}") first'
            raise TypeError(f"A column of {self.dtype.name} cannot hold this value: {advice}")

    def to_numpy(self, dtype: Any = None, *args: Any, **options: Any) -> Any:
        """Integers with gaps are floats, as after `pd.read_csv`, unless that would round one."""
        if types.is_nested(as_arrow(self).type):
            # What `agg(list)` gives. Arrow would make an array of each list.
            return np.fromiter(self, object)
        if dtype is None and as_arrow(self).null_count and self.is_long:
            dtype = object
        if self.is_long and not args and dtype is not None and np.dtype(dtype) == object:
            options.setdefault("na_value", LONG_GAP)
        return super().to_numpy(dtype, *args, **options)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = pandas_dtype(dtype)
        if self.dtype.kind == "f" and isinstance(dtype, ExactDtype) and dtype.kind == "i":
            # `merge` counts on this dropping the fraction, as NumPy does.
            return ExactArray(pc.trunc(as_arrow(self)).cast(dtype.pyarrow_dtype))
        return super().astype(dtype, copy)

    def copy(self) -> Any:
        return self._part(super().copy())

    def view(self, dtype: Any = None) -> Any:
        return self._part(super().view(dtype))

    def fillna(self, value: Any, limit: int | None = None, copy: bool = True) -> Any:
        return self._for(value).fillna(value, limit, copy)

    def shift(self, periods: int = 1, fill_value: Any = None) -> Any:
        return self._for(fill_value).shift(periods, fill_value)

    def take(self, indices: Any, allow_fill: bool = False, fill_value: Any = None) -> Any:
        taken = self._for(fill_value).take(indices, allow_fill, fill_value)
        return self._part(taken) if pd.isna(fill_value) else taken

    def _for(self, value: Any) -> Any:
        """What can take the value: Arrow's own methods, or a wider array."""
        wider = self if value is None else _holding(self, value)
        return super() if wider is self else wider

    def value_counts(self, dropna: bool = True) -> Any:
        return super().value_counts(dropna).astype("int64")

    def isin(self, values: Any) -> Any:
        if kind(self) == infer_dtype(values, skipna=False) == "integer":
            return np.array(pc.is_in(as_arrow(self), as_arrow(values)))
        floats = kind(self) == "decimal" and kind(values) in ("floating", "mixed-integer-float")
        held = pd.Series(inexact(self)) if floats else _objects(self)
        found = held.isin(values).to_numpy(copy=True)
        wants_gap = self.is_long and any(value is LONG_GAP for value in values)
        return found | self.isna() if wants_gap else found

    def map(self, mapper: Any, na_action: Any = None) -> Any:
        if not callable(mapper):
            return _objects(self).map(mapper, na_action).to_numpy(copy=True)
        results = [v if na_action and v is self.gap else mapper(v) for v in self.to_numpy(object)]
        results = [np.nan if v is LONG_GAP else v for v in results] if self.is_long else results
        # pandas would make floats of integers that have a gap among them.
        mapped = pd.Series(results, dtype=object)
        if kind(mapped) == "integer" and mapped.dropna().abs().max() < 2**63:
            return ExactArray(as_arrow(mapped))
        return mapped.infer_objects().to_numpy(copy=True)


def _objects(array: ExactArray) -> "pd.Series[Any]":
    return pd.Series(array.to_numpy(object, na_value=np.nan), dtype=object)


def _counting(array: ExactArray) -> ExactArray:
    """Booleans as integers, since Arrow does no arithmetic on them."""
    return ExactArray(as_arrow(array).cast(pa.int64())) if kind(array) == "boolean" else array


def _holding(array: ExactArray, value: Any) -> Any:
    """The array, or a wider one if it could not hold the value. Arrow would drop a fraction."""
    held, given = kind(array), kind(value)
    if held == given or (held == "mixed" and given != "string") or np.all(pd.isna(value)):
        return array
    if given not in _NUMBERS:
        return MixedArray(array.to_numpy(object, copy=True, na_value=np.nan))
    if held in WHOLE and given != "integer":
        numbers = pd.Series(inexact(value)).astype(float).dropna()
        if ((numbers % 1 != 0) | (numbers.abs() >= 2**63)).any():
            return ExactArray(as_arrow(array).cast(pa.float64()))
    return _counting(array)
