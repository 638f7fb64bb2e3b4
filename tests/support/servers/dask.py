"""A Dask cluster on loopback."""

import subprocess
import sys

import pytest

from tests.support.needs import free_port


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """The address of a scheduler with two workers, each started in a folder of its own."""
    from distributed import Client

    address = f"tcp://127.0.0.1:{free_port()}"
    # Dask would otherwise find its own address by aiming a socket at a public one.
    local = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--host", "127.0.0.1", "--nthreads", "1", *local]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *command],
            cwd=tmp_path_factory.mktemp("dask"),
            stderr=subprocess.DEVNULL,
        )
        for command in (["scheduler", "--host", address, *local], worker, worker)
    ]
    try:
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address
    finally:
        for process in reversed(processes):
            process.kill()  # An orderly stop takes seconds. A worker's children end with it.
            process.wait()
