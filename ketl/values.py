"""Python values as text, spelled alike whichever format, source or hook they came from."""

import base64
import json
import math
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any


def as_text(value: Any) -> str:
    """One value of a column that has no better type. Lists and mappings become valid JSON."""
    plain = _plain(value)
    if isinstance(plain, str):
        return plain
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":"))


def _plain(value: Any) -> Any:
    """The value in JSON's types."""
    if value is None or isinstance(value, str | int):
        return value
    # Gaps in a frame. A plain decimal's NaN is a value, as it is in PostgreSQL.
    if isinstance(value, date | Decimal) and type(value) is not Decimal and value != value:
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, Mapping):
        return {as_text(key): _plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=as_text)
    if isinstance(value, list | tuple) or _is_pandas_list(value):
        return [_plain(item) for item in value]
    if type(value).__module__ == "numpy":
        return _plain_numpy(value)
    if isinstance(value, timedelta):
        nanos = value // timedelta(microseconds=1) * 1000 + getattr(value, "nanoseconds", 0)
        return f"{'-' * (nanos < 0)}PT{Decimal(abs(nanos)).scaleb(-9).normalize():f}S"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def _is_pandas_list(value: Any) -> bool:
    """As `unique` gives for each group. This module is used without importing pandas."""
    return hasattr(value, "isna") and getattr(value, "ndim", 0) == 1


def _plain_numpy(value: Any) -> Any:
    if value.dtype.kind not in "mM":
        return _plain(value.tolist())
    # `tolist` would turn times with nanoseconds into integers.
    return [_plain(item) for item in value] if value.ndim else str(value)
