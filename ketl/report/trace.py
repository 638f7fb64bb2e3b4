"""From a row back to the file that it came from."""

from dataclasses import asdict
from typing import Any

from ketl.errors import KetlError
from ketl.globs import matches
from ketl.load.ledger import Entry
from ketl.run.pipeline import Pipeline


def trace(pipeline: Pipeline, file: int | str) -> list[dict[str, Any]]:
    """The ledger's entries for a value of `_ketl_file`, or for a file's path, name, URL or glob."""
    wanted = str(file)
    entries = [
        (ledger.table, loader._place, entry)
        for loader, ledger in pipeline.ledgers()
        for entry in ledger.entries
    ]
    found = [item for item in entries if str(item[2].id) == wanted]
    found = found or [item for item in entries if _is_called(item[2], wanted)]
    if not found:
        raise KetlError(
            f"No table of {pipeline.name} has rows from a file {wanted!r}. "
            "Give a value of the column _ketl_file, or a file's path."
        )
    return [{"table": table, "destination": place, **asdict(e)} for table, place, e in found]


def _is_called(entry: Entry, wanted: str) -> bool:
    file = entry.file
    return wanted in (file.name, file.path, file.label, file.url) or matches(file.label, wanted)
