"""Data that is handed to a run, rather than found by it."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import quote

from ketl.errors import DefinitionError, KetlError, SourceError
from ketl.files import RemoteFile, stamp_of
from ketl.settings import as_list, check_settings, label_of, secrets_of, suggest
from ketl.sources.api import Session
from ketl.sources.local import LocalTransport
from ketl.sources.source import Source, Visit, spec_of
from ketl.sources.sql.source import SQLSource, without_engine
from ketl.sources.transport import Fetched, Transport

# A batch's file of this name is read as Parquet by a transformer of any format.
_ROWS = "batch.parquet"
_Write = Callable[[Path], None]
_QUERY = re.compile(r"\s*(--|/\*|\(|(select|with|values|table|from)\s)", re.IGNORECASE)


class Batch:
    """A frame, a path or a query, with the identifiers that its RuntimeSource requires."""

    def __init__(
        self, data: Any, source: "RuntimeSource | str | None" = None, **identifiers: Any
    ) -> None:
        known = isinstance(data, str | os.PathLike | Source | Mapping | list)
        if not (known or hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")):
            raise DefinitionError(
                "A Batch holds a DataFrame or other Arrow data, a path, or a SQL query, "
                f"and got {type(data).__name__}."
            )
        for name, value in identifiers.items():
            if value is None or value == "" or len(as_list(value)) != 1:
                raise DefinitionError(
                    f"A Batch's identifier {name} must be one value, such as text, not {value!r}."
                )
        self.data = data
        self.source = source
        self.identifiers = {
            name: value if type(value) is int else str(value)
            for name, value in sorted(identifiers.items())
        }

    def __repr__(self) -> str:
        return f"Batch({', '.join(f'{k}={v!r}' for k, v in self.identifiers.items())})"

    @property
    def _folder(self) -> str:
        """The first part of its files' paths, by which a run knows the batch that it replaces."""
        pairs = self.identifiers.items()
        return ",".join(f"{quote(k, safe='')}={quote(str(v), safe=':+')}" for k, v in pairs)


