"""One table's part of a run: plan it, read its files, and describe the change."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

from ketl.errors import KetlError, LoadError
from ketl.files import CachedFile, Identity, digest
from ketl.ledger import Entry, Ledger
from ketl.load.destination import FileLoad, RepeatedKey, TableChange
from ketl.plan.entries import new_entry
from ketl.plan.model import COMBINED, Chain, Facts, Load, Plan, RoutedFile, version_of
from ketl.plan.planner import plan
from ketl.plan.units import needs_rebuild
from ketl.rows import Rows, Seed
from ketl.run.facts import unreadable
from ketl.run.routing import Table
from ketl.run.runner import OnRows, Reading, Result, TaskRunner
from ketl.run.schemas import Decision, Schemas, error_pages, is_hooked, profile_loads
from ketl.settings import overrides, suggest
from ketl.transform.transformer import splitter_of


class TableLoad:
    def __init__(
        self,
        table: Table,
        files: Sequence[RoutedFile],
        ledger: Ledger,
        facts: Facts,
        schemas: Schemas,
        runner: TaskRunner,
    ) -> None:
        self.table, self.files, self.ledger = table, files, ledger
        self.destination = table.opened.destination
        self.plan: Plan = plan(files, ledger, facts)
        self._facts, self._schemas, self._runner = facts, schemas, runner
        self._decision = Decision(dict(ledger.schemas))
        # What reading has given so far, by the id of the load.
        self.rows: dict[int, list[Rows]] = {}
        self._entries: dict[int, Entry] = {}
        self.failed: dict[Identity, tuple[Load, KetlError]] = {}

    @property
    def failures(self) -> list[tuple[str, KetlError]]:
        """Each failure that concerns this table so far, with its subject."""
        files = [*unreadable(self.table, self.ledger), *self.plan.refusals]
        files += [(load.file, error) for load, error in self.failed.values()]
        found = [(file.label, error) for file, error in files]
        found += [(x.url, x.error) for _, x in self.table.feeds if x.error]
        return [*found, (self.table.name, self.plan.blocked)] if self.plan.blocked else found

    @cached_property
    def reads(self) -> set[str]:
        """The keys of what its hooks have read before, or are likely to query."""
        queried = self._runner.inputs.queried(self.table.chains, self.table.name)
        return queried | {key for key, _ in self.ledger.inputs}

    def follow(self, keys: Collection[str], foreseen: bool = False) -> None:
        """Plan again, now that the run has written these inputs, or in a dry run would have."""
        inputs = self._runner.inputs
        inputs.look_again(keys, foreseen)
        self._replan(changed_inputs=inputs.changed(self.table.chains, self.ledger.inputs))

    def retain(self, stage: bool = True) -> None:
        """Tell the runner which files will be needed, and how other machines can stage them."""
        loads, stager = self.plan.loads, None
        remote = stage and self._runner.is_remote
        if remote and loads and self.destination.capabilities.stages_from_workers:
            self.table.opened.prepare_scratch()
            stager = self.destination.for_workers(self.table.name)
        for load in loads:
            for file, chain in load.routed.reads:
                if load.routed.combines:
                    self._runner.retain((self.table.key, "combine"), file)
                self._runner.prefetch(chain[0], file)
            staging = partial(stager.stage, self.table.name, load.id) if stager else None
            self._runner.retain(self.table.key, load.file, staging)

    def release(self) -> None:
        self._runner.release(self.table.key)
        self._runner.release((self.table.key, "combine"))
        self.rows = {}
        self.table.opened.rest()

    def read(self, stage: bool = True) -> None:
        """Read the plan's files, and plan again for as long as that teaches anything new."""
        # A rebuild that an earlier run could not do is due even if no file has changed.
        while self.plan.commits or (not self.failures and self._add_rebuild()):
            if self.plan.incomplete:
                return
            loads = self.plan.loads
            self.retain(stage)
            self._runner.inputs.digests(self.table.chains, self.table.name)
            # Chunks that no hook will change can go to the destination while reading goes on.
            plain = [load for load in loads if _is_plain(load.routed)]
            profiles = profile_loads(loads, self._runner, self._stager(plain) if stage else None)
            if self._fail([*error_pages(loads, profiles, self.ledger)]):
                continue
            self._decision = self._schemas.decide(self.plan, self._facts, profiles)
            if self._fail(self._convert(loads, self._stager(loads) if stage else None)):
                continue
            self._entries = self._new_entries(loads)
            if not (self._add_outdated() or self._add_rebuild()):
                return

    def look_ahead(self) -> None:
        """Add the files that new ones would bring into the plan, calling no hook."""
        if not self.plan.commits and not self.failures:
            self._add_rebuild()
        while self.plan.commits and len(self.plan.removed) < len(self.ledger.entries):
            loads = self.plan.loads
            if any(overrides(chain[0], "read") for x in loads for _, chain in x.routed.reads):
                break
            self.retain(stage=False)
            profiles = profile_loads(loads, self._runner, None)
            self._decision = self._schemas.decide(self.plan, self._facts, profiles)
            if not (self._add_outdated() or self._foresee_rebuild(loads)):
                break

    def _foresee_rebuild(self, loads: Sequence[Load]) -> bool:
        """Which columns a hook will give cannot be known without calling it."""
        if not all(_is_plain(load.routed) for load in loads) or self._convert(loads, None):
            return False
        self._entries = self._new_entries(loads)
        return self._add_rebuild()

    def _fail(self, failures: Sequence[tuple[Load, KetlError]]) -> bool:
        """A file that has failed has no say, so what was learned with it no longer holds."""
        if not failures:
            return False
        self.failed |= {load.file.identity: (load, error) for load, error in failures}
        files = {load.file.identity: load.file for load, _ in failures}
        failed, none = {**self._facts.failed, **files}, frozenset[int]()
        self._replan(failed=failed, outdated=none, misread=none, rebuild=False)
        return True

    def _add_outdated(self) -> bool:
        facts, decision = self._facts, self._decision
        if more := decision.outdated - facts.outdated:
            self._replan(outdated=facts.outdated | more, misread=facts.misread | decision.misread)
        return bool(more)

    def _add_rebuild(self) -> bool:
        capabilities = self.destination.capabilities
        if capabilities.frozen or not capabilities.renews_columns:
            return False
        if due := needs_rebuild(self.plan, self.ledger, self._facts, self._entries.values()):
            self._replan(rebuild=True)
        return due

    def _replan(self, **learned: object) -> None:
        self._facts = replace(self._facts, **learned)  # type: ignore[arg-type]
        self.plan = plan(self.files, self.ledger, self._facts)

    def _stager(self, loads: Sequence[Load]) -> OnRows | None:
        if not self.destination.capabilities.stages_early:
            return None
        ids = {load.file.identity: load.id for load in loads}
        return lambda file, rows: file.identity in ids and self._stage(ids[file.identity], rows)

    def _stage(self, id: int, rows: Rows) -> Rows:
        self.table.opened.prepare_scratch()
        return self.destination.stage(self.table.name, id, rows)

    def _convert(
        self, loads: Sequence[Load], on_rows: OnRows | None
    ) -> list[tuple[Load, KetlError]]:
        readings = self._decision.readings
        made = make_rows(self.table.key, loads, readings, self._seed, self._runner, on_rows)
        failures = []
        self.rows = {}
        for load in loads:
            try:
                self.rows[load.id] = self._checked(load, made[load.id])
            except KetlError as error:
                failures.append((load, error))
        return failures

    def _seed(self, load: Load, route: int) -> Seed:
        """Where a file lies counts only if its name does not tell it from the table's others."""
        file, mode = load.file, self.destination.mode
        source = file.source if len(self._sources[file.label]) > 1 else ""
        version = version_of(file) if mode.keeps_versions else None
        return Seed(digest(file.label, source, version, route), collapses=bool(mode.key))

    @cached_property
    def _sources(self) -> Mapping[str, set[str]]:
        sources = defaultdict(set)
        for file in (*(x.file for x in self.files), *(x.file for x in self.ledger.entries)):
            sources[file.label].add("" if file.source.startswith(COMBINED) else file.source)
        return sources

    def _checked(self, load: Load, made: Sequence[Result]) -> list[Rows]:
        for file in {file.identity: file for file, _ in load.routed.reads}.values():
            file.check_unchanged()
        good = []
        for rows in made:
            if isinstance(rows, KetlError):
                raise rows
            for name in self.destination.mode.key if rows.count else ():
                if name not in rows.columns:
                    raise LoadError(
                        f"{load.file.label} was not loaded into {self.table.name}: it lacks the "
                        f"key column {name!r}. {suggest(name, rows.columns)}"
                    )
            good.append(_less_empty_newcomers(rows, load.extends) if load.extends else rows)
        return good

    def _new_entries(self, loads: Sequence[Load]) -> dict[int, Entry]:
        inputs, entries = cache(self._runner.inputs.of), {}
        for load in loads:
            summaries = self._decision.summaries.get(load.file.identity, frozenset())
            read = inputs(load.routed.every_chain, self.table.name)
            entries[load.id] = new_entry(load, self._facts, self.rows[load.id], read, summaries)
        return entries

    def located(self, error: KetlError) -> KetlError:
        """A repeated key of this table, with the lines that have it."""
        if not isinstance(error, RepeatedKey) or error.table != self.table.name:
            return error
        first, second = error.files
        found = self._lines(second, error.key)
        if first.identity == second.identity and first.sha256 == second.sha256:
            return error.at(*found) if len(found) == 2 else error
        earlier = self._lines(first, error.key)
        return error.at(next(iter(earlier), None), next(iter(found), None))

    def _lines(self, file: CachedFile, key: Mapping[str, object]) -> list[int]:
        from ketl.transform.faults import attempt
        from ketl.transform.lines import lines_with

        for routed in self.files:
            same = (routed.file.identity, routed.file.sha256) == (file.identity, file.sha256)
            if same and routed.chains and not routed.combines:
                found = attempt(file.label, lines_with, routed.chains[0][0], routed.file, key)
                return [] if isinstance(found, KetlError) else found
        return []

    def change(self) -> tuple[TableChange, list[list[FileLoad]]]:
        """What to commit, and its loads by unit."""
        self.table.opened.prepare_scratch()
        units = [[self._file_load(load) for load in unit] for unit in self.plan.units]
        change = TableChange(
            destination=self.destination,
            ledger=self.ledger,
            loads=[load for unit in units for load in unit],
            removals=self.plan.removals,
            updates=self.plan.updates,
            schemas=self._decision.schemas,
            incomplete=bool(self.failures),
            whole=self.plan.whole,
            renew=self.plan.renew,
        )
        return change, units

    def _file_load(self, load: Load) -> FileLoad:
        made = self.rows[load.id]
        if self.destination.capabilities.stages_early:
            made = [rows if rows.staged else self._stage(load.id, rows) for rows in made]
        return FileLoad(self._entries[load.id], load.file, made, load.replaces, bool(load.extends))


