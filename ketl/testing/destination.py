"""The contract of a loader with a destination of its own."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ketl.columns import Column
from ketl.ledger import Ledger, dump_document
from ketl.load.destination import Change, Destination, FileLoad, Stale, TableChange
from ketl.rows import Rows, write_part
from ketl.run.results import RunFailed
from ketl.testing.checks import expect, isolate
from ketl.testing.loader import Feed, LoaderHooks

if TYPE_CHECKING:
    from pytest import MonkeyPatch


class DestinationContract(LoaderHooks):
    """Do a destination's rows and ledger commit together, as its mode and capabilities say?

    Hooks: `make_loader(folder)` and `stored_rows(folder)`. Subclass it once for each of the modes
    "sync", "append", "replace" and "merge" that the loader has. A key must be `id`.
    """

    @contextmanager
    def _opened(self, folder: Path) -> Iterator[Destination]:
        """As in a run from another machine, which has nothing but the destination."""
        with tempfile.TemporaryDirectory() as home:
            Path(home, "scratch").mkdir()
            destination = self.make_loader(folder).make_destination()
            destination.open(Path(home))
            with closing(destination):
                yield destination

    def _ledger(self, feed: Feed) -> Ledger:
        with self._opened(feed.folder) as destination:
            tables = destination.tables("contract")
            expect("tables() lists the pipeline's table.", len(tables), 1)
            return destination.read(tables[0])

    def test_it_starts_with_no_ledger(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        with self._opened(isolate(tmp_path, monkeypatch)) as destination:
            ledger = destination.read(destination.slot)
            expect("An unknown table has an empty ledger.", list(ledger.entries), [])
            expect("No table is listed.", destination.tables("contract"), [])
            expect("Reading makes no ledger.", dict(destination.revisions()), {})

    def test_values_arrive_unchanged(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        Feed(self, tmp_path, monkeypatch).check_values()

    def test_the_ledger_lies_with_the_rows(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        before = self._ledger(feed)
        shutil.rmtree(tmp_path / "home")
        expect("Nothing is loaded again once ketl's folder is lost.", feed.run().rows, 0)
        expect("A run with nothing to do commits nothing.", self._ledger(feed), before)
        with self._opened(feed.folder) as destination:
            revisions = dict(destination.revisions())
            expect("revisions() agrees with read().", revisions, {before.table: before.revision})
            expect("tables() leaves out other pipelines'.", destination.tables("another"), [])

    def test_the_table_follows_its_mode(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        mode = self._ledger(feed).mode
        assert mode, "The ledger that is stored must be the change's `after`."
        earlier = [(1, "one"), (2, "two")] if mode.keeps_versions else []
        feed.write("a.csv", "3,again", "4,four")
        feed.run()
        # Where a key decides, b.csv beats a.csv.
        rows = [*earlier, *([] if mode.key else [(3, "again")]), (3, "three"), (4, "four")]
        expect(f"After a change, in {mode.name!r}.", sorted(feed.rows()), rows)
        (feed.data / "b.csv").unlink()
        feed.run(prune=True)
        rows = [*earlier, (3, "again"), *([(3, "three")] if earlier else []), (4, "four")]
        expect(f"After a file is pruned, in {mode.name!r}.", sorted(feed.rows()), rows)
        feed.write("a.csv")
        feed.run()
        expect("After a file has lost its rows.", sorted(feed.rows()), rows if earlier else [])

    def test_a_bad_file_keeps_its_rows(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        mode = self._ledger(feed).mode
        assert mode
        # The first is for the destination to refuse.
        feed.write("a.csv", ",no key" if mode.key else "not a number,one")
        feed.write("c.csv", "4,four")
        with suppress(RunFailed):
            feed.run()
        ids = [1, 2, 3] if mode.exclusive else [1, 2, 3, 4]
        feed.expect("A bad file keeps its old rows, and others load if the mode allows.", ids)

    def test_a_commit_stores_its_ledger(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        before = self._ledger(feed)
        with self._opened(feed.folder) as destination:
            change = _adding(destination, before, 4, tmp_path)
            (returned,) = destination.commit(Change([change]))
        feed.expect("A commit adds its loads' rows.", [1, 2, 3, 4])
        stored = self._ledger(feed)
        expect("A commit gives a new revision.", stored.revision != before.revision, True)
        expect("It returns the ledger that it stored.", _stored(returned), _stored(stored))
        wanted = replace(change.after, revision=stored.revision)
        expect("It stores the change's `after`.", _stored(stored), _stored(wanted))

    def test_an_overtaken_commit_is_stale(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        feed = Feed(self, tmp_path, monkeypatch)
        before = self._ledger(feed)
        feed.write("c.csv", "4,four")
        feed.run()
        latest = self._ledger(feed)
        for ledger in (before, replace(before, revision="")):
            with self._opened(feed.folder) as destination:
                try:
                    destination.commit(Change([_adding(destination, ledger, 5, tmp_path)]))
                    outcome = "a commit"
                except Stale:
                    outcome = "Stale"
            expect("A change to a ledger that has moved on is void.", outcome, "Stale")
            feed.expect("A stale change leaves the rows alone.", [1, 2, 3, 4])
            expect("A stale change leaves the ledger alone.", self._ledger(feed), latest)

    def test_rows_show_only_once_committed(self, tmp_path: Path, monkeypatch: MonkeyPatch) -> None:
        """Every way in which the destination says that it can prepare rows."""
        import cloudpickle

        feed = Feed(self, tmp_path, monkeypatch)
        before = self._ledger(feed)
        for commits in (False, True):
            with self._opened(feed.folder) as destination:
                can = destination.capabilities
                change = _adding(destination, destination.read(before.table), 4, tmp_path)
                if can.dry_runs:
                    destination.commit(Change([change], dry_run=True))
                (load,), rows = change.loads, change.loads[0].rows[0]
                if can.stages_from_workers and (stager := destination.for_workers(before.table)):
                    worker = cloudpickle.loads(cloudpickle.dumps(stager))
                    # A worker may repeat its task, and only the last result counts.
                    worker.stage(before.table, load.entry.id, rows)
                    rows = worker.stage(before.table, load.entry.id, rows)
                if can.stages_early and not rows.staged:
                    rows = destination.stage(before.table, load.entry.id, rows)
                if commits:
                    destination.commit(
                        Change([replace(change, loads=[replace(load, rows=[rows])])])
                    )
            ids = [1, 2, 3, 4] if commits else [1, 2, 3]
            feed.expect("Staged rows show once if they are committed, and otherwise never.", ids)


def _adding(destination: Destination, ledger: Ledger, id: int, scratch: Path) -> TableChange:
    """A change that loads one more file, of one row."""
    import pyarrow as pa

    columns = {"id": Column("integer", 1), "name": Column("text")}
    part = write_part(pa.table({"id": [id], "name": ["added"]}), scratch)
    path = "added.csv"
    entry = ledger.entries[0]._replace(id=id, path=path, url=path, rows=1)
    return TableChange(
        destination=destination,
        ledger=ledger,
        loads=[FileLoad(entry, entry.file, [Rows(columns, 1, (part,))])],
        schemas=ledger.schemas,
        planned=[id],
        columns=columns,
    )


def _stored(ledger: Ledger) -> Sequence[object]:
    """What is stored, whichever order the entries come in."""
    entries = sorted(ledger.entries, key=lambda entry: entry.id)
    return sorted(dump_document(replace(ledger, entries=entries)).items())
