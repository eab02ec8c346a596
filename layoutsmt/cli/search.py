"""`layoutsmt search` and `layoutsmt benchmark`."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from layoutsmt.cli.search_display import measurement_line, progress, summary
from layoutsmt.codegen.problems import Gemm, Problem, Reduce
from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.errors import LayoutError, quote, unknown_name
from layoutsmt.hardware.devices import DEVICES, device, has_kernels
from layoutsmt.search.output import RESULT_FILE, prepare_file, write_benchmark, write_result
from layoutsmt.search.results import Result
from layoutsmt.search.space import require_tiling
from layoutsmt.search.tuner import DEFAULT_FINALISTS, DEFAULT_WINNERS, Tuner
from layoutsmt.search.workload import read_workload, read_workloads

_SHIPPED_WORKLOADS = Path("search")
_COUNT = click.IntRange(1, 1000)

_finalists = click.option(
    "--finalists",
    type=_COUNT,
    default=DEFAULT_FINALISTS,
    show_default=True,
    help="How many kernels to time, if there is a GPU.",
)


def _search_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "-o",
            "--output",
            "folder",
            type=click.Path(file_okay=False, path_type=Path),
            required=True,
            help="The folder for the winners, their specs and result.json.",
        ),
        _finalists,
        click.option(
            "--winners",
            type=_COUNT,
            default=DEFAULT_WINNERS,
            show_default=True,
            help="How many kernels to keep.",
        ),
        click.option(
            "--arch", "target", help="sm_80, sm_86, sm_89 or sm_90.  [default: the GPU's, or sm_90]"
        ),
    ):
        command = option(command)
    return command


class _Families(click.Group):
    """Lets a file stand where a family's name would."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            if args[0].isalpha() and not Path(args[0]).is_file():
                raise unknown_name("kernel family", args[0], self.commands)
            args = ["workload", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_Families)
def search() -> None:
    """Find, prove and generate the best kernels for a problem.

    `layoutsmt search FILE.toml` is short for `layoutsmt search workload FILE.toml`.
    """


@search.command()
@click.option("--m", type=int, required=True, help="The rows of A and D.")
@click.option("--n", type=int, required=True, help="The rows of B, and the columns of D.")
@click.option("--k", type=int, required=True, help="The columns of A and B.")
@click.option("--dtype", required=True, help="f16 or bf16.")
@_search_options
def gemm(m: int, n: int, k: int, dtype: str, folder: Path, **options: Any) -> None:
    """D(M, N) = A(M, K) times the transpose of B(N, K)."""
    _search({folder: Gemm.of(m, n, k, dtype)}, **options)


@search.command()
@click.option("--shape", required=True, metavar="ROWS,COLUMNS", help="The input's extents.")
@click.option("--axis", type=int, default=-1, show_default=True, help="1 or -1: along rows.")
@click.option("--op", default="sum", show_default=True, help="sum, max or min.")
@click.option("--dtype", required=True, help="f32, f16 or bf16.")
@_search_options
def reduce(shape: str, axis: int, op: str, dtype: str, folder: Path, **options: Any) -> None:
    """The sum, max or min of each row of a matrix."""
    extents = re.fullmatch(r"[\s(\[]*(\d{1,20})\s*[,x]\s*(\d{1,20})[\s)\]]*", shape)
    if not extents:
        raise LayoutError(f"--shape is {quote(shape)}; give ROWS,COLUMNS, such as 4096,1024")
    _search({folder: Reduce.of([int(x) for x in extents.groups()], dtype, axis, op)}, **options)


@search.command()
@click.argument("file", type=click.Path(path_type=Path))
@_search_options
def workload(file: Path, folder: Path, **options: Any) -> None:
    """Every problem in a TOML file, each into a folder of its name."""
    _search({folder / name: problem for name, problem in read_workload(file).items()}, **options)


def _search(
    problems: Mapping[Path, Problem], target: str | None, winners: int, finalists: int
) -> None:
    gpu = open_gpu()
    tuner = Tuner(None if target is None else device(target), gpu, progress)
    for folder, problem in problems.items():
        require_tiling(problem)
        prepare_file(folder / RESULT_FILE)
    for number, (folder, problem) in enumerate(problems.items()):
        result = tuner.search(problem, winners, finalists)
        write_result(result, folder)
        click.echo("\n" * (number > 0) + summary(result, folder, gpu))


@click.command()
@click.argument("workloads", nargs=-1, type=click.Path(path_type=Path))
@_finalists
@click.option(
    "-o",
    "--output",
    "report",
    type=click.Path(dir_okay=False, path_type=Path),
    default="reports/gpu.json",
    show_default=True,
    help="The file for the measurements.",
)
def benchmark(workloads: tuple[Path, ...], finalists: int, report: Path) -> None:
    """Tune WORKLOADS on the GPU, and time the winners beside the vendor's kernels.

    WORKLOADS are TOML files or folders of them; by default, the folder search/.
    """
    if (gpu := open_gpu()) is None:
        raise LayoutError(
            "no NVIDIA GPU was found, and a benchmark is only measurements; `layoutsmt search` "
            "works without a GPU. If there is one, use a driver from 580, and "
            f"{INSTALL_REMEDY}"
        )
    if not has_kernels(gpu.arch):
        raise LayoutError(
            f"there are no kernels for the {gpu.name}: its arch is {gpu.arch}; "
            f"use a GPU of {', '.join(map(str, DEVICES))}"
        )
    if not workloads and not _SHIPPED_WORKLOADS.is_dir():
        raise LayoutError("there is no folder search/ here; run in a checkout, or name workloads")
    problems = read_workloads(workloads or [_SHIPPED_WORKLOADS])
    tuner = Tuner(None, gpu, progress)
    prepare_file(report)
    results: list[tuple[str, Result]] = []
    for name, problem in problems.items():
        results.append((name, tuner.search(problem, 1, finalists)))
        # Saved each time, so that a run which is cut short keeps what it has measured.
        write_benchmark(results, report)
        click.echo(measurement_line(*results[-1]))
    click.echo(f"Measured on {gpu.name}. Wrote {report}")
