"""What a transformer's rows depend on besides its file and its code.

For each transformer, a run calls `named_inputs` once, runs the hooks under `observe`, and records
what `settle` makes of both. The rows are stale once `current` gives another digest for some key.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import PurePath
from weakref import WeakKeyDictionary

from ketl.settings import Configurable
from ketl.versions import keys
from ketl.versions.keys import WRITTEN, Excluded, Paths, current, describe, file_key, within
from ketl.versions.mentions import Mentions
from ketl.versions.observer import loading, observe
from ketl.versions.values import Hasher
from ketl.versions.views import views_in

__all__ = ["current", "describe", "loading", "mentions_of", "named_inputs", "observe", "settle"]

# In place of a digest: it changed while the run was reading it, so the rows are stale already.
_UNSTEADY = "unsteady"
# These can be handed a folder or a glob, and open its files without Python.
_BULK_READERS = {"pyarrow", "polars", "duckdb", "deltalake", "read_parquet"}
# A path inside SQL, a database's URL or a command.
_EMBEDDED = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|^\w[\w+]*:///([^?]+)|([^\s'"]+\.\w+)""")
# What follows the last gap in a name that is put together, as in f"rates_{year}.parquet".
_ENDING = re.compile(rf"([_-][\w-]*)?{keys.DATA_ENDING}")
_GAP = re.compile(r"\{[^{}]*\}|%\d*[sd]")

# What each part's hooks have read in this process, where they may have kept it.
_remembered: WeakKeyDictionary[Configurable, dict[str, str]] = WeakKeyDictionary()


def mentions_of(part: Configurable) -> Mentions:
    """Call this before the part's hooks run."""
    hasher = Hasher(part)
    # `version` is the way out for data that is too deep to follow.
    with suppress(RecursionError):
        hasher.explore()
    if hasher.mentions.keeps_state:
        _remembered.setdefault(part, {})
    return hasher.mentions


def named_inputs(mentions: Mentions, skip: Paths = (), loaded: Paths = ()) -> dict[str, str]:
    """The files and variables that a part's code and constants name, each with its digest.

    This finds what is read without Python, or was read before the hooks ran. `skip` has the files
    and folders to leave out. The files being `loaded` count only if such a reader may be given one
    by its name.
    """
    texts, found = set(mentions.texts), set()
    if mentions.names & {"environ", "getenv"}:
        variables = {name for name in texts & os.environ.keys() if not keys.is_secret(name)}
        found |= {f"env:{name}" for name in variables}
        texts |= {os.environ[name] for name in variables}
    found |= {f"env:{name}" for name in mentions.variables if not keys.is_secret(name)}
    if texts:
        skip = [*skip, *mentions.outputs]
        files = set(_named_files(texts, mentions, skip, loaded))
        if views := {sql for key in files for sql in views_in(key.removeprefix("file:"))}:
            files |= set(_named_files(views, Mentions(views, {"duckdb"}), skip, loaded))
        found |= files
    return {key: current(key) for key in sorted(found)}


def settle(
    part: Configurable, named: Mapping[str, str], observations: Iterable[Mapping[str, str]]
) -> dict[str, str]:
    """The inputs of all rows that a part made in one run, less what any of its hooks wrote."""
    seen: dict[str, str] = {}
    for observation in observations:
        for key, digest in observation.items():
            both = {digest, seen.get(key, named.get(key, digest))}
            seen[key] = WRITTEN if WRITTEN in both else digest if len(both) == 1 else _UNSTEADY
    if part in _remembered:
        seen = _remembered[part] = _remembered[part] | seen
    inputs = {**named, **seen}
    outputs = _outputs(inputs, seen)
    return {key: inputs[key] for key in sorted(inputs.keys() - outputs)}


def _outputs(inputs: Mapping[str, str], seen: Mapping[str, str]) -> set[str]:
    """The keys that change when hooks write what they wrote."""
    written = {key for key, digest in seen.items() if digest == WRITTEN}
    paths = {key.removeprefix("file:") for key in written if key.startswith("file:")}
    folders = {str(folder) for path in paths for folder in PurePath(path).parents}
    found = written | {f"file:{folder}" for folder in folders}
    for key in inputs:
        pattern = key.removeprefix("glob:")
        if pattern != key and (key in written or any(_fits(path, pattern) for path in paths)):
            # What else lies there unread is the output of earlier runs.
            unread = (other for other in inputs if other not in seen)
            found |= {key, *(o for o in unread if _fits(o.removeprefix("file:"), pattern))}
    return found


def _fits(path: str, pattern: str) -> bool:
    if "**" in pattern:
        return fnmatchcase(path, pattern.replace("**/", "*"))
    return path.count("/") == pattern.count("/") and fnmatchcase(path, pattern)


def _named_files(texts: set[str], mentions: Mentions, skip: Paths, loaded: Paths) -> Iterator[str]:
    excluded = Excluded([*skip, *loaded])
    texts |= {piece for text in texts for m in _EMBEDDED.findall(text) for piece in m if piece}
    texts = {os.path.expanduser(t) for t in texts if 0 < len(t) < 1024 and t.isprintable()}
    bulk = bool(mentions.names & _BULK_READERS)
    homes = {os.getcwd(), *mentions.folders}
    paths = _paths(texts, homes)
    files = {path for path in paths if os.path.isfile(path)}
    for path in paths - files if bulk else ():
        # A folder that only leads to something else is not read as a whole.
        if not any(within(other, path) for other in homes | paths - {path}):
            yield from keys.dataset(path, excluded)
    for pattern in _templates(texts) if bulk else ():
        for folder in homes | set(filter(os.path.isdir, paths)):
            yield from keys.dataset(os.path.join(glob.escape(folder), pattern), excluded)
    if bulk:
        # They may be given a neighbour of the file that is being loaded.
        excluded, names = Excluded(skip), set(filter(keys.is_data, texts))
        for folder in set(map(os.path.dirname, loaded)) if names else ():
            files |= set(filter(os.path.isfile, (f"{folder}/{name.strip('/')}" for name in names)))
    for path in files:
        if path not in excluded and not path.endswith((".py", ".log")):
            yield file_key(path)


def _templates(texts: set[str]) -> set[str]:
    """Globs for the names of data files that could be put together from the texts."""
    pieces = {piece for text in texts for piece in _GAP.split(text)}
    endings = {found[0] for piece in pieces if (found := _ENDING.match(piece))}
    starts = {re.split(r"[^\w./-]", piece)[-1] for piece in pieces} - {""} if endings else ()
    return {f"{start}*{ending}" for start in starts for ending in endings}


def _paths(texts: set[str], homes: set[str]) -> set[str]:
    """What the texts may mean: as they are, or joined to a folder that another of them names."""
    found = {os.path.abspath(text) for text in texts if os.path.isabs(text) and text.strip("/")}
    found = {path for path in found if "*" in path or os.path.exists(path)}
    relative = [(text.strip("/"), text.strip("/").partition("/")[0]) for text in texts]
    folders, visited = homes | set(filter(os.path.isdir, found)), set[str]()
    while folders:
        visited.add(folder := folders.pop())
        with suppress(OSError):
            # Asking the disk about each text would be slow for a large constant.
            names = {*os.listdir(folder), *([".", ".."] if folder in homes else [])}
            for text, first in relative:
                if first in names or re.fullmatch(r"[\w*-]*\*[\w*-]*\.\w+", first):
                    path = os.path.abspath(os.path.join(folder, text))
                    if "*" in path or os.path.exists(path):
                        found.add(path)
                    if os.path.isdir(path) and not os.path.islink(path) and path not in visited:
                        folders.add(path)
    return found
