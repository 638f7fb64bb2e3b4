"""A schema is what a first run would decide, and `read_as` says which stored files it reaches."""

import random
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import ketl
from ketl.columns import conform
from ketl.errors import KetlError
from ketl.transform import steps


def file_of(name, values):
    path = Path(name)
    path.write_text("row\tv\n" + "".join(f"{n}\t{value}\n" for n, value in enumerate(values)))
    size = path.stat().st_size
    return ketl.CachedFile(source="", path=name, url="", sha256="", size=size, content=path)


class Store:
    """Keeps a column in step with its files as the engine does, reading only what it must."""

    def __init__(self, hooks=False, transformer=None, **options):
        self.transformer, self.hooks, self.options = (
            transformer or ketl.Transformer(),
            hooks,
            options,
        )
        self.schema, self.files, self.stored = None, {}, {}

    def load(self, **contents):
        """Values by file, or None to remove one. Notes what was `read` and what was `refused`."""
        for name, values in contents.items():
            self.files[name] = file_of(f"{name}.tsv", values or [])
            if values is None:
                del self.files[name], self.stored[name]
        self.read = [name for name in contents if name in self.files]
        others = {n: each for n, each in self.stored.items() if n not in self.read}
        summaries = [summary for summary, _, _ in others.values()]
        self.schema = steps.decide(self._profiles(), summaries, self.schema)
        self.read += [n for n, (summary, old, _) in others.items() if self._digest(summary) != old]
        self.refused = {}
        files, profiles = [self.files[name] for name in self.read], self._profiles()
        made = steps.convert(self.transformer, files, profiles, self.schema, Path(), **self.options)
        for name, profile, rows in zip(self.read, profiles, made, strict=True):
            if isinstance(rows, KetlError):
                self.refused[name] = str(rows)
            else:
                self.stored[name] = profile.summary, self._digest(profile.summary), rows
        return self

    def _profiles(self):
        return steps.profile(self.transformer, [self.files[name] for name in self.read], Path())

    def _digest(self, summary):
        return steps.read_as(self.schema, summary, self.hooks)

    @property
    def kind(self):
        return self.schema["columns"]["v"]["kind"]

    @property
    def values(self):
        return [
            value
            for _, (_, _, rows) in sorted(self.stored.items())
            for table in rows.tables()
            for value in conform(table, rows.columns)["v"].to_pylist()
        ]


@pytest.mark.parametrize(
    ("history", "kind", "values", "read"),
    [
        ([{"a": ["1.234"]}, {"b": ["2.345.678"]}], "integer", [1234, 2345678], "ba"),
        (
            [{"a": ["04/07/2031"], "b": ["23/07/2031"]}, {"b": ["07/23/2031"]}],
            "date",
            [date(2031, 4, 7), date(2031, 7, 23)],
            "ba",
        ),
        ([{"a": ["N/A"]}, {"a": ["5"]}], "integer", [5], "a"),
        ([{"a": ["N/A"]}, {"b": ["5"]}], "integer", [None, 5], "b"),
        ([{"a": ["NA"]}, {"b": ["DE"]}], "text", ["NA", "DE"], "ba"),
        ([{"a": ["NA"], "b": ["DE"]}, {"b": None}], "null", [None], "a"),
        ([{"a": ["1"]}, {"b": ["2.5"]}], "float", [1, 2.5], "b"),
        ([{"a": ["1"]}, {"b": ["1" * 20]}], "decimal", [1, int("1" * 20)], "b"),
        ([{"a": ["1"], "b": ["x"]}, {"b": ["2"]}], "integer", [1, 2], "ba"),
        ([{"a": ["1"]}, {"a": ["NA"]}], "integer", [None], "a"),
        (
            [{"a": ["0.1"]}, {"b": ["91827364554637.2819"]}],
            "decimal",
            [Decimal("0.1"), Decimal("91827364554637.2819")],
            "ba",
        ),
        (
            [{"a": ["2031-07-04"]}, {"b": ["2031-07-04 09:30"]}],
            "timestamp",
            [datetime(2031, 7, 4), datetime(2031, 7, 4, 9, 30)],
            "ba",
        ),
    ],
)
def test_histories(history, kind, values, read):
    store = Store()
    for contents in history:
        store.load(**contents)
    assert (store.kind, store.values, store.read, store.refused) == (kind, values, [*read], {})


