"""Deciding a table's types from all of its files, and finding the rows that this outdates."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from ketl.errors import KetlError, SourceError
from ketl.files import CachedFile, Identity, digest
from ketl.ledger import ColumnTypes, Entry, Ledger, Summary, as_columns, column_types
from ketl.load.destination import Destination
from ketl.plan.model import Chain, Facts, Load, Plan
from ketl.plan.units import narrows
from ketl.rows import Rows
from ketl.run.garbage import memoized
from ketl.run.routing import Table, Versions
from ketl.run.runner import Reading, TaskRunner
from ketl.settings import overrides
from ketl.sources.urls import is_http
from ketl.transform.schema import Schema, columns_of, decide, merge_summaries, read_as
from ketl.transform.transformer import Transformer, has_hooks, schema_settings
from ketl.versions import settings_version

Profiles = dict[tuple[Transformer, Identity], Any]
_LONGEST_ERROR_PAGE = 4096


@dataclass
class Decision:
    # For the ledger, by key.
    schemas: dict[str, Schema]
    # For each load, by its id: how to read it, and what its entry says of that.
    readings: dict[int, Reading] = field(default_factory=dict)
    summaries: dict[Identity, frozenset[Summary]] = field(default_factory=dict)
    # The entries that stay, and whose rows it changes.
    outdated: set[int] = field(default_factory=set)
    # Those of them that had a value read otherwise, and not only a column with no type yet.
    misread: set[int] = field(default_factory=set)


def profile_loads(
    loads: Sequence[Load], runner: TaskRunner, on_rows: Callable[[CachedFile, Rows], object] | None
) -> Profiles:
    files: dict[Transformer, dict[Identity, CachedFile]] = defaultdict(dict)
    for file, chain in (pair for load in loads for pair in load.routed.reads):
        files[chain[0]][file.identity] = file
    return {
        (transformer, identity): profile
        for transformer, own in files.items()
        for identity, profile in zip(
            own, runner.profiles(transformer, [*own.values()], on_rows), strict=True
        )
    }


def error_pages(
    loads: Sequence[Load], profiles: Profiles, ledger: Ledger
) -> Iterator[tuple[Load, KetlError]]:
    """Downloads that have shrunk to one row or none, with no column that the table knows."""
    known = {name for schema in ledger.schemas.values() for name in schema["columns"]}
    had_rows = cache(lambda: {entry.identity for entry in ledger.entries if entry.rows > 1})
    for load in loads if known else ():
        file, chains = load.file, load.routed.chains
        short = is_http(file.url) and file.size <= _LONGEST_ERROR_PAGE
        if load.extends or not (
            load.reason == "changed" and short and chains and file.identity in had_rows()
        ):
            continue
        profile = profiles[chains[0][0], file.identity]
        if isinstance(profile, KetlError) or profile.count > 1 or not profile.columns:
            continue
        if known.isdisjoint(profile.columns):
            message = (
                f"{file.label} looks like an error message from {file.url}: it has "
                f"{profile.count} row(s) and none of the table's columns, but "
                f"{', '.join(map(repr, list(profile.columns)[:3]))}. Its earlier rows stay. "
                "Run again later, or with --force if this is the data."
            )
            yield load, SourceError(message)


class Schemas:
    """One table's schemas. Transformers that read alike share one."""

    def __init__(self, table: Table, ledger: Ledger, versions: Versions) -> None:
        self._table, self._ledger, self._versions = table, ledger, versions
        self._destination: Destination = table.opened.destination
        self._key = memoized(self._key_of)

    def _key_of(self, transformer: Transformer) -> str:
        """Recorded types hold until something changes that could give other ones."""
        own_reader = overrides(transformer, "read")
        settings = settings_version(transformer, schema_settings(transformer))
        return digest(settings, own_reader and self._versions.of(transformer))[:16]

    def decide(self, plan: Plan, facts: Facts, profiles: Profiles) -> Decision:
        loads, recorded = plan.loads, self._recorded(plan, facts)
        decision = Decision(dict(recorded))
        groups = self._groups(loads, profiles, recorded)
        pools: dict[str, list[Any]] = defaultdict(list)
        # Many files then share one set.
        hooked, joined = cache(is_hooked), cache(lambda some, one: some | {one})
        for load in loads:
            for file, chain in load.routed.reads:
                key = self._key(chain[0]) + groups.get(load.id, "")
                if not isinstance(profile := profiles[chain[0], file.identity], KetlError):
                    pools[key].append(profile)
                    own = decision.summaries.get(file.identity, frozenset())
                    summary = key, profile.summary, hooked(chain)
                    decision.summaries[file.identity] = joined(own, summary)

        # A file that was profiled in full speaks for its entry, as the files of a combine() do.
        whole = set() if facts.mode.keeps_versions else set(decision.summaries)
        for entry in filter(None, (load.extends for load in loads)):
            whole.discard(entry.identity)
            own = decision.summaries.get(entry.identity, frozenset())
            decision.summaries[entry.identity] = _merged([*own, *(entry.summaries or ())])
        removed, staying = plan.removed, []
        for entry in self._ledger.entries:
            if entry.id in removed:
                for key, _, _ in entry.summaries or ():
                    pools.setdefault(key, [])
            elif entry.identity not in whole:
                staying.append(entry)
        for key, pool in pools.items():
            self._decide_one(key, pool, staying, plan, facts, decision)

        readers = {chain[0] for load in loads for _, chain in load.routed.reads}
        holds_nul = self._destination.capabilities.holds_nul
        readings = {
            group: Reading(
                {t: decision.schemas.get(self._key(t) + group) for t in readers}, holds_nul
            )
            for group in {"", *groups.values()}
        }
        decision.readings = {load.id: readings[groups.get(load.id, "")] for load in loads}
        return decision

    def _recorded(self, plan: Plan, facts: Facts) -> dict[str, Schema]:
        schemas = self._ledger.schemas
        if not plan.renew:
            return dict(schemas)
        in_use = {self._key(chain[0]) for chain in self._table.chains}
        in_use = set() if facts.force and not facts.mode.keeps_versions else in_use
        return {key: each for key, each in schemas.items() if key.partition(":")[0] in in_use}

    def _groups(
        self, loads: Sequence[Load], profiles: Profiles, recorded: dict[str, Schema]
    ) -> dict[int, str]:
        """Where unrelated files share a table, what each load adds to its schema's key."""
        single = [load for load in loads if load.routed.chains and not load.routed.combines]
        found = {x.id: (x.file, profiles[x.routed.chains[0][0], x.file.identity]) for x in single}
        good = {id: (f, p.columns) for id, (f, p) in found.items() if not isinstance(p, KetlError)}
        known = {key.partition(":")[2] for key in recorded} - {""}
        groups = self._destination.schema_groups([*good.values()], known)
        return {id: f":{group}" for id, group in zip(good, groups, strict=True) if group}

    def _decide_one(
        self,
        key: str,
        pool: Sequence[Any],
        staying: Sequence[Entry],
        plan: Plan,
        facts: Facts,
        decision: Decision,
    ) -> None:
        before = decision.schemas.get(key)
        # Of an entry in format 1, nothing is known but that it may have been read so.
        unknown = [(key, "", any(map(is_hooked, self._table.chains)))]
        stored: dict[tuple[str, bool], list[Entry]] = defaultdict(list)
        for entry in staying:
            for own_key, summary, hooked in unknown if entry.summaries is None else entry.summaries:
                if own_key == key:
                    stored[summary, hooked].append(entry)
        if not (pool or stored):
            return
        entries = [entry for some in stored.values() for entry in some if entry.rows]
        fixed = [entry for entry in entries if entry.id not in plan.rereadable]
        frozen = facts.mode.keeps_states or self._destination.capabilities.frozen
        summaries = [summary for summary, _ in stored]
        schema = decide(pool, summaries, before, keep_types=bool(fixed or frozen))
        if before and not schema["columns"]:
            return  # Files with nothing in them take no type away.
        decision.schemas[key] = schema
        if before and before["columns"] != schema["columns"]:
            # A destination can widen the rows that it has, but not narrow them.
            narrowed = narrows(_types(before), _types(schema))
            lost = as_columns(_types(before) - _types(schema)).values()
            retyped = any(column.kind != "null" for column in lost)
            for (summary, hooked), some in stored.items():
                if _differ(before, schema, summary, hooked or narrowed):
                    decision.outdated |= (ids := {entry.id for entry in some})
                    if _differ(before, schema, summary, hooked and retyped):
                        decision.misread |= ids
        # A file that only failed holds types back for now. Reading it again will settle them.
        failed = {entry.id for entry in fixed if entry.identity in facts.failed}
        if (
            failed
            and not frozen
            and decide(pool, summaries, before)["columns"] != schema["columns"]
        ):
            decision.outdated |= failed


def _differ(before: Schema, after: Schema, summary: str, exact: bool) -> bool:
    return read_as(before, summary, exact) != read_as(after, summary, exact)


def _types(schema: Schema) -> ColumnTypes:
    return column_types(columns_of(schema))


def _merged(summaries: Iterable[Summary]) -> frozenset[Summary]:
    """As if from one file, so that an entry does not grow with each increment."""
    alike = defaultdict(list)
    for key, summary, hooked in summaries:
        alike[key, hooked].append(summary)
    return frozenset((key, merge_summaries(each), hooked) for (key, hooked), each in alike.items())


def is_hooked(chain: Chain) -> bool:
    """Whether anything is made of the typed rows, as their ids are for `children`."""
    return len(chain) > 1 or has_hooks(chain[0]) or bool(chain[0].children)
