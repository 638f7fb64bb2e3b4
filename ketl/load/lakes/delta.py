"""Delta Lake, through deltalake."""

import json
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any
from urllib.parse import unquote

import deltalake
import pyarrow as pa
import pyarrow.fs
from deltalake.exceptions import TableNotFoundError
from deltalake.fs import DeltaStorageHandler
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from ketl.errors import LoadError
from ketl.load.lakes.data_files import fit, read_footer, read_parquet
from ketl.load.lakes.storage import Storage
from ketl.load.lakes.table import LOAD_COLUMN, DataFile, Lake, LakeTable, TableFormat, matching
from ketl.redact import public_url
from ketl.sources.local import local_path

_APPLICATION = "ketl"
# The names that ketl's sources take for S3, and deltalake's.
_S3_OPTIONS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region": "aws_region",
    "region_name": "aws_region",
}
# deltalake's names without their prefix, and Arrow's.
_ARROW_S3 = {
    "access_key_id": "access_key",
    "secret_access_key": "secret_key",
    "session_token": "session_token",
    "endpoint_url": "endpoint_override",
    "region": "region",
}
# These do not bear on how a data file is stored.
_LOG_OPTIONS = {"allow_http", "conditional_put", "s3_allow_unsafe_rename"}
_LOWEST_LOAD = f"min.{LOAD_COLUMN}"
_LONGEST_BOUND = 64


class DeltaStorage(Storage):
    def connect(self) -> tuple[pa.fs.FileSystem, str]:
        if path := local_path(self.url):
            return pa.fs.LocalFileSystem(), path
        options = {_plain(name): value for name, value in self.options.items()}
        if not _is_s3(self.url) or options.keys() - _ARROW_S3.keys() - _LOG_OPTIONS:
            # It knows every store and option, but holds Python's lock during each request.
            return pa.fs.PyFileSystem(DeltaStorageHandler(self.url, self.options)), ""
        for name in ("endpoint_url", "region"):
            options.setdefault(name, os.environ.get(f"AWS_{name.upper()}", ""))
        settings = {_ARROW_S3[k]: value for k, value in options.items() if value and k in _ARROW_S3}
        return pa.fs.S3FileSystem(**settings), self.url.partition("://")[2]


class DeltaLake(Lake):
    """A folder in which each table has a folder."""

    separator = "/"
    prefills = True

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.place = public_url(url).rstrip("/") if "://" in url else os.path.normpath(url)
        self.local_folder = local_path(url)
        self._storage = DeltaStorage(self.local_folder or url, _translated(url, options))

    def names(self, template: str) -> list[str]:
        if "{" not in template:
            return [template.format()]
        found, parts = [""], template.split("/")
        for depth in range(len(parts)):
            inside = (item for folder in found for item in self._storage.list(folder).items())
            folders = [name for name, info in inside if not info.is_file]
            found = matching("/".join(parts[: depth + 1]), folders)
        return found

    def open(self, name: str) -> LakeTable:
        return DeltaTable(DeltaStorage(f"{self._storage.url}/{name}", self._storage.options))


