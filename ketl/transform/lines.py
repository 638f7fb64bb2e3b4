"""From a key's value back to the lines of a file that have it."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.files import CachedFile
from ketl.settings import overrides
from ketl.transform.conversion import typed
from ketl.transform.inputs import tables_of
from ketl.transform.profiles import Profiler
from ketl.transform.schema import decide
from ketl.transform.transformer import Transformer, column_settings, reader_of


def lines_with(transformer: Transformer, file: CachedFile, key: Mapping[str, object]) -> list[int]:
    """The first two. There are none if it was a hook that made the key."""
    if overrides(transformer, "read"):
        return []
    reader = reader_of(transformer)
    with tempfile.TemporaryDirectory(prefix="ketl-", ignore_cleanup_errors=True) as folder:
        profiler = Profiler(column_settings(transformer), reader, Path(folder))
        profile = profiler.one(file)
        rows = typed(profiler, file, profile, decide([profile], [], None))
        if not key.keys() <= rows.columns.keys():
            return []
        matches = [
            np.all([_equal(table[name], value) for name, value in key.items()], axis=0)
            for table in tables_of(rows, streaming=True)
        ]
    wanted = np.flatnonzero(np.concatenate(matches))[:2].tolist()
    rejected = {reject.line for reject in rows.rejects}
    lines, before = [], 0
    for chunk in reader.chunks(file):
        size = chunk.table.num_rows
        # A row that was set aside for its values is in the chunk, and not among the typed rows.
        kept = [i for i in range(size) if not rejected or chunk.locate(i)[0] not in rejected]
        lines += [chunk.locate(kept[i - before])[0] for i in wanted if 0 <= i - before < len(kept)]
        before += len(kept)
    return lines


def _equal(column: pa.ChunkedArray, value: object) -> arrays.Vector:
    """A driver's value is compared as text, with or without the zeros that end a fraction."""
    text = str(value).replace("+00:00", "Z")
    spellings = [text, text.rstrip("0").rstrip(".")] if "." in text else [text]
    return arrays.truths(pc.is_in(arrays.as_text(arrays.whole(column)), arrays.strings(spellings)))
