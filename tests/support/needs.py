"""What a test does when something that it needs is not on this machine."""

import os
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def absent(reason):
    """Skip on a user's machine. CI installs everything, so there it is a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
