"""The base class of everything that turns files into rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, ClassVar

from ketl import globs
from ketl.errors import DefinitionError
from ketl.files import CachedFile, workbook_of
from ketl.formats.options import Options
from ketl.formats.registry import Reader
from ketl.settings import Configurable, as_list, check_settings, overrides, suggest
from ketl.sources.binding import Binding
from ketl.transform.names import ColumnSettings, kind_named
from ketl.wiring import Node

if TYPE_CHECKING:
    import pandas as pd

    from ketl.transform.file_frames import Frames


# The Arrow tables of a transformer's lookups, while its hooks run.
LOOKUPS: Binding[Mapping[str, Any]] = Binding()


class Transformer(Configurable, Node):
    """Which rows does a file hold?

    Hooks: `read(file)`, `transform(frame, file)`, `validate(frame, file)` and `combine(frames)`.
    None is required: as it is, this class picks a reader by the file's extension.

    A setting may name a column as the file types it, as ketl normalises it, or as renamed.
    """

    match: str | Sequence[str] | None = None
    # One type for every column, or a mapping by column.
    dtypes: Any = None
    na_values: Sequence[Any] | Mapping[str, Any] | None = None
    rename: Mapping[str, str] | None = None
    columns: Sequence[str] | None = None
    normalize_names: bool = True
    date_format: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    streaming: bool = False
    # The paths of lists that become child tables, or True for every list.
    children: bool | str | Sequence[str] | None = None

    # A count, or a fraction of the file's rows.
    max_bad_rows: float = 0
    min_rows: int = 0
    # A pandera schema or model.
    schema: Any = None

    # Small tables to join with, each as `extractor >> transformer`, by name.
    lookups: Mapping[str, Any] = {}

    version: str | int | None = None
    depends_on: Any = ()

    chunk_bytes: int = Options.chunk_bytes
    max_row_bytes: int = Options.max_row_bytes
    max_columns: int = Options.max_columns
    max_depth: int = Options.max_depth

    _phase = "transformer"
    _format: ClassVar[str | None] = None
    _neutral_settings = {
        # What they hold is recorded with each file, as an input.
        "lookups",
        "chunk_bytes",
        "max_row_bytes",
        "max_columns",
        "max_depth",
    }

    def read(self, file: CachedFile) -> Iterable[pd.DataFrame]:
        """Yield the file's rows as frames. Override it for a format that ketl does not know.

        Called directly, it takes the columns' types from this file alone.
        """
        from ketl.frames import to_frame
        from ketl.transform.conversion import read_alone

        check_settings(self)
        settings = column_settings(self)
        if overrides(self, "read"):
            # `columns` applies to what the subclass yields, which may have more.
            settings = settings._replace(columns=None)
        return map(to_frame, read_alone(settings, reader_of(self), file, self.streaming))

    def transform(self, frame: pd.DataFrame, file: CachedFile) -> pd.DataFrame:
        """Return the rows to load. `frame` is the whole file, or with `streaming` a chunk of it."""
        return frame

    def validate(self, frame: pd.DataFrame, file: CachedFile) -> Any:
        """Refuse the file, by raising or returning False. `frame` is what `transform` returned."""

    def combine(self, frames: Frames) -> pd.DataFrame | Iterable[pd.DataFrame]:
        """Return or yield the rows to load, from one frame for each of this transformer's files.

        `frames` is in natural order of paths, and `frames["a.csv"]` picks one by path or name.
        """
        return frames

    def _reading_settings(self) -> list[str]:
        return ["dtypes", "na_values", "date_format", "decimal", "thousands"]

    def lookup(self, name: str) -> pd.DataFrame:
        """For use in a hook: the rows of one of `lookups`."""
        from ketl.frames import to_frame

        tables = LOOKUPS.of(self)
        if tables is None:
            raise DefinitionError(
                f"{self._label}.lookup() works in a run, or under ketl.testing.transform()."
            )
        if name not in tables:
            raise DefinitionError(
                f"{self._label} has no lookup {name!r}. {suggest(name, tables)} Each of `lookups` "
                'looks like ketl.Extractor("zones.csv") >> ketl.Transformer().'
            )
        return to_frame(tables[name])

    def _check(self) -> None:
        for dtype in _values(self.dtypes):
            kind_named(dtype)
        for patterns in map(as_list, _values(self.date_format)):
            if not patterns or not all(map(_is_date_format, patterns)):
                expected = 'a strptime format with a year, such as "%d/%m/%Y", or a list of them'
                self._refuse("date_format", expected)
        for setting in ("match", "columns"):
            value = getattr(self, setting)
            if value is not None and {type(item) for item in as_list(value)} != {str}:
                self._refuse(setting, "text, or a list of texts")
        paths = [] if isinstance(self.children, bool) else as_list(self.children)
        if not all(isinstance(path, str) and all(path.split(".")) for path in paths):
            self._refuse("children", 'True, or a list of paths such as "lines.taxes"')
        if not isinstance(self.rename, Mapping | None) or not all(
            isinstance(name, str) and name for name in _values(self.rename)
        ):
            self._refuse("rename", "a mapping from old names to new ones")
        if self.decimal not in (None, ".", ","):
            self._refuse("decimal", '"." or ","')
        if self.thousands not in {None, "", *".,' \u00a0\u202f\u2019"} - {self.decimal or "-"}:
            self._refuse("thousands", "a point, comma, space or apostrophe other than `decimal`")
        bad = self.max_bad_rows
        if not isinstance(bad, int | float) or bad < 0 or (bad > 1 and bad % 1 > 0):
            self._refuse("max_bad_rows", "a count, or a fraction such as 0.01")
        for setting in ("min_rows", "chunk_bytes", "max_row_bytes", "max_columns", "max_depth"):
            value, least = getattr(self, setting), int(setting != "min_rows")
            if not isinstance(value, int) or value < least:
                self._refuse(setting, f"a whole number, at least {least}")
        if self.schema is not None and not hasattr(self.schema, "validate"):
            self._refuse("schema", "a pandera schema or model (column types go in `dtypes`)")


def reader_of(transformer: Transformer) -> Reader:
    return Reader(transformer._format, transformer)


def column_settings(transformer: Transformer) -> ColumnSettings:
    return ColumnSettings(*(getattr(transformer, name) for name in ColumnSettings._fields))


def combines(transformer: Transformer) -> bool:
    return overrides(transformer, "combine")


def has_hooks(transformer: Transformer) -> bool:
    """Whether the user's code or checks see the typed rows, and so depend on their types."""
    hooks = ("transform", "validate", "combine")
    return transformer.schema is not None or any(overrides(transformer, hook) for hook in hooks)


def splitter_of(transformers: Iterable[Transformer]) -> Transformer | None:
    """The last that has `children`, which apply after every hook of them all."""
    return next((each for each in reversed([*transformers]) if each.children), None)


def matches(transformer: Transformer, file: CachedFile) -> bool:
    if transformer.match is None:
        return True
    file = workbook_of(file)
    paths = {file.path, file.member or file.path, file.label}
    return any(globs.matches(path, glob) for glob in as_list(transformer.match) for path in paths)


def schema_settings(transformer: Transformer) -> list[str]:
    """Transformers that agree on these decide a table's types together."""
    return transformer._reading_settings()


def _values(setting: Any) -> list[Any]:
    if isinstance(setting, Mapping):
        return list(setting.values())
    return [] if setting is None else [setting]


def _is_date_format(pattern: Any) -> bool:
    sample = datetime(2031, 7, 23, tzinfo=UTC)
    try:
        return datetime.strptime(sample.strftime(pattern), pattern).year == sample.year
    except (TypeError, ValueError):
        return False
