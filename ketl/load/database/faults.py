"""Ending a dry run, and showing a refused value."""


class DryRunDone(Exception):
    """The rows were accepted, and are rolled back all the same."""


def brief(value: object, limit: int = 60) -> str:
    """A value as messages show it."""
    shown = repr(value) if isinstance(value, str | bytes) else str(value)
    return shown if len(shown) <= limit else f"{shown[:limit]}..."
