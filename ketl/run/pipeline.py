"""The object that users run."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ketl.columns import unify
from ketl.errors import DefinitionError, HookError, KetlError, StateError, calling
from ketl.extract import extract
from ketl.extract.listing import Listing
from ketl.ledger import Ledger
from ketl.load.loader import Loader
from ketl.load.templates import child_name
from ketl.progress import Progress
from ketl.redact import scrub_error
from ketl.rows import Rows, as_table
from ketl.run.destinations import open_destinations
from ketl.run.results import Report, RunFailed, TableReport
from ketl.run.routes import parts_in, routes_of
from ketl.run.run import Options, Run
from ketl.settings import as_list, secrets_of, suggest
from ketl.sources.runtime import Batch, check_batches
from ketl.sources.source import Source
from ketl.state import history
from ketl.state.home import Home
from ketl.wiring import Wirable

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("ketl.run")


class Pipeline:
    """Routes from extractors to loaders, run together.

    Hooks: `on_success(report)` and `on_failure(report)`, as methods or as keywords.
    """

    name: str = ""
    extra: Mapping[str, Any] = {}
    # All of a run's tables in one database change together or not at all.
    atomic: bool = False

    def __init__(
        self,
        *wirings: Wirable,
        name: str | None = None,
        extra: Mapping[str, Any] | None = None,
        atomic: bool | None = None,
        **hooks: Callable[[Report], object] | None,
    ) -> None:
        self.routes = routes_of(wirings)
        default_name, folder = _caller()
        # Two projects may come by one default name. A chosen name holds wherever its file lies.
        self._folder = None if name or self.name else folder
        self.name = name or self.name or default_name
        self.extra = extra or self.extra
        self.atomic = self.atomic if atomic is None else atomic
        if not isinstance(self.atomic, bool):
            raise DefinitionError(f"Pipeline: `atomic` must be true or false, not {self.atomic!r}.")
        for key, hook in hooks.items():
            if key not in ("on_success", "on_failure"):
                hint = suggest(key, ["name", "extra", "atomic", "on_success", "on_failure"])
                raise DefinitionError(f"Pipeline has no setting {key!r}. {hint}")
            if hook:
                setattr(self, key, hook)

    def on_success(self, report: Report) -> None:
        """Called after a run that left every table current."""

    def on_failure(self, report: Report) -> None:
        """Called after a run in which something failed."""

    def run(
        self,
        *batches: Batch,
        force: bool = False,
        prune: bool = False,
        only: str | Sequence[str] = (),
        where: Mapping[str, object] | None = None,
        offline: bool = False,
        wait: bool | float = False,
        timeout: float | None = None,
        workers: int = 1,
        executor: Executor | None = None,
        progress: Progress | None = None,
    ) -> Report:
        """Bring every table up to date. If anything fails, load the rest and raise RunFailed."""
        if workers < 1 or (timeout is not None and timeout <= 0):
            raise DefinitionError("workers must be at least 1, and timeout above 0.")
        options = self._options(
            batches,
            only,
            where,
            force=force,
            prune=prune,
            offline=offline,
            timeout=timeout,
            workers=workers,
            executor=executor,
            progress=progress or Progress(),
        )
        home = Home()
        run = Run(self.name, self.routes, home, options)
        try:
            with home, home.lock(self.name, wait):
                self._record(home, run.load())
        except StateError as error:
            run.reporter.fail(self.name, error)
            self._tell_failure(run.report)
            raise
        report = run.report
        if not report.ok:
            self._tell_failure(report)
            raise RunFailed(report) from report.failures[0].error
        try:
            self._tell("on_success", report)
        except (KetlError, SystemExit) as error:
            if isinstance(error, SystemExit) and not error.code:
                raise
            # The run was recorded first, since the hook may look at the history.
            exited = HookError("on_success ended the run with sys.exit(). Raise an error.")
            run.reporter.fail("on_success", error if isinstance(error, KetlError) else exited)
            with home:
                self._record(home, report)
            self._tell_failure(report)
            raise
        return report

    def _record(self, home: Home, report: Report) -> None:
        try:
            history.record(home.meta, self.name, report.to_json())
        except (KetlError, OSError) as error:
            log.error("This run is missing from the history: %s", error)

    def _tell_failure(self, report: Report) -> None:
        try:
            self._tell("on_failure", report)
        except KetlError as error:
            log.error("%s", error)  # The run's own failure matters more.

    def _tell(self, hook: str, report: Report) -> None:
        try:
            with calling(self, hook):
                getattr(self, hook)(report)
        except KetlError as error:
            scrub_error(error, self._secrets())
            raise

    def plan(
        self,
        *batches: Batch,
        force: bool = False,
        prune: bool = False,
        only: str | Sequence[str] = (),
        where: Mapping[str, object] | None = None,
        offline: bool = False,
    ) -> Report:
        """What `run` would do, and why. Files are fetched, and destinations are only read."""
        options = self._options(batches, only, where, force=force, prune=prune, offline=offline)
        with Home() as home:
            return Run(self.name, self.routes, home, options).dry_run()

    def preview(
        self,
        rows: int = 10,
        *batches: Batch,
        only: str | Sequence[str] = (),
        where: Mapping[str, object] | None = None,
        offline: bool = False,
    ) -> dict[str, pd.DataFrame]:
        """The first rows of each table-to-be. Every file is read, since each bears on the types."""
        frames: dict[str, pd.DataFrame] = {}

        def show(table: TableReport, made: Sequence[Rows]) -> None:
            family = {table.name: [*made]}
            for path, child in (pair for each in made for pair in each.children.items()):
                family.setdefault(child_name(table.name, path), []).append(child)
            for name, own in family.items():
                key = f"{name} ({table.destination})" if name in frames else name
                frames[key] = _head(own, rows)

        options = self._options(batches, only, where, offline=offline)
        with Home() as home:
            report = Run(self.name, self.routes, home, options).preview(show)
        if not report.ok:
            raise RunFailed(report) from report.failures[0].error
        return frames

    def listings(self, offline: bool = False) -> list[Listing]:
        """What each source lists now. Nothing is fetched."""
        extractors = list(dict.fromkeys(route.extractor for route in self.routes))
        with Home() as home:
            found = extract(extractors, home, offline=offline, fetch=False)
        return [listing for listings in found for listing in listings]

    def ledgers(self) -> list[tuple[Loader, Ledger]]:
        """This pipeline's tables, as their destinations know them."""
        found: dict[tuple[str, str], tuple[Loader, Ledger]] = {}
        with Home() as home, open_destinations(self.routes, self.name, home.folder) as every:
            for loader, opened in every.items():
                opened.read_ledgers()
                if opened.error:
                    scrub_error(opened.error, self._secrets())
                    raise opened.error
                found |= {(opened.place, name): (loader, x) for name, x in opened.ledgers.items()}
        return list(found.values())

    def history(self) -> list[Report]:
        """Earlier runs, oldest first."""
        with Home() as home:
            return [Report.from_json(run) for run in history.runs(home.meta, self.name)]

    def _secrets(self) -> set[str]:
        return {secret for part in parts_in(self.routes) for secret in secrets_of(part)}

    def _options(
        self,
        batches: Sequence[Batch],
        only: str | Sequence[str],
        where: Mapping[str, object] | None,
        **rest: Any,
    ) -> Options:
        check_batches(batches, [part for part in parts_in(self.routes) if isinstance(part, Source)])
        conditions = {key: str(value) for key, value in (where or {}).items()}
        own = self._secrets(), self.atomic, self._folder
        return Options(batches, *own, as_list(only), conditions, **rest)

    def __repr__(self) -> str:
        return f"Pipeline(name={self.name!r})"


def pipeline_secrets(pipeline: Pipeline) -> set[str]:
    """Values to mask wherever they turn up."""
    return pipeline._secrets()


def _head(made: Sequence[Rows], count: int) -> pd.DataFrame:
    from ketl.frames import to_frame

    columns, frame = unify(rows.columns for rows in made), to_frame(as_table(made, count))
    frame.attrs["types"] = {name: column.kind for name, column in columns.items()}
    frame.attrs["notes"] = list(dict.fromkeys(note for rows in made for note in rows.notes))
    return frame


def _caller() -> tuple[str, Path]:
    """The name and folder of the code that builds a pipeline.

    The name is `folder/stem` for a file, however it is run, and dotted for a package's module.
    """
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("ketl."):
        frame = frame.f_back
    scope = frame.f_globals if frame else {}
    # A notebook has no file, so its folder stands in.
    path = Path(scope.get("__file__") or "notebook").absolute()
    folder = path.resolve().parent
    if scope.get("__package__") and scope.get("__spec__"):
        return str(scope["__spec__"].name), folder
    return f"{folder.name}/{path.stem}", folder
