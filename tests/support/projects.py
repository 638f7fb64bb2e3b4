"""Shorthand for tests that publish files and run a pipeline over them."""

from pathlib import Path

import pytest

import ketl


def put(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def numbers(database, table="t", column="n"):
    return sorted(row[column] for row in database.table(table))


def states(report):
    return {f.file: (f.state, f.reason) for table in report.tables for f in table.files}


def failure(pipeline, **options):
    with pytest.raises(ketl.RunFailed) as caught:
        pipeline.run(**options)
    return caught.value
