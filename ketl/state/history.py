"""The reports of past runs."""

import json
import time
from typing import Any

from ketl.state.meta import MetaStore

KEPT_RUNS = 200
KEPT_BYTES = 20 * 2**20


def record(meta: MetaStore, pipeline: str, report: dict[str, Any]) -> None:
    """Add a run or replace its report, and drop those that are no longer worth keeping."""
    outlines = meta.read(f"run-outlines/{pipeline}")
    key = f"{report['started']} {time.time_ns():020} {report['run']}"
    key = next((known for known in outlines if known.endswith(f" {report['run']}")), key)
    tables = report["tables"]
    # Pruning reads only these outlines, since a report may name thousands of files.
    outline = {
        "current": [f"{t['destination']} {t['name']}" for t in tables if t["current"]],
        "eventful": bool(report["failures"])
        or any(file["state"] != "kept" for table in tables for file in table["files"]),
        "bytes": len(json.dumps(report)),
    }
    meta.write(f"run-outlines/{pipeline}", {key: outline})
    meta.write(f"runs/{pipeline}", {key: report})
    if expired := _expired(outlines | {key: outline}):
        meta.delete(f"runs/{pipeline}", expired)
        meta.delete(f"run-outlines/{pipeline}", expired)


def runs(meta: MetaStore, pipeline: str) -> list[dict[str, Any]]:
    """The recorded reports, oldest first."""
    reports = meta.read(f"runs/{pipeline}")
    return [reports[key] for key in sorted(reports)]


def _expired(outlines: dict[str, Any]) -> list[str]:
    """Idle runs are counted apart, so that a frequent schedule does not bury the others."""
    expired = []
    counts = {True: 0, False: 0}
    size = 0
    succeeded: set[str] = set()
    for age, key in enumerate(sorted(outlines, reverse=True)):
        outline = outlines[key]
        counts[outline["eventful"]] += 1
        size += outline["bytes"]
        recent = counts[outline["eventful"]] <= KEPT_RUNS // 2 and size <= KEPT_BYTES
        if age and not recent and succeeded.issuperset(outline["current"]):
            expired.append(key)
        succeeded.update(outline["current"])
    return expired
