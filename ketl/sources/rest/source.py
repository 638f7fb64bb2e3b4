"""The records of a JSON API, over all of its pages, as one JSON Lines file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote, urlencode

from ketl.errors import DefinitionError
from ketl.settings import as_list, label_of, overrides, secrets_of, suggest
from ketl.sources.api import Session, check_number
from ketl.sources.incremental import Incremental, Length, read_settings
from ketl.sources.records import exact, mark, sift
from ketl.sources.source import Source
from ketl.sources.transport import Transport
from ketl.sources.urls import is_http

if TYPE_CHECKING:
    from requests import Response

_PAGING = ("page", "offset", "cursor", "link", "header")


class RESTSource(Source):
    """One endpoint of an API.

    Hooks:
        next_page(response, records): what to ask for next, where `paging` will not do.
        parse(response): the records of a reply, where `records` will not do.
        validate(response): raise, or return False, to refuse a reply.
    """

    method: Literal["GET", "POST"] = "GET"
    # Added to the URL's own query.
    query: Mapping[str, Any] = {}
    # Sent as JSON.
    body: Any = None
    # Says that a POST only reads, so that it may be repeated.
    safe: bool = False
    # This and the settings that end in `_at` are dotted paths into a reply.
    records: str | None = None
    # The fields that identify a record. False says that none do, and that records may be equal.
    unique: str | Sequence[str] | Literal[False] = ()

    # None follows a link to the next page if there is one. False takes the first page only.
    paging: Literal["page", "offset", "cursor", "link", "header", False] | None = None
    # The parameter for the page, offset or cursor. By default it has the name of the `paging`.
    page_param: str | None = None
    # By default these go in the body if there is one.
    page_in: Literal["query", "body"] | None = None
    # Unless this is set, paging starts at 0 if the API has such a page.
    first_page: int = 1
    page_size: int | None = None
    size_param: str = "limit"
    next_at: str | None = None
    more_at: str | None = None
    # None looks for a total. False says that what looks like one is none.
    total_at: str | Literal[False] | None = None
    max_pages: int = 10_000

    # A field of times or increasing numbers. A run asks only from its greatest loaded value on.
    incremental: str | None = None
    # The parameter that takes the value. It goes where `page_in` says.
    since_param: str | None = None
    # How far before that value to ask, for records that turn up late.
    lag: Length | None = None
    # The least value to load.
    start: str | float | date | None = None
    # How often to read everything again, which is how deleted records leave.
    refresh_every: Length | None = None

    _neutral_settings = {"safe", "max_pages", "page_size", "lag", "refresh_every"}

    def next_page(self, response: Response, records: list[Any]) -> str | Mapping[str, Any] | None:
        """Return the next page's URL, or the parameters to change for it, or None at the end."""
        raise NotImplementedError

    def parse(self, response: Response) -> Iterable[Any]:
        """`records = "a.b"` is short for `return response.json()["a"]["b"]`, with every digit."""
        from ketl.sources.rest.reply import Reply

        records: list[Any] = exact(Reply(response).records(self.records))
        return records

    def validate(self, response: Response) -> bool | None:
        """Called for each reply that has content."""
        return True

    @property
    def _address(self) -> tuple[str, str]:
        url = os.fspath(self.url or "")
        given = sorted((k, v) for k, v in self.query.items() if v is not None)
        pairs = [(k, str(v).lower() if isinstance(v, bool) else v) for k, v in given]
        return url + ("&" if "?" in url else "?") * bool(pairs) + urlencode(pairs, doseq=True), ""

    def _incremental(self) -> Incremental | None:
        return read_settings(self, self.incremental, self.lag, self.start, self.refresh_every)

    def _transport(self, session: Session) -> Transport:
        from ketl.sources.rest.endpoint import Endpoint
        from ketl.sources.rest.transport import RESTTransport

        method = self.method.upper()
        below = type(self).__mro__[: type(self).__mro__.index(RESTSource)]
        says_first = any("first_page" in vars(part) for part in (self, *below))
        endpoint = Endpoint(
            source=self,
            label=label_of(self),
            secrets=secrets_of(self),
            url=self._address[0],
            method=method,
            body=self.body,
            repeatable=self.safe or method == "GET",
            records=self.records,
            unique=None if self.unique is False else as_list(self.unique),
            paging=self.paging,
            page_param=self.page_param or str(self.paging),
            in_body=self.page_in != "query" and isinstance(self.body, Mapping),
            first_page=self.first_page if says_first else None,
            page_size=self.page_size,
            size_param=self.size_param,
            next_at=self.next_at,
            more_at=self.more_at,
            total_at=self.total_at,
            max_pages=self.max_pages,
            since_param=self.since_param,
            parse=self.parse if overrides(self, "parse") else None,
            validate=self.validate if overrides(self, "validate") else None,
            next_page=self.next_page if overrides(self, "next_page") else None,
        )
        stem = quote(self.name or "records", safe="")
        if method != "GET" or self.records:
            stem += mark(method, self.body, self.records)
        return RESTTransport(f"{stem}.jsonl", endpoint, session.client)

    def _secrets(self) -> set[str]:
        found = super()._secrets()
        sift(self.body, found)
        return found

    def _check(self) -> None:
        if not isinstance(self.url, str) or not is_http(self.url):
            raise DefinitionError(f"{self._label} needs a `url` that starts with http or https.")
        if not isinstance(self.query, Mapping):
            raise DefinitionError(f"{self!r}: `query` must map names to values.")
        super()._check()
        if self.paths is not None or self.glob or self.links or self.marker:
            raise DefinitionError(
                f"{self!r} is one file, so it has no `paths`, `glob`, `links` or `marker`."
            )
        if str(self.method).upper() not in ("GET", "POST"):
            raise DefinitionError(f'{self!r}: `method` must be "GET" or "POST".')
        if self.body is not None and self.method.upper() != "POST":
            raise DefinitionError(f'{self!r} has a `body`. Set method="POST".')
        if self.paging and self.paging not in _PAGING:
            hint = suggest(str(self.paging), _PAGING)
            raise DefinitionError(f"{self!r} has no paging {self.paging!r}. {hint}")
        if self.paging in ("cursor", "link") and not self.next_at:
            raise DefinitionError(
                f"{self!r} needs `next_at`: where a reply has the next {self.paging}, "
                'such as "meta.next".'
            )
        if self.next_at and self.paging not in ("cursor", "link"):
            raise DefinitionError(f'{self!r} has `next_at`. Set paging="cursor" or "link".')
        in_body = self.page_in == "body" and isinstance(self.body, Mapping)
        if self.page_in not in (None, "query") and not in_body:
            raise DefinitionError(
                f'{self!r}: `page_in` is "query", or "body" if that is a mapping.'
            )
        if bool(self._incremental()) != bool(self.since_param):
            raise DefinitionError(
                f"{self!r}: `incremental` names a field of the records, and `since_param` the "
                "parameter that asks for those from a value on. Set both or neither."
            )
        check_number(self, "max_pages")
        check_number(self, "first_page", zero=True)
        if self.page_size is not None:
            check_number(self, "page_size")
