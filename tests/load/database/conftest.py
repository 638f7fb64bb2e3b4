"""The contract suite runs on every database, and on the generic path under other names."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

import ketl
from tests.support.servers.databases import KINDS


class Unknown(SQLiteDialect_pysqlite):
    name = "unknown"
    supports_statement_cache = True


registry.register("unknown", __name__, "Unknown")
registry.register("unknownpg", "sqlalchemy.dialects.postgresql.psycopg", "dialect")
registry.register("unknownmy", "sqlalchemy.dialects.mysql.pymysql", "dialect")
DISGUISES = {"unknown": "sqlite", "unknownpg": "postgres", "unknownmy": "mariadb"}


class Site:
    """A folder of files that is loaded into table `t`."""

    def __init__(self, database, dialect=None):
        self.db = database
        self.generic = dialect is not None
        self.kind = dialect or database.kind
        self.url = f"{dialect}:{database.url.partition(':')[2]}" if dialect else database.url
        self.settings = {"table": "t"}
        self.folder = Path("in")
        self.folder.mkdir(exist_ok=True)

    def put(self, **files):
        """Text becomes NAME.csv, a mapping of columns NAME.parquet, and None removes the file."""
        for name, content in files.items():
            for old in self.folder.glob(f"{name}.*"):
                old.unlink()
            if isinstance(content, str):
                (self.folder / f"{name}.csv").write_text(content.replace(" ", "\n") + "\n")
            elif content is not None:
                pq.write_table(pa.table(content), self.folder / f"{name}.parquet")

    def pipeline(self, transformer=None, **settings):
        loader = ketl.DatabaseLoader(**{"url": self.url} | self.settings | settings)
        extractor = ketl.Extractor(ketl.Source(url=f"{self.folder}/"))
        return ketl.Pipeline(extractor >> (transformer or ketl.Transformer()) >> loader, name="p")

    def run(self, transformer=None, force=False, **settings):
        return self.pipeline(transformer, **settings).run(force=force)

    def fail(self, transformer=None, **settings):
        """The message of a run that must fail."""
        with pytest.raises(ketl.RunFailed) as caught:
            self.run(transformer, **settings)
        return str(caught.value)

    def rows(self, table="t"):
        return sorted((tuple(row.values()) for row in self.db.table(table)), key=repr)

    def revision(self):
        return self.db.rows("SELECT revision FROM _ketl_tables")

    def settled(self, transformer=None, **settings):
        """Whether another run writes nothing, and no scratch table is left."""
        before = self.revision()
        self.run(transformer, **settings)
        scratch = [name for name in self.db.tables(own=True) if "_tmp_" in name or "merge" in name]
        return self.revision() == before and not scratch


def _site(request):
    real = DISGUISES.get(request.param)
    return Site(request.getfixturevalue(real or request.param), real and request.param)


@pytest.fixture(params=[*KINDS, "unknown"])
def site(request):
    return _site(request)


@pytest.fixture(params=KINDS)
def native(request):
    return _site(request)


def on(*kinds):
    """Run a test's `site` on these only."""
    return pytest.mark.parametrize("site", kinds, indirect=True)


everywhere = on(*KINDS, *DISGUISES)
