"""The first phase: making files local and current.

`extraction` runs the steps in order: `listing` finds each source's files, `fetch` makes them local,
`cache` keeps the copies, and `unpack` takes members out of archives.
"""

from ketl.extract.extractor import Extractor, extract, parts_of
from ketl.extract.increments import Resumption, greatest_loaded
from ketl.extract.listing import Listing

__all__ = ["Extractor", "Listing", "Resumption", "extract", "greatest_loaded", "parts_of"]
