"""`layoutsmt run`: runs a whole program with no GPU, and reports on all its launches."""

import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from layoutsmt.cli.output import FORMATS, echo_errors, echo_styled
from layoutsmt.errors import LayoutError, blame, require
from layoutsmt.files import write_whole
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.programs.budget import DEFAULT_BUDGET_S
from layoutsmt.programs.device import RunOptions
from layoutsmt.programs.findings import Findings
from layoutsmt.programs.run import FrontEnd, Program, report_of, strictly
from layoutsmt.report.as_json import read_results, to_json
from layoutsmt.report.baseline import against
from layoutsmt.report.records import Diagnostic, Report
from layoutsmt.text import counted, printable

_PATH = click.Path(path_type=Path)
_SECONDS = click.FloatRange(0, 10**6, min_open=True)
_FOR_MACHINES = ("json", "junit")
_PROGRESS_INTERVAL_S = 10


class _WithProgramArgs(click.Command):
    """Keeps what follows `--` for the program."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["args"] = tuple(args[end + 1 :])
        return rest


@click.command(cls=_WithProgramArgs)
@click.argument("files", nargs=-1, type=_PATH, metavar="FILE.cu...|./BINARY|SCRIPT.py [-- ARGS]")
@click.option(
    "-I", "--include", multiple=True, type=_PATH, metavar="DIR", help="An include folder."
)
@click.option("-D", "--define", "defines", multiple=True, metavar="NAME[=VALUE]", help="A macro.")
@click.option("--nvcc-flag", "nvcc_flags", multiple=True, metavar="FLAG", help="A flag of nvcc's.")
@click.option(
    "--arch",
    help="The GPU to stand in for; by default sm_90, or that of the build.",
)
@click.option("--print-flags", is_flag=True, help="Print NVCC_APPEND_FLAGS for your own build.")
@click.option(
    "--budget",
    type=_SECONDS,
    default=DEFAULT_BUDGET_S,
    metavar="SECONDS",
    help=f"CPU time for simulating; by default {DEFAULT_BUDGET_S:g}.",
)
@click.option(
    "--blocks", type=click.IntRange(1), metavar="N", help="Run only so many of each launch."
)
@click.option(
    "--timeout",
    type=_SECONDS,
    default=240.0,
    metavar="SECONDS",
    help="Stop a program that makes no CUDA call for so long; by default 240.",
)
@click.option(
    "--max-ways", type=click.IntRange(1), default=1, metavar="N", help="Tolerate such conflicts."
)
@click.option("--format", "output", type=click.Choice(list(FORMATS), False), default="text")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
@click.option("--report", "saved", type=_PATH, metavar="FILE.json", help="Save the report too.")
@click.option("--baseline", type=_PATH, metavar="OLD.json", help="Fail only on what got worse.")
@click.option("--strict", is_flag=True, help="Exit with 3 if a block ran without the checks.")
@click.option("--emit-spec", type=_PATH, metavar="DIR", help="Write a spec for each launch.")
def run(
    files: tuple[Path, ...],
    args: tuple[str, ...],
    include: tuple[Path, ...],
    defines: tuple[str, ...],
    nvcc_flags: tuple[str, ...],
    arch: str | None,
    print_flags: bool,
    budget: float,
    blocks: int | None,
    timeout: float,
    max_ways: int,
    output: str,
    as_json: bool,
    saved: Path | None,
    baseline: Path | None,
    strict: bool,
    emit_spec: Path | None,
) -> None:
    """Run a CUDA program or a Triton script with no GPU, and check every launch.

    Exits with 0 if the run passed, 1 on a conflict, a fault or a program that fails, 2 on bad
    input, and 3 if something could not be run whole.
    """
    with blame("arch"):
        target = DEFAULT_ARCH if arch is None else find_arch(arch)
    if print_flags:
        from layoutsmt.programs.cuda import build_flags

        click.echo(build_flags(target))
        return
    if not files:
        raise click.UsageError("give CUDA sources, a binary or a Python script")
    if files[1:] and (missing := next((x for x in files if not (x.exists() or x.suffix)), None)):
        raise click.UsageError(
            f"there is no file {missing}; give the program's files, and its own arguments after --"
        )
    require(not math.isnan(budget + timeout), "--budget and --timeout take seconds, not nan")
    _check_destination(saved, files)
    known = read_results(baseline) if baseline else None
    output, file = "json" if as_json else output, str(files[0])
    # The program's output is its own, unless another program is to read ours.
    stdout_fd = sys.stderr.fileno() if output in _FOR_MACHINES else None
    program = Program(files, args, include, defines, nvcc_flags, timeout, stdout_fd)
    options = RunOptions(file, target, budget, blocks, max_ways, emit_spec)
    try:
        findings, ending = _front_end(files[0])(program, options, _Progress())
        report = report_of(file, findings, ending, is_sampled=blocks is not None)
    except LayoutError as error:
        findings, report = Findings(), Report((), (Diagnostic(file, str(error)),))
    report = strictly(file, report) if strict else report
    report = report if known is None else against(report, known)
    if report.results or output != "text":
        # An annotation must start a line, and the program may not have ended its last.
        echo_styled("\n" * (output == "github") + FORMATS[output](report), err=output == "text")
    for note in _notes(findings, report, emit_spec):
        click.echo(printable(note), err=True)
    echo_errors(report)
    if saved and (report.results or saved != baseline):
        write_whole(saved, to_json(report))
    sys.exit(report.exit_code)


def _front_end(file: Path) -> FrontEnd:
    if file.suffix.lower() == ".py":
        from layoutsmt.programs.triton.script import run_script

        return run_script
    from layoutsmt.programs.cuda import run_program

    return run_program


def _check_destination(saved: Path | None, files: tuple[Path, ...]) -> None:
    """A long run should not be lost, or a source overwritten, for a slip in one flag."""
    if saved:
        is_source = saved.resolve() in (x.resolve() for x in files)
        is_source |= saved.suffix.lower() in (".cu", ".cuh", ".cpp", ".h", ".py")
        require(not is_source, f"--report would write over {saved}; name a .json file")
        require(not saved.is_dir(), f"--report takes a file, and {saved} is a folder")
        require(saved.parent.is_dir(), f"--report: there is no folder {saved.parent}")


def _notes(findings: Findings, report: Report, specs: Path | None) -> Iterator[str]:
    if launches := +findings.launches:
        counts = ", ".join(f"{count} {kind}" for kind, count in sorted(launches.items()))
        yield f"{counted(launches.total(), 'launch')}: {counts}"
    yield from findings.notes
    if specs and launches:
        yield f"The launches' specs are in {specs}, for layoutsmt verify and layoutsmt fix."
    elif any(x.outcome == "refuted" and x.ways and not x.data_dependent for x in report.results):
        yield "To find a layout with no conflict, add --emit-spec DIR, and give fix a spec from it."


class _Progress:
    """Prints whole lines, and few, since the program writes to the same terminal."""

    def __init__(self) -> None:
        self._start_s = self._shown_s = time.monotonic()

    def __call__(self, text: str) -> None:
        if (now_s := time.monotonic()) - self._shown_s >= _PROGRESS_INTERVAL_S:
            self._shown_s = now_s
            click.echo(f"layoutsmt: {now_s - self._start_s:.0f} s: {printable(text)}", err=True)
