"""Ways to sign in, for `API.auth`. For basic authentication, give a (user, password) pair."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote_plus, urlencode

from ketl.errors import DefinitionError, SourceError, calling
from ketl.redact import public_url, scrub
from ketl.settings import as_list
from ketl.sources.http.errors import TransientFailure
from ketl.sources.urls import decoded, parameters, with_parameters

if TYPE_CHECKING:
    from requests import PreparedRequest, Response


class _Auth:
    def _values(self) -> list[Any]:
        raise NotImplementedError

    def _secrets(self) -> set[str]:
        # Masking very short values would garble every message.
        return {value for value in self._values() if isinstance(value, str) and len(value) >= 6}

    def _checked(self, what: str, value: object) -> str:
        """Less the line break that ends a secret read from a file."""
        if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
            raise DefinitionError(
                f"{type(self).__name__}: the {what} must be one line of text, and not empty. "
                "If it comes from an environment variable, check that it is set."
            )
        return value.strip()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(***)"


class BearerAuth(_Auth):
    """Sends `Authorization: Bearer <token>`. A function is asked for the token at each request."""

    def __init__(self, token: str | Callable[[], str]) -> None:
        self.token = token if callable(token) else self._checked("token", token)
        self._last = ""

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        with calling(self, "token"):
            token = self._checked("token", self.token() if callable(self.token) else self.token)
        self._last = token
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    def _values(self) -> list[Any]:
        return [self.token, self._last]


class KeyAuth(_Auth):
    """Sends a key as the header or query parameter `name`."""

    def __init__(
        self, name: str, key: str, location: Literal["header", "query"] = "header"
    ) -> None:
        if location not in ("header", "query"):
            raise DefinitionError('KeyAuth: `location` must be "header" or "query".')
        self.name, self.key = self._checked("name", name), self._checked("key", key)
        self.location = location

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        if self.location == "header":
            request.headers[self.name] = self.key
            return request
        # A next link may have the key in it already.
        url = request.url or ""
        others = [part for part in parameters(url) if decoded(part)[0] != self.name]
        request.url = with_parameters(url, [*others, urlencode({self.name: self.key})])
        return request

    def _values(self) -> list[Any]:
        return [self.key]


class CookieAuth(_Auth):
    """Sends these cookies, until the server sets newer ones of the same names."""

    def __init__(self, cookies: Mapping[str, str]) -> None:
        if not isinstance(cookies, Mapping):
            raise DefinitionError('CookieAuth takes a mapping, such as {"session": "..."}.')
        self.cookies = {
            self._checked("name", name): self._checked("cookie", value)
            for name, value in cookies.items()
        }
        if any(";" in name + value or "=" in name for name, value in self.cookies.items()):
            raise DefinitionError("CookieAuth: a cookie cannot hold a ';'. Give each on its own.")

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        sent = [pair for pair in str(request.headers.get("Cookie", "")).split("; ") if pair]
        names = {pair.partition("=")[0] for pair in sent}
        own = [f"{name}={value}" for name, value in self.cookies.items() if name not in names]
        request.headers["Cookie"] = "; ".join(own + sent)
        return request

    def _values(self) -> list[Any]:
        return list(self.cookies.values())


class OAuthClientCredentials(_Auth):
    """Gets a bearer token from `token_url`, and another when that expires or is refused."""

    def __init__(
        self,
        token_url: str,
        client_id: str,
        client_secret: str,
        scope: str | Sequence[str] = (),
        *,
        location: Literal["header", "body"] = "header",
        fields: Mapping[str, str] | None = None,
        timeout: float = 60,
    ) -> None:
        if location not in ("header", "body"):
            raise DefinitionError('OAuthClientCredentials: `location` must be "header" or "body".')
        self.token_url = self._checked("token_url", token_url)
        self.client_id = self._checked("client_id", client_id)
        self.client_secret = self._checked("client_secret", client_secret)
        self.scope = " ".join(as_list(scope))
        self.location, self.fields, self.timeout = location, dict(fields or {}), timeout
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock = threading.Lock()
        self._token, self._expires = "", 0.0

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        request.headers["Authorization"] = self._header()
        request.register_hook("response", self._renew)  # type: ignore[no-untyped-call]
        return request

    def _values(self) -> list[Any]:
        return [self.client_secret, self._token]

    def _renew(self, response: Response, **options: Any) -> Response:
        request = response.request.copy()
        if response.status_code != 401 or not isinstance(request.body, str | bytes | None):
            return response
        # A 401 says that nothing was done, so even a POST may be sent again.
        response.close()
        request.headers["Authorization"] = self._header(refused=request.headers["Authorization"])
        return response.connection.send(request, **options)

    def _header(self, refused: object = None) -> str:
        with self._lock:
            if time.time() >= self._expires or refused == f"Bearer {self._token}":
                self._token, life = self._ask()
                self._expires = time.time() + life - min(life / 10, 60)
            return f"Bearer {self._token}"

    def _ask(self) -> tuple[str, float]:
        import requests

        from ketl.sources.http.client import NETWORK_ERRORS, broken

        shown = public_url(self.token_url)
        form = {"grant_type": "client_credentials", "scope": self.scope or None, **self.fields}
        auth = None
        if self.location == "body":
            form |= {"client_id": self.client_id, "client_secret": self.client_secret}
        else:
            auth = (quote_plus(self.client_id), quote_plus(self.client_secret))
        try:
            response = requests.post(
                self.token_url,
                form,
                auth=auth,
                headers={"Accept": "application/json"},
                timeout=self.timeout,
                allow_redirects=False,
            )
        except NETWORK_ERRORS as error:
            raise broken(shown, error) from None
        try:
            reply = dict(response.json())
            if response.status_code == 200 and (token := reply.get("access_token")):
                return str(token), float(reply.get("expires_in") or 3600)
        except (TypeError, ValueError):
            reply = {}
        said = scrub(str(reply.get("error", "no access_token")), self._secrets())[:80]
        problem = f"{shown} gave no token: it answered {response.status_code} ({said})."
        if response.status_code == 429 or response.status_code >= 500:
            raise TransientFailure(f"{problem} Run again later.")
        raise SourceError(f"{problem} Check `client_id`, `client_secret`, `scope` and `location`.")
