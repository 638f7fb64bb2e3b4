"""Writes a made-up table as files, once, together with the sums that a right load of it gives."""

import gzip
import itertools
import json
import shutil
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, partial

import adbc_driver_sqlite.dbapi
import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import xlsxwriter

from benchmarks.shapes import Shape

BLOCK = 125_000


@dataclass(frozen=True)
class Data:
    shape: Shape
    format: str
    rows: int
    files: int = 4
    first_id: int = 0
    edition: int = 0

    def at(self, scale):
        """Where the files are more than a hundred, they scale as well."""
        files = max(round(self.files * scale), 2) if self.files > 100 else self.files
        return replace(self, rows=max(round(self.rows * scale), 2 * files), files=files)

    def __str__(self):
        files = f"{self.files:,} {self.format} file{'s' * (self.files > 1)}"
        return f"{self.rows:,} {self.shape.about} in {files}"


def prepare(root, data):
    """Give the folder and the sums, writing them if need be."""
    rows = f"{data.shape.make.__name__}{data.edition}-{data.rows}-from-{data.first_id}"
    folder = root / f"{rows}-in-{data.files}-{data.format}"
    done = folder.with_name(f"{folder.name}.sums")
    if not (done.exists() and folder.exists()):
        done.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        sums = Counter()
        for number, pieces in itertools.groupby(_pieces(data, sums), key=lambda piece: piece[0]):
            tables = (table for _, table in pieces)
            WRITERS[data.format](folder / f"{number:05}.{data.format}", tables, data.shape.null)
        done.write_text(json.dumps(sums))
    return folder, Counter(json.loads(done.read_text()))


def _pieces(data, sums):
    """Each file's number with its rows, a block at a time."""
    ends = [data.rows * number // data.files for number in range(data.files + 1)]
    for start in range(0, data.rows, BLOCK):
        stop = min(start + BLOCK, data.rows)
        block = data.shape.rows(data.first_id + start, data.first_id + stop, data.edition)
        for check in data.shape.checks:
            found = query(block, f"SELECT {', '.join(check.sums)} FROM ({check.view})").fetchone()
            sums.update(check.named(found))
        for number, (first, end) in enumerate(itertools.pairwise(ends)):
            first, end = max(first, start), min(end, stop)
            if first < end:
                yield number, block.slice(first - start, end - first)


@cache
def _duckdb():
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def query(table, sql):
    """Run DuckDB's SQL over an Arrow table, which it knows as `made`."""
    return _duckdb().register("made", table).execute(sql)


def _joined(*parts):
    return pc.binary_join_element_wise(*parts, "")


def _csv(tables, null):
    for number, table in enumerate(tables):
        if not number:
            yield ",".join(table.column_names) + "\n"
        cells = [_csv_cells(column).fill_null(null) for column in table.columns]
        yield "".join(_joined(pc.binary_join_element_wise(*cells, ","), "\n").to_pylist())


def _csv_cells(column):
    if column.type != pa.string():
        return column.cast(pa.string())
    quoted = _joined('"', pc.replace_substring(column, '"', '""'), '"')
    return pc.if_else(pc.match_substring_regex(column, '[,"\n]'), quoted, column)


def _records(table):
    """JSON text for each row. An address is a nested object, and a map's keys are fields."""
    record = "to_json(made)"
    if "address_zip" in table.column_names:
        flat = ", ".join(name for name in table.column_names if not name.startswith("address_"))
        address = "address := {zip: address_zip, city: address_city}"
        record = f"to_json(struct_pack({flat}, {address}))"
    elif "fields" in table.column_names:
        record = "json_merge_patch(to_json({id: id}), to_json(fields))"
    return [text for (text,) in query(table, f"SELECT {record} FROM made").fetchall()]


def _json_lines(tables, null):
    for table in tables:
        yield "\n".join(_records(table)) + "\n"


def _json(tables, null):
    for number, table in enumerate(tables):
        yield ("," if number else "[") + ",\n".join(_records(table))
    yield "]\n"


def _xml(tables, null):
    """No value has a character that would need escaping."""
    yield '<?xml version="1.0" encoding="utf-8"?>\n<rows>\n'
    for table in tables:
        elements = [
            _joined(f"<{name}>", table[name].cast(pa.string()), f"</{name}>").fill_null("")
            for name in table.column_names
        ]
        yield "".join(_joined("<row>", *elements, "</row>\n").to_pylist())
    yield "</rows>\n"


def _text(spell, path, tables, null, opener=open):
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        file.writelines(spell(tables, null))


def _parquet(path, tables, null):
    pyarrow.parquet.write_table(pa.concat_tables(tables), path)


def _xlsx(path, tables, null):
    table = pa.concat_tables(tables)
    with xlsxwriter.Workbook(path) as book:
        styles = {
            pa.timestamp("s"): book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
            pa.date32(): book.add_format({"num_format": "yyyy-mm-dd"}),
        }
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, table.column_names)
        for number, column in enumerate(table.columns):
            sheet.write_column(1, number, column.to_pylist(), styles.get(column.type))


def _sqlite(path, tables, null):
    with adbc_driver_sqlite.dbapi.connect(str(path)) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("bench", pa.concat_tables(tables))
        connection.commit()


WRITERS = {
    "csv": partial(_text, _csv),
    "csv.gz": partial(_text, _csv, opener=partial(gzip.open, compresslevel=6)),
    "jsonl": partial(_text, _json_lines),
    "json": partial(_text, _json),
    "xml": partial(_text, _xml),
    "parquet": _parquet,
    "xlsx": _xlsx,
    "sqlite": _sqlite,
}
