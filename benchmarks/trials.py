"""Runs each trial in an empty destination, checks what it loaded, and records every measurement."""

import compileall
import json
import shutil
import sys
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.commands import HERE
from benchmarks.measure import Wrong, measure
from benchmarks.sites import Servers, Site


class Trials(ExitStack):
    def __init__(self, options):
        super().__init__()
        self.failed = False
        self._options = options
        self._started = datetime.now(UTC).isoformat()
        self._servers = self.enter_context(Servers())
        checkouts = {"ketl": HERE.parent, "release": options.release}
        self._checkouts = {name: self._install(path) for name, path in checkouts.items() if path}

    def _install(self, checkout):
        """Copy ketl and compile it, as pip would, whether or not Python may write bytecode."""
        folder = self.enter_context(tempfile.TemporaryDirectory("", "ketl-", self._options.folder))
        packages = Path(folder, "site-packages")
        no_bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(checkout / "ketl", packages / "ketl", ignore=no_bytecode)
        compileall.compile_dir(packages, quiet=1)
        return packages

    def run(self, workload):
        trials = [trial for trial in workload.trials if self._is_chosen(trial)]
        # They take turns, so that a slow spell of the machine falls on all of them.
        for turn in range(1 if workload.once else self._options.repeats):
            trials = [t for t in trials if not (turn and t.needs) and self._run(workload, t)]

    def _is_chosen(self, trial):
        if trial.needs and not getattr(self._options, trial.needs):
            return False
        return any(fnmatch(trial.steps[0].name, glob) for glob in self._options.trials)

    def _run(self, workload, trial):
        step = trial.steps[0]
        try:
            with Site(workload, self._options, self._servers, self._checkouts) as site:
                site.open()
                for step in trial.steps:
                    if step.before:
                        step.before(site)
                    times = self._options.repeats if step.idle and workload.once else 1
                    results = [measure(step.command(site), site.folder) for _ in range(times)]
                    site.check()
                    for result in results:
                        self._record(workload, step, result | {"stored": site.stored()})
        except Wrong as error:
            self.failed = True
            self._record(workload, step, {"error": str(error)})
            for later in trial.steps[trial.steps.index(step) + 1 :]:
                self._record(workload, later, {"error": f"it follows {step.name}, which failed"})
            return False
        return True

    def _record(self, workload, step, result):
        figures = "{seconds:.2f} s, {cpu:.2f} s of CPU, {memory:.0f} MB"
        outcome = result.get("error") or figures.format(**result)
        print(f"{workload.name}: {step.name}: {outcome}", file=sys.stderr)
        key = {"started": self._started, "scale": self._options.scale}
        key |= {"workload": workload.name, "step": step.name}
        with self._options.results.open("a") as file:
            print(json.dumps(key | result), file=file)
