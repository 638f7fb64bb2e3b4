import gc
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.needs import ROOT, absent
from tests.support.offline import sitecustomize

pytest_plugins = [
    f"tests.support.servers.{path.stem}"
    for path in sorted((ROOT / "tests/support/servers").glob("[a-z]*.py"))
]

# Python processes that the tests start get the same guard against other hosts.
os.environ["PYTHONPATH"] = str(Path(sitecustomize.__file__).parent)
# Cloud clients would otherwise ask a metadata address for credentials.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", GCSFS_NO_TELEMETRY="1")
os.environ["NO_PROXY"] = "*"
# PyMySQL reads this bundle for each connection, which takes longer than most tests' queries. No
# public authority vouches for a server on loopback.
os.environ["SSL_CERT_FILE"] = os.devnull

# Files in memory spare each commit its wait for the disk. No test cuts the power.
with suppress(OSError, AttributeError):
    memory = os.statvfs("/dev/shm")
    if memory.f_bavail * memory.f_frsize > 4 << 30 and not memory.f_flag & os.ST_NOEXEC:
        tempfile.tempdir = os.environ.setdefault("TMPDIR", "/dev/shm")


def pytest_collection_finish():
    """The cycle collector need not keep looking through every library and test."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    """Each test runs in an empty folder, which also holds its `.ketl/`."""
    for name in [name for name in os.environ if name.startswith("KETL_")]:
        if not name.startswith("KETL_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's files, which is not part of this repository."""
    folder = ROOT / os.environ.get("KETL_TEST_DATA", "../shared/data")
    if not (folder / "bds").is_dir():
        absent("KETL_TEST_DATA does not name a folder of published sample files")
    return folder.resolve()
