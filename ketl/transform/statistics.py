"""What a column's values say about its type.

Statistics merge by union and maximum, so no type depends on chunks or on the order of files.
Ledgers store the flags, so a bit never changes its meaning.
"""

from collections.abc import Iterable
from functools import lru_cache, reduce
from operator import or_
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
# LOOKALIKE may be an address or a telephone number, unless the column has a value that is GROUPED.
LOOKALIKE, GROUPED = 1 << 24, 1 << 25
# Text with a NUL character, which some databases cannot hold.
NUL = 1 << 26

OPEN_NUMBER, CERTAIN = OPEN_POINT | OPEN_COMMA, SURE | GROUPED

MARKS, ORDERS = (".", ","), ("dmy", "mdy")
NUMERIC, TEMPORAL = ("integer", "float", "decimal"), ("date", "timestamp", "instant")
_OWN = {"boolean": BOOLEAN, "time": TIME, "binary": BINARY, "text": FAMILIES & ~BINARY, "null": 0}
_OWN |= dict.fromkeys(NUMERIC, NUMBER | STAMP) | dict.fromkeys(TEMPORAL, DATE | STAMP)


class Statistics(NamedTuple):
    flags: int = 0
    # The most digits before and after the decimal mark if that is a point, and if it is a comma.
    digits: int = 0
    scale: int = 0
    comma_digits: int = 0
    comma_scale: int = 0


class ColumnParser(NamedTuple):
    """How to read one column of one file."""

    column: Column
    # One of `formats(column.kind)`, or None where the file allows two readings.
    format: str | None = ""
    # The flags of values that it refuses though they have its type, such as doubtful numbers.
    barred: int = 0


class Tally(NamedTuple):
    """How many of a column's values are numbers or dates, how many are text, and the first such."""

    typed: int = 0
    text: int = 0
    first: str = ""

    def plus(self, later: "Tally") -> "Tally":
        return Tally(self.typed + later.typed, self.text + later.text, self.first or later.first)


@lru_cache(maxsize=4096)
def untallied(statistics: Statistics, rows: int) -> Tally:
    """Rows that hold no text are not worth counting one by one."""
    return Tally(rows if statistics.flags & (NUMBER | DATE) else 0)


def merge(many: Iterable[Statistics]) -> Statistics:
    if len(distinct := set(many)) < 2:
        return distinct.pop() if distinct else Statistics()
    flags, *sizes = zip(*distinct, strict=True)
    return Statistics(reduce(or_, flags), *map(max, sizes))


def formats(kind: Kind) -> tuple[str, ...]:
    return MARKS if kind in NUMERIC else ORDERS if kind in TEMPORAL else ("",)


def allowed(statistics: Statistics, among: tuple[str, ...]) -> list[str]:
    return [format for format in among if not statistics.flags & NOT.get(format, 0)]


def openness(kind: Kind) -> int:
    """The flags of values for which this kind's formats disagree."""
    return OPEN_NUMBER if kind in NUMERIC else OPEN_DATE if kind in TEMPORAL else 0


def resolved(statistics: Statistics, mark: str | None) -> Statistics:
    """One file's statistics without its formats, fit to merge with that of other files."""
    flags = statistics.flags & ~sum(NOT.values())
    if not (allowed(statistics, MARKS) and allowed(statistics, ORDERS)):
        flags |= TEXT  # No one format reads all of its values.
    sizes = (0, 0) if mark is None else statistics[3:] if mark == "," else statistics[1:3]
    return Statistics(flags, *sizes, *sizes)


def _doubts(flags: int) -> int:
    """The kinds of doubt that nothing in a column with these flags clears."""
    return (0 if flags & SURE else DOUBT) | (0 if flags & GROUPED else LOOKALIKE)


def parser_for(
    own: Statistics, format: str | None, held: Column, sure: int, declared: Kind | None
) -> ColumnParser:
    """For one file, in a column whose other files gave it the type `held` and the flags `sure`."""
    sure |= own.flags & CERTAIN | SURE * (held.kind == "float" or held.scale > 0)
    found = resolved(own, format)
    column = type_for(found._replace(flags=found.flags | sure), held, declared)
    if column.kind not in NUMERIC:
        return ColumnParser(column, format)
    digits = min(found.digits, 19 if column.kind == "integer" else column.digits)
    barred = 0 if declared else own.flags & _doubts(sure)
    return ColumnParser(Column(column.kind, digits, column.scale), format, barred)


@lru_cache(maxsize=4096)
def type_for(statistics: Statistics, held: Column, declared: Kind | None) -> Column:
    """The type for resolved statistics. A held or declared one stays even if values do not fit."""
    if held.kind != "null" and declared in (None, held.kind):
        grown = _grown(statistics, held)
        return grown if declared in (None, grown.kind) else held
    if declared == "integer":
        return Column(declared, min(statistics.digits, 19))
    if declared == "decimal":
        digits = min(statistics.digits, DECIMAL_DIGITS)
        return Column(declared, digits, min(statistics.scale, DECIMAL_DIGITS - digits))
    return Column(declared) if declared else _inferred(statistics) or Column("text")


def _inferred(statistics: Statistics) -> Column | None:
    flags = statistics.flags
    family = flags & FAMILIES
    if not family:
        return Column("null")
    if flags & _doubts(flags):
        return None
    if family in (NUMBER, NUMBER | STAMP):
        return _number(statistics)
    if not family & ~(DATE | STAMP):
        if flags & ZONED:
            return None if flags & NAIVE else Column("instant")
        return Column("timestamp" if flags & CLOCK else "date")
    kinds: dict[int, Kind] = {BOOLEAN: "boolean", TIME: "time", BINARY: "binary"}
    return Column(kinds[family]) if family in kinds else None


def _number(statistics: Statistics) -> Column | None:
    flags, digits, scale = statistics[:3]
    if not scale and not flags & BIG:
        return Column("integer", digits)
    if not flags & INEXACT:
        return Column("float")
    return Column("decimal", digits, scale) if digits + scale <= DECIMAL_DIGITS else None


def _grown(statistics: Statistics, held: Column) -> Column:
    if held.kind not in ("integer", "decimal"):
        return held
    if statistics.scale and statistics.flags & DOUBT and not statistics.flags & SURE:
        return held
    flags = INEXACT | BIG if held.kind == "decimal" else INEXACT * (held.digits > FLOAT_DIGITS)
    return _number(merge([statistics, Statistics(flags, held.digits, held.scale)])) or held


def misfit(facts: Any, parser: ColumnParser, declared: Kind | None) -> Any:
    """Whether some value would be lost. Given the statistics of each value, which would be."""
    kind, scale = parser.column.kind, parser.column.scale
    barred = FAMILIES & ~_OWN[kind] | NOT.get(parser.format or "", 0) | parser.barred
    if parser.format is None:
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
        digits, fraction = facts[3:] if parser.format == "," else facts[1:3]
        bad = bad | (fraction > scale) | (digits > DECIMAL_DIGITS - scale)
    return bad
