"""Delta and Iceberg tables as their own libraries see them, and what other people do to them."""

from pathlib import Path

import deltalake
import pyarrow as pa
from pyiceberg.catalog import load_catalog

import ketl


class Site:
    def rows(self, table="t"):
        """Without ketl's own columns."""
        found = self.arrow(table) if self.exists(table) else pa.table({})
        return found.select([n for n in found.column_names if n[:6] != "_ketl_"]).to_pylist()

    def values(self, column="n", table="t"):
        return sorted((row[column] for row in self.rows(table)), key=lambda v: (v is None, v))

    def types(self, table="t"):
        schema = self.arrow(table).schema
        plain = {"large_string": "string", "string_view": "string"}
        named = {field.name: str(field.type) for field in schema if field.name[:6] != "_ketl_"}
        return {name: plain.get(type, type) for name, type in named.items()}


class Delta(Site):
    kind = "delta"

    def __init__(self, folder, s3=None):
        self.url = f"{s3.url}lake" if s3 else f"{Path(folder).absolute()}/lake"
        self.options = s3.options | {"region": "us-east-1"} if s3 else {}
        self.native = s3 and {
            "AWS_ACCESS_KEY_ID": s3.options["key"],
            "AWS_SECRET_ACCESS_KEY": s3.options["secret"],
            "AWS_ENDPOINT_URL": s3.endpoint,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }

    def loader(self, table="t", **settings):
        return ketl.DeltaLoader(self.folder(table), storage_options=self.options, **settings)

    def folder(self, table="t"):
        return f"{self.url}/{table}"

    def open(self, table="t"):
        return deltalake.DeltaTable(self.folder(table), storage_options=self.native)

    def exists(self, table="t"):
        there = self.native or Path(self.folder(table)).exists()
        return there and deltalake.DeltaTable.is_deltatable(self.folder(table), self.native)

    def arrow(self, table="t", condition=None):
        # deltalake's own read_all() holds Python's lock, which the S3 server in this process needs.
        return pa.RecordBatchReader.from_stream(
            self.open(table).scan(predicate=condition)
        ).read_all()

    def where(self, condition):
        return self.arrow(condition=condition).num_rows

    def version(self):
        return self.open().version()

    def data_files(self, table="t"):
        return set(self.open(table).file_uris())

    def partitions(self):
        return self.open().metadata().partition_columns

    def create(self, schema, partition_by=()):
        deltalake.DeltaTable.create(self.folder(), schema, partition_by=list(partition_by))

    def insert(self, rows):
        handle = self.open()
        table = pa.Table.from_pylist(rows, pa.schema(handle.schema().to_arrow()))
        deltalake.write_deltalake(handle, table, mode="append")

    def delete(self, condition):
        self.open().delete(condition)

    def compact(self):
        self.open().optimize.compact()

    def expire(self):
        self.open().alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
        self.open().vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
        self.open().create_checkpoint()
        self.open().cleanup_metadata()

    def restore(self, version):
        self.open().restore(version)


class Iceberg(Site):
    kind = "iceberg"

    def __init__(self, folder, s3=None):
        self.warehouse = f"{s3.url}lake" if s3 else f"{Path(folder).absolute()}/lake"
        uri = f"sqlite:///{Path(folder).absolute()}/catalog.db"
        self.properties = {"uri": uri, "warehouse": self.warehouse}
        if s3:
            # With no region, pyarrow would ask Amazon for the bucket's.
            self.properties |= {
                "s3.endpoint": s3.endpoint,
                "s3.access-key-id": s3.options["key"],
                "s3.secret-access-key": s3.options["secret"],
                "s3.region": "us-east-1",
            }

    def loader(self, table="t", **settings):
        return ketl.IcebergLoader(self.properties, table=f"shop.{table}", **settings)

    def folder(self, table="t"):
        return f"{self.warehouse}/shop/{table}"

    @property
    def catalog(self):
        return load_catalog(**self.properties)

    def open(self, table="t"):
        return self.catalog.load_table(f"shop.{table}")

    def exists(self, table="t"):
        return self.catalog.table_exists(f"shop.{table}")

    def arrow(self, table="t"):
        return self.open(table).scan().to_arrow()

    def where(self, condition):
        return self.open().scan(condition).to_arrow().num_rows

    def version(self):
        return self.open().current_snapshot().snapshot_id

    def data_files(self, table="t"):
        return {task.file.file_path for task in self.open(table).scan().plan_files()}

    def partitions(self):
        return [field.name for field in self.open().spec().fields]

    def create(self, schema, partition_by=()):
        self.catalog.create_namespace("shop")
        with self.catalog.create_table("shop.t", schema).update_spec() as update:
            for name in partition_by:
                update.add_identity(name)

    def insert(self, rows):
        table = self.open()
        table.append(pa.Table.from_pylist(rows, table.schema().as_arrow()))

    def delete(self, condition):
        self.open().delete(condition)

    def compact(self):
        self.open().overwrite(self.arrow())

    def expire(self):
        table = self.open()
        old = [s.snapshot_id for s in table.snapshots() if s != table.current_snapshot()]
        table.maintenance.expire_snapshots().by_ids(old).commit()
        live = self.data_files()
        for path in Path(self.folder(), "data").rglob("*.parquet"):
            if str(path) not in live:
                path.unlink()

    def restore(self, version):
        self.open().manage_snapshots().set_current_snapshot(version).commit()


SITES = {site.kind: site for site in (Delta, Iceberg)}


def pipeline(lake, transformer=None, source="in/", table="t", **settings):
    wiring = ketl.Extractor(source) >> (transformer or ketl.Transformer())
    return ketl.Pipeline(wiring >> lake.loader(table, **settings), name="p")