@pytest.mark.parametrize("first", ["1", "N/A", ""])
def test_hooks_see_every_change_of_type(first):
    store = Store(hooks=True).load(a=[first]).load(b=["2.5"])
    assert store.read == ["b", "a"]
    assert store.load(c=["123456"]).read == ["c"]


@pytest.mark.parametrize("odd", ["x", "192.168.100.200", "+447911123457", "555 123 456", "true"])
def test_a_file_that_would_make_text_is_refused_and_has_no_say(odd):
    store = Store().load(a=["1"]).load(b=["2", odd], c=["3"])
    assert (store.kind, store.values, list(store.refused)) == ("integer", [1, 3], ["b"])
    assert repr(odd) in store.refused["b"]


def test_doubtful_numbers_are_bad_rows():
    store = Store(transformer=ketl.Transformer(max_bad_rows=2)).load(a=["1"])
    assert store.load(b=["+447911123457", "2", "192.168.100.200"]).values == [1, 2]


def test_a_stored_file_that_has_become_ambiguous_is_read_again():
    store = Store().load(a=["04/07/2031"], b=["23/07/2031"]).load(c=["07/23/2031"])
    assert list(store.refused) == ["a"] and "nothing settles" in store.refused["a"]


@pytest.mark.parametrize("stored", [{"summaries": [""]}, {"summaries": [], "keep_types": True}])
def test_types_only_widen_beside_rows_that_cannot_be_judged(stored):
    entry = {"digits": 0, "scale": 0, "formats": {}}
    columns = {"v": {**entry, "kind": "float"}, "gone": {**entry, "kind": "text"}}
    old = {"columns": columns, "new": ["v"], "strayed": []}
    profiles = steps.profile(ketl.Transformer(), [file_of("a.tsv", ["1"])], Path())
    new = steps.decide(profiles, recorded=old, **stored)
    assert [new["columns"][name]["kind"] for name in columns] == ["float", "text"]
    assert steps.read_as(new, "", hooks=False) == steps.read_as(old, "", hooks=False)
    assert steps.read_as(new, "", hooks=True) != steps.read_as(old, "", hooks=True)
    assert "gone" not in steps.decide(profiles, [], old)["columns"]


def test_chunks_are_handed_over_while_a_file_is_read():
    transformer, seen = ketl.Transformer(chunk_bytes=64), []
    files = [file_of("a.tsv", ["1"]), file_of("b.tsv", map(str, range(5000)))]
    profiles = steps.profile(transformer, files, Path(), lambda *chunk: seen.append(chunk))
    made = steps.convert(transformer, files, profiles, steps.decide(profiles, [], None), Path())
    assert len(seen) > 1 and {place for place, _ in seen} == {1}
    assert made[1].parts == tuple(part for _, rows in seen for part in rows.parts)


def test_nul_is_a_bad_row_only_where_it_cannot_be_held():
    values, transformer = [*"abc" * 9, "x\0y"], ketl.Transformer(max_bad_rows=1)
    assert Store(transformer=transformer).load(a=values).values == values
    store = Store(transformer=transformer, holds_nul=False).load(a=values)
    (reject,) = store.stored["a"][2].rejects
    assert store.values == values[:-1] and reject.line == 29 and "NUL" in reject.reason


POOLS = [
    ["1", "-2", "2.5", "1.234", "2.345.678", "1,5", "+7", "1" * 20, "NA", "", "x"],
    ["04/07/2031", "23/07/2031", "07/23/2031", "2031-07-04", "2031-07-04 09:30", "NA", "x"],
]


@pytest.mark.parametrize("seed", range(3))
def test_any_history_without_a_refusal_gives_a_first_runs_values(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(25):
        store, pool, now = Store(hooks=rng.random() < 0.5), rng.choice(POOLS), {}
        for _ in range(5):
            name = rng.choice("abc")
            gone = name in now and len(now) > 1 and rng.random() < 0.3
            now[name] = None if gone else rng.choices(pool, k=rng.choice([1, 2]))
            if store.load(**{name: now[name]}).refused:
                break
            now = {name: values for name, values in now.items() if values}
            first = Store().load(**now)
            if first.refused:
                # Only an earlier file's format can settle what a first run refuses.
                assert all("nothing settles" in reason for reason in first.refused.values()), now
                continue
            assert store.values == first.values, now
            assert first.kind in (store.kind, "null")
            compared += 1
    assert compared > 50
