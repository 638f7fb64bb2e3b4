"""Text whose columns are aligned."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate, chain, islice, pairwise

import pyarrow as pa

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.cells import MAX_CELLS, columns_of
from ketl.formats.header import SEARCHED, Row, column_names, find_header, title_notes
from ketl.formats.options import FixedWidthOptions
from ketl.formats.raw import Chunk
from ketl.formats.text import excerpt, no_table, open_text
from ketl.rows import Reject

_RULE = re.compile(r"[-=+ ]*[-=]{2}[-=+ ]*")
_INK = bytes(0 if byte == 32 else 1 for byte in range(256))


def read(file: CachedFile, options: FixedWidthOptions) -> Iterator[Chunk]:
    widths = options.widths
    if isinstance(widths, Mapping):
        options, widths = replace(options, names=options.names or list(widths)), [*widths.values()]
    notes: list[str] = []
    lines = _lines(file, options, notes)
    first = list(islice(lines, 3 if widths is None else SEARCHED))
    if not first:
        raise no_table(file.label)
    if widths is None:
        cuts = _find_cuts(file, options)
    else:
        ends = accumulate(width or options.max_row_bytes for width in widths)
        cuts = [slice(start, end) for start, end in pairwise([0, *ends])]
    options.check_columns(len(cuts), file.label)

    befores = [first[0][0], *(line for line, _ in first)]
    rows = [
        Row(line, [text[cut].strip() for cut in cuts], line > before + 1)
        for (line, text), before in zip(first, befores, strict=False)
    ]
    start = find_header(rows, file.label, options)
    end = start + (options.header_rows if options.has_header else 0)
    notes += title_notes(rows[:start])
    names = column_names(rows[start:end], rows[start], file.label, options)
    if len(names) != len(cuts):
        raise ReadError(f"{file.label} has {len(cuts)} columns, but `names` has {len(names)}.")
    if 0 < end < len(first) and _RULE.fullmatch(first[end][1]):
        notes.append(f"skipped line {first[end][0]}, which underlines the header")
        end += 1

    places: list[tuple[int, str]] = []
    rejects: list[Reject] = []
    size = 0
    for line, text in chain(first[end:], lines):
        if size >= options.chunk_bytes or (len(places) + len(rejects)) * len(cuts) > MAX_CELLS:
            yield _chunk(places, rejects, cuts, names)
            places, rejects, size = [], [], 0
        size += len(text)
        if len(text) > cuts[-1].stop:
            reason = (
                f"expected at most {cuts[-1].stop} characters, found {len(text)}; check `widths`"
            )
            rejects.append(Reject(line, text, reason))
        else:
            places.append((line, text))
    yield replace(_chunk(places, rejects, cuts, names), notes=tuple(notes))


def _chunk(
    places: list[tuple[int, str]], rejects: list[Reject], cuts: list[slice], names: list[str]
) -> Chunk:
    rows = [[text[cut].strip() for cut in cuts] for _, text in places]
    table = pa.Table.from_arrays(columns_of(rows, len(cuts)), names)
    return Chunk(table, places.__getitem__, rejects=tuple(rejects))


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
        if not _RULE.fullmatch(text):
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
