"""Transformers that fix a file's format and add its settings."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal

from ketl.errors import DefinitionError
from ketl.formats.options import DelimitedOptions, ExcelOptions, JSONOptions, TableOptions
from ketl.formats.registry import format_named
from ketl.settings import label_of, neutral_settings
from ketl.transform.transformer import Transformer


def _expect(node: Transformer, setting: str, valid: object, expected: str) -> None:
    if not valid:
        found = getattr(node, setting)
        raise DefinitionError(f"{label_of(node)}: `{setting}` must be {expected}, not {found!r}.")


def _is_count(value: Any, least: int = 0) -> bool:
    return type(value) is int and value >= least


def _is_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


class _Kind(Transformer):
    def _reading_settings(self) -> list[str]:
        options = fields(format_named(str(self._format)).options)
        own = [option.name for option in options if not hasattr(Transformer, option.name)]
        shaping = [name for name in own if name not in neutral_settings(self)]
        return super()._reading_settings() + shaping


class _Tabular(_Kind):
    """A format with a header, and perhaps titles above it and a footer below."""

    header: bool | Literal["auto"] | None = TableOptions.header
    header_rows: int = TableOptions.header_rows
    names: Sequence[str] | None = None
    skip_rows: int | None = None
    skip_footer: int = 0
    check_footer: bool = TableOptions.check_footer
    comment: str | None = None

    def _check(self) -> None:
        super()._check()
        valid = isinstance(self.header, bool) or self.header in ("auto", None)
        _expect(self, "header", valid, 'True, False or "auto" (`skip_rows` says where it is)')
        _expect(self, "header_rows", _is_count(self.header_rows, 1), "1 or more")
        _expect(self, "names", self.names is None or _is_texts(self.names), "a list of names")
        _expect(self, "skip_rows", _is_count(self.skip_rows or 0), "a number of lines")
        _expect(self, "skip_footer", _is_count(self.skip_footer), "a number of lines")
        _expect(self, "comment", isinstance(self.comment, str | None), 'text such as "#"')


class CSVTransformer(_Tabular):
    """Reads delimited text, whatever its extension. What is left unset is found from the file."""

    _format = "delimited"

    delimiter: str | None = None
    quote: str | None = DelimitedOptions.quote
    escape: str | None = None
    skip_initial_space: bool | None = None
    stray_quotes: bool | None = None
    ragged: bool = False
    row_names: bool = False

    def _check(self) -> None:
        super()._check()
        for setting in ("quote", "escape"):
            mark = getattr(self, setting)
            valid = mark is None or (isinstance(mark, str) and len(mark.encode()) == 1)
            _expect(self, setting, valid, "one ASCII character or None")
        _expect(self, "escape", not self.escape or self.escape != self.quote, "other than `quote`")
        if (mark := self.delimiter) is not None:
            valid = (
                isinstance(mark, str)
                and mark != ""
                and not {*mark} & {"\r", "\n", "\0", self.quote}
            )
            _expect(self, "delimiter", valid, "text with no quote or line end in it")


class FixedWidthTransformer(_Tabular):
    """Reads text whose columns are aligned. `widths` is a list, or a mapping from names."""

    _format = "fixed_width"

    widths: Sequence[int | None] | Mapping[str, int | None] | None = None

    def _check(self) -> None:
        super()._check()
        if self.widths is None:
            return
        widths = list(self.widths.values()) if isinstance(self.widths, Mapping) else self.widths
        valid = isinstance(widths, list | tuple) and len(widths) > 0
        valid = valid and all(_is_count(w, 1) for w in widths[: -1 if widths[-1] is None else None])
        _expect(self, "widths", valid, "numbers of characters, of which the last may be None")
        _expect(self, "names", not self.names or len(self.names) == len(widths), "one per width")


class ExcelTransformer(_Tabular):
    """Reads sheets of an xlsx, xlsb, xls or ods workbook."""

    _format = "excel"
    _neutral_settings = {"max_unpacked_bytes", "max_cells"}

    sheet: str | int | Sequence[str | int] | None = None
    max_unpacked_bytes: int = ExcelOptions.max_unpacked_bytes
    max_cells: int = ExcelOptions.max_cells

    def _check(self) -> None:
        super()._check()
        sheets = self.sheet if isinstance(self.sheet, list | tuple) else [self.sheet]
        valid = sheets and all(isinstance(each, str) or _is_count(each) for each in sheets)
        expected = "a name, a glob, a position counted from 0, or a list of those"
        _expect(self, "sheet", valid or self.sheet is None, expected)
        for setting in ("max_unpacked_bytes", "max_cells"):
            _expect(self, setting, _is_count(getattr(self, setting), 1), "1 or more")


class _Nested(_Kind):
    """A format whose rows lie at some path in a tree."""

    records: str | Sequence[str] | None = None

    def _check(self) -> None:
        super()._check()
        valid = isinstance(self.records, str | None) or _is_texts(self.records)
        _expect(self, "records", valid, 'a path such as "data.items", or a list of its steps')


class JSONTransformer(_Nested):
    """Reads the records of a JSON document, and flattens the objects in them."""

    _format = "json"

    parent_fields: Sequence[str] | None = None
    key_column: str = JSONOptions.key_column
    header: bool | Literal["auto"] = JSONOptions.header
    names: Sequence[str] | None = None

    def _check(self) -> None:
        super()._check()
        for setting in ("parent_fields", "names"):
            value = getattr(self, setting)
            _expect(self, setting, value is None or _is_texts(value), "a list of names")
        _expect(self, "header", self.header in (True, "auto"), 'True or "auto" (or give `names`)')
        _expect(self, "key_column", isinstance(self.key_column, str), "a name")


class JSONLinesTransformer(JSONTransformer):
    """Reads one JSON value from each line."""

    _format = "json_lines"


class XMLTransformer(_Nested):
    """Reads one row from each of a document's repeated elements."""

    _format = "xml"


class ParquetTransformer(Transformer):
    """Reads Parquet with the types that the file declares."""

    _format = "parquet"
