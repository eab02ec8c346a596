"""What the subcommands share: their options, and the search itself."""

from collections.abc import Callable, Mapping
from pathlib import Path

import click

from layoutsmt.cli.searches.display import progress, summary
from layoutsmt.codegen.problems.base import Problem
from layoutsmt.cuda.driver import open_gpu
from layoutsmt.hardware.devices import device
from layoutsmt.search.output import RESULT_FILE, prepare_file, write_result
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
    gpu = open_gpu()
    tuner = Tuner(None if target is None else device(target), gpu, progress)
    for folder in problems:
        prepare_file(folder / RESULT_FILE)
    for number, (folder, problem) in enumerate(problems.items()):
        result = tuner.search(problem, winners, finalists)
        write_result(result, folder)
        click.echo("\n" * (number > 0) + summary(result, folder, gpu))
