"""The first pass over files: gather statistics, and keep the rows in their likeliest types."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ketl.columns import Column, Kind
from ketl.errors import KetlError
from ketl.files import CachedFile
from ketl.formats.raw import Bundle, Chunk
from ketl.rows import Part, Reject, Rows, write_part
from ketl.transform import statistics as st
from ketl.transform.cells import examine
from ketl.transform.faults import Tolerance, attempt
from ketl.transform.inputs import Spool, chunks_of, discard, mode_of, overlapped, resumed
from ketl.transform.names import Key, Layout, Rules, keys_of
from ketl.transform.schema import FileStatistics
from ketl.transform.transformer import Transformer, reader_of

# Files with fewer cells than the first are examined together, up to the second.
_SMALL_CELLS, _GROUP_CELLS = 100_000, 1_000_000


# Takes a file's position, and one of its chunks in the types that the chunk itself suggests.
OnRows = Callable[[int, Rows], None]


class Guess(NamedTuple):
    """Rows that were typed before the table's types were known."""

    part: Part
    parsers: Mapping[str, st.ColumnParser]


@dataclass(frozen=True)
class Profile(FileStatistics):
    """A file's statistics, and what the first pass kept of its rows."""

    keys: tuple[Key, ...]
    count: int
    rejects: tuple[Reject, ...]
    notes: tuple[str, ...]
    # None for a chunk with bad values.
    guesses: tuple[Guess | None, ...]
    spool: Spool | None = None

    @property
    def parts(self) -> tuple[Part, ...]:
        """The scratch files that it holds. Converted rows, and other profiles, may share them."""
        guessed = tuple(guess.part for guess in self.guesses if guess)
        return guessed + (self.spool.parts if self.spool else ())


class _Found(NamedTuple):
    """What some rows of one file say. Only columns with text need have a tally."""

    columns: dict[str, st.Statistics]
    tallies: dict[str, st.Tally]


class _Renamed(Exception):
    """A later chunk brought a column that changes an earlier one's name."""


