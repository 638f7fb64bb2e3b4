"""Writing the records of all pages to one file, whole or not at all."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ketl.errors import HookError, KetlError, SourceError
from ketl.files import RemoteFile
from ketl.redact import public_url, scrub_error
from ketl.sources.http.client import Client
from ketl.sources.incremental import Span
from ketl.sources.rest import increments
from ketl.sources.rest.chained import Cursors, Hooked, LinkAt, Links
from ketl.sources.rest.endpoint import Endpoint, Page, PageReader
from ketl.sources.rest.numbered import Offsets, PageNumbers
from ketl.sources.rest.overlap import Overlap
from ketl.sources.rest.paging import Paging
from ketl.sources.transport import Fetched, Transport

_READINGS = 3
_KINDS: dict[object, type[Paging]] = {
    None: Links,
    "header": Links,
    "link": LinkAt,
    "cursor": Cursors,
    "offset": Offsets,
    "page": PageNumbers,
    False: Paging,
}


class RESTTransport(Transport):
    def __init__(self, path: str, endpoint: Endpoint, client: Client) -> None:
        self._path, self._endpoint, self._client = path, endpoint, client
        self._url = public_url(endpoint.url)

    def walk(self, glob: str) -> Iterator[RemoteFile]:
        yield RemoteFile(self._path, url=self._url)

    def fetch(self, remote: RemoteFile, target: Path, known: str | None) -> Fetched:
        self._read_soundly(self._endpoint, target)
        return Fetched(True)

    def fetch_span(self, remote: RemoteFile, target: Path, span: Span, key: Sequence[str]) -> int:
        endpoint = increments.asking_from(self._endpoint, span.lowest)
        reading = self._read_soundly(endpoint, target, span, key)
        overlap = reading.overlap
        try:
            if overlap.unique and overlap.distinct < sum(reading.paging.sizes):
                increments.drop_revised(target, span, overlap.unique)
            return increments.settle(target, span)
        except SourceError as error:
            raise SourceError(f"{self._url}: {error}") from None

    def _read_soundly(
        self, endpoint: Endpoint, target: Path, span: Span | None = None, key: Sequence[str] = ()
    ) -> "_Reading":
        earlier = None
        for _ in range(_READINGS if endpoint.repeatable else 1):
            reading = _Reading(endpoint, self._client, span, key)
            self._write(reading, target)
            if not (problem := reading.problem(earlier)):
                return reading
            endpoint, earlier = reading.second_look(), reading
        again = "" if endpoint.repeatable else " If the POST may be repeated, set safe=True."
        raise SourceError(f"{self._url}: nothing was loaded, because {problem}{again}")

    def _write(self, reading: "_Reading", target: Path) -> None:
        endpoint = reading.endpoint
        try:
            reading.write(target)
        except KetlError as error:
            if not isinstance(error, HookError):
                error.args = (f"{endpoint.label}, page {reading.paging.number}: {error}",)
                if self._url.partition("?")[0] not in str(error):
                    error.args = (f"{self._url}: {error}",)
            scrub_error(error, endpoint.secrets | self._client.secrets())
            raise


class _Reading:
    """One pass over every page, and whether it can be trusted."""

    def __init__(
        self, endpoint: Endpoint, client: Client, span: Span | None, key: Sequence[str]
    ) -> None:
        kind = Hooked if endpoint.next_page else _KINDS[endpoint.paging]
        self.endpoint = endpoint
        self.paging = kind(endpoint, PageReader(endpoint, client))
        self.overlap = Overlap(endpoint.unique, keeps_revisions=bool(span))
        self._span, self._key = span, key

    def write(self, target: Path) -> None:
        front, span = b"", self._span
        with target.open("wb") as out:
            for page in self.paging.pages():
                if span and page.records:
                    self._begin(page, span)
                    span = None
                content = "\n".join([*self.overlap.add(page), ""]).encode()
                if page.leads:
                    front = content
                else:
                    out.write(content)
            if not out.tell() and not front:
                out.write(b"\n")  # Zero bytes would look like a failed export.
        if front:
            _prepend(front, target)

    def _begin(self, page: Page, span: Span) -> None:
        """Refuse a misspelt field at once, and take the tables' key if the records have it."""
        span.values(increments.field_of(page.records, span))
        if self.overlap.unique == [] and all(name in page.records[0] for name in self._key):
            self.overlap.unique = self._key

    def problem(self, earlier: "_Reading | None") -> str | None:
        paging, overlap, totals = self.paging, self.overlap, self.paging.totals
        real = bool(earlier and self._confirms(earlier))
        if not (real or self._overlap_is_harmless(earlier)):
            if self._span and overlap.revisions and not overlap.unique:
                return (
                    f"{overlap.revisions:,} records came again with the same id and other values. "
                    'If they were updated during paging, set unique="id" to keep the latest.'
                )
            return (
                f"{overlap.repeats + overlap.revisions:,} records came on more than one page, so "
                "others were probably skipped. The API needs a total order: ask it, in `query`, to "
                "sort by a field that is unique. If it does have equal records, set unique=False."
            )
        count = paging.count - (0 if real else overlap.repeats)
        if totals and count < min(totals):
            return (
                f"{count:,} of {min(totals):,} records came. Run again, and check the paging. If "
                f"{paging.total_path!r} is not the count of the records, set total_at=False."
            )
        if paging.positional and totals != sorted(totals):
            return (
                "records were deleted during paging, which hides others. Run again. If "
                f"{paging.total_path!r} is only an estimate, set total_at=False."
            )
        return None

    def _overlap_is_harmless(self, earlier: "_Reading | None") -> bool:
        """Whether no record was skipped, and those that came again were dropped."""
        overlap, totals = self.overlap, self.paging.totals
        if not overlap.repeats and not overlap.revisions:
            return True
        if not overlap.keyed or (overlap.revisions and not overlap.unique):
            return False
        if totals and overlap.distinct >= max(totals):
            return True
        # A cursor may take in the last record again, and so does a position once others arrive.
        grown = earlier and not overlap.revisions and overlap.has_grown_since(earlier.overlap)
        return overlap.only_at_seams and bool(grown or not self.paging.positional)

    def _confirms(self, earlier: "_Reading") -> bool:
        """Whether the records that came twice are the API's own.

        An unsteady order can repeat the same records in each reading, but not at other page breaks.
        """
        if self.overlap.checksum != earlier.overlap.checksum:
            return False
        other_breaks = self.paging.sizes[0] != earlier.paging.sizes[0]
        return not self.overlap.repeats or other_breaks or self.overlap.has_equals

    def second_look(self) -> Endpoint:
        """How to read next, after a problem."""
        endpoint, paging = self.endpoint, self.paging
        sized = endpoint.page_size or endpoint.given(endpoint.size_param)
        if sized and self.overlap.repeats and paging.sizes[0] > 1 and not paging.starts_late:
            return replace(endpoint, page_size=paging.sizes[0] - 1)
        return endpoint


def _prepend(content: bytes, target: Path) -> None:
    rest = target.replace(target.with_suffix(".rest"))
    with rest.open("rb") as stream, target.open("wb") as out:
        out.write(content)
        shutil.copyfileobj(stream, out)
    rest.unlink()
