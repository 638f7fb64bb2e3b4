"""One reply of an API: its JSON and its links."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from requests import Response

from ketl.errors import SourceError
from ketl.json_path import MISSING, find
from ketl.sources.records import exact, from_json, to_json

# The Link header of RFC 8288.
_PARAMETER = re.compile(r';\s*([^\s=;,]*)\s*(?:=\s*("(?:[^"\\]|\\.)*"|[^;,]*))?\s*')
_LINK = re.compile(rf"<([^<>]*)>\s*((?:{_PARAMETER.pattern})*+)")


class Reply:
    def __init__(self, response: Response) -> None:
        self.response = response

    @cached_property
    def json(self) -> Any:
        """The body as `from_json` gives it, or MISSING if it is no JSON."""
        response = self.response
        declared = "charset" in response.headers.get("Content-Type", "")
        try:
            return from_json(response.text.lstrip("\ufeff") if declared else response.content)
        except (ValueError, RecursionError):
            return MISSING

    def link(self, relation: str) -> str | None:
        for link in _LINK.finditer(self.response.headers.get("Link", "")):
            # Of two parameters with one name, the first counts.
            found = reversed(_PARAMETER.findall(link[2]))
            named = {name.lower(): value.strip("\"' ") for name, value in found}
            # A link with an anchor leads on from some other resource.
            if relation in named.get("rel", "").lower().split() and not named.get("anchor"):
                return link[1].strip()
        return None

    def at(self, path: str) -> Any:
        found = find(self._document, path)
        return found if found is MISSING else exact(found)

    def records(self, path: str | None) -> list[Any]:
        found = find(self._document, path or "")
        if found is MISSING:
            raise SourceError(f"the reply has no {path!r}{self.names}. Check `records`.")
        if isinstance(found, dict) and path is not None:
            return [found]
        if not isinstance(found, list):
            # Not taken for "no records": errors often come this way, with status 200.
            raise SourceError(
                f"expected a list of records, and found {'null' if found is None else 'none'}"
                f"{self.names}. Set `records` to where they are, or override parse()."
            )
        if path is None and _is_headed(found):
            raise SourceError('the reply is a heading, and then a list. Set records="1".')
        return found

    def locate(self, count: int) -> str | None:
        """The list that a hook made so many records of: one as long, or else most of the reply."""
        if self.json is MISSING:
            return None
        lists = sorted(_lists(self.json), key=lambda found: -len(to_json(found[1])))
        half = len(to_json(self.json)) / 2
        fitting = [path for path, items in lists if len(items) == count]
        fitting += [path for path, items in lists[:1] if len(to_json(items)) > half]
        return fitting[0] if fitting else None

    @property
    def names(self) -> str:
        """What the reply has at its top, for a message."""
        found = isinstance(self.json, dict) and ", ".join(list(self.json)[:12])
        return f" (it has {found})" if found else ""

    @property
    def _document(self) -> Any:
        if self.json is MISSING:
            kind = self.response.headers.get("Content-Type", "no type")
            raise SourceError(
                f"expected JSON, and found {len(self.response.content):,} bytes of {kind} that "
                "are not. Check the URL and the credentials, or run again later."
            )
        return self.json


def _is_headed(items: list[Any]) -> bool:
    return list(map(type, items[:3])) == [dict, list]


def _lists(value: Any, path: str = "") -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, list):
        yield (f"{path}1", value[1]) if _is_headed(value) else (path.removesuffix("."), value)
    elif isinstance(value, dict) and path.count(".") < 5:
        for name, item in value.items():
            yield from _lists(item, f"{path}{name}.")
