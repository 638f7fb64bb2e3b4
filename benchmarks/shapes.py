"""Made-up tables, and the sums that show whether a load of one is right.

A row depends on its id alone, so any part of a table can be made again, in any format.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MEASURES = """firms estabs emp denom estabs_entry estabs_entry_rate estabs_exit estabs_exit_rate
job_creation job_creation_births job_creation_continuers job_creation_rate_births job_creation_rate
job_destruction job_destruction_deaths job_destruction_continuers job_destruction_rate_deaths
job_destruction_rate net_job_creation net_job_creation_rate reallocation_rate firmdeath_firms
firmdeath_estabs firmdeath_emp""".split()  # noqa: SIM905
WORDS = """the of and to in report, quarterly "estimate" revised county employment café Zürich
survey establishments, growth declined 東京 compared with last year's naïve sample""".split()  # noqa: SIM905
CITIES = ["Lyon", "Zürich", "Porto", "Leeds", "São Paulo", "Tartu", "Graz"]
YEAR_2020 = 1_577_836_800
DAY = 86_400


class Draws:
    """Random values for some rows. Each name gives a sequence of its own."""

    def __init__(self, ids, edition=0):
        self.ids = ids
        # Each edition changes another hundredth of the rows.
        self.revised = ids % 100 < edition

    def below(self, name, limit):
        # The mixing steps of SplitMix64.
        bits = (self.ids.astype("uint64") + zlib.crc32(name.encode())) * 0x9E3779B97F4A7C15
        bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
        bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
        return ((bits ^ (bits >> 31)) % limit).astype("int64")

    def pick(self, name, values):
        return pa.array(values).take(self.below(name, len(values)))

    def with_gaps(self, name, values):
        return pa.array(values, mask=self.below(f"gaps in {name}", 10) == 0)

    def items(self, name, least, most):
        """Offsets for a list in each row, and draws for the lists' items."""
        counts = least + self.below(name, most - least + 1)
        offsets = np.append(0, counts.cumsum())
        positions = np.arange(offsets[-1]) - offsets[:-1].repeat(counts)
        return offsets.astype("int32"), Draws(self.ids.repeat(counts) * most + positions)

    def prose(self, name, least, most, words=WORDS):
        offsets, items = self.items(name, least, most)
        return pc.binary_join(pa.ListArray.from_arrays(offsets, items.pick(name, words)), " ")


def _labelled(prefix, numbers, width=0, suffix=""):
    digits = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), width, "0")
    return pc.binary_join_element_wise(prefix, digits, suffix, "")


def census(draws):
    columns = {
        "year": 1978 + draws.below("year", 46),
        "st": _labelled("", 1 + draws.below("st", 56), 2),
        "sector": draws.pick("sector", ["11", "21", "23", "31-33", "42", "44-45", "54", "62"]),
        "fage": draws.pick("fage", ["a) 0", "b) 1 to 5", "c) 6 to 10", "e) Left Censored"]),
    }
    for name in MEASURES:
        values = 1 + draws.below(name, 99_999 if "rate" in name else 999) + draws.revised
        columns[name] = draws.with_gaps(name, values / 1000 if "rate" in name else values)
    return columns


def text(draws):
    return {
        "id": draws.ids,
        "author": draws.prose("author", 2, 2),
        "title": draws.prose("title", 3, 7),
        "body": draws.prose("body", 10, 69, [*WORDS * 4, "end.\nNext"]),
    }


