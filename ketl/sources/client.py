"""Sending requests: pace, retries, redirects, and keeping secrets at home."""

import logging
import re
import threading
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

import requests
import tenacity
import urllib3
from requests.structures import CaseInsensitiveDict

from ketl.errors import DefinitionError, KetlError, SourceError, calling
from ketl.redact import is_secret, public_url, scrub, scrub_error
from ketl.settings import secrets_of
from ketl.sources.api import API, HTTPFailure, Offline
from ketl.sources.pace import Pace
from ketl.sources.source import bare, no_user

log = logging.getLogger("ketl.http")
T = TypeVar("T")

NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)
FIRST_BACKOFF = 0.25
_LONGEST_WAIT = 300
_MOST_REDIRECTS = 20
_PASSING = {408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524}
_HARMLESS = re.compile(r"accept(-.*)?|user-agent|range|if-.*|cache-control", re.IGNORECASE)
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


class Client:
    """One API's connections and cookies."""

    def __init__(self) -> None:
        self._pace = Pace()
        # Other hosts never see the cookies of the API's own.
        self._own, self._foreign = _session(), _session()
        self._signing = threading.RLock()
        self._inside_hook = False
        for name in ("urllib3.connectionpool", "urllib3.connection"):
            logging.getLogger(name).addFilter(_HUSH)

    def __reduce__(self) -> tuple[type["Client"], tuple[()]]:
        return Client, ()

    def close(self) -> None:
        self._own.close()
        self._foreign.close()

    def send(
        self, api: API, method: str, url: str, home: str, options: Mapping[str, Any]
    ) -> requests.Response:
        """One attempt, through its redirects."""
        shown = public_url(url) if url.startswith(home.partition("?")[0]) else bare(url)
        if api._terms.offline:
            raise Offline(f"{shown} is not in the cache. Run once without `offline`.")
        try:
            response = self._follow(api, method.upper(), url, home, dict(options))
        except (*NETWORK_ERRORS, ValueError) as error:
            failure = broken(shown, error)
        else:
            if response.status_code < 400:
                return response
            response.close()
            failure = _refused(shown, response)
            if failure.passing:
                (api._terms.pace or self._pace).hold(failure.wait)
        # Raised out here, because the errors of requests hold whole URLs and header values.
        raise failure

    def _follow(
        self, api: API, method: str, url: str, home: str, options: dict[str, Any]
    ) -> requests.Response:
        follow = options.pop("allow_redirects", True)
        sending = {key: options.pop(key, None) for key in ("proxies", "stream", "verify", "cert")}
        timeout = options.pop("timeout", api.timeout)
        private = {pair for pair in _query(home) if is_secret(pair[0])}
        private |= {(name, str(value)) for name, value in (api.params or {}).items()}
        for _ in range(_MOST_REDIRECTS):
            (api._terms.pace or self._pace).wait(api.rate_limit, api._terms)
            if same_host(url, home):
                session, request = self._own, self._signed(api, method, url, home, options)
                private |= set(_query(request.url or "")) - set(_query(url))
            else:
                session, secrets = self._foreign, secrets_of(api)
                private |= {pair for pair in _query(url) if pair[1] in secrets}
                request = self._unsigned(api, method, _without(url, private), options)
            settings = session.merge_environment_settings(request.url, **sending)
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

    def _signed(
        self, api: API, method: str, url: str, home: str, options: Mapping[str, Any]
    ) -> requests.PreparedRequest:
        options = dict(options)
        headers = CaseInsensitiveDict({**(api.headers or {}), **(options.pop("headers", {}) or {})})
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
        request = self._own.prepare_request(
            requests.Request(method, no_user(url), headers, params=params, auth=auth, **options)
        )
        return request if type(api).authenticate is API.authenticate else self._hook(api, request)

    def _hook(self, api: API, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # One thread at a time, so that a token is fetched once, by a request that skips the hook.
        with self._signing:
            if self._inside_hook:
                return request
            self._inside_hook = True
            try:
                with calling(api, "authenticate"):
                    signed = api.authenticate(request) or request
            except KetlError as error:
                scrub_error(error, secrets_of(api))
                raise
            finally:
                self._inside_hook = False
        if not isinstance(signed, requests.PreparedRequest):
            raise DefinitionError(
                f"{type(api).__name__}.authenticate() must return the request or None, "
                f"not a {type(signed).__name__}."
            )
        return signed

    def _unsigned(
        self, api: API, method: str, url: str, options: Mapping[str, Any]
    ) -> requests.PreparedRequest:
        if any(options.get(key) for key in ("data", "json", "files")):
            raise SourceError(
                f"A request's body would go to another host, {bare(url)}. "
                "If you trust it, use that URL."
            )
        given = {**(api.headers or {}), **(options.get("headers") or {})}
        headers = {name: value for name, value in given.items() if _HARMLESS.fullmatch(name)}
        return self._foreign.prepare_request(requests.Request(method, no_user(url), headers))


def retrying(api: API, attempt: Callable[[], T], safe: bool = True) -> T:
    """Try again after passing faults, a little later each time."""
    backoff = tenacity.wait_exponential(FIRST_BACKOFF, 30) + tenacity.wait_random(0, FIRST_BACKOFF)

    def announce(state: tenacity.RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        log.info("Trying again: %s", scrub(str(error), secrets_of(api)))

    # The pace holds every request back for as long as Retry-After says.
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda e: isinstance(e, HTTPFailure) and e.passing),
        stop=tenacity.stop_after_attempt(api.retries + 1 if safe else 1),
        wait=backoff,
        sleep=api._terms.pause,
        before_sleep=announce,
        reraise=True,
    )(attempt)


