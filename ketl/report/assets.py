"""The files that a pipeline's sources hold, in named groups."""

from dataclasses import dataclass, field

from ketl.extract.listing import Listing
from ketl.globs import natural
from ketl.redact import scrub
from ketl.run.pipeline import Pipeline, pipeline_secrets


@dataclass
class Asset:
    """The files with one `asset` in their meta, or else those of one source."""

    name: str
    count: int = 0
    files: list[str] = field(default_factory=list)


@dataclass
class Inventory:
    assets: list[Asset]
    # Seen under a source's URL, and matched by no source.
    unmatched: list[str]
    # Files whose marker has not appeared.
    waiting: list[str]
    # The dates of a DatedSource that are not there.
    gaps: list[str]
    # Why sources could not be listed.
    errors: list[str]


def inventory(pipeline: Pipeline, offline: bool = False) -> Inventory:
    """List every source, and fetch nothing."""
    listings = pipeline.listings(offline=offline)
    # Sources may overlap, so files are told apart by their full address.
    groups: dict[str, dict[str, str]] = {}
    waiting: dict[str, str] = {}
    unmatched: dict[str, str] = {}
    for listing in listings:
        own = (listing.source and listing.source.name) or listing.url
        if not (listing.matched or listing.error):
            groups.setdefault(own, {})
        for file in listing.matched:
            group = groups.setdefault(str(file.meta.get("asset") or own), {})
            group[_address(listing, file.path)] = file.path
        waiting |= {_address(listing, file.path): file.path for file in listing.waiting}
        unmatched |= {_address(listing, path): path for path in listing.unmatched}
    claimed = set(waiting).union(*groups.values())
    errors = dict.fromkeys(str(listing.error) for listing in listings if listing.error)
    return Inventory(
        [
            Asset(name, len(groups[name]), sorted(groups[name].values(), key=natural))
            for name in sorted(groups, key=natural)
        ],
        sorted((path for key, path in unmatched.items() if key not in claimed), key=natural),
        sorted(waiting.values(), key=natural),
        list({_address(x, gap.path): gap.path for x in listings for gap in x.gaps}.values()),
        [scrub(message, pipeline_secrets(pipeline)) for message in errors],
    )


def _address(listing: Listing, path: str) -> str:
    return f"{listing.origin.rstrip('/')}/{path}"
