"""Which of a run's tables commit together, and in what order."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from graphlib import CycleError, TopologicalSorter

from ketl.errors import DefinitionError
from ketl.run.inputs import table_of
from ketl.run.table_load import TableLoad
from ketl.versions.keys import within

# For each table whose hooks read what other tables of the run write: those tables, by input.
Upstream = Mapping[TableLoad, Mapping[str, Collection[TableLoad]]]


def upstream_of(loads: Sequence[TableLoad]) -> Upstream:
    named, placed = defaultdict(list), defaultdict(list)
    for load in loads:
        placed[load.destination].append(load)
        for name in (load.table.name, *load.ledger.children):
            named[name.lower()].append(load)
    paths = cache(lambda destination: destination.paths)

    @cache
    def writers(key: str) -> list[TableLoad]:
        if table := table_of(key):
            return [load for load in named[table] if load.destination.capabilities.spans_tables]
        path = os.path.abspath(key.partition(":")[2])
        inside = (each for each in placed if any(within(path, own) for own in paths(each)))
        return [load for destination in inside for load in placed[destination]]

    found = {x: {key: writers(key) for key in x.reads if writers(key)} for x in loads}
    return {load: keys for load, keys in found.items() if keys}


def commit_groups(
    loads: Sequence[TableLoad], upstream: Upstream, atomic: bool
) -> list[list[TableLoad]]:
    """With `atomic` all tables of one database, and otherwise those that foreign keys tie.

    A table whose hooks read another comes after it, since they see only what is committed.
    """
    before = {load: {x for some in keys.values() for x in some} for load, keys in upstream.items()}
    scopes: dict[str, list[TableLoad]] = defaultdict(list)
    for load in loads:
        if load.plan.commits or load.failures:
            scopes[load.destination.scope].append(load)
        if atomic:
            _check_independent(load, before.get(load, ()))
    groups = {load: [load] for load in loads}
    for busy in scopes.values():
        if len(busy) == 1:
            continue
        if not busy[0].destination.capabilities.spans_tables:
            if atomic:
                place = busy[0].table.opened.place
                raise DefinitionError(
                    f"atomic=True needs one commit for all tables, and {place} commits each table "
                    "on its own. Load into a database, or remove `atomic`."
                )
        elif atomic:
            groups |= dict.fromkeys(busy, busy)
        else:
            scope = busy[0].destination.scope
            for tied in _tied([load for load in loads if load.destination.scope == scope]):
                together = [x for x in busy if x in tied and tied.isdisjoint(before.get(x, ()))]
                groups |= dict.fromkeys(together, together)
    return _in_order(groups, before)


def _check_independent(load: TableLoad, upstream: Collection[TableLoad]) -> None:
    for other in (x for x in upstream if x.destination.scope == load.destination.scope):
        raise DefinitionError(
            f"A hook of table {load.table.name} queries table {other.table.name}, whose new rows "
            "it cannot see with atomic=True. Read that table's source as a lookup instead."
        )


def _in_order(
    groups: Mapping[TableLoad, list[TableLoad]], before: Mapping[TableLoad, Collection[TableLoad]]
) -> list[list[TableLoad]]:
    """Each group goes by its first table."""
    graph = {
        group[0]: [groups[other][0] for load in group for other in before.get(load, ())]
        for group in groups.values()
    }
    order = list(graph)
    # Tables that read each other have no right order.
    with suppress(CycleError):
        order = list(TopologicalSorter(graph).static_order()) if before else order
    return [groups[first] for first in order]


def _tied(loads: Sequence[TableLoad]) -> list[set[TableLoad]]:
    """A table that does not change still ties those that refer to it."""
    fold = loads[0].destination.fold
    named = {(load.destination.place, fold(load.table.name)): load for load in loads}
    ties = {load: {load} for load in loads}
    for load in loads:
        for place, table in load.destination.references(load.table.name):
            other = named.get((place, fold(table)), load)
            if ties[other] is not ties[load]:
                joined = ties[other] | ties[load]
                ties |= dict.fromkeys(joined, joined)
        load.table.opened.rest()
    return [tie for tie in {id(tie): tie for tie in ties.values()}.values() if len(tie) > 1]
