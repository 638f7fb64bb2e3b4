"""Bringing one file over HTTP, whole or not at all."""

import gzip
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import requests

from ketl.errors import SourceError
from ketl.files import RemoteFile, digest
from ketl.sources.http.client import NETWORK_ERRORS, Client, broken, http_time
from ketl.sources.http.errors import HTTPFailure, TransientFailure
from ketl.sources.http.pages import is_message, is_page
from ketl.sources.transport import Fetched
from ketl.sources.urls import bare

_BLOCK = 1 << 20


class Partials(NamedTuple):
    """Where unfinished downloads outlive their run, as second names of their targets.

    A name holds the version. Its file only ever grows, so any run may copy it without a lock.
    """

    folder: Path
    # Tells sources and credentials apart.
    owner: str

    def of(self, path: str) -> list[Path]:
        return list(self.folder.glob(digest(self.owner, path)[:32] + ".*"))

    def offer(self, path: str, target: Path, version: str) -> None:
        with suppress(OSError):
            self.folder.mkdir(exist_ok=True)
            name = f"{digest(self.owner, path)[:32]}.{version.encode().hex()}"
            os.link(target, self.folder / name)

    def take(self, path: str, target: Path) -> str | None:
        for partial in self.of(path):
            with suppress(OSError, ValueError):
                shutil.copyfile(partial, target)
                return bytes.fromhex(partial.suffix[1:]).decode()
        return None

    def drop(self, path: str) -> None:
        for partial in self.of(path):
            partial.unlink(missing_ok=True)


