"""A route's version: what has to change for its rows to be made again.

`bytecode` and `syntax` describe one function, `scope` finds what its names mean, `state` tells
what hooks write from what they only read, and `values` hashes it all, with the help of `parts`,
`libraries` and `indirect`. What hooks take from outside the program is in `inputs`.
"""

import glob
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ketl.errors import DefinitionError
from ketl.files import digest
from ketl.settings import Configurable, as_list, label_of
from ketl.versions.values import Hasher


def code_version(node: Configurable) -> str:
    """Covers the settings that shape rows, the user's code (or `version`) and `depends_on`."""
    hasher = Hasher(node)
    try:
        needs = [_need(hasher, node, item) for item in as_list(getattr(node, "depends_on", None))]
        return digest(hasher.version(), sorted(needs))[:16]
    except RecursionError:
        raise DefinitionError(
            f"{label_of(node)} uses code or data that is nested too deeply to tell when it "
            "changes. Build that data inside a hook, or set `version`."
        ) from None


def settings_version(node: Configurable, names: Iterable[str]) -> str:
    """Covers only these settings, where they differ from ketl's defaults."""
    return digest(Hasher(node).settings(node, names))[:16]


def _need(hasher: Hasher, node: Configurable, item: Any) -> str:
    """A file, folder or glob by its content, wherever it lies; anything else by its value."""
    if not isinstance(item, str | os.PathLike):
        return hasher.of(item)
    path = Path(item).expanduser()
    try:
        if path.is_file():
            return _content(path)
        if path.is_dir():
            found = [p for p in path.rglob("*") if "__pycache__" not in p.relative_to(path).parts]
        elif not (found := [Path(p) for p in glob.glob(str(path), recursive=True)]):
            raise FileNotFoundError(f"there is no such file in {Path.cwd()}")
        return digest([(p.name, _content(p)) for p in sorted(found) if p.is_file()])
    except OSError as error:
        raise DefinitionError(
            f"{label_of(node)}: depends_on names {item}, which cannot be read: {error}. "
            "Name a file, a folder or a glob that exists."
        ) from None


def _content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
