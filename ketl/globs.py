"""How paths are matched and ordered, the same on every store."""

import re
from collections.abc import Callable
from functools import lru_cache

_DIGITS = re.compile(r"([0-9]+)")


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Callable[[str], bool]:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX
    return glob.compile(pattern, flags=flags).match


def matches(path: str, pattern: str) -> bool:
    """Case-sensitive: `*` stops at `/`, and `**` crosses folders."""
    return _compiled(pattern)(path)


def natural(path: str) -> tuple[list[str | int], str]:
    """A sort key that puts `10.csv` after `9.csv`."""
    parts = _DIGITS.split(path)
    parts[1::2] = map(int, parts[1::2])
    return parts, path
