"""One commit: some tables of one database, their child tables, and their `post_sql`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from ketl.columns import FILE_COLUMN
from ketl.errors import KetlError, LoadError
from ketl.ledger import Ledger
from ketl.load.database.children import Departing, child_change, follow, paths_in
from ketl.load.database.dialects.base import Database
from ketl.load.database.faults import DryRunDone
from ketl.load.database.inspection import Inspection
from ketl.load.database.keys import Keys
from ketl.load.database.ledger_store import LedgerStore, statements_id
from ketl.load.database.repeats import find_repeats
from ketl.load.database.table import SQLTable
from ketl.load.database.transaction import Transaction
from ketl.load.database.upsert import require_parents
from ketl.load.destination import Destination, Refused, TableChange

# Statements that commit nothing of their own accord, in any database.
_ROWS_ONLY = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE|MERGE|SELECT|WITH)\b", re.I)


@dataclass(frozen=True)
class Member:
    """One table of a commit, with what its own destination says of it."""

    table: SQLTable
    change: TableChange
    keys: Keys
    post_sql: Sequence[str]
    # For the path of a child: its table and keys.
    child: Callable[[str], tuple[SQLTable, Keys]]
    child_destination: Destination


def parents_first(changes: Sequence[TableChange]) -> list[int]:
    """The changes' places, in an order that foreign keys allow unless they form a circle."""
    fold = changes[0].destination.fold
    places = {(c.destination.place, fold(c.ledger.table)): i for i, c in enumerate(changes)}
    seen, last_first = set[int](), []

    def visit(i: int) -> None:
        if i not in seen:
            seen.add(i)
            for place, table in changes[i].destination.references(changes[i].ledger.table):
                visit(places.get((place, fold(table)), i))
            last_first.append(i)

    for i in reversed(range(len(changes))) if len(changes) > 1 else ():
        visit(i)
    return last_first[::-1] or [0]


def commit(database: Database, members: Sequence[Member], dry_run: bool) -> list[Ledger]:
    """Give the new ledgers, or raise Refused having changed nothing. Parents come first."""
    families: list[_Family] = []
    transactional = database.transactional
    try:
        with (
            database.translating(_subject(members)),
            _locked(database, members) as tables,
            ExitStack() as locks,
        ):
            families += [_Family(*pair, locks) for pair in zip(members, tables, strict=True)]
            _Commit(database, families, transactional).run(dry_run)
    except Refused as refusal:
        raise _explained(database, families, refusal) from None
    return [family.ledger for family in families]


def _subject(members: Sequence[Member]) -> str:
    names = ", ".join(member.table.name for member in members)
    return f"Table{f' {names} was' if len(members) == 1 else f's {names} were'} not written. "


@contextmanager
def _locked(database: Database, members: Sequence[Member]) -> Iterator[list[SQLTable]]:
    """A transaction, and the members' tables as its one connection reaches them."""
    with database.writing(members[0].table.id), ExitStack() as locks:
        tables = [
            replace(each.table, database=database.in_schema(each.table.database.address.schema))
            for each in members
        ]
        for table in tables[1:]:
            locks.enter_context(table.database.also_locking(table.id))
        yield tables


def _explained(database: Database, families: Sequence[_Family], refusal: Refused) -> Refused:
    """The refusal, with the files that repeat a primary key if that is its cause."""
    suspects = [family for family in families if family.may_repeat_keys]
    if not suspects:
        return refusal
    culprits: dict[int, str | KetlError] = {}
    members = [family.member for family in families]
    with suppress(Refused, KetlError), database.translating(), _locked(database, members) as tables:
        for family, table in zip(families, tables, strict=True):
            if family in suspects:
                found = family.parent.found
                culprits |= find_repeats(table, found.change, found.plan, found.keys.primary)
    return Refused.of({**refusal.culprits, **culprits}) if culprits else refusal


