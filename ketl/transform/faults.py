"""Faults that fail one file, and bad rows that a transformer may tolerate."""

from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

import pyarrow as pa

from ketl.errors import KetlError, ReadError
from ketl.rows import Reject
from ketl.transform.transformer import Transformer

P = ParamSpec("P")
R = TypeVar("R")


def attempt(label: str, work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R | KetlError:
    """Return a file's fault, so that it holds back no other file."""
    try:
        return work(*args, **kwargs)
    except KetlError as error:
        return error
    except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
        fault = ReadError(f"{label} could not be read: {error}")
        fault.__cause__ = error
        return fault


class Tolerance:
    """Collects one file's bad rows, and fails it as soon as they are known to be too many."""

    def __init__(self, transformer: Transformer, label: str) -> None:
        self._limit, self._label = transformer.max_bad_rows, label
        self._is_share = 0 < self._limit < 1
        self._rejects: list[Reject] = []

    def add(self, rejects: Iterable[Reject]) -> None:
        for reject in rejects:
            self._rejects.append(reject)
            if not self._is_share and len(self._rejects) > self._limit:
                raise self._refusal(f"It has more than {self._limit:g} bad rows")

    def settle(self, good: int) -> tuple[Reject, ...]:
        """The bad rows of a file that also has `good` ones."""
        bad = len(self._rejects)
        if self._is_share and bad and bad / (bad + good) > self._limit:
            raise self._refusal(f"{bad:,} of its {bad + good:,} rows are bad")
        return tuple(sorted(self._rejects))

    def _refusal(self, count: str) -> ReadError:
        first = min(self._rejects)
        found = f"{self._label}, line {first.line}: {first.reason.rstrip('.')}."
        if not self._limit:
            return ReadError(f"{found} To set such rows aside instead, allow `max_bad_rows`.")
        return ReadError(f"{found} {count}, and `max_bad_rows` is {self._limit:g}.")
