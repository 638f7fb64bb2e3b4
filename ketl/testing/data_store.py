"""The contract of a DataStore."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ketl.state.data import DataStore
from ketl.testing.checks import ODD_NAMES, expect

if TYPE_CHECKING:
    pass


def _write(store: DataStore, key: str, content: bytes) -> None:
    with store.open(key, "wb") as file:
        file.write(content)


def _contents(store: DataStore, prefix: str = "") -> dict[str, bytes]:
    found = {}
    for key, size in store.list(prefix):
        with store.open(key, "rb") as file:
            found[key] = file.read()
        expect(f"list() gives the size of {key}.", size, len(found[key]))
        if path := store.local_path(key):
            expect(f"local_path() holds {key}.", path.read_bytes(), found[key])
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
        files |= {name: name.encode() for name in ODD_NAMES}
        store = self.make_store(tmp_path)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(_write, [store] * len(files), files, files.values()))
        expect("Each key has its own bytes.", _contents(self.make_store(tmp_path)), files)

    def test_a_prefix_is_plain_text(self, tmp_path: Path) -> None:
        store = self.make_store(tmp_path)
        for key in ("a/x", "a/y/z", "ab/x", "b"):
            _write(store, key, b"1")
        for prefix, keys in {"a/": ["a/x", "a/y/z"], "ab": ["ab/x"], "c/": [], "*": []}.items():
            expect(f"list({prefix!r})", sorted(_contents(store, prefix)), keys)
        expect("Only whole keys exist.", [store.exists(k) for k in ("a/x", "a")], [True, False])

    def test_copy_move_and_delete(self, tmp_path: Path) -> None:
        store = self.make_store(tmp_path)
        _write(store, "a[1]", b"a longer first version")
        for key in ("a[1]", "a1", "moved/a"):
            _write(store, key, key.encode())
        store.copy("a[1]", "copied/a")
        store.move("a[1]", "moved/a")
        kept = {"copied/a": b"a[1]", "moved/a": b"a[1]"}
        expect("A move replaces its target.", _contents(store), kept | {"a1": b"a1"})
        store.delete("a1")
        store.delete("never written")
        expect("Exactly the named key goes.", _contents(store), kept)

    def test_put_moves_a_file_in(self, tmp_path: Path) -> None:
        (tmp_path / "store").mkdir()
        store, local = self.make_store(tmp_path / "store"), tmp_path / "finished"
        for content in (b"first version", b"second"):
            local.write_bytes(content)
            store.put(local, "a/b")
            expect("put() leaves one key.", _contents(store), {"a/b": content})
            expect("put() takes the local file away.", local.exists(), False)

    def test_an_unknown_key_is_not_found(self, tmp_path: Path) -> None:
        with suppress(FileNotFoundError), self.make_store(tmp_path).open("unknown", "rb") as file:
            raise AssertionError(f"Expected FileNotFoundError, and read {file.read()!r}.")

    def test_it_can_be_sent_to_workers(self, tmp_path: Path) -> None:
        import cloudpickle

        store = self.make_store(tmp_path)
        _write(store, "a", b"1")
        copy = cloudpickle.loads(cloudpickle.dumps(store))
        expect("A store that was in use can be pickled.", _contents(copy), {"a": b"1"})
