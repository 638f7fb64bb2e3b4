"""Markdown tables of the recorded results, and of the targets that they meet or miss."""

import json
from statistics import median

UNITS = {"seconds": "{:.2f} s", "memory": "{:,.0f} MB at peak", "stored": "{:,.0f} MB stored"}


class Results:
    """For each workload and step, what the latest invocation measured."""

    def __init__(self, path, scale):
        self.scale, self._latest = scale, {}
        for line in path.read_text().splitlines() if path.exists() else []:
            result = json.loads(line)
            if result["scale"] == scale:
                key = f"{result['workload']}: {result['step']}"
                kept = [r for r in self._latest.get(key, []) if r["started"] == result["started"]]
                self._latest[key] = [*kept, result]

    def _runs(self, workload, step):
        return self._latest.get(step if ": " in step else f"{workload.name}: {step}", [])

    def failed(self, workload, step):
        return any("error" in run for run in self._runs(workload, step))

    def values(self, workload, step, figure):
        if self.failed(workload, step):
            return []
        return [run[figure] for run in self._runs(workload, step) if run[figure] is not None]

    def figure(self, workload, step, figure):
        """The median, or for memory the highest. None if it was not measured."""
        values = self.values(workload, step, figure)
        return (max if figure == "memory" else median)(values) if values else None


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _measurements(results, workload):
    for step in (step.name for trial in workload.trials for step in trial.steps):
        if results.failed(workload, step):
            yield [f"`{workload.name}`", step, "**failed**", "", "", "", ""]
        elif times := results.values(workload, step, "seconds"):
            yield [
                f"`{workload.name}`",
                step,
                f"{median(times):.2f}",
                f"{min(times):.2f} to {max(times):.2f}" if len(times) > 1 else "",
                str(len(times)),
                f"{results.figure(workload, step, 'cpu'):.2f}",
                f"{results.figure(workload, step, 'memory'):,.0f}",
            ]


def _judged(results, workload, target):
    """A row for the target, or None if a step that it needs was not measured."""
    spell = UNITS[target.figure].format
    reached = results.figure(workload, target.step, target.figure)
    if reached is None:
        return None
    row = [f"`{workload.name}`", f"{target.step}: {spell(reached)}", "", ""]
    if target.over:
        names = [target.over] if isinstance(target.over, str) else target.over
        others = {name: results.figure(workload, name, target.figure) for name in names}
        if None in others.values():
            return None
        best = min(others, key=others.get)
        reached /= others[best]
        row[2:] = f"{best}: {spell(others[best])}", f"{reached:.3g}"
    if target.at_most is None:
        return [*row, "", ""]
    return [*row, f"{target.at_most:.3g}", "met" if reached <= target.at_most else "**missed**"]


def markdown(results, workloads):
    measured = [row for workload in workloads for row in _measurements(results, workload)]
    if not measured:
        return f"There are no results at scale {results.scale:g} yet."
    judged = [_judged(results, each, target) for each in workloads for target in each.targets]
    parts = [
        _table(["Workload", "Step", "Median s", "Range", "Runs", "CPU s", "Peak MB"], measured),
        _table(
            ["Workload", "Measured", "Against", "Ratio", "At most", "Result"], filter(None, judged)
        ),
    ]
    if results.scale != 1:
        parts.append(f"These ran at scale {results.scale:g}. The targets are for scale 1.")
    return "\n\n".join(parts)
