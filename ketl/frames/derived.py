"""Keeps what pandas derives from an exact column like the column that it came from.

pandas takes such a column for one of its own Arrow columns. Left alone, `pd.to_numeric` or `.T`
would give gaps as `pd.NA`, which no filter keeps, and `.values` would give objects. pandas builds
its results with the three constructors that its guide to subclassing names, so they are the one
place to put that right.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from ketl.frames.exact import ExactArray, ExactDtype

if TYPE_CHECKING:
    # The stubs make final what the guide has subclasses define.
    DataFrame: Any
    Series: Any
else:
    from pandas import DataFrame, Series

# Floats hold every integer up to this.
_EXACT_IN_FLOATS = 2**53


class _Alias(type):
    """A class that equals its base, since `pd.testing` and pandera compare types for equality."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)


def _series(*args: Any, **options: Any) -> Any:
    series = ExactSeries(*args, **options)
    dtype = series.dtype
    if type(dtype) is not pd.ArrowDtype or not (dtype.kind == "b" or is_numeric_dtype(dtype)):
        return series
    values = ExactArray(series.array.__arrow_array__())
    return ExactSeries(values, series.index, name=series.name, copy=False)


class ExactSeries(Series, metaclass=_Alias):  # type: ignore[misc]
    _constructor = staticmethod(_series)

    @property
    def _constructor_expanddim(self) -> Any:
        return ExactFrame

    @property
    def values(self) -> Any:
        """NumPy's own array, if it can hold them all."""
        return self.to_numpy() if _is_whole(self) and not self.hasnans else super().values

    def fillna(self, *args: Any, **options: Any) -> Any:
        exact = isinstance(self.dtype, ExactDtype)
        filled = super().fillna(*args, **options)
        return filled.astype(object) if exact and _is_mixed(filled) else filled

    def cumsum(self, *args: Any, **options: Any) -> Any:
        """Arrow adds no booleans."""
        flags = _is_whole(self) and self.dtype.kind == "b"
        return Series.cumsum(self + 0 if flags else self, *args, **options)


class ExactFrame(DataFrame, metaclass=_Alias):  # type: ignore[misc]
    _constructor_sliced = staticmethod(_series)

    @property
    def _constructor(self) -> Any:
        return ExactFrame

    def transpose(self, *args: Any, **options: Any) -> Any:
        """This is the one method that builds its columns without a constructor."""
        turned = super().transpose(*args, **options)
        if not any(type(dtype) is pd.ArrowDtype for dtype in turned.dtypes.iloc[:1]):
            return turned
        columns = {place: values.array for place, (_, values) in enumerate(turned.items())}
        return ExactFrame(columns, turned.index).set_axis(turned.columns, axis=1)

    @property
    def values(self) -> Any:
        return self.to_numpy()

    def to_numpy(self, dtype: Any = None, *args: Any, **options: Any) -> Any:
        """Numbers are NumPy's, as after `pd.read_csv`, unless that would round one."""
        return super().to_numpy(_numpy_dtype(self) if dtype is None else dtype, *args, **options)

    def fillna(self, *args: Any, **options: Any) -> Any:
        exact = [place for place, each in enumerate(self.dtypes) if isinstance(each, ExactDtype)]
        filled = super().fillna(*args, **options)
        for place in exact:
            if _is_mixed(values := filled.iloc[:, place]):
                filled.isetitem(place, values.astype(object))
        return filled

    def iterrows(self) -> Iterator[Any]:
        """A row's integers stay integers."""
        yield from DataFrame(self).iterrows()


def _is_whole(series: Any) -> bool:
    return isinstance(series.dtype, ExactDtype) and series.dtype.kind in "ib"


def _is_mixed(series: Any) -> bool:
    """`ExactArray.fillna` can only give categories where pandas gives objects."""
    return isinstance(series.dtype, pd.CategoricalDtype)


def _numpy_dtype(frame: Any) -> Any:
    """None where pandas' own choice is right."""
    kinds = {dtype.kind for dtype in frame.dtypes}
    if not (kinds <= {"i", "f"} or kinds == {"b"}):
        return None
    if not any(isinstance(dtype, ExactDtype) for dtype in frame.dtypes):
        return None
    if "f" not in kinds and not frame.isna().any(axis=None):
        return bool if "b" in kinds else "int64"
    whole = (values for _, values in frame.items() if _is_whole(values))
    long = any(((each > _EXACT_IN_FLOATS) | (each < -_EXACT_IN_FLOATS)).any() for each in whole)
    return None if long or "b" in kinds else float
