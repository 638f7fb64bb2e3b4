"""For the tests of your own transformers, loaders, sources and stores.

A contract is a base class of pytest tests. Subclass it under a name that starts with `Test`,
and fill in its hooks. Each hook receives `folder`, which is empty and new for each test.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ketl.columns import unify
from ketl.errors import DefinitionError
from ketl.extract import extract
from ketl.extract.extractor import Extractor
from ketl.files import CachedFile
from ketl.globs import natural
from ketl.load.loader import Loader
from ketl.progress import Progress
from ketl.rows import as_table
from ketl.run.inputs import Inputs
from ketl.run.pipeline import Pipeline
from ketl.run.results import Report, RunFailed
from ketl.run.runner import TaskRunner
from ketl.run.workers import Workers
from ketl.settings import check_settings
from ketl.sources.api import API
from ketl.sources.source import Source
from ketl.state.data import DataStore
from ketl.state.home import Home
from ketl.state.meta import MetaStore
from ketl.transform.transformer import Transformer, combines

if TYPE_CHECKING:
    import pandas as pd
    from pytest import MonkeyPatch

__all__ = [
    "DataStoreContract",
    "LoaderContract",
    "MetaStoreContract",
    "SourceContract",
    "transform",
]

Sample = str | bytes | Path
_ODD_NAMES = ("with space.csv", "a[1].csv", "a1.csv", "50%25 #1+.csv", "zürich/東京.csv")


def transform(
    transformer: Transformer,
    sample: Sample | Mapping[str, Sample],
    *,
    name: str = "sample.csv",
    meta: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """The rows that a first run would load from a sample, or from several by name.

    A sample is text, bytes or a path. `frame.attrs` holds `types`, `rejects` and `notes`.
    """
    from ketl.frames import to_frame

    if not isinstance(transformer, Transformer):
        raise DefinitionError(f"Expected a transformer such as Tidy(), and got {transformer!r}.")
    check_settings(transformer)
    if not isinstance(sample, Mapping):
        sample = {
            path.name if (path := _as_path(sample)) and name == "sample.csv" else name: sample
        }
    with tempfile.TemporaryDirectory(prefix="ketl-") as temporary:
        scratch = Path(temporary)
        files = [
            _file(key, sample[key], meta or {}, transformer.encoding, scratch)
            for key in sorted(sample, key=natural)
        ]
        inputs, home = Inputs([temporary]), Home(scratch / "home")
        with home, closing(Workers()) as workers:
            inputs.fetch_lookups(
                [transformer], lambda some: dict(zip(some, extract(some, home), strict=True)), str
            )
            halves = (transformer,), (transformer,) * combines(transformer)
            made = TaskRunner(scratch, workers, inputs, Progress()).read_alone(halves, files)
        columns, frame = unify(rows.columns for rows in made), to_frame(as_table(made))
    frame.attrs["types"] = {key: column.kind for key, column in columns.items()}
    frame.attrs["rejects"] = [reject for rows in made for reject in rows.rejects]
    frame.attrs["notes"] = [note for rows in made for note in rows.notes]
    return frame


def _as_path(sample: Sample) -> Path | None:
    if isinstance(sample, str) and "\n" not in sample and os.path.isfile(sample):
        return Path(sample)
    return sample if isinstance(sample, Path) else None


def _file(
    path: str, sample: Sample, meta: Mapping[str, Any], encoding: str | None, scratch: Path
) -> CachedFile:
    if not isinstance(sample, Sample):
        raise DefinitionError(
            f"A sample is a file's text, bytes or path, and not a {type(sample).__name__}. "
            "For a frame, pass frame.to_csv(index=False)."
        )
    if not (local := _as_path(sample)):
        local = Path(tempfile.mkdtemp(dir=scratch)) / Path(path).name
        local.write_bytes(
            sample if isinstance(sample, bytes) else str(sample).encode(encoding or "utf-8")
        )
    with local.open("rb") as content:
        sha256 = hashlib.file_digest(content, "sha256").hexdigest()
    size = local.stat().st_size
    return CachedFile(
        source="", path=path, url=path, meta=meta, sha256=sha256, size=size, content=local
    )


def _expect(rule: str, found: object, expected: object) -> None:
    # pytest explains only the asserts in test files, so this one explains itself.
    if found != expected:
        raise AssertionError(f"{rule}\n  expected: {expected!r:.500}\n  found:    {found!r:.500}")


def _isolate(tmp_path: Path, monkeypatch: MonkeyPatch) -> Path:
    """Keep a test away from the project's own state. Returns the hooks' folder."""
    for name in ("META_STORE", "META_STORE_URL", "DATA_STORE", "DATA_STORE_URL"):
        monkeypatch.delenv(f"KETL_{name}", raising=False)
    monkeypatch.setenv("KETL_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    return tmp_path / "folder"


class _Feed:
    """Files of `id` and `name`, and a pipeline from them to the loader under test."""

    def __init__(self, contract: LoaderContract, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        self._contract = contract
        self._folder = _isolate(tmp_path, monkeypatch)
        self.data = tmp_path / "feed"
        self.write("a.csv", "1,one", "2,two")
        self.write("b.csv", "3,three")
        self.run()

    def write(self, path: str, *lines: str) -> None:
        (self.data / path).parent.mkdir(parents=True, exist_ok=True)
        (self.data / path).write_bytes("\n".join(["id,name", *lines, ""]).encode())

    def run(self, prune: bool = False) -> Report:
        reader = Transformer(dtypes={"id": "int64", "name": "string"}, chunk_bytes=2**16)
        loader = self._contract.make_loader(self._folder)
        return Pipeline(Extractor(self.data) >> reader >> loader, name="contract").run(prune=prune)

    def rows(self) -> list[tuple[int, Any]]:
        rows = self._contract.stored_rows(self._folder)
        return sorted(((int(row["id"]), row["name"]) for row in rows), key=lambda row: row[0])

    def expect(self, rule: str, ids: Iterable[int]) -> None:
        _expect(rule, [id for id, _ in self.rows()], list(ids))


class LoaderContract:
    """Does a loader end with exactly the rows of the current files?

    Hooks: `make_loader(folder)` and `stored_rows(folder)`.
    """

    def make_loader(self, folder: Path) -> Loader:
        """A new loader for each run, always on the same destination, which starts empty."""
        raise NotImplementedError

    def stored_rows(self, folder: Path) -> Iterable[Mapping[str, Any]]:
        """The rows that the destination holds, each with `id` and `name`."""
        raise NotImplementedError

    def test_values_arrive_unchanged(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = _Feed(self, tmp_path, monkeypatch)
        feed.write("c.csv", "4,007", '5,"O\'Brien, ""Bob""; --"', '6,"two\nlines"', "7,東京 %s")
        feed.run()
        names = ["one", "two", "three", "007", 'O\'Brien, "Bob"; --', "two\nlines", "東京 %s"]
        _expect("Every value is stored as it came.", feed.rows(), list(enumerate(names, 1)))

    def test_a_change_replaces_own_rows(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = _Feed(self, tmp_path, monkeypatch)
        feed.write("a.csv", "4,four")
        feed.run()
        feed.expect("forget(file) removes that file's rows, and no others.", [3, 4])
        feed.write("a.csv")
        feed.run()
        feed.expect("A file that now has no rows loses its old ones.", [3])

    def test_files_may_share_a_name(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = _Feed(self, tmp_path, monkeypatch)
        feed.write("late/a.csv", "4,four")
        feed.run()
        feed.expect("Files are told apart by file.identity, not by name.", [1, 2, 3, 4])

    def test_a_file_may_come_in_parts(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = _Feed(self, tmp_path, monkeypatch)
        feed.write("c.csv", *(f"{id},{'x' * 200}" for id in range(4, 1000)))
        feed.run()
        feed.expect("load() adds each of a file's frames to those before.", range(1, 1000))

    def test_a_second_delivery_doubles_nothing(
        self, tmp_path: Path, monkeypatch: MonkeyPatch
    ) -> None:
        feed = _Feed(self, tmp_path, monkeypatch)
        feed.run()
        feed.expect("A run with nothing to do leaves the rows alone.", [1, 2, 3])
        shutil.rmtree(tmp_path / "home")
        feed.run()
        feed.expect("Files that come again, once ketl's folder is lost, count once.", [1, 2, 3])

    def test_moved_and_pruned_files(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = _Feed(self, tmp_path, monkeypatch)
        (feed.data / "a.csv").rename(feed.data / "c.csv")
        feed.run()
        feed.expect("forget(file) works on a file that can no longer be opened.", [1, 2, 3])
        (feed.data / "c.csv").unlink()
        feed.run(prune=True)
        feed.expect("A pruned file's rows go.", [3])

    def test_a_bad_file_holds_back_no_other(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = _Feed(self, tmp_path, monkeypatch)
        feed.write("a.csv", "not a number,one")
        feed.write("b.csv", "4,four")
        with suppress(RunFailed):
            feed.run()
        feed.expect("A bad file keeps its old rows, and the others load.", [1, 2, 4])


class SourceContract:
    """Does a source show each file as it is now?

    Hooks: `make_source(folder)`, `publish(folder, path, content)` and `withdraw(folder, path)`.
    The last two write under `folder` unless you override them.
    """

    # Empty this if your source's files cannot have such names.
    odd_names: Iterable[str] = _ODD_NAMES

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
        _expect(rule, sorted(found), sorted(contents.items()))

    def test_each_file_is_listed_once(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        ids = {path: id for id, path in enumerate(["a.csv", "b.csv", *self.odd_names])}
        rule = "Each file is listed once under its own path, with its own bytes."
        self._offer(rule, _isolate(tmp_path, monkeypatch), ids)

    def test_an_unchanged_file_is_the_same(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        folder = _isolate(tmp_path, monkeypatch)
        self._offer("A file is listed.", folder, {"a.csv": 1})
        first, second = (
            [(file.identity, file.sha256, dict(file.meta)) for file in self._extract(folder)]
            for _ in range(2)
        )
        _expect("Identity and meta stay the same, or every run would reload.", second, first)

    def test_changes_are_seen(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        folder = _isolate(tmp_path, monkeypatch)
        self._offer("A file is listed.", folder, {"b.csv": 1})
        self._offer("New content of the same size is seen.", folder, {"b.csv": 2})
        self._offer("A longer file and a new one are seen.", folder, {"b.csv": 300, "a.csv": 4})

    def test_a_withdrawn_file_goes(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        folder = _isolate(tmp_path, monkeypatch)
        self._offer("Files are listed.", folder, {"a.csv": 1, "b.csv": 2})
        self.withdraw(folder, "a.csv")
        self._offer("A withdrawn file is no longer listed.", folder, {"b.csv": 2})


class MetaStoreContract:
    """Does a MetaStore give back what it was given?

    Hook: `make_store(folder)`.
    """

    def make_store(self, folder: Path) -> MetaStore:
        """A new instance, always on the same store, which starts empty."""
        raise NotImplementedError

    def test_values_outlast_the_instance(self, tmp_path: Path) -> None:
        values = [None, True, 2**53 + 1, 0.1, "", "007", "東京\0", [1, {"a": []}], "x" * 100_000]
        keys = ["a", "A", "a ", "", "%_*", "é", "a/b:c", "k" * 2000, "k" * 2000 + "2"]
        items = dict(zip(keys, values, strict=True))
        with closing(self.make_store(tmp_path)) as store:
            store.write("section", items)
        with closing(self.make_store(tmp_path)) as store:
            _expect("Any text is a key, and any JSON a value.", store.read("section"), items)

    def test_writes_add_and_replace(self, tmp_path: Path) -> None:
        with closing(self.make_store(tmp_path)) as store:
            store.write("section", {"a": 1, "b": 2})
            store.write("section", {"b": 3, "c": 4})
            store.write("section", {})
            _expect("Other keys stay.", store.read("section"), {"a": 1, "b": 3, "c": 4})

    def test_sections_are_apart(self, tmp_path: Path) -> None:
        names = ["a", "A", "a/b", "a*", "a%"]
        with closing(self.make_store(tmp_path)) as store:
            _expect("An unknown section is empty.", store.read("a"), {})
            for name in names:
                store.write(name, {"key": name})
            for name in names:
                _expect("A section has its own items only.", store.read(name), {"key": name})
            store.delete("a", ["key"])
            _expect("Sections with items are listed.", sorted(store.sections()), sorted(names[1:]))

    def test_many_keys_come_and_go(self, tmp_path: Path) -> None:
        with closing(self.make_store(tmp_path)) as store:
            store.write("section", {str(number): number for number in range(2500)})
            store.delete("section", [])
            store.delete("section", (str(number) for number in range(1, 2600)))
            _expect("Exactly the named keys go.", store.read("section"), {"0": 0})

    def test_two_writers_lose_nothing(self, tmp_path: Path) -> None:
        with closing(self.make_store(tmp_path)) as one, closing(self.make_store(tmp_path)) as two:
            for number, store in enumerate([one, two, one]):
                store.read("section")
                store.write("section", {str(number): number})
            _expect("Each sees the other's items.", two.read("section"), {"0": 0, "1": 1, "2": 2})


def _write(store: DataStore, key: str, content: bytes) -> None:
    with store.open(key, "wb") as file:
        file.write(content)


def _contents(store: DataStore, prefix: str = "") -> dict[str, bytes]:
    found = {}
    for key, size in store.list(prefix):
        with store.open(key, "rb") as file:
            found[key] = file.read()
        _expect(f"list() gives the size of {key}.", size, len(found[key]))
        if path := store.local_path(key):
            _expect(f"local_path() holds {key}.", path.read_bytes(), found[key])
    return found


class DataStoreContract:
    """Does a DataStore keep files whole, each under its own key?

    Hook: `make_store(folder)`.
    """

    def make_store(self, folder: Path) -> DataStore:
        """A new instance, always on the same store, which starts empty."""
        raise NotImplementedError

    def test_bytes_outlast_the_instance(self, tmp_path: Path) -> None:
        files = {"empty": b"", "a/b/large": bytes(range(256)) * 5000}
        files |= {name: name.encode() for name in _ODD_NAMES}
        store = self.make_store(tmp_path)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(_write, [store] * len(files), files, files.values()))
        _expect("Each key has its own bytes.", _contents(self.make_store(tmp_path)), files)

    def test_a_prefix_is_plain_text(self, tmp_path: Path) -> None:
        store = self.make_store(tmp_path)
        for key in ("a/x", "a/y/z", "ab/x", "b"):
            _write(store, key, b"1")
        for prefix, keys in {"a/": ["a/x", "a/y/z"], "ab": ["ab/x"], "c/": [], "*": []}.items():
            _expect(f"list({prefix!r})", sorted(_contents(store, prefix)), keys)
        _expect("Only whole keys exist.", [store.exists(k) for k in ("a/x", "a")], [True, False])

    def test_copy_move_and_delete(self, tmp_path: Path) -> None:
        store = self.make_store(tmp_path)
        _write(store, "a[1]", b"a longer first version")
        for key in ("a[1]", "a1", "moved/a"):
            _write(store, key, key.encode())
        store.copy("a[1]", "copied/a")
        store.move("a[1]", "moved/a")
        kept = {"copied/a": b"a[1]", "moved/a": b"a[1]"}
        _expect("A move replaces its target.", _contents(store), kept | {"a1": b"a1"})
        store.delete("a1")
        store.delete("never written")
        _expect("Exactly the named key goes.", _contents(store), kept)

    def test_put_moves_a_file_in(self, tmp_path: Path) -> None:
        (tmp_path / "store").mkdir()
        store, local = self.make_store(tmp_path / "store"), tmp_path / "finished"
        for content in (b"first version", b"second"):
            local.write_bytes(content)
            store.put(local, "a/b")
            _expect("put() leaves one key.", _contents(store), {"a/b": content})
            _expect("put() takes the local file away.", local.exists(), False)

    def test_an_unknown_key_is_not_found(self, tmp_path: Path) -> None:
        with suppress(FileNotFoundError), self.make_store(tmp_path).open("unknown", "rb") as file:
            raise AssertionError(f"Expected FileNotFoundError, and read {file.read()!r}.")

    def test_it_can_be_sent_to_workers(self, tmp_path: Path) -> None:
        import cloudpickle

        store = self.make_store(tmp_path)
        _write(store, "a", b"1")
        copy = cloudpickle.loads(cloudpickle.dumps(store))
        _expect("A store that was in use can be pickled.", _contents(copy), {"a": b"1"})
