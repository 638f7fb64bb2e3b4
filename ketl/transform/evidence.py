"""What a column's values say about its type.

Evidence merges by union and maximum, so no type depends on chunks or on the order of files.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from ketl.columns import DECIMAL_DIGITS, FLOAT_DIGITS, Column, Kind

# What a value is. STAMP is a number that `date_format` also reads, such as 20310704.
NUMBER, DATE, BOOLEAN, TIME, BINARY, TEXT, STAMP = (1 << bit for bit in range(7))
FAMILIES = NUMBER | DATE | BOOLEAN | TIME | BINARY | TEXT | STAMP
# Null unless the column is text, as `NA` is.
SOFT = 1 << 7
# DOUBT may be a code, as `+44` or `1e5` may, unless the column has a value that is SURE.
DOUBT, SURE = 1 << 8, 1 << 9
# The number would not print as it was typed.
ODD = 1 << 10
# A float, or an int64, would lose digits.
INEXACT, BIG = 1 << 11, 1 << 12
# The value has a time of day; it has an offset from UTC; it has none.
CLOCK, ZONED, NAIVE = 1 << 13, 1 << 14, 1 << 15
# The formats that cannot read the value.
NOT = {".": 1 << 16, ",": 1 << 17, "dmy": 1 << 18, "mdy": 1 << 19}
# Two formats read different values: `1.234`, `1,234` and `04/07/2031`.
OPEN_POINT, OPEN_COMMA, OPEN_DATE = 1 << 20, 1 << 21, 1 << 22
# A date whose day and month contradict `date_format`.
CONTRARY = 1 << 23

MARKS, ORDERS = (".", ","), ("dmy", "mdy")
NUMERIC, TEMPORAL = ("integer", "float", "decimal"), ("date", "timestamp", "instant")
_OWN = {"boolean": BOOLEAN, "time": TIME, "binary": BINARY, "text": FAMILIES & ~BINARY, "null": 0}
_OWN |= dict.fromkeys(NUMERIC, NUMBER | STAMP) | dict.fromkeys(TEMPORAL, DATE | STAMP)


class Evidence(NamedTuple):
    flags: int = 0
    # The most digits before and after the decimal mark if that is a point, and if it is a comma.
    digits: int = 0
    scale: int = 0
    comma_digits: int = 0
    comma_scale: int = 0


class Way(NamedTuple):
    """How to read one column of one file."""

    column: Column
    # One of `formats(column.kind)`, or None where the file allows two readings.
    format: str | None = ""


class Tally(NamedTuple):
    """How many of a column's values are numbers or dates, how many are text, and the first such."""

    typed: int = 0
    text: int = 0
    first: str = ""

    def plus(self, later: "Tally") -> "Tally":
        return Tally(self.typed + later.typed, self.text + later.text, self.first or later.first)


def untallied(evidence: Evidence, rows: int) -> Tally:
    """Rows that hold no text are not worth counting one by one."""
    return Tally(rows if evidence.flags & (NUMBER | DATE) else 0)


def merge(many: Iterable[Evidence]) -> Evidence:
    flags, *sizes = zip(Evidence(), *many, strict=True)
    union = 0
    for each in flags:
        union |= each
    return Evidence(union, *map(max, sizes))


def formats(kind: Kind) -> tuple[str, ...]:
    return MARKS if kind in NUMERIC else ORDERS if kind in TEMPORAL else ("",)


def allowed(evidence: Evidence, among: tuple[str, ...]) -> list[str]:
    return [format for format in among if not evidence.flags & NOT.get(format, 0)]


def openness(kind: Kind) -> int:
    """The flags of values for which this kind's formats disagree."""
    return OPEN_POINT | OPEN_COMMA if kind in NUMERIC else OPEN_DATE if kind in TEMPORAL else 0


def resolved(evidence: Evidence, mark: str | None) -> Evidence:
    """One file's evidence without its formats, fit to merge with that of other files."""
    flags = evidence.flags & ~sum(NOT.values())
    sizes = (0, 0) if mark is None else evidence[3:] if mark == "," else evidence[1:3]
    return Evidence(flags, *sizes, *sizes)


def is_torn(evidence: Evidence) -> bool:
    """No one format reads all of a file's values."""
    return not (allowed(evidence, MARKS) and allowed(evidence, ORDERS))


@lru_cache(maxsize=4096)
def type_for(evidence: Evidence, held: Column | None, declared: Kind | None) -> Column:
    """The type for resolved evidence. A held or declared one stays even if values do not fit."""
    if held and declared in (None, held.kind):
        grown = _grown(evidence, held)
        return grown if declared in (None, grown.kind) else held
    if declared == "integer":
        return Column(declared, min(evidence.digits, 19))
    if declared == "decimal":
        digits = min(evidence.digits, DECIMAL_DIGITS)
        return Column(declared, digits, min(evidence.scale, DECIMAL_DIGITS - digits))
    return Column(declared) if declared else _inferred(evidence) or Column("text")


def _inferred(evidence: Evidence) -> Column | None:
    flags = evidence.flags
    family = flags & FAMILIES
    if not family:
        return None if flags & SOFT else Column("null")
    if flags & DOUBT and not flags & SURE:
        return None
    if family in (NUMBER, NUMBER | STAMP):
        return _number(evidence)
    if not family & ~(DATE | STAMP):
        if flags & ZONED:
            return None if flags & NAIVE else Column("instant")
        return Column("timestamp" if flags & CLOCK else "date")
    kinds: dict[int, Kind] = {BOOLEAN: "boolean", TIME: "time", BINARY: "binary"}
    return Column(kinds[family]) if family in kinds else None


def _number(evidence: Evidence) -> Column | None:
    flags, digits, scale = evidence[:3]
    if not scale and not flags & BIG:
        return Column("integer", digits)
    if not flags & INEXACT:
        return Column("float")
    return Column("decimal", digits, scale) if digits + scale <= DECIMAL_DIGITS else None


def _grown(evidence: Evidence, held: Column) -> Column:
    if held.kind not in ("integer", "decimal"):
        return held
    if evidence.scale and evidence.flags & DOUBT and not evidence.flags & SURE:
        return held
    flags = INEXACT | BIG if held.kind == "decimal" else INEXACT * (held.digits > FLOAT_DIGITS)
    return _number(merge([evidence, Evidence(flags, held.digits, held.scale)])) or held


def misfit(facts: Any, way: Way, declared: Kind | None) -> Any:
    """Whether some value would be lost. Given the evidence of each value, which would be."""
    kind, scale = way.column.kind, way.column.scale
    barred = FAMILIES & ~_OWN[kind] | NOT.get(way.format or "", 0)
    if way.format is None:
        return facts[0] & openness(kind) != 0
    if kind in TEMPORAL:
        # An instant that the user asks for takes times without an offset as UTC.
        others = {"date": CLOCK | ZONED, "timestamp": ZONED, "instant": 0 if declared else NAIVE}
        barred |= CONTRARY | others[kind]
    elif kind == "integer":
        barred |= BIG
    elif kind == "float" and not declared:
        barred |= INEXACT
    bad = facts[0] & barred != 0
    if kind in ("integer", "decimal"):
        digits, fraction = facts[3:] if way.format == "," else facts[1:3]
        bad = bad | (fraction > scale) | (digits > DECIMAL_DIGITS - scale)
    return bad
