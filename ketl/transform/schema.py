"""A table's schema: the type of each column, and the formats in which its files spell it.

The ledger keeps it as {"columns": {name: {"kind", "digits", "scale", "sure", "formats"}}}.
"formats" has the orders of day and month under "dates", and the decimal marks under each
delimiter, since one kind of export says nothing about another. "sure" holds the flags that clear
doubtful numbers such as `+44`. The rest serves the messages of the run that decided it: "held" has
the columns that refused to become text, "strayed" the new ones that a few values made text, and
"hints" the notes about settings, under the one file that reports them.

Nothing here imports pyarrow, so a run with nothing to read can use it.
"""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from typing import Any

from ketl.columns import Column, Kind
from ketl.files import digest
from ketl.transform import statistics as st
from ketl.transform.statistics import ColumnParser, Statistics

Schema = dict[str, Any]
Parsers = dict[str, ColumnParser]
_Entry = Mapping[str, Any]
_UNDECIDED: _Entry = {"kind": "null", "digits": 0, "scale": 0, "formats": {}}
# What a type may also become, when the files that it holds can be read again.
_WIDER = {"date": Column("timestamp"), "float": Column("decimal", scale=1)}
_PADDED_CODE = re.compile(r"\s*0\d+\s*")
_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_is_misfit = lru_cache(maxsize=4096)(st.misfit)


@dataclass(kw_only=True, slots=True)
class FileStatistics:
    """All that one file says about types."""

    columns: Mapping[str, Statistics]
    declared: Mapping[str, Kind]
    delimiter: str | None
    # Its transformer may set bad rows aside.
    tolerant: bool
    # What follows serves notes, and is not stored.
    label: str = ""
    tallies: Mapping[str, st.Tally] = field(default_factory=dict)
    # As `Header.hints`.
    hints: Mapping[str, str] = field(default_factory=dict)
    # The form that the ledger stores.
    summary: str = field(init=False)
    # The decimal marks that its columns of numbers insist on, if any column is in doubt.
    marks: str = field(init=False)

    def __post_init__(self) -> None:
        columns = dict(zip(self.columns, map(_trimmed, self.columns.values()), strict=True))
        self.summary = sys.intern(_compact([columns, self.declared, self.delimiter, self.tolerant]))
        self.marks = self._marks()

    def _marks(self) -> str:
        if not any(each.flags & st.OPEN_NUMBER for each in self.columns.values()):
            return ""
        barred = {
            each.flags & (st.NOT["."] | st.NOT[","])
            for name, each in self.columns.items()
            if each.flags & st.FAMILIES == st.NUMBER or self.declared.get(name) in st.NUMERIC
        }
        return "." * (st.NOT[","] in barred) + "," * (st.NOT["."] in barred)


@lru_cache(maxsize=4096)
def _trimmed(statistics: Statistics) -> tuple[int, ...]:
    return statistics[:3] if statistics[1:3] == statistics[3:] else tuple(statistics)


@lru_cache(maxsize=1024)
def _from_summary(summary: str) -> FileStatistics:
    stored, declared, delimiter, tolerant = json.loads(summary)
    columns = {name: Statistics(*each[:3], *each[-2:]) for name, each in stored.items()}
    return FileStatistics(
        columns=columns, declared=declared, delimiter=delimiter, tolerant=tolerant
    )


def merge_summaries(summaries: Sequence[str]) -> str:
    """The summary of one file with the rows of all these, which were read in the same way."""
    files = [_from_summary(summary) for summary in summaries]
    names = sorted({name for file in files for name in file.columns})
    columns = {n: st.merge(f.columns[n] for f in files if n in f.columns) for n in names}
    declared = {name: kind for file in files for name, kind in file.declared.items()}
    return replace(files[0], columns=columns, declared=declared).summary


