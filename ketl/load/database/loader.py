"""The loader for SQL databases."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from ketl.load.destination import Destination
from ketl.load.table_loader import TableLoader, table_problem
from ketl.load.templates import is_template
from ketl.modes import History, Merge, Mode
from ketl.redact import is_secret
from ketl.settings import as_list

if TYPE_CHECKING:
    from collections.abc import Sequence

    from sqlalchemy import URL, Engine

_ENDS_TRANSACTION = re.compile(r"\s*(BEGIN|START|COMMIT|END|ROLLBACK|ABORT|VACUUM)\b", re.I)


class DatabaseLoader(TableLoader):
    """Keeps a table in step with its files, and commits its ledger together with the rows.

    It has no hooks. `url` is a SQLAlchemy URL or engine, and `table` may be a template over
    `file.meta`, such as "bds_{table}".
    """

    url: str | URL | Engine | None = None
    table: str | None = None
    schema: str | None = None
    # In "merge" mode, the column by which a row removes its key.
    deleted: str | None = None
    # In "history" mode: a template that dates a file, the columns whose change opens a row, and
    # the names of the two columns that hold a row's window.
    as_of: str | None = None
    track: str | Sequence[str] | None = None
    valid_columns: Sequence[str] = History.valid_columns
    # A column or a list of columns, and a list of those. Either may be a mapping by table.
    primary_key: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None
    indexes: Sequence[Any] | Mapping[str, Any] | None = None
    # Statements that run with each change to a table, for which `{table}` stands.
    post_sql: str | Sequence[str] | None = None
    freeze_schema: bool = False
    # Seconds to wait for another writer.
    lock_timeout: float = 60

    # The destination itself notices a change in any of these.
    _neutral_settings = {"url", "table", "schema", "freeze_schema", "lock_timeout"}
    _neutral_settings |= {"deleted", "as_of", "track", "valid_columns"}
    _neutral_settings |= {"primary_key", "indexes", "post_sql"}

    def __init__(self, url: str | URL | Engine | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        if url is not None:
            self.url = url

    def __getstate__(self) -> dict[str, Any]:
        # An engine holds connections, which cannot go to another process.
        return {k: getattr(v, "url", v) if k == "url" else v for k, v in vars(self).items()}

    def _problem(self) -> str | None:
        if not re.match(r"[\w+]+://", self._url_text):
            return 'url must be a SQLAlchemy URL or engine, such as "sqlite:///data.db".'
        if problem := table_problem(self.table) or super()._problem() or self._history_problem():
            return problem
        if self.deleted is not None and (self.mode != "merge" or not isinstance(self.deleted, str)):
            return 'deleted takes the name of one column, and needs mode="merge".'
        if not isinstance(self.lock_timeout, int | float) or not 0 <= self.lock_timeout <= 86400:
            return f"lock_timeout must be from 0 to 86400 seconds, not {self.lock_timeout!r}."
        return self._extras_problem()

    def _extras_problem(self) -> str | None:
        if not all(map(_is_key, _by_table(self.primary_key))):
            return "primary_key takes a column, a list of columns, or a mapping of those by table."
        if not all(_is_key(key) for each in _by_table(self.indexes) for key in as_list(each)):
            return (
                'indexes takes a list such as ["day", ["shop", "day"]], in which each is a column '
                "or a list of columns, or a mapping of such lists by table."
            )
        for setting in ("primary_key", "indexes"):
            mapping, table = getattr(self, setting), str(self.table)
            for name in mapping if isinstance(mapping, Mapping) and "{" not in table else ():
                if not f"{name}_".lower().startswith(f"{table}_".lower()):
                    return f"{setting} has an entry for {name!r}, and the table is {table!r}."
        if self.mode == "history":
            opening, closing = self.valid_columns
            least = [*as_list(self.key), opening]
            for key in map(as_list, _by_table(self.primary_key)):
                if closing in key or not {*least} <= {*key}:
                    return f'a key has many rows in mode="history", so use primary_key={least!r}.'
        for sql in as_list(self.post_sql):
            if not isinstance(sql, str) or not sql.strip():
                return "post_sql takes a statement, or a list of statements."
            if _ENDS_TRANSACTION.match(sql):
                return f"post_sql runs in the load's transaction, so it cannot hold {sql!r}."
        return None

    def _history_problem(self) -> str | None:
        track, windows = as_list(self.track), tuple(as_list(self.valid_columns))
        if self.mode != "history":
            given = self.as_of is not None or track or windows != History.valid_columns
            return 'as_of, track and valid_columns need mode="history".' if given else None
        if self.as_of is not None and not (
            isinstance(self.as_of, str) and self.as_of and is_template(self.as_of)
        ):
            return (
                f'as_of must be a template over file.meta, such as "{{date}}", not {self.as_of!r}.'
            )
        if not all(isinstance(name, str) and name for name in (*track, *windows)):
            return "track and valid_columns take names of columns."
        if len(windows) != 2 or windows[0].lower() == windows[1].lower():
            return 'valid_columns takes two names, such as ["known_from", "known_to"].'
        if self.track is not None and not track:
            return "track names no column. Leave it out to track them all."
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

    def _make_mode(self) -> Mode:
        if self.mode == "history":
            key, track = tuple(as_list(self.key)), tuple(sorted(set(as_list(self.track))))
            return History(key, self.as_of, track, tuple(self.valid_columns))
        mode = super()._make_mode()
        return replace(mode, deleted=self.deleted or None) if isinstance(mode, Merge) else mode

    def make_destination(self) -> Destination:
        from ketl.load.database.address import Address
        from ketl.load.database.destination import DatabaseDestination, Extras

        address = Address.of(self.url, self.schema, self.lock_timeout, self._secrets())
        extras = Extras(self.primary_key, self.indexes, tuple(as_list(self.post_sql)))
        mode = self._make_mode()
        return DatabaseDestination(address, str(self.table), mode, self.freeze_schema, extras)


def _by_table(setting: Any) -> list[Any]:
    values = setting.values() if isinstance(setting, Mapping) else [setting]
    return [value for value in values if value is not None]


def _is_key(key: Any) -> bool:
    names = as_list(key)
    return all(isinstance(name, str) for name in names) and len({*names}) == len(names) > 0
