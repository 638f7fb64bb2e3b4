"""The formats that ketl and other packages offer, and which of them reads a file."""

import importlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from ketl.errors import DefinitionError, ReadError
from ketl.files import CachedFile
from ketl.formats import options as o
from ketl.formats.raw import Chunk


@dataclass(frozen=True)
class Format:
    """What an entry point in the group `ketl.formats` names."""

    # Given a file and an instance of `options`, it yields at least one chunk or raises ReadError.
    read: Callable[[CachedFile, Any], Iterator[Chunk]]
    # In lower case, without the point.
    extensions: tuple[str, ...]
    options: type[o.Options] = o.Options


def _own(module: str, extensions: str, options: type[o.Options]) -> Format:
    def read(file: CachedFile, options: o.Options) -> Any:
        return importlib.import_module(f"ketl.formats.{module}").read(file, options)

    return Format(read, tuple(extensions.split()), options)


_OWN = {
    "delimited": _own("delimited", "csv tsv tab psv txt dat", o.DelimitedOptions),
    "json": _own("json", "json geojson", o.JSONOptions),
    "json_lines": _own("json_lines", "jsonl ndjson", o.JSONOptions),
    "parquet": _own("parquet", "parquet pq", o.Options),
    "excel": _own("excel", "xlsx xlsm xlsb xls ods", o.ExcelOptions),
    "xml": _own("xml", "xml", o.XMLOptions),
    "fixed_width": _own("fixed_width", "fwf prn", o.FixedWidthOptions),
}

# The class that has each format's options as its settings.
_CLASSES = {
    "delimited": "CSVTransformer",
    "json": "JSONTransformer",
    "json_lines": "JSONLinesTransformer",
    "excel": "ExcelTransformer",
    "xml": "XMLTransformer",
    "fixed_width": "FixedWidthTransformer",
}


@cache
def _installed() -> dict[str, Format]:
    from importlib.metadata import entry_points

    found = {}
    for entry in entry_points(group="ketl.formats"):
        try:
            found[entry.name] = entry.load()
        except Exception as error:
            raise DefinitionError(
                f"The format {entry.name!r} could not be loaded from {entry.value}: {error}. "
                "Mend or uninstall its package."
            ) from error
    return found


def _formats() -> Iterator[tuple[str, Format]]:
    """ketl's own come first, so other packages are imported only for what those cannot read."""
    yield from _OWN.items()
    yield from _installed().items()


def format_named(name: str) -> Format:
    if not (found := next((each for known, each in _formats() if known == name), None)):
        raise DefinitionError(f"There is no format {name!r}. Install the package that has it.")
    return found


@dataclass(frozen=True)
class Reader:
    """Reads files as one transformer asks."""

    # None leaves it to each file's extension.
    format: str | None
    # Its attributes fill the format's options.
    settings: object

    def format_of(self, file: CachedFile) -> str | None:
        # A frame that was passed to a run is kept as Parquet, whatever reads the run's files.
        if file.source.startswith("batch://") and file.name == "batch.parquet":
            return "parquet"
        _, dot, extension = file.name.lower().rpartition(".")
        if self.format == "json" and extension in _OWN["json_lines"].extensions:
            return "json_lines"
        usual = (name for name, each in _formats() if dot and extension in each.extensions)
        return self.format or next(usual, None)

    def refusal(self, file: CachedFile, message: str) -> ReadError:
        """Where a message advises a setting that the transformer lacks, it says who has it."""
        name = self.format_of(file)
        if name in _CLASSES and _CLASSES[name] not in message:
            options = {option.name for option in fields(_OWN[name].options)}
            advised = options.intersection(re.findall(r"`(\w+)[=`]", message))
            if not all(hasattr(self.settings, option) for option in advised):
                message += f" Give these settings to ketl.{_CLASSES[name]}."
        return ReadError(message)

    def chunks(self, file: CachedFile) -> Iterator[Chunk]:
        if not (name := self.format_of(file)):
            known = ", ".join(f".{end}" for _, each in _formats() for end in each.extensions)
            raise ReadError(
                f"{file.label}: its extension names no format that ketl reads ({known}). Choose "
                "one with a class such as ketl.CSVTransformer, or leave the file out with `glob` "
                "or `match`."
            )
        if file.size == 0:
            raise ReadError(
                f"{file.label} is empty (zero bytes), as a failed export leaves it. "
                "Have it published again: a table with no rows still has a header."
            )
        chosen = format_named(name)
        try:
            yield from chosen.read(file, chosen.options.of(self.settings))
        except ReadError as error:
            raise self.refusal(file, str(error)) from error.__cause__
        except OSError as error:
            raise ReadError(f"{file.label} could not be read: {error}") from error
