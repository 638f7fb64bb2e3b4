"""Files whose paths follow from their dates, for a server with no index."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from string import Formatter
from typing import Literal

from ketl.errors import DefinitionError
from ketl.files import RemoteFile
from ketl.settings import as_list, seconds_in, suggest
from ketl.sources.selection import escape
from ketl.sources.source import GapRule, Source, Visit
from ketl.sources.urls import is_http, parameters, with_defaults

# How much of an ISO time names one step.
_STEPS = {"year": 4, "month": 7, "day": 10, "hour": 13}
_MOST_DATES = 200_000


class DatedSource(Source):
    """One file for each date from `start` to `end`. A date that is not there is a gap."""

    # A template such as "{date:%Y/%m-%d}.csv", under `url`.
    path: str = ""
    start: str | int | date | None = None
    # It is included. None means now.
    end: str | int | date | None = None
    step: Literal["hour", "day", "month", "year"] = "day"
    # A date that was this old when it was last asked for is not asked for again.
    recheck: str | float | timedelta | None = None
    # What a web server answers for a date that it does not have.
    gap_statuses: Sequence[int] = (404, 410)

    _neutral_settings = {"recheck", "gap_statuses"}

    def _dated_files(self) -> Iterator[RemoteFile]:
        moment = _begin(_iso(self.start)[: _STEPS[self.step]])
        # Where it is already tomorrow, tomorrow's file may be there.
        now = max(datetime.now(), datetime.now(UTC).replace(tzinfo=None))
        stop = now if self.end is None else _finish(_iso(self.end))
        while moment < stop:
            name = moment.isoformat()[: _STEPS[self.step]]
            path = self.path.format(date=moment if self.step == "hour" else moment.date())
            meta = {"date": f"{name}:00" if self.step == "hour" else name}
            yield self._file(path.lstrip("/"), name, meta)
            moment = _finish(name)

    def _file(self, path: str, name: str, meta: dict[str, str]) -> RemoteFile:
        url = self._address[0]
        if "?" not in path or not is_http(url):
            return RemoteFile(path, meta)
        # A query is no part of a file's name, so the date takes its place.
        link = with_defaults(f"{url.partition('?')[0].rstrip('/')}/{path}", parameters(url))
        return RemoteFile(f"{name}/{path.partition('?')[0] or 'data'}", meta, url=link)

    def _listed(self, visit: Visit) -> Iterator[RemoteFile]:
        files = list(self._dated_files())
        if not is_http(self._address[0]):
            there = {remote.path: remote for remote in visit.transport.walk(self._wildcard)}
            visit.seen.update(there)
            visit.gaps += [remote for remote in files if remote.path not in there]
            files = [replace(there[r.path], meta=r.meta) for r in files if r.path in there]
        elif self.newest:
            while files and visit.transport.refusal(files[-1]) in as_list(self.gap_statuses):
                visit.gaps.insert(0, files.pop())
        # Over HTTP, the other gaps show when their files are fetched.
        yield from files[-1:] if self.newest in (True, "name") else files

    @property
    def _wildcard(self) -> str:
        """A glob for the paths of all dates."""
        glob = ""
        for text, field, form, _ in Formatter().parse(self.path.lstrip("/")):
            glob += escape(text) + ("/".join("*" * len((form or "").split("/"))) if field else "")
        return re.sub(r"(?<!\\)\*+", "*", glob)

    @property
    def _paths(self) -> list[str]:
        return [remote.path for remote in self._dated_files()]

    @property
    def _globs(self) -> list[str]:
        return []

    def _gap_rule(self) -> GapRule:
        recheck = float("inf") if self.recheck is None else seconds_in(self.recheck)
        length = _STEPS[self.step]

        def final_at(remote: RemoteFile) -> float:
            if "date" not in remote.meta:
                return float("inf")
            return _finish(remote.meta["date"][:length]).replace(tzinfo=UTC).timestamp() + recheck

        return GapRule(as_list(self.gap_statuses), final_at)

    def _check(self) -> None:
        if self.paths is not None or self.glob or self.links or self._address[1]:
            raise DefinitionError(
                f"{self!r} takes its files by `path`, so it has no `paths`, `glob` or `links`."
            )
        if self.step not in _STEPS:
            raise DefinitionError(
                f"{self!r} has no step {self.step!r}. {suggest(str(self.step), _STEPS)}"
            )
        self._check_dates()
        try:
            seconds_in(self.recheck or 0)
        except ValueError as error:
            raise DefinitionError(f"{self!r}, `recheck`: {error}") from None
        if not all(status in range(400, 500) for status in as_list(self.gap_statuses)):
            raise DefinitionError(f"{self!r}: `gap_statuses` must be statuses such as [403, 404].")
        self._check_path()
        super()._check()

    def _check_dates(self) -> None:
        for key in ("start",) if self.end is None else ("start", "end"):
            try:
                _finish(_iso(getattr(self, key)))
            except (ValueError, OverflowError):
                raise DefinitionError(
                    f'{self!r}: `{key}` must be an ISO date such as "2031-01-31", '
                    f"not {getattr(self, key)!r}."
                ) from None
        first = _begin(_iso(self.start))
        last = datetime.now() if self.end is None else _finish(_iso(self.end))
        if self.end is not None and last <= first:
            raise DefinitionError(f"{self!r}: `end` is before `start`. Swap them.")
        step = _finish(first.isoformat()[: _STEPS[self.step]])
        if (last - first) / (step - _begin(first.isoformat()[: _STEPS[self.step]])) > _MOST_DATES:
            raise DefinitionError(
                f"{self!r} has more than {_MOST_DATES:,} dates. Narrow `start` and `end`."
            )

    def _check_path(self) -> None:
        try:
            fields = [field for _, field, _, _ in Formatter().parse(self.path) if field]
            paths = self._paths if fields else None
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            paths = None
        if paths is None or "://" in self.path or ".." in self.path.split("/"):
            raise DefinitionError(
                f"{self!r}: `path` must be a template under `url`, such as "
                f'"{{date:%Y-%m-%d}}.csv", not {self.path!r}.'
            )
        if len(set(paths)) < len(paths):
            raise DefinitionError(
                f"{self!r}: `path` gives two dates the same file. Put the year, and all down to "
                f"the {self.step}, in it, or change `step`."
            )


def _iso(value: object) -> str:
    """A year, a month, a day or an hour, in UTC if it has a zone."""
    if isinstance(value, date) and not isinstance(value, datetime):
        return value.isoformat()
    if re.fullmatch(r"\d{4}(-\d\d){0,2}", text := str(value)):
        return text
    moment = datetime.fromisoformat(text)
    hour = (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()[: _STEPS["hour"]]
    return hour[: _STEPS["day"]] if text.isdecimal() else hour


def _begin(period: str) -> datetime:
    return datetime.fromisoformat(period + "0001-01-01T00"[len(period) :])


def _finish(period: str) -> datetime:
    """When the next period begins."""
    begin = _begin(period)
    if len(period) == _STEPS["year"]:
        return begin.replace(year=begin.year + 1)
    if len(period) == _STEPS["month"]:
        return (begin + timedelta(days=31)).replace(day=1)
    return begin + timedelta(hours=24 if len(period) == _STEPS["day"] else 1)
