"""Settings that are both class attributes and constructor keywords."""

import difflib
import inspect
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from typing import Any, ClassVar, NoReturn

from ketl.errors import DefinitionError
from ketl.redact import is_secret, public_url

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|[smhdw]|$)"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them all."""
    known = sorted(known)
    if nearest := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"The choices are: {', '.join(known) or 'none'}."


def as_list(value: Any) -> list[Any]:
    """A setting that takes one value or several, as a list."""
    if value is None:
        return []
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return list(value) if many else [value]


def seconds_in(length: str | float | timedelta) -> float:
    """From a timedelta, or from `90`, `30s`, `5m`, `1h30m`, `2d` or `1w`."""
    if isinstance(length, timedelta):
        return length.total_seconds()
    if not re.fullmatch(f"(?:{_PART})+", text := str(length)):
        raise ValueError(f"{text!r} is not a length of time. Write it as 30s, 5m, 2h or 1d.")
    return sum(float(number) * _UNITS[unit or "s"] for number, unit in re.findall(_PART, text))


def setting_names(cls: type) -> list[str]:
    """The public attributes that a class and its bases declare, methods aside."""
    names: dict[str, None] = {}
    for base in reversed(cls.__mro__):
        names |= dict.fromkeys(inspect.get_annotations(base))
        names |= {k: None for k, value in vars(base).items() if not hasattr(value, "__get__")}
    return [name for name in names if not name.startswith("_")]


def _is_switch(cls: type, key: str) -> bool:
    declared = (inspect.get_annotations(base).get(key) for base in cls.__mro__)
    return next(filter(None, declared), None) in (bool, bool | None, "bool", "bool | None")


def _elsewhere(cls: type, key: str) -> str:
    """A sentence that names the exported classes of the same kind that have a setting, if any."""
    exported = vars(sys.modules["ketl"])
    kind = cls.__mro__[cls.__mro__.index(Configurable) - 1]
    owners = [
        f"ketl.{name}"
        for name, other in sorted(exported.items())
        if isinstance(other, type) and issubclass(other, kind) and key in setting_names(other)
    ]
    return f"Use a class that has it: {', '.join(owners)}." if owners else ""


def overrides(part: object, hook: str) -> bool:
    """Whether a hook is the user's own code."""
    return not str(getattr(getattr(part, hook), "__module__", "")).startswith("ketl.")


class Configurable:
    """The root of the five base classes.

    An instance holds only the settings that it was given, so a subclass may replace `__init__`.
    """

    name: str | None = None
    extra: Mapping[str, Any] = {}

    # Never shown, and no part of any version.
    _secret_settings: ClassVar[frozenset[str]] = frozenset()
    # They do not shape rows, so editing them reloads nothing. A subclass lists only its own.
    _neutral_settings: ClassVar[Collection[str]] = {"name", "extra"}

    def __init__(self, **settings: Any) -> None:
        known = setting_names(type(self))
        for key, value in settings.items():
            if key not in known:
                advice = _elsewhere(type(self), key) or suggest(key, known)
                raise DefinitionError(f"{type(self).__name__} has no setting {key!r}. {advice}")
            if isinstance(value, str) and _is_switch(type(self), key):
                # Any text is true, even YAML's `no` or an environment's "false".
                raise DefinitionError(
                    f"{type(self).__name__}: `{key}` must be true or false, not the text {value!r}."
                )
            setattr(self, key, value)
        # A version counts a keyword as it was given, even if a hook reassigns it later.
        self._given = settings

    def _check(self) -> None:
        """Raise DefinitionError for settings that cannot work. A pipeline calls this; no I/O."""

    def _secrets(self) -> set[str]:
        """Values to mask wherever they turn up in a message."""
        found: set[str] = set()
        for key in setting_names(type(self)):
            names_columns = key in ("key", "primary_key")
            if key in self._secret_settings or (is_secret(key) and not names_columns):
                found |= _texts(getattr(self, key, None))
        return found

    @property
    def _label(self) -> str:
        return self.name or type(self).__name__

    def _refuse(self, setting: str, expected: str) -> NoReturn:
        found = getattr(self, setting)
        raise DefinitionError(f"{self._label}: {setting} must be {expected}, not {found!r}.")

    def __repr__(self) -> str:
        # Only settings known to be harmless: a subclass's own may hold anything.
        shown = {key: getattr(self, key, None) for key in ("name", "url", "table")}
        parts = [f"{k}={public_url(v)!r}" for k, v in shown.items() if isinstance(v, str) and v]
        return f"{type(self).__name__}({', '.join(parts)})"


# Users subclass the base classes, so what only ketl needs is private, and is read through these.


def label_of(part: Configurable) -> str:
    """How messages name a part."""
    return part._label


def check_settings(part: Configurable) -> None:
    part._check()


def secrets_of(part: Configurable) -> set[str]:
    return part._secrets()


def secret_settings(part: Configurable) -> frozenset[str]:
    return part._secret_settings


def neutral_settings(part: Configurable) -> frozenset[str]:
    return frozenset().union(
        *(vars(cls).get("_neutral_settings", ()) for cls in type(part).__mro__)
    )


def keywords_of(part: Configurable) -> Mapping[str, Any]:
    """The settings as its constructor got them."""
    return getattr(part, "_given", {})


def _texts(value: Any) -> set[str]:
    if isinstance(value, str):
        # Masking very short values would garble every message.
        return {part for part in (value, *value.split()[-1:]) if len(part) >= 6}
    if hasattr(value, "_secrets"):
        return set(value._secrets())
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return set().union(*map(_texts, value))
    return set()
