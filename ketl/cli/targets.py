"""From what the user typed to a pipeline."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from ketl.cli import bytecode
from ketl.cli.output import Console, user_traceback, without_literals
from ketl.errors import DefinitionError, KetlError
from ketl.redact import is_secret, scrub
from ketl.run.pipeline import Pipeline, pipeline_secrets
from ketl.settings import suggest

_YAML = (".yaml", ".yml")


def split(target: str) -> tuple[Path | str, str]:
    """The file or dotted module that a target names, and the name in it or ""."""
    where, colon, name = target.rpartition(":")
    if not (colon and name.isidentifier()):
        where, name = target, ""
    dotted = all(part.isidentifier() for part in where.split("."))
    is_file = where.lower().endswith((".py", *_YAML)) or not dotted
    return (Path(where) if is_file else where), name


def load(console: Console, target: str) -> Pipeline:
    """Import the target, and tell the console its secrets."""
    bytecode.check_by_hash()
    try:
        with console.configurable(), _runs_refused():
            pipeline = _load(target)
    except (Exception, SystemExit) as error:
        raise _explained(target, error) from None
    console.secrets |= pipeline_secrets(pipeline)
    return pipeline


@contextmanager
def _runs_refused() -> Iterator[None]:
    """Otherwise even `ketl plan` would write the tables of a script that ends with a bare run()."""

    def refuse(*arguments: object, **settings: object) -> NoReturn:
        raise DefinitionError(
            'the pipeline runs as it is imported. Put this line under: if __name__ == "__main__":'
        )

    original, Pipeline.run = Pipeline.run, refuse  # type: ignore[method-assign]
    try:
        yield
    finally:
        Pipeline.run = original  # type: ignore[method-assign]


def _load(target: str) -> Pipeline:
    where, name = split(target)
    if isinstance(where, str):
        return _pick(_import_module(where), name, target)
    if not where.is_file():
        raise DefinitionError(
            f"There is no file {where}. Name a pipeline.py, a pipeline.yaml or a "
            "package.module:name, or start a project with `ketl init NAME`."
        )
    if where.suffix.lower() not in _YAML:
        return _pick(_import_file(where.resolve()), name, target)
    if name:
        raise DefinitionError(f"{where} declares one pipeline, so leave out :{name}.")
    from ketl import declare

    return declare.load(where)


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
    raise DefinitionError(
        f"There is no module {name}. Install its package, run from the folder that holds it, "
        "or name a file such as pipeline.py."
    )


def _import_file(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    name = path.stem.replace(".", "_")
    if name in sys.modules or name in sys.stdlib_module_names:
        name += "_pipeline"
    spec = importlib.machinery.ModuleSpec(name, None, origin=str(path))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(path)
    # As `python pipeline.py` does, straight from the source.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _pick(module: ModuleType, name: str, target: str) -> Pipeline:
    found = {key: value for key, value in vars(module).items() if isinstance(value, Pipeline)}
    if name in found:
        return found[name]
    if not found:
        raise DefinitionError(
            f"{target} defines no pipeline. At its top level, write: pipeline = ketl.Pipeline(...)"
        )
    if name:
        raise DefinitionError(f"{target}: there is no pipeline {name!r}. {suggest(name, found)}")
    if "pipeline" in found:
        return found["pipeline"]
    if len(set(map(id, found.values()))) > 1:
        raise DefinitionError(
            f"{target} defines several pipelines: {', '.join(found)}. "
            f"Name one, as in {target}:{next(iter(found))}"
        )
    return next(iter(found.values()))


def _explained(target: str, error: BaseException) -> DefinitionError:
    """ketl's own errors need only the user's line. Others get the user's part of the traceback."""
    if isinstance(error, KetlError):
        frames = traceback.extract_tb(error.__traceback__)
        top = [frame for frame in frames if frame.name == "<module>"]
        message = f"{top[-1].filename}:{top[-1].lineno}: {error}" if top else str(error)
        if error.__cause__ and "  File " in (trace := user_traceback(error.__cause__)):
            message += f"\n{without_literals(trace)}"
    else:
        message = f"{target} could not be imported.\n{without_literals(user_traceback(error))}"
    # With no pipeline to ask, the environment is the only guide to what is secret.
    secrets = [value for key, value in os.environ.items() if is_secret(key) and key != "PWD"]
    return DefinitionError(scrub(message, [value for value in secrets if len(value) >= 6]))
