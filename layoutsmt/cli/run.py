"""`layoutsmt run`: runs a whole program with no GPU, and reports on all its launches."""

import sys
from pathlib import Path

import click

from layoutsmt.cli.output import FORMATS
from layoutsmt.errors import blame
from layoutsmt.files import write_whole
from layoutsmt.hardware.arch import DEFAULT_ARCH
from layoutsmt.hardware.arch import arch as find_arch
from layoutsmt.programs.device import RunOptions
from layoutsmt.programs.run import Program, report_of
from layoutsmt.report.as_json import to_json

_PATH = click.Path(path_type=Path)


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
@click.option("--arch", help="The GPU to stand in for: by default the nvcc flags', or sm_90.")
@click.option("--print-flags", is_flag=True, help="Print NVCC_APPEND_FLAGS for your own build.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=240.0)
@click.option("--report", "report_path", type=_PATH, metavar="FILE.json")
def run(
    files: tuple[Path, ...],
    args: tuple[str, ...],
    include: tuple[Path, ...],
    defines: tuple[str, ...],
    nvcc_flags: tuple[str, ...],
    arch: str | None,
    print_flags: bool,
    timeout: float,
    report_path: Path | None,
) -> None:
    """Run a CUDA program or a Triton script with no GPU, and check every launch."""
    with blame("arch"):
        target = DEFAULT_ARCH if arch is None else find_arch(arch)
    if print_flags:
        from layoutsmt.programs.cuda import build_flags

        click.echo(build_flags(target))
        return
    if files[0].suffix.lower() == ".py":
        from layoutsmt.programs.triton.script import run_script as front_end
    else:
        from layoutsmt.programs.cuda import run_program as front_end
    program = Program(files, args, include, defines, nvcc_flags, timeout)
    findings, ending = front_end(program, RunOptions(str(files[0]), target), lambda text: None)
    report = report_of(str(files[0]), findings, ending)
    click.echo(FORMATS["text"](report), err=True)
    if report_path:
        write_whole(report_path, to_json(report))
    sys.exit(report.exit_code)
