"""Remembering which dates a web server did not have."""

import time
from collections.abc import Collection
from functools import cached_property
from typing import Any

from ketl.extract.index import DAY, LISTINGS
from ketl.files import RemoteFile
from ketl.sources.http.errors import HTTPFailure
from ketl.sources.source import GapRule
from ketl.state.meta import MetaStore


class Gaps:
    """Those of one source in one run."""

    def __init__(self, rule: GapRule, meta: MetaStore, section: str) -> None:
        self._rule, self._meta, self._section = rule, meta, f"{LISTINGS}gaps:{section}"
        self.paths: set[str] = set()

    @cached_property
    def _earlier(self) -> dict[str, Any]:
        return self._meta.read(self._section)

    def recall(self, remote: RemoteFile) -> bool:
        """Whether the file was absent when its date was already too old to be asked for again."""
        earlier = self._earlier.get(remote.path)
        if final := bool(earlier and earlier["at"] >= self._rule.final_at(remote)):
            self.paths.add(remote.path)
        return final

    def note(self, remote: RemoteFile, outcome: object) -> bool:
        """Whether a fetch's outcome, or a status, means that the file is not there."""
        status = outcome.status if isinstance(outcome, HTTPFailure) else outcome
        if absent := isinstance(status, int) and status in self._rule.statuses:
            self.paths.add(remote.path)
        return absent

    def save(self, asked: Collection[str]) -> None:
        now, earlier = time.time(), self._earlier
        due = (path for path in self.paths if now - earlier.get(path, {"at": 0})["at"] > DAY)
        self._meta.write(self._section, {path: {"at": now} for path in due})
        self._meta.delete(self._section, (earlier.keys() & asked) - self.paths)
