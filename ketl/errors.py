"""Every error that ketl raises."""

import importlib
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from ketl.redact import scrub


class KetlError(Exception):
    """Says which file or table, what was expected, what was found and what to do next."""

    def __init__(self, message: str) -> None:
        super().__init__(scrub(message))

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling drops causes, so one from a worker process travels as text.
        cause = self.__cause__ and "".join(traceback.format_exception(self.__cause__))
        return _revive, (type(self), str(self), cause, vars(self))


class WorkerTraceback(Exception):
    """The traceback of an error in another process."""


def _revive(cls: type[KetlError], message: str, cause: str | None, state: Any) -> KetlError:
    error = cls.__new__(cls, message)
    vars(error).update(state)
    error.__cause__ = WorkerTraceback(f"\n{cause}") if cause else None
    return error


class DefinitionError(KetlError):
    """The pipeline, a setting or the command is wrong."""


class SourceError(KetlError):
    """A source could not be listed, or a file could not be fetched or unpacked."""


class ReadError(KetlError):
    """A file does not hold the rows that were expected."""


class LoadError(KetlError):
    """A destination could not be reached, or refused rows."""


class StateError(KetlError):
    """A ledger or ketl's own folder cannot be used."""


class HookError(KetlError):
    """A user's hook raised. The original error is its `__cause__`."""


class Busy(KetlError):
    """Another run holds the pipeline or its table."""


@contextmanager
def calling(owner: object, hook: str, subject: str = "") -> Iterator[None]:
    """Name the hook and the file in whatever a user's code raises."""
    try:
        yield
    except KetlError:
        raise
    except Exception as error:
        where = f"{type(owner).__name__}.{hook}()"
        found = f"{where} raised {type(error).__name__}: {error}"
        raise HookError(f"{subject}: {found}" if subject else found) from error


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DefinitionError(
            f"This needs {module}, which comes with ketl's {extra!r} extra. "
            f'In a clone of ketl, run: pip install ".[{extra}]"'
        ) from error
