"""The frames that users' code gets.

Text, floats, dates and timestamps have pandas' default dtypes. pandas has no default that keeps
an integer exact beside a gap, so the other columns are `ExactArray`s. A column's dtype never
depends on whether it has gaps.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import types

from ketl.frames.derived import ExactFrame
from ketl.frames.exact import ExactArray

if TYPE_CHECKING:
    # The stubs lack `api.internals`, and this constructor's `dtype`.
    ArrowStringArray: Any
    create_dataframe_from_blocks: Any
else:
    from pandas.api.internals import create_dataframe_from_blocks
    from pandas.arrays import ArrowStringArray

# What pandas makes of `datetime.date`. Timestamps have microseconds, so the two can be told apart.
DATE = pa.timestamp("s")
_TEXT = pd.StringDtype("pyarrow", np.nan)


def to_frame(table: pa.Table) -> pd.DataFrame:
    # `pd.DataFrame` checks and infers so much that it would be the main cost of a small file.
    columns = enumerate(map(_column, table.columns))
    blocks = [(_block(values), np.array([place])) for place, values in columns]
    names = _names(tuple(table.column_names)).copy()
    frame: pd.DataFrame = ExactFrame(
        create_dataframe_from_blocks(blocks, pd.RangeIndex(len(table)), names)
    )
    return frame


@lru_cache(maxsize=16)
def _names(names: tuple[str, ...]) -> "pd.Index[str]":
    return pd.Index(names, dtype=_TEXT)


def _block(values: Any) -> Any:
    return values if isinstance(values, ExactArray | ArrowStringArray) else values.reshape(1, -1)


def _column(values: pa.ChunkedArray) -> Any:
    if types.is_string(values.type):
        return ArrowStringArray(values, dtype=_TEXT)
    if types.is_null(values.type):
        # Undecided. NaN objects allow both arithmetic and `.str`.
        return np.full(len(values), np.nan, object)
    if types.is_date(values.type):
        values = values.cast(DATE)
    if not types.is_floating(values.type) and not types.is_timestamp(values.type):
        return ExactArray(values)
    # Arrow lends its memory read-only, and hooks assign to cells.
    plain = np.require(values.to_numpy(), requirements="W")
    return pd.array(plain).tz_localize("UTC") if getattr(values.type, "tz", None) else plain
