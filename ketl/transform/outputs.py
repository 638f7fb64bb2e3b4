"""Whatever frames a user's hook returns, as Arrow tables of ketl's kinds."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ketl.columns import DECIMAL_DIGITS, FLOAT_DIGITS, Column
from ketl.errors import ReadError, calling
from ketl.frames import DATE
from ketl.frames.long import is_long
from ketl.transform.canonical import canonical, kind_of
from ketl.values import as_text

_DONE = object()


def is_frame(value: Any) -> bool:
    return isinstance(value, pd.DataFrame | pd.Series) or hasattr(value, "__arrow_c_stream__")


def each_frame(owner: object, hook: str, label: str, *args: Any) -> Iterator[Any]:
    """Call a hook that may return a frame or yield several."""
    with calling(owner, hook, label):
        result = getattr(owner, hook)(*args)
        many = isinstance(result, Iterable) and not isinstance(result, str | bytes | Mapping)
        frames = iter(result if many and not is_frame(result) else [result])
    while True:
        with calling(owner, hook, label):
            frame = next(frames, _DONE)
        if frame is _DONE:
            return
        yield frame


def to_table(frame: Any, origin: str, dates: Collection[str], exact: bool = True) -> pa.Table:
    """Names may repeat. Unless `exact`, values that no kind holds become text.

    `dates` are the columns of dates that the hook was given.
    """
    if not is_frame(frame):
        found = "None" if frame is None else f"a {type(frame).__name__}"
        hint = " Does it end with `return frame`?" if frame is None else ""
        raise ReadError(f"{origin} must give a DataFrame, and gave {found}.{hint}")
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    if isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame(frame)  # A subclass is slower to give its columns.
        given = [*_index(frame), *((_name(name), values) for name, values in frame.items())]
    else:
        table = pa.table(frame)
        given = list(zip(table.column_names, table.columns, strict=True))

    columns = []
    for name, values in given:
        try:
            array = _array(values) if isinstance(values, pd.Series) else values
            if dates and (array.type == DATE or name in dates):
                array = _as_dates(array)
            columns.append(_canonical(array))
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise ReadError(
                f"{origin} gave a column {name!r} that cannot be stored: {error}. "
                "Convert it to numbers, text or dates."
            ) from error
        timed = kind_of(array.type) in ("timestamp", "instant", "time")
        if exact and timed and pa.types.is_string(columns[-1].type):
            raise ReadError(
                f"{origin} gave nanoseconds in column {name!r}, and tables hold microseconds. "
                'Round them with .dt.round("us"), or keep them with .astype("string").'
            )
    return pa.Table.from_arrays(columns, names=[name for name, _ in given])


class RoundingCheck:
    """Stops where pandas has made floats of long integers, as it does beside None or a fraction."""

    def __init__(self, given: Iterable[pa.Table], dtypes: object) -> None:
        self._given, self._declared = given, dtypes if isinstance(dtypes, Mapping) else {}

    @cached_property
    def _rounded(self) -> dict[str, set[float]]:
        """It is needed only for very large floats, so the given rows are seldom read."""
        found: dict[str, set[float]] = defaultdict(set)
        for table in self._given:
            for name, values in zip(table.column_names, table.columns, strict=True):
                if pa.types.is_integer(values.type) and is_long(values):
                    found[name] |= {float(n) for n in values.to_pylist() if n and float(n) != n}
        return found

    def check(self, table: pa.Table, origin: str) -> None:
        for name, values in zip(table.column_names, table.columns, strict=True):
            watched = pa.types.is_floating(values.type) and name not in self._declared
            for source, rounded in self._rounded.items() if watched and is_long(values) else ():
                if not rounded.isdisjoint(values.to_pylist()):
                    raise ReadError(
                        f"{origin} gave floats in column {name!r}, which round the long integers "
                        f"of {source!r}. pandas does that beside None or a fraction: use pd.NA or "
                        f"dtype=object there. If they may be rounded, set "
                        f"`dtypes={{{name!r}: 'float64'}}`."
                    )


def _as_dates(array: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """pandas holds dates as timestamps. They are still dates unless one has gained a time."""
    if kind_of(array.type) != "timestamp":
        return array
    days = array.cast(pa.date32())
    return array if pc.any(pc.not_equal(days.cast(array.type), array)).as_py() else days


def _canonical(array: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Chunk by chunk where that gives the same, so that nothing is copied to join them."""
    if pa.types.is_int64(array.type) or pa.types.is_boolean(array.type):
        return array
    return array.cast(pa.string()) if pa.types.is_large_string(array.type) else canonical(array)