def decide(
    profiles: Sequence[FileStatistics],
    summaries: Iterable[str],
    recorded: Schema | None,
    *,
    keep_types: bool = False,
) -> Schema:
    """What a first run would decide from these files and from the stored ones in `summaries`.

    A recorded number, date or boolean never becomes text: a file that would make it so has no say,
    and fails when it is converted. With `keep_types`, or a stored file that has no summary,
    recorded types only widen. A column in which no file has a value keeps its type.
    """
    before: dict[str, _Entry] = recorded["columns"] if recorded else {}
    summaries = set(summaries)
    stored = [_from_summary(summary) for summary in sorted(summaries) if summary]
    kept = before if keep_types or "" in summaries else {}
    files = list({profile.summary: profile for profile in profiles}.values())

    entries = _entries([*files, *stored], kept)
    spoiled = {
        name: entry
        for name, entry in before.items()
        if name not in kept and _is_typed(entry) and entries.get(name, entry)["kind"] == "text"
    }
    accepted = [file for file in files if _is_accepted(file, {**entries, **spoiled}, kept, spoiled)]
    if len(accepted) < len(files):
        entries = _entries([*accepted, *stored], kept)
    held = {n: e for n, e in spoiled.items() if not _is_typed(entries.get(n, _UNDECIDED))}
    floor = {**kept, **{name: {**entry, "formats": {}, "sure": 0} for name, entry in held.items()}}
    if held:
        entries = _entries([*accepted, *stored], floor)
    if recalled := _recalled([*accepted, *stored], entries, before):
        floor |= {n: {**floor.get(n, _UNDECIDED), "formats": each} for n, each in recalled.items()}
        entries = _entries([*accepted, *stored], floor)

    for name in entries.keys() & before.keys() - kept.keys():
        # Text is kept only for lack of values, or it would bring back markers such as `NA`.
        marked = (f.columns[name].flags for f in (*accepted, *stored) if name in f.columns)
        if entries[name]["kind"] == "null" and (_is_typed(before[name]) or not any(marked)):
            entries[name] = {**before[name], "formats": {}}

    texts = (name for name, entry in entries.items() if entry["kind"] == "text")
    new = [name for name in texts if before.get(name, _UNDECIDED)["kind"] == "null"]
    return {
        "columns": entries,
        "held": sorted(name for name, entry in {**kept, **spoiled}.items() if _is_typed(entry)),
        "strayed": [name for name in new if _has_strayed(name, profiles)],
        "hints": {} if summaries else _hints(profiles),
    }


def _recalled(
    files: Sequence[FileStatistics], entries: Mapping[str, _Entry], before: Mapping[str, _Entry]
) -> dict[str, Any]:
    """Earlier files' formats for the columns that no file settles, which a first run refuses."""
    formats = {name: entry["formats"] for name, entry in before.items() if entry["formats"]}
    unsettled = {n for n in formats.keys() & entries.keys() if entries[n]["formats"] != formats[n]}
    return {
        name: formats[name] | entries[name]["formats"]
        for file in (files if unsettled else ())
        for name, parser in parsers_for({"columns": entries}, file).items()
        if name in unsettled and parser.format is None
    }


def columns_of(schema: Schema) -> dict[str, Column]:
    return {name: _column(entry) for name, entry in schema["columns"].items()}


def _column(entry: _Entry) -> Column:
    return Column(entry["kind"], entry["digits"], entry["scale"])


def _is_typed(entry: _Entry) -> bool:
    return entry["kind"] not in ("null", "text")


def _entries(files: Iterable[FileStatistics], kept: Mapping[str, _Entry]) -> dict[str, _Entry]:
    """The types that hold these files, and at least what is `kept`."""
    seen: dict[str, set[tuple[Statistics, str | None, str]]] = {}
    declared: dict[str, Kind] = {}
    for file in files:
        declared.update(file.declared)
        for name, statistics in file.columns.items():
            seen.setdefault(name, set()).add((statistics, file.delimiter, file.marks))

    entries = dict(kept)
    for name, found in seen.items():
        old = kept.get(name, _UNDECIDED)
        known = _formats(old["formats"], found)
        merged = st.merge(
            st.resolved(each, _mark(each, "".join(known.get(delimiter or "", ())), delimiter, near))
            for each, delimiter, near in found
        )
        sure = old.get("sure", 0) | merged.flags & st.CERTAIN
        merged = merged._replace(flags=merged.flags | sure)
        column = st.type_for(merged, _column(old), declared.get(name))
        among = set(st.formats(column.kind))
        entries[name] = {
            "kind": column.kind,
            "digits": column.digits,
            "scale": column.scale,
            "sure": sure if column.kind in st.NUMERIC else 0,
            "formats": {key: each for key, each in known.items() if among.issuperset(each)},
        }
    return dict(sorted(entries.items()))


