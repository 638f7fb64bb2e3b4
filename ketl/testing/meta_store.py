"""The contract of a MetaStore."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from ketl.state.meta import MetaStore
from ketl.testing.checks import expect

if TYPE_CHECKING:
    pass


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
            expect("Any text is a key, and any JSON a value.", store.read("section"), items)

    def test_writes_add_and_replace(self, tmp_path: Path) -> None:
        with closing(self.make_store(tmp_path)) as store:
            store.write("section", {"a": 1, "b": 2})
            store.write("section", {"b": 3, "c": 4})
            store.write("section", {})
            expect("Other keys stay.", store.read("section"), {"a": 1, "b": 3, "c": 4})

    def test_sections_are_apart(self, tmp_path: Path) -> None:
        names = ["a", "A", "a/b", "a*", "a%"]
        with closing(self.make_store(tmp_path)) as store:
            expect("An unknown section is empty.", store.read("a"), {})
            for name in names:
                store.write(name, {"key": name})
            for name in names:
                expect("A section has its own items only.", store.read(name), {"key": name})
            store.delete("a", ["key"])
            expect("Sections with items are listed.", sorted(store.sections()), sorted(names[1:]))

    def test_many_keys_come_and_go(self, tmp_path: Path) -> None:
        with closing(self.make_store(tmp_path)) as store:
            store.write("section", {str(number): number for number in range(2500)})
            store.delete("section", [])
            store.delete("section", (str(number) for number in range(1, 2600)))
            expect("Exactly the named keys go.", store.read("section"), {"0": 0})

    def test_two_writers_lose_nothing(self, tmp_path: Path) -> None:
        with closing(self.make_store(tmp_path)) as one, closing(self.make_store(tmp_path)) as two:
            for number, store in enumerate([one, two, one]):
                store.read("section")
                store.write("section", {str(number): number})
            expect("Each sees the other's items.", two.read("section"), {"0": 0, "1": 1, "2": 2})
