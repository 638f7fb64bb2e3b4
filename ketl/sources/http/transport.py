"""Files on a web server."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote, unquote_to_bytes, urldefrag, urljoin, urlsplit

from ketl.errors import SourceError
from ketl.files import RemoteFile, digest
from ketl.globs import matches
from ketl.redact import public_url
from ketl.sources.http.client import Client, http_time, same_host, with_keys
from ketl.sources.http.download import Download, Partials
from ketl.sources.http.errors import HTTPFailure, TransientFailure
from ketl.sources.http.pages import Page, escape_bytes
from ketl.sources.selection import first_folder, is_litter, may_hold
from ketl.sources.transport import Fetched, Transport
from ketl.sources.urls import bare, parameters, with_defaults

_DEEPEST = 32


class HTTPTransport(Transport):
    def __init__(
        self,
        url: str,
        client: Client,
        *,
        folder: bool,
        exclude: Sequence[str] = (),
    ) -> None:
        self.url, self.client, self._excluded = (
            url,
            client,
            [g for g in exclude if g.endswith("/**")],
        )
        base, mark, query = urldefrag(url).url.partition("?")
        self.query = mark + query
        path = urlsplit(base).path
        single = not folder and not path.endswith("/") and bool(path)
        # The name of the one file that the URL means, if it is no folder.
        self.single = unquote(path.rpartition("/")[2]) if single else None
        self.base = base if single or base.endswith("/") else base + "/"
        self._pages: dict[str, dict[str, str]] = {}
        # The folders whose pages the server made itself.
        self._listings: set[str] = set()

    def locate(self, remote: RemoteFile) -> str:
        if remote.url:
            return urljoin(self.base, remote.url)
        if self.single:
            return self.base + self.query
        return self.base + quote(remote.path.lstrip("/"), safe="/=,:@~") + self.query

    def walk(self, glob: str) -> Iterator[RemoteFile]:
        if self.single:
            yield RemoteFile(self.single)
            return
        level = [first_folder(glob)]
        try:
            self._entries(level[0])
        except HTTPFailure as failure:
            if failure.status != 404 or not level[0]:
                raise
            level = [""]
        seen = set(level)
        with ThreadPoolExecutor(8) as pool:
            while level:
                pages, level = list(pool.map(self._entries, level)), []
                for path, link in (entry for page in pages for entry in page.items()):
                    if path in seen:
                        continue
                    seen.add(path)
                    if not path.endswith("/"):
                        yield RemoteFile(path, url=link)
                    elif path.count("/") > _DEEPEST:
                        raise SourceError(
                            f"{bare(self.base)} has folders more than {_DEEPEST} deep, "
                            "so its links probably go round in a circle. Narrow the `glob`."
                        )
                    elif may_hold(path, glob) and not self._is_left_out(path):
                        level.append(path)

    def _is_left_out(self, folder: str) -> bool:
        return is_litter(folder) or any(matches(folder + "any", glob) for glob in self._excluded)

    def _entries(self, folder: str) -> dict[str, str]:
        """The paths that a folder's index page leads down to, with their links where unusual."""
        if folder not in self._pages:
            self._pages[folder] = self.client.retrying(lambda: self._read_index(folder))
        return self._pages[folder]

    def _read_index(self, folder: str) -> dict[str, str]:
        parent = folder[: folder.rfind("/", 0, -1) + 1]
        link = self._pages.get(parent, {}).get(folder, "")
        url = bare(link) + self.query if link else self.locate(RemoteFile(folder))
        page = self._page(url)
        # Links are relative to where a redirect ended, as from /latest/ to /2023/.
        here = urljoin(bare(page.url), ".")
        # Among a server's listings, any other page is a folder's own index.html, which hides files.
        hides = bool(folder) and parent in self._listings and not page.is_listing
        if folder and not hides and not _path_of(here).endswith("/" + folder):
            return {}  # a link that only looked as if it stayed under the source
        if _below(urljoin(bare(url), "."), here) and not hides:
            raise SourceError(
                f"{public_url(url)} redirects up to {here}, so the folder is probably gone. "
                "Check the source's `url`."
            )
        entries: dict[str, str] = {}
        for target in page.links():
            path = _below(target, here)
            # A plain link to a file beats one to a view of it.
            if path and not ("?" in target and folder + path in entries):
                usual = bare(self.locate(RemoteFile(folder + path)))
                entries[folder + path] = "" if target == usual else self._with_query(target)
        if page.is_listing:
            self._listings.add(folder)
        elif hides or page.is_error or not (entries or page.only_leads_up):
            remedy = f'add "{folder}" to `exclude`' if folder else "set `links`"
            raise TransientFailure(
                f"{public_url(url)} should be an index page that lists files, but the server sent "
                "another page: an error page, or the folder's own index.html. Run again later, "
                f"or {remedy}, or name the files in `paths`."
            )
        return entries

    def _page(self, url: str) -> Page:
        return Page(self.client.send("GET", url, self.url, {}))

    def _with_query(self, link: str) -> str:
        return with_defaults(link, parameters(self.url) if same_host(link, self.url) else ())

    def exists(self, path: str) -> bool:
        folder = path[: path.rfind("/") + 1]
        if path in self._pages.get(folder, ()):
            return True
        try:
            url = urljoin(self.base, quote(path)) + self.query
            response = self.client.request("GET", url, home=self.url)
        except HTTPFailure as failure:
            # S3 answers 403 for what is not there, unless the bucket may be listed.
            if failure.status in (403, 404, 410):
                return False
            raise
        return not response.content.lstrip().startswith(b"<")

    def refusal(self, remote: RemoteFile) -> int | None:
        status = None
        # Some servers refuse every HEAD.
        for method in ("HEAD", "GET"):
            try:
                self.client.request(method, self.locate(remote), home=self.url, stream=True).close()
            except HTTPFailure as failure:
                status = failure.status
            else:
                return None
        return status

    def dated(self, remote: RemoteFile) -> RemoteFile:
        response = self.client.request("HEAD", self.locate(remote), home=self.url)
        return replace(remote, modified=http_time(response.headers.get("Last-Modified")))

    def fetch(
        self,
        remote: RemoteFile,
        target: Path,
        known: str | None,
        partials: Partials | None = None,
        limit: Callable[[int], float] = lambda sent: float("inf"),
    ) -> Fetched:
        url = self.locate(remote)
        download = Download(self.client, url, self.url, remote, target, partials, limit)
        return self.client.retrying(lambda: download.attempt(known))


