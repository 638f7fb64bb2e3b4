"""A walk through a JSON document that holds one record at a time.

The standard decoder reads each record, so numbers keep their spelling and rows their line.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from ketl.errors import ReadError
from ketl.files import CachedFile
from ketl.formats.decoding import PIECE, pieces
from ketl.formats.json_records import DECODER
from ketl.formats.json_scan import ITEMS, MEMBERS, RowsOf, Scan, Separator, scan
from ketl.formats.options import JSONOptions
from ketl.formats.templates import Window
from ketl.formats.text import excerpt
from ketl.formats.trees import Batch

_SPACE = ord(" ")
_TOKEN = re.compile(rb"[^ \t\r\n]")
_PLAIN_KEY = re.compile(rb'"([^"\\\0-\x1f]{0,200}+)":')
_KEYED = re.compile(rb'\{\s*"(?:[^"\\]|\\.)*+"\s*:\s*\{')
_RECORDS = re.compile(rb"\[\s*[{\]]")
# A number or an escape that the window's end cuts can look whole, or wrong, this close to it.
_MARGIN = 16


class Cursor(Window[JSONOptions]):
    def __init__(self, file: CachedFile, options: JSONOptions, notes: list[str]) -> None:
        super().__init__(pieces(file, options, notes), file.label, options)
        self._usual_size = 0

    @property
    def where(self) -> str:
        return f"{self.label}, line {self.line}"

    def _text(self, size: int) -> str:
        """The whole characters among the next bytes."""
        return codecs.utf_8_decode(self.ahead(size))[0]

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        data, at = self.data, self.at
        if at + 1 < len(data) and data[at := at + (data[at] == _SPACE)] > _SPACE:
            self.at = at
            return chr(data[at])
        while not (found := _TOKEN.search(self.data, self.at)):
            # The last byte may be half of a CRLF.
            self.take(len(self.data) - self.at - self.data.endswith(b"\r", self.at))
            if self.ended:
                return ""
            self.fill(2)
        self.take(found.start() - self.at)
        return chr(self.data[self.at])

    def _expect(self, choices: str) -> str:
        found = self.peek()
        if not found or found not in choices:
            raise self.invalid(f"expected {' or '.join(map(repr, choices))}")
        self.at += 1
        return found

    def invalid(self, cause: str) -> ReadError:
        rest = self._text(40)
        found = excerpt(rest) if rest.strip() else "the end of the file"
        return ReadError(
            f"{self.where}: not valid JSON: {cause}, found {found}. "
            "Have the file published again, or read it with another transformer."
        )

    def value(self) -> tuple[Any, str]:
        """Consume the value that comes next. Gives it and its text."""
        self.peek()
        limit = self.options.max_row_bytes
        size = 256 + 2 * self._usual_size
        while True:
            ended = self.fill(size) < size
            text = codecs.utf_8_decode(self.data[self.at : self.at + size])[0]
            try:
                value, end = DECODER.raw_decode(text)
                if end + _MARGIN < len(text) or ended:
                    text = text[:end]
                    size = len(text.encode())
                    break
            except json.JSONDecodeError as error:
                cut = error.pos + _MARGIN > len(text) or error.msg.startswith("Unterminated")
                if ended or not cut:
                    self.take(len(text[: error.pos].encode()))
                    raise self.invalid(error.msg.lower().removesuffix(" at")) from None
            except RecursionError:
                raise self.too_deep() from None
            if size > limit + 5 * _MARGIN:
                break
            size = min(4 * size, limit + 6 * _MARGIN)
        if size > limit:
            raise self.options.past("max_row_bytes", self.where, "the record is longer")
        self._usual_size = size
        if "\n" in text or "\r" in text:
            self.take(size)
        else:
            self.at += size
        return value, text

    def batch(self, separator: Separator, rows_of: RowsOf) -> Batch | None:
        """Consume many records at once, if they are regular, and give their rows."""
        if found := self._scan(separator):
            if batch := found.batch(self.line, rows_of):
                self.accept(len(found.data))
            return batch
        return None

    def pass_records(self, separator: Separator) -> bool:
        """Pass many records at once, without checking that they are valid."""
        if found := self._scan(separator):
            self.accept(len(found.data))
        return bool(found)

    def _scan(self, separator: Separator) -> Scan | None:
        if self.refused or self.peek() not in ('"' if separator is MEMBERS else "{["):
            return None
        block = self.offer()
        return scan(block, separator, self.options) if block else None

    def small_value(self) -> Any:
        """The next value if it is short, and otherwise None. It is not consumed."""
        self.peek()
        try:
            return DECODER.raw_decode(self._text(PIECE))[0]
        except (json.JSONDecodeError, RecursionError):
            return None

    def starts_keyed(self) -> bool:
        """Whether the first value of the object that comes next is an object too."""
        return bool(_KEYED.match(self.data, self.at))

    def starts_records(self) -> bool:
        """Whether the array that comes next is empty, or starts with an object."""
        return bool(_RECORDS.match(self.ahead(4096)))

    def too_deep(self) -> ReadError:
        return self.options.past("max_depth", self.where, "values are nested more deeply")

    def items(self) -> Iterator[None]:
        """Stop at each item of the array that comes next. The caller consumes it."""
        return self._each("[", "]")

    def members(self) -> Iterator[None]:
        """Likewise for an object. The caller consumes each key and its value."""
        return self._each("{", "}")

    def key(self) -> str:
        """Consume a key and its colon, and stop at its value."""
        if plain := _PLAIN_KEY.match(self.data, self.at):
            self.at, key = plain.end(), plain[1].decode()
        elif self.peek() == '"':
            key = self.value()[0]
            self._expect(":")
        else:
            raise self.invalid("expected a key in double quotes")
        self.peek()
        return key

    def _each(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        more = self.peek() != closing
        if not more:
            self.at += 1
        while more:
            self.peek()
            yield
            more = self._expect("," + closing) == ","

    def pass_value(self, depth: int = 0, *, check: bool = True) -> None:
        """Pass the next value, however large. A first look at a file need not check it."""
        if depth > self.options.max_depth:
            raise self.too_deep()
        if self.peek() == "{":
            for _ in self.members():
                self.key()
                self.pass_value(depth + 1, check=check)
        elif self.peek() == "[":
            for _ in self.items():
                if check or not self.pass_records(ITEMS):
                    self.value()
        else:
            self.value()
