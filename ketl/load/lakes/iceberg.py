"""Apache Iceberg, through pyiceberg."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.fs
from pyiceberg import manifest, types
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import pyarrow as arrow_io
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, Table, TableProperties, Transaction
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record

from ketl.errors import LoadError
from ketl.load.lakes.data_files import OWN_FIELDS, read_footer
from ketl.load.lakes.storage import Storage
from ketl.load.lakes.table import DataFile, Lake, LakeTable, TableFormat, matching
from ketl.redact import public_url
from ketl.sources.local import local_path

# A table property. Those of a snapshot would expire with it.
_REVISION = "ketl.revision"
_TYPES = {
    pa.bool_(): types.BooleanType(),
    pa.int64(): types.LongType(),
    pa.float64(): types.DoubleType(),
    pa.string(): types.StringType(),
    pa.binary(): types.BinaryType(),
    pa.date32(): types.DateType(),
    pa.time64("us"): types.TimeType(),
    pa.timestamp("us"): types.TimestampType(),
    pa.timestamp("us", "UTC"): types.TimestamptzType(),
}
_SMALL = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}


class IcebergStorage(Storage):
    def connect(self) -> tuple[pa.fs.FileSystem, str]:
        io = arrow_io.PyArrowFileIO(self.options)
        scheme, host, path = io.parse_location(self.url, self.options)
        return (
            pa.fs.LocalFileSystem() if scheme == "file" else io.fs_by_scheme(scheme, host)
        ), path


class IcebergLake(Lake):
    """A catalog."""

    separator = "."

    def __init__(
        self, name: str | None, properties: Mapping[str, str], given: Catalog | None
    ) -> None:
        self._name, self._properties, self._given = name, properties, given
        uri = public_url(properties.get("uri", ""))
        self.place = f"{name or 'default'} catalog" + (f" at {uri}" if uri else "")
        warehouse = properties.get("warehouse")
        # To other kinds of catalog, a bare word is a warehouse's name.
        if warehouse and uri.startswith(("sqlite", "postgresql")):
            self.local_folder = local_path(warehouse)
            # A table lists its files by their paths, which must hold in any working folder.
            if "://" not in warehouse:
                self._properties = {**properties, "warehouse": str(self.local_folder)}
        # A catalog may choose another folder each time that it is asked about a new table.
        self._locations: dict[str, str] = {}

    @cached_property
    def catalog(self) -> Catalog:
        return self._given or load_catalog(self._name, **self._properties)

    def names(self, template: str) -> list[str]:
        if "{" not in template:
            return [template.format()]
        *parts, _ = template.split(".")
        spaces = [""]
        for depth in range(len(parts)):
            inside = (
                name for space in spaces for name in self.catalog.list_namespaces(space or ())
            )
            spaces = matching(".".join(parts[: depth + 1]), {".".join(name) for name in inside})
        found = {".".join(name) for space in spaces for name in self.catalog.list_tables(space)}
        return matching(template, found)

    def open(self, name: str) -> LakeTable:
        try:
            return IcebergTable(self, name, self.catalog.load_table(name))
        except (NoSuchTableError, NoSuchNamespaceError):
            return IcebergTable(self, name, None)

    def create(self, name: str) -> Transaction:
        """The table does not show until this commits."""
        space = name.rpartition(".")[0]
        try:
            self.catalog.create_namespace_if_not_exists(space)
        except Exception:
            # Another run may have been quicker.
            if not self.catalog.namespace_exists(space):
                raise
        location = self._locations.get(name)
        transaction = self.catalog.create_table_transaction(name, pa.schema(OWN_FIELDS), location)
        self._locations[name] = transaction.table_metadata.location
        return transaction

    def disconnect(self) -> None:
        if "catalog" in vars(self) and not self._given:
            with suppress(Exception):
                vars(self).pop("catalog").close()


class IcebergTable(LakeTable):
    format = TableFormat(
        "Iceberg", "data", has_time_type=True, ignores_case=False, stores_partition_columns=True
    )

    def __init__(self, lake: IcebergLake, name: str, table: Table | None) -> None:
        self._lake, self._name, self._table = lake, name, table
        self._rolled_back = False
        if not table:
            return
        self.version = table.metadata_location
        self.revision = int(table.properties.get(_REVISION, 0))
        # With retries, a commit would go on top of one that it has not seen. Only this copy of
        # the properties changes, so other writers keep theirs.
        properties = table.properties | {TableProperties.COMMIT_NUM_RETRIES: "0"}
        self._shown = _shown_schema(table)
        self._rolled_back = self._shown.fields != table.schema().fields
        if self._rolled_back:
            properties[TableProperties.DEFAULT_NAME_MAPPING] = _name_mapping(self._shown)
        table.metadata = table.metadata.model_copy(update={"properties": properties})
        self.schema = _to_arrow(self._shown)
        self.partition_by = _partition_by(table.metadata)

    @cached_property
    def _transaction(self) -> Transaction:
        return self._table.transaction() if self._table else self._lake.create(self._name)

    @cached_property
    def _storage(self) -> Storage:
        if self._table:
            return IcebergStorage(self._table.location(), self._table.io.properties)
        return IcebergStorage(
            self._transaction.table_metadata.location, self._lake.catalog.properties
        )

    @property
    def storage(self) -> Storage:
        return self._storage

    @cached_property
    def _tasks(self) -> dict[str, FileScanTask]:
        tasks = self._table.scan().plan_files() if self._table else ()
        return {task.file.file_path.removeprefix(f"{self.storage.url}/"): task for task in tasks}

    def files(self) -> Mapping[str, bool]:
        return {name: not task.delete_files for name, task in self._tasks.items()}

    def read(self, name: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        assert self._table
        fields = [field for field in self._shown.fields if field.name in columns]
        # Any column will do to count the rows.
        schema = Schema(*fields or self._shown.fields[:1])
        scan = arrow_io.ArrowScan(self._table.metadata, self._table.io, schema, AlwaysTrue())
        for batch in scan.to_record_batches([self._tasks[name]]):
            table = pa.Table.from_batches([batch])
            yield table.cast(_small(table.schema))

    def begin(self, schema: pa.Schema, partition_by: tuple[str, ...]) -> pa.Schema:
        for field in (name for name in self.partition_by if name not in self.schema.names):
            raise LoadError(
                f"Table {self._name} is partitioned by {field}, and ketl partitions only by a "
                "column's own values. Remove that field from the table, or load into a new one."
            )
        if partition_by != self.partition_by:
            with self._transaction.update_spec() as update:
                for old in self._transaction.table_metadata.spec().fields:
                    update.remove_field(old.name)
        self._alter(schema)
        if partition_by != self.partition_by:
            with self._transaction.update_spec() as update:
                for name in partition_by:
                    update.add_identity(name)
        return _to_arrow(self._transaction.table_metadata.schema())

    def _alter(self, schema: pa.Schema) -> None:
        """Few types can be promoted, so a retyped column is dropped and added again."""
        metadata = self._transaction.table_metadata
        held, wanted = _types(_to_arrow(metadata.schema())), _types(schema)
        dropped = [name for name, type in held.items() if wanted.get(name) != type]
        sources = {field.source_id for spec in metadata.partition_specs for field in spec.fields}
        with self._transaction.update_schema() as update:
            for name in dropped:
                if metadata.schema().find_field(name).field_id in sources:
                    raise LoadError(
                        f"Iceberg cannot drop or retype column {name!r}, by which table "
                        f"{self._name} has been partitioned. Keep its type with `dtypes`, or "
                        "drop the table to have it loaded anew."
                    )
                update.delete_column((name,))
        with self._transaction.update_schema() as update:
            for name, type in wanted.items():
                if name in dropped or name not in held:
                    update.add_column((name,), _TYPES.get(type) or _decimal(type))
        if _to_arrow(self._transaction.table_metadata.schema()).names != schema.names:
            with self._transaction.update_schema() as update:
                for name in reversed(schema.names):
                    update.move_first(name)

    def commit(self, added: Sequence[DataFile], removed: Collection[str], revision: int) -> None:
        transaction = self._transaction
        metadata = transaction.table_metadata
        properties = {_REVISION: str(revision)}
        # Workers write before the columns have ids, so readers must find theirs by name.
        if not metadata.name_mapping() or self._rolled_back:
            properties[TableProperties.DEFAULT_NAME_MAPPING] = _name_mapping(metadata.schema())
        transaction.set_properties(properties)
        # A snapshot is made even with no files, since only that is checked against other commits.
        update = transaction.update_snapshot()
        with update.overwrite() if removed else update.merge_append() as snapshot:
            for name in removed:
                snapshot.delete_data_file(self._tasks[name].file)
            for file in self._described(added, metadata):
                snapshot.append_data_file(file)
        transaction.commit_transaction()

    def _described(self, files: Sequence[DataFile], metadata: Any) -> Iterator[manifest.DataFile]:
        schema, arrow = metadata.schema(), _to_arrow(metadata.schema())
        plan = arrow_io.compute_statistics_plan(schema, metadata.properties)
        ids = arrow_io.parquet_path_to_id_mapping(schema)
        for file in files:
            footer = read_footer(self.storage, file.name)
            statistics = arrow_io.data_file_statistics_from_parquet_metadata(footer, plan, ids)
            values = (
                _stored(text, arrow.field(name).type) for name, text in file.partition.items()
            )
            yield manifest.DataFile.from_args(
                content=manifest.DataFileContent.DATA,
                file_path=f"{self.storage.url}/{file.name}",
                file_format=manifest.FileFormat.PARQUET,
                partition=Record(*values),
                file_size_in_bytes=file.size,
                spec_id=metadata.default_spec_id,
                **statistics.to_serialized_dict(),
            )


def _shown_schema(table: Table) -> Schema:
    """A rollback keeps the current schema, in which a retyped column has none of the old values."""
    snapshot = table.current_snapshot()
    if not snapshot or snapshot.schema_id not in table.schemas():
        return table.schema()
    earlier = {field.name: field for field in table.schemas()[snapshot.schema_id].fields}

    def shown(field: types.NestedField) -> types.NestedField:
        old = earlier.get(field.name, field)
        retyped = old.field_id != field.field_id and old.field_type != field.field_type
        return old if retyped else field

    return Schema(*map(shown, table.schema().fields))


def _partition_by(metadata: Any) -> tuple[str, ...]:
    """A field such as `day(sold)` equals no column's name, so no loader matches it."""
    return tuple(
        column if isinstance(field.transform, IdentityTransform) else f"{field.transform}({column})"
        for field in metadata.spec().fields
        for column in [metadata.schema().find_column_name(field.source_id)]
    )


def _to_arrow(schema: Schema) -> pa.Schema:
    return _small(schema.as_arrow())


def _small(schema: pa.Schema) -> pa.Schema:
    return pa.schema([field.with_type(_SMALL.get(field.type, field.type)) for field in schema])


def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    return dict(zip(schema.names, schema.types, strict=True))


def _decimal(type: pa.DataType) -> types.IcebergType:
    return types.DecimalType(type.precision, type.scale)


def _name_mapping(schema: Schema) -> str:
    return schema.name_mapping.model_dump_json()


def _stored(text: str | None, type: pa.DataType) -> object:
    """A partition's value as a manifest holds it, where a date is a number of days."""
    value = pa.scalar(text, pa.string()).cast(type)
    return (value.cast(pa.int32()) if type == pa.date32() else value).as_py()
