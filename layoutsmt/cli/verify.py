"""`layoutsmt verify`."""

import sys
from pathlib import Path
from typing import Any

import click

from layoutsmt.api.changed import affected_specs
from layoutsmt.api.verify import spec_files, verify_all
from layoutsmt.cli.layout_flags import LAYOUT_KEYS, flag_message, given_keys, key_flags
from layoutsmt.cli.output import echo_errors, echo_styled
from layoutsmt.errors import KeyedError
from layoutsmt.frontends.toml.read import read_specs, single_spec
from layoutsmt.report.as_json import read_results, to_json
from layoutsmt.report.as_smt import write_obligations
from layoutsmt.report.as_text import to_text
from layoutsmt.report.baseline import against
from layoutsmt.report.ci import to_github, to_junit
from layoutsmt.report.records import Diagnostic, Report

_FORMATS = {"text": to_text, "json": to_json, "junit": to_junit, "github": to_github}
_FLAGS = "<flags>"
_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--format", "output", type=click.Choice(list(_FORMATS), False), default="text")
@click.option("--timeout", type=float, metavar="SECONDS", help="Limit for each claim.")
@click.option("--baseline", type=_PATH, metavar="OLD.json", help="Fail only on what got worse.")
@click.option("--emit-smt", metavar="DIR", help="Write the obligations as SMT-LIB.")
@click.option("-j", "--jobs", type=click.IntRange(1, 1024), default=1, help="Files at a time.")
@click.option("--changed", is_flag=True, help="Take changed files: verify the specs that use them.")
@click.option("--specs", multiple=True, metavar="DIR", help="Where --changed looks; default here.")
@key_flags(LAYOUT_KEYS)
def verify(
    paths: tuple[str, ...],
    output: str,
    timeout: float | None,
    baseline: Path | None,
    emit_smt: str | None,
    jobs: int,
    changed: bool,
    specs: tuple[str, ...],
    **flags: Any,
) -> None:
    """Prove a spec's layouts and accesses.

    Takes spec files, Triton's .ttgir files, folders of them, or else a --layout and its flags.

    Exits with 0 if all is proved, 1 if something is refuted, 2 on bad input, and 3 if something
    is unknown.
    """
    given = given_keys(flags)
    if bool(paths) == bool(given):
        raise click.UsageError("give spec files, or else --layout and --dtype, but not both")
    if emit_smt == "":
        raise click.UsageError("--emit-smt needs the name of a folder")
    if (specs and not changed) or (changed and given):
        raise click.UsageError("--specs goes with --changed, and --changed with files")
    if changed and not (paths := tuple(affected_specs(paths, specs or (".",)))):
        click.echo("No spec uses these files.", err=True)
        return
    known = read_results(baseline) if baseline else None
    try:
        sources = (
            spec_files(paths) if paths else [(_FLAGS, x) for x in read_specs(single_spec(given))]
        )
    except KeyedError as error:
        report = Report((), (Diagnostic(_FLAGS, flag_message(error, LAYOUT_KEYS)),))
    else:
        report = verify_all(sources, timeout, jobs=jobs, keeps_obligations=bool(emit_smt))
    if known is not None:
        report = against(report, known)
    echo_styled(_FORMATS[output](report))
    echo_errors(report)
    if emit_smt:
        write_obligations(report, Path(emit_smt))
    sys.exit(report.exit_code)
