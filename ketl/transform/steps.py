"""The steps of the transform phase, as the engine calls them.

It profiles the files bound for a table, decides their schema, and converts. Arguments and results
can be pickled, and a file's fault is returned in its place. `threads` is how many extra threads may
type one file's chunks while it is read: none is best when several files are read at once.
"""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ketl.columns import Column, conform
from ketl.errors import KetlError, ReadError
from ketl.files import CachedFile
from ketl.rows import Rows, write_part
from ketl.settings import check_settings, overrides
from ketl.transform import conversion, custom
from ketl.transform import statistics as st
from ketl.transform.faults import attempt
from ketl.transform.inputs import Spool, discard, is_here
from ketl.transform.profiles import OnRows, Profile, Profiler
from ketl.transform.schema import Schema, blaming, decide, parsers_for, read_as, stray_notes
from ketl.transform.transformer import Transformer, combines, has_hooks

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Profile", "apply", "combine", "convert", "decide", "profile", "read_alone", "read_as"]


def profile(
    transformer: Transformer,
    files: Sequence[CachedFile],
    scratch: Path,
    on_rows: OnRows | None = None,
    *,
    threads: int = 2,
) -> list[Profile | KetlError]:
    """Read each file once, for its column statistics.

    `on_rows` gets each chunk of a large file as soon as it is typed. If the schema agrees with
    those types, `convert` returns the same parts.
    """
    own = overrides(transformer, "read")
    spools = [
        attempt(file.label, custom.spool_read, transformer, file, scratch) if own else None
        for file in files
    ]
    return Profiler(transformer, scratch, threads=threads, on_rows=on_rows).profile(files, spools)


def convert(
    transformer: Transformer,
    files: Sequence[CachedFile],
    profiles: Sequence[Profile],
    schema: Schema,
    scratch: Path,
    *,
    threads: int = 2,
    holds_nul: bool = True,
) -> list[Rows | KetlError]:
    """Typed, transformed and checked rows. They may share parts with the profiles.

    Unless the destination `holds_nul`, text with a NUL character makes a bad row.
    """
    profiler = Profiler(transformer, scratch, threads=threads)
    # With no tolerance the destination refuses the file itself, if a hook has not mended it.
    bars_nul = not holds_nul and bool(transformer.max_bad_rows)

    def one(file: CachedFile, found: Profile) -> Rows:
        rows = _typed(profiler, file, found, schema, bars_nul)
        if notes := stray_notes(schema, found):
            rows = replace(rows, notes=(*rows.notes, *notes))
        return _finished(transformer, file, rows, scratch, found)

    return [attempt(f.label, one, f, found) for f, found in zip(files, profiles, strict=True)]


def apply(
    transformer: Transformer, files: Sequence[CachedFile], rows: Sequence[Rows], scratch: Path
) -> list[Rows | KetlError]:
    """Run a later transformer of a chain on an earlier one's rows."""
    t = transformer
    reshapes = t.rename or t.columns or t.na_values or t.date_format or t.dtypes is not None

    def one(file: CachedFile, given: Rows) -> Rows:
        typed = _reshaped(t, file, given, scratch) if reshapes and given.columns else given
        return _finished(t, file, typed, scratch, given)

    return [attempt(file.label, one, file, each) for file, each in zip(files, rows, strict=True)]


def combine(
    transformer: Transformer, files: Sequence[CachedFile], rows: Sequence[Rows], scratch: Path
) -> Rows:
    from ketl.transform import hooks

    label = f"{type(transformer).__name__}.combine()"
    combined = attempt(label, hooks.combine, transformer, files, rows, scratch)
    if isinstance(combined, KetlError):
        raise combined
    _check_count(transformer, combined, label)
    return combined


def read_alone(transformer: Transformer, file: CachedFile) -> Iterator[pd.DataFrame]:
    """The base class's `read`: one file, typed by its own values."""
    from ketl.frames import to_frame
    from ketl.transform import hooks

    check_settings(transformer)
    if overrides(transformer, "read"):
        # `columns` applies to what the subclass yields, which may have more.
        transformer = copy.copy(transformer)
        transformer.columns = None
    with tempfile.TemporaryDirectory(prefix="ketl-", ignore_cleanup_errors=True) as folder:
        profiler = Profiler(transformer, Path(folder))
        (found,) = profiler.profile([file], [None])
        if isinstance(found, KetlError):
            raise found
        rows = _typed(profiler, file, found, decide([found], [], None))
        if asides := custom.asides.get():
            names = profiler.layout(found.keys).names
            asides.typed.update({name: key[0] for key, name in names.items() if not key[1]})
            asides.dates += [name for name, each in rows.columns.items() if each.kind == "date"]
            asides.rejects += rows.rejects
            asides.notes += [n for n in rows.notes if n not in profiler.layout(found.keys).notes()]
        yield from map(to_frame, hooks.tables_of(rows, transformer.streaming))


def _typed(
    profiler: Profiler, file: CachedFile, found: Profile, schema: Schema, bars_nul: bool = False
) -> Rows:
    parsers = parsers_for(schema, found)
    if bars_nul:
        texts = {n: each for n, each in parsers.items() if each.column.kind == "text"}
        parsers |= {name: each._replace(barred=st.NUL) for name, each in texts.items()}
    if rows := conversion.reuse(found, parsers):
        return rows
    parsers = blaming(schema, found, parsers)
    if not found.spool or is_here(found.spool.parts):
        return conversion.reread(profiler, file, found, parsers)
    spool = custom.spool_read(profiler.transformer, file, profiler.scratch)
    try:
        return conversion.reread(profiler, file, replace(found, spool=spool), parsers)
    finally:
        discard(spool.parts)


def _reshaped(transformer: Transformer, file: CachedFile, rows: Rows, scratch: Path) -> Rows:
    """Apply the settings that name columns, as if the rows were a file with types of its own."""
    from ketl.transform import hooks

    tables = (conform(table, rows.columns) for table in hooks.tables_of(rows, streaming=True))
    spool = Spool(tuple(write_part(table, scratch) for table in tables), notes=rows.notes)
    profiler = Profiler(transformer, scratch, settled=True)
    try:
        (found,) = profiler.profile([file], [spool])
        if isinstance(found, KetlError):
            raise found
        typed = _typed(profiler, file, found, decide([found], [], None))
    finally:
        discard(spool.parts)
    discard(set(found.parts) - set(typed.parts))
    before = {name: rows.columns[key[0]] for key, name in profiler.layout(found.keys).names.items()}
    columns = {n: before[n] if c == Column("null") else c for n, c in typed.columns.items()}
    return replace(typed, columns=columns, rejects=rows.rejects + typed.rejects)


def _finished(
    transformer: Transformer, file: CachedFile, rows: Rows, scratch: Path, given: Profile | Rows
) -> Rows:
    """Hooks and checks. Parts that were made only to feed them are removed."""
    result = rows
    if has_hooks(transformer) and rows.columns:
        from ketl.transform import hooks

        result = hooks.transform(transformer, file, rows, scratch)
        discard(set(rows.parts) - set(result.parts) - set(given.parts))
    if not combines(transformer):
        _check_count(transformer, result, file.label)
    return result


def _check_count(transformer: Transformer, rows: Rows, label: str) -> None:
    if rows.count < transformer.min_rows:
        raise ReadError(
            f"{label} gave {rows.count:,} rows, and `min_rows` expects at least "
            f"{transformer.min_rows:,}. It may be cut short; if it is right, lower `min_rows`."
        )
