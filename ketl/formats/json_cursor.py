"""A walk through a JSON document that holds one record at a time.

The standard decoder reads each record, so numbers keep their spelling and rows their line.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.options import JSONOptions
from ketl.formats.text import PIECE, excerpt, pieces

# Gives values in the form that `trees` describes.
DECODER = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode, object_pairs_hook=tuple
)
_TOKEN = re.compile(r"[^ \t\r\n]")
_KEYED = re.compile(r'\{\s*"(?:[^"\\]|\\.)*+"\s*:\s*\{')
# A number or an escape that the window's end cuts can look whole, or wrong, this close to it.
_MARGIN = 16


class Cursor:
    def __init__(self, file: CachedFile, options: JSONOptions, notes: list[str]) -> None:
        self.label, self.options = file.label, options
        self._pieces = pieces(file, options, notes)
        self._text, self._at, self._ended = "", 0, False
        self._line, self._counted = 1, 0

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    @property
    def where(self) -> str:
        return f"{self.label}, line {self.line}"

    def _fill(self, size: int) -> None:
        self._line = self.line
        parts = [self._text[self._at :]]
        held = len(parts[0])
        while held < size and (piece := next(self._pieces, b"")):
            parts.append(piece.decode())
            held += len(parts[-1])
        self._text, self._at, self._counted, self._ended = "".join(parts), 0, 0, held < size

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while not (found := _TOKEN.search(self._text, self._at)):
            self._at = len(self._text)
            if self._ended:
                return ""
            self._fill(1)
        self._at = found.start()
        return found[0]

    def _expect(self, choices: str) -> str:
        found = self.peek()
        if not found or found not in choices:
            raise self.invalid(f"expected {' or '.join(map(repr, choices))}")
        self._at += 1
        return found

    def invalid(self, cause: str) -> ReadError:
        rest = self._text[self._at : self._at + 40]
        found = excerpt(rest) if rest.strip() else "the end of the file"
        return ReadError(
            f"{self.where}: not valid JSON: {cause}, found {found}. "
            "Have the file published again, or read it with another transformer."
        )

    def value(self) -> tuple[Any, str]:
        """Consume the value that comes next. Gives it and its text."""
        self.peek()
        limit = self.options.max_row_bytes
        while True:
            text, start = self._text, self._at
            try:
                value, end = DECODER.raw_decode(text, start)
                if end + _MARGIN < len(text) or self._ended:
                    break
            except json.JSONDecodeError as error:
                cut = error.pos + _MARGIN > len(text) or error.msg.startswith("Unterminated")
                if self._ended or not cut:
                    self._at = error.pos
                    raise self.invalid(error.msg.lower().removesuffix(" at")) from None
            except RecursionError:
                raise self.too_deep() from None
            if (end := len(text)) - start > limit + _MARGIN:
                break
            self._fill(min(4 * (end - start) + 1, limit + 2 * _MARGIN))
        if end - start > limit:
            raise self.options.past("max_row_bytes", self.where, "the record is longer")
        self._at = end
        return value, text[start:end]

    def small_value(self) -> Any:
        """The next value if it is short, and otherwise None. It is not consumed."""
        self.peek()
        if len(self._text) - self._at < PIECE and not self._ended:
            self._fill(PIECE)
        try:
            return DECODER.raw_decode(self._text[self._at : self._at + PIECE])[0]
        except (json.JSONDecodeError, RecursionError):
            return None

    def starts_keyed(self) -> bool:
        """Whether the first value of the object that comes next is an object too."""
        return bool(_KEYED.match(self._text, self._at))

    def too_deep(self) -> ReadError:
        return self.options.past("max_depth", self.where, "values are nested more deeply")

    def items(self) -> Iterator[None]:
        """Stop at each item of the array that comes next. The caller consumes it."""
        return self._each("[", "]")

    def members(self) -> Iterator[str]:
        """Stop at each value of the object that comes next, and give its key."""
        for _ in self._each("{", "}"):
            if self.peek() != '"':
                raise self.invalid("expected a key in double quotes")
            key, _text = self.value()
            self._expect(":")
            self.peek()
            yield key

    def _each(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        more = self.peek() != closing
        if not more:
            self._at += 1
        while more:
            self.peek()
            yield
            more = self._expect("," + closing) == ","

    def skip(self, depth: int = 0) -> None:
        """Pass the next value, however large."""
        if depth > self.options.max_depth:
            raise self.too_deep()
        if self.peek() == "{":
            for _key in self.members():
                self.skip(depth + 1)
        elif self.peek() == "[":
            for _ in self.items():
                self.value()
        else:
            self.value()
