"""The `layoutsmt` command, and the exit code for each way of failing."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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
# As a shell reports SIGINT and SIGPIPE.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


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

    def make_context(self, *args: Any, **keywords: Any) -> click.Context:
        with _exit_codes():
            return super().make_context(*args, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_codes():
            _prepare_process()
            return super().invoke(ctx)


def _prepare_process() -> None:
    # The collections that Python makes as it exits take as long as a small proof.
    atexit.register(gc.freeze)
    sys.unraisablehook = _exit_if_interrupted
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _exit_if_interrupted(event: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that comes during a destructor, and z3's objects have many."""
    if event.exc_type is KeyboardInterrupt:
        os._exit(_INTERRUPTED)
    sys.__unraisablehook__(event)


@contextmanager
def _exit_codes() -> Iterator[None]:
    """click would exit with 1 for most of these, which a CI gate would read as a refutation."""
    try:
        yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except LayoutError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(ExitCode.BAD_INPUT)
    except (KeyboardInterrupt, click.Abort):
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        os._exit(_BROKEN_PIPE)  # An orderly exit would try the pipe again.
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        click.echo(f"internal error, please report it with your input: {cause}", err=True)
        sys.exit(ExitCode.INTERNAL_ERROR)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="layoutsmt")
def main() -> None:
    """Prove GPU tile layouts and swizzles, and search them for fast kernels."""
