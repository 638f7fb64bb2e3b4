"""The second half of planning: which of the loads that are due can go ahead, and with which."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ketl.columns import widen
from ketl.errors import KetlError
from ketl.files import CachedFile, digest
from ketl.ledger import ColumnTypes, Entry, Ledger, as_columns, common_types
from ketl.modes import Mode
from ketl.plan import guards
from ketl.plan.model import Facts, Load, Plan, RoutedFile, version_of

# Entries that stay and can be read again, by id.
Current = Mapping[int, tuple[Entry, RoutedFile]]


def arrange(due: Plan, loads: list[Load], current: Current, ledger: Ledger, facts: Facts) -> Plan:
    """Complete a plan with its units, removals and held loads."""
    if facts.failed:
        current = {id: pair for id, pair in current.items() if pair[0].identity not in facts.failed}
    snapshots = _Snapshots(loads, due, current, ledger, facts)
    loads = _numbered([*loads, *snapshots.reloads], ledger, facts)
    due = replace(
        due,
        updates=(*due.updates, *snapshots.marks),
        unchanged=due.unchanged - sum(not load.vanished for load in snapshots.reloads),
        refusals=(*due.refusals, *snapshots.refusals),
    )
    troubled = bool(facts.failed or facts.incomplete or due.refusals)
    if due.blocked or (due.whole and (troubled or snapshots.held)):
        return replace(due, updates=(), reverted=(), held=tuple(loads))

    units: dict[object, list[Load]] = defaultdict(list)
    held: list[Load] = []
    # Earliest first, so that a snapshot is read again after any that it follows has gone in.
    for snapshot, load in sorted(((snapshots.of(x.file), x) for x in loads), key=_by_snapshot):
        waits = load.file.identity in facts.failed or snapshot in snapshots.held
        (held if waits else units[snapshot or load.id]).append(load)

    removals = []
    for entry, reason in due.departures:
        snapshot = snapshots.of(entry.file)
        # Rows that make way for others go only together with a successor's arrival.
        displaced = reason in ("deselected", "superseded") and (loads or troubled)
        if snapshot in units:
            _attach(units[snapshot], entry)
        elif snapshot in snapshots.held:
            continue
        elif not displaced or due.whole:
            removals.append(entry)
        elif units:
            _attach(_successor(units.values(), entry), entry)

    chores = ledger.untidy or ledger.foreign or (ledger.mode or facts.mode) != facts.mode
    return replace(
        due,
        units=tuple(map(tuple, units.values())),
        removals=tuple(removals),
        whole=due.whole or facts.rebuild,
        renew=due.renew or facts.rebuild,
        commits=bool(units or removals or due.updates or chores),
        rereadable=frozenset(current),
        held=tuple(held),
    )


def _by_snapshot(pair: tuple[str | None, Load]) -> str:
    return pair[0] or ""


def _successor(units: Iterable[list[Load]], entry: Entry) -> list[Load]:
    units = [*units]
    return next((unit for unit in units if unit[0].file.source == entry.source), units[0])


def _attach(unit: list[Load], entry: Entry) -> None:
    unit[0] = replace(unit[0], replaces=(*unit[0].replaces, entry))


class _Snapshots:
    """The files of a snapshot are read together, so a change to one brings in the others."""

    def __init__(
        self, loads: Sequence[Load], due: Plan, current: Current, ledger: Ledger, facts: Facts
    ) -> None:
        self._mode = facts.mode
        self.reloads: list[Load] = []
        # If a reload does not commit, a later run must still know that it is due.
        self.marks: list[Entry] = []
        self.held: set[str | None] = set()
        self.refusals: list[tuple[CachedFile, KetlError]] = []

        for load in loads:
            try:
                self._mode.snapshot(load.file)
            except KetlError as error:
                self.refusals.append((load.file, error))
                self.held.add(None)
        going = [entry for load in loads for entry in load.replaces]
        going += [entry for entry, _ in due.departures]
        files = [*(load.file for load in loads), *(entry.file for entry in going)]
        if not (changed := {snapshot for file in files if (snapshot := self.of(file))}):
            return

        gone = {entry.id for entry in going}
        loaded = [(entry, self.of(entry.file)) for entry in ledger.entries]
        staying = [(entry, snapshot) for entry, snapshot in loaded if entry.id not in gone]
        sizes = Counter(snapshot for _, snapshot in loaded if snapshot)
        unreadable = {snapshot: entry for entry, snapshot in staying if entry.id not in current}
        absent = {self.of(file) for file in (*facts.failed.values(), *facts.waiting)}
        self.held |= changed if facts.incomplete else changed & absent
        for load in loads:
            if (snapshot := self.of(load.file)) in unreadable and snapshot not in self.held:
                refusal = guards.incomplete_snapshot(load.file, unreadable[snapshot])
                self.refusals.append((load.file, refusal))
        self.held |= changed & unreadable.keys()

        changed -= self.held
        following = self._mode.following(changed, sizes)
        again = changed | (following - unreadable.keys())
        updated = {entry.id: entry for entry in due.updates}
        for entry, snapshot in loaded:
            reloads = snapshot in again and entry.id not in gone
            if reloads:
                vanished = entry.id in facts.missing
                self.reloads.append(
                    Load(current[entry.id][1], "snapshot changed", (entry,), vanished=vanished)
                )
            if reloads or (snapshot in following and entry.id not in current):
                self.marks.append(updated.get(entry.id, entry)._replace(outdated=True))
        self.held |= again & absent

    def of(self, file: CachedFile) -> str | None:
        return snapshot_of(self._mode, file)


def snapshot_of(mode: Mode, file: CachedFile) -> str | None:
    """None if the file's meta names no snapshot."""
    try:
        return mode.snapshot(file)
    except KetlError:
        return None


