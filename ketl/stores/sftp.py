"""SFTP, with the server's host key verified."""

import os
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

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
        given = [self.known_hosts] if self.known_hosts else []
        files = given or filter(os.path.exists, map(os.path.expanduser, _KNOWN_HOSTS))
        # A later key replaces an earlier one, and the first should win.
        for host, key in reversed(_trusted_keys(files)):
            self.client.get_host_keys().add(host, key.get_name(), key)
        self.client.set_missing_host_key_policy(self.host_key_policy)
        timeout = self.ssh_kwargs["timeout"]
        # paramiko would wait for ever for the server to start its SFTP service.
        give_up = threading.Timer(timeout, self.client.close)
        give_up.daemon = True
        try:
            self.client.connect(self.host, **{"banner_timeout": timeout, **self.ssh_kwargs})
            give_up.start()
            self.ftp = self.client.open_sftp()
        except BaseException:
            self.client.close()
            raise
        finally:
            give_up.cancel()
        self.ftp.get_channel().settimeout(timeout)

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


def _trusted_keys(files: Iterable[str]) -> list[tuple[str, Any]]:
    """Hosts and their keys. paramiko's own reader fails at a line with a marker, or a bad one."""
    known, revoked = [], []
    for file in files:
        for line in Path(file).read_text(errors="replace").splitlines():
            words = line.split()
            marker = words.pop(0) if words and words[0].startswith(("@", "#")) else ""
            with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                entry = HostKeyEntry.from_line(" ".join(words))
                if entry and not marker:
                    known += [(host, entry.key) for host in entry.hostnames]
                elif entry and marker == "@revoked":
                    revoked.append(entry.key)
    return [(host, key) for host, key in known if key not in revoked]


def _entry(path: str, facts: Any) -> Entry:
    return Entry(path, stat.S_ISDIR(facts.st_mode), facts.st_size, facts.st_mtime)