class _Family:
    """A table and its children."""

    def __init__(self, member: Member, table: SQLTable, locks: ExitStack) -> None:
        self.member, self._database = member, table.database
        change, ledgers = member.change, LedgerStore(table.database)
        self.parent = Transaction(Inspection(table, change, member.keys))
        before = ledgers.record(table.id).relations
        wanted = paths_in(change.after.entries)
        self.children: dict[str, Transaction] = {}
        self._departing: list[Departing] = []
        listed = [*wanted]
        for path in sorted({*wanted, *before.children}):
            child, keys = member.child(path)
            child = replace(child, database=table.database)
            locks.enter_context(table.database.also_locking(child.id))
            if path not in wanted:
                self._departing.append(departing := Departing(child, ledgers))
                # It is listed until it is surely gone.
                listed += [path] if departing.drops and not table.database.transactional else []
            elif change.loads or table.database.fields(child.visible):
                record = ledgers.record(child.id)
                own = child_change(change, path, child, record, member.child_destination)
                self.children[path] = Transaction(Inspection(child, own, keys, table.id))
        self.planned = False
        self.tables = [self.parent, *self.children.values()]

        reshaped = change.ledger.foreign or change.ledger.mode != change.destination.mode
        done = "" if change.loads or change.removed or reshaped else before.post_sql
        self._due = statements_id(member.post_sql) not in ("", done)
        self.parent.relations = replace(self.parent.relations, children=listed, post_sql=done)

    @property
    def may_repeat_keys(self) -> bool:
        """Whether its files' rows, all of which the table shows, have met a primary key."""
        found = self.parent.found
        return self.planned and not found.mode.key and bool(found.table_keys().primary)

    @property
    def statements(self) -> list[str]:
        """The `post_sql` that is due."""
        name = self._database.named(self.parent.found.table.visible)
        return [sql.replace("{table}", name) for sql in self.member.post_sql] if self._due else []

    def follow(self) -> None:
        extended = [load.entry.id for load in self.member.change.loads if load.extends]
        stores = {"": self.parent.stores}
        for path, child in self.children.items():
            if child.stores and (above := stores.get(path.rpartition(".")[0])):
                stores[path] = follow(self._database, above, child.stores, extended)
        for departing in self._departing:
            departing.empty()

    def note_statements(self) -> None:
        if self._due:
            done = statements_id(self.member.post_sql)
            self.parent.relations = replace(self.parent.relations, post_sql=done)

    def drop_departing(self) -> None:
        for departing in self._departing:
            departing.drop()

    @property
    def ledger(self) -> Ledger:
        counts = {
            child.found.table.name: child.ledger.rows or 0 for child in self.children.values()
        }
        return replace(self.parent.ledger, children=counts)


