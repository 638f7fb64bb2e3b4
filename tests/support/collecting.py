"""Run a pipeline over `in/`, and see the typed values that a loader is given."""

from pathlib import Path

import pyarrow as pa
import pytest

import ketl


def publish(files):
    """Text or bytes by name, or the text of one file."""
    for name, content in ({"a.csv": files} if isinstance(files, str) else files).items():
        path = Path("in", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


class Collector(ketl.Loader):
    def __init__(self):
        self._tables, self._rejects = {}, {}

    def forget(self, file):
        self._tables[file.label], self._rejects[file.label] = [], []

    def load(self, frame, file):
        table = pa.Table.from_pandas(frame, preserve_index=False)
        # Frames hold dates as whole seconds, and timestamps as microseconds.
        fields = [f.with_type(pa.date32()) if f.type == "timestamp[s]" else f for f in table.schema]
        self._tables[file.label].append(table.cast(pa.schema(fields)))

    def reject(self, frame, file):
        self._rejects[file.label] += frame.to_dict("records")


class Table:
    """One pipeline, which can be run again as its files change."""

    def __init__(self, *transformers, **settings):
        self._loader = Collector()
        wiring = ketl.Extractor("in/")
        for transformer in transformers or [ketl.Transformer(**settings)]:
            wiring = wiring >> transformer
        self.pipeline = ketl.Pipeline(wiring >> self._loader, name="test")

    def load(self, files=None, **options):
        publish(files or {})
        self.report = self.pipeline.run(**options)
        return self

    def fail(self, files=None):
        """The message of a run that must fail."""
        with pytest.raises(ketl.RunFailed) as caught:
            self.load(files)
        self.report = caught.value.report
        return str(caught.value)

    def _tables(self):
        return [table for _, tables in sorted(self._loader._tables.items()) for table in tables]

    @property
    def rows(self):
        return [row for table in self._tables() for row in table.to_pylist()]

    @property
    def rejects(self):
        return [row for _, rows in sorted(self._loader._rejects.items()) for row in rows]

    @property
    def notes(self):
        return [note for file in self.report.tables[0].files for note in file.notes]

    def __getitem__(self, name):
        return [row.get(name) for row in self.rows]


def same(found, expected):
    """Equal, and of the same types: 1 is not 1.0 or True."""
    return found == expected and list(map(type, found)) == list(map(type, expected))
