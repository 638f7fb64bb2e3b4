"""ketl keeps database tables in step with files that other people publish."""

import importlib
from typing import Any

_HOMES = {
    "errors": "KetlError DefinitionError SourceError ReadError LoadError StateError HookError Busy",
    "files": "CachedFile RemoteFile",
    "progress": "Progress",
    "sources.api": "API",
    "sources.source": "Source",
    "sources.rest": "RESTSource",
    "sources.sql": "SQLSource",
    "sources.runtime": "RuntimeSource Batch",
    "sources.auth": "BearerAuth KeyAuth CookieAuth OAuthClientCredentials",
    "extract.extractor": "Extractor",
    "transform.transformer": "Transformer",
    "transform.kinds": "CSVTransformer JSONTransformer JSONLinesTransformer ParquetTransformer "
    "ExcelTransformer XMLTransformer FixedWidthTransformer",
    "load.loader": "Loader",
    "load.database.loader": "DatabaseLoader",
    "load.files.loaders": "ParquetLoader CSVLoader JSONLinesLoader",
    "state.meta": "MetaStore SQLMetaStore",
    "state.data": "DataStore LocalDataStore FsspecDataStore",
    "state.config": "meta_store_in_force data_store_in_force",
    "run.pipeline": "Pipeline",
    "run.results": "Report RunFailed",
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"ketl.{module}"), name)
    raise AttributeError(name)
