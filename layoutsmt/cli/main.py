"""The `layoutsmt` command, and the exit code for each way of failing."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Any

import click

from layoutsmt.errors import LayoutError
from layoutsmt.report.records import ExitCode

_MODULES = {
    "verify": "verify",
    "fix": "fix",
    "trace": "trace",
    "show": "show",
    "permute": "permute",
    "convert": "convert",
    "schema": "schema",
    "search": "search",
    "benchmark": "benchmark",
    "calibrate": "calibrate",
}
_INTERRUPTED = 130


class _Commands(click.Group):
    """Imports only the command that is run, so that `verify` starts without the GPU side."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(
            import_module(f"layoutsmt.cli.{_MODULES[cmd_name]}"), cmd_name
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        # The collections that Python makes as it exits take as long as a small proof.
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except LayoutError as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(ExitCode.BAD_INPUT)
        # click would exit with 1 for these two, which a CI gate would read as a refutation.
        except (KeyboardInterrupt, click.Abort):
            sys.exit(_INTERRUPTED)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            click.echo(f"internal error, please report it with your input: {cause}", err=True)
            sys.exit(ExitCode.INTERNAL_ERROR)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="layoutsmt")
def main() -> None:
    """Prove GPU tile layouts and swizzles, and search them for fast kernels."""
