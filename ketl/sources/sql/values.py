"""Chooses the Arrow type that holds every value of a database's column, and converts to it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from sqlalchemy import Float

from ketl.columns import DECIMAL_DIGITS
from ketl.sources.records import to_json
from ketl.values import as_text

# Some of one column's values: a driver's Python objects, an Arrow array of their text, or Fitted.
Cells = Any


class Fitted(NamedTuple):
    array: pa.Array


# What Arrow and Python read alike.
_ISO = {
    pa.date32(): r"^[1-9]\d{3}-\d\d-\d\d$",
    pa.timestamp("us"): r"^[1-9]\d{3}-\d\d-\d\d[ T][0-2]\d:\d\d:[0-5]\d(\.\d{1,6})?$",
}


class Column:
    """`see` decides the type, a Python value at a time. `fit` only confirms it, and is fast."""

    def __init__(
        self,
        name: str,
        declared: Any,
        *,
        load: Callable[[str], Any] | None = None,
        plain: bool = False,
        zeros: bool = False,
        finish: Callable[[pa.Array], pa.Array] | None = None,
    ) -> None:
        """Cells that come as text have a `load` for each, and are `plain` if Arrow can do that.

        Dates that may have `zeros`, as in 0000-00-00, are text if one does.
        `finish` changes each array just before it is written.
        """
        self.name, self.finish, self._load, self.plain = name, finish, load, plain
        self._zeros = zeros
        self.type = pa.null()
        self._change: Callable[[Any], Any] | None = None
        self.declared: type | None = None
        with suppress(AttributeError, NotImplementedError):
            # SQLAlchemy would turn MySQL's DOUBLE into a Decimal.
            self.declared = float if isinstance(declared, Float) else declared.python_type
        self._types: set[type] = set()
        self._zones: set[bool] = set()
        self._low = self._high = self._digits = 0
        self._scale = (getattr(declared, "scale", 0) or 0) if self.declared is Decimal else 0
        self._declared_zone = bool(getattr(declared, "timezone", False))
        # SQLite keeps dates as text and booleans as integers, and enforces neither.
        self._restorable = self.declared in _RESTORE

    @property
    def _expected(self) -> set[type]:
        """The Python types of values that leave the type as it is."""
        if self._types:
            return self._types
        guessed = self.type == pa.string() and self.declared is not str
        return {self.declared} if self.declared and not guessed else set()

    def fit(self, cells: Cells) -> pa.Array | None:
        """The cells in the present type, or None if they may need another."""
        if (array := self._parsed(cells)) is not None:
            return array
        values = self._values(cells)
        types = set(map(type, values)) - {NoneType}
        if not types <= self._expected:
            return None
        try:
            if types == {str} and (array := self._parsed_iso(values)) is not None:
                return array
            values = self._changed(values)
            if pa.types.is_timestamp(self.type) or pa.types.is_time(self.type):
                zones = set(map(attrgetter("tzinfo"), filter(None, values)))
                zoned = bool(getattr(self.type, "tz", None))
                if any((zone is not None) != zoned for zone in zones):
                    return None
            return pa.array(values, self.type)
        except (ArithmeticError, KeyError, TypeError, ValueError):
            return None

    def convert(self, cells: Cells) -> pa.Array:
        """Cells that have been seen, or have fitted."""
        if isinstance(cells, Fitted):
            array = cells.array if cells.array.type == self.type else None
        else:
            array = self._parsed(cells)
        return pa.array(self._changed(self._values(cells)), self.type) if array is None else array

    @property
    def is_reversible(self) -> bool:
        """Whether a fitted array is as good as its cells, should the type change later."""
        if self.finish or pa.types.is_decimal(self.type):
            return False
        # Text of any other type gives back the values that `load` would make of it.
        return bool(self._load) or (not self._change and len(self._types) == 1)

    def _values(self, cells: Cells) -> Sequence[Any]:
        if isinstance(cells, Fitted):
            return list(cells.array.to_pylist())
        if load := self._load:
            # pa.array() would import pandas.
            texts = cells.to_pylist() if isinstance(cells, pa.Array | pa.ChunkedArray) else cells
            return [text if text is None else load(text) for text in texts]
        values: Sequence[Any] = cells
        return values

    def _changed(self, values: Sequence[Any]) -> Sequence[Any]:
        change = self._change
        return [v if v is None else change(v) for v in values] if change else values

    def _parsed(self, text: Cells) -> pa.Array | None:
        """The server's text in the present type, or None if Arrow refuses some of it."""
        if not self.plain or not self._expected:
            return None
        if self._zeros and (self.type == pa.string() or pc.starts_with(text, "0000").true_count):
            return None
        if self.type == pa.bool_():
            return pc.starts_with(text, "t")
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            if pa.types.is_time(self.type):
                moments = pc.binary_join_element_wise("1970-01-01", text, " ")
                return moments.cast(pa.timestamp("us")).cast(self.type)
            # Arrow lets a long decimal overflow.
            if pa.types.is_decimal(self.type):
                longest = pc.max(pc.binary_length(text)).as_py() or 0
                if longest + self.type.scale > DECIMAL_DIGITS:
                    return None
            return text.cast(self.type)
        return None

    def _parsed_iso(self, values: Sequence[str | None]) -> pa.Array | None:
        """SQLite's dates and timestamps, if they are all written in the usual way."""
        if self.type not in _ISO:
            return None
        text = pa.array(values, pa.string())
        usual = pc.all(pc.match_substring_regex(text, _ISO[self.type])).as_py()
        return text.cast(self.type) if usual else None

    def see(self, cells: Cells) -> None:
        values = [value for value in self._values(cells) if value is not None]
        types = set(map(type, values))
        self._types |= types
        if self.declared and self._restorable and types - {self.declared}:
            try:
                values = [_RESTORE[self.declared](value) for value in values]
                types = types | {self.declared}
            except (TypeError, ValueError, KeyError):
                self._restorable = False
        if integers := [v for v in values if type(v) is int] if int in types else []:
            self._low, self._high = min(self._low, *integers), max(self._high, *integers)
        if types & {datetime, time}:
            self._zones |= {v.tzinfo is not None for v in values if isinstance(v, datetime | time)}
        if Decimal in types:
            for value in values:
                if isinstance(value, Decimal) and value.is_finite():
                    self._digits = max(self._digits, value.adjusted() + 1)
                    self._scale = max(self._scale, -int(value.as_tuple().exponent))
                elif isinstance(value, Decimal):
                    self._digits = DECIMAL_DIGITS + 1
        self.type, self._change = self._plan()

    def _plan(self) -> tuple[Any, Callable[[Any], Any] | None]:
        """The Arrow type, and what each value needs to fit it."""
        types, change = self._types, None
        if self.declared and self._restorable and types - {self.declared}:
            types, change = {self.declared}, _RESTORE[self.declared]
        if not types and not self.declared:
            return pa.null(), None
        types = types or {self.declared or str}
        zones = self._zones or {self._declared_zone}
        longest = max(-self._low, self._high)
        if types == {int} and self._low >= -(2**63) and self._high < 2**63:
            return pa.int64(), None
        if types <= {int, Decimal}:
            if max(self._digits, len(str(longest))) + self._scale <= DECIMAL_DIGITS:
                return pa.decimal128(DECIMAL_DIGITS, self._scale), change or Decimal
        elif types <= {int, float} and longest <= 2**53:
            return pa.float64(), None
        elif types == {datetime} and len(zones) == 1:
            return pa.timestamp("us", "UTC" if True in zones else None), change
        elif types == {time} and zones == {False}:
            return pa.time64("us"), change
        elif bytes in types:
            return pa.binary(), lambda v: v if isinstance(v, bytes) else _text(v).encode()
        elif types in ({bool}, {date}):
            return pa.bool_() if bool in types else pa.date32(), change
        return pa.string(), None if self._types == {str} else _text


