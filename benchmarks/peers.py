"""The plain ways and the other loaders: `python peers.py FUNCTION`, with the job in $BENCH.

This runs in an environment of its own, without ketl. Each function imports only what it uses.
"""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

# DuckDB must not fetch extensions.
NO_DOWNLOADS = {"autoinstall_known_extensions": False}


def _files(job):
    return sorted(Path(job.url).iterdir())


def _glob(job):
    return "'" + job.url.replace("'", "''") + "/*'"


def _sqlalchemy(url):
    return url.replace("postgresql:", "postgresql+psycopg:").replace("mariadb:", "mysql+pymysql:")


def _duckdb(job):
    import duckdb

    return duckdb.connect(job.target.removeprefix("duckdb:///"), config=NO_DOWNLOADS)


def _into_duckdb(job, parts):
    """Load frames, Arrow tables or Arrow streams."""
    with _duckdb(job) as connection:
        for number, part in enumerate(parts):
            connection.register("part", part)
            connection.execute(
                f"{'INSERT INTO bench BY NAME' if number else 'CREATE TABLE bench AS'} FROM part"
            )


def _arrow_tables(job, files):
    import pyarrow as pa
    import pyarrow.csv

    types = {
        "BIGINT": pa.int64(),
        "DOUBLE PRECISION": pa.float64(),
        "TEXT": pa.string(),
        "BOOLEAN": pa.bool_(),
        "DATE": pa.date32(),
        "TIMESTAMP": pa.timestamp("us"),
    }
    types = {name: types[kind] for name, kind in job.columns.items()}
    convert = pyarrow.csv.ConvertOptions(column_types=types, null_values=[job.null])
    parse = pyarrow.csv.ParseOptions(newlines_in_values="body" in job.columns)
    return (pyarrow.csv.read_csv(f, parse_options=parse, convert_options=convert) for f in files)


# Plain ways


def duckdb_copy(job):
    columns = ", ".join(f"{name} {kind}" for name, kind in job.columns.items())
    options = f"HEADER, NULLSTR '{job.null}', AUTO_DETECT false, QUOTE '\"', ESCAPE '\"'"
    with _duckdb(job) as connection:
        connection.execute(f"CREATE TABLE bench ({columns})")
        # One COPY of all the files, which it reads in parallel.
        connection.execute(f"COPY bench FROM {_glob(job)} ({options})")


def duckdb_read(job, reader, columns="*", options=""):
    with _duckdb(job) as connection:
        rows = f"{reader}({_glob(job)}{options and ', '}{options})"
        connection.execute(f"CREATE TABLE bench AS SELECT {columns} FROM {rows}")


def pandas_hook(job):
    import pandas as pd

    frames = (pd.read_csv(file, engine="pyarrow") for file in _files(job))
    _into_duckdb(job, (frame.assign(total=frame["amount"] * frame["quantity"]) for frame in frames))


def pandas_xml(job):
    import pandas as pd

    _into_duckdb(job, map(pd.read_xml, _files(job)))


def pandas_sql(job):
    import pandas as pd

    _into_duckdb(job, [pd.read_sql("SELECT * FROM bench", _sqlalchemy(job.url))])


def polars_excel(job):
    import polars as pl

    _into_duckdb(job, map(pl.read_excel, _files(job)))


def adbc(job):
    if job.origin == "sqlite":
        from adbc_driver_sqlite.dbapi import connect
    else:
        from adbc_driver_postgresql.dbapi import connect

    with connect(job.url.removeprefix("sqlite:///")) as source, source.cursor() as cursor:
        cursor.execute("SELECT * FROM bench")
        _into_duckdb(job, [cursor.fetch_arrow_table()])


def requests_loop(job):
    import pyarrow as pa
    import requests

    session, url, records = requests.Session(), job.url, []
    while url:
        reply = session.get(url)
        records += reply.json()
        url = reply.links.get("next", {}).get("url")
    table = pa.Table.from_pylist(records).flatten()
    _into_duckdb(job, [table.rename_columns([n.replace(".", "_") for n in table.column_names])])


def pyarrow_write(job):
    import pyarrow.csv
    import pyarrow.parquet

    write = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}[job.into]
    for number, table in enumerate(_arrow_tables(job, _files(job))):
        write(table, f"{job.target}/{number}.{job.into}")


