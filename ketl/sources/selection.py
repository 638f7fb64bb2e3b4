"""Which names are data, and where a glob can lead."""

import re
from collections.abc import Callable
from functools import lru_cache

from ketl.globs import matches

_LITTER = re.compile(
    r"(?:^|/)(?:__MACOSX|\.DS_Store|Thumbs\.db|[Dd]esktop\.ini|\$RECYCLE\.BIN|lost\+found"
    r"|\.ketl|\.git|\.gitkeep|\.gitignore|\.ipynb_checkpoints|__pycache__|_SUCCESS|\.[^/]*\.crc"
    r"|_temporary|_(?:started|committed)_\d+|[^/]*_\$folder\$"
    r"|(?:\._|~\$|\.~lock\.|\.#|\.Trash|\.?_ketl)[^/]*)(?:/|$)"
)
_WILDCARD = re.compile(r"[*?\[\\]")


def is_litter(path: str) -> bool:
    """Whether a path was left by an operating system, an editor or ketl itself."""
    return _LITTER.search(path) is not None


def is_literal(glob: str) -> bool:
    return not _WILDCARD.search(glob)


def escape(path: str) -> str:
    return _WILDCARD.sub(r"\\\g<0>", path)


@lru_cache(maxsize=256)
def matcher(glob: str) -> Callable[[str], bool]:
    """`matches`, with short cuts for the commonest globs, which meet the most files."""
    if glob == "**":
        return lambda path: True
    if simple := re.fullmatch(r"(\*\*/)?\*(\.[\w.]+)?", glob):
        deep, ending = bool(simple[1]), simple[2] or ""
        return lambda path: path.endswith(ending) and (deep or "/" not in path)
    return lambda path: matches(path, glob)


def first_folder(glob: str) -> str:
    """The deepest folder that holds every match: "" or a path that ends with a slash."""
    fixed = _WILDCARD.split(glob)[0]
    return fixed[: fixed.rfind("/") + 1]


@lru_cache(maxsize=4096)
def may_hold(folder: str, glob: str) -> bool:
    """Whether something under this folder could match."""
    parts = glob.split("/")
    for depth, name in enumerate(folder.strip("/").split("/")):
        if parts[depth] == "**":
            return True
        if depth == len(parts) - 1 or not matches(name, parts[depth]):
            return False
    return True


def markers_of(path: str, marker: str) -> list[str]:
    """The files of which any one says that this one is complete."""
    folders = path.split("/")
    name = folders.pop()
    if marker.startswith("."):
        return ["/".join([*folders, stem + marker]) for stem in (name.rsplit(".", 1)[0], name)]
    found = ["/".join([*folders, marker])]
    # Spark and Hive leave one marker above all of their `year=2020` folders.
    while folders and "=" in folders.pop():
        found.append("/".join([*folders, marker]))
    return found


def is_marker(path: str, marker: str) -> bool:
    return path.endswith(marker) if marker.startswith(".") else path.rpartition("/")[2] == marker
