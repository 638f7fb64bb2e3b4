"""Google Cloud Storage."""

import base64
from typing import Any

from fsspec.asyn import sync

# The default class is experimental, and asks a second service over gRPC about each bucket.
from gcsfs.core import GCSFileSystem

from ketl.stores.entry import Entry


class FileSystem(GCSFileSystem):  # type: ignore[misc]
    flat = True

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


def _entry(info: dict[str, Any]) -> Entry:
    if info["name"].endswith("/"):
        return Entry(info["name"], folder=True)
    time = info.get("mtime")
    # A composed object has no MD5.
    tag = base64.b64decode(info.get("md5Hash") or "").hex() or info.get("generation")
    gzipped = info.get("contentEncoding") == "gzip"
    return Entry(info["name"], False, info["size"], time and time.timestamp(), tag, gzipped)
