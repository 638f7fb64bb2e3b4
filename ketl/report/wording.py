"""Numbers and times as people say them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return count(int(seconds // length), unit)
    return count(max(int(seconds), 0), "second")


def age(time: str) -> float:
    """Seconds since an ISO 8601 instant."""
    return (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()


def ago(time: str | None) -> str:
    return f"{span(age(time))} ago" if time else "never"


def moment(time: str) -> str:
    return f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M:%S} UTC"


def size(number: float) -> str:
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number >= length:
            return f"{number / length:.1f} {unit}"
    return count(int(number), "byte")


def table_labels(keys: Iterable[tuple[str, str]]) -> list[str]:
    """Each table's name, from its destination and name. Namesakes get their destination too."""
    keys = list(keys)
    uses = Counter(name for _, name in keys)
    return [name if uses[name] == 1 else f"{name} in {place}" for place, name in keys]


def plain(value: object) -> str:
    """A value of `extra`, on one line."""
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {plain(item)}" for key, item in value.items())
    return ", ".join(map(plain, value)) if isinstance(value, list | tuple) else str(value)
