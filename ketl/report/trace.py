"""From a row back to the file that it came from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ketl.errors import KetlError
from ketl.extract import greatest_loaded
from ketl.globs import matches
from ketl.ledger import Entry, Ledger, dump_entry
from ketl.modes import History
from ketl.run.inputs import describe_input
from ketl.run.pipeline import Pipeline

_INTERNAL = ("host", "project", "shared")


def trace(pipeline: Pipeline, file: int | str) -> list[dict[str, Any]]:
    """The ledger's entries for a value of `_ketl_file`, or for a file's path, name, URL or glob.

    A file's versions come oldest first, so the current one is last.
    """
    wanted = str(file)
    ledgers = [(loader.make_destination().place, ledger) for loader, ledger in pipeline.ledgers()]
    for fits in (_has_id, _is_called):
        found = [
            {"table": ledger.table, "destination": place, **facts}
            for place, ledger in ledgers
            for facts in _described([e for e in ledger.entries if fits(e, wanted)], ledger)
        ]
        if found:
            return found
    raise KetlError(
        f"No table of {pipeline.name} has rows from a file {wanted!r}. "
        "Give a value of the column _ketl_file, or a file's path."
    )


def _described(entries: Sequence[Entry], ledger: Ledger) -> Iterator[dict[str, Any]]:
    times = defaultdict(list)
    for entry in ledger.entries if entries else ():
        times[entry.identity].append(entry.loaded_at)
    for entry in sorted(entries, key=lambda entry: entry.loaded_at):
        facts = {k: v for k, v in dump_entry(entry).items() if k not in _INTERNAL}
        yield facts | {
            "file": entry.file.label,
            "as_of": _as_of(entry, ledger),
            "position": greatest_loaded(entry.position),
            "inputs": sorted(describe_input(key) for key, _ in entry.inputs),
            "versions": len(times[entry.identity]),
            "current": entry.loaded_at == max(times[entry.identity]),
        }


def _as_of(entry: Entry, ledger: Ledger) -> str | None:
    mode = ledger.mode
    return mode.stated(entry.file).isoformat() if isinstance(mode, History) and mode.as_of else None


def _has_id(entry: Entry, wanted: str) -> bool:
    return str(entry.id) == wanted


def _is_called(entry: Entry, wanted: str) -> bool:
    file = entry.file
    return wanted in (file.name, file.path, file.label, file.url) or matches(file.label, wanted)
