"""Markdown tables of the recorded results, and of the targets that they meet or miss."""

import json
import operator
from statistics import median

from benchmarks.contestants import CONTESTANTS, DATABASES
from benchmarks.workloads import WORKLOADS

TIMES = "×"
OWN = {"sqlite": "`.import`", "postgres": r"`\copy`", "duckdb": "`COPY`", "mariadb": "`LOAD DATA`"}
NAMES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "duckdb": "DuckDB", "mariadb": "MariaDB"}
OF_OWN = {"sqlite": 1.15, "postgres": 1.7, "duckdb": 1.7, "mariadb": 1.5}
OVER_DLT = {"postgres": 2, "duckdb": 1.6}
STEPS = ("first", "rerun", "imports", "one changed", "one at a time")
TESTS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


class Results:
    """For each workload, database and contestant, what the latest invocation measured."""

    def __init__(self, path, scale):
        self.scale, self.latest = scale, {}
        for line in path.read_text().splitlines() if path.exists() else []:
            result = json.loads(line)
            if result["scale"] == scale:
                key = result["workload"], result["database"], result["contestant"]
                kept = [r for r in self.latest.get(key, []) if r["started"] == result["started"]]
                self.latest[key] = [*kept, result]

    def error(self, *key):
        return next((r["error"] for r in self.latest.get(key, []) if "error" in r), None)

    def values(self, field, workload, database, who="ketl", step="first"):
        if self.error(workload, database, who):
            return []
        return [
            r[field] for r in self.latest.get((workload, database, who), []) if r["step"] == step
        ]

    def seconds(self, *key, **more):
        values = self.values("seconds", *key, **more)
        return median(values) if values else None

    def megabytes(self, *key, **more):
        return max(self.values("megabytes", *key, **more), default=None)


def _ratio(top, bottom):
    return top / bottom if top and bottom else None


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _measurements(results, workload):
    for database in DATABASES:
        for who in CONTESTANTS:
            key = workload, database, who
            name = OWN[database] if who == "own" else who
            if results.error(*key):
                yield [NAMES[database], name, "**failed**", "", "", "", ""]
            for step in STEPS:
                if not (values := results.values("seconds", *key, step)):
                    continue
                own = step == "first" and results.seconds(workload, database, "own")
                label = {"first": name, "imports": "`import pandas, sqlalchemy`"}
                yield [
                    NAMES[database],
                    label.get(step, f"{name}, {step}"),
                    f"{median(values):.2f}",
                    f"{min(values):.2f} to {max(values):.2f}" if len(values) > 1 else "",
                    str(len(values)),
                    f"{median(values) / own:.2f}" if own else "",
                    f"{results.megabytes(*key, step):.0f}",
                ]


def _targets(results, database):
    """Each is a measure, a workload, the figure reached or None, a test, a limit and a unit."""

    def seconds(workload, who="ketl", step="first"):
        return results.seconds(workload, database, who, step)

    for workload in ("census", "single", "text", "census10", "single10", "text10"):
        mine = seconds(workload)
        own = _ratio(mine, seconds(workload, "own"))
        yield f"First load / {OWN[database]}", workload, own, "at most", OF_OWN[database], TIMES
        if database == "sqlite":
            polars = _ratio(mine, seconds(workload, "polars"))
            yield "First load / polars", workload, polars, "under", 1, TIMES
        if database in OVER_DLT:
            ways = filter(None, [seconds(workload, "dlt"), seconds(workload, "dlt-adbc")])
            dlt = _ratio(min(ways, default=None), mine)
            yield (
                "dlt at its fastest / first load",
                workload,
                dlt,
                "at least",
                OVER_DLT[database],
                TIMES,
            )
    for workload, limit in (("census", 1), ("small", 2)):
        rerun = _ratio(seconds(workload, step="rerun"), seconds(workload, step="imports"))
        yield "Rerun / `import pandas, sqlalchemy`", workload, rerun, "at most", limit, TIMES
    share = _ratio(seconds("changed", step="one changed"), seconds("changed"))
    yield "One changed file / first load", "changed", share and 100 * share, "at most", 4, "%"
    small = _ratio(seconds("small"), seconds("census"))
    yield "Small files / the same rows in 8", "small", small, "at most", 3, TIMES
    overlap = _ratio(seconds("http", step="one at a time"), seconds("http"))
    yield "One download at a time / default", "http", overlap, "at least", 6, TIMES
    for workload in ("census", "single", "text"):
        large = f"{workload}10"
        peaks = {name: results.megabytes(name, database) for name in (workload, large)}
        # DuckDB's cache is in the same process, and cannot be told from ketl's memory.
        if database != "duckdb":
            for name, peak in peaks.items():
                yield "Peak memory", name, peak, "under", 500, "MB"
            growth = _ratio(peaks[large], peaks[workload])
            yield "Peak memory at ten times the input", large, growth, "at most", 1.2, TIMES
        slowing = _ratio(seconds(large), seconds(workload))
        yield "Time at ten times the input", large, slowing, "at most", 11, TIMES


def markdown(results):
    parts = []
    header = ["Database", "Contestant", "Median s", "Range", "Runs", "× own loader", "Peak MB"]
    for name, workload in WORKLOADS.items():
        if rows := list(_measurements(results, name)):
            parts += [f"### `{name}`: {workload.describe(results.scale)}", _table(header, rows)]
    rows = [
        [
            NAMES[database],
            measure,
            f"`{workload}`",
            f"{figure:.{0 if unit == 'MB' else 2}f} {unit}",
            f"{test} {limit} {unit}",
            "met" if TESTS[test](figure, limit) else "**missed**",
        ]
        for database in DATABASES
        for measure, workload, figure, test, limit, unit in _targets(results, database)
        if figure is not None
    ]
    if rows:
        header = ["Database", "Measure", "Workload", "Reached", "Target", "Result"]
        parts += ["### Targets", _table(header, rows)]
    if parts and results.scale != 1:
        parts.append(f"These ran at scale {results.scale:g}. The targets are for scale 1.")
    return "\n\n".join(parts) or f"There are no results at scale {results.scale:g} yet."
