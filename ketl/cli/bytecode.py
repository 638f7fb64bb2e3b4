"""Making sure that the user's code runs as it is on disk.

Python trusts a .pyc whose source has the same size and the same time in whole seconds, so a quick
edit can go unseen. Outside installed libraries, ketl has it check the source's hash instead
(PEP 552). Worker processes and plain `python` then do the same, since the .pyc says so.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import cache_from_source
from types import CodeType, ModuleType

_CHECKED_HASH = b"\x03\x00\x00\x00"
_TRUSTED = tuple(
    folder + os.sep
    for folder in (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)))
)


def check_by_hash() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if type(spec.loader) is SourceFileLoader and not _is_library(spec.loader.path):
                    spec.loader = _Loader(spec.loader.name, spec.loader.path)
                return spec
        return None


def _is_library(path: str) -> bool:
    return path.startswith(_TRUSTED) or f"-packages{os.sep}" in path


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        if self._has_checked_bytecode():
            return super().get_code(fullname)
        return self.source_to_code(self.get_data(self.path), self.path)

    def _has_checked_bytecode(self) -> bool:
        import py_compile

        cached = cache_from_source(self.path)
        try:
            if os.path.exists(cached):
                if self.get_data(cached)[4:8] == _CHECKED_HASH:
                    return True
            elif sys.dont_write_bytecode:
                return False
            mode = py_compile.PycInvalidationMode.CHECKED_HASH
            py_compile.compile(self.path, cached, doraise=True, invalidation_mode=mode)
        except (OSError, py_compile.PyCompileError):
            return False
        return True
