"""`ketl init`."""

import shlex
from importlib.resources import files
from pathlib import Path

import click

from ketl.cli.output import Console
from ketl.errors import DefinitionError

# Where each file goes, and its model in starter/.
_FILES = {
    "pipeline.py": "pipeline.py.in",
    "test_pipeline.py": "test_pipeline.py.in",
    "data/sales_2024.csv": "sales.csv.in",
    "README.md": "README.md.in",
    ".gitignore": "gitignore.in",
}


@click.command()
@click.argument("name", type=click.Path(file_okay=False, path_type=Path))
@click.pass_obj
def init(console: Console, name: Path) -> None:
    """Start a small project in the folder NAME.

    It has sample data and a test. No existing file is overwritten.

    \b
    Example:
      ketl init shop
    """
    if taken := [path for path in _FILES if (name / path).exists()]:
        raise DefinitionError(f"{name} already has {', '.join(taken)}. Choose another folder.")
    try:
        for path, model in _FILES.items():
            (name / path).parent.mkdir(parents=True, exist_ok=True)
            with (name / path).open("xb") as file:
                file.write((files("ketl.cli") / "starter" / model).read_bytes())
    except OSError as error:
        raise DefinitionError(f"{error.filename} cannot be written: {error.strerror}.") from None
    console.line(f"Created {', '.join(_FILES)} in {name}. Next:")
    for step in (f"cd {shlex.quote(str(name))}", "ketl run", "ketl status"):
        console.line(f"  {step}")
