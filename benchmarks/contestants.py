"""The command with which each contestant loads a folder into the table `bench`."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.data import COLUMNS

HERE = Path(__file__).parent
PEERS_PYTHON = HERE.parent / ".tools/bench/bin/python"
DATABASES = ("sqlite", "postgres", "duckdb", "mariadb")
# Where each can load at all. "own" is the database's own loader.
CONTESTANTS = {
    "ketl": DATABASES,
    "own": DATABASES,
    "polars": ("sqlite", "postgres"),
    "dlt": DATABASES,
    "dlt-adbc": ("postgres",),
    "pandas": ("sqlite", "postgres", "mariadb"),
}
IMPORTS = [sys.executable, "-c", "import pandas, sqlalchemy"]


@dataclass
class Command:
    words: list
    stdin: str = ""
    env: dict = field(default_factory=dict)


def ketl(database, source, workers=1, serial=False):
    words = [sys.executable, "-m", "ketl", "run", HERE / "pipeline.py", "--workers", str(workers)]
    env = {"BENCH_SOURCE": str(source), "BENCH_DB": database.url}
    return Command(words, env=env | {"BENCH_SERIAL": "1" if serial else ""})


def other(name, database, folder, shape):
    columns = COLUMNS[shape]
    if name == "own" and database.kind != "duckdb":
        own = {"sqlite": _sqlite, "postgres": _postgres, "mariadb": _mariadb}[database.kind]
        return own(database, sorted(folder.glob("*.csv")), columns)
    peer = "duckdb" if name == "own" else name
    return Command(
        [PEERS_PYTHON, HERE / "peers.py", peer, database.url, folder, json.dumps(columns)]
    )


def _script(columns, loads):
    types = {"integer": "BIGINT", "float": "DOUBLE PRECISION", "text": "TEXT"}
    listed = ", ".join(f"{name} {types[kind]}" for name, kind in columns.items())
    return "\n".join([f"CREATE TABLE bench ({listed});", "BEGIN;", *loads, "COMMIT;", ""])


def _literal(path):
    return "'" + str(path).replace("'", "''") + "'"


def _sqlite(database, files, columns):
    # It cannot make nulls, so it does a little less than the rest and stores each D as text.
    loads = [
        f".import --csv --skip 1 {json.dumps(str(f), ensure_ascii=False)} bench" for f in files
    ]
    return Command(["sqlite3", "-bail", database.engine.url.database], _script(columns, loads))


def _postgres(database, files, columns):
    loads = [rf"\copy bench FROM {_literal(f)} (FORMAT csv, HEADER, NULL 'D')" for f in files]
    words = ["psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", database.url]
    return Command(words, _script(columns, loads), {"PGCLIENTENCODING": "UTF8"})


def _mariadb(database, files, columns):
    flagged = [name for name, kind in columns.items() if kind != "text"]
    targets = ", ".join(f"@{name}" if name in flagged else name for name in columns)
    nulls = ", ".join(f"{name} = NULLIF(@{name}, 'D')" for name in flagged)
    loads = [
        f"LOAD DATA LOCAL INFILE {_literal(file)} INTO TABLE bench CHARACTER SET utf8mb4 "
        "FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' ESCAPED BY '' IGNORE 1 LINES "
        f"({targets}) SET {nulls};"
        for file in files
    ]
    url = database.engine.url
    words = ["mariadb", "--no-defaults", "--local-infile", "--protocol=tcp", f"--host={url.host}"]
    words += [f"--port={url.port}", f"--user={url.username}", url.database]
    return Command(words, _script(columns, loads), {"MYSQL_PWD": url.password})
