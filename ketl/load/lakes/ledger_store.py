"""A table's ledger, as a file beside its data.

The file is written first and never changed. The commit that changes the rows also names it, by a
number that outlasts the clean-up of old commits. Vacuuming skips folders that start with `_`.
"""

import json
import secrets
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ketl.columns import Column, Columns
from ketl.errors import StateError
from ketl.ledger import Ledger, dump_document, parse_document
from ketl.load.lakes.data_files import count_loads
from ketl.load.lakes.storage import Storage
from ketl.load.lakes.table import LOAD_COLUMN, LakeTable, Loads
from ketl.redact import public_url
from ketl.rows import Reject

LEDGERS = "_ketl_ledger"
# Rejected rows and, in "merge" mode, all of each file's rows.
KEPT = "_ketl_rows"
_ABANDONED_SECONDS = 7 * 24 * 3600


class Stored(NamedTuple):
    """Where one entry's rows are."""

    # Their `_ketl_load`, or None if the table shows none of them.
    load: int | None
    # In "merge" mode, the files that hold them all, whether they win or not.
    copies: Sequence[str] = ()
    rejects: str | None = None


@dataclass(frozen=True)
class LakeRecord:
    ledger: Ledger
    # The table's columns that ketl made and may change. The others are the user's.
    columns: Columns = field(default_factory=dict)
    stored: dict[int, Stored] = field(default_factory=dict)
    # What each data file held at the time, so that only other people's files need to be read.
    files: dict[str, Loads] = field(default_factory=dict)

    @property
    def kept(self) -> set[str]:
        names = (name for one in self.stored.values() for name in (*one.copies, one.rejects))
        return set(filter(None, names))


def next_revision(revision: int) -> int:
    """It counts commits in its upper half. The lower one keeps racing writers' files apart."""
    return ((revision >> 32) + 1) << 32 | secrets.randbits(32)


def read_record(name: str, table: LakeTable) -> LakeRecord:
    """A table whose ledger is gone has no entries."""
    path = f"{LEDGERS}/{table.revision}.json"
    if not table.revision or path not in table.storage.list(LEDGERS):
        return LakeRecord(Ledger(name, str(table.revision or "")))
    where = f"{public_url(table.storage.url)}/{path}"
    try:
        data = _read(table.storage, path)
        record = LakeRecord(
            # The table may have been renamed since.
            parse_document(data | {"table": name}, where),
            {column: Column(*type) for column, type in data["columns"].items()},
            {int(id): Stored(*one) for id, one in data["stored"].items()},
            {file: dict(loads) for file, loads in data["files"].items()},
        )
        if any(file.rpartition("/")[0] != KEPT for file in record.kept):
            raise ValueError("it names a file outside its folder")
    except (ValueError, LookupError, TypeError) as error:
        raise StateError(
            f"The ledger at {where} is damaged ({error}). Restore it, or delete it, and the next "
            "run loads every file again."
        ) from error
    return record


def write_record(record: LakeRecord, storage: Storage) -> None:
    data = dump_document(record.ledger) | {
        "columns": dict(record.columns),
        "stored": record.stored,
        "files": {name: list(loads.items()) for name, loads in record.files.items()},
    }
    _write(storage, f"{LEDGERS}/{record.ledger.revision}.json", data)


def clear_up(before: LakeRecord, after: LakeRecord, storage: Storage) -> None:
    """After a commit. The last ledger but one stays, for a run that is just about to read it."""
    oldest, needed = int(before.ledger.revision or 0) >> 32, after.kept
    numbers = {
        name: info.base_name.partition(".")[0] for name, info in storage.list(LEDGERS).items()
    }
    storage.discard(name for name, n in numbers.items() if n.isdecimal() and int(n) >> 32 < oldest)
    # A file that no ledger names may be another run's, which has yet to commit.
    abandoned = (time.time() - _ABANDONED_SECONDS) * 10**9
    old = {
        name
        for name, info in storage.list(KEPT).items()
        if (info.mtime_ns or abandoned) < abandoned
    }
    storage.discard((before.kept | old) - needed)


def survey(table: LakeTable, record: LakeRecord) -> dict[str, Loads]:
    """Whose rows each of the table's data files holds now."""
    found = {}
    for name, whole in table.files().items():
        if whole and name in record.files:
            found[name] = record.files[name]
            continue
        loads: Counter[int | None] = Counter()
        for rows in table.read(name, [LOAD_COLUMN]):
            loads.update(count_loads(rows))
        found[name] = dict(+loads)
    return found


def write_rejects(rejects: Sequence[Reject], storage: Storage) -> str:
    name = f"{KEPT}/rejects-{uuid.uuid4().hex}.json"
    _write(storage, name, [reject._asdict() for reject in rejects])
    return name


def read_rejects(name: str, storage: Storage) -> list[Reject]:
    return [Reject(**each) for each in _read(storage, name)]


def _read(storage: Storage, name: str) -> Any:
    with storage.open(name) as source:
        return json.loads(source.read())


def _write(storage: Storage, name: str, data: Any) -> None:
    with storage.create(name) as sink:
        sink.write(json.dumps(data).encode())
