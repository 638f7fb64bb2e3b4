"""Each format's options, with their defaults. A transformer's setting of the same name fills one.

They stand apart from the readers, because defining a pipeline must not import Arrow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Literal, Self

from ketl.columns import normalize
from ketl.errors import ReadError


@dataclass(frozen=True)
class Options:
    """What every format takes."""

    encoding: str | None = None
    chunk_bytes: int = 4 << 20
    max_row_bytes: int = 64 << 20
    max_columns: int = 20_000
    max_depth: int = 100

    @classmethod
    def of(cls, settings: object) -> Self:
        given = (field.name for field in fields(cls) if hasattr(settings, field.name))
        return cls(**{name: getattr(settings, name) for name in given})

    def past(self, limit: str, where: str, what: str) -> ReadError:
        """The refusal of input that is past a limit."""
        return ReadError(
            f"{where}: {what} than `{limit}` allows ({getattr(self, limit):,}). "
            "If the file is sound, raise that setting."
        )

    def check_columns(self, count: int, where: str) -> None:
        if count > self.max_columns:
            raise self.past("max_columns", where, "there are more columns")


@dataclass(frozen=True)
class TableOptions(Options):
    """For a format with a header, and perhaps titles above it and a footer below."""

    header: bool | Literal["auto"] | None = "auto"
    header_rows: int = 1
    names: Sequence[str] | None = None
    skip_rows: int | None = None
    skip_footer: int = 0
    check_footer: bool = True
    comment: str | None = None
    # These are applied later, but a row that has a name from one of them is the header.
    columns: Sequence[str] | None = None
    rename: Mapping[str, str] | None = None
    dtypes: object = None

    def names_one_of(self, cells: Sequence[str]) -> bool:
        typed = self.dtypes if isinstance(self.dtypes, Mapping) else ()
        named = (*(self.columns or ()), *(self.rename or ()), *typed)
        wanted = {normalize(str(name)) for name in named}
        return any(name in wanted for name in map(normalize, cells) if name)

    @property
    def has_header(self) -> bool:
        return not self.names if self.header == "auto" else bool(self.header)


@dataclass(frozen=True)
class DelimitedOptions(TableOptions):
    delimiter: str | None = None
    quote: str | None = '"'
    escape: str | None = None
    skip_initial_space: bool | None = None
    stray_quotes: bool | None = None
    ragged: bool = False
    row_names: bool = False


@dataclass(frozen=True)
class FixedWidthOptions(TableOptions):
    widths: Sequence[int | None] | Mapping[str, int | None] | None = None


@dataclass(frozen=True)
class ExcelOptions(TableOptions):
    sheet: str | int | Sequence[str | int] | None = None
    max_unpacked_bytes: int = 2 << 30
    max_cells: int = 50_000_000


def names_one_sheet(sheet: object) -> bool:
    """Whether a value of `sheet` is neither a list nor a glob."""
    return not ({*sheet} & {*"*?["} if isinstance(sheet, str) else isinstance(sheet, list | tuple))


@dataclass(frozen=True)
class XMLOptions(Options):
    children: bool | str | Sequence[str] | None = None
    records: str | Sequence[str] | None = None


@dataclass(frozen=True)
class JSONOptions(Options):
    records: str | Sequence[str] | None = None
    parent_fields: Sequence[str] | None = None
    key_column: str = "key"
    header: bool | Literal["auto"] = "auto"
    names: Sequence[str] | None = None
