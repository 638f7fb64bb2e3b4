"""The values by which an incremental source is followed: times and increasing numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_FLOOR, Decimal
from typing import Any, NamedTuple

from ketl.errors import DefinitionError, SourceError
from ketl.settings import Configurable, seconds_in
from ketl.sources.records import is_fraction, to_json

# What can be compared: a datetime with a zone, or else an int or a Decimal.
Value = Any
Length = str | float | timedelta

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?")
# The part of an ISO date or time that comes before its offset.
_CLOCK = re.compile(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}([T ][0-9:.,]+)?")
# As seconds since 1970 this is past the year 5000, so a larger number counts a smaller unit.
_MOST_SECONDS = 10**11


class Mark(NamedTuple):
    """A value of the field, in the form in which the source writes it."""

    text: str
    # False for a JSON number, and for a database's own numbers and times.
    quoted: bool

    @property
    def value(self) -> Value:
        return value_of(self.text)


def mark_of(written: Any) -> Mark:
    if isinstance(written, date):
        return Mark(written.isoformat(), quoted=False)
    if isinstance(written, str) and not is_fraction(written):
        return Mark(written, quoted=True)
    return Mark(to_json(written), quoted=False)


def value_of(written: Any) -> Value:
    """A time with no offset counts as UTC. Raises ValueError for what is no time and no number."""
    if type(written) is int:
        return written
    text = written if type(written) is str and not is_fraction(written) else mark_of(written).text
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    if not _CLOCK.match(text):
        raise ValueError(text)
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Incremental:
    """The settings of an incremental source."""

    field: str
    # A plain number is in the field's own unit, and for times in seconds.
    lag: Decimal | timedelta
    start: Mark | None
    # In seconds.
    refresh_every: float | None

    def less_lag(self, mark: Mark) -> Mark:
        """In the same form, rounded down."""
        if not self.lag:
            return mark
        earlier = _earlier_time if isinstance(mark.value, datetime) else _earlier_number
        return mark._replace(text=earlier(mark.text, self.lag))


def read_settings(
    source: Configurable, field: Any, lag: Length | None, start: Any, refresh_every: Length | None
) -> Incremental | None:
    if field is None:
        if lag or start is not None or refresh_every is not None:
            raise DefinitionError(
                f"{source!r}: `lag`, `start` and `refresh_every` need `incremental`, "
                'the field to follow, such as "updated_at".'
            )
        return None
    if not isinstance(field, str) or not field:
        raise DefinitionError(f'{source!r}: `incremental` names one field, such as "updated_at".')
    try:
        if start is not None:
            value_of(start)
    except ValueError:
        raise DefinitionError(
            f"{source!r}: `start` must be an ISO date or time, or a number, not {start!r}."
        ) from None
    if isinstance(start, date):
        start = start.isoformat()
    plain = _NUMBER.fullmatch(text := str(lag or 0)) and not text.startswith("-")
    return Incremental(
        field,
        Decimal(text) if plain else timedelta(seconds=_seconds(source, "lag", lag)),
        None if start is None else mark_of(start),
        None if refresh_every is None else _seconds(source, "refresh_every", refresh_every),
    )


def _seconds(source: Configurable, setting: str, length: Any) -> float:
    try:
        if (seconds := seconds_in(length)) < 0:
            raise ValueError("it cannot be negative.")
    except ValueError as error:
        raise DefinitionError(f"{source!r}: `{setting}`: {error}") from None
    return seconds


class Span:
    """The values that one fetch asks for, and the greatest that it has found."""

    def __init__(self, settings: Incremental, since: Mark | None) -> None:
        self.settings, self.since = settings, since
        # The least value to take. None takes all.
        self.lowest = self._lowest_after(since)
        self.position = since
        # Whether records came that were not asked for.
        self.overshot = False

    def see(self, written: list[Any]) -> Value:
        """Take note of some of the field's values, and return the greatest."""
        values = self.values(written)
        known = self.position or self.lowest
        sample = [*values, known.value] if known else values
        if len({isinstance(value, datetime) for value in sample}) > 1:
            raise SourceError(
                f"{self.settings.field!r} must hold either times or numbers, and so must `start`, "
                "but both were found. If the source has changed its form, run once with --force."
            )
        greatest = max(values)
        self.overshot |= bool(self.lowest and min(values) < self.lowest.value)
        if not known or greatest > known.value or (greatest == known.value and not self.position):
            self.position = mark_of(written[values.index(greatest)])
        return greatest

    def values(self, written: Iterable[Any]) -> list[Value]:
        field, values = self.settings.field, []
        for each in written:
            if each is None:
                raise SourceError(
                    f"a record has no {field!r}, so a later run could not find it. "
                    "Set `incremental` to a field that every record has."
                )
            try:
                values.append(value_of(each))
            except ValueError:
                raise SourceError(
                    f"a record has {mark_of(each).text[:60]!r} for {field!r}. Set `incremental` "
                    "to a field that holds ISO dates or times, or increasing numbers."
                ) from None
        return values

    def reaching(self, bound: Mark | None, written: Iterable[Any]) -> list[bool]:
        """Which of these values are at least the bound."""
        least = bound and bound.value
        return [least is None or value >= least for value in self.values(written)]

    @property
    def next_lowest(self) -> Mark | None:
        """From where the next fetch will ask, given what has been seen."""
        return self._lowest_after(self.position)

    def _lowest_after(self, position: Mark | None) -> Mark | None:
        marks = (position and self.settings.less_lag(position), self.settings.start)
        return max(filter(None, marks), key=lambda mark: mark.value, default=None)


def _earlier_time(text: str, lag: Decimal | timedelta) -> str:
    length = lag if isinstance(lag, timedelta) else timedelta(seconds=float(lag))
    clock = _CLOCK.match(text)
    assert clock
    moment = datetime.fromisoformat(clock[0])
    moment -= min(length, moment - datetime.min)
    digits = iter(re.sub(r"\D", "", moment.isoformat(timespec="microseconds")))
    return re.sub(r"\d", lambda _: next(digits, "0"), clock[0]) + text[clock.end() :]


def _earlier_number(text: str, lag: Decimal | timedelta) -> str:
    number = Decimal(text)
    if isinstance(lag, timedelta):
        per_second = 1
        while abs(number) >= _MOST_SECONDS * per_second:
            per_second *= 1000
        lag = Decimal(str(lag.total_seconds())) * per_second
    # An API that counts from 0 may refuse a negative number.
    earlier = max(number - lag, min(number, Decimal(0)))
    if "e" not in text.lower():
        earlier = earlier.quantize(number, ROUND_FLOOR)
    return format(earlier, "f").zfill(len(text) if text.startswith("0") else 0)
