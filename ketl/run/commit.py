"""Committing changes, in as few steps as the files that a destination refuses allow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ketl.columns import unify
from ketl.errors import KetlError, LoadError
from ketl.ledger import Entry, Ledger
from ketl.load.destination import Change, FileLoad, Refused, TableChange

# After this many rounds of dropping the files that were named, the rest are tried in halves.
_FULL_RETRIES = 3


@dataclass
class Committed:
    # The new ledger of each table that has changed, by its destination's place and its name.
    ledgers: dict[tuple[str, str], Ledger]
    # The ids of the loads that went in.
    loaded: set[int] = field(default_factory=set)
    refused: dict[int, KetlError] = field(default_factory=dict)


class _Unit(NamedTuple):
    loads: Sequence[FileLoad] = ()
    removals: Sequence[Entry] = ()


def commit_together(changes: Sequence[TableChange]) -> Committed:
    """All or nothing, for one table or for several of one scope."""
    changes = [_planned(change, change.loads) for change in changes]
    destination = changes[0].destination
    ids = {load.entry.id for change in changes for load in change.loads}
    try:
        return Committed(_commit(changes), ids)
    except Refused as refusal:
        if not refusal.culprits and len(changes) == 1 and destination.capabilities.dry_runs:
            refusal = _find_culprit(changes[0], refusal)
        if not refusal.culprits:
            raise _stuck(changes, refusal.reason) from None
        return Committed({}, refused=_errors(changes, refusal))


def commit_apart(change: TableChange, units: Sequence[Sequence[FileLoad]]) -> Committed:
    """A refused unit of loads keeps what it would have replaced, and holds back no other."""
    if change.destination.capabilities.atomic:
        return _Isolation(change).commit([_Unit(removals=change.removals), *map(_Unit, units)])
    done = commit_together([change])
    if done.refused:
        loads = [load for load in change.loads if load.entry.id not in done.refused]
        done.ledgers[_key(change)] = replace(change, loads=loads).after
        done.loaded = {load.entry.id for load in loads}
    return done


class _Isolation:
    def __init__(self, change: TableChange) -> None:
        self._change = change
        self._done = Committed({})
        # Units that may have clashed only with rows that another has replaced since.
        self._doubtful: list[tuple[_Unit, Refused]] = []

    def commit(self, units: list[_Unit]) -> Committed:
        if len(units) > 1 and not units[0].removals:
            units.pop(0)
        self._try(units, _FULL_RETRIES)
        if self._doubtful and self._done.ledgers:
            doubtful, self._doubtful = self._doubtful, []
            self._try([unit for unit, _ in doubtful], 0)
        for unit, refusal in self._doubtful:
            if not unit.loads:
                raise _stuck([self._change], refusal.reason)
            self._blame(Refused.of({load.entry.id: refusal.reason for load in unit.loads}))
        return self._done

    def _try(self, units: Sequence[_Unit], retries: int) -> None:
        loads = [load for unit in units for load in unit.loads]
        removals = [entry for unit in units for entry in unit.removals]
        if retries or not self._change.planned:
            self._change = _planned(self._change, loads)
        waiting = len(self._done.loaded) + len(loads) < len(self._change.loads)
        incomplete = self._change.incomplete or waiting
        change = replace(self._change, loads=loads, removals=removals, incomplete=incomplete)
        try:
            self._done.ledgers = _commit([change])
        except Refused as caught:
            refusal = caught.with_traceback(None)
        else:
            ledger = self._done.ledgers[_key(change)]
            self._change = replace(self._change, ledger=ledger, updates=())
            self._done.loaded.update(load.entry.id for load in loads)
            return

        self._blame(refusal, change)
        rest = [u for u in units if not any(x.entry.id in refusal.culprits for x in u.loads)]
        if len(rest) < len(units) and (retries or len(rest) == 1):
            if rest:
                self._try(rest, max(retries - 1, 0))
        elif len(rest) > 1:
            self._try(rest[: len(rest) // 2], 0)
            self._try(rest[len(rest) // 2 :], 0)
        elif rest:
            self._doubtful.append((rest[0], refusal))

    def _blame(self, refusal: Refused, change: TableChange | None = None) -> None:
        self._done.refused |= _errors([change or self._change], refusal)


def _commit(changes: Sequence[TableChange]) -> dict[tuple[str, str], Ledger]:
    ledgers = changes[0].destination.commit(Change(changes))
    return dict(zip(map(_key, changes), ledgers, strict=True))


def _key(change: TableChange) -> tuple[str, str]:
    return change.destination.place, change.ledger.table


def _planned(change: TableChange, loads: Sequence[FileLoad]) -> TableChange:
    distinct = {id(rows.columns): rows.columns for load in loads for rows in load.rows}
    ids = frozenset(load.entry.id for load in change.loads)
    return replace(change, planned=ids, columns=unify(distinct.values()))


def _find_culprit(change: TableChange, refusal: Refused) -> Refused:
    """The shortest run of files that is refused ends with a guilty one."""
    loads = change.loads
    # The rows that any load replaces must be out of every trial's way.
    emptied = [*change.removals, *(entry for load in loads for entry in load.replaces)]
    good, bad = -1, len(loads)
    while bad - good > 1 and not refusal.culprits:
        middle = (good + bad) // 2
        trial = replace(change, loads=loads[:middle], removals=emptied)
        try:
            change.destination.commit(Change([trial], dry_run=True))
            good = middle
        except Refused as found:
            refusal, bad = found, middle
    if refusal.culprits or not bad:
        return refusal
    return Refused.of({loads[bad - 1].entry.id: refusal.reason})


def _errors(changes: Sequence[TableChange], refusal: Refused) -> dict[int, KetlError]:
    """An error for each load at fault. Raises if the fault is in rows that are stored already."""
    if not refusal.culprits:
        return {}
    loads = {load.entry.id: (change, load) for change in changes for load in change.loads}
    errors: dict[int, KetlError] = {}
    for id, reason in refusal.culprits.items():
        if id not in loads and isinstance(reason, KetlError):
            raise reason from None
        if id not in loads:
            stored: Mapping[int, Entry] = {e.id: e for c in changes for e in c.ledger.entries}
            raise _stuck(changes, f"in {stored[id].file.label}, {reason}") from None
        change, load = loads[id]
        text = f"{load.file.label} was not loaded into {change.ledger.table}: {reason}"
        errors[id] = reason if isinstance(reason, KetlError) else LoadError(text)
    return errors


def _stuck(changes: Sequence[TableChange], reason: str) -> LoadError:
    names = ", ".join(change.ledger.table for change in changes)
    return LoadError(f"Table{'s' * (len(changes) > 1)} {names} could not be changed: {reason}")
