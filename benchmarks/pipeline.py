"""The pipeline that is timed. It has default settings, but for those that its workload gives."""

import json
import os

import ketl


class Priced(ketl.CSVTransformer):
    def transform(self, frame, file):
        return frame.assign(total=frame["amount"] * frame["quantity"])


class Tidy(ketl.CSVTransformer):
    """The hook of the project that `ketl init` starts."""

    def transform(self, frame, file):
        return frame.assign(file_name=file.name)


def source(origin, url, settings):
    if origin in ("folder", "web"):
        return ketl.Source(url=url, **settings)
    if origin == "rest":
        return ketl.RESTSource(url=url, **settings)
    return ketl.SQLSource(url=url, tables=["bench"], **settings)


def transformer(hook, null, settings):
    if null:
        settings = {"na_values": [null], **settings}
    return {None: ketl.Transformer, "priced": Priced, "tidy": Tidy}[hook](**settings)


def loader(into, target, settings):
    if into == "iceberg":
        catalog = {"type": "sql", "uri": f"sqlite:///{target}/catalog", "warehouse": target}
        return ketl.IcebergLoader(catalog, table="bench.bench", **settings)
    folders = {"parquet": "ParquetLoader", "csv": "CSVLoader", "delta": "DeltaLoader"}
    if into in folders:
        return getattr(ketl, folders[into])(target, **settings)
    return ketl.DatabaseLoader(target, **{"table": "bench", **settings})


job = json.loads(os.environ["BENCH"])
files = source(job["origin"], job["url"], job.get("source", {}))
pipeline = ketl.Pipeline(
    ketl.Extractor(files, **job.get("extractor", {}))
    >> transformer(job.get("hook"), job["null"], job.get("transformer", {}))
    >> loader(job["into"], job["target"], job.get("loader", {}))
)

if __name__ == "__main__":
    pipeline.run()
