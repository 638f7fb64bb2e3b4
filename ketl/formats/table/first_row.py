"""Whether a first row of text is data. No number shows it, so it must resemble the other rows."""

import re
import string
from collections.abc import Sequence

from ketl.formats.table.rows import MANY, Row, beneath, counts_from, is_value, value_columns

_ADDRESS = re.compile(r"[a-z]+://\S+|www\.\S+|[^\s@]+@[^\s@]+\.\w+|(?:/[\w.-]+){2,}/?")
_SENTENCE = re.compile(r"(?:\S+ ){7,}\S+\.")
# The first part of a key such as `menu.open` or of a code such as `SALE-x7Qb`, and an extension.
_AFFIX = re.compile(r"^\w{2,}[./:]|^[A-Z]{3,}-(?=\w*(?:\d|[a-z][A-Z]))|\.[a-z]\w{1,3}$")
_SHAPES = str.maketrans(string.ascii_letters + string.digits, "a" * 26 + "A" * 26 + "9" * 10)
_REPEATS = re.compile(r"(.+?)\1+")
_WORDS = re.compile(r"[A-Z][a-z]+(?=[A-Z])|[a-z]+(?=[A-Z])|[^\W\d_]+")
# By their spelling alone, `Name,City` and `Alice,London` cannot be told apart.
_COLUMN_WORDS = frozenset(
    """
    abbr abbreviation account action activity address after agency airport album alias animal answer
    area artist attribute author away before body book branch brand breed business campus capital
    car category channel child city class client club col color colour column comment committee
    company condition contact content continent country county course currency customer date day
    definition department dept desc description destination detail device director district division
    domain email employee english entity event example family feature field file firm first food
    from fruit function game gender genre genus given grade group header home host id industry
    initial input institution iso item job key kind label language last left level link list locale
    location login mail make manager manufacturer material meaning member message method middle
    model month movie nationality new nickname note number occupation office old option organisation
    organization origin output owner parent party path person phone place platform player port
    position priority product profession project property province publisher question reason ref
    region remark result right role room school section sector segment service sex shop site size
    sku song source species sport state station status store street student subject summary supplier
    symbol tag target task teacher team term text ticker title topic town translation type unit url
    user value variable vendor version website winner word zone
    adresse art beruf beschreibung bezeichnung bundesland farbe firma gemeinde gruppe kanton
    kategorie kunde land ort produkt sprache stadt straße titel typ wert
    catégorie commune département libellé nom pays prénom région ville
    apellido categoría ciudad descripción estado municipio nombre país provincia tipo
    cidade città codice cognome comune código descrizione descrição nome paese regione
    gemeente naam omschrijving plaats stad kommun kommune namn navn kunta nimi
    imię jméno kod kraj miasto město nazwa nazwisko název név nume ad adı şehir nama
    город имя название наименование назва страна фамилия όνομα
    """.split()  # noqa: SIM905
)


def resembles_rows(row: Row, body: Sequence[Row]) -> bool:
    """Whether something shows it to be one of the rows."""
    columns = _columns(row, body)
    if _has_trait(row, body, columns):
        return True
    # A column may be named for one of its categories, as in `id,Active`.
    if not _is_key(*columns[0]) and any(_is_category(cell, below) for cell, below in columns):
        return True
    columns = [each for each in columns if each[0]]
    if _are_names([cell for cell, _ in columns]):
        return False
    codes = [_is_code(cell, below) for cell, below in columns if _holds_codes(below)]
    if codes and all(codes):
        return True
    if not blends_in(row, body):
        return False
    first, below = columns[0]
    if 2 * len(set(below)) >= MANY and sorted([first, *below]) == [first, *below]:
        return True
    return any(cell in below or _is_full_name(cell, below) for cell, below in columns)


def blends_in(row: Row, body: Sequence[Row]) -> bool:
    """Whether nothing marks it out: no word that names columns, and no spelling of its own.

    That alone proves nothing, since `Planet,Moon` over `Earth,Luna` does so too.
    """
    columns = [each for each in _columns(row, body) if each[0]]
    if _are_names([cell for cell, _ in columns]):
        return False
    if has_column_word(row, body):
        return False
    alike = [_style(cell) in map(_style, below) for cell, below in columns if len(below) > 1]
    return 3 * sum(alike) >= 2 * len(alike) > 0


def _columns(row: Row, body: Sequence[Row]) -> list[tuple[str, list[str]]]:
    return [(cell.strip(), beneath(i, body)) for i, cell in enumerate(row.cells)]


def _are_names(cells: Sequence[str]) -> bool:
    """Whether they are `Q1,Q2` or `x,y`, or one is a common name, a year or a date."""
    numbered = len(cells) > 1 and len({cell.rstrip(string.digits) for cell in cells}) == 1
    if numbered or all(len(cell) == 1 for cell in cells):
        return True
    return any(is_value(cell) or is_column_word(cell) for cell in cells)


def is_column_word(word: str) -> bool:
    word = word.lower()
    forms = {word, word.removesuffix("s"), word.removesuffix("ies") + "y"}
    return any(form in _COLUMN_WORDS or form.endswith(("name", "code")) for form in forms)


def has_column_word(row: Row, body: Sequence[Row]) -> bool:
    """A word that other rows have too is no sign, as in `Mill Street` over `Quay Street`."""
    return any(
        all(word not in other for other in below)
        for cell, below in _columns(row, body)
        for word in filter(is_column_word, _WORDS.findall(cell))
    )


def numbers_columns(row: Row, body: Sequence[Row]) -> bool:
    """Whether it is `station,1,2,3`, or `,0,1` as pandas writes, over rows that do not count."""
    corner, others = row.cell(0), row.cells[1:]
    labels = beneath(0, body)
    if not body or len(labels) < len(body):
        return False
    named = is_column_word(corner) if len(others) > 3 else _is_key(corner, labels)
    if corner and not named:
        return False
    firsts = (0, 1) if len(others) > 2 else (0,)
    counts = (any(counts_from(n, each.cells[1:]) for n in firsts) for each in (row, *body))
    return next(counts) and not all(counts)


def _is_key(cell: str, below: Sequence[str]) -> bool:
    """Whether it surely names a column. `Food` over `Rent` may be a label like the others."""
    if not is_column_word(cell) or cell in below:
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


def _is_full_name(cell: str, below: Sequence[str]) -> bool:
    """Whether it is `Ann Lee` over `Bo Ray` and `Cy Li`."""
    return all(" " in each and each.istitle() for each in (cell, *below)) and len(below) > 1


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
