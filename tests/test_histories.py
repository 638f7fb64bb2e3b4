"""Random histories of changes, with the table checked against a model after every run.

`KETL_TEST_HISTORIES=100 pytest tests/test_histories.py` is the long setting.
"""

import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import Engine, event

import ketl

HISTORIES = int(os.environ.get("KETL_TEST_HISTORIES", "3"))
NAMES = ["1.csv", "2.csv", "9.csv", "10.csv"]
names = st.sampled_from(NAMES)
keys = st.lists(st.integers(1, 5), unique=True, max_size=4)


class Scale(ketl.CSVTransformer):
    by: int = 1
    into: str = "total"

    def transform(self, frame, file):
        return frame.assign(**{self.into: [self.by * serial for serial in frame["serial"]]})


@dataclass(frozen=True)
class Content:
    serial: int
    keys: tuple
    shape: str = "plain"

    def rows(self):
        more = {"note": "x"} if self.shape == "wider" else {}
        half = 0.5 if self.shape == "fractions" else 0
        return [{"k": k, "serial": self.serial, "v": k + half} | more for k in self.keys]

    def text(self):
        header = "k,serial,v,note" if self.shape == "wider" else "k,serial,v"
        lines = [header, *(",".join(map(str, row.values())) for row in self.rows())]
        if self.shape == "broken":
            lines += ["6,0,6", "7,0,7", '8,0,"8']
        # Blank lines keep files without rows distinct.
        return "\n".join(lines) + "\n" * (1 if self.keys else self.serial)


@dataclass(frozen=True)
class Loaded:
    content: Content
    code: tuple
    lost: bool = False

    def rows(self):
        by, into = self.code
        rows = [] if self.lost else self.content.rows()
        return [row | {into: by * self.content.serial} for row in rows]


class Model:
    """What the documentation says that the table holds."""

    def __init__(self, mode, on_missing):
        self.mode, self.on_missing = mode, on_missing
        self.loaded = {}

    def run(self, files, code):
        good = {name: content for name, content in files.items() if content.shape != "broken"}
        if self.mode == "append":
            self.loaded = {key: old for key, old in self.loaded.items() if not old.lost}
            for content in good.values():
                self.loaded.setdefault(content, Loaded(content, code))
            return
        gone = {name: old for name, old in self.loaded.items() if name not in files}
        arrived = [
            c for n, c in good.items() if n not in self.loaded or self.loaded[n].content != c
        ]
        moved = {name for name, old in gone.items() if not old.lost and old.content in arrived}
        edited = any(
            old.code != code for name, old in self.loaded.items() if name in files or name in moved
        )
        if len(good) < len(files) and (edited or self.mode == "replace"):
            return
        deletes = files and (self.on_missing == "delete" or self.mode == "replace")
        for name, old in gone.items():
            if deletes or old.lost or name in moved:
                del self.loaded[name]
        self.loaded |= {name: Loaded(content, code) for name, content in good.items()}

    def rows(self):
        if self.mode != "merge":
            return [row for old in self.loaded.values() for row in old.rows()]
        ordered = [self.loaded[name] for name in NAMES if name in self.loaded]
        return list({row["k"]: row for old in ordered for row in old.rows()}.values())


class Interrupted(BaseException):
    pass


@contextmanager
def interrupt_at(statement):
    """Stop the run as Ctrl-C would, just before it sends its nth statement."""
    left = iter(range(statement, -1000, -1))

    def count(*_):
        if next(left) == 0:
            raise Interrupted

    event.listen(Engine, "before_cursor_execute", count)
    try:
        with suppress(Interrupted, ketl.RunFailed):
            yield
    finally:
        event.remove(Engine, "before_cursor_execute", count)


def bag(rows):
    filled = [{k: v for k, v in row.items() if v is not None} for row in rows]
    return sorted(sorted(row.items()) for row in filled)


