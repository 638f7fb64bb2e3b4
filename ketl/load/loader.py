"""The base class of everything that receives rows."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ketl.errors import DefinitionError
from ketl.files import CachedFile
from ketl.load.destination import Destination
from ketl.settings import Configurable, suggest
from ketl.wiring import Node

if TYPE_CHECKING:
    import pandas as pd

MODES = ("sync", "merge", "append", "replace")


class Loader(Configurable, Node):
    """Where do the rows go?

    Hooks: `load(frame, file)`, `forget(file)`, `begin()`, `commit()`, `rollback()` and
    `reject(frame, file)`. Only `load` is required.

    Each version of a file is delivered at least once, as `forget` and then its frames, between
    `begin` and `commit`. A loader that honours `forget` stays exact if it is delivered twice.
    """

    on_missing: Literal["keep", "delete"] | None = None

    _phase = "loader"
    _neutral_settings = Configurable._neutral_settings | {"on_missing"}

    def begin(self) -> None:
        """Start a unit of work."""

    def forget(self, file: CachedFile) -> None:
        """Remove whatever came from `file.identity`, if anything did."""

    def load(self, frame: pd.DataFrame, file: CachedFile) -> None:
        """Take some of a file's rows. A large file comes as several frames."""
        raise NotImplementedError

    def reject(self, frame: pd.DataFrame, file: CachedFile) -> None:
        """Take the bad rows that a transformer tolerated, as `line`, `text` and `reason`."""

    def commit(self) -> None:
        """Make everything since `begin` last."""

    def rollback(self) -> None:
        """Undo everything since `begin`, after a failure."""

    def _check(self) -> None:
        if self.on_missing not in (None, "keep", "delete"):
            hint = suggest(str(self.on_missing), ["keep", "delete"])
            raise DefinitionError(
                f"{self._label}: on_missing cannot be {self.on_missing!r}. {hint}"
            )
        if type(self)._open is Loader._open and type(self).load is Loader.load:
            raise DefinitionError(f"{self._label} has nowhere to put rows. Define its load().")

    @property
    def _mode(self) -> str:
        """One of MODES."""
        return "sync"

    @property
    def _place(self) -> str:
        """Names the destination, without secrets. Loaders with one place share its tables."""
        return self._label

    @property
    def _slot(self) -> str:
        """The setting that names this loader's tables, as written."""
        return self._label

    def _table(self, file: CachedFile) -> str:
        """The table that a file is bound for. It may use only the file's identity and `meta`."""
        return self._label

    def _fold(self, table: str) -> str:
        """The same for all spellings that the destination takes for one table."""
        return table

    def _open(self, folder: Path) -> Destination:
        """Connect for one run. `folder` lasts between runs; `folder / "scratch"` does not."""
        from ketl.load.hooks import HookDestination

        return HookDestination(self, folder)
