"""What ketl needs from a table format: to list a table's data files, and to swap some at once."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import NamedTuple

import pyarrow as pa

from ketl.load.lakes.storage import Storage

# Tells one loading of a file from another, even after somebody has compacted or restored the table.
LOAD_COLUMN = "_ketl_load"
# The number of rows with each value of that column. Rows from elsewhere have None.
Loads = dict[int | None, int]


class DataFile(NamedTuple):
    """A Parquet file that ketl has written under a table's folder."""

    name: str
    size: int
    partition: Mapping[str, str | None]
    loads: Loads


@dataclass(frozen=True)
class TableFormat:
    name: str
    # Where data files go in a table's folder.
    folder: str
    has_time_type: bool
    ignores_case: bool
    # Otherwise the table's log has their values, in which empty text means null.
    stores_partition_columns: bool


class LakeTable(ABC):
    """One table as it was when it was opened. It need not exist."""

    format: TableFormat
    # Changes with anybody's commit. None if there is no table.
    version: object = None
    # Names the ledger that goes with the table. 0 before ketl's first commit.
    revision: int = 0
    schema: pa.Schema = pa.schema([])
    partition_by: tuple[str, ...] = ()

    @property
    @abstractmethod
    def storage(self) -> Storage: ...

    @abstractmethod
    def files(self) -> Mapping[str, bool]:
        """The name of each data file, and whether the table still shows all of its rows."""

    @abstractmethod
    def read(self, name: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        """A data file's rows. Columns that it lacks may be left out."""

    @abstractmethod
    def begin(self, schema: pa.Schema, partition_by: tuple[str, ...]) -> pa.Schema:
        """Prepare a commit that leaves these columns, and return the schema for its files."""

    @abstractmethod
    def commit(self, added: Sequence[DataFile], removed: Collection[str], revision: int) -> None:
        """In one step, which must fail if anybody has committed since the table was opened.

        If a column has gone or has another type, or the partitions differ, every file is removed.
        """


class Lake(ABC):
    """Where one loader's tables are. It connects when it is first used."""

    # Names it, without secrets.
    place: str
    # Between the parts of a table's name.
    separator: str
    # Where its tables are, if that is known to be on this machine.
    local_folder: str | None = None
    # Whether data files need nothing of their commit, such as the ids of columns.
    prefills: bool = False

    @abstractmethod
    def names(self, template: str) -> list[str]:
        """The tables that a template may have named."""

    @abstractmethod
    def open(self, name: str) -> LakeTable: ...

    def disconnect(self) -> None:  # noqa: B027
        """Give up connections until it is next used."""


def matching(template: str, names: Collection[str]) -> list[str]:
    parts = (
        re.escape(text) + (".*" if field else "")
        for text, field, _, _ in Formatter().parse(template)
    )
    return sorted(filter(re.compile("".join(parts), re.DOTALL).fullmatch, names))
