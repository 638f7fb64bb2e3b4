"""The base class of everything that receives rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from ketl.errors import DefinitionError
from ketl.files import CachedFile
from ketl.load.destination import Destination
from ketl.load.hooks import HookDestination
from ketl.settings import Configurable, label_of, suggest
from ketl.wiring import Node

if TYPE_CHECKING:
    import pandas as pd


class Loader(Configurable, Node):
    """Where do the rows go?

    Hooks: `load(frame, file)`, `forget(file)`, `begin()`, `commit()`, `rollback()` and
    `reject(frame, file)`. Only `load` is required. A place that can commit a ledger together with
    its rows has `make_destination()` instead.

    Each version of a file is delivered at least once, as `forget` and then its frames, between
    `begin` and `commit`. A loader that honours `forget` stays exact if it is delivered twice.
    """

    on_missing: Literal["keep", "delete"] | None = None

    _phase = "loader"
    _neutral_settings = {"on_missing"}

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

    def make_destination(self) -> Destination:
        """In place of the other hooks: what keeps this loader's tables and ledgers in one run."""
        return HookDestination(self)

    def _check(self) -> None:
        if self.on_missing not in (None, "keep", "delete"):
            hint = suggest(str(self.on_missing), ["keep", "delete"])
            raise DefinitionError(
                f"{self._label}: on_missing cannot be {self.on_missing!r}. {hint}"
            )
        if uses_hooks(self) and type(self).load is Loader.load:
            raise DefinitionError(f"{self._label} has nowhere to put rows. Define its load().")


def uses_hooks(loader: Loader) -> bool:
    """Whether rows go to the loader's own `load`."""
    return type(loader).make_destination is Loader.make_destination


def refuse_hooks(loader: Loader) -> None:
    """For a loader whose destination writes whole files."""
    for hook in ("begin", "forget", "load", "reject", "commit", "rollback"):
        if getattr(type(loader), hook) is not getattr(Loader, hook):
            raise DefinitionError(
                f"{label_of(loader)}.{hook}() would never be called, since this loader writes "
                "whole files. Change rows in a transformer, or subclass ketl.Loader."
            )
