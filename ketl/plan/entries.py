"""The ledger entry that a load leaves behind."""

import json
from collections.abc import Sequence

from ketl.columns import unify
from ketl.files import canonical
from ketl.ledger import Entry, Summary, column_types, common_types
from ketl.plan.model import Facts, Load, version_of
from ketl.rows import Rows


def new_entry(
    load: Load,
    facts: Facts,
    made: Sequence[Rows],
    inputs: frozenset[tuple[str, str]],
    summaries: frozenset[Summary],
) -> Entry:
    routed, file = load.routed, load.file
    columns = made[0].columns if len(made) == 1 else unify(rows.columns for rows in made)
    children = dict(load.extends.children if load.extends else {})
    for path, child in (pair for rows in made for pair in rows.children.items()):
        children[path] = children.get(path, 0) + child.count
        # With these, a child table's columns narrow and go as its parent's do.
        columns = unify([columns, {f"{path}[].{n}": c for n, c in child.columns.items()}])
    entry = Entry(
        id=load.id,
        source=file.source,
        path=file.path,
        member=file.member,
        url=file.url,
        meta=json.loads(canonical(dict(file.meta))) if file.meta else {},
        sha256=file.sha256,
        size=file.size,
        code=routed.code,
        selector=routed.selector,
        pipeline=facts.pipeline,
        origin=routed.origin,
        host=facts.host,
        slot=routed.slot,
        run=facts.run,
        loaded_at=facts.now,
        arrived_at=_arrival(load) or facts.now,
        rows=sum(rows.count for rows in made),
        rejected=sum(len(rows.rejects) for rows in made),
        vanished=load.vanished,
        outdated=False,
        project=facts.project,
        position=file.increment.position if file.increment else None,
        inputs=inputs,
        children=children,
        summaries=summaries,
        columns=column_types(columns),
    )
    if not (earlier := load.extends):
        return entry
    return entry._replace(
        arrived_at=earlier.arrived_at,
        rows=earlier.rows + entry.rows,
        rejected=earlier.rejected + entry.rejected,
        inputs=earlier.inputs | inputs,
        columns=common_types([earlier.columns, entry.columns]),
    )


def _arrival(load: Load) -> str | None:
    """When this version first arrived, if it is only being read again."""
    file = load.file
    for entry in () if file.increment else load.replaces:
        if entry.identity == file.identity and version_of(entry) == version_of(file):
            return entry.arrived_at
    return None
