"""Amazon S3 and the stores that speak its protocol."""

from typing import Any

from fsspec.asyn import sync
from s3fs import S3FileSystem

from ketl.stores.entry import Entry


class FileSystem(S3FileSystem):  # type: ignore[misc]
    flat = True
    # A kept instance would outlive the environment that its credentials came from.
    cachable = False
    # botocore retries each of these attempts five times.
    retries = 2

    def __init__(self, region: str = "", region_name: str = "", **options: Any) -> None:
        if region := region or region_name:
            options["client_kwargs"] = {"region_name": region, **options.get("client_kwargs", {})}
        super().__init__(**options)

    def split_path(self, path: str) -> tuple[str, str, str | None]:
        bucket, key, version = super().split_path(path)
        _, mark, rest = path.partition("?versionId=")
        return (bucket, key, version) if self.version_aware else (bucket, key + mark + rest, None)

    def entries(self, folder: str, prefix: str, deep: bool = False) -> list[Entry]:
        found = sync(self.loop, self._lsdir, folder, delimiter="" if deep else "/", prefix=prefix)
        return [_entry(info) for info in found]

    def entry(self, path: str) -> Entry:
        return _entry(self.info(path, refresh=True))


def _entry(info: dict[str, Any]) -> Entry:
    if info["type"] != "file" or info["name"].endswith("/"):
        return Entry(info["name"], folder=True)
    time = info.get("LastModified")
    tag = info.get("ETag", "").strip('"') or None
    return Entry(info["name"], False, info["size"], time.timestamp() if time else None, tag)
