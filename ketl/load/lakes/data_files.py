"""Writing and reading a table's Parquet files, here or on a worker."""

import itertools
import json
import os
import posixpath
import re
import socket
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ketl.arrays import as_text, integers, whole
from ketl.columns import FILE_COLUMN, Columns, cast, conform
from ketl.errors import KetlError, LoadError
from ketl.files import NULL_PARTITION, digest
from ketl.load.destination import Refused
from ketl.load.lakes.storage import Storage
from ketl.load.lakes.table import LOAD_COLUMN, DataFile, Loads, TableFormat
from ketl.load.partitions import DICTIONARY_BYTES, Unwritable, check_partition_by, row_groups, split
from ketl.redact import public_url
from ketl.rows import Rows, read_parts

OWN_FIELDS = [pa.field(FILE_COLUMN, pa.int64()), pa.field(LOAD_COLUMN, pa.int64())]
_ROW_GROUPS_PER_FILE = 32
_PARTITION_TYPES = (pa.string(), pa.int64(), pa.int32(), pa.date32(), pa.bool_())
_PLAIN = re.compile(r"[\w.-]{1,80}", re.ASCII)


@dataclass(frozen=True)
class DataWriter:
    storage: Storage
    format: TableFormat
    folder: str
    partition_by: tuple[str, ...]
    max_partitions: int
    # The files that it has begun and that no commit has named, to delete when the run ends.
    unclaimed: set[str] = field(default_factory=set)

    def check(self, schema: pa.Schema) -> None:
        """Raise Unwritable for columns that the table could not have."""
        check_partition_by(self.partition_by, schema.names)
        spellings: dict[str, str] = {}
        for name, type in zip(schema.names, schema.types, strict=True):
            if name in self.partition_by and type not in _PARTITION_TYPES:
                raise Unwritable(
                    f"column {name!r} has {type} values, and a table can be partitioned only by "
                    "text, integers, dates and booleans. Derive such a column in `transform`."
                )
            if pa.types.is_time(type) and not self.format.has_time_type:
                raise Unwritable(
                    f"column {name!r} has times of day, for which {self.format.name} has no type. "
                    f'Keep them as text with dtypes={{"{name}": "string"}}.'
                )
            folded = name.lower() if self.format.ignores_case else name
            if folded in spellings:
                raise Unwritable(
                    f"{self.format.name} cannot tell column {name!r} from {spellings[folded]!r}. "
                    "Rename one in the transformer."
                )
            spellings[folded] = name

    def write(self, tables: Iterable[pa.Table], schema: pa.Schema) -> list[DataFile]:
        fitted = (fit(table, schema) for table in tables if table.num_rows)
        if not self.partition_by:
            return list(self._write(fitted, {}))
        with tempfile.TemporaryDirectory(prefix="ketl-") as spool:
            found = split(fitted, self.partition_by, self.max_partitions, Path(spool))
            partitions = [dict(zip(self.partition_by, key, strict=True)) for key in found]
            pairs = zip(found.values(), partitions, strict=True)
            return [file for parts, key in pairs for file in self._write(read_parts(parts), key)]

    def _write(
        self, tables: Iterable[pa.Table], partition: Mapping[str, str | None]
    ) -> Iterator[DataFile]:
        if not self.format.stores_partition_columns:
            for name in (name for name, value in partition.items() if value == ""):
                raise Unwritable(
                    f"column {name!r} has empty text, which {self.format.name} would turn into "
                    "null in a partition. Replace it in `transform`, or add it to `na_values`."
                )
            tables = (table.drop_columns(list(partition)) for table in tables)
        groups = row_groups(tables)
        # Each is let go before the next is read.
        while (group := next(groups, None)) is not None:
            name = posixpath.join(
                self.folder, *map(_folder, partition.items()), f"ketl-{uuid.uuid4().hex}.parquet"
            )
            self.unclaimed.add(name)
            loads: Counter[int | None] = Counter()
            with self.storage.create(name) as sink:
                with pq.ParquetWriter(
                    sink, group.schema, dictionary_pagesize_limit=DICTIONARY_BYTES
                ) as writer:
                    rest = itertools.islice(groups, _ROW_GROUPS_PER_FILE - 1)
                    while group is not None:
                        writer.write_table(group)
                        loads.update(count_loads(group))
                        del group
                        group = next(rest, None)
                size = sink.tell()
            yield DataFile(name, size, partition, dict(loads))


@dataclass(frozen=True)
class LakeStager:
    """Writes a file's rows under their own columns, which are mostly the table's as well."""

    writer: DataWriter
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    host: str = field(default_factory=socket.gethostname)

    def stage(self, table: str, entry_id: int, rows: Rows) -> Rows:
        with translating(self.writer.storage.url):
            folder = self.writer.storage.local_folder
            if folder and not (socket.gethostname() == self.host and os.path.isdir(folder)):
                return rows
            # A column with no type yet is left out, and so reads as null whichever it gets.
            typed = {name: c for name, c in rows.columns.items() if c.kind != "null"}
            partition_by = tuple(name for name in self.writer.partition_by if name in typed)
            writer, schema = replace(self.writer, partition_by=partition_by), schema_of(typed)
            tables = labelled(rows.tables(), entry_id, load_number(self.token, entry_id))
            try:
                writer.check(schema)
                files = writer.write(tables, schema)
            except Unwritable:
                return rows  # The client finds the same fault, and names the file.
        staged = [(*file[:3], list(file.loads.items())) for file in files]
        return replace(rows, parts=(), staged=json.dumps(staged))


