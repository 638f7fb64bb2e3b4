"""Sending requests: rate limits, retries, redirects, and keeping secrets at home."""

import logging
import re
import threading
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import Any, Protocol, TypeVar
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

import requests
import tenacity
import urllib3
from requests.structures import CaseInsensitiveDict

from ketl.errors import DefinitionError, KetlError, SourceError, calling
from ketl.redact import is_secret, public_url, scrub, scrub_error
from ketl.sources.http.errors import HTTPFailure, Offline, TransientFailure
from ketl.sources.http.limits import RateLimiter, RequestContext
from ketl.sources.urls import bare, decoded, no_user, parameters, with_defaults, with_parameters

log = logging.getLogger("ketl.http")
T = TypeVar("T")

NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)
FIRST_BACKOFF = 0.25
_LONGEST_WAIT = 300
_MOST_REDIRECTS = 20
_TRANSIENT = {408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524}
_HARMLESS = re.compile(r"accept(-.*)?|user-agent|range|if-.*|cache-control", re.IGNORECASE)
_LIMIT = re.compile(r"(?:x-)?rate-?limit-(reset|remaining)(?:-after)?", re.IGNORECASE)
_ADVICE = {
    401: "Check the API's credentials.",
    403: "Check the API's credentials, and that they may read this.",
    404: "Check the URL and the path.",
    429: "Lower the API's `rate_limit`.",
}


class _Hush(logging.Filter):
    """Hides the queries of ketl's own requests, which urllib3 logs in full."""

    def __init__(self) -> None:
        self.thread = threading.local()

    def filter(self, record: logging.LogRecord) -> bool:
        if getattr(self.thread, "sending", False):
            record.msg, record.args = re.sub(r"\?\S+", "?***", record.getMessage()), ()
        return True


_HUSH = _Hush()


class Publisher(Protocol):
    """The settings of an API. They are read at each request, since a hook may change them."""

    headers: Mapping[str, str]
    params: Mapping[str, Any]
    auth: Any
    timeout: float
    retries: int
    rate_limit: float | None


class Connections:
    """What all requests of one API share. Another process gets new ones."""

    def __init__(self) -> None:
        self.limiter = RateLimiter()
        # Other hosts never see the cookies of the API's own.
        self.own, self.foreign = _session(), _session()
        self.signing = threading.RLock()
        self.inside_hook = False
        for name in ("urllib3.connectionpool", "urllib3.connection"):
            logging.getLogger(name).addFilter(_HUSH)

    def __reduce__(self) -> tuple[type["Connections"], tuple[()]]:
        return Connections, ()

    def close(self) -> None:
        self.own.close()
        self.foreign.close()


