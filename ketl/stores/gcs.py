"""Google Cloud Storage."""

import base64
from typing import Any

from aiohttp import ClientTimeout
from fsspec.asyn import sync

# The default class is experimental, and asks a second service over gRPC about each bucket.
from gcsfs.core import GCSFileSystem
from gcsfs.retry import retry_request

from ketl.stores.entry import Entry

_ATTEMPTS = 3
_SILENCE = 30


def _with_fewer_attempts(method: str) -> Any:
    return retry_request(getattr(GCSFileSystem, method).__wrapped__, retries=_ATTEMPTS)


class FileSystem(GCSFileSystem):  # type: ignore[misc]
    flat = True
    # With gcsfs's six attempts of a minute, a silent server would hold a run for seven.
    _request = _with_fewer_attempts("_request")
    _get_file_request = _with_fewer_attempts("_get_file_request")

    def __init__(self, **options: Any) -> None:
        if "timeout" not in (options.get("session_kwargs") or {}):
            silence = ClientTimeout(sock_connect=_SILENCE, sock_read=_SILENCE)
            options.setdefault("requests_timeout", silence)
        super().__init__(**options)

    def entries(self, folder: str, prefix: str, deep: bool = False) -> list[Entry]:
        delimiter = "" if deep else "/"
        found, _ = sync(
            self.loop, self._do_list_objects, folder, delimiter=delimiter, prefix=prefix
        )
        return [_entry(info) for info in found]

    async def _get_file(self, rpath: str, lpath: str, **options: Any) -> None:
        # One request, where the default first asks twice about the object's size.
        await super()._get_file(rpath, lpath, **{"concurrency": 1, **options})

    def entry(self, path: str) -> Entry:
        return _entry(sync(self.loop, self._get_object, path))

    def delete_version(self, entry: Entry) -> bool:
        bucket, key, _ = self.split_path(entry.path)
        try:
            self.call("DELETE", "b/{}/o/{}", bucket, key, ifGenerationMatch=entry.generation)
        except FileExistsError:  # gcsfs's word for a condition that has failed.
            return False
        return True


def _entry(info: dict[str, Any]) -> Entry:
    if info["name"].endswith("/"):
        return Entry(info["name"], folder=True)
    modified = time.timestamp() if (time := info.get("mtime")) else None
    generation = info.get("generation")
    # A composed object has no MD5.
    tag = base64.b64decode(info.get("md5Hash") or "").hex() or generation
    gzipped = info.get("contentEncoding") == "gzip"
    return Entry(info["name"], False, info["size"], modified, tag, gzipped, generation)