class DeltaTable(LakeTable):
    format = TableFormat(
        "Delta Lake", "", has_time_type=False, ignores_case=True, stores_partition_columns=False
    )

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._handle: deltalake.DeltaTable | None = None
        folder = local_path(storage.url)
        if not folder or os.path.isdir(folder):
            with suppress(TableNotFoundError):
                self._handle = deltalake.DeltaTable(storage.url, storage_options=storage.options)
        if handle := self._handle:
            self.version = handle.version()
            self.revision = handle.transaction_version(_APPLICATION) or 0
            self.schema = pa.schema(handle.schema().to_arrow())
            self.partition_by = tuple(handle.metadata().partition_columns)

    @property
    def storage(self) -> Storage:
        return self._storage

    @cached_property
    def _actions(self) -> dict[str, dict[str, Any]]:
        if not self._handle:
            return {}
        actions = pa.table(self._handle.get_add_actions(flatten=True))
        self._check_features(self._handle, actions)
        wanted = ["path", "size_bytes", *(f"partition.{name}" for name in self.partition_by)]
        wanted += {_LOWEST_LOAD}.intersection(actions.column_names)
        return {unquote(action["path"]): action for action in actions.select(wanted).to_pylist()}

    def _check_features(self, handle: deltalake.DeltaTable, actions: pa.Table) -> None:
        """ketl adds and removes whole files, which would pass these by."""
        settings = handle.metadata().configuration
        marks = " ".join(key for field in handle.schema().fields for key in field.metadata)
        vectors = [c for c in actions.column_names if c.startswith("deletion_vector")]
        used = {
            "column mapping": settings.get("delta.columnMapping.mode", "none") != "none",
            "constraints": any(key.startswith("delta.constraints.") for key in settings)
            or "delta.invariants" in marks,
            "generated columns": "delta.generationExpression" in marks or "delta.identity" in marks,
            "deletion vectors": any(actions[name].null_count < len(actions) for name in vectors),
        }
        if features := " and ".join(name for name, is_used in used.items() if is_used):
            raise LoadError(
                f"The Delta table at {public_url(self._storage.url)} has {features}, which ketl "
                "cannot honour. Remove that from the table, or load into a new one."
            )

    def files(self) -> Mapping[str, bool]:
        return dict.fromkeys(self._actions, True)

    def _partition(self, name: str) -> dict[str, Any]:
        return {column: self._actions[name][f"partition.{column}"] for column in self.partition_by}

    def read(self, name: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        types = dict(zip(self.schema.names, self.schema.types, strict=True))
        for table in read_parquet(self._storage, name, self._partition(name), columns):
            # Other writers' files name Arrow types of their own choice, such as string views.
            yield table.cast(pa.schema((f.name, types.get(f.name, f.type)) for f in table.schema))

    def begin(self, schema: pa.Schema, partition_by: tuple[str, ...]) -> pa.Schema:
        self._next_schema, self._next_partition_by = schema, list(partition_by)
        return schema

    def commit(self, added: Sequence[DataFile], removed: Collection[str], revision: int) -> None:
        handle, schema, partition_by = self._handle, self._next_schema, self._next_partition_by
        properties = _once(deltalake.Transaction(_APPLICATION, revision))
        if not handle:
            create_table_with_add_actions(
                self._storage.url,
                deltalake.Schema.from_arrow(schema),
                list(map(self._add, added)),
                partition_by=partition_by,
                # Bounds for all columns, and not the first 32, since ketl's own come last.
                configuration={"delta.dataSkippingNumIndexedCols": "-1"},
                storage_options=self._storage.options,
                commit_properties=properties,
            )
        elif partition_by != list(self.partition_by):
            self._repartition(handle, added, properties)
        else:
            self._allow_local_times(handle)
            adds: list[Any] = list(map(self._add, added))
            write = partial(
                handle.create_write_transaction, schema=schema, partition_by=partition_by
            )
            # Only an overwrite can change the schema, and it removes files by a filter.
            if not schema.equals(self.schema):
                filters = self._filters_for(removed)
                if len(handle.file_uris(file_pruning_predicate=filters)) == len(removed):
                    write(
                        adds, "overwrite", partition_filters=filters, commit_properties=properties
                    )
                    return
                # The new columns then come first, with no values.
                self._add_columns(handle)
            write([*adds, *map(self._remove, removed)], "append", commit_properties=properties)

    def _filters_for(self, names: Collection[str]) -> Any:
        """A filter that no bound rules these files out of. It may select others too."""
        bounds = {self._actions[name].get(_LOWEST_LOAD) for name in names}
        if (
            len(names) == len(self._actions)
            or None in bounds
            or LOAD_COLUMN not in self.schema.names
        ):
            return None
        return [(LOAD_COLUMN, "in", sorted(map(str, bounds)))]

    def _add_columns(self, handle: deltalake.DeltaTable) -> None:
        fields = deltalake.Schema.from_arrow(self._next_schema).fields
        new = [field for field in fields if field.name not in self.schema.names]
        if new:
            handle.alter.add_columns(new, commit_properties=_once())

    def _repartition(
        self,
        handle: deltalake.DeltaTable,
        added: Sequence[DataFile],
        properties: deltalake.CommitProperties,
    ) -> None:
        """Only deltalake's own writer can change a table's partitions, so it copies the files."""
        schema = self._next_schema
        tables = (
            t for file in added for t in read_parquet(self._storage, file.name, file.partition)
        )
        batches = (batch for table in tables for batch in fit(table, schema).to_batches())
        deltalake.write_deltalake(
            handle,
            pa.RecordBatchReader.from_batches(schema, batches),
            mode="overwrite",
            schema_mode="overwrite",
            partition_by=self._next_partition_by,
            commit_properties=properties,
        )
        self._storage.discard(file.name for file in added)

    def _allow_local_times(self, handle: deltalake.DeltaTable) -> None:
        """A commit of files does not raise the protocol, and would leave the table unreadable."""
        allowed = "timestampNtz" in (handle.protocol().writer_features or ())
        if pa.timestamp("us") in self._next_schema.types and not allowed:
            handle.alter.add_feature(
                deltalake.TableFeatures.TimestampWithoutTimezone,
                allow_protocol_versions_increase=True,
                commit_properties=_once(),
            )

    def _add(self, file: DataFile) -> AddAction:
        statistics = json.dumps(_statistics(read_footer(self._storage, file.name)), default=str)
        return AddAction(file.name, file.size, file.partition, _now(), True, statistics)

    def _remove(self, name: str) -> RemoveAction:
        values = self._partition(name).items()
        partition = {column: pa.scalar(value).cast(pa.string()).as_py() for column, value in values}
        return RemoveAction(name, True, _now(), self._actions[name]["size_bytes"], partition)


def _once(*transactions: deltalake.Transaction) -> deltalake.CommitProperties:
    """With retries, a commit would go on top of one that it has not seen."""
    return deltalake.CommitProperties(max_commit_retries=0, app_transactions=list(transactions))


def _statistics(footer: Any) -> dict[str, Any]:
    """Bounds let readers skip files. Only the types whose bounds JSON holds exactly get them."""
    found: dict[str, Any] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    fields = footer.schema.to_arrow_schema()
    if any(pa.types.is_nested(type) for type in fields.types):
        return {"numRecords": footer.num_rows}
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    for number, field in enumerate(fields):
        parts = [group.column(number).statistics for group in groups]
        if not all(part is not None and part.has_null_count for part in parts):
            continue
        found["nullCount"][field.name] = sum(part.null_count for part in parts)
        if field.type in (pa.int64(), pa.date32(), pa.string()) and all(
            p.has_min_max for p in parts
        ):
            with suppress(OverflowError):
                bounds = min(part.min for part in parts), max(part.max for part in parts)
                if all(len(str(bound)) <= _LONGEST_BOUND for bound in bounds):
                    found["minValues"][field.name], found["maxValues"][field.name] = bounds
    return {"numRecords": footer.num_rows, **found}


def _translated(url: str, options: Mapping[str, Any]) -> dict[str, str]:
    given = {**options.get("client_kwargs", {}), **options}
    names = _S3_OPTIONS if _is_s3(url) else {}
    found = {
        names.get(name, name): str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in given.items()
        if name != "client_kwargs" and value is not None
    }
    if found.get("aws_endpoint_url", "").startswith("http://"):
        found.setdefault("aws_allow_http", "true")
    return found


def _is_s3(url: str) -> bool:
    return url.lower().startswith(("s3://", "s3a://"))


def _plain(option: str) -> str:
    return option.lower().removeprefix("aws_")


def _now() -> int:
    return time.time_ns() // 10**6
