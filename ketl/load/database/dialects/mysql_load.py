"""Sends rows to MySQL or MariaDB, and refuses those that the server would change."""

from __future__ import annotations

import tempfile
from typing import TYPE_CHECKING, Any

from ketl.load.database.dialects.server import Server
from ketl.load.destination import Refused

if TYPE_CHECKING:
    import pyarrow as pa


def insert_rows(database: Server, sql: str, rows: list[Any], packet: int) -> None:
    """`sql` inserts one row, and `packet` is the most bytes that the server takes at once."""
    # The driver would join rows into statements itself, but see only the last one's warnings.
    head, _, marks = sql.rpartition(" VALUES ")
    cursor, held, size = database.raw.cursor(), [], 0
    for position, row in enumerate(rows, 1):
        length = sum(4 * len(v) if isinstance(v, str | bytes) else 40 for v in row)
        held += row
        size += length
        if size > min(1 << 20, packet // 2) or position == len(rows):
            values = ", ".join([marks] * (len(held) // len(row)))
            with database.waiting():
                cursor.execute(f"{head} VALUES {values}", held)
            _heed_warnings(database)
            held, size = [], 0


def load_data(database: Server, target: str, batch: pa.Table) -> None:
    from pyarrow import csv

    with tempfile.NamedTemporaryFile(dir=database.scratch, suffix=".csv") as file:
        csv.write_csv(batch, file.name, csv.WriteOptions(include_header=False, null_string="NULL"))
        database.run(
            f"LOAD DATA LOCAL INFILE {database.literal(file.name)} INTO TABLE {target} "
            "CHARACTER SET utf8mb4 FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' "
            f"ESCAPED BY '' ({database.listed(batch.column_names)})"
        )
    _heed_warnings(database)


def _heed_warnings(database: Server) -> None:
    """LOAD DATA LOCAL only warns where it changes a value or skips a row."""
    for _, _, words in database.run("SHOW WARNINGS LIMIT 1"):
        raise Refused(f"{words[:400]}. Mend the file or its transformer, or alter the table.")
