"""What REST and SQL sources share in turning records into a file."""

import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Self

from ketl.files import digest
from ketl.redact import is_secret

_text = json.encoder.encode_basestring_ascii


class _Number(Decimal):
    """A JSON number that remembers how it was written."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def from_json(content: bytes | str) -> Any:
    return json.loads(content, parse_float=_Number)


def to_json(value: Any) -> str:
    """Unlike `json.dumps`, this writes a Decimal as a number with every digit."""
    if isinstance(value, str):
        return _text(value)
    if type(value) is int or isinstance(value, Decimal):
        return str(value)
    if isinstance(value, Mapping):
        return "{" + ",".join([f"{_text(str(k))}:{to_json(v)}" for k, v in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(to_json, value)) + "]"
    return "null" if value is None else json.dumps(value, default=str)


def distinct(names: Iterable[str]) -> list[str]:
    """Column names, with a repeated `a` as `a_2`."""
    names = list(names)
    given = set(names)
    found: dict[str, None] = {}
    for name in names:
        unique, count = name, 1
        while unique in found or (count > 1 and unique in given):
            count += 1
            unique = f"{name}_{count}"
        found[unique] = None
    return list(found)


def sift(value: Any, secrets: set[str]) -> Any:
    """A body or parameters less their secrets, which are added to `secrets`."""
    if isinstance(value, list | tuple):
        return [sift(item, secrets) for item in value]
    if not isinstance(value, Mapping):
        return value
    kept = {}
    for name, item in value.items():
        # A `key` or `series_key` here mostly says which data is meant.
        selects = re.search(r"(?i)(?<!api)(?<!access)(?<!secret)(^|[-_.])key$", str(name))
        if isinstance(item, str) and len(item) >= 6 and is_secret(str(name)) and not selects:
            secrets.add(item)
        else:
            kept[str(name)] = sift(item, secrets)
    return kept


def mark(*request: Any) -> str:
    """The end of a file's name that tells one request from another, and shows nothing of it."""
    return "-" + digest(sift(request, set()))[:12]
