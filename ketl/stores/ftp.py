"""FTP, and FTPS with the server's certificate verified."""

import ftplib
import posixpath
import re
import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from fsspec.implementations.ftp import FTPFileSystem

from ketl.stores.entry import Entry, join

_UNKNOWN_COMMAND = ("500", "502")
# Some servers end a listing with code 226, for success, and admit only in words that it was none.
_INCOMPLETE = re.compile(r"failed to|unable to|permission denied|truncated", re.IGNORECASE)


class _Plain(ftplib.FTP):
    def retrlines(self, cmd: str, callback: Any = None) -> str:
        reply = super().retrlines(cmd, callback)
        if _INCOMPLETE.search(reply):
            raise PermissionError(reply)
        return reply


class _Secure(_Plain, ftplib.FTP_TLS):
    implicit = False

    def getresp(self) -> str:
        if self.implicit and self.sock and not isinstance(self.sock, ssl.SSLSocket):
            # Even the greeting is encrypted.
            self.sock = self.context.wrap_socket(self.sock, server_hostname=self.host)
            self.file = self.sock.makefile("r", encoding=self.encoding)
        return super().getresp()

    def ntransfercmd(self, cmd: str, rest: Any = None) -> tuple[socket.socket, int | None]:
        # Many servers take a data connection only if it resumes the login's TLS session.
        plain, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        session = getattr(self.sock, "session", None)
        return self.context.wrap_socket(plain, server_hostname=self.host, session=session), size


class FileSystem(FTPFileSystem):  # type: ignore[misc]
    def __init__(self, host: str, ca_file: str | None = None, **options: Any) -> None:
        self.ca_file = ca_file
        self.ftp = _Plain()
        if isinstance(options.get("tls"), str):
            options.setdefault("port", 990)
        super().__init__(host, **options)

    def _connect(self) -> None:
        if self.tls:
            self.ftp = _Secure(context=ssl.create_default_context(cafile=self.ca_file))
            self.ftp.implicit = isinstance(self.tls, str) or self.port == 990
        else:
            self.ftp = _Plain()
        self.ftp.encoding = self.encoding
        self.ftp.connect(self.host, int(self.port), self.timeout)
        self.ftp.login(*self.cred)
        if isinstance(self.ftp, _Secure):
            self.ftp.prot_p()

    def close(self) -> None:
        # Closing alone would wait for a thread that is reading from a silent server.
        if self.ftp.sock:
            with suppress(OSError):
                self.ftp.sock.shutdown(socket.SHUT_RDWR)
        self.ftp.close()

    def entries(self, folder: str, prefix: str = "") -> list[Entry]:
        # From inside the folder, since some servers take an argument for a glob.
        if not self._enter(folder):
            raise FileNotFoundError(folder)
        try:
            listed = list(self.ftp.mlsd())
        except ftplib.error_perm as error:
            if not str(error).startswith(_UNKNOWN_COMMAND):
                raise PermissionError(str(error)) from error
            # The layout of LIST differs by server, so each name is asked about instead.
            listed = [(name, {}) for name in self.ftp.nlst()]
        found = []
        for name, facts in listed:
            name, kind = posixpath.basename(name), facts.get("type", "").lower()
            if name in ("", ".", "..") or kind in ("cdir", "pdir") or not name.startswith(prefix):
                continue
            path = join(folder, name)
            if kind == "dir":
                found.append(Entry(path, folder=True))
            elif kind == "file" and {"size", "modify"} <= facts.keys():
                found.append(Entry(path, False, int(facts["size"]), _time(facts["modify"])))
            elif "link" not in kind or not self._enter(path):
                try:
                    found.append(self.entry(path))
                except FileNotFoundError:
                    # It is listed, so it must not pass for vanished. Fetching it will say more.
                    found.append(Entry(path))
        return found

    def entry(self, path: str) -> Entry:
        self.ftp.voidcmd("TYPE I")
        try:
            size = self.ftp.size(path)
        except ftplib.error_perm as error:
            if self._enter(path):
                return Entry(path, folder=True)
            if not str(error).startswith(_UNKNOWN_COMMAND):
                raise FileNotFoundError(path) from error
            size = None
        try:
            return Entry(path, False, size, _time(self.ftp.voidcmd(f"MDTM {path}")[4:]))
        except ftplib.error_perm:
            return Entry(path, False, size)

    def _enter(self, folder: str) -> bool:
        try:
            self.ftp.cwd(folder)
        except ftplib.error_perm:
            return False
        return True

    # fsspec's versions of these list the whole folder for each file, or hide a refusal.

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        return _info(self.entry(self._strip_protocol(path)))

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        entry = self.entry(self._strip_protocol(path))
        found = self.entries(entry.path) if entry.folder else [entry]
        return [_info(entry) if detail else entry.path for entry in found]

    def get_file(self, rpath: str, lpath: str, **kwargs: Any) -> None:
        with open(lpath, "wb") as target:
            try:
                self.ftp.retrbinary(f"RETR {rpath}", target.write, self.blocksize)
            except ftplib.error_perm as error:
                raise PermissionError(str(error)) from error

    def put_file(self, lpath: str, rpath: str, **kwargs: Any) -> None:
        self.makedirs(self._parent(rpath), exist_ok=True)
        with open(lpath, "rb") as content:
            self.ftp.storbinary(f"STOR {rpath}", content, self.blocksize)


def _time(text: str) -> float | None:
    try:
        return datetime.strptime(text[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def _info(entry: Entry) -> dict[str, Any]:
    kind = "directory" if entry.folder else "file"
    return {"name": entry.path, "type": kind, "size": entry.size or 0, "mtime": entry.modified}
