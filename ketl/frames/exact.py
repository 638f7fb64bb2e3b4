"""Integers, booleans, decimals, times and bytes: exact values, whose gaps behave as NaN does."""

import operator
from collections.abc import Callable, Iterator
from decimal import Decimal, localcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, is_list_like
from pyarrow import types

if TYPE_CHECKING:
    # The stubs leave out the methods that extension arrays override.
    ArrowExtensionArray: Any
else:
    from pandas.arrays import ArrowExtensionArray

# The product of two decimals of 38 digits.
_DECIMAL_PRECISION = 76
_COMPARISONS = {operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge}
_LOGIC = {operator.and_, operator.or_, operator.xor}
_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.absolute: pc.abs_checked,
    np.maximum: partial(pc.max_element_wise, skip_nulls=False),
    np.minimum: partial(pc.min_element_wise, skip_nulls=False),
}
_KINDS = {
    "integer": types.is_integer,
    "boolean": types.is_boolean,
    "floating": types.is_floating,
    "decimal": types.is_decimal,
    "string": lambda arrow: types.is_string(arrow) or types.is_large_string(arrow),
}
_WHOLE = {"integer", "boolean"}
_EXACT = _WHOLE | {"decimal"}
_FRACTIONS = {"floating", "mixed-integer-float", "decimal"}
_Operator = Callable[[Any, Any], Any]


class ExactDtype(pd.ArrowDtype):
    @property
    def na_value(self) -> Any:
        return np.nan

    def construct_array_type(self) -> type[Any]:
        return ExactArray


def _operator(op: _Operator, reflected: bool = False) -> _Operator:
    def method(self: Any, other: Any) -> Any:
        if isinstance(other, pd.Series | pd.DataFrame | pd.Index):
            return NotImplemented
        sides = (other, self) if reflected else (self, other)
        return _calculate(op, *sides, len(self))

    return method


