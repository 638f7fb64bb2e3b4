"""The `ketl` command."""

import gc
import importlib
import sys
import traceback
from typing import Any

import click

from ketl.cli import output, signals
from ketl.errors import Busy, DefinitionError, KetlError

# Each command's module, which is imported only when the command is used.
_MODULES = {
    "init": "init",
    "run": "run",
    "plan": "run",
    "watch": "watch",
    "cron": "cron",
    "ls": "preview",
    "preview": "preview",
    "status": "status",
    "history": "status",
    "trace": "status",
    "report": "status",
    "dbt": "dbt",
    "cache": "home",
    "config": "home",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"ketl.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            from ketl.settings import suggest

            ctx.fail(f"There is no command {args[0]!r}. {suggest(args[0], _MODULES)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        console = ctx.obj = output.Console()
        # Full collections take a tenth of a run over many files, and find next to nothing.
        gc.set_threshold(2000, 10, 25)
        # Exiting would search what has been imported several times. The user's code comes later.
        gc.freeze()
        try:
            with console, signals.unwinding():
                return super().invoke(ctx)
        except KetlError as error:
            console.error(str(error), error)
            codes = {Busy: 75, DefinitionError: 2}
            sys.exit(next((code for kind, code in codes.items() if isinstance(error, kind)), 1))
        except signals.Stopped as stop:
            console.error(f"Stopped by {stop.signal.name}. The next run will finish the work.")
            sys.exit(128 + stop.signal)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except OSError as error:
            console.error(str(error))
            sys.exit(1)
        except Exception as error:
            # Python's own traceback would be neither masked nor JSON.
            trace = output.without_literals(traceback.format_exc().rstrip())
            console.error(f"Unexpected {type(error).__name__}: {error}", traceback=trace)
            sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ketl", message="ketl %(version)s")
def main() -> None:
    """Keep database tables in step with files that other people publish.

    A TARGET is pipeline.py (the default), pipeline.py:name, package.module:name or pipeline.yaml.

    \b
    Example:
      ketl init shop && cd shop && ketl run
    """
