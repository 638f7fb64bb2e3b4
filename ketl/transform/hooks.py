"""Calling a transformer's hooks and checks. Only this needs pandas."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ketl.columns import Column, Columns, unify
from ketl.errors import HookError, ReadError, calling
from ketl.files import CachedFile
from ketl.frames import to_frame
from ketl.rows import Part, Rows
from ketl.settings import overrides
from ketl.transform.canonical import column_of, kind_of
from ketl.transform.file_frames import Frames
from ketl.transform.inputs import discard, tables_of, write_parts
from ketl.transform.names import check_reserved, distinct, keys_of
from ketl.transform.outputs import RoundingCheck, each_frame, to_table
from ketl.transform.transformer import Transformer, combines

# What pandas says when code expects a type of a column that is still undecided.
_UNTYPED = re.compile(
    r"\.dt accessor|dtype\W+object|object\W+dtype|'float'|type float|DatetimeIndex"
)


def transform(transformer: Transformer, file: CachedFile, rows: Rows, scratch: Path) -> Rows:
    """Run `transform` and the checks, on the whole file unless the transformer streams."""
    origin = f"{file.label}: {type(transformer).__name__}.transform()"
    changes = overrides(transformer, "transform")

    def results() -> Iterator[pa.Table]:
        for table in tables_of(rows, transformer.streaming):
            if changes:
                frame = to_frame(table)
                try:
                    with calling(transformer, "transform", file.label):
                        frame = transformer.transform(frame, file)
                except HookError as error:
                    if not (empty := ", ".join(_undecided(error, rows.columns)[:5])):
                        raise
                    if not rows.count:
                        return  # With no rows there are no types, and nothing to lose.
                    hint = f"With no values yet, {empty} can only get a type from `dtypes`."
                    raise HookError(f"{str(error).rstrip('.')}. {hint}") from error.__cause__
                made = _output(frame, origin, rows.columns)
                RoundingCheck([table], transformer.dtypes).check(made, origin)
                table = made
            _validate(transformer, table, file)
            if not combines(transformer):
                _check_schema(transformer, table, file.label)
            yield table

    if changes:
        return replace(_store(results(), scratch), rejects=rows.rejects, notes=rows.notes)
    for _ in results():
        pass
    return rows


def combine(
    transformer: Transformer, files: Sequence[CachedFile], rows: Sequence[Rows], scratch: Path
) -> Rows:
    origin = f"{type(transformer).__name__}.combine()"
    given = unify(each.columns for each in rows)
    tables = (table for each in rows for table in tables_of(each, streaming=True))
    rounding = RoundingCheck(tables, transformer.dtypes)

    def results() -> Iterator[pa.Table]:
        for frame in each_frame(transformer, "combine", "", Frames(files, rows)):
            table = _output(frame, origin, given)
            rounding.check(table, origin)
            _check_schema(transformer, table, origin)
            yield table

    pairs = list(zip(files, rows, strict=True))
    rejects = [r._replace(reason=f"{f.label}: {r.reason}") for f, x in pairs for r in x.rejects]
    notes = [f"{file.label}: {note}" for file, each in pairs for note in each.notes]
    return replace(_store(results(), scratch), rejects=tuple(rejects), notes=tuple(notes))


def _undecided(error: HookError, columns: Columns) -> list[str]:
    """The columns with no type yet, if that is what the hook stumbled over."""
    cause = error.__cause__
    if not (isinstance(cause, TypeError | AttributeError) and _UNTYPED.search(str(cause))):
        return []
    return [repr(name) for name, column in columns.items() if column.kind == "null"]


def _output(frame: Any, origin: str, given: Columns) -> pa.Table:
    table = to_table(frame, origin, [name for name in given if given[name].kind == "date"])
    names = distinct(keys_of(table.column_names), table.column_names)
    check_reserved(names, origin)
    undecided = any(column.kind == "null" for column in given.values())
    columns = []
    for name, values in zip(names, table.columns, strict=True):
        # pandas gives a column of nothing whatever type its arithmetic happens to yield.
        doubtful = undecided or pa.types.is_floating(values.type)
        kept = name in given and given[name].kind != "null" and given[name].arrow == values.type
        empty = values.null_count == len(values) and doubtful and not kept
        columns.append(pa.nulls(len(values)) if empty else values)
    return pa.Table.from_arrays(columns, names=names)


def _store(tables: Iterable[pa.Table], scratch: Path) -> Rows:
    parts: list[Part] = []
    filled: list[dict[str, Column]] = []
    hollow: list[dict[str, Column]] = []
    try:
        for table in tables:
            found = dict(zip(table.column_names, table.columns, strict=True))
            # Where a chunk has no values, its types count only if no other chunk has any.
            empty = {n: column_of(v) for n, v in found.items() if v.null_count == len(v)}
            found |= dict.fromkeys(empty, pa.nulls(table.num_rows))
            hollow.append(empty)
            filled.append({name: column_of(values) for name, values in found.items()})
            if table.num_rows:
                table = pa.Table.from_arrays(list(found.values()), names=list(found))
                parts += write_parts(table, scratch)
    except BaseException:
        discard(parts)
        raise
    fallback = unify(hollow)
    columns = {n: fallback[n] if c.kind == "null" else c for n, c in unify(filled).items()}
    return Rows(columns, sum(part.length for part in parts), tuple(parts))


def _validate(transformer: Transformer, table: pa.Table, file: CachedFile) -> None:
    if not overrides(transformer, "validate"):
        return
    with calling(transformer, "validate", file.label):
        verdict = transformer.validate(to_frame(table), file)
    if isinstance(verdict, pd.Series) and pd.api.types.is_bool_dtype(verdict):
        verdict = verdict.all()
    if isinstance(verdict, bool | np.bool_) and not verdict:
        raise ReadError(
            f"{file.label}: {type(transformer).__name__}.validate() returned False, so the file "
            "was not loaded. Raise an error there to say why."
        )


def _as_expected(values: pa.ChunkedArray, dtype: Any) -> Any:
    """The same values in the dtype that pandera's type means, if frames hold them in another."""
    wanted = getattr(dtype, "type", None)
    if isinstance(wanted, pd.ArrowDtype):
        return pd.arrays.ArrowExtensionArray(values)
    as_objects = pa.types.is_date(values.type) and getattr(wanted, "kind", None) != "M"
    if dtype is not None and (as_objects or kind_of(values.type) in ("decimal", "time", "binary")):
        return values.to_pandas()
    return None


def _check_schema(transformer: Transformer, table: pa.Table, label: str) -> None:
    if transformer.schema is None:
        return
    schema = transformer.schema
    schema = schema.to_schema() if hasattr(schema, "to_schema") else schema
    expected = getattr(schema, "columns", {})
    frame = to_frame(table)
    for field in table.schema:
        dtype = getattr(expected.get(field.name), "dtype", None)
        if pa.types.is_null(field.type) and dtype is not None:
            # It has no type yet, so only its nulls can be wrong.
            schema = schema.update_column(field.name, dtype=None, checks=[])
        elif pa.types.is_boolean(field.type) and str(dtype) in ("bool", "boolean"):
            # pandera's `bool` holds no gap, whatever `nullable` says.
            schema = schema.update_column(field.name, dtype=None)
        elif (values := _as_expected(table[field.name], dtype)) is not None:
            frame[field.name] = values
    try:
        schema.validate(frame)
    except Exception as error:
        found = " ".join(str(error).split())[:1000]
        raise ReadError(f"{label} does not satisfy `schema`: {found}") from error
