"""The first pass over files: gather statistics, and keep the rows in their likeliest types."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ketl.columns import Column, Kind, normalize
from ketl.errors import KetlError
from ketl.files import CachedFile, is_partial
from ketl.formats.raw import Bundle, Chunk
from ketl.formats.registry import Reader
from ketl.rows import Part, Reject, Rows, write_part
from ketl.transform import statistics as st
from ketl.transform.cells import examine
from ketl.transform.faults import Tolerance, attempt
from ketl.transform.inputs import (
    Spool,
    chunks_of,
    deepened,
    discard,
    mode_of,
    overlapped,
    resumed,
    shape_of,
    with_folders,
)
from ketl.transform.names import (
    ColumnSettings,
    Header,
    Key,
    Rules,
    folder_columns,
    keys_of,
)
from ketl.transform.schema import FileStatistics
from ketl.transform.sparse import examine_sparse
from ketl.transform.statistics import ColumnParser, Statistics

# Files with fewer cells than the first are examined together, up to the second.
_SMALL_CELLS, _GROUP_CELLS = 100_000, 1_000_000
# So many short columns take mostly Python's time, and threads would only hold more of them.
_GIL_BOUND_COLUMNS = 1000

# Takes a file's position, and one of its chunks in the types that the chunk itself suggests.
OnRows = Callable[[int, Rows], None]
Folders = Mapping[str, str | None]


class Guess(NamedTuple):
    """Rows that were typed before the table's types were known."""

    part: Part
    parsers: Mapping[str, ColumnParser]


@dataclass(kw_only=True, slots=True)
class Profile(FileStatistics):
    """A file's statistics, and what the first pass kept of its rows."""

    keys: tuple[Key, ...]
    # The columns that it takes from its folders.
    folders: Folders
    count: int
    rejects: tuple[Reject, ...] = ()
    notes: tuple[str, ...]
    # None for a chunk with bad values.
    guesses: tuple[Guess | None, ...]
    spool: Spool | None

    @property
    def parts(self) -> tuple[Part, ...]:
        """The rows that it holds. Converted rows, and other profiles, may share them."""
        guessed = tuple(guess.part for guess in self.guesses if guess)
        return guessed + (self.spool.parts if self.spool else ())


class _Input(NamedTuple):
    place: int
    file: CachedFile
    spool: Spool | None

    def folders(self, own: Iterable[str]) -> Folders:
        """A file's own column wins. Spooled rows already have the columns that they should."""
        if self.spool or not (found := folder_columns(self.file)):
            return {}
        taken = set(map(normalize, own))
        return {name: value for name, value in found.items() if normalize(name) not in taken}


@dataclass
class _Found:
    """What some rows of one file say."""

    count: int = 0
    columns: dict[str, Statistics] = field(default_factory=dict)
    tallies: dict[str, st.Tally] = field(default_factory=dict)
    guesses: list[Guess | None] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    delimiter: str | None = None

    def extend(self, later: Self) -> None:
        self.count += later.count
        self.guesses += later.guesses
        self.delimiter = later.delimiter
        for name, statistics in later.columns.items():
            self.columns[name] = st.merge([self.columns.get(name, statistics), statistics])
            self.tallies[name] = self.tallies.get(name, st.Tally()).plus(later.tallies[name])


class _Renamed(Exception):
    """A later chunk brought a column that changes an earlier one's name, or displaces it."""


