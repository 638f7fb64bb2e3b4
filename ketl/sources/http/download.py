"""Bringing one file over HTTP, whole or not at all."""

import gzip
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.message import Message
from email.utils import collapse_rfc2231_value
from pathlib import Path
from typing import NamedTuple

import requests

from ketl.errors import SourceError
from ketl.files import RemoteFile, digest
from ketl.redact import public_url
from ketl.sources.http.client import NETWORK_ERRORS, Client, broken, http_time
from ketl.sources.http.errors import HTTPFailure, TransientFailure
from ketl.sources.http.pages import is_message, is_page
from ketl.sources.transport import Fetched
from ketl.sources.urls import bare

_BLOCK = 1 << 20
# A name that says what a file holds, and not which script makes it.
_TELLING = re.compile(r"\.(?!(php|as[hp]x?|jsp|cgi|cfm|do|action)$)(7z|[a-z]\w*)$", re.IGNORECASE)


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
    """Its validators are "etag:<tag>" and "date:<size>:<Last-Modified>".

    They tell versions of one file apart, but two files may share them. So after a redirect, a
    validator has a second line that says where it came from, and it is sent only there.
    """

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
        self.name = remote.name
        # The If-Range value of the bytes in the target, if more can be added to them.
        self.version = partials.take(remote.path, target) if partials else None
        # Where the last request ended, as that second line.
        self.place = ""

    def attempt(self, known: str | None) -> Fetched:
        start = self.target.stat().st_size if self.version else 0
        validator, place = _split((self.version if start else known) or "")
        conditions = {}
        if start:
            conditions = {"Accept-Encoding": "identity", "Range": f"bytes={start}-"}
            conditions["If-Range"] = validator
        elif validator.startswith("etag:"):
            conditions["If-None-Match"] = _with_plain_form(validator.removeprefix("etag:"))
        elif validator.startswith("date:"):
            _, size, modified = validator.split(":", 2)
            if (unchanged := self._still(size, modified)) is None:
                conditions["If-Modified-Since"] = modified
            elif unchanged and self.place == place:
                return Fetched(False, known)
        try:
            response = self._send("GET", "gzip", {place: conditions})
        except HTTPFailure as failure:
            if failure.status != 416 or not start:
                raise
            self._forget()
            return self.attempt(known)
        with response:
            status = response.status_code
            if status == 304 and conditions and not start and self.place == place:
                return Fetched(False, known)
            if start and status == 206 and not self._continues(response, start):
                self._forget()
                return self.attempt(known)
            if status not in (200, 203) and not (start and status == 206):
                raise SourceError(
                    f"{self.shown} answered {status}, and not with a file. Run again later."
                )
            return self._receive(response, resumed=status == 206)

    def _send(
        self, method: str, encoding: str, conditions: Mapping[str, Mapping[str, str]]
    ) -> requests.Response:
        """`conditions` has the headers for a place, if the request should come there."""

        def headers_for(url: str) -> Mapping[str, str]:
            self.place = "" if url == self.url else "\n" + digest(public_url(url))[:8]
            return conditions.get(self.place, {})

        options = {"headers": {"Accept-Encoding": encoding}, "stream": method == "GET"}
        return self.client.send(method, self.url, self.home, options, headers_for)

    def _still(self, size: str, modified: str) -> bool | None:
        """If-Modified-Since would miss a file put back to an older time, or to another size."""
        try:
            headers = self._send("HEAD", "identity", {}).headers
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
            and any(
                self.version == f"{headers.get(n)}{self.place}" for n in ("ETag", "Last-Modified")
            )
        )

    def _receive(self, response: requests.Response, resumed: bool) -> Fetched:
        headers = response.headers
        encoding = headers.get("Content-Encoding", "identity").lower()
        zipped = encoding in ("gzip", "x-gzip")
        etag, modified = _validators(response)
        served = "" if _TELLING.search(self.remote.name) else _served_name(response)
        self.name = served or self.remote.name
        if not resumed:
            self._forget()
            self.target.touch()
            if encoding == "identity":
                strong = modified if not etag or etag.startswith("W/") else etag
                self.version = strong and strong + self.place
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
        validator = f"etag:{etag}" if etag else modified and f"date:{size}:{modified}"
        return Fetched(True, validator and validator + self.place, served)

    def _unzip(self) -> None:
        plain = self.target.with_name(self.target.name + ".plain")
        sent = self.target.stat().st_size
        try:
            with gzip.open(self.target) as stream:
                # Servers often call a .gz file's own compression its Content-Encoding.
                packed = self.name.lower().endswith((".gz", ".tgz"))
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
        wanted = "." not in self.name and "html" in self.client.header("Accept")
        with self.target.open("rb") as stream:
            start = stream.read(4096)
        if not wanted and is_page(start, self.name):
            raise TransientFailure(
                f"{self.shown} should be data, but the server sent an HTML page, probably an "
                "error page. Open it in a browser, or run again later. "
                "A folder's URL ends with a slash."
            )
        if is_message(start, self.name, content_type):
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


def _served_name(response: requests.Response) -> str:
    """The name in Content-Disposition, less any folder."""
    message = Message()
    message["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    given = message.get_params([], header="Content-Disposition")
    # `filename*` comes as a tuple with its charset, and wins over `filename`.
    names = sorted((v for key, v in given if key == "filename"), key=lambda v: isinstance(v, str))
    name = re.split(r"[/\\]", collapse_rfc2231_value(names[0]))[-1].strip() if names else ""
    return name if name.isprintable() and name.strip(".") else ""


def _split(validator: str) -> tuple[str, str]:
    first, mark, place = validator.partition("\n")
    return first, mark + place


def _with_plain_form(etag: str) -> str:
    """Apache adds "-gzip" to the ETag of what it compresses, and then knows only the plain one."""
    plain = re.sub(r'--?(gzip|br|deflate|zstd)(?="$)', "", etag)
    return etag if plain == etag else f"{etag}, {plain}"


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
