"""Why a request failed, and whether to try again."""

from ketl.errors import SourceError


class HTTPFailure(SourceError):
    """A request failed. `status` is the server's answer, if it gave one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class TransientFailure(HTTPFailure):
    """Trying again may help."""


class Offline(SourceError):
    """A run that may use only the cache needed something else."""
