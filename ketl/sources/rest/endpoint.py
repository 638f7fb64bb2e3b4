"""Asking an API for one page."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode, urljoin

from requests import Response

from ketl.errors import SourceError, calling
from ketl.json_path import MISSING, find, replaced
from ketl.redact import public_url
from ketl.settings import as_list
from ketl.sources.http.client import Client, same_host, with_keys
from ketl.sources.records import distinct, exact, to_json, to_lines
from ketl.sources.rest.reply import Reply
from ketl.sources.rest.signs import Signs, read_signs
from ketl.sources.urls import decoded, parameters, with_parameters

# A path to nothing, beside which all fields at the top of a reply lie.
_NOWHERE = "?"


@dataclass(frozen=True)
class Endpoint:
    """The settings of a RESTSource, and those of its hooks that are the user's own."""

    # For messages about its hooks.
    source: object
    label: str
    secrets: set[str]
    url: str
    method: str
    body: Any
    repeatable: bool
    records: str | None
    unique: Sequence[str] | None
    paging: str | bool | None
    page_param: str
    in_body: bool
    first_page: int | None
    page_size: int | None
    size_param: str
    next_at: str | None
    more_at: str | None
    total_at: str | bool | None
    max_pages: int
    since_param: str | None
    parse: Callable[[Response], Iterable[Any]] | None
    validate: Callable[[Response], bool | None] | None
    next_page: Callable[[Response, list[Any]], object] | None

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """What every request has in its query, and at the top of its body."""
        return dict(map(decoded, parameters(self.url))) | (dict(self.body) if self.in_body else {})

    def given(self, name: str) -> Any:
        """The value of a paging parameter in the user's own request, if it has one."""
        found = find(self.parameters, name)
        return None if found is MISSING else found


class Request(NamedTuple):
    url: str
    # To set in the query or the body.
    params: Mapping[str, Any]

    def changed(self, params: Mapping[str, Any]) -> "Request":
        return Request(self.url, {**self.params, **params})


@dataclass
class Page:
    request: Request
    reply: Reply
    records: list[Any]
    signs: Signs
    # Whether its records belong before those of the pages that were given earlier.
    leads: bool = False

    @cached_property
    def lines(self) -> list[str]:
        return to_lines(self.records)

    @property
    def listed(self) -> int:
        """How many records the API sent. A `parse` hook may make more or fewer of them."""
        return len(self.records) if self.signs.listed is None else self.signs.listed


class PageReader:
    def __init__(self, endpoint: Endpoint, client: Client) -> None:
        self._endpoint, self._client = endpoint, client
        # Where the records are, once that is known.
        self._path = endpoint.records
        self._header: list[str] | None = None
        self._headers = {"Accept": "application/json, */*;q=0.5"}
        if endpoint.body is not None:
            self._headers["Content-Type"] = "application/json"
        self._headers = {k: v for k, v in self._headers.items() if not client.header(k)}

    def send(self, request: Request) -> Reply | None:
        """None if the reply has no content."""
        endpoint, url, body = self._endpoint, request.url, self._endpoint.body
        if endpoint.in_body:
            for path, value in request.params.items():
                body = replaced(body, path, value)
        elif request.params:
            kept = [part for part in parameters(url) if decoded(part)[0] not in request.params]
            url = with_parameters(url, [*kept, urlencode(request.params, doseq=True)])
        response = self._client.request(
            endpoint.method,
            url,
            safe=endpoint.repeatable,
            home=endpoint.url,
            headers=self._headers,
            data=None if body is None else to_json(body).encode(),
        )
        return None if response.status_code == 204 else Reply(response)

    def read(self, request: Request, reply: Reply, number: int) -> Page:
        endpoint = self._endpoint
        if endpoint.validate:
            with calling(endpoint.source, "validate", self._subject(number)):
                if endpoint.validate(reply.response) is False:
                    raise SourceError("validate() refused the reply, so nothing was loaded.")
        if endpoint.parse:
            with calling(endpoint.source, "parse", self._subject(number)):
                found = as_list(endpoint.parse(reply.response))
            path = reply.locate(len(found)) if self._path is None else self._path
            self._path = path if found else self._path
        else:
            found, path = reply.records(endpoint.records), endpoint.records or ""
        records = self._as_mappings(found)
        signs = read_signs(reply, _NOWHERE if path is None else path, first=number <= 1)
        if signs.listed:
            signs.listed -= len(found) - len(records)  # a header is no record
        if endpoint.parse and endpoint.total_at and not endpoint.records:
            signs.listed = None  # The user's total is about the user's records.
        return Page(request, reply, records, signs)

    def follow(self, page: Page, link: str) -> Request:
        """A link needs the source's own key on its host, and must carry no secret elsewhere."""
        home, url = self._endpoint.url, urljoin(page.reply.response.url, link)
        if same_host(url, home):
            return Request(with_keys(url, home), {})
        kept = [part for part in parameters(url) if decoded(part)[1] not in self._endpoint.secrets]
        return Request(with_parameters(url, kept), {})

    def ask_hook(self, page: Page, number: int) -> object:
        """What `next_page` says."""
        endpoint = self._endpoint
        assert endpoint.next_page
        records = page.records if endpoint.parse else exact(page.records)
        with calling(endpoint.source, "next_page", self._subject(number)):
            return endpoint.next_page(page.reply.response, records)

    def _subject(self, number: int) -> str:
        return f"{public_url(self._endpoint.url)}, page {number}"

    def _as_mappings(self, records: list[Any]) -> list[Any]:
        if set(map(type, records)) <= {dict}:
            return records
        if not isinstance(records[0], list | tuple):
            return [r if isinstance(r, Mapping) else {"value": r} for r in records]
        # An array of arrays has its header first, on the first page or on each.
        header = self._header = self._header or exact(records[0])
        if not all(isinstance(name, str) for name in header) or not all(
            isinstance(row, list | tuple) and len(row) == len(header) for row in records
        ):
            raise SourceError(
                "expected a row of names, and then rows of the same length. "
                "Override parse() to name the values."
            )
        names, rows = distinct(header), records[list(records[0]) == header :]
        return [dict(zip(names, row, strict=True)) for row in rows]
