"""What REST and SQL sources share in turning records into a file."""

import json
import re
import uuid
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Self

from ketl.files import digest
from ketl.redact import is_secret

# The json module would round a long fraction. Between two marks that no reply can hold, it passes
# through that module's C code as text, with every digit.
_MARK = uuid.uuid4().hex
_marked = f"{_MARK}<{{}}>{_MARK}".format


class _Number(Decimal):
    """A JSON number that remembers how it was written."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return _marked(str(value))
    return dict(value) if isinstance(value, Mapping) else str(value)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_plain)


def from_json(content: bytes | str) -> Any:
    """Its fractions are marked text, which `to_json` and `exact` understand."""
    return json.loads(content, parse_float=_marked)


def is_fraction(text: str) -> bool:
    return text.startswith(_MARK)


def exact(value: Any) -> Any:
    """Part of what `from_json` gave, with its fractions as Decimals."""
    return json.loads(to_json(value), parse_float=_Number)


def to_json(value: Any) -> str:
    """Unlike `json.dumps`, this writes a Decimal as a number with every digit."""
    return _ENCODER.encode(value).replace(f'"{_MARK}<', "").replace(f'>{_MARK}"', "")


def to_lines(records: list[Any]) -> list[str]:
    """`to_json` of each, in one call."""
    if not records:
        return []
    parted = [_MARK] * (2 * len(records) - 1)
    parted[::2] = records
    return to_json(parted)[1:-1].split(f',"{_MARK}",')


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
