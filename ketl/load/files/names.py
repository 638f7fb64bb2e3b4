"""What each input's outputs are called, and which inputs make up one table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from string import Formatter
from typing import Any

from ketl.errors import LoadError
from ketl.files import NULL_PARTITION, CachedFile, digest
from ketl.settings import suggest

OWN = "_ketl_"
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 900

_PACKED = re.compile(r"(\.tar)?\.(gz|bz2|xz|zst)$|\.(zip|tar|tgz)$", re.IGNORECASE)
_EXTENSION = re.compile(r"(?<=.)\.(?!\d+$)\w{1,8}$")
_UNSAFE_IN_NAME = re.compile(r"[\x00-\x1f\\\ud800-\udfff]")
_UNSAFE_IN_VALUE = re.compile(r'[\x00-\x1f\\\ud800-\udfff/%:*?"<>|=#\[\]]')


@dataclass(frozen=True)
class OutputNames:
    path: str | None
    partition_by: tuple[str, ...]
    extension: str

    @cached_property
    def _template(self) -> str:
        path = self.path or ("" if self.partition_by else "{folder}/")
        if path == "" or path.endswith("/"):
            # Without its folder, a partitioned input needs the folder in its name.
            path += "{_flat}" if self.partition_by and "{folder}" not in path else "{stem}"
        return path.removesuffix(self.extension)

    @property
    def may_rename(self) -> bool:
        """Whether ketl chose the last part of the name, and so may change it to avoid a clash."""
        return bool(self.partition_by or re.search(r"\{(stem|name|_flat)\}", self._template))

    def fault(self) -> str | None:
        """What the template should have been, if it cannot work."""
        try:
            fields = [name for _, name, _, _ in Formatter().parse(self._template)]
        except ValueError:
            return "a template with matching braces"
        if not all(name is None or name.isidentifier() for name in fields):
            return "a template whose braces each hold a name"
        parts = self._template.replace("\\", "/").split("/")
        if parts[0] == "" or ".." in parts or any(part.startswith(OWN) for part in parts):
            return f"a relative path that stays inside `url`, with no part that starts with {OWN}"
        return None

    def table(self, file: CachedFile) -> str:
        """The pattern of a dataset's outputs. Folders like `2019` or `year=2019` divide one."""
        folders = [_wildcard(part) for part in self._render(file)[:-1]]
        folders += [f"{column}=*" for column in self.partition_by]
        name = re.sub(r"\{(stem|_flat)\}", "*", self._template.rpartition("/")[2])
        return "/".join([*folders, name + self.extension])

    def output(self, file: CachedFile, partition: Sequence[str | None] = ()) -> str:
        *folders, name = self._render(file)
        for column, value in zip(self.partition_by, partition, strict=False):
            text = NULL_PARTITION if value is None else _encode(value, _UNSAFE_IN_VALUE)
            folders.append(_inside(f"{_encode(column, _UNSAFE_IN_VALUE)}={text}"))
        return "/".join([*folders, name + self.extension])

    def rejects(self, file: CachedFile) -> str:
        *folders, name = self._render(file)
        tag = digest(file.identity, self.table(file))[:8]
        return "/".join([*folders, f"{OWN}rejects_{name[:50]}-{tag}.json"])

    def renamed(self, output: str, file: CachedFile) -> str:
        """The name for an input whose first choice belongs to another."""
        tag = digest(file.identity, output, self.table(file))[:8]
        return f"{output.removesuffix(self.extension)}-{tag}{self.extension}"

    def _render(self, file: CachedFile) -> list[str]:
        *folders, name = _mirrored(file)
        # An input's folder must not take the name of another input's output.
        folders = [f"{f}_" if f.endswith(self.extension) else f for f in folders]
        stem = _EXTENSION.sub("", name)
        fields: dict[str, Any] = {"folder": "/".join(folders), "stem": stem, "name": name}
        fields["_flat"] = "_".join([*folders, stem])
        text = ""
        for literal, field, spec, _ in Formatter().parse(self._template):
            text += literal
            if field is None:
                continue
            if field in file.meta and self.path and f"{{{field}" in self.path:
                text += _encode(self._value(file, field, spec or ""), _UNSAFE_IN_VALUE)
            elif field in fields:
                text += fields[field]
            else:
                known = [*file.meta, "folder", "stem", "name"]
                raise LoadError(
                    f"{file.label}: the path {self.path!r} needs {field!r}, which is not in the "
                    f"file's meta. {suggest(field, known)}"
                )
        return [_inside(part) for part in text.split("/") if part] or ["_"]

    def _value(self, file: CachedFile, field: str, spec: str) -> str:
        value = file.meta[field]
        try:
            # Empty text will do beside other text, as in `bds{codes}`, but not as a whole name.
            if value is None or (value == "" and f"/{{{field}}}/" in f"/{self._template}/"):
                raise ValueError("it is empty")
            return format(value, spec)
        except (TypeError, ValueError) as error:
            raise LoadError(
                f"{file.label}: the path {self.path!r} cannot use {field}={value!r}: {error}. "
                "Change the path, or the source's `pattern` or `meta`."
            ) from None


output_names = lru_cache(maxsize=64)(OutputNames)


def check_length(output: str, file: CachedFile) -> None:
    longest = max(len(part.encode()) for part in output.split("/"))
    if longest > _MAX_NAME_BYTES or len(output.encode()) > _MAX_PATH_BYTES:
        raise LoadError(
            f"{file.label}: the output {output[:80]}... is too long. A name may have "
            f"{_MAX_NAME_BYTES} bytes and a path {_MAX_PATH_BYTES}. "
            "Change `path` or `partition_by`."
        )


def _mirrored(file: CachedFile) -> list[str]:
    """`a.csv.gz` stands for `a.csv`, and `a.zip` for the folder `a`."""
    path = file.path or file.url.partition("?")[0].rpartition("/")[2]
    if file.member:
        path = _PACKED.sub("", path)
        if path.rpartition("/")[2] != file.member:
            path += f"/{file.member}"
    parts = [_encode(part, _UNSAFE_IN_NAME) for part in path.split("/") if part not in ("", ".")]
    return parts or ["data"]


def _encode(text: str, unsafe: re.Pattern[str]) -> str:
    def escape(found: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogatepass"))

    return unsafe.sub(escape, text)


def _inside(part: str) -> str:
    """A part of a path that leads neither out of the destination nor to ketl's own files."""
    escapes = part in (".", "..") or part.startswith(OWN) or re.fullmatch(r"[A-Za-z]:", part)
    return f"%{ord(part[0]):02X}{part[1:].replace(':', '%3A')}" if escapes else part


def _wildcard(folder: str) -> str:
    key, equals, _ = folder.partition("=")
    if equals:
        return f"{key}=*"
    return "*" if re.fullmatch(r"\d[\d_.:TZQWH -]*", folder) else folder
