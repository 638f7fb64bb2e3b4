"""Faults that fail one file, and bad rows that a transformer may tolerate."""

from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

import pyarrow as pa

from ketl.errors import KetlError, ReadError
from ketl.files import CachedFile
from ketl.formats.registry import Reader
from ketl.rows import Reject

P = ParamSpec("P")
R = TypeVar("R")
# Bad rows are counted this far past the limit, so that the message can give their number.
_COUNTED = 1000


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
    """Collects one file's bad rows, and fails it if they are too many."""

    def __init__(self, limit: float, reader: Reader, file: CachedFile) -> None:
        self._limit, self._reader, self._file = limit, reader, file
        self._is_share = 0 < self._limit < 1
        self._rejects: list[Reject] = []

    def add(self, rejects: Iterable[Reject]) -> None:
        for reject in rejects:
            self._rejects.append(reject)
            if not self._is_share and len(self._rejects) > self._limit + _COUNTED:
                raise self._refusal(f"More than {len(self._rejects) - 1:,} rows are bad")

    def settle(self, good: int) -> tuple[Reject, ...]:
        """The bad rows of a file that also has `good` ones."""
        bad = len(self._rejects)
        if bad and (bad / (bad + good) if self._is_share else bad) > self._limit:
            # Where most rows are bad, the fault lies elsewhere, and a tolerance would hide it.
            enough = bad if bad <= max(good, 1) else None
            raise self._refusal(f"{bad:,} of its {bad + good:,} rows are bad", enough)
        return tuple(sorted(self._rejects))

    def _refusal(self, count: str, enough: int | None = None) -> ReadError:
        first = min(self._rejects)
        message = f"{self._file.label}, line {first.line}: {first.reason.rstrip('.')}."
        if self._limit:
            message += f" {count}, and `max_bad_rows` is {self._limit:g}."
        elif enough:
            message += f" To set such rows aside instead, set `max_bad_rows={enough}`."
        else:
            message += f" {count}."
        return self._reader.refusal(self._file, message)
