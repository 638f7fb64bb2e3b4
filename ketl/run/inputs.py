"""What hooks read besides their files: lookups, other files, tables and variables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property

from ketl.errors import KetlError, SourceError
from ketl.extract import Extractor, Listing
from ketl.files import CachedFile, digest, disk_path
from ketl.globs import natural
from ketl.load.loader import Loader
from ketl.plan.model import Chain, version_of
from ketl.run.destinations import OpenDestination
from ketl.run.routes import Lookup, Route, lookups_in
from ketl.settings import overrides
from ketl.transform.transformer import Transformer, has_hooks
from ketl.versions.inputs import current, describe, mentions_of, named_inputs, settle
from ketl.versions.keys import ABSENT, WRITTEN
from ketl.versions.mentions import Mentions
from ketl.versions.queries import may_query, queried_tables

# A key, and the digest of what it names.
Input = tuple[str, str]
_LOOKUP, _TABLE = "lookup:", "table:"


class Inputs:
    def __init__(
        self, home: str, routes: Sequence[Route] = (), opened: Mapping[Loader, OpenDestination] = {}
    ) -> None:
        self._places = list({each.place: each for each in opened.values()}.values())
        # A database's file holds many tables, of which only those that are queried count.
        shared = [x.destination for x in self._places if x.destination.capabilities.spans_tables]
        everywhere = [home, *(path for each in shared for path in each.paths)]
        self._ignored: dict[Transformer, list[str]] = defaultdict(everywhere.copy)
        for route in routes:
            for transformer in route.transformers:
                self._ignored[transformer] += opened[route.loader].destination.paths
        self._mentions = cache(mentions_of)
        # The run's own tables, which need not exist yet.
        self.tables: set[str] = set()
        self._files: dict[Transformer, list[str]] = defaultdict(list)
        self._named: dict[Transformer, dict[str, str]] = {}
        self._observed: dict[Transformer, list[dict[str, str]]] = defaultdict(list)
        self._digest: dict[str, str] = {}
        self._lookups: dict[Lookup, list[CachedFile] | KetlError] = {}
        self._digests: dict[Lookup, Input] = {}

    def ignored(self, transformer: Transformer) -> Sequence[str]:
        """The pipeline's state, and where this transformer's own rows go."""
        return self._ignored[transformer]

    def _current(self, key: str) -> str:
        if key not in self._digest:
            name = key.removeprefix(_TABLE)
            self._digest[key] = current(key) if name == key else self._fingerprint(name)
        return self._digest[key]

    def _fingerprint(self, table: str) -> str:
        """A view counts by its query and the files that it names, since its tables count too."""
        if view := self._catalog.get(table):
            return digest(view, named_inputs(Mentions({view}, {"duckdb"})))[:16]
        found = [*filter(None, (x.fingerprint(table) for x in self._places))]
        return digest(found)[:16] if found else ABSENT

    @cached_property
    def _catalog(self) -> dict[str, str]:
        return {name: query for each in self._places for name, query in each.catalog().items()}

    def fetch_lookups(
        self,
        transformers: Iterable[Transformer],
        fetch: Callable[[list[Extractor]], Mapping[Extractor, Sequence[Listing]]],
        version: Callable[[Transformer], str],
    ) -> None:
        """They are fetched in every run, and read only if some hook is due."""
        if not (lookups := [x for x in lookups_in(transformers) if x not in self._lookups]):
            return
        listings = fetch(list(dict.fromkeys(lookup.extractor for lookup in lookups)))
        for lookup in lookups:
            self._lookups[lookup] = files = _files_of(lookup, listings[lookup.extractor])
            if not isinstance(files, KetlError):
                self.ignore([lookup.transformers], files)
                contents = [(file.label, version_of(file)) for file in files]
                found = digest(contents, [*map(version, lookup.transformers)])[:16]
                self._digests[lookup] = (_LOOKUP + lookup.name, found)

    def lookup_files(self, lookup: Lookup) -> list[CachedFile]:
        if isinstance(files := self._lookups[lookup], KetlError):
            raise files
        return files

    def ignore(self, chains: Iterable[Chain], files: Iterable[CachedFile]) -> None:
        """A transformer's own files are no inputs, even where its code names them."""
        if hooked := _hooked(chains):
            paths = list(filter(None, map(disk_path, files)))
            for transformer in hooked:
                self._files[transformer] += paths

    def changed(self, chains: Sequence[Chain], recorded: Iterable[Input]) -> dict[Input, str]:
        """Those of a ledger's inputs that are different now, each with how to name it."""
        lookups = {self._digests.get(lookup) for lookup in _lookups_in(chains)}
        return {
            (key, was): describe_input(key)
            for key, was in recorded
            if ((key, was) not in lookups if key.startswith(_LOOKUP) else self._current(key) != was)
        }

    def failure(self, chains: Sequence[Chain]) -> KetlError | None:
        """Why one of their lookups could not be fetched."""
        found = (self._lookups[lookup] for lookup in _lookups_in(chains))
        return next((error for error in found if isinstance(error, KetlError)), None)

    def named(self, transformer: Transformer) -> dict[str, str]:
        """The files and variables that its code names. Call this before its hooks run."""
        if transformer not in self._named:
            mentions, loaded = self._mentions(transformer), self._files[transformer]
            self._named[transformer] = named_inputs(mentions, self._ignored[transformer], loaded)
        return self._named[transformer]

    def queried(self, chains: Sequence[Chain], table: str) -> set[str]:
        """The keys of the other tables that a table's hooks may query."""
        names = set()
        for each in (t for t in _hooked(chains) if may_query(self._mentions(t))):
            read = set(self.named(each)).union(*self._observed[each])
            catalog = dict.fromkeys(self.tables, "") | self._catalog
            names |= queried_tables(self._mentions(each), read, catalog)
        return {key for name in names if table_of(key := _TABLE + name) != table.lower()}

    def digests(self, chains: Sequence[Chain], table: str) -> set[Input]:
        """Of the tables that are `queried`. Ask before hooks run too, since others may write."""
        return {(key, self._current(key)) for key in self.queried(chains, table)}

    def look_again(self, keys: Iterable[str], foreseen: bool = False) -> None:
        """Say that the run has changed these itself, or in a dry run that it would."""
        for key in keys:
            self._digest.pop(key, None)
            if foreseen:
                self._digest[key] = "foreseen"
            self._named = {t: named for t, named in self._named.items() if key not in named}

    def note(self, transformer: Transformer, seen: dict[str, str], elsewhere: bool) -> None:
        if elsewhere:
            # Later runs can only look at this machine's files.
            seen = {k: found if found == WRITTEN else self._current(k) for k, found in seen.items()}
        if seen and seen not in self._observed[transformer][-1:]:
            self._observed[transformer].append(seen)

    def of(self, chains: Sequence[Chain], table: str) -> frozenset[Input]:
        """What a table's chains have read so far for any file, since a hook may read only once."""
        lookups = _lookups_in(chains)
        every = [*chains, *(lookup.transformers for lookup in lookups)]
        found = (settle(t, self.named(t), self._observed[t]).items() for t in _hooked(every))
        read = frozenset(self._digests[x] for x in lookups if x in self._digests)
        return read.union(*found, self.digests(every, table))


def table_of(key: str) -> str:
    """The table that an input is, in lower case and without its schema, if it is one."""
    return key.removeprefix(_TABLE).rpartition(".")[2].lower() if key.startswith(_TABLE) else ""


def describe_input(key: str) -> str:
    kind, _, name = key.partition(":")
    return f"the {kind} {name}" if key.startswith((_LOOKUP, _TABLE)) else describe(key)


def _files_of(lookup: Lookup, listings: Sequence[Listing]) -> list[CachedFile] | KetlError:
    for listing in listings:
        if error := listing.error or next((error for _, error in listing.failed), None):
            return SourceError(f"The lookup {lookup.name!r} could not be fetched. {error}")
    files = [file for listing in listings for file in listing.files if lookup.takes(file)]
    if not files:
        return SourceError(f"The lookup {lookup.name!r} has no file. Check its source and `match`.")
    return sorted(files, key=lambda file: (natural(file.label), file.source))


def _lookups_in(chains: Iterable[Chain]) -> list[Lookup]:
    return lookups_in(transformer for chain in chains for transformer in chain)


def _hooked(chains: Iterable[Chain]) -> set[Transformer]:
    return {t for chain in chains for t in chain if has_hooks(t) or overrides(t, "read")}
