"""Write a small release in the Bureau's layout. Every number in it is MADE UP."""

import csv
import itertools
import random
import sys
from pathlib import Path

YEARS = range(2014, 2024)
DIMENSIONS = {
    "st": ("st", ["01", "06", "36"]),
    "met": ("metro", ["M", "N"]),
    "sec": ("sector", ["11", "31-33", "72"]),
    "fa": ("fage", ["a) 0", "b) 1", "c) 2", "l) Left Censored"]),
}
TABLES = ["", "_fa", "_met", "_sec", "_st", "_sec_fa", "_st_sec_fa", "_st_met_sec_fa"]
NOTICE = "The files here imitate the Business Dynamics Statistics. Every number is made up.\n"


def counts(chance):
    """One cell of the finest table. The coarser tables add these up."""
    firms = chance.randint(1, 90)
    estabs = firms + chance.randint(0, 20)
    emp = estabs * chance.randint(8, 20)
    entries_and_exits = [chance.randint(0, firms // 4) for _ in range(2)]
    return [
        firms,
        estabs,
        emp,
        *entries_and_exits,
        *(chance.randint(0, emp // 9) for _ in range(4)),
    ]


def measures(firms, estabs, emp, entries, exits, births, growth, deaths, decline):
    created, destroyed = births + growth, deaths + decline
    net = created - destroyed
    denom = emp - net // 2

    def rate(part, whole=denom):
        return f"{100 * part / whole:.3f}"

    return {
        "firms": firms,
        "estabs": estabs,
        "emp": emp,
        "denom": denom,
        "estabs_entry": entries,
        "estabs_entry_rate": rate(entries, estabs),
        "estabs_exit": exits,
        "estabs_exit_rate": rate(exits, estabs),
        "job_creation": created,
        "job_creation_births": births,
        "job_creation_continuers": growth,
        "job_creation_rate_births": rate(births),
        "job_creation_rate": rate(created),
        "job_destruction": destroyed,
        "job_destruction_deaths": deaths,
        "job_destruction_continuers": decline,
        "job_destruction_rate_deaths": rate(deaths),
        "job_destruction_rate": rate(destroyed),
        "net_job_creation": net,
        "net_job_creation_rate": rate(net),
        "reallocation_rate": rate(created + destroyed - abs(net)),
        "firmdeath_firms": exits,
        "firmdeath_estabs": exits,
        "firmdeath_emp": deaths,
    }


def rows(cells, codes):
    groups = {}
    for (year, *values), cell in cells.items():
        place = dict(zip(DIMENSIONS, values, strict=True))
        groups.setdefault((year, *(place[code] for code in codes)), []).append(cell)
    for key, group in groups.items():
        row = measures(*map(sum, zip(*group, strict=True)))
        if row["firms"] < 3:
            row = dict.fromkeys(row, "D")
        elif "a) 0" in key:
            # A firm in its first year has no jobs to lose.
            row |= {name: "X" for name in row if "destruction" in name or "death" in name}
        columns = ["year", *(DIMENSIONS[code][0] for code in codes)]
        yield dict(zip(columns, key, strict=True)) | row


def write(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "MADE-UP.txt").write_text(NOTICE)
    chance = random.Random(0)
    places = itertools.product(YEARS, *(values for _, values in DIMENSIONS.values()))
    cells = {place: counts(chance) for place in places}
    for table in TABLES:
        found = list(rows(cells, table.split("_")[1:]))
        with (folder / f"bds2023{table}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(found[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(found)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python sample.py FOLDER")
    write(Path(sys.argv[1]))
