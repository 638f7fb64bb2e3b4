"""The operators of exact columns."""

import operator
from collections.abc import Callable
from decimal import Decimal, localcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_list_like
from pyarrow import types

if TYPE_CHECKING:
    # The stubs leave out its operators.
    ArrowExtensionArray: Any
else:
    from pandas.arrays import ArrowExtensionArray

Operator = Callable[[Any, Any], Any]
WHOLE = {"integer", "boolean"}
_EXACT = WHOLE | {"decimal"}
# The product of two decimals of 38 digits.
_DECIMAL_PRECISION = 76
_COMPARISONS = {operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge}
_LOGIC = {operator.and_, operator.or_, operator.xor}
_ARITHMETIC = {
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(operator.floordiv, operator.mod, operator.pow),
}
_KINDS = {
    "integer": types.is_integer,
    "boolean": types.is_boolean,
    "floating": types.is_floating,
    "decimal": types.is_decimal,
}


def with_operators(cls: Any) -> Any:
    """Give an array every operator, through its method `operate(op, left, right)`."""

    def method(op: Operator, reflected: bool) -> Operator:
        def apply(self: Any, other: Any) -> Any:
            if isinstance(other, pd.Series | pd.DataFrame | pd.Index):
                return NotImplemented
            return self.operate(op, *((other, self) if reflected else (self, other)))

        return apply

    # Above pandas' arrays, so that they leave an operator to this one.
    cls.__pandas_priority__ = ArrowExtensionArray.__pandas_priority__ + 1
    for op in _COMPARISONS | _LOGIC | _ARITHMETIC:
        name = op.__name__.rstrip("_")
        setattr(cls, f"__{name}__", method(op, reflected=False))
        if op not in _COMPARISONS:
            setattr(cls, f"__r{name}__", method(op, reflected=True))
    return cls


def calculate(op: Operator, left: Any, right: Any, size: int) -> Any:
    """An Arrow array where both sides are exact, and otherwise what pandas' own dtypes give."""
    kinds = {kind(left), kind(right)}
    if op is operator.xor and kinds == {"boolean"} and type(left) is type(right):
        # `diff` uses it, and its first row is a gap.
        return as_arrow(op(*(ArrowExtensionArray(as_arrow(each)) for each in (left, right))))
    if op in _LOGIC and "boolean" in kinds and kinds <= WHOLE:
        return op(*(np.asarray(integers(each, size).fill_null(0)) for each in (left, right))) != 0
    if kinds <= WHOLE and op is not operator.truediv:
        return _in_arrow(op, integers(left, size), integers(right, size))
    if kinds <= _EXACT and op is not operator.truediv:
        # Arrow refuses a result whose type could need more than 38 digits, whatever its values.
        with localcontext(prec=_DECIMAL_PRECISION):
            result = in_pandas(op, _decimals(left), _decimals(right))
        return result if op in _COMPARISONS else as_arrow(result)
    return in_pandas(op, inexact(left), inexact(right))


def _in_arrow(op: Operator, left: pa.Array, right: pa.Array) -> Any:
    """Arrow reports an overflow, where NumPy would wrap round."""
    if op in (operator.mod, operator.floordiv):
        # Arrow lacks Python's signs. Dividing by zero gives a gap, since no integer is infinite.
        divisors = np.asarray(right.fill_null(0))
        gaps = np.asarray(left.is_null()) | (divisors == 0)
        values = op(np.asarray(left.fill_null(0)), np.where(gaps, 1, divisors))
        return pa.array(values, mask=gaps)
    result = op(ArrowExtensionArray(left), ArrowExtensionArray(right))
    if op in _COMPARISONS:
        return result.to_numpy(bool, copy=True, na_value=op is operator.ne)
    return as_arrow(result)


def in_pandas(op: Operator, left: Any, right: Any) -> Any:
    sides = (pd.Series(each, copy=False) if is_list_like(each) else each for each in (left, right))
    result = op(*sides)
    return result.to_numpy(copy=True) if isinstance(result.dtype, np.dtype) else result.array


def kind(values: Any) -> str:
    """What one value or several are, in the words of `infer_dtype`."""
    if not isinstance(values, ArrowExtensionArray) or isinstance(values.dtype, pd.StringDtype):
        return infer_dtype(values if is_list_like(values) else [values])
    arrow = as_arrow(values).type
    return next((name for name, test in _KINDS.items() if test(arrow)), "mixed")


def as_arrow(values: Any) -> Any:
    if isinstance(values, ArrowExtensionArray):
        return values.__arrow_array__()
    return pa.array(values, from_pandas=True)


def integers(values: Any, size: int) -> Any:
    return (as_arrow(values) if is_list_like(values) else pa.repeat(values, size)).cast(pa.int64())


def _decimals(values: Any) -> Any:
    if is_list_like(values):
        return np.array([np.nan if pd.isna(v) else _decimals(v) for v in values], object)
    return values if isinstance(values, Decimal) else Decimal(int(values))


def inexact(values: Any) -> Any:
    """Numbers as `pd.read_csv` gives them: floats, unless they are integers without a gap."""
    if isinstance(values, Decimal):
        return float(values)
    if not isinstance(values, ArrowExtensionArray) or (held := kind(values)) == "string":
        return values
    if held in ("mixed", "decimal"):
        # Arrow's own cast can miss the float that is nearest to a decimal.
        objects = values.to_numpy(object, na_value=np.nan)
        return objects.astype(float) if held == "decimal" else objects
    arrow = as_arrow(values)
    return (arrow if held == "integer" else arrow.cast(pa.float64())).to_numpy()
