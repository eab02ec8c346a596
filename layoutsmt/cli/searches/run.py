"""What the subcommands share: their options, and the search itself."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import click

from layoutsmt.cli.searches.display import progress, summary
from layoutsmt.codegen.problems.base import Problem
from layoutsmt.codegen.problems.gemm import Gemm
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.hardware.devices import device
from layoutsmt.runtime.stored import RESULT_FILE
from layoutsmt.search.output import bucket_folder, prepare_file, write_buckets, write_result
from layoutsmt.search.results import Result
from layoutsmt.search.tuner import DEFAULT_FINALISTS, DEFAULT_WINNERS, Tuner

_COUNT = click.IntRange(1, 1000)

finalists_option = click.option(
    "--finalists",
    type=_COUNT,
    default=DEFAULT_FINALISTS,
    show_default=True,
    help="How many kernels to time, if there is a GPU.",
)


def search_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "-o",
            "--output",
            "folder",
            type=click.Path(file_okay=False, path_type=Path),
            required=True,
            help="The folder for the winners, their specs and result.json.",
        ),
        finalists_option,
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


def run_search(
    problems: Mapping[Path, Problem], target: str | None, winners: int, finalists: int
) -> None:
    _search(problems, [], target, winners, finalists)


def run_bucket_search(
    problems: Sequence[Gemm], folder: Path, target: str | None, winners: int, finalists: int
) -> None:
    buckets = {bucket_folder(folder, problem.m): problem for problem in problems}
    write_buckets(_search(buckets, [folder], target, winners, finalists), folder)
    click.echo(f"\nWrote {folder / RESULT_FILE}, which lists the buckets")


def _search(
    problems: Mapping[Path, Problem],
    other_folders: Sequence[Path],
    target: str | None,
    winners: int,
    finalists: int,
) -> list[Result]:
    gpu = open_gpu()
    tuner = Tuner(None if target is None else device(target), gpu, progress)
    for folder in (*other_folders, *problems):
        prepare_file(folder / RESULT_FILE)
    results: list[Result] = []
    for folder, problem in problems.items():
        result = tuner.search(problem, winners, finalists)
        write_result(result, folder)
        click.echo("\n" * bool(results) + summary(result, folder, gpu))
        results.append(result)
    return results
