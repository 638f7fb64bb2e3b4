import runpy
import threading

import requests

from tests.support.commands import query
from tests.support.needs import ROOT

FOLDER = ROOT / "examples/issues"


def test_the_table_follows_the_tracker(monkeypatch):
    with runpy.run_path(str(FOLDER / "tracker.py"))["Tracker"](port=0) as tracker:
        threading.Thread(target=tracker.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ISSUES_URL", tracker.url)
        pipeline = runpy.run_path(str(FOLDER / "pipeline.py"))["pipeline"]
        reports = [pipeline.run(), pipeline.run()]
        requests.post(tracker.url, timeout=30)
        reports.append(pipeline.run())
        tracker.shutdown()

    loaded = [next(t.rows for t in report.tables if t.name == "issues") for report in reports]
    # The last record of the first run is within the lag, and comes again.
    assert loaded == [500, 0, 9]
    found = query("SELECT id, state FROM issues ORDER BY id", "issues.db")
    assert found == [(issue["id"], issue["state"]) for issue in tracker.issues]
    joined = "SELECT id, name FROM issues i JOIN issues_labels l ON l._ketl_parent = i._ketl_row"
    labels = [(issue["id"], label["name"]) for issue in tracker.issues for label in issue["labels"]]
    assert query(f"{joined} ORDER BY id, _ketl_position", "issues.db") == labels
    assert query("SELECT count(*) FROM issues_labels", "issues.db") == [(len(labels),)]
