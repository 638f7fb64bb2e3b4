"""Taking URLs apart without changing how their parts are written."""

import re
from collections.abc import Iterable
from urllib.parse import unquote_plus


def is_http(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def bare(url: str) -> str:
    """The URL with no user and no query, either of which may be a secret."""
    return re.split(r"[?#]", no_user(url))[0]


def no_user(url: str) -> str:
    return re.sub(r"^(\w+://)[^/?#\\]*@", r"\1", url)


def parameters(url: str) -> list[str]:
    """The `name=value` parts of the query."""
    return [part for part in url.partition("#")[0].partition("?")[2].split("&") if part]


def decoded(parameter: str) -> tuple[str, str]:
    name, _, value = parameter.partition("=")
    return unquote_plus(name), unquote_plus(value)


def with_parameters(url: str, parts: Iterable[str]) -> str:
    """The URL with these in place of its query."""
    base, query = re.split(r"[?#]", url)[0], "&".join(parts)
    return f"{base}?{query}" if query else base


def with_defaults(url: str, parts: Iterable[str]) -> str:
    """The URL with those of these parameters whose names it lacks."""
    own = parameters(url)
    names = {decoded(part)[0] for part in own}
    return with_parameters(url, own + [part for part in parts if decoded(part)[0] not in names])
