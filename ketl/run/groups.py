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
            scope = busy[0].destination.scope
            for tied in _tied([load for load in loads if load.destination.scope == scope]):
                together = [load for load in busy if load in tied]
                groups |= dict.fromkeys(together, together)
    return list({id(group): group for group in groups.values()}.values())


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
