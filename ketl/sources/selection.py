"""Which names are data, and where a glob can lead."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ketl.globs import matches

_LITTER = re.compile(
    r"(?:__MACOSX|\.DS_Store|Thumbs\.db|[Dd]esktop\.ini|\$RECYCLE\.BIN|lost\+found"
    r"|\.ketl|\.git|\.gitkeep|\.gitignore|\.ipynb_checkpoints|__pycache__|_SUCCESS|\.[^/]*\.crc"
    r"|_temporary|_(?:started|committed)_\d+|[^/]*_\$folder\$"
    r"|(?:\._|~\$|\.~lock\.|\.#|\.Trash|\.?_ketl)[^/]*)$"
)
_WILDCARD = re.compile(r"[*?\[\\]")


class Selection:
    """What a source's settings say about a path."""

    def __init__(
        self,
        *,
        paths: Sequence[str],
        globs: Sequence[str],
        exclude: Sequence[str],
        extensions: Sequence[str],
        pattern: str | re.Pattern[str] | None,
        marker: str | None,
        meta: Mapping[str, Any],
    ) -> None:
        self.paths, self.globs = paths, globs
        self._named, self._exclude, self._marker, self._meta = set(paths), exclude, marker, meta
        self._endings = tuple("." + ending.lower().lstrip("*.") for ending in extensions)
        self._pattern = re.compile(pattern) if pattern else None
        # A pattern that ends like `\.csv` does not mean `a.csv.bak`.
        if self._pattern and re.search(r"\\\.(\w+\??|\([?:\w|]+\))$", self._pattern.pattern):
            self._pattern = re.compile(self._pattern.pattern + r"\Z", self._pattern.flags)

    def is_data(self, path: str) -> bool:
        return not is_litter(path) and not (self._marker and is_marker(path, self._marker))

    def lists(self, path: str) -> bool:
        """Whether `paths` or `glob` would list a path, if it were there."""
        if path in self._named:
            return True
        return self.is_data(path) and any(matcher(glob)(path) for glob in self.globs)

    def meta_of(self, path: str) -> Mapping[str, Any] | None:
        """The meta of a listed path, or None if the other settings leave it out."""
        if self._endings and not path.lower().endswith(self._endings):
            return None
        if self._exclude and any(matcher(glob)(path) for glob in self._exclude):
            return None
        if not self._pattern:
            return self._meta
        if found := self._pattern.fullmatch(path) or self._pattern.search(path):
            return {**self._meta, **found.groupdict()}
        return self._meta if path in self._named else None


def is_litter(path: str) -> bool:
    """Whether a path was left by an operating system, an editor or ketl itself."""
    folder, _, name = path.rpartition("/")
    return _LITTER.match(name) is not None or _is_in_litter(folder)


@lru_cache(maxsize=4096)
def _is_in_litter(folder: str) -> bool:
    return any(map(_LITTER.match, folder.split("/")))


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
