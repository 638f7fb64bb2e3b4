"""Whether a table's first row is data or names. Among text, only words and spelling show it."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import prod
from statistics import median_high

from ketl.formats.table.column_words import column_words, is_column_name
from ketl.formats.table.rows import (
    MANY,
    Row,
    beneath,
    counts_from,
    heads_values,
    is_data,
    is_value,
    is_word,
    is_wordy,
    typical,
    value_columns,
)

_ADDRESS = re.compile(r"[a-z]+://\S+|www\.\S+|[^\s@]+@[^\s@]+\.\w+|(?:/[\w.-]+){2,}/?")
_SENTENCE = re.compile(r"(?:\S+ ){7,}\S+\.")
# The first part of a key such as `menu.open` or of a code such as `SALE-x7Qb`, and an extension.
_AFFIX = re.compile(r"^\w{2,}[./:]|^[A-Z]{3,}-(?=\w*(?:\d|[a-z][A-Z]))|\.[a-z]\w{1,3}$")
_SHAPES = str.maketrans(string.ascii_letters + string.digits, "a" * 26 + "A" * 26 + "9" * 10)
_REPEATS = re.compile(r"(.+?)\1+")
_ANSWERS = frozenset({"yes", "no", "y", "n"})
# A row that fewer rows of data would resemble than this share is not one of them.
_RARE = 0.02


def may_be_data(row: Row, body: Sequence[Row], others: Sequence[Row]) -> bool:
    """It is a header only where something shows that. `others` is the body without its repeats."""
    if _names_numbers(row, others) or _numbers_columns(row, typical(others)):
        return False
    if is_data(row, others) or _resembles_rows(row, typical(others)):
        return True
    return not _has_names(row, others) and not _stands_out(row, body)


def _names_numbers(row: Row, body: Sequence[Row]) -> bool:
    """Whether it has names over numbers. One word among figures may stand for a missing figure."""
    if not heads_values(row, body):
        return False
    if is_wordy(row) or any(map(is_column_name, row.cells)):
        return True
    places = value_columns(body)
    words = [place for place in places if is_word(row.cell(place))]
    return 0 in words or len(words) >= sum(is_value(row.cell(place)) for place in places)


def _resembles_rows(row: Row, body: Sequence[Row]) -> bool:
    """Whether something shows it to be one of the rows."""
    columns = _columns(row, body)
    if _has_trait(row, body, columns):
        return True
    # A column may be named for one of its categories, as in `id,Active`.
    if not _is_key(*columns[0]) and any(_is_category(cell, below) for cell, below in columns):
        return True
    codes = [_is_code(cell, below) for cell, below in columns if cell and _holds_codes(below)]
    return bool(codes) and all(codes) and not _has_names(row, body)


def _has_names(row: Row, body: Sequence[Row]) -> bool:
    """Whether they are `Q1,Q2` or `x,y`, or one is a common name, a year or a date."""
    columns = [each for each in _columns(row, body) if each[0]]
    cells = {cell for cell, below in columns if cell not in below}
    numbered = len(cells) > 1 and len({cell.rstrip(string.digits) for cell in cells}) == 1
    if len(cells) == len(columns) and (numbered or all(len(cell) == 1 for cell in cells)):
        return True
    if any(map(is_column_name, cells)):
        return not _keeps_each_case(columns)
    return bool(body) and _are_periods([cell for cell, _ in columns])


def _keeps_each_case(columns: Sequence[tuple[str, list[str]]]) -> bool:
    """Whether it is `title,My shop` over `save,Keep it`, whereas names agree with each other."""
    cases = [{_case(each) for each in (cell, *below)} for cell, below in columns]
    unknown = not all(is_column_name(cell) for cell, _ in columns)
    return unknown and cases == [{"small"}, {"mixed"}] and len(columns[0][1]) > 1


def _are_periods(cells: Sequence[str]) -> bool:
    """Whether some are dates, or years in order. `2015,1987` may as well be two figures."""
    years = [int(cell) for cell in cells if cell.isdecimal()]
    steps = [later - year for year, later in pairwise(years)]
    in_order = bool(steps) and (min(steps) >= 0 or max(steps) <= 0) and abs(steps[-1]) <= MANY
    return in_order or any(is_value(cell) and not cell.isdecimal() for cell in cells)


def _stands_out(row: Row, body: Sequence[Row]) -> bool:
    """Whether its words or its spelling are unlike those of the rows beneath it."""
    if 2 * count_column_words(row, body) > sum(map(is_word, row.cells)):
        return True
    if not body:
        # An empty table is more common than one row of words with no header.
        return sum(map(is_value, row.cells)) != 1
    # `N/A` or a dash over numbers is a missing one.
    over = (row.cell(place) for place in value_columns(body))
    if any(cell and not is_word(cell) and not is_value(cell) for cell in over):
        return False
    # Names have one letter case, whatever is beneath them.
    cases = set(filter(None, map(_case, row.filled)))
    # A first column of things, under the name of their kind, as in `Wine,Grape`.
    kinds = (column_words(cell) == [cell] for cell in (row.cell(0), *beneath(0, body)))
    if len(cases) == 1 and next(kinds) and len(body) > 1 and not any(kinds):
        return True
    # A title over a wider table gets better advice later.
    if len(row.cells) == 1 < median_high(len(each.cells) for each in body):
        return True
    columns = [each for each in _columns(row, body) if any(each)]
    if any(not below or _is_spelled_apart(cell, below) for cell, below in columns):
        return True
    if len(cases) == 1 and any(cases.isdisjoint(map(_case, below)) for _, below in columns):
        return True
    return prod(_chance(cell, below) for cell, below in columns) < _RARE


def _case(cell: str) -> str:
    if cell.islower() or cell.isupper():
        return "small" if cell.islower() else "capitals"
    return "mixed" if cell.lower() != cell.upper() else ""


def _is_spelled_apart(cell: str, below: Sequence[str]) -> bool:
    """Whether it is blank, a program's name, no yes or no, or lacks a mark, unlike the others."""
    if not cell or "_" in cell:
        return not any("_" in other for other in below)
    if _ANSWERS.issuperset(map(str.lower, below)):
        return cell.lower() not in _ANSWERS
    shared = set.intersection(*(set(_style(other)) for other in below)) - set("Aa ")
    return bool(shared - set(_style(cell)))


