"""One change to one table: draft the outputs, find each a name, and commit."""

import sys
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ketl.columns import Columns
from ketl.errors import KetlError, LoadError
from ketl.load.destination import FileLoad, Refused, TableChange
from ketl.load.files import datasets
from ketl.load.files.drafts import Draft, Drafter
from ketl.load.files.folders import LocalFolder, hash_of
from ketl.load.files.ledger_store import (
    FolderLedgers,
    FolderRecord,
    Move,
    Output,
    Written,
    next_revision,
)
from ketl.load.files.names import OutputNames, check_length
from ketl.load.partitions import Unwritable
from ketl.redact import public_url

# Each draft, and the name that it is to have.
Placed = list[tuple[Draft, str]]


class FolderTransaction:
    """Used while the destination's lock is held. Nothing shows until `commit`."""

    def __init__(
        self,
        change: TableChange,
        ledgers: FolderLedgers,
        drafter: Drafter,
        names: OutputNames,
        work: Path,
    ) -> None:
        self._refused: dict[int, str | KetlError] = {}
        self._change, self._ledgers, self._drafter = change, ledgers, drafter
        self._folder, self._names, self._work = drafter.folder, names, work
        self._before = ledgers.of(change.ledger.table)
        self._own = {
            d.entry.id: drafter.columns_for(d.rows, names.output(d.file)) for d in change.loads
        }
        self._schemas: dict[int, Columns] = {}
        self._drafts: dict[int, list[Draft]] = {}
        self._choices: dict[int, list[str]] = {}
        self._placed: dict[int, Placed] = {}

    def prepare(self, settings: str) -> tuple[FolderRecord, list[Move], list[str]]:
        """The next ledger, and the moves and deletions that make the folder agree with it."""
        naming = self._choose_names, self._settle_clashes, self._spare_strangers
        for step in (self._decide_columns, self._draft, *naming):
            step()
            if self._refused:
                raise Refused.of(self._refused)
        return self._finish(settings)

    @property
    def _staying(self) -> dict[int, Written]:
        leaving = self._change.removed | self._own.keys()
        return {id: one for id, one in self._before.written.items() if id not in leaving}

    def _refuse(self, load: FileLoad, reason: str) -> None:
        self._refused[load.entry.id] = LoadError(f"{load.file.label}: {reason}")

    def _decide_columns(self) -> None:
        files = {entry.id: entry.file for entry in self._before.ledger.entries}
        members = [
            datasets.Member(
                id,
                one.outputs[0].name if one.outputs else files[id].name,
                {name: one.columns[name] for name in one.names},
                tuple(one.columns),
            )
            for id, one in self._staying.items()
        ]
        new = {load.entry.id: load for load in self._change.loads}
        members += [
            datasets.Member(id, self._names.output(d.file), self._own[id]) for id, d in new.items()
        ]
        for dataset in datasets.group(members, bool(self._names.partition_by)):
            self._schemas |= dict.fromkeys((m.id for m in dataset), datasets.schema(dataset))
            unfit = {} if self._change.renew else datasets.misfits(dataset)
            for id, (name, held, found) in unfit.items():
                self._refuse(
                    new[id],
                    f"column {name!r} is {found.kind}, but in the other files of "
                    f"{self._change.ledger.table} it is {held.kind}. Set its type in `dtypes` or "
                    "`transform`, or give these files a folder of their own with `path`.",
                )

    def _draft(self) -> None:
        def draft(load: FileLoad) -> None:
            id = load.entry.id
            try:
                self._drafts[id] = self._drafter.draft(load.rows, self._schemas[id], self._work)
            except Unwritable as error:
                self._refuse(load, str(error))

        self._folder.each(draft, self._change.loads)

    def _choose_names(self) -> None:
        for load in self._change.loads:
            id, file = load.entry.id, load.file
            try:
                self._choices[id] = [
                    self._names.output(file, x.partition) for x in self._drafts[id]
                ]
                for name in self._choices[id]:
                    check_length(self._names.renamed(name, file), file)
            except LoadError as error:
                self._refused[id] = error

    def _settle_clashes(self) -> None:
        # An input keeps the names that it has, whichever other input would like them.
        owners = {_key(o.name): id for id, one in self._staying.items() for o in one.files}
        for load in self._change.loads:
            if earlier := self._before.written.get(load.entry.id):
                owners |= dict.fromkeys((_key(o.name) for o in earlier.files), load.entry.id)
        wanted = [name for names in self._choices.values() for name in names]
        if self._strangers(wanted):
            owners |= self._other_tables
        taken: set[str] = set()
        for load in self._change.loads:
            id, self._placed[load.entry.id] = load.entry.id, []
            for draft, name in zip(self._drafts[id], self._choices[id], strict=True):
                second = self._names.renamed(name, load.file)
                clash = owners.get(_key(name), id) != id or _key(name) in taken
                if clash and not self._names.may_rename:
                    self._refuse(load, _CLASH.format(self._where(name)))
                name = second if clash or owners.get(_key(second)) == id else name
                if owners.get(_key(name), id) != id or _key(name) in taken:
                    self._refuse(load, _CLASH.format(self._where(name)))
                taken.add(_key(name))
                self._placed[id].append((draft, name))

    def _spare_strangers(self) -> None:
        strangers = self._strangers([name for each in self._placed.values() for _, name in each])
        for load in self._change.loads:
            for name in strangers.intersection(name for _, name in self._placed[load.entry.id]):
                self._refuse(load, _STRANGER.format(self._where(name)))

    def _where(self, name: str) -> str:
        return f"{public_url(self._folder.url).rstrip('/')}/{name}"

    @cached_property
    def _other_tables(self) -> dict[str, int]:
        others = [b for b in self._ledgers.all() if b.ledger.table != self._change.ledger.table]
        return {_key(o.name): -1 for b in others for one in b.written.values() for o in one.files}

    @cached_property
    def _recorded(self) -> dict[str, Output]:
        return {o.name: o for one in self._before.written.values() for o in one.files}

    def _strangers(self, names: Collection[str]) -> set[str]:
        """Those that exist, and are not just as ketl wrote them for this table."""
        present = self._folder.sizes(names)
        return {name for name, size in present.items() if not self._is_ours(name, size)}

    def _intact(self, names: Collection[str]) -> set[str]:
        present = self._folder.sizes(names)
        return {name for name, size in present.items() if self._is_ours(name, size)}

    def _is_ours(self, name: str, size: int) -> bool:
        output = self._recorded.get(name)
        if output is None or size not in (output.size, 0):
            return False
        # An output that has been emptied holds nobody's work.
        local = isinstance(self._folder, LocalFolder) and size > 0
        return not local or hash_of(self._folder.fetch(name, self._work)) == output.hash

    def _finish(self, settings: str) -> tuple[FolderRecord, list[Move], list[str]]:
        written, placed = self._rewritten(settings)
        for load in self._change.loads:
            id, sidecars = load.entry.id, []
            if rejects := [reject for rows in load.rows for reject in rows.rejects]:
                draft = self._drafter.rejects(load.file.label, rejects, self._work)
                sidecars = [(draft, self._names.rejects(load.file))]
            placed += self._placed[id] + sidecars
            outputs = _outputs(self._placed[id]), _outputs(sidecars)
            written[id] = Written(*outputs, tuple(self._own[id]), self._schemas[id], settings)
        kept = {output.name for one in written.values() for output in one.files}
        moves = [Move(draft.name, name) for draft, name in placed]
        deletes = sorted(self._intact(self._recorded.keys() - kept))

        # What `read` made of the stored entries is not for storing.
        stored = replace(self._change, ledger=self._before.ledger).after
        ledger = replace(stored, revision=next_revision(stored.revision))
        return FolderRecord(ledger, written), moves, deletes

    def _rewritten(self, settings: str) -> tuple[dict[int, Written], Placed]:
        """The files that stay, rewritten wherever their dataset's columns have changed."""
        written, placed = self._staying, []
        outdated = {
            id: one
            for id, one in written.items()
            if one.settings == settings and self._drafter.differ(one.columns, self._schemas[id])
        }
        intact = self._intact([o.name for one in outdated.values() for o in one.outputs])

        def redraft(id: int) -> Placed:
            names = [output.name for output in outdated[id].outputs]
            if not intact.issuperset(names):
                return []
            return [
                (self._drafter.redraft((), [n], self._schemas[id], self._work), n) for n in names
            ]

        for id, drafts in zip(outdated, self._folder.each(redraft, outdated), strict=True):
            if drafts:
                written[id] = written[id]._replace(
                    outputs=_outputs(drafts), columns=self._schemas[id]
                )
                placed += drafts
        return written, placed


_CLASH = (
    "its output {} is another input's. Add {{stem}} to the loader's `path`, or a field of "
    "`meta` that tells the two apart."
)
_STRANGER = (
    "its output would replace {}, which ketl did not write or which has been edited since. "
    "Move that file away, or change the loader's `url` or `path`."
)


def _outputs(placed: Iterable[tuple[Draft, str]]) -> tuple[Output, ...]:
    return tuple(Output(name, draft.size, draft.hash) for draft, name in placed)


def _key(name: str) -> str:
    """Names that differ only in case are one file on the usual disks of macOS and Windows."""
    return name.casefold() if sys.platform in ("darwin", "win32") else name
