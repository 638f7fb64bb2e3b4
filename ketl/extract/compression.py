"""Compressed streams, as files to read."""

import bz2
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO

from isal import igzip, isal_zlib

# What a decompressor raises for bad data, besides an OSError with no errno.
DAMAGE: tuple[Any, ...] = (zlib.error, isal_zlib.error, lzma.LZMAError, EOFError, ValueError)
BLOCK = 1 << 20
_igzip_file: Callable[[Path], Any] = igzip.IGzipFile
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}


class _Gunzip(io.RawIOBase):
    """Has no `name` or descriptor, from which a library would read the compressed bytes."""

    mode = "rb"

    def __init__(self, path: Path) -> None:
        self._stream = _igzip_file(path)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return int(self._stream.tell())

    def readinto(self, buffer: Any) -> int:
        return int(self._stream.readinto(buffer))

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._stream.seek(offset, whence))

    def close(self) -> None:
        self._stream.close()
        super().close()


def open_gzip(path: Path) -> BinaryIO:
    return io.BufferedReader(_Gunzip(path), 1 << 16)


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
        return blocks_of(_igzip_file(path))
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
