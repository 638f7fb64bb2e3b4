"""What a run needs from each kind of place where rows go."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from ketl.errors import Busy, KetlError
from ketl.load.ledger import Change, Ledger
from ketl.rows import Reject, Rows


class Stale(Busy):
    """Another run committed to the table since its ledger was read, so the plan is void."""


class Destination(ABC):
    """One loader's tables during one run, made by `Loader._open(...)` and used by one thread.

    Only `publish` and `stager` write, or create anything. Errors are KetlErrors.
    """

    @abstractmethod
    def revisions(self) -> Mapping[str, str]:
        """`Ledger.revision` for each table that has a ledger here."""

    @abstractmethod
    def tables(self, pipeline: str, slot: str) -> list[str]:
        """The tables with entries of this pipeline and slot."""

    @abstractmethod
    def read(self, table: str) -> Ledger: ...

    @abstractmethod
    def publish(self, change: Change) -> Mapping[int, KetlError]:
        """Commit rows and ledger together, and say why deliveries were refused, by entry id.

        A refused delivery keeps what it would have replaced. It holds back no other, unless the
        change is `whole`. A fault of the destination itself raises. So does a ledger that has
        moved on (`Stale`), which is checked once other writers are shut out.
        """

    def count(self, table: str) -> int | None:
        """How many rows the table holds, where that can be asked."""
        return None

    def rejects(self, table: str, limit: int) -> list[tuple[int, Reject]]:
        """Some of the table's rejected rows, each with its entry's id."""
        return []

    def stager(self) -> Callable[[Rows], Rows] | None:
        """A picklable call with which a worker elsewhere puts rows here and sets `Rows.staged`.

        Each call stages under a new name. `close`, or a later run, clears up. None if only this
        machine can reach the destination.
        """
        return None

    def close(self) -> None:  # noqa: B027
        """Release connections, and drop scratch tables or files."""
