"""Reading a column at a time gives what parsing each cell gives."""

import random
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pytest

from ketl import arrays
from ketl.columns import Column
from ketl.transform import statistics as st
from ketl.transform.cell_parser import parse_cell
from ketl.transform.cells import examine
from ketl.transform.names import Rules
from ketl.transform.profiles import _likely as likely
from ketl.transform.sparse import examine_sparse

SEEDS = [
    *["0", "7", "-12", "007", "1.5", "-0.25", "1.234", "1,234", "12,7", "1.234.567", "1,234.5"],
    *["192.168.100.200", "9223372036854775807", "123456789012345678", "37.767551331118184"],
    *["91827364554637.2819", "0.100000000000000006", "12.500000000000000000", "20310704", "NA"],
    *["2031-07-04", "2031-07-04T09:30", "2031-07-04 09:30:15.25", "2031-07-04T09:30:00+02:00"],
    *["2031-07-04T09:30Z", "23/07/2031 9:30", "04/07/2031 09:30:15", "7/23/31 9:30 PM", "true"],
]
RULES = [
    Rules(),
    Rules(mark=","),
    Rules(mark=".", thousands=","),
    Rules(thousands=""),
    Rules(declared="integer"),
    Rules(declared="decimal"),
    Rules(date_formats=("%Y%m%d",)),
    Rules(date_formats=("%m/%d/%y %I:%M %p", "%d/%m/%Y %H:%M")),
    Rules(date_formats=("%d/%m/%Y", "%m/%d/%Y")),
    Rules(date_formats=("%d/%m/%Y %H:%M", "%m/%d/%Y")),
]


def mutated(rng, text):
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(["", *"0123459.,-+:/TZe"]) + text[at + rng.randrange(2) :]
    return text.strip()


def meaning(statistics):
    """Without the flags that only decide whether rows are typed a second time."""
    return statistics._replace(flags=statistics.flags & ~st.ODD)


@pytest.mark.parametrize("rules", RULES)
def test_vectorised_parsers_agree_with_the_cell_parser(rules):
    rng = random.Random(str(rules))
    for _ in range(300):
        seeds = rng.sample(SEEDS, rng.choice([1, 1, 3]))
        texts = [mutated(rng, rng.choice(seeds)) for _ in range(rng.choice([1, 2, 12]))]
        cells = examine(arrays.strings([None, *texts]).slice(1), rules, "spelled")
        found = [st.Statistics(*each) for each in cells.facts.T.tolist()]
        assert cells.merged() == st.merge(found)
        for place, (text, statistics) in enumerate(zip(texts, found, strict=True)):
            parsed = parse_cell(text, rules, "spelled")
            assert meaning(statistics) == meaning(parsed.statistics), text
            others = np.arange(len(texts)) != place
            for mark, number in zip(st.MARKS, parsed.numbers, strict=True):
                if number:
                    value = cells.convert(st.ColumnParser(Column("float"), mark), others)[place]
                    assert value.as_py() == float(number), text
                    assert statistics.flags & st.ODD or Decimal(text.strip()) == Decimal(number)
            for order, moment in zip(st.ORDERS, parsed.others, strict=True):
                if moment and statistics.flags & st.DATE:
                    value = cells.convert(st.ColumnParser(Column("instant"), order), others)[place]
                    assert value.as_py() == datetime.fromisoformat(moment).replace(tzinfo=UTC), text


@pytest.mark.parametrize("rules", [*RULES, Rules(markers=("7", "x")), Rules(declared="text")])
def test_sparse_columns_read_together_as_they_do_apart(rules):
    rng, starts = random.Random(str(rules)), np.zeros(1, int)
    for _ in range(20):
        mode, strict = rng.choice(["spelled", "plain", "text"]), rng.random() < 0.5
        columns = {}
        for name in "abcdef":
            seeds = rng.sample([*SEEDS, "x", "word"], rng.choice([1, 1, 2]))
            texts = [mutated(rng, rng.choice(seeds)) for _ in range(rng.choice([1, 3]))]
            columns[name] = arrays.strings(rng.sample(texts + [None] * 30, len(texts) + 30))
        together = examine_sparse([(*each, rules, mode) for each in columns.items()], strict)
        for name, values in columns.items():
            cells, apart = together[name], examine(values, rules, mode, starts if strict else None)
            parser = likely(apart.merged(), rules.declared, None)
            assert likely(cells.merged(), rules.declared, None) == parser, values
            if not strict and apart.merged().flags & st.TEXT:
                assert cells.tallies(starts) == apart.tallies(starts), values
            if not st.misfit(apart.merged(), parser, rules.declared):
                assert cells.convert(parser) == apart.convert(parser), values
