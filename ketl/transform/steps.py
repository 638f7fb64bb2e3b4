"""The steps of the transform phase, as the engine calls them.

It surveys the files bound for a table, decides once, and converts. Arguments and results can be
pickled, and a file's fault is returned in its place.
"""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ketl.columns import Column, conform
from ketl.errors import KetlError, ReadError
from ketl.files import CachedFile
from ketl.rows import Rows, write_part
from ketl.settings import check_settings
from ketl.transform import conversion, custom
from ketl.transform import reading as readings
from ketl.transform.faults import attempt
from ketl.transform.inputs import Spool, discard, is_here
from ketl.transform.surveys import Survey, Surveyor
from ketl.transform.transformer import Transformer

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Survey", "apply", "combine", "convert", "decide", "narrow", "read_alone", "survey"]


def survey(
    transformer: Transformer, files: Sequence[CachedFile], scratch: Path
) -> list[Survey | KetlError]:
    own = transformer._overrides("read")
    spools = [
        attempt(file.label, custom.spool_read, transformer, file, scratch) if own else None
        for file in files
    ]
    return Surveyor(transformer, scratch).survey(files, spools)


def decide(transformer: Transformer, surveys: Sequence[Survey], recorded: Any | None) -> Any:
    """The table's reading, as plain JSON."""
    return readings.decide(surveys, recorded)


def narrow(reading: Any, survey: Survey) -> Hashable:
    """The part of a reading that affects this file's rows."""
    return tuple(readings.plan(reading, survey).items())


def convert(
    transformer: Transformer,
    files: Sequence[CachedFile],
    surveys: Sequence[Survey],
    reading: Any,
    scratch: Path,
) -> list[Rows | KetlError]:
    """Typed, transformed and checked rows. They may share parts with the surveys."""
    surveyor = Surveyor(transformer, scratch)

    def one(file: CachedFile, found: Survey) -> Rows:
        rows = _typed(surveyor, file, found, reading)
        if notes := readings.stray_notes(reading, found):
            rows = replace(rows, notes=(*rows.notes, *notes))
        return _finished(transformer, file, rows, scratch, found)

    return [attempt(f.label, one, f, found) for f, found in zip(files, surveys, strict=True)]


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
    from ketl.transform import hooks

    check_settings(transformer)
    if transformer._overrides("read"):
        # `columns` applies to what the subclass yields, which may have more.
        transformer = copy.copy(transformer)
        transformer.columns = None
    with tempfile.TemporaryDirectory(prefix="ketl-", ignore_cleanup_errors=True) as folder:
        surveyor = Surveyor(transformer, Path(folder))
        (found,) = surveyor.survey([file], [None])
        if isinstance(found, KetlError):
            raise found
        rows = _typed(surveyor, file, found, readings.decide([found], None))
        if asides := custom.asides.get():
            names = surveyor.layout(found.keys).names
            asides.typed.update({name: key[0] for key, name in names.items() if not key[1]})
            asides.rejects += rows.rejects
            asides.notes += [n for n in rows.notes if n not in surveyor.layout(found.keys).notes()]
        yield from map(hooks.frame_of, hooks.tables_of(rows, transformer.streaming))


def _typed(surveyor: Surveyor, file: CachedFile, found: Survey, reading: Any) -> Rows:
    plan = readings.plan(reading, found)
    if rows := conversion.reuse(found, plan):
        return rows
    plan = readings.blaming(reading, found, plan)
    if not found.spool or is_here(found.spool.parts):
        return conversion.reread(surveyor, file, found, plan)
    spool = custom.spool_read(surveyor.transformer, file, surveyor.scratch)
    try:
        return conversion.reread(surveyor, file, replace(found, spool=spool), plan)
    finally:
        discard(spool.parts)


def _reshaped(transformer: Transformer, file: CachedFile, rows: Rows, scratch: Path) -> Rows:
    """Apply the settings that name columns, as if the rows were a file with types of its own."""
    from ketl.transform import hooks

    tables = (conform(table, rows.columns) for table in hooks.tables_of(rows, streaming=True))
    spool = Spool(tuple(write_part(table, scratch) for table in tables), notes=rows.notes)
    surveyor = Surveyor(transformer, scratch, settled=True)
    try:
        (found,) = surveyor.survey([file], [spool])
        if isinstance(found, KetlError):
            raise found
        typed = _typed(surveyor, file, found, readings.decide([found], None))
    finally:
        discard(spool.parts)
    discard(set(found.parts) - set(typed.parts))
    before = {name: rows.columns[key[0]] for key, name in surveyor.layout(found.keys).names.items()}
    columns = {n: before[n] if c == Column("null") else c for n, c in typed.columns.items()}
    return replace(typed, columns=columns, rejects=rows.rejects + typed.rejects)


def _finished(
    transformer: Transformer, file: CachedFile, rows: Rows, scratch: Path, given: Survey | Rows
) -> Rows:
    """Hooks and checks. Parts that were made only to feed them are removed."""
    needs_frames = transformer.schema is not None or any(
        map(transformer._overrides, ("transform", "validate"))
    )
    result = rows
    if needs_frames and rows.columns:
        from ketl.transform import hooks

        result = hooks.transform(transformer, file, rows, scratch)
        discard(set(rows.parts) - set(result.parts) - set(given.parts))
    if not transformer._combines:
        _check_count(transformer, result, file.label)
    return result


def _check_count(transformer: Transformer, rows: Rows, label: str) -> None:
    if rows.count < transformer.min_rows:
        raise ReadError(
            f"{label} gave {rows.count:,} rows, and `min_rows` expects at least "
            f"{transformer.min_rows:,}. It may be cut short; if it is right, lower `min_rows`."
        )
