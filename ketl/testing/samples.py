"""Running a transformer on a sample."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ketl.columns import unify
from ketl.errors import DefinitionError
from ketl.extract import extract
from ketl.files import CachedFile
from ketl.globs import natural
from ketl.progress import Progress
from ketl.rows import as_table
from ketl.run.inputs import Inputs
from ketl.run.runner import TaskRunner
from ketl.run.workers import Workers
from ketl.settings import check_settings
from ketl.state.home import Home
from ketl.transform.transformer import Transformer, combines

if TYPE_CHECKING:
    import pandas as pd

Sample = str | bytes | Path


def transform(
    transformer: Transformer,
    sample: Sample | Mapping[str, Sample],
    *,
    name: str = "sample.csv",
    meta: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """The rows that a first run would load from a sample, or from several by name.

    A sample is text, bytes or a path. `frame.attrs` holds `types`, `rejects` and `notes`.
    """
    import pandas as pd

    from ketl.frames import to_frame

    if not isinstance(transformer, Transformer):
        raise DefinitionError(f"Expected a transformer such as Tidy(), and got {transformer!r}.")
    check_settings(transformer)
    if not isinstance(sample, Mapping):
        sample = {
            path.name if (path := _as_path(sample)) and name == "sample.csv" else name: sample
        }
    with tempfile.TemporaryDirectory(prefix="ketl-") as temporary:
        scratch = Path(temporary)
        files = [
            _file(key, sample[key], meta or {}, transformer.encoding, scratch)
            for key in sorted(sample, key=natural)
        ]
        inputs, home = Inputs(temporary), Home(scratch / "home")
        with home, closing(Workers()) as workers:
            inputs.fetch_lookups(
                [transformer], lambda some: dict(zip(some, extract(some, home), strict=True)), str
            )
            halves = (transformer,), (transformer,) * combines(transformer)
            made = TaskRunner(scratch, workers, inputs, Progress()).read_alone(halves, files)
        columns, frame = unify(rows.columns for rows in made), to_frame(as_table(made))
    # `assert_frame_equal(expected, frame)` refuses a subclass.
    frame = pd.DataFrame(frame)
    frame.attrs["types"] = {key: column.kind for key, column in columns.items()}
    frame.attrs["rejects"] = [reject for rows in made for reject in rows.rejects]
    frame.attrs["notes"] = [note for rows in made for note in rows.notes]
    return frame


def _as_path(sample: Sample) -> Path | None:
    if isinstance(sample, str) and "\n" not in sample and os.path.isfile(sample):
        return Path(sample)
    return sample if isinstance(sample, Path) else None


def _file(
    path: str, sample: Sample, meta: Mapping[str, Any], encoding: str | None, scratch: Path
) -> CachedFile:
    if not isinstance(sample, Sample):
        raise DefinitionError(
            f"A sample is a file's text, bytes or path, and not a {type(sample).__name__}. "
            "For a frame, pass frame.to_csv(index=False)."
        )
    if not (local := _as_path(sample)):
        local = Path(tempfile.mkdtemp(dir=scratch)) / Path(path).name
        local.write_bytes(
            sample if isinstance(sample, bytes) else str(sample).encode(encoding or "utf-8")
        )
    with local.open("rb") as content:
        sha256 = hashlib.file_digest(content, "sha256").hexdigest()
    size = local.stat().st_size
    return CachedFile(
        source="", path=path, url=path, meta=meta, sha256=sha256, size=size, content=local
    )
