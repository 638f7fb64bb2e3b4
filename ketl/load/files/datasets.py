"""Which of a table's files are read as one dataset, and so need the same columns."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from ketl.columns import Column, Columns, unify, widen

# A file's name without its digits, and its columns.
_Shape = tuple[str, frozenset[str]]


class Member(NamedTuple):
    id: int
    output: str
    # Its own columns, with the types that it has or was written with.
    columns: Columns
    # For a file that stays, the order in which its output has the dataset's columns.
    written: tuple[str, ...] | None = None


def pattern_of(path: str) -> str:
    """The same for names that differ only in digits."""
    return re.sub(r"\d+", "0", path.rpartition("/")[2])


def group(members: Sequence[Member], partitioned: bool) -> list[list[Member]]:
    """All of them, if they look like versions of one layout. Otherwise, those that are alike."""
    alike: dict[frozenset[str], list[Member]] = defaultdict(list)
    for member in members:
        alike[frozenset(member.columns)].append(member)
    sets = sorted(filter(None, alike), key=len)
    if partitioned or all(narrow <= wide for narrow, wide in pairwise(sets)):
        return [list(members)]
    patterns = {pattern_of(member.output) for member in members}
    if len(patterns) == 1 and 2 * len(frozenset.intersection(*sets)) > len(sets[0]):
        return [list(members)]
    return list(alike.values())


def schema(dataset: Sequence[Member]) -> dict[str, Column]:
    """Columns keep their places, so that a new file seldom causes others to be rewritten."""
    common = unify(member.columns for member in dataset)
    orders = dict.fromkeys(member.written for member in dataset if member.written)
    placed = [name for order in orders for name in order if name in common]
    return {name: common[name] for name in (*placed, *common)}


def misfits(dataset: Sequence[Member]) -> dict[int, tuple[str, Column, Column]]:
    """For each new file that would turn a column into text: the column, its type and the file's."""
    held = unify(member.columns for member in dataset if member.written is not None)
    return {
        member.id: (name, held[name], column)
        for member in dataset
        if member.written is None
        for name, column in member.columns.items()
        if name in held and widen(held[name], column) is None
    }


def schema_groups(files: Sequence[tuple[str, Collection[str]]], known: Iterable[str]) -> list[str]:
    """For each file's name and columns, the group that it is typed with, before any hook runs.

    A group is named after the file that began it.
    """
    shapes = [(pattern_of(name), frozenset(columns)) for name, columns in files]
    founders = {(json.loads(name)[0], frozenset(json.loads(name)[1])): name for name in known}
    names = {}
    for one in sorted(set(shapes), key=lambda one: (-len(one[1]), one[0], sorted(one[1]))):
        related = [other for other in founders if _related(one, other)]
        nearest = min(related, key=lambda o: (len(o[1] ^ one[1]), founders[o]), default=one)
        names[one] = founders.setdefault(nearest, json.dumps([one[0], sorted(one[1])]))
    return [names[one] for one in shapes]


def _related(one: _Shape, other: _Shape) -> bool:
    shared, fewest = len(one[1] & other[1]), min(len(one[1]), len(other[1]))
    # A file with no columns must not gather all the others.
    return shared == fewest > 0 or (one[0] == other[0] and 2 * shared > fewest)