class _Commit:
    """Definitions always change before rows do, since some databases commit on each of them."""

    def __init__(
        self, database: Database, families: Sequence[_Family], transactional: bool
    ) -> None:
        self._database, self._families, self._transactional = database, families, transactional
        self._tables = [table for family in families for table in family.tables]

    def run(self, dry_run: bool) -> None:
        database, tables = self._database, self._tables
        aside = self._plan()
        for family in self._families:
            family.planned = True
        # Tables of one template share their statements, which run once.
        lists = dict.fromkeys(tuple(family.statements) for family in self._families)
        statements = [sql for each in lists for sql in each]
        # Elsewhere the statements, or a swap before them, would commit the rows.
        inside = self._transactional or (not aside and all(map(_ROWS_ONLY.match, statements)))
        with self._undoing([table for table in tables if table not in aside]):
            self._write(aside)
            self._swap(() if dry_run else aside)
            self._check_references()
            if dry_run:
                raise DryRunDone
            for table in tables:
                table.note_columns()
            if inside:
                self._run_statements(statements, "Its tables stay as they were.")
        for table in tables:
            table.settle(recount=bool(statements))
        if not self._transactional:
            database.restart(commit=True)
        for table in tables:
            table.tidy()
        for family in self._families:
            family.drop_departing()
        if statements and not inside:
            self._run_statements(statements, "The rows are loaded, and each run will try it again.")
            for family in self._families:
                family.parent.save_record()
            database.restart(commit=True)

    def _plan(self) -> list[Transaction]:
        """Decide the columns, and give the tables that are built aside and swapped into place."""
        tables = self._tables
        for table in tables:
            with self._naming(table):
                table.plan()
        aside = [table for table in tables if table.prefers_aside]
        if self._transactional or len(aside) in (0, len(tables)):
            return aside
        # One statement swaps them all, or one transaction changes all their rows.
        if any(t.found.fields for t in aside) and all(t.found.replaceable for t in tables):
            return tables
        for table in aside:
            table.plan(may_rebuild=False)
        return []

    def _write(self, aside: Collection[Transaction]) -> None:
        staying = [table for table in self._tables if table not in aside]
        released = [table.release_keys() for table in staying]
        if any(released) and self._database.keys_pin_table:
            self._database.restart(commit=True)
            self._claim(self._tables)
        for table in staying:
            table.define()
        if not self._transactional:
            self._claim(staying)
        for table in self._tables:
            with self._naming(table):
                if table in aside:
                    table.build_aside()
                else:
                    table.write()
        for table in reversed(staying):
            table.delete()
        for table in staying:
            table.index_late()
        for family in self._families:
            family.follow()

    def _check_references(self) -> None:
        """Hold one pipeline's tables to their foreign keys, where the database does not."""
        database = self._database
        if not (references := database.unenforced()):
            return
        changed = {database.fold(table.found.table.visible) for table in self._tables}
        entries = [e for family in self._families for e in family.member.change.after.entries]
        others = LedgerStore(database).loaded_by({entry.pipeline for entry in entries})
        ours = changed | {database.fold(name) for name in others}
        for parent, reference in references:
            tied = {database.fold(parent), database.fold(reference.table)}
            if tied <= ours and tied & changed and FILE_COLUMN in database.fields(reference.table):
                require_parents(database, parent, reference, {entry.id for entry in entries})

    def _claim(self, tables: Sequence[Transaction]) -> None:
        for table in tables:
            table.found.claim()

    def _swap(self, aside: Sequence[Transaction]) -> None:
        if aside and not self._transactional:
            for table in aside:
                table.save_doubt()
            self._database.restart(commit=True)
        if aside:
            self._database.swap_all([move for table in aside for move in table.moves])
        for table in aside:
            table.swapped()

    @contextmanager
    def _naming(self, table: Transaction) -> Iterator[None]:
        """Have a child's refusal name the child, since it is reported under the parent."""
        try:
            yield
        except Refused as refusal:
            if any(table is family.parent for family in self._families):
                raise
            where = f"in its child table {table.found.table.name}, "
            culprits = {
                id: where + reason if isinstance(reason, str) else reason
                for id, reason in refusal.culprits.items()
            }
            raise Refused(where + refusal.reason, culprits) from None

    @contextmanager
    def _undoing(self, tables: Sequence[Transaction]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            expected = isinstance(error, Refused | DryRunDone | _StatementFailed)
            if not self._transactional and (expected or self._database.verdict(error) == "refused"):
                with suppress(Exception):
                    self._database.restart(commit=False)
                    for table in reversed(tables):
                        table.undo()
            raise

    def _run_statements(self, statements: Sequence[str], outcome: str) -> None:
        database = self._database
        for number, sql in enumerate(statements, 1):
            try:
                database.run(sql)
            except Exception as error:
                if database.verdict(error) in ("busy", "stale"):
                    raise
                words = database.words(error)
            else:
                continue
            names = ", ".join(f.parent.found.table.name for f in self._families if f.statements)
            raise _StatementFailed(
                f"Statement {number} of the `post_sql` of {names} failed: {words}. {outcome} "
                "Mend the statement, or the rows that it objects to."
            )
        for family in self._families:
            family.note_statements()


class _StatementFailed(LoadError):
    pass