def staged_files(rows: Rows) -> list[DataFile]:
    staged = json.loads(rows.staged or "[]")
    return [DataFile(name, size, partition, dict(loads)) for name, size, partition, loads in staged]


def tables_of(rows: Rows, storage: Storage) -> Iterator[pa.Table]:
    """Whether they are here or a worker has staged them."""
    staged = (t for f in staged_files(rows) for t in read_parquet(storage, f.name, f.partition))
    return (conform(table, rows.columns) for table in itertools.chain(rows.tables(), staged))


def read_parquet(
    storage: Storage,
    name: str,
    partition: Mapping[str, object] = {},
    columns: Sequence[str] | None = None,
) -> Iterator[pa.Table]:
    with storage.open(name) as source:
        file = pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
        wanted = [
            column
            for column in file.schema_arrow.names
            if column not in partition and (columns is None or column in columns)
        ]
        for group in range(file.num_row_groups):
            table, count = (
                file.read_row_group(group, wanted),
                file.metadata.row_group(group).num_rows,
            )
            arrays = dict(zip(table.column_names, table.columns, strict=True))
            arrays |= {column: pa.repeat(value, count) for column, value in partition.items()}
            yield pa.table(arrays or {LOAD_COLUMN: pa.nulls(count, pa.int64())})


def read_footer(storage: Storage, name: str) -> pq.FileMetaData:
    with storage.open(name) as source:
        return pq.read_metadata(source)


def schema_of(columns: Columns) -> pa.Schema:
    return pa.schema([*(field_of(name, c.arrow) for name, c in columns.items()), *OWN_FIELDS])


def field_of(name: str, type: pa.DataType) -> pa.Field:
    """Neither format has a type for a column with no value yet."""
    return pa.field(name, pa.string() if pa.types.is_null(type) else type)


def load_number(*sources: object) -> int:
    return int(digest(*sources)[:13], 16)


def labelled(tables: Iterable[pa.Table], entry_id: int, load: int) -> Iterator[pa.Table]:
    for table in tables:
        arrays = dict(zip(table.column_names, table.columns, strict=True))
        for own, value in zip(OWN_FIELDS, (entry_id, load), strict=True):
            arrays[own.name] = pa.repeat(integers([value])[0], table.num_rows)
        yield pa.table(arrays)


def count_loads(table: pa.Table) -> Loads:
    if LOAD_COLUMN not in table.column_names:
        return {None: table.num_rows}
    counts = pc.value_counts(table[LOAD_COLUMN]).to_pylist()
    return {each["values"]: each["counts"] for each in counts}


def fit(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly these columns. Raises Unwritable if a value would change."""
    present = dict(zip(table.column_names, table.columns, strict=True))
    arrays = []
    for to in schema:
        values = present.get(to.name)
        values = pa.nulls(table.num_rows, to.type) if values is None else _exactly(values, to)
        if values.null_count and not to.nullable:
            raise Unwritable(
                f"the table requires a value in column {to.name!r}. Fill it in `transform`."
            )
        arrays.append(values)
    return pa.table(arrays, schema=schema)


def _exactly(values: pa.ChunkedArray, to: pa.Field) -> pa.ChunkedArray:
    if values.type == to.type or values.null_count == len(values):
        return values if values.type == to.type else cast(values, to.type)
    if to.type == pa.string() and values.type != pa.binary():
        return as_text(whole(values))
    # Arrow takes a time with no zone for UTC.
    zoned = {bool(getattr(type, "tz", None)) for type in (values.type, to.type)}
    try:
        converted = cast(values, to.type)
        if len(zoned) == 1 and cast(converted, values.type).equals(values):
            return converted
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    raise Unwritable(
        f"column {to.name!r} has {values.type} values that the table's type for it, {to.type}, "
        "cannot hold exactly. Convert them in `transform`, or change that column."
    )


def _folder(item: tuple[str, str | None]) -> str:
    """Readers take a partition's value from the table's log, so this is only for people."""
    column, value = item[0], NULL_PARTITION if item[1] is None else item[1]
    plain = _PLAIN.fullmatch(column) and _PLAIN.fullmatch(value) and column[0] not in "_."
    return f"{column}={value}" if plain else digest(column, value)[:16]


@contextmanager
def translating(place: str) -> Iterator[None]:
    try:
        yield
    except (KetlError, Refused):
        raise
    except Exception as error:
        # deltalake draws its causes in colour, on several lines.
        cause = re.sub(r"\s*\x1b\[31m↳\x1b\[0m", ":", str(error)).strip()
        raise LoadError(
            f"The lake at {public_url(place)} cannot be used: {type(error).__name__}: {cause}. "
            "Check that it can be reached, allows writing and has room."
        ) from error
