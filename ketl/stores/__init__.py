"""fsspec filesystems that verify their servers, take names literally and keep no listings.

Another package adds a scheme with an entry point in the group `ketl.stores`.
"""

import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

from ketl.errors import DefinitionError, SourceError, require
from ketl.redact import public_url
from ketl.stores.entry import Entry

__all__ = ["Entry", "open_filesystem", "path_of", "server_of", "without_password"]

# A scheme's module in this package, and the driver that the extra of the same name brings.
_BUCKETS = {
    **dict.fromkeys(("s3", "s3a"), ("s3", "s3fs")),
    **dict.fromkeys(("gs", "gcs"), ("gcs", "gcsfs")),
    **dict.fromkeys(("az", "abfs", "abfss"), ("azure", "adlfs")),
}
_HOSTS = ("ftp", "ftps", "sftp", "ssh")


def open_filesystem(url: str, storage_options: Mapping[str, Any] | None = None) -> tuple[Any, str]:
    """The filesystem that holds a URL, and the URL's path in it.

    An FTP or SFTP filesystem is one connection: use it from one thread at a time, and `close` it.
    """
    scheme, authority, _ = _split(url)
    options = {"use_listings_cache": False, **(storage_options or {})}
    for name in ("ca_file", "known_hosts", "key_filename"):
        if options.get(name) and isinstance(options[name], str | os.PathLike):
            options[name] = os.path.expanduser(options[name])
            if not os.path.exists(options[name]):
                raise SourceError(
                    f"`{name}` in `storage_options` names no file on this machine. "
                    "Check its path and the working folder."
                )
    if scheme in _BUCKETS:
        extra, driver = _BUCKETS[scheme]
        if ":" in authority:
            raise DefinitionError(
                f"A {scheme}:// URL starts with a bucket's name, but this one has a password or "
                "a port there. Put credentials and endpoints in `storage_options`."
            )
        require(driver, extra)
        if extra == "azure" and "@" in authority:
            options.setdefault("account_name", authority.partition("@")[2].partition(".")[0])
        kind = require(f"{__name__}.{extra}", extra).FileSystem
    elif scheme in ("ftp", "ftps"):
        from ketl.stores import ftp

        kind = ftp.FileSystem
        options = _login(scheme, authority) | options
        options["tls"] = options.get("tls") or scheme == "ftps"
    elif scheme in ("sftp", "ssh"):
        require("paramiko", "sftp")
        from ketl.stores import sftp

        kind = sftp.FileSystem
        options = _login(scheme, authority) | options
    elif scheme == "dbfs":
        from ketl.stores import dbfs

        kind = dbfs.FileSystem
    elif "::" in url:
        import fsspec

        # A chain of filesystems, such as a cache in front of another.
        filesystem, path = fsspec.url_to_fs(url, **options)
        return filesystem, path
    else:
        kind = _other_class(url)
        options = kind._get_kwargs_from_urls(url) | options
    return kind(**options), path_of(url)


def path_of(url: str) -> str:
    """A URL's path in its filesystem. Nothing is decoded: `%`, `?` and `#` are part of a name."""
    scheme, authority, path = _split(url)
    if scheme in _BUCKETS:
        return f"{authority.partition('@')[0]}/{path}".rstrip("/")
    if scheme in _HOSTS:
        return "/" + path.strip("/")
    if scheme == "dbfs":
        return "/" + f"{authority}/{path}".strip("/")
    return str(_other_class(url)._strip_protocol(url))


def server_of(url: str) -> tuple[str, str]:
    """What two URLs must share for one's credentials to be used on the other."""
    scheme, authority, _ = _split(url)
    if scheme in _BUCKETS:
        return _BUCKETS[scheme][0], authority.partition("@")[2]
    return scheme, "" if scheme == "dbfs" else authority.rpartition("@")[2]


def without_password(url: str) -> str:
    return re.sub(r"://[^/]*:[^/]*@", "://", url, count=1)


def _split(url: str) -> tuple[str, str, str]:
    scheme, found, rest = url.partition("://")
    authority, _, path = rest.partition("/")
    return scheme.lower() if found else "file", authority, path


def _login(scheme: str, authority: str) -> dict[str, Any]:
    user, _, address = authority.rpartition("@")
    username, _, password = user.partition(":")
    try:
        parts = urlsplit(f"//{address}")
        found = {"host": parts.hostname, "port": parts.port}
    except ValueError:
        # What stands in the port's place may be half of a password.
        raise DefinitionError(
            f"Expected {scheme}://user:password@host:port/path, but the port is not a number. "
            "Write a / in the password as %2F, or put the password in `storage_options`."
        ) from None
    found |= {"username": unquote(username), "password": unquote(password)}
    return {name: value for name, value in found.items() if value}


def _other_class(url: str) -> Any:
    """The filesystem that another package has registered with ketl, or else with fsspec."""
    import fsspec

    scheme, registered = _split(url)[0], _registered()
    try:
        if scheme in registered:
            return registered[scheme].load()
        return fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError) as error:
        known = sorted({*_BUCKETS, *_HOSTS, *registered, "dbfs", "file", "http", "https"})
        raise DefinitionError(
            f"{public_url(url)} cannot be opened: {error}. "
            f"ketl's own schemes are {', '.join(known)}."
        ) from None


@cache
def _registered() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="ketl.stores")}
