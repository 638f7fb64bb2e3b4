"""Delivers changes to a user's own loader, keeping its ledger in ketl's folder."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ketl.columns import Columns, conform, unify
from ketl.errors import KetlError, StateError, calling
from ketl.load.destination import Destination
from ketl.load.ledger import LEDGER_FORMAT, Change, Delivery, Entry, Ledger

if TYPE_CHECKING:
    from ketl.load.loader import Loader

_FIELDS = [field.name for field in fields(Entry)]


def dump_ledger(ledger: Ledger) -> dict[str, Any]:
    return {
        "format": LEDGER_FORMAT,
        "table": ledger.table,
        "revision": ledger.revision,
        "readings": ledger.readings,
        "entries": [{name: getattr(entry, name) for name in _FIELDS} for entry in ledger.entries],
    }


def parse_ledger(data: Mapping[str, Any], where: str) -> Ledger:
    if data["format"] > LEDGER_FORMAT:
        raise StateError(
            f"The ledger at {where} has format {data['format']}, and this ketl reads up to "
            f"{LEDGER_FORMAT}. Upgrade ketl."
        )
    entries = [Entry(**entry) for entry in data["entries"]]
    return Ledger(data["table"], data["revision"], entries, data["readings"])


class HookDestination(Destination):
    """The ledger cannot commit with the user's rows, so it is written before and after them.

    Entries are first marked as in doubt. Whatever happens next, a later run delivers or forgets
    those files again, even one that has gone back to an earlier version in the meantime.
    """

    def __init__(self, loader: "Loader", folder: Path) -> None:
        self._loader = loader
        self._path = folder / "ledger.json"

    def revisions(self) -> Mapping[str, str]:
        return {}  # Only this pipeline writes here, and it holds its lock.

    def tables(self, pipeline: str, slot: str) -> list[str]:
        return [slot] if self._path.exists() else []

    def read(self, table: str) -> Ledger:
        if not self._path.exists():
            return Ledger(table)
        try:
            return parse_ledger(json.loads(self._path.read_bytes()), str(self._path))
        except (ValueError, KeyError, TypeError) as error:
            raise StateError(
                f"The ledger at {self._path} is damaged ({error}). "
                "Delete it, and every file is delivered again."
            ) from error

    def publish(self, change: Change) -> Mapping[int, KetlError]:
        entries = {entry.id: entry for entry in (*change.ledger.entries, *change.amendments)}
        doubted = [d.entry for d in change.deliveries] + list(change.removals)
        doubted += [entry for delivery in change.deliveries for entry in delivery.replaces]
        doubts = {entry.id: replace(entry, sha256="") for entry in doubted}
        self._write(change, entries | doubts)

        refused = self._deliver(change)
        if refused and change.whole:
            # A loader need not be able to roll back, so the doubts stay.
            return refused
        for delivery in change.deliveries:
            ids = [entry.id for entry in (*delivery.replaces, delivery.entry)]
            if delivery.entry.id in refused:
                entries |= {id: doubts[id] for id in ids}
            else:
                for id in ids:
                    entries.pop(id, None)
                entries[delivery.entry.id] = delivery.entry
        for entry in change.removals:
            entries.pop(entry.id, None)
        self._write(change, entries)
        return refused

    def _deliver(self, change: Change) -> dict[int, KetlError]:
        """One unit for a whole change, and otherwise one for each file."""
        refused: dict[int, KetlError] = {}
        if change.whole:
            units = [(change.deliveries, change.removals)]
        else:
            units = [((), change.removals), *(([d], ()) for d in change.deliveries)]
        for deliveries, removals in units:
            try:
                self._unit(deliveries, removals)
            except KetlError as error:
                if not deliveries:
                    raise
                refused |= {delivery.entry.id: error for delivery in deliveries}
        return refused

    def _unit(self, deliveries: Sequence[Delivery], removals: Sequence[Entry]) -> None:
        if not deliveries and not removals:
            return
        with self._transaction(deliveries[0].file.label if len(deliveries) == 1 else ""):
            for entry in removals:
                self._call("forget", entry.file.label, entry.file)
            for delivery in deliveries:
                self._send(delivery)

    @contextmanager
    def _transaction(self, subject: str) -> Iterator[None]:
        self._call("begin", subject)
        try:
            yield
            self._call("commit", subject)
        except BaseException:
            self._call("rollback", subject)
            raise

    def _send(self, delivery: Delivery) -> None:
        import pandas as pd

        from ketl.frames import to_frame

        file = delivery.file
        for entry in delivery.replaces:
            if entry.identity != file.identity:
                self._call("forget", entry.file.label, entry.file)
        self._call("forget", file.label, file)
        columns: Columns = unify(rows.columns for rows in delivery.rows)
        for rows in delivery.rows:
            for table in rows.tables():
                if table.num_rows:
                    self._call("load", file.label, to_frame(conform(table, columns)), file)
            if rows.rejects:
                self._call("reject", file.label, pd.DataFrame(rows.rejects), file)

    def _call(self, hook: str, subject: str, *arguments: object) -> None:
        with calling(self._loader, hook, subject):
            getattr(self._loader, hook)(*arguments)

    def _write(self, change: Change, entries: Mapping[int, Entry]) -> None:
        ledger = Ledger(
            change.ledger.table, uuid.uuid4().hex, list(entries.values()), change.readings
        )
        draft = self._path.with_suffix(".draft")
        with draft.open("w") as out:
            out.write(json.dumps(dump_ledger(ledger)))
            out.flush()
            os.fsync(out.fileno())
        draft.replace(self._path)
