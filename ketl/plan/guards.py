"""The situations in which a plan stops and asks, and what it then says."""

import glob
import os
import shlex
from collections import Counter
from collections.abc import Sequence

from ketl.errors import KetlError, LoadError
from ketl.files import CachedFile
from ketl.ledger import Entry, Ledger
from ketl.plan.model import Facts, Load, Plan, RoutedFile, version_of


def irreplaceable(
    files: Sequence[RoutedFile], ledger: Ledger, facts: Facts, loads: Sequence[Load], due: Plan
) -> KetlError | None:
    """An edit to the mode must not delete rows that no file can give back."""
    before, mode = ledger.mode or facts.mode, facts.mode
    if not (ledger.entries or before.keeps_states) or (facts.prune and facts.on_missing != "keep"):
        return None
    going = [entry for load in loads for entry in load.replaces]
    going += [entry for entry, _ in due.departures]
    going = [entry for entry in going if entry.rows and entry.id not in ledger.lost]
    if going:
        present = {version_of(routed.file) for routed in (*files, *(x.routed for x in loads))}
        going = [entry for entry in going if version_of(entry) not in present]

    lost = ""
    if before.keeps_states and not mode.converts_from(before):
        lost = "the history that it holds"
    elif not mode.keeps_versions and going:
        versions = Counter(entry.identity for entry in ledger.entries)
        if earlier := [e for e in going if before.keeps_versions or versions[e.identity] > 1]:
            lost = f"the rows of earlier versions of {_some(earlier)}"
    if not lost and mode.exclusive and not before.exclusive:
        ours = {entry.id for entry in ledger.entries if entry.pipeline == facts.pipeline}
        gone = {e.id for e, reason in due.departures if reason == "vanished"} & ours
        if facts.on_missing != "delete" and (vanished := [e for e in going if e.id in gone]):
            lost = f"the rows of the vanished {_some(vanished)}"
        elif ledger.foreign and len(ours) == len(ledger.entries):
            lost = "rows that ketl did not load"
    if not lost:
        return None
    unless = ' without on_missing="keep"' if facts.on_missing == "keep" else ""
    earlier_mode = "append" if before == mode else before.name
    return _left_alone(
        ledger.table,
        f"mode {mode.name!r} would delete {lost}, which no file can give back. Go back to the "
        f'settings of mode="{earlier_mode}", or run once with {_prune(ledger.table)}{unless}.',
    )


def shared_table(
    ledger: Ledger, facts: Facts, loads: Sequence[Load], due: Plan
) -> KetlError | None:
    """Pipelines that merge one table in different ways would undo each other on every run."""
    before = ledger.mode or facts.mode
    if before == facts.mode or not (before.key or facts.mode.key) or facts.force:
        return None
    going = _going(loads, due)
    updates = [entry for entry in due.updates if entry.id not in going]
    names = {facts.pipeline, *(entry.pipeline for entry in ledger.apply(updates, going).entries)}
    if len(names) == 1:
        return None
    return _left_alone(
        ledger.table,
        f"the pipelines {', '.join(sorted(names))} share it, and this run has another `mode`, "
        "`key`, `order_by` or the like than the last. Give them the same settings. If you have "
        "changed them all, run once with --force.",
    )


def unconverted(ledger: Ledger, facts: Facts, loads: Sequence[Load], due: Plan) -> KetlError | None:
    """Rows that the new mode cannot rearrange must not stay beside its own."""
    if facts.failed or facts.incomplete or due.refusals:
        return None  # Those hold the table already.
    going = _going(loads, due)
    if not (left := [entry for entry in ledger.entries if entry.id not in going]):
        return None
    return _left_alone(
        ledger.table,
        f"after a change to its mode all of its files must be loaded at once, and this run lacks "
        f"{_some(left)}. Run without --where, once no file is waiting. If another pipeline loads "
        "those, drop the table and run both.",
    )


