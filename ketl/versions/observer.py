"""Notes the files and environment variables that hooks read and write, as they run.

Python's audit events tell of most. They leave out `os.stat`, `expanduser`, look-ups in `os.environ`
and, in some versions, the start of a thread, so those are wrapped while an observation is open.
"""

import glob
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from types import FrameType
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from ketl.settings import Configurable
from ketl.versions import keys
from ketl.versions.keys import WRITTEN, Excluded, Paths, file_key, within
from ketl.versions.scope import Scope, package_of

# These read code, or lists of it, on Python's own account.
_MACHINERY = re.compile(
    r"_frozen_importlib|importlib[._](_bootstrap|metadata)|(inspect|linecache|zipimport)$"
)
# A look-up that only passes through these is still the user's own.
_PLAIN = {"os", "collections", "_collections_abc", "genericpath", "pathlib"}
_SYSTEM = ("/etc", "/usr", "/run", "/bin", "/lib", "/var/cache", sys.prefix, sys.base_prefix)


@contextmanager
def observe(
    skip: Paths = (), named: Iterable[str] = (), parts: Iterable[Configurable] = ()
) -> Iterator[dict[str, str]]:
    """Give a dict which, at the end, has a digest or WRITTEN for each key that hooks touched.

    `skip` has the files and folders to leave out. `named` has the keys from `named_inputs`, which
    a library may write to unseen. The packages of `parts` are the user's even if installed.
    """
    observation = _Observation(skip, named, parts)
    thread = threading.current_thread()
    with _wrapped():
        outer, _open[thread] = _open.get(thread), observation
        try:
            yield observation.found
        finally:
            for each in [each for each, held in list(_open.items()) if held is observation]:
                _open.pop(each, None)
            observation.finish()
            if outer:
                _open[thread] = outer


def loading(path: str) -> None:
    """Say which file this thread's hooks are working on. Its neighbours are inputs like others."""
    if observation := _open.get(threading.current_thread()):
        observation.own = path


class _Caller(NamedTuple):
    """Who caused an event."""

    # The nearest frame of the user's, unless one of ketl's is nearer.
    frame: FrameType | None
    # The modules and functions in between, innermost first.
    through: list[tuple[str, str]]

    @property
    def is_machinery(self) -> bool:
        return any(_MACHINERY.match(module) for module, _ in self.through)

    @property
    def is_direct(self) -> bool:
        return bool(self.frame) and all(package_of(module) in _PLAIN for module, _ in self.through)

    @property
    def texts(self) -> list[str]:
        constants = self.frame.f_code.co_consts if self.frame else ()
        return [text for text in constants if isinstance(text, str)]

    @property
    def words(self) -> set[str]:
        return {word for text in self.texts for word in re.findall(r"\w+", text)}

    @property
    def prefixes(self) -> tuple[str, ...]:
        """Words such as `APP_`, with which the names of variables may start."""
        return tuple(word for word in self.words if word[-1] == "_" != word)


