"""Names for what hooks take from outside the program, and digests of what is there now.

Ledgers store both. Paths in the working folder are relative to it. A key is one of these:

    file:PATH       a file's content, or whether a folder is there
    glob:PATTERN    the names that match
    env:NAME        an environment variable
    env:PREFIX*     the names of those that start so
"""

import glob
import hashlib
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from ketl.files import digest, stamp_of
from ketl.versions.scope import is_installed
from ketl.versions.syntax import without_password

Paths = Iterable[str | os.PathLike[str]]

ABSENT = "absent"
# In place of a digest: a hook wrote this, so it is no input.
WRITTEN = "written"

# Whole words only, since a SORT_KEY or a secretaries.csv does shape rows.
_SECRET = re.compile(
    r"(^|[-_.])(pass|pwd|secrets?|token|credentials?|(api|access|private|secret)[-_]?key(_id)?)$"
    r"|passw(or)?d$|^\.(netrc|pgpass)$",
    re.IGNORECASE,
)
DATA_ENDING = r"\.(parquet|pq|arrow|feather|ipc|orc|[ct]sv|(nd)?jsonl?)(\.\w+)?"
_DATA = re.compile(DATA_ENDING + "$")
# Where SQLite and DuckDB keep changes that are not in the main file yet.
_LOGS = ("-wal", "-journal", ".wal")
# Below this size, hashing is as quick as trusting a file's times.
_SMALL = 2**16


def current(key: str) -> str:
    """Today's digest for a key."""
    kind, _, name = key.partition(":")
    if kind == "env" and name.endswith("*"):
        names = (each for each in os.environ if each.startswith(name[:-1]))
        return digest(sorted(each for each in names if not is_secret(each)))[:16]
    if kind == "env":
        return digest(without_password(os.environ[name]))[:16] if name in os.environ else ABSENT
    if kind == "glob":
        return digest([shorten(path) for path in matches(name)])[:16]
    if not os.path.exists(name):
        return ABSENT
    if not os.path.isfile(name):
        return "present"
    try:
        return digest([_content(path, status) for path, status in _parts(name)])[:16]
    except OSError:
        return "unreadable"


def describe(key: str) -> str:
    """How a message names an input."""
    kind, _, name = key.partition(":")
    labels = {"env": "the environment variable ", "glob": "the list of files "}
    return labels.get(kind, "") + name


def file_key(path: str, kind: str = "file") -> str:
    return f"{kind}:{shorten(path)}"


def shorten(path: str) -> str:
    """Relative to the working folder where it is inside it, so that a project can move."""
    return os.path.abspath(path).removeprefix(os.path.join(os.getcwd(), ""))


def matches(pattern: str) -> list[str]:
    return sorted(path for path in glob.glob(pattern, recursive=True) if "__pycache__" not in path)


def stamp(key: str) -> list[str]:
    """What changes whenever something is written there, even with the same content."""
    kind, _, name = key.partition(":")
    return [stamp_of(status) for _, status in _parts(name)] if kind == "file" else [current(key)]


def is_data(name: str) -> bool:
    return bool(_DATA.search(name))


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


class Excluded:
    """The paths that are never inputs: those given, installed packages, devices and secrets."""

    def __init__(self, paths: Paths) -> None:
        self._paths = {os.path.realpath(path) for path in paths} | {"/proc", "/sys"}

    def __contains__(self, path: str) -> bool:
        folder, name = os.path.split(path)
        stem, extension = os.path.splitext(name)
        if is_secret(stem) or is_secret(os.path.basename(folder)) or extension in (".pem", ".key"):
            return True
        if is_installed(path) or _is_device(path) or _is_device(path := os.path.realpath(path)):
            return True
        while path not in self._paths and path != os.path.dirname(path):
            path = os.path.dirname(path)
        return path in self._paths

    def any_in(self, folder: str) -> bool:
        folder = os.path.realpath(folder)
        return any(within(path, folder) for path in self._paths)


def _is_device(path: str) -> bool:
    """/dev/shm holds ordinary files."""
    return within(path, "/dev") and not within(path, "/dev/shm")


def dataset(path: str, excluded: Excluded) -> list[str]:
    """The keys of the data in a folder or glob, unless some of it is ketl's or being loaded."""
    if os.path.isdir(path) and not excluded.any_in(path):
        path = os.path.join(glob.escape(path), "**", "*")
    files = [match for match in matches(path) if is_data(match)] if "*" in path else []
    if not files or any(file in excluded for file in files):
        return []
    return [file_key(path, "glob"), *map(file_key, files)]


def _parts(path: str) -> list[tuple[str, os.stat_result]]:
    found = []
    for part in (path, *(path + ending for ending in _LOGS)):
        with suppress(OSError):
            status = os.stat(part)
            if stat.S_ISREG(status.st_mode) and (part == path or status.st_size):
                found.append((part, status))
    return found


def _content(path: str, status: os.stat_result) -> str:
    if status.st_size > _SMALL:
        return _large_content(os.path.abspath(path), stamp_of(status))
    with open(path, "rb") as file:
        content = file.read()
    if ".env" in (os.path.basename(path), os.path.splitext(path)[1]):
        pairs = [line.partition("=") for line in content.decode(errors="replace").splitlines()]
        kept = [(k, without_password(v)) for k, _, v in pairs if not is_secret(k.strip())]
        return digest(kept)
    return hashlib.sha256(content).hexdigest()


@lru_cache(maxsize=1024)
def _large_content(path: str, stamp: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
