"""One writer at a time in a destination, whichever machine or home each one has."""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from ketl.errors import Busy
from ketl.load.files.folders import Folder, LocalFolder, StoreFolder
from ketl.redact import public_url

LEASE = "_ketl_lease-"
_WAIT_SECONDS = 90
_BEAT_SECONDS = 10
# A lease that has not been renewed for this long is a dead run's.
_SILENT_SECONDS = 60


@contextmanager
def exclusive(folder: Folder, under: str, owner: str) -> Iterator[Callable[[], None]]:
    """Gives a call that raises if the lock has been lost. No two live runs share an `owner`."""
    if isinstance(folder, StoreFolder):
        with _lease(folder, under, owner) as confirm:
            yield confirm
        return
    assert isinstance(folder, LocalFolder)
    (folder.root / under).mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder.root / under / "_ketl_lock").acquire(timeout=_WAIT_SECONDS)
    except Timeout:
        raise _busy(folder) from None
    with held:
        yield lambda: None


@contextmanager
def _lease(folder: StoreFolder, under: str, owner: str) -> Iterator[Callable[[], None]]:
    """Each contender writes a file and then lists them all. It wins if it sees only its own."""
    mine = f"{under}/{LEASE}{owner}-{uuid.uuid4().hex}"
    done = threading.Event()

    def confirm() -> None:
        if not folder.sizes([mine]):
            raise _busy(folder)

    def renew() -> None:
        # FTP and SFTP connections cannot be shared between threads.
        own = StoreFolder(folder.url, folder.options)
        while not done.wait(_BEAT_SECONDS):
            with suppress(Exception):
                if own.sizes([mine]):
                    own.write(mine, uuid.uuid4().bytes)
        own.close()

    heart = threading.Thread(target=renew, daemon=True)
    try:
        _contend(folder, under, owner, mine)
        heart.start()
        yield confirm
    finally:
        done.set()
        if heart.is_alive():
            heart.join()
        with suppress(Exception):
            folder.delete(mine)


def _contend(folder: StoreFolder, under: str, owner: str, mine: str) -> None:
    def rivals() -> list[str]:
        found = [f"{under}/{name}" for name in folder.names(under) if name.startswith(LEASE)]
        return [name for name in found if name != mine]

    first_seen: dict[tuple[str, bytes], float] = {}
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        folder.write(mine, uuid.uuid4().bytes)
        if not (others := rivals()):
            return
        folder.delete(mine)
        for name in others:
            # Timed by this machine's clock alone, since two clocks may disagree.
            with suppress(FileNotFoundError):
                since = first_seen.setdefault((name, folder.read(name)), time.monotonic())
                if f"{LEASE}{owner}-" in name or time.monotonic() - since > _SILENT_SECONDS:
                    folder.delete(name)
        time.sleep(random.uniform(0.05, 0.5))
    raise _busy(folder)


def _busy(folder: Folder) -> Busy:
    return Busy(f"Another run is writing to {public_url(folder.url)}. Try again when it has ended.")