class _Observation:
    def __init__(self, skip: Paths, named: Iterable[str], parts: Iterable[Configurable]) -> None:
        self.found: dict[str, str] = {}
        # The very objects that going through all of the environment gave as its names.
        self.variables: dict[str, str] = {}
        self.own = ""
        self._skip, self._parts = skip, parts
        self._listed: set[str] = set()
        self._temporary: list[str] = []
        # What can be written with no event, and how it was at first.
        self._stamps = {key: keys.stamp(key) for key in named}

    @cached_property
    def _excluded(self) -> Excluded:
        return Excluded(self._skip)

    @cached_property
    def _scope(self) -> Scope:
        return Scope(*self._parts)

    def caller(self, frame: FrameType | None) -> _Caller:
        through: list[tuple[str, str]] = []
        while frame and package_of(module := str(frame.f_globals.get("__name__"))) != "ketl":
            if not _MACHINERY.match(module) and self._scope.owns_namespace(frame.f_globals):
                return _Caller(frame, through)
            through.append((module, frame.f_code.co_name))
            frame = frame.f_back
        return _Caller(None, through)

    def finish(self) -> None:
        for key, stamp in self._stamps.items():
            if keys.stamp(key) != stamp:
                self.found[key] = WRITTEN
        for folder in self._listed:
            for pattern in self._patterns(folder):
                self.found.setdefault(key := file_key(pattern, "glob"), keys.current(key))

    def _patterns(self, folder: str) -> set[str]:
        """Where ketl or the user keep other things too, only the kinds of file that were read."""
        everything = os.path.join(glob.escape(folder), "*")
        if folder != os.getcwd() and not self._excluded.any_in(folder):
            return {everything}
        read = (os.path.abspath(key[5:]) for key in self.found if key.startswith("file:"))
        endings = {os.path.splitext(path)[1] for path in read if os.path.dirname(path) == folder}
        return {everything + glob.escape(ending) for ending in endings if ending}

    def _path(self, caller: _Caller, given: Any) -> str | None:
        """The absolute path, if it may be an input."""
        if isinstance(given, int) or caller.is_machinery:
            return None
        path = os.path.abspath(os.fsdecode(given))
        if self.own and (path == self.own or os.path.realpath(path) == os.path.realpath(self.own)):
            return None
        if path in self._excluded or any(within(path, folder) for folder in self._temporary):
            return None
        # Libraries read their own settings and data from the system's folders.
        hidden = re.match(re.escape(os.path.expanduser("~/.")) + "[^/]*", path)
        roots = [*_SYSTEM, *([hidden[0]] if hidden else [])]
        if not any(within(path, root) for root in roots):
            return path
        code = caller.frame.f_code.co_filename if caller.frame else ""
        own = [os.getcwd(), os.path.dirname(code), *map(os.path.expanduser, caller.texts)]
        # The working folder may itself be one of those, as /usr/src/app is.
        own = [folder for folder in own if any(within(folder, root) for root in roots)]
        return path if any(within(path, folder) for folder in own) else None

    def _read(self, key: str) -> None:
        if key not in self.found:
            self.found[key] = keys.current(key)

    def _may_write(self, key: str) -> None:
        if key not in self._stamps:
            self._stamps[key] = keys.stamp(key)

    def opened(self, caller: _Caller, given: Any, mode: Any, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC):
            self.wrote(caller, given)
        elif path := self._path(caller, given):
            key = file_key(path)
            if flags & os.O_RDWR:
                self._may_write(key)
            elif self._stamps.get(key) == keys.stamp(key):
                # If it changes now, that is someone else's doing, and the next run must see it.
                del self._stamps[key]
            self._read(key)

    def connected(self, caller: _Caller, database: Any) -> None:
        name = os.fsdecode(database)
        name = unquote(urlsplit(name).path) if name.startswith("file:") else name
        if name not in ("", ":memory:"):
            self.opened(caller, name, None, os.O_RDWR)

    def wrote(self, caller: _Caller, given: Any, relative_to: int = -1) -> None:
        if relative_to < 0 and (path := self._path(caller, given)):
            self.found[file_key(path)] = WRITTEN

    def moved(self, caller: _Caller, source: Any, target: Any, *relative_to: int) -> None:
        self.wrote(caller, source, relative_to[0])
        self.wrote(caller, target, relative_to[1])

    def made_folder(self, caller: _Caller, given: Any, mode: int, relative_to: int) -> None:
        self.wrote(caller, given, relative_to)

    def made_temporary(self, caller: _Caller, folder: Any) -> None:
        self._temporary.append(os.path.abspath(os.fsdecode(folder)))

    def looked_for(self, caller: _Caller, given: Any) -> None:
        """Libraries look at a path before they hand it to compiled code, to read or to write."""
        if caller.frame and (path := self._path(caller, given)):
            self._may_write(file_key(path))
            self._read(file_key(path))
            if any(name.startswith(("read_", "scan_")) for _, name in caller.through):
                for key in keys.dataset(path, self._excluded):
                    self._read(key)

    def listed(self, caller: _Caller, given: Any) -> None:
        globbing = any(m == "glob" or "select" in name for m, name in caller.through)
        if not globbing and (path := self._path(caller, "." if given is None else given)):
            self._listed.add(path)

    def globbed(
        self, caller: _Caller, pattern: Any, deep: Any, root: Any, relative_to: Any = None
    ) -> None:
        pattern = os.path.join(glob.escape(os.fsdecode(root or "")), os.fsdecode(pattern))
        if path := self._path(caller, pattern):
            self._read(file_key(path, "glob"))

    def globbed_path(self, caller: _Caller, folder: Any, pattern: Any) -> None:
        self.globbed(caller, pattern, True, folder)

    def globbed_tree(self, caller: _Caller, folder: Any, pattern: Any) -> None:
        self.globbed(caller, os.path.join("**", pattern), True, folder)

    def ran(self, caller: _Caller, code: Any) -> None:
        """A code version follows import statements, but not a module that is chosen as it runs."""
        chosen = {"import_module", "exec_module", "run_path", "run_module"}
        if caller.frame and caller.through and caller.through[-1][1] in chosen:
            path = self._path(_Caller(caller.frame, []), getattr(code, "co_filename", 0))
            if path and os.path.isfile(path):
                self._read(file_key(path))

    def looked_up(self, caller: _Caller, name: str) -> None:
        """A library's look-up, or a copy of all variables, counts where the code names them."""
        if keys.is_secret(name):
            return
        is_named = name in caller.words or name.startswith(caller.prefixes)
        if is_named or (caller.is_direct and self.variables.get(name) is not name):
            self._read(f"env:{name}")

    def went_through(self, caller: _Caller, names: list[str]) -> None:
        self.variables.update(zip(names, names, strict=True))
        for prefix in caller.prefixes:
            self._read(f"env:{prefix}*")

    def set_variable(self, caller: _Caller, name: Any, *value: Any) -> None:
        self.found[f"env:{os.fsdecode(name)}"] = WRITTEN

    def started(self, caller: _Caller, thread: threading.Thread) -> None:
        if caller.frame:
            _open[thread] = self


