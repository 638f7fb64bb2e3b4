"""What to read from another database."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any
from urllib.parse import quote

from ketl.errors import DefinitionError
from ketl.redact import is_secret, public_url
from ketl.settings import as_list, check_settings
from ketl.sources.api import Session
from ketl.sources.incremental import Incremental, Length, read_settings
from ketl.sources.records import sift
from ketl.sources.source import Source
from ketl.sources.transport import Transport


class SQLSource(Source):
    """One file for each table or query, or for each value of its `split_by` column.

    `url` is a SQLAlchemy URL or engine. With no `tables` or `query`, it takes the whole schema.
    """

    url: Any = ""
    # Names of tables or views, or globs over the names of tables.
    tables: str | Sequence[str] | None = None
    schema: str | None = None
    # With a `name`, an edited query replaces its rows. Without one, it is another file.
    query: str | None = None
    # Values for the query's `:name` placeholders.
    parameters: Mapping[str, Any] = {}
    # A column, or a column by table.
    split_by: str | Mapping[str, str] | None = None

    # A column of times or increasing numbers. A run asks only from its greatest loaded value on.
    incremental: str | None = None
    # How far before that value to ask, for records that turn up late.
    lag: Length | None = None
    # The least value to load.
    start: str | float | date | None = None
    # How often to read everything again, which is how deleted records leave.
    refresh_every: Length | None = None

    _neutral_settings = {"lag", "refresh_every"}
    _partitioned = True

    @property
    def _database(self) -> Any:
        import sqlalchemy as sa

        try:
            return sa.make_url(getattr(self.url, "url", self.url))
        except (sa.exc.ArgumentError, ValueError):
            raise DefinitionError(
                f"{self._label} needs a SQLAlchemy engine or `url`, "
                "such as postgresql://user:password@host/database."
            ) from None

    @property
    def _url(self) -> str:
        url = self._database
        # Neither the driver nor the password changes which rows are meant.
        query = {k: v for k, v in url.query.items() if not is_secret(k)}
        if "odbc_connect" in query:
            pairs = str(query["odbc_connect"]).split(";")
            place = ("dsn=", "server=", "database=")
            query["odbc_connect"] = ";".join(p for p in pairs if p.lower().startswith(place))
        query |= {"schema": self.schema} if self.schema else {}
        parts = (url.get_backend_name(), url.username, None, url.host, url.port, url.database)
        return public_url(type(url).create(*parts, query).render_as_string())

    @property
    def _address(self) -> tuple[str, str]:
        return self._url, ""

    @property
    def _excluded(self) -> list[str]:
        """A glob may also name tables, as one in `tables` does."""
        stems = [quote(glob, safe=" *") for glob in as_list(self.exclude)]
        return super()._excluded + [stem + end for stem in stems for end in (".parquet", "/**")]

    def _incremental(self) -> Incremental | None:
        return read_settings(self, self.incremental, self.lag, self.start, self.refresh_every)

    def _transport(self, session: Session) -> Transport:
        from sqlalchemy import Engine

        from ketl.sources.sql.connection import Server
        from ketl.sources.sql.transport import Request, SQLTransport

        engine = self.url if isinstance(self.url, Engine) else None
        tables = ["*"] if self.tables is None else as_list(self.tables)
        return SQLTransport(
            Server(self._database, engine, self._url, self._secrets()),
            Request(self.name, tables, self.schema, self.query, self.parameters, self.split_by),
        )

    def _secrets(self) -> set[str]:
        found = super(Source, self)._secrets()
        sift(self.parameters, found)
        if self.url:
            url = self._database
            hidden = [v for k, v in url.query.items() if is_secret(k) or k == "odbc_connect"]
            found |= {v for v in (url.password, *hidden) if isinstance(v, str) and len(v) >= 6}
        return found

    def __getstate__(self) -> object:
        return without_engine(self)

    def __repr__(self) -> str:
        name = f"name={self.name!r}, " if self.name else ""
        try:
            return f"{type(self).__name__}({name}url={self._url!r})"
        except DefinitionError:
            return f"{type(self).__name__}({name[:-2]})"

    def _check(self) -> None:
        tables = as_list(self.tables)
        splits = self.split_by.values() if isinstance(self.split_by, Mapping) else [self.split_by]
        if not all(isinstance(v, str | None) for v in (*tables, *splits, self.query, self.schema)):
            raise DefinitionError(
                f"{self!r}: `tables`, `schema`, `query` and `split_by` take names or SQL as text."
            )
        if self.query is not None and (tables or self.schema):
            raise DefinitionError(f"{self!r} has a `query`, and `tables` or a `schema`. Keep one.")
        if not isinstance(self.parameters, Mapping) or (self.parameters and not self.query):
            raise DefinitionError(f"{self!r}: `parameters` maps a query's :names to values.")
        if self.paths is not None:
            raise DefinitionError(f"{self!r} has no `paths`. Set `tables`.")
        if self._incremental() and self.split_by:
            raise DefinitionError(
                f"{self!r} has `incremental` and `split_by`, which are two ways to load only "
                "what has changed. Keep one."
            )
        self._check_selection()

    def _check_selection(self) -> None:
        names = ("name", "glob", "pattern", "exclude", "extensions", "newest")
        check_settings(Source(url=self._url, **{name: getattr(self, name) for name in names}))


def without_engine(source: Source) -> dict[str, Any]:
    """A source's state for another process, to which an engine's connections cannot go."""
    state = dict(vars(source))
    if url := getattr(source.url, "url", None):
        state["url"] = url
        if "url" in state.get("_given", {}):
            state["_given"] = state["_given"] | {"url": url}
    return state
