"""For the tests of your own transformers, loaders, destinations, sources and stores.

A contract is a base class of pytest tests. Subclass it under a name that starts with `Test`,
and fill in its hooks. Each hook receives `folder`, which is empty and new for each test.
"""

from ketl.testing.data_store import DataStoreContract
from ketl.testing.destination import DestinationContract
from ketl.testing.loader import LoaderContract
from ketl.testing.meta_store import MetaStoreContract
from ketl.testing.samples import transform
from ketl.testing.source import SourceContract

__all__ = [
    "DataStoreContract",
    "DestinationContract",
    "LoaderContract",
    "MetaStoreContract",
    "SourceContract",
    "transform",
]
