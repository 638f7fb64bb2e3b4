"""Paging by page number or offset."""

from collections.abc import Iterator
from contextlib import suppress

from ketl.errors import KetlError, SourceError
from ketl.sources.http.errors import HTTPFailure
from ketl.sources.rest.endpoint import Endpoint, Page, PageReader, Request
from ketl.sources.rest.overlap import keys_of
from ketl.sources.rest.paging import Paging
from ketl.sources.rest.signs import count_in

_MOST_EMPTY_PAGES = 100
# How APIs refuse a page that does not exist.
_NO_SUCH_PAGE = (400, 404, 416, 422)


class _Numbered(Paging):
    """Pages are asked for by position until one is empty.

    A short page is not the last: servers cap the size that is asked for.
    """

    def __init__(self, endpoint: Endpoint, reader: PageReader) -> None:
        super().__init__(endpoint, reader)
        self.positional = True
        self._position = count_in(endpoint.given(endpoint.page_param)) or 0
        self.starts_late |= self._position > 1
        self._last: Page | None = None
        self._contents: set[int] = set()
        self._empty_run = 0
        self._stops_at_total = bool(endpoint.total_at)

    def _advance(self, page: Page) -> int:
        """How far the next page is from this one."""
        raise NotImplementedError

    def _at(self, position: int) -> Request:
        return super().first().changed({self.endpoint.page_param: position})

    def first(self) -> Request:
        return self._at(self._position)

    @property
    def _window(self) -> int:
        return max(self.sizes) or self.endpoint.page_size or 1

    def fetch(self, request: Request) -> Page | None:
        try:
            page = self.read(request)
        except HTTPFailure as failure:
            if not self._last or failure.status not in _NO_SUCH_PAGE:
                raise
            if self._seemed_last(self._last, short_will_do=failure.status == 404):
                return None
            raise SourceError(
                f"{failure} If that is how the pages end, set `total_at` or `more_at`."
            ) from None
        if page and page.records and self._last and hash(tuple(page.lines)) in self._contents:
            if self._seemed_last(self._last, short_will_do=len(self.sizes) > 1):
                return None
            raise SourceError(
                "it repeats an earlier page, so paging would never end. Check `page_param` "
                "and `first_page`, or set `total_at` or `more_at`."
            )
        return page

    def _seemed_last(self, page: Page, short_will_do: bool) -> bool:
        """Past the end, some APIs answer with an error and some send a page again."""
        if self.sign_of_more(page):
            return False
        said_so = self.endpoint.more_at or page.signs.done or page.signs.no_next
        if said_so or self.is_counted_out(page):
            return True
        full = self.sizes[-2] if len(self.sizes) > 1 else self.endpoint.page_size or 0
        return short_will_do and self.sizes[-1] < full

    def after(self, page: Page) -> Request | None:
        flag = self.flag(page)
        if flag is False:
            return None
        if self._stops_at_total and not flag and self.totals[-1:] == [self.count]:
            return None
        self._empty_run = 0 if page.records else self._empty_run + 1
        if not page.records and not self._goes_on(page):
            return None
        self._last = page
        self._contents.add(hash(tuple(page.lines)))
        self._position += self._advance(page)
        return self._at(self._position)

    def _goes_on(self, empty: Page) -> bool:
        if empty.listed:
            return True  # `parse` left nothing of it.
        sign = self.sign_of_more(empty)
        if sign and self._empty_run >= _MOST_EMPTY_PAGES:
            raise SourceError(
                f"{self._empty_run} pages in a row are empty, and {sign.path!r} still says that "
                "there is more. To stop at an empty page, set `more_at` to the path of the records."
            )
        covered = self.count + self.sizes.count(0) * self._window
        return bool(sign or (self.totals and covered < self.totals[-1] and self._empty_run < 3))


class Offsets(_Numbered):
    def _advance(self, page: Page) -> int:
        # An empty page is asked for once more, so that a hiccup does not skip its records.
        return page.listed or (self._window if self._empty_run > 1 else 0)


class PageNumbers(_Numbered):
    """Unless it is told where to start, it asks for page 0, and finds out if that is a page.

    An API that counts from 1 answers with an error, no records, its first page or its last.
    """

    def __init__(self, endpoint: Endpoint, reader: PageReader) -> None:
        super().__init__(endpoint, reader)
        named = endpoint.given(endpoint.page_param) is not None
        self._searches = not named and endpoint.first_page is None
        if not named:
            self._position = endpoint.first_page or 0
            self.starts_late |= self._position > 1
        self._read_ahead: dict[int, Page] = {}

    @property
    def number(self) -> int:
        return self._position

    def pages(self) -> Iterator[Page]:
        if not self._searches:
            yield from super().pages()
            return
        zero = crash = None
        try:
            zero = self._try(0)
        except HTTPFailure as failure:
            if failure.status != 500:
                raise
            crash = failure
        except KetlError:
            # An error with status 200 says that there is no such page only if it comes again.
            with suppress(KetlError):
                zero = self._try(0) if self.endpoint.repeatable else None
        one = self._try(1)
        if zero and zero.records and not (one and self._is_page_one(zero, one)):
            yield from self._from_zero(zero, one)
            return
        yield from super().pages()
        if crash and not (self._last and self._last.signs.total):
            self._position = 0
            raise SourceError(f"{crash} If the API counts its pages from 1, set first_page=1.")

    def _from_zero(self, zero: Page, one: Page | None) -> Iterator[Page]:
        """Page 0 is given last, and only if it has records that no other page has."""
        self.tally(zero)
        self._last, self._stops_at_total = zero, False
        unseen = set(zero.lines)
        for page in super().pages():
            yield page
            if unseen and not (unseen := unseen.difference(page.lines)):
                self.count -= zero.listed
                del self.sizes[0]
        if not unseen:
            return
        zero.leads = True
        yield zero
        proven = self.totals[-1:] == [self.count] or keys_of(zero.records, self.endpoint.unique)
        if not proven and one and one.records and self._is_unsteady(zero):
            raise SourceError(
                "it changes from one request to the next, so ketl cannot tell whether the API "
                "counts its pages from 0 or from 1. Set `first_page`."
            )

    def _try(self, number: int) -> Page | None:
        self._position = number
        try:
            page = self.read(self._at(number))
        except HTTPFailure as failure:
            if failure.status not in _NO_SUCH_PAGE:
                raise
            return None
        if page:
            self._read_ahead[number] = page
        return page

    def _is_page_one(self, zero: Page, one: Page) -> bool:
        numbers = [page.signs.page and page.signs.page.value for page in (zero, one)]
        if numbers == [1, 1] or _mostly_in(one.lines, zero.lines):
            return True
        keys = [keys_of(page.records, self.endpoint.unique) or [] for page in (one, zero)]
        return _mostly_in(*keys) and self._is_unsteady(zero)

    def _is_unsteady(self, zero: Page) -> bool:
        """Pages 0 and 1 also differ if they are one page whose records hold the time of asking."""
        if not self.endpoint.repeatable:
            return False
        again = self.read(self._at(0))
        return not (again and _mostly_in(again.lines, zero.lines))

    def fetch(self, request: Request) -> Page | None:
        return self._read_ahead.pop(self._position, None) or super().fetch(request)

    def _advance(self, page: Page) -> int:
        return 1


def _mostly_in(some: list[str], others: list[str]) -> bool:
    return len(set(some) & set(others)) * 2 > len(set(some))
