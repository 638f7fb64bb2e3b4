"""Hands changes to a user's own loader, and keeps its ledger in ketl's folder."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ketl.columns import conform, unify
from ketl.errors import KetlError, StateError, calling
from ketl.files import CachedFile, disk_path
from ketl.ledger import Entry, Ledger, dump_document, parse_document
from ketl.load.destination import Capabilities, Change, Destination, FileLoad, Refused, TableChange
from ketl.settings import Configurable, label_of
from ketl.versions.inputs import mentions_of, named_inputs, observe, settle
from ketl.versions.keys import WRITTEN


class HookDestination(Destination):
    """The ledger cannot commit with the user's rows, so it is written before and after them.

    Entries are first marked as in doubt. Whatever happens next, a later run loads or forgets
    those files again, even one that has gone back to an earlier version in the meantime.
    """

    capabilities = Capabilities(atomic=False)

    def __init__(self, loader: Configurable) -> None:
        self._loader = loader
        self.place = self.slot = label_of(loader)

    def table_for(self, file: CachedFile) -> str:
        return self.slot

    def open(self, folder: Path) -> None:
        self._path = folder / "ledger.json"
        # ketl's own folder, which has those of all loaders and the cache.
        self._ignored = [str(folder.parents[1])]

    def revisions(self) -> Mapping[str, str]:
        return {}  # Only this pipeline writes here, and it holds its lock.

    def tables(self, pipeline: str) -> list[str]:
        return [self.slot] if self._path.exists() else []

    def read(self, table: str) -> Ledger:
        if not self._path.exists():
            return Ledger(table)
        try:
            return parse_document(json.loads(self._path.read_bytes()), str(self._path))
        except (ValueError, KeyError, TypeError) as error:
            raise StateError(
                f"The ledger at {self._path} is damaged ({error}). "
                "Delete it, and every file is loaded again."
            ) from error

    def commit(self, change: Change) -> list[Ledger]:
        (table,) = change.tables
        self._write(_in_doubt(table, table.loads, table.removals))
        skip = [*self._ignored, *filter(None, (disk_path(load.file) for load in table.loads))]
        named = named_inputs(mentions_of(self._loader), skip)
        with observe(skip, named, [self._loader]) as seen:
            refused = self._deliver(table)
        table = _with_inputs(table, settle(self._loader, named, [seen]), seen)
        if not refused:
            return [self._write(table.after)]
        # A loader need not be able to roll back, so the doubts stay.
        if not table.whole:
            self._write(_in_doubt(table, [x for x in table.loads if x.entry.id in refused], ()))
        raise Refused.of(refused)

    def _deliver(self, change: TableChange) -> dict[int, KetlError]:
        """One unit for a whole change, and otherwise one for each file."""
        refused: dict[int, KetlError] = {}
        if change.whole:
            units = [(change.loads, change.removals)]
        else:
            units = [((), change.removals), *(([load], ()) for load in change.loads)]
        for loads, removals in units:
            try:
                self._unit(loads, removals)
            except KetlError as error:
                if not loads:
                    raise
                refused |= {load.entry.id: error for load in loads}
        return refused

    def _unit(self, loads: Sequence[FileLoad], removals: Sequence[Entry]) -> None:
        if not loads and not removals:
            return
        with self._transaction(loads[0].file.label if len(loads) == 1 else ""):
            for entry in removals:
                self._call("forget", entry.file.label, entry.file)
            for load in loads:
                self._send(load)

    @contextmanager
    def _transaction(self, subject: str) -> Iterator[None]:
        self._call("begin", subject)
        try:
            yield
            self._call("commit", subject)
        except BaseException:
            self._call("rollback", subject)
            raise

    def _send(self, load: FileLoad) -> None:
        import pandas as pd

        from ketl.frames import to_frame

        file = load.file
        for entry in load.replaces:
            if entry.identity != file.identity:
                self._call("forget", entry.file.label, entry.file)
        self._call("forget", file.label, file)
        columns = unify(rows.columns for rows in load.rows)
        for rows in load.rows:
            for table in rows.tables():
                if table.num_rows:
                    self._call("load", file.label, to_frame(conform(table, columns)), file)
            if rows.rejects:
                self._call("reject", file.label, pd.DataFrame(rows.rejects), file)

    def _call(self, hook: str, subject: str, *arguments: object) -> None:
        with calling(self._loader, hook, subject):
            getattr(self._loader, hook)(*arguments)

    def _write(self, ledger: Ledger) -> Ledger:
        ledger = replace(ledger, revision=uuid.uuid4().hex)
        draft = self._path.with_suffix(".draft")
        with draft.open("w") as out:
            out.write(json.dumps(dump_document(ledger)))
            out.flush()
            os.fsync(out.fileno())
        draft.replace(self._path)
        return ledger


def _with_inputs(
    change: TableChange, inputs: Mapping[str, str], seen: Mapping[str, str]
) -> TableChange:
    """What the loader has read shapes its rows, as what a transformer reads does."""
    loads = [
        replace(load, entry=load.entry._replace(inputs=load.entry.inputs.union(inputs.items())))
        for load in change.loads
    ]
    # What it only read in an earlier run may turn out to be its own output.
    updates = {entry.id: entry for entry in change.updates}
    for entry in change.ledger.apply(change.updates, change.removed).entries:
        if outputs := {item for item in entry.inputs if seen.get(item[0]) == WRITTEN}:
            updates[entry.id] = entry._replace(inputs=entry.inputs - outputs)
    return replace(change, loads=loads, updates=[*updates.values()])


def _in_doubt(change: TableChange, loads: Sequence[FileLoad], removals: Sequence[Entry]) -> Ledger:
    """The ledger after the change, with no file matching the entries that these touch."""
    touched = [*removals, *(entry for load in loads for entry in (*load.replaces, load.entry))]
    return change.after.apply((entry._replace(sha256="") for entry in touched), ())
