"""Pipelines declared in YAML. Each key is a setting of one of the usual classes."""

import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

import yaml

from ketl.errors import DefinitionError, KetlError
from ketl.extract.extractor import Extractor
from ketl.load.database.loader import DatabaseLoader
from ketl.load.files.loaders import CSVLoader, FileLoader, JSONLinesLoader, ParquetLoader
from ketl.load.lakes.loaders import DeltaLoader, IcebergLoader
from ketl.load.loader import Loader
from ketl.redact import scrub
from ketl.run.pipeline import Pipeline
from ketl.settings import Configurable, check_settings, setting_names, suggest
from ketl.sources.api import API
from ketl.sources.source import Source
from ketl.transform import kinds
from ketl.transform.transformer import Transformer
from ketl.wiring import Wiring

__all__ = ["load"]

C = TypeVar("C", bound=Configurable)

_READERS: dict[str, type[Transformer]] = {
    "csv": kinds.CSVTransformer,
    "tsv": kinds.CSVTransformer,
    "json": kinds.JSONTransformer,
    "jsonl": kinds.JSONLinesTransformer,
    "parquet": kinds.ParquetTransformer,
    "excel": kinds.ExcelTransformer,
    "xml": kinds.XMLTransformer,
    "fixed_width": kinds.FixedWidthTransformer,
}
_WRITERS: dict[str, type[Loader]] = {
    "parquet": ParquetLoader,
    "csv": CSVLoader,
    "jsonl": JSONLinesLoader,
    "delta": DeltaLoader,
    "iceberg": IcebergLoader,
}
_HOOKS = ("on_success", "on_failure")
_TABLE_KEYS = ("path", "extension", "format", "api", "extractor", "transformer", "loaders")
# As in JSON. YAML 1.1 would make `NO` false, `007` seven and `12:30` 750.
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9]|\.0)?")
_VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")
# Aliases can multiply a few lines without end.
_MOST_VALUES = 250_000


class _Item(NamedTuple):
    key: yaml.Node
    value: yaml.Node


_Block = dict[str, _Item]


class YAMLPipeline(Pipeline):
    def __init__(
        self, folder: Path | None, hidden: frozenset[str], *wirings: Wiring, **settings: Any
    ) -> None:
        super().__init__(*wirings, **settings)
        self._folder, self._from_environment = folder, hidden

    def _secrets(self) -> set[str]:
        return super()._secrets() | self._from_environment


def load(path: str | os.PathLike[str]) -> Pipeline:
    """Build the pipeline that a YAML file declares."""
    try:
        with open(path, "rb") as file:
            root = yaml.compose(file, yaml.SafeLoader)
        if root is None:
            raise DefinitionError(f"{path} is empty. It needs `sources` and `loaders`.")
        return _Builder(Path(path)).pipeline(root)
    except OSError as error:
        problem = f"{path} cannot be read: {error.strerror}."
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, [error.context, error.problem]))
        problem = f"{path}:{line}: this is not YAML: {cause}. Put *, {{ and ${{...}} in quotes."
    except yaml.YAMLError:
        problem = f"{path} is not text in UTF-8. Save it again in that encoding."
    except RecursionError:
        problem = f"{path} is nested too deeply, or has an alias that contains itself."
    raise DefinitionError(problem)


