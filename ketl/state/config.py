"""Which stores are in force, and who said so."""

import os
import pkgutil
import sys
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from ketl.errors import DefinitionError, StateError
from ketl.redact import public_url
from ketl.settings import suggest
from ketl.state.data import DataStore, FsspecDataStore, LocalDataStore
from ketl.state.layout import CACHE_FOLDER, META_FILE, home_folder
from ketl.state.meta import MetaStore, SQLMetaStore

_KEYS = ("meta_store", "meta_store_url", "data_store", "data_store_url")
_DEFAULT = "default"


class InForce(NamedTuple):
    cls: type
    # Less passwords.
    url: str | None
    # Where the class was chosen: "default", a variable of the environment, or a file.
    origin: str
    url_origin: str


def meta_store_in_force() -> InForce:
    """The class that holds the cache index and run history, its URL, and where each was set."""
    return _public(_choose("meta_store", home_folder()))


def data_store_in_force() -> InForce:
    """The class that holds cached files, its URL, and where each was set."""
    return _public(_choose("data_store", home_folder()))


def build(key: str, home: Path) -> Any:
    """An instance of the "meta_store" or "data_store" in force."""
    cls, url, origin, _ = _choose(key, home)
    try:
        return cls(url)
    except Exception as error:
        raise StateError(
            f"{cls.__name__}(url) raised {type(error).__name__}: {error}. "
            f"Check the class that {origin} names, and its URL."
        ) from error


def _public(found: InForce) -> InForce:
    return found._replace(url=found.url and public_url(found.url))


def _choose(key: str, home: Path) -> InForce:
    settings = _settings()
    name, origin = settings.get(key, (None, _DEFAULT))
    url, url_origin = settings.get(f"{key}_url", (None, _DEFAULT))
    cls: type
    if name:
        cls = _import(name, MetaStore if key == "meta_store" else DataStore, origin)
    elif key == "meta_store":
        cls = SQLMetaStore
    else:
        cls = FsspecDataStore if url and "://" in url.removeprefix("file://") else LocalDataStore
    if not url and issubclass(cls, SQLMetaStore):
        url = f"sqlite:///{str(home / META_FILE).replace('%', '%25').replace('?', '%3F')}"
    elif not url and issubclass(cls, LocalDataStore | FsspecDataStore):
        url = str(home / CACHE_FOLDER)
    return InForce(cls, url, origin, url_origin)


def _settings() -> dict[str, tuple[str, str]]:
    """Each setting's value and origin. Later places win."""
    found = {}
    places = [
        ("[tool.ketl] in pyproject.toml", _toml("pyproject.toml").get("tool", {}).get("ketl", {})),
        ("ketl.toml", _toml("ketl.toml")),
    ]
    for origin, table in places:
        for key, value in table.items():
            if key not in _KEYS:
                raise DefinitionError(f"{origin} has no setting {key!r}. {suggest(key, _KEYS)}")
            if not isinstance(value, str):
                raise DefinitionError(f"{origin}: {key} must be text in quotes.")
            found[key] = (value, origin)
    for key in _KEYS:
        if value := os.environ.get(variable := f"KETL_{key.upper()}"):
            found[key] = (value, f"{variable} in the environment")
    return found


def _toml(name: str) -> dict[str, Any]:
    try:
        text = Path(name).read_text("utf-8-sig")
        # A project's own file is no concern of ketl's unless it names ketl.
        return tomllib.loads(text) if name == "ketl.toml" or "ketl" in text else {}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise DefinitionError(f"{name} cannot be read as TOML: {error}.") from None


def _import(name: str, base: type, origin: str) -> type:
    # The class may lie beside the file that names it, and the `ketl` command does not look there.
    sys.path.append(here := os.getcwd())
    try:
        cls = pkgutil.resolve_name(name)
    except Exception as error:
        raise DefinitionError(
            f"{origin} names {name!r}, which cannot be imported: {error}. Give a dotted path such "
            "as package.module.Class, installed or in the working folder."
        ) from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(here)]
    if not (isinstance(cls, type) and issubclass(cls, base)) or cls is base:
        raise DefinitionError(
            f"{origin} names {name!r}, which must be a subclass of ketl.{base.__name__}."
        )
    return cls
