import csv
import json
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import ketl
from ketl import testing


class Double(ketl.CSVTransformer):
    max_bad_rows = 1

    def transform(self, frame, file):
        return frame.assign(twice=frame["amount"] * 2, origin=f"{file.name} {dict(file.meta)}")


@pytest.mark.parametrize("kind", [str, bytes, Path, "path as text"])
def test_a_transformer_runs_on_a_sample(kind, workdir):
    text = "Zip,Amount\n007,5\n008,\n009,1,2\n010,3\n"
    (path := Path("sample.csv")).write_text(text)
    sample = {str: text, bytes: text.encode(), Path: path}.get(kind, "sample.csv")
    frame = testing.transform(Double(), sample, meta={"year": 2024})
    assert frame["zip"].tolist() == ["007", "008", "010"]
    assert frame["twice"].fillna(-1).tolist() == [10, -1, 6]
    assert frame["origin"][0] == "sample.csv {'year': 2024}"
    assert frame.attrs["types"]["twice"] == "integer"
    assert [reject.line for reject in frame.attrs["rejects"]] == [4]
    assert list(workdir.iterdir()) == [workdir / "sample.csv"]


def test_samples_by_name_reach_combine_and_faults_raise():
    class Join(ketl.Transformer):
        def combine(self, frames):
            return frames["a.csv"].merge(frames["b.json"], on="id")

    frame = testing.transform(Join(), {"a.csv": "id,x\n1,2\n", "b.json": '[{"id": 1, "y": 3}]'})
    assert frame[["id", "x", "y"]].to_dict("records") == [{"id": 1, "x": 2, "y": 3}]
    assert testing.transform(ketl.JSONTransformer(), '[{"a": 1}]')["a"].tolist() == [1]
    with pytest.raises(ketl.HookError, match=r"sales\.csv.*KeyError"):
        testing.transform(Double(), "id\n1\n", name="sales.csv")
    with pytest.raises(ketl.DefinitionError, match="Tidy"):
        testing.transform(Double, "id\n1\n")
    with pytest.raises(ketl.DefinitionError, match="to_csv"):
        testing.transform(Double(), frame)


def test_it_imports_without_pytest():
    code = "import sys, ketl.testing; sys.exit('pytest' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


class TestDatabaseLoader(testing.DestinationContract):
    settings = {}

    def make_loader(self, folder):
        return ketl.DatabaseLoader(f"sqlite:///{folder}/out.db", table="rows", **self.settings)

    def stored_rows(self, folder):
        with closing(sqlite3.connect(folder / "out.db")) as connection:
            connection.row_factory = sqlite3.Row
            return connection.execute('select * from "rows"').fetchall()


class TestMerge(TestDatabaseLoader):
    settings = {"mode": "merge", "key": "id"}


class TestAppend(TestDatabaseLoader):
    settings = {"mode": "append"}


class TestReplace(TestDatabaseLoader):
    settings = {"mode": "replace"}


class TestParquetLoader(testing.DestinationContract, testing.LoaderContract):
    def make_loader(self, folder):
        return ketl.ParquetLoader(url=str(folder))

    def stored_rows(self, folder):
        frames = map(pd.read_parquet, folder.rglob("*.parquet"))
        return [row for frame in frames for row in frame.to_dict("records")]


class TestCSVLoader(testing.DestinationContract, testing.LoaderContract):
    def make_loader(self, folder):
        return ketl.CSVLoader(folder)

    def stored_rows(self, folder):
        for path in folder.rglob("*.csv"):
            with path.open(newline="", encoding="utf-8") as file:
                yield from csv.DictReader(file)


class TestJSONLinesLoader(testing.DestinationContract, testing.LoaderContract):
    def make_loader(self, folder):
        return ketl.JSONLinesLoader(folder)

    def stored_rows(self, folder):
        for path in folder.rglob("*.jsonl"):
            yield from map(json.loads, path.read_bytes().splitlines())


class Lines(ketl.Loader):
    folder = None

    def place(self, file):
        return self.folder / file.label.replace("/", "+")

    def forget(self, file):
        self.place(file).unlink(missing_ok=True)

    def load(self, frame, file):
        with self.place(file).open("a") as out:
            frame.to_json(out, orient="records", lines=True)


class TestOwnLoader(testing.LoaderContract):
    subject = Lines

    def make_loader(self, folder):
        return self.subject(folder=folder)

    def stored_rows(self, folder):
        lines = [line for path in folder.iterdir() for line in path.read_text().splitlines()]
        return [json.loads(line) for line in lines if line]


class TestLocalSource(testing.SourceContract):
    subject = ketl.Source

    def make_source(self, folder):
        return self.subject(url=folder)


class TestHTTPSource(testing.SourceContract):
    @pytest.fixture(autouse=True)
    def server(self, web):
        self.web = web

    def make_source(self, folder):
        return ketl.Source(url=self.web.url, glob="**/*.csv")

    def publish(self, folder, path, content):
        self.web.put(path, content)

    def withdraw(self, folder, path):
        (self.web.folder / path).unlink()


class TestSQLMetaStore(testing.MetaStoreContract):
    subject = ketl.SQLMetaStore

    def make_store(self, folder):
        return self.subject(f"sqlite:///{folder}/meta.db")


class TestLocalDataStore(testing.DataStoreContract):
    subject = ketl.LocalDataStore

    def make_store(self, folder):
        return self.subject(str(folder))


class TestFsspecDataStore(TestLocalDataStore):
    subject = ketl.FsspecDataStore


class NeverForgets(Lines):
    def forget(self, file):
        pass


class GoesByName(Lines):
    def place(self, file):
        return self.folder / file.name


class KeepsTheLastFrame(Lines):
    def load(self, frame, file):
        self.forget(file)
        super().load(frame, file)


class Stamps(ketl.Source):
    def files(self):
        for remote in super().files():
            yield ketl.RemoteFile(remote.path, meta={"seen": uuid.uuid4().hex})


class Overwrites(ketl.SQLMetaStore):
    def write(self, section, items):
        self.delete(section, self.read(section))
        super().write(section, items)


class MovesByCopying(ketl.LocalDataStore):
    def move(self, source, target):
        self.copy(source, target)


@pytest.mark.parametrize(
    ("contract", "wrong", "test"),
    [
        (TestOwnLoader, NeverForgets, "test_a_change_replaces_own_rows"),
        (TestOwnLoader, NeverForgets, "test_a_second_delivery_doubles_nothing"),
        (TestOwnLoader, GoesByName, "test_files_may_share_a_name"),
        (TestOwnLoader, KeepsTheLastFrame, "test_a_file_may_come_in_parts"),
        (TestLocalSource, Stamps, "test_an_unchanged_file_is_the_same"),
        (TestSQLMetaStore, Overwrites, "test_writes_add_and_replace"),
        (TestLocalDataStore, MovesByCopying, "test_copy_move_and_delete"),
    ],
)
def test_a_wrong_class_fails_its_contract(contract, wrong, test, tmp_path, monkeypatch):
    suite = contract()
    suite.subject = wrong
    stores = (testing.MetaStoreContract, testing.DataStoreContract)
    with pytest.raises(AssertionError, match="expected:"):
        getattr(suite, test)(tmp_path, *([] if isinstance(suite, stores) else [monkeypatch]))
