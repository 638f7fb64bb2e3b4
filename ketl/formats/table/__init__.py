"""Finding the table in a grid of cells. Delimited text, fixed width and workbooks share this.

A reader gives its first rows to `find_header`, and all that lies beneath the header, in blocks,
to a `TableFinder`.
"""

from ketl.formats.table.finder import Block, Misfit, TableFinder, gaps_in, other_names, repeats
from ketl.formats.table.first_row import may_be_data
from ketl.formats.table.header import RULE, Header, find_header
from ketl.formats.table.rows import SEARCHED, Row, numbered, without_repeats

__all__ = [
    "RULE",
    "SEARCHED",
    "Block",
    "Header",
    "Misfit",
    "Row",
    "TableFinder",
    "find_header",
    "gaps_in",
    "may_be_data",
    "numbered",
    "other_names",
    "repeats",
    "without_repeats",
]