def _is_accepted(
    file: FileStatistics,
    entries: Mapping[str, _Entry],
    kept: Mapping[str, _Entry],
    spoiled: Mapping[str, _Entry],
) -> bool:
    """Whether some format reads each column in the type that is declared or must stay."""
    if file.tolerant:
        return True
    for name in file.columns.keys() & {*file.declared, *kept, *spoiled}:
        held = _column(kept.get(name) or spoiled.get(name) or _UNDECIDED)
        own, declared = file.columns[name], file.declared.get(name)
        if not _fits(own, held, entries[name].get("sure", 0), declared, name in spoiled):
            return False
    return True


@lru_cache(maxsize=4096)
def _fits(own: Statistics, held: Column, sure: int, declared: Kind | None, may_grow: bool) -> bool:
    if (kind := declared or held.kind) == "null":
        return True
    types = [held, _WIDER.get(kind, held)] if may_grow else [held]
    return not all(
        st.misfit(own, st.parser_for(own, format, column, sure, declared), declared)
        for column in types
        for format in st.formats(kind)
    )


def _formats(
    recorded: Mapping[str, Sequence[str]], found: Iterable[tuple[Statistics, str | None, str]]
) -> dict[str, list[str]]:
    """The recorded formats, and those of files that allow only one."""
    known = {key: set(each) for key, each in recorded.items()}
    for statistics, delimiter, _ in found:
        for key, among in ((delimiter or "", st.MARKS), ("dates", st.ORDERS)):
            if len(only := st.allowed(statistics, among)) == 1:
                known.setdefault(key, set()).update(only)
    return {key: sorted(each) for key, each in sorted(known.items())}


def _mark(statistics: Statistics, known: str, delimiter: str | None, nearby: str) -> str | None:
    """The decimal mark, from the column itself, its other files or this file's other columns."""
    marks = st.allowed(statistics, st.MARKS)
    if len(marks) == 1:
        return marks[0]
    doubts = statistics.flags & st.OPEN_NUMBER
    if not doubts:
        return known if known in st.MARKS else "."
    if known in st.MARKS:
        return known if known in nearby or not nearby else None
    only_points = doubts == st.OPEN_POINT
    if nearby in st.MARKS:
        # Between commas, "1,2" may be a list, which is too little to make 15.995 thousands.
        return None if only_points and nearby == delimiter else nearby
    # Programs write a point. Semicolons are the sign of a locale that groups digits with one.
    return "." if only_points and delimiter != ";" else None


def _has_strayed(name: str, files: Sequence[FileStatistics]) -> bool:
    tallies = [file.tallies[name] for file in files if name in file.tallies]
    return 0 < sum(tally.text for tally in tallies) <= sum(tally.typed for tally in tallies)


def _hints(files: Sequence[FileStatistics]) -> dict[str, list[str]]:
    """A name that some file has is no mistake: it is meant for files of that shape."""
    files = sorted((file for file in files if file.columns), key=lambda file: file.label)
    notes = {key: note for file in files for key, note in file.hints.items() if note}
    wanted = [note for key, note in notes.items() if all(key in file.hints for file in files)]
    return {files[0].label: wanted} if wanted else {}


def notes_for(schema: Schema, file: FileStatistics) -> list[str]:
    """Hints, and the values with which this file made text of columns of numbers or dates."""
    columns: dict[str, list[str]] = {}
    for name in schema.get("strayed", ()):
        tally = file.tallies.get(name)
        if tally and tally.text and not _PADDED_CODE.fullmatch(tally.first):
            columns.setdefault(tally.first, []).append(repr(name))
    hints: list[str] = schema.get("hints", {}).get(file.label, [])
    return hints + [
        f"{value!r} among numbers or dates makes text of {', '.join(names[:5])}"
        + (f" and {len(names) - 5:,} more columns" if len(names) > 5 else "")
        + "; list it in `na_values` if it means missing, or set `dtypes`"
        for value, names in columns.items()
    ]


