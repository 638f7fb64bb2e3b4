"""Finds the elements in a block of XML, and their values, for `templates`.

It relies on the block being well formed, which is for the parser to check.
"""

import re
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ketl import arrays
from ketl.arrays import Vector
from ketl.formats.templates import Spans, holding, joined, replaced

_NOT_TAGS = re.compile(rb"<(?:!\[CDATA\[.*?(?:]]>|\Z)|!--.*?(?:-->|\Z)|\?.*?(?:\?>|\Z))", re.DOTALL)
_WHITE_SPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


class Elements(NamedTuple):
    data: Vector
    records: Spans
    # The text of elements that have no children, and the values of attributes.
    values: Spans
    in_tag: Vector

    def cells(self) -> tuple[Spans, pa.Array]:
        """The values that are not empty, and their text as the parser would give it."""
        values = self.values.of(self.data)
        content, bounds = arrays.content(values)
        special = (content == ord("&")) | (content == ord("<")) | (content < ord(" "))
        odd = holding(bounds, np.flatnonzero(special))
        changes = []
        if (texts := odd & ~self.in_tag).any():
            found = _parsed("<v>", self.values.only(texts).of(self.data), "</v>")
            changes.append((texts, arrays.strings([each.text or "" for each in found])))
        if (attributes := odd & self.in_tag).any():
            starts, ends = self.values.only(attributes)
            found = _parsed("<v a=", Spans(starts - 1, ends + 1).of(self.data), "/>")
            changes.append((attributes, arrays.strings([each.get("a") for each in found])))
        values = replaced(values, changes)
        trimmed = pc.utf8_trim(values, _WHITE_SPACE)
        values = pc.if_else(arrays.mask(self.in_tag), values, trimmed)
        filled = np.diff(arrays.content(values)[1]) > 0
        return self.values.only(filled), values.filter(arrays.mask(filled))


def elements(block: bytes, tag: bytes) -> Elements | None:
    """The whole elements of this name with which a block starts."""
    data = plain = np.frombuffer(block, np.uint8)
    opens = np.flatnonzero(data == ord("<"))
    after = data.take(opens + 1, mode="clip")
    if ((after == ord("!")) | (after == ord("?"))).any():
        plain = np.frombuffer(_NOT_TAGS.sub(lambda found: b"x" * len(found[0]), block), np.uint8)
        opens = np.flatnonzero(plain == ord("<"))
    closes = np.flatnonzero(plain == ord(">"))
    if len(closes) > len(opens) or (closes < opens[: len(closes)]).any():
        # Text may hold a bare `>`.
        nearest = np.searchsorted(closes, opens)
        closes = closes[nearest[nearest < len(closes)]]
    tags = Spans(opens[: len(closes)], closes + 1)
    steps = np.where(
        plain.take(tags.starts + 1) == ord("/"), -1, plain.take(closes - 1) != ord("/")
    )
    depths = np.cumsum(steps)

    inside = np.logical_and.accumulate(depths >= 0)
    lasts = np.flatnonzero(inside & (depths == 0))
    starts = tags.starts[np.append(0, lasts + 1)[:-1]]
    named = np.isin(data.take(starts + 1 + len(tag), mode="clip"), list(b" \t\r\n/>"))
    for offset, letter in enumerate(tag, 1):
        named &= data.take(starts + offset, mode="clip") == letter
    if not (count := int(np.logical_and.accumulate(named).sum())):
        return None
    records = Spans(starts[:count], tags.ends[lasts[:count]])
    tags, steps = tags.only(slice(lasts[count - 1] + 1)), steps[: lasts[count - 1] + 1]
    size = int(records.ends[-1])
    if (tags.ends[:-1] > tags.starts[1:]).any():
        return None
    if (attributes := _attributes(plain[:size], tags)) is None:
        return None

    leaves = np.flatnonzero((steps[:-1] == 1) & (steps[1:] == -1))
    starts = np.concatenate([tags.ends[leaves], attributes.starts])
    ends = np.concatenate([tags.starts[leaves + 1], attributes.ends])
    order = np.argsort(starts, kind="stable")
    order = order[(ends > starts)[order]]
    return Elements(data[:size], records, Spans(starts, ends).only(order), order >= len(leaves))


def _attributes(data: Vector, tags: Spans) -> Spans | None:
    """Their values. None if both kinds of quote enclose some, or if one holds a `>`."""
    quotes = np.flatnonzero((data == ord('"')) | (data == ord("'")))
    owners = np.searchsorted(tags.starts, quotes) - 1
    in_tag = (owners >= 0) & (quotes < tags.ends[owners])
    quotes, owners = quotes[in_tag], owners[in_tag]
    usual = data[quotes] == data[quotes[:1]]
    if not (np.cumsum(usual)[~usual] & 1).all():
        return None
    quotes, owners = quotes[usual], owners[usual]
    if not np.array_equal(owners[::2], owners[1::2]):
        return None
    values = Spans(quotes[::2] + 1, quotes[1::2])
    # A namespace is part of the names, and so of the template.
    names = Spans(np.maximum(tags.starts[owners[::2]], np.append(0, values.ends[:-1])), quotes[::2])
    return values.only(~arrays.truths(pc.match_substring(names.of(data), "xmlns")))


def _parsed(before: str, values: pa.Array, after: str) -> Element:
    return fromstring(b"<r>" + joined(before, values, after) + b"</r>")