def _less_empty_newcomers(rows: Rows, entry: Entry) -> Rows:
    """A null in place of an object is a column only in an increment that lacks such objects."""
    known = {name for name, *_ in entry.columns or ()}
    columns = {n: each for n, each in rows.columns.items() if n in known or each.kind != "null"}
    return replace(rows, columns=columns)


def _is_plain(routed: RoutedFile) -> bool:
    return len(routed.chains) == 1 and not is_hooked(routed.chains[0])


def make_rows(
    user: object,
    loads: Sequence[Load],
    readings: Mapping[int, Reading],
    seed_of: Callable[[Load, int], Seed],
    runner: TaskRunner,
    on_rows: OnRows | None,
) -> dict[int, list[Result]]:
    """Each load's rows, with one result for each of its routes."""
    made: dict[int, list[Result]] = {load.id: [] for load in loads}
    alike: dict[tuple[Chain, Reading], list[Load]] = defaultdict(list)
    for load in loads:
        routed = load.routed
        if routed.combines:
            splits = splitter_of((*routed.combines[0][1], *routed.chains[0]))
            seed = seed_of(load, 0) if splits else None
            made[load.id].append(runner.combined(user, routed, readings[load.id], seed))
        else:
            for chain in routed.chains:
                alike[chain, readings[load.id]].append(load)
    for (chain, reading), some in alike.items():
        files = [load.file for load in some]
        if splitter_of(chain):
            seeds = [seed_of(load, load.routed.chains.index(chain)) for load in some]
            results = runner.split(user, chain, files, reading, seeds)
        else:
            results = runner.rows(user, chain, files, reading, on_rows)
        for load, result in zip(some, results, strict=True):
            made[load.id].append(result)
    return made
