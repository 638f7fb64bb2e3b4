"""What the filesystems in this package say of a file, beyond fsspec's own methods.

Each has `entry(path)`, and `entries(folder, prefix)` for the names in a folder that may start
with a prefix. One that is `flat` also takes `deep=True`. Both raise if they cannot tell.
"""

from typing import NamedTuple


class Entry(NamedTuple):
    path: str
    folder: bool = False
    size: int | None = None
    # Seconds since 1970, by the server's clock.
    modified: float | None = None
    # Changes whenever the content does.
    tag: str | None = None
    # It is stored with `Content-Encoding: gzip`, so a client may unpack it on the way.
    gzipped: bool = False


def join(folder: str, name: str) -> str:
    return f"{folder.removesuffix('/')}/{name}" if name else folder
