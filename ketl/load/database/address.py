"""Where a database is, and which module speaks to it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ketl.connections import PlainURL, plain_file, plain_postgres, with_tls
from ketl.errors import DefinitionError, require
from ketl.redact import is_secret, scrub

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine

_DEFAULT_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
_EXTRAS = {
    "psycopg": ("psycopg", "postgres"),
    "pymysql": ("pymysql", "mysql"),
    "duckdb": ("duckdb_sqlalchemy", "duckdb"),
}
_PORTS = {"postgresql": 5432, "mysql": 3306}


@dataclass(frozen=True, repr=False)
class Address:
    # A URL, or the user's own engine.
    given: Any
    schema: str | None
    patience: float
    secrets: frozenset[str]

    @classmethod
    def of(cls, given: Any, schema: str | None, patience: float, secrets: set[str]) -> Address:
        address = cls(given, schema or None, patience, frozenset(secrets))
        if address.family == "sqlite" and address.schema not in (None, "main"):
            raise DefinitionError(f"SQLite has no schemas, so remove schema={schema!r}.")
        return address

    @property
    def engine(self) -> Engine | None:
        if isinstance(self.given, str):
            return None
        from sqlalchemy import Engine

        return self.given if isinstance(self.given, Engine) else None

    @cached_property
    def url(self) -> URL:
        from sqlalchemy import make_url
        from sqlalchemy.exc import ArgumentError

        try:
            url = self.engine.url if self.engine else make_url(self.given)
        except (ArgumentError, ValueError):
            url = None
        # Raised outside the handler, since the parser's error may quote the password.
        if url is None or "@" in (url.host or ""):
            raise DefinitionError(
                "A database URL must look like postgresql://user:password@host:5432/name or "
                "sqlite:///data.db. Write an @ in the password as %40."
            )
        if self.engine:
            return url
        return url.set(drivername=_DEFAULT_DRIVERS.get(url.drivername, url.drivername))

    @cached_property
    def plain(self) -> PlainURL | None:
        return plain_postgres(self.given)

    @cached_property
    def family(self) -> str:
        if self.plain:
            return "postgresql"
        if plain := plain_file(self.given):
            return plain[0]
        name = self.url.get_backend_name()
        return "mysql" if name == "mariadb" else name

    @property
    def is_plain_file(self) -> bool:
        """Whether the driver can open it without SQLAlchemy."""
        return plain_file(self.given) is not None

    @cached_property
    def file(self) -> Path | None:
        """The file of an embedded database."""
        if plain := plain_file(self.given):
            return plain[1]
        if self.family not in ("sqlite", "duckdb"):
            return None
        name = self.url.database or ":memory:"
        if "uri" in self.url.query:
            name = name.removeprefix("file:")
        if self.url.query.get("mode") == "memory":
            return None
        return None if name.startswith((":memory:", "md:")) else Path(os.path.realpath(name))

    @cached_property
    def place(self) -> str:
        """The same for every spelling of one database and schema."""
        family, file = self.family, self.file
        place, schema = (f"{family}:///{file}", self.schema) if file else self._server()
        default = {"postgresql": "public", "sqlite": "main", "duckdb": "main"}.get(family)
        return scrub(place if schema in (None, default) else f"{place} schema {schema}")

    def _server(self) -> tuple[str, str | None]:
        """The place of a database that is no file, and the schema if that does not name it."""
        url, family, schema = self.plain or self.url, self.family, self.schema
        if family in _PORTS:
            host = str(url.query.get("host") or url.query.get("unix_socket") or url.host or "")
            host = "localhost" if host.lower() in ("", "127.0.0.1", "::1") else host.lower()
            port = url.query.get("port") or url.port or _PORTS[family]
            name = url.database or url.query.get("dbname", "")
            if family == "mysql":
                name, schema = schema or name, None
            place = f"{family}://{host}:{port}/{name}"
            # They may set the search path.
            if not schema and "options" in url.query:
                place += f" {url.query['options']}"
        else:
            url = self.url
            query = {k: v for k, v in url.query.items() if not is_secret(k) and "odbc" not in k}
            place = str(url.create(family, None, None, url.host, url.port, url.database, query))
        # Such an engine has a database to itself, or connects in a way that its URL does not show.
        if self.engine and not (url.host or url.query) and family != "postgresql":
            place += f" {id(self.engine):x}"
        return place, schema

    def make_engine(self, **connect_args: Any) -> Engine:
        from sqlalchemy import NullPool, create_engine
        from sqlalchemy.exc import ArgumentError

        if self.engine:
            return self.engine
        if needed := _EXTRAS.get(self.url.drivername.rpartition("+")[2]):
            require(*needed)
        url, tls = with_tls(self.url)
        try:
            return create_engine(
                url, poolclass=NullPool, hide_parameters=True, connect_args=connect_args | tls
            )
        except (ArgumentError, ImportError) as error:
            found = scrub(str(error).splitlines()[0], self.secrets)
        raise DefinitionError(
            f"{self.place} cannot be opened: {found}. Check the URL, and install its driver."
        )
