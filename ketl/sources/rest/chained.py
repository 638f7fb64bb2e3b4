"""Paging in which each page says where the next is."""

from collections.abc import Mapping
from typing import Any, NoReturn

from ketl.errors import SourceError
from ketl.files import canonical
from ketl.json_path import MISSING
from ketl.sources.rest.advice import settings_for
from ketl.sources.rest.endpoint import Endpoint, Page, PageReader, Request
from ketl.sources.rest.paging import Paging
from ketl.sources.rest.signs import Field, count_in, is_position, roles_of
from ketl.sources.urls import decoded, parameters

# Where many APIs cut a list without a word.
_USUAL_LIMIT = 1000


class _Chained(Paging):
    def __init__(self, endpoint: Endpoint, reader: PageReader) -> None:
        super().__init__(endpoint, reader)
        self._asked: set[str] = set()

    def _next(self, page: Page) -> Request | None:
        raise NotImplementedError

    def after(self, page: Page) -> Request | None:
        self._asked.add(canonical(page.request))
        if self.flag(page) is False:
            return None
        if not (request := self._next(page)):
            self._check_end(page)
            return None
        if canonical(request) in self._asked:
            if not (page.records or page.signs.more or self.flag(page)):
                return None  # A feed that has caught up hands back the same cursor.
            sign = self.sign_of_more(page)
            said = f"{sign.path!r} says that there is more, but " if sign else ""
            raise SourceError(f"{said}it leads back to an earlier page. Check `paging`.")
        if self.starts_late:
            self.totals.clear()
        pairs = (*map(decoded, parameters(request.url)), *request.params.items())
        self.positional |= any(is_position(name, value) for name, value in pairs)
        return request

    def _check_end(self, page: Page) -> None:
        """The first pages of many must not pass for all of the data."""
        signs, first = page.signs, len(self.sizes) == 1
        sign = self.sign_of_more(page)
        # Where the next page's place was there and is now empty, other pointers mean nothing.
        if sign and (sign not in (signs.link, signs.token) or self._is_lost(page)):
            self._refuse(page, sign)
        if first and self.totals and self.count < self.totals[0]:
            came = f" ({self.count:,} of {self.totals[0]:,} records came)"
            self._refuse(page, Field(self.total_path, None), came)
        settled = signs.done or signs.no_next or self.is_counted_out(page)
        if first and not settled and self.flag(page) is None and self._is_lost(page):
            self._check_size(page)

    def _is_lost(self, page: Page) -> bool:
        """Whether the settings have led nowhere so far."""
        return len(self.sizes) == 1 and page.reply.at(str(self.endpoint.next_at)) is MISSING

    def _check_size(self, page: Page) -> None:
        signs, endpoint = page.signs, self.endpoint
        asked = [v for name, v in endpoint.parameters.items() if "limit" in roles_of(name)]
        limit = signs.limit and signs.limit.value
        limits = {endpoint.page_size, limit, *map(count_in, asked)} - {None, 0}
        if signs.cursor and page.records and not (limit and page.listed < limit):
            self._refuse(page, signs.cursor)
        full = page.listed in limits or (page.listed == _USUAL_LIMIT and not limit)
        if full and endpoint.paging is None:
            raise SourceError(
                f"the reply has exactly {page.listed:,} records, as a full page would, so there "
                f"may be more. Set {settings_for(page.signs)}, or paging=False if these are all."
            )

    def _refuse(self, page: Page, sign: Field, detail: str = "") -> NoReturn:
        raise SourceError(
            f"the reply's {sign.path!r} says that there is more{detail}, but not where ketl "
            f"looked. Set {settings_for(page.signs)}, or paging=False for the first page alone."
        )


class Links(_Chained):
    """The Link header, or any link in the body that is marked as the next."""

    def _next(self, page: Page) -> Request | None:
        link = page.signs.link
        if not link or (page.signs.done and not link.in_header):
            return None
        if not page.records and not self.sign_of_more(page):
            return None
        return self.reader.follow(page, link.value)

    def _is_lost(self, page: Page) -> bool:
        return not page.signs.no_next or len(self.sizes) == 1


class LinkAt(_Chained):
    def _next(self, page: Page) -> Request | None:
        link = _pointer(page, self.endpoint)
        if link is None or (not page.records and self.totals and self.is_counted_out(page)):
            return None
        return self.reader.follow(page, str(link))


class Cursors(_Chained):
    def _next(self, page: Page) -> Request | None:
        if (cursor := _pointer(page, self.endpoint)) is None:
            return None
        return page.request.changed({self.endpoint.page_param: cursor})


class Hooked(_Chained):
    """The user's `next_page`. A numbered `paging` still says where to start."""

    def first(self) -> Request:
        endpoint, request = self.endpoint, super().first()
        if (
            endpoint.paging not in ("page", "offset")
            or endpoint.given(endpoint.page_param) is not None
        ):
            return request
        page = 1 if endpoint.first_page is None else endpoint.first_page
        return request.changed({endpoint.page_param: page if endpoint.paging == "page" else 0})

    def flag(self, page: Page) -> None:
        return None

    def _next(self, page: Page) -> Request | None:
        step = self.reader.ask_hook(page, len(self.sizes))
        if not isinstance(step, str | Mapping | None):
            raise SourceError("next_page() must return a URL, a mapping or None.")
        if not step:
            return None
        if isinstance(step, str):
            return self.reader.follow(page, step)
        return page.request.changed(step)

    def _check_end(self, page: Page) -> None:
        """The hook has the last word, unless a total shows that records are missing."""


def _pointer(page: Page, endpoint: Endpoint) -> Any:
    found = page.reply.at(str(endpoint.next_at))
    return None if found is MISSING or found is False or found == "" else found
