"""Azure Blob Storage, with or without a hierarchical namespace."""

from typing import Any

from adlfs import AzureBlobFileSystem
from azure.core import MatchConditions
from azure.core.exceptions import ResourceModifiedError, ResourceNotFoundError
from fsspec.asyn import sync

from ketl.stores.entry import Entry, join


class FileSystem(AzureBlobFileSystem):  # type: ignore[misc]
    flat = True

    def do_connect(self) -> None:
        super().do_connect()
        # The client's own waits start at 15 seconds.
        policy = self.service_client._config.retry_policy
        policy.initial_backoff, policy.increment_base, policy.random_jitter_range = 0, 2, 1

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        # adlfs parses a bare path as a URL too, which moves or drops a `?` or `#`.
        if isinstance(path, str) and not path.startswith(("az://", "abfs://", "abfss://")):
            return path.lstrip("/")
        return super()._strip_protocol(path)

    def split_path(self, path: str, *args: Any, **kwargs: Any) -> tuple[str, str, str | None]:
        bucket, key, version = super().split_path(path, *args, **kwargs)
        _, mark, rest = path.partition("?versionid=")
        return (bucket, key, version) if self.version_aware else (bucket, key + mark + rest, None)

    def entries(self, folder: str, prefix: str, deep: bool = False) -> list[Entry]:
        # Not `find`, which takes a missing container for an empty one.
        container, _, start = (join(folder, prefix) if prefix else f"{folder}/").partition("/")

        async def listed() -> list[Entry]:
            async with self.service_client.get_container_client(container) as client:
                pages = client.list_blobs if deep else client.walk_blobs
                blobs = pages(
                    name_starts_with=start or None, include=["metadata"], results_per_page=1000
                )
                files = [blob async for blob in blobs if not blob.name.endswith("/")]
            return [_entry(info) for info in await self._details(files)]

        try:
            return list(sync(self.loop, listed))
        except ResourceNotFoundError as error:
            raise FileNotFoundError(container) from error

    def entry(self, path: str) -> Entry:
        return _entry(self.info(path, refresh=True))

    def delete_version(self, entry: Entry) -> bool:
        container, name, _ = self.split_path(entry.path)

        async def delete() -> None:
            unchanged = MatchConditions.IfNotModified
            async with self.service_client.get_container_client(container) as client:
                await client.delete_blob(name, etag=entry.tag, match_condition=unchanged)

        try:
            sync(self.loop, delete)
        except ResourceModifiedError:
            return False
        return True


def _entry(info: dict[str, Any]) -> Entry:
    if info["type"] != "file":
        return Entry(info["name"], folder=True)
    time, settings = info["last_modified"].timestamp(), info.get("content_settings")
    gzipped = getattr(settings, "content_encoding", None) == "gzip"
    return Entry(info["name"], False, info["size"], time, info["etag"], gzipped)
