"""A workbook as one file for each of its sheets, like an archive's members."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ketl.errors import KetlError
from ketl.files import CachedFile, digest, sheet_of, with_sheet, workbook_of
from ketl.formats.options import ExcelOptions, names_one_sheet
from ketl.ledger import Ledger
from ketl.load.templates import fields_of
from ketl.transform.transformer import Transformer, reader_of


def by_sheet(transformer: Transformer, slot: str, file: CachedFile) -> bool:
    """Whether a route takes this file's sheets one by one."""
    named = "{sheet" in slot and "sheet" in fields_of(slot) and "sheet" not in file.meta
    several = not names_one_sheet(getattr(transformer, "sheet", None))
    return (named or several) and reader_of(transformer).format_of(file) == "excel"


class Sheets:
    """Remembers each workbook's sheets between runs, so that only a changed one is opened."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: dict[str, list[str]] = {}
        self._used: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):
            self._known = json.loads(path.read_bytes())

    def of(self, transformer: Transformer, slot: str, workbook: CachedFile) -> list[CachedFile]:
        options = ExcelOptions.of(transformer)
        key = digest(workbook.sha256, options.sheet)[:32]
        if (names := self._used.get(key) or self._known.get(key)) is None:
            from ketl.formats.excel import chosen_sheets
            from ketl.transform.faults import attempt

            found = attempt(workbook.label, chosen_sheets, workbook, options)
            if isinstance(found, KetlError):
                raise found
            names = found
        self._used[key] = names
        if names == [options.sheet] and "sheet" not in fields_of(slot):
            return [workbook]  # What looked like a glob is the very name of a sheet.
        return [with_sheet(workbook, name) for name in names]

    def save(self) -> None:
        """A copy that is lost or cut short only costs another look."""
        if self._used != self._known:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.write_text(json.dumps(self._used))


def loaded_sheets(workbook: CachedFile, ledgers: Iterable[Ledger]) -> list[CachedFile]:
    """A workbook that cannot be opened cannot say which sheets it has, but the ledgers can."""
    files = (entry.file for ledger in ledgers for entry in ledger.entries)
    names = {sheet_of(file) for file in files if workbook_of(file).identity == workbook.identity}
    return [with_sheet(workbook, name) for name in sorted(filter(None, names))]
