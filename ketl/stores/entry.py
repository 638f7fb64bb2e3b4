"""What the filesystems in this package say of a file, beyond fsspec's own methods.

Each has `entry(path)`, and `entries(folder, prefix)` for the names in a folder that may start
with a prefix. One that is `flat` also takes `deep=True`. Both raise if they cannot tell.

One that is `flat` cannot rename, so it has `delete_version(entry)`, which in one step deletes an
object only if it is still that version, and says whether it was.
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
    # What the store calls this write of it, if that is not the tag.
    generation: str | None = None


def join(folder: str, name: str) -> str:
    return f"{folder.removesuffix('/')}/{name}" if name else folder
