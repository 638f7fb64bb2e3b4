"""On Dask, workers write the data files."""

from pathlib import Path

import pytest
from distributed import Client

from ketl.load.lakes.data_files import DataWriter
from tests.support.lakes import SITES, pipeline
from tests.support.projects import put


@pytest.mark.parametrize(("kind", "in_s3"), [("delta", True), ("iceberg", False)])
def test_the_client_only_commits(kind, in_s3, dask, s3, workdir, monkeypatch):
    lake = SITES[kind](workdir, s3 if in_s3 else None)
    flow = pipeline(lake, source=workdir / "in", partition_by="part")
    put("in/a.csv", "n,part,later\n1,x,\n2,y,\n")
    put("in/b.csv", "part,n\nx,3\n")
    with Client(dask, set_as_default=False) as client:
        with monkeypatch.context() as patch:
            patch.delattr(DataWriter, "write")
            flow.run(executor=client.get_executor(pure=False))
        assert lake.values() == [1, 2, 3]

        # Now the files that stay must be written again, and the client does that.
        put("in/c.csv", "n,part,later\n4.5,y,2031-01-02\n")
        flow.run(executor=client.get_executor(pure=False))
        assert lake.values() == [1, 2, 3, 4.5]
        assert lake.where("part = 'y'") == 2

        merged = pipeline(lake, source=workdir / "in", table="u", mode="merge", key="part")
        merged.run(executor=client.get_executor(pure=False))
        assert lake.values(table="u") == [3, 4.5]
    if not in_s3:
        assert len(list(Path(lake.folder("u"), "_ketl_rows").iterdir())) == 3
