"""A pipeline's database tables as dbt sources."""

import json
import logging
import math
import re
from collections.abc import Mapping
from typing import Any

from ketl.errors import KetlError
from ketl.ledger import Ledger
from ketl.load.database.destination import DatabaseDestination
from ketl.load.database.relations import Relation
from ketl.load.loader import Loader
from ketl.redact import scrub_error
from ketl.report.masking import mask_urls
from ketl.run.destinations import open_destinations
from ketl.run.pipeline import Pipeline, pipeline_secrets
from ketl.sources.source import Source, spec_of
from ketl.state.home import Home

log = logging.getLogger("ketl.dbt")


def sources(pipeline: Pipeline, limits: Mapping[str, float | None]) -> list[dict[str, Any]]:
    """One for each database and schema. `limits` has `warn_after` and `error_after` in seconds."""
    found: dict[str, dict[str, Any]] = {}
    secrets = pipeline_secrets(pipeline)
    freshness = {name: _period(seconds) for name, seconds in limits.items() if seconds}
    with Home() as home, open_destinations(pipeline.routes, pipeline.name, home.folder) as every:
        others = [
            x.place for x in every.values() if not isinstance(x.destination, DatabaseDestination)
        ]
        if len(others) == len(every):
            raise KetlError(
                "dbt's sources are database tables, and this pipeline has no DatabaseLoader."
            )
        for place in dict.fromkeys(others):
            log.warning("The tables in %s are left out, since it is not a database.", place)
        for loader, opened in every.items():
            if not isinstance(destination := opened.destination, DatabaseDestination):
                continue
            opened.read_ledgers()
            if opened.error:
                scrub_error(opened.error, secrets)
                raise opened.error
            for ledger in opened.ledgers.values():
                meta = _meta(_extra(pipeline, loader, ledger), secrets)
                for name, relation in destination.relations(ledger).items():
                    source = found.setdefault(
                        opened.place, {"schema": relation.schema, "tables": {}}
                    )
                    source["tables"][name] = _table(name, relation, meta)
    stem = re.sub(r"\W+", "_", pipeline.name)
    return [
        {
            "name": f"{stem}_{number}" if number > 1 else stem,
            "loader": "ketl",
            "schema": _literal(source["schema"]) or "{{ target.schema }}",
            "quoting": {"schema": True, "identifier": True},
            "config": {"freshness": freshness, **_meta(pipeline.extra, secrets)},
            "tables": [table for _, table in sorted(source["tables"].items())],
        }
        for number, source in enumerate(found.values(), 1)
    ]


def _table(name: str, relation: Relation, meta: Mapping[str, Any]) -> dict[str, Any]:
    columns = [
        {"name": column, "data_type": type} | ({} if _is_plain(column) else {"quote": True})
        for column, type in relation.columns.items()
    ]
    renamed = {} if relation.name == name else {"identifier": relation.name}
    return _literal({"name": name, **renamed}) | {  # type: ignore[no-any-return]
        "config": {"loaded_at_query": _literal(relation.loaded_at), **meta},
        "columns": _literal(columns),
    }


def _is_plain(column: str) -> bool:
    return bool(re.fullmatch(r"[a-z_][a-z0-9_]*", column))


def _extra(pipeline: Pipeline, loader: Loader, ledger: Ledger) -> dict[str, Any]:
    """That of each part on the way to a table. A later part's keys win."""
    urls = {entry.source for entry in ledger.entries}
    extra: dict[str, Any] = {}
    for route in (route for route in pipeline.routes if route.loader is loader):
        idle = [p for p in route.parts if isinstance(p, Source) and spec_of(p).url not in urls]
        for part in (part for part in route.parts if part not in idle):
            extra |= part.extra
    return extra


def _meta(extra: Mapping[str, Any], secrets: set[str]) -> dict[str, Any]:
    plain = json.loads(json.dumps(mask_urls(dict(extra), secrets), default=str))
    return {"meta": _literal(plain)} if plain else {}


def _literal(value: Any) -> Any:
    """dbt runs each text of the file as a Jinja template."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", value) if isinstance(value, str) else value


def _period(seconds: float) -> dict[str, Any]:
    for period, length in (("day", 86400), ("hour", 3600)):
        if seconds % length == 0:
            return {"count": int(seconds // length), "period": period}
    return {"count": math.ceil(seconds / 60), "period": "minute"}