class Client:
    """Makes one API's requests in one run.

    Secrets go only to the host of `home`, which is the URL that the user gave.
    """

    def __init__(
        self,
        api: Publisher,
        context: RequestContext,
        connections: Connections,
        authenticate: Callable[[requests.PreparedRequest], object] | None,
        secrets: Callable[[], set[str]],
    ) -> None:
        self.context, self.secrets = context, secrets
        self._api, self._connections, self._authenticate = api, connections, authenticate
        self._limiter = context.limiter or connections.limiter
        self._environments: dict[object, Mapping[str, Any]] = {}

    def header(self, name: str) -> str:
        """What the API adds to each request under this name."""
        return CaseInsensitiveDict(self._api.headers or {}).get(name, "")

    def request(
        self, method: str, url: str, *, safe: bool | None = None, home: str = "", **options: Any
    ) -> requests.Response:
        """Send a request, and again after a transient fault if that is `safe`."""
        if safe is None:
            # A stream that was sent once has nothing left to send.
            data = options.get("data")
            spent = "files" in options or hasattr(data, "read") or hasattr(data, "__next__")
            safe = method.upper() in ("GET", "HEAD", "PUT") and not spent

        def attempt() -> requests.Response:
            return self.send(method, url, home or url, options)

        return self.retrying(attempt) if safe else attempt()

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Try again after transient faults, a little later each time."""

        def announce(state: tenacity.RetryCallState) -> None:
            error = state.outcome and state.outcome.exception()
            log.info("Trying again: %s", scrub(str(error), self.secrets()))

        backoff = tenacity.wait_exponential(FIRST_BACKOFF, 30)
        # The limiter also holds every request back for as long as the server asked.
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientFailure),
            stop=tenacity.stop_after_attempt(self._api.retries + 1),
            wait=backoff + tenacity.wait_random(0, FIRST_BACKOFF),
            sleep=self.context.pause,
            before_sleep=announce,
            reraise=True,
        )(attempt)

    def send(
        self,
        method: str,
        url: str,
        home: str,
        options: Mapping[str, Any],
        headers_for: Callable[[str], Mapping[str, str]] = lambda url: {},
    ) -> requests.Response:
        """One attempt, through its redirects. `headers_for` gives each stop its own headers."""
        if self.context.offline:
            raise Offline(f"{_shown(url, home)} is not in the cache. Run once without `offline`.")
        try:
            response = self._follow(method.upper(), url, home, dict(options), headers_for)
        except (*NETWORK_ERRORS, ValueError) as error:
            failure = broken(_shown(url, home), error)
        else:
            if response.status_code < 400:
                return response
            response.close()
            failure = self._refusal(_shown(url, home), response)
        # Raised out here, because the errors of requests hold whole URLs and header values.
        raise failure

    def _refusal(self, shown: str, response: requests.Response) -> HTTPFailure:
        status, wait = response.status_code, _wait_asked(response)
        problem = f"{shown} answered {status} {responses.get(status, '')}."
        if status == 403 and wait:
            status = 429  # GitHub and others answer so when a rate limit is spent.
        if status not in _TRANSIENT:
            return HTTPFailure(f"{problem} {_ADVICE.get(status, 'Check the request.')}", status)
        if wait > _LONGEST_WAIT:
            advice = f"It asks for a pause of {wait:.0f} seconds; run again after that."
            return HTTPFailure(f"{problem} {advice}", status)
        self._limiter.hold(wait)
        return TransientFailure(f"{problem} {_ADVICE.get(status, 'Run again later.')}", status)

    def _follow(
        self,
        method: str,
        url: str,
        home: str,
        options: dict[str, Any],
        headers_for: Callable[[str], Mapping[str, str]],
    ) -> requests.Response:
        api = self._api
        follow = options.pop("allow_redirects", True)
        sending = {key: options.pop(key, None) for key in ("proxies", "stream", "verify", "cert")}
        timeout = options.pop("timeout", api.timeout)
        given = options.pop("headers", None) or {}
        private = {pair for pair in _query(home) if is_secret(pair[0])}
        private |= {(name, str(value)) for name, value in (api.params or {}).items()}
        for _ in range(_MOST_REDIRECTS):
            self._limiter.wait(api.rate_limit, self.context)
            headers = CaseInsensitiveDict({**(api.headers or {}), **given, **headers_for(url)})
            if same_host(url, home):
                session = self._connections.own
                request = self._signed(method, url, home, headers, options)
                private |= set(_query(request.url or "")) - set(_query(url))
            else:
                session = self._connections.foreign
                request = self._unsigned(method, self._without(url, private), headers, options)
            settings = self._environment(request.url or "", sending)
            _HUSH.thread.sending = True
            try:
                response = session.send(request, timeout=timeout, allow_redirects=False, **settings)
            finally:
                _HUSH.thread.sending = False
            log.debug("%s %s: %s", method, bare(url), response.status_code)
            if not (follow and (location := session.get_redirect_target(response))):
                return response
            response.close()
            url = urljoin(url, location)
            options.pop("params", None)
            if response.status_code < 307 and method != "HEAD":
                method = "GET"
                options = {k: v for k, v in options.items() if k not in ("data", "json", "files")}
        raise SourceError(f"{bare(url)} redirects without end. Check the URL and credentials.")

    def _environment(self, url: str, sending: Mapping[str, Any]) -> Mapping[str, Any]:
        """Proxies and certificates. Looking them up takes as long as a request to a near host."""
        key = (urlsplit(url)[:2], repr(sending))
        if key not in self._environments:
            session = self._connections.own
            self._environments[key] = session.merge_environment_settings(url, **sending)
        return self._environments[key]

    def _without(self, url: str, private: set[tuple[str, str]]) -> str:
        """Servers often repeat a request's query in their redirects and links."""
        secrets = self.secrets()
        pairs = ((part, decoded(part)) for part in parameters(url))
        return with_parameters(
            url, (part for part, pair in pairs if pair not in private and pair[1] not in secrets)
        )

    def _signed(
        self,
        method: str,
        url: str,
        home: str,
        headers: Mapping[str, str],
        options: Mapping[str, Any],
    ) -> requests.PreparedRequest:
        api, options = self._api, dict(options)
        own = options.pop("params", None) or {}
        own = parse_qsl(own, keep_blank_values=True) if isinstance(own, str) else own
        own = list(own.items() if isinstance(own, Mapping) else own)
        taken = {name for name, _ in (*_query(url), *own)}
        params = [pair for pair in (api.params or {}).items() if pair[0] not in taken] + own
        auth, parts = options.pop("auth", api.auth), urlsplit(home)
        if not auth and parts.username:
            auth = (unquote(parts.username), unquote(parts.password or ""))
        if not auth and "Authorization" in headers:
            auth = _as_it_is  # or else ~/.netrc would replace the header
        auth = tuple(auth) if isinstance(auth, list) else auth
        request = requests.Request(method, no_user(url), headers, **options)
        request.params, request.auth = params, auth
        return self._authenticated(self._connections.own.prepare_request(request))

    def _authenticated(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if not self._authenticate:
            return request
        shared = self._connections
        # One thread at a time, so that a token is fetched once, by a request that skips the hook.
        with shared.signing:
            if shared.inside_hook:
                return request
            shared.inside_hook = True
            try:
                with calling(self._api, "authenticate"):
                    signed = self._authenticate(request) or request
            except KetlError as error:
                scrub_error(error, self.secrets())
                raise
            finally:
                shared.inside_hook = False
        if not isinstance(signed, requests.PreparedRequest):
            raise DefinitionError(
                f"{type(self._api).__name__}.authenticate() must return the request or None, "
                f"not a {type(signed).__name__}."
            )
        return signed

    def _unsigned(
        self, method: str, url: str, headers: Mapping[str, str], options: Mapping[str, Any]
    ) -> requests.PreparedRequest:
        if any(options.get(key) for key in ("data", "json", "files")):
            raise SourceError(
                f"A request's body would go to another host, {bare(url)}. "
                "If you trust it, use that URL."
            )
        harmless = {name: value for name, value in headers.items() if _HARMLESS.fullmatch(name)}
        request = requests.Request(method, no_user(url), harmless)
        return self._connections.foreign.prepare_request(request)


def broken(shown: str, error: BaseException) -> HTTPFailure:
    """Say what went wrong with a connection, in words that cannot hold a secret."""
    root = error
    while cause := root.__cause__ or root.__context__:
        root = cause
    detail = getattr(root, "strerror", None) or type(root).__name__
    if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE" in detail:
        return HTTPFailure(
            f"{shown} cannot be trusted: {detail}. For a private authority, set REQUESTS_CA_BUNDLE."
        )
    if isinstance(error, ValueError):
        return HTTPFailure(
            f"{shown} cannot be requested ({type(error).__name__}). "
            "Check the URL, and that no header holds a line break."
        )
    if isinstance(root, TimeoutError):
        return TransientFailure(
            f"{shown} timed out. Run again later, or raise the API's `timeout`."
        )
    if isinstance(root, urllib3.exceptions.IncompleteRead):
        detail = "the reply was cut short"
    return TransientFailure(
        f"{shown}: the connection failed ({detail}). Check the URL, or run again later."
    )


def _wait_asked(response: requests.Response) -> float:
    """The seconds until the server will take requests again, or 0 if it does not say."""
    headers = response.headers
    limit = {m[1].lower(): headers[m[0]] for m in map(_LIMIT.fullmatch, headers) if m}
    # These headers come with every reply, whether or not the limit is what refused it.
    spent = response.status_code == 429 or not limit.get("remaining", "").strip("0.")
    asked = (headers.get("Retry-After") or (limit.get("reset", "") if spent else "")).strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", asked):
        # Seconds from now, or seconds or milliseconds since 1970.
        if (moment := float(asked)) < 1e9:
            return moment
        moment /= 1 if moment < 1e12 else 1000
    else:
        try:
            moment = http_time(asked) or datetime.fromisoformat(asked).timestamp()
        except ValueError:
            return 0
    return max(moment - (http_time(headers.get("Date")) or time.time()), 1)


def http_time(text: str | None) -> float | None:
    try:
        return parsedate_to_datetime(text or "").timestamp()
    except (ValueError, OverflowError):
        return None


def same_host(url: str, home: str) -> bool:
    """Whether scheme, host and port agree. A move from http up to https counts."""
    there, here = _host(url), _host(home)
    return there == here or (here[::2] == ("http", 80) and there == ("https", here[1], 443))


def with_keys(link: str, home: str) -> str:
    """A link that stays on the host needs the keys that the source's URL has in its query."""
    keys = [part for part in parameters(home) if is_secret(decoded(part)[0])]
    return with_defaults(link, keys) if same_host(link, home) else link


def _host(url: str) -> tuple[str | None, str | None, int]:
    # The parser that makes the connection, since parsers disagree on odd URLs.
    parts = urllib3.util.parse_url(url)
    return parts.scheme, parts.host, parts.port or (443 if parts.scheme == "https" else 80)


def _shown(url: str, home: str) -> str:
    """The query of a link that a server gave may hold secrets of any name."""
    return public_url(url) if url.startswith(home.partition("?")[0]) else bare(url)


def _query(url: str) -> list[tuple[str, str]]:
    return [decoded(part) for part in parameters(url)]


def _as_it_is(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


def _session() -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=256))
    return session
