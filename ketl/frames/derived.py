"""The few things that pandas does to any extension array in a way that it cannot influence.

It gives objects for `.values`, and nullable dtypes, whose `pd.NA` no filter keeps, for `describe`
and for the size of a column's groups. Its guide to subclassing names the three constructors.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd
from pyarrow import types

from ketl.frames.exact import ExactArray, ExactDtype
from ketl.frames.mixed import MixedDtype

if TYPE_CHECKING:
    # The stubs make final what the guide has subclasses define.
    DataFrame: Any
    Series: Any
else:
    from pandas import DataFrame, Series


class _Alias(type):
    """A class that equals its base, since `pd.testing` and pandera compare types for equality."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__

    def __hash__(cls) -> int:
        return hash(cls.__base__)


def _series(*args: Any, **options: Any) -> Any:
    series = ExactSeries(*args, **options)
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype) and dtype.kind in "bif":
        return series.astype(ExactDtype(dtype.pyarrow_dtype))
    if isinstance(dtype, MixedDtype):
        return series.astype(object)
    return series.astype(object).infer_objects() if _is_foreign(dtype) else series


class ExactSeries(Series, metaclass=_Alias):  # type: ignore[misc]
    _constructor = staticmethod(_series)

    @property
    def _constructor_expanddim(self) -> Any:
        return ExactFrame

    @property
    def values(self) -> Any:
        """NumPy's own array, if it can hold them all."""
        whole = isinstance(self.dtype, ExactDtype) and self.dtype.kind in "ib"
        return self.to_numpy() if whole and not self.hasnans else super().values

    def describe(self, *args: Any, **options: Any) -> Any:
        return _unmasked(super().describe(*args, **options))


class ExactFrame(DataFrame, metaclass=_Alias):  # type: ignore[misc]
    _constructor_sliced = staticmethod(_series)

    @property
    def _constructor(self) -> Any:
        return ExactFrame

    @property
    def values(self) -> Any:
        return self.to_numpy()

    def to_numpy(self, dtype: Any = None, *args: Any, **options: Any) -> Any:
        """Numbers are NumPy's, as after `pd.read_csv`, unless that would round one."""
        return super().to_numpy(_numpy_dtype(self) if dtype is None else dtype, *args, **options)

    def describe(self, *args: Any, **options: Any) -> Any:
        return ExactFrame(super().describe(*args, **options)).apply(_unmasked)

    def iterrows(self) -> Iterator[Any]:
        """A row's integers stay integers."""
        yield from DataFrame(self).iterrows()


def _is_foreign(dtype: Any) -> bool:
    """pandas puts whatever a function makes of a group into the column's class of array."""
    if not isinstance(dtype, ExactDtype):
        return False
    arrow = dtype.pyarrow_dtype
    return dtype.kind in "MmU" or types.is_nested(arrow)


def _unmasked(series: Any) -> Any:
    return series.astype(float) if series.dtype == "Float64" else series


def _numpy_dtype(frame: Any) -> Any:
    """None where pandas' own choice is right."""
    kinds = {dtype.kind for dtype in frame.dtypes}
    if not (kinds <= {"i", "f"} or kinds == {"b"}):
        return None
    arrays = (values.array for _, values in frame.items())
    if not (exact := [each for each in arrays if isinstance(each, ExactArray)]):
        return None
    if "f" not in kinds and not frame.isna().any(axis=None):
        return bool if "b" in kinds else "int64"
    return None if "b" in kinds or any(each.is_long for each in exact) else float
