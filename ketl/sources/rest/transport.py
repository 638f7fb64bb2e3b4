"""Reads a RESTSource page by page, and notices records that moved while it did."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import parse_qsl, quote, unquote_plus, urlencode, urljoin, urlsplit

from requests import Response

from ketl.errors import HookError, KetlError, SourceError, calling
from ketl.files import RemoteFile, canonical
from ketl.redact import is_secret, scrub_error
from ketl.settings import as_list, label_of, secrets_of
from ketl.sources.http.client import Client, same_host
from ketl.sources.http.errors import HTTPFailure
from ketl.sources.records import distinct, from_json, mark, to_json
from ketl.sources.rest.source import RESTSource
from ketl.sources.transport import Fetched, Transport

_READINGS = 3
_MISSING: Any = object()
_MORE = re.compile(
    r"(@odata\.)?next[-_]?(page)?[-_]?(cursor|link|url|token|offset)?|has_?(more|next_?page)", re.I
)
_PAGES = re.compile(r"(total|num|nb)?[-_]?pages|page[-_]?count|last[-_]?page", re.I)
_TOTAL = re.compile(r"total[-_]?(count|results|records|items|elements|entries|rows)?", re.I)


class Reply:
    def __init__(self, response: Response) -> None:
        self.response = response

    @cached_property
    def json(self) -> Any:
        response = self.response
        declared = "charset" in response.headers.get("Content-Type", "")
        try:
            return from_json(response.text.lstrip("\ufeff") if declared else response.content)
        except (ValueError, RecursionError):
            kind = response.headers.get("Content-Type", "no type")
            raise SourceError(
                f"expected JSON, and found {len(response.content):,} bytes of {kind} that are "
                "not. Check the URL and the credentials, or run again later."
            ) from None

    def at(self, path: str) -> Any:
        return _at(self.json, path)

    def need(self, setting: str, path: str) -> Any:
        if (found := self.at(path)) is _MISSING:
            raise SourceError(f"the reply has no {path!r}{self._names}. Check `{setting}`.")
        return found

    def records(self, path: str | None) -> list[Any]:
        found = self.json if path is None else self.need("records", path)
        if isinstance(found, list):
            return found
        if isinstance(found, dict) and path is not None:
            return [found]
        # Not taken for "no records": errors often come this way, with status 200.
        raise SourceError(
            f"expected a list of records, and found {'null' if found is None else 'none'}"
            f"{self._names}. Set `records` to where they are, or override parse()."
        )

    def sign_of_more(self, path: str | None, counts: bool) -> str | None:
        """The name of a field, near the records at `path`, that seems to point to another page."""
        records = self.at(path or "")
        for prefix, name, value in _fields(self.json, (path or "").count(".") + 1):
            if value and _MORE.fullmatch(name):
                return prefix + name
            if counts and isinstance(records, list) and type(value) is int:
                if _PAGES.fullmatch(name) and value > 1:
                    return prefix + name
                if _TOTAL.fullmatch(name) and value > len(records):
                    return prefix + name
        return None

    @property
    def _names(self) -> str:
        found = isinstance(self.json, dict) and ", ".join(list(self.json)[:12])
        return f" (it has {found})" if found else ""


class RESTTransport(Transport):
    def __init__(self, source: RESTSource, api: Client) -> None:
        self._source, self._api = source, api

    def walk(self, glob: str) -> Iterator[RemoteFile]:
        source = self._source
        stem = quote(source.name or "records", safe="")
        if source.method.upper() != "GET" or source.records:
            stem += mark(source.method.upper(), source.body, source.records)
        yield RemoteFile(f"{stem}.jsonl", url=source._url)

    def fetch(self, remote: RemoteFile, target: Path, known: str | None) -> Fetched:
        source, last = self._source, None
        repeatable = source.safe or source.method.upper() == "GET"
        for _ in range(_READINGS if repeatable else 1):
            with target.open("wb") as out:
                reading = _Reading(source, self._api, out)
                reading.run()
            # Twins that are in the same places twice running are the API's own.
            if not reading.lacking and (not reading.twins or reading.digest == last):
                return Fetched(True)
            last = reading.digest
        problem = reading.lacking or "records came on more than one page"
        remedy = "Run again" if reading.lacking else "Set `unique` to the fields that identify one"
        again = "" if repeatable else ", or set safe=True if the POST may be repeated"
        raise SourceError(f"{source._url}: {problem}, so nothing was loaded. {remedy}{again}.")


class _Reading:
    """One pass over every page."""

    def __init__(self, source: RESTSource, api: Client, out: BinaryIO) -> None:
        self._source, self._api, self._out = source, api, out
        self._home = source._address[0]
        self._in_body = source.page_in != "query" and isinstance(source.body, Mapping)
        self._custom = type(source).next_page is not RESTSource.next_page
        self._hasher = hashlib.sha256()
        self._sizes: list[int] = []
        self._totals: list[int] = []
        self._pages: set[bytes] = set()
        # Hashes of earlier pages' records, and of their ids.
        self._seen: set[bytes] = set()
        self._header: list[str] | None = None
        self._written = 0
        self.twins = False
        self.lacking = ""

    @property
    def digest(self) -> bytes:
        return self._hasher.digest()

    def run(self) -> None:
        source = self._source
        try:
            self._follow()
        except KetlError as error:
            if not isinstance(error, HookError):
                error.args = (f"{label_of(source)}, page {len(self._sizes) + 1}: {error}",)
                if source._url.partition("?")[0] not in str(error):
                    error.args = (f"{source._url}: {error}",)
            scrub_error(error, secrets_of(source) | self._api.secrets())
            raise
        if not self._written:
            self._out.write(b"\n")  # Zero bytes would look like a failed export.
        totals = self._totals
        if totals and self._written < min(totals):
            self.lacking = f"{self._written:,} of {min(totals):,} records came"
        elif totals != sorted(totals) and source.paging in ("page", "offset"):
            self.lacking = "records were deleted during paging, which hides others"

    def _follow(self) -> None:
        source, url = self._source, self._home
        params: dict[str, Any] = {source.size_param: source.page_size} if source.page_size else {}
        if source.paging in ("page", "offset"):
            params[source.page_param or source.paging] = self._first
        asked: set[str] = set()
        while True:
            asked.add(canonical([url, params]))
            if (reply := self._ask(url, params)) is None:
                return
            records = self._records(reply)
            lines = [to_json(record).encode() for record in records]
            page = _hash(b"\n".join(lines))
            if records and page in self._pages and source.paging in ("page", "offset"):
                if self._past_end:
                    return
                raise SourceError(
                    "it repeats an earlier page, so paging would never end. Check `page_param` "
                    "and `first_page`, or set `total_at` or `more_at`."
                )
            self._pages.add(page)
            self._write(records, lines)
            step = self._next(reply, records)
            if isinstance(step, str) and step:
                url, params = self._linked(urljoin(reply.response.url, step)), {}
            elif step:
                params = {**params, **step}
            else:
                return
            if canonical([url, params]) in asked:
                if not records:
                    return  # A feed that has caught up hands back the same cursor.
                raise SourceError("it leads back to an earlier page, without end. Check `paging`.")
            if len(self._sizes) + 1 >= source.max_pages:
                raise SourceError(
                    f"there is still no end after {source.max_pages:,} pages. "
                    "Check `paging`, or raise `max_pages`."
                )
            self._sizes.append(len(records))

    @cached_property
    def _first(self) -> int:
        """The first page or offset. One that the request itself names is not overruled."""
        source = self._source
        asked = source.body if self._in_body else dict(parse_qsl(urlsplit(self._home).query))
        given = str(_at(asked, str(source.page_param or source.paging)))
        if given.isdecimal():
            return int(given)
        return source.first_page if source.paging == "page" else 0

    @property
    def _past_end(self) -> bool:
        """After a short page, some APIs answer 404 and some send that page again."""
        sizes, source = self._sizes, self._source
        if source.paging not in ("page", "offset") or source.more_at or len(sizes) < 2:
            return False
        return sizes[-1] < sizes[-2]

    def _ask(self, url: str, params: Mapping[str, Any]) -> Reply | None:
        source, body = self._source, self._source.body
        if self._in_body:
            for path, value in params.items():
                body = _with(body, path, value)
        elif params:
            url = _with_query(url, params)
        options: dict[str, Any] = {"headers": {}}
        if not self._api.header("Accept"):
            options["headers"]["Accept"] = "application/json, */*;q=0.5"
        if body is not None:
            options["data"] = to_json(body).encode()
            if not self._api.header("Content-Type"):
                options["headers"]["Content-Type"] = "application/json"
        try:
            response = self._api.request(
                source.method, url, safe=source.safe or None, home=self._home, **options
            )
        except HTTPFailure as failure:
            if failure.status == 404 and self._sizes and source.paging in ("page", "offset"):
                if self._past_end or self._sizes[0] == sum(self._sizes) < (source.page_size or 0):
                    return None
                raise SourceError(
                    f"{failure} If that is how the pages end, set `total_at` or `more_at`."
                ) from None
            raise
        return None if response.status_code == 204 else Reply(response)

    def _records(self, reply: Reply) -> list[Any]:
        source = self._source
        subject = f"{source._url}, page {len(self._sizes) + 1}"
        with calling(source, "validate", subject):
            if source.validate(reply.response) is False:
                raise SourceError("validate() refused the reply, so nothing was loaded.")
        if type(source).parse is RESTSource.parse:
            records = reply.records(source.records)
        else:
            with calling(source, "parse", subject):
                records = as_list(source.parse(reply.response))
        if records and isinstance(records[0], list | tuple):
            return self._named(records)
        return [r if isinstance(r, Mapping) else {"value": r} for r in records]

    def _named(self, rows: list[Any]) -> list[Any]:
        """An array of arrays has its header first, on the first page or on each."""
        self._header = self._header or list(rows[0])
        header = self._header
        if not all(isinstance(name, str) for name in header) or not all(
            isinstance(row, list | tuple) and len(row) == len(header) for row in rows
        ):
            raise SourceError(
                "expected a row of names, and then rows of the same length. "
                "Override parse() to name the values."
            )
        names = distinct(header)
        return [dict(zip(names, row, strict=True)) for row in rows[list(rows[0]) == header :]]

    def _write(self, records: list[Any], lines: list[bytes]) -> None:
        fields = as_list(self._source.unique)
        new: set[bytes] = set()
        for record, line in zip(records, lines, strict=True):
            if fields:
                key = [_at(record, field) for field in fields]
                if any(part is _MISSING for part in key) or all(part is None for part in key):
                    raise SourceError(f"a record has no {', '.join(fields)}. Check `unique`.")
                if (known := _hash(to_json(key).encode())) in self._seen:
                    continue
                self._seen.add(known)
            else:
                marks = [_hash(line)]
                if record.get("id") is not None:
                    if marks[0] in self._seen:
                        continue
                    marks.append(_hash(to_json([record["id"]]).encode()))
                self.twins |= not self._seen.isdisjoint(marks)
                new.update(marks)
            self._out.write(line + b"\n")
            self._hasher.update(line)
            self._written += 1
        self._seen |= new

    def _next(self, reply: Reply, records: list[Any]) -> Any:
        source = self._source
        if source.total_at:
            total = reply.need("total_at", source.total_at)
            if not str(total).isdecimal():
                raise SourceError(f"{source.total_at} is not a count. Check `total_at`.")
            self._totals.append(int(total))
        if self._custom:
            with calling(source, "next_page", source._url):
                step = source.next_page(reply.response, records)
            if not isinstance(step, str | Mapping | None):
                raise SourceError("next_page() must return a URL, a mapping or None.")
            return step
        if source.paging is False or (source.more_at and not reply.need("more_at", source.more_at)):
            return None
        name, count = source.page_param or source.paging, sum(self._sizes) + len(records)
        if source.paging in ("page", "offset"):
            # A short page is not the last: servers cap the size that is asked for.
            if not records or (self._totals and count == self._totals[-1]):
                return None
            return {
                name: self._first + (len(self._sizes) + 1 if source.paging == "page" else count)
            }
        if not source.next_at:
            found = reply.response.links.get("next", {}).get("url", _MISSING)
        else:
            found = reply.at(source.next_at)
        if found is _MISSING or found is None or found is False or found == "":
            self._check_end(reply, found is _MISSING and not self._sizes)
            return None
        return {name: found} if source.paging == "cursor" else str(found)

    def _check_end(self, reply: Reply, doubtful: bool) -> None:
        """The first page of many must not pass for all of the data."""
        source = self._source
        sign = source.more_at
        if not sign and doubtful and type(source).parse is RESTSource.parse:
            sign = reply.sign_of_more(source.records, counts=source.paging is None)
        if sign:
            raise SourceError(
                f"the reply's {sign!r} says that there is more, but not where ketl looked. "
                "Set `paging` (and `next_at` for a cursor or a link), or paging=False for the "
                "first page alone."
            )

    def _linked(self, url: str) -> str:
        """A link needs the source's own key on its host, and must carry no secret elsewhere."""
        base, _, query = url.partition("#")[0].partition("?")
        pairs = [pair for pair in query.split("&") if pair]
        if same_host(url, self._home):
            own = [p for p in urlsplit(self._home).query.split("&") if is_secret(_name(p))]
            pairs += [pair for pair in own if _name(pair) not in map(_name, pairs)]
        else:
            secrets = self._api.secrets() | secrets_of(self._source)
            pairs = [p for p in pairs if unquote_plus(p.partition("=")[2]) not in secrets]
        return f"{base}?{'&'.join(pairs)}" if pairs else base


