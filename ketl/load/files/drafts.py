"""Writes one input's outputs under scratch names, here or on a worker."""

from __future__ import annotations

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ketl.columns import Columns, conform, unify
from ketl.files import partition_values
from ketl.load.files.folders import Folder, hash_of
from ketl.load.files.ledger_store import scratch_name
from ketl.load.files.writers import Writer
from ketl.load.partitions import Partition, Unwritable, check_partition_by, split
from ketl.rows import Reject, Rows, read_parts


class Draft(NamedTuple):
    partition: Partition
    name: str
    size: int
    hash: str


@dataclass(frozen=True)
class Drafter:
    folder: Folder
    # Where drafts wait in the destination.
    under: str
    writer: Writer
    partition_by: tuple[str, ...]
    max_partitions: int

    def stored(self, columns: Columns) -> Columns:
        """The columns that are inside the files."""
        dropped = self.partition_by if self.writer.drops_partitions else ()
        return {name: column for name, column in columns.items() if name not in dropped}

    def columns_for(self, routes: Sequence[Rows], output: str) -> Columns:
        """An input's columns, less those that its output's folders already give to every row.

        Arrow refuses a dataset in which a file and its folder give one column two types.
        """
        columns = unify(rows.columns for rows in routes)
        if not self.writer.drops_partitions or any(rows.staged for rows in routes):
            return columns
        repeated = {
            name
            for name, text in partition_values(output).items()
            if name in columns and _is_constant(routes, name, text)
        }
        return {name: each for name, each in columns.items() if name not in repeated} or columns

    def differ(self, one: Columns, other: Columns) -> bool:
        signature = self.writer.signature
        return bool(signature(self.stored(one)) != signature(self.stored(other)))

    def stage(self, table: str, entry_id: int, rows: Rows) -> Rows:
        """On a worker. A fault of the input is passed on, for the client to add the file's name."""
        with self.folder.errors(), tempfile.TemporaryDirectory(prefix="ketl-") as work:
            try:
                staged = json.dumps(self.draft([rows], rows.columns, Path(work)))
            except Unwritable as error:
                staged = json.dumps(str(error))
        return replace(rows, parts=(), staged=staged)

    def draft(self, routes: Sequence[Rows], columns: Columns, work: Path) -> list[Draft]:
        if not routes:
            return []  # It only feeds a combine().
        if any(rows.staged for rows in routes):
            return self._adopt(routes, columns, work)
        tables = (table for rows in routes for table in rows.tables() if table.num_rows)
        stored = self.stored(columns)
        with _conversions():
            if not self.partition_by:
                return [self._keep((), work, lambda to: self.writer.write(tables, stored, to))]
            for rows in filter(lambda rows: rows.count, routes):
                check_partition_by(self.partition_by, rows.columns)
                if not stored:
                    raise Unwritable("partition_by names all of its columns. Leave at least one.")
            with tempfile.TemporaryDirectory(dir=work) as spool:
                whole = (conform(table, columns) for table in tables)
                found = split(whole, self.partition_by, self.max_partitions, Path(spool))
                return [
                    self._keep(key, work, partial(self.writer.write, read_parts(parts), stored))
                    for key, parts in found.items()
                ]

    def redraft(self, key: Partition, names: Sequence[str], columns: Columns, work: Path) -> Draft:
        """Files that are already in the destination, as one with other columns."""
        with _conversions(), tempfile.TemporaryDirectory(dir=work) as spare:
            paths = [self.folder.fetch(name, Path(spare, scratch_name())) for name in names]
            stored = self.stored(columns)
            return self._keep(key, work, lambda to: self.writer.rewrite(paths, stored, to))

    def rejects(self, label: str, rejects: Iterable[Reject], work: Path) -> Draft:
        lines = ",\n".join(json.dumps({"file": label, **reject._asdict()}) for reject in rejects)
        return self._keep((), work, lambda to: to.write_text(f"[\n{lines}\n]\n"))

    def _keep(self, key: Partition, work: Path, write: Callable[[Path], object]) -> Draft:
        path = work / scratch_name()
        write(path)
        draft = Draft(key, f"{self.under}/{path.name}", path.stat().st_size, hash_of(path))
        self.folder.put(path, draft.name)
        return draft

    def _adopt(self, routes: Sequence[Rows], columns: Columns, work: Path) -> list[Draft]:
        """A worker's drafts serve as they are, unless the dataset has other columns."""
        found: dict[Partition, list[Draft]] = defaultdict(list)
        for rows in routes:
            staged = json.loads(rows.staged or "[]")
            if isinstance(staged, str):
                raise Unwritable(staged)
            for key, *rest in staged:
                found[tuple(key)].append(Draft(tuple(key), *rest))
        fits = len(routes) == 1 and not self.differ(routes[0].columns, columns)
        return [
            drafts[0] if fits else self.redraft(key, [d.name for d in drafts], columns, work)
            for key, drafts in found.items()
        ]


@contextmanager
def _conversions() -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise Unwritable(
            f"its values do not fit the dataset's columns ({error}). Set the types in `dtypes`."
        ) from error


def _is_constant(routes: Sequence[Rows], name: str, text: str | None) -> bool:
    found: set[str | None] = set()
    for table in (table for rows in routes for table in rows.tables()):
        has = name in table.column_names
        found.update(table[name].unique()[:2].cast("string").to_pylist() if has else [None])
    return found <= {text}
