"""The ledger in a destination folder, and how outputs come to commit together with it.

New outputs wait in scratch beside a journal of moves and deletions. The commit is the arrival of
the table's next ledger file. Whoever next holds the lock carries out a committed journal.
"""

import json
import re
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ketl.columns import Column, Columns
from ketl.errors import StateError
from ketl.files import digest
from ketl.ledger import Ledger, dump_document, parse_document
from ketl.load.files.folders import Folder, LocalFolder
from ketl.load.files.names import OWN
from ketl.redact import public_url

LEDGERS = "_ketl_ledger"
SCRATCH = "_ketl_scratch"
_JOURNAL = f"{SCRATCH}/_ketl_journal"
# A ledger file is never changed. Its name holds its table's hash and then its revision.
_LEDGER_FILE = re.compile(r"_ketl_([0-9a-f]{16})-(\d{10}-[0-9a-f]{8})\.json")


class Output(NamedTuple):
    name: str
    size: int
    hash: str


class Written(NamedTuple):
    """What ketl wrote for one entry."""

    outputs: tuple[Output, ...]
    # The sidecar of rejected rows, if there is one.
    sidecars: tuple[Output, ...]
    # The input's own columns, and those of its outputs.
    names: tuple[str, ...]
    columns: Columns
    # The loader's settings at the time.
    settings: str

    @property
    def files(self) -> tuple[Output, ...]:
        return self.outputs + self.sidecars


class Move(NamedTuple):
    source: str
    target: str


@dataclass(frozen=True)
class FolderRecord:
    ledger: Ledger
    written: dict[int, Written] = field(default_factory=dict)


def scratch_name() -> str:
    # With no extension, it matches no reader's glob.
    return f"_ketl_{uuid.uuid4().hex}"


class FolderLedgers:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._parsed: dict[str, FolderRecord] = {}

    def all(self) -> list[FolderRecord]:
        return self._current(None)

    def of(self, table: str) -> FolderRecord:
        return next(iter(self._current(digest(table)[:16])), FolderRecord(Ledger(table)))

    def _current(self, only: str | None) -> list[FolderRecord]:
        for last_try in (False, False, True):
            names = [n for n in self._folder.names(LEDGERS) if only is None or only in n]
            latest = {m[1]: m[0] for m in map(_LEDGER_FILE.fullmatch, sorted(names)) if m}
            try:
                return self._folder.each(self._record, latest.values())
            except FileNotFoundError:
                # Another run has just committed.
                if last_try:
                    raise
        return []

    def _record(self, name: str) -> FolderRecord:
        if name not in self._parsed:
            where = f"{public_url(self._folder.url).rstrip('/')}/{LEDGERS}/{name}"
            try:
                self._parsed[name] = _parse(
                    json.loads(self._folder.read(f"{LEDGERS}/{name}")), where
                )
            except (ValueError, LookupError, TypeError) as error:
                raise StateError(
                    f"The ledger at {where} is damaged ({error}). Restore it, or delete it "
                    "together with the outputs, which the next run then writes again."
                ) from error
        return self._parsed[name]

    def _journal(self) -> dict[str, Any] | None:
        """A committed change that has not been carried out in full."""
        if not self._folder.sizes([_JOURNAL]):
            return None
        try:
            journal: dict[str, Any] = json.loads(self._folder.read(_JOURNAL))
        except (FileNotFoundError, ValueError):
            # It has just been finished, or it was cut short and so never committed.
            return None
        return journal if self._folder.sizes([journal["ledger"]]) else None

    def commit(
        self,
        before: FolderRecord,
        after: FolderRecord,
        moves: Iterable[Move],
        deletes: Iterable[str],
        work: Path,
    ) -> None:
        name = _file_of(after.ledger)
        moves, deletes = list(moves), list(deletes)
        touched = {*deletes, *(move.target for move in moves)}
        sizes = {
            o.name: o.size for w in before.written.values() for o in w.files if o.name in touched
        }
        deletes += [_file_of(before.ledger)] if before.ledger.revision else []
        journal = {"ledger": name, "moves": moves, "deletes": deletes, "sizes": sizes}
        draft = f"{SCRATCH}/{scratch_name()}"
        for content, target in ((_dump(after), draft), (journal, _JOURNAL)):
            (path := work / scratch_name()).write_text(json.dumps(content))
            self._folder.put(path, target)
        self._folder.move(draft, name)
        self._carry_out(journal)

    def recover(self) -> None:
        """Finish what a dead run committed, and drop what it did not."""
        if journal := self._journal():
            self._carry_out(journal)
        self._folder.clear(SCRATCH)

    def arriving(self) -> dict[str, int]:
        """The sizes of the outputs that are committed, and have yet to be moved into place."""
        journal = self._journal()
        return {m.target: size for m, size in self._left(journal)[0].items()} if journal else {}

    def _left(self, journal: dict[str, Any]) -> tuple[dict[Move, int], list[str]]:
        """The moves that remain, with their sizes, and the deletions."""
        moves = [Move(*move) for move in journal["moves"]]
        waiting = self._folder.sizes([move.source for move in moves])
        moves = [move for move in moves if move.source in waiting]
        # After a crash, somebody may have put a file of their own at one of these names.
        names = [*journal["deletes"], *(move.target for move in moves)]
        present = self._folder.sizes([name for name in names if f"/{OWN}" not in f"/{name}"])
        taken = {n for n, size in present.items() if size not in (journal["sizes"].get(n), 0)}
        sizes = {move: waiting[move.source] for move in moves if move.target not in taken}
        return sizes, [name for name in journal["deletes"] if name not in taken]

    def _carry_out(self, journal: dict[str, Any]) -> None:
        folder, (moves, deletes) = self._folder, self._left(journal)
        # Deleting first means that a file which has moved is never there twice.
        for name in deletes:
            folder.delete(name)
        if isinstance(folder, LocalFolder):
            for move in moves:
                folder.move(move.source, move.target)
        else:
            folder.each(lambda move: folder.move(move.source, move.target), moves)
        folder.delete(_JOURNAL)


def next_revision(revision: str) -> str:
    return f"{int(revision[:10] or 0) + 1:010}-{uuid.uuid4().hex[:8]}"


def _file_of(ledger: Ledger) -> str:
    return f"{LEDGERS}/_ketl_{digest(ledger.table)[:16]}-{ledger.revision}.json"


def _dump(record: FolderRecord) -> dict[str, Any]:
    """Thousands of entries share a few schemas, so each of those is stored once."""
    schemas: dict[Any, int] = {}
    written = {}
    for number, one in record.written.items():
        schema = (one.names, tuple(one.columns.items()), one.settings)
        written[number] = [one.outputs, one.sidecars, schemas.setdefault(schema, len(schemas))]
    listed = [[names, dict(columns), settings] for names, columns, settings in schemas]
    return dump_document(record.ledger) | {"schemas": listed, "written": written}


def _parse(data: dict[str, Any], where: str) -> FolderRecord:
    ledger = parse_document(data, where)
    schemas = [
        (tuple(names), {name: Column(*column) for name, column in columns.items()}, settings)
        for names, columns, settings in data["schemas"]
    ]
    written = {
        int(number): Written(_outputs(outputs), _outputs(sidecars), *schemas[schema])
        for number, (outputs, sidecars, schema) in data["written"].items()
    }
    return FolderRecord(ledger, written)


def _outputs(items: list[Any]) -> tuple[Output, ...]:
    outputs = tuple(Output(*item) for item in items)
    if any(".." in output.name.split("/") or output.name.startswith("/") for output in outputs):
        raise ValueError("it names a file outside its folder")
    return outputs
