"""Integers that are too long for a float, and the gap among them."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# Floats hold every integer below this.
_EXACT_IN_FLOATS = 2**53


class _Gap(Decimal):
    """It behaves as NaN does. Beside a float's NaN, pandas would round a list of such integers."""

    def _false(self, other: Any) -> bool:
        return False

    def _itself(self, *others: Any) -> Any:
        return self

    __lt__ = __le__ = __gt__ = __ge__ = _false
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _itself
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = _itself

    def __format__(self, spec: str, /) -> str:  # type: ignore[override]
        return format(float(self), spec)

    def __conform__(self, protocol: object) -> float:
        """sqlite3 binds this in its place."""
        return float(self)

    def __str__(self) -> str:
        return "nan"

    __repr__ = __str__


LONG_GAP = _Gap("NaN")


def is_long(numbers: pa.Array | pa.ChunkedArray) -> bool:
    return any(abs(end or 0) >= _EXACT_IN_FLOATS for end in pc.min_max(numbers).as_py().values())


def with_plain_gaps(values: Any) -> Any:
    """Neither Arrow nor `infer_dtype` takes this gap for one."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        return np.where(pd.isna(values), np.nan, values)
    return np.nan if values is LONG_GAP else values
