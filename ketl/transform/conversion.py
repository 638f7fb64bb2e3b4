"""The second pass: a file's rows in the types of its table."""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from ketl import arrays
from ketl.columns import Column
from ketl.errors import ReadError
from ketl.files import CachedFile, is_partial
from ketl.formats.raw import Chunk
from ketl.formats.registry import Reader
from ketl.rows import Part, Reject, Rows, write_part
from ketl.transform import statistics as st
from ketl.transform.cells import examine
from ketl.transform.faults import Tolerance
from ketl.transform.inputs import (
    Spool,
    asides,
    chunks_of,
    discard,
    is_here,
    overlapped,
    tables_of,
    with_folders,
)
from ketl.transform.names import ColumnSettings
from ketl.transform.profiles import Profile, Profiler
from ketl.transform.schema import (
    Parsers,
    Schema,
    blaming,
    columns_of,
    decide,
    misfits,
    notes_for,
    parsers_for,
)

_EXPECTED = {
    "integer": "whole numbers",
    "float": "numbers that a float holds exactly",
    "decimal": "numbers of up to 38 digits",
    "boolean": "true or false",
    "date": "dates",
    "time": "times of day",
    "timestamp": "times without an offset",
    "instant": "times with an offset",
    "text": "text",
    "binary": "bytes",
}
# By a column's kind and that of a file that it refuses, the name in `dtypes` that holds both.
_WIDER = {
    ("integer", "float"): "float64",
    ("integer", "decimal"): "decimal",
    ("float", "decimal"): "decimal",
    ("float", "integer"): "decimal",
    ("date", "timestamp"): "datetime64[us]",
}
_SHOWN = 80
# The bad values of one column of a chunk: its name, which they are, and all its values.
_Bad = tuple[str, arrays.Vector, pa.Array]


def typed(
    profiler: Profiler,
    file: CachedFile,
    profile: Profile,
    schema: Schema,
    *,
    bars_nul: bool = False,
    spool_again: Callable[[], Spool] | None = None,
) -> Rows:
    """`spool_again` makes the profile's spool anew, should that be on another machine."""
    parsers = parsers_for(schema, profile)
    if bars_nul:
        texts = {name: each for name, each in parsers.items() if each.column.kind == "text"}
        parsers |= {name: each._replace(barred=st.NUL) for name, each in texts.items()}
    if not (rows := _reuse(profile, parsers)):
        parsers = blaming(schema, profile, parsers)
        lost = profile.spool and not is_here(profile.spool.parts)
        spool = spool_again() if lost and spool_again else None
        try:
            rows = _reread(profiler, file, spool or profile.spool, profile, parsers)
        finally:
            discard(spool.parts if spool else ())
    if is_partial(file):
        # Its few records may all lack a field that hooks have seen in the others.
        absent = {n: column for n, column in columns_of(schema).items() if n not in rows.columns}
        rows = replace(rows, columns={**rows.columns, **absent})
    notes = notes_for(schema, profile)
    return replace(rows, notes=(*rows.notes, *notes)) if notes else rows


def read_alone(
    settings: ColumnSettings, reader: Reader, file: CachedFile, streaming: bool
) -> Iterator[pa.Table]:
    """One file, typed by its own values."""
    with tempfile.TemporaryDirectory(prefix="ketl-", ignore_cleanup_errors=True) as folder:
        profiler = Profiler(settings, reader, Path(folder))
        profile = profiler.one(file)
        rows = typed(profiler, file, profile, decide([profile], [], None))
        if found := asides.get():
            names = profiler.header(profile.keys).names
            found.typed.update({name: key[0] for key, name in names.items() if not key[1]})
            found.dates += [name for name, each in rows.columns.items() if each.kind == "date"]
            found.rejects += rows.rejects
            found.notes += profile.notes
        yield from tables_of(rows, streaming)


def _reuse(profile: Profile, parsers: Parsers) -> Rows | None:
    """The rows that the profile kept, if reading them again would give the same."""
    if misfits(profile, parsers):
        return None
    parts = []
    for guess in profile.guesses:
        if not guess or not all(
            _agrees(guessed, parsers[name], profile.columns[name].flags)
            for name, guessed in guess.parsers.items()
        ):
            return None
        parts += [guess.part] if guess.part.length else []
    if not is_here(parts):
        return None
    columns = {name: parser.column for name, parser in parsers.items()}
    return Rows(columns, sum(p.length for p in parts), tuple(parts), profile.rejects, profile.notes)


@lru_cache(maxsize=4096)
def _agrees(guessed: st.ColumnParser, parser: st.ColumnParser, flags: int) -> bool:
    """Whether `columns.conform` makes the one into the other."""
    kinds = (guessed.column.kind, parser.column.kind)
    if guessed.format != parser.format and flags & st.openness(kinds[0]):
        return False
    if kinds == ("null", "text"):
        return not flags & st.SOFT
    if kinds == ("integer", "text"):
        return not flags & (st.ODD | st.SOFT)
    if kinds == ("integer", "float"):
        return not flags & st.INEXACT
    if kinds == ("integer", "decimal"):
        # Arrow wants room for any int64.
        return parser.column.scale <= 19
    same = kinds[0] == kinds[1] and guessed.column.scale <= parser.column.scale
    return same or kinds[0] == "null" or kinds == ("date", "timestamp")


