"""Removing tokens that ketl 0.1.0 stored as the user of a URL."""

from typing import Any

from ketl.redact import without_web_users
from ketl.state.meta import MetaStore, compact

_UPGRADES = "upgrades"


def scrub_store(meta: MetaStore) -> None:
    """The cache's keys are hashes, which stay, so nothing is downloaded again."""
    if "url-users" in meta.read(_UPGRADES):
        return
    changed = False
    for section in meta.sections():
        items = meta.read(section)
        if scrubbed := {k: new for k, old in items.items() if (new := _scrubbed(old)) != old}:
            meta.write(section, scrubbed)
            changed = True
    if changed:
        compact(meta)
    meta.write(_UPGRADES, {"url-users": True})


def _scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _scrubbed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(item) for item in value]
    return without_web_users(value) if isinstance(value, str) and "@" in value else value
