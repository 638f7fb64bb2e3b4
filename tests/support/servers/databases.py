"""Throwaway databases. The servers are plain classes, so scripts can use them too:

with PostgresServer(durable=True) as server:
    database = server.create()
"""

import glob
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.needs import ROOT, absent, free_port

KINDS = ("sqlite", "postgres", "mariadb", "mysql", "duckdb")
PASSWORD = "only-for-tests"


class Database:
    """A user's view of one database. It holds no connection between calls."""

    def __init__(self, kind, url):
        from sqlalchemy import NullPool, create_engine

        self.kind, self.url = kind, url
        self.is_mysql = kind in ("mariadb", "mysql")
        drivers = {"postgres": "postgresql+psycopg", "mariadb": "mysql+pymysql"}
        drivers["mysql"] = drivers["mariadb"]
        scheme, rest = url.split(":", 1)
        self.engine = create_engine(
            f"{drivers.get(kind, scheme)}:{rest}",
            poolclass=NullPool,
            # A handshake would take longer than the query.
            connect_args={"ssl_disabled": True} if self.is_mysql else {},
        )

    def quote(self, name):
        mark = "`" if self.is_mysql else '"'
        return mark + name.replace(mark, mark * 2) + mark

    def _run(self, sql):
        with self.engine.begin() as connection:
            result = connection.execution_options(no_parameters=True).exec_driver_sql(sql)
            if not result.returns_rows:
                return [], []
            return list(result.keys()), [tuple(row) for row in result]

    def execute(self, sql):
        self._run(sql)

    def rows(self, sql):
        return self._run(sql)[1]

    def columns(self, name):
        """The names of a table's columns, in order, without ketl's own."""
        names, _ = self._run(f"SELECT * FROM {self.quote(name)} LIMIT 0")
        return [name for name in names if not name.startswith("_ketl_")]

    def table(self, name):
        """A table's rows as the driver gives them, without ketl's own columns."""
        names, rows = self._run(f"SELECT * FROM {self.quote(name)}")
        return [
            {k: v for k, v in zip(names, row, strict=True) if not k.startswith("_ketl_")}
            for row in rows
        ]

    def tables(self, own=False):
        """The sorted names of the user's tables, or with `own` of ketl's."""
        here = "DATABASE()" if self.is_mysql else "current_schema()"
        sql = (
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
            if self.kind == "sqlite"
            else "SELECT table_name FROM information_schema.tables "
            f"WHERE table_schema = {here} AND table_type = 'BASE TABLE'"
        )
        return sorted(name for (name,) in self.rows(sql) if name.startswith("_ketl_") == own)


class Server:
    """A server on loopback. `stop` keeps its data for another `start`; `close` deletes it."""

    kind = ""
    # The signals for a clean stop and for a crash.
    signals = (signal.SIGTERM, signal.SIGKILL)

    def __init__(self, durable=False):
        self.durable = durable
        self.folder = self.process = None
        self.port = free_port()
        self._numbers = itertools.count(1)
        # These servers refuse to run as root.
        nobody = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid} if nobody else {}

    @classmethod
    def program(cls, name):
        folders = [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), "/usr/sbin"]
        return shutil.which(name) or shutil.which(name, path=os.pathsep.join(folders))

    def _spawn(self, name, *arguments):
        with (self.folder / "log").open("ab") as log:
            command = [self.program(name), *arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, **self._user)

    def _failed(self):
        return RuntimeError(f"{self.kind} did not start:\n{(self.folder / 'log').read_text()}")

    def start(self):
        from sqlalchemy.exc import DBAPIError

        if self.folder is None:
            self.folder = Path(tempfile.mkdtemp(prefix=f"ketl-{self.kind}-"))
            if self._user:
                os.chown(self.folder, self._user["user"], self._user["group"])
            if self._initialise().wait():
                raise self._failed()
        self.process = self._serve()
        deadline = time.monotonic() + 120
        while True:
            try:
                self.admin.execute("SELECT 1")
                return self
            except DBAPIError as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise self._failed() from error
                time.sleep(0.05)

    def stop(self, crash=False):
        if self.process is not None:
            self.process.send_signal(self.signals[crash])
            self.process.wait()
            self.process = None

    def close(self):
        self.stop(crash=True)
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def create(self):
        """A new, empty database."""
        name = f"test_{next(self._numbers)}"
        self.admin.execute(f"CREATE DATABASE {name}")
        return Database(self.kind, self.url(name))

    def drop(self, database):
        force = " WITH (FORCE)" if self.kind == "postgres" else ""
        self.admin.execute(f"DROP DATABASE {database.engine.url.database}{force}")

    @property
    def admin(self):
        admin = Database(self.kind, self.url("postgres" if self.kind == "postgres" else "mysql"))
        admin.engine = admin.engine.execution_options(isolation_level="AUTOCOMMIT")
        return admin