def deselected(table: str, entries: Sequence[Entry]) -> KetlError | None:
    if not entries:
        return None
    return _left_alone(
        table,
        f"it has rows from {_some(entries)}, which the pipeline no longer selects. Set "
        f'on_missing="delete" or "keep" on the loader, or run once with {_prune(table)} to delete '
        "the rows of every file that is no longer listed. If another project loads them, give each "
        "pipeline a `name` of its own.",
    )


def unreachable(
    table: str, entries: Sequence[Entry], cause: str, may_mix: bool
) -> KetlError | None:
    if not entries:
        return None
    mix = ' Or set on_missing="keep" to leave their rows as they are, beside the new ones.'
    return _left_alone(
        table,
        f"after a change to {cause} it must be loaded again, and {_some(entries)} cannot be: "
        "the source no longer has that, and the cache has no copy. "
        'Put the files back, or delete their rows with on_missing="delete" or one run with '
        f"{_prune(table)}.{mix if may_mix else ''}",
    )


def incomplete_combine(table: str, lacking: Sequence[Entry]) -> KetlError:
    return _left_alone(
        table,
        f"combine() needs all of its files, and this run lacks {_some(lacking)}. If they have gone "
        f'for good, set on_missing="delete" on the loader or run once with {_prune(table)}.',
    )


def incomplete_snapshot(file: CachedFile, lacking: Entry) -> KetlError:
    return LoadError(
        f"{file.label} was not loaded: it is one snapshot with {lacking.file.label}, which this "
        'run cannot read. If that has gone for good, set on_missing="delete" on the loader or run '
        "once with --prune."
    )


def contested(table: str, entry: Entry) -> KetlError:
    return _left_alone(
        table,
        f"it has {entry.file.label} from {entry.origin} (pipeline {entry.pipeline}), which may be "
        "an earlier copy of this project. If so, run once with --force. If these are two projects, "
        + _apart(entry),
    )


def namesake(ledger: Ledger, facts: Facts, due: Plan) -> KetlError | None:
    """To each of two projects with one name, the other's files look deselected."""
    if facts.force or facts.mode.exclusive:
        return None
    going = (e for e, reason in due.departures if reason == "deselected" and e.rows)
    if not (theirs := [e for e in going if e.id in facts.namesakes and e.id not in ledger.lost]):
        return None
    where = ", with its file in ".join(theirs[0].project)
    return _left_alone(
        ledger.table,
        f"this run would delete the rows of {_some(theirs)}, which a pipeline of the same name, "
        f"{facts.pipeline}, loaded from {where}. If this one replaces it, run once with --force. "
        'If these are two projects, give this pipeline a `name` of its own, such as "north".',
    )


def clash(table: str, routed: RoutedFile, other: Entry, facts: Facts) -> KetlError:
    claimed = other.pipeline == facts.pipeline or facts.projects[other.id] == "doubtful"
    naming = "" if claimed else f"give the pipeline name={other.pipeline!r} and "
    return LoadError(
        f"{routed.file.label}: table {table} already has a file of this name from {other.origin} "
        f"(pipeline {other.pipeline}), and this one is in {routed.origin}. If this project "
        f"replaces that one, {naming}run once with --force. If these are two projects, "
        + _apart(other)
    )


def _apart(entry: Entry) -> str:
    apart = "an absolute path" if os.path.isabs(entry.origin) else "a #fragment or a `name`"
    sources = "" if os.path.isabs(entry.source) else f", and its source {apart}"
    return f'give this pipeline a `name` of its own, such as "north"{sources}.'


def _going(loads: Sequence[Load], due: Plan) -> set[int]:
    return {*(e.id for load in loads for e in load.replaces), *(e.id for e, _ in due.departures)}


def _prune(table: str) -> str:
    """Without --only it would also delete the rows that other tables have kept."""
    return f"--prune --only {shlex.quote(glob.escape(table))}"


def _left_alone(table: str, why: str) -> KetlError:
    return LoadError(f"Table {table} was left alone: {why}")


def _some(entries: Sequence[Entry]) -> str:
    names = list(dict.fromkeys(entry.url or entry.file.label for entry in entries))
    shown = ", ".join(names[:3])
    return f"{shown} and {len(names) - 3} more" if len(names) > 3 else shown
