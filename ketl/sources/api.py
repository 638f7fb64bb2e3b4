"""Who publishes a family of data, and how to talk to them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ketl.errors import DefinitionError, SourceError
from ketl.settings import Configurable, as_list, label_of
from ketl.sources.binding import Bindable
from ketl.sources.pace import Terms

if TYPE_CHECKING:
    import requests

    from ketl.sources.client import Client
    from ketl.sources.source import Source


class HTTPFailure(SourceError):
    """A request failed. `status` is the server's answer, if it gave one."""

    status: int | None = None
    # Whether trying again may help, and how many seconds the server asked for first.
    passing: bool = False
    wait: float = 0


class Offline(SourceError):
    """A run that may use only the cache needed something else."""


class API(Bindable, Configurable):
    """A publisher: its sources, and the credentials and manners that they share.

    Hooks:
        discover(): yield the sources, where a fixed `sources` list will not do.
        authenticate(request): sign a request, where `headers`, `params` and `auth` will not do.

    `get`, `post` and `put` make requests with all of these.
    """

    sources: Sequence[Source | str] = ()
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
    _neutral_settings = Configurable._neutral_settings | {"timeout", "retries", "rate_limit"}

    def discover(self) -> Iterable[Source | str]:
        """Yield sources, or URLs. By default: `yield from self.sources`."""
        return as_list(self.sources)

    def authenticate(self, request: requests.PreparedRequest) -> requests.PreparedRequest | None:
        """Change a request just before it is sent. Never called for another host."""
        return request

    def get(self, url: str, **options: Any) -> requests.Response:
        """Like `requests.get`, but a reply of 400 or above raises SourceError."""
        return self._request("GET", url, **options)

    def post(self, url: str, **options: Any) -> requests.Response:
        """Like `get`, but retried only with `safe=True`."""
        return self._request("POST", url, **options)

    def put(self, url: str, **options: Any) -> requests.Response:
        """Like `get`."""
        return self._request("PUT", url, **options)

    def _request(
        self,
        method: str,
        url: str,
        *,
        safe: bool | None = None,
        home: str | None = None,
        **options: Any,
    ) -> requests.Response:
        """Secrets go only to the host of `home`, which is `url` unless that came from a link."""
        from ketl.sources.client import retrying

        client = self._client
        if safe is None:
            # A stream that was sent once has nothing left to send.
            data = options.get("data")
            spent = "files" in options or hasattr(data, "read") or hasattr(data, "__next__")
            safe = method.upper() in ("GET", "HEAD", "PUT") and not spent
        return retrying(self, lambda: client.send(self, method, url, home or url, options), safe)

    @property
    def _client(self) -> Client:
        from ketl.sources.client import Client

        client: Client = vars(self).get("_http") or vars(self).setdefault("_http", Client())
        return client

    @property
    def _terms(self) -> Terms:
        return self._context or Terms()

    def _hang_up(self) -> None:
        if "_http" in vars(self):
            self._client.close()

    def _secrets(self) -> set[str]:
        found = super()._secrets()
        if hasattr(self.auth, "_secrets"):
            found |= self.auth._secrets()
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


def check_number(owner: Configurable, key: str, *, zero: bool = False) -> None:
    value = getattr(owner, key)
    if not isinstance(value, int | float) or value < 0 or (value == 0 and not zero):
        wanted = "0 or more" if zero else "above 0"
        raise DefinitionError(
            f"{label_of(owner)}: `{key}` must be a number {wanted}, not {value!r}."
        )
