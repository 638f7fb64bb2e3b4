"""Databases that take several connections at once, and the scratch tables that those fill."""

from __future__ import annotations

import re
import uuid
from abc import abstractmethod
from contextlib import AbstractContextManager
from typing import Self

from ketl.load.database.dialects.base import Database, number

_SCRATCH = re.compile(r"_ketl_tmp_([0-9a-f]{12})_\w+")


def scratch_name(lock: int, suffix: str = "") -> str:
    """A name for a table that may be dropped whenever nobody holds this lock."""
    return f"_ketl_tmp_{lock:012x}_{suffix or uuid.uuid4().hex[:20]}"


class Shared(Database):
    # Whether a connection that has begun to fill a table is the quickest to finish it.
    fills_in_one_go = False

    @property
    @abstractmethod
    def shares_work(self) -> bool:
        """Whether other connections may fill scratch tables while this one waits for them."""

    def sibling(self) -> Self:
        return type(self)(self.address, self.scratch)

    def cancel(self, cause: BaseException) -> None:
        """End a statement that another thread may be waiting for, where that could take long."""

    @abstractmethod
    def try_lock(self, lock: int) -> bool:
        """Take a lock, if it is free, until the session ends. Only if it `shares_work`."""

    def new_lock(self) -> int:
        """A lock for this session's scratch tables, which keeps other runs from sweeping them."""
        while not self.try_lock(lock := number(uuid.uuid4().hex)):
            pass
        return lock

    @abstractmethod
    def locking(self, lock: int, wait: bool) -> AbstractContextManager[bool]:
        """A transaction, and whether it has the lock. With `wait` it has, or Busy is raised."""

    @abstractmethod
    def own_tables(self) -> list[str]:
        """The tables here whose names start with _ketl_."""

    def sweep(self, spare: int | None = None) -> None:
        groups: dict[int, list[str]] = {}
        for table in self.own_tables():
            if match := _SCRATCH.fullmatch(table):
                groups.setdefault(int(match[1], 16), []).append(table)
        for lock, tables in groups.items():
            if lock != spare:
                with self.locking(lock, wait=False) as locked:
                    for table in tables if locked else ():
                        self.drop(table)
