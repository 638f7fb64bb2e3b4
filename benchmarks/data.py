"""Made-up tables of two shapes, and the totals that a right load of them gives."""

import json
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

BLOCK = 125_000
MEASURES = """firms estabs emp denom estabs_entry estabs_entry_rate estabs_exit estabs_exit_rate
job_creation job_creation_births job_creation_continuers job_creation_rate_births job_creation_rate
job_destruction job_destruction_deaths job_destruction_continuers job_destruction_rate_deaths
job_destruction_rate net_job_creation net_job_creation_rate reallocation_rate firmdeath_firms
firmdeath_estabs firmdeath_emp""".split()  # noqa: SIM905
WORDS = """the of and to in report, quarterly "estimate" revised county employment café Zürich
survey establishments, growth declined 東京 compared with last year's naïve sample""".split()  # noqa: SIM905

# The other contestants are given these types. ketl infers its own.
COLUMNS = {
    "census": {"year": "integer", "st": "text", "sector": "text", "fage": "text"}
    | {name: "float" if "rate" in name else "integer" for name in MEASURES},
    "text": {"id": "integer", "author": "text", "title": "text", "body": "text"},
}
# What is asked of each table after each load.
TOTALS = {
    "census": {
        "rows": "count(*)",
        "emp": "sum(emp)",
        "last column": "sum(firmdeath_emp)",
        "thousandths": "sum(round(1000 * net_job_creation_rate))",
        "leading zeros": "count(CASE WHEN st = '01' THEN 1 END)",
    },
    "text": {
        "rows": "count(*)",
        "id": "sum(id)",
        "characters": "sum({length}(author) + {length}(title) + {length}(body))",
    },
}


def census(chance, start, size):
    """28 columns in the Census layout, with a tenth of the measures flagged D."""

    def pick(values):
        return pa.array(values).take(chance.integers(len(values), size=size))

    columns = {
        "year": chance.integers(1978, 2024, size),
        "st": pick([f"{code:02}" for code in range(1, 57)]),
        "sector": pick(["11", "21", "23", "31-33", "42", "44-45", "48-49", "54", "62", "72"]),
        "fage": pick(["a) 0", "b) 1 to 5", "c) 6 to 10", "d) 11+", "e) Left Censored"]),
    }
    whole = {}
    for name in MEASURES:
        values = chance.integers(1, 100_000 if "rate" in name else 1_000, size)
        whole[name] = pa.array(values, mask=chance.random(size) < 0.1)
        numbers = pc.divide(whole[name], 1000.0) if "rate" in name else whole[name]
        columns[name] = numbers.cast(pa.string()).fill_null("D")
    return pa.table(columns), {
        "rows": size,
        "emp": _sum(whole["emp"]),
        "last column": _sum(whole["firmdeath_emp"]),
        "thousandths": _sum(whole["net_job_creation_rate"]),
        "leading zeros": _sum(pc.equal(columns["st"], "01")),
    }


def text(chance, start, size):
    """Quoted prose with commas, quotes, line breaks and letters outside ASCII."""

    def prose(words, least, most):
        ends = np.cumsum([0, *chance.integers(least, most, size)]).astype("int32")
        drawn = pa.array(words).take(chance.integers(len(words), size=ends[-1]))
        return pc.binary_join(pa.ListArray.from_arrays(ends, drawn), " ")

    ids = pa.array(np.arange(start, start + size))
    columns = {
        "author": prose(WORDS, 2, 3),
        "title": prose(WORDS, 3, 8),
        "body": prose([*WORDS * 4, "end.\nNext"], 10, 70),
    }
    characters = sum(_sum(pc.utf8_length(column)) for column in columns.values())
    return pa.table({"id": ids} | columns), {
        "rows": size,
        "id": _sum(ids),
        "characters": characters,
    }


def _sum(values):
    return pc.sum(values, min_count=0).as_py()


def _append(path, shape, table):
    options = pyarrow.csv.WriteOptions(
        include_header=False, quoting_style="none" if shape == "census" else "needed"
    )
    with path.open("ab") as file:
        if not file.tell():
            file.write(",".join(table.column_names).encode() + b"\n")
        pyarrow.csv.write_csv(table, file, options)


def prepare(root, shape, rows, files):
    """Give the folder and totals, writing it if need be. The rows do not depend on `files`."""
    folder = root / f"{shape}-{rows}-in-{files}"
    done = folder.with_suffix(".json")
    if not (done.exists() and folder.exists()):
        done.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        totals, make = Counter(), {"census": census, "text": text}[shape]
        for start in range(0, rows, BLOCK):
            size = min(BLOCK, rows - start)
            block, more = make(np.random.default_rng(start), start, size)
            totals.update(more)
            for number in range(files):
                first = max(rows * number // files - start, 0)
                end = min(rows * (number + 1) // files - start, size)
                if first < end:
                    _append(folder / f"{number:05}.csv", shape, block.slice(first, end - first))
        done.write_text(json.dumps(totals))
    return folder, json.loads(done.read_text())


def republish(path, totals, seed):
    """Replace a Census-shaped file with one that has a row more, and give the new totals."""
    content = path.read_bytes()
    # It may be a link to the prepared file, which must stay as it is.
    path.unlink()
    path.write_bytes(content)
    row, more = census(np.random.default_rng([1, seed]), 0, 1)
    _append(path, "census", row)
    return {name: total + more[name] for name, total in totals.items()}
