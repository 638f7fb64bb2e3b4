"""The quick ways to read give what the slow ones do."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import ketl
from tests.support.reading import load

LINES = ["{n},Bern,7", "{n},,", '{n},"a,b",1', "{n},Zürich,2"]
ODD_LINES = [
    "code,place,count\n{n},Aby,2",
    '{n},"two\nlines",1',
    "",
    ",,",
    "{n},short",
    "{n},a,1,long",
    '{n},"open,1',
    "Total,,3",
    "Source: us,,",
    "id,town,crates",
    ",,14",
]


def small_file(rng, odd):
    lines = [rng.choice(LINES).format(n=n) for n in range(rng.randint(0, 4))]
    if odd and lines:
        lines.insert(rng.randint(1, len(lines)), odd.format(n=9))
    end = rng.choice(["\n", "\r\n", "\r"])
    head = rng.choice([[], ["Crates by town"]])
    return end.join([*head, "id,town,crates", *lines]) + rng.choice(["", end])


def outcome(table):
    """Each file's rows, state and notes, and the failures, when loaded by this table template."""
    database = f"{len(table)}.db"
    pipeline = ketl.Pipeline(
        ketl.Extractor(ketl.Source(url="in", pattern=r"(?P<n>\d+)\.csv"))
        >> ketl.Transformer(dtypes={"id": "string", "crates": "Int64"})
        >> ketl.DatabaseLoader(f"sqlite:///{database}", table=table),
        name=database,
    )
    try:
        report = pipeline.run()
    except ketl.RunFailed as failure:
        report = failure.report
    files = {f.file: (f.state, f.rows, f.notes) for t in report.tables for f in t.files}
    with closing(sqlite3.connect(database)) as connection:
        rows = [
            row
            for each in report.tables
            if each.rows
            for row in connection.execute(
                f"select id, town, crates from {each.name} order by rowid"
            )
        ]
    return files, rows, sorted(failure.message for failure in report.failures)


@pytest.mark.parametrize("odd", [None, *ODD_LINES])
def test_small_files_read_together_as_they_do_alone(odd):
    rng = random.Random(str(odd))
    Path("in").mkdir()
    for n in range(12):
        Path(f"in/{n}.csv").write_bytes(small_file(rng, odd if n % 4 == 1 else None).encode())
    together = outcome("t")
    assert together == outcome("t{n}")
    assert len(together[1]) > 5


@pytest.mark.parametrize("seed", range(4))
def test_plain_numbers_read_as_they_do_beside_a_padded_one(seed):
    rng = random.Random(seed)

    def number(odd):
        whole = str(rng.randrange(10 ** rng.randint(1, 15)))
        fraction = "." + str(rng.randrange(10**6)).zfill(6)[: rng.randint(1, 6)]
        text = rng.choice(["", "-"]) + whole + rng.choice(["", fraction]) * (odd % 2)
        return rng.choice(
            [text, "", "D", *["007", "1.", "-", "1-2", "1.2.3", "-0", ".5"][odd:][:1]]
        )

    columns = [[number(n % 12) for _ in range(6)] for n in range(60)]
    lines = [",".join(f"c{n}" for n in range(60)), *map(",".join, zip(*columns, strict=True))]
    text = "\n".join(lines) + "\n"
    reader = ketl.CSVTransformer(na_values=["D"], header=True, skip_initial_space=False)
    quick = load("a.csv", text + ",".join(["D"] * 60), reader)
    slow = load("a.csv", text + ",".join([" D"] * 60), reader)
    assert repr(quick.rows) == repr(slow.rows)
    assert {type(value) for row in quick.rows for value in row} >= {int, float, str}
