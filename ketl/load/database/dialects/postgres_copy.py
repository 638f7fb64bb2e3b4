"""Rows in the two formats of PostgreSQL's COPY. The binary one costs both ends far less."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec

import pyarrow as pa
from pyarrow import csv

# By type OID. The server takes binary values on trust, so a column must have exactly this type.
_BINARY = {
    16: pa.bool_(), 17: pa.binary(), 20: pa.int64(), 25: pa.string(), 701: pa.float64(),
    1043: pa.string(), 1082: pa.date32(), 1083: pa.time64("us"), 1114: pa.timestamp("us"),
    1184: pa.timestamp("us", "UTC"),
}  # fmt: skip


def suits_binary(schema: pa.Schema, oids: Sequence[int]) -> bool:
    # psycopg may have been installed without ketl's extra.
    return schema.types == [_BINARY.get(oid) for oid in oids] and bool(find_spec("pgpq"))


def as_binary(batches: Iterable[pa.Table], schema: pa.Schema) -> Iterator[bytes | memoryview]:
    from pgpq import ArrowToPostgresBinaryEncoder

    encoder = ArrowToPostgresBinaryEncoder(schema)
    yield encoder.write_header()
    for batch in batches:
        yield from map(encoder.write_batch, batch.to_batches())
    yield encoder.finish()


def as_csv(batches: Iterable[pa.Table], schema: pa.Schema) -> Iterator[bytes | memoryview]:
    """Text is always quoted, so an empty string stays apart from null."""
    for batch in batches:
        for i, field in enumerate(schema):
            if pa.types.is_binary(field.type):
                texts = [None if v is None else rf"\x{v.hex()}" for v in batch[i].to_pylist()]
                batch = batch.set_column(i, field.name, pa.array(texts, pa.string()))
        sink = pa.BufferOutputStream()
        csv.write_csv(batch, sink, csv.WriteOptions(include_header=False))
        yield memoryview(sink.getvalue())