def _reread(
    profiler: Profiler, file: CachedFile, spool: Spool | None, profile: Profile, parsers: Parsers
) -> Rows:
    header = profiler.header(profile.keys)

    def convert(chunk: Chunk) -> tuple[Chunk, Part, list[_Bad]]:
        chunk = with_folders(chunk, [profile.folders], [chunk.table.num_rows])
        columns, faults = {}, []
        for name, values, rules, mode in profiler.columns(chunk, header):
            parser = parsers[name]
            as_text = parser.column.kind == "text"
            cells = examine(values, rules._replace(declared="text") if as_text else rules, mode)
            bad = st.misfit(cells.facts, parser, rules.declared)
            if bad.any():
                faults.append((name, bad, cells.array))
            if parser.format is None:
                bad = np.ones_like(bad)
            columns[name] = cells.convert(parser, bad)
        table = pa.Table.from_arrays(list(columns.values()), names=list(columns))
        if faults:
            table = table.filter(arrays.mask(~np.any([bad for _, bad, _ in faults], axis=0)))
        return chunk, write_part(table, profiler.scratch), faults

    tolerance = Tolerance(profiler.settings.max_bad_rows, profiler.reader, file)
    parts: list[Part] = []
    try:
        chunks = chunks_of(profiler.reader, file, spool)
        for chunk, part, faults in overlapped(convert, chunks, profiler.threads):
            parts.append(part)
            tolerance.add(chunk.rejects)
            tolerance.add(_rejects(file, chunk, faults, profile, parsers))
        count = sum(part.length for part in parts)
        rejects = tolerance.settle(count)
    except BaseException:
        discard(parts)
        raise
    discard(part for part in parts if not part.length)
    columns = {name: parser.column for name, parser in parsers.items()}
    return Rows(columns, count, tuple(p for p in parts if p.length), rejects, profile.notes)


def _rejects(
    file: CachedFile, chunk: Chunk, faults: list[_Bad], profile: Profile, parsers: Parsers
) -> Iterator[Reject]:
    for name, bad, values in faults:
        if parsers[name].format is None:
            index = int(bad.argmax())
            found = _two_readings(name, str(values[index].as_py()), parsers[name])
            raise ReadError(f"{file.label}, line {chunk.locate(index)[0]}: {found}")
    if not faults:
        return
    for index in np.flatnonzero(np.any([bad for _, bad, _ in faults], axis=0)).tolist():
        name, _, values = next(fault for fault in faults if fault[1][index])
        reason = _misfit(name, str(values[index].as_py()), parsers[name], profile)
        yield Reject(*chunk.locate(index), reason)


def _shown(value: str) -> str:
    return repr(value if len(value) <= _SHOWN else f"{value[: _SHOWN - 3]}...")


def _two_readings(name: str, value: str, parser: st.ColumnParser) -> str:
    found = f"{_shown(value)} in column {name!r}"
    if parser.column.kind in st.TEMPORAL:
        return (
            f"{found} may have the day or the month first, and nothing settles which. "
            'Set `date_format="%d/%m/%Y"` for the day, or `date_format="%m/%d/%Y"` for the month.'
        )
    mark, other = ".," if "." in value else ",."
    return (
        f"the separator of {found} may be a decimal mark or group thousands, and nothing settles "
        f'which. Set `decimal="{other}"` if it groups thousands, or else `decimal="{mark}"`.'
    )


def _misfit(name: str, value: str, parser: st.ColumnParser, profile: Profile) -> str:
    kind, shown = parser.column.kind, _shown(value)
    if parser.barred & st.NUL and "\0" in value:
        return f"{shown} in column {name!r} has a NUL character, which the destination cannot hold."
    own = st.type_for(st.resolved(profile.columns[name], parser.format), Column("null"), None)
    dtype = "binary" if own.kind == "binary" else _WIDER.get((kind, own.kind), "string")
    fixes = [f"Set {_setting('dtypes', name, dtype)} to keep it"]
    if dtype == "string" and len(value) <= _SHOWN:
        fixes.append(f"{_setting('na_values', name, [value.strip()])} if it means missing")
    if dtype == "string" and kind in st.TEMPORAL:
        fixes.append("give its `date_format` if it is a date")
    verb = "is declared to hold" if name in profile.declared else "holds"
    found = f"column {name!r} {verb} {_EXPECTED[kind]}, and {shown} does not fit"
    return f"{found}. {', or '.join(fixes)}."


def _setting(setting: str, column: str, value: object) -> str:
    return f"`{setting}={json.dumps({column: value}, ensure_ascii=False)}`"
