"""`layoutsmt trace`."""

import sys
from pathlib import Path
from typing import Any

import click

from layoutsmt.cli.layout_flags import given_flags
from layoutsmt.cli.output import echo_errors, echo_styled
from layoutsmt.report.traces import to_json, to_text
from layoutsmt.tasks.tracing.command import trace_file

_FORMATS = {"text": to_text, "json": to_json}


@click.command()
@click.argument("file", metavar="FILE.cu|FILE.ptx")
@click.option("--kernel", metavar="NAME", help="Such as gemm, ns::gemm or 'transpose<32>'.")
@click.option("-I", "--include", multiple=True, metavar="FOLDER", help="A folder of headers.")
@click.option("-D", "--define", "defines", multiple=True, metavar="NAME[=VALUE]", help="A macro.")
@click.option("--arch", default="sm_90", show_default=True, help="What CUDA is compiled for.")
@click.option("--grid", metavar="X[,Y[,Z]]", help="In blocks.  [default: 1]")
@click.option("--block", metavar="X[,Y[,Z]]", help="In threads.  [default: the PTX's .reqntid]")
@click.option("--shared", metavar="BYTES", help="Dynamic shared memory.")
@click.option(
    "--arg",
    "args",
    multiple=True,
    metavar="VALUE",
    help="One for each parameter: 'f16[256,256]', 'f32[64]=0', 'i32[64]=0..9', a.npy, 256, 1.5, "
    "'f16(1.5)' or 'tensormap(f16[256,256], box=[64,64], swizzle=128)'.",
)
@click.option(
    "--var",
    "variables",
    multiple=True,
    metavar="NAME=ARRAY",
    help="The contents of a __constant__ or __device__ variable.",
)
@click.option("--seed", metavar="NUMBER", help="For the arrays' contents.  [default: 0]")
@click.option("--blocks", metavar="COUNT", help="Run only this many, from the first to the last.")
@click.option("--max-steps", metavar="COUNT", help="Warp instructions.  [default: 10000000]")
@click.option("--max-ways", metavar="WAYS", help="Tolerate conflicts up to this.")
@click.option("--emit-spec", type=click.Path(path_type=Path), help="Write a spec for fix here.")
@click.option("--format", "output", type=click.Choice(list(_FORMATS), False), default="text")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
def trace(
    file: str, arch: str, emit_spec: Path | None, output: str, as_json: bool, **flags: Any
) -> None:
    """Run a kernel on the CPU, and report its bank conflicts and faults by source line.

    Exits with 0 if the run passed, 1 on a conflict or a fault, 2 on bad input, and 3 if the
    kernel could not be run to its end or judged.
    """
    traced = trace_file(file, given_flags(flags), arch, emit_spec)
    if as_json or output == "json" or traced.report.results:
        echo_styled(_FORMATS["json" if as_json else output](traced))
    echo_errors(traced.report)
    sys.exit(traced.report.exit_code)
