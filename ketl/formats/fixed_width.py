"""Text whose columns are aligned."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, islice, pairwise

import pyarrow as pa

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.cells import MAX_CELLS, columns_of
from ketl.formats.options import FixedWidthOptions
from ketl.formats.raw import Chunk
from ketl.formats.table import (
    RULE,
    SEARCHED,
    Block,
    Misfit,
    TableFinder,
    find_header,
    gaps_in,
    numbered,
)
from ketl.formats.text import excerpt, lines_from, no_table, open_text

_INK = bytes(0 if byte == 32 else 1 for byte in range(256))


def read(file: CachedFile, options: FixedWidthOptions) -> Iterator[Chunk]:
    widths = options.widths
    if isinstance(widths, Mapping):
        options, widths = replace(options, names=options.names or list(widths)), [*widths.values()]
    notes: list[str] = []
    lines = _lines(file, options, notes)
    first = list(islice(lines, SEARCHED))
    if not first:
        raise no_table(file.label)
    if widths is None:
        cuts = _find_cuts(file, options)
    else:
        ends = accumulate(width or options.max_row_bytes for width in widths)
        cuts = [slice(start, end) for start, end in pairwise([0, *ends])]
    options.check_columns(len(cuts), file.label)

    rows = numbered((line, [text[cut].strip() for cut in cuts]) for line, text in first)
    header = find_header(rows, file.label, options)
    finder = TableFinder(header, file.label, options, notes, partial(lines_from, file, options))
    if len(finder.names) != len(cuts):
        raise ReadError(
            f"{file.label} has {len(cuts)} columns, but `names` has {len(finder.names)}."
        )
    body = chain(first[len(first) - len(header.body) :], lines)
    yield from finder.chunks(_blocks(body, cuts, options.chunk_bytes))


def _blocks(lines: Iterable[tuple[int, str]], cuts: list[slice], most: int) -> Iterator[Block]:
    batch: list[tuple[int, str]] = []
    size = before = 0
    for line in lines:
        if size >= most or len(batch) * len(cuts) > MAX_CELLS:
            yield _block(batch, cuts, before)
            batch, size, before = [], 0, batch[-1][0]
        batch.append(line)
        size += len(line[1])
    yield _block(batch, cuts, before)


def _block(lines: list[tuple[int, str]], cuts: list[slice], before: int) -> Block:
    rows = [[text[cut].strip() for cut in cuts] for _, text in lines]
    misfits = {}
    for index, (line, text) in enumerate(lines):
        if len(text) > cuts[-1].stop:
            reason = f"expected at most {cuts[-1].stop} characters, found {len(text)}"
            advice = "if the last column runs on, end `widths` with None"
            misfits[index] = Misfit(line, text, rows[index], reason, advice)
    table = pa.Table.from_arrays(columns_of(rows, len(cuts)), [""] * len(cuts))
    gaps = gaps_in([line for line, _ in lines], before)
    return Block(Chunk(table, lines.__getitem__), gaps, misfits)


def _lines(
    file: CachedFile, options: FixedWidthOptions, notes: list[str]
) -> Iterator[tuple[int, str]]:
    skipped = 0
    for line, data in open_text(file, options, notes).lines():
        text = data.decode().rstrip(" \t\x1a")
        if text and not (options.comment and text.startswith(options.comment)):
            yield line, text
        else:
            skipped += 1
    if skipped:
        notes.append(f"skipped {skipped:,} blank or comment line(s)")


def _find_cuts(file: CachedFile, options: FixedWidthOptions) -> list[slice]:
    """Columns are parted by the positions that are blank in every line of the file."""
    lines = _lines(file, options, [])
    _, header = next(lines)
    # One byte for each position, set where some row beneath the header has a character.
    body = 0
    for _, text in lines if options.has_header else chain([(0, header)], lines):
        if not RULE.fullmatch(text):
            body |= _ink(text)
    every = body | _ink(header)
    size = (every.bit_length() + 7) // 8
    used = body.to_bytes(size, "little")
    spans = [run.span() for run in re.finditer(rb"\x01+", every.to_bytes(size, "little"))]
    options.check_columns(len(spans), file.label)
    if not options.has_header:
        starts = [start for start, _ in spans]
        if not options.names or len(starts) != len(options.names):
            raise _unclear(file, f"it has no header, and blanks part it into {len(starts)} columns")
    else:
        starts = [0]
        for (before, gap), (start, end) in pairwise(spans):
            named = header[start:end].strip()
            # A name may have a space in it, and so may values where no name begins.
            one_name = (
                start - gap == 1 and body and not (any(used[start:end]) and any(used[before:gap]))
            )
            if named and not (one_name and header[gap - 1 : start + 1].count(" ") == 1):
                starts.append(start)
        if len(starts) == 1 or any(
            "  " in header[a:b].strip() for a, b in pairwise([*starts, size])
        ):
            raise _unclear(file, f"no blank positions part the names in {excerpt(header)}")
    return [slice(start, end) for start, end in pairwise([0, *starts[1:], options.max_row_bytes])]


def _ink(text: str) -> int:
    return int.from_bytes(text.encode("ascii", "replace").translate(_INK), "little")


def _unclear(file: CachedFile, cause: str) -> ReadError:
    return ReadError(
        f"{file.label}: its columns' edges are unclear, since {cause}. Set `widths` on a "
        "ketl.FixedWidthTransformer, or `skip_rows` if it starts with titles."
    )
