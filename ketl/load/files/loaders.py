"""The three file loaders."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ketl.errors import DefinitionError
from ketl.load.destination import Destination
from ketl.load.files.names import OutputNames, output_names
from ketl.load.loader import Loader, refuse_hooks
from ketl.load.partitions import partition_problem
from ketl.settings import as_list, suggest

if TYPE_CHECKING:
    from ketl.load.files.writers import Writer

_COMPRESSIONS = ("snappy", "zstd", "gzip", "brotli", "lz4", "none")


class FileLoader(Loader):
    """Writes one output for each input, or one for each of its partitions. It has no hooks."""

    url: str | os.PathLike[str] = ""
    # A template over `file.meta`, `{folder}`, `{stem}` and `{name}`. By default, a mirror.
    path: str | None = None
    partition_by: str | Sequence[str] = ()
    # The most partitions that one input may have.
    max_partitions: int = 10_000
    storage_options: Mapping[str, Any] = {}

    _extension: ClassVar[str]
    _secret_settings = frozenset({"storage_options"})

    def __init__(self, url: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        super().__init__(**settings if url is None else {"url": url, **settings})

    def _writer(self) -> Writer:
        raise NotImplementedError

    @property
    def _names(self) -> OutputNames:
        return output_names(self.path, tuple(as_list(self.partition_by)), self._extension)

    def make_destination(self) -> Destination:
        from ketl.load.files.destination import FileDestination

        url, options = os.fspath(self.url), self.storage_options or {}
        return FileDestination(url, options, self._names, self._writer(), self.max_partitions)

    def _check(self) -> None:
        super()._check()
        if not self.url or not isinstance(self.url, str | os.PathLike):
            raise DefinitionError(f'{self._label} needs a `url`, such as "out" or "s3://bucket/x".')
        if problem := partition_problem(self.partition_by, self.max_partitions):
            raise DefinitionError(f"{self._label}: {problem}")
        if not isinstance(self.path, str | None):
            self._refuse("path", 'a template such as "{year}/{stem}"')
        if fault := self._names.fault():
            self._refuse("path", fault)
        refuse_hooks(self)


class ParquetLoader(FileLoader):
    """Parquet files in a folder or a store."""

    compression: str | None = "snappy"

    _extension = ".parquet"

    def _writer(self) -> Writer:
        from ketl.load.files.writers import Parquet

        return Parquet(self.compression or "none")

    def _check(self) -> None:
        super()._check()
        if (self.compression or "none") not in _COMPRESSIONS:
            hint = suggest(str(self.compression), _COMPRESSIONS)
            raise DefinitionError(
                f"{self._label}: compression cannot be {self.compression!r}. {hint}"
            )


class CSVLoader(FileLoader):
    """UTF-8 CSV files with a header, in a folder or a store."""

    delimiter: str = ","
    # Put an apostrophe before text that a spreadsheet would run as a formula.
    escape_formulas: bool = True

    _extension = ".csv"

    def _writer(self) -> Writer:
        from ketl.load.files.writers import CSV

        return CSV(self.delimiter, bool(self.escape_formulas))

    def _check(self) -> None:
        super()._check()
        if self.delimiter not in (",", ";", "\t", "|"):
            self._refuse("delimiter", "a comma, semicolon, tab or pipe")


class JSONLinesLoader(FileLoader):
    """Files with one JSON object on each line, in a folder or a store."""

    _extension = ".jsonl"

    def _writer(self) -> Writer:
        from ketl.load.files.writers import JSONLines

        return JSONLines()