def _text(value: Any) -> str:
    if isinstance(value, timedelta):
        # As MySQL writes a time that is beyond one day, where Python would write "1 day, 2:00".
        minutes, rest = divmod(abs(value), timedelta(minutes=1))
        sign = "-" if value < timedelta() else ""
        return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{str(rest)[5:]}"
    if isinstance(value, dict | list | tuple):
        return to_json(value)  # A decimal stays a number.
    # With a space, like the times in its column that the driver has left as text.
    return str(value) if isinstance(value, datetime) else as_text(value)


def _moment(kind: type[datetime] | type[time], value: Any) -> Any:
    text = _text(value)
    # Python would take a number for a compact date, and drop digits past the microsecond.
    if not {"-", ":"} & set(text) or text.partition(".")[2][6:7].isdigit() or text[:2] == "24":
        raise ValueError(text)
    return kind.fromisoformat(text)


def _date(value: str) -> date:
    if (day := date.fromisoformat(value)).isoformat() != value:
        raise ValueError(value)
    return day


def _decimal(value: Any) -> Decimal:
    if type(value) not in (int, float):
        raise TypeError(value)
    return Decimal(repr(value))


_RESTORE: dict[type | None, Callable[[Any], Any]] = {
    bool: {0: False, 1: True}.__getitem__,
    date: _date,
    datetime: lambda value: _moment(datetime, value),
    time: lambda value: _moment(time, value),
    Decimal: _decimal,
}
