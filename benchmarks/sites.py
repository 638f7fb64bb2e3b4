"""The source and the empty destination of one trial, and the check of what was loaded."""

import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import pyarrow.dataset
from sqlalchemy.exc import DBAPIError

from benchmarks.commands import bulk_load
from benchmarks.data import prepare, query
from benchmarks.measure import Wrong, measure
from tests.support.servers.databases import Database, MariaDBServer, PostgresServer
from tests.support.servers.http import Web

SERVERS = {"postgres": PostgresServer, "mariadb": MariaDBServer}
LATENCY = 0.05


class Servers(ExitStack):
    """Each database server, started when it is first needed."""

    def __init__(self):
        super().__init__()
        self._running = {}

    def get(self, kind):
        if kind not in self._running:
            if not SERVERS[kind].program(SERVERS[kind].needs):
                raise Wrong(f"{SERVERS[kind].needs} is not installed")
            self._running[kind] = self.enter_context(SERVERS[kind](durable=True))
        return self._running[kind]


class Site(ExitStack):
    """Contestants read `url`, of the kind `origin`, and write `target`, of the kind `into`."""

    def __init__(self, workload, options, servers, checkouts):
        super().__init__()
        self.data = workload.data.at(options.scale)
        self.origin, self.into = workload.origin, workload.into
        self.workers, self.checkouts = options.workers, checkouts
        self._root, self._servers = options.folder, servers
        self._snapshots = 0

    def open(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory("", "work-", self._root)))
        self.files, self._expected = self._prepare(self.data)
        self.url = self._serve()
        self._output = self.folder / "output"
        self._output.mkdir()
        self.database = None
        if self.into in SERVERS:
            self.database = self._create(self.into)
        elif self.into in ("sqlite", "duckdb"):
            self.database = Database(self.into, f"{self.into}:///{self._output}/loaded.{self.into}")
        self.target = self.database.url if self.database else str(self._output)

    def _prepare(self, data):
        return prepare(self._root / "data", data)

    def _create(self, kind):
        server = self._servers.get(kind)
        database = server.create()
        self.callback(server.drop, database)
        return database

    def _serve(self):
        if self.origin == "folder":
            # A link, so that a changed folder can take its place under the same name.
            (self.folder / "input").symlink_to(self.files)
            return str(self.folder / "input")
        if self.origin == "sqlite":
            return f"sqlite:///{next(self.files.iterdir())}"
        if self.origin in SERVERS:
            self._source = self._create(self.origin)
            measure(bulk_load(self._source, self.files, self.data.shape), self.folder)
            return self._source.url
        web = Web(self.files)
        self.callback(web.stop)
        paths = sorted(self.files.iterdir())
        if self.origin == "web":
            names = ["", *(path.name for path in paths)]
            web.routes = dict.fromkeys(names, lambda request: time.sleep(LATENCY))
            return web.url

        def page(request):
            number = int(request.query.get("page", 0))
            headers = {"Content-Type": "application/json"}
            if number + 1 < len(paths):
                headers["Link"] = f'<{web.url}orders?page={number + 1}>; rel="next"'
            return 200, headers, paths[number].read_bytes()

        web.routes["orders"] = page
        return f"{web.url}orders"

    # Changes to the source

    def _own_input(self):
        """Swap the prepared folder, which must stay as it is, for an empty one."""
        folder = Path(self.url)
        folder.unlink()
        folder.mkdir()
        return folder

    def link_files(self):
        folder = self._own_input()
        for path in self.files.iterdir():
            os.link(path, folder / path.name)

    def change_a_file(self):
        """After `link_files`, republish the first with a hundredth of its rows changed."""
        first = replace(self.data, rows=self.data.rows // self.data.files, files=1)
        folder, sums = self._prepare(replace(first, edition=1))
        self._expected.update(sums)
        self._expected.subtract(self._prepare(first)[1])
        (path,) = folder.iterdir()
        Path(self.url, path.name).unlink()
        os.link(path, Path(self.url, path.name))

    def publish_snapshots(self, count=1):
        """Add the next days' snapshots, each with another hundredth of the rows changed."""
        folder = Path(self.url) if self._snapshots else self._own_input()
        for day in range(self._snapshots, self._snapshots + count):
            made, self._expected = self._prepare(replace(self.data, edition=day))
            os.link(next(made.iterdir()), folder / f"2031-01-{day + 1:02}.csv")
            self._expected["closed rows"] = sum(n % 100 < day for n in range(self.data.rows))
        self._snapshots += count

    def index_source(self):
        self._source.execute("CREATE INDEX bench_id ON bench (id)")

    def add_records(self):
        folder, sums = self._prepare(replace(self.data, rows=100, files=1, first_id=self.data.rows))
        measure(bulk_load(self._source, folder, self.data.shape), self.folder)
        self._expected.update(sums)

    # What was loaded

    def check(self):
        found = Counter()
        try:
            for check in self.data.shape.checks:
                for values in self._sums(check):
                    found.update(check.named(values))
            if self._snapshots:
                found["closed rows"] = self.database.rows("SELECT count(valid_to) FROM bench")[0][0]
        except DBAPIError as error:
            raise Wrong(f"its table cannot be read: {error.orig}") from None
        if wrong := [name for name, value in self._expected.items() if found[name] != value]:
            raise Wrong("; ".join(f"{n} is {found[n]}, not {self._expected[n]}" for n in wrong))

    def _sums(self, check):
        sums = ", ".join(check.sums)
        if not self.database:
            return query(self._dataset(), f"SELECT {sums} FROM made").fetchall()
        if self.into == "sqlite":
            sums = sums.replace("char_length(", "length(")
        if self.into == "mariadb":
            sums = sums.replace(" AS text)", " AS char)")
        where = " WHERE valid_to IS NULL" if self._snapshots else ""
        tables = [name for name in self.database.tables() if fnmatch(name, check.tables)]
        return [self.database.rows(f"SELECT {sums} FROM {name}{where}")[0] for name in tables]

    def _dataset(self):
        if self.into == "delta":
            from deltalake import DeltaTable

            return DeltaTable(self.target).to_pyarrow_table()
        if self.into == "iceberg":
            from pyiceberg.catalog.sql import SqlCatalog

            catalog = SqlCatalog("default", uri=f"sqlite:///{self.target}/catalog")
            return catalog.load_table("bench.bench").scan().to_arrow()
        return pyarrow.dataset.dataset(self.target, format=self.into)

    def stored(self):
        """The destination's size in MB, where that can be told."""
        if self.into == "postgres":
            return self.database.rows("SELECT pg_database_size(current_database())")[0][0] / 1e6
        return sum(path.stat().st_size for path in self._output.rglob("*")) / 1e6 or None
