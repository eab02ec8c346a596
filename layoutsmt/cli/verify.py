"""`layoutsmt verify`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from layoutsmt.cli.layout_flags import flag_tables, given_flags, layout_flags
from layoutsmt.report.as_json import to_json
from layoutsmt.report.as_text import to_text
from layoutsmt.tasks.verify import Tables, spec_files, verify_all

_FORMATS = {"text": to_text, "json": to_json}


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--format", "output", type=click.Choice(list(_FORMATS), False), default="text")
@click.option("--timeout", type=float, metavar="SECONDS", help="Limit for each claim.")
@click.option("--layout", help="A layout to verify in place of a file, in any notation.")
@layout_flags
def verify(paths: tuple[str, ...], output: str, timeout: float | None, **flags: Any) -> None:
    """Prove every claim in spec files or Triton's .ttgir, in folders of them, or in the flags.

    Exits with 0 if all is proved, 1 if something is refuted, 2 on bad input, and 3 if something
    is unknown.
    """
    given = given_flags(flags)
    if bool(paths) == bool(given):
        raise click.UsageError("give spec files, or else --layout and --dtype, but not both")
    sources: list[tuple[str, Path | Tables]] = list(spec_files(paths))
    report = verify_all(sources or [("<flags>", flag_tables(given))], timeout)
    click.echo(_FORMATS[output](report), color=False if os.environ.get("NO_COLOR") else None)
    for error in report.errors:
        click.echo(f"error: {error.file}: {error.message}", err=True)
    sys.exit(report.exit_code)