def _chance(cell: str, below: Sequence[str]) -> float:
    """How often a row of data is as new to its column, by Good and Turing's estimate."""

    def as_new(one: str, others: Counter[str]) -> float:
        once = sum(count == 1 for count in others.values())
        return 1 if one in others else (once + 1) / (others.total() + 1)

    return min(as_new(cell, Counter(below)), as_new(_style(cell), Counter(map(_style, below))))


def _columns(row: Row, body: Sequence[Row]) -> list[tuple[str, list[str]]]:
    return [(cell.strip(), beneath(i, body)) for i, cell in enumerate(row.cells)]


def count_column_words(row: Row, body: Sequence[Row]) -> int:
    """How many cells have one. It is no sign if others have it, as in `Mill Street`."""
    return sum(
        any(all(word not in other for other in below) for word in column_words(cell))
        for cell, below in _columns(row, body)
    )


def _numbers_columns(row: Row, body: Sequence[Row]) -> bool:
    """Whether it is `station,1,2,3`, or `,0,1` as pandas writes, over rows that do not count."""
    corner, others = row.cell(0), row.cells[1:]
    labels = beneath(0, body)
    if not body or len(labels) < len(body):
        return False
    named = column_words(corner) if len(others) > 3 else _is_key(corner, labels)
    if corner and not named:
        return False
    firsts = (0, 1) if len(others) > 2 else (0,)
    counts = (any(counts_from(n, each.cells[1:]) for n in firsts) for each in (row, *body))
    return next(counts) and not all(counts)


def _is_key(cell: str, below: Sequence[str]) -> bool:
    """Whether it surely names a column. `Food` over `Rent` may be a label like the others."""
    if not is_column_name(cell) or cell in below:
        return False
    return cell.lower().endswith(("name", "code")) or _style(cell) not in map(_style, below)


def _is_category(cell: str, below: Sequence[str]) -> bool:
    return below.count(cell) > 1 and not is_value(cell)


def _holds_codes(cells: Sequence[str]) -> bool:
    """Whether they are `FR` and `IT`, or all full of digits."""
    if not cells or all(map(_is_numbered, cells)):
        return bool(cells)
    return len(cells[0]) > 1 and cells[0].isupper() and _has_shape(cells[0], cells)


def _is_code(cell: str, codes: Sequence[str]) -> bool:
    return all(map(_is_numbered, (cell, *codes))) or _has_shape(cell, codes)


def _is_numbered(cell: str) -> bool:
    return sum(map(str.isdigit, cell)) > 2


def _style(cell: str) -> str:
    """Its shape, however long its words are: `Aa Aa` for `Ann Lee`, as for `Mary Jo Li`."""
    kinds = (
        "A" if c.isupper() else "a" if c.isalpha() else "9" if c.isdigit() else c for c in cell[:80]
    )
    return _REPEATS.sub(r"\1", _REPEATS.sub(r"\1", "".join(kinds)))


def _has_trait(row: Row, body: Sequence[Row], columns: Sequence[tuple[str, list[str]]]) -> bool:
    """Whether it shares something with the rows beneath it that no names would have."""
    if any(_belongs(cell, below) for cell, below in columns):
        return True
    # Names may be spelled like one kind of code beneath them, but hardly like two.
    coded = [cell for cell, below in columns if len(below) >= MANY and _has_shape(cell, below)]
    if len({cell.translate(_SHAPES) for cell in coded}) > 1:
        return True
    # A header would name some column of numbers, other than an index.
    over = [columns[i] for i in value_columns(body) if 0 < i < len(columns)]
    if over and all(not cell and 2 * len(below) > len(body) + 1 for cell, below in over):
        return True
    # As in a list of phrases beside their translations, of which many are the same.
    twins = [_has_twins(each) for each in (row, *body)]
    return twins[0] and sum(twins) > 2 and not any(map(is_value, body[0].cells))


def _has_twins(row: Row) -> bool:
    return bool(row.cell(0)) and row.cell(0) == row.cell(1)


def _belongs(cell: str, below: Sequence[str]) -> bool:
    """Whether it is one more address or code of the kind that is below it."""
    if not cell or is_value(cell):
        return False
    if _ADDRESS.fullmatch(cell):
        return not below or any(map(_ADDRESS.fullmatch, below))
    if _SENTENCE.fullmatch(cell):
        return bool(below) and all(other.endswith(".") for other in below)
    if len(below) < 2:
        return False
    for affix in _AFFIX.findall(cell):
        if sum(other.startswith(affix) or other.endswith(affix) for other in below) > 1:
            return True
    in_order = len(below) >= MANY and sorted([cell, *below]) == [cell, *below]
    return _has_shape(cell, below) and (sum(map(str.isdigit, cell)) > 1 or in_order)


def _has_shape(cell: str, below: Sequence[str]) -> bool:
    """Whether nearly all have its capitals, small letters, digits and marks in the same places."""
    shape = cell.translate(_SHAPES)
    return 5 * sum(other.translate(_SHAPES) == shape for other in below) >= 4 * len(below)
