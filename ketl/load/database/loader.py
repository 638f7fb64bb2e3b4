"""The loader for SQL databases."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import unquote

from ketl.errors import DefinitionError
from ketl.load.destination import Destination
from ketl.load.loader import Loader
from ketl.load.templates import is_template
from ketl.modes import MODES, Merge
from ketl.redact import is_secret
from ketl.settings import as_list, suggest

if TYPE_CHECKING:
    from collections.abc import Sequence

    from sqlalchemy import URL, Engine


class DatabaseLoader(Loader):
    """Keeps a table in step with its files, and commits its ledger together with the rows.

    It has no hooks. `url` is a SQLAlchemy URL or engine, and `table` may be a template over
    `file.meta`, such as "bds_{table}".
    """

    url: str | URL | Engine | None = None
    table: str | None = None
    schema: str | None = None
    mode: Literal["sync", "merge", "append", "replace"] = "sync"
    key: str | Sequence[str] | None = None
    order_by: str | Sequence[str] | None = None
    # Which `order_by` wins in "merge" mode.
    prefer: Literal["greatest", "least"] = "greatest"
    freeze_schema: bool = False
    # Seconds to wait for another writer.
    lock_timeout: float = 60

    # The destination itself notices a change in any of these.
    _neutral_settings = {
        *("url", "table", "schema", "mode", "key", "order_by", "prefer"),
        *("freeze_schema", "lock_timeout"),
    }

    def __init__(self, url: str | URL | Engine | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        if url is not None:
            self.url = url

    def __getstate__(self) -> dict[str, Any]:
        # An engine holds connections, which cannot go to another process.
        return {k: getattr(v, "url", v) if k == "url" else v for k, v in vars(self).items()}

    def _check(self) -> None:
        super()._check()
        if problem := self._problem():
            raise DefinitionError(f"{self._label}: {problem}")

    def _problem(self) -> str | None:
        if not re.match(r"[\w+]+://", self._url_text):
            return 'url must be a SQLAlchemy URL or engine, such as "sqlite:///data.db".'
        if not isinstance(self.table, str) or not self.table:
            return 'it needs the name of a table, such as table="sales".'
        if not is_template(self.table):
            return (
                f"table {self.table!r} is not a valid template. Name a key of file.meta, as in "
                '"sales_{year}", or double a brace that is part of the name.'
            )
        for setting, choices in (("mode", MODES), ("prefer", ("greatest", "least"))):
            if (value := getattr(self, setting)) not in choices:
                return f"{setting} cannot be {value!r}. {suggest(str(value), choices)}"
        names = as_list(self.key) + as_list(self.order_by)
        if not all(isinstance(name, str) for name in names):
            return "key and order_by take a column's name, or a list of names."
        if self.mode == "merge" and not self.key:
            return 'mode="merge" needs a key, such as key="id".'
        if self.mode != "merge" and names:
            return f'key and order_by need mode="merge", and the mode is {self.mode!r}.'
        if not isinstance(self.lock_timeout, int | float) or not 0 <= self.lock_timeout <= 86400:
            return f"lock_timeout must be from 0 to 86400 seconds, not {self.lock_timeout!r}."
        return None

    @property
    def _url_text(self) -> str:
        url: Any = getattr(self.url, "url", self.url)
        hidden = hasattr(url, "render_as_string")
        return str(url.render_as_string(hide_password=False) if hidden else url)

    def _secrets(self) -> set[str]:
        url = self._url_text
        found = re.findall(r"://[^/:@]*:(.*)@", url)
        pairs = re.findall(r"[?&;]([^=&;]+)=([^&;]*)", f"{url};{unquote(url)}")
        found += [value for name, value in pairs if is_secret(name)]
        # Masking very short values would garble every message.
        forms = {form for value in found for form in (value, unquote(value)) if len(form) >= 6}
        return super()._secrets() | forms

    def make_destination(self) -> Destination:
        from ketl.load.database.address import Address
        from ketl.load.database.destination import DatabaseDestination

        address = Address.of(self.url, self.schema, self.lock_timeout, self._secrets())
        mode = MODES[self.mode]()
        if self.mode == "merge":
            key, order_by = tuple(as_list(self.key)), tuple(as_list(self.order_by))
            mode = Merge(key, order_by, self.prefer if order_by else "greatest")
        return DatabaseDestination(address, str(self.table), mode, self.freeze_schema)