_EVENTS: dict[str, Any] = {
    "open": _Observation.opened,
    "sqlite3.connect": _Observation.connected,
    "os.remove": _Observation.wrote,
    "os.rename": _Observation.moved,
    "os.mkdir": _Observation.made_folder,
    "tempfile.mkdtemp": _Observation.made_temporary,
    "os.listdir": _Observation.listed,
    "os.scandir": _Observation.listed,
    "glob.glob/2": _Observation.globbed,
    "pathlib.Path.glob": _Observation.globbed_path,
    "pathlib.Path.rglob": _Observation.globbed_tree,
    "exec": _Observation.ran,
    "os.putenv": _Observation.set_variable,
    "os.unsetenv": _Observation.set_variable,
}
# The observation of each thread that runs a hook, or that a hook has started.
_open: dict[threading.Thread, _Observation] = {}
_busy = threading.local()
_lock = threading.Lock()
# Observations may end in any order, and the last to end puts back what the first one found.
_originals: list[tuple[Any, ...]] = []


def _tell(handler: Any, arguments: tuple[Any, ...]) -> None:
    if getattr(_busy, "flag", False):
        return
    _busy.flag = True
    try:
        # A bad argument is for the call itself to refuse.
        with suppress(OSError, TypeError, ValueError):
            if observation := _open.get(threading.current_thread()):
                handler(observation, observation.caller(sys._getframe(2)), *arguments)
    finally:
        _busy.flag = False


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _open and event in _EVENTS:
        _tell(_EVENTS[event], arguments)


def _observed_stat(stat: Any) -> Any:
    def observed(path: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            _tell(_Observation.looked_for, (path,))
        return stat(path, **options)

    return observed


def _observed_expanduser(expand: Any) -> Any:
    """It is all that polars and pyarrow ask of Python before they open a path."""

    def observed(path: Any) -> Any:
        if isinstance(found := expand(path), str) and not re.search(r"://|\n", found):
            _tell(_Observation.looked_for, (found,))
        return found

    return observed


def _observed_start(start: Any) -> Any:
    def observed(thread: threading.Thread) -> None:
        _tell(_Observation.started, (thread,))
        start(thread)

    return observed


class _ObservedEnviron(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        _tell(_Observation.looked_up, (name,))
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        names = list(super().__iter__())
        _tell(_Observation.went_through, (names,))
        return iter(names)


@cache
def _listen() -> None:
    """An audit hook cannot be removed, so a process gets one only when a hook first runs."""
    sys.addaudithook(_audit)


@contextmanager
def _wrapped() -> Iterator[None]:
    threads: Any = threading.Thread
    with _lock:
        _listen()
        _originals.append((os.stat, os.path.expanduser, threads.start, type(os.environ)))
        if len(_originals) == 1:
            os.stat = _observed_stat(os.stat)
            os.path.expanduser = _observed_expanduser(os.path.expanduser)
            threads.start = _observed_start(threads.start)
            os.environ.__class__ = _ObservedEnviron
    try:
        yield
    finally:
        with _lock:
            os.stat, os.path.expanduser, threads.start, os.environ.__class__ = _originals.pop()