def delta_write(job):
    import pyarrow as pa
    from deltalake import write_deltalake

    write_deltalake(job.target, pa.concat_tables(_arrow_tables(job, _files(job))))


def iceberg_write(job):
    import pyarrow as pa
    from pyiceberg.catalog.sql import SqlCatalog

    rows = pa.concat_tables(_arrow_tables(job, _files(job)))
    catalog = SqlCatalog("default", uri=f"sqlite:///{job.target}/catalog", warehouse=job.target)
    catalog.create_namespace("bench")
    catalog.create_table("bench.bench", rows.schema).append(rows)


# Other loaders


def pandas(job):
    import pandas as pd
    import sqlalchemy

    types = {"BIGINT": "Int64", "DOUBLE PRECISION": "float64", "TEXT": "str"}
    dtype = {name: types[kind] for name, kind in job.columns.items()}
    with sqlalchemy.create_engine(_sqlalchemy(job.target)).begin() as connection:
        for file in _files(job):
            frame = pd.read_csv(file, dtype=dtype, na_values=[job.null])
            frame.to_sql("bench", connection, if_exists="append", index=False, chunksize=50_000)


def polars(job):
    import polars as pl

    types = {"BIGINT": pl.Int64, "DOUBLE PRECISION": pl.Float64, "TEXT": pl.String}
    schema = {name: types[kind] for name, kind in job.columns.items()}
    frame = pl.scan_csv(_files(job), schema=schema, null_values=job.null).collect()
    frame.write_database("bench", job.target, engine="adbc")


def _dlt(job, rows, file_format=None, **hints):
    """With no compression, in several load files that go in side by side."""
    import dlt

    if job.into == "postgres":
        destination, dataset = dlt.destinations.postgres(job.target), "public"
    elif job.into == "duckdb":
        from dlt.destinations.impl.duckdb.configuration import DuckDbCredentials

        path = job.target.removeprefix("duckdb:///")
        credentials = DuckDbCredentials(path, global_config=NO_DOWNLOADS)
        destination, dataset = dlt.destinations.duckdb(credentials), "main"
    else:
        # SQLite has one writer at a time.
        os.environ["LOAD__WORKERS"] = "1"
        destination, dataset = dlt.destinations.sqlalchemy(job.target), "main"
    file_format = file_format or ("csv" if job.into == "postgres" else "parquet")
    pipeline = dlt.pipeline("bench", destination=destination, dataset_name=dataset)
    pipeline.run(dlt.resource(rows, name="bench", **hints), loader_file_format=file_format)


def dlt_arrow(job, **settings):
    _dlt(job, _arrow_tables(job, _files(job)), **settings)


def dlt_json_lines(job):
    """Fed Arrow tables, which is its fastest way with a file that has no lists."""
    import pyarrow.json

    tables = (pyarrow.json.read_json(file).flatten() for file in _files(job))
    _dlt(job, tables)


def dlt_records(job):
    """Fed Python records, which is its only way to child tables."""
    from dlt.common import json

    pages = (list(map(json.loadb, file.read_bytes().splitlines())) for file in _files(job))
    _dlt(job, pages)


def dlt_scd2(job):
    """Load the latest snapshot."""
    from dlt.sources.helpers.transform import add_row_hash_to_table

    tables = map(add_row_hash_to_table("row_hash"), _arrow_tables(job, _files(job)[-1:]))
    disposition = {
        "disposition": "merge",
        "strategy": "scd2",
        "row_version_column_name": "row_hash",
        "validity_column_names": ["valid_from", "valid_to"],
    }
    _dlt(job, (table for table in tables), write_disposition=disposition)


if __name__ == "__main__":
    os.environ.update(
        RUNTIME__DLTHUB_TELEMETRY="false",
        DLT_DATA_DIR=os.path.abspath("dlt"),
        DATA_WRITER__DISABLE_COMPRESSION="true",
        DATA_WRITER__FILE_MAX_ITEMS="125000",
    )
    job = SimpleNamespace(**json.loads(os.environ["BENCH"]))
    globals()[sys.argv[1]](job, **job.settings)
