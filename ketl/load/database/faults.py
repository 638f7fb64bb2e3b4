"""Telling rows that a database refuses from a fault of the database itself."""

from collections.abc import Mapping


class Refused(Exception):
    """Some of the rows cannot be stored. The transaction is rolled back and tried without them."""

    def __init__(self, reason: str, culprits: Mapping[int, str] = {}) -> None:
        super().__init__(reason)
        self.reason = reason
        # The reason for each entry id that is known to be at fault.
        self.culprits = culprits

    @classmethod
    def of(cls, culprits: Mapping[int, str]) -> "Refused":
        return cls(next(iter(culprits.values())), culprits)


class Rehearsed(Exception):
    """The rows were accepted, and are rolled back all the same."""


def brief(value: object, limit: int = 60) -> str:
    """A value as messages show it."""
    shown = repr(value) if isinstance(value, str | bytes) else str(value)
    return shown if len(shown) <= limit else f"{shown[:limit]}..."
