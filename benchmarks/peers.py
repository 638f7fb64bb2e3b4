"""The other Python loaders, each given its types: python peers.py NAME URL FOLDER COLUMNS_JSON

This runs in an environment of its own, without ketl. Each function imports only what it uses.
"""

import json
import os
import sys
from pathlib import Path

# DuckDB must not fetch extensions.
NO_DOWNLOADS = {"autoinstall_known_extensions": False}


def _sqlalchemy(url):
    return url.replace("postgresql:", "postgresql+psycopg:").replace("mariadb:", "mysql+pymysql:")


def duckdb(url, files, columns):
    import duckdb

    types = {"integer": "BIGINT", "float": "DOUBLE", "text": "TEXT"}
    with duckdb.connect(url.removeprefix("duckdb:///"), config=NO_DOWNLOADS) as connection:
        connection.execute(
            f"CREATE TABLE bench ({', '.join(f'{k} {types[v]}' for k, v in columns.items())})"
        )
        # One COPY of all the files, which it reads in parallel.
        glob = str(files[0].with_name("*.csv")).replace("'", "''")
        options = "HEADER, NULLSTR 'D', AUTO_DETECT false, QUOTE '\"', ESCAPE '\"'"
        connection.execute(f"COPY bench FROM '{glob}' ({options})")


def pandas(url, files, columns):
    import pandas as pd
    import sqlalchemy

    types = {"integer": "Int64", "float": "float64", "text": "str"}
    dtype = {name: types[kind] for name, kind in columns.items()}
    with sqlalchemy.create_engine(_sqlalchemy(url)).begin() as connection:
        for file in files:
            frame = pd.read_csv(file, dtype=dtype, na_values=["D"])
            frame.to_sql("bench", connection, if_exists="append", index=False, chunksize=50_000)


def polars(url, files, columns):
    import polars as pl

    types = {"integer": pl.Int64, "float": pl.Float64, "text": pl.String}
    schema = {name: types[kind] for name, kind in columns.items()}
    frame = pl.scan_csv(files, schema=schema, null_values="D").collect()
    frame.write_database("bench", url, engine="adbc")


def dlt(url, files, columns, file_format=None):
    """Fed Arrow tables, with no compression, in several load files that go in side by side."""
    os.environ.update(
        RUNTIME__DLTHUB_TELEMETRY="false",
        DLT_DATA_DIR=os.path.abspath("dlt"),
        DATA_WRITER__DISABLE_COMPRESSION="true",
        DATA_WRITER__FILE_MAX_ITEMS="125000",
    )
    import dlt
    import pyarrow as pa
    import pyarrow.csv

    kind, _, rest = url.partition("://")
    if kind == "postgresql":
        destination, dataset = dlt.destinations.postgres(url), "public"
        file_format = file_format or "csv"
    elif kind == "duckdb":
        from dlt.destinations.impl.duckdb.configuration import DuckDbCredentials

        credentials = DuckDbCredentials(rest[1:], global_config=NO_DOWNLOADS)
        destination, dataset = dlt.destinations.duckdb(credentials), "main"
    else:
        destination = dlt.destinations.sqlalchemy(_sqlalchemy(url))
        dataset = "main" if kind == "sqlite" else url.rpartition("/")[2]
    if kind == "sqlite":
        # It has one writer at a time.
        os.environ["LOAD__WORKERS"] = "1"

    types = {"integer": pa.int64(), "float": pa.float64(), "text": pa.string()}
    convert = pyarrow.csv.ConvertOptions(
        column_types={name: types[kind] for name, kind in columns.items()}, null_values=["D"]
    )
    parse = pyarrow.csv.ParseOptions(newlines_in_values="body" in columns)
    tables = (pyarrow.csv.read_csv(f, parse_options=parse, convert_options=convert) for f in files)
    pipeline = dlt.pipeline("bench", destination=destination, dataset_name=dataset)
    pipeline.run(tables, table_name="bench", loader_file_format=file_format or "parquet")


def dlt_adbc(url, files, columns):
    """dlt's other fast way into PostgreSQL: Parquet files through ADBC, in place of CSV."""
    dlt(url, files, columns, "parquet")


if __name__ == "__main__":
    name, url, folder, columns = sys.argv[1:]
    peers = {peer.__name__: peer for peer in (duckdb, pandas, polars, dlt, dlt_adbc)}
    peers[name.replace("-", "_")](url, sorted(Path(folder).glob("*.csv")), json.loads(columns))