class ExactArray(ArrowExtensionArray):  # type: ignore[misc]
    """pandas keeps this class through its operations, so nothing global is patched."""

    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __and__ = __rand__ = _operator(operator.and_)
    __or__ = __ror__ = _operator(operator.or_)
    __xor__ = __rxor__ = _operator(operator.xor)
    __add__, __radd__ = _operator(operator.add), _operator(operator.add, True)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, True)
    __mul__, __rmul__ = _operator(operator.mul), _operator(operator.mul, True)
    __mod__, __rmod__ = _operator(operator.mod), _operator(operator.mod, True)
    __pow__, __rpow__ = _operator(operator.pow), _operator(operator.pow, True)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _operator(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _operator(operator.floordiv), _operator(operator.floordiv, True)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        bare = not options and not any(isinstance(each, pd.Series | pd.Index) for each in inputs)
        exact = _UFUNCS.get(ufunc) if bare and method == "__call__" else None
        if exact and {*map(_kind, inputs)} == {"integer"}:
            return ExactArray(exact(*(_integers(each, len(self)) for each in inputs)))
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    @cached_property
    def dtype(self) -> ExactDtype:
        return ExactDtype(_arrow(self).type)

    def __iter__(self) -> Iterator[Any]:
        return (np.nan if value is pd.NA else value for value in super().__iter__())

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return np.nan if found is pd.NA else found

    def __setitem__(self, key: Any, value: Any) -> None:
        if wider := _wider_type(self, value):
            # `where` and `clip` assign to a fresh copy, whose dtype nothing has relied on yet.
            if "dtype" in vars(self):
                name = "str" if types.is_string(wider) else "float64"
                raise TypeError(f'{self.dtype} cannot hold this value: use .astype("{name}") first')
            super().__init__(_arrow(self).cast(wider))
        super().__setitem__(key, value)

    def fillna(self, value: Any, limit: int | None = None, copy: bool = True) -> Any:
        if isinstance(value, str):
            # pandas would give objects, and of its extension arrays only this one mixes types.
            mixed = _objects(self).fillna(value, limit=limit)
            return pd.Categorical(mixed)
        return ArrowExtensionArray.fillna(_holding(self, value), value, limit, copy)

    def reshape(self, *args: Any, **options: Any) -> Any:
        return np.asarray(self).reshape(*args, **options)

    def shift(self, periods: int = 1, fill_value: Any = None) -> Any:
        return ArrowExtensionArray.shift(_holding(self, fill_value), periods, fill_value)

    def isin(self, values: Any) -> Any:
        if _kind(self) == infer_dtype(values, skipna=False) == "integer":
            return np.array(pc.is_in(_arrow(self), _arrow(values)))
        return _objects(self).isin(values).to_numpy(copy=True)

    def map(self, mapper: Any, na_action: Any = None) -> Any:
        if not callable(mapper):
            return _objects(self).map(mapper, na_action).to_numpy(copy=True)
        results = [v if na_action and v is np.nan else mapper(v) for v in self.to_numpy(object)]
        # pandas would make floats of integers that have a gap among them.
        mapped = pd.Series(results, dtype=object)
        if _kind(mapped) == "integer" and mapped.abs().max() < 2**63:
            return ExactArray(_arrow(mapped))
        return mapped.infer_objects().to_numpy(copy=True)


def _calculate(op: _Operator, left: Any, right: Any, size: int) -> Any:
    """Exactly where both sides are exact, and otherwise as pandas does for its default dtypes."""
    kinds = {_kind(left), _kind(right)}
    if kinds == {"boolean"} and op in _LOGIC:
        return op(*(np.asarray(_integers(each, size).fill_null(0)) != 0 for each in (left, right)))
    if kinds <= _WHOLE and op is not operator.truediv:
        return _in_arrow(op, _integers(left, size), _integers(right, size))
    if kinds <= _EXACT and op is not operator.truediv:
        # Arrow refuses a result whose type could need more than 38 digits, whatever its values.
        with localcontext(prec=_DECIMAL_PRECISION):
            result = _in_pandas(op, _decimals(left), _decimals(right))
        return result if op in _COMPARISONS else ExactArray(_arrow(result))
    return _in_pandas(op, _inexact(left), _inexact(right))


def _in_arrow(op: _Operator, left: pa.Array, right: pa.Array) -> Any:
    """Arrow reports an overflow, where NumPy would wrap round."""
    if op in (operator.mod, operator.floordiv):
        # Arrow lacks Python's signs. Dividing by zero gives a gap, since no integer is infinite.
        divisors = np.asarray(right.fill_null(0))
        gaps = np.asarray(left.is_null()) | (divisors == 0)
        values = op(np.asarray(left.fill_null(0)), np.where(gaps, 1, divisors))
        return ExactArray(pa.array(values, mask=gaps))
    result = op(ArrowExtensionArray(left), ArrowExtensionArray(right))
    if op in _COMPARISONS:
        return result.to_numpy(bool, copy=True, na_value=op is operator.ne)
    return ExactArray(_arrow(result))


def _in_pandas(op: _Operator, left: Any, right: Any) -> Any:
    sides = (pd.Series(each, copy=False) if is_list_like(each) else each for each in (left, right))
    return op(*sides).to_numpy(copy=True)


def _kind(values: Any) -> str:
    """What one value or several are, in the words of `infer_dtype`."""
    if not isinstance(values, ArrowExtensionArray):
        return infer_dtype(values if is_list_like(values) else [values])
    arrow = _arrow(values).type
    return next((kind for kind, test in _KINDS.items() if test(arrow)), "mixed")


def _arrow(values: Any) -> Any:
    if isinstance(values, ArrowExtensionArray):
        return values.__arrow_array__()
    return pa.array(values, from_pandas=True)


def _objects(array: ExactArray) -> "pd.Series[Any]":
    return pd.Series(array.to_numpy(object), dtype=object)


def _integers(values: Any, size: int) -> Any:
    return (_arrow(values) if is_list_like(values) else pa.repeat(values, size)).cast(pa.int64())


def _decimals(values: Any) -> Any:
    if is_list_like(values):
        return np.array([np.nan if pd.isna(v) else _decimals(v) for v in values], object)
    return values if isinstance(values, Decimal) else Decimal(int(values))


def _inexact(values: Any) -> Any:
    """Numbers as floats, which is what pandas makes of those that have a gap."""
    if isinstance(values, Decimal):
        return float(values)
    if not isinstance(values, ArrowExtensionArray):
        return values
    if _kind(values) in ("mixed", "string"):
        return values.to_numpy(object, na_value=np.nan)
    if _kind(values) == "decimal":
        # Arrow's own cast can miss the nearest float.
        return values.to_numpy(object, na_value=np.nan).astype(float)
    return _arrow(values).cast(pa.float64(), safe=False).to_numpy()


def _wider_type(array: ExactArray, value: Any) -> pa.DataType | None:
    """The type that integers or booleans need to take a value. Arrow would drop a fraction."""
    held = _kind(array)
    if held not in _WHOLE:
        return None
    if (kind := _kind(value)) == "string":
        return pa.string()
    if kind in _FRACTIONS and (pd.Series(_inexact(value)).astype(float) % 1 > 0).any():
        return pa.float64()
    return pa.int64() if (held, kind) == ("boolean", "integer") else None


def _holding(array: ExactArray, value: Any) -> ExactArray:
    wider = _wider_type(array, value)
    return ExactArray(_arrow(array).cast(wider)) if wider else array
