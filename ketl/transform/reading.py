"""A table's reading: the type of each column, and the formats in which files have spelled it.

It is kept in the ledger, as {"columns": {name: {"kind", "digits", "scale", "formats"}}}.
"formats" has the orders of day and month under "dates", and the decimal marks under each
delimiter, since one kind of export says nothing about another. "new" lists the columns that had
no type before the latest decision, and "strayed" those of them that a few values made text.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ketl.columns import Column, Kind
from ketl.transform import evidence as e
from ketl.transform.surveys import Survey

Plan = dict[str, e.Way]
_Formats = Mapping[str, Sequence[str]]
_PADDED_CODE = re.compile(r"\s*0\d+\s*")


def decide(surveys: Sequence[Survey], recorded: Any | None) -> dict[str, Any]:
    """Types that hold every file. One that the recorded types refuse changes nothing."""
    entries: dict[str, Any] = dict(recorded["columns"]) if recorded else {}
    held = {name: _held(entry) for name, entry in entries.items()}
    surveys = [survey for survey in surveys if survey.tolerant or _fits(survey, held)]

    # For each column: its evidence in some file, that file's delimiter, and its decimal marks.
    seen: dict[str, set[tuple[e.Evidence, str | None, str]]] = {}
    declared: dict[str, Kind] = {}
    for survey in surveys:
        marks = _marks_in(survey)
        declared.update(survey.declared)
        for name, evidence in survey.columns.items():
            seen.setdefault(name, set()).add((evidence, survey.delimiter, marks))

    for name, found in seen.items():
        known = _formats(entries.get(name, {}).get("formats", {}), found)
        parts = []
        for evidence, delimiter, marks in found:
            mark = _mark(evidence, "".join(known.get(delimiter or "", ())), delimiter, marks)
            parts += [e.resolved(evidence, mark), e.Evidence(e.TEXT * e.is_torn(evidence))]
        column = e.type_for(e.merge(parts), held.get(name), declared.get(name))
        among = set(e.formats(column.kind))
        entries[name] = {
            "kind": column.kind,
            "digits": column.digits,
            "scale": column.scale,
            "formats": {key: each for key, each in known.items() if among.issuperset(each)},
        }
    new = sorted(name for name in seen if not held.get(name) and name not in declared)
    strayed = [name for name in new if entries[name]["kind"] == "text" and _strayed(name, surveys)]
    return {"columns": dict(sorted(entries.items())), "new": new, "strayed": strayed}


def _strayed(name: str, surveys: Sequence[Survey]) -> bool:
    tallies = [
        each.tallies.get(name) or e.untallied(each.columns[name], each.count)
        for each in surveys
        if name in each.columns
    ]
    return 0 < sum(tally.text for tally in tallies) <= sum(tally.typed for tally in tallies)


def stray_notes(reading: Any, survey: Survey) -> list[str]:
    """The values with which this file made text of columns of numbers or dates."""
    columns: dict[str, list[str]] = {}
    for name in reading.get("strayed", ()):
        tally = survey.tallies.get(name)
        if tally and tally.text and not _PADDED_CODE.fullmatch(tally.first):
            columns.setdefault(tally.first, []).append(repr(name))
    return [
        f"{value!r} among numbers or dates makes text of {', '.join(names[:5])}"
        + (f" and {len(names) - 5:,} more columns" if len(names) > 5 else "")
        + "; list it in `na_values` if it means missing, or set `dtypes`"
        for value, names in columns.items()
    ]


def plan(reading: Any, survey: Survey) -> Plan:
    """How to read each of a file's columns."""
    entries, marks, delimiter = reading["columns"], _marks_in(survey), survey.delimiter
    ways = {}
    for name, evidence in survey.columns.items():
        entry = entries.get(name) or {"kind": "null", "digits": 0, "scale": 0, "formats": {}}
        known = entry["formats"]
        ways[name] = _way(
            evidence,
            (entry["kind"], entry["digits"], entry["scale"]),
            survey.declared.get(name),
            ("".join(known.get(delimiter or "", ())), "".join(known.get("dates", ()))),
            (delimiter, marks),
        )
    return ways


