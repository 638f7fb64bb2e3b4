"""What one cell's text may mean. `vectorised` does the same faster for the usual spellings."""

import re
import sys
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from ketl.columns import FLOAT_DIGITS
from ketl.transform import statistics as st
from ketl.transform.dates import read_date, read_formatted, read_time
from ketl.transform.names import Rules

SOFT_NULLS = ("", "NA", "N/A", "n/a", "null", "NULL", "NaN", "nan", "#N/A", "\\N")
# More digits than any decimal holds.
ENDLESS = 999
LONGEST = 400
_PRINTED_DIGITS, _MEASURED_SCALE, _MONEY_SCALE = 17, 10, 4
_BOOLEANS = {"true": "true", "false": "false"}
_DECLARED_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], "true")
_DECLARED_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "0"], "false")
# Spelled like an IPv4 address, and like billions with points between the thousands.
ADDRESS = r"^(25[0-5]|2[0-4]\d|1?\d?\d)(\.(25[0-5]|2[0-4]\d|1\d\d)){3}$"
# Spelled like a telephone number, and like millions with spaces between the thousands.
_TELEPHONE = r"\d{3} \d{3} \d{3}"
_SPACES = " \u00a0\u202f"


class Parsed(NamedTuple):
    statistics: st.Statistics
    # Text that Arrow casts, for each of the two formats: as a number, and as anything else.
    numbers: tuple[str | None, ...] = (None, None)
    others: tuple[str | None, ...] = (None, None)


class _Number(NamedTuple):
    text: str
    flags: int
    digits: int
    scale: int


_TEXT = Parsed(st.Statistics(st.TEXT))


def parse_cell(text: str, rules: Rules, mode: str) -> Parsed:
    """`text` is trimmed. In the mode "text" it can only be a date; in "plain", JSON spelled it."""
    return _TEXT if len(text) > LONGEST else _parse_cell(text, rules, mode)


@lru_cache(maxsize=2**15)
def _parse_cell(text: str, rules: Rules, mode: str) -> Parsed:
    if text in SOFT_NULLS:
        return Parsed(st.Statistics(st.SOFT))
    number = None
    if mode != "text":
        words = _DECLARED_BOOLEANS if rules.declared == "boolean" else _BOOLEANS
        if truth := words.get(text.lower()):
            return Parsed(st.Statistics(st.BOOLEAN), others=(truth, truth))
        number = _read_number(text, rules, mode)
    if dated := read_formatted(text, rules):
        if not number:
            return Parsed(st.Statistics(st.DATE | dated[0]), others=dated[1])
        flags = number.statistics.flags & ~st.NUMBER | st.STAMP | dated[0]
        return Parsed(number.statistics._replace(flags=flags), number.numbers, dated[1])
    if number:
        return number
    if dated := read_date(text, rules):
        return Parsed(st.Statistics(dated[0]), others=dated[1])
    if mode != "text" and (clock := read_time(text)):
        # As a person types it, it may as well be a duration or a score.
        flags = st.TIME | (st.SURE if mode == "plain" else st.DOUBT)
        return Parsed(st.Statistics(flags), others=(clock, clock))
    return _TEXT


def _read_number(text: str, rules: Rules, mode: str) -> Parsed | None:
    mark, thousands = rules.mark, rules.thousands
    point, comma = (_number(text, mark or each, thousands, rules.declared) for each in st.MARKS)
    some = point or comma
    if not some:
        return None
    flags = st.NUMBER | some.flags
    if any(each and each.text != text for each in (point, comma)):
        flags |= st.ODD
    if not (point and comma):
        flags |= st.NOT["," if point else "."]
        if comma and "." in text:
            flags |= st.LOOKALIKE if re.match(ADDRESS, text) else st.CERTAIN
    elif point.text != comma.text:
        flags |= (st.OPEN_POINT if "." in text else st.OPEN_COMMA) | st.SURE
    elif " " in text and thousands is None:
        flags |= st.LOOKALIKE if re.fullmatch(_TELEPHONE, text) else st.CERTAIN
    if mode == "plain" and flags & st.DOUBT:
        flags = flags & ~st.DOUBT | st.SURE
    statistics = st.Statistics(flags, *(point or some)[2:], *(comma or some)[2:])
    return Parsed(statistics, (point.text if point else None, comma.text if comma else None))


@lru_cache
def _pattern(mark: str, thousands: str | None) -> re.Pattern[str]:
    gaps = ".,'\u2019 ".replace(mark, "") if thousands is None else thousands
    grouped = ""
    if gaps:
        gaps = re.escape(gaps.replace(" ", _SPACES))
        grouped = rf"[1-9]\d?\d?(?P<gap>[{gaps}])\d{{3}}(?:(?P=gap)\d{{3}})*|"
    if "," in gaps:
        grouped += r"[1-9]\d?(?:,\d\d)+,\d{3}|"  # As in India: 12,34,567.
    return re.compile(
        rf"(?P<sign>[-+\u2212]?)(?:(?P<endless>inf|infinity)|(?P<whole>{grouped}\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?:e(?P<power>[-+]?\d{{1,3}}))?)",
        re.ASCII | re.IGNORECASE,
    )


def _number(text: str, mark: str, thousands: str | None, declared: str | None) -> _Number | None:
    found = _pattern(mark, thousands).fullmatch(text)
    if not found:
        return None
    sign = "" if found["sign"] in ("", "+") else "-"
    if found["endless"]:
        return _Number(f"{sign}inf", st.DOUBT, ENDLESS, 1)
    whole, fraction, power = found["whole"], found["fraction"], found["power"]
    if not whole.isdigit():
        whole = "".join(filter(str.isdigit, whole))
    if not (whole or fraction) or (len(whole) > 1 and whole[0] == "0" and not declared):
        return None
    value = Decimal(f"{sign}{whole}.{fraction or ''}e{power or 0}")
    if power and abs(float(value)) == float("inf"):
        return None

    if fraction or (power and not power.isdigit()) or (sign and value and not power):
        flags = st.SURE
    else:
        flags = st.DOUBT if found["sign"] or power or fraction == "" else 0
    whole, _, decimals = f"{value:f}".lstrip("-").partition(".")
    if declared == "integer" and not decimals.strip("0"):
        decimals = ""
    elif not decimals and (power or fraction is not None) and declared != "decimal":
        decimals = "0"
    if not decimals:
        flags |= st.INEXACT if len(whole) > FLOAT_DIGITS else 0
        flags |= 0 if -(2**63) <= value < 2**63 else st.BIG
    elif not is_float(f"{whole}.{decimals}"):
        flags |= st.INEXACT
    sign = sign if value or decimals else ""
    spelled = f"{sign}{whole}.{decimals}".rstrip(".")
    return _Number(spelled, flags, len(whole), len(decimals))


def is_float_sized(digits: int, scale: int) -> bool:
    """Whether any fraction with this many digits, `scale` of them after the point, is a float.

    Coordinates and measurements have 16 or 17 with many after the point. Money has few there.
    """
    return digits <= FLOAT_DIGITS or (digits <= _PRINTED_DIGITS and scale >= _MEASURED_SCALE)


def is_float(fraction: str) -> bool:
    """Whether a number such as "-12.5" is sized like a float, or is how one prints."""
    whole, _, decimals = fraction.partition(".")
    number, scale = float(fraction), len(decimals)
    if scale > _MONEY_SCALE and f"{number:.{scale}f}" == fraction:
        return True
    digits = len((whole + decimals).lstrip("-0"))
    sized = is_float_sized(digits, scale) and abs(number) >= sys.float_info.min
    return sized or Decimal(repr(number)) == Decimal(fraction)