def _numbered(loads: Sequence[Load], ledger: Ledger, facts: Facts) -> list[Load]:
    """Ids come from names, so that they do not depend on the order in which files arrived."""
    taken, numbered = {entry.id for entry in ledger.entries} if loads else set(), []
    for load in loads:
        identity = load.file.identity
        id = next((entry.id for entry in load.replaces if entry.identity == identity), None)
        id = load.extends.id if load.extends else id
        if id is None:
            version = version_of(load.file) if facts.mode.keeps_versions else None
            id = int(digest(ledger.table, identity, version)[:13], 16)
            while id in taken:
                id += 1
            taken.add(id)
        numbered.append(replace(load, id=id))
    return numbered


def needs_rebuild(plan: Plan, ledger: Ledger, facts: Facts, new: Iterable[Entry]) -> bool:
    """Whether, with these `new` entries, only a reload gives the table a first run's columns."""
    if plan.renew or plan.blocked or not ledger.entries or facts.mode.keeps_states:
        return False
    removed = plan.removed
    staying = [entry for entry in ledger.entries if entry.id not in removed]
    after = [*staying, *new]
    if not plan.rereadable.issuperset(e.id for e in staying) or not any(e.rows for e in after):
        return False
    if ledger.columns is None:
        return not staying
    wanted = common_types(entry.columns for entry in after)
    return wanted is not None and narrows(ledger.columns, wanted)


def narrows(held: ColumnTypes, wanted: ColumnTypes) -> bool:
    """Whether a column has gone, or has a type that the table cannot get by widening."""
    columns, narrowed = as_columns(wanted), False
    for name, old in as_columns(held - wanted).items():
        new = columns.get(name)
        if new is None:
            narrowed = True
        elif new.kind == "text" and old.kind not in ("text", "null"):
            return False  # The destination refuses that file.
        elif new.kind != "null":
            wide = widen(old, new)
            narrowed |= wide is None or (wide.kind, wide.scale) != (new.kind, new.scale)
    return narrowed
