"""Turns a database's rows into Parquet, with types that hold every value."""

import hashlib
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Float

from ketl.columns import DECIMAL_DIGITS
from ketl.sources.records import to_json


class Spool:
    """Holds rows on disk until all are seen, since a column's last value may decide its type."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._chunks = self._sum = self.rows = 0
        self._columns: dict[str, _Column] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._file.close()

    def start(self, names: Sequence[str], declared: Sequence[Any]) -> None:
        self._columns = dict(zip(names, map(_Column, declared), strict=True))

    def add(self, rows: list[tuple[Any, ...]]) -> None:
        self._sum += sum(int.from_bytes(hashlib.sha256(ascii(r).encode()).digest()) for r in rows)
        pickle.dump(rows, self._file)
        self._chunks += 1
        self.rows += len(rows)

    @property
    def fingerprint(self) -> str:
        """The same for the same rows in any order."""
        shape = [(name, column.declared) for name, column in self._columns.items()]
        return "rows:" + hashlib.sha256(ascii((shape, self._sum)).encode()).hexdigest()

    def write(self, target: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        columns = list(self._columns.values())
        for chunk in self._read():
            for column, values in zip(columns, chunk, strict=True):
                column.see(values)
        plans = [column.plan() for column in columns]
        schema = pa.schema(zip(self._columns, (kind for kind, _ in plans), strict=True))
        with pq.ParquetWriter(target, schema) as writer:
            for chunk in self._read():
                arrays = []
                for values, (kind, change) in zip(chunk, plans, strict=True):
                    fitted = [v if v is None else change(v) for v in values] if change else values
                    arrays.append(pa.array(fitted, kind))
                writer.write_table(pa.table(arrays, schema=schema))

    def _read(self) -> Iterator[list[Sequence[Any]]]:
        """Each chunk, by column."""
        self._file.seek(0)
        for _ in range(self._chunks):
            yield list(zip(*pickle.load(self._file), strict=True))


class _Column:
    def __init__(self, declared: Any) -> None:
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

    def see(self, values: Sequence[Any]) -> None:
        values = [value for value in values if value is not None]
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

    def plan(self) -> tuple[Any, Callable[[Any], Any] | None]:
        """The Arrow type, and what each value needs to fit it."""
        import pyarrow as pa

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
    if isinstance(value, Decimal):
        return format(value, "f")
    return to_json(value) if isinstance(value, dict | list | tuple | bool) else str(value)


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