def blaming(reading: Any, survey: Survey, ways: Plan) -> Plan:
    """A refused file had no say in new columns, so its message must be about another one."""
    declared = survey.declared
    bad = {n for n, way in ways.items() if e.misfit(survey.columns[n], way, declared.get(n))}
    blameless = bad.intersection(reading["new"])
    if survey.tolerant or blameless == bad:
        return ways
    return ways | dict.fromkeys(blameless, e.Way(Column("text")))


@lru_cache(maxsize=4096)
def _way(
    evidence: e.Evidence,
    entry: tuple[Kind, int, int],
    declared: Kind | None,
    known: tuple[str, str],
    file: tuple[str | None, str],
) -> e.Way:
    mark = _mark(evidence, known[0], *file)
    own = e.merge([e.resolved(evidence, mark), e.Evidence(e.TEXT * e.is_torn(evidence))])
    # A refused file has not widened the reading, and its message must not blame a mere fraction.
    column = e.type_for(own, None if entry[0] == "null" else Column(*entry), declared)
    if column.kind in e.NUMERIC:
        digits = min(own.digits, 19 if column.kind == "integer" else column.digits)
        return e.Way(Column(column.kind, digits, column.scale), mark)
    if column.kind not in e.TEMPORAL:
        return e.Way(column)
    orders = e.allowed(evidence, e.ORDERS)
    if len(orders) == 1:
        return e.Way(column, orders[0])
    if known[1] in e.ORDERS:
        return e.Way(column, known[1])
    return e.Way(column, None if evidence.flags & e.OPEN_DATE else e.ORDERS[0])


def _held(entry: Mapping[str, Any]) -> Column | None:
    kind = entry["kind"]
    return None if kind == "null" else Column(kind, entry["digits"], entry["scale"])


def _fits(survey: Survey, held: Mapping[str, Column | None]) -> bool:
    return all(
        _column_fits(evidence, held.get(name), survey.declared.get(name))
        for name, evidence in survey.columns.items()
    )


@lru_cache(maxsize=4096)
def _column_fits(evidence: e.Evidence, held: Column | None, declared: Kind | None) -> bool:
    kind = declared or (held and held.kind)
    if not kind:
        return True
    ways = [
        e.Way(e.type_for(e.resolved(evidence, format), held, declared), format)
        for format in e.formats(kind)
    ]
    return not all(e.misfit(evidence, way, declared) for way in ways)


def _formats(
    recorded: _Formats, found: Iterable[tuple[e.Evidence, str | None, str]]
) -> dict[str, list[str]]:
    """The recorded formats, and those of files that allow only one."""
    known = {key: set(each) for key, each in recorded.items()}
    for evidence, delimiter, _ in found:
        for key, among in ((delimiter or "", e.MARKS), ("dates", e.ORDERS)):
            if len(only := e.allowed(evidence, among)) == 1:
                known.setdefault(key, set()).update(only)
    return {key: sorted(each) for key, each in sorted(known.items())}


def _marks_in(survey: Survey) -> str:
    """The decimal marks that the file's columns of numbers insist on, if any column is in doubt."""
    flags = [evidence.flags for evidence in survey.columns.values()]
    if not any(each & (e.OPEN_POINT | e.OPEN_COMMA) for each in flags):
        return ""
    barred = {
        each & (e.NOT["."] | e.NOT[","])
        for each, name in zip(flags, survey.columns, strict=True)
        if each & e.FAMILIES == e.NUMBER or survey.declared.get(name) in e.NUMERIC
    }
    return "." * (e.NOT[","] in barred) + "," * (e.NOT["."] in barred)


def _mark(evidence: e.Evidence, known: str, delimiter: str | None, nearby: str) -> str | None:
    """The decimal mark, from the column itself, its other files or this file's other columns."""
    marks = e.allowed(evidence, e.MARKS)
    if len(marks) == 1:
        return marks[0]
    doubts = evidence.flags & (e.OPEN_POINT | e.OPEN_COMMA)
    if not doubts:
        return known if known in e.MARKS else "."
    if known in e.MARKS:
        return known if known in nearby or not nearby else None
    only_points = doubts == e.OPEN_POINT
    if nearby in e.MARKS:
        # Between commas, "1,2" may be a list, which is too little to make 15.995 thousands.
        return None if only_points and nearby == delimiter else nearby
    # Programs write a point. Semicolons are the sign of a locale that groups digits with one.
    return "." if only_points and delimiter != ";" else None
