"""Secrets in results, as opposed to messages."""

from collections.abc import Collection
from typing import Any

from ketl.redact import scrub


def mask_urls(data: Any, secrets: Collection[str]) -> Any:
    """Mask secrets in every text that holds a URL, however deep.

    Other texts stay, since a table or a value may well be spelt like an API's parameter.
    """
    if isinstance(data, str):
        return scrub(data, secrets) if "://" in data else data
    if isinstance(data, dict):
        return {str(key): mask_urls(value, secrets) for key, value in data.items()}
    return [mask_urls(item, secrets) for item in data] if isinstance(data, list | tuple) else data
