"""The settings that databases and lakes share."""

from collections.abc import Collection, Sequence
from typing import ClassVar, Literal

from ketl.errors import DefinitionError
from ketl.load.loader import Loader
from ketl.load.templates import is_template
from ketl.modes import MODES, Merge, Mode
from ketl.settings import as_list, suggest


class TableLoader(Loader):
    """A loader whose tables have a mode."""

    mode: str = "sync"
    key: str | Sequence[str] | None = None
    order_by: str | Sequence[str] | None = None
    # Which `order_by` wins in "merge" mode.
    prefer: Literal["greatest", "least"] = "greatest"

    _modes: ClassVar[Collection[str]] = MODES
    # The destination itself notices a change in any of these.
    _neutral_settings = {"mode", "key", "order_by", "prefer"}

    def _check(self) -> None:
        super()._check()
        if problem := self._problem():
            raise DefinitionError(f"{self._label}: {problem}")

    def _problem(self) -> str | None:
        for setting, choices in (("mode", self._modes), ("prefer", ("greatest", "least"))):
            if (value := getattr(self, setting)) not in choices:
                return f"{setting} cannot be {value!r}. {suggest(str(value), choices)}"
        names = as_list(self.key) + as_list(self.order_by)
        if not all(isinstance(name, str) for name in names):
            return "key and order_by take a column's name, or a list of names."
        if self.mode in ("merge", "history") and not self.key:
            return f'mode="{self.mode}" needs a key, such as key="id".'
        if self.mode != "merge" and (self.order_by or (self.key and self.mode != "history")):
            return f'key and order_by need mode="merge", and the mode is {self.mode!r}.'
        return None

    def _make_mode(self) -> Mode:
        if self.mode != "merge":
            return MODES[self.mode]()
        key, order_by = tuple(as_list(self.key)), tuple(as_list(self.order_by))
        return Merge(key, order_by, self.prefer if order_by else "greatest")


def table_problem(table: object) -> str | None:
    if not isinstance(table, str) or not table:
        return 'it needs the name of a table, such as table="sales".'
    if not is_template(table):
        return (
            f"table {table!r} is not a valid template. Name a key of file.meta, as in "
            '"sales_{year}", or double a brace that is part of the name.'
        )
    return None
