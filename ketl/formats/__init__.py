"""One module per file format, each with a `read(file, options)` that yields chunks."""

import importlib
from collections.abc import Iterator
from typing import Any

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.options import Options
from ketl.formats.raw import Chunk, Reader

# Each module, and the extensions that choose it.
FORMATS = {
    "delimited": ("csv", "tsv", "tab", "psv", "txt", "dat"),
    "json": ("json", "geojson"),
    "json_lines": ("jsonl", "ndjson"),
    "parquet": ("parquet", "pq"),
    "excel": ("xlsx", "xlsm", "xlsb", "xls", "ods"),
    "xml": ("xml",),
    "fixed_width": ("fwf", "prn"),
}
_BY_EXTENSION = {extension: name for name, many in FORMATS.items() for extension in many}


def format_of(file: CachedFile, transformer: Any) -> str | None:
    """The transformer's format, or else that of the file's extension."""
    _, dot, extension = file.name.lower().rpartition(".")
    usual = _BY_EXTENSION.get(extension) if dot else None
    name = getattr(transformer, "_format", None) or usual
    # A frame that was passed to a run is kept as Parquet, whatever reads the run's files.
    is_frame = file.source.startswith("batch://") and file.name == "batch.parquet"
    return usual if is_frame or (name, usual) == ("json", "json_lines") else name


def chunks(file: CachedFile, transformer: Any) -> Iterator[Chunk]:
    if not (name := format_of(file, transformer)):
        raise ReadError(
            f"{file.label}: its extension names no format that ketl reads "
            f"(.{', .'.join(_BY_EXTENSION)}). Choose one with a class such as "
            "ketl.CSVTransformer, or leave the file out with `glob` or `match`."
        )
    if file.size == 0:
        raise ReadError(
            f"{file.label} is empty (zero bytes), as a failed export leaves it. "
            "Have it published again: a table with no rows still has a header."
        )
    read: Reader = importlib.import_module(f"{__name__}.{name}").read
    try:
        yield from read(file, Options.of(transformer))
    except OSError as error:
        raise ReadError(f"{file.label} could not be read: {error}") from error
