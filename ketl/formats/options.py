"""The settings that readers use, with defaults for a transformer that lacks some."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ketl.errors import ReadError


class Options(NamedTuple):
    encoding: str | None = None
    chunk_bytes: int = 4 << 20
    max_row_bytes: int = 64 << 20
    max_columns: int = 20_000
    max_depth: int = 100
    max_unpacked_bytes: int = 2 << 30
    max_cells: int = 50_000_000

    header: bool | Literal["auto"] | None = "auto"
    header_rows: int = 1
    names: Sequence[str] | None = None
    skip_rows: int | None = None
    skip_footer: int = 0
    comment: str | None = None

    delimiter: str | None = None
    quote: str | None = '"'
    escape: str | None = None
    skip_initial_space: bool | None = None

    records: str | Sequence[str] | None = None
    parent_fields: Sequence[str] | None = None
    key_column: str = "key"
    sheet: str | int | None = None
    widths: Sequence[int | None] | Mapping[str, int | None] | None = None

    @classmethod
    def of(cls, transformer: Any) -> Options:
        return cls._make(getattr(transformer, *pair) for pair in cls._field_defaults.items())

    @property
    def has_header(self) -> bool:
        return not self.names if self.header == "auto" else bool(self.header)

    def past(self, limit: str, where: str, what: str) -> ReadError:
        """The refusal of input that is past a limit."""
        return ReadError(
            f"{where}: {what} than `{limit}` allows ({getattr(self, limit):,}). "
            "If the file is sound, raise that setting."
        )

    def check_columns(self, count: int, where: str) -> None:
        if count > self.max_columns:
            raise self.past("max_columns", where, "there are more columns")
