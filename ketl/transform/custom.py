"""A user's own `read`, which runs once for each file and may build on the base class's."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from ketl.files import CachedFile
from ketl.rows import Part, Reject
from ketl.transform.inputs import Spool, discard, write_parts
from ketl.transform.transformer import Transformer


@dataclass
class Asides:
    """What `super().read(file)` found that its frames cannot carry."""

    # Settings apply once more to what the user yields, so they must meet the names as typed.
    typed: dict[str, str] = field(default_factory=dict)
    dates: list[str] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


# Set only while a user's `read` is running.
asides: ContextVar[Asides | None] = ContextVar("asides", default=None)


def spool_read(transformer: Transformer, file: CachedFile, scratch: Path) -> Spool:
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
