"""Writes one input's outputs under scratch names, here or on a worker."""

from __future__ import annotations

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ketl.columns import Columns, conform, unify
from ketl.errors import LoadError
from ketl.files import partition_values
from ketl.load.files.books import scratch_name
from ketl.load.files.folders import Folder, hash_of
from ketl.load.files.formats import Format
from ketl.rows import Part, Reject, Rows, read_parts, write_part
from ketl.settings import suggest

if TYPE_CHECKING:
    import pyarrow as pa

Partition = tuple[str | None, ...]


class Unwritable(LoadError):
    """The fault is one input's, not the destination's."""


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
    format: Format
    partition_by: tuple[str, ...]
    max_partitions: int

    def stored(self, columns: Columns) -> Columns:
        """The columns that are inside the files."""
        dropped = self.partition_by if self.format.drops_partitions else ()
        return {name: column for name, column in columns.items() if name not in dropped}

    def columns_for(self, routes: Sequence[Rows], output: str) -> Columns:
        """An input's columns, less those that its output's folders already give to every row.

        Arrow refuses a dataset in which a file and its folder give one column two types.
        """
        columns = unify(rows.columns for rows in routes)
        if not self.format.drops_partitions or any(rows.staged for rows in routes):
            return columns
        repeated = {
            name
            for name, text in partition_values(output).items()
            if name in columns and _is_constant(routes, name, text)
        }
        return {name: each for name, each in columns.items() if name not in repeated} or columns

    def differ(self, one: Columns, other: Columns) -> bool:
        signature = self.format.signature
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
                return [self._keep((), work, lambda to: self.format.write(tables, stored, to))]
            self._check(routes, stored)
            with tempfile.TemporaryDirectory(dir=work) as spool:
                return [
                    self._keep(key, work, _writer(self.format, parts, stored))
                    for key, parts in self._split(tables, columns, Path(spool)).items()
                ]

    def redraft(self, key: Partition, names: Sequence[str], columns: Columns, work: Path) -> Draft:
        """Files that are already in the destination, as one with other columns."""
        with _conversions(), tempfile.TemporaryDirectory(dir=work) as spare:
            paths = [self.folder.fetch(name, Path(spare, scratch_name())) for name in names]
            stored = self.stored(columns)
            return self._keep(key, work, lambda to: self.format.rewrite(paths, stored, to))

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

    def _check(self, routes: Sequence[Rows], stored: Columns) -> None:
        for rows in filter(lambda rows: rows.count, routes):
            for name in self.partition_by:
                if name not in rows.columns:
                    hint = suggest(name, rows.columns)
                    raise Unwritable(f"it has no column {name!r} to partition by. {hint}")
            if not stored:
                raise Unwritable("partition_by names all of its columns. Leave at least one.")

    def _split(
        self, tables: Iterable[pa.Table], columns: Columns, spool: Path
    ) -> dict[Partition, list[Part]]:
        """Each chunk is sorted to disk, so only one output need be open at a time."""
        import pyarrow as pa
        import pyarrow.compute as pc

        found: dict[Partition, list[Part]] = defaultdict(list)
        names = [str(number) for number in range(len(self.partition_by))]
        for table in tables:
            table = conform(table, columns)
            keys = pa.table([table[c].cast(pa.string()) for c in self.partition_by], names=names)
            order = pc.sort_indices(keys, [(name, "ascending") for name in names])
            runs = (
                keys.take(order).group_by(names, use_threads=False).aggregate([([], "count_all")])
            )
            runs = runs.sort_by([(name, "ascending") for name in names])
            block, offset = write_part(table.take(order), spool).block, 0
            for run in runs.slice(0, self.max_partitions + 1).to_pylist():
                found[tuple(run[n] for n in names)].append(Part(block, offset, run["count_all"]))
                offset += run["count_all"]
            if len(found) > self.max_partitions:
                raise Unwritable(
                    f"it has more than {self.max_partitions:,} partitions. Partition by columns "
                    "with fewer values, or raise `max_partitions`."
                )
        return found


def _writer(format: Format, parts: list[Part], columns: Columns) -> Callable[[Path], None]:
    return lambda target: format.write(read_parts(parts), columns, target)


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