def parsers_for(schema: Schema, file: FileStatistics) -> Parsers:
    """How to read each of a file's columns."""
    entries, parsers, hints = schema["columns"], {}, (file.delimiter, file.marks)
    for name, statistics in file.columns.items():
        entry = entries.get(name, _UNDECIDED)
        held = entry["kind"], entry["digits"], entry["scale"], entry.get("sure", 0)
        known = "", ""
        if formats := entry["formats"]:
            known = (
                "".join(formats.get(file.delimiter or "", ())),
                "".join(formats.get("dates", ())),
            )
        parsers[name] = _parser(statistics, held, file.declared.get(name), known, hints)
    return parsers


@lru_cache(maxsize=4096)
def _parser(
    own: Statistics,
    entry: tuple[Kind, int, int, int],
    declared: Kind | None,
    known: tuple[str, str],
    file: tuple[str | None, str],
) -> ColumnParser:
    # A refused file has not widened the schema, and its message must not blame a mere fraction.
    mark = _mark(own, known[0], *file)
    parser = st.parser_for(own, mark, Column(*entry[:3]), entry[3], declared)
    if parser.column.kind in st.NUMERIC:
        return parser
    if parser.column.kind not in st.TEMPORAL:
        return ColumnParser(parser.column)
    orders = st.allowed(own, st.ORDERS)
    if len(orders) == 1:
        return ColumnParser(parser.column, orders[0])
    if known[1] in st.ORDERS:
        return ColumnParser(parser.column, known[1])
    return ColumnParser(parser.column, None if own.flags & st.OPEN_DATE else st.ORDERS[0])


def misfits(file: FileStatistics, parsers: Parsers) -> set[str]:
    """The columns in which these parsers would lose some value."""
    own, declared = map(file.columns.__getitem__, parsers), map(file.declared.get, parsers)
    return set(compress(parsers, map(_is_misfit, own, parsers.values(), declared)))


def blaming(schema: Schema, file: FileStatistics, parsers: Parsers) -> Parsers:
    """A refused file had no say in any type, so its message must name a column that refused it."""
    bad = misfits(file, parsers)
    blameless = bad.difference(schema.get("held", ()), file.declared)
    if file.tolerant or blameless == bad:
        return parsers
    return parsers | dict.fromkeys(blameless, ColumnParser(Column("text")))


def read_as(schema: Schema, summary: str, hooks: bool) -> str:
    """A digest of all in the schema that reaches one file's rows.

    Without hooks it is the same before and after a widening that a destination does without loss,
    and so also after the reverse.
    """
    if not summary:
        found = {name: _guessed_effect(entry, hooks) for name, entry in schema["columns"].items()}
    else:
        file = _from_summary(summary)
        found = {
            name: _effect(file.columns[name], parser, file.declared.get(name), hooks)
            for name, parser in parsers_for(schema, file).items()
        }
    return digest({name: effect for name, effect in found.items() if effect})[:12]


@lru_cache(maxsize=4096)
def _effect(own: Statistics, parser: ColumnParser, declared: Kind | None, hooks: bool) -> str:
    kind, scale = parser.column.kind, parser.column.scale
    if st.misfit(own, parser, declared):
        return f"misfit {kind} {scale} {parser.format} {parser.barred}"
    format = parser.format if own.flags & st.openness(kind) else ""
    if hooks:
        return f"{kind} {scale} {format}"
    if not own.flags & (st.FAMILIES | st.SOFT * (kind == "text")):
        return ""
    whole = kind in st.NUMERIC and not st.resolved(own, parser.format).scale
    return f"{'integer' if whole else kind} {format}"


def _guessed_effect(entry: _Entry, hooks: bool) -> str:
    """Of a file that has no summary. Types then only widen, but formats may come to disagree."""
    upsets = {key: each for key, each in entry["formats"].items() if "," in each or len(each) > 1}
    seen = f"{entry['kind']} {entry['scale']}" if hooks else ""
    return seen + (json.dumps(upsets, sort_keys=True) if upsets else "")
