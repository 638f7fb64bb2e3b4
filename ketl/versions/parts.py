"""What a version says of a part that is ketl's to name. It uses public names only.

Ledgers store the hashes, so a change here reloads users' tables.
"""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from ketl.settings import Configurable, keywords_of, setting_names
from ketl.versions.scope import attributes_of, is_ketls

# A user's class may change its name, but not the format that it stands for.
_FORMATS = {
    "CSVTransformer": "delimited",
    "FixedWidthTransformer": "fixed_width",
    "ExcelTransformer": "excel",
    "JSONTransformer": "json",
    "JSONLinesTransformer": "json_lines",
    "XMLTransformer": "xml",
    "ParquetTransformer": "parquet",
    "Transformer": "None",
}
# Narrower than `redact.is_secret`, since a `key` or a `null_token` does shape rows.
_CREDENTIAL = re.compile(
    r"(^|_)(passw(or)?d|api_?key|(access|secret)_key|client_secret"
    r"|(access|api|auth|bearer|refresh)_token)$",
    re.IGNORECASE,
)
_OUTSIDE_TRANSFORMERS = re.compile(r"(^|_)(token|secret)$", re.IGNORECASE)


def format_of(part: Configurable) -> str:
    kinds = (cls.__name__ for cls in _bases(part) if cls.__name__.endswith("Transformer"))
    kind = next(kinds, "Transformer")
    return _FORMATS.get(kind, kind)


def own_settings(part: Configurable) -> set[str]:
    """The settings and attributes that the user has added to ketl's."""
    held = {name for name, value in attributes_of(part).items() if value is not keywords_of(part)}
    ketls = {name for cls in _bases(part) for name in (*vars(cls), *inspect.get_annotations(cls))}
    return {*setting_names(type(part)), *held} - ketls


def is_credential(part: Configurable, name: Any, value: Any) -> bool:
    if type(name) is not str or not (value is None or type(value) is str):
        return False
    reads_rows = any(cls.__name__ == "Transformer" for cls in _bases(part))
    return bool(_CREDENTIAL.search(name) or (not reads_rows and _OUTSIDE_TRANSFORMERS.search(name)))


def unordered(setting: Any) -> Any:
    """Neither the order of a mapping nor the kind of a sequence matters to ketl's own settings."""
    if isinstance(setting, Mapping):
        return dict(sorted(setting.items(), key=lambda item: str(item[0])))
    return list(setting) if isinstance(setting, tuple) else setting


def is_wiring(value: Any) -> bool:
    """Pipelines, their parts and their reports lie around in a module, and shape no hook."""
    return bool(_bases(value))


def _bases(value: Any) -> list[type]:
    return list(filter(is_ketls, type(value).__mro__))