def _hash(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=16).digest()


def _name(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0])


def _with_query(url: str, params: Mapping[str, Any]) -> str:
    base, _, query = url.partition("?")
    kept = [pair for pair in query.split("&") if pair and _name(pair) not in params]
    return f"{base}?{'&'.join([*kept, urlencode(params, doseq=True)])}"


def _fields(value: Any, depth: int, prefix: str = "") -> Iterator[tuple[str, str, Any]]:
    for name, item in value.items() if isinstance(value, dict) else ():
        yield prefix, name, item
        if depth:
            yield from _fields(item, depth - 1, f"{prefix}{name}.")


def _at(value: Any, path: str) -> Any:
    while path:
        if isinstance(value, Mapping) and path in value:  # A name may hold dots of its own.
            return value[path]
        name, _, path = path.partition(".")
        if value is None:
            return None
        if isinstance(value, Mapping) and name in value:
            value = value[name]
        elif isinstance(value, list) and name.removeprefix("-").isdecimal():
            value = value[int(name)] if -len(value) <= int(name) < len(value) else None
        else:
            return _MISSING
    return value


def _with(body: Any, path: str, value: Any) -> dict[str, Any]:
    name, _, rest = path.partition(".")
    return {**body, name: _with(body.get(name) or {}, rest, value) if rest else value}
