import runpy
import sqlite3
from contextlib import closing

from tests.support.commands import query
from tests.support.needs import ROOT

FOLDER = ROOT / "examples/transit"


def execute(script):
    with closing(sqlite3.connect("transit.db")) as database:
        database.executescript(script)


def test_the_tables_move_to_a_new_version_together():
    publish = runpy.run_path(str(FOLDER / "publisher.py"))["publish"]
    pipeline = runpy.run_path(str(FOLDER / "pipeline.py"))["pipeline"]
    execute((FOLDER / "schema.sql").read_text())
    publish(1)
    pipeline.run()
    execute("INSERT INTO shelters VALUES ('MKT', 2030), ('HRB', 2029)")
    publish(2)
    pipeline.run()

    shelters = query(
        "SELECT stop_name, built FROM shelters JOIN stops USING (stop_id)", "transit.db"
    )
    assert shelters == [("Old Market", 2030)]
    calls = "SELECT route_id, count(*) FROM stop_times JOIN trips USING (trip_id) GROUP BY 1"
    assert query(calls, "transit.db") == [("green", 48), ("red", 48)]
    assert query("PRAGMA foreign_key_check", "transit.db") == []
    assert not any(table.files or table.upkeep for table in pipeline.plan().tables)
