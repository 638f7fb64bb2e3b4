"""SFTP, with the server's host key verified."""

import os
import stat
from contextlib import suppress
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from ketl.stores.entry import Entry, join

_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts", "~/.ssh/known_hosts")


class FileSystem(SFTPFileSystem):  # type: ignore[misc]
    cachable = False

    def __init__(self, host: str, known_hosts: str | None = None, **options: Any) -> None:
        self.known_hosts = known_hosts
        options.pop("use_listings_cache", None)
        options["host_key_policy"] = options.get("host_key_policy") or "reject"
        super().__init__(host, **{"timeout": 30, **options})

    def _connect(self) -> None:
        self.client = paramiko.SSHClient()
        for name in [self.known_hosts] if self.known_hosts else _KNOWN_HOSTS:
            if os.path.exists(path := os.path.expanduser(name)) or self.known_hosts:
                self.client.load_system_host_keys(path)
        self.client.set_missing_host_key_policy(self.host_key_policy)
        try:
            self.client.connect(self.host, **self.ssh_kwargs)
            self.ftp = self.client.open_sftp()
        except BaseException:
            self.client.close()
            raise
        self.ftp.get_channel().settimeout(self.ssh_kwargs["timeout"])

    def close(self) -> None:
        self.client.close()

    def entries(self, folder: str, prefix: str = "") -> list[Entry]:
        found = []
        for facts in self.ftp.listdir_attr(folder):
            path = join(folder, facts.filename)
            if stat.S_ISDIR(facts.st_mode) or stat.S_ISREG(facts.st_mode):
                found.append(_entry(path, facts))
            elif stat.S_ISLNK(facts.st_mode):
                # A link to a folder is not followed, since it may lead in a circle.
                with suppress(FileNotFoundError):
                    if not (target := self.entry(path)).folder:
                        found.append(target)
        return found

    def entry(self, path: str) -> Entry:
        return _entry(path, self.ftp.stat(path))

    def get_file(self, rpath: str, lpath: str, **kwargs: Any) -> None:
        self.ftp.get(self._strip_protocol(rpath), lpath)


def _entry(path: str, facts: Any) -> Entry:
    return Entry(path, stat.S_ISDIR(facts.st_mode), facts.st_size, facts.st_mtime)
