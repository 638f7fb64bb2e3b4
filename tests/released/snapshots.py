"""A project's folder and its database as text, with a placeholder for where the folder was."""

import base64
import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from tests.support.servers.databases import PASSWORD, Server

FOLDER = "@FOLDER@"


def save_folder(target):
    """Keep the working folder: text as it is, SQLite files as SQL, and the rest in Base64."""
    files = {}
    for path in sorted(path for path in Path().rglob("*") if path.is_file()):
        content = path.read_bytes()
        if path.suffix == ".db":
            kept = {"sql": _sqlite_statements(path)}
        elif b"\0" in content:
            kept = {"base64": base64.b64encode(content).decode()}
        else:
            kept = {"text": content.decode()}
        if not path.name.startswith("test.") and "locks" not in path.parts:
            files[path.as_posix()] = kept | {"modified": path.stat().st_mtime_ns}
    _write(target, json.dumps(files, indent=1))


def restore_folder(source):
    for name, kept in json.loads(_read(source)).items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if "sql" in kept:
            with closing(sqlite3.connect(path)) as connection:
                connection.executescript("\n".join(kept["sql"]))
        elif "text" in kept:
            path.write_bytes(kept["text"].encode())
        else:
            path.write_bytes(base64.b64decode(kept["base64"]))
        os.utime(path, ns=(kept["modified"], kept["modified"]))


def save_database(database, target):
    dump = {"sqlite": _sqlite, "duckdb": _duckdb, "postgres": _postgres, "mariadb": _mariadb}
    _write(target, dump[database.kind](database))


def restore_database(database, source):
    with database.engine.begin() as connection:
        for statement in _read(source).split(";\n")[:-1]:
            connection.execution_options(no_parameters=True).exec_driver_sql(statement)


def _write(target, text):
    text = re.sub(r'(host\\": \\")[^\\]*', r"\1elsewhere", text.replace(os.getcwd(), FOLDER))
    target.write_text(text.strip() + "\n", encoding="utf-8")


def _read(source):
    return source.read_text(encoding="utf-8").replace(FOLDER, os.getcwd())


def _sqlite_statements(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def _sqlite(database):
    return "\n".join(_sqlite_statements(database.engine.url.database)[1:-1])


def _duckdb(database):
    lines = []
    for table, sql in database.rows("SELECT table_name, sql FROM duckdb_tables() ORDER BY 1"):
        lines.append(sql)
        for row in database.rows(f"SELECT COLUMNS(*)::VARCHAR FROM {database.quote(table)}"):
            values = ", ".join(map(_literal, row))
            lines.append(f"INSERT INTO {database.quote(table)} VALUES ({values});")
    return "\n".join(lines + [sql for (sql,) in database.rows("SELECT sql FROM duckdb_indexes()")])


def _literal(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def _postgres(database):
    text = _output("pg_dump", "--inserts", "--no-owner", database.url)
    return re.sub(r"(?m)^(--.*|\\.*|SET .*|SELECT pg_catalog.set_config.*|)\n", "", text)


def _mariadb(database):
    url = database.engine.url
    address = [f"--host={url.host}", f"--port={url.port}", f"--user={url.username}"]
    options = ["--compact", "--skip-extended-insert", f"--password={PASSWORD}"]
    text = _output("mariadb-dump", "--no-defaults", *address, *options, url.database)
    return re.sub(r"(?m)^/\*.*\n", "", text)


def _output(program, *arguments):
    command = [Server.program(program), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
