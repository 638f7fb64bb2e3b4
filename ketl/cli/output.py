"""Everything that reaches a terminal or a log passes through here, masked and defused."""

import json
import logging
import os
import re
import sys
import traceback
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Self

import click

from ketl.errors import HookError
from ketl.redact import scrub
from ketl.report.masking import mask_urls

# Control characters, line separators, text-direction overrides and undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET_WORD = re.compile(r"auth|header|param|token|key|secret|passw|cookie|storage_options", re.I)
_LITERAL = re.compile(r"""(["']).*?(\1|$)""")
_IMPORTING = re.compile(r"^<frozen |\bimportlib\b|\bpkgutil\.py$")
# Dozens of these frames would bury the user's line. Compiled modules have relative paths.
_LIBRARIES = re.compile(r"(^|-packages/)(pandas|pyarrow|numpy)/")
_KETL = os.path.dirname(os.path.dirname(__file__)) + os.sep


def printable(text: str) -> str:
    """One line in which nothing can steer a terminal."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def user_traceback(error: BaseException) -> str:
    """The traceback without the frames of ketl, pandas and the import system."""
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    while link:
        link.stack[:] = [f for f in link.stack if not _is_machinery(f.filename)]
        link = link.__cause__ or link.__context__
    return "".join(summary.format()).rstrip()


def _is_machinery(filename: str) -> bool:
    return filename.startswith(_KETL) or any(p.search(filename) for p in (_IMPORTING, _LIBRARIES))


def without_literals(trace: str) -> str:
    """Mask the strings in quoted source lines that may set a secret which is not yet known."""
    lines = trace.split("\n")
    for index, line in enumerate(lines):
        if line.startswith("    ") and _SECRET_WORD.search(line):
            lines[index] = _LITERAL.sub(r"\1***\2", line)
    return "\n".join(lines)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = [char for char in text if not unicodedata.combining(char)]
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


class Console(logging.Handler):
    """Results go to standard output. Logs, errors and users' own prints go to standard error."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.secrets: set[str] = set()
        self.json_logs = False
        self._stdout = sys.stdout

    def __enter__(self) -> Self:
        logging.getLogger().addHandler(self)
        logging.getLogger("ketl").setLevel(logging.INFO)
        logging.captureWarnings(True)
        return self

    def __exit__(self, *exception: object) -> None:
        logging.captureWarnings(False)
        logging.getLogger("ketl").setLevel(logging.NOTSET)
        logging.getLogger().removeHandler(self)
        sys.stdout = self._stdout

    @contextmanager
    def configurable(self) -> Iterator[None]:
        """Step aside for `logging.basicConfig`, which does nothing once there is a handler."""
        root, warnings = logging.getLogger(), logging.getLogger("py.warnings")
        root.removeHandler(self)
        warnings.addHandler(self)
        try:
            yield
        finally:
            warnings.removeHandler(self)
            for handler in list(root.handlers):
                if getattr(handler, "stream", None) in (sys.stdout, sys.stderr):
                    root.removeHandler(handler)
            root.addHandler(self)

    def reserve_stdout(self) -> None:
        """Keep a stray print() in the user's code out of JSON."""
        sys.stdout = sys.stderr

    def clean(self, text: str) -> str:
        return printable(mask_urls(text, self.secrets))

    def line(self, text: str = "", **style: Any) -> None:
        text = self.clean(text)
        self._write(click.style(text, **style) if style else text, self._stdout)

    def verbatim(self, text: str) -> None:
        """For text that is the user's own, and that masking would break."""
        click.echo(text, self._stdout)

    def json(self, data: Any) -> None:
        text = json.dumps(mask_urls(data, self.secrets), indent=2, default=str)
        self._write(text, self._stdout)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Aligned columns, with numbers to the right."""
        rows = list(rows)
        numeric = [any(type(row[i]) is int for row in rows) for i in range(len(header))]
        cells = [
            [f"{cell:,}" if type(cell) is int else self.clean(str(cell)) for cell in row]
            for row in (header, *rows)
        ]
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        for index, row in enumerate(cells):
            padded = []
            for cell, width, right in zip(row, widths, numeric, strict=True):
                gap = " " * (width - _width(cell))
                padded.append(gap + cell if right else cell + gap)
            text = "  ".join(padded).rstrip()
            self._write(text if index else click.style(text, bold=True), self._stdout)

    def error(self, message: str, error: BaseException | None = None, **fields: Any) -> None:
        """Say what failed, with the traceback if it was a user's hook."""
        if isinstance(error, HookError) and error.__cause__:
            fields["traceback"] = user_traceback(error.__cause__)
        if self.json_logs:
            self.event("error", message, **fields)
            return
        label = click.style("Error:", fg="red", bold=True)
        text = "\n".join(filter(None, [message, fields.get("traceback")]))
        self._write(f"{label} {self._indented(text)}", sys.stderr)

    def event(self, level: str, message: str, **fields: Any) -> None:
        """One log line."""
        time = datetime.now(UTC).isoformat(timespec="seconds")
        if self.json_logs:
            record = {"time": time, "level": level, "message": message, **fields}
            for key in record.keys() & {"message", "traceback"}:
                record[key] = scrub(record[key], self.secrets)
            self._write(json.dumps(mask_urls(record, self.secrets), default=str), sys.stderr)
        else:
            text = "\n".join(filter(None, [message, fields.get("traceback")]))
            self._write(f"{time} {level.upper():7} {self._indented(text)}", sys.stderr)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = {"logger": record.name}
            if record.exc_info and record.exc_info[1]:
                fields["traceback"] = user_traceback(record.exc_info[1])
            self.event(record.levelname.lower(), record.getMessage().rstrip(), **fields)
        except Exception:
            self.handleError(record)

    def _indented(self, text: str) -> str:
        # Further lines are indented, so that a file's name cannot pass for a line of ketl's.
        return "\n  ".join(map(printable, scrub(text, self.secrets).split("\n")))

    @staticmethod
    def _write(text: str, stream: Any) -> None:
        # cron's locale may be unable to spell a file's name.
        encoding = getattr(stream, "encoding", None) or "utf-8"
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        click.echo(text, stream, color=False if os.environ.get("NO_COLOR") else None)
