"""A table with no decimal column reaches PostgreSQL in COPY's binary format."""

from tests.load.database.conftest import on
from tests.load.database.test_values import every_kind, read_back


@on("postgres")
def test_every_kind_is_kept_exactly(site):
    columns = every_kind(40, raw=[b"", b"\0\xff"], nothing=[None])
    del columns["exact"]
    site.put(**{f"f{i}": {k: v[i::3] for k, v in columns.items()} for i in range(3)})
    site.run()
    assert read_back(site) == columns


@on("postgres")
def test_a_column_of_another_type_and_the_same_width_gets_the_value(site):
    site.db.execute("CREATE TABLE t (a double precision, b bigint, c money, d timestamp)")
    site.put(f={"a": [5], "b": [2.0], "c": [7], "d": ["2031-01-02"]})
    site.run()
    assert site.db.rows("SELECT a, b, c::numeric, d::text FROM t") == [
        (5, 2, 7, "2031-01-02 00:00:00")
    ]
