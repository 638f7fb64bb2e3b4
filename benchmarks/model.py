"""The words in which workloads are declared."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.data import Data


@dataclass(frozen=True)
class Step:
    """One timed process. Both functions take the trial's site."""

    name: str
    command: Callable
    # What happens to the source first.
    before: Callable | None = None
    # It changes nothing, so it can be timed several times over.
    idle: bool = False


@dataclass(frozen=True)
class Trial:
    """Steps in one destination, which starts empty."""

    steps: tuple[Step, ...]
    # The option without which it is left out: "slow" or "release".
    needs: str | None = None


@dataclass(frozen=True)
class Target:
    """One step's figure, or its ratio to another's. With no limit it is only shown.

    A step of another workload is written "workload: step". Of several, the least counts.
    """

    step: str
    over: str | tuple[str, ...] = ()
    at_most: float | None = None
    # "seconds", or in MB the peak "memory" or the size "stored".
    figure: str = "seconds"


@dataclass(frozen=True)
class Workload:
    name: str
    data: Data
    trials: list[Trial]
    targets: list[Target]
    into: str = "duckdb"
    # "folder", "web", "rest", or a database that holds the rows.
    origin: str = "folder"
    # Too long to repeat.
    once: bool = False
