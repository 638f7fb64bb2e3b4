"""The contract of a loader with hooks."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ketl.extract.extractor import Extractor
from ketl.load.loader import Loader
from ketl.run.pipeline import Pipeline
from ketl.run.results import Report, RunFailed
from ketl.testing.checks import expect, isolate
from ketl.transform.transformer import Transformer

if TYPE_CHECKING:
    from pytest import MonkeyPatch


class LoaderHooks:
    def make_loader(self, folder: Path) -> Loader:
        """A new loader for each run, always on the same destination, which starts empty."""
        raise NotImplementedError

    def stored_rows(self, folder: Path) -> Iterable[Mapping[str, Any]]:
        """The rows that the destination holds, each with `id` and `name`."""
        raise NotImplementedError


class Feed:
    """Files of `id` and `name`, and a pipeline from them to the loader under test."""

    def __init__(self, contract: LoaderHooks, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        self._contract = contract
        self.folder = isolate(tmp_path, monkeypatch)
        self.data = tmp_path / "feed"
        self.write("a.csv", "1,one", "2,two")
        self.write("b.csv", "3,three")
        self.run()

    def write(self, path: str, *lines: str) -> None:
        (self.data / path).parent.mkdir(parents=True, exist_ok=True)
        (self.data / path).write_bytes("\n".join(["id,name", *lines, ""]).encode())

    def run(self, prune: bool = False) -> Report:
        reader = Transformer(dtypes={"id": "int64", "name": "string"}, chunk_bytes=2**16)
        loader = self._contract.make_loader(self.folder)
        return Pipeline(Extractor(self.data) >> reader >> loader, name="contract").run(prune=prune)

    def rows(self) -> list[tuple[int, Any]]:
        rows = self._contract.stored_rows(self.folder)
        return sorted(((int(row["id"]), row["name"]) for row in rows), key=lambda row: row[0])

    def expect(self, rule: str, ids: Iterable[int]) -> None:
        expect(rule, [id for id, _ in self.rows()], list(ids))

    def check_values(self) -> None:
        self.write("c.csv", "4,007", '5,"O\'Brien, ""Bob""; --"', '6,"two\nlines"', "7,東京 %s")
        self.run()
        names = ["one", "two", "three", "007", 'O\'Brien, "Bob"; --', "two\nlines", "東京 %s"]
        expect("Every value is stored as it came.", self.rows(), list(enumerate(names, 1)))


class LoaderContract(LoaderHooks):
    """Does a loader end with exactly the rows of the current files?

    Hooks: `make_loader(folder)` and `stored_rows(folder)`.
    """

    def test_values_arrive_unchanged(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        Feed(self, tmp_path, monkeypatch).check_values()

    def test_a_change_replaces_own_rows(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        feed.write("a.csv", "4,four")
        feed.run()
        feed.expect("forget(file) removes that file's rows, and no others.", [3, 4])
        feed.write("a.csv")
        feed.run()
        feed.expect("A file that now has no rows loses its old ones.", [3])

    def test_files_may_share_a_name(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        feed.write("late/a.csv", "4,four")
        feed.run()
        feed.expect("Files are told apart by file.identity, not by name.", [1, 2, 3, 4])

    def test_a_file_may_come_in_parts(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        feed.write("c.csv", *(f"{id},{'x' * 200}" for id in range(4, 1000)))
        feed.run()
        feed.expect("load() adds each of a file's frames to those before.", range(1, 1000))

    def test_a_second_delivery_doubles_nothing(
        self, tmp_path: Path, monkeypatch: MonkeyPatch
    ) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        feed.run()
        feed.expect("A run with nothing to do leaves the rows alone.", [1, 2, 3])
        shutil.rmtree(tmp_path / "home")
        feed.run()
        feed.expect("Files that come again, once ketl's folder is lost, count once.", [1, 2, 3])

    def test_moved_and_pruned_files(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        (feed.data / "a.csv").rename(feed.data / "c.csv")
        feed.run()
        feed.expect("forget(file) works on a file that can no longer be opened.", [1, 2, 3])
        (feed.data / "c.csv").unlink()
        feed.run(prune=True)
        feed.expect("A pruned file's rows go.", [3])

    def test_a_bad_file_holds_back_no_other(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        feed.write("a.csv", "not a number,one")
        feed.write("b.csv", "4,four")
        with suppress(RunFailed):
            feed.run()
        feed.expect("A bad file keeps its old rows, and the others load.", [1, 2, 4])