class Profiler:
    """Profiles files for one transformer. `settled` input comes from another transformer."""

    def __init__(
        self,
        settings: ColumnSettings,
        reader: Reader,
        scratch: Path,
        *,
        settled: bool = False,
        threads: int = 0,
        on_rows: OnRows | None = None,
    ) -> None:
        self.settings = settings._replace(normalize_names=False) if settled else settings
        self.reader, self.scratch, self.threads = reader, scratch, threads
        self._settled, self._on_rows = settled, on_rows
        self._headers: dict[tuple[Key, ...], Header] = {}

    def header(self, keys: Iterable[Key]) -> Header:
        keys = tuple(keys)
        if keys not in self._headers:
            self._headers[keys] = Header(self.settings, keys)
        return self._headers[keys]

    def columns(self, chunk: Chunk, header: Header) -> Iterator[tuple[str, pa.Array, Rules, str]]:
        """The name, values, rules and mode of each wanted column that the chunk has."""
        places = {key: place for place, key in enumerate(keys_of(chunk.table.column_names))}
        settled = self._settled or chunk.native_dates
        for key, name in header.names.items():
            if key in places:
                mode = mode_of(chunk, places[key], settled and not header.rules[key].date_formats)
                yield name, chunk.table.column(places[key]), header.rules[key], mode

    def one(self, file: CachedFile, spool: Spool | None = None) -> Profile:
        return self._alone(_Input(0, file, spool), chunks_of(self.reader, file, spool))

    def profile(
        self, files: Sequence[CachedFile], spools: Sequence[Spool | KetlError | None]
    ) -> list[Profile | KetlError]:
        results: dict[int, Profile | KetlError] = {}
        inputs = []
        for place, (file, spool) in enumerate(zip(files, spools, strict=True)):
            if isinstance(spool, KetlError):
                results[place] = spool
            else:
                inputs.append(_Input(place, file, spool))
        if len(files) > 1 and not any(spools):
            results.update(self._bundled(inputs))
        results.update(self._grouped([each for each in inputs if each.place not in results]))
        return [results[place] for place in range(len(files))]

    def _bundled(self, inputs: Sequence[_Input]) -> Iterator[tuple[int, Profile]]:
        """The small files that their reader can parse many at a time."""
        from ketl.formats.bundles import bundles

        alike: dict[tuple[str, ...], list[_Input]] = defaultdict(list)
        for each in inputs:
            alike[tuple(each.folders(()))].append(each)
        for group in alike.values():
            for places, bundle in bundles([each.file for each in group], self.reader):
                yield from self._together([group[place] for place in places], bundle)

    def _grouped(self, inputs: Sequence[_Input]) -> Iterator[tuple[int, Profile | KetlError]]:
        """Large files alone, and small ones with others of their shape."""
        groups: dict[Hashable, list[tuple[_Input, Chunk]]] = defaultdict(list)
        held = 0
        for each in inputs:
            begun = attempt(each.file.label, self._begin, each)
            if not isinstance(begun, Chunk):
                yield each.place, begun
                continue
            table = begun.table
            groups[shape_of(begun), *each.folders(())].append((each, begun))
            held += max(table.num_rows * table.num_columns, table.nbytes // 8)
            if held > _GROUP_CELLS:
                yield from self._flush(groups)
                held = 0
        yield from self._flush(groups)

    def _begin(self, given: _Input) -> Profile | Chunk:
        """The only chunk of a small file, or else its profile."""
        chunks = chunks_of(self.reader, given.file, given.spool)
        head = list(islice(chunks, 2))
        cells = head[0].table.num_rows * head[0].table.num_columns
        if len(head) == 1 and 0 < cells < _SMALL_CELLS and not head[0].rejects:
            return head[0]
        return self._alone(given, resumed(head, chunks))

    def _flush(
        self, groups: dict[Hashable, list[tuple[_Input, Chunk]]]
    ) -> Iterator[tuple[int, Profile | KetlError]]:
        while groups:
            inputs, chunks = zip(*groups.popitem()[1], strict=True)
            if profiles := self._together(inputs, Bundle.of(chunks)):
                yield from profiles
                continue
            for each, chunk in zip(inputs, chunks, strict=True):
                yield each.place, attempt(each.file.label, self._alone, each, [chunk])

    def _together(self, inputs: Sequence[_Input], bundle: Bundle) -> list[tuple[int, Profile]]:
        """Small files with one header cost little more than one file with all their rows.

        After a fault there is no result, since only a file that is read alone can be blamed.
        """
        chunk, counts, notes = bundle
        folders = [each.folders(chunk.table.column_names) for each in inputs]
        chunk = with_folders(chunk, folders, counts)
        header = self.header(keys_of(chunk.table.column_names))
        if attempt("", header.check, ""):
            return []
        examined = attempt("", self._examine, chunk, header, counts)
        if isinstance(examined, KetlError):
            return []
        profiles = []
        for each, found, own, noted in zip(inputs, examined, folders, notes, strict=True):
            found.notes += noted
            profiles.append((each.place, self._profile(each, header, own, found)))
        return profiles

    def _alone(self, given: _Input, chunks: Iterable[Chunk]) -> Profile:
        try:
            return self._stream(given, chunks, ())
        except _Renamed:
            _, file, spool = given
            names = (chunk.table.column_names for chunk in chunks_of(self.reader, file, spool))
            keys = list(dict.fromkeys(key for each in names for key in keys_of(each)))
            return self._stream(given, chunks_of(self.reader, file, spool), keys)

    def _stream(self, given: _Input, chunks: Iterable[Chunk], keys: Sequence[Key]) -> Profile:
        """`keys` are the file's own columns, where an earlier pass has found them."""
        header, whole = self.header(keys), _Found()
        tolerance = Tolerance(self.settings.max_bad_rows, self.reader, given.file)
        folders: Folders = given.folders(name for name, _ in keys)

        def with_headers() -> Iterator[tuple[Chunk, Header]]:
            nonlocal header, folders
            for number, chunk in enumerate(deepened(chunks)):
                tolerance.add(chunk.rejects)
                whole.notes += chunk.notes
                free = given.folders(chunk.table.column_names) if folders else {}
                if number and not folders.keys() <= free.keys():
                    raise _Renamed
                folders = {name: value for name, value in folders.items() if name in free}
                chunk = with_folders(chunk, [folders], [chunk.table.num_rows])
                names = keys_of(chunk.table.column_names)
                before, header = header, self.header(dict.fromkeys([*header.keys, *names]))
                if header is not before and not before.names.items() <= header.names.items():
                    raise _Renamed
                yield chunk, header

        def examine_chunk(pair: tuple[Chunk, Header]) -> _Found:
            return self._examine(*pair, [pair[0].table.num_rows])[0]

        try:
            head = list(islice(pairs := with_headers(), 1))
            wide = any(chunk.table.num_columns >= _GIL_BOUND_COLUMNS for chunk, _ in head)
            threads = 0 if wide else self.threads
            for found in overlapped(examine_chunk, resumed(head, pairs), threads):
                whole.extend(found)
                if self._on_rows and found.count and (guess := found.guesses[0]):
                    types = {name: parser.column for name, parser in guess.parsers.items()}
                    self._on_rows(given.place, Rows(types, found.count, (guess.part,)))
            if header.keys:
                header.check(given.file.label, is_partial(given.file))
            rejects = tolerance.settle(whole.count)
        except BaseException:
            if not self._on_rows:  # Or else they may still be in use.
                discard(guess.part for guess in whole.guesses if guess)
            raise
        whole.columns = {name: whole.columns[name] for name in header.names.values()}
        return replace(self._profile(given, header, folders, whole), rejects=rejects)

    def _examine(self, chunk: Chunk, header: Header, counts: Sequence[int]) -> list[_Found]:
        """The statistics of the files that have so many rows each, and those rows typed by them."""
        starts = np.cumsum([0, *counts[:-1]])
        parsers, typed, statistics, tallies = {}, {}, [], []
        columns, strict = list(self.columns(chunk, header)), not self.settings.max_bad_rows
        sparse = examine_sparse(columns, strict) if len(counts) == 1 else {}
        for name, values, rules, mode in columns:
            cells = sparse.get(name) or examine(values, rules, mode, starts if strict else None)
            each = cells.statistics(starts)
            merged = st.merge(each)
            mixed = merged.flags & st.TEXT and not rules.declared
            statistics.append(each)
            tallies.append(cells.tallies(starts) if mixed else [*map(st.untallied, each, counts)])
            parsers[name] = parser = _likely(merged, rules.declared, chunk.delimiter)
            if not st.misfit(merged, parser, rules.declared):
                typed[name] = cells.convert(parser)
        block = None
        if len(typed) == len(parsers):
            table = pa.Table.from_arrays(list(typed.values()), names=list(typed))
            block = write_part(table, self.scratch).block
        names, found = [name for name, *_ in columns], []
        for place, (start, count) in enumerate(zip(starts.tolist(), counts, strict=True)):
            guess = Guess(Part(block, start, count), parsers) if block else None
            own: list[Any] = [
                dict(zip(names, map(itemgetter(place), by_column), strict=True))
                for by_column in (statistics, tallies)
            ]
            found.append(_Found(count, own[0], own[1], [guess], delimiter=chunk.delimiter))
        return found

    def _profile(self, given: _Input, header: Header, folders: Folders, found: _Found) -> Profile:
        commas = found.delimiter == ","
        return Profile(
            columns=_without_lists(found.columns, header) if commas else found.columns,
            declared=header.declared,
            delimiter=found.delimiter,
            tolerant=bool(self.settings.max_bad_rows),
            label=given.file.label,
            tallies=found.tallies,
            hints=header.hints,
            keys=header.keys,
            folders=folders,
            count=found.count,
            notes=tuple(found.notes),
            guesses=tuple(found.guesses),
            spool=given.spool,
        )


def _without_lists(columns: Mapping[str, Statistics], header: Header) -> Mapping[str, Statistics]:
    """In a comma-delimited file that has decimal points, "1,10" is a list and not a number."""
    commas = [n for n, v in columns.items() if v.flags & st.NOT["."] and n not in header.declared]
    pointed = st.NUMBER | st.NOT[","]
    if not commas or not any(
        each.flags & (st.FAMILIES | st.NOT["."] | st.NOT[","]) == pointed
        for each in columns.values()
    ):
        return columns
    return {**columns, **dict.fromkeys(commas, Statistics(st.TEXT))}


@lru_cache(maxsize=4096)
def _likely(statistics: Statistics, declared: Kind | None, delimiter: str | None) -> ColumnParser:
    """Only a guess: rows typed by it are used only if the table's schema turns out to agree."""
    marks = st.allowed(statistics, st.MARKS) or st.MARKS
    mark = marks[-1] if delimiter == ";" else marks[0]
    column = st.type_for(st.resolved(statistics, mark), Column("null"), declared)
    among = st.formats(column.kind)
    usable = st.allowed(statistics, among) or among
    return ColumnParser(column, mark if mark in among else usable[0])
