"""Which of a run's tables commit together."""

from collections import defaultdict
from collections.abc import Sequence

from ketl.errors import DefinitionError
from ketl.run.table_load import TableLoad


def commit_groups(loads: Sequence[TableLoad], atomic: bool) -> list[list[TableLoad]]:
    """With `atomic` all tables of one database, and otherwise those that foreign keys tie."""
    scopes: dict[str, list[TableLoad]] = defaultdict(list)
    for load in loads:
        if load.plan.commits or load.failures:
            scopes[load.destination.scope].append(load)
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
            _join_referenced(busy, groups)
    return list({id(group): group for group in groups.values()}.values())


def _join_referenced(busy: Sequence[TableLoad], groups: dict[TableLoad, list[TableLoad]]) -> None:
    fold = busy[0].destination.fold
    named = {(load.destination.place, fold(load.table.name)): load for load in busy}
    for load in busy:
        for place, table in load.destination.references(load.table.name):
            other = named.get((place, fold(table)))
            if other and groups[other] is not groups[load]:
                joined = groups[other] + groups[load]
                groups |= dict.fromkeys(joined, joined)
