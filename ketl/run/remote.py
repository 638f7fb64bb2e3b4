"""Running transformers on other machines, which share no disk with this one."""

import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ketl.errors import KetlError
from ketl.files import CachedFile, is_local
from ketl.progress import Progress
from ketl.rows import Rows, read_parts, write_part
from ketl.run.plan import Wanted
from ketl.run.production import Made, Producer, Readings, key_of
from ketl.run.routes import Chain
from ketl.run.workers import Workers
from ketl.transform.transformer import Transformer

Table = tuple[str, str]
Stager = Callable[[Rows], Rows] | None
_IN_FLIGHT = 16


class Cluster(Workers):
    """The user's executor, inside a `ByValue`."""

    def __init__(self, executor: Executor) -> None:
        super().__init__(_IN_FLIGHT)
        self._executor = executor

    def _new_pool(self) -> Executor:
        return self._executor

    def close(self) -> None:
        self._executor.shutdown()


@dataclass(frozen=True)
class _Parcel:
    """A file that only this machine has, with its bytes."""

    file: CachedFile
    data: bytes | None

    @classmethod
    def of(cls, file: CachedFile) -> "_Parcel":
        here = is_local(file)
        return cls(replace(file, stamp=None), file.local_path.read_bytes() if here else None)

    def unwrap(self, folder: str) -> CachedFile:
        if self.data is None:
            return self.file
        path = Path(tempfile.mkdtemp(dir=folder)) / self.file.local_path.name
        path.write_bytes(self.data)
        return replace(self.file, content=path)


class RemoteProducer(Producer):
    """Each task stands alone, so any worker may run it, and may run it twice.

    A task stages its rows for every table that waits for them, and only the staged names of the
    attempt that returns are ever published.
    """

    def __init__(self, scratch: Path, workers: Workers, progress: Progress) -> None:
        super().__init__(scratch, workers, progress)
        self._stagers: dict[Table, Stager] = {}
        self._table: Table = ("", "")

    def stage(self, table: Table, stager: Stager) -> None:
        self._stagers[table] = stager

    def begin(self, table: Table) -> None:
        self._table = table

    def foresee(self, transformer: Transformer, file: CachedFile) -> None:
        pass  # A survey's rows stay on the worker that made them, so nothing would be gained.

    def rows(self, chain: Chain, files: Sequence[CachedFile], readings: Readings) -> list[Made]:
        surveys = self.surveys(chain[0], files)
        keys = self._keys(chain, files, readings[chain[0]])

        def start(group: list[int]) -> Future[Any]:
            parcels = [_Parcel.of(files[i]) for i in group]
            reading = {chain[0]: readings[chain[0]]}
            stagers = self._waiting(files[group[0]])
            known = [surveys[i] for i in group]
            return self._workers.submit(True, _rows, chain, parcels, known, reading, stagers)

        return [self._collect(made) for made in self._once(files, keys, start, surveys)]

    def combined(self, wanted: Wanted, readings: Readings) -> Made:
        def start(_: list[int]) -> Future[Any]:
            parcels = [_Parcel.of(file) for file, _ in wanted.inputs]
            stagers = {self._table: self._stagers[self._table]}
            return self._workers.submit(True, _combined, wanted, parcels, readings, stagers)

        return self._collect(self._once([wanted.file], [(wanted.chains[0], self._table)], start)[0])

    def _start_survey(self, transformer: Transformer, files: list[CachedFile]) -> Future[Any]:
        return self._workers.submit(True, _survey, transformer, [_Parcel.of(f) for f in files])

    def _waiting(self, file: CachedFile) -> dict[Table, Stager]:
        return {table: self._stagers[table] for table in self._users[key_of(file)]}

    def _collect(self, made: Any) -> Made:
        sent = made if isinstance(made, KetlError) else made[self._table]
        if isinstance(sent, KetlError):
            return sent
        rows: Rows = sent[0]
        parts = tuple(write_part(table, self._scratch) for table in sent[1])
        self._spent.update(part.block for part in parts)
        return replace(rows, parts=parts)


def _survey(transformer: Transformer, parcels: Sequence[_Parcel]) -> list[Any]:
    from ketl.transform import steps

    with tempfile.TemporaryDirectory(prefix="ketl-") as folder:
        found = steps.profile(transformer, [p.unwrap(folder) for p in parcels], Path(folder))
        for part in (part for one in found for part in getattr(one, "parts", ())):
            part.block.discard()
        return found


def _rows(
    chain: Chain,
    parcels: Sequence[_Parcel],
    surveys: Sequence[Any],
    readings: Readings,
    stagers: Mapping[Table, Stager],
) -> list[Any]:
    from ketl.transform import steps

    with tempfile.TemporaryDirectory(prefix="ketl-") as folder:
        files, scratch = [parcel.unwrap(folder) for parcel in parcels], Path(folder)
        made: list[Any] = steps.convert(chain[0], files, surveys, readings[chain[0]], scratch)
        for transformer in chain[1:]:
            made = [
                rows
                if isinstance(rows, KetlError)
                else steps.apply(transformer, [file], [rows], scratch)[0]
                for file, rows in zip(files, made, strict=True)
            ]
        return [_send(rows, stagers) for rows in made]


def _combined(
    wanted: Wanted, parcels: Sequence[_Parcel], readings: Readings, stagers: Mapping[Table, Stager]
) -> list[Any]:
    workers = Workers()
    with tempfile.TemporaryDirectory(prefix="ketl-") as folder:
        chains = [chain for _, chain in wanted.inputs]
        inputs = [(p.unwrap(folder), chain) for p, chain in zip(parcels, chains, strict=True)]
        try:
            producer = Producer(Path(folder), workers, Progress())
            return [_send(producer.combined(replace(wanted, inputs=inputs), readings), stagers)]
        finally:
            workers.close()


def _send(rows: Made, stagers: Mapping[Table, Stager]) -> Any:
    """Stage the rows for each table. Where only the client can write, they go back with them."""
    if isinstance(rows, KetlError):
        return rows
    sent: dict[Hashable, Any] = {}
    for table, stager in stagers.items():
        try:
            sent[table] = (stager(rows), []) if stager else (rows, list(read_parts(rows.parts)))
        except KetlError as error:
            sent[table] = error
    return sent
