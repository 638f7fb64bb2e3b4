"""One pass over an endpoint's pages."""

from collections.abc import Iterator

from ketl.errors import SourceError
from ketl.json_path import MISSING
from ketl.sources.rest.endpoint import Endpoint, Page, PageReader, Request
from ketl.sources.rest.signs import Field, count_in, first_position, flag_in, is_position


class Paging:
    """The first page alone, and what all kinds of paging share. They override `after`."""

    def __init__(self, endpoint: Endpoint, reader: PageReader) -> None:
        self.endpoint, self.reader = endpoint, reader
        # How many records each page had.
        self.sizes: list[int] = []
        self._number = 1
        self.count = 0
        # The count of all records, as each page gave it.
        self.totals: list[int] = []
        self.total_path = ""
        self._flag_seen = False
        # Whether pages are asked for by position, so that an unsteady order skips records.
        self.positional = False
        # Whether the request itself skips records, which totals still count.
        self.starts_late = any(
            (count_in(value) or 0) > first_position(name)
            for name, value in endpoint.parameters.items()
            if is_position(name, value)
        ) or (endpoint.paging == "cursor" and bool(endpoint.given(endpoint.page_param)))

    @property
    def number(self) -> int:
        """How messages name the page that is being read."""
        return self._number

    def pages(self) -> Iterator[Page]:
        request: Request | None = self.first()
        while request and (page := self.fetch(request)):
            yield page
            self.tally(page)
            request = self.after(page)
            if request and len(self.sizes) >= self.endpoint.max_pages:
                raise SourceError(
                    f"there is still no end after {self.endpoint.max_pages:,} pages. "
                    "Check `paging`, or raise `max_pages`."
                )
            self._number += bool(request)

    def first(self) -> Request:
        endpoint = self.endpoint
        size = {endpoint.size_param: endpoint.page_size} if endpoint.page_size else {}
        return Request(endpoint.url, size)

    def fetch(self, request: Request) -> Page | None:
        return self.read(request)

    def read(self, request: Request) -> Page | None:
        reply = self.reader.send(request)
        return self.reader.read(request, reply, self.number) if reply else None

    def after(self, page: Page) -> Request | None:
        self.totals.clear()
        return None

    def tally(self, page: Page) -> None:
        self._note_total(page)
        self.count += page.listed
        self.sizes.append(len(page.records))

    def _note_total(self, page: Page) -> None:
        path, total = self.endpoint.total_at, page.signs.total
        # Past the end, some APIs count nothing.
        if path is False or (self.sizes and not page.records):
            return
        if isinstance(path, str) and path:
            if (found := page.reply.at(path)) is MISSING:
                raise SourceError(f"the reply has no {path!r}{page.reply.names}. Check `total_at`.")
            if (count := count_in(found)) is None:
                raise SourceError(f"{path} is not a count. Check `total_at`.")
            total = Field(path, count)
        if not total or (self.starts_late and self.endpoint.paging):
            return
        # A count that equals the first page's may be each page's own, or the size asked for.
        asked = (self.endpoint.page_size, count_in(self.endpoint.given(total.path.split(".")[-1])))
        beyond = total.value > page.listed and (
            page.signs.total_is_sure or total.value not in asked
        )
        if not self.sizes and (path or beyond):
            self.total_path = total.path
        if total.path == self.total_path:
            self.totals.append(total.value)

    def flag(self, page: Page) -> bool | None:
        """What `more_at` says. One that was never there may be misspelt, and so says nothing."""
        found = page.reply.at(self.endpoint.more_at) if self.endpoint.more_at else MISSING
        if found is MISSING:
            return False if self._flag_seen else None
        self._flag_seen = True
        return bool(found) and flag_in(found) is not False

    def is_counted_out(self, page: Page) -> bool:
        """Whether as many records or pages have come as the API says that it has."""
        signs = page.signs
        if self.totals:
            return self.count >= self.totals[-1]
        if signs.total and signs.total_is_sure and self.endpoint.total_at is not False:
            return bool(self.count >= signs.total.value)
        return bool(signs.pages and len(self.sizes) >= signs.pages.value)

    def sign_of_more(self, page: Page) -> Field | None:
        """What says that another page follows, other than a count of records."""
        signs, flag = page.signs, self.flag(page)
        if flag is not None:
            return Field(str(self.endpoint.more_at), True) if flag else None
        if signs.more or signs.done:
            return signs.more
        pointer = signs.link or signs.token
        if self.is_counted_out(page):
            # Some APIs always name the next position, whether or not anything is there.
            opaque = pointer and page.records and count_in(pointer.value) is None
            return pointer if opaque else None
        counted = not self.starts_late and self.endpoint.total_at is not False
        return pointer or (signs.pages if counted and not self.totals else None)