def _name(label: Any) -> str:
    if isinstance(label, tuple):
        return "_".join(filter(None, map(_name, label)))
    return "" if label is None else str(label)


def _index(frame: pd.DataFrame) -> Iterator[tuple[str, Any]]:
    """The levels that hold data, such as the keys after a groupby, and not mere row numbers."""
    for level, label in enumerate(frame.index.names):
        if label is None and (isinstance(frame.index, pd.RangeIndex) or not len(frame)):
            continue
        values = pd.Series(frame.index.get_level_values(level))
        if label is None and pd.api.types.is_integer_dtype(values):
            continue
        if label in frame.columns and values.equals(frame[label].reset_index(drop=True)):
            continue
        yield _name(label) or "index", values


def _array(values: "pd.Series[Any]") -> pa.Array | pa.ChunkedArray:
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = values.cat.codes.to_numpy()
        return _array(pd.Series(dtype.categories)).take(pa.array(codes, mask=codes < 0))
    odd = pd.PeriodDtype | pd.IntervalDtype | pd.SparseDtype
    if isinstance(dtype, odd) or pd.api.types.is_object_dtype(dtype):
        gaps = values.isna().tolist()
        return _objects([None if gap else v for v, gap in zip(values.tolist(), gaps, strict=True)])
    # Arrow would share the memory, which a hook may change before it yields its frame again.
    bare = values.to_numpy(copy=True) if isinstance(dtype, np.dtype) else values.array.copy()
    return pa.array(bare, from_pandas=True)


def _objects(values: list[Any]) -> pa.Array:
    """Left to itself, Arrow would cut a datetime that follows a date, among other things."""
    found = set(map(type, values)) - {type(None)}
    if any(issubclass(each, np.generic) for each in found):
        return _objects([_python(value) for value in values])
    if found in (set(), {str}, {bool}, {float}, {bytes}, {date}):
        return pa.array(values)
    present = [value for value in values if value is not None]
    if found <= {int, float, Decimal}:
        if (array := _numbers(values, present, found)) is not None:
            return array
    elif found == {time} and not any(value.tzinfo for value in present):
        return pa.array(values)
    elif all(issubclass(each, date) for each in found):
        zoned = {getattr(value, "tzinfo", None) is not None for value in present}
        if len(zoned) == 1:
            fine = any(getattr(value, "nanosecond", 0) for value in present)
            moments = [datetime.combine(v, time()) if type(v) is date else v for v in values]
            arrow = pa.timestamp("ns" if fine else "us", "UTC" if zoned == {True} else None)
            return pa.array(moments, arrow)
    return pa.array([None if value is None else as_text(value) for value in values], pa.string())


def _python(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, np.timedelta64):
        return pd.Timedelta(value)
    if isinstance(value, np.floating):
        return float(str(value))
    return value.item() if isinstance(value, np.generic) else value


def _numbers(values: list[Any], present: list[Any], found: set[type]) -> pa.Array | None:
    if found == {int} and -(2**63) <= min(present) <= max(present) < 2**63:
        return pa.array(values, pa.int64())
    short = all(abs(value) < 10**FLOAT_DIGITS for value in present if type(value) is int)
    if short and Decimal not in found:
        return pa.array(values, pa.float64())
    exact = [None if value is None else Decimal(str(value)) for value in values]
    numbers = [number for number in exact if number is not None]
    if not all(number.is_finite() for number in numbers):
        return None
    scale = max(0, *(-int(number.as_tuple().exponent) for number in numbers))
    digits = max(0, *(number.adjusted() + 1 for number in numbers))
    fits = digits + scale <= DECIMAL_DIGITS
    return pa.array(exact, Column("decimal", digits, scale).arrow) if fits else None
