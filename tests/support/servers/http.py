"""A real web server on loopback, over a folder, with faults to order."""

import gzip
import hashlib
import html
import socket
import threading
from collections import defaultdict
from dataclasses import dataclass
from email.message import Message
from email.utils import formatdate, parsedate_to_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pytest

REJECTED = (
    b"<html><head><title>Request Rejected</title></head><body>The requested URL was rejected."
    b"<br><a href='javascript:history.back();'>[Go Back]</a></body></html>"
)


@dataclass
class Request:
    method: str
    path: str  # decoded, with no leading slash
    query: dict
    headers: Message
    body: bytes
    status: int = 0
    target: str = ""  # as it was sent


class Web:
    """Serves `folder` at `url`, which ends with a slash, and logs each request in `requests`.

    `routes[path]` is a function from a Request to (status, headers, body), or to None to go on
    as usual. `etag`, `last_modified`, `ranges` and `gzip` switch those parts of the protocol.
    """

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.requests = []
        self.routes = {}
        self.etag = self.last_modified = self.ranges = True
        self.gzip = False
        self._faults = defaultdict(list)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.web = self
        self._server.connections = set()
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def put(self, path, content):
        """Publish text or bytes, and give the URL."""
        target = self.folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.url + quote(path)

    def fail(self, path, *faults):
        """Spoil the next requests for a path, one fault each.

        A fault is a status (sent with `Retry-After: 0`), "cut" (half of the body), "drop" (no
        reply), "page" (an HTML error page with status 200), or (status, headers, body).
        """
        self._faults[path] += faults

    def mend(self):
        self._faults.clear()

    @property
    def downloads(self):
        """The paths of the files whose content was sent, in order."""
        sent = [r.path for r in self.requests if r.method == "GET" and r.status in (200, 206)]
        return [path for path in sent if path and not path.endswith("/")]

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            try:
                connection.shutdown(socket.SHUT_RDWR)
            except OSError:
                continue

    def _reply(self, request):
        route = self.routes.get(request.path)
        if route and (reply := route(request)):
            return reply
        target = self.folder / request.path
        if ".." in request.path.split("/") or not target.exists():
            return 404, {"Content-Type": "text/html"}, b"<html><h1>Not Found</h1></html>"
        if not target.is_dir():
            return self._file(request, target)
        if request.path and not request.path.endswith("/"):
            return 301, {"Location": f"/{quote(request.path)}/"}, b""
        return 200, {"Content-Type": "text/html;charset=UTF-8"}, _index(request.path, target)

    def _file(self, request, target):
        body, asked = target.read_bytes(), request.headers
        modified = int(target.stat().st_mtime)
        page = target.suffix == ".html"
        headers = {"Content-Type": "text/html" if page else "application/octet-stream"}
        if self.etag:
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
        if self.last_modified:
            headers["Last-Modified"] = formatdate(modified, usegmt=True)
        if self.etag and asked["If-None-Match"]:
            if asked["If-None-Match"] == headers["ETag"]:
                return 304, headers, b""
        elif self.last_modified and asked["If-Modified-Since"]:
            since = parsedate_to_datetime(asked["If-Modified-Since"]).timestamp()
            if modified <= since:
                return 304, headers, b""
        if self.gzip:
            return 200, {**headers, "Content-Encoding": "gzip"}, gzip.compress(body, mtime=0)
        if self.ranges:
            headers["Accept-Ranges"] = "bytes"
            if asked["Range"] and asked["If-Range"] in (None, *headers.values()):
                start = int(asked["Range"].removeprefix("bytes=").partition("-")[0])
                if start >= len(body):
                    return 416, {"Content-Range": f"bytes */{len(body)}"}, b""
                headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
                return 206, headers, body[start:]
        return 200, headers, body


def _index(path, folder):
    """A page like Apache's, with its sort, parent and site links."""
    names = sorted(entry.name + "/" * entry.is_dir() for entry in folder.iterdir())
    parent = quote(f"/{path}".removesuffix("/").rpartition("/")[0] + "/")
    links = [
        ("?C=N;O=D", "Name"),
        ("?C=M;O=A", "Last modified"),
        (parent, "Parent Directory"),
        *((quote(name), name) for name in names),
        ("https://elsewhere.invalid/about.csv", "About"),
    ]
    rows = "\n".join(
        f'<tr><td><a href="{to}">{html.escape(text)}</a></td></tr>' for to, text in links
    )
    title = html.escape(f"Index of /{path}")
    return (
        '<!DOCTYPE HTML PUBLIC "-//W3C//DTD HTML 3.2 Final//EN">\n'
        f"<html><head><title>{title}</title></head><body><h1>{title}</h1>\n"
        f"<table>\n{rows}\n</table></body></html>\n"
    ).encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients hang up on purpose in these tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        web, parts = self.server.web, urlsplit(self.path)
        self.server.connections.add(self.connection)
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        query = dict(parse_qsl(parts.query, keep_blank_values=True))
        request = Request(self.command, unquote(parts.path)[1:], query, self.headers, sent)
        request.target = self.path
        web.requests.append(request)
        fault = web._faults[request.path].pop(0) if web._faults[request.path] else None
        self.close_connection |= fault in ("cut", "drop")
        if fault == "drop":
            return
        if fault == "page":
            fault = 200, {"Content-Type": "text/html"}, REJECTED
        elif isinstance(fault, int):
            fault = fault, {"Retry-After": "0"}, b""
        status, headers, body = fault if isinstance(fault, tuple) else web._reply(request)
        body = body.encode() if isinstance(body, str) else body
        request.status = status
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_POST = do_PUT = do_GET

    def log_message(self, *args):
        """The log is `Web.requests`."""


@pytest.fixture
def web(tmp_path_factory):
    server = Web(tmp_path_factory.mktemp("web"))
    yield server
    server.stop()


@pytest.fixture
def other_web(tmp_path_factory):
    """A second server, to stand for another host."""
    server = Web(tmp_path_factory.mktemp("web"))
    yield server
    server.stop()
