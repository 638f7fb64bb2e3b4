"""Putting a file in place, whether a store has folders or only keys."""

import os
from typing import Any

_KEYED = {"s3", "gs", "gcs", "abfs", "az"}


def protocols(filesystem: Any) -> set[str]:
    protocol = filesystem.protocol
    return {protocol} if isinstance(protocol, str) else set(protocol)


def is_object_store(filesystem: Any) -> bool:
    """Whether it has no folders and no renaming, and shows an object only once it is whole."""
    return bool(protocols(filesystem) & _KEYED)


def make_parent(filesystem: Any, path: str) -> None:
    # On an object store this would try to create the bucket.
    if not is_object_store(filesystem):
        filesystem.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)


def move_file(filesystem: Any, source: str, target: str) -> None:
    """Replace `target` in one step. Neither path is taken for a glob, as `mv` may take it."""
    if "file" in protocols(filesystem):
        os.replace(source, target)
    elif protocols(filesystem) & {"ftp", "sftp"}:
        filesystem.mv(source, target)
    elif "dbfs" in protocols(filesystem):
        # It cannot copy, and refuses to move onto a file.
        if filesystem.exists(target):
            filesystem.rm(target)
        filesystem.mv(source, target)
    else:
        filesystem.cp_file(source, target)
        filesystem.rm_file(source)
