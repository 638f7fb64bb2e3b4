"""Carrying out a change in as few transactions as its refused files allow."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from ketl.columns import Column, Columns, unify, widen
from ketl.errors import KetlError, LoadError
from ketl.load.database.books import Books
from ketl.load.database.faults import Refused, Rehearsed
from ketl.load.database.layout import Rule, Seen
from ketl.load.database.table import Table
from ketl.load.database.writing import Work, Writing
from ketl.load.ledger import Change, Delivery
from ketl.settings import suggest

# After this many files have been refused one by one, the rest are tried in halves.
_FULL_RETRIES = 3


class Publication:
    def __init__(
        self, table: Table, books: Books, change: Change, rule: Rule, frozen: bool
    ) -> None:
        self._table, self._books, self._change = table, books, change
        self._rule, self._frozen = rule, frozen
        self._revision = change.ledger.revision
        self._entries = {entry.id: entry for entry in change.ledger.entries}
        self._lost = set(change.ledger.lost)
        self._deliveries = {delivery.entry.id: delivery for delivery in change.deliveries}
        # The types of new columns, settled over all files however they are split up later.
        self._common: Columns | None = None
        # The columns to keep, in order, while an edit retypes some without a reload.
        self._standing: Seen = {}
        self._refused: dict[int, KetlError] = {}
        # Files that may have clashed only with rows that another file has replaced since.
        self._doubtful: list[Delivery] = []

    def run(self) -> Mapping[int, KetlError]:
        deliveries = [d for d in self._change.deliveries if self._has_key(d)]
        rule_changed = self._rule_changed()
        if not self._change.renew:
            if rule_changed:
                self._check_unshared()
            self._standing = self._retyped_by_edit(deliveries)
        if not self._change.whole and not rule_changed:
            self._commit_most(deliveries)
            return self._refused
        if not self._refused:
            self._commit_all(deliveries)
        if self._refused and not self._change.whole:
            raise self._stuck(str(next(iter(self._refused.values()))))
        return self._refused

    def _rule_changed(self) -> bool:
        """Whether rows must be merged in a new way, which only the table as a whole can be."""
        if not (self._change.ledger.untidy and self._entries):
            return False
        before = self._books.record(self._table.id).rule
        return before != self._rule and bool(before.key or self._rule.key)

    def _check_unshared(self) -> None:
        """Pipelines that merge one table in different ways would undo each other on every run."""
        change = self._change
        entries = self._entries | {entry.id: entry for entry in change.amendments}
        for entry in chain(change.removals, *(d.replaces for d in change.deliveries)):
            entries.pop(entry.id, None)
        names = {e.pipeline for e in (*entries.values(), *(d.entry for d in change.deliveries))}
        if len(names) > 1:
            raise self._stuck(
                f"the pipelines {', '.join(sorted(names))} share it, and this run has another "
                "`mode`, `key`, `order_by` or `prefer` than the last. Give them the same settings. "
                "If you have changed them all, run once with --force."
            )

    def _retyped_by_edit(self, deliveries: Sequence[Delivery]) -> Seen:
        """The table's columns, if edited code changes a type but has no file to read again."""
        earlier = {(entry.pipeline, entry.code) for entry in self._entries.values()}
        pipelines = {pipeline for pipeline, _ in earlier}
        edited = [
            d
            for d in deliveries
            if d.entry.pipeline in pipelines and (d.entry.pipeline, d.entry.code) not in earlier
        ]
        if not edited:
            return {}
        fields = self._table.database.fields(self._table.visible)
        layout = self._books.record(self._table.id).layout(fields)
        named = {physical: name for name, physical in layout.names.items()}
        held = {named[n]: column for n, column in layout.own.items() if n in named}
        clash = any(
            name in held and widen(held[name], column) is None
            for name, types in _seen(edited).items()
            for column in types
        )
        return {name: {column: []} for name, column in held.items()} if clash else {}

    def _has_key(self, delivery: Delivery) -> bool:
        for rows in delivery.rows:
            for name in self._rule.key if rows.count else ():
                if name not in rows.columns:
                    hint = suggest(name, rows.columns)
                    self._refuse(delivery.entry.id, f"it lacks the key column {name!r}. {hint}")
                    return False
        return True

    def _refuse(self, id: int, reason: str) -> None:
        label = self._deliveries[id].file.label
        self._refused[id] = LoadError(f"{label} was not loaded into {self._table.name}: {reason}")

    def _blame(self, refusal: Refused) -> None:
        for id, reason in refusal.culprits.items():
            if id not in self._deliveries:
                raise self._stuck(f"in {self._entries[id].file.label}, {reason}")
            self._refuse(id, reason)

    def _stuck(self, reason: str) -> LoadError:
        return LoadError(f"Table {self._table.name} could not be changed: {reason}")

    def _commit_all(self, deliveries: Sequence[Delivery]) -> None:
        refusal = self._attempt(deliveries, chores=True)
        if refusal is None:
            return
        # The shortest run of files that is refused ends with a guilty one.
        replaced = {entry.id for delivery in deliveries for entry in delivery.replaces}
        good, bad = -1, len(deliveries)
        while bad - good > 1 and not refusal.culprits:
            middle = (good + bad) // 2
            if found := self._attempt(deliveries[:middle], True, replaced):
                refusal, bad = found, middle
            else:
                good = middle
        if refusal.culprits:
            self._blame(refusal)
        elif bad == 0:
            raise self._stuck(refusal.reason)
        else:
            self._refuse(deliveries[bad - 1].entry.id, refusal.reason)

    def _commit_most(self, deliveries: Sequence[Delivery]) -> None:
        change = self._change
        chores = bool(change.removals or change.amendments or change.ledger.untidy)
        unexplained = None
        for _ in range(_FULL_RETRIES):
            self._common = None
            refusal = self._attempt(deliveries, chores) if deliveries or chores else None
            if refusal is None:
                return
            self._blame(refusal)
            deliveries = [d for d in deliveries if d.entry.id not in self._refused]
            if not refusal.culprits:
                unexplained = refusal
                break
        stuck = self._attempt((), chores=True) if chores else None
        if len(deliveries) == 1 and not chores and unexplained:
            self._refuse(deliveries[0].entry.id, unexplained.reason)
        else:
            self._halve(deliveries)
        if self._revision != change.ledger.revision:
            doubtful, self._doubtful = self._doubtful, []
            for delivery in doubtful:
                del self._refused[delivery.entry.id]
            self._commit_some(doubtful)
        if stuck and (stuck := self._attempt((), chores=True)):
            raise self._stuck(stuck.reason)

    def _commit_some(self, deliveries: Sequence[Delivery]) -> None:
        refusal = self._attempt(deliveries, chores=False) if deliveries else None
        if refusal is None:
            return
        self._blame(refusal)
        if len(deliveries) > 1:
            self._halve([d for d in deliveries if d.entry.id not in self._refused])
        elif not refusal.culprits:
            self._refuse(deliveries[0].entry.id, refusal.reason)
            self._doubtful.append(deliveries[0])

    def _halve(self, deliveries: Sequence[Delivery]) -> None:
        middle = len(deliveries) // 2
        self._commit_some(deliveries[:middle])
        self._commit_some(deliveries[middle:])

    def _attempt(
        self, deliveries: Sequence[Delivery], chores: bool, rehearse: Collection[int] | None = None
    ) -> Refused | None:
        """Commit these, with removals and amendments if `chores`.

        With `rehearse`, only try them against the table without those entries.
        """
        change, seen = self._change, {**self._standing, **_seen(deliveries)}
        if self._common is None:
            self._common = unify({name: c} for name, types in seen.items() for c in types)
        removed = {entry.id for delivery in deliveries for entry in delivery.replaces}
        removed |= {entry.id for entry in change.removals if chores} | {*(rehearse or ())}
        work = Work(
            revision=self._revision,
            before=self._entries,
            lost=self._lost,
            deliveries=deliveries,
            removed=removed,
            amended=change.amendments if chores else (),
            expected=self._deliveries.keys(),
            seen=seen,
            common=self._common,
            readings=change.readings if deliveries else None,
            rule=self._rule,
            renew=change.renew or bool(self._standing),
            frozen=self._frozen,
            rehearse=rehearse is not None,
        )
        try:
            with self._table.database.translating(f"Table {self._table.name} was not written. "):
                self._revision = Writing(self._table, self._books, work).commit()
        except Rehearsed:
            return None
        except Refused as refusal:
            return refusal.with_traceback(None)
        self._entries = work.after
        self._lost -= removed | {delivery.entry.id for delivery in deliveries}
        return None


def _seen(deliveries: Sequence[Delivery]) -> Seen:
    alike: dict[tuple[tuple[str, Column], ...], list[int]] = {}
    last: Columns | None = None
    for delivery in deliveries:
        for rows in delivery.rows:
            if rows.columns is not last:
                last, ids = rows.columns, alike.setdefault(tuple(rows.columns.items()), [])
            ids.append(delivery.entry.id)
    seen: dict[str, dict[Column, list[int]]] = {}
    for columns, ids in alike.items():
        for name, column in columns:
            seen.setdefault(name, {}).setdefault(column, []).extend(ids)
    return seen
