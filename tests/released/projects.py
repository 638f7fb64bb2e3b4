"""The projects whose state a release wrote. Editing a class here would reload its tables."""

import hashlib
import io
import os
import threading
import time
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import ketl

# Ledgers and the cache name a source by its URL, so the port cannot vary.
PORT = 28417
PUBLISHED = 1_700_000_000
VAT = 2

SALES = {
    "in/a.csv": "id,amount,day,note\n1,10.5,2024-01-05,one\n2,20.25,2024-01-09,Zoë\n",
    "in/b.csv": "id,amount,day,note\n2,30.5,2024-02-14,\n3,40.5,2024-02-15,it's\n",
}
TABLES = SALES | {"gone/b.csv": "id\n2\n", "bad/a.csv": "id\n1\nx\n"}
FORMATS = {
    "kinds/a.tsv": "id\tday\tprice\n1\t24/07/2031\t1.234,5\n",
    "kinds/a.txt": "id  name\n1   one \n",
    "kinds/a.json": '{"items": [{"id": 1, "of": {"name": "one"}}]}',
    "kinds/a.jsonl": '{"id": 1, "tags": ["a"]}\n',
    "kinds/a.xml": "<all><row><id>1</id></row><row><id>2</id></row></all>",
    "kinds/a.words": "one two",
}


def gross(net):
    return net * VAT


class Gross(ketl.CSVTransformer):
    def transform(self, frame, file):
        return frame.assign(gross=gross(frame["amount"]))


class Total(ketl.Transformer):
    def combine(self, frames):
        import pandas as pd

        return pd.DataFrame({"amount": [sum(frame["amount"].sum() for frame in frames)]})


class Words(ketl.Transformer):
    def read(self, file):
        import pandas as pd

        with file.open() as stream:
            yield pd.DataFrame({"word": stream.read().decode().split()})


class Listed(ketl.Source):
    url = "in/"

    def files(self):
        for path in sorted(Path("in").glob("*.csv")):
            yield ketl.RemoteFile(path.name, meta={"letter": path.stem})


class Documents(ketl.Loader):
    folder = "documents"

    def path(self, file):
        return Path(self.folder, hashlib.sha256(repr(file.identity).encode()).hexdigest()[:8])

    def begin(self):
        Path(self.folder).mkdir(exist_ok=True)

    def forget(self, file):
        self.path(file).unlink(missing_ok=True)

    def load(self, frame, file):
        with self.path(file).open("a") as out:
            out.writelines(f"{id}\n" for id in frame["id"])


def publish(files, age=0):
    for name, content in files.items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (PUBLISHED + age, PUBLISHED + age))


def tables(url):
    """A table for each mode, and for each other thing that a ledger records."""

    def into(table, **settings):
        return ketl.DatabaseLoader(url, table=table, **settings)

    plain = ketl.Transformer()
    return ketl.Pipeline(
        ketl.Extractor("in/")
        >> [
            plain >> into("synced"),
            plain >> into("merged", mode="merge", key="id", order_by="day"),
            plain >> into("appended", mode="append"),
            plain >> into("replaced", mode="replace"),
            Gross() >> into("hooked"),
            Total() >> into("combined"),
        ],
        ketl.Extractor("gone/") >> plain >> into("vanished"),
        ketl.Extractor("bad/")
        >> ketl.CSVTransformer(dtypes={"id": "int64"}, max_bad_rows=1)
        >> into("rejecting"),
        name="tables",
    )


def load_tables(url):
    publish(TABLES)
    publish({"in/a.csv": "id,amount,day,note\n1,5.5,2024-01-01,first\n"}, age=-60)
    publish({"gone/a.csv": "id\n1\n"})
    tables(url).run()
    publish(SALES)
    Path("gone/a.csv").unlink()
    tables(url).run()


def routes(url):
    """A table for each kind of transformer, source and wiring."""

    def route(table, path, transformer):
        source = ketl.Source(url="kinds/", paths=[path])
        return ketl.Extractor(source) >> transformer >> ketl.DatabaseLoader(url, table=table)

    european = ketl.CSVTransformer(date_format="%d/%m/%Y", decimal=",", thousands=".")
    return ketl.Pipeline(
        route("guessed", "a.tsv", ketl.Transformer()),
        route("european", "a.tsv", european),
        route("fixed", "a.txt", ketl.FixedWidthTransformer(widths=[4, None])),
        route("json", "a.json", ketl.JSONTransformer(records="items")),
        route("lines", "a.jsonl", ketl.JSONLinesTransformer()),
        route("xml", "a.xml", ketl.XMLTransformer(records="row")),
        route("words", "a.words", Words()),
        route("parquet", "a.parquet", ketl.ParquetTransformer()),
        route("excel", "a.xlsx", ketl.ExcelTransformer(sheet=0)),
        ketl.Extractor(Listed())
        >> ketl.Transformer(rename={"note": "remark"})
        >> Gross()
        >> ketl.DatabaseLoader(url, table="chained_{letter}"),
        ketl.Extractor("in/")
        >> [ketl.Transformer(), Gross()]
        >> ketl.DatabaseLoader(url, table="twice"),
        name="routes",
    )


def load_routes(url):
    import pandas as pd

    publish(SALES | FORMATS)
    pd.DataFrame({"id": [1]}).to_parquet("kinds/a.parquet", store_schema=False)
    pd.DataFrame({"id": [1]}).to_excel("kinds/a.xlsx", index=False)
    routes(url).run()


def outputs():
    """File loaders, and a loader whose ledger is in ketl's folder."""
    loaders = [
        ketl.CSVLoader("csv"),
        ketl.JSONLinesLoader("lines", path="sales/", partition_by="id"),
        ketl.ParquetLoader("parquet"),
        Documents(),
    ]
    return ketl.Pipeline(ketl.Extractor("in/") >> ketl.Transformer() >> loaders, name="outputs")


def load_outputs():
    publish(SALES)
    outputs().run()


def downloads(url):
    source = ketl.Source(url=f"http://127.0.0.1:{PORT}/", glob="*")
    loader = ketl.DatabaseLoader(url, table="sales")
    return ketl.Pipeline(ketl.Extractor(source) >> ketl.Transformer() >> loader, name="downloads")


def load_downloads(url):
    """A run that fails, one that loads, and one that finds nothing to do."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("b.csv"), SALES["in/b.csv"])
    publish({"site/a.csv": SALES["in/a.csv"], "site/b.zip": b"PK\x03\x04 cut short"}, age=-60)
    with site():
        try:
            downloads(url).run()
        except ketl.RunFailed:
            publish({"site/b.zip": packed.getvalue()})
        downloads(url).run()
        downloads(url).run()


@contextmanager
def site():
    """Serves the folder `site`, and gives the list of the files that it has sent."""
    sent = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, code="-", size="-"):
            if (self.command, code) == ("GET", 200) and self.path != "/":
                sent.append(self.path)

    server = _bound(partial(Handler, directory=Path("site").absolute()))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield sent
    finally:
        server.shutdown()
        server.server_close()


def _bound(handler):
    """Another test process may have the port for a moment."""
    deadline = time.monotonic() + 120
    while True:
        try:
            return ThreadingHTTPServer(("127.0.0.1", PORT), handler)
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
