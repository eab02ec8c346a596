"""`layoutsmt verify`."""

import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from layoutsmt.api.changed import affected_specs
from layoutsmt.api.sources import SUFFIXES, Source
from layoutsmt.api.verify import spec_files, verify_all
from layoutsmt.cli.kernel_flags import (
    KERNEL_KEYS,
    SYMBOL_FLAGS,
    at_flag,
    is_kernel_file,
    kernel_specs,
    with_params,
)
from layoutsmt.cli.layout_flags import LAYOUT_KEYS, flag_message, given_keys, key_flags
from layoutsmt.cli.output import FORMATS, echo_errors, echo_styled
from layoutsmt.errors import KeyedError
from layoutsmt.frontends.toml.read import read_specs, single_spec
from layoutsmt.ir.spec import Spec
from layoutsmt.report.as_json import read_results
from layoutsmt.report.as_smt import write_obligations
from layoutsmt.report.baseline import against
from layoutsmt.report.records import Diagnostic, Report

_FLAGS = "<flags>"
_PATH = click.Path(path_type=Path)

# A flag that both forms have, such as --arch, is declared once.
_KEYS = {key.name: key for key in (*KERNEL_KEYS, *LAYOUT_KEYS) if key.metavar is not None}
_OF_LAYOUT = {key.name for key in (*LAYOUT_KEYS, *SYMBOL_FLAGS)}
_OF_KERNEL = {key.name for key in KERNEL_KEYS}
_SECTIONS = {
    (False, False): "Options",
    (True, True): "With a kernel or a --layout",
    (True, False): "With a kernel",
    (False, True): "With a --layout",
}


class _Sectioned(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [x for x in self.get_params(ctx) if isinstance(x, click.Option)]
        for forms, title in _SECTIONS.items():
            own = (x for x in flags if (x.name in _OF_KERNEL, x.name in _OF_LAYOUT) == forms)
            with formatter.section(title):
                formatter.write_dl([row for x in own if (row := x.get_help_record(ctx))])


@click.command(cls=_Sectioned)
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--format", "output", type=click.Choice(list(FORMATS), False), default="text")
@click.option("--timeout", type=float, metavar="SECONDS", help="Limit for each claim.")
@click.option("--baseline", type=_PATH, metavar="OLD.json", help="Fail only on what got worse.")
@click.option("--emit-smt", metavar="DIR", help="Write the obligations as SMT-LIB.")
@click.option("-j", "--jobs", type=click.IntRange(1, 1024), default=1, help="Files at a time.")
@click.option("--changed", is_flag=True, help="Take changed files: verify the specs that use them.")
@click.option("--specs", multiple=True, metavar="DIR", help="Where --changed looks; default here.")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
@click.option("--strict", is_flag=True, help="Exit with 3 on what is only traced, or not checked.")
@key_flags(list(_KEYS.values()))
def verify(
    paths: tuple[str, ...],
    output: str,
    timeout: float | None,
    baseline: Path | None,
    emit_smt: str | None,
    jobs: int,
    changed: bool,
    specs: tuple[str, ...],
    as_json: bool,
    strict: bool,
    **flags: Any,
) -> None:
    """Prove a kernel, or a spec's layouts and accesses.

    Takes spec files, Triton's .ttgir files and folders of them; or one .cu or .ptx file and its
    launch; or a --layout and its flags.

    Exits with 0 if all is proved, 1 if something is refuted, 2 on bad input, and 3 if something
    is unknown.
    """
    given = given_keys(flags)
    kernel = None if changed else _kernel_file(paths, given)
    if not kernel and bool(paths) == bool(given):
        raise click.UsageError("give spec files, or else --layout and --dtype, but not both")
    if emit_smt == "":
        raise click.UsageError("--emit-smt needs the name of a folder")
    if (specs and not changed) or (changed and given):
        raise click.UsageError("--specs goes with --changed, and --changed with files")
    if changed and not (paths := tuple(affected_specs(paths, specs or (".",)))):
        click.echo("No spec uses these files.", err=True)
        return
    known = read_results(baseline) if baseline else None
    name = kernel or _FLAGS
    try:
        stated = _stated(kernel, given) if kernel or given else []
    except KeyedError as error:
        report = Report((), (Diagnostic(name, flag_message(error, list(_KEYS.values()))),))
    else:
        sources: Iterable[tuple[str, Source]] = [(name, x) for x in stated] or spec_files(paths)
        report = verify_all(sources, timeout, jobs=jobs, keeps_obligations=bool(emit_smt))
        if kernel:
            errors = dict.fromkeys(at_flag(x, stated[0].kernels[0]) for x in report.errors)
            report = replace(report, errors=tuple(errors))
    report = replace(report, is_strict=strict)
    if known is not None:
        report = against(report, known)
    echo_styled(FORMATS["json" if as_json else output](report))
    if output == "text" and not as_json:
        for advice in _advice(report, bool(kernel)):
            click.echo(f"To find a layout with no conflict, run layoutsmt fix {advice}")
    echo_errors(report)
    if emit_smt:
        write_obligations(report, Path(emit_smt))
    sys.exit(report.exit_code)


def _advice(report: Report, has_flags: bool) -> list[str]:
    """Lists the arguments of `fix` for each file whose kernels have a conflict that it may cure."""
    conflicts = (x for x in report.results if x.outcome == "refuted" and x.ways)
    files = dict.fromkeys(x.file for x in conflicts if not x.data_dependent)
    # `fix` lifts a spec's kernels only if it has no buffers.
    described = {x.file for x in report.results if not x.subject.startswith("kernel.")}
    own = (x for x in files if x not in described)
    return ["with the same file and flags." if has_flags else shlex.quote(x) for x in own]


def _kernel_file(paths: tuple[str, ...], given: Mapping[str, Any]) -> str | None:
    """Returns the kernel's file, if the command has that form, and refuses a mix of forms."""
    launch = [_KEYS[x].flags[-1] for x in given if x not in _OF_LAYOUT]
    layout = [_KEYS[x].flags[-1] for x in given if x not in _OF_KERNEL]
    files = [x for x in paths if is_kernel_file(x)]
    if not (launch or files):
        if paths and (symbols := [x.flags[-1] for x in SYMBOL_FLAGS if x.name in given]):
            raise click.UsageError(
                f"{symbols[0]} goes with a kernel or a --layout; a spec has its own"
            )
        return None
    if layout:
        cause = f"{layout[0]} describes a layout, and {(launch or files)[0]} a kernel"
        raise click.UsageError(f"{cause}; give one or the other")
    if len(paths) != 1 or paths[0].lower().endswith(SUFFIXES) or Path(paths[0]).is_dir():
        cause = (
            f"{launch[0]} goes with one .cu or .ptx file" if launch else f"give {files[0]} alone"
        )
        raise click.UsageError(f"{cause}; in a spec, a [kernel.NAME] table describes each launch")
    return paths[0]


def _stated(kernel: str | None, given: Mapping[str, Any]) -> list[Spec]:
    return kernel_specs(kernel, given) if kernel else read_specs(single_spec(with_params(given)))
