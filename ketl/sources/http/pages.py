"""Telling index pages, error pages and data apart."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from urllib.parse import urldefrag, urljoin

from requests import Response
from urllib3.util import parse_url

from ketl.sources.urls import bare, is_http

_PROLOGUE = rb"(?:\xef\xbb\xbf)?(?:\s|<\?xml[^>]*>|<!--.*?-->)*+"
_DOCUMENT = re.compile(_PROLOGUE + rb"<(?:!doctype\s+html|html)[\s>]", re.IGNORECASE | re.DOTALL)
_FRAGMENT = re.compile(
    _PROLOGUE + rb"<(?:head|body|title|script|meta|h[12]|div|p|center|br)[\s>/]",
    re.IGNORECASE | re.DOTALL,
)
_MESSAGE = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[?\s*\{\s*["}]|<[?\w])')
_NEVER_MESSAGES = re.compile(r"\.(csv|tsv|tab|psv|parquet|pq|xls[xmb]|ods|zip|tar)$", re.IGNORECASE)
# Servers put a folder's path in the title of its listing.
_LISTING = re.compile(
    r"(index|listing) of \S*/|directory listing| - /|^\s*/\S*(\s|$)", re.IGNORECASE
)
_TROUBLE = re.compile(
    r"\b(rejected|error|denied|forbidden|not found|unavailable|maintenance|blocked|unauthori[sz]ed"
    r"|(sign|log) ?[io]n|just a moment|captcha|too many requests|bad gateway)\b",
    re.IGNORECASE,
)


def is_page(start: bytes, name: str) -> bool:
    """Whether a file begins like a web page, though its name promises something else."""
    name = name.lower()
    if name.endswith((".html", ".htm", ".xhtml")):
        return False
    return bool(_DOCUMENT.match(start) or (not name.endswith(".xml") and _FRAGMENT.match(start)))


def is_message(start: bytes, name: str, content_type: str) -> bool:
    """Whether a reply is JSON or XML, by its type and its look, though its name rules that out."""
    declared = content_type.partition(";")[0].strip().lower().endswith(("json", "xml"))
    return declared and bool(_NEVER_MESSAGES.search(name) and _MESSAGE.match(start))


class Page(HTMLParser):
    """An HTML page that was fetched for its links."""

    def __init__(self, response: Response) -> None:
        super().__init__()
        self.url = response.url
        self._hrefs: list[str] = []
        self._base = self._headings = self._inside = ""
        self._has_prose = False
        declared = "charset" in response.headers.get("Content-Type", "")
        if declared and str(response.encoding).lower() not in ("utf-8", "utf8"):
            self.feed(response.text)
        else:
            # A name that is not UTF-8 must go back to the server as the bytes that it sent.
            self.feed(escape_bytes(response.content))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        href = (dict(attrs).get("href") or "").strip()
        if tag == "a" and href:
            self._hrefs.append(href)
        elif tag == "base":
            self._base = href
        if tag in ("title", "h1", "a") and not self._inside:
            self._inside = tag

    def handle_endtag(self, tag: str) -> None:
        if tag == self._inside:
            self._inside = ""

    def handle_data(self, data: str) -> None:
        if self._inside in ("title", "h1"):
            self._headings += f" {data}"
        self._has_prose |= self._inside != "a" and bool(data.strip())

    def links(self) -> Iterator[str]:
        """The HTTP URLs that it links to."""
        for href in self._hrefs:
            try:
                link = urldefrag(urljoin(urljoin(bare(self.url), self._base), href)).url
                host = parse_url(link).host
            except ValueError:
                continue
            if host and is_http(link):
                yield link

    @property
    def is_listing(self) -> bool:
        """Whether the server made it, so that it names everything in its folder."""
        sortable = any(href.startswith("?C=") for href in self._hrefs)
        return sortable or bool(_LISTING.search(self._headings))

    @property
    def is_error(self) -> bool:
        return not self.is_listing and bool(_TROUBLE.search(self._headings))

    @property
    def only_leads_up(self) -> bool:
        """Whether it is what a listing with no title would be for an empty folder."""
        return not self._has_prose and self._hrefs in ([".."], ["../"])


def escape_bytes(content: bytes) -> str:
    """UTF-8 as text, with any other byte as in a URL: `caf%E9`."""
    text = content.decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) - 0xDC00:02X}", text)
