"""PostgreSQL's statistics lag behind each load, which must not make a merge quadratic."""

import json
import re

import pytest

from tests.load.database.conftest import on

ROWS = 1_000


def put(site, edition, files=4):
    for number in range(files):
        ids = list(range(number * ROWS, (number + 1) * ROWS))
        site.put(**{f"f{number}": {"id": ids, "edition": [edition] * ROWS}})


def steps(plan):
    yield plan
    for child in plan.get("Plans", []):
        yield from steps(child)


def steps_of_a_run(site, server):
    """What the server executed, starting from freshly gathered statistics."""
    with site.db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql("VACUUM ANALYZE")
    for setting in (
        "session_preload_libraries = auto_explain",
        "auto_explain.log_min_duration = 0",
        "auto_explain.log_analyze = on",
        "auto_explain.log_timing = off",
        "auto_explain.log_format = json",
    ):
        site.db.execute(f"ALTER DATABASE {site.db.engine.url.database} SET {setting}")
    log = server.folder / "log"
    start = log.stat().st_size
    site.run()
    plans = re.findall(rb"plan:\n(\t\{.*?\n\t\})", log.read_bytes()[start:], re.DOTALL)
    return [step for plan in plans for step in steps(json.loads(plan)["Plan"])]


@on("postgres")
def test_one_changed_file_of_a_hundred_reads_no_whole_table(site, postgres_server):
    site.settings |= {"mode": "merge", "key": "id"}
    put(site, 1, files=100)
    site.run()
    put(site, 2, files=1)
    found = steps_of_a_run(site, postgres_server)
    assert site.db.rows("SELECT count(*) FROM t WHERE edition = 2") == [(ROWS,)]
    read = [s["Actual Rows"] + s.get("Rows Removed by Filter", 0) for s in found]
    assert max(read) <= 3 * ROWS


@on("postgres")
@pytest.mark.parametrize("emptied", [False, True])
def test_a_merge_does_not_compare_every_row_with_every_other(site, postgres_server, emptied):
    site.settings |= {"mode": "merge", "key": "id"}
    put(site, 1, files=1)
    site.run()
    if emptied:
        site.db.execute("DELETE FROM t")
    put(site, 2)
    found = steps_of_a_run(site, postgres_server)
    assert site.db.rows("SELECT edition, count(*) FROM t GROUP BY 1") == [(2, 4 * ROWS)]
    in_vain = sum(s.get("Rows Removed by Join Filter", 0) * s["Actual Loops"] for s in found)
    assert in_vain < 100 * ROWS
    scans = [s for s in found if s["Node Type"] == "Seq Scan" and s["Relation Name"] == "t"]
    assert sum(scan["Actual Loops"] for scan in scans) < 100
    assert any(step.get("Relation Name") == "t" for step in found)


@on("postgres")
@pytest.mark.parametrize(("step", "join"), [(1, "Merge Join"), (337, "Hash Join")])
def test_only_a_snapshot_in_the_order_of_its_key_is_sorted(site, postgres_server, step, join):
    site.settings |= {"mode": "history", "key": "id"}
    ids = [number * step % (9 * ROWS) for number in range(9 * ROWS)]
    site.put(a={"id": ids, "v": [0] * len(ids)})
    site.run()
    site.put(a={"id": ids, "v": [id // (8 * ROWS) for id in ids]})
    found = steps_of_a_run(site, postgres_server)
    assert site.db.rows("SELECT count(*), count(valid_to) FROM t") == [(10 * ROWS, ROWS)]
    assert [s["Node Type"] for s in found if s.get("Join Type") == "Full"] == [join]
