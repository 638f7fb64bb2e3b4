"""Random histories of changes, with the table checked against a model after every run.

`KETL_TEST_HISTORIES=50 pytest tests/run/test_histories.py` is the long setting.
"""

import shutil
import tempfile
from contextlib import suppress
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

import ketl
from tests.support.first_runs import HISTORIES, DatabaseSite, check_first_runs
from tests.support.interrupting import AtStatement
from tests.support.servers.databases import KINDS

NAMES = ["1.csv", "2.csv", "9.csv", "10.csv"]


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
        self.loaded, self.floats = {}, False

    def run(self, files, code):
        """True if the run must stop and ask, as an edit or type cannot reach a vanished file."""
        good = {name: content for name, content in files.items() if content.shape != "broken"}
        if self.mode == "append":
            self.loaded = {key: old for key, old in self.loaded.items() if not old.lost}
            for content in good.values():
                self.loaded.setdefault(content, Loaded(content, code))
            return False
        gone = {name: old for name, old in self.loaded.items() if name not in files}
        arrived = [
            c for n, c in good.items() if n not in self.loaded or self.loaded[n].content != c
        ]
        moved = {name for name, old in gone.items() if not old.lost and old.content in arrived}
        edited = any(
            old.code != code for name, old in self.loaded.items() if name in files or name in moved
        )
        deletes = files and (self.on_missing == "delete" or self.mode == "replace")
        claimed = {name for name, old in gone.items() if old.content in files.values()}
        kept = [old for name, old in gone.items() if not (deletes or name in claimed)]
        floats = any(content.shape == "fractions" and content.keys for content in good.values())
        retyped = floats and not self.floats
        behind = [old for old in kept if retyped or old.code != code]
        if self.on_missing != "keep" and any(old.rows() for old in behind):
            return True
        if len(good) < len(files) and (edited or self.mode == "replace"):
            return False
        for name, old in gone.items():
            if deletes or old.lost or name in moved:
                del self.loaded[name]
        self.loaded |= {name: Loaded(content, code) for name, content in good.items()}
        # Only files that can all be read again go back to integers.
        self.floats = floats or (self.floats and not self.loaded.keys() <= good.keys())
        return False

    def rows(self):
        if self.mode != "merge":
            return [row for old in self.loaded.values() for row in old.rows()]
        ordered = [self.loaded[name] for name in NAMES if name in self.loaded]
        return list({row["k"]: row for old in ordered for row in old.rows()}.values())


class Interrupted(BaseException):
    pass


def interrupt():
    raise Interrupted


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

    # Hypothesis picks the steps. Its own early values are too plain for so few examples, so the
    # details come from a generator that it seeds.
    @initialize(random=st.randoms(use_true_random=True))
    def start(self, random):
        self.random = random
        self.on_missing = None if self.mode == "append" else random.choice([None, "keep", "delete"])
        self.model = Model(self.mode, self.on_missing)
        for name in random.sample(NAMES, 2):
            self.publish_one(name, "plain")
        self.run()

    def perhaps_run(self):
        if self.random.random() < 0.6:
            self.run()

    def publish_one(self, name, shape):
        self.serial += 1
        keys = self.random.sample(range(1, 6), self.random.choice([0, 2, 2, 2, 4]))
        self.write(name, Content(self.serial, tuple(keys), shape))

    def write(self, name, content):
        if name in self.files:
            self.earlier[name] = self.files[name]
        self.files[name] = content
        (self.folder / name).write_text(content.text())

    @rule()
    def publish(self):
        shape = self.random.choice(["plain"] * 3 + ["broken"])
        self.publish_one(self.random.choice(NAMES), shape)
        self.perhaps_run()

    @rule()
    def change_columns(self):
        self.publish_one(self.random.choice(NAMES), self.random.choice(["wider", "fractions"]))
        self.perhaps_run()

    @precondition(lambda self: self.earlier)
    @rule()
    def revert(self):
        name = self.random.choice(sorted(self.earlier))
        if self.earlier[name] not in self.files.values():
            self.write(name, self.earlier[name])
            self.perhaps_run()

    @precondition(lambda self: self.files)
    @rule()
    def delete(self):
        name = self.random.choice(sorted(self.files))
        del self.files[name]
        (self.folder / name).unlink()
        self.perhaps_run()

    @precondition(lambda self: self.files)
    @rule()
    def rename(self):
        name, to = self.random.choice(sorted(self.files)), self.random.choice(NAMES)
        self.files[to] = self.files.pop(name)
        (self.folder / name).rename(self.folder / to)
        self.perhaps_run()

    @rule()
    def edit_code(self):
        self.code = (self.random.randint(1, 3), self.random.choice(["total", "amount"]))
        self.perhaps_run()

    @rule()
    def lose_table(self):
        if self.table not in self.database.tables():
            return
        drop = self.random.random() < 0.5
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

    @rule()
    def fail_mid_load(self):
        """Two like changes: one counts a load's statements, and the next is stopped at one."""
        name, counter = self.random.choice(NAMES), AtStatement()
        self.publish_one(name, "plain")
        self.run(counter)
        self.publish_one(name, "plain")
        number = self.random.randint(counter.count // 2, counter.count)
        with suppress(Interrupted, ketl.RunFailed):
            self.pipeline().run(progress=AtStatement(number, interrupt))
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
    def just_run(self):
        self.run()

    def run(self, progress=None):
        broken = {name for name, content in self.files.items() if content.shape == "broken"}
        try:
            report = self.pipeline().run(progress=progress)
        except ketl.RunFailed as failed:
            report = failed.report
        asks = self.model.run(self.files, self.code)
        subjects = {failure.subject for failure in report.failures}
        # A new type shows only once the files are read, and so do broken files.
        subjects -= broken if asks else set()
        assert subjects == ({self.table} if asks else broken), report.failures
        exists = self.table in self.database.tables()
        assert bag(self.database.table(self.table) if exists else []) == bag(self.model.rows())
        if not (broken or asks) and self.random.random() < 0.3:
            assert not any(table.count("loaded") for table in self.pipeline().plan().tables)


@pytest.mark.parametrize("mode", ["sync", "merge", "append", "replace"])
def test_the_table_equals_the_model_after_every_run(database, mode):
    machine = seed(f"{database.kind} {mode}")(lambda: History(database, mode))
    run_state_machine_as_test(
        machine,
        settings=settings(
            max_examples=HISTORIES or (8 if database.kind == "sqlite" else 2),
            stateful_step_count=12,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.parametrize("mode", ["sync", "merge", "append", "replace"])
def test_values_and_types_equal_a_first_runs(database, mode):
    # Each database plays other histories.
    count, first = (6, 0) if database.kind == "sqlite" else (1, 10 * KINDS.index(database.kind))
    assert check_first_runs(DatabaseSite(database), mode, count, first)
