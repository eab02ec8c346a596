"""The `layoutsmt` command: it loads a subcommand, and gives each failure its exit code."""

import atexit
import errno
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from layoutsmt.errors import LayoutError
from layoutsmt.report.records import ExitCode

# Each command is the function of that name, in the module of that name beside this one. The
# summaries are kept here so that `--help` imports none of them.
_SUMMARIES = {
    "run": "Run a whole program with no GPU, and check every launch.",
    "verify": "Prove a kernel for all sizes, or the claims of a spec.",
    "fix": "Find a swizzle or padding that removes bank conflicts.",
    "trace": "Simulate a kernel, and report its bank conflicts and faults.",
    "show": "Draw a layout, or the banks that an access touches.",
    "permute": "Print a spec's permutes as CUDA device functions.",
    "convert": "Print a layout in another notation, proved to be equal.",
    "schema": "Print the JSON Schema of spec files, for editors.",
    "search": "Generate, prove and autotune CUDA kernels for a problem.",
    "benchmark": "Time tuned kernels on the GPU, beside other libraries'.",
    "calibrate": "Measure the bank rules on the GPU, and check the model.",
}
# A shell reports SIGINT and SIGPIPE with these codes.
_INTERRUPTED = 130
_BROKEN_PIPE = 141
# These mean a full disk or quota, a file size limit, a lost terminal and a read-only stream.
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


class _LazyGroup(click.Group):
    """Imports only the command that is run, so that `verify` starts without the GPU side."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUMMARIES:
            return None
        command: click.Command = getattr(import_module(f"layoutsmt.cli.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_SUMMARIES.items()))

    def main(self, *args: Any, **keywords: Any) -> Any:
        with _flushed_output():
            return super().main(*args, **keywords)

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
    """Exits on a Ctrl-C inside a destructor, which Python would drop. z3 runs many destructors."""
    if event.exc_type is KeyboardInterrupt:
        os._exit(_INTERRUPTED)
    sys.__unraisablehook__(event)


@contextmanager
def _flushed_output() -> Iterator[None]:
    """Flushes stdout, and exits with an error if the output cannot be written.

    It wraps all else, since a message about a failure can itself fail to be written.
    """
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except OSError as error:
        if isinstance(error, BrokenPipeError):
            os._exit(_BROKEN_PIPE)
        with suppress(OSError):
            click.echo(f"error: cannot write the output: {error.strerror}", err=True)
        # Python would try the streams again as it exits, and then exit with 120.
        sys.stdout = sys.stderr = None
        sys.exit(ExitCode.BAD_INPUT)


@contextmanager
def _exit_codes() -> Iterator[None]:
    """Turns an exception into one line on stderr, and its exit code.

    click would exit with 1 for most of them, which a CI gate would read as a refutation.
    """
    try:
        yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except LayoutError as error:
        _fail(f"error: {error}", ExitCode.BAD_INPUT)
    except (KeyboardInterrupt, click.Abort):
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        os._exit(_BROKEN_PIPE)  # An orderly exit would try the pipe again.
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _UNWRITABLE:
            raise
        cause = f"{type(error).__name__}: {error}"
        _fail(f"internal error, please report it with your input: {cause}", ExitCode.INTERNAL_ERROR)


def _fail(message: str, code: ExitCode) -> NoReturn:
    # click would exit with 1 on a closed pipe.
    try:
        click.echo(message, err=True)
    except BrokenPipeError:
        os._exit(code)
    sys.exit(code)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="layoutsmt")
def main() -> None:
    """Prove GPU kernels and their tile layouts, and search for fast ones."""
