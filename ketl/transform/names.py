"""What a file's columns are called, and which settings apply to each."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from ketl.columns import Kind, normalize
from ketl.errors import DefinitionError, ReadError
from ketl.files import CachedFile, partition_values, workbook_of
from ketl.settings import as_list, suggest

# A column's name as typed, and how many earlier columns have the same one.
Key = tuple[str, int]

# The names that `dtypes` takes: pandas' own, and ketl's kinds.
_DTYPES: dict[Kind, str] = {
    "text": r"(large_)?string|str|text|object|category|utf8",
    "integer": r"u?int(8|16|32|64)?|integer",
    "float": r"float(16|32|64)?|double",
    "decimal": r"decimal(128)?(\(\d+, ?\d+\))?",
    "boolean": r"bool(ean)?",
    "date": r"date(32|64)?(\[\w+\])?",
    "time": r"time(32|64)?(\[\w+\])?",
    "timestamp": r"(datetime(64)?|timestamp)(\[\w+\])?",
    "instant": r"instant|(datetime64|timestamp)\[\w+, ?(tz=)?utc\]",
    "binary": r"binary|bytes",
}


class ColumnSettings(NamedTuple):
    """The settings of a transformer that name and type columns."""

    normalize_names: bool
    rename: Any
    columns: Any
    dtypes: Any
    na_values: Any
    date_format: Any
    decimal: str | None
    thousands: str | None
    max_bad_rows: float


class Rules(NamedTuple):
    """The settings that apply to one column."""

    markers: tuple[str, ...] = ()
    declared: Kind | None = None
    date_formats: tuple[str, ...] = ()
    # The decimal mark, if a setting fixes it.
    mark: str | None = None
    thousands: str | None = None


def kind_named(dtype: Any) -> Kind:
    """The kind for a name such as "Int64", a Python type, or a pandas or Arrow type."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    bare = re.sub(r"\[(pyarrow|python)\]$", "", name.lower())
    for kind, pattern in _DTYPES.items():
        if re.fullmatch(pattern, bare):
            return kind
    known = ["string", "int64", "float64", "decimal", "boolean", "date", "time", "datetime64[us]"]
    raise DefinitionError(f"dtypes has no type {name!r}. {suggest(name, [*known, 'instant'])}")


def folder_columns(file: CachedFile) -> dict[str, str | None]:
    """The values that its folders give to all of a file's rows."""
    # ketl itself names the first folder of a run-time batch, after its identifiers.
    path = file.path.partition("/")[2] if file.source.startswith("batch://") else file.path
    return partition_values(path) | partition_values(workbook_of(file).member)


def keys_of(names: Sequence[str]) -> list[Key]:
    if len(set(names)) == len(names):
        return [(name, 0) for name in names]
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def distinct(keys: Sequence[Key], wanted: Sequence[str]) -> list[str]:
    """Number the columns that want one name. Their order in the file does not decide which."""
    names = [name or f"column_{place}" for place, name in enumerate(wanted, 1)]
    taken = set(names)
    numbers = {name: count(2) for name in names}

    def rank(place: int) -> tuple[bool, str, Key]:
        typed = keys[place][0].strip().casefold()
        return typed != names[place].casefold(), typed, keys[place]

    seen = set()
    for place in sorted(range(len(names)), key=rank):
        name = names[place]
        if name in seen:
            free = (f"{name}_{n}" for n in numbers[name] if f"{name}_{n}" not in taken)
            names[place] = next(free)
            taken.add(names[place])
        seen.add(name)
    return names


def check_reserved(names: Iterable[str], label: str) -> None:
    for name in names:
        if name.lower().startswith("_ketl_"):
            raise ReadError(
                f"{label}: the column {name!r} starts with _ketl_, which is kept for ketl's own "
                "columns. Rename it or leave it out."
            )


