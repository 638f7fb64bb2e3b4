"""The second pass: a file's rows in the types of its table."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ketl import arrays
from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.raw import Chunk
from ketl.rows import Part, Reject, Rows, write_part
from ketl.transform import statistics as st
from ketl.transform.cells import examine
from ketl.transform.faults import Tolerance
from ketl.transform.inputs import chunks_of, discard, is_here, overlapped
from ketl.transform.profiles import Profile, Profiler
from ketl.transform.schema import Parsers, misfits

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
# The bad values of one column of a chunk: its name, which they are, and all its values.
_Bad = tuple[str, arrays.Vector, pa.Array]


def reuse(profile: Profile, parsers: Parsers) -> Rows | None:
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


def reread(profiler: Profiler, file: CachedFile, profile: Profile, parsers: Parsers) -> Rows:
    layout = profiler.layout(profile.keys)

    def convert(chunk: Chunk) -> tuple[Chunk, Part, list[_Bad]]:
        typed, faults = {}, []
        for name, values, rules, mode in profiler.columns(chunk, layout):
            parser = parsers[name]
            as_text = parser.column.kind == "text"
            cells = examine(values, rules._replace(declared="text") if as_text else rules, mode)
            bad = st.misfit(cells.facts, parser, rules.declared)
            if bad.any():
                faults.append((name, bad, cells.array))
            if parser.format is None:
                bad = np.ones_like(bad)
            typed[name] = cells.convert(parser, bad)
        table = pa.Table.from_arrays(list(typed.values()), names=list(typed))
        if faults:
            table = table.filter(arrays.mask(~np.any([bad for _, bad, _ in faults], axis=0)))
        return chunk, write_part(table, profiler.scratch), faults

    tolerance = Tolerance(profiler.transformer, file.label)
    parts: list[Part] = []
    try:
        chunks = chunks_of(profiler.transformer, file, profile.spool)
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
            found = _two_readings(name, _shown(values, index), parsers[name])
            raise ReadError(f"{file.label}, line {chunk.locate(index)[0]}: {found}")
    if not faults:
        return
    for index in np.flatnonzero(np.any([bad for _, bad, _ in faults], axis=0)).tolist():
        name, _, values = next(fault for fault in faults if fault[1][index])
        reason = _misfit(name, _shown(values, index), parsers[name], name in profile.declared)
        yield Reject(*chunk.locate(index), reason)


def _shown(values: pa.Array, index: int) -> str:
    text = str(values[index].as_py())
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def _two_readings(name: str, value: str, parser: st.ColumnParser) -> str:
    if parser.column.kind in st.TEMPORAL:
        return (
            f"{value} in column {name!r} may have the day or the month first, and nothing settles "
            'which. Set `date_format`, such as "%d/%m/%Y" or "%m/%d/%Y".'
        )
    return (
        f"the separator of {value} in column {name!r} may be a decimal mark or group thousands, "
        'and nothing settles which. Set `decimal` to "." or ",", or set `thousands`.'
    )


def _misfit(name: str, value: str, parser: st.ColumnParser, declared: bool) -> str:
    kind = parser.column.kind
    if parser.barred & st.NUL and "\\x00" in value:
        return f"{value} in column {name!r} has a NUL character, which the destination cannot hold."
    fixes = ["list it in `na_values` if it means missing"]
    if kind in st.TEMPORAL:
        fixes.append("give its `date_format`")
    elif kind in st.NUMERIC and ("," in value or "." in value):
        fixes.append("check `decimal` and `thousands`")
    return (
        f"column {name!r} {'is declared to hold' if declared else 'holds'} {_EXPECTED[kind]}, "
        f"and {value} does not fit. Give the column another type in `dtypes`, "
        f"or {', or '.join(fixes)}."
    )
