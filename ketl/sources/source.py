"""Which files lie under a URL."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from ketl.errors import DefinitionError
from ketl.files import RemoteFile
from ketl.redact import public_url, url_secrets
from ketl.settings import Configurable, as_list
from ketl.sources.api import API, Session
from ketl.sources.binding import Binding
from ketl.sources.inbox import Inbox, folder_transport, overlap, place_of
from ketl.sources.incremental import Incremental
from ketl.sources.local import local_path
from ketl.sources.selection import Selection, is_literal, matcher
from ketl.sources.transport import Transport
from ketl.sources.urls import is_http


@dataclass
class Visit:
    """One listing of a source."""

    session: Session
    transport: Transport
    # Every path that the transport showed, matching or not.
    seen: set[str] = field(default_factory=set)
    # Files that should be there, and are not.
    gaps: list[RemoteFile] = field(default_factory=list)


class GapRule(NamedTuple):
    """For a source that names files which may not exist."""

    # The HTTP statuses that mean "not there".
    statuses: Container[int]
    # From this time on, whatever is found of a file is taken to stay.
    final_at: Callable[[RemoteFile], float]


_VISITS: Binding[Visit] = Binding()


class Source(Configurable):
    """Files under one URL: a local folder, a web server's folder or a store's.

    Hook:
        files(): yield RemoteFiles, where `paths` and `glob` will not do. `self.api` makes requests.
    """

    url: str | os.PathLike[str] = ""
    paths: Sequence[str] | None = None
    glob: str | Sequence[str] | None = None
    # Globs for the links to take from the web page at `url`.
    links: str | Sequence[str] | None = None
    # A regular expression. Paths without it are left out, and its named groups go into `meta`.
    pattern: str | re.Pattern[str] | None = None
    exclude: str | Sequence[str] = ()
    extensions: str | Sequence[str] = ()
    # Take one file only: the last by name, or by "modified" time.
    newest: bool | Literal["name", "modified"] = False
    marker: str | None = None
    allow_empty: bool = False
    # Pinned hashes by path, as "sha256:<hex>".
    checksums: Mapping[str, str] = {}
    # Added to the `meta` of every file.
    meta: Mapping[str, Any] = {}
    storage_options: Mapping[str, Any] = {}
    # A folder outside `url`, to which a file moves once every table has committed it.
    archive_to: str | os.PathLike[str] | None = None

    _secret_settings: ClassVar[frozenset[str]] = frozenset({"storage_options"})
    _neutral_settings = {"allow_empty", "checksums", "archive_to"}
    # What a kind of source declares about its files. `SourceSpec` explains each.
    _accumulates: ClassVar[bool] = False
    _partitioned: ClassVar[bool] = False

    def files(self) -> Iterable[RemoteFile]:
        """Yield the files. `paths = ["a.csv"]` is short for `yield RemoteFile("a.csv")`."""
        if visit := _VISITS.of(self):
            return self._listed(visit)
        session = Session(self.api)
        with closing(self._transport(session)) as transport:
            return list(self._listed(Visit(session, transport)))

    @property
    def api(self) -> API:
        """The API on whose behalf `files()` was called."""
        visit = _VISITS.of(self)
        api: API = vars(self).get("api") or (visit.session.api if visit else API())
        return api

    @api.setter
    def api(self, api: API) -> None:
        vars(self)["api"] = api

    def _listed(self, visit: Visit) -> Iterator[RemoteFile]:
        selection = self._selection()
        yield from map(RemoteFile, selection.paths)
        for glob in selection.globs:
            matches = matcher(glob)
            for remote in visit.transport.walk(glob):
                visit.seen.add(remote.path)
                if matches(remote.path) and selection.is_data(remote.path):
                    yield remote

    def _selection(self) -> Selection:
        return Selection(
            paths=self._paths,
            globs=self._globs,
            exclude=self._excluded,
            extensions=as_list(self.extensions),
            pattern=self.pattern,
            marker=self.marker,
            meta=self.meta,
        )

    def _gap_rule(self) -> GapRule | None:
        return None

    def _incremental(self) -> Incremental | None:
        return None

    @property
    def _lists_itself(self) -> bool:
        return type(self).files is not Source.files

    @property
    def _address(self) -> tuple[str, str]:
        """The URL with its secrets, and the glob that was written at its end."""
        url = os.fspath(self.url or "")
        plain, mark, query = url.partition("?") if is_http(url) else (url, "", "")
        start = plain.find("/", plain.find("://") + 3) if "://" in plain else 0
        if start < 0 or (star := plain.find("*", start)) < 0:
            return url, ""
        cut = plain.rfind("/", 0, star) + 1
        return (plain[:cut] or "./") + mark + query, plain[cut:]

    @property
    def _url(self) -> str:
        return public_url(self._address[0])

    @property
    def _paths(self) -> list[str]:
        return [os.fspath(path) for path in as_list(self.paths)]

    @property
    def _globs(self) -> list[str]:
        globs = as_list(self.glob or self._address[1] or (None if self.paths is not None else "**"))
        return [glob.removeprefix("./") for glob in globs]

    @property
    def _excluded(self) -> list[str]:
        globs = [glob.removeprefix("./") for glob in as_list(self.exclude)]
        # `old` and `old*/` mean the folder, with all that it holds.
        return globs + [f"{g.rstrip('/')}/**" for g in globs if g.endswith("/") or is_literal(g)]

    def _transport(self, session: Session) -> Transport:
        url, glob = self._address
        if is_http(url):
            from ketl.sources.http.transport import HTTPTransport, LinksTransport

            if self.links:
                return LinksTransport(url, session.client, as_list(self.links))
            named = bool(glob or self.glob or self.paths or self._lists_itself or self._gap_rule())
            sifted = bool(self.pattern or self.extensions or self.exclude or self.newest)
            folder = named or (sifted and not _has_suffix(url))
            return HTTPTransport(url, session.client, folder=folder, exclude=self._excluded)
        return folder_transport(url, dict(self.storage_options or {}))

    def _secrets(self) -> set[str]:
        url = self._address[0] if isinstance(self.url, str) else ""
        archive = self.archive_to if isinstance(self.archive_to, str) else ""
        return super()._secrets() | url_secrets(url) | url_secrets(archive)

    @property
    def _makes_files(self) -> bool:
        return type(self)._transport is not Source._transport

    def _inbox(self) -> Inbox | None:
        if self.archive_to is None:
            return None
        url = self._address[0]
        if is_http(url) or self._makes_files or self._lists_itself:
            raise DefinitionError(
                f"{self!r}: `archive_to` is for a folder or a store that ketl lists itself, "
                "by `paths` or `glob`."
            )
        to = os.fspath(self.archive_to) if isinstance(self.archive_to, str | os.PathLike) else ""
        if not to or is_http(to) or place_of(to)[0] != place_of(url)[0] or overlap(to, url):
            raise DefinitionError(
                f"{self!r}: `archive_to` must be a folder beside `url`, neither in it nor around "
                "it. Write it as `url` is written, for the same disk, server or store."
            )
        if self.newest == "modified" and local_path(url) is None:
            raise DefinitionError(
                f'{self!r}: a store may change the time of a file that it moves. Use newest="name".'
            )
        return Inbox(url, to, dict(self.storage_options or {}))

    def _check(self) -> None:
        if not isinstance(self.url or "", str | os.PathLike) or not self._url:
            raise DefinitionError(f"{self._label} needs a `url`: a folder, a file or an address.")
        if self.glob and self._address[1]:
            raise DefinitionError(f"{self!r} has a glob in its `url` and in `glob`. Keep one.")
        chosen = self.paths is not None or self.glob or self._address[1]
        if self.links is not None and (chosen or not self.links or not is_http(self._url)):
            raise DefinitionError(
                f'{self!r}: `links` is a glob such as "*.csv", for a `url` that is a web page. '
                "It takes the place of `paths` and `glob`."
            )
        for key in ("paths", "glob", "links", "exclude", "extensions"):
            value = getattr(self, key)
            kinds = (str, os.PathLike) if key == "paths" else (str,)
            if isinstance(value, Iterator) or not all(isinstance(v, kinds) for v in as_list(value)):
                raise DefinitionError(f"{self!r}: `{key}` must be text, or a list of texts.")
        for glob in self._globs:
            if glob.startswith("/") or ".." in glob.split("/") or "://" in glob:
                raise DefinitionError(
                    f"{self!r}: the glob {glob!r} leads out of the source. Put the folder in `url`."
                )
        if self.newest not in (False, True, None, "name", "modified"):
            raise DefinitionError(
                f'{self!r}: `newest` must be True, "name" or "modified", not {self.newest!r}.'
            )
        self._inbox()
        try:
            self._selection()
        except (re.error, TypeError) as error:
            raise DefinitionError(
                f"{self!r}: `pattern` is not a regular expression ({error}). "
                "A wildcard such as *.csv goes in `glob`."
            ) from None


@dataclass(frozen=True, eq=False)
class SourceSpec:
    """What the rest of ketl may ask of a source."""

    source: Source
    # As written, less secrets. It is part of each file's identity.
    url: str
    # The same with an HTTP URL's user, who may be shown other files. It is only ever hashed.
    cache_url: str
    # The absolute path of a source that is read in place.
    root: str | None
    # It overrides `files()`.
    lists_itself: bool
    # It makes its own files, such as a query's result, so its settings decide what they hold.
    makes_files: bool
    # Its files are given to one run each, and those of earlier runs stay loaded.
    accumulates: bool
    # Its files are partitions of one whole, and are read together.
    partitioned: bool
    gap_rule: GapRule | None
    incremental: Incremental | None
    inbox: Inbox | None

    @property
    def portable(self) -> bool:
        """Whether another machine can fetch one of its files."""
        remembers = self.incremental or self.inbox
        return not (self.root or self.accumulates or self.partitioned or remembers)

    def selection(self) -> Selection:
        return self.source._selection()

    def connect(self, session: Session) -> Transport:
        return self.source._transport(session)

    def files(self, visit: Visit) -> list[RemoteFile]:
        with visit.session.active(), _VISITS.during(self.source, visit):
            return list(self.source.files())


def spec_of(source: Source) -> SourceSpec:
    address = source._address[0]
    makes_files = source._makes_files
    return SourceSpec(
        source,
        url=source._url,
        cache_url=public_url(address, keep_user=True) if is_http(address) else source._url,
        root=None if makes_files else local_path(address),
        lists_itself=source._lists_itself,
        makes_files=makes_files,
        accumulates=source._accumulates,
        partitioned=source._partitioned,
        gap_rule=source._gap_rule(),
        incremental=source._incremental(),
        inbox=source._inbox(),
    )


def _has_suffix(url: str) -> bool:
    return bool(re.search(r"://.*/[^/]*\.[A-Za-z]\w*$", url.partition("?")[0]))


def as_source(value: object, owner: str) -> Source:
    if isinstance(value, Source):
        return value
    if isinstance(value, str | os.PathLike):
        return Source(url=value)
    if isinstance(value, type) and issubclass(value, Source | API):
        raise DefinitionError(f"{owner}: {value.__name__} is a class. Write {value.__name__}().")
    raise DefinitionError(f"{owner} expected a source or a URL, and got a {type(value).__name__}.")