class Header:
    """A transformer's settings, applied to one file's columns."""

    def __init__(self, settings: ColumnSettings, keys: Sequence[Key]) -> None:
        self.keys = tuple(keys)
        self._settings = settings
        wanted = [normalize(typed) if settings.normalize_names else typed for typed, _ in keys]
        plain = dict(zip(keys, distinct(keys, wanted), strict=True))
        # Each spelling that a setting may use for a column, the more exact ones last.
        self._known: dict[str, Key] = {name: key for key, name in plain.items()}
        self._known |= {key[0]: key for key in keys if not key[1]}
        renamed = self._by_key(settings.rename)
        self._all = plain | renamed
        self._known |= {name: key for key, name in renamed.items()}

        chosen = self._by_key(dict.fromkeys(as_list(settings.columns)))
        self.names = {key: self._all[key] for key in (chosen if settings.columns else keys)}
        self.rules = self._rules()
        self.declared = {self.names[k]: r.declared for k, r in self.rules.items() if r.declared}

    def find(self, name: Any) -> Key | None:
        return self._known.get(str(name)) or self._known.get(normalize(str(name)))

    def _by_key(self, setting: Any) -> dict[Key, Any]:
        if setting is None or isinstance(setting, Mapping):
            found = ((self.find(name), value) for name, value in (setting or {}).items())
            return {key: value for key, value in found if key}
        return dict.fromkeys(self.keys, setting)

    def _rules(self) -> dict[Key, Rules]:
        t = self._settings
        markers, dtypes, dates = map(self._by_key, (t.na_values, t.dtypes, t.date_format))
        mark = t.decimal or {".": ",", ",": "."}.get(t.thousands or "")
        rules = {}
        for key in self.names:
            declared = kind_named(dtypes[key]) if key in dtypes else None
            formats = tuple(as_list(dates.get(key)))
            if formats and isinstance(t.date_format, Mapping):
                declared = declared or _kind_of_formats(formats)
            rules[key] = Rules(_markers(markers.get(key)), declared, formats, mark, t.thousands)
        return rules

    def check(self, label: str, partial: bool = False) -> None:
        """Raise if the settings cannot work on a file with these columns, or with only some."""
        for name in () if partial else as_list(self._settings.columns):
            if not self.find(name):
                raise ReadError(
                    f"{label}: `columns` names {name!r}, which this file lacks. "
                    + suggest(name, self._all.values())
                )
        first: dict[str, Key] = {}
        for key, name in self.names.items():
            if first.setdefault(name, key) != key:
                raise ReadError(
                    f"{label}: {first[name][0]!r} and {key[0]!r} would both be called {name!r}. "
                    "Give one of them another name in `rename`."
                )
        check_reserved(first, label)

    @cached_property
    def hints(self) -> dict[str, str]:
        """For each name in a setting that these columns lack, a note if it looks mistyped."""
        hints = {}
        for setting in ("rename", "dtypes", "na_values", "date_format"):
            value = getattr(self._settings, setting)
            if not isinstance(value, Mapping):
                continue
            used = self._by_key(value)
            unused = [name for key, name in self._all.items() if key not in used]
            for name in (str(name) for name in value if not self.find(name)):
                near = difflib.get_close_matches(normalize(name), unused, 1, 0.8)
                note = f"`{setting}` names {name!r}, which none of the table's files has."
                hints[f"{setting} {name}"] = f"{note} Did you mean {near[0]!r}?" if near else ""
        return hints


def _markers(values: Any) -> tuple[str, ...]:
    spelled = set()
    for value in as_list(values):
        spelled.add(str(value).strip())
        if type(value) in (int, float) and value % 1 == 0:
            spelled |= {f"{int(value)}{end}" for end in ("", ".0", ".00", ",0", ",00")}
    return tuple(sorted(spelled))


def _kind_of_formats(patterns: Sequence[str]) -> Kind:
    pattern = " ".join(patterns)
    if "%z" in pattern:
        return "instant"
    return "timestamp" if any(code in pattern for code in ("%H", "%I", "%X", "%c")) else "date"
