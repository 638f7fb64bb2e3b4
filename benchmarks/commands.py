"""The command with which each contestant loads a site's source into the table `bench`."""

import json
import sys
from pathlib import Path

import pyarrow as pa

from benchmarks.measure import Command

HERE = Path(__file__).parent
PEERS_PYTHON = HERE.parent / ".tools/bench/bin/python"
SQL_TYPES = {
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE PRECISION",
    pa.string(): "TEXT",
    pa.bool_(): "BOOLEAN",
    pa.date32(): "DATE",
    pa.timestamp("s"): "TIMESTAMP",
}


def ketl(command="run", release=False, **parts):
    """A `ketl` command on pipeline.py, or with None the file as a script.

    `parts` has the settings of the `source`, `extractor`, `transformer` and `loader`, and the
    name of a `hook`.
    """

    def build(site):
        script = HERE / "pipeline.py"
        words = ["-m", "ketl", command, script] if command else [script]
        if command == "run":
            words += ["--workers", str(site.workers)]
        env = {"PYTHONPATH": str(site.checkouts["release" if release else "ketl"])}
        return Command([sys.executable, *words], env=env | {"BENCH": _job(site, **parts)})

    return build


def peer(function, **settings):
    """One of the functions in peers.py."""

    def build(site):
        job = _job(site, settings=settings, columns=_columns(site.data.shape))
        return Command([PEERS_PYTHON, HERE / "peers.py", function], env={"BENCH": job})

    return build


def python(code):
    return lambda site: Command([sys.executable, "-c", code])


def own_loader(site, key=None):
    """The database's own loader. With a `key`, it merges into a table with that primary key."""
    if site.into == "duckdb":
        return peer("duckdb_copy")(site)
    return bulk_load(site.database, site.files, site.data.shape, key)


def _job(site, **more):
    job = {"origin": site.origin, "url": site.url, "into": site.into, "target": site.target}
    return json.dumps(job | {"null": site.data.shape.null} | more)


def _columns(shape):
    """The columns that have a plain SQL type, which the other contestants are told."""
    return {f.name: SQL_TYPES[f.type] for f in shape.rows(0, 1).schema if f.type in SQL_TYPES}


def bulk_load(database, folder, shape, key=None):
    """Add a folder's CSV files to `bench` in one transaction, with the database's own client."""
    columns, files = _columns(shape), sorted(folder.iterdir())
    listed = ", ".join(f"{name} {kind}" for name, kind in columns.items())
    if key:
        listed += f", PRIMARY KEY ({key})"
    client = {"sqlite": _sqlite, "postgres": _postgres, "mariadb": _mariadb}[database.kind]
    command, loads = client(database, files, columns, shape.null, key)
    script = [f"CREATE TABLE IF NOT EXISTS bench ({listed});", "BEGIN;", *loads, "COMMIT;", ""]
    command.stdin = "\n".join(script)
    return command


def _literal(path):
    return "'" + str(path).replace("'", "''") + "'"


def _sqlite(database, files, columns, null, key):
    # It cannot make nulls, so it does a little less than the rest and stores each D as text.
    names = [json.dumps(str(file), ensure_ascii=False) for file in files]
    loads = [f".import --csv --skip 1 {name} bench" for name in names]
    return Command(["sqlite3", "-bail", database.engine.url.database]), loads


def _postgres(database, files, columns, null, key):
    table = "staged" if key else "bench"
    options = f"FORMAT csv, HEADER, NULL '{null}'"
    loads = [rf"\copy {table} FROM {_literal(file)} ({options})" for file in files]
    if key:
        updates = ", ".join(f"{name} = excluded.{name}" for name in columns if name != key)
        loads = [
            "CREATE TEMPORARY TABLE staged (LIKE bench);",
            *loads,
            f"INSERT INTO bench SELECT * FROM staged ON CONFLICT ({key}) DO UPDATE SET {updates};",
        ]
    words = ["psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", database.url]
    return Command(words, env={"PGCLIENTENCODING": "UTF8"}), loads


def _mariadb(database, files, columns, null, key):
    parsed = {
        name: f"@{name} = 'true'" if kind == "BOOLEAN" else f"NULLIF(@{name}, '{null}')"
        for name, kind in columns.items()
        if kind != "TEXT"
    }
    targets = ", ".join(f"@{name}" if name in parsed else name for name in columns)
    values = ", ".join(f"{name} = ({value})" for name, value in parsed.items())
    loads = [
        f"LOAD DATA LOCAL INFILE {_literal(file)} INTO TABLE bench CHARACTER SET utf8mb4 "
        "FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' ESCAPED BY '' IGNORE 1 LINES "
        f"({targets}) SET {values};"
        for file in files
    ]
    url = database.engine.url
    words = ["mariadb", "--no-defaults", "--local-infile", "--protocol=tcp", f"--host={url.host}"]
    words += [f"--port={url.port}", f"--user={url.username}", url.database]
    return Command(words, env={"MYSQL_PWD": url.password}), loads
