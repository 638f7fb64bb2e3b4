"""Who publishes a family of data, and how to talk to them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from ketl.errors import DefinitionError
from ketl.settings import Configurable, as_list, label_of, secrets_of
from ketl.sources.binding import Binding
from ketl.sources.http.limits import RequestContext

if TYPE_CHECKING:
    import requests

    from ketl.sources.http.client import Client


class API(Configurable):
    """A publisher: its sources, and the credentials and manners that they share.

    Hooks:
        discover(): yield the sources, where a fixed `sources` list will not do.
        authenticate(request): sign a request, where `headers`, `params` and `auth` will not do.

    `get`, `post` and `put` make requests with all of these.
    """

    # Sources or URLs.
    sources: Sequence[Configurable | str] = ()
    headers: Mapping[str, str] = {}
    params: Mapping[str, Any] = {}
    # A (user, password) pair, or any auth object of `requests`.
    auth: Any = None
    # Seconds to wait for a connection, and then for each piece of the reply.
    timeout: float = 60
    retries: int = 3
    # Requests a second, over all threads.
    rate_limit: float | None = None

    _secret_settings: ClassVar[frozenset[str]] = frozenset({"headers", "params", "auth"})
    _neutral_settings = {"timeout", "retries", "rate_limit"}

    def discover(self) -> Iterable[Configurable | str]:
        """Yield sources, or URLs. By default: `yield from self.sources`."""
        return as_list(self.sources)

    def authenticate(self, request: requests.PreparedRequest) -> requests.PreparedRequest | None:
        """Change a request just before it is sent. Never called for another host."""
        return request

    def get(self, url: str, **options: Any) -> requests.Response:
        """Like `requests.get`, but a reply of 400 or above raises SourceError."""
        return self._client().request("GET", url, **options)

    def post(self, url: str, **options: Any) -> requests.Response:
        """Like `get`, but retried only with `safe=True`."""
        return self._client().request("POST", url, **options)

    def put(self, url: str, **options: Any) -> requests.Response:
        """Like `get`."""
        return self._client().request("PUT", url, **options)

    def _client(self) -> Client:
        return (_SESSIONS.of(self) or Session(self)).client

    def _secrets(self) -> set[str]:
        found = super()._secrets()
        if isinstance(password := getattr(self.auth, "password", None), str) and password:
            found.add(password)
        return found

    def _check(self) -> None:
        if type(self).discover is API.discover and not as_list(self.sources):
            raise DefinitionError(
                f"{self._label} has no sources. Set `sources`, or override discover()."
            )
        for key in ("headers", "params"):
            if not isinstance(getattr(self, key) or {}, Mapping):
                raise DefinitionError(f"{self._label}: `{key}` must map names to values.")
        check_number(self, "retries", zero=True)
        for key in ("timeout", "rate_limit"):
            if getattr(self, key) is not None and not isinstance(getattr(self, key), tuple):
                check_number(self, key)


class Session:
    """An API as one run uses it."""

    def __init__(self, api: API, context: RequestContext | None = None) -> None:
        self.api, self.context = api, context or RequestContext()

    @cached_property
    def client(self) -> Client:
        from ketl.sources.http.client import Client, Connections

        api = self.api
        # Kept with the API, so that the cookies of a sign-in outlast the run.
        connections = vars(api).get("_http") or vars(api).setdefault("_http", Connections())
        signs = type(api).authenticate is not API.authenticate
        hook = self._authenticate if signs else None
        return Client(api, self.context, connections, hook, lambda: secrets_of(api))

    def active(self) -> AbstractContextManager[None]:
        """While a hook runs in this, the API's `get`, `post` and `put` belong to the run."""
        return _SESSIONS.during(self.api, self)

    def close(self) -> None:
        if connections := vars(self.api).get("_http"):
            connections.close()

    def _authenticate(self, request: requests.PreparedRequest) -> object:
        with self.active():
            return self.api.authenticate(request)


_SESSIONS: Binding[Session] = Binding()


def check_number(owner: Configurable, key: str, *, zero: bool = False) -> None:
    value = getattr(owner, key)
    if not isinstance(value, int | float) or value < 0 or (value == 0 and not zero):
        wanted = "0 or more" if zero else "above 0"
        raise DefinitionError(
            f"{label_of(owner)}: `{key}` must be a number {wanted}, not {value!r}."
        )
