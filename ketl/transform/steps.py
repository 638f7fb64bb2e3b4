"""The steps of the transform phase, as the engine calls them.

It profiles the files bound for a table, decides their schema, and converts. Arguments and results
can be pickled, and a file's fault is returned in its place. `threads` is how many extra threads may
type one file's chunks while it is read: none is best when several files are read at once.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ketl.columns import Column
from ketl.errors import KetlError, ReadError
from ketl.files import CachedFile, Identity, disk_path, is_partial
from ketl.rows import Part, Rows, Seed, write_part
from ketl.settings import overrides
from ketl.transform.conversion import typed
from ketl.transform.faults import attempt
from ketl.transform.inputs import Asides, Spool, asides, discard, tables_of, write_parts
from ketl.transform.profiles import OnRows, Profile, Profiler
from ketl.transform.schema import Schema, decide, read_as
from ketl.transform.transformer import Transformer, column_settings, combines, has_hooks, reader_of
from ketl.versions.inputs import loading

R = TypeVar("R")

__all__ = ["Profile", "apply", "combine", "convert", "decide", "profile", "read_as", "split"]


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
        _attempt(file, _spool_read, transformer, file, scratch) if own else None for file in files
    ]
    return _profiler(transformer, scratch, threads=threads, on_rows=on_rows).profile(files, spools)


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
    profiler = _profiler(transformer, scratch, threads=threads)
    # With no tolerance the destination refuses the file itself, if a hook has not mended it.
    bars_nul = not holds_nul and bool(transformer.max_bad_rows)

    def one(file: CachedFile, found: Profile) -> Rows:
        again = partial(_spool_read, transformer, file, scratch)
        rows = typed(profiler, file, found, schema, bars_nul=bars_nul, spool_again=again)
        return _finished(transformer, file, rows, scratch, found)

    return [_attempt(f, one, f, found) for f, found in zip(files, profiles, strict=True)]


def apply(
    transformer: Transformer, files: Sequence[CachedFile], rows: Sequence[Rows], scratch: Path
) -> list[Rows | KetlError]:
    """Run a later transformer of a chain on an earlier one's rows."""
    t = transformer
    reshapes = t.rename or t.columns or t.na_values or t.date_format or t.dtypes is not None

    def one(file: CachedFile, given: Rows) -> Rows:
        rows = _reshaped(t, file, given, scratch) if reshapes and given.columns else given
        return _finished(t, file, rows, scratch, given)

    return [_attempt(file, one, file, each) for file, each in zip(files, rows, strict=True)]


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


def split(
    transformer: Transformer,
    files: Sequence[CachedFile],
    rows: Sequence[Rows],
    scratch: Path,
    seeds: Mapping[Identity, Seed],
) -> list[Rows | KetlError]:
    """Take the lists out of final rows, and make children of them."""
    from ketl.transform import children

    return [
        attempt(file.label, children.split, transformer, file, each, seeds[file.identity], scratch)
        for file, each in zip(files, rows, strict=True)
    ]


def _attempt(file: CachedFile, work: Callable[..., R], *arguments: Any) -> R | KetlError:
    loading(disk_path(file))
    return attempt(file.label, work, *arguments)


def _profiler(transformer: Transformer, scratch: Path, **options: Any) -> Profiler:
    return Profiler(column_settings(transformer), reader_of(transformer), scratch, **options)


def _spool_read(transformer: Transformer, file: CachedFile, scratch: Path) -> Spool:
    """Run the user's own `read`, which may build on the base class's."""
    from ketl.transform.outputs import each_frame, to_table

    origin = f"{file.label}: {type(transformer).__name__}.read()"
    parts: list[Part] = []
    token = asides.set(found := Asides())
    try:
        for frame in each_frame(transformer, "read", file.label, file):
            table = to_table(frame, origin, found.dates, exact=False)
            table = table.rename_columns([found.typed.get(n, n) for n in table.column_names])
            parts += write_parts(table, scratch)
    except BaseException:
        discard(parts)
        raise
    finally:
        asides.reset(token)
    return Spool(tuple(parts), tuple(found.rejects), tuple(found.notes))


def _reshaped(transformer: Transformer, file: CachedFile, rows: Rows, scratch: Path) -> Rows:
    """Apply the settings that name columns, as if the rows were a file with types of its own."""
    parts = (write_part(table, scratch) for table in tables_of(rows, streaming=True))
    spool = Spool(tuple(parts), notes=rows.notes)
    profiler = _profiler(transformer, scratch, settled=True)
    try:
        found = profiler.one(file, spool)
        # One file is too little to call a name in a setting mistyped.
        schema = decide([replace(found, hints={})], [], None)
        result = typed(profiler, file, found, schema)
    finally:
        discard(spool.parts)
    discard(set(found.parts) - set(result.parts))
    before = {name: rows.columns[key[0]] for key, name in profiler.header(found.keys).names.items()}
    columns = {n: before[n] if c == Column("null") else c for n, c in result.columns.items()}
    return replace(result, columns=columns, rejects=rows.rejects + result.rejects)


def _finished(
    transformer: Transformer, file: CachedFile, rows: Rows, scratch: Path, given: Profile | Rows
) -> Rows:
    """Hooks and checks. Parts that were made only to feed them are removed."""
    result = rows
    if has_hooks(transformer) and rows.columns:
        from ketl.transform import hooks

        result = hooks.transform(transformer, file, rows, scratch)
        discard(set(rows.parts) - set(result.parts) - set(given.parts))
    if not combines(transformer) and not is_partial(file):
        _check_count(transformer, result, file.label)
    return result


def _check_count(transformer: Transformer, rows: Rows, label: str) -> None:
    if rows.count < transformer.min_rows:
        raise ReadError(
            f"{label} gave {rows.count:,} rows, and `min_rows` expects at least "
            f"{transformer.min_rows:,}. It may be cut short; if it is right, lower `min_rows`."
        )
