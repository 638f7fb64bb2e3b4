"""Asking an API for its records from some value on, and sorting out what came."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import compress, islice
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from ketl.json_path import MISSING, find, replaced
from ketl.sources.incremental import Mark, Span, Value
from ketl.sources.records import from_json
from ketl.sources.rest.endpoint import Endpoint
from ketl.sources.rest.overlap import keys_of
from ketl.sources.urls import decoded, parameters, with_parameters

_CHUNK_LINES = 5000


def asking_from(endpoint: Endpoint, lowest: Mark | None) -> Endpoint:
    if not lowest or not (name := endpoint.since_param):
        return endpoint
    if endpoint.in_body:
        value = lowest.text if lowest.quoted else Decimal(lowest.text)
        return replace(endpoint, body=replaced(endpoint.body, name, value))
    kept = [part for part in parameters(endpoint.url) if decoded(part)[0] != name]
    url = with_parameters(endpoint.url, [*kept, urlencode({name: lowest.text})])
    return replace(endpoint, url=url)


def field_of(records: Iterable[Any], span: Span) -> list[Any]:
    field = span.settings.field
    found = (record[field] if field in record else find(record, field) for record in records)
    return [None if value is MISSING else value for value in found]


def drop_revised(target: Path, span: Span, unique: Sequence[str]) -> None:
    """Of the records with one key, keep the one with the greatest value, or else the last."""
    latest: dict[str, tuple[Value, int]] = {}
    count = 0
    for records in map(_parsed, _chunks(target)):
        values = span.values(field_of(records, span))
        for key, value in zip(keys_of(records, unique) or (), values, strict=True):
            if key not in latest or value >= latest[key][0]:
                latest[key] = value, count
            count += 1
    kept, numbers = {number for _, number in latest.values()}, iter(range(count))
    _rewrite(target, lambda lines: [next(numbers) in kept for _ in lines])


def settle(target: Path, span: Span) -> int:
    """Find the position, and drop what was not asked for. Returns the checksum of the latest."""

    def reaching(bound: Mark | None, lines: list[bytes]) -> list[bool]:
        return span.reaching(bound, field_of(_parsed(lines), span))

    greatest = [span.see(field_of(_parsed(lines), span)) for lines in _chunks(target)]
    bound, checksum = span.next_lowest, 0
    for lines, value in zip(_chunks(target), greatest, strict=True):
        if bound and value >= bound.value:
            latest = compress(lines, reaching(bound, lines))
            checksum += sum(int.from_bytes(hashlib.sha256(line).digest()) for line in latest)
    if span.overshot:
        _rewrite(target, lambda lines: reaching(span.lowest, lines))
    return checksum


def _chunks(path: Path) -> Iterator[list[bytes]]:
    with path.open("rb") as stream:
        lines = filter(b"\n".__ne__, stream)
        while chunk := list(islice(lines, _CHUNK_LINES)):
            yield chunk


def _parsed(lines: list[bytes]) -> list[Any]:
    records: list[Any] = from_json(b"[" + b",".join(lines) + b"]")
    return records


def _rewrite(target: Path, keeps: Callable[[list[bytes]], list[bool]]) -> None:
    draft = target.replace(target.with_suffix(".draft"))
    with target.open("wb") as out:
        for lines in _chunks(draft):
            out.writelines(compress(lines, keeps(lines)))
        if not out.tell():
            out.write(b"\n")
    draft.unlink()
