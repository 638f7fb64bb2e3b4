"""Converting values to a column's SQL type exactly, or not at all."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays

# Each matches the whole of a type's first word.
_INTEGER = re.compile(r"u?(tiny|small|medium|big|huge)?int(eger|[248])?|(small|big)?serial")
_DECIMAL = re.compile("numeric|decimal|number")
_FLOAT = re.compile("double|float[48]?|real")
_BOOLEAN = re.compile("bool(ean)?")
_TIME = re.compile("time(tz)?|timestamp(tz|_[ln]?tz|_ns)?|datetime(2|64|offset)?")
_BINARY = re.compile("bytea|(tiny|medium|long)?blob|(var)?binary|raw")
_CHARACTER = re.compile("n?(var)?char(acter|2)?|bpchar|national")
_INTERVAL_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_NUMERAL = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"


def fit(values: pa.Array, sql: str) -> pa.Array:
    """The values as a column of this SQL type holds them. Raises ValueError if it cannot.

    A number that is out of range is left for the database to refuse.
    """
    sql, name, size, scale = _parsed(sql)
    if _INTEGER.fullmatch(name):
        wide = pa.types.is_decimal(values.type) or pa.types.is_string(values.type)
        return convert(values, pa.decimal128(38, 0) if wide else pa.int64())
    if _DECIMAL.fullmatch(name):
        if scale < 0:
            values = convert(values, pa.decimal128(38, 0))
            _require(pc.match_substring_regex(stored_text(values), f"^0$|0{{{-scale}}}$"))
            return values
        if size is not None and size <= 76:
            size = max(size, scale)
            return convert(values, (pa.decimal128 if size <= 38 else pa.decimal256)(size, scale))
        if size is not None:
            _require(
                pc.invert(pc.match_substring_regex(stored_text(values), rf"\.\d{{{scale + 1}}}"))
            )
        if pa.types.is_string(values.type):
            _require(pc.match_substring_regex(values, _NUMERAL))
            return values
        return values if _is_number(values.type) else convert(values, pa.int64())
    if _FLOAT.fullmatch(name):
        values = convert(values, pa.float64())
        if name == "real":
            # 0.1 reads back as 0.1, and 0.123456789 does not.
            _require_same(values, values.cast(pa.float32()).cast(pa.string()).cast(pa.float64()))
        return values
    if _BOOLEAN.fullmatch(name):
        return convert(values, pa.bool_())
    if _TIME.fullmatch(name):
        return _fit_time(values, sql, 6 if size is None else size)
    if sql == "date":
        return convert(values, pa.date32())
    if _BINARY.fullmatch(name):
        values = (
            values if pa.types.is_binary(values.type) else stored_text(values).cast(pa.binary())
        )
        if size is not None:
            compare = pc.equal if sql.startswith("binary") else pc.less_equal
            _require(compare(pc.binary_length(values), size))
        return values
    # Any other type, such as uuid or an enum, is parsed by the database.
    values = stored_text(values)
    if name == "interval":
        _require_interval(values, sql.split()[-1], 6 if size is None else size)
    if size is not None and _CHARACTER.fullmatch(name):
        _require(pc.less_equal(pc.utf8_length(values), size))
        if "var" not in sql:
            _require(pc.invert(pc.ends_with(values, " ")))
    return values


@cache
def _parsed(sql: str) -> tuple[str, str, int | None, int]:
    """A type in lower case, its first word, its size and its scale."""
    sql = sql.lower()
    match = re.search(r"\((\d+)(?:, *(-?\d+)| \w+)?\)", sql)
    size, scale = (int(match[1]), int(match[2] or 0)) if match else (None, 0)
    return sql, re.split(r"[\s(]", sql)[0], size, scale


def _require_interval(values: pa.Array, last: str, digits: int) -> None:
    """A type that ends in a field, as `interval day` does, drops the finer fields in silence."""
    rounded = rf"\.\d{{{digits}}}\d*[1-9]\d*"
    require_none(pc.match_substring_regex(values, rf"(?i):\d+{rounded}|{rounded} *s"))
    if digits < 6:
        require_none(pc.match_substring_regex(values, r"(?i)[1-9]0* *(ms|us|milli|micro)"))
    if last not in _INTERVAL_FIELDS[:-1]:
        return
    kept = _INTERVAL_FIELDS.index(last)
    y, mo, d, h, m, s = (r"[-+]?\d+" if i <= kept else r"[-+]?0+(\.0+)?" for i in range(6))
    iso = f"-?P({y}Y)?({mo}M)?({d}W)?({d}D)?(T({h}H)?({m}M)?({s}S)?)?"
    terms = (
        f"{y} *y(r|ear)?s?|{mo} *mon(th)?s?|{d} *(w(eek)?|d(ay)?)s?|{h} *h(r|our)?s?|"
        f"{m} *m(in(ute)?s?)?|{s} *s(ec(ond)?s?)?|{y}-{mo}|({d} )?{h}:{m}(:{s})?|@|ago"
    )
    # A bare number counts the last field.
    _require(pc.match_substring_regex(values, rf"(?i)^ *({iso}|(({terms})( +|$))+|[-+]?\d+) *$"))


def _fit_time(values: pa.Array, sql: str, digits: int) -> pa.Array:
    if not sql.startswith(("timestamp", "datetime")):
        kind = pa.time64("us")
    else:
        zoned = "with time zone" in sql or sql.startswith(("timestamptz", "datetimeoffset"))
        kind = pa.timestamp("us", "UTC" if zoned else None)
    values = convert(values, kind)
    if digits < 6 or "(minutes)" in sql:
        step = 10 ** (6 - digits) if digits < 6 else 60_000_000
        ticks = values.cast(pa.int64())
        _require_same(ticks, pc.multiply(pc.divide(ticks, step), step))
    return values


def convert(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """A cast that raises ValueError where any value would change."""
    source = values.type
    if source == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if pa.types.is_string(kind):
        return stored_text(values)
    if pa.types.is_temporal(source) != pa.types.is_temporal(kind) and source != pa.string():
        raise ValueError
    if getattr(kind, "tz", None) and source != pa.string():
        raise ValueError  # Its zone would be a guess.
    try:
        return _cast(values, source, kind)
    except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
        raise ValueError from None


def _cast(values: pa.Array, source: pa.DataType, kind: pa.DataType) -> pa.Array:
    if _is_number(kind) and pa.types.is_boolean(source):
        return convert(values.cast(pa.int64()), kind)
    if _is_number(kind) and pa.types.is_string(source):
        _require(pc.match_substring_regex(values, _NUMERAL))
    if pa.types.is_decimal(kind):
        # Text has a float's shortest digits, and parsing it refuses to round or overflow.
        return values.cast(pa.string()).cast(kind)
    if pa.types.is_floating(kind) and not pa.types.is_integer(source):
        text = stored_text(values)
        floats = text.cast(kind)
        long = pc.greater(pc.binary_length(text), 15)
        pairs = zip(text.filter(long).to_pylist(), floats.filter(long).to_pylist(), strict=True)
        if any(Decimal(digits) != Decimal(repr(number)) for digits, number in pairs):
            raise ValueError
        return floats
    if pa.types.is_string(source) and pa.types.is_integer(kind):
        return values.cast(pa.decimal128(38, 0)).cast(kind)
    if pa.types.is_string(source) and pa.types.is_time(kind):
        dated = pc.binary_join_element_wise("1970-01-01", values, " ")
        return dated.cast(pa.timestamp("us")).cast(kind)
    cast = values.cast(kind)
    if not pa.types.is_string(source):
        _require_same(values, cast.cast(source))
    return cast


def stored_text(values: pa.Array) -> pa.Array:
    """Text to compare and sort by: decimals lose their trailing zeros, and times keep theirs."""
    if not pa.types.is_decimal(values.type):
        return values.cast(pa.string())
    text = arrays.as_text(values)
    if values.type.scale == 0:
        return text
    return pc.utf8_rtrim(pc.utf8_rtrim(text, "0"), ".")


def require_finite(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        _require(pc.is_finite(values))
    return values


def require_none(mask: pa.Array) -> None:
    if pc.any(mask).as_py():
        raise ValueError


def first_misfit(values: pa.Array, attempt: Callable[[pa.Array], object]) -> int:
    """The position of the first value for which `attempt` raises ValueError."""
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            attempt(values[low:middle])
            low = middle
        except ValueError:
            high = middle
    return low


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _require(mask: pa.Array) -> None:
    require_none(pc.invert(mask))


def _require_same(before: pa.Array, after: pa.Array) -> None:
    differs = pc.not_equal(before, after)
    if pa.types.is_floating(before.type):
        differs = pc.and_(differs, pc.invert(pc.is_nan(before)))
    require_none(differs)
