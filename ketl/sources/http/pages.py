"""Telling index pages, error pages and data apart."""

import re
from html.parser import HTMLParser

_PROLOGUE = rb"(?:\xef\xbb\xbf)?(?:\s|<\?xml[^>]*>|<!--.*?-->)*+"
_DOCUMENT = re.compile(_PROLOGUE + rb"<(?:!doctype\s+html|html)[\s>]", re.IGNORECASE | re.DOTALL)
_FRAGMENT = re.compile(
    _PROLOGUE + rb"<(?:head|body|title|script|meta|h[12]|div|p|center|br)[\s>/]",
    re.IGNORECASE | re.DOTALL,
)
_MESSAGE = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[?\s*\{\s*["}]|<[?\w])')
_NEVER_MESSAGES = re.compile(r"\.(csv|tsv|tab|psv|parquet|pq|xls[xmb]|ods|zip|tar)$", re.IGNORECASE)
_INDEX = re.compile(r"index of|directory listing|listing of", re.IGNORECASE)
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
    def __init__(self, text: str) -> None:
        super().__init__()
        self.links: list[str] = []
        self.base = ""
        self._headings = ""
        self._in_heading = False
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        href = (dict(attrs).get("href") or "").strip()
        if tag == "a" and href:
            self.links.append(href)
        elif tag == "base":
            self.base = href
        elif tag in ("title", "h1"):
            self._in_heading = True

    def handle_endtag(self, tag: str) -> None:
        if tag in ("title", "h1"):
            self._in_heading = False

    def handle_data(self, data: str) -> None:
        if self._in_heading:
            self._headings += f" {data}"

    def is_index(self, leads_down: bool) -> bool:
        """`leads_down` says whether any link leads to something in the page's folder."""
        if _INDEX.search(self._headings):
            return True
        # IIS puts the folder's path in the title, and that may hold any word.
        if _TROUBLE.search(re.sub(r" - /.*", "", self._headings)):
            return False
        leads_up = any(link in ("..", "../") or link.startswith("?C=") for link in self.links)
        return leads_down or leads_up or " - /" in self._headings
