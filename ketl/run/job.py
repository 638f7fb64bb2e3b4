"""One table's part of a run: plan it, make its rows, and publish them."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ketl.errors import KetlError
from ketl.files import CachedFile, digest
from ketl.load.ledger import Change, Delivery, Entry, Ledger
from ketl.rows import Rows
from ketl.run.absence import Absences
from ketl.run.families import families
from ketl.run.notices import notices
from ketl.run.plan import COMBINED, Load, Plan, Rules, Wanted, plan_table
from ketl.run.production import Made, Producer, key_of
from ketl.run.results import FileReport, Reason, TableReport
from ketl.run.routes import Chain
from ketl.run.targets import Target, Versions
from ketl.settings import overrides
from ketl.transform.transformer import Transformer, schema_settings
from ketl.versions import settings_version


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Job:
    def __init__(self, target: Target, versions: Versions) -> None:
        self.target = target
        self.report = TableReport(
            target.table, target.outlet.place, merged=target.outlet.loader._mode == "merge"
        )
        # Each failure that concerns this table, with its subject.
        self.failures: list[tuple[str, KetlError]] = []
        self.wanted = versions.wanted(target)
        self.ledger = Ledger(target.table)
        self.plan = Plan()
        self._versions = versions
        self._force = False

    def make_plan(self, pipeline: str, force: bool, prune: bool) -> None:
        target, loader = self.target, self.target.outlet.loader
        on_missing = "delete" if prune else loader.on_missing
        absence = Absences(target, self._versions)
        rules = Rules(pipeline, loader._mode, on_missing, force, absence, os.path.exists)
        self.plan = plan_table(self.ledger, self.wanted, rules)
        self._force = force and self.plan.renew
        self.report.unchanged = self.plan.unchanged
        self.report.total_rows = sum(entry.rows for entry in self.ledger.entries)
        for entry, reason in self.plan.kept:
            self._note(entry.file, "kept", reason, entry.rows)
        for file, error in self._unreadable():
            self._fail(file, None, error)
        for _, listing in target.feeds:
            if listing.error:
                self.failures.append((listing.url, listing.error))
        if self.plan.blocked:
            self.failures.append((target.table, self.plan.blocked))

    def _unreadable(self) -> list[tuple[CachedFile, KetlError]]:
        found = {id(error): (file, error) for file, error in self.target.failed}
        # An archive that failed cannot say which members it has, but the ledger can.
        if any(listing.failed for _, listing in self.target.feeds):
            loaded = {(entry.source, entry.path): entry for entry in self.ledger.entries}
            for _, listing in self.target.feeds:
                for remote, error in listing.failed:
                    if entry := loaded.get((listing.url, remote.path)):
                        found.setdefault(id(error), (entry.file, error))
        return [*found.values(), *self.plan.refusals]

    @property
    def held(self) -> bool:
        """Whether a failure so far means that the table must stay as it is."""
        return self.plan.blocked is not None or (self.plan.whole and bool(self.failures))

    @property
    def to_load(self) -> list[Wanted]:
        return [] if self.held else [load.wanted for load in self.plan.loads]

    def foretell(self) -> None:
        """Report the plan as if it had been carried out."""
        for load in self.plan.loads:
            self._note(load.wanted.file, "held" if self.held else "loaded", load.reason)
        for entry, reason in self.plan.removals:
            self._note(entry.file, "held" if self.held else "removed", reason, entry.rows)

    def carry_out(self, producer: Producer, pipeline: str, run: str) -> None:
        for load, error in [] if self.held else [*notices(self.plan, self.ledger, producer)]:
            self.plan.loads.remove(load)
            self._fail(load.wanted.file, load.reason, error)
        made, readings = self.produce(producer, self.to_load)
        time, deliveries = now(), {}
        for load, rows in zip(self.plan.loads, made, strict=False):
            if isinstance(rows, KetlError):
                self._fail(load.wanted.file, load.reason, rows)
                continue
            counts = sum(r.count for r in rows), sum(len(r.rejects) for r in rows)
            entry = load.entry(pipeline, run, time, *counts)
            deliveries[load.id] = Delivery(entry, load.wanted.file, rows, load.replaces)
        removals = self._attach_removals(deliveries)
        refused: Mapping[int, KetlError] = {}
        work = deliveries or removals or self.plan.amendments or self.ledger.untidy
        if work and not self.held:
            change = Change(
                ledger=self.ledger,
                deliveries=list(deliveries.values()),
                removals=removals,
                amendments=self.plan.amendments,
                readings=readings,
                whole=self.plan.whole,
                renew=self.plan.renew,
            )
            refused = self.target.outlet.publish(change)
        self._account(deliveries, removals, refused)

    def produce(
        self, producer: Producer, wanted: Sequence[Wanted]
    ) -> tuple[list[list[Rows] | KetlError], dict[str, Any]]:
        """Each file's rows by route, or its first error; and the readings to record."""
        if not wanted:
            return [], dict(self.ledger.readings)
        recorded = {} if self._force else dict(self.ledger.readings)
        if self.plan.renew:
            in_use = {self._reading_key(route.transformers[0]) for route, _ in self.target.feeds}
            recorded = {k: one for k, one in recorded.items() if k.partition(":")[0] in in_use}
        made: list[list[Made]] = [[] for _ in wanted]
        known = {key.partition(":")[2] for key in recorded} - {""}
        for family, members in families(self.target.outlet.loader, producer, wanted, known).items():
            readings = self._decide(producer, [wanted[i] for i in members], family, recorded)
            by_chain: dict[Chain, list[int]] = defaultdict(list)
            for i in members:
                if wanted[i].inputs:
                    made[i].append(producer.combined(wanted[i], readings))
                else:
                    for chain in wanted[i].chains:
                        by_chain[chain].append(i)
            for chain, positions in by_chain.items():
                results = producer.rows(chain, [wanted[i].file for i in positions], readings)
                for i, result in zip(positions, results, strict=True):
                    made[i].append(result)
        return [_settled(one, rows) for one, rows in zip(wanted, made, strict=True)], recorded

    def _decide(
        self, producer: Producer, wanted: Sequence[Wanted], family: str, recorded: dict[str, Any]
    ) -> dict[Transformer, Any]:
        """Survey every file, and settle the types once for transformers that read alike."""
        from ketl.transform import steps

        files: dict[Transformer, dict[Any, CachedFile]] = defaultdict(dict)
        for file, chain in reads(wanted):
            files[chain[0]][key_of(file)] = file
        pools: dict[str, list[Transformer]] = defaultdict(list)
        for transformer in files:
            pools[self._reading_key(transformer) + (family and f":{family}")].append(transformer)
        readings: dict[Transformer, Any] = {}
        for key, pool in pools.items():
            surveys = [s for t in pool for s in producer.surveys(t, list(files[t].values()))]
            if good := [survey for survey in surveys if not isinstance(survey, KetlError)]:
                recorded[key] = steps.decide(good, [], recorded.get(key), keep_types=True)
            readings |= dict.fromkeys(pool, recorded.get(key))
        return readings

    def _reading_key(self, transformer: Transformer) -> str:
        """Recorded types hold until something changes that could give other ones."""
        own_reader = overrides(transformer, "read")
        settings = settings_version(transformer, schema_settings(transformer))
        return digest(settings, own_reader and self._versions.of(transformer))[:16]

    def _attach_removals(self, deliveries: dict[int, Delivery]) -> list[Entry]:
        """Rows that make way for others go only together with a successor's arrival."""
        removals: list[Entry] = []
        displaced: list[Entry] = []
        for entry, reason in self.plan.removals:
            waits = reason != "vanished" and (self.plan.loads or self.failures)
            (displaced if waits and not self.plan.whole else removals).append(entry)
        if displaced and deliveries:
            sources = {entry.source for entry in displaced}
            heir = min(deliveries.values(), key=lambda d: d.entry.source not in sources)
            deliveries[heir.entry.id] = replace(heir, replaces=[*heir.replaces, *displaced])
        return removals

    def _account(
        self,
        deliveries: Mapping[int, Delivery],
        removals: Sequence[Entry],
        refused: Mapping[int, KetlError],
    ) -> None:
        loads: dict[int, Load] = {load.id: load for load in self.plan.loads}
        for id, error in refused.items():
            self._fail(loads.pop(id).wanted.file, None, error)
        failed = {(file.file, file.url) for file in self.report.files if file.state == "failed"}
        gone = [] if self.held else list(removals)
        for id, load in loads.items():
            file = load.wanted.file
            if id in deliveries and not self.held:
                delivery = deliveries[id]
                gone += delivery.replaces
                self.report.total_rows += delivery.entry.rows
                noted = self._note(file, "loaded", load.reason, delivery.entry.rows)
                noted.rejected = delivery.entry.rejected
                noted.notes = list(dict.fromkeys(n for rows in delivery.rows for n in rows.notes))
                rejects = [reject for rows in delivery.rows for reject in rows.rejects[:3]]
                noted.notes += [f"rejected line {r.line}: {r.reason}" for r in rejects]
            elif (file.label, file.url) not in failed:
                self._note(file, "held", load.reason)
        self.report.total_rows -= sum(entry.rows for entry in gone)
        ids = {entry.id for entry in gone}
        for entry, reason in self.plan.removals:
            if not entry.source.startswith(COMBINED):
                self._note(entry.file, "removed" if entry.id in ids else "held", reason, entry.rows)

    def _fail(self, file: CachedFile, reason: Reason | None, error: KetlError) -> None:
        self.failures.append((file.label, error))
        self._note(file, "failed", reason)

    def _note(
        self, file: CachedFile, state: Any, reason: Reason | None, rows: int = 0
    ) -> FileReport:
        self.report.files.append(FileReport(file.label, file.url, state, reason, rows))
        return self.report.files[-1]


def reads(wanted: Sequence[Wanted]) -> list[tuple[CachedFile, Chain]]:
    """Each file that must be read to make these, with the chain that reads it."""
    return [pair for one in wanted for pair in one.inputs or [(one.file, c) for c in one.chains]]


def _settled(one: Wanted, made: list[Made]) -> list[Rows] | KetlError:
    try:
        for file in [file for file, _ in one.inputs] or [one.file]:
            file.check_unchanged()
    except KetlError as error:
        return error
    errors = [result for result in made if isinstance(result, KetlError)]
    return errors[0] if errors else [result for result in made if isinstance(result, Rows)]
