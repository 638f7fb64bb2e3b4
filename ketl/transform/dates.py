"""The spellings of dates and times that ketl reads, whatever the host's locale."""

import re
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache

from ketl.transform.names import Rules
from ketl.transform.statistics import CLOCK, CONTRARY, DATE, NAIVE, NOT, OPEN_DATE, ORDERS, ZONED

MONTHS = "january february march april may june july august september october november december"
_MONTHS = {name[:cut]: n for n, name in enumerate(MONTHS.split(), 1) for cut in (3, 9)}
_MONTHS["sept"] = 9

_FLAGS = re.ASCII | re.IGNORECASE
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<micro>\d{1,6})0*)?)?"
    r"(?:[ \u202f]?(?P<half>[ap])m)?"
)
_ZONE = r" ?(?P<zone>z|utc|gmt|(?P<sign>[+-])(?P<hours>[01]\d|2[0-3])(?::?(?P<minutes>[0-5]\d))?)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_DAY, _MONTH, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<m>[a-z]{3,9})\.?", r"(?P<y>[12]\d{3})"
_DATES = [
    re.compile(rf"{day}(?:(?:t|,? +){_CLOCK}(?:{_ZONE})?)?", _FLAGS)
    for day in (
        r"(?P<y>\d{4})-(?P<m>\d\d)-(?P<d>\d\d)",
        rf"(?P<a>\d\d?)(?P<gap>[-/.]|\. )(?P<b>\d\d?)(?P=gap){_YEAR}",
        rf"{_YEAR}(?P<gap>[-/])(?P<m>\d\d?)(?P=gap)(?P<d>\d\d?)",
        # Both padded, since 2024.1.2 is a version number.
        rf"{_YEAR}\.(?P<m>\d\d)\.(?P<d>\d\d)\.?",
        rf"{_YEAR}\. (?P<m>\d\d?)\. (?P<d>\d\d?)\.?",
        rf"{_YEAR}[年년] ?(?P<m>\d\d?)[月월] ?(?P<d>\d\d?)[日일]",
        rf"(?P<d>\d\d)(?P<m>[a-z]{{3}}){_YEAR}",
        rf"{_WEEKDAY}{_DAY}\.?[ /-]{_MONTH},?[ /-]{_YEAR}",
        rf"{_WEEKDAY}{_MONTH}[ -]{_DAY},?[ -]{_YEAR}",
    )
]
_TIME = re.compile(_CLOCK, _FLAGS)

# The flags, and the moment as ISO text without a zone if the day is first, and if the month is.
Dated = tuple[int, tuple[str | None, ...]]


@lru_cache(maxsize=2**17)
def read_time(text: str) -> str | None:
    """A time of day, on the first day of 1970."""
    found = _TIME.fullmatch(text)
    try:
        return f"1970-01-01T{_clock(found.groupdict())}" if found else None
    except ValueError:
        return None


def read_formatted(text: str, rules: Rules) -> Dated | None:
    """By the first of the user's formats that can read it."""
    return next(filter(None, (_formatted(text, each, rules) for each in rules.date_formats)), None)


def _formatted(text: str, pattern: str, rules: Rules) -> Dated | None:
    try:
        moment = datetime.strptime(text, pattern)
        # Without separators, 2031111 could be January or November.
        if text.isdigit() and len(text) != len(moment.strftime(pattern)):
            return None
        flags = ZONED if moment.tzinfo else NAIVE
        moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        return None
    clock = any(code in pattern for code in ("%H", "%I", "%X", "%c"))
    return flags | _clock_flag(clock, moment, rules), (moment.isoformat(),) * 2


def read_date(text: str, rules: Rules) -> Dated | None:
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if not found:
        return None
    parts = found.groupdict()
    if "a" in parts:
        moments = [_moment(parts, parts[m], parts[d]) for d, m in ("ab", "ba")]
    else:
        moments = [_moment(parts, parts["m"], parts["d"])] * 2
    some = moments[0] or moments[1]
    if not some:
        return None
    flags = DATE | (ZONED if parts["zone"] else NAIVE)
    flags |= _clock_flag(bool(parts["hour"]), some, rules)
    if order := _order(rules.date_formats):
        moments = [moments[ORDERS.index(order)]] * 2
        flags |= 0 if moments[0] else CONTRARY
    elif None in moments:
        flags |= NOT[ORDERS[moments.index(None)]]
    elif moments[0] != moments[1]:
        flags |= OPEN_DATE
    return flags, tuple(moment.isoformat() if moment else None for moment in moments)


def _order(patterns: tuple[str, ...]) -> str | None:
    """The first order of day and month in the formats also holds for other spellings."""
    found = next(filter(None, (re.match(r"%([dm])\W?%[dm]", each) for each in patterns)), None)
    return {"d": "dmy", "m": "mdy"}[found[1]] if found else None


def _clock_flag(spelled: bool, moment: datetime, rules: Rules) -> int:
    return CLOCK if spelled and (rules.declared != "date" or moment.time() != time()) else 0


def _clock(parts: dict[str, str]) -> time:
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + 12 * (parts["half"] in "pP")
    micro = int((parts["micro"] or "").ljust(6, "0"))
    return time(hour, int(parts["minute"] or 0), int(parts["second"] or 0), micro)


def _moment(parts: dict[str, str], month: str, day: str) -> datetime | None:
    try:
        number = _MONTHS.get(month.lower()) or int(month)
        moment = datetime.combine(date(int(parts["y"]), number, int(day)), _clock(parts))
        if not parts["sign"]:
            return moment
        offset = timedelta(hours=int(parts["hours"]), minutes=int(parts["minutes"] or 0))
        return moment - offset if parts["sign"] == "+" else moment + offset
    except (ValueError, OverflowError):
        return None
