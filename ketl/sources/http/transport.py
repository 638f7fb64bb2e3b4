"""Files on a web server."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote, urldefrag, urljoin, urlsplit

import requests

from ketl.errors import SourceError
from ketl.files import RemoteFile
from ketl.redact import public_url
from ketl.sources.http.client import Client, http_time, same_host
from ketl.sources.http.download import Download, Partials
from ketl.sources.http.errors import HTTPFailure, TransientFailure
from ketl.sources.http.pages import Page
from ketl.sources.selection import first_folder, is_litter, may_hold
from ketl.sources.transport import Fetched, Transport
from ketl.sources.urls import bare, parameters, with_defaults

_DEEPEST = 32


class HTTPTransport(Transport):
    def __init__(self, url: str, client: Client, *, folder: bool) -> None:
        self.url, self.client = url, client
        base, mark, query = urldefrag(url).url.partition("?")
        self.query = mark + query
        path = urlsplit(base).path
        single = not folder and not path.endswith("/") and bool(path)
        # The name of the one file that the URL means, if it is no folder.
        self.single = unquote(path.rpartition("/")[2]) if single else None
        self.base = base if single or base.endswith("/") else base + "/"
        self._pages: dict[str, dict[str, str]] = {}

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
                    elif may_hold(path, glob) and not is_litter(path):
                        level.append(path)

    def _entries(self, folder: str) -> dict[str, str]:
        """The paths that a folder's index page leads down to, with their links where unusual."""
        if folder not in self._pages:
            self._pages[folder] = self.client.retrying(lambda: self._read_index(folder))
        return self._pages[folder]

    def _read_index(self, folder: str) -> dict[str, str]:
        url = self.locate(RemoteFile(folder))
        response = self._send("GET", url)
        # Links are relative to where a redirect ended, as from /latest/ to /2023/.
        here = urljoin(bare(response.url), ".")
        if folder and not unquote(here).endswith("/" + folder):
            return {}  # a link that only looked as if it stayed under the source
        if _below(urljoin(bare(url), "."), here):
            raise SourceError(
                f"{public_url(url)} redirects up to {here}, so the folder is probably gone. "
                "Check the source's `url`."
            )
        declared = "charset" in response.headers.get("Content-Type", "")
        response.encoding = response.encoding if declared else "utf-8"
        page = Page(response.text)
        entries: dict[str, str] = {}
        for link in page.links:
            try:
                target = urldefrag(urljoin(urljoin(here, page.base), link)).url
                path = _below(target, here)
            except ValueError:
                continue
            # A plain link to a file beats one to a view of it.
            if path and not ("?" in target and folder + path in entries):
                usual = bare(self.locate(RemoteFile(folder + path)))
                entries[folder + path] = "" if target == usual else self._with_query(target)
        if not page.is_index(leads_down=bool(entries)):
            raise TransientFailure(
                f"{public_url(url)} should be an index page that links to files, but the server "
                "sent another page, perhaps an error page. Run again later, or set `paths`."
            )
        return entries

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

    def dated(self, remote: RemoteFile) -> RemoteFile:
        response = self.client.request("HEAD", self.locate(remote), home=self.url)
        return replace(remote, modified=http_time(response.headers.get("Last-Modified")))

    def _send(self, method: str, url: str) -> requests.Response:
        return self.client.send(method, url, self.url, {})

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


def _below(target: str, folder: str) -> str | None:
    """The path from a folder's URL down to a link's, if it leads down."""
    if not target.lower().startswith("http") or not same_host(target, folder):
        return None
    path, top = unquote(urlsplit(target).path), unquote(urlsplit(folder).path)
    parts = path.removeprefix(top).removesuffix("/").replace("\\", "/").split("/")
    if not path.startswith(top) or {"", ".", ".."} & set(parts):
        return None
    return path.removeprefix(top)