class PostgresServer(Server):
    kind = "postgres"
    needs = "initdb"
    signals = (signal.SIGINT, signal.SIGQUIT)

    def url(self, name):
        return f"postgresql://ketl:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _initialise(self):
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = "-D data -U ketl -A md5 --pwfile=password -E UTF8 --locale=C --no-sync"
        return self._spawn("initdb", *options.split())

    def _serve(self):
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", f"port={self.port}"]
        settings += ["wal_level=logical"]
        if not self.durable:
            settings += ["fsync=off", "synchronous_commit=off", "full_page_writes=off"]
        return self._spawn("postgres", "-D", "data", *(f"--{each}" for each in settings))


class MariaDBServer(Server):
    kind = "mariadb"
    needs = "mariadbd"

    def url(self, name):
        return f"{self.kind}://ketl:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    @property
    def _options(self):
        options = ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]
        if not self.durable:
            options += ["--innodb-flush-log-at-trx-commit=2", "--innodb-flush-method=nosync"]
            options += ["--innodb-doublewrite=0", "--debug-no-sync", "--innodb-log-file-size=16M"]
        return options

    def _initialise(self):
        return self._spawn("mariadb-install-db", *self._options, "--skip-test-db")

    def _listening(self):
        (self.folder / "init.sql").write_text(
            f"CREATE USER IF NOT EXISTS ketl@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO ketl@'127.0.0.1' WITH GRANT OPTION;\n"
        )
        (self.folder / "init.sql").chmod(0o644)
        return [
            "--bind-address=127.0.0.1",
            "--skip-name-resolve",
            "--character-set-server=utf8mb4",
            f"--port={self.port}",
            f"--socket={self.folder}/socket",
            f"--init-file={self.folder}/init.sql",
        ]

    def _serve(self):
        return self._spawn("mariadbd", *self._options, *self._listening())


class MySQLServer(MariaDBServer):
    """MySQL itself, which `.ci/run` installs. Debian's `mysqld` is MariaDB."""

    kind = "mysql"
    needs = "mysqld"

    def __init__(self, durable=False):
        super().__init__(durable)
        # It runs as root if told to, and `nobody` may be unable to read the checkout.
        self._user = {}

    @classmethod
    def program(cls, name):
        return shutil.which(name, path=ROOT / ".tools/mysql/bin")

    @property
    def _options(self):
        options = ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]
        options += ["--user=root"] * (os.geteuid() == 0)
        options += ["--innodb-buffer-pool-size=64M", "--innodb-redo-log-capacity=32M"]
        options += ["--performance-schema=OFF", "--skip-log-bin", "--innodb-use-native-aio=OFF"]
        if not self.durable:
            options += ["--innodb-flush-log-at-trx-commit=2", "--innodb-flush-method=nosync"]
            options += ["--innodb-doublewrite=OFF", "--innodb-log-writer-threads=OFF"]
        return options

    def _initialise(self):
        return self._spawn("mysqld", *self._options, "--initialize-insecure")

    def _serve(self):
        return self._spawn("mysqld", *self._options, *self._listening(), "--mysqlx=OFF")


class PgBouncer(PostgresServer):
    """A pooler in transaction mode, with one server connection for each database."""

    needs = "pgbouncer"
    # It has no handler for SIGQUIT, which a shell's background jobs ignore.
    signals = (signal.SIGKILL, signal.SIGKILL)

    def __init__(self, behind):
        super().__init__()
        self.behind = behind

    def create(self):
        return Database(self.kind, self.url(self.behind.create().engine.url.database))

    def _initialise(self):
        (self.folder / "users").write_text(f'"ketl" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.behind.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = md5\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 1\nquery_wait_timeout = 20\n"
        )
        return self._spawn("pgbouncer", "--version")

    def _serve(self):
        return self._spawn("pgbouncer", "pgbouncer.ini")


def _running(kind, *arguments):
    if not kind.program(kind.needs):
        absent(f"{kind.needs} is not installed")
    with kind(*arguments) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    yield from _running(PostgresServer)


@pytest.fixture(scope="session")
def mariadb_server():
    yield from _running(MariaDBServer)


@pytest.fixture(scope="session")
def mysql_server():
    yield from _running(MySQLServer)


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    yield from _running(PgBouncer, postgres_server)


@pytest.fixture
def sqlite(tmp_path):
    return Database("sqlite", f"sqlite:///{tmp_path}/test.db")


@pytest.fixture
def duckdb(tmp_path):
    return Database("duckdb", f"duckdb:///{tmp_path}/test.duckdb")


@pytest.fixture
def postgres(postgres_server):
    database = postgres_server.create()
    yield database
    postgres_server.drop(database)


@pytest.fixture
def mariadb(mariadb_server):
    database = mariadb_server.create()
    yield database
    mariadb_server.drop(database)


@pytest.fixture
def mysql(mysql_server):
    database = mysql_server.create()
    yield database
    mysql_server.drop(database)


@pytest.fixture
def pgbouncer(pgbouncer_server):
    database = pgbouncer_server.create()
    yield database
    pgbouncer_server.behind.drop(database)


@pytest.fixture(params=KINDS)
def database(request):
    """Each of the databases in turn."""
    return request.getfixturevalue(request.param)