def passing(message: str) -> HTTPFailure:
    failure = HTTPFailure(message)
    failure.passing = True
    return failure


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
        return passing(f"{shown} timed out. Run again later, or raise the API's `timeout`.")
    if isinstance(root, urllib3.exceptions.IncompleteRead):
        detail = "the reply was cut short"
    return passing(f"{shown}: the connection failed ({detail}). Check the URL, or run again later.")


def _refused(shown: str, response: requests.Response) -> HTTPFailure:
    status = response.status_code
    asked = response.headers.get("Retry-After", "").strip()
    until = http_time(asked)
    now = http_time(response.headers.get("Date")) or time.time()
    wait = float(asked) if asked.isdecimal() else until - now if until else 0
    advice = _ADVICE.get(status, "Run again later." if status in _PASSING else "Check the request.")
    if wait > _LONGEST_WAIT:
        advice = f"It asks for a pause of {wait:.0f} seconds; run again after that."
    failure = HTTPFailure(f"{shown} answered {status} {responses.get(status, '')}. {advice}")
    failure.status, failure.wait = status, wait
    failure.passing = status in _PASSING and wait <= _LONGEST_WAIT
    return failure


def http_time(text: str | None) -> float | None:
    try:
        return parsedate_to_datetime(text or "").timestamp()
    except (ValueError, OverflowError):
        return None


def same_host(url: str, home: str) -> bool:
    """Whether scheme, host and port agree. A move from http up to https counts."""
    there, here = _host(url), _host(home)
    return there == here or (here[::2] == ("http", 80) and there == ("https", here[1], 443))


def _host(url: str) -> tuple[str | None, str | None, int]:
    # The parser that makes the connection, since parsers disagree on odd URLs.
    parts = urllib3.util.parse_url(url)
    return parts.scheme, parts.host, parts.port or (443 if parts.scheme == "https" else 80)


def _query(url: str) -> list[tuple[str, str]]:
    return parse_qsl(urlsplit(url).query, keep_blank_values=True)


def _without(url: str, private: set[tuple[str, str]]) -> str:
    """Servers often repeat a request's query in their redirects and links."""
    base, _, query = url.partition("?")
    kept = [part for part in query.split("&") if part and private.isdisjoint(_query(f"?{part}"))]
    return f"{base}?{'&'.join(kept)}" if kept else base


def _as_it_is(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


def _session() -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=256))
    return session