class _Builder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._expanded: set[str] = set()
        self._budget = _MOST_VALUES

    def pipeline(self, root: yaml.Node) -> Pipeline:
        top = self._block(root, ["name", "extra", "atomic", "sources", "loaders", *_HOOKS])
        for key in ("sources", "loaders"):
            if key not in top or not self._block(top[key].value):
                self._fail(root, f"`{key}` needs at least one entry.")
        loaders = self._block(top["loaders"].value)
        used: set[str] = set()
        wirings = []
        for name, source in self._block(top["sources"].value).items():
            shared = self._block(source.value)
            listed = shared.pop("tables", None)
            tables = self._block(listed.value) if listed else {name: source}
            if not tables:
                self._fail(source.key, f"`tables` of {name} needs at least one entry.")
            # Objects of one subclass share a rate limit, as a source's tables must.
            kin = type("API", (API,), {})
            for table, item in tables.items():
                block = shared | (self._block(item.value) if listed else {})
                chosen = self._chosen(block, loaders)
                used |= set(chosen)
                wiring = self._reading(name, kin, table, item.key, block)
                ends = [self._loader(loaders[key], table, own) for key, own in chosen.items()]
                wirings.append(wiring >> ends)
        for key in loaders.keys() - used:
            self._fail(loaders[key].key, f"no table uses the loader {key!r}. Use it or remove it.")

        where = self._path.resolve()
        name = self._text(top["name"]) if "name" in top else f"{where.parent.name}/{where.stem}"
        extra = self._setting("extra", top["extra"].value) if "extra" in top else None
        atomic = self._setting("atomic", top["atomic"].value) if "atomic" in top else None
        hooks = {key: self._import(top[key].value) for key in _HOOKS if key in top}
        with self._at(root):
            settings = {"name": name, "extra": extra, "atomic": atomic, **hooks}
            folder = None if "name" in top else where.parent
            return YAMLPipeline(folder, frozenset(self._hidden()), *wirings, **settings)

    def _reading(
        self, source: str, kin: type[API], table: str, at: yaml.Node, block: _Block
    ) -> Extractor | Wiring:
        wiring: Extractor | Wiring = self._extractor(source, kin, table, at, block)
        for transformer in self._transformers(at, block):
            wiring = wiring >> transformer
        return wiring

    def _extractor(
        self, source: str, kin: type[API], table: str, at: yaml.Node, block: _Block
    ) -> Extractor:
        own = {key: item for key, item in block.items() if key not in _TABLE_KEYS}
        settings: dict[str, Any] = {"name": table}
        if "extension" in block:
            settings["extensions"] = self._value(block["extension"].value)
        if "path" in block and "path" in setting_names(self._class(Source, block)):
            settings["path"] = self._text(block["path"])
        elif "path" in block:
            path = self._text(block["path"])
            if re.search(r"[*?\[]", path):
                settings["glob"] = path
            elif re.search(r"[^/]\.\w+$", path):
                settings["paths"] = [path]
            else:
                settings["glob"] = f"{path.rstrip('/')}/**"
            for key in own.keys() & {"glob", "paths"}:
                self._fail(own[key].key, f"`path` and `{key}` both choose files. Keep one.")
        api = self._part(block, "api")
        # An API of the user's own may bring its sources with it.
        if "class" in api and not own and len(settings) == 1:
            sources = {}
        else:
            sources = {"sources": [self._build(Source, at, own, settings, _TABLE_KEYS)]}
        publisher = self._build(
            API if "class" in api else kin, at, api, {"name": source, **sources}
        )
        return self._build(Extractor, at, self._part(block, "extractor"), {"sources": [publisher]})

    def _transformers(self, at: yaml.Node, block: _Block) -> Iterator[Transformer]:
        base = self._choice(block["format"], _READERS) if "format" in block else Transformer
        node = block["transformer"].value if "transformer" in block else None
        steps = node.value if isinstance(node, yaml.SequenceNode) else [node]
        for index, step in enumerate(steps or [None]):
            settings = self._settings_or_class(step) if step else {}
            yield self._build(Transformer if index else base, step or at, settings, {})

    def _chosen(self, block: _Block, loaders: _Block) -> dict[str, _Block]:
        """A table's loaders, each with the settings that the table gives it."""
        if "loaders" not in block:
            return {name: {} for name in loaders}
        node = block["loaders"].value
        if isinstance(node, yaml.MappingNode):
            chosen = {k: self._block(item.value) for k, item in self._block(node, loaders).items()}
        else:
            chosen = {}
            for one in node.value if isinstance(node, yaml.SequenceNode) else [node]:
                self._choice(_Item(block["loaders"].key, one), loaders)
                chosen[one.value] = {}
        return chosen or self._fail(node, "`loaders` must name at least one loader.")

    def _loader(self, declared: _Item, table: str, own: _Block) -> Loader:
        block = self._settings_or_class(declared.value) | own
        base: type[Loader] = Loader if "class" in block else DatabaseLoader
        if "format" in block:
            base = self._loader_class(block.pop("format"))
        cls = self._class(base, block)
        defaults = {"name": declared.key.value}
        if "table" in setting_names(cls):
            defaults["table"] = getattr(cls, "table", None) or table
        else:
            defaults["name"] += f".{table}"
        if issubclass(cls, FileLoader) and "url" in block and "url" not in own:
            # Tables have columns of their own, so each gets a folder.
            folder, mark, query = self._text(block.pop("url")).partition("?")
            defaults["url"] = f"{folder.rstrip('/')}/{table}{mark}{query}"
        return self._build(base, declared.key, block, defaults)

    def _loader_class(self, format: _Item) -> type[Loader]:
        installed = {entry.name: entry for entry in entry_points(group="ketl.loaders")}
        cls = self._choice(format, installed | _WRITERS)
        if isinstance(cls, EntryPoint):
            with self._at(format.value):
                cls = cls.load()
        if not (isinstance(cls, type) and issubclass(cls, Loader)):
            self._fail(format.value, f"the entry point {format.value.value!r} is no ketl.Loader.")
        return cls

    def _build(
        self,
        base: type[C],
        at: yaml.Node,
        block: _Block,
        defaults: dict[str, Any],
        also: Iterable[str] = (),
    ) -> C:
        cls = self._class(base, block)
        known = ["class", *setting_names(cls), *also]
        if cls is Transformer:
            for key in (key for key in block if key not in known):
                if any(key in setting_names(reader) for reader in _READERS.values()):
                    self._fail(block[key].key, f"`{key}` belongs to a format. Set `format` too.")
        self._refuse_unknown(block, known)
        given = {k: self._setting(k, item.value) for k, item in block.items() if k != "class"}
        with self._at(at, block):
            part = cls(**defaults | given)
            check_settings(part)
        return part

    def _class(self, base: type[C], block: _Block) -> type[C]:
        if "class" not in block:
            return base
        node = block["class"].value
        cls = self._import(node)
        if not (isinstance(cls, type) and issubclass(cls, base)):
            self._fail(node, f"{node.value} must be a subclass of ketl.{base.__name__}.")
        return cls

    def _import(self, node: yaml.Node) -> Any:
        name = node.value
        if not isinstance(name, str) or not re.fullmatch(r"\w+(\.\w+)*[.:]\w+", name):
            self._fail(node, "expected a dotted path, such as mine.Tidy or ketl.RESTSource.")
        # As beside a pipeline.py, and for good: workers and late imports need it too.
        if (folder := str(self._path.resolve().parent)) not in sys.path:
            sys.path.insert(0, folder)
        try:
            found = pkgutil.resolve_name(":".join(re.split(r"[.:](?=\w+$)", name)))
        except Exception as error:
            problem = f"{name} cannot be imported: {type(error).__name__}: {error}"
            raise self._error(node, problem) from error
        return found if callable(found) else self._fail(node, f"{name} is no class or function.")

    def _setting(self, key: str, node: yaml.Node) -> Any:
        if key == "extra":
            self._block(node)
            # It is there to be shown, so no secret is let into it.
            return self._value(node, expand=False) or {}
        if key == "auth" and isinstance(node, yaml.MappingNode):
            block = self._block(node)
            named = block.pop("class", None) or self._fail(node, "`auth` needs a `class`.")
            cls = self._import(named.value)
            arguments = {name: self._value(item.value) for name, item in block.items()}
            with self._at(node, block):
                return cls(**arguments)
        if key == "lookups":
            return {name: self._lookup(name, item) for name, item in self._block(node).items()}
        value = self._value(node)
        return tuple(value) if key == "auth" and isinstance(value, list) else value

    def _lookup(self, name: str, item: _Item) -> Extractor | Wiring:
        """It is written like a source of one table, or as its URL alone."""
        plain = isinstance(item.value, yaml.ScalarNode)
        block = {"url": item} if plain else self._block(item.value)
        if "loaders" in block:
            self._fail(block["loaders"].key, "a lookup is not loaded, so it takes no `loaders`.")
        return self._reading(name, type("API", (API,), {}), name, item.key, block)

    def _part(self, block: _Block, key: str) -> _Block:
        return self._settings_or_class(block[key].value) if key in block else {}

    def _settings_or_class(self, node: yaml.Node) -> _Block:
        """`mine.Tidy` is short for `{class: mine.Tidy}`."""
        if isinstance(node, yaml.ScalarNode) and node.value:
            return {"class": _Item(node, node)}
        return self._block(node)

    def _choice(self, item: _Item, choices: dict[str, Any]) -> Any:
        name = item.value.value if isinstance(item.value, yaml.ScalarNode) else ""
        if name not in choices:
            self._fail(
                item.value, f"`{item.key.value}` cannot be {name!r}. {suggest(name, choices)}"
            )
        return choices[name]

    def _block(self, node: yaml.Node, known: Iterable[str] | None = None) -> _Block:
        if isinstance(node, yaml.ScalarNode) and not node.value:
            return {}
        if not isinstance(node, yaml.MappingNode):
            self._fail(node, "expected lines of `key: value`.")
        merged: _Block = {}
        block: _Block = {}
        for key, value in node.value:
            self._spend(key)
            if not isinstance(key, yaml.ScalarNode):
                self._fail(key, "a key must be text. Put a value that starts with { in quotes.")
            if key.tag.endswith(":merge"):
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._block(other) | merged
            elif key.value in block:
                first = block[key.value].key.start_mark.line + 1
                self._fail(key, f"the key {key.value!r} is already on line {first}. Keep one.")
            else:
                block[key.value] = _Item(key, value)
        if known is not None:
            self._refuse_unknown(merged | block, list(known))
        return merged | block

    def _refuse_unknown(self, block: _Block, known: list[str]) -> None:
        for key, item in block.items():
            if key not in known:
                self._fail(item.key, f"unknown key {key!r}. {suggest(key, known)}")

    def _value(self, node: yaml.Node, expand: bool = True) -> Any:
        self._spend(node)
        if not re.fullmatch(r"tag:yaml\.org,2002:\w+", node.tag):
            self._fail(node, "tags have no meaning here. Name a class of yours with `class`.")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, expand) for item in node.value]
        if not isinstance(node, yaml.ScalarNode):
            return {key: self._value(item.value, expand) for key, item in self._block(node).items()}
        text = node.value
        if not node.style and not node.tag.endswith(":str"):
            if text.lower() in _WORDS:
                return _WORDS[text.lower()]
            if _NUMBER.fullmatch(text):
                return float(text) if "." in text else int(text)
        return _VARIABLE.sub(lambda found: self._variable(node, found), text) if expand else text

    def _text(self, item: _Item) -> str:
        value = self._value(item.value)
        if value is None or isinstance(value, list | dict):
            self._fail(item.key, f"`{item.key.value}` must be text.")
        return str(value)

    def _variable(self, node: yaml.Node, found: re.Match[str]) -> str:
        escaped, name = found.groups()
        if escaped:
            return found[0][1:]
        if not name.isidentifier():
            self._fail(node, "expected a name alone, as in ${TOKEN}. Write $${ for the text ${.")
        if not os.environ.get(name):
            self._fail(node, f"the environment variable {name} is not set, or is empty.")
        self._expanded.add(os.environ[name])
        return os.environ[name]

    def _hidden(self) -> set[str]:
        """Masking very short values would garble every message, so those count only in quotes."""
        forms = {form for value in self._expanded for form in (value, repr(value)[1:-1])}
        return {form if len(form) >= 6 else f"'{form}'" for form in forms}

    def _spend(self, node: yaml.Node) -> None:
        self._budget -= 1
        if self._budget < 0:
            self._fail(node, f"with its aliases, the file holds over {_MOST_VALUES:,} values.")

    @contextmanager
    def _at(self, node: yaml.Node, block: _Block | None = None) -> Iterator[None]:
        """Give a class's own complaint a place: that of the first setting that it names."""
        try:
            yield
        except Exception as error:
            problem = str(error) if isinstance(error, KetlError) else f"{error!r}"
            words = re.findall(r"\w+", problem.partition(": ")[2] or problem)
            named = [block[word] for word in words if block and word in block]
            if named and "${" in str(named[0].value.value):
                problem += " The value of a ${...} is always text."
            raise self._error(named[0].key if named else node, problem) from None

    def _error(self, node: yaml.Node, problem: str) -> DefinitionError:
        line = node.start_mark.line + 1
        return DefinitionError(f"{self._path}:{line}: {scrub(problem, self._hidden())}")

    def _fail(self, node: yaml.Node, problem: str) -> NoReturn:
        raise self._error(node, problem)
