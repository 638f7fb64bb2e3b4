"""Compressed streams, as files to read."""

import bz2
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from isal import igzip, isal_zlib

# What a decompressor raises for bad data, besides an OSError with no errno.
DAMAGE: tuple[Any, ...] = (zlib.error, isal_zlib.error, lzma.LZMAError, EOFError, ValueError)
BLOCK = 1 << 20
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}


class _Gunzip(igzip.IGzipFile):
    def fileno(self) -> int:
        # A library that found a descriptor would read the compressed bytes from it.
        raise io.UnsupportedOperation("a compressed stream has no file descriptor")


def open_gzip(path: Path) -> BinaryIO:
    return cast(BinaryIO, _Gunzip(path))  # type: ignore[no-untyped-call]


def blocks_of(stream: IO[bytes], size: int = BLOCK) -> Iterator[bytes]:
    """A stream's content. It is closed at its end."""
    with stream:
        while block := stream.read(size):
            yield block


def decompress(path: Path, kind: str) -> Iterator[bytes]:
    """The content of a file whose extension is `kind`."""
    if kind == "zst":
        import pyarrow

        return blocks_of(pyarrow.input_stream(path, compression="zstd"))
    if kind == "gz":
        return blocks_of(open_gzip(path))
    return every_stream(blocks_of(path.open("rb")), kind)


def every_stream(packed: Iterator[bytes], kind: str) -> Iterator[bytes]:
    """Python's own readers stop in silence at a later stream that is padded or damaged."""
    decompressor = _DECOMPRESSORS[kind]()
    for data in packed:
        while data:
            if decompressor.eof:
                if not (data := data.lstrip(b"\0")):
                    break
                decompressor = _DECOMPRESSORS[kind]()
            yield decompressor.decompress(data, BLOCK)
            while not (decompressor.eof or decompressor.needs_input):
                yield decompressor.decompress(b"", BLOCK)
            data = decompressor.unused_data
    if not decompressor.eof:
        raise EOFError("its end is missing")


def inflate64(packed: IO[bytes], size: int, crc: int) -> Iterator[bytes]:
    """A zip's member in Deflate64, which Windows writes for large files."""
    from inflate64 import Inflater

    inflater, found_size, found_crc = Inflater(), 0, 0
    # The library returns all that its input holds, and one kilobyte can hold 30 megabytes.
    for data in blocks_of(packed, 1024):
        block = inflater.inflate(data)
        found_size, found_crc = found_size + len(block), zlib.crc32(block, found_crc)
        yield block
    if (found_size, found_crc) != (size, crc):
        raise ValueError("a member's size or CRC is wrong")
