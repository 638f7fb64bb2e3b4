"""File formats: each is a module whose `read(file, options)` yields chunks.

The names here are all that a format in another package needs.
"""

from ketl.formats.options import Options
from ketl.formats.raw import Chunk
from ketl.formats.registry import Format

__all__ = ["Chunk", "Format", "Options"]
