"""A source with `archive_to`, whose files lie either in its folder or in its archive."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from ketl.errors import SourceError
from ketl.files import RemoteFile
from ketl.redact import public_url
from ketl.sources.local import LocalTransport, local_path
from ketl.sources.selection import Selection, matcher
from ketl.sources.transport import FolderTransport, is_same_version
from ketl.stores import path_of, server_of, without_password

# In the archive, for the versions that later files of the same name displaced. No source lists it.
_EARLIER = "_ketl_earlier"
# How the file's name starts that says whose archive it is. The name alone tells, so that listing
# is enough, and two claims that are made at once both show.
_CLAIM = "_ketl_source_"


def folder_transport(
    url: str, options: Mapping[str, Any], missing_ok: bool = False
) -> FolderTransport:
    if (path := local_path(url)) is not None:
        return LocalTransport(path, missing_ok)
    from ketl.sources.store import StoreTransport

    return StoreTransport(url, options, missing_ok)


def place_of(url: str) -> tuple[tuple[str, str], str]:
    """A folder's server, and its path there with a slash at the end."""
    if (path := local_path(url)) is not None:
        return ("file", ""), os.path.realpath(path).replace(os.sep, "/").rstrip("/") + "/"
    return server_of(url), posixpath.normpath(path_of(url)).rstrip("/") + "/"


def overlap(one: str, other: str) -> bool:
    """Whether two folders are the same, or one lies in the other."""
    (server, path), (other_server, other_path) = place_of(one), place_of(other)
    return server == other_server and (path.startswith(other_path) or other_path.startswith(path))


def is_archived(remote: RemoteFile) -> bool:
    """For a file of a source that has an archive."""
    return bool(remote.url)


def _claims(files: Iterable[RemoteFile]) -> set[str]:
    return {file.path for file in files if file.path.rpartition("/")[2].startswith(_CLAIM)}


@dataclass(frozen=True)
class Inbox:
    url: str
    archive_to: str
    options: Mapping[str, Any]

    def with_archived(
        self, transport: FolderTransport, listed: Mapping[str, RemoteFile], selection: Selection
    ) -> dict[str, RemoteFile]:
        """Add the archive's files to the folder's, which are their later versions.

        The folder is listed first, so that a file which moves meanwhile is seen.
        """
        if transport.single or any(remote.url for remote in listed.values()):
            raise SourceError(
                "`archive_to` needs a `url` that is a folder. Put the file's name in `paths`."
            )
        found, claims = {}, set()
        with self._opened() as archive:
            for glob in selection.globs:
                matches = matcher(glob)
                for remote in (files := list(archive.walk(glob))):
                    if matches(remote.path) and selection.is_data(remote.path):
                        found[remote.path] = replace(remote, url=self._in_archive(remote.path))
                claims |= _claims(files)
            self._is_claimed(claims or _claims(archive.walk(f"{_CLAIM}*")))
        found |= listed
        for path in selection.paths:
            archived = RemoteFile(path, url=self._in_archive(path))
            found[path] = transport.stat(listed[path]) or transport.stat(archived) or listed[path]
        return found

    def claim(self) -> None:
        """Mark the archive as this folder's. Call it before any file moves there."""
        with self._opened() as archive:
            if not self._is_claimed(_claims(archive.walk(f"{_CLAIM}*"))):
                note = f"This is ketl's archive of {public_url(self.url)}\n"
                mark = RemoteFile(self._claim, url=self._in_archive(self._claim))
                archive.write(mark, note.encode())
                self._is_claimed(_claims(archive.walk(f"{_CLAIM}*")))

    @property
    def _claim(self) -> str:
        # The two folders may move together.
        way = posixpath.relpath(*(f"/{place_of(url)[1]}" for url in (self.url, self.archive_to)))
        return _CLAIM + hashlib.sha256(os.fsencode(way)).hexdigest()[:12]

    def _is_claimed(self, claims: set[str]) -> bool:
        if others := claims - {self._claim}:
            raise SourceError(
                f"{public_url(self.archive_to)} has the archive of another folder, which "
                f"{min(others)} there names, so each would load the files of the other. Give "
                f"{public_url(self.url)} an `archive_to` of its own. If that folder has only "
                "moved, delete that file."
            )
        return bool(claims)

    def _opened(self) -> AbstractContextManager[FolderTransport]:
        return closing(folder_transport(self.archive_to, self.options, missing_ok=True))

    def archive(self, transport: FolderTransport, listed: RemoteFile) -> bool:
        """Move a file, unless it has been written or has gone since it was listed."""
        if not (now := transport.stat(listed)) or not is_same_version(listed, now):
            return False
        target = RemoteFile(listed.path, url=self._in_archive(listed.path))
        there = transport.stat(target)
        if there and not transport.are_equal(now, there):
            moment = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
            aside = self._in_archive(f"{_EARLIER}/{moment}/{listed.path}")
            if not transport.move(there, RemoteFile(listed.path, url=aside)):
                return False
        return transport.move(now, target)

    def _in_archive(self, path: str) -> str:
        folder = local_path(self.archive_to) or without_password(self.archive_to)
        return f"{folder.removesuffix('/')}/{path}"
