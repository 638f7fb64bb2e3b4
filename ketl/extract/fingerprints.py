"""Telling apart the requests that may get different bytes from one URL."""

import hashlib
import inspect
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any, NamedTuple

from ketl.extract.spec import ExtractorSpec
from ketl.files import canonical, digest
from ketl.redact import is_secret
from ketl.settings import Configurable, neutral_settings, overrides, secret_settings, setting_names
from ketl.sources.api import API
from ketl.sources.source import SourceSpec
from ketl.versions import code_version

# Settings that came after format 1. They count only once set, so that stored keys stay valid.
_LATER_SETTINGS = {"links", "incremental", "since_param", "start"}
_RECORD_HOOKS = ("parse", "next_page")


class Credentials(NamedTuple):
    """What an API adds to its requests, in a form that may be stored."""

    # Its `params` that do not look secret. Each set of them has records of its own.
    public: str
    # All of its `params`. An ETag means nothing under others.
    params: str
    # Its headers and authentication.
    rest: str


def credentials(api: API) -> Credentials:
    signs = type(api).authenticate is not API.authenticate
    hook = [_code(type(api).authenticate), _settings(api)] if signs else None
    parts = [_public(api.params), api.params, [api.headers, api.auth, hook]]
    return Credentials(*(_slow_digest(plain(part)) for part in parts))


def _slow_digest(value: Any) -> str:
    """Too slow and too short to give a password away."""
    if not (any(value) if isinstance(value, list) else value):
        return ""
    return hashlib.pbkdf2_hmac("sha256", canonical(value).encode(), b"ketl", 10_000).hex()[:12]


def place(
    spec: SourceSpec, asker: Credentials, extractor: ExtractorSpec, format_1: bool = False
) -> str:
    """The same for sources whose equal paths mean equal files."""
    fetch = hook(extractor, extractor.fetch)
    options = plain(_public(spec.source.storage_options))
    made_by = spec.makes_files and not spec.accumulates and definition(spec.source, format_1)
    return digest(spec.root or spec.cache_url, asker.public, options, fetch, made_by)[:24]


def hook(extractor: ExtractorSpec, method: Callable[..., Any] | None) -> str:
    if not method:
        return ""
    return _slow_digest([_code(method), plain(_settings(extractor.extractor))])


def definition(part: Configurable, format_1: bool = False) -> str:
    """The same for equal definitions of a source or an API, whatever their secrets.

    In `format_1`, it also depends on where ketl is installed.
    """
    own = getattr(type(part), "discover" if isinstance(part, API) else "files")
    file = getattr(getattr(own, "__code__", None), "co_filename", "")
    if getattr(own, "__module__", "").startswith("ketl.") and not format_1:
        file = ""
    return digest(type(part).__qualname__, file, _public_settings(part))[:24]


def request(spec: SourceSpec, asker: Credentials) -> str:
    """What decides an incremental source's records. It is the same on every machine."""
    source = spec.source
    hooked = any(overrides(source, name) for name in _RECORD_HOOKS if hasattr(source, name))
    return digest(asker.public, _public_settings(source), hooked and code_version(source))


def _public_settings(part: Configurable) -> Any:
    hidden = secret_settings(part) | {"url"}
    settings = {key: value for key, value in _settings(part).items() if key not in hidden}
    return plain(_public(settings))


def _settings(part: Configurable) -> dict[str, Any]:
    names = {*setting_names(type(part)), *(key for key in vars(part) if not key.startswith("_"))}
    names -= {"sources", *neutral_settings(part)}
    names -= {key for key in _LATER_SETTINGS if getattr(part, key, None) is None}
    return {key: getattr(part, key, None) for key in names}


def _public(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key: _public(item) for key, item in value.items() if not is_secret(str(key))}


def _code(function: Any) -> Any:
    code = getattr(function, "__code__", function)
    if not isinstance(code, CodeType):
        return plain(code)
    return [code.co_code.hex(), code.co_names, [_code(item) for item in code.co_consts]]


def plain(value: Any, depth: int = 5) -> Any:
    """JSON that stands for a value, the same in every process."""
    if value is None or isinstance(value, str | int | float):
        return value
    if not depth:
        return type(value).__name__
    if isinstance(value, Mapping):
        return {str(key): plain(item, depth - 1) for key, item in list(value.items())}
    if isinstance(value, list | tuple):
        return [plain(item, depth - 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(canonical(plain(item, depth - 1)) for item in value)
    if inspect.ismethod(value):
        return [value.__qualname__, plain(value.__self__, depth - 1)]
    if inspect.isfunction(value):
        held = [value.__defaults__]
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                held.append(cell.cell_contents)
        return [_code(value), plain(held, depth - 1)]
    if hasattr(value, "__dict__") and not isinstance(value, os.PathLike):
        public = {key: item for key, item in vars(value).items() if not key.startswith("_")}
        return [type(value).__name__, plain(public, depth - 1)]
    return re.sub(r" at 0x\w+", "", repr(value))
