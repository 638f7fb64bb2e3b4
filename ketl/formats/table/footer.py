"""Where a table ends: at footnotes, a row of totals or a second table.

These rules only suspect. No row is dropped on their word, since any of them may be data.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from statistics import median_high

from ketl.formats.table.column_words import is_column_name
from ketl.formats.table.header import Header
from ketl.formats.table.rows import (
    BODY,
    Row,
    heads_values,
    is_data,
    is_period,
    is_value,
    is_word,
    is_wordy,
    same_cells,
    typical,
    value_columns,
    without_repeats,
)

_TOTAL = re.compile(
    r"\W*(?:(?:grand|overall) |sub-?)?(?:total[set]?|totaal|sum|summ[ae]|gesamt|insgesamt|razem"
    r"|celkem|összesen|ukupno|yhteensä|toplam|итого|всего|合計|合计|总计|합계)\b",
    re.IGNORECASE,
)
_MEAN = re.compile(r"\W*(?:average|mean)\b", re.IGNORECASE)
# These may also start a name, as in `All Saints`.
_LABEL = re.compile(
    rf"(?:{_TOTAL.pattern}|{_MEAN.pattern}|\W*(?:all|overall|ensemble)\b).{{0,30}}", re.IGNORECASE
)
_NOTE = re.compile(
    r"\s*(?:[*#©†]+ ?\w+ |[*©†]+ \w|[(\[]?\w[)\]] |copyright |end of (?:report|file|data|table)"
    r"|(?:(?:data )?sources?|(?:foot)?notes?|notas?|total|quellen?|hinweis|anmerkung|fontes?"
    r"|fuentes?|bron|källa|kilde|lähde|źródło|zdroj|forrás|izvor|sursa|kaynak|источник|出典"
    r"|资料来源) ?[:\uff1a]"
    r"|(?:last )?(?:generated|exported|downloaded|extracted|updated)(?::| on | at | by | \d))",
    re.IGNORECASE,
)
# So many words, of which some are in small letters, are hardly a name.
_PROSE = re.compile(r"\S+(?: \S+)*?(?: [a-z]\S*){4}")
_NUMBER = re.compile(r"[$€£ ]*([-−(]?)[$€£ ]*([\d.,' ]*\d)[)%€ ]*")
_MEASURE = re.compile(r"[$€£]?\d[\d.,:]* ?[^\s\d]{0,5}\d*")
_GROUPED = re.compile(r"\d,\d|\d\.\d{3}\b")
# How far a sum may be from its total, as a share of it.
_NEAR, _ROUNDED, _NEAR_MEAN = 0.005, 0.02, 0.1
_FEWEST_PARTS = 3
# As in `Total Wine` or `Sum 41`.
_NAME_GOES_ON = re.compile(r"[ -]?[A-Z\d]")


class FooterRules:
    """Judges later rows by a table's first ones."""

    def __init__(self, header: Header) -> None:
        self._header = header

    @cached_property
    def _values(self) -> list[int]:
        return value_columns(without_repeats(self._header.first, self._header.body))

    @property
    def any_case(self) -> bool:
        """Whether the header in other capitals is a repeat. Among text it may be data."""
        return bool(self._values)

    def is_repeat(self, row: Row) -> bool:
        return any(same_cells(row, head, self.any_case) for head in self._header.rows)

    @cached_property
    def _usual(self) -> int:
        """How many cells a row of data fills."""
        return median_high([len(row.filled) for row in typical(self._header.body)] or [0])

    def may_end(self, last: Row) -> bool:
        """Whether a last row calls for a look at those above it."""
        tests = self._is_sparse, self._is_aside, self._is_total, self._is_large
        return any(test(last) for test in tests)

    def may_be_trailer(self, row: Row) -> bool:
        """Whether a last row that does not fit starts unlike data, as `TRAILER,120` does."""
        first = row.cell(0)
        if total_label(row):
            return True
        return is_word(first) and (0 in self._values or first.isupper() or not first.isalnum())

    def second_header(self, rows: Sequence[Row]) -> Row | None:
        """The header of another table, among rows that follow a blank one or do not fit."""
        index = next((i for i, row in enumerate(rows) if len(row.filled) > 1), len(rows))
        if index + 1 >= len(rows):
            return None
        row, body = rows[index], rows[index + 1 :]
        if self.is_repeat(row):
            return row if index else None
        if not is_wordy(row) or is_data(row, body) or len(body[0].cells) < len(row.filled):
            return None
        over = [row.cell(position) for position in self._values]
        if any(len(cell) > 1 and is_word(cell) for cell in over):
            return row
        names = ([*map(head.cell, self._values)] for head in self._header.rows)
        if len(over) > 1 and all(over) and over in names:
            return row
        # Beneath a title, one common name is enough.
        if rows[0].after_blank and (any if index else all)(map(is_column_name, row.filled)):
            return row
        if rows[0].after_blank and len(body) > 1 and self._heads_other_values(row, body):
            return row
        resized = len(row.cells) == len(body[0].cells) != len(self._header.first.cells)
        if (resized or (len(body) > 1 and not self._values)) and heads_values(row, body):
            return row if resized or index else None
        return row if resized and rows[0].after_blank else None

    def _heads_other_values(self, row: Row, body: Sequence[Row]) -> bool:
        """Whether numbers follow it in a column that held words, and it has a word over each."""
        places = {*self._values, *value_columns(body)}
        held_words = (any(is_word(r.cell(i)) for r in self._header.body[:1]) for i in places)
        return any(held_words) and all(is_word(row.cell(i)) for i in places)

    def notes_start(self, rows: Sequence[Row]) -> int:
        """The index at which the footnotes begin among a table's last rows, or their count."""
        return min(self._lines_start(rows), self._asides_start(rows))

    def _asides_start(self, rows: Sequence[Row]) -> int:
        """Notes of two cells count only after a blank row."""
        start, found = len(rows), False
        for index in range(len(rows) - 1, 0, -1):
            aside = self._is_aside(rows[index])
            if not aside and not self._is_sparse(rows[index]):
                break
            found |= aside
            if found and rows[index].after_blank and not _is_spaced(rows[:index]):
                start = index
        return start

    def _is_aside(self, row: Row) -> bool:
        """Whether it is a mark or label and its text, such as `1,Provisional` among numbers."""
        if len(row.cells) < 3 or len(row.filled) != 2 or self._usual <= 2:
            return False
        misplaced = any(is_word(row.cell(i)) for i in self._values)
        return misplaced or bool(_NOTE.match(" ".join(row.filled)))

    def _lines_start(self, rows: Sequence[Row]) -> int:
        start = len(rows)
        while start > 1 and self._is_sparse(rows[start - 1]):
            start -= 1
        data = rows[:start]
        # Blank rows, rows with one cell and sentences mean nothing in a table full of them.
        spaced, patchy = _is_spaced(data), any(map(self._is_sparse, data))
        chatty = 2 * sum(row.cell(0).endswith((".", "!", "?")) for row in data) > len(data)
        for index, row in enumerate(rows[start:], start):
            set_off = row.after_blank and not spaced
            if _NOTE.match(row.filled[0]) and (set_off or row.cell(0)):
                return index
            among_values = any(map(row.cell, self._values))
            prose = any(" " in each.filled[0].strip() for each in rows[index:])
            sentence = not chatty and _PROSE.match(row.cell(0))
            if prose and not patchy and (set_off or among_values or sentence):
                return index
        return len(rows)

    def _is_sparse(self, row: Row) -> bool:
        filled = row.filled
        if len(filled) > 1 and all(cell.startswith(" ") for cell in filled[1:]):
            filled = filled[:1]  # Its delimiters are punctuation.
        if not 0 < len(filled) <= 2 or all(not is_word(cell) for cell in filled):
            return False
        is_label = len(filled) == 1 or filled[0].rstrip().endswith(":")
        if 2 * len(filled) > self._usual and not (is_label and _NOTE.match(filled[0])):
            return False
        stands_out = self._usual > 1 or (row.after_blank and bool(_NOTE.match(filled[0])))
        return stands_out and not any(is_value(row.cell(i)) for i in self._values)

    def _is_total(self, row: Row) -> bool:
        """Whether it says so, or has nothing where other rows have their label."""
        if total_label(row) or _says_total(row):
            return True
        return not row.cell(0) and all(other.cell(0) for other in typical(self._header.body)[:-1])

    def _is_large(self, row: Row) -> bool:
        """Whether two of its figures could be sums, to judge by the first rows."""
        first = [other for other in self._header.body[:BODY] if other.cells != row.cells]

        def reaches(place: int, mark: str) -> bool:
            left = _number(row.cell(place), mark) * (1 + _NEAR)
            for other in first:
                if left <= 0:
                    return False
                left -= _number(other.cell(place), mark)
            return left >= 0

        if len(first) < _FEWEST_PARTS or len(row.cells) < 3 or not is_word(row.cell(0)):
            return False
        # Every small file is asked, so a decimal comma is tried only on a sign of one.
        marks = ".," if any(map(_GROUPED.search, row.cells)) else "."
        return any(sum(reaches(i, m) for i in range(1, len(row.cells))) > 1 for m in marks)

    def sums_up(self, rows: Sequence[Row], whole: bool) -> bool:
        """Whether the last row totals the others. They are all of the table's if `whole`."""
        *above, last = rows
        label = total_label(last)
        if len(above) < (1 if label else _FEWEST_PARTS):
            return False
        if says_total := _says_total(last):
            # Figures such as `9 kg` or `4:30` cannot be added up, so the label must do.
            cells = map(str.strip, last.filled[1:])
            figures = [cell for cell in cells if _MEASURE.fullmatch(cell) and not is_period(cell)]
            unsummable = bool(figures) and not any(map(_NUMBER.fullmatch, figures))
            recurs = any(map(_says_total, above))
            if unsummable or (recurs and not label):
                return not recurs
        if not self._is_total(last):
            if not self._is_large(last):
                return False
            # Under any label, it takes more to rule out chance.
            columns = _readings(rows, self._values)
            sums = sum(
                any(_is_sum(n, whole=whole) and n[-1] > max(n[:-1]) for n in each)
                for each in columns
            )
            return sums > 1 and 2 * sums > len(columns)
        # A label that other rows have too is a category, as in Men, Women, Total for each year.
        if label and any(label == total_label(row) for row in above):
            return False
        above = [row for row in above if not total_label(row)]
        if (_is_plain_total(label) or says_total) and self._lacks_cells(last, above):
            return True
        columns = _readings([*above, last], self._figures(above) if label else self._values)
        # A figure below all the others is neither their sum nor their mean.
        least = any(all(0 < n[-1] < min(n[:-1], default=0) for n in each) for each in columns)
        loose = _is_plain_total(label) and not least
        sums = sum(any(_is_sum(n, label, whole, loose) for n in each) for each in columns)
        # Shares and means stand beside sums, but one figure may also add up by chance.
        return sums > 0 and (3 * sums if label else sums) >= len(columns)

    def _lacks_cells(self, row: Row, above: Sequence[Row]) -> bool:
        """Whether it is blank in several columns that the other rows fill."""
        blank = (i for i in range(len(self._header.first.cells)) if not row.cell(i))
        return bool(above) and sum(all(other.cell(i) for other in above[-BODY:]) for i in blank) > 1

    def _figures(self, rows: Sequence[Row]) -> list[int]:
        """The columns that are mostly numbers, though some may be withheld."""
        places = range(len(self._header.first.cells))
        mostly = (i for i in places if 2 * sum(is_value(row.cell(i)) for row in rows) > len(rows))
        return sorted({*self._values, *mostly})


