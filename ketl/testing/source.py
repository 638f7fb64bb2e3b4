"""The contract of a source."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ketl.extract.extractor import Extractor
from ketl.files import CachedFile
from ketl.sources.api import API
from ketl.sources.source import Source
from ketl.testing.checks import ODD_NAMES, expect, isolate

if TYPE_CHECKING:
    from pytest import MonkeyPatch


class SourceContract:
    """Does a source show each file as it is now?

    Hooks: `make_source(folder)`, `publish(folder, path, content)` and `withdraw(folder, path)`.
    The last two write under `folder` unless you override them.
    """

    # Empty this if your source's files cannot have such names.
    odd_names: Iterable[str] = ODD_NAMES

    def make_source(self, folder: Path) -> Source | API | Extractor:
        """A new source, or an API or extractor around one, that lists what was published."""
        raise NotImplementedError

    def publish(self, folder: Path, path: str, content: bytes) -> None:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)

    def withdraw(self, folder: Path, path: str) -> None:
        (folder / path).unlink()

    def _extract(self, folder: Path) -> list[CachedFile]:
        made = self.make_source(folder)
        return list((made if isinstance(made, Extractor) else Extractor(made)).extract())

    def _offer(self, rule: str, folder: Path, ids: Mapping[str, int]) -> None:
        contents = {path: b"id\n%d\n" % id for path, id in ids.items()}
        for path, content in contents.items():
            self.publish(folder, path, content)
        found = [(file.path, file.local_path.read_bytes()) for file in self._extract(folder)]
        expect(rule, sorted(found), sorted(contents.items()))

    def test_each_file_is_listed_once(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        ids = {path: id for id, path in enumerate(["a.csv", "b.csv", *self.odd_names])}
        rule = "Each file is listed once under its own path, with its own bytes."
        self._offer(rule, isolate(tmp_path, monkeypatch), ids)

    def test_an_unchanged_file_is_the_same(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        folder = isolate(tmp_path, monkeypatch)
        self._offer("A file is listed.", folder, {"a.csv": 1})
        first, second = (
            [(file.identity, file.sha256, dict(file.meta)) for file in self._extract(folder)]
            for _ in range(2)
        )
        expect("Identity and meta stay the same, or every run would reload.", second, first)

    def test_changes_are_seen(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        folder = isolate(tmp_path, monkeypatch)
        self._offer("A file is listed.", folder, {"b.csv": 1})
        self._offer("New content of the same size is seen.", folder, {"b.csv": 2})
        self._offer("A longer file and a new one are seen.", folder, {"b.csv": 300, "a.csv": 4})

    def test_a_withdrawn_file_goes(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        folder = isolate(tmp_path, monkeypatch)
        self._offer("Files are listed.", folder, {"a.csv": 1, "b.csv": 2})
        self.withdraw(folder, "a.csv")
        self._offer("A withdrawn file is no longer listed.", folder, {"b.csv": 2})
