"""Decides what one table needs: a pure function of its files and its ledger."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ketl.errors import KetlError, LoadError
from ketl.files import CachedFile, Identity, canonical, digest
from ketl.load.ledger import Entry, Ledger
from ketl.run.results import Reason
from ketl.run.routes import Chain

# How the source of a combine()'s output starts.
COMBINED = "combine:"


@dataclass(frozen=True)
class Wanted:
    """A file whose rows belong in the table, with what its entry should say."""

    file: CachedFile
    code: str
    selector: str
    origin: str
    slot: str
    # One for each route. The output of a combine() has one, which starts at that transformer.
    chains: Sequence[Chain]
    # For the output of a combine(): each input, and the chain that leads up to it.
    inputs: Sequence[tuple[CachedFile, Chain]] = ()


class Absence(NamedTuple):
    """Why a loaded file is not wanted. None says that this run cannot know."""

    reason: Reason | None
    # It was a part of an archive or a split table, which is still there without it.
    left: bool = False
    # No source is in a state that should cost rows, such as listing nothing at all.
    deletable: bool = True


@dataclass(frozen=True)
class Rules:
    pipeline: str
    mode: str
    on_missing: str | None
    force: bool
    absence: Callable[[Entry], Absence]
    # Whether the folder that an entry came from is still on this machine.
    exists: Callable[[str], bool]


@dataclass
class Load:
    wanted: Wanted
    reason: Reason
    replaces: list[Entry]
    id: int = 0

    def entry(self, pipeline: str, run: str, now: str, rows: int, rejected: int) -> Entry:
        wanted, file = self.wanted, self.wanted.file
        return Entry(
            id=self.id,
            source=file.source,
            path=file.path,
            member=file.member,
            url=file.url,
            meta=json.loads(canonical(dict(file.meta))),
            sha256=file.sha256,
            size=file.size,
            code=wanted.code,
            selector=wanted.selector,
            pipeline=pipeline,
            origin=wanted.origin,
            slot=wanted.slot,
            run=run,
            loaded_at=now,
            rows=rows,
            rejected=rejected,
        )


@dataclass
class Plan:
    loads: list[Load] = field(default_factory=list)
    removals: list[tuple[Entry, Reason]] = field(default_factory=list)
    kept: list[tuple[Entry, Reason]] = field(default_factory=list)
    amendments: list[Entry] = field(default_factory=list)
    unchanged: int = 0
    refusals: list[tuple[CachedFile, KetlError]] = field(default_factory=list)
    # Why the table must be left alone.
    blocked: KetlError | None = None
    whole: bool = False
    renew: bool = False


def plan_table(ledger: Ledger, wanted: Sequence[Wanted], rules: Rules) -> Plan:
    plan = Plan()
    entries: dict[Identity, list[Entry]] = defaultdict(list)
    for entry in ledger.entries:
        entries[entry.identity].append(entry)
    # Names under which these files were loaded, in case the pipeline has been renamed.
    names = {rules.pipeline}
    earlier: list[Entry] = []
    for one in wanted:
        own = entries.pop(one.file.identity, [])
        names.update(entry.pipeline for entry in own)
        _plan_file(plan, ledger, one, own, rules)
        if rules.mode == "append":
            earlier += [entry for entry in own if version_of(entry) != version_of(one.file)]

    rest = [entry for own in entries.values() for entry in own]
    everyone = rules.mode == "replace"
    combined = [
        e for e in rest if e.source.startswith(COMBINED) and (everyone or e.pipeline in names)
    ]
    missing = [
        e
        for e in rest
        if not e.source.startswith(COMBINED) and (everyone or e.pipeline == rules.pipeline)
    ]
    staying = _plan_missing(plan, ledger, missing, rules)
    _follow_rotated(plan, [entry for entry in earlier if entry.id not in ledger.lost], rules)
    combines = bool(combined) or any(one.inputs for one in wanted)
    if combines and rules.mode != "append":
        _plan_combined(plan, ledger, combined, staying)

    plan.renew = any(load.reason in ("code changed", "forced") for load in plan.loads)
    plan.whole = plan.renew or combines or rules.mode == "replace"
    _number(plan, ledger, rules)
    return plan


def version_of(file: CachedFile | Entry) -> tuple[str, str]:
    return file.sha256, canonical(dict(file.meta)) if file.meta else ""


def _plan_file(plan: Plan, ledger: Ledger, one: Wanted, own: list[Entry], rules: Rules) -> None:
    version = version_of(one.file)
    same = next((e for e in own if version_of(e) == version and e.id not in ledger.lost), None)
    reason: Reason | None
    if not own:
        reason = "new"
    elif rules.mode != "append" and rules.force:
        reason = "forced"
    elif rules.mode != "append" and any(entry.code != one.code for entry in own):
        reason = "code changed"
    elif same is None:
        reason = "rows missing" if any(version_of(e) == version for e in own) else "changed"
    else:
        # Several entries are the history of an earlier "append" mode.
        reason = "changed" if len(own) > 1 and rules.mode != "append" else None

    other = next((entry for entry in own if entry.origin != one.origin), None)
    if reason is None:
        plan.unchanged += 1
        if not (other and rules.exists(other.origin)):
            plan.amendments += [new for e in own if (new := _adopted(e, one, rules)) is not e]
    elif other and (
        other.pipeline != rules.pipeline or (rules.exists(other.origin) and not rules.force)
    ):
        plan.refusals.append((one.file, _clash(ledger.table, one, other, rules)))
    elif rules.mode == "append":
        plan.loads.append(Load(one, reason, [e for e in own if e.id in ledger.lost]))
    else:
        plan.loads.append(Load(one, reason, own))


def _adopted(entry: Entry, one: Wanted, rules: Rules) -> Entry:
    """The entry as this pipeline would write it now; the same object if nothing differs."""
    now = (rules.pipeline, one.selector, one.origin, one.slot, False)
    if (entry.pipeline, entry.selector, entry.origin, entry.slot, entry.vanished) == now:
        return entry
    return replace(
        entry,
        pipeline=rules.pipeline,
        selector=one.selector,
        origin=one.origin,
        slot=one.slot,
        vanished=False,
    )


def _clash(table: str, one: Wanted, other: Entry, rules: Rules) -> KetlError:
    same_name = other.pipeline == rules.pipeline
    remedy = "run with --force" if same_name else f"give the pipeline name={other.pipeline!r}"
    return LoadError(
        f"{one.file.label}: table {table} already has a file of this name from {other.origin} "
        f"(pipeline {other.pipeline}), and this one is in {one.origin}. Give the source an "
        f"absolute URL or use another table. If the project has only moved, {remedy}."
    )


def _plan_missing(plan: Plan, ledger: Ledger, missing: list[Entry], rules: Rules) -> list[Entry]:
    """Settle the entries of files that are not wanted, and return those that stay."""
    arrivals = _arrivals(plan)
    delete = rules.on_missing == "delete" or rules.mode == "replace"
    staying, undecided = [], []
    for entry in missing:
        reason, left, deletable = rules.absence(entry)
        if reason is None:
            staying.append(entry)
        elif entry.id in ledger.lost:
            plan.removals.append((entry, reason))
        elif arrivals[version_of(entry)]:
            _move(plan, entry, arrivals[version_of(entry)].pop(), rules)
        elif rules.mode == "append":
            staying.append(entry)
        elif reason == "superseded" or (delete and deletable) or (left and not rules.on_missing):
            plan.removals.append((entry, reason))
        else:
            staying.append(entry)
            plan.kept.append((entry, reason))
            if reason == "vanished" and not entry.vanished:
                plan.amendments.append(replace(entry, vanished=True))
            if reason == "deselected" and rules.on_missing is None and not delete:
                undecided.append(entry)
    if undecided:
        plan.blocked = LoadError(
            f"Table {ledger.table} was left alone: it has rows from {_some(undecided)}, which the "
            'pipeline no longer selects. Set on_missing="delete" or "keep" on the loader, or run '
            "once with --prune to delete the rows of every file that is no longer listed."
        )
    return staying


def _arrivals(plan: Plan) -> dict[tuple[str, str], list[Load]]:
    """The loads that bring content under a name that did not have it, by that content."""
    arrivals = defaultdict(list)
    for load in reversed(plan.loads):
        version = version_of(load.wanted.file)
        if all(version_of(entry) != version for entry in load.replaces):
            arrivals[version].append(load)
    return arrivals


def _follow_rotated(plan: Plan, earlier: list[Entry], rules: Rules) -> None:
    """A history has `today.csv` already when that is renamed and a new one takes its place."""
    arrivals = _arrivals(plan)
    for entry in earlier:
        if arrivals[version_of(entry)]:
            plan.amendments = [other for other in plan.amendments if other.id != entry.id]
            _move(plan, entry, arrivals[version_of(entry)].pop(), rules)


def _move(plan: Plan, entry: Entry, load: Load, rules: Rules) -> None:
    if rules.mode == "append":
        # A history redoes nothing, so the rows stay and take the new name.
        file = load.wanted.file
        moved = replace(entry, source=file.source, path=file.path, member=file.member, url=file.url)
        plan.amendments.append(_adopted(moved, load.wanted, rules))
        plan.loads = [other for other in plan.loads if other is not load]
        plan.unchanged += 1
        return
    load.replaces.append(entry)
    if entry.code != load.wanted.code:
        load.reason = "code changed"
    elif load.reason == "new":
        load.reason = "moved"


def _plan_combined(plan: Plan, ledger: Ledger, old: list[Entry], staying: list[Entry]) -> None:
    """A combined result cannot keep one input's rows and renew the others'."""
    if not staying:
        plan.removals += [(entry, "superseded") for entry in old]
    elif plan.removals or ledger.lost or any(not load.wanted.inputs for load in plan.loads):
        plan.blocked = plan.blocked or LoadError(
            f"Table {ledger.table} was left alone: combine() needs all of its files, and this run "
            f'lacks {_some(staying)}. If they have gone for good, set on_missing="delete" on the '
            "loader or run once with --prune."
        )
    else:
        plan.loads = []


def _number(plan: Plan, ledger: Ledger, rules: Rules) -> None:
    """Ids come from names, so that they do not depend on the order in which files arrived."""
    taken = {entry.id for entry in ledger.entries}
    for load in plan.loads:
        file = load.wanted.file
        own = [entry.id for entry in load.replaces if entry.identity == file.identity]
        if own:
            load.id = own[0]
            continue
        version = version_of(file) if rules.mode == "append" else None
        load.id = int(digest(ledger.table, file.identity, version)[:13], 16)
        while load.id in taken:
            load.id += 1
        taken.add(load.id)


def _some(entries: Sequence[Entry]) -> str:
    names = ", ".join(entry.url or entry.file.label for entry in entries[:3])
    return f"{names} and {len(entries) - 3} more" if len(entries) > 3 else names