def total_label(row: Row) -> str:
    """A row's first words, if all of its words call it a total."""
    if not any(map(_LABEL.fullmatch, row.cells)):
        return ""
    words = [cell.strip() for cell in row.cells if is_word(cell)]
    return words[0] if words and all(map(_LABEL.fullmatch, words)) else ""


def _says_total(row: Row) -> bool:
    """Whether its first cell is just `Total`, whatever the others hold."""
    return bool(_TOTAL.fullmatch(row.cell(0).rstrip(":")))


def _is_plain_total(label: str) -> bool:
    word = _TOTAL.match(label)
    return word is not None and not _NAME_GOES_ON.match(label, word.end())


def _is_spaced(rows: Sequence[Row]) -> bool:
    return 3 * sum(row.after_blank for row in rows[1:]) > len(rows)


def _readings(rows: Sequence[Row], places: Sequence[int]) -> list[list[list[float]]]:
    """Each of these columns that the last row fills, as numbers with either decimal mark."""
    filled = filter(rows[-1].cell, places)
    return [[[_number(row.cell(i), mark) for row in rows] for mark in ".,"] for i in filled]


def _is_sum(
    numbers: Sequence[float], label: str = "", whole: bool = True, loose: bool = False
) -> bool:
    """Whether the last stands for all the others. A counter's 1, 2, 3 does not."""
    *figures, total = numbers
    found = sum(figures)
    if not total or not found or all(b - a == 1 for a, b in pairwise(numbers)):
        return False
    mean = found / len(figures)
    if _MEAN.match(label):
        return abs(total - mean) <= (_ROUNDED if whole else _NEAR_MEAN) * abs(total)
    gap = abs(total - found) if whole else abs(found) - abs(total)
    if gap <= _NEAR * abs(total):
        return True
    if not loose:
        return bool(_TOTAL.match(label)) and gap <= _ROUNDED * abs(total)
    # Parts may be rounded, withheld or counted twice, and the total of rates is their mean.
    is_mean = abs(total - mean) <= _NEAR_MEAN * abs(total)
    return total > max(figures) or (is_mean and any(number % 1 for number in numbers))


def _number(cell: str, mark: str) -> float:
    """Its value with this decimal mark, or 0 if it has none."""
    if cell.replace(mark, "", 1).isdecimal():
        return float(cell.replace(mark, "."))
    if not (found := _NUMBER.fullmatch(cell)) or cell.count(mark) > 1:
        return 0
    digits = re.sub(rf"[^\d{mark}]", "", found[2]).replace(mark, ".")
    return -float(digits) if found[1] else float(digits)
