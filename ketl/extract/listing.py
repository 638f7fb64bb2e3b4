"""What a run found at one source."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ketl.errors import KetlError
from ketl.files import CachedFile, RemoteFile
from ketl.sources.source import Source


@dataclass
class Listing:
    """One source, as one extractor sees it."""

    # None if the API failed before it named its sources.
    source: Source | None
    # The first part of its files' identity: the URL as written, less secrets.
    url: str
    # The absolute folder that a local URL means, or else `url`.
    origin: str
    # Whether the definition would take this file, and this member of it, if it were there.
    selects: Callable[[RemoteFile, str], bool] = lambda remote, member: False
    # Why the source could not be listed.
    error: KetlError | None = None
    # What the source matched, whether or not the extractor went on to select it.
    matched: list[RemoteFile] = field(default_factory=list)
    # The selected files and members, local and current.
    files: list[CachedFile] = field(default_factory=list)
    failed: list[tuple[RemoteFile, KetlError]] = field(default_factory=list)
    # Selected, but left out of this run by `where`.
    skipped: list[RemoteFile] = field(default_factory=list)
    # Files whose marker has not appeared.
    waiting: list[RemoteFile] = field(default_factory=list)
    # Paths that were seen and matched nothing.
    unmatched: list[str] = field(default_factory=list)
    # The source takes only its newest match, which replaces any other that it `selects`.
    newest_only: bool = False
    # Run-time batches: earlier ones never count as missing.
    accumulates: bool = False
    # How many files this run transferred.
    downloads: int = 0