class LinksTransport(HTTPTransport):
    """The files that one page links to, wherever they are."""

    def __init__(self, url: str, client: Client, globs: Sequence[str]) -> None:
        super().__init__(url, client, folder=False)
        self._globs = globs

    def walk(self, glob: str) -> Iterator[RemoteFile]:
        page = self.client.retrying(self._linking_page)
        here = urljoin(bare(page.url), ".")
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for link in filter(self._wants, page.links()):
            host = "" if same_host(link, here) else urlsplit(link).hostname
            path = _below(link, here) or f"{host}{_path_of(link)}".lstrip("/")
            found[path][public_url(link)] = link
        for path, links in found.items():
            # A plain link to a file beats one to a view of it.
            files = [url for url in links if "?" not in url or bare(url) not in links]
            for url in files:
                name = path if len(files) == 1 else _tagged(path, digest(url)[:8])
                yield RemoteFile(name, url=with_keys(links[url], self.url))

    def _linking_page(self) -> Page:
        page = self._page(self.url)
        if page.is_error and not any(map(self._wants, page.links())):
            raise TransientFailure(
                f"{public_url(self.url)} should link to files, but the server sent an error page. "
                "Open it in a browser, or run again later."
            )
        return page

    def _wants(self, link: str) -> bool:
        path, query = _path_of(link).lstrip("/"), unquote(urlsplit(link).query)
        if not path or path.endswith("/"):
            return False
        forms = (path, f"{path}?{query}") if query else (path,)
        return any(matches(form, f"**/{glob}") for form in forms for glob in self._globs)


def _tagged(path: str, tag: str) -> str:
    folder, slash, name = path.rpartition("/")
    stem, dot, ending = name.partition(".")
    return f"{folder}{slash}{stem}-{tag}{dot}{ending}"


def _path_of(url: str) -> str:
    return escape_bytes(unquote_to_bytes(urlsplit(url).path))


def _below(target: str, folder: str) -> str | None:
    """The path from a folder's URL down to a link's, if it leads down."""
    path, top = _path_of(target), _path_of(folder)
    parts = path.removeprefix(top).removesuffix("/").replace("\\", "/").split("/")
    if not same_host(target, folder) or not path.startswith(top) or {"", ".", ".."} & set(parts):
        return None
    return path.removeprefix(top)
