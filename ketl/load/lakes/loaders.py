"""The loaders for Delta Lake and Iceberg."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ketl.errors import require
from ketl.load.destination import Destination
from ketl.load.loader import refuse_hooks
from ketl.load.partitions import partition_problem
from ketl.load.table_loader import TableLoader, table_problem
from ketl.redact import is_secret, url_secrets
from ketl.settings import as_list, keywords_of

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

    from ketl.load.lakes.table import Lake


class LakeLoader(TableLoader):
    """Keeps a table in step with its files. One commit of the table decides its ledger too."""

    # It may be a template over `file.meta`.
    table: str | None = None
    partition_by: str | Sequence[str] = ()
    # The most partitions that one input may have.
    max_partitions: int = 10_000

    _modes = ("sync", "merge", "append", "replace")
    _neutral_settings = {"table", "partition_by", "max_partitions"}

    @property
    def _template(self) -> str | None:
        return self.table

    def _lake(self) -> Lake:
        raise NotImplementedError

    def _check(self) -> None:
        super()._check()
        refuse_hooks(self)

    def _problem(self) -> str | None:
        return (
            table_problem(self._template)
            or partition_problem(self.partition_by, self.max_partitions)
            or super()._problem()
        )

    def make_destination(self) -> Destination:
        lake = self._lake()
        from ketl.load.lakes.destination import LakeDestination

        partitions = tuple(as_list(self.partition_by)), self.max_partitions
        return LakeDestination(lake, str(self._template), self._make_mode(), *partitions)


class DeltaLoader(LakeLoader):
    """A Delta Lake table in the folder `url`, or with `table`, in that folder under `url`."""

    url: str | os.PathLike[str] = ""
    storage_options: Mapping[str, Any] = {}

    _neutral_settings = {"url"}
    _secret_settings = frozenset({"storage_options"})

    def __init__(self, url: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        super().__init__(**settings if url is None else {"url": url, **settings})

    @property
    def _folder_and_template(self) -> tuple[str, str]:
        url = os.fspath(self.url).replace(os.sep, "/").rstrip("/")
        url = f"{url}/{self.table}" if self.table else url
        # The table's name is the last folder, or starts with the first one that is a template.
        cut = url.partition("{")[0].rfind("/")
        return url[:cut] or "/" if cut >= 0 else ".", url[cut + 1 :]

    @property
    def _template(self) -> str:
        return self._folder_and_template[1]

    def _problem(self) -> str | None:
        is_path = self.url and isinstance(self.url, str | os.PathLike)
        if (
            not is_path
            or self._folder_and_template[0].endswith(":/")
            or self._template in (".", "..")
        ):
            return 'url must name a table\'s folder, such as "lake/sales" or "s3://bucket/sales".'
        return super()._problem()

    def _lake(self) -> Lake:
        require("deltalake", "delta")
        from ketl.load.lakes.delta import DeltaLake

        return DeltaLake(self._folder_and_template[0], self.storage_options or {})


class IcebergLoader(LakeLoader):
    """An Iceberg table. `catalog` is a pyiceberg catalog, its name or its properties."""

    catalog: Catalog | str | Mapping[str, Any] | None = None
    # Goes in front of `table`, which otherwise must have its own, as in "shop.sales".
    namespace: str | None = None

    _neutral_settings = {"catalog", "namespace"}

    def __init__(
        self, catalog: Catalog | str | Mapping[str, Any] | None = None, **settings: Any
    ) -> None:
        super().__init__(**settings if catalog is None else {"catalog": catalog, **settings})

    def __getstate__(self) -> dict[str, Any]:
        # A catalog holds connections, which cannot go to another process.
        plain = {"catalog": self._properties}
        return vars(self) | plain | {"_given": {**keywords_of(self), **plain}}

    @property
    def _properties(self) -> dict[str, str]:
        """With the catalog's `name`, if it has one."""
        catalog = self.catalog
        if catalog is None or isinstance(catalog, str):
            return {"name": catalog} if catalog else {}
        found = (
            catalog
            if isinstance(catalog, Mapping)
            else {**catalog.properties, "name": catalog.name}
        )
        return {name: str(value) for name, value in found.items()}

    @property
    def _template(self) -> str | None:
        return f"{self.namespace}.{self.table}" if self.namespace and self.table else self.table

    def _problem(self) -> str | None:
        known = isinstance(self.catalog, str | Mapping) or hasattr(self.catalog, "load_table")
        if not known or (isinstance(self.catalog, str) and "://" in self.catalog):
            return (
                "catalog must be a pyiceberg catalog, its name, or its properties, such as "
                '{"uri": "sqlite:///catalog.db", "warehouse": "lake"}.'
            )
        if isinstance(self._template, str) and not re.fullmatch(r"[^.]+(\.[^.]+)+", self._template):
            return (
                f'table {self.table!r} needs a namespace. Write "shop.sales", or set `namespace`.'
            )
        return super()._problem()

    def _secrets(self) -> set[str]:
        properties = self._properties if not self._problem() else {}
        # Masking very short values would garble every message.
        found = {value for name, value in properties.items() if is_secret(name) and len(value) >= 6}
        return super()._secrets() | found | url_secrets(properties.get("uri", ""))

    def _lake(self) -> Lake:
        require("pyiceberg", "iceberg")
        from ketl.load.lakes.iceberg import IcebergLake

        properties, catalog = self._properties, self.catalog
        given = None if isinstance(catalog, str | Mapping) else catalog
        return IcebergLake(properties.pop("name", None), properties, given)
