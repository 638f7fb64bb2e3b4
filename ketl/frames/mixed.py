"""An exact column that has been given values of another kind, as by `fillna("")`.

pandas would give objects, but it lets an extension array become only another extension array.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.extensions import take
from pandas.api.indexers import check_array_indexer
from pandas.api.types import is_list_like

from ketl.frames.arithmetic import Operator, in_pandas, with_operators

if TYPE_CHECKING:
    # The stubs leave out the methods that extension types implement.
    ExtensionArray: Any
    ExtensionDtype: Any
else:
    from pandas.api.extensions import ExtensionArray, ExtensionDtype


class MixedDtype(ExtensionDtype):  # type: ignore[misc]
    name = "object"
    type = np.object_

    def construct_array_type(self) -> Any:
        return MixedArray


@with_operators
class MixedArray(ExtensionArray):  # type: ignore[misc]
    dtype = MixedDtype()

    def __init__(self, objects: Any) -> None:
        self._objects = objects

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> Any:
        return cls(np.fromiter(scalars, object))

    @classmethod
    def _from_factorized(cls, values: Any, original: Any) -> Any:
        return cls(values)

    @classmethod
    def _concat_same_type(cls, arrays: Sequence[Any]) -> Any:
        return cls(np.concatenate([np.asarray(each) for each in arrays]))

    def _values_for_argsort(self) -> Any:
        """Numbers come before text, as in a `groupby` of objects."""
        return pd.factorize(self._objects, sort=True)[0]

    def _reduce(self, name: str, *, keepdims: bool = False, **options: Any) -> Any:
        result = getattr(pd.Series(self._objects, dtype=object), name)(**options)
        return np.array([result], object) if keepdims else result

    def operate(self, op: Operator, *sides: Any) -> Any:
        return in_pandas(op, *(self._objects if each is self else each for each in sides))

    def __len__(self) -> int:
        return len(self._objects)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._objects, dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        found = self._objects[check_array_indexer(self, key)]
        return found if isinstance(key, int | np.integer) else MixedArray(found)

    def __setitem__(self, key: Any, value: Any) -> None:
        value = np.fromiter(value, object) if is_list_like(value) else value
        self._objects[check_array_indexer(self, key)] = value

    @property
    def nbytes(self) -> int:
        return int(self._objects.nbytes)

    def isna(self) -> Any:
        return pd.isna(self._objects)

    def copy(self) -> Any:
        return MixedArray(self._objects.copy())

    def take(self, indices: Any, allow_fill: bool = False, fill_value: Any = None) -> Any:
        fill = np.nan if fill_value is None else fill_value
        return MixedArray(take(self._objects, indices, allow_fill=allow_fill, fill_value=fill))

    def map(self, mapper: Any, na_action: Any = None) -> Any:
        return pd.Series(self._objects, dtype=object).map(mapper, na_action).to_numpy(copy=True)
