"""Real servers for each store, on loopback, and a stand-in for DBFS.

The fixtures `s3`, `gcs`, `azure`, `ftp`, `ftps`, `sftp` and `dbfs` each give an empty place with
`url` (ending in a slash), `options`, `put(key, content)`, `delete(key)`, `get(key)`, `keys()`,
`downloads` (the keys whose content was sent) and `cut()`, which kills its connections for good.
"""

import asyncio
import base64
import json
import logging
import os
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from urllib.request import Request, urlopen

import pytest

from tests.support.needs import ROOT, absent, free_port

HOST = "127.0.0.1"
USER, PASSWORD = "reader", "s3cret/p@ss#word"
AZURE_KEY = base64.b64encode(b"a made-up key for the emulator").decode()


def background(work, *args):
    threading.Thread(target=work, args=args, daemon=True).start()


class Relay:
    """Passes connections on to a server, keeps what clients sent, and can be cut."""

    def __init__(self, port):
        self.sent = bytearray()
        self._listener = socket.create_server((HOST, 0), backlog=128)
        self._sockets = [self._listener]
        self.port = self._listener.getsockname()[1]
        background(self._accept, port)

    def _accept(self, port):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection((HOST, port))
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(end)
                background(self._pump, client, server, self.sent)
                background(self._pump, server, client, None)

    def _pump(self, source, sink, log):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if log is not None:
                    log += data
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def drop(self):
        """End the open connections, and accept new ones."""
        for end in self._sockets[1:]:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def cut(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.drop()


class Place:
    def __init__(self, request, port):
        self.name = f"b{uuid.uuid4().hex[:12]}"
        self.relay = Relay(port)
        self.endpoint = f"http://{HOST}:{self.relay.port}"
        self.cut = self.relay.cut
        request.addfinalizer(self.cut)

    def put(self, key, content):
        self._put(key, content.encode() if isinstance(content, str) else content)

    @property
    def requests(self):
        """For a store that speaks plain HTTP, each request's method and target."""
        return re.findall(r"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1", self.relay.sent.decode("l1"))

    def _fetched(self, pattern):
        found = (re.fullmatch(pattern, url) for method, url in self.requests if method == "GET")
        return [unquote(match[1]) for match in found if match]


class Folder(Place):
    """A place that a server keeps as a folder."""

    def __init__(self, request, server):
        super().__init__(request, server.port)
        self.server = server
        self.folder = server.folder / self.name
        self.folder.mkdir()

    def _put(self, key, content):
        (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / key).write_bytes(content)

    def get(self, key):
        return (self.folder / key).read_bytes()

    def delete(self, key):
        (self.folder / key).unlink()

    def keys(self):
        return sorted(
            str(p.relative_to(self.folder)) for p in self.folder.rglob("*") if p.is_file()
        )

    @property
    def downloads(self):
        found = (path.partition(f"/{self.name}/")[2] for path in self.server.sent)
        return [key for key in found if key]


@pytest.fixture(scope="session")
def s3_server():
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(HOST, 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    keys = {"aws_access_key_id": "made-up-key", "aws_secret_access_key": "made-up-secret"}
    client = boto3.client("s3", "us-east-1", endpoint_url=f"http://{HOST}:{port}", **keys)
    yield SimpleNamespace(port=port, client=client)
    server.stop()


class S3(Place):
    def __init__(self, request, server):
        super().__init__(request, server.port)
        self.client = server.client
        self.client.create_bucket(Bucket=self.name)
        self.url = f"s3://{self.name}/"
        self.options = {
            "key": "made-up-key",
            "secret": "made-up-secret",
            "endpoint_url": self.endpoint,
        }

    def _put(self, key, content):
        from moto.s3.models import s3_backends

        # Straight into the server's memory, which is many times quicker than a request.
        s3_backends["123456789012"]["aws"].put_object(self.name, key, content)

    def put_gzipped(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content, ContentEncoding="gzip")

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    @property
    def downloads(self):
        return self._fetched(rf"/{self.name}/([^?]+)")


@pytest.fixture
def s3(request, s3_server):
    return S3(request, s3_server)


@pytest.fixture(scope="session")
def gcs_server():
    from gcp_storage_emulator.server import Response, create_server

    write_file = Response.write_file

    def write_encoded(self, content, *args, **kwargs):
        # As Google does for a client that accepts gzip. The emulator only lists the encoding.
        if content in GCS.gzipped:
            self["Content-Encoding"] = "gzip"
        write_file(self, content, *args, **kwargs)

    port = free_port()
    with create_server(HOST, port, in_memory=True) as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Response, "write_file", write_encoded)
        # It would write its whole index out again for each object.
        server._storage._write_config_to_file = lambda: None
        yield port


class GCS(Place):
    gzipped = []

    def __init__(self, request, port):
        super().__init__(request, port)
        self._server = f"http://{HOST}:{port}"
        self._objects = f"/storage/v1/b/{self.name}/o"
        self._ask("POST", "/storage/v1/b?project=test", json.dumps({"name": self.name}).encode())
        self.url = f"gs://{self.name}/"
        self.options = {"token": "anon", "project": "test", "endpoint_url": self.endpoint}

    def _ask(self, method, path, content=None, kind="application/json"):
        request = Request(self._server + path, content, {"Content-Type": kind}, method=method)
        with urlopen(request) as reply:
            return reply.read()

    def _put(self, key, content):
        path = f"/upload{self._objects}?uploadType=media&name={quote(key, safe='')}"
        self._ask("POST", path, content, "application/octet-stream")

    def put_gzipped(self, key, content):
        self._put(key, content)
        self.gzipped.append(content)
        self._ask("PATCH", f"{self._objects}/{quote(key, safe='')}", b'{"contentEncoding": "gzip"}')

    def get(self, key):
        return self._ask("GET", f"/download{self._objects}/{quote(key, safe='')}?alt=media")

    def delete(self, key):
        self._ask("DELETE", f"{self._objects}/{quote(key, safe='')}")

    def keys(self):
        return [item["name"] for item in json.loads(self._ask("GET", self._objects))["items"]]

    @property
    def downloads(self):
        return self._fetched(rf"/download{self._objects}/([^?]+)\?.*")


@pytest.fixture
def gcs(request, gcs_server):
    return GCS(request, gcs_server)


@pytest.fixture(scope="session")
def azure_server(tmp_path_factory):
    places = f"{ROOT / '.tools/node_modules/.bin'}{os.pathsep}{os.environ['PATH']}"
    if not (program := shutil.which("azurite-blob", path=places)):
        absent("Azurite is not installed: npm install --prefix .tools azurite@3.35.0")
    port = free_port()
    flags = "--inMemoryPersistence --silent --skipApiVersionCheck --disableTelemetry"
    process = subprocess.Popen(
        [program, "--blobHost", HOST, "--blobPort", str(port), *flags.split()],
        cwd=tmp_path_factory.mktemp("azurite"),
        env={**os.environ, "AZURITE_ACCOUNTS": f"account:{AZURE_KEY}"},
        stdout=subprocess.PIPE,
        text=True,
    )
    with process:
        try:
            assert any("successfully listens" in line for line in process.stdout)
            yield port
        finally:
            process.kill()


class Azure(Place):
    def __init__(self, request, port):
        from azure.storage.blob import ContainerClient, generate_container_sas

        super().__init__(request, port)
        login = f"DefaultEndpointsProtocol=http;AccountName=account;AccountKey={AZURE_KEY}"
        direct = f"{login};BlobEndpoint=http://{HOST}:{port}/account"
        self.client = ContainerClient.from_connection_string(direct, self.name)
        self.client.create_container()
        self._signature = generate_container_sas(
            "account", self.name, AZURE_KEY, permission="cw", expiry="2999-01-01T00:00:00Z"
        )
        self.url = f"az://{self.name}/"
        self.options = {"connection_string": f"{login};BlobEndpoint={self.endpoint}/account"}

    def _put(self, key, content):
        # A plain request takes a fraction of the client's time.
        url = f"{self.client.url}/{quote(key)}?{self._signature}"
        headers = {"x-ms-blob-type": "BlockBlob", "Content-Type": "application/octet-stream"}
        urlopen(Request(url, content, headers, method="PUT")).close()

    def put_gzipped(self, key, content):
        from azure.storage.blob import ContentSettings

        settings = ContentSettings(content_encoding="gzip")
        self.client.upload_blob(key, content, content_settings=settings)

    def get(self, key):
        return self.client.download_blob(key).readall()

    def delete(self, key):
        self.client.delete_blob(key)

    def keys(self):
        return list(self.client.list_blob_names())

    @property
    def downloads(self):
        return self._fetched(rf"/account/{self.name}/([^?]+)")


@pytest.fixture
def azure(request, azure_server):
    return Azure(request, azure_server)


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A private authority's `ca_file`, and the `pem` of a server that it vouches for."""
    import trustme

    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return SimpleNamespace(ca_file=str(folder / "ca.pem"), pem=str(folder / "server.pem"))


@pytest.fixture(scope="session")
def ftp_server(tmp_path_factory, certificate):
    """Speaks FTP and FTPS. Commands in `unknown` are refused, as an old server would."""
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import TLS_FTPHandler
    from pyftpdlib.ioloop import IOLoop
    from pyftpdlib.servers import FTPServer

    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    logging.getLogger("pyftpdlib").propagate = False
    state = SimpleNamespace(folder=tmp_path_factory.mktemp("ftp"), sent=[], unknown=set())
    state.implicit = False

    class Handler(TLS_FTPHandler):
        certfile = certificate.pem
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0

        def handle(self):
            self.greeted = not state.implicit
            return super().handle() if self.greeted else self.secure_connection(self.ssl_context)

        def handle_ssl_established(self):
            if not self.greeted:
                super().handle()

        def process_command(self, command, *args, **kwargs):
            if command in state.unknown:
                return self.respond("500 Unknown command.")
            if command == "RETR":
                state.sent.append(args[0])
            return super().process_command(command, *args, **kwargs)

    Handler.authorizer.add_user(USER, PASSWORD, str(state.folder), perm="elradfmwMT")
    server = FTPServer((HOST, 0), Handler, ioloop=IOLoop())
    state.itself = server
    state.port, state.authorizer = server.address[1], Handler.authorizer
    background(lambda: server.serve_forever(timeout=0.1, handle_exit=False))
    yield state
    server.ioloop.call_later(0, server.close_all)


def _on_host(request, server, scheme, **options):
    place = Folder(request, server)
    login = f"{USER}:{quote(PASSWORD, safe='')}"
    place.url = f"{scheme}://{login}@{HOST}:{place.relay.port}/{place.name}/"
    place.options = options
    return place


@pytest.fixture
def ftp(request, ftp_server):
    yield _on_host(request, ftp_server, "ftp")
    ftp_server.unknown.clear()


@pytest.fixture
def ftps(request, ftp_server, certificate):
    return _on_host(request, ftp_server, "ftps", ca_file=certificate.ca_file)


@pytest.fixture
def vsftpd():
    """An anonymous server. It has `url` and `folder`."""
    if not (program := shutil.which("vsftpd", path=f"{os.environ['PATH']}:/usr/sbin")):
        absent("vsftpd is not installed")
    with tempfile.TemporaryDirectory() as name:
        top, port = Path(name), free_port()
        top.chmod(0o755)
        (folder := top / "files").mkdir()
        settings = {"listen": "YES", "listen_address": HOST, "listen_port": port}
        settings |= {"run_as_launching_user": "YES", "seccomp_sandbox": "NO"}
        (top / "conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        # Root could read any folder.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(top / "conf", user)
        with subprocess.Popen([program, top / "conf"], user=user, cwd=top) as server:
            try:
                while server.poll() is None:
                    with suppress(ConnectionRefusedError), socket.create_connection((HOST, port)):
                        break
                    time.sleep(0.02)
                yield SimpleNamespace(url=f"ftp://{HOST}:{port}{folder}/", folder=folder)
            finally:
                server.kill()


@pytest.fixture(scope="session")
def sftp_server(tmp_path_factory):
    import asyncssh

    key = asyncssh.generate_private_key("ssh-ed25519")
    state = SimpleNamespace(folder=tmp_path_factory.mktemp("sftp"), sent=[])
    state.client_key = asyncssh.generate_private_key("ssh-ed25519")
    state.public_key = key.export_public_key().decode()

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def public_key_auth_supported(self):
            return True

        def validate_public_key(self, username, key):
            return username == USER and key == state.client_key.convert_to_public()

        def validate_password(self, username, password):
            return (username, password) == (USER, PASSWORD)

    class Files(asyncssh.SFTPServer):
        def __init__(self, channel):
            super().__init__(channel, chroot=os.fsencode(state.folder))

        def open(self, path, flags, attributes):
            if not flags & asyncssh.FXF_WRITE:
                state.sent.append(os.fsdecode(path))
            return super().open(path, flags, attributes)

    async def listen():
        return await asyncssh.create_server(
            Login, HOST, 0, server_host_keys=[key], sftp_factory=Files, gss_host=None
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    state.port = server.get_port()
    background(loop.run_forever)
    yield state
    loop.call_soon_threadsafe(server.close)


@pytest.fixture
def sftp(request, sftp_server, tmp_path_factory):
    known = tmp_path_factory.mktemp("ssh") / "known_hosts"
    options = {"known_hosts": str(known), "allow_agent": False, "look_for_keys": False}
    place = _on_host(request, sftp_server, "sftp", **options)
    known.write_text(f"[{HOST}]:{place.relay.port} {sftp_server.public_key}")
    return place


class _DBFS(BaseHTTPRequestHandler):
    """`list`, `get-status` and `read` of DBFS API 2.0, with its errors and its 1 MB limit."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        asked = dict(parse_qsl(url.query))
        status, reply = self._answer(url.path.removeprefix("/api/2.0/dbfs/"), asked)
        if isinstance(reply, str):
            reply = {"error_code": reply, "message": f"{reply} for {asked['path']}"}
        content = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _answer(self, endpoint, asked):
        path = self.server.folder / asked["path"].lstrip("/")
        if self.headers["Authorization"] != f"Bearer {PASSWORD}":
            return 403, "PERMISSION_DENIED"
        if not path.exists():
            return 404, "RESOURCE_DOES_NOT_EXIST"
        if endpoint == "get-status":
            return 200, self._status(path)
        if endpoint == "list":
            files = [self._status(p) for p in (path.iterdir() if path.is_dir() else [path])]
            return 200, {"files": files} if files else {}
        offset, length = int(asked.get("offset", 0)), int(asked.get("length", 2**19))
        if length > 2**20:
            return 400, "MAX_READ_SIZE_EXCEEDED"
        if path.is_dir() or offset < 0 or length < 0:
            return 400, "INVALID_PARAMETER_VALUE"
        if not offset:
            self.server.sent.append(asked["path"])
        data = path.read_bytes()[offset : offset + length]
        return 200, {"bytes_read": len(data), "data": base64.b64encode(data).decode()}

    def _status(self, path):
        return {
            "path": f"/{path.relative_to(self.server.folder)}",
            "is_dir": path.is_dir(),
            "file_size": 0 if path.is_dir() else path.stat().st_size,
            "modification_time": path.stat().st_mtime_ns // 1_000_000,
        }

    def log_message(self, *args):
        """Quiet."""


@pytest.fixture(scope="session")
def dbfs_server(tmp_path_factory, certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.pem)
    server = ThreadingHTTPServer((HOST, 0), _DBFS)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.folder, server.sent = tmp_path_factory.mktemp("dbfs"), []
    server.port, server.handle_error = server.server_port, lambda *args: None
    background(server.serve_forever, 0.05)
    yield server
    server.shutdown()


@pytest.fixture
def dbfs(request, dbfs_server, certificate):
    place = Folder(request, dbfs_server)
    place.url = f"dbfs:///{place.name}/"
    instance = f"{HOST}:{place.relay.port}"
    place.options = {"instance": instance, "token": PASSWORD, "ca_file": certificate.ca_file}
    return place
