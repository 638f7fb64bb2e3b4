"""The report: one HTML page that needs nothing else."""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

import jinja2

from ketl.globs import natural
from ketl.ledger import Ledger
from ketl.report import graph, wording
from ketl.report.masking import mask_urls
from ketl.report.status import KnownTable, gather, judge
from ketl.run.pipeline import Pipeline, pipeline_secrets

RUNS = 30
_ORDER = {"failed": 0, "rows missing": 1, "held": 2, "kept": 3, "loaded": 4}


@dataclass
class Point:
    """One run, as the charts show it."""

    started: str
    ok: bool
    rows: int
    seconds: float


def render(pipeline: Pipeline, max_age: float | None = None) -> str:
    """The page's HTML. Tables with no success in `max_age` seconds are shown as stale."""
    records, secrets = gather(pipeline), pipeline_secrets(pipeline)
    status = judge(pipeline, records, max_age)
    tables = [
        (shown, [Point(r.started, t.current, t.rows, t.seconds) for r, t in table.runs[-RUNS:]])
        for shown, table in zip(status.tables, records.tables.values(), strict=True)
    ]
    named = dict(zip(wording.table_labels(records.tables), records.tables.values(), strict=True))
    rows = [row for name, table in named.items() for row in _files(name, table)]
    rows.sort(key=lambda row: (_ORDER[row[2]], row[1], natural(row[0])))

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "ago": wording.ago,
        "moment": wording.moment,
        "counted": wording.count,
        "number": "{:,}".format,
        "seconds": lambda value: f"{value:,.{2 if value < 10 else 0}f} s",
        "masked": lambda value: mask_urls(value, secrets),
        "plain": wording.plain,
        "shorten": _shorten,
    }
    style, script = _resource("page.css"), _resource("page.js")
    return environment.from_string(_resource("page.html")).render(
        status=status,
        tables=sorted(tables, key=lambda pair: pair[0].state in ("current", "loaded")),
        points=[Point(run.started, run.ok, run.rows, run.seconds) for run in records.runs[-RUNS:]],
        runs=records.runs[-RUNS:][::-1],
        slots=RUNS,
        rejects=list(_rejects(named)),
        # JSON never needs a literal "<", and without one no text can end the script element.
        files=json.dumps(mask_urls(rows, secrets), separators=(",", ":")).replace("<", "\\u003c"),
        states=list(dict.fromkeys(row[2] for row in rows)),
        graph=graph.layout(pipeline.routes),
        box=(graph.WIDTH, graph.HEIGHT),
        now=datetime.now(UTC).isoformat(),
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'",
    )


def _files(name: str, table: KnownTable) -> Iterator[Sequence[Any]]:
    """File, table, state, rows, rejected, load time, `_ketl_file`, URL and remark, for page.js."""
    latest = table.verdicts[-1][1].files if table.verdicts else []
    troubled = {(f.file, f.url): f.state for f in latest if f.state in ("failed", "held")}
    causes = {failure.subject: failure.message for failure in table.failures}
    notes = {
        (run.run, file.file): " ".join(file.notes)
        for run, report in table.runs
        for file in report.files
        if file.notes
    }
    ledger = table.ledger or Ledger(name)
    entries, lost = ledger.entries, ledger.lost | ledger.damaged
    unlisted = dict(troubled)
    for entry in entries:
        label = entry.file.label
        state = "rows missing" if entry.id in lost else "kept" if entry.vanished else "loaded"
        state = troubled.get((label, entry.url), state)
        unlisted.pop((label, entry.url), None)
        remark = causes.get(label, "") if state == "failed" else notes.get((entry.run, label), "")
        counts = entry.rows, entry.rejected
        yield label, name, state, *counts, entry.loaded_at[:19], str(entry.id), entry.url, remark
    for (label, url), state in unlisted.items():
        yield label, name, state, 0, 0, "", "", url, causes.get(label, "")


def _rejects(tables: dict[str, KnownTable]) -> Iterator[dict[str, Any]]:
    for name, table in tables.items():
        if table.ledger and table.rejects:
            labels = {entry.id: entry.file.label for entry in table.ledger.entries}
            for file, reject in table.rejects:
                yield {"table": name, "file": labels.get(file, file), **reject._asdict()}


def _shorten(text: str, length: int) -> str:
    """Cut the middle, since a URL's end says the most."""
    head = length // 3
    return text if len(text) <= length else f"{text[:head]}…{text[head + 1 - length :]}"


def _resource(name: str) -> str:
    return (files("ketl.report") / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
