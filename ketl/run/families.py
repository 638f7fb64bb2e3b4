"""Which of a table's files are versions of one layout, and so are typed together."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ketl.errors import KetlError
from ketl.load.files.datasets import pattern_of
from ketl.load.files.loaders import FileLoader
from ketl.load.loader import Loader
from ketl.run.plan import Wanted
from ketl.run.production import Producer
from ketl.transform.transformer import Transformer

# A file's name without its digits, and its columns.
_Layout = tuple[str, frozenset[str]]


def families(
    loader: Loader, producer: Producer, wanted: Sequence[Wanted], known: Iterable[str]
) -> Mapping[str, Sequence[int]]:
    """Positions in `wanted`, by family. Only in a folder can unrelated files share a table."""
    if not isinstance(loader, FileLoader) or loader.partition_by:
        return {"": range(len(wanted))}
    readers: dict[Transformer, list[int]] = defaultdict(list)
    for i, one in enumerate(wanted):
        if one.chains and not one.inputs:
            readers[one.chains[0][0]].append(i)
    layouts: dict[int, _Layout] = {}
    for reader, positions in readers.items():
        surveys = producer.surveys(reader, [wanted[i].file for i in positions])
        for i, survey in zip(positions, surveys, strict=True):
            if not isinstance(survey, KetlError):
                layouts[i] = pattern_of(wanted[i].file.name), frozenset(survey.columns)
    names = _names(set(layouts.values()), known)
    found = defaultdict(list)
    for i in range(len(wanted)):
        found[names[layouts[i]] if i in layouts else ""].append(i)
    return found


def _names(layouts: Iterable[_Layout], known: Iterable[str]) -> dict[_Layout, str]:
    """Each layout's family, which is named after the layout that began it."""
    founders = {(json.loads(name)[0], frozenset(json.loads(name)[1])): name for name in known}
    names = {}
    for one in sorted(layouts, key=lambda one: (-len(one[1]), one[0], sorted(one[1]))):
        related = [other for other in founders if _related(one, other)]
        nearest = min(related, key=lambda o: (len(o[1] ^ one[1]), founders[o]), default=one)
        names[one] = founders.setdefault(nearest, json.dumps([one[0], sorted(one[1])]))
    return names


def _related(one: _Layout, other: _Layout) -> bool:
    shared, fewest = len(one[1] & other[1]), min(len(one[1]), len(other[1]))
    # A file with no columns must not gather all the others.
    return shared == fewest > 0 or (one[0] == other[0] and 2 * shared > fewest)
