"""A register whose snapshots come late, change, break and go, checked against a model."""

import random
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import ketl
from tests.support.first_runs import play_moves
from tests.support.interrupting import AtStatement

DATES = ["2031-01-01", "2031-01-02", "2031-01-03", "2031-01-03T12", "2031-01-05", "2031-01-06"]


def as_time(value):
    """A window's start or end, however the driver gives it, in UTC."""
    time = datetime.fromisoformat(str(value))
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def windows_of(snapshots, tracked):
    """[row, start, end] for each state, from rows by key by time."""
    windows, current = [], {}
    for time, rows in sorted(snapshots.items()):
        for key, window in list(current.items()):
            if key not in rows or any(rows[key].get(n) != window[0].get(n) for n in tracked):
                current.pop(key)[2] = time
        for key in rows.keys() - current.keys():
            current[key] = [rows[key], time, None]
            windows.append(current[key])
    return windows


class Edited(ketl.Transformer):
    suffix: str = ""

    def transform(self, frame, file):
        return frame.assign(v=frame["v"] + self.suffix)


def interrupt():
    raise KeyboardInterrupt


class Register:
    def __init__(self, database, track, seed):
        self.database, self.track, self.table = database, track, f"t{seed}"
        self.random = random.Random(f"{database.kind} {track} {seed}")
        self.folder = Path(self.table)
        self.folder.mkdir()
        # The rows of each file that counts, and the names of those that can no longer be read.
        self.files, self.vanished = {}, set()
        self.suffix, self.steps = "", []

    def publish(self):
        """Part a has the low keys and part b the high ones, so that a snapshot repeats none."""
        date, part = self.random.choice(DATES), self.random.choice("aab")
        if any(name[:-5] == date for name in self.vanished):
            return
        names = ["id", "v", "note", *["extra"] * (self.random.random() < 0.2 and not self.vanished)]
        keys = self.random.sample(range(4) if part == "a" else range(4, 7), 2)
        values = {"v": ["x", "x", "y"], "note": ["n", None], "extra": ["e"]}
        rows = [{n: self.random.choice(values.get(n, [key])) for n in names} for key in keys]
        lines = [names, *(["" if v is None else str(v) for v in row.values()] for row in rows)]
        name = f"{date}{part}.csv"
        (self.folder / name).write_text("".join(",".join(line) + "\n" for line in lines))
        self.files[name] = rows

    def remove(self):
        if len(self.files) > 1 and not self.vanished:
            name = self.random.choice(sorted(self.files))
            del self.files[name]
            (self.folder / name).unlink()

    def vanish(self):
        """Only a whole row from a snapshot's one file can be had without that file."""
        name = self.random.choice(sorted(self.files))
        alone = sum(other[:-5] == name[:-5] for other in self.files) == 1
        if alone and not self.track and len(self.files) > len(self.vanished) + 1:
            self.run()
            self.vanished.add(name)
            (self.folder / name).unlink(missing_ok=True)
            shutil.rmtree(".ketl")

    def break_and_mend(self):
        path = self.random.choice(sorted(self.folder.iterdir()))
        text = path.read_text()
        rest = "," * (text.partition("\n")[0].count(",") - 1)
        path.write_text(text + self.random.choice(['9,"open\n', f",x{rest}\n"]))
        with suppress(ketl.RunFailed):
            self.run()
            raise AssertionError(f"{path} was taken")
        path.write_text(text)

    def publish_beside_a_broken_file(self):
        self.publish()
        self.break_and_mend()

    def edit(self):
        if not self.vanished:
            self.suffix += "!"

    def be_interrupted(self):
        self.publish()
        with suppress(KeyboardInterrupt):
            self.run(progress=AtStatement(self.random.randint(5, 30), interrupt, True))

    def run(self, **options):
        source = ketl.Source(url=f"{self.folder}/", pattern=r"(?P<date>.+)[ab]\.csv")
        settings = {"mode": "history", "key": "id", "as_of": "{date}", "track": self.track}
        on_missing = "keep" if self.vanished else "delete"
        loader = ketl.DatabaseLoader(
            self.database.url, table=self.table, on_missing=on_missing, **settings
        )
        flow = ketl.Extractor(source) >> Edited(suffix=self.suffix) >> loader
        return ketl.Pipeline(flow, name=self.table).run(**options)

    def check(self):
        report, snapshots = self.run(), {}
        for name, rows in self.files.items():
            edited = {row["id"]: row | {"v": row["v"] + self.suffix, "path": name} for row in rows}
            snapshots.setdefault(as_time(name[:-5]), {}).update(edited)
        names = ["id", "v", "note"]
        names += ["extra"] * any("extra" in rows[0] for rows in self.files.values())
        expected = [
            (*map(row.get, [*names, "path"]), start, end)
            for row, start, end in windows_of(snapshots, [self.track] if self.track else names)
        ]
        found = self.database.rows(
            f"SELECT {', '.join(f't.{name}' for name in names)}, path, valid_from, valid_to "
            f"FROM {self.table} t LEFT JOIN _ketl_files f ON f.id = t._ketl_file"
        )
        story = (self.steps, self.files)
        timed = any("T" in name for name in self.files)
        assert all((len(str(row[-2])) > 10) == timed for row in found), story
        found = [(*row, as_time(start), end and as_time(end)) for *row, start, end in found]
        assert sorted(found, key=repr) == sorted(expected, key=repr), story
        spare = {*self.database.columns(self.table)} - {*names, "valid_from", "valid_to"}
        # A column goes only if every file can be read again.
        assert self.vanished or not spare, story
        assert report.tables[0].table_rows == len(expected), story

    def play(self, steps):
        moves = [self.publish] * 4 + [self.remove, self.remove, self.vanish, self.edit]
        moves += [self.publish_beside_a_broken_file, self.be_interrupted]
        for _ in range(3):
            self.publish()
        play_moves(self, moves, steps)
        self.check()
        assert not self.run().tables[0].count("loaded")
