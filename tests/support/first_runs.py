"""Random histories in which types, formats and inputs change, checked against first runs.

A site is where tables go, so any destination can take part: see `check_first_runs`.
"""

import itertools
import os
import random
import shutil
from pathlib import Path

import pandas as pd

import ketl
from tests.support.projects import put

HISTORIES = int(os.environ.get("KETL_TEST_HISTORIES", "0"))
NAMES = ["1.tsv", "2.tsv", "9.tsv", "10.tsv"]
# For each column, the ways in which one file may fill it. Each settles or upsets the others.
SPELLINGS = {
    "amount": ["1.234", "2.345.678", "17", "0.5"],
    "day": ["04/07/2031", "23/07/2031", "07/23/2031", "2031-07-04"],
    "x": ["N/A", "", "5", "2.5"],
}


class DatabaseSite:
    def __init__(self, database):
        self.database = database

    def loader(self, table, **settings):
        return ketl.DatabaseLoader(self.database.url, table=table, **settings)

    def rows(self, table):
        """Dicts of values as the driver gives them, whose types show the columns' types."""
        return self.database.table(table) if table in self.database.tables() else []


class Priced(ketl.Transformer):
    by: int = 1

    def transform(self, frame, file):
        rate = int(pd.read_csv("rates.csv")["rate"][0])
        return frame.assign(
            twice=frame["x"] * 2,
            label=frame["x"].map(str, na_action="ignore").astype("str"),
            total=frame["k"] * self.by * rate * self.lookup("tax")["tax"][0],
        )

    lookups = {"tax": ketl.Extractor("tax.csv") >> ketl.Transformer()}


def bag(rows):
    """With each value's type, so that 1 differs from 1.0, and with the columns that are null."""
    return sorted(sorted((name, repr(value)) for name, value in row.items()) for row in rows)


class History:
    def __init__(self, site, mode, seed):
        self.site, self.mode, self.random = site, mode, random.Random(f"{mode} {seed}")
        self.table, self.counter = f"t{seed}", itertools.count(1)
        self.root = Path(f"{mode}-{seed}").absolute()
        self.hooked, self.by = self.random.random() < 0.6, 1
        self.steps, self.compared = [], 0
        (self.root / "release0").mkdir(parents=True)
        os.chdir(self.root / "release0")
        put("rates.csv", "rate\n1\n")
        put("tax.csv", "tax\n1\n")
        self.publish()
        self.publish()

    @property
    def files(self):
        return sorted(Path("in").glob("*.tsv"))

    def free_name(self):
        """In "append" an earlier version stays, which no first run could give."""
        taken = {path.name for path in self.files}
        free = [name for name in NAMES if name not in taken]
        return self.random.choice(free or [f"{next(self.counter) + 10}.tsv"])

    def publish(self):
        fresh = self.mode == "append"
        name = self.free_name() if fresh else self.random.choice(NAMES)
        cells = {column: self.random.choice(ways) for column, ways in SPELLINGS.items()}
        cells |= {"serial": next(self.counter)} | (
            {"note": "n"} if self.random.random() < 0.3 else {}
        )
        lines = ["\t".join(["k", *cells])]
        lines += [
            "\t".join(map(str, [k, *cells.values()])) for k in self.random.sample(range(6), 2)
        ]
        put(f"in/{name}", "\n".join(lines) + "\n")

    def delete(self):
        if len(self.files) > 1:
            self.random.choice(self.files).unlink()

    def break_and_mend(self):
        path = self.random.choice(self.files)
        text = path.read_text()
        path.write_text(text + '7\t"8\n')
        self.publish()
        self.run(self.table)
        if path.read_text().endswith('"8\n'):
            path.write_text(text)

    def copy_then_delete(self):
        """How a bucket moves a file, with a run in between."""
        path = self.random.choice(self.files)
        if self.run(self.table).ok:
            shutil.copy(path, Path("in", self.free_name()))
            self.run(self.table)
            path.unlink()

    def edit_code(self):
        self.by += 1

    def change_input(self):
        name, column = self.random.choice([("rates.csv", "rate"), ("tax.csv", "tax")])
        put(name, f"{column}\n{next(self.counter)}\n")

    def move_project(self):
        moved = self.root / f"release{next(self.counter)}"
        Path.cwd().rename(moved)
        os.chdir(moved)

    def pipeline(self, table):
        settings = {"mode": self.mode} | ({"key": "k"} if self.mode == "merge" else {})
        loader = self.site.loader(table, on_missing="delete", **settings)
        transformer = Priced(by=self.by) if self.hooked else ketl.Transformer()
        name = f"{Path.cwd().name}/{table}"
        return ketl.Pipeline(ketl.Extractor("in/") >> transformer >> loader, name=name)

    def run(self, table):
        try:
            return self.pipeline(table).run()
        except ketl.RunFailed as failed:
            return failed.report

    def check(self):
        report = self.run(self.table)
        empty = f"{self.table}_{next(self.counter)}"
        first = self.run(empty)
        story = (self.steps, {path.name: path.read_text() for path in self.files})
        if not report.ok:
            # Only history can refuse what a first run takes, by keeping numbers from becoming text.
            reasons = " ".join(failure.message for failure in report.failures)
            assert not first.ok or "does not fit" in reasons, (reasons, story)
        elif first.ok:
            assert bag(self.site.rows(self.table)) == bag(self.site.rows(empty)), story
            assert not any(table.files for table in self.pipeline(self.table).plan().tables), story
            self.compared += 1
        else:
            # Only history can settle what a first run refuses, by an earlier file's format.
            assert all("nothing settles" in failure.message for failure in first.failures), story

    def play(self, steps):
        moves = [self.publish] * 3 + [self.copy_then_delete, self.move_project]
        if self.mode != "append":
            moves += [self.delete, self.break_and_mend]
            moves += [self.edit_code, self.change_input] * self.hooked
        play_moves(self, moves, steps)


def play_moves(history, moves, steps):
    """Make random moves, note them in the history's `steps`, and `check` it after most."""
    history.check()
    for _ in range(steps):
        move = history.random.choice(moves)
        history.steps.append(move.__name__)
        move()
        if history.random.random() < 0.7:
            history.check()


def check_first_runs(site, mode, histories, first_seed=0):
    """A site has `loader(table, **settings)` and `rows(table)`, and no relative path."""
    start, compared, end = Path.cwd(), 0, first_seed + (HISTORIES or histories)
    # A few more are played if first runs have refused every set of files so far.
    for seed in range(first_seed, end + 3):
        if seed >= end and compared:
            break
        try:
            history = History(site, mode, seed)
            history.play(6)
            compared += history.compared
        finally:
            os.chdir(start)
    return compared
