"""`layoutsmt benchmark`."""

from pathlib import Path

import click

from layoutsmt.cli.searches.display import measurement_line, progress
from layoutsmt.cli.searches.run import finalists_option
from layoutsmt.cuda import INSTALL_REMEDY
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.errors import LayoutError
from layoutsmt.hardware.devices import DEVICES, has_kernels
from layoutsmt.search.output import prepare_file, write_benchmark
from layoutsmt.search.results import Result
from layoutsmt.search.tuner import Tuner
from layoutsmt.search.workload import read_workloads

_SHIPPED_WORKLOADS = Path("search")


@click.command()
@click.argument("workloads", nargs=-1, type=click.Path(path_type=Path))
@finalists_option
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
