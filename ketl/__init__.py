"""ketl keeps database tables in step with files that other people publish.

An `API` says who publishes, and a `Source` which files there are. An `Extractor` makes them local,
a `Transformer` turns them into rows, and a `Loader` puts those somewhere. A `Pipeline` runs routes
of the form `extractor >> transformer >> loader`, doing work only for what has changed.
"""

from ketl.errors import (
    Busy,
    DefinitionError,
    HookError,
    KetlError,
    LoadError,
    ReadError,
    SourceError,
    StateError,
)
from ketl.extract.extractor import Extractor
from ketl.files import CachedFile, RemoteFile
from ketl.ledger import Ledger
from ketl.load.database.loader import DatabaseLoader
from ketl.load.destination import Capabilities, Change, Destination, Refused, Stale
from ketl.load.files.loaders import CSVLoader, JSONLinesLoader, ParquetLoader
from ketl.load.lakes.loaders import DeltaLoader, IcebergLoader
from ketl.load.loader import Loader
from ketl.progress import Progress
from ketl.run.pipeline import Pipeline
from ketl.run.results import Report, RunFailed
from ketl.sources.api import API
from ketl.sources.dated import DatedSource
from ketl.sources.http.auth import BearerAuth, CookieAuth, KeyAuth, OAuthClientCredentials
from ketl.sources.rest.source import RESTSource
from ketl.sources.runtime import Batch, RuntimeSource
from ketl.sources.source import Source
from ketl.sources.sql import SQLSource
from ketl.state.config import data_store_in_force, meta_store_in_force
from ketl.state.data import DataStore, FsspecDataStore, LocalDataStore
from ketl.state.meta import MetaStore, SQLMetaStore
from ketl.transform.kinds import (
    CSVTransformer,
    ExcelTransformer,
    FixedWidthTransformer,
    JSONLinesTransformer,
    JSONTransformer,
    ParquetTransformer,
    XMLTransformer,
)
from ketl.transform.transformer import Transformer

__all__ = [
    "API",
    "Batch",
    "BearerAuth",
    "Busy",
    "CSVLoader",
    "CSVTransformer",
    "CachedFile",
    "Capabilities",
    "Change",
    "CookieAuth",
    "DataStore",
    "DatabaseLoader",
    "DatedSource",
    "DefinitionError",
    "DeltaLoader",
    "Destination",
    "ExcelTransformer",
    "Extractor",
    "FixedWidthTransformer",
    "FsspecDataStore",
    "HookError",
    "IcebergLoader",
    "JSONLinesLoader",
    "JSONLinesTransformer",
    "JSONTransformer",
    "KetlError",
    "KeyAuth",
    "Ledger",
    "LoadError",
    "Loader",
    "LocalDataStore",
    "MetaStore",
    "OAuthClientCredentials",
    "ParquetLoader",
    "ParquetTransformer",
    "Pipeline",
    "Progress",
    "RESTSource",
    "ReadError",
    "Refused",
    "RemoteFile",
    "Report",
    "RunFailed",
    "RuntimeSource",
    "SQLMetaStore",
    "SQLSource",
    "Source",
    "SourceError",
    "Stale",
    "StateError",
    "Transformer",
    "XMLTransformer",
    "data_store_in_force",
    "meta_store_in_force",
]
