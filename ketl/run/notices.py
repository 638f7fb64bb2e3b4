"""Spots an error message that a server sent with status 200, in a form that also reads as data."""

from collections.abc import Iterator

from ketl.errors import KetlError, SourceError
from ketl.load.ledger import Ledger
from ketl.run.plan import Load, Plan
from ketl.run.production import Producer
from ketl.sources.urls import is_http

_LONGEST = 4096


def notices(plan: Plan, ledger: Ledger, producer: Producer) -> Iterator[tuple[Load, KetlError]]:
    """Downloads that have shrunk to one row or none, with no column that the table knows."""
    known = {name for reading in ledger.readings.values() for name in reading["columns"]}
    had_rows = {entry.identity for entry in ledger.entries if entry.rows > 1}
    for load in plan.loads:
        file, chains = load.wanted.file, load.wanted.chains
        short = is_http(file.url) and file.size <= _LONGEST and file.identity in had_rows
        if load.reason != "changed" or not (short and chains and known):
            continue
        (survey,) = producer.surveys(chains[0][0], [file])
        if isinstance(survey, KetlError) or survey.count > 1 or not survey.columns:
            continue
        if known.isdisjoint(survey.columns):
            message = (
                f"{file.label} looks like an error message from {file.url}: it has "
                f"{survey.count} row(s) and none of the table's columns, but "
                f"{', '.join(map(repr, list(survey.columns)[:3]))}. Its earlier rows stay. "
                "Run again later, or with --force if this is the data."
            )
            yield load, SourceError(message)