class History(RuleBasedStateMachine):
    def __init__(self, database, mode):
        super().__init__()
        self.database, self.mode = database, mode
        self.folder = Path(tempfile.mkdtemp(dir="."))
        self.table = f"t{len(list(Path().glob('tmp*')))}"
        self.files, self.earlier, self.serial = {}, {}, 0
        self.code = (1, "total")

    @initialize(on_missing=st.sampled_from([None, "delete"]), first=keys, second=keys)
    def start(self, on_missing, first, second):
        self.on_missing = None if self.mode == "append" else on_missing
        self.model = Model(self.mode, self.on_missing)
        self.publish("2.csv", first, "plain", then_run=False)
        self.publish("9.csv", second, "plain", then_run=True)

    def write(self, name, content):
        if name in self.files:
            self.earlier[name] = self.files[name]
        self.files[name] = content
        (self.folder / name).write_text(content.text())

    @rule(
        name=names,
        keys=keys,
        shape=st.sampled_from(["plain", "plain", "wider", "fractions", "broken"]),
        then_run=st.booleans(),
    )
    def publish(self, name, keys, shape, then_run):
        self.serial += 1
        self.write(name, Content(self.serial, tuple(keys), shape))
        if then_run:
            self.run()

    @rule(name=names)
    def revert(self, name):
        if name in self.earlier and self.earlier[name] not in self.files.values():
            self.write(name, self.earlier[name])
            self.run()

    @precondition(lambda self: self.files)
    @rule(pick=st.integers(0, 3), then_run=st.booleans())
    def delete(self, pick, then_run):
        name = sorted(self.files)[pick % len(self.files)]
        del self.files[name]
        (self.folder / name).unlink()
        if then_run:
            self.run()

    @precondition(lambda self: self.files)
    @rule(pick=st.integers(0, 3), to=names, then_run=st.booleans())
    def rename(self, pick, to, then_run):
        name = sorted(self.files)[pick % len(self.files)]
        self.files[to] = self.files.pop(name)
        (self.folder / name).rename(self.folder / to)
        if then_run:
            self.run()

    @rule(by=st.integers(1, 3), into=st.sampled_from(["total", "amount"]), then_run=st.booleans())
    def edit_code(self, by, into, then_run):
        self.code = (by, into)
        if then_run:
            self.run()

    @rule(drop=st.booleans())
    def lose_table(self, drop):
        if self.table not in self.database.tables():
            return
        self.database.execute(f"{'DROP TABLE' if drop else 'DELETE FROM'} {self.table}")
        self.model.loaded = {
            name: replace(old, lost=bool(old.content.keys))
            for name, old in self.model.loaded.items()
            if not drop
        }
        self.run()

    @rule()
    def lose_state(self):
        shutil.rmtree(".ketl", ignore_errors=True)

    @rule(statement=st.integers(3, 40))
    def fail_mid_load(self, statement):
        with interrupt_at(statement):
            self.pipeline().run()
        self.run()

    def pipeline(self):
        loader = ketl.DatabaseLoader(
            self.database.url,
            table=self.table,
            mode=self.mode,
            on_missing=self.on_missing,
            **({"key": "k"} if self.mode == "merge" else {}),
        )
        source = ketl.Source(url=self.folder, glob="*.csv", allow_empty=True)
        by, into = self.code
        return ketl.Pipeline(ketl.Extractor(source) >> Scale(by=by, into=into) >> loader)

    @rule()
    def run(self):
        broken = {name for name, content in self.files.items() if content.shape == "broken"}
        try:
            report = self.pipeline().run()
        except ketl.RunFailed as failed:
            report = failed.report
        assert {failure.subject for failure in report.failures} == broken, report.failures

        self.model.run(self.files, self.code)
        exists = self.table in self.database.tables()
        assert bag(self.database.table(self.table) if exists else []) == bag(self.model.rows())
        if not broken:
            assert not any(table.count("loaded") for table in self.pipeline().plan().tables)


@pytest.mark.parametrize("mode", ["sync", "merge", "append", "replace"])
def test_the_table_equals_the_model_after_every_run(database, mode):
    machine = seed(f"{database.kind} {mode}")(lambda: History(database, mode))
    run_state_machine_as_test(
        machine,
        settings=settings(
            max_examples=HISTORIES,
            stateful_step_count=15,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
