"""How paths are matched and ordered, the same on every store."""

import re
from collections.abc import Callable
from functools import lru_cache

_DIGITS = re.compile(r"[0-9]+")


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Callable[[str], bool]:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX
    return glob.compile(pattern, flags=flags).match


def matches(path: str, pattern: str) -> bool:
    """Case-sensitive: `*` stops at `/`, and `**` crosses folders."""
    return _compiled(pattern)(path)


# A run sorts its files once as it lists them, and again for each table.
@lru_cache(maxsize=2**16)
def natural(path: str) -> tuple[str, str]:
    """A sort key that puts `10.csv` after `9.csv`: each number is led by its length."""
    return _DIGITS.sub(_with_length, path), path


def _with_length(number: re.Match[str]) -> str:
    digits = number[0].lstrip("0")
    return f"\0{chr(len(digits))}{digits}"
