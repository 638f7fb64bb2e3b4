"""The planner is a function of its arguments, so these tests need no file and no database."""

import dataclasses
import random

import pytest

from ketl.files import CachedFile, Increment
from ketl.ledger import Ledger
from ketl.modes import Append, Merge, Replace, Sync
from ketl.plan.entries import new_entry
from ketl.plan.model import Facts, Missing, RoutedFile
from ketl.plan.planner import plan

FACTS = Facts(pipeline="p", now="1")


def routed(path, sha256="1", code="v1", **more):
    file = CachedFile(source="in", path=path, url=path, sha256=sha256, size=1, **more)
    return RoutedFile(file, code, chains=[()])


def after(files, ledger=None, **facts):
    """The ledger once the plan for these files is committed, with one row for each load."""
    ledger, facts = ledger or Ledger("t"), dataclasses.replace(FACTS, **facts)
    made = plan(files, ledger, facts)
    entries = [new_entry(load, facts, [], frozenset(), frozenset()) for load in made.loads]
    written = [entry for entry in made.updates if entry.id not in made.removed]
    written += [entry._replace(rows=1) for entry in entries]
    return dataclasses.replace(ledger.apply(written, made.removed), mode=facts.mode)


def planned(files, ledger, **facts):
    return plan(files, ledger, dataclasses.replace(FACTS, **facts))


def reasons(made):
    return {load.file.path: load.reason for load in made.loads}


def gone(ledger, path, reason="vanished", **more):
    return {e.id: Missing(reason, **more) for e in ledger.entries if e.path == path}


def test_a_plan_is_a_value():
    files = [routed("a"), routed("b")]
    assert planned(files, Ledger("t")) == planned(files, Ledger("t"))
    with pytest.raises(dataclasses.FrozenInstanceError):
        planned(files, Ledger("t")).whole = True


def test_only_what_changed_is_due():
    ledger = after([routed("a"), routed("b", "2")])
    made = planned([routed("a"), routed("b", "3"), routed("c", "4")], ledger)
    assert (reasons(made), made.unchanged) == ({"b": "changed", "c": "new"}, 1)
    assert len(made.units) == 2 and not made.whole


@pytest.mark.parametrize(
    ("facts", "code", "reason"), [({"force": True}, "v1", "forced"), ({}, "v2", "code changed")]
)
def test_an_edit_reloads_all_or_nothing(facts, code, reason):
    ledger, files = after([routed("a"), routed("b", "2")]), [routed("a", "1", code)]
    files.append(routed("b", "2", code))
    made = planned(files, ledger, **facts)
    assert (reasons(made), made.whole, made.renew) == ({"a": reason, "b": reason}, True, True)
    failed = planned(files, ledger, failed={files[0].file.identity: files[0].file}, **facts)
    assert (failed.commits, len(failed.held)) == (False, 2)


def test_an_outdated_entry_is_marked_in_case_its_reload_fails():
    ledger = after(files := [routed("a"), routed("b", "2")])
    made = planned(files, ledger, outdated=frozenset([ledger.entries[0].id]))
    assert reasons(made) == {"a": "types changed"}
    assert reasons(planned(files, ledger.apply(made.updates, ()))) == {"a": "types changed"}


def test_displaced_rows_go_with_a_successor():
    ledger, new = after([routed("a")]), routed("b", "2")
    missing = gone(ledger, "a", "superseded")
    (load,) = planned([new], ledger, missing=missing).loads
    assert load.replaces == tuple(ledger.entries)
    failed = {new.file.identity: new.file}
    assert not planned([new], ledger, missing=missing, failed=failed).commits


def test_a_kept_file_is_read_again_from_its_copy_or_stops_the_plan():
    ledger, files = after([routed("a"), routed("b", "2")]), [routed("b", "2", "v2")]
    copy = gone(ledger, "a", routed=routed("a", "1", "v2", content="cache/1"))
    assert set(reasons(planned(files, ledger, missing=copy))) == {"a", "b"}
    none = gone(ledger, "a", routed=routed("a", "1", "v2"))
    assert "no copy" in str(planned(files, ledger, missing=none).blocked)
    kept = planned(files, ledger, missing=none, on_missing="keep")
    assert [(entry.path, entry.outdated) for entry in kept.updates] == [("a", True)]


def test_an_increment_extends_its_entry_unless_the_whole_is_needed():
    mode = Merge(("id",))
    ledger = after([routed("a", increment=Increment(None, "5"))], mode=mode)
    later = routed("a", "2", increment=Increment("5", "6"))
    (load,) = planned([later], ledger, mode=mode).loads
    assert (load.extends, load.id, load.replaces) == (ledger.entries[0], ledger.entries[0].id, ())
    assert planned([later], ledger, mode=mode, force=True).incomplete == (later.file.identity,)


@pytest.mark.parametrize("mode", [Sync(), Append(), Replace(), Merge(("id",))], ids=repr)
def test_after_any_plan_the_next_has_nothing_to_do(mode):
    draw, ledger = random.Random(7), Ledger("t")
    for step in range(200):
        code = draw.choice(["v1", "v1", "v2"])
        files = [routed(path, draw.choice("123"), code) for path in draw.sample("abcd", 3)]

        def facts(ledger, files=files, step=step):
            absent = {e.path for e in ledger.entries} - {each.file.path for each in files}
            missing = {id: why for path in absent for id, why in gone(ledger, path).items()}
            return {"mode": mode, "on_missing": "delete", "now": f"{step:03}", "missing": missing}

        ledger = after(files, ledger, **facts(ledger))
        assert not planned(files, ledger, **facts(ledger)).loads
        assert len({entry.id for entry in ledger.entries}) == len(ledger.entries)