def orders(draws):
    placed = YEAR_2020 + draws.below("placed", 1461 * DAY)
    return {
        "id": draws.ids,
        "placed_at": pa.array(placed, pa.timestamp("s")),
        "due": pa.array((placed // DAY + 14).astype("int32"), pa.date32()),
        "email": _labelled("buyer", draws.below("email", 500_000), suffix="@example.org"),
        "quantity": 1 + draws.below("quantity", 20) + draws.revised,
        "amount": draws.with_gaps("amount", draws.below("amount", 100_000) / 100),
        "paid": draws.below("paid", 4) > 0,
        "note": draws.prose("note", 2, 7),
        "address_zip": _labelled("", draws.below("zip", 100_000), 5),
        "address_city": draws.pick("city", CITIES),
    }


def sales(draws):
    return {
        "code": _labelled("", draws.ids, 7),
        "day": orders(draws)["due"],
        "region": draws.pick("region", ["North", "South", "East", "West"]),
        "amount": draws.with_gaps("amount", draws.below("amount", 100_000) / 100),
    }


def wide(draws):
    return {f"c{number:04}": draws.below(f"c{number}", 10_000) for number in range(2000)}


def sparse(draws):
    """Eight neighbouring keys of 1,900 in each row."""
    offsets, items = draws.items("fields", 8, 8)
    keys = _labelled("k", items.ids % 1900, 4)
    fields = pa.MapArray.from_arrays(offsets, keys, items.below("value", 1000))
    return {"id": draws.ids, "fields": fields}


def tickets(draws):
    offsets, items = draws.items("labels", 1, 4)
    labels = {"name": items.pick("name", WORDS), "weight": items.below("weight", 100)}
    labels = pa.ListArray.from_arrays(offsets, pa.table(labels).to_struct_array().combine_chunks())
    return {"id": draws.ids, "title": draws.prose("title", 3, 7), "labels": labels}


@dataclass(frozen=True)
class Check:
    """Sums, in SQL, over the loaded tables whose names match a glob."""

    tables: str
    sums: tuple[str, ...]
    # The same rows, as a DuckDB query over the table that was `made`.
    view: str = "FROM made"

    def named(self, values):
        pairs = zip(self.sums, values, strict=True)
        return {f"{sql} in {self.tables}": int(value or 0) for sql, value in pairs}


@dataclass(frozen=True)
class Shape:
    about: str
    make: Callable[[Draws], dict]
    checks: tuple[Check, ...]
    # How a CSV file spells a missing value.
    null: str = ""

    def rows(self, start, stop, edition=0):
        return pa.table(self.make(Draws(np.arange(start, stop), edition)))


def _sums(*sums, tables="bench", view="FROM made"):
    return (Check(tables, ("count(*)", *sums), view),)


CENSUS = Shape(
    "Census-shaped rows",
    census,
    _sums(
        "sum(emp)",
        "sum(firmdeath_emp)",
        "sum(round(1000 * net_job_creation_rate))",
        "count(CASE WHEN st = '01' THEN 1 END)",
    ),
    null="D",
)
TEXT = Shape(
    "rows of quoted prose",
    text,
    _sums("sum(id)", "sum(char_length(author) + char_length(title) + char_length(body))"),
)
ORDERS = Shape(
    "orders",
    orders,
    _sums(
        "sum(id)",
        "count(CASE WHEN CAST(placed_at AS text) LIKE '2021-%' THEN 1 END)",
        "count(CASE WHEN CAST(due AS text) LIKE '%-02-%' THEN 1 END)",
        "sum(quantity)",
        "count(amount)",
        "sum(round(100 * amount))",
        "count(CASE WHEN paid THEN 1 END)",
        "sum(char_length(email) + char_length(note) + char_length(address_city))",
        "sum(CAST(address_zip AS integer))",
    ),
)
SALES = Shape(
    "rows of four columns",
    sales,
    _sums("sum(char_length(code))", "sum(round(100 * amount))", tables="bench*"),
    null="-",
)
WIDE = Shape("rows of 2,000 columns", wide, _sums("sum(c0000)", "sum(c0999)", "sum(c1999)"))
SPARSE = Shape(
    "rows over 1,900 keys",
    sparse,
    _sums(
        "sum(id)",
        "sum(k0000)",
        "sum(k0015)",
        view="SELECT id, fields['k0000'] AS k0000, fields['k0015'] AS k0015 FROM made",
    ),
)
TICKETS = Shape(
    "tickets with one to four labels",
    tickets,
    _sums("sum(id)", "sum(char_length(title))")
    + _sums(
        "sum(weight)",
        "sum(char_length(name))",
        tables="bench_*labels",
        view="SELECT unnest(labels, recursive := true) FROM made",
    ),
)