class Download:
    """Its validators are "etag:<tag>" and "date:<size>:<Last-Modified>"."""

    def __init__(
        self,
        client: Client,
        url: str,
        home: str,
        remote: RemoteFile,
        target: Path,
        partials: Partials | None,
        limit: Callable[[int], float],
    ) -> None:
        self.client, self.url, self.home, self.remote = client, url, home, remote
        self.target, self.partials, self.limit = target, partials, limit
        self.shown = bare(url)
        # The If-Range value of the bytes in the target, if more can be added to them.
        self.version = partials.take(remote.path, target) if partials else None

    def attempt(self, known: str | None) -> Fetched:
        headers = {"Accept-Encoding": "gzip"}
        if start := self.target.stat().st_size if self.version else 0:
            headers = {"Accept-Encoding": "identity", "Range": f"bytes={start}-"}
            headers["If-Range"] = self.version or ""
        elif known and known.startswith("etag:"):
            headers["If-None-Match"] = known.removeprefix("etag:")
        elif known and known.startswith("date:"):
            _, size, modified = known.split(":", 2)
            if (unchanged := self._still(size, modified)) is None:
                headers["If-Modified-Since"] = modified
            elif unchanged:
                return Fetched(False, known)
        try:
            response = self._send("GET", headers)
        except HTTPFailure as failure:
            if failure.status != 416 or not start:
                raise
            self._forget()
            return self.attempt(known)
        with response:
            status = response.status_code
            if status == 304 and {"If-None-Match", "If-Modified-Since"} & set(headers):
                return Fetched(False, known)
            if start and status == 206 and not self._continues(response, start):
                self._forget()
                return self.attempt(known)
            if status not in (200, 203) and not (start and status == 206):
                raise SourceError(
                    f"{self.shown} answered {status}, and not with a file. Run again later."
                )
            return self._receive(response, resumed=status == 206)

    def _send(self, method: str, headers: dict[str, str]) -> requests.Response:
        options = {"headers": headers, "stream": method == "GET"}
        return self.client.send(method, self.url, self.home, options)

    def _still(self, size: str, modified: str) -> bool | None:
        """If-Modified-Since would miss a file put back to an older time, or to another size."""
        try:
            headers = self._send("HEAD", {"Accept-Encoding": "identity"}).headers
        except TransientFailure:
            raise
        except HTTPFailure:
            return None
        return (
            headers.get("Last-Modified") == modified and headers.get("Content-Length", size) == size
        )

    def _continues(self, response: requests.Response, start: int) -> bool:
        headers = response.headers
        return (
            headers.get("Content-Range", "").startswith(f"bytes {start}-")
            and headers.get("Content-Encoding", "identity") == "identity"
            # Some servers honour Range and ignore If-Range.
            and self.version in (headers.get("ETag"), headers.get("Last-Modified"))
        )

    def _receive(self, response: requests.Response, resumed: bool) -> Fetched:
        headers = response.headers
        encoding = headers.get("Content-Encoding", "identity").lower()
        zipped = encoding in ("gzip", "x-gzip")
        etag, modified = _validators(response)
        if not resumed:
            self._forget()
            self.target.touch()
            if encoding == "identity":
                self.version = modified if not etag or etag.startswith("W/") else etag
            if self.version and self.partials:
                self.partials.offer(self.remote.path, self.target, self.version)
        elif self.partials and self.version:
            self.partials.drop(self.remote.path)
            self.partials.offer(self.remote.path, self.target, self.version)
        failure = None
        with self.target.open("ab") as out:
            try:
                while block := response.raw.read1(_BLOCK, decode_content=not zipped):
                    out.write(block)
                    out.flush()
                    self.client.context.pause()
                    if encoding != "identity" and not zipped:
                        self._check_growth(out.tell(), response.raw.tell())
            except NETWORK_ERRORS as error:
                failure = broken(self.shown, error)
        if failure:
            raise failure
        total = headers.get("Content-Range", "").rpartition("/")[2] if resumed else ""
        if total.isdecimal() and self.target.stat().st_size < int(total):
            raise TransientFailure(f"{self.shown}: the reply was cut short. Run again later.")
        self.version = None
        if self.partials:
            self.partials.drop(self.remote.path)
        if zipped:
            self._unzip()
        size = self._checked_size(headers.get("Content-Type", ""))
        return Fetched(True, f"etag:{etag}" if etag else modified and f"date:{size}:{modified}")

    def _unzip(self) -> None:
        plain = self.target.with_name(self.target.name + ".plain")
        sent = self.target.stat().st_size
        try:
            with gzip.open(self.target) as stream:
                # Servers often call a .gz file's own compression its Content-Encoding.
                packed = self.remote.name.lower().endswith((".gz", ".tgz"))
                if packed and stream.peek(2)[:2] != b"\x1f\x8b":
                    while stream.read(_BLOCK):
                        self._check_growth(stream.tell(), sent)
                    return
                with plain.open("wb") as out:
                    while block := stream.read(_BLOCK):
                        out.write(block)
                        self._check_growth(out.tell(), sent)
            plain.replace(self.target)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise TransientFailure(
                f"{self.shown}: the reply was cut or damaged ({error})."
            ) from None
        finally:
            plain.unlink(missing_ok=True)

    def _check_growth(self, size: int, sent: int) -> None:
        if size > self.limit(sent):
            raise SourceError(
                f"{self.shown} was sent compressed, and unpacks to more than "
                f"{self.limit(sent):,.0f} bytes. If that is right, raise the extractor's "
                "`max_unpacked_size` and `max_ratio`."
            )

    def _checked_size(self, content_type: str) -> int:
        wanted = "." not in self.remote.name and "html" in self.client.header("Accept")
        with self.target.open("rb") as stream:
            start = stream.read(4096)
        if not wanted and is_page(start, self.remote.name):
            raise TransientFailure(
                f"{self.shown} should be data, but the server sent an HTML page, probably an "
                "error page. Open it in a browser, or run again later. "
                "A folder's URL ends with a slash."
            )
        if is_message(start, self.remote.name, content_type):
            raise TransientFailure(
                f"{self.shown} should be data, but the server sent {content_type}, probably an "
                "error message. Open it in a browser, or run again later."
            )
        size = self.target.stat().st_size
        if self.remote.size not in (None, size):
            raise TransientFailure(
                f"{self.shown} should have {self.remote.size:,} bytes, and has {size:,}. "
                "Run again later."
            )
        return size

    def _forget(self) -> None:
        self.version = None
        self.target.unlink(missing_ok=True)
        if self.partials:
            self.partials.drop(self.remote.path)


def _validators(response: requests.Response) -> tuple[str | None, str | None]:
    """The ETag and Last-Modified, less those that a write in the same second would not change."""
    etag, modified = response.headers.get("ETag"), response.headers.get("Last-Modified")
    if (written := http_time(modified)) is None:
        return etag, None
    now = http_time(response.headers.get("Date")) or time.time()
    if not 0 <= now - written < 1:
        return etag, modified
    # nginx and others make their ETags of the size and that second.
    seconds = rf"\b({int(written):x}|{int(written)})\b(?!\.\d)"
    return (None if etag and re.search(seconds, etag) else etag), None