class RuntimeSource(Source):
    """Lists the batches that were passed to this run. Those of earlier runs stay loaded.

    `url` is needed only for batches that are the text of a query: it is their database.
    """

    identifiers: str | Sequence[str] = ()

    _accumulates: ClassVar[bool] = True
    _batches: Sequence[Batch] = ()

    def _listed(self, visit: Visit) -> Iterator[RemoteFile]:
        return visit.transport.walk("**")

    @property
    def _lists_itself(self) -> bool:
        return True

    def _takes(self, batch: Batch) -> bool:
        if batch.source is None:
            return batch.identifiers.keys() == set(as_list(self.identifiers))
        return batch.source is self or batch.source == self._label

    @property
    def _url(self) -> str:
        return f"batch://{quote(self.name or 'batches', safe='')}"

    def _transport(self, session: Session) -> Transport:
        return _Batches(self, session)

    def _source_of(self, batch: Batch) -> Source | None:
        data = batch.data
        if isinstance(data, str) and _QUERY.match(data) and not os.path.exists(data):
            if not self.url:
                raise SourceError(f"{batch!r} is a query, so {self._label} needs a database `url`.")
            return SQLSource(url=self.url, query=data, name="query")
        if isinstance(data, str | os.PathLike):
            return Source(url=data, storage_options=self.storage_options)
        return data if isinstance(data, Source) else None

    def _secrets(self) -> set[str]:
        return secrets_of(SQLSource(url=self.url, storage_options=self.storage_options))

    def __getstate__(self) -> object:
        return without_engine(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({f'name={self.name!r}' if self.name else ''})"

    def _check(self) -> None:
        names = as_list(self.identifiers)
        if not names or not all(isinstance(n, str) and n not in ("data", "source") for n in names):
            raise DefinitionError(
                f'{self._label} needs `identifiers` that tell batches apart, such as ["run_id"]. '
                'They may have any names but "data" and "source".'
            )


def with_batches(source: Source, batches: Iterable[Batch]) -> Source:
    """For a RuntimeSource, a copy that holds its batches. Any other source is returned as it is."""
    if not isinstance(source, RuntimeSource):
        return source
    bound = object.__new__(type(source))
    vars(bound).update(vars(source))
    bound._batches = [batch for batch in batches if source._takes(batch)]
    return bound


def check_batches(batches: Iterable[Batch], sources: Iterable[Source]) -> None:
    """Raise DefinitionError unless each batch is the only one of its name for one source."""
    takers = list({id(s): s for s in sources if isinstance(s, RuntimeSource)}.values())
    seen: set[tuple[str, str]] = set()
    for batch in batches:
        if not isinstance(batch, Batch):
            raise DefinitionError(
                f"A run takes batches, not a {type(batch).__name__}. "
                "Write ketl.Batch(data, run_id=...)."
            )
        if not takers:
            raise DefinitionError(f"{batch!r} has no RuntimeSource in this pipeline. Add one.")
        found = [source for source in takers if source._takes(batch)]
        if not found and batch.source is not None:
            name = getattr(batch.source, "_label", str(batch.source))
            raise DefinitionError(
                f"{batch!r} names the source {name!r}, which is not in this pipeline. "
                + suggest(name, {label_of(source) for source in takers})
            )
        if not found or any(batch.identifiers.keys() != {*as_list(s.identifiers)} for s in found):
            needs = (f"{label_of(s)} needs {', '.join(as_list(s.identifiers))}" for s in takers)
            raise DefinitionError(f"{batch!r} has the wrong identifiers: {'; '.join(needs)}.")
        twins = [
            s for s in takers if s._url == found[0]._url and s.identifiers == found[0].identifiers
        ]
        if len(found) > 1 or len(twins) > 1:
            raise DefinitionError(
                f"{batch!r} fits several sources. Give each a `name`, and pass one as source=."
            )
        if (place := (found[0]._url, batch._folder)) in seen:
            raise DefinitionError(f"{batch!r} was given twice. Change one's identifiers.")
        seen.add(place)


class _Batches(Transport):
    def __init__(self, source: RuntimeSource, session: Session) -> None:
        self._source, self._session = source, session
        self._lock = threading.Lock()
        self._opened: list[Transport] = []
        self._found: dict[str, tuple[RemoteFile, _Write]] | None = None

    def walk(self, glob: str) -> Iterator[RemoteFile]:
        return (remote for remote, _ in self._files().values())

    def fetch(self, remote: RemoteFile, target: Path, known: str | None) -> Fetched:
        # The last batch of this name may have come from elsewhere, so only a hash can compare them.
        _, write = self._files()[remote.path]
        write(target)
        return Fetched(True)

    def close(self) -> None:
        for transport in self._opened:
            transport.close()

    def _files(self) -> dict[str, tuple[RemoteFile, _Write]]:
        with self._lock:
            if self._found is None:
                self._found = {}
                for batch in self._source._batches:
                    try:
                        parts = self._parts(batch)
                    except KetlError as error:
                        # As a failed file, it holds back no other batch.
                        parts = [("batch", {}, partial(_fail, error))]
                    for name, meta, fetch in parts:
                        remote = RemoteFile(f"{batch._folder}/{name}", meta | batch.identifiers)
                        self._found[remote.path] = remote, fetch
            return self._found

    def _parts(self, batch: Batch) -> list[tuple[str, dict[str, Any], _Write]]:
        if (source := self._source._source_of(batch)) is None:
            return [(_ROWS, {}, partial(_write_frame, batch))]
        check_settings(source)
        spec = spec_of(source)
        self._opened.append(transport := spec.connect(self._session))
        selection, sql = spec.selection(), isinstance(source, SQLSource)
        parts: list[tuple[str, dict[str, Any], _Write]] = [
            (
                remote.path.removesuffix(".parquet") + f"/{_ROWS}" if sql else remote.path,
                {**meta, **remote.meta} if source is batch.data else {},
                partial(_copy, transport, remote),
            )
            for remote in spec.files(Visit(self._session, transport))
            if (meta := selection.meta_of(remote.path)) is not None
        ]
        if not parts:
            raise SourceError(f"{batch!r}: there is no file at {spec.url}. Check the path.")
        return parts


def _fail(error: KetlError, target: Path) -> None:
    raise error


def _copy(transport: Transport, remote: RemoteFile, target: Path) -> None:
    transport.fetch(remote, target, None)
    local = isinstance(transport, LocalTransport) and remote.validator and transport.locate(remote)
    if local and (not os.path.exists(local) or stamp_of(os.stat(local)) != remote.validator):
        raise SourceError(f"{local} changed while it was being read. Pass it once it is complete.")


def _write_frame(batch: Batch, target: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    data = batch.data
    try:
        if type(data).__module__.partition(".")[0] == "pandas" and hasattr(data, "columns"):
            # An index is data only if it has a name.
            named = [n for n in data.index.names if n is not None and n not in data.columns]
            frame = data.reset_index(named) if named else data
            table = pa.Table.from_pandas(frame, preserve_index=False)
        elif isinstance(data, list):
            names = dict.fromkeys(name for row in data for name in row)
            table = pa.table({name: [row.get(name) for row in data] for name in names})
        else:
            table = pa.table(data)
            if not isinstance(data, Sized):
                batch.data = table  # A stream can be read only once.
        pq.write_table(table.replace_schema_metadata().combine_chunks(), target)
    except (pa.ArrowException, AttributeError, OverflowError, TypeError, ValueError) as error:
        raise SourceError(
            f"{batch!r} does not convert to Arrow: {error}. "
            "Give each column its own name, and values of one type."
        ) from error
