"""Amazon S3 and the stores that speak its protocol."""

from contextlib import suppress
from typing import Any

from fsspec.asyn import sync
from s3fs import S3FileSystem

from ketl.errors import SourceError
from ketl.stores.entry import Entry


class FileSystem(S3FileSystem):  # type: ignore[misc]
    flat = True
    # A kept instance would outlive the environment that its credentials came from.
    cachable = False
    # botocore retries each of these attempts five times.
    retries = 2

    def __init__(
        self, region: str = "", region_name: str = "", write_once: bool = False, **options: Any
    ) -> None:
        """`write_once` is the user's word that no object is ever overwritten."""
        self._write_once = write_once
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
        bucket, key, _ = self.split_path(path)
        if key:
            # `info` leaves out the encoding.
            with suppress(FileNotFoundError):
                head = self.call_s3("head_object", self.kwargs, Bucket=bucket, Key=key)
                return _entry({**head, "name": path, "type": "file", "size": head["ContentLength"]})
        return _entry(self.info(path, refresh=True))

    def delete_version(self, entry: Entry) -> bool:
        bucket, key, _ = self.split_path(entry.path)
        condition = {} if self._write_once else {"IfMatch": f'"{entry.tag}"'}
        try:
            self.call_s3("delete_object", Bucket=bucket, Key=key, **condition)
        except OSError as error:
            reply = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
            if reply.get("HTTPStatusCode") in (409, 412):
                return False
            raise
        return True

    def check_deletes(self, copy: Entry) -> None:
        """Some stores, such as MinIO, ignore the condition. A spare copy shows that at no risk."""
        with suppress(PermissionError):
            if not self._write_once and self.delete_version(copy._replace(tag="0" * 32)):
                raise SourceError(
                    f"{copy.path} was not archived: this store ignores `If-Match` on a delete, so "
                    "an object that is overwritten just then would be lost. If none ever is, put "
                    "write_once=True in `storage_options`."
                )


def _entry(info: dict[str, Any]) -> Entry:
    if info["type"] != "file" or info["name"].endswith("/"):
        return Entry(info["name"], folder=True)
    modified = time.timestamp() if (time := info.get("LastModified")) else None
    tag = info.get("ETag", "").strip('"') or None
    gzipped = info.get("ContentEncoding") == "gzip"
    return Entry(info["name"], False, info["size"], modified, tag, gzipped)
