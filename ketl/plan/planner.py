"""`plan(files, ledger, facts)`: the one place that decides which work is due."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ketl.errors import KetlError
from ketl.files import CachedFile, Identity, is_partial
from ketl.ledger import Entry, Ledger
from ketl.plan import guards
from ketl.plan.model import (
    COMBINED,
    Facts,
    Load,
    Missing,
    Plan,
    Project,
    Reason,
    RoutedFile,
    Version,
    version_of,
)
from ketl.plan.units import arrange, snapshot_of
from ketl.transform.names import folder_columns

# After these, old and new rows must not be seen together, and columns are decided anew.
_EDITS = ("forced", "code changed", "input changed", "mode changed")


def plan(files: Sequence[RoutedFile], ledger: Ledger, facts: Facts) -> Plan:
    """`files` are in natural order, with the outputs of combine() last."""
    return _Planner(files, ledger, facts).plan()


class _Planner:
    def __init__(self, files: Sequence[RoutedFile], ledger: Ledger, facts: Facts) -> None:
        self.files, self.ledger, self.facts, self.mode = files, ledger, facts, facts.mode
        self.earlier_mode = ledger.mode if ledger.entries and ledger.mode else facts.mode
        self.converts = self.mode.converts_from(self.earlier_mode)
        self.loads: dict[Identity, Load] = {}
        self.updates = {entry.id: entry for entry in ledger.scrubbed}
        # Entries that stay, and whose files could be read again.
        self.current: dict[int, tuple[Entry, RoutedFile]] = {}
        self.unchanged = 0
        self.incomplete: list[Identity] = []
        self.departures: list[tuple[Entry, Reason]] = []
        self.kept: list[tuple[Entry, Reason]] = []
        self.reverted: list[Entry] = []
        self.refusals: list[tuple[CachedFile, KetlError]] = []
        # Why the table must be left alone. The first reason is told.
        self.blocks: list[KetlError | None] = [facts.blocked]

    def plan(self) -> Plan:
        facts, ledger = self.facts, self.ledger
        entries: dict[Identity, list[Entry]] = defaultdict(list)
        for entry in ledger.entries:
            entries[entry.identity].append(entry)
        earlier: list[Entry] = []
        for routed in self.files:
            earlier += self._plan_file(routed, entries.get(routed.file.identity, ()))

        missing = [entry for entry in ledger.entries if entry.id in facts.missing]
        combined = [entry for entry in missing if entry.source.startswith(COMBINED)]
        staying = self._plan_missing([e for e in missing if not e.source.startswith(COMBINED)])
        self._follow_rotated(earlier)
        combines = bool(combined) or any(routed.combines for routed in self.files[-1:])
        if combines and not self.mode.keeps_versions:
            self._plan_combined(combined, staying)
        for entry in ledger.entries if facts.outdated else ():
            if entry.id in facts.outdated:
                self._update(entry, outdated=True)

        loads = [*self.loads.values()]
        edited = any(
            load.reason in _EDITS or any(map(self._has_lost_history, load.replaces))
            for load in loads
        )
        due = Plan(
            updates=tuple(self.updates.values()),
            whole=edited or combines or self.mode.exclusive or self.mode != self.earlier_mode,
            renew=edited,
            incomplete=tuple(self.incomplete),
            unchanged=self.unchanged,
            departures=tuple(self.departures),
            kept=tuple(self.kept),
            reverted=tuple(self.reverted),
            refusals=tuple(self.refusals),
        )
        self.blocks += [
            guards.namesake(ledger, facts, due),
            guards.shared_table(ledger, facts, loads, due),
            guards.irreplaceable(self.files, ledger, facts, loads, due),
            None if self.converts else guards.unconverted(ledger, facts, loads, due),
        ]
        due = replace(due, blocked=next(filter(None, self.blocks), None))
        return arrange(due, loads, self.current, ledger, facts)

    # Files that are there

    def _plan_file(self, routed: RoutedFile, own: Sequence[Entry]) -> list[Entry]:
        """Returns the file's other versions that stay in the table."""
        file, lost = routed.file, self.ledger.lost
        if is_partial(file):
            self._plan_increment(routed, own)
            return []
        if not own:
            self.loads[file.identity] = Load(routed, "new")
            return []
        version, keeps = version_of(file), self.mode.keeps_versions
        same = edit = None
        for entry in reversed(own):
            same = entry if version_of(entry) == version and entry.id not in lost else same
            edit = self._edit(entry, routed) or edit

        reason: Reason | None = None
        if edit and not keeps:
            reason = edit
        elif same is None:
            reason = "rows missing" if any(version_of(e) == version for e in own) else "changed"
        elif len(own) > 1 and not keeps:
            reason = "changed"  # They are the versions that an earlier mode kept.
        elif self._is_outdated(same) and not self._edit(same, routed):
            reason = "rows missing" if same.id in self.ledger.damaged else "types changed"
        elif file.increment and file.increment.position is not None:
            reason = "refreshed"  # Its version covers only its latest records.

        project = self._project(own)
        # On another machine, the same bytes are all that can show a move.
        far = project == "other" and own[0].host != self.facts.host
        if reason is None and same and (project != "other" or far):
            adopt = project == "this" or (far and own[0].origin not in self.facts.folders)
            self._leave_alone(routed, own, same, adopt)
        elif project != "this":
            clash = guards.clash(self.ledger.table, routed, own[0], self.facts)
            self.refusals.append((file, clash))
        elif reason:
            replaces = [e for e in own if not keeps or e is same or e.id in lost]
            self.loads[file.identity] = self._load(routed, reason, replaces)
            # Even if the load fails, none of a moved project's entries must stay behind.
            for entry in (e for e in own if e.id in self.facts.projects):
                self._adopt(entry, routed)
        return [e for e in own if e is not same and e.id not in lost] if keeps else []

    def _plan_increment(self, routed: RoutedFile, own: Sequence[Entry]) -> None:
        entry = own[0] if len(own) == 1 and own[0].id not in self.ledger.lost else None
        if not entry or self._edit(entry, routed) or self._is_outdated(entry):
            self.incomplete.append(routed.file.identity)
        elif version_of(entry) == version_of(routed.file):
            self._leave_alone(routed, own, entry, adopt=True)
        else:
            self.loads[entry.identity] = Load(routed, "changed", extends=entry)
            self.current[entry.id] = entry, routed

    def _edit(self, entry: Entry, routed: RoutedFile) -> Reason | None:
        """Why the entry's rows would differ today, even from the same file."""
        if not self.converts:
            return "mode changed"
        if self.facts.force:
            return "forced"
        if entry.code != routed.code:
            return "rows missing" if self._has_lost_history(entry) else "code changed"
        return "input changed" if entry.inputs and self._changed_inputs(entry) else None

    def _has_lost_history(self, entry: Entry) -> bool:
        """Its table has lost rows that entries share, and is redone as after an edit."""
        return not entry.code and entry.id in self.ledger.damaged

    def _changed_inputs(self, entry: Entry) -> str:
        """Names the first few, or is "" if there are none."""
        changed = (text for item, text in self.facts.changed_inputs.items() if item in entry.inputs)
        return " and ".join(sorted(changed)[:3])

    def _is_outdated(self, entry: Entry) -> bool:
        return entry.outdated or self.facts.rebuild or entry.id in self.facts.outdated

    def _load(self, routed: RoutedFile, reason: Reason, replaces: Sequence[Entry]) -> Load:
        inputs = self._changed_inputs(replaces[0]) if reason == "input changed" else ""
        return Load(routed, reason, tuple(replaces), detail=inputs and f"{inputs} changed")

    def _leave_alone(
        self, routed: RoutedFile, own: Sequence[Entry], same: Entry, adopt: bool
    ) -> None:
        if not self.mode.keeps_versions or not self._edit(same, routed):
            self.current[same.id] = same, routed
        for entry in own if adopt else ():
            self._adopt(entry, routed)
        if len(own) > 1 and any(entry.loaded_at > same.loaded_at for entry in own):
            self._update(same, loaded_at=self.facts.now, run=self.facts.run)
            self.reverted.append(same)
        else:
            self.unchanged += not self.facts.failed or same.identity not in self.facts.failed
        self._assume_inputs(same)

    def _assume_inputs(self, entry: Entry) -> None:
        """An entry of format 1 recorded none, so it is taken to have read today's."""
        if entry.summaries is None and not entry.inputs and self.facts.named_inputs:
            self._update(entry, inputs=self.facts.named_inputs)

    def _adopt(self, entry: Entry, routed: RoutedFile, vanished: bool = False) -> None:
        """Have the entry say what this pipeline would write in it now."""
        facts = self.facts
        said = entry.pipeline, entry.selector, entry.origin, entry.slot, entry.vanished
        today = facts.pipeline, routed.selector, routed.origin, routed.slot, vanished
        if said != today or entry.project != facts.project:
            self._update(entry, pipeline=facts.pipeline, project=facts.project)
            self._update(entry, host=facts.host, vanished=vanished)
            self._update(entry, selector=routed.selector, origin=routed.origin, slot=routed.slot)

    def _update(self, entry: Entry, **changes: object) -> None:
        self.updates[entry.id] = self.updates.get(entry.id, entry)._replace(**changes)  # type: ignore[arg-type]

    def _project(self, own: Sequence[Entry]) -> Project:
        """Whose file this is. --force settles a doubt, and so does taking the other's name."""
        facts = self.facts
        if not facts.projects or any(entry.id not in facts.projects for entry in own):
            return "this"
        found = facts.projects[own[0].id]
        claimed = found == "doubtful" or own[0].pipeline == facts.pipeline
        return "this" if facts.force and claimed else found

    # Files that are gone

    def _plan_missing(self, missing: Sequence[Entry]) -> list[Entry]:
        """Returns the entries that stay and cannot be read."""
        facts, arrivals = self.facts, self._arrivals() if missing else {}
        pruned = facts.prune and facts.on_missing != "keep"
        delete = pruned or facts.on_missing == "delete" or self.mode.exclusive
        staying = []
        for entry in missing:
            found, version = facts.missing[entry.id], version_of(entry)
            if found.reason is None:
                staying.append(entry)
            elif found.contested and not facts.force:
                # A clash of two files asks the same question, and holds back no other file.
                if not self.refusals:
                    self.blocks.append(guards.contested(self.ledger.table, entry))
            elif entry.id in self.ledger.lost:
                self.departures.append((entry, found.reason))
            elif arrivals.get(version):
                self._move(entry, arrivals[version].pop())
            elif self._was_copied(entry):
                self.departures.append((entry, "moved"))
            elif self.mode.keeps_versions:
                staying.append(entry)
            elif (delete and found.deletable) or (
                (found.reason == "superseded" or (found.left and not facts.on_missing))
                and not self._is_past(entry)
            ):
                self.departures.append((entry, found.reason))
            else:
                staying.append(entry)
                self.kept.append((entry, found.reason))
        if not (facts.on_missing or delete):
            undecided = [entry for entry, reason in self.kept if reason == "deselected"]
            self.blocks.append(guards.deselected(self.ledger.table, undecided))
        self._plan_kept()
        return staying

    def _is_past(self, entry: Entry) -> bool:
        """Whether it is of a snapshot that no file here is of. Later ones do not replace that."""
        snapshot = snapshot_of(self.mode, entry.file)
        return bool(snapshot and self.converts) and snapshot not in self._present_snapshots

    @cached_property
    def _present_snapshots(self) -> set[str | None]:
        return {snapshot_of(self.mode, routed.file) for routed in self.files}

    def _plan_kept(self) -> None:
        """An edit reaches a kept file through its cached copy, and otherwise needs a decision."""
        versions: dict[Identity, int] = defaultdict(int)
        for entry, _ in self.kept:
            versions[entry.identity] += 1
        unreachable = []
        for entry, reason in self.kept:
            routed = self.facts.missing[entry.id].routed
            if reason == "vanished" and routed:
                self._adopt(entry, routed, vanished=True)
                self._assume_inputs(entry)
            edit = routed and self._edit(entry, routed)
            if routed and _has_copy(self.facts.missing[entry.id]) and versions[entry.identity] == 1:
                if edit or self._is_outdated(entry):
                    load = self._load(routed, edit or "types changed", [entry])
                    self.loads[entry.identity] = replace(load, vanished=True)
                else:
                    self.current[entry.id] = entry, routed
            elif not self.converts or (routed and entry.rows and self._differs(entry, routed)):
                unreachable.append(entry)
        if self.facts.on_missing != "keep" or not self.converts:
            cause = self._cause(unreachable[0]) if unreachable else ""
            block = guards.unreachable(self.ledger.table, unreachable, cause, self.converts)
            self.blocks.append(block)
        for entry in unreachable:
            if not entry.outdated:
                self._update(entry, outdated=True)

    def _differs(self, entry: Entry, routed: RoutedFile) -> bool:
        edited = entry.code not in ("", routed.code) or bool(self._changed_inputs(entry))
        return edited or entry.id in self.facts.misread

    def _cause(self, entry: Entry) -> str:
        if entry.id in self.facts.misread:
            return "a column's type or format, which the new files bring,"
        return self._changed_inputs(entry) or "its code or settings"

    def _arrivals(self) -> dict[Version, list[Identity]]:
        """The loads that bring content under a name that did not have it, by that content."""
        arrivals = defaultdict(list)
        for identity, load in reversed(self.loads.items()):
            version = version_of(load.file)
            if not load.extends and all(version_of(entry) != version for entry in load.replaces):
                arrivals[version].append(identity)
        return arrivals

    def _was_copied(self, entry: Entry) -> bool:
        """Whether an earlier run loaded a copy of it, which is how a bucket moves a file."""
        times = self._twins.get(version_of(entry))
        return bool(times and times[-1] > entry.arrived_at and times.pop())

    @cached_property
    def _twins(self) -> dict[Version, list[str]]:
        """When each file that is there and loaded arrived, by content, earliest first."""
        present = {(routed.file.identity, version_of(routed.file)) for routed in self.files}
        twins = defaultdict(list)
        for entry in sorted(self.ledger.entries, key=lambda entry: entry.arrived_at):
            if (entry.identity, version := version_of(entry)) in present:
                twins[version].append(entry.arrived_at)
        return twins

    def _follow_rotated(self, earlier: Sequence[Entry]) -> None:
        """The table has `today.csv` already when that is renamed and a new one takes its place."""
        arrivals = self._arrivals() if earlier else {}
        for entry in earlier:
            if identities := arrivals.get(version_of(entry)):
                self._move(entry, identities.pop())
            elif self._was_copied(entry):
                self.departures.append((entry, "moved"))

    def _move(self, entry: Entry, identity: Identity) -> None:
        load = self.loads[identity]
        if self.mode.keeps_versions and folder_columns(entry.file) == folder_columns(load.file):
            # Nothing is redone, so the rows stay and take the new name.
            file = self.loads.pop(identity).file
            self._update(entry, source=file.source, path=file.path, member=file.member)
            newest = entry.loaded_at if load.reason == "new" else self.facts.now
            self._update(entry, url=file.url, loaded_at=newest)
            self._adopt(entry, load.routed)
            self.unchanged += 1
            return
        edit = None if self.mode.keeps_versions else self._edit(entry, load.routed)
        reason = edit or ("moved" if load.reason == "new" else None)
        self.loads[identity] = replace(
            load, reason=reason or load.reason, replaces=(*load.replaces, entry)
        )

    def _plan_combined(self, old: Sequence[Entry], staying: Sequence[Entry]) -> None:
        """A combined result cannot keep one file's rows and renew the others'."""
        if not staying:
            self.departures += [(entry, "superseded") for entry in old]
        elif (
            self.departures
            or self.ledger.lost
            or any(not load.routed.combines for load in self.loads.values())
        ):
            self.blocks.append(guards.incomplete_combine(self.ledger.table, staying))
        else:
            self.loads = {}


def _has_copy(missing: Missing) -> bool:
    """A combine() takes no copies: it holds its table until its files are back or pruned."""
    routed = missing.routed
    return bool(routed and routed.chains and routed.file.content is not None)