class Profiler:
    """Profiles files for one transformer. `settled` input comes from another transformer."""

    def __init__(
        self,
        transformer: Transformer,
        scratch: Path,
        *,
        settled: bool = False,
        threads: int = 0,
        on_rows: OnRows | None = None,
    ) -> None:
        self.transformer, self.scratch, self.threads = transformer, scratch, threads
        self._on_rows = on_rows
        self._normalized = transformer.normalize_names and not settled
        self._settled = settled
        self._layouts: dict[tuple[Key, ...], Layout] = {}
        self._notes: dict[Layout, tuple[str, ...]] = {}

    def layout(self, keys: Iterable[Key]) -> Layout:
        keys = tuple(keys)
        if keys not in self._layouts:
            self._layouts[keys] = Layout(self.transformer, keys, self._normalized)
        return self._layouts[keys]

    def columns(self, chunk: Chunk, layout: Layout) -> Iterator[tuple[str, pa.Array, Rules, str]]:
        """The name, values, rules and mode of each wanted column that the chunk has."""
        places = {key: place for place, key in enumerate(keys_of(chunk.table.column_names))}
        settled = self._settled or chunk.native_dates
        for key, name in layout.names.items():
            if key in places:
                mode = mode_of(chunk, places[key], settled and not layout.rules[key].date_formats)
                yield name, chunk.table.column(places[key]), layout.rules[key], mode

    def profile(
        self, files: Sequence[CachedFile], spools: Sequence[Spool | KetlError | None]
    ) -> list[Profile | KetlError]:
        results: dict[int, Profile | KetlError] = {}
        if len(files) > 1 and not any(spools):
            from ketl.formats.bundles import bundles

            for places, bundle in bundles(files, reader_of(self.transformer)):
                if not isinstance(each := attempt("", self._together, bundle), KetlError):
                    results.update(zip(places, each, strict=True))
        groups: dict[object, dict[int, Chunk]] = {}

        def start(place: int, spool: Spool | None) -> Profile | Chunk:
            chunks = chunks_of(self.transformer, files[place], spool)
            head = list(islice(chunks, 2))
            cells = head[0].table.num_rows * head[0].table.num_columns
            if len(head) == 1 and 0 < cells < _SMALL_CELLS and not head[0].rejects:
                return head[0]
            return self._alone(place, files[place], spool, resumed(head, chunks))

        def flush() -> None:
            while groups:
                group = groups.popitem()[1]
                found = attempt("", self._together, Bundle.of(list(group.values())))
                for n, (place, chunk) in enumerate(group.items()):
                    if isinstance(found, KetlError):
                        file = files[place]
                        results[place] = attempt(
                            file.label, self._alone, place, file, None, [chunk]
                        )
                    else:
                        results[place] = found[n]

        held = 0
        for place, spool in enumerate(spools):
            if place in results:
                continue
            label = files[place].label
            begun = spool if isinstance(spool, KetlError) else attempt(label, start, place, spool)
            if not isinstance(begun, Chunk):
                results[place] = begun
                continue
            table = begun.table
            shape = (*table.column_names, *table.schema.types)
            shape += (begun.text, begun.plain, begun.delimiter, begun.native_dates)
            groups.setdefault(shape, {})[place] = begun
            held += max(table.num_rows * table.num_columns, table.nbytes // 8)
            if held > _GROUP_CELLS:
                flush()
                held = 0
        flush()
        return [
            replace(found, spool=spool)
            if isinstance(found := results[place], Profile) and isinstance(spool, Spool)
            else found
            for place, spool in enumerate(spools)
        ]

    def _together(self, bundle: Bundle) -> list[Profile]:
        """Small files with one header cost little more than one file with all their rows."""
        joined, counts, notes = bundle
        layout = self.layout(keys_of(joined.table.column_names))
        layout.check("")
        starts = [0, *np.cumsum(counts[:-1], dtype=int).tolist()]
        found, guess = self._examine(joined, layout, starts)
        profiles = []
        for each, start, count, noted in zip(found, starts, counts, notes, strict=True):
            for name, statistics in each.columns.items():
                if name not in each.tallies:
                    each.tallies[name] = st.untallied(statistics, count)
            own = guess and Guess(Part(guess.part.block, start, count), guess.parsers)
            profiles.append(self._profile(layout, each, joined.delimiter, count, (), noted, [own]))
        return profiles

    def _alone(
        self, place: int, file: CachedFile, spool: Spool | None, chunks: Iterable[Chunk]
    ) -> Profile:
        try:
            return self._stream(place, file, chunks, ())
        except _Renamed:
            headers = (c.table.column_names for c in chunks_of(self.transformer, file, spool))
            keys = dict.fromkeys(key for header in headers for key in keys_of(header))
            return self._stream(place, file, chunks_of(self.transformer, file, spool), keys)

    def _stream(
        self, place: int, file: CachedFile, chunks: Iterable[Chunk], keys: Iterable[Key]
    ) -> Profile:
        layout = self.layout(keys)
        tolerance = Tolerance(self.transformer, file.label)
        notes: list[str] = []
        count, delimiter = 0, None

        def laid_out() -> Iterator[tuple[Chunk, Layout]]:
            nonlocal layout, count, delimiter
            for chunk in chunks:
                tolerance.add(chunk.rejects)
                notes.extend(chunk.notes)
                count, delimiter = count + chunk.table.num_rows, chunk.delimiter
                header = keys_of(chunk.table.column_names)
                before, layout = layout, self.layout(dict.fromkeys([*layout.keys, *header]))
                if layout is not before and not before.names.items() <= layout.names.items():
                    raise _Renamed
                yield chunk, layout

        columns: dict[str, st.Statistics] = {}
        tallies: dict[str, st.Tally] = {}
        guesses: list[Guess | None] = []
        try:
            examined = overlapped(
                lambda x: (x[0].table.num_rows, self._examine(*x, [0])), laid_out(), self.threads
            )
            for rows, ((found,), guess) in examined:
                guesses.append(guess)
                if guess and rows and self._on_rows:
                    types = {name: parser.column for name, parser in guess.parsers.items()}
                    self._on_rows(place, Rows(types, rows, (guess.part,)))
                for name, statistics in found.columns.items():
                    columns[name] = st.merge([columns.get(name, statistics), statistics])
                    tally = found.tallies.get(name) or st.untallied(statistics, rows)
                    tallies[name] = tallies.get(name, st.Tally()).plus(tally)
            if layout.keys:
                layout.check(file.label)
            rejects = tolerance.settle(count)
        except BaseException:
            if not self._on_rows:  # Or else they may still be in use.
                discard(guess.part for guess in guesses if guess)
            raise
        columns = {name: columns[name] for name in layout.names.values()}
        whole = _Found(columns, tallies)
        return self._profile(layout, whole, delimiter, count, rejects, notes, guesses)

    def _examine(
        self, chunk: Chunk, layout: Layout, rows: Sequence[int]
    ) -> tuple[list[_Found], Guess | None]:
        """The statistics of the files that start at `rows`, and all of them typed by it."""
        starts = np.array(rows)
        found = [_Found({}, {}) for _ in rows]
        parsers, typed = {}, {}
        for name, values, rules, mode in self.columns(chunk, layout):
            cells = examine(values, rules, mode, None if self.transformer.max_bad_rows else starts)
            each = cells.statistics(starts)
            for own, statistics in zip(found, each, strict=True):
                own.columns[name] = statistics
            statistics = st.merge(each)
            if statistics.flags & st.TEXT and not rules.declared:
                for own, tally in zip(found, cells.tallies(starts), strict=True):
                    own.tallies[name] = tally
            parsers[name] = parser = _likely(statistics, rules.declared, chunk.delimiter)
            if not st.misfit(statistics, parser, rules.declared):
                typed[name] = cells.convert(parser)
        if len(typed) < len(parsers):
            return found, None
        table = pa.Table.from_arrays(list(typed.values()), names=list(typed))
        return found, Guess(write_part(table, self.scratch), parsers)

    def _profile(
        self,
        layout: Layout,
        found: _Found,
        delimiter: str | None,
        count: int,
        rejects: tuple[Reject, ...],
        notes: Sequence[str],
        guesses: Sequence[Guess | None],
    ) -> Profile:
        if layout not in self._notes:
            self._notes[layout] = layout.notes() if layout.keys else ()
        return Profile(
            keys=layout.keys,
            columns=_without_lists(found.columns, layout) if delimiter == "," else found.columns,
            tallies=found.tallies,
            declared=layout.declared,
            delimiter=delimiter,
            tolerant=bool(self.transformer.max_bad_rows),
            count=count,
            rejects=rejects,
            notes=(*notes, *self._notes[layout]),
            guesses=tuple(guesses),
        )


def _without_lists(
    columns: Mapping[str, st.Statistics], layout: Layout
) -> Mapping[str, st.Statistics]:
    """In a comma-delimited file that has decimal points, "1,10" is a list and not a number."""
    commas = [n for n, v in columns.items() if v.flags & st.NOT["."] and n not in layout.declared]
    pointed = st.NUMBER | st.NOT[","]
    if not commas or not any(
        each.flags & (st.FAMILIES | st.NOT["."] | st.NOT[","]) == pointed
        for each in columns.values()
    ):
        return columns
    return {**columns, **dict.fromkeys(commas, st.Statistics(st.TEXT))}


@lru_cache(maxsize=4096)
def _likely(
    statistics: st.Statistics, declared: Kind | None, delimiter: str | None
) -> st.ColumnParser:
    """Only a guess: rows typed by it are used only if the table's schema turns out to agree."""
    marks = st.allowed(statistics, st.MARKS) or st.MARKS
    mark = marks[-1] if delimiter == ";" else marks[0]
    column = st.type_for(st.resolved(statistics, mark), Column("null"), declared)
    among = st.formats(column.kind)
    return st.ColumnParser(
        column, mark if mark in among else (st.allowed(statistics, among) or among)[0]
    )
