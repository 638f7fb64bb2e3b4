"""The Databricks File System, over its REST API."""

import json
from typing import Any

from fsspec.implementations.dbfs import DatabricksException, DatabricksFileSystem
from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter

from ketl.errors import DefinitionError
from ketl.stores.entry import Entry

# The most that one call may read.
_BLOCK = 2**20


class _Adapter(HTTPAdapter):
    """Adds what fsspec has no option for."""

    options: dict[str, Any]

    def send(self, request: PreparedRequest, *args: Any, **kwargs: Any) -> Response:
        # The API documents a query for a GET, where fsspec sends a body.
        if request.method == "GET" and isinstance(request.body, bytes):
            request.prepare_url(request.url, json.loads(request.body))
            request.body = None
            del request.headers["Content-Length"]
        return super().send(request, *args, **kwargs | self.options)


class FileSystem(DatabricksFileSystem):  # type: ignore[misc]
    cachable = False

    def __init__(
        self,
        instance: str = "",
        token: str = "",
        ca_file: str | None = None,
        timeout: float = 90,
        **options: Any,
    ) -> None:
        if not instance or not token:
            raise DefinitionError(
                "A dbfs:// URL needs `instance`, the workspace's host, and `token` "
                "in `storage_options`."
            )
        super().__init__(instance.removeprefix("https://").rstrip("/"), token.strip(), **options)
        adapter = _Adapter(max_retries=self.retries.new(total=5, connect=2, other=0))
        adapter.options = {"timeout": timeout} | ({"verify": str(ca_file)} if ca_file else {})
        self.session.mount("https://", adapter)

    def close(self) -> None:
        self.session.close()

    def entries(self, folder: str, prefix: str = "") -> list[Entry]:
        # Not `ls`, which leaves out the time.
        found = [_entry(info) for info in self._ask("list", folder).get("files", [])]
        if [entry.path for entry in found] == [folder]:
            raise NotADirectoryError(folder)
        return found

    def entry(self, path: str) -> Entry:
        return _entry(self._ask("get-status", path))

    def get_file(self, rpath: str, lpath: str, **kwargs: Any) -> None:
        size = self.entry(rpath).size or 0
        with open(lpath, "wb") as target:
            while (at := target.tell()) < size:
                if not target.write(self._get_data(rpath, at, min(at + _BLOCK, size))):
                    break

    def _ask(self, endpoint: str, path: str) -> Any:
        try:
            return self._send_to_api("get", endpoint, {"path": path})
        except DatabricksException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                raise FileNotFoundError(path) from error
            raise


def _entry(info: dict[str, Any]) -> Entry:
    modified = info.get("modification_time", 0) / 1000 or None
    return Entry(info["path"], info.get("is_dir", False), info.get("file_size", 0), modified)
